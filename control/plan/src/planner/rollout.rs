//! Moves a cluster along: drain, stage a blueprint on the head, make it live, resume.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Batch, Blueprint, ClusterOutlook, ClusterPlan, Context, Drain, HeadOrders, Issued, Refused,
    blueprint, checks, faults, outlook, reimage, upkeep,
};
use crate::{intent::Deletion, names::NodeName};

/// Changes that nobody asked for, such as nodes joining, are staged when they have paused this
/// long, or have gone on this long.
const BATCH_QUIET_SECONDS: u64 = 1;
const BATCH_LONGEST_SECONDS: u64 = 15;
/// A refusal may have been the head's bad moment, not the config's fault.
const RETRY_REFUSED_SECONDS: u64 = 300;
const CANCEL_GRACE_SECONDS: u64 = 30;

/// Takes in the head's verdict on the staged blueprint.
pub fn hear_head(context: &Context, cluster: &mut ClusterPlan) {
    cluster.has_run |= context.report().is_some();
    let Some(head) = cluster.head().and_then(|head| context.world.nodes.get(head)) else { return };
    let error = head.progress.as_ref().and_then(|progress| progress.config_error.clone());
    let is_answered = |staged: &mut Issued| {
        let has_tried = head.progress.as_ref().is_some_and(|it| it.generation >= staged.generation);
        has_tried && error.is_some() || head.has_reached(&cluster.id, staged.generation)
    };
    let Some(staged) = cluster.staged.take_if(is_answered) else { return };
    match error {
        Some(error) => {
            let at = context.world.now;
            cluster.refused = Some(Refused { blueprint: staged.blueprint, error, at });
            // The head goes back to the live blueprint.
            cluster.generation = context.stamp;
        }
        None => (cluster.live, cluster.refused) = (Some(staged), None),
    }
}

pub fn advance(context: &Context, cluster: &mut ClusterPlan, outlook: &mut ClusterOutlook) {
    let orders = match context.deployment.deletion {
        Some(deletion) => wind_down(context, cluster, deletion, outlook),
        None => roll_out(context, cluster, outlook),
    };
    if orders != cluster.orders {
        cluster.orders = orders;
        cluster.generation = context.stamp;
    }
}

fn roll_out(
    context: &Context,
    cluster: &mut ClusterPlan,
    outlook: &mut ClusterOutlook,
) -> HeadOrders {
    faults::update(context, cluster, outlook);
    let mut disrupted = BTreeMap::new();
    if let Some(step) = blueprint::next(context, cluster, blueprint::Holds::Keep) {
        disrupted = step.disrupted;
        outlook.notes = step.waits;
        stage(context, cluster, step.blueprint, outlook);
    }
    upkeep::disrupt(context, cluster, &mut disrupted);
    let mut drains = drains(context, cluster, &disrupted);
    reimage::roll(context, cluster, &mut drains, outlook);
    upkeep::update(context, cluster, &drains, outlook);
    let mut is_settling = outlook::members(context, cluster, &drains, outlook);
    is_settling |= reimage::explain(context, cluster, outlook);
    outlook.notes.extend(super::auth_domain::wait(context, cluster));
    let mut orders = HeadOrders { drains, ..cluster.orders.clone() };
    checks::update(context, cluster, &mut orders, is_settling);
    outlook::conclude(context, cluster, &orders, is_settling, outlook);
    // Only what is stored decides this, so that agents reconnecting do not cause new orders.
    orders.watch_closely = cluster.staged.is_some()
        || !checks::have_passed(cluster, &orders)
        || orders.drains.values().any(|drain| drain.for_change);
    orders
}

fn stage(
    context: &Context,
    cluster: &mut ClusterPlan,
    next: Blueprint,
    outlook: &mut ClusterOutlook,
) {
    let now = context.world.now;
    let issued = cluster.newest_issued().map(|issued| issued.blueprint.clone());
    let is_changed = cluster.next.as_deref() != Some(&next);
    if let Some(issued) = issued.clone().filter(|issued| **issued == next) {
        (cluster.next, cluster.batch) = (Some(issued), None);
        cluster.refused.take_if(|_| cluster.staged.is_none());
        return;
    }
    let next = cluster.next.insert(Arc::new(next)).clone();
    let batch = cluster.batch.get_or_insert(Batch { opened: now, touched: now });
    if is_changed {
        batch.touched = now;
    }

    let was_asked_for = issued.is_none_or(|issued| issued.revision != next.revision);
    let due = match cluster.refused.as_ref().filter(|refused| refused.blueprint == next) {
        Some(refused) => refused.at.plus_seconds(RETRY_REFUSED_SECONDS),
        None if was_asked_for => now,
        None => (batch.touched.plus_seconds(BATCH_QUIET_SECONDS))
            .min(batch.opened.plus_seconds(BATCH_LONGEST_SECONDS)),
    };
    if now < due {
        outlook.wake_by(due);
    } else if cluster.staged.is_none() {
        cluster.refused.take_if(|refused| refused.blueprint.revision != next.revision);
        cluster.staged = Some(Issued { generation: context.stamp, blueprint: next });
        (cluster.batch, cluster.generation) = (None, context.stamp);
    }
}

pub(super) fn drain(
    context: &Context,
    cluster: &ClusterPlan,
    node: &NodeName,
    reason: &str,
    for_change: bool,
) -> Drain {
    let since = cluster.orders.drains.get(node).map_or(context.stamp, |drain| drain.since);
    Drain { reason: reason.to_owned(), since, for_change }
}

fn drains(
    context: &Context,
    cluster: &ClusterPlan,
    disrupted: &BTreeMap<NodeName, &'static str>,
) -> BTreeMap<NodeName, Drain> {
    let mut drains = BTreeMap::new();
    let issued = cluster.staged.iter().chain(&cluster.live);
    let groups = issued.flat_map(|issued| &issued.blueprint.layout.groups);
    for (name, _) in groups.flat_map(|group| &group.nodes) {
        let node = context.world.nodes.get(name);
        // A node that was drained for a change stays so until it runs the changed config.
        let has_changed = cluster.staged.is_none()
            && (cluster.live.as_ref().zip(node))
                .is_some_and(|(live, node)| node.has_reached(&cluster.id, live.generation));
        let unfinished = cluster.orders.drains.get(name).filter(|it| it.for_change && !has_changed);
        let change = disrupted.get(name).copied().or(unfinished.map(|it| it.reason.as_str()));
        let fault = cluster.faults.get(name).filter(|it| it.draining).map(|it| it.reason.as_str());
        let by_admin = node.and_then(|node| node.drained_by_admin.as_deref());
        if let Some(reason) = by_admin.or(fault).or(change) {
            drains.insert(name.clone(), drain(context, cluster, name, reason, change.is_some()));
        }
    }
    drains
}

/// Drains a deleted cluster, and lets all its members go once no job is left.
fn wind_down(
    context: &Context,
    cluster: &mut ClusterPlan,
    deletion: Deletion,
    outlook: &mut ClusterOutlook,
) -> HeadOrders {
    let nodes = cluster.newest_issued().map(|it| it.blueprint.compute_nodes()).unwrap_or_default();
    let drains: BTreeMap<_, _> = (nodes.keys())
        .map(|&name| {
            (name.clone(), drain(context, cluster, name, "the cluster is being deleted", true))
        })
        .collect();
    let grace_ends = deletion.asked.plus_seconds(CANCEL_GRACE_SECONDS);
    let gives_up =
        deletion.force && (context.report().is_none() || context.world.now >= grace_ends);
    let is_empty = cluster.staged.is_none()
        && drains.keys().all(|name| blueprint::is_clear(context, cluster, name));

    if !may_have_jobs(context, cluster) || is_empty || gives_up {
        (cluster.next, cluster.staged, cluster.live) = (None, None, None);
        cluster.members.values_mut().for_each(|member| member.leaving = true);
        outlook::deleting(context, true, outlook);
        return HeadOrders::default();
    }
    if deletion.force {
        outlook.wake_by(grace_ends);
    }
    outlook::deleting(context, false, outlook);
    HeadOrders { drains, cancel_jobs: deletion.force, watch_closely: true, ..HeadOrders::default() }
}

/// Silence proves nothing: a head may have started Slurm and then lost its stream.
fn may_have_jobs(context: &Context, cluster: &ClusterPlan) -> bool {
    let Some(issued) = cluster.newest_issued() else { return false };
    let head_computes = issued.blueprint.compute_nodes().contains_key(&issued.blueprint.head.0);
    let never_started = !cluster.has_run
        && context.world.reports.get(context.name).is_some_and(|report| report.error.is_some());
    (cluster.live.is_some() || head_computes) && !never_started
}
