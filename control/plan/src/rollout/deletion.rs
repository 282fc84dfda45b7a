//! Winds a deleted cluster down, and lets all its members go once no job is left.

use std::collections::BTreeMap;

use muster_model::{
    cluster_state::ClusterState,
    evidence::JobEvidence,
    intent::Deletion,
    reasons::{Disruption, Wait},
};

use super::drains;
use crate::{ClusterOutlook, ClusterPlan, Context, Harm, HeadOrders, evidence};

const CANCEL_GRACE_SECONDS: u64 = 30;

pub fn wind_down(
    context: &Context,
    cluster: &mut ClusterPlan,
    deletion: Deletion,
    outlook: &mut ClusterOutlook,
) -> HeadOrders {
    outlook.state = ClusterState::Deleting;
    let issued = cluster.staged.iter().chain(&cluster.live);
    let nodes: Vec<_> = issued.flat_map(|it| it.blueprint.compute_nodes().into_keys()).collect();
    let mut orders = BTreeMap::new();
    // Queued jobs can only end if the nodes stay in service.
    if !deletion.force && context.report().and_then(evidence::future_work).is_some() {
        let live = cluster.live.as_ref().filter(|_| cluster.staged.is_none());
        for &name in &nodes {
            let node = context.world.nodes.get(name);
            let own = drains::own_reason(cluster, outlook, name, node);
            let is_current =
                live.zip(node).is_some_and(|(live, node)| node.runs(&cluster.id, live.generation));
            let earlier = cluster.orders.drains.get(name).filter(|_| !is_current);
            if let Some(reason) = own.or(earlier.map(|drain| drain.reason.as_str())) {
                orders.insert(name.clone(), drains::order(context, cluster, name, reason, true));
            }
        }
        cluster.wind_down_since = None;
    } else {
        let drain = |name| drains::order(context, cluster, name, Disruption::Deletion, true);
        orders.extend(nodes.iter().map(|&name| (name.clone(), drain(name))));
        drains::keep_foreign(context, &mut orders, |_| true, outlook);
        if cluster.wind_down_since.is_none() {
            cluster.wind_down_since = Some(context.stamp);
            cluster.generation = context.stamp;
        }
    }

    let mut in_slurm = context.report().into_iter().flat_map(|report| &report.nodes);
    let is_shut = in_slurm.all(|(name, state)| state.drained || !orders.contains_key(name));
    let since = cluster.wind_down_since.filter(|_| is_shut).unwrap_or(u64::MAX);
    let evidence = cluster.evidence(context.world, context.name, since, Harm::Delete);
    let grace_ends = deletion.asked.plus_seconds(CANCEL_GRACE_SECONDS);
    let is_forced = deletion.force
        && (context.world.now >= grace_ends
            || context.report().is_none_or(|it| it.generation >= since && it.jobs.is_empty()));
    outlook.waits.push(match evidence {
        _ if is_forced || evidence.is_clear() => {
            cluster.disband();
            outlook.is_gone = true;
            outlook.waits.push(Wait::DeleteHook);
            return HeadOrders::default();
        }
        JobEvidence::Busy(jobs) => Wait::Jobs(jobs),
        _ if context.report().is_some() => Wait::Draining,
        _ => Wait::JobsUnknown,
    });
    if deletion.force {
        outlook.wake_by(grace_ends);
    }
    let cancel_jobs = deletion.force;
    HeadOrders { drains: orders, cancel_jobs, watch_closely: true, ..HeadOrders::default() }
}

impl ClusterPlan {
    /// Lets every member go, whatever it runs.
    pub fn disband(&mut self) {
        self.issued = self.last_issued();
        self.next = None;
        self.staged = None;
        self.superseded = None;
        self.live = None;
        self.rollout = None;
        self.refused = None;
        self.members.values_mut().for_each(|member| member.leaving = true);
    }
}
