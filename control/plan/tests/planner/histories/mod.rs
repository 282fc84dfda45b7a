//! Whatever happens in whatever order, the rules of safety hold, and afterwards every cluster
//! settles. `SEEDS=100000` runs more histories, `FIRST_SEED` picks where they begin, and a
//! single history is traced.

mod mishaps;
mod people;
mod recovery;

use std::{
    collections::BTreeMap,
    panic::{self, AssertUnwindSafe},
};

use fastrand::Rng;
use muster_model::{intent::Intent, names::NodeName, reasons::Wait, repair::EntryKind};
use muster_plan::{Plan, Rung};

use crate::{
    machine::Firmware,
    site,
    site::{Relapse, Site, name},
};

const CLUSTERS: [&str; 2] = ["a", "b"];
const EVENTS: usize = 300;
/// With room for fewer nodes than the site has.
const RAILS: &str = "{ kind: Network, name: roce, rails: { links: [
    { interface: rail0, subnet: 10.3.0.0/28 }, { interface: rail1, subnet: 10.3.0.0/28 }] } }";

/// What a history got to try. Without these it would prove nothing.
type Tally = BTreeMap<&'static str, u64>;

struct History {
    site: Site,
    rng: Rng,
    backup: (Intent, Plan, BTreeMap<NodeName, Option<String>>),
    /// The oracle's `asked`, at the backup.
    asked_then: BTreeMap<NodeName, u64>,
    tally: Tally,
    /// Its clusters keep their state where a second head finds it.
    has_nfs: bool,
}

impl History {
    fn new(seed: u64, relapse: Option<Relapse>) -> Self {
        let mut site = site();
        if seed % 2 == 1 {
            site.provision();
            site.names()
                .iter()
                .filter(|node| !node.starts_with("vm"))
                .for_each(|node| site.make_diskless(node));
        }
        if seed.is_multiple_of(3) {
            site.machines.values_mut().for_each(|machine| machine.lacks_tpm = true);
        }
        if seed % 5 == 2 {
            site.apply(&[RAILS]).unwrap();
        }
        if seed % 4 == 3 {
            site.machines.values_mut().for_each(|machine| machine.firmware = Firmware::forgetful());
        }
        site.relapse = relapse;
        site.is_traced = number("SEEDS", 0) == 1;
        site.skips_replanning = !seed.is_multiple_of(10);
        let backup = (site.intent.clone(), Plan::default(), BTreeMap::new());
        let mut history = Self {
            site,
            rng: Rng::with_seed(seed),
            backup,
            asked_then: BTreeMap::new(),
            tally: Tally::new(),
            has_nfs: seed % 6 == 4,
        };
        history.change("a", false);
        (0..6).for_each(|_| history.site.round());
        history
    }

    fn count(&mut self, what: &'static str, happened: bool) {
        *self.tally.entry(what).or_default() += u64::from(happened);
    }

    fn event(&mut self) {
        let node: NodeName = self.rng.choice(self.site.nodes.keys()).unwrap().clone();
        let cluster = self.rng.choice(CLUSTERS).unwrap();
        let head =
            self.site.plan.clusters.get(&name(cluster)).and_then(|cluster| cluster.head()).cloned();
        let often_head = head.filter(|_| self.rng.bool()).unwrap_or(node.clone());
        if self.site.machines.contains_key(&node) && self.rng.u32(..4) == 0 {
            return self.machine_event(&node);
        }
        let site = &mut self.site;
        match self.rng.u32(..100) {
            0..14 => site.replan(),
            14..26 => site.round(),
            26..34 => site.catch_up(&often_head),
            34..39 => site.act(&often_head),
            39 => site.work(&node),
            40..45 => site.visit_slurm(&often_head),
            45..51 => _ = site.hear(&often_head),
            51..55 => {
                site.now = site.now.plus_seconds(self.rng.choice([1, 5, 20, 70, 400]).unwrap())
            }
            55..77 => self.user(&node),
            77..86 => self.admin(cluster, &node),
            _ => self.mishap(&often_head),
        }
    }

    fn run(mut self) -> Tally {
        for _ in 0..EVENTS {
            self.event();
            let clusters = || self.site.plan.clusters.values();
            if clusters().any(|cluster| self.site.has_two_heads(cluster)) {
                *self.tally.entry("histories cut short").or_default() += 1;
                return self.tally;
            }
            let is_restoring = clusters()
                .any(|it| it.refused.as_ref().is_some_and(|refused| refused.fallback.is_some()));
            let is_blocked = clusters().any(|cluster| cluster.blocked.is_some());
            let is_ahead = clusters().any(|cluster| self.site.plan.is_ahead(cluster));
            let has_evicted = clusters().any(|cluster| !cluster.evicted.is_empty());
            let mut waits = self.site.outlook.clusters.values().flat_map(|outlook| &outlook.waits);
            let refuses_an_image = waits.any(|wait| matches!(wait, Wait::ImageUnfitForGpus { .. }));
            self.count("refused images", refuses_an_image);
            let is_renewed = self.site.outlook.due_reboots().any(|(node, _)| {
                let firmware = self.site.machines.get(node).map(|machine| machine.firmware);
                firmware
                    .is_some_and(|firmware| firmware.override_lasts_once && firmware.is_overridden)
            });
            self.count("renewed overrides", is_renewed);
            self.count("spares", has_evicted);
            let rungs =
                Vec::from_iter(self.site.plan.upkeep.repairs.values().filter_map(|it| it.rung));
            self.count("resets", rungs.contains(&Rung::Reset));
            self.count("repairs past a reset", rungs.iter().any(|rung| *rung > Rung::Reset));
            let upkeep = &self.site.plan.upkeep;
            let entries = upkeep.records.values().flat_map(|record| &record.entries);
            let has_entry = |kind| entries.clone().any(|entry| entry.kind == kind);
            let [has_glitched, is_undecided] =
                [EntryKind::Glitch, EntryKind::TestInconclusive].map(has_entry);
            self.count("faults that passed", has_glitched);
            self.count("pairs with no verdict", is_undecided);
            let clusters = self.site.plan.clusters.values();
            let has_swapped = clusters.clone().any(|cluster| !cluster.swapped.is_empty());
            let has_requeued = clusters.clone().any(|cluster| !cluster.orders.requeues.is_empty());
            self.count("swaps", has_swapped);
            self.count("requeues", has_requeued);
            let backup_speaks = self.site.plan.clusters.values().any(|it| it.backup_speaks);
            self.count("backups that speak", backup_speaks);
            self.count(
                "retried boots",
                self.site.plan.boots.attempts.values().any(|attempt| attempt.number > 1),
            );
            self.count("failed rollouts", is_restoring);
            self.count("blocked configs", is_blocked);
            self.count("clusters ahead of the store", is_ahead);
            self.count("releases", !self.site.plan.releasing.is_empty());
        }
        self.finish();
        self.tally
    }
}

/// The error is the oracle's complaint.
fn attempt(seed: u64, relapse: Option<Relapse>) -> Result<Tally, String> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| History::new(seed, relapse).run()));
    outcome.map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().to_owned(),
    })
}

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |number| number.parse().unwrap())
}

#[test]
fn no_history_breaks_a_rule_of_safety_or_fails_to_settle() {
    let (first, seeds) = (number("FIRST_SEED", 0), number("SEEDS", 1000));
    let mut total = Tally::new();
    let mut failures = Vec::new();
    for seed in first..first + seeds {
        match attempt(seed, None) {
            Ok(tally) => {
                tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count)
            }
            Err(why) => failures.push(format!("FIRST_SEED={seed} SEEDS=1: {why:.200}")),
        }
    }
    assert!(failures.is_empty(), "{} histories fail:\n{}", failures.len(), failures.join("\n"));
    println!("{total:#?}");
    let cut_short = total.remove("histories cut short").unwrap_or(0);
    let is_thorough = cut_short < seeds / 20
        && total.len() == 27
        && total.values().all(|count| *count > seeds / 100);
    assert!(seeds < 1000 || is_thorough, "the histories prove too little: {total:#?}");
}

#[test]
fn the_oracle_finds_the_faults_that_it_was_written_for() {
    for (relapse, rule) in [
        (Relapse::AbsenceWipes, "rule 2"),
        (Relapse::SilenceIsClear, "rule 1"),
        (Relapse::HeardIsApplied, "rule 3"),
        (Relapse::OverrideLasts, "the system on its disk"),
    ] {
        let complaint = |seed| attempt(seed, Some(relapse)).err();
        assert!((0..300).filter_map(complaint).any(|text| text.contains(rule)), "{rule}");
    }
}
