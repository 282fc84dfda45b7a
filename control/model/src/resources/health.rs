//! What a profile says about sick nodes, and about testing them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
pub use crate::diagnostics::Test;
use crate::time::Span;

const DAY: Span = Span(86_400);
pub const MOST_TESTS: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HealthPolicy {
    /// Faults drain at most this share of the compute nodes, and always at least one.
    pub max_drained_percent: u8,
    /// How long a fault must stay away before its node resumes. Doubles when it comes back.
    pub resume_after_seconds: u32,
    /// Resets the broken GPU of a drained, idle node.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub reset: bool,
    /// Where a reset does not mend a node, reboots it, and then cycles its power.
    pub reboot: bool,
    /// Gives a sick or dead worker's place to a free machine, a tested one first.
    #[serde(skip_serializing_if = "is_default")]
    pub replace: bool,
    /// Requeues the jobs that hold a GPU which can no longer compute, if they allow it.
    #[serde(skip_serializing_if = "is_default")]
    pub requeue: bool,
    /// Run when a node arrives, after a repair, and on idle nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub tests: Vec<Test>,
    /// How often an idle node or a spare is tested.
    #[serde(skip_serializing_if = "is_a_day")]
    pub test_every: Span,
}

fn is_a_day(span: &Span) -> bool {
    *span == DAY
}

impl Default for HealthPolicy {
    fn default() -> Self {
        Self {
            max_drained_percent: 30,
            resume_after_seconds: 15,
            reset: true,
            reboot: false,
            replace: false,
            requeue: false,
            tests: Vec::new(),
            test_every: DAY,
        }
    }
}

impl HealthPolicy {
    pub fn tests_or_default(&self) -> Vec<Test> {
        if self.tests.is_empty() { vec![Test::Dcgm, Test::Nccl] } else { self.tests.clone() }
    }

    /// How many of so many nodes a check that may be wrong can take out.
    pub fn breaker(&self, nodes: usize) -> usize {
        (nodes * usize::from(self.max_drained_percent) / 100).max(1)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let mut tests = self.tests.iter().enumerate();
        if self.max_drained_percent > 100 {
            Err("health.max_drained_percent must be from 0 to 100".into())
        } else if self.tests.len() > MOST_TESTS {
            Err(format!("health.tests may name at most {MOST_TESTS} tests"))
        } else if let Some((_, test)) = tests.find(|(at, test)| self.tests[..*at].contains(test)) {
            Err(format!("health.tests names {test} twice"))
        } else if !(1..=366 * DAY.0).contains(&self.test_every.0) {
            Err("health.test_every must be from 1s to 366d".into())
        } else {
            Ok(())
        }
    }
}
