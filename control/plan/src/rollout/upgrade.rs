//! Brings members with a system disk to the profile's release of Slurm: the head first, with
//! slurmdbd, and then the others as their jobs end. One that fails keeps its turn, so a bad package
//! takes a single worker.

use std::collections::BTreeMap;

use muster_hostlist::fold;
use muster_model::{
    evidence::JobEvidence,
    inventory::Node,
    names::NodeName,
    reasons::{Disruption, MemberWait, UpgradeBar, Wait},
    resources::Role,
    slurm_keys::SETTINGS,
    slurm_version::SlurmVersion,
};

use super::{
    drains::{self, hold_for_change},
    reimage::members,
};
use crate::{ClusterOutlook, ClusterPlan, Context, Drain, Harm, Upgrade, evidence::under_drain};

type Drains = BTreeMap<NodeName, Drain>;

/// The members that the profile's release is to be installed on.
pub fn behind<'a>(
    context: &Context<'a>,
    cluster: &'a ClusterPlan,
) -> Vec<(&'a NodeName, &'a Node)> {
    let Some(release) = wanted(cluster) else { return Vec::new() };
    let older = members(context, cluster).filter(|(_, node)| is_older(node, release));
    older.filter(|(name, node)| node.booted.is_none() && !cluster.is_leaving(name)).collect()
}

pub fn wanted(cluster: &ClusterPlan) -> Option<SlurmVersion> {
    cluster.profile.as_ref()?.slurm.release
}

fn is_older(node: &Node, release: SlurmVersion) -> bool {
    node.observed.slurm_version().is_some_and(|version| version < release)
}

fn bar(context: &Context, cluster: &ClusterPlan, release: SlurmVersion) -> Option<UpgradeBar> {
    let head = cluster.head_node(context.world.nodes)?;
    let of_head = head.observed.slurm_version()?;
    if of_head > release {
        return Some(UpgradeBar::Downgrade(of_head));
    }
    for name in cluster.heads() {
        let Some(node) = context.world.nodes.get(name).filter(|node| node.booted.is_some()) else {
            continue;
        };
        let coming = cluster.image_awaited(name, node);
        let coming = coming.and_then(|image| context.world.boot.images.get(image)?.slurm);
        if let Some(own) =
            node.observed.slurm_version().filter(|own| *own < release && coming != Some(release))
        {
            return Some(UpgradeBar::DisklessHead(own));
        }
    }
    let mut keys = cluster.profile.iter().flat_map(|profile| profile.slurm.settings.keys());
    if let Some(why) =
        keys.find_map(|key| SETTINGS.refusal(key, Some(release)).filter(|_| SETTINGS.has(key)))
    {
        return Some(UpgradeBar::Setting(why));
    }
    let versions = members(context, cluster).filter_map(|(_, node)| node.observed.slurm_version());
    if let Some(version) = versions.min().filter(|oldest| !release.can_serve(*oldest)) {
        let nodes = members(context, cluster)
            .filter(|(_, it)| it.observed.slurm_version() == Some(version));
        return Some(UpgradeBar::TooFar { nodes: fold(nodes.map(|(name, _)| name)), version });
    }
    let mut unmanaged = behind(context, cluster);
    unmanaged.retain(|(_, node)| !node.sets_data_aside || !node.is_managed());
    (!unmanaged.is_empty())
        .then(|| UpgradeBar::Unmanaged(fold(unmanaged.iter().map(|(name, _)| name))))
}

pub fn roll(
    context: &Context,
    cluster: &mut ClusterPlan,
    drains: &mut Drains,
    outlook: &mut ClusterOutlook,
) {
    drain_the_unserved(context, cluster, drains);
    let nodes = context.world.nodes;
    let refusal = wanted(cluster).and_then(|release| {
        let of_others = outlook.upgrade_bar.take().filter(|_| !behind(context, cluster).is_empty());
        Some(Wait::UpgradeRefused { release, why: bar(context, cluster, release).or(of_others)? })
    });
    let release = wanted(cluster).filter(|_| refusal.is_none());
    outlook.waits.extend(refusal);

    let mut upgrading = std::mem::take(&mut cluster.upgrading);
    upgrading.retain(|name, turn| {
        let Some(node) = nodes.get(name).filter(|_| cluster.members.contains_key(name)) else {
            return false;
        };
        match *turn {
            Upgrade::Clearing => release.is_some_and(|release| is_older(node, release)),
            Upgrade::Installing(ordered) if is_older(node, ordered) => {
                wanted(cluster) == Some(ordered)
            }
            Upgrade::Installing(_) => !is_back(context, cluster, name, node),
        }
    });
    if let Some(release) = release {
        let next = next_in_turn(context, cluster, release, &upgrading);
        upgrading.extend(next.into_iter().map(|name| (name.clone(), Upgrade::Clearing)));
    }
    for (name, turn) in &mut upgrading {
        hold_for_change(context, cluster, drains, name, Disruption::Upgrade);
        let Some(release) = release.filter(|_| *turn == Upgrade::Clearing) else { continue };
        // Without slurmctld on the first head, the backup is all that there is.
        let is_needed = cluster.backup.as_ref() == Some(name) && !cluster.has_stand_in(name, nodes);
        match under_drain(context, cluster, Harm::Reboot(name)) {
            JobEvidence::Clear if !is_needed => *turn = Upgrade::Installing(release),
            JobEvidence::Busy(jobs) => {
                outlook.waits.push(Wait::UpgradeAfter { node: name.clone(), release, jobs })
            }
            _ => {}
        }
    }
    cluster.upgrading = upgrading;
}

/// A backup stands down from the time that it has the new release until the first head has it too.
fn is_back(context: &Context, cluster: &ClusterPlan, name: &NodeName, node: &Node) -> bool {
    let in_slurm = context.report().map(|report| report.nodes.get(name));
    let runs = cluster.live.as_ref().is_some_and(|live| node.runs(&cluster.id, live.generation));
    cluster.backup.as_ref() == Some(name)
        || runs && in_slurm.is_some_and(|state| state.is_none_or(|state| !state.is_silent()))
}

fn next_in_turn<'a>(
    context: &Context<'a>,
    cluster: &'a ClusterPlan,
    release: SlurmVersion,
    upgrading: &BTreeMap<NodeName, Upgrade>,
) -> Vec<&'a NodeName> {
    let is_calm = cluster.staged.is_none() && cluster.rollout.is_none();
    let Some(live) = cluster.live.as_ref().filter(|_| is_calm) else { return Vec::new() };
    let mut waiting = behind(context, cluster);
    // An older backup would not understand the head's call to give control back.
    let mut heads = cluster.backup.iter().chain(cluster.head());
    if let Some(head) = heads.find(|head| waiting.iter().any(|(name, _)| name == head)) {
        return Vec::from_iter(upgrading.is_empty().then_some(head));
    }
    if live.blueprint.layout.version < release {
        return Vec::new();
    }
    let workers = || cluster.members.iter().filter(|(_, member)| member.role == Role::Compute);
    let is_proven = workers().any(|(name, _)| {
        let node = context.world.nodes.get(name).filter(|_| !upgrading.contains_key(name));
        node.is_some_and(|node| node.booted.is_none() && !is_older(node, release))
    });
    let percent = usize::from(context.deployment.profile.health.max_drained_percent);
    let most = if is_proven { (workers().count() * percent / 100).max(1) } else { 1 };
    let out = upgrading.keys().filter(|name| cluster.members[*name].role == Role::Compute).count();
    waiting.retain(|(name, node)| node.progress.is_some() && !upgrading.contains_key(*name));
    waiting.sort_by_key(|(name, _)| context.report().is_some_and(|report| report.is_busy(name)));
    let (workers, logins): (Vec<_>, Vec<_>) = (waiting.into_iter().map(|(name, _)| name))
        .partition(|name| cluster.members[*name].role == Role::Compute);
    // Slurm's clients go last, as its upgrade guide asks.
    let are_workers_done = workers.is_empty() && out == 0;
    let logins = logins.into_iter().filter(|_| are_workers_done);
    workers.into_iter().take(most.saturating_sub(out)).chain(logins).collect()
}

/// Someone has installed a Slurm there that slurmctld cannot talk to.
fn drain_the_unserved(context: &Context, cluster: &ClusterPlan, drains: &mut Drains) {
    let head = cluster.head_node(context.world.nodes);
    let Some(serving) = head.and_then(|head| head.observed.slurm_version()) else { return };
    for (name, node) in members(context, cluster) {
        if let Some(own) = node.observed.slurm_version().filter(|own| *own > serving)
            && cluster.live.as_ref().is_some_and(|live| live.blueprint.computes(name))
        {
            let reason = format!("its Slurm {own} is newer than the head's {serving}");
            let new = || drains::order(context, cluster, name, reason, false);
            drains.entry(name.clone()).or_insert_with(new);
        }
    }
}

/// Says which members wait for the release. Returns whether any does.
pub fn explain(context: &Context, cluster: &ClusterPlan, outlook: &mut ClusterOutlook) -> bool {
    let is_refused = outlook.waits.iter().any(|wait| matches!(wait, Wait::UpgradeRefused { .. }));
    let Some(release) = wanted(cluster).filter(|_| !is_refused) else { return false };
    let mut waiting = behind(context, cluster);
    waiting.retain(|(_, node)| node.progress.is_some());
    for (name, _) in &waiting {
        outlook.members.entry((*name).clone()).or_insert(MemberWait::UpgradeTurn(release));
    }
    !waiting.is_empty()
}
