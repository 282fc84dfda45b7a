//! Which nodes are due for tests: those that arrive, and now and then idle members and spares.

use std::collections::BTreeSet;

use muster_model::{
    inventory::Node,
    names::NodeName,
    repair::Verdict,
    resources::{HealthPolicy, Test},
    units::Timestamp,
};

use super::{Purpose, Shop, TestRun};
use crate::{Context, allocate};

/// A spare that has just passed is not tested again as it joins.
const FRESH_AT_ARRIVAL_SECONDS: u64 = 3600;
const REST_AFTER_A_JOB_SECONDS: u64 = 600;
/// Of a cluster's nodes, one in so many is under a routine test at a time.
const ROUTINE_SHARE: usize = 10;

impl Shop<'_, '_> {
    pub(super) fn schedule_tests(&mut self) {
        let mut arriving = BTreeSet::new();
        for context in self.clusters() {
            let policy = &context.deployment.profile.health;
            if !policy.tests.is_empty() {
                self.schedule_members(&context, &mut arriving);
            }
            if policy.replace {
                self.schedule_spares(&context);
            }
        }
        let runs = &mut self.plan.upkeep.runs;
        runs.retain(|name, run| run.purpose != Purpose::Arrival || arriving.contains(name));
    }

    /// When the oldest of these tests was run, if all have been.
    fn tested_at(&self, name: &NodeName, tests: &[Test]) -> Option<Timestamp> {
        let record = self.plan.upkeep.records.get(name)?;
        tests.iter().map(|test| Some(record.result(test)?.at)).min().flatten()
    }

    fn is_due(&mut self, name: &NodeName, tests: &[Test], policy: &HealthPolicy) -> bool {
        let gave_way = self.plan.upkeep.records.get(name).and_then(|record| record.gave_way_at);
        let every = policy.test_every.0;
        !self.plan.upkeep.runs.contains_key(name)
            && !self.plan.upkeep.repairs.contains_key(name)
            && self.tested_at(name, tests).is_none_or(|at| self.has_passed(at, every))
            && gave_way.is_none_or(|at| self.has_passed(at, REST_AFTER_A_JOB_SECONDS.min(every)))
    }

    /// Idle, well, and nobody's to work on.
    pub(super) fn is_at_leisure(&self, name: &NodeName, node: &Node) -> bool {
        let is_drained = |seat: super::place::Seated| seat.cluster.orders.drains.contains_key(name);
        self.is_idle(name, node)
            && node.is_managed()
            && allocate::obstacle(self.plan, name, node).is_none()
            && !self.seat(name).is_some_and(is_drained)
            && !self.is_in_human_hands(name, node)
    }

    fn schedule_members(&mut self, context: &Context, arriving: &mut BTreeSet<NodeName>) {
        let policy = &context.deployment.profile.health;
        let members = self.plan.clusters[context.name].members.iter();
        let members = members.filter(|(_, member)| member.pool.is_some() && !member.leaving);
        let members = Vec::from_iter(members.map(|(name, member)| (name.clone(), member.joined)));
        let runs = members.iter().filter_map(|(name, _)| self.plan.upkeep.runs.get(name));
        let running = runs.filter(|run| run.purpose == Purpose::Routine).count();
        let mut room = members.len().div_ceil(ROUTINE_SHARE).saturating_sub(running);
        let now = self.world.now;
        for (name, has_joined) in members {
            let Some(node) = self.world.nodes.get(&name) else { continue };
            let has_arrived = self.plan.upkeep.records.get(&name).is_some_and(|it| it.has_arrived);
            if has_arrived {
                if has_joined {
                    self.record(&name).has_arrived = false;
                } else {
                    continue;
                }
            }
            if has_joined {
                if room > 0
                    && self.is_due(&name, &policy.tests, policy)
                    && self.is_at_leisure(&name, node)
                {
                    room -= 1;
                    let run = TestRun::new(Purpose::Routine, policy.tests.clone(), now);
                    self.plan.upkeep.runs.insert(name, run);
                }
                continue;
            }
            let fresh = policy.test_every.0.max(FRESH_AT_ARRIVAL_SECONDS);
            let is_stale = |test: &&Test| {
                let last = self.plan.upkeep.records.get(&name).and_then(|it| it.result(test));
                last.is_none_or(|last| {
                    last.outcome.verdict != Verdict::Passed || now >= last.at.plus_seconds(fresh)
                })
            };
            let stale = Vec::from_iter(policy.tests.iter().filter(is_stale).cloned());
            let upkeep = &mut self.plan.upkeep;
            let has_begun = upkeep.arrival(&name).is_some();
            if upkeep.repairs.contains_key(&name) || !has_begun && stale.is_empty() {
                continue;
            }
            if !has_begun {
                upkeep.runs.insert(name.clone(), TestRun::new(Purpose::Arrival, stale, now));
            }
            arriving.insert(name);
        }
    }

    /// Ahead of any fault, so that a spare can come in at once.
    fn schedule_spares(&mut self, context: &Context) {
        let profile = &context.deployment.profile;
        let tests = of_a_spare(&profile.health);
        for pool in profile.pools.keys().filter(|_| !tests.is_empty()) {
            for name in allocate::spares(context, self.plan, Some(pool)) {
                if self.is_due(name, &tests, &profile.health)
                    && self.is_at_leisure(name, &self.world.nodes[name])
                {
                    let run = TestRun::new(Purpose::Routine, tests.clone(), self.world.now);
                    self.plan.upkeep.runs.insert(name.clone(), run);
                }
            }
        }
    }
}

/// Those on pairs run once it has joined.
pub(super) fn of_a_spare(policy: &HealthPolicy) -> Vec<Test> {
    policy.tests_or_default().into_iter().filter(|test| !test.needs_partner()).collect()
}
