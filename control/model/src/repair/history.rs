//! One node's faults, repairs and tests. It outlives the node, since its cards may.

use std::collections::BTreeSet;

use strum::Display;

use super::TestOutcome;
use crate::{names::Name, resources::Test, units::Timestamp};

const ENTRIES_KEPT: usize = 200;
/// Routine tests must not push out the faults.
const TEST_ENTRIES_KEPT: usize = 30;
const RESULTS_KEPT: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServiceRecord {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// How many there have ever been.
    pub count: u64,
    /// The newest of each test.
    pub results: Vec<TestResult>,
    /// When its tests last gave way to a job.
    pub gave_way_at: Option<Timestamp>,
    pub outage: Option<Outage>,
    /// It has run its tests on arrival, and has not been up as a member yet.
    pub has_arrived: bool,
    /// The serials of the cards that became repeat offenders here, and stay out wherever they are.
    pub barred: BTreeSet<String>,
}

/// A member's seat is out of use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outage {
    pub cluster: Name,
    pub since: Timestamp,
    /// The node is offline, and not just faulty.
    pub is_dead: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub at: Timestamp,
    pub kind: EntryKind,
    pub cluster: Option<Name>,
    /// The serials of the GPUs that it is about.
    pub cards: Vec<String>,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum EntryKind {
    /// It took a seat out of use.
    Fault,
    /// That seat is in use again, or no longer wanted.
    Recovered,
    /// A repair has begun.
    Broken,
    /// A fault of its hardware has passed by itself.
    Glitch,
    /// That, when another node had it too. It is no offence.
    SharedGlitch,
    Requeued,
    Replaced,
    Reset,
    Reboot,
    PowerCycle,
    /// A step could not be done, or did not help.
    StepFailed,
    TestPassed,
    TestFailed,
    TestNotRun,
    TestInconclusive,
    Repaired,
    Service,
    /// An admin has ended the repair.
    Resumed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TestResult {
    pub at: Timestamp,
    pub outcome: TestOutcome,
}

impl EntryKind {
    pub fn begins_repair(self) -> bool {
        matches!(self, Self::Broken | Self::Glitch | Self::SharedGlitch)
    }
}

impl ServiceRecord {
    pub fn add(&mut self, entry: Entry) {
        self.entries.push(entry);
        self.count += 1;
        let is_routine = |entry: &Entry| {
            matches!(
                entry.kind,
                EntryKind::TestPassed | EntryKind::TestNotRun | EntryKind::TestInconclusive
            )
        };
        if self.entries.iter().filter(|entry| is_routine(entry)).count() > TEST_ENTRIES_KEPT {
            self.entries.remove(self.entries.iter().position(is_routine).unwrap_or(0));
        }
        self.entries.drain(..self.entries.len().saturating_sub(ENTRIES_KEPT));
    }

    /// Those that were added after the record had `count`.
    pub fn entries_after(&self, count: u64) -> &[Entry] {
        let new = usize::try_from(self.count.saturating_sub(count)).unwrap_or(usize::MAX);
        &self.entries[self.entries.len().saturating_sub(new)..]
    }

    pub fn result(&self, test: &Test) -> Option<&TestResult> {
        self.results.iter().find(|result| result.outcome.test == *test)
    }

    pub fn set_result(&mut self, result: TestResult) {
        self.results.retain(|old| old.outcome.test != result.outcome.test);
        self.results.push(result);
        self.results.drain(..self.results.len().saturating_sub(RESULTS_KEPT));
    }
}
