//! Moves a cluster along: drain, stage a blueprint on the head, take it to the members, resume.
//! What fails on the way is taken back.

mod additions;
pub mod auth_domain;
pub mod blueprint;
pub mod checks;
mod deletion;
mod disruptions;
mod drains;
mod image_fit;
mod job_isolation;
mod progress;
mod reboots;
mod reimage;
pub mod upgrade;
mod waves;

use std::sync::Arc;

use muster_model::{names::NodeName, reasons::Disruption, units::Timestamp};

use self::disruptions::Disruptions;
use crate::{
    Batch, Blocked, Blueprint, ClusterOutlook, ClusterPlan, Context, Harm, HeadOrders, Issued,
    Phase, Refused, Rollout,
    evidence::under_drain,
    gpu_settings, maintenance,
    repair::{faults, requeue},
};

/// Changes that nobody asked for, such as nodes joining, are staged when they have paused this
/// long, or have gone on this long.
const BATCH_QUIET_SECONDS: u64 = 1;
const BATCH_LONGEST_SECONDS: u64 = 15;
/// A failure may have been a bad moment, or be mended on the nodes. The pause doubles each time.
const RETRY_REFUSED_SECONDS: u64 = 300;
const MOST_DOUBLINGS: u32 = 6;
/// By then a report shows the job that the head found.
const RETRY_BLOCKED_SECONDS: u64 = 5;

/// Takes in the head's verdict on the staged blueprint.
pub fn hear_head(context: &Context, cluster: &mut ClusterPlan) {
    cluster.has_run |= context.report().is_some();
    let Some(head) = cluster.head_node(context.world.nodes) else { return };
    let Some((progress, staged)) = head.progress.as_ref().zip(cluster.staged.clone()) else {
        return;
    };
    // A verdict on orders that this store never gave is not about its blueprint.
    let has_tried = (staged.generation..=cluster.generation).contains(&progress.generation);
    let now = context.world.now;
    if let Some(error) = progress.config_error.clone().filter(|_| has_tried) {
        if staged.restores {
            // There is nothing to go back to. Each node still guards itself.
            cluster.rollout = None;
            cluster.refused.iter_mut().for_each(|refused| refused.fallback = None);
        } else {
            cluster.refuse(staged, error, now);
        }
        withdraw(context, cluster);
    } else if let Some(jobs) = progress.config_blocked.clone().filter(|_| has_tried) {
        cluster.blocked = Some(Blocked { jobs, at: now });
        withdraw(context, cluster);
    } else if head.controls(&cluster.id, staged.generation) {
        go_live(context, cluster, staged);
    }
}

/// The head goes back to the blueprint that it had. Under a new generation, its word that it runs
/// that one cannot be an old word.
fn withdraw(context: &Context, cluster: &mut ClusterPlan) {
    cluster.staged = cluster
        .superseded
        .take()
        .map(|superseded| Issued { generation: context.stamp, ..superseded });
    cluster.generation = context.stamp;
    cluster.issued = context.stamp;
    if cluster.staged.is_some() {
        return;
    }
    cluster.live_since = context.stamp;
    if let Some(live) = &mut cluster.live {
        let had_passed = cluster.checks.of_generation == live.generation;
        live.generation = context.stamp;
        if had_passed {
            cluster.checks.of_generation = live.generation;
        }
    }
}

fn go_live(context: &Context, cluster: &mut ClusterPlan, staged: Issued) {
    let with_checks = cluster.checks.ever_passed && !cluster.checks.is_failing;
    let is_suspect =
        cluster.refused.as_ref().is_some_and(|refused| refused.casts_doubt_on(&staged.blueprint));
    checks::carry_over(cluster, &staged);
    let previous = (cluster.live.take())
        .filter(|live| !staged.restores && waves::are_needed(&live.blueprint, &staged.blueprint));
    cluster.rollout = previous.map(|previous| Rollout::new(previous, with_checks, is_suspect));
    if cluster.rollout.is_none() && !staged.restores {
        cluster.refused = None;
    }
    cluster.live = Some(staged);
    cluster.staged = None;
    cluster.superseded = None;
    cluster.blocked = None;
    // A report under these new orders is one of the new config.
    cluster.generation = context.stamp;
    cluster.live_since = context.stamp;
}

impl ClusterPlan {
    pub(crate) fn refuse(&mut self, failed: Issued, error: String, at: Timestamp) -> &mut Refused {
        let earlier = self.refused.take();
        let repeats = earlier
            .as_ref()
            .filter(|earlier| earlier.aim == failed.aim)
            .map(|earlier| earlier.repeats + 1);
        self.refused.insert(Refused {
            by_checks: earlier
                .as_ref()
                .is_some_and(|earlier| earlier.casts_doubt_on(&failed.blueprint)),
            blueprint: failed.blueprint,
            aim: failed.aim,
            error,
            at,
            repeats: repeats.unwrap_or(0),
            fallback: None,
        })
    }
}

impl Refused {
    fn casts_doubt_on(&self, other: &Blueprint) -> bool {
        self.by_checks && self.blueprint.has_settings_of(other)
    }

    fn retry_at(&self) -> Timestamp {
        self.at.plus_seconds(RETRY_REFUSED_SECONDS << self.repeats.min(MOST_DOUBLINGS))
    }
}

pub fn advance(context: &Context, cluster: &mut ClusterPlan, outlook: &mut ClusterOutlook) {
    faults::update(context, cluster, outlook);
    let orders = match context.deployment.deletion {
        Some(deletion) => deletion::wind_down(context, cluster, deletion, outlook),
        None => next_orders(context, cluster, outlook),
    };
    if orders != cluster.orders {
        cluster.orders = orders;
        cluster.generation = context.stamp;
    }
}

fn next_orders(
    context: &Context,
    cluster: &mut ClusterPlan,
    outlook: &mut ClusterOutlook,
) -> HeadOrders {
    let mut orders = cluster.orders.clone();
    waves::advance(context, cluster, &mut orders, outlook);
    let mut disruptions = aim(context, cluster, outlook).unwrap_or_default();
    outlook.notes.append(&mut disruptions.notes);
    gpu_settings::disrupt(context, cluster, &mut disruptions.drained);
    let mut drains = drains::wanted(context, cluster, &disruptions, outlook);
    let loses_its_line = |name: &NodeName| {
        disruptions.drained.get(name) == Some(&Disruption::Leaving)
            || cluster.staged.as_ref().is_some_and(|staged| !staged.blueprint.computes(name))
    };
    drains::keep_foreign(context, &mut drains, loses_its_line, outlook);
    reimage::roll(context, cluster, &mut drains, outlook);
    reboots::roll(context, cluster, &mut drains, outlook);
    upgrade::roll(context, cluster, &mut drains, outlook);
    let is_idle = |name: &&NodeName| under_drain(context, cluster, Harm::Redefine(name)).is_clear();
    outlook.idle = drains.keys().filter(is_idle).cloned().collect();
    let mut is_settling = progress::members(context, cluster, &drains, &disruptions, outlook);
    is_settling |= reimage::explain(context, cluster, outlook);
    is_settling |= upgrade::explain(context, cluster, outlook);
    outlook.notes.extend(crate::rollout::auth_domain::wait(context, cluster));

    let on_trial = cluster.rollout.as_ref().filter(|rollout| rollout.phase != Phase::Waves);
    let restoring = orders.canary.take().filter(|name| drains.contains_key(name));
    orders.canary = on_trial.and_then(|rollout| rollout.canary.clone());
    if cluster.refused.is_some() && orders.canary.is_none() {
        orders.canary = restoring;
    }
    orders.drains = drains;
    requeue::update(context, cluster, &mut orders, outlook);
    orders.windows = maintenance::windows(context, cluster, outlook);
    checks::update(context, cluster, &mut orders, is_settling);
    progress::conclude(context, cluster, &orders, is_settling, outlook);
    // Only what is stored decides this, so that agents reconnecting do not cause new orders.
    orders.watch_closely = cluster.staged.is_some()
        || !checks::have_passed(cluster, &orders)
        || orders.drains.values().any(|drain| drain.for_change)
        || orders.requeues.iter().any(|requeue| requeue.is_watched);
    orders
}

/// Moves towards what was asked for or, while that is known to fail, towards the last good config.
fn aim(
    context: &Context,
    cluster: &mut ClusterPlan,
    outlook: &mut ClusterOutlook,
) -> Option<Disruptions> {
    let mut next = blueprint::next(context, cluster, blueprint::Jobs::Spare)?;
    let has_failed = cluster.failed_rollout().is_some();
    let is_retrying =
        cluster.staged.as_ref().is_some_and(|staged| !staged.restores && staged.aim == next.aim)
            || cluster.rollout.is_some() && !has_failed;
    let refused = cluster.refused.as_ref().filter(|refused| {
        let is_too_soon = refused.aim == next.aim && context.world.now < refused.retry_at();
        let cannot_be_proved = || {
            refused.casts_doubt_on(&next.blueprint)
                && cluster
                    .live
                    .iter()
                    .any(|it| waves::keeps_a_worker(&it.blueprint, &next.blueprint))
                && !waves::has_a_node_with_room(context, cluster)
        };
        has_failed || !is_retrying && (is_too_soon || cannot_be_proved())
    });
    let restores = refused.is_some();
    if let Some(refused) = refused {
        if context.world.now < refused.retry_at() {
            outlook.wake_by(refused.retry_at());
        }
        let good =
            refused.fallback.as_ref().or(cluster.live.as_ref().map(|live| &live.blueprint))?;
        next = blueprint::restored(context, cluster, good, next);
    }
    let issued =
        Issued { generation: 0, blueprint: next.blueprint.into(), aim: next.aim, restores };
    stage(context, cluster, issued, outlook);
    Some(next.disruptions)
}

fn stage(context: &Context, cluster: &mut ClusterPlan, next: Issued, outlook: &mut ClusterOutlook) {
    let now = context.world.now;
    let has_failed = cluster.failed_rollout().is_some();
    let issued = cluster.newest_issued().map(|issued| issued.blueprint.clone());
    // Even an equal config must be issued anew, to end a failed rollout.
    let is_due = has_failed && cluster.staged.is_none();
    if let Some(issued) = issued.clone().filter(|issued| *issued == next.blueprint && !is_due) {
        cluster.next = Some(issued);
        cluster.batch = None;
        if cluster.staged.is_none() && cluster.rollout.is_none() {
            cluster.blocked = None;
            cluster.refused.take_if(|_| !next.restores);
        }
        return;
    }
    let is_changed = cluster.next.as_ref() != Some(&next.blueprint);
    cluster.next = Some(next.blueprint.clone());
    let batch = cluster.batch.get_or_insert(Batch { opened: now, touched: now });
    if is_changed {
        batch.touched = now;
    }

    let was_asked_for = |issued: Arc<Blueprint>| {
        issued.revision != next.blueprint.revision || !waves::are_needed(&issued, &next.blueprint)
    };
    let due = match &cluster.blocked {
        Some(blocked) => blocked.at.plus_seconds(RETRY_BLOCKED_SECONDS),
        None if next.restores || issued.is_none_or(was_asked_for) => now,
        None => (batch.touched.plus_seconds(BATCH_QUIET_SECONDS))
            .min(batch.opened.plus_seconds(BATCH_LONGEST_SECONDS)),
    };
    if now < due {
        outlook.wake_by(due);
    } else if is_head_free(context, cluster) && (cluster.rollout.is_none() || has_failed) {
        let revision = next.blueprint.revision;
        cluster.refused.take_if(|refused| {
            !next.restores
                && refused.blueprint.revision != revision
                && !refused.casts_doubt_on(&next.blueprint)
        });
        cluster.superseded = cluster.staged.replace(Issued { generation: context.stamp, ..next });
        cluster.batch = None;
        cluster.generation = context.stamp;
        cluster.issued = context.stamp;
    }
}

/// Whether the head has acted on all that it was given. Until it has said what it holds, that may
/// be newer than anything in the store.
fn is_head_free(context: &Context, cluster: &ClusterPlan) -> bool {
    let Some(head) = cluster.head_node(context.world.nodes) else {
        return false;
    };
    match cluster.newest_issued() {
        Some(issued) => head.has_heard(&cluster.id, issued.generation),
        None => head.is_clean() || head.has_heard(&cluster.id, 0),
    }
}
