//! Sees each network boot through: orders the reboots that the plan wants, tries again when a
//! machine does not come up, and in the end gives up.

use muster_model::{
    boot::{ImageRef, Provisioning, Reenrollment},
    inventory::Node,
    names::NodeName,
    reasons::MemberWait,
    resources::Role,
    units::Timestamp,
};

use crate::{
    Attempt, Cause, Outlook, Plan, Reboot, RebootPurpose, Release, Stage, World,
    attempts::{Renewal, Restart},
    maintenance::Underway,
};

/// A BMC that refused is asked again sooner than a boot times out.
const BMC_RETRY_SECONDS: u64 = 60;

/// What a machine boots. `None` is for the provisioning network's own image.
pub fn image_for<'a>(
    world: World<'a>,
    plan: &'a Plan,
    outlook: &Outlook,
    name: &NodeName,
) -> Option<&'a ImageRef> {
    let node = world.nodes.get(name)?;
    let membership = plan.membership(name).filter(|(.., member)| !member.leaving);
    let named = membership.and_then(|(cluster_name, cluster, _)| {
        let may_change = outlook.clusters.get(cluster_name)?.may_change_image.contains(name);
        cluster.image_of(name).filter(|_| may_change || cluster.image_awaited(name, node).is_none())
    });
    // Without their driver, accepted GPUs would count as lost.
    let stays = membership.is_some() || !node.hardware().gpus.is_empty();
    let last = node.booted.as_ref().map(|booted| &booted.image).filter(|_| stays);
    named.into_iter().chain(last).find(|image| world.boot.images.contains_key(image))
}

pub(crate) fn advance(world: World, plan: &mut Plan, outlook: &mut Outlook) {
    plan.boots.attempts.retain(|name, attempt| !is_over(world, name, attempt));
    order_reboots(world, plan, outlook);
    if let Some(network) = world.provisioning() {
        for name in Vec::from_iter(plan.boots.attempts.keys().cloned()) {
            retry_if_late(world, network, &name, plan, outlook);
        }
    }
    for (name, attempt) in plan.boots.attempts.iter().filter(|(name, _)| !world.is_connected(name))
    {
        if let Some((cluster, ..)) = plan.membership(name)
            && let Some(cluster) = outlook.clusters.get_mut(cluster)
        {
            cluster.members.insert(name.clone(), MemberWait::Boot(attempt.to_string()));
        }
    }
}

fn is_over(world: World, name: &NodeName, attempt: &mut Attempt) -> bool {
    let node = world.nodes.get(name);
    let boot_id = node.map_or("", |node| &node.boot_id);
    let is_new_boot = attempt.old_boot.get_or_insert_with(|| boot_id.to_owned()) != boot_id;
    let has_arrived =
        is_new_boot || attempt.stage == Stage::Enrolled || attempt.cause == Cause::Unasked;
    let exists = node.is_some() || world.intent.resources.machines.contains_key(&**name);
    let is_off = matches!(attempt.restart, Restart::FoundOff { until } if world.now >= until);
    !exists || is_off || has_arrived && world.is_connected(name)
}

/// A node that still holds its cluster has found a job that the head had not reported.
fn is_left_dirty(node: &Node, release: &Release) -> bool {
    let is_gone = node.progress.is_none() && !release.is_held_up;
    (is_gone || node.is_clean() || release.force) && release.needs_reboot_of(node)
}

fn order_reboots(world: World, plan: &mut Plan, outlook: &mut Outlook) {
    let released = (plan.releasing.iter())
        .filter(|(name, release)| is_left_dirty(&world.nodes[*name], release))
        .map(|(name, _)| (name.clone(), RebootPurpose::Release));
    let of_clusters = outlook.clusters.values().flat_map(|cluster| cluster.reboots.clone());
    let mending = outlook.repair_reboots.iter().map(|name| (name.clone(), RebootPurpose::Repair));
    // One that has gone down keeps its turn until it is back.
    let asked = world
        .nodes
        .iter()
        .filter(|(name, node)| node.awaits_reboot() && plan.membership(name).is_none());
    let free = asked.enumerate().filter_map(|(turn, (name, node))| {
        let is_due = turn < node.reboot.as_ref()?.at_once as usize && node.is_clean();
        is_due.then(|| (name.clone(), RebootPurpose::Requested))
    });
    for (name, purpose) in Vec::from_iter(free.chain(released).chain(of_clusters).chain(mending)) {
        let node = &world.nodes[&name];
        let is_diskless = node.booted.is_some();
        if is_diskless && world.provisioning().is_none() {
            continue;
        }
        if node.may_yet_reconnect(world.now) {
            outlook.wake_by(node.may_reconnect_until);
        } else if is_diskless && !plan.boots.attempts.contains_key(&name) {
            let attempt = Attempt {
                old_boot: Some(node.boot_id.clone()),
                // An agent can unmount its disks first, so the BMC is for machines that run none,
                // or one that a member could have replaced.
                needs_cycle: node.progress.is_none()
                    || node.rooted.is_some()
                        && purpose == RebootPurpose::Release
                        && world.has_bmc(&name),
                ..Attempt::first(Cause::Reboot { drain: drain_of(plan, &name) }, world.now)
            };
            plan.boots.attempts.insert(name.clone(), attempt);
        }
        let awaits_override =
            is_diskless && world.has_bmc(&name) && !renew_override(world, &name, plan, outlook);
        let boot_id = node.boot_id.clone();
        outlook.reboots.insert(name, Reboot { boot_id, purpose, awaits_override });
    }
}

/// Without a fresh override, a machine with a system on its disk may start that. Returns whether
/// the agent may reboot now, as it does after a failure too: the machine's own boot order may do.
fn renew_override(world: World, name: &NodeName, plan: &mut Plan, outlook: &mut Outlook) -> bool {
    let attempt = plan.boots.attempts.get_mut(name).filter(|_| world.is_connected(name));
    let (Some(attempt), Some(network)) = (attempt, world.provisioning()) else { return false };
    if attempt.renewal == Renewal::NotOrdered {
        attempt.renewal = Renewal::Ordered(world.now);
    }
    if let Renewal::Ordered(at) | Renewal::Asking(at) = attempt.renewal {
        // If no answer comes, the agent must still have its turn before the power is cut.
        let lapse = at.plus_seconds(u64::from(network.boot_timeout_seconds).div_ceil(2));
        if world.now < lapse {
            outlook.wake_by(lapse);
        } else if matches!(attempt.renewal, Renewal::Asking(_)) {
            attempt.renewal = Renewal::Over;
        }
    }
    attempt.renewal == Renewal::Over
}

/// The generation since which the plan has drained the node, without a break.
fn drain_of(plan: &Plan, name: &NodeName) -> Option<u64> {
    Some(plan.membership(name)?.1.orders.drains.get(name)?.since)
}

/// What is known of a machine whose boot is late.
enum Sign {
    /// It never went down, and may hold jobs.
    Alive,
    Unknown,
    Down,
}

fn sign_of_life(world: World, plan: &Plan, name: &NodeName, is_wanted: bool) -> Sign {
    let attempt = &plan.boots.attempts[name];
    let membership = plan.membership(name);
    let report = membership.and_then(|(cluster, ..)| world.reports.get(cluster));
    let runs_a_job = report.is_some_and(|report| report.is_busy(name) && report.nodes[name].up);
    let is_worker = membership.is_some_and(|(.., member)| member.role != Role::Head);
    let is_unreported = is_worker && report.is_none_or(|report| report.error.is_some());
    match attempt.cause {
        _ if is_wanted => Sign::Down,
        _ if world.is_connected(name) || runs_a_job => Sign::Alive,
        Cause::Power => Sign::Down,
        _ if plan.orphans.contains_key(name) => Sign::Unknown,
        // The order may never have reached it, and it has been in service since.
        Cause::Reboot { drain }
            if attempt.stage == Stage::Power
                && (drain.is_none() || drain != drain_of(plan, name)) =>
        {
            Sign::Alive
        }
        // Nobody asked for this boot, so only the head can tell that the machine is really down.
        Cause::Unasked if is_unreported => Sign::Unknown,
        Cause::Reboot { .. } | Cause::Unasked => Sign::Down,
    }
}

fn retry_if_late(
    world: World,
    network: &Provisioning,
    name: &NodeName,
    plan: &mut Plan,
    outlook: &mut Outlook,
) {
    let sign = sign_of_life(world, plan, name, outlook.reboots.contains_key(name));
    // Someone may have their hands in it.
    let sign = if Underway::now(world).of(plan, name).is_some() { Sign::Unknown } else { sign };
    let membership = plan.membership(name);
    let report = membership.and_then(|(cluster, ..)| world.reports.get(cluster));
    // A machine whose slurmd answers is in no boot loader, whatever a stranger makes believe.
    let answers_slurm = report.and_then(|report| report.nodes.get(name)).is_some_and(|it| it.up);
    let is_worker = membership.is_none_or(|(.., member)| member.role == Role::Compute);
    let attempt = plan.boots.attempts.get_mut(name).expect("it is listed");
    let may_restart = matches!(sign, Sign::Down) && world.has_bmc(name) && !answers_slurm;
    if attempt.needs_cycle && !matches!(sign, Sign::Down) {
        attempt.call_off_cycle();
    }
    if attempt.has_failed && matches!(sign, Sign::Alive) && world.is_connected(name) {
        plan.boots.attempts.remove(name);
        return;
    }
    match attempt.restart {
        Restart::Due(time) if may_restart && !attempt.has_failed && world.now >= time => {
            attempt.needs_cycle = true
        }
        Restart::Due(time) | Restart::FoundOff { until: time } if world.now < time => {
            outlook.wake_by(time)
        }
        _ => {}
    }
    if !attempt.has_failed && world.now >= deadline(network, attempt) {
        // Nothing tells whether a head or a login node is in use, so a stranger must not bring this about.
        let is_suspect = attempt.cause == Cause::Unasked
            && network.reenrollment == Reenrollment::Strict
            && !is_worker;
        match sign {
            Sign::Alive => {
                plan.boots.attempts.remove(name);
                return;
            }
            Sign::Unknown => return,
            Sign::Down
                if world.has_bmc(name) && !is_suspect && attempt.number < network.boot_attempts =>
            {
                attempt.number += 1;
                attempt.started = world.now;
                attempt.needs_cycle = true;
            }
            Sign::Down => attempt.has_failed = true,
        }
    }
    if attempt.needs_cycle && attempt.cause != Cause::Unasked && world.has_bmc(name) {
        attempt.restart = Restart::Switching;
    }
    if !attempt.has_failed {
        outlook.wake_by(deadline(network, attempt));
    }
}

fn deadline(network: &Provisioning, attempt: &Attempt) -> Timestamp {
    let patience = u64::from(network.boot_timeout_seconds);
    let bmc_refused =
        attempt.stage == Stage::Power && attempt.is_blocked && attempt.cause != Cause::Unasked;
    attempt.started.plus_seconds(if bmc_refused {
        patience.min(BMC_RETRY_SECONDS)
    } else {
        patience
    })
}
