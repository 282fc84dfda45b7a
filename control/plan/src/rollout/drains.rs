//! Which nodes Slurm is to start no job on, and why.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    evidence::JobEvidence,
    inventory::Node,
    names::NodeName,
    reasons::{Disruption, Wait},
};

use super::disruptions::Disruptions;
use crate::{
    ClusterOutlook, ClusterPlan, Context, Cursor, Drain, Harm,
    evidence::{self, under_drain},
};

const STALE: &str = "its slurm.conf is out of date, and its agent does not take the new one";

pub fn order(
    context: &Context,
    cluster: &ClusterPlan,
    node: &NodeName,
    reason: impl ToString,
    for_change: bool,
) -> Drain {
    let since = cluster.orders.drains.get(node).map_or(context.stamp, |drain| drain.since);
    let lasting = context.world.nodes.get(node).is_none_or(|node| node.drained_by_admin.is_some());
    Drain { reason: reason.to_string(), since, for_change, lasting }
}

pub fn hold_for_change(
    context: &Context,
    cluster: &ClusterPlan,
    drains: &mut BTreeMap<NodeName, Drain>,
    name: &NodeName,
    change: Disruption,
) {
    let new = || order(context, cluster, name, change, true);
    drains.entry(name.clone()).or_insert_with(new).for_change = true;
}

/// Drains the whole cluster for heads or login nodes. Returns those that may now go down.
pub fn clear_for_outage<'a>(
    context: &Context,
    cluster: &ClusterPlan,
    entrances: &'a [NodeName],
    change: Disruption,
    drains: &mut BTreeMap<NodeName, Drain>,
    outlook: &mut ClusterOutlook,
) -> Vec<&'a NodeName> {
    // A queued srun can only end if the nodes stay in service.
    let waiting = |name| evidence::clients(context.world, context.report()?, name);
    if let Some((name, jobs)) = entrances.iter().find_map(|name| Some((name, waiting(name)?))) {
        outlook.waits.push(Wait::RebootAfter { node: name.clone(), jobs });
        return Vec::new();
    }
    let issued = cluster.staged.iter().chain(&cluster.live);
    let compute: BTreeSet<_> =
        issued.flat_map(|it| it.blueprint.compute_nodes().into_keys()).collect();
    for name in compute.iter().copied().chain(entrances) {
        hold_for_change(context, cluster, drains, name, change);
    }
    let are_drained =
        compute.iter().all(|name| under_drain(context, cluster, Harm::Redefine(name)).is_clear());
    let mut clear = Vec::new();
    for name in entrances.iter().filter(|_| are_drained) {
        match under_drain(context, cluster, Harm::Outage(name)) {
            JobEvidence::Clear => clear.push(name),
            JobEvidence::Busy(jobs) => {
                outlook.waits.push(Wait::RebootAfter { node: name.clone(), jobs })
            }
            JobEvidence::Unknown => {}
        }
    }
    clear
}

/// Why a node is out whatever becomes of its cluster: an admin, a fault, a repair or a first test.
pub fn own_reason<'a>(
    cluster: &'a ClusterPlan,
    outlook: &'a ClusterOutlook,
    name: &NodeName,
    node: Option<&'a Node>,
) -> Option<&'a str> {
    let held = outlook.held.get(name).map(|(_, reason)| reason.as_str());
    let fault = match cluster.faults.get(name).filter(|fault| fault.draining) {
        Some(fault) if fault.cleared.is_none() || held.is_none() => Some(fault.reason.as_str()),
        _ => held,
    };
    node.and_then(|node| node.drained_by_admin.as_deref()).or(fault)
}

pub fn wanted(
    context: &Context,
    cluster: &mut ClusterPlan,
    disruptions: &Disruptions,
    outlook: &ClusterOutlook,
) -> BTreeMap<NodeName, Drain> {
    let nodes = context.world.nodes;
    let live = cluster.live.as_ref().map_or(0, |live| live.generation);
    let ClusterPlan { stale, members, id, .. } = cluster;
    stale.retain(|name| {
        members.contains_key(name) && nodes.get(name).is_some_and(|node| !node.has_files(id, live))
    });

    let failed = cluster.failed_rollout();
    let is_controlled = cluster.head_controls_live(nodes)
        || cluster.backup_speaks
            && cluster.head().is_some_and(|head| cluster.has_stand_in(head, nodes));
    let is_settled = cluster.staged.is_none() && failed.is_none() && is_controlled;

    // One that had left slurm.conf may still run slurmd, on a config that is long gone.
    let returns = |name: &NodeName| {
        cluster.staged.is_some()
            && cluster.live.as_ref().is_some_and(|live| !live.blueprint.computes(name))
            && nodes.get(name).is_some_and(|node| !node.is_clean())
    };

    let mut drains = BTreeMap::new();
    let issued = cluster.staged.iter().chain(&cluster.live);
    let groups = issued.flat_map(|issued| &issued.blueprint.layout.groups);
    let mut listed = Cursor::new(nodes);
    for (name, _) in groups.flat_map(|group| &group.nodes) {
        let node = listed.get(name);
        // A node that was drained for a change stays so until it runs the changed config.
        let is_over = || is_settled && node.is_some_and(|node| node.runs(&cluster.id, live));
        let unfinished =
            cluster.orders.drains.get(name).filter(|drain| drain.for_change && !is_over());
        let is_canary = failed.is_some_and(|rollout| rollout.canary.as_ref() == Some(name));
        let change = (disruptions.drained.get(name).copied())
            .or(is_canary.then_some(Disruption::Restoring))
            .map(|change| change.to_string())
            .or_else(|| unfinished.map(|drain| drain.reason.clone()))
            .or_else(|| returns(name).then(|| Disruption::Returning.to_string()));
        let is_stuck = || {
            let progress = node.and_then(|node| node.progress.as_ref());
            progress.is_none_or(|progress| progress.config_error.is_some())
        };
        let stale = (cluster.stale.contains(name) && is_stuck()).then_some(STALE);
        let own = own_reason(cluster, outlook, name, node);
        if let Some(reason) = own.or(change.as_deref()).or(stale) {
            drains.insert(name.clone(), order(context, cluster, name, reason, change.is_some()));
        }
    }
    // Slurm does not know a login node. Its drain only dates the request that it leave.
    for (name, reason) in &disruptions.drained {
        if !drains.contains_key(name) && cluster.is_leaving(name) {
            drains.insert(name.clone(), order(context, cluster, name, reason, true));
        }
    }
    drains
}

/// Slurm forgets a node that leaves, so the control plane takes over the drain that someone gave it.
pub fn keep_foreign(
    context: &Context,
    drains: &mut BTreeMap<NodeName, Drain>,
    is_leaving: impl Fn(&NodeName) -> bool,
    outlook: &mut ClusterOutlook,
) {
    let Some(report) = context.report() else { return };
    for (name, drain) in drains.iter_mut().filter(|(_, drain)| !drain.lasting) {
        if let Some(state) = report.nodes.get(name).filter(|state| state.is_drained_by_others())
            && is_leaving(name)
        {
            drain.lasting = true;
            outlook.drains_to_keep.insert(name.clone(), state.reason.to_string());
        }
    }
}
