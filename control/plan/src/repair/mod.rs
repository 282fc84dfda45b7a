//! What is done about a sick node: drain it, requeue its job, bring in a spare, mend it and test it.

mod arrival_notes;
mod failures;
pub mod faults;
mod figures;
mod intake;
mod ladder;
mod offences;
mod outages;
mod partners;
mod place;
pub mod requeue;
pub mod spares;
mod swaps;
mod test_runs;
mod test_schedule;

use std::{cell::OnceCell, collections::BTreeSet, sync::Arc};

use muster_model::{
    names::NodeName,
    repair::{Entry, EntryKind, ServiceRecord},
};

pub use self::test_runs::cannot_test;
use crate::{Outlook, Plan, World, maintenance::Underway, upkeep::*};

/// The record of a node that was removed is kept this long after its last entry.
const REMEMBERED_SECONDS: u64 = 366 * 86_400;

/// Comes after the clusters' orders. A change calls for another step, which drains or resumes.
pub(crate) fn advance(world: World, plan: &mut Plan, stamp: u64, outlook: &mut Outlook) {
    let before = (plan.upkeep.repairs.clone(), plan.upkeep.runs.clone());
    let Upkeep { repairs, runs, records } = &mut plan.upkeep;
    repairs.retain(|name, _| world.nodes.contains_key(name));
    runs.retain(|name, _| world.nodes.contains_key(name));
    records.retain(|name, record| {
        let is_recent = |entry: &Entry| world.now < entry.at.plus_seconds(REMEMBERED_SECONDS);
        record.entries.last().is_some_and(is_recent) || world.nodes.contains_key(name)
    });

    let (underway, leaves) = (Underway::now(world), OnceCell::new());
    let mut shop =
        Shop { world, plan, stamp, outlook, underway, leaves, just_arrived: BTreeSet::new() };
    shop.note_outages();
    shop.note_requeues();
    shop.open_repairs();
    shop.hear_tests();
    shop.open_for_failures();
    shop.climb_ladders();
    shop.schedule_tests();
    shop.order_tests();
    shop.note_waiting_arrivals();
    let has_swapped = shop.swap();
    if has_swapped || (&before.0, &before.1) != (&plan.upkeep.repairs, &plan.upkeep.runs) {
        plan.generation = stamp;
    }
}

/// One step's work on repairs and tests.
struct Shop<'a, 'b> {
    world: World<'a>,
    plan: &'b mut Plan,
    stamp: u64,
    outlook: &'b mut Outlook,
    underway: Underway<'a>,
    /// Of each fabric. Only a swap needs them.
    leaves: OnceCell<Vec<swaps::Leaves>>,
    /// Their tests on arrival ended in this step, and their drains end in the next.
    just_arrived: BTreeSet<NodeName>,
}

impl Shop<'_, '_> {
    fn record(&mut self, name: &NodeName) -> &mut ServiceRecord {
        Arc::make_mut(self.plan.upkeep.records.entry(name.clone()).or_default())
    }

    /// `gpus` are bus ids.
    fn note(&mut self, name: &NodeName, kind: EntryKind, gpus: &[String], text: String) {
        let node = self.world.nodes.get(name);
        let cards = gpus.iter().filter_map(|bus_id| node?.card_at(bus_id)).map(str::to_owned);
        let cluster = self.plan.membership(name).map(|(cluster, ..)| cluster.clone());
        let entry = Entry { at: self.world.now, kind, cluster, cards: cards.collect(), text };
        self.record(name).add(entry);
    }

    /// If the time has not passed, there is another plan when it has.
    fn has_passed(&mut self, since: muster_model::units::Timestamp, seconds: u64) -> bool {
        let due = since.plus_seconds(seconds);
        if self.world.now < due {
            self.outlook.wake_by(due);
        }
        self.world.now >= due
    }
}
