//! `health.requeue`: only the jobs that hold a dead GPU, and that allow it.

use muster_model::repair::EntryKind;

use super::Shop;
use crate::{ClusterOutlook, ClusterPlan, Context, HeadOrders, Requeue};

/// A job that kills each GPU that it gets must not be taken round the cluster.
const MOST_IN_AN_HOUR: usize = 3;
const HOUR_SECONDS: u64 = 3600;
/// The head is asked this long to let the job start without Slurm's delay.
const RELEASE_SECONDS: u64 = 300;

pub fn update(
    context: &Context,
    cluster: &ClusterPlan,
    orders: &mut HeadOrders,
    outlook: &mut ClusterOutlook,
) {
    let now = context.world.now;
    let requeues = &mut orders.requeues;
    requeues.retain(|requeue| now < requeue.at.plus_seconds(HOUR_SECONDS));
    let is_allowed = context.deployment.profile.health.requeue;
    let drained =
        cluster.faults.keys().filter(|name| is_allowed && orders.drains.contains_key(*name));
    let mut doomed = Vec::new();
    for (name, node) in drained.filter_map(|name| context.world.nodes.get_key_value(name)) {
        // What an offline node last said may be of an earlier boot.
        let dead = node
            .dead_gpus()
            .filter(|_| node.progress.is_some() && cluster.knows_gpus_of(name, node));
        for (bus_id, reason) in dead {
            let jobs = context.report().into_iter().flat_map(|report| report.jobs_on(name));
            let jobs =
                jobs.filter(|job| job.may_requeue && job.holds_gpu(name, node.hardware(), bus_id));
            doomed.extend(jobs.map(|job| (&job.id, name, reason.clone())));
        }
    }
    for requeue in requeues.iter_mut() {
        let is_doomed =
            doomed.iter().any(|(job, node, _)| **job == requeue.job && **node == requeue.node);
        let is_unknown = context.report().is_none() || !context.world.is_connected(&requeue.node);
        requeue.is_due &=
            is_doomed || is_unknown && is_allowed && orders.drains.contains_key(&requeue.node);
        let end = requeue.at.plus_seconds(RELEASE_SECONDS);
        requeue.is_watched = requeue.is_due || now < end;
        if now < end {
            outlook.wake_by(end);
        }
    }
    for (job, node, reason) in doomed {
        let earlier = Vec::from_iter(requeues.iter().filter(|requeue| requeue.job == *job));
        if earlier.len() < MOST_IN_AN_HOUR && !earlier.iter().any(|requeue| requeue.is_due) {
            let (job, node) = (job.clone(), node.clone());
            let requeue = Requeue { job, node, reason, at: now, is_due: true, is_watched: true };
            outlook.new_requeues.push(requeue.clone());
            requeues.push(requeue);
        }
    }
}

impl Shop<'_, '_> {
    pub(super) fn note_requeues(&mut self) {
        let clusters = self.outlook.clusters.values_mut();
        let new = Vec::from_iter(clusters.flat_map(|seen| seen.new_requeues.drain(..)));
        for Requeue { job, node, reason, .. } in new {
            self.note(&node, EntryKind::Requeued, &[], format!("job {job} is requeued: {reason}"));
        }
    }
}
