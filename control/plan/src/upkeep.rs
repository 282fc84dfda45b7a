//! The repairs and tests that are under way. They are stored, so a crash repeats and loses no step.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc};

use muster_model::{
    names::NodeName,
    repair::{Ailment, ServiceRecord, TestOutcome},
    resources::{HealthPolicy, Test},
    status::HoldKind,
    units::Timestamp,
};
use strum::Display;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Upkeep {
    /// Such a node takes no job, and joins no cluster.
    pub repairs: BTreeMap<NodeName, Repair>,
    pub runs: BTreeMap<NodeName, TestRun>,
    pub records: BTreeMap<NodeName, Arc<ServiceRecord>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Repair {
    pub cause: String,
    /// Bus ids. Empty if it is not about certain GPUs.
    pub gpus: Vec<String>,
    /// The test that it last failed. Only passing that shows a cure.
    pub failed_test: Option<Test>,
    /// What it began with, unless that was a test.
    pub ailment: Option<Ailment>,
    /// That came to another node at about the same time, so its cause may lie outside both.
    pub is_shared: bool,
    pub since: Timestamp,
    /// Its cluster's, which stays with it after a spare has taken its place.
    pub policy: HealthPolicy,
    /// The last that was tried.
    pub rung: Option<Rung>,
    pub stage: RepairStage,
    /// When the stage began, in which boot, and under which generation, which is its order's id.
    pub stage_since: Timestamp,
    pub boot_id: String,
    pub id: u64,
    /// The executor has taken this stage's order for the BMC.
    pub is_cycled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Rung {
    #[strum(to_string = "a reset")]
    Reset,
    #[strum(to_string = "a reboot")]
    Reboot,
    #[strum(to_string = "a power cycle")]
    PowerCycle,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RepairStage {
    /// No rung helps. Once the fault has passed, the node is tested.
    Watching,
    /// The next rung is chosen once the node is empty.
    Clearing,
    Acting,
    /// The rung is done, and the node has some time to show that it is well.
    Settling,
    Testing,
    /// No rung is left. If someone mends the fault, the node is tested and returns.
    Service(String),
    /// Only an admin returns it, for this reason.
    Barred(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct TestRun {
    pub purpose: Purpose,
    pub since: Timestamp,
    /// Those that have no verdict yet.
    pub pending: Vec<Test>,
    pub done: Vec<TestOutcome>,
    /// What the node has measured, until enough of its peers have.
    pub unjudged: Vec<TestOutcome>,
    pub order: Option<TestOrder>,
    /// The first of `pending` was slow, or failed, with this partner.
    pub first_partner: Option<NodeName>,
    /// How often a pair could not run.
    pub retries: u32,
    /// A repair waits for a partner that can give a verdict. Each bad pairing renews this.
    pub undecided_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Arrival,
    Repair,
    /// Of an idle member, or of a spare.
    Routine,
    /// By an admin.
    Asked,
    /// It was in a bad pair whose other node is well.
    Suspect,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TestOrder {
    pub id: u64,
    pub at: Timestamp,
    pub boot_id: String,
    pub tests: Vec<Test>,
    pub partner: Option<NodeName>,
}

/// What one node's agent is to do now. This is never stored.
#[derive(Debug, Clone, PartialEq)]
pub enum Hands {
    Reset(ResetOrder),
    Test { id: u64, tests: Vec<Test>, partner: Option<Partner> },
}

#[derive(Debug, Clone, PartialEq)]
pub struct ResetOrder {
    pub id: u64,
    pub boot_id: String,
    pub gpus: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Partner {
    pub name: NodeName,
    pub address: Option<IpAddr>,
    pub is_measured_here: bool,
}

/// A repair's power cycle, on its way to the BMC.
#[derive(Debug, Clone, PartialEq)]
pub enum Cycle {
    Ordered { pxe: bool },
    Taken,
    Failed(String),
}

impl TestRun {
    pub(crate) fn partner(&self) -> Option<&NodeName> {
        self.order.as_ref()?.partner.as_ref()
    }

    /// Its order is not answered yet.
    pub(crate) fn is_running(&self) -> bool {
        self.order.as_ref().is_some_and(|order| !order.tests.is_empty())
    }

    pub fn new(purpose: Purpose, tests: Vec<Test>, since: Timestamp) -> Self {
        let (done, unjudged, order, first_partner, retries, undecided_since) = Default::default();
        Self {
            purpose,
            since,
            pending: tests,
            done,
            unjudged,
            order,
            first_partner,
            retries,
            undecided_since,
        }
    }
}

impl Repair {
    pub fn needs_service(&self) -> bool {
        matches!(self.stage, RepairStage::Service(_) | RepairStage::Barred(_))
    }

    /// Muster does nothing to the node until something changes, so an admin may test it.
    pub fn is_at_rest(&self) -> bool {
        self.needs_service() || self.stage == RepairStage::Watching
    }

    /// Whether Muster has taken the machine down, or is about to.
    pub fn restarts_machine(&self) -> bool {
        self.stage == RepairStage::Acting && self.rung > Some(Rung::Reset)
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = &self.cause;
        match (&self.stage, self.rung) {
            (RepairStage::Barred(why), _) => {
                write!(f, "needs service and then `muster node resume`, since {why} (for {cause})")
            }
            (RepairStage::Service(why), _) => write!(f, "needs service, since {why} (for {cause})"),
            (RepairStage::Acting | RepairStage::Settling, Some(rung)) => {
                write!(f, "gets {rung} for {cause}")
            }
            (RepairStage::Watching, _) => f.write_str("will be tested once its fault has passed"),
            (RepairStage::Testing, _) => write!(f, "must pass its tests after {cause}"),
            _ => f.write_str("will be repaired once it has no job, and no person's drain"),
        }
    }
}

impl Upkeep {
    /// What keeps the node from jobs, and since when.
    pub fn hold(&self, name: &NodeName) -> Option<(HoldKind, String, Timestamp)> {
        if let Some(repair) = self.repairs.get(name) {
            let kind = if repair.needs_service() { HoldKind::Service } else { HoldKind::Repair };
            let wait = match self.runs.get(name).and_then(|run| run.undecided_since) {
                Some(_) => ", and waits for another idle node of its kind to be paired with",
                None => "",
            };
            return Some((kind, format!("it {repair}{wait}"), repair.since));
        }
        let arrival = self.arrival(name)?;
        Some((HoldKind::Testing, "it is tested before its first job".to_owned(), arrival.since))
    }

    /// The tests before its first job, while they last.
    pub(crate) fn arrival(&self, name: &NodeName) -> Option<&TestRun> {
        self.runs.get(name).filter(|run| run.purpose == Purpose::Arrival)
    }

    pub(crate) fn holds(&self) -> impl Iterator<Item = (&NodeName, (HoldKind, String))> {
        let names = self.repairs.keys().chain(self.runs.keys());
        names.filter_map(|name| self.hold(name).map(|(kind, reason, _)| (name, (kind, reason))))
    }
}
