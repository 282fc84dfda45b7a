//! What a cluster and each of its members wait for.

use std::collections::BTreeMap;

use muster_model::{
    cluster_state::ClusterState,
    conditions::Severity,
    inventory::Node,
    names::NodeName,
    reasons::{MemberWait, Wait},
    status::HoldKind,
};

use super::{checks, disruptions::Disruptions};
use crate::{ClusterOutlook, ClusterPlan, Context, Cursor, Drain, Harm, HeadOrders, Phase, World};

/// Notes what each member waits for. Returns whether any is on its way, rather than up or out.
pub(crate) fn members(
    context: &Context,
    cluster: &mut ClusterPlan,
    drains: &BTreeMap<NodeName, Drain>,
    disruptions: &Disruptions,
    outlook: &mut ClusterOutlook,
) -> bool {
    let ClusterPlan { members, live, id, .. } = cluster;
    let configured: std::collections::HashSet<_> =
        live.iter().flat_map(|live| live.blueprint.hosts()).map(|(name, _)| name).collect();
    let mut is_settling = false;
    let mut nodes = Cursor::new(context.world.nodes);
    for (name, member) in members {
        let Some(node) = nodes.get(name) else { continue };
        let is_current = configured.contains(name)
            && live.as_ref().is_some_and(|live| node.has_heard(id, live.generation));
        let (wait, is_on_its_way) = if let Some(held) = node.held().filter(|held| held.id != *id) {
            (MemberWait::Orphaned(held.cluster.clone()), false)
        } else if let Some(wait) = disruptions.spared.get(name) {
            (wait.clone(), true)
        } else if let Some(drain) = drains.get(name).filter(|drain| drain.for_change) {
            let harm = if member.leaving { Harm::Remove(name) } else { Harm::Redefine(name) };
            let jobs = context.report().and_then(|report| harm.victims(context.world, report));
            let is_setting = || outlook.idle.contains(name).then(|| "the node".to_owned());
            let awaited = jobs.or_else(is_setting).unwrap_or_else(|| "the head to confirm".into());
            let own = node.progress.iter().flat_map(|progress| &progress.waiting_for);
            let own: String = own.map(|wait| format!("; {wait}")).collect();
            (MemberWait::Changing { reason: drain.reason.clone(), awaited: awaited + &own }, true)
        } else if let Some(why) = node.fault() {
            (MemberWait::Faulty(why), false)
        } else if let Some(drain) = drains.get(name) {
            let is_tested =
                outlook.held.get(name).is_some_and(|(kind, _)| *kind == HoldKind::Testing);
            (MemberWait::Drained(drain.reason.clone()), is_tested && !drain.lasting)
        } else if let Some(wait) =
            start_up_wait(context, name, node, member.pool.is_some(), is_current)
        {
            let is_catching_up = node.progress.is_some() && !is_current;
            (wait, !member.joined || is_catching_up)
        } else {
            member.joined = true;
            continue;
        };
        is_settling |= is_on_its_way;
        outlook.members.insert(name.clone(), wait);
    }
    is_settling
}

fn start_up_wait(
    context: &Context,
    name: &NodeName,
    node: &Node,
    computes: bool,
    is_current: bool,
) -> Option<MemberWait> {
    let Some(progress) = &node.progress else { return Some(MemberWait::Offline) };
    if computes {
        let not_ready = node.messages(Severity::NotReady).next().map(str::to_owned);
        let unaccepted = || node.accepted.is_none().then(|| node.observed.incomplete()).flatten();
        if let Some(why) = not_ready.or_else(unaccepted) {
            return Some(MemberWait::NotReady(why));
        }
    }
    if !progress.waiting_for.is_empty() {
        return Some(MemberWait::Applying(progress.waiting_for.join("; ")));
    }
    if !is_current {
        return Some(MemberWait::Config);
    }
    if let Some(error) = &progress.config_error {
        return Some(MemberWait::ConfigFailed(error.clone()));
    }
    match context.report().and_then(|report| report.nodes.get(name)) {
        _ if !computes => None,
        Some(seen) if seen.up && !seen.is_drained_by_others() => None,
        Some(seen) if !seen.reason.is_empty() => Some(MemberWait::OutInSlurm {
            state: seen.state.to_string(),
            reason: seen.reason.to_string(),
        }),
        None if context.report().is_none() => Some(MemberWait::Unreported),
        _ => Some(MemberWait::Registration),
    }
}

pub(crate) fn conclude(
    context: &Context,
    cluster: &ClusterPlan,
    orders: &HeadOrders,
    is_settling: bool,
    outlook: &mut ClusterOutlook,
) {
    let live = cluster.live.as_ref().map(|live| &live.blueprint);
    let is_rolling_out = cluster.staged.is_some()
        || cluster.rollout.is_some()
        || live.is_none()
        || cluster.next.as_ref() != live;
    let has_passed = checks::have_passed(cluster, orders);
    let waits = &mut outlook.waits;
    if let Some(refused) = &cluster.refused {
        let error = refused.error.clone();
        waits.push(match live {
            None => Wait::ConfigFailed(error),
            Some(_) if is_rolling_out => Wait::RestoringConfig(error),
            Some(_) => Wait::RestoredConfig(error),
        });
    } else if let Some(blocked) = &cluster.blocked {
        waits.push(Wait::ConfigBlocked(blocked.jobs.clone()));
    } else if let Some(rollout) = &cluster.rollout {
        waits.push(match (rollout.phase, &rollout.canary) {
            (Phase::Canary, Some(canary)) => Wait::Canary(canary.clone()),
            (Phase::Checks, Some(canary)) => Wait::CanaryChecks(canary.clone()),
            _ => Wait::Waves,
        });
    } else if is_rolling_out && outlook.shortage.is_empty() {
        waits.push(Wait::Trial);
    }
    if live.is_some_and(|live| live.layout.groups.is_empty()) {
        waits.push(Wait::NoComputeNode);
    }
    let slurm_error =
        context.world.reports.get(context.name).and_then(|report| report.error.as_ref());
    waits.extend(slurm_error.map(|error| Wait::SlurmSilent(error.clone())));
    if !has_passed && !is_settling && !is_rolling_out {
        let result =
            cluster.checks.result.as_ref().filter(|result| result.round == orders.check_round);
        waits.push(match result.and_then(|result| result.error.as_ref()) {
            Some(error) => Wait::CheckFailed(error.clone()),
            None => Wait::Checks,
        });
    }
    if !context.deployment.create_hook_done {
        waits.push(Wait::CreateHook);
    }
    if cluster.checks.is_untried {
        let note = "no check's job has tried the new settings and files, since no node had room";
        outlook.notes.push(note.to_owned());
    }
    if !outlook.past_breaker.is_empty() {
        let nodes = muster_hostlist::fold(outlook.past_breaker.keys());
        outlook
            .notes
            .push(format!("too many faults: {nodes} not drained (health.max_drained_percent)"));
    }

    let absence = absence_of_head(context, cluster, outlook).filter(|_| cluster.checks.ever_passed);
    let is_headless =
        absence.as_ref().is_some_and(|wait| !matches!(wait, Wait::BackupStandsIn { .. }));
    outlook.waits.splice(..0, absence);
    // slurmctld is silent for a moment whenever it takes a config.
    let is_silent = slurm_error.is_some() && cluster.checks.ever_passed && cluster.staged.is_none();
    let lacks_accounting =
        outlook.waits.iter().any(|wait| matches!(wait, Wait::AccountingOffline { .. }));
    let is_done =
        has_passed && !is_settling && !is_rolling_out && context.deployment.create_hook_done;
    outlook.state = match is_done {
        _ if is_headless || is_silent => ClusterState::Down,
        _ if !outlook.shortage.is_empty() => ClusterState::Waiting,
        _ if cluster.refused.is_some() => ClusterState::Failed,
        true if outlook.members.is_empty() && slurm_error.is_none() && !lacks_accounting => {
            ClusterState::Ready
        }
        true => ClusterState::Degraded,
        false if cluster.checks.ever_passed && context.deployment.create_hook_done => {
            ClusterState::Updating
        }
        false => ClusterState::Starting,
    };
}

fn absence_of_head(
    context: &Context,
    cluster: &ClusterPlan,
    outlook: &mut ClusterOutlook,
) -> Option<Wait> {
    let Some(head) = cluster.head().cloned() else { return Some(Wait::NoHead) };
    let is_lost = cluster.lost_head(context.world, outlook).is_some();
    match cluster.backup.clone().filter(|_| cluster.backup_speaks) {
        Some(backup) if context.report().is_some() => Some(Wait::BackupStandsIn { head, backup }),
        _ if is_lost => Some(Wait::HeadOffline(head)),
        _ => cluster.awaits_restore.then(|| Wait::Restore { name: context.name.clone(), head }),
    }
}

impl ClusterPlan {
    /// Its head, if that is offline for another reason than the server's own start.
    pub(super) fn lost_head(
        &self,
        world: World,
        outlook: &mut ClusterOutlook,
    ) -> Option<&NodeName> {
        let (name, head) = self.head().zip(self.head_node(world.nodes))?;
        if head.may_yet_reconnect(world.now) {
            outlook.wake_by(head.may_reconnect_until);
        }
        head.is_lost(world.now).then_some(name)
    }
}
