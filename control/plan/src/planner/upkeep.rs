//! What is done to a member's hardware, and only while it holds no job: its pool's GPU settings,
//! and one reboot for a fault.

use std::collections::BTreeMap;

use super::{ClusterOutlook, ClusterPlan, Context, Drain, Harm, Member, evidence::under_drain};
use crate::{
    inventory::{Node, Severity},
    names::NodeName,
    resources::{Pool, Profile, Role},
};

impl Profile {
    /// The member's pool, if that declares GPU settings.
    pub fn gpu_settings(&self, member: &Member) -> Option<&Pool> {
        self.pools.get(member.pool.as_ref()?).filter(|pool| pool.sets_gpus() && !member.leaving)
    }
}

impl ClusterPlan {
    pub fn gpu_settings(&self, member: &Member) -> Option<&Pool> {
        self.profile.as_deref()?.gpu_settings(member)
    }
}

pub(super) fn is_unset(context: &Context, pool: &Pool, node: &Node) -> bool {
    // Where jobs choose compute modes, each job's prolog sets its own or the pool's.
    let jobs_set_modes = context.deployment.profile.jobs.gpu_cmode;
    !pool.has_its_mig_on(&node.observed)
        || !(jobs_set_modes || pool.has_its_compute_mode_on(&node.observed))
}

/// Whether the observed MIG layout is the one that was ordered, on the accepted GPUs, and so is to
/// be accepted without an admin.
pub fn has_ordered_layout(pool: &Pool, node: &Node) -> bool {
    node.accepted.as_ref().is_some_and(|accepted| {
        !pool.has_its_mig_on(accepted)
            && pool.has_its_mig_on(&node.observed)
            && node.observed.incomplete().is_none()
            && node.observed.gpu_models() == accepted.gpu_models()
    })
}

/// Why a member must be drained as faulty. `was_faulty` is the last plan's answer.
pub(super) fn fault(
    context: &Context,
    name: &NodeName,
    settings: Option<&Pool>,
    was_faulty: bool,
) -> Option<String> {
    let node = context.world.nodes.get(name)?;
    let first = |severity| node.messages(severity).next().map(str::to_owned);
    // Slices are gone after each boot, until the agent has made them again.
    if settings.is_some_and(|pool| is_unset(context, pool, node)) {
        return first(Severity::Fault);
    }
    // Waiting keeps slurmd from starting, but not one that runs from taking jobs.
    let is_up = || context.report().and_then(|it| it.nodes.get(name)).is_some_and(|it| it.up);
    first(Severity::Fault)
        .or_else(|| first(Severity::NotReady).filter(|_| was_faulty || is_up()))
        .or_else(|| node.fault())
}

/// Adds the members whose GPUs are not as their pool says. One that is offline is set when it boots.
pub(super) fn disrupt(
    context: &Context,
    cluster: &ClusterPlan,
    disrupted: &mut BTreeMap<NodeName, &'static str>,
) {
    for (name, member) in &cluster.members {
        if let Some(pool) = cluster.gpu_settings(member)
            && let Some(node) = context.world.nodes.get(name).filter(|it| it.progress.is_some())
            && (is_unset(context, pool, node) || has_ordered_layout(pool, node))
        {
            disrupted.insert(name.clone(), "its GPU settings are changing");
        }
    }
}

/// Finds the drained members that are clear of jobs, and among them those to reboot.
pub(super) fn update(
    context: &Context,
    cluster: &mut ClusterPlan,
    drains: &BTreeMap<NodeName, Drain>,
    outlook: &mut ClusterOutlook,
) {
    let is_idle = |name: &&NodeName| under_drain(context, cluster, Harm::Redefine(name)).is_clear();
    outlook.idle = drains.keys().filter(is_idle).cloned().collect();

    // A fault is remembered for a while after it clears, and so is its one reboot.
    cluster.reboots.retain(|name, _| cluster.faults.contains_key(name));
    if !context.deployment.profile.health.reboot {
        return;
    }
    for name in &outlook.idle {
        let Some(node) = context.world.nodes.get(name) else { continue };
        if may_reboot(context, cluster, name, node)
            && *cluster.reboots.entry(name.clone()).or_insert_with(|| node.boot_id.clone())
                == node.boot_id
        {
            outlook.rebooting.insert(name.clone());
        }
    }
}

/// Never a node with other duties, nor one that an admin has taken out and may be working on.
fn may_reboot(context: &Context, cluster: &ClusterPlan, name: &NodeName, node: &Node) -> bool {
    let fault = cluster.faults.get(name).filter(|fault| fault.draining);
    let in_slurm = context.report().and_then(|report| report.nodes.get(name));
    fault.is_some()
        && node.conditions.iter().any(|it| it.reboot_mends && it.severity != Severity::Warning)
        && node.progress.is_some()
        && node.host.as_ref().is_some_and(|host| host.managed)
        && cluster.members.get(name).is_some_and(|member| member.role == Role::Compute)
        && node.drained_by_admin.is_none()
        && in_slurm.is_some_and(|state| state.is_drained_by_order())
        && under_drain(context, cluster, Harm::Reboot(name)).is_clear()
}
