//! When the head runs the profile's Slurm commands, and what came of it.

use super::{ClusterPlan, Context, HeadOrders};
use crate::inventory::SlurmNode;

const STARTS_A_JOB: [&str; 3] = ["srun", "sbatch", "salloc"];

/// Starts a round for each live blueprint, once its members have settled.
pub fn update(
    context: &Context,
    cluster: &mut ClusterPlan,
    orders: &mut HeadOrders,
    is_settling: bool,
) {
    let reported = context.world.reports.get(context.name).and_then(|it| it.checks.as_ref());
    if let Some(result) = reported.filter(|it| it.round == orders.check_round && it.round > 0) {
        cluster.checks.ever_passed |= result.error.is_none();
        cluster.checks.result = Some(result.clone());
    }
    let (Some(live), Some(profile), Some(report)) =
        (&cluster.live, &cluster.profile, context.report())
    else {
        return;
    };
    if is_settling || cluster.staged.is_some() || have_passed(cluster, orders) {
        return;
    }

    // A cluster that has proved itself is not made to wait behind its users' jobs.
    let mut commands = profile.check_commands();
    let has_room = report.jobs.is_empty()
        && orders.drains.is_empty()
        && !live.blueprint.layout.groups.is_empty()
        && !report.nodes.values().any(SlurmNode::is_drained_by_others);
    if cluster.checks.ever_passed && !has_room {
        commands.retain(|argv| !STARTS_A_JOB.contains(&argv[0].as_str()));
    }
    // The round's own job must not count as a user's, so a running round is only cut short when
    // it has failed.
    let has_failed =
        cluster.checks.result.as_ref().is_some_and(|it| it.round == orders.check_round);
    if cluster.checks.of_generation != live.generation
        || has_failed && commands.len() < orders.checks.len()
    {
        cluster.checks.of_generation = live.generation;
        (orders.checks, orders.check_round) = (commands, context.stamp);
    }
}

/// Whether the checks have passed on the live blueprint.
pub fn have_passed(cluster: &ClusterPlan, orders: &HeadOrders) -> bool {
    let (checks, live) = (&cluster.checks, cluster.live.as_ref());
    live.is_some_and(|live| live.generation == checks.of_generation)
        && (checks.result.as_ref())
            .is_some_and(|it| it.round == orders.check_round && it.error.is_none())
}
