//! Which nodes a failed test takes out: all with a broken GPU, and not too many others.

use std::collections::BTreeMap;

use muster_hostlist::fold;
use muster_model::{
    names::{Name, NodeName},
    repair::{TestOutcome, Verdict},
    resources::HealthPolicy,
};

use super::Shop;

impl Shop<'_, '_> {
    /// Each test whose newest result is a failure that no admin has dismissed.
    pub(super) fn failures(&self, name: &NodeName) -> impl Iterator<Item = &TestOutcome> {
        let results = self.plan.upkeep.records.get(name).into_iter().flat_map(|it| &it.results);
        let dismissed_at = self.world.nodes.get(name).map(|node| node.faults_cleared_at);
        let failed = results.filter(|result| result.outcome.verdict == Verdict::Failed);
        let standing = failed.filter(move |result| dismissed_at.is_some_and(|at| result.at >= at));
        standing.map(|result| &result.outcome)
    }

    /// A failure stands, so a node that the breaker has spared is taken out once there is room.
    pub(super) fn open_for_failures(&mut self) {
        let upkeep = &self.plan.upkeep;
        let failed = upkeep.records.iter().filter(|(name, record)| {
            record.results.iter().any(|result| result.outcome.verdict == Verdict::Failed)
                && !upkeep.repairs.contains_key(*name)
        });
        let failed = failed.filter_map(|(name, _)| {
            let worst = self.failures(name).min_by_key(|outcome| !outcome.blames_gpu())?;
            // The other tests of its run may still find a broken GPU.
            let is_due = worst.blames_gpu() || !upkeep.runs.contains_key(name);
            is_due.then(|| (name.clone(), worst.clone()))
        });
        let (mut rooms, mut spared) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for (name, outcome) in Vec::from_iter(failed) {
            let node = &self.world.nodes[&name];
            if !outcome.blames_gpu() {
                let cluster = self.cluster_of(&name).cloned();
                let room = rooms.entry(cluster.clone()).or_insert_with(|| self.room_beside(&name));
                if *room == 0 {
                    spared.entry(cluster).or_default().insert(name, outcome.to_string());
                    continue;
                }
                *room -= 1;
            }
            let mut repair = self.new_repair(&name, node, outcome.to_string(), outcome.gpus);
            repair.failed_test = Some(outcome.test);
            self.open(&name, node, repair);
        }
        for (cluster, mut nodes) in spared {
            let Some(name) = cluster else { continue };
            let Some(seen) = self.outlook.clusters.get_mut(&name) else { continue };
            nodes.retain(|node, _| !self.plan.clusters[&name].orders.drains.contains_key(node));
            if !nodes.is_empty() {
                seen.notes.push(format!(
                    "too many failed tests: {} not drained (health.max_drained_percent)",
                    fold(nodes.keys())
                ));
                seen.past_breaker.append(&mut nodes);
            }
        }
    }

    fn cluster_of(&self, name: &NodeName) -> Option<&Name> {
        self.plan.membership(name).map(|(cluster, ..)| cluster)
    }

    /// How many more a test that may be wrong can take out of this node's cluster, or of the free.
    fn room_beside(&self, name: &NodeName) -> usize {
        let limit = match self.seat(name) {
            Some(seat) => {
                let compute = seat.cluster.members.values().filter(|it| it.pool.is_some());
                seat.context.deployment.profile.health.breaker(compute.count())
            }
            None => {
                let members = self.plan.clusters.values().map(|cluster| cluster.members.len());
                let free = self.world.nodes.len().saturating_sub(members.sum());
                HealthPolicy::default().breaker(free)
            }
        };
        let out = self.plan.upkeep.repairs.iter().filter(|(other, repair)| {
            repair.failed_test.is_some()
                && repair.gpus.is_empty()
                && self.cluster_of(other) == self.cluster_of(name)
        });
        limit.saturating_sub(out.count())
    }
}
