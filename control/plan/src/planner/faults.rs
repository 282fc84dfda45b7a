//! Which sick nodes are drained: not too many, and not flapping.

use super::{ClusterOutlook, ClusterPlan, Context, Fault, upkeep};
use crate::names::NodeName;

/// A fault that stays away this long is forgotten.
const MEMORY_SECONDS: u64 = 3600;
const MOST_DOUBLINGS: u32 = 7;

pub fn update(context: &Context, cluster: &mut ClusterPlan, outlook: &mut ClusterOutlook) {
    let (now, policy) = (context.world.now, &context.deployment.profile.health);
    let ClusterPlan { faults, members, profile, .. } = cluster;
    let compute = || members.iter().filter(|(_, member)| member.pool.is_some());
    let sick = compute().filter_map(|(name, member)| {
        let settings = profile.as_deref().and_then(|profile| profile.gpu_settings(member));
        let was_faulty = faults.get(name).is_some_and(|fault| fault.cleared.is_none());
        Some((name, upkeep::fault(context, name, settings, was_faulty)?))
    });
    let sick: std::collections::BTreeMap<_, _> = sick.collect();

    faults.retain(|name, fault| {
        if sick.contains_key(name) {
            return true;
        }
        let cleared = *fault.cleared.get_or_insert(now);
        let hold = u64::from(policy.resume_after_seconds) << fault.relapses.min(MOST_DOUBLINGS);
        fault.draining &= now < cleared.plus_seconds(hold);
        if fault.draining {
            outlook.wake_by(cleared.plus_seconds(hold));
        }
        members.contains_key(name) && (fault.draining || now < cleared.plus_seconds(MEMORY_SECONDS))
    });

    let limit = (compute().count() * usize::from(policy.max_drained_percent) / 100).max(1);
    // A node that an admin has taken out costs the breaker nothing.
    let counts = |name: &NodeName| {
        context.world.nodes.get(name).is_none_or(|it| it.drained_by_admin.is_none())
    };
    let mut draining = faults.iter().filter(|(name, it)| it.draining && counts(name)).count();
    for (name, reason) in sick {
        let new = || Fault { reason: String::new(), cleared: None, relapses: 0, draining: false };
        let fault = faults.entry(name.clone()).or_insert_with(new);
        fault.relapses += u32::from(fault.cleared.take().is_some());
        fault.reason = reason;
        if fault.draining || !counts(name) {
            continue;
        }
        if draining < limit {
            fault.draining = true;
            draining += 1;
        } else {
            outlook.past_breaker.push(name.clone());
        }
    }
}
