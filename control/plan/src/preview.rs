//! What an intent would come to, for `--dry-run`.

use std::collections::{BTreeMap, HashSet};

use muster_model::{
    cluster_state::ClusterState,
    names::{Name, NodeName},
    reasons::Wait,
    resources::Role,
};

use crate::{
    Blueprint, ClusterPlan, Context, Harm, Leftovers, Plan, World, allocate, plan,
    rollout::{
        blueprint::{self, Jobs},
        upgrade,
    },
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Preview {
    /// Once nothing is waited for. `None` for a cluster with no head, or one being deleted.
    pub blueprint: Option<Blueprint>,
    /// The members that stay.
    pub members: Vec<NodeName>,
    /// The jobs that must end first, and the images that must be replaced.
    pub waits: Vec<String>,
    pub shortage: Vec<String>,
    /// What is done to the head and to Slurm itself, in order.
    pub steps: Vec<String>,
    /// Why it cannot be done at all.
    pub refusal: Option<String>,
    /// The present members that leave, now or once a shortage ends, with what they hold.
    pub leftovers: BTreeMap<NodeName, Leftovers>,
}

pub fn preview(world: World, previous: &Plan) -> BTreeMap<Name, Preview> {
    let (plan, outlook) = plan(world, previous);
    let mut previews = BTreeMap::new();
    for (name, deployment) in &world.intent.deployments {
        let context = Context { world, name, deployment, stamp: plan.generation };
        let cluster = &plan.clusters[name];
        let mut preview = Preview::default();
        let victims = |harm: Harm| harm.victims(world, context.report()?);
        if outlook.clusters[name].state == ClusterState::Ahead {
            preview.waits.push("an admin to adopt or release it".to_owned());
        } else if deployment.deletion.is_some() {
            preview.waits.extend(victims(Harm::Delete));
        } else {
            for node in cluster.members.keys().filter(|node| cluster.is_leaving(node)) {
                let jobs = victims(Harm::Remove(node));
                preview
                    .waits
                    .extend(jobs.map(|jobs| format!("{jobs} on {node}: leaving the cluster")));
            }
            let changing = cluster.orders.drains.iter().filter(|(_, drain)| drain.for_change);
            for (node, drain) in changing.filter(|(node, _)| !cluster.is_leaving(node)) {
                let jobs = victims(Harm::Redefine(node));
                preview
                    .waits
                    .extend(jobs.map(|jobs| format!("{jobs} on {node}: {}", drain.reason)));
            }
            let waits = outlook.clusters[name].waits.iter();
            let of_images = waits.filter(|wait| wait.needs_another_image());
            preview.waits.extend(of_images.map(|wait| format!("another image: {wait}")));
            let mut waits = outlook.clusters[name].waits.iter();
            let refusal = waits.find(|wait| matches!(wait, Wait::UpgradeRefused { .. }));
            preview.refusal = refusal.map(Wait::to_string);
            preview
                .steps
                .extend(previous.clusters.get(name).and_then(|it| succession(name, it, cluster)));
            preview.steps.extend(upgrade_steps(&context, cluster).into_iter().flatten());
        }
        let has_leavers = cluster.members.values().any(|member| member.leaving);
        if cluster.has_run
            && context.report().is_none()
            && (has_leavers || deployment.deletion.is_some())
        {
            preview.waits.push("a report from its head: its jobs are unknown".to_owned());
        }
        if deployment.deletion.is_none() {
            let next = blueprint::next(&context, cluster, Jobs::Ignore);
            preview.blueprint = next.map(|next| next.blueprint);
            let staying = cluster.members.iter().filter(|(_, member)| !member.leaving);
            preview.members = staying.map(|(name, _)| name.clone()).collect();
            preview.shortage =
                outlook.clusters[name].shortage.iter().map(ToString::to_string).collect();
        }
        let power_ons =
            plan.boots.power_ons.iter().filter(|(_, power_on)| power_on.need.cluster() == name);
        let started = power_ons
            .map(|(node, _)| node)
            .filter(|node| !previous.boots.power_ons.contains_key(node));
        let started = muster_hostlist::fold(started);
        if !preview.shortage.is_empty() && !started.is_empty() {
            preview.shortage.push(format!("has {started} powered on"));
        }
        if let Some(present) = previous.clusters.get(name) {
            preview.leftovers = leftovers(&context, present, &plan, !preview.shortage.is_empty());
        }
        previews.insert(name.clone(), preview);
    }
    previews
}

fn succession(name: &Name, present: &ClusterPlan, planned: &ClusterPlan) -> Option<String> {
    let old = present.head().filter(|old| Some(*old) != planned.head() && present.has_run)?;
    let new = planned.head().map_or("the next free machine", |new| &**new);
    let is_on_disk = planned.profile.as_ref()?.storage.is_some();
    let homes = if is_on_disk { ", as are the homes: /home is empty from now on" } else { "" };
    Some(match planned.awaits_restore {
        false => format!("makes {new} its head, with the queue that {old} had"),
        true => format!(
            "makes {new} its head, which waits for `muster cluster restore {name}`. The queue is \
             on {old}{homes}"
        ),
    })
}

fn upgrade_steps(context: &Context, cluster: &ClusterPlan) -> Option<Vec<String>> {
    let release = upgrade::wanted(cluster)?;
    let behind = upgrade::behind(context, cluster);
    let of_role = |role| {
        let names =
            behind.iter().map(|(name, _)| name).filter(|name| cluster.members[**name].role == role);
        Some(muster_hostlist::fold(names)).filter(|names| !names.is_empty())
    };
    let runs_slurmdbd = context.deployment.profile.accounting.is_some()
        && context.deployment.current().spec.auth_domain.is_none();
    let (copies, daemons) = match runs_slurmdbd {
        true => {
            ("dumps the accounting database and copies the queue", "slurmdbd and then slurmctld")
        }
        false => ("copies the queue", "slurmctld"),
    };
    let steps = [
        of_role(Role::Head).map(|heads| {
            format!("{copies}, and upgrades {daemons} on {heads} to {release}. Jobs run on. Slurm cannot go back after this")
        }),
        of_role(Role::Compute).map(|nodes| format!("drains {nodes}, a few at a time, and upgrades each to {release} once it is idle")),
        of_role(Role::Login).map(|nodes| format!("upgrades {nodes} to {release} once no srun runs there")),
    ];
    Some(steps.into_iter().flatten().collect())
}

fn leftovers(
    context: &Context,
    present: &ClusterPlan,
    plan: &Plan,
    is_short: bool,
) -> BTreeMap<NodeName, Leftovers> {
    let (deployment, planned) = (context.deployment, &plan.clusters[context.name]);
    let later = if is_short { allocate::unseated(context, plan) } else { Vec::new() };
    let later = HashSet::<_>::from_iter(later);
    let leaves = |name: &NodeName| {
        deployment.deletion.is_some()
            || later.contains(name)
            || planned.members.get(name).is_none_or(|member| member.leaving)
    };
    let profile = present.profile.as_ref().unwrap_or(&deployment.profile);
    (present.members.iter())
        .filter(|(name, _)| leaves(name))
        .filter_map(|(name, member)| {
            let node = context.world.nodes.get(name)?;
            Some((name.clone(), Leftovers::of(&deployment.current().spec, profile, member, node)))
        })
        .collect()
}
