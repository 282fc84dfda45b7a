//! Which sick nodes are drained: all with a broken GPU, not too many others, and none flapping.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    conditions::Severity,
    inventory::Node,
    names::NodeName,
    resources::{Pool, Role},
    status::HoldKind,
    units::Timestamp,
};

use crate::{ClusterOutlook, ClusterPlan, Context, Cursor, Member, gpu_settings};

/// A fault that stays away this long is forgotten.
const MEMORY_SECONDS: u64 = 3600;
/// A fault that clears this soon after `muster node resume` was cleared by that.
const RESUME_SECONDS: u64 = 30;
const MOST_DOUBLINGS: u32 = 7;

pub fn update(context: &Context, cluster: &mut ClusterPlan, outlook: &mut ClusterOutlook) {
    let (now, policy) = (context.world.now, &context.deployment.profile.health);
    // A head that is to stop computing does so until its line has gone.
    let head_computes = cluster.blueprints().any(|blueprint| blueprint.computes(&blueprint.head.0));
    let ClusterPlan { faults, members, profile, .. } = cluster;
    let computes =
        |member: &Member| member.pool.is_some() || head_computes && member.role == Role::Head;
    let compute = || members.iter().filter(|(_, member)| computes(member));
    let mut nodes = Cursor::new(context.world.nodes);
    let sick = compute().filter_map(|(name, member)| {
        let settings = profile.as_deref().and_then(|profile| member.gpu_settings(profile));
        let was_faulty = faults.get(name).is_some_and(|fault| fault.cleared.is_none());
        let node = nodes.get(name)?;
        if let Some(reason) = fault(context, name, node, settings, was_faulty) {
            let broken_gpu = node.broken_gpu();
            let is_gpu = broken_gpu.is_some();
            // Slices that are missing while the pool's settings fail are the effect, not the cause.
            let cause = broken_gpu.filter(|_| {
                !settings.is_some_and(|pool| gpu_settings::is_unset(context, pool, node))
            });
            return Some((name, (is_gpu, cause.unwrap_or(reason))));
        }
        // Taken over, it ends like any other drain. Only a node that is connected is known to be well.
        let own_drain = context.report()?.nodes.get(name)?.self_drain();
        own_drain.filter(|_| node.progress.is_some()).map(|why| (name, (true, why.to_owned())))
    });
    let sick: BTreeMap<_, _> = sick.collect();

    let under_repair = outlook.held.iter().filter(|(_, (kind, _))| *kind != HoldKind::Testing);
    let under_repair = BTreeSet::from_iter(under_repair.map(|(name, _)| name.clone()));
    faults.retain(|name, fault| {
        if sick.contains_key(name) {
            return true;
        }
        let cleared = *fault.cleared.get_or_insert(now);
        let hold = u64::from(policy.resume_after_seconds) << fault.relapses.min(MOST_DOUBLINGS);
        let is_resumed = (context.world.nodes.get(name)).is_some_and(|node| {
            node.faults_cleared_at != Timestamp::default()
                && cleared < node.faults_cleared_at.plus_seconds(RESUME_SECONDS)
        });
        fault.draining &= !is_resumed && now < cleared.plus_seconds(hold);
        if fault.draining {
            outlook.wake_by(cleared.plus_seconds(hold));
        }
        let is_out = fault.draining || under_repair.contains(name);
        members.contains_key(name) && (is_out || now < cleared.plus_seconds(MEMORY_SECONDS))
    });

    let limit = policy.breaker(compute().count());
    // A node that an admin has taken out costs the breaker nothing.
    let counts = |name: &NodeName| {
        context.world.nodes.get(name).is_none_or(|node| node.drained_by_admin.is_none())
    };
    for (&name, (gpu, reason)) in &sick {
        let fault = faults.entry(name.clone()).or_default();
        fault.relapses += u32::from(fault.cleared.take().is_some());
        fault.reason.clone_from(reason);
        // What remains once a GPU is mended needs the breaker's leave.
        fault.draining = *gpu || fault.draining && !fault.gpu;
        // The breaker keeps nodes in service, and returns none that is out for repair.
        fault.draining |= under_repair.contains(name);
        fault.gpu = *gpu;
    }
    // One whose fault has passed keeps its share until it has passed its tests.
    let out = faults.iter().filter(|(name, fault)| fault.draining || under_repair.contains(*name));
    let mut draining = out.filter(|(name, fault)| !fault.gpu && counts(name)).count();
    for name in sick.into_keys().filter(|name| counts(name)) {
        let fault = faults.get_mut(name).expect("inserted above");
        if fault.draining {
            continue;
        }
        if draining < limit {
            fault.draining = true;
            draining += 1;
        } else {
            outlook.past_breaker.insert(name.clone(), fault.reason.clone());
        }
    }
}

/// Why a member must be drained as faulty. `was_faulty` is the last plan's answer.
fn fault(
    context: &Context,
    name: &NodeName,
    node: &Node,
    settings: Option<&Pool>,
    was_faulty: bool,
) -> Option<String> {
    let first = |severity| node.messages(severity).next().map(str::to_owned);
    // Slices are gone after each boot, until the agent has made them again.
    if settings.is_some_and(|pool| gpu_settings::is_unset(context, pool, node)) {
        return first(Severity::Fault);
    }
    // Waiting keeps slurmd from starting, but not one that runs from taking jobs.
    let is_up = || context.report().and_then(|it| it.nodes.get(name)).is_some_and(|it| it.up);
    first(Severity::Fault)
        .or_else(|| first(Severity::NotReady).filter(|_| was_faulty || is_up()))
        .or_else(|| node.fault())
}
