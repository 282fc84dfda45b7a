//! `health.replace`: a sick or dead worker gives its seat to the nearest spare, a tested one first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_hostlist::fold;

use muster_model::{
    inventory::Node,
    names::NodeName,
    repair::{EntryKind, Verdict},
    resources::{HealthPolicy, Role, Test},
};

use super::{Shop, test_schedule::of_a_spare};
use crate::{
    ClusterPlan, Context,
    allocate::{self, cluster_mut},
};

/// Each node's leaf in one fabric, by number.
pub(super) type Leaves = HashMap<NodeName, usize>;

const DEAD_SECONDS: u64 = 300;
/// A swap counts against the breaker this long, and beyond that until its node is well or marked
/// for service.
const COUNTED_SECONDS: u64 = 3600;

impl Shop<'_, '_> {
    /// Returns whether a cluster has other machines to choose from.
    pub(super) fn swap(&mut self) -> bool {
        let mut is_changed = false;
        let mut promised = BTreeSet::new();
        for context in self.clusters() {
            is_changed |= self.forgive(&context);
            let seen = self.outlook.clusters.get(context.name);
            let is_whole = seen.is_some_and(|seen| seen.shortage.is_empty());
            if context.deployment.profile.health.replace && is_whole {
                is_changed |= self.swap_in(&context, &mut promised);
            }
        }
        is_changed
    }

    /// A machine that is free and well again may be the next spare.
    fn forgive(&mut self, context: &Context) -> bool {
        let cluster = &self.plan.clusters[context.name];
        let is_well = |name: &&NodeName| {
            self.world.nodes.get(*name).is_some_and(|node| {
                self.is_free(name, node) && allocate::obstacle(self.plan, name, node).is_none()
            })
        };
        let out = cluster.swapped.keys().filter(|name| cluster.evicted.contains(*name));
        let well = Vec::from_iter(out.filter(is_well).cloned());
        let now = self.world.now;
        let ClusterPlan { evicted, swapped, spares, members, .. } = cluster_mut(self.plan, context);
        evicted.retain(|name| !well.contains(name));
        swapped.retain(|name, at| evicted.contains(name) || now < at.plus_seconds(COUNTED_SECONDS));
        spares.retain(|name| !members.contains_key(name) && !evicted.is_empty());
        !well.is_empty()
    }

    fn swap_in(&mut self, context: &Context, promised: &mut BTreeSet<NodeName>) -> bool {
        let policy = &context.deployment.profile.health;
        let cluster = &self.plan.clusters[context.name];
        let sick = self.plan.upkeep.records.iter().filter_map(|(name, record)| {
            let member = cluster.members.get(name)?;
            let may_go =
                member.role == Role::Compute && !member.leaving && !cluster.evicted.contains(name);
            Some((name.clone(), member.pool.clone(), record.outage.clone().filter(|_| may_go)?))
        });
        let sick = Vec::from_iter(sick);
        if sick.is_empty() {
            return false;
        }
        let mut room = self.room_in_breaker(context);
        let (mut fit, mut refused) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        let mut has_swapped = false;
        for (name, pool, outage) in sick {
            let Some(node) = self.world.nodes.get(&name) else { continue };
            let is_due = match outage.is_dead {
                true => node.is_lost(self.world.now) && self.has_passed(outage.since, DEAD_SECONDS),
                false => node.fault().is_some() || self.plan.upkeep.repairs.contains_key(&name),
            };
            if !is_due || self.is_in_human_hands(&name, node) {
                continue;
            }
            let is_within_breaker = room > 0;
            let spares = fit.entry(pool.clone()).or_insert_with(|| {
                let spares = allocate::spares(context, self.plan, pool.as_ref()).into_iter();
                Vec::from_iter(
                    spares.filter_map(|it| Some((it, self.passed_as_spare(it, policy)?))),
                )
            });
            let has_none = spares.iter().all(|(spare, _)| promised.contains(*spare));
            let spares =
                spares.iter().filter(|(it, _)| is_within_breaker && !promised.contains(*it));
            let best =
                spares.min_by_key(|(it, passed)| (passed.is_empty(), self.distance(&name, it)));
            let Some(&(spare, ref passed)) = best else {
                let why = match has_none {
                    true => "no machine of its SKU is free and through its tests",
                    false => {
                        "too many have been replaced within an hour, or are still sick (health.max_drained_percent)"
                    }
                };
                refused.entry(why).or_default().push(name);
                continue;
            };
            let proof = match Vec::from_iter(passed.iter().map(Test::to_string)).join(", ") {
                none if none.is_empty() => {
                    "only its health checks, since no test could run".to_owned()
                }
                tests => tests,
            };
            let text = format!("it gives its place to {spare}, which has passed {proof}");
            self.note(&name, EntryKind::Replaced, &[], text);
            let now = self.world.now;
            let cluster = cluster_mut(self.plan, context);
            cluster.evicted.insert(name.clone());
            cluster.swapped.insert(name, now);
            cluster.spares.insert(spare.clone());
            promised.insert(spare.clone());
            has_swapped = true;
            room -= 1;
        }
        if let Some(seen) = self.outlook.clusters.get_mut(context.name) {
            seen.notes.extend(
                refused
                    .iter()
                    .map(|(why, nodes)| format!("no spare comes for {}: {why}", fold(nodes))),
            );
        }
        has_swapped
    }

    fn room_in_breaker(&mut self, context: &Context) -> usize {
        let cluster = &self.plan.clusters[context.name];
        let seats =
            cluster.members.values().filter(|member| member.pool.is_some() && !member.leaving);
        let limit = context.deployment.profile.health.breaker(seats.count());
        let swaps = cluster.swapped.iter().map(|(name, at)| {
            let repair = self.plan.upkeep.repairs.get(name);
            // Its project has it, and does not pay for it.
            let is_held = cluster.members.contains_key(name)
                || self.plan.releasing.get(name).is_some_and(|it| it.is_held_up);
            let is_undecided = self.world.is_connected(name)
                && !repair.is_some_and(|repair| repair.needs_service());
            let is_open = cluster.evicted.contains(name) && (is_held || is_undecided);
            (is_open, *at)
        });
        let swaps = Vec::from_iter(swaps).into_iter();
        limit.saturating_sub(
            swaps
                .filter(|(is_open, at)| *is_open || !self.has_passed(*at, COUNTED_SECONDS))
                .count(),
        )
    }

    /// The tests that it has passed, unless it is no spare. The default tests are tried where their
    /// tools are. Those that were named must have passed.
    fn passed_as_spare(&self, name: &NodeName, policy: &HealthPolicy) -> Option<Vec<Test>> {
        let mut passed = Vec::new();
        for test in of_a_spare(policy) {
            match self.plan.upkeep.records.get(name)?.result(&test)?.outcome.verdict {
                Verdict::Passed => passed.push(test),
                Verdict::DoesNotApply => {}
                Verdict::NotRun if policy.tests.is_empty() => {}
                Verdict::NotRun | Verdict::Failed | Verdict::Inconclusive => return None,
            }
        }
        let is_fit = self.plan.membership(name).is_none() && self.failures(name).next().is_none();
        is_fit.then_some(passed)
    }

    fn find_leaves(&self) -> Vec<Leaves> {
        let fabrics = self.world.intent.resources.fabrics.values().map(|fabric| {
            let topology = fabric.switches.topology(|_| true);
            let leaves = topology.leaves().enumerate();
            leaves
                .flat_map(|(leaf, (_, nodes))| nodes.iter().map(move |it| (it.clone(), leaf)))
                .collect()
        });
        fabrics.collect()
    }

    /// Lower is nearer: the same NVLink domain, then leaf of a fabric, rack and Ethernet switch.
    fn distance(&self, one: &NodeName, other: &NodeName) -> [bool; 4] {
        let (a, b): (&Node, &Node) = (&self.world.nodes[one], &self.world.nodes[other]);
        let leaves = self.leaves.get_or_init(|| self.find_leaves());
        let shares_a_leaf =
            leaves.iter().any(|of| of.contains_key(one) && of.get(one) == of.get(other));
        // A sick GPU no longer names its clique.
        let clique = a.observed.clique().or(a.hardware().clique());
        let (rack, switch) = (a.labels.get("rack"), &a.observed.switch);
        [
            clique.is_none() || clique != b.observed.clique(),
            !shares_a_leaf,
            rack.is_none() || rack != b.labels.get("rack"),
            switch.is_empty() || *switch != b.observed.switch,
        ]
    }
}
