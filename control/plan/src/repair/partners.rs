//! Chooses the other node of a test on a pair.

use std::collections::BTreeSet;

use muster_model::{
    inventory::{Holding, Node},
    names::NodeName,
    repair::Verdict,
    resources::Test,
    units::Timestamp,
};

use super::{Shop, TestRun};

/// A node that joins a cluster may have to boot another image.
pub(super) const COMING_UP_SECONDS: u64 = 1800;

/// Why a test on a pair cannot begin, from the least hope to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NoPartner {
    NoneOfItsKind,
    NoneIdle,
    /// One has joined the cluster, and has yet to come up.
    Late,
    /// One is only busy with other tests.
    Soon,
    /// One has until then to call a server that has just started.
    Unheard(Timestamp),
}

impl Shop<'_, '_> {
    /// The partners in pairs whose figures have no verdict yet. More pairs with one of them would
    /// give those figures nothing to be compared with.
    pub(super) fn unjudged_partners(&self) -> BTreeSet<NodeName> {
        let unjudged = self.plan.upkeep.runs.values().filter(|run| !run.unjudged.is_empty());
        unjudged.filter_map(|run| run.partner().cloned()).collect()
    }

    pub(super) fn find_partner(
        &self,
        name: &NodeName,
        except: Option<&NodeName>,
        last_resorts: &BTreeSet<NodeName>,
        test: &Test,
    ) -> Result<NodeName, NoPartner> {
        let node = &self.world.nodes[name];
        let cluster_of = |name| self.plan.membership(name).map(|(cluster, ..)| cluster);
        let own = cluster_of(name);
        // Its neighbours by name first, so that the pairs of a large test spread out.
        let after = self.world.nodes.range::<NodeName, _>(name..).skip(1);
        let (mut lack, mut last_resort) = (NoPartner::NoneOfItsKind, None);
        for (other, theirs) in after.chain(self.world.nodes.range::<NodeName, _>(..name)) {
            if cluster_of(other) != own || !self.are_peers(node, theirs) {
                continue;
            }
            let obstacle = match except == Some(other) {
                true => Some(NoPartner::NoneIdle),
                false => self.obstacle_to_pair(node, other, test),
            };
            match obstacle {
                Some(obstacle) => lack = lack.max(obstacle),
                None if last_resorts.contains(other) => last_resort = last_resort.or(Some(other)),
                None => return Ok(other.clone()),
            }
        }
        last_resort.cloned().ok_or(lack)
    }

    fn obstacle_to_pair(&self, node: &Node, other: &NodeName, test: &Test) -> Option<NoPartner> {
        let (upkeep, theirs) = (&self.plan.upkeep, &self.world.nodes[other]);
        if self.has_failed(other, test) {
            return Some(NoPartner::NoneIdle);
        }
        let run = upkeep.runs.get(other);
        if !self.may_assist(other, theirs) {
            let has_just_called =
                theirs.progress.as_ref().is_some_and(|it| it.holding == Holding::Unknown);
            return Some(if theirs.may_yet_reconnect(self.world.now) {
                NoPartner::Unheard(theirs.may_reconnect_until)
            } else if has_just_called || self.just_arrived.contains(other) {
                NoPartner::Soon
            } else if self.is_on_its_way(other) {
                NoPartner::Late
            } else {
                NoPartner::NoneIdle
            });
        }
        let is_taken =
            run.is_some_and(TestRun::is_running) || self.outlook.hands.contains_key(other);
        // Slurm starts the two halves of an all-reduce.
        let runs_slurmd = |node: &Node| node.held().is_none_or(|held| node.runs(&held.id, 1));
        (is_taken || !runs_slurmd(node) || !runs_slurmd(theirs)).then_some(NoPartner::Soon)
    }

    /// It has lately joined a cluster, and is expected to begin its tests.
    pub(super) fn is_on_its_way(&self, name: &NodeName) -> bool {
        let node = &self.world.nodes[name];
        let arrival = self.plan.upkeep.arrival(name);
        arrival.is_some_and(|run| self.world.now < run.since.plus_seconds(COMING_UP_SECONDS))
            && node.fault().is_none()
            && !self.is_in_human_hands(name, node)
    }

    pub(super) fn has_failed(&self, name: &NodeName, test: &Test) -> bool {
        let last = self.plan.upkeep.records.get(name).and_then(|record| record.result(test));
        last.is_some_and(|last| last.outcome.verdict == Verdict::Failed)
    }

    pub(super) fn may_assist(&self, name: &NodeName, node: &Node) -> bool {
        let arrival = self.plan.upkeep.arrival(name);
        !self.plan.upkeep.repairs.contains_key(name)
            && match arrival {
                Some(run) => {
                    self.may_test(name, node, run) && node.fault().is_none() && node.is_managed()
                }
                None => self.is_at_leisure(name, node),
            }
    }
}
