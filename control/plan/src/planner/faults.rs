//! Which sick nodes are drained: not too many, and not flapping.

use super::{ClusterOutlook, ClusterPlan, Context, Fault};

/// A fault that stays away this long is forgotten.
const MEMORY_SECONDS: u64 = 3600;
const MOST_DOUBLINGS: u32 = 7;

pub fn update(context: &Context, cluster: &mut ClusterPlan, outlook: &mut ClusterOutlook) {
    let (now, policy) = (context.world.now, &context.deployment.profile.health);
    let ClusterPlan { faults, members, .. } = cluster;
    let compute = || members.iter().filter(|(_, member)| member.pool.is_some());
    let fault_of = |name| context.world.nodes.get(name).and_then(|node| node.fault());

    faults.retain(|name, fault| {
        if context.world.nodes.get(name).and_then(|node| node.fault()).is_some() {
            return members.contains_key(name);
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
    let mut draining = faults.values().filter(|fault| fault.draining).count();
    for (name, reason) in compute().filter_map(|(name, _)| Some((name, fault_of(name)?))) {
        let new = || Fault { reason: String::new(), cleared: None, relapses: 0, draining: false };
        let fault = faults.entry(name.clone()).or_insert_with(new);
        fault.relapses += u32::from(fault.cleared.take().is_some());
        fault.reason = reason;
        if !fault.draining && draining < limit {
            fault.draining = true;
            draining += 1;
        }
        if !fault.draining {
            outlook.past_breaker.push(name.clone());
        }
    }
}
