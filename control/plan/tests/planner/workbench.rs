//! GPUs that break, and the part of an agent that resets and tests them. Its orders can be late.

use muster_model::{
    conditions::{Check, Condition, Severity, Xid},
    names::NodeName,
    repair::{Answers, EntryKind, ResetReport, TestOutcome, TestReport, Verdict},
    resources::Test,
    units::Timestamp,
};
use muster_plan::{Hands, Rung};

use crate::site::Site;

#[derive(Clone, Default)]
pub struct Workbench {
    /// The lowest rung that mends its fault.
    pub mended_by: Option<Rung>,
    pub fails_tests: bool,
    pub fails_dcgm: bool,
    /// A test that it fails names its first GPU.
    pub is_gpu_blamed: bool,
    /// Each pair that it is in fails.
    pub fails_pairs: bool,
    pub lacks_tools: bool,
    pub is_slow: bool,
    /// What was done to it, in order.
    pub rungs: Vec<Rung>,
    pub tests_run: usize,
    pub orders: Option<Hands>,
    pub answers: Answers,
}

impl Site {
    pub fn bench(&mut self, node: &NodeName) -> &mut Workbench {
        self.benches.entry(node.clone()).or_default()
    }

    /// How many of a kind its history has.
    pub fn entries(&self, node: &NodeName, kind: EntryKind) -> usize {
        let entries = self.plan.upkeep.records.get(node).into_iter().flat_map(|it| &it.entries);
        entries.filter(|entry| entry.kind == kind).count()
    }

    pub fn raise_xid(&mut self, name: &NodeName, gpu: usize, code: u32, mended_by: Option<Rung>) {
        self.bench(name).mended_by = mended_by;
        let node = self.nodes.get_mut(name).unwrap();
        node.conditions = vec![Condition {
            reboot_mends: true,
            gpu: node.hardware().gpus.get(gpu).map(|gpu| gpu.bus_id.clone()),
            xid: Some(Xid { code, at: Timestamp(1) }),
            ..Condition::new(Severity::Fault, Check::Xid, format!("Xid {code}"))
        }];
    }

    pub fn undergo(&mut self, node: &NodeName, rung: Rung) {
        let bench = self.bench(node);
        bench.rungs.push(rung);
        if bench.mended_by.is_some_and(|least| least <= rung) {
            self.nodes.get_mut(node).unwrap().conditions.retain(|found| found.xid.is_none());
        }
    }

    pub fn publish_hands(&mut self) {
        for node in self.names() {
            if self.agents[&node].is_connected {
                self.bench(&node).orders = self.outlook.hands.get(&node).cloned();
            }
        }
    }

    /// The agent carries out its order, if it has not, and the control plane hears its answers.
    pub fn work(&mut self, node: &NodeName) {
        let has_job =
            self.slurms.values().flat_map(|it| &it.jobs).any(|it| it.node.as_ref() == Some(node));
        let bench = self.bench(node).clone();
        match bench.orders {
            Some(Hands::Reset(order)) if bench.answers.reset.is_none_or(|it| it.id != order.id) => {
                if !has_job && order.boot_id == self.nodes[node].boot_id {
                    self.undergo(node, Rung::Reset);
                }
                let error = has_job.then(|| "a job runs".to_owned());
                self.bench(node).answers.reset = Some(ResetReport { id: order.id, error });
            }
            Some(Hands::Test { id, tests, partner })
                if bench.answers.tests.is_none_or(|it| it.id != id) =>
            {
                let partner = partner.map(|partner| self.bench(&partner.name).clone());
                let is_slow = bench.is_slow || partner.as_ref().is_some_and(|it| it.is_slow);
                let is_bad_pair = partner.is_some_and(|it| it.fails_pairs || bench.fails_pairs);
                let gpus = self.nodes[node].hardware().gpus.iter();
                let blamed = gpus.take(bench.is_gpu_blamed.into()).map(|gpu| gpu.bus_id.clone());
                let outcome = |test: Test| match () {
                    _ if bench.lacks_tools => {
                        TestOutcome::new(test, Verdict::NotRun, "not installed")
                    }
                    _ if bench.fails_tests || bench.fails_dcgm && test == Test::Dcgm => {
                        TestOutcome {
                            gpus: blamed.clone().filter(|_| test == Test::Dcgm).collect(),
                            ..TestOutcome::new(test, Verdict::Failed, "wrong sums")
                        }
                    }
                    _ if is_bad_pair => TestOutcome::new(test, Verdict::Failed, "no data"),
                    _ => TestOutcome {
                        figures: [("gb_per_s".into(), if is_slow { 200.0 } else { 480.0 })].into(),
                        ..TestOutcome::new(test, Verdict::Passed, "")
                    },
                };
                let outcomes = tests.into_iter().filter(|_| !has_job).map(outcome).collect();
                self.bench(node).answers.tests =
                    Some(TestReport { id, outcomes, gave_way: has_job });
                self.bench(node).tests_run += usize::from(!has_job);
            }
            _ => {}
        }
        self.hear_answers(node);
    }

    pub fn hear_answers(&mut self, node: &NodeName) {
        let answers = Box::new(self.bench(node).answers.clone());
        self.nodes.get_mut(node).unwrap().answers =
            self.agents[node].is_connected.then_some(answers);
    }
}
