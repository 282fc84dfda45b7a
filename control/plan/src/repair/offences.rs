//! Which nodes and cards are repeat offenders, and stay out until an admin returns them.

use std::collections::BTreeSet;

use muster_model::{
    inventory::Node,
    names::NodeName,
    repair::{Entry, EntryKind},
};

use super::{Repair, RepairStage, Shop};

const OFFENCES: usize = 3;
const OFFENCE_SECONDS: u64 = 7 * 86_400;

impl Shop<'_, '_> {
    /// Once the repair's own offence is in the history.
    pub(super) fn bar_if_offender(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) {
        let cards = repair.gpus.iter().filter_map(|bus_id| node.card_at(bus_id));
        let offenders = Vec::from_iter(cards.filter(|card| self.is_repeat_offender(card)));
        let own = self.plan.upkeep.records[name].entries.iter().rev();
        let own = own.take_while(|entry| entry.at > node.faults_cleared_at);
        if let Some(card) = offenders.first() {
            let why = format!("the card {card} has broken {OFFENCES} times in a week");
            self.record(name).barred.extend(offenders.into_iter().map(str::to_owned));
            self.bar(name, repair, why);
        } else if own.filter(|entry| self.is_offence(entry)).count() >= OFFENCES {
            self.bar(name, repair, format!("it has broken {OFFENCES} times in a week"));
        }
    }

    /// The fault has passed. If no step was taken and no boot came between, it did so by itself.
    pub(super) fn note_glitch(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) {
        use EntryKind::*;
        let kind = if repair.is_shared { SharedGlitch } else { Glitch };
        if repair.stage == RepairStage::Watching {
            self.note(name, kind, &repair.gpus, repair.cause.clone());
            if kind == Glitch {
                self.bar_if_offender(name, node, repair);
            }
        } else if node.boot_id == repair.boot_id {
            let is_a_turn = |kind: EntryKind| {
                kind.begins_repair() || matches!(kind, Reset | Reboot | PowerCycle)
            };
            let last = self.record(name).entries.iter_mut().rfind(|entry| is_a_turn(entry.kind));
            if let Some(entry) = last.filter(|entry| entry.kind == Broken) {
                entry.kind = kind;
            }
        }
    }

    fn is_offence(&self, entry: &Entry) -> bool {
        matches!(entry.kind, EntryKind::Broken | EntryKind::Glitch)
            && self.world.now < entry.at.plus_seconds(OFFENCE_SECONDS)
    }

    /// In whichever machines, since an admin last returned it.
    fn is_repeat_offender(&self, card: &str) -> bool {
        let entries = self.plan.upkeep.records.values().flat_map(|record| &record.entries);
        let entries = Vec::from_iter(entries.filter(|it| it.cards.iter().any(|it| it == card)));
        let resumed = entries.iter().filter(|entry| entry.kind == EntryKind::Resumed);
        let resumed = resumed.map(|entry| entry.at).max().unwrap_or_default();
        entries.iter().filter(|it| it.at > resumed && self.is_offence(it)).count() >= OFFENCES
    }

    /// A card that has been taken out of the machine stays barred.
    pub(super) fn obey_resume(&mut self, name: &NodeName, node: &Node, repair: &Repair) -> bool {
        let (slots, cards): (Vec<_>, BTreeSet<_>) =
            node.observed.cards().map(|(slot, card)| (slot.to_owned(), card)).unzip();
        let records = self.plan.upkeep.records.values_mut();
        for record in records.filter(|record| !record.barred.is_empty()) {
            std::sync::Arc::make_mut(record).barred.retain(|card| !cards.contains(&**card));
        }
        self.note(
            name,
            EntryKind::Resumed,
            &slots,
            format!("an admin returned it: {}", repair.cause),
        );
        false
    }
}
