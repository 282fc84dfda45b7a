//! The next blueprint: what was asked for, except where that would kill a job.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use indexmap::{IndexMap, IndexSet};

use super::{Blueprint, ClusterPlan, Context, auth_domain};
use crate::{
    hardware::Hardware,
    inventory::{Host, name_jobs},
    names::{NodeName, PartitionName},
    resources::{Allocation, Profile, Role},
    services::settings::{add_shared_partitions, partitions_of},
    slurm::{
        self, Controller, Definition, Foundation, Layout, NodeGroup, Partition, SlurmVersion,
        Vocabulary,
    },
};

pub struct Step {
    pub blueprint: Blueprint,
    /// The nodes that a change would disrupt, whether or not they are clear yet, and the change.
    pub disrupted: BTreeMap<NodeName, &'static str>,
    /// Partitions that are on their way out, with what they wait for.
    pub waits: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    /// What jobs may still need stays as it is.
    Keep,
    /// As it will be once they have ended.
    Ignore,
}

/// One node in slurm.conf.
#[derive(Clone)]
struct Line<'a> {
    definition: &'a Definition,
    partitions: Vec<&'a PartitionName>,
    address: Option<IpAddr>,
}

pub fn vocabulary(profile: &Profile, pool: &PartitionName) -> Vocabulary {
    let of_pool = profile.pools.get(pool).into_iter().flat_map(|pool| &pool.features);
    let features = profile.features.iter().chain(of_pool).cloned().collect();
    Vocabulary { features, rename: profile.rename.clone() }
}

/// `None` until the cluster has a head that has said how it runs.
pub fn next(context: &Context, cluster: &ClusterPlan, holds: Holds) -> Option<Step> {
    let nodes = context.world.nodes;
    let (profile, head_name) = (cluster.profile.as_deref()?, cluster.head()?);
    let head = nodes.get(head_name)?;
    let host = head.host.as_deref()?;
    let base = cluster.newest_issued().map(|issued| &*issued.blueprint);

    let unready = super::reimage::newcomers_to_reboot(context, cluster);
    let is_ready = |name: &NodeName| holds == Holds::Ignore || !unready.contains(name);
    if !is_ready(head_name) {
        return None;
    }

    let (definitions, wanted) = definitions(context, cluster, profile, base);
    let mut lines: BTreeMap<_, _> = (wanted.into_iter())
        .filter(|(name, ..)| is_ready(name))
        .map(|(name, pool, at)| {
            let address = cluster.address_of(name, &nodes[name]);
            let partitions = partitions_of(profile, pool);
            (name, Line { definition: &definitions[at], partitions, address })
        })
        .collect();
    let mut partitions = wanted_partitions(profile, &lines);
    add_shared_partitions(profile, &mut partitions);
    let mut foundation = foundation(profile, host);
    let mut disrupted = BTreeMap::new();
    let mut waits = Vec::new();

    if let Some(base) = base.filter(|_| holds == Holds::Keep) {
        let all_stop = foundation != base.layout.foundation;
        let continuing: BTreeSet<_> = partitions.iter().map(|it| it.name.clone()).collect();
        for old in base.layout.partitions.iter().filter(|it| !continuing.contains(&it.name)) {
            if let Some(wait) = partition_wait(context, cluster, &old.name) {
                waits.push(format!("partition {} closes {wait}", old.name));
                partitions.push(Partition { retired: true, default: false, ..old.clone() });
            }
        }
        let is_retired =
            |name: &PartitionName| partitions.iter().any(|it| it.retired && it.name == *name);
        let is_listed = |name: &PartitionName| partitions.iter().any(|it| it.name == *name);

        for group in &base.layout.groups {
            for (name, address) in &group.nodes {
                let change = match lines.get(name) {
                    None => Some("leaving the cluster"),
                    Some(_) if all_stop => Some("Slurm's ports, users or cgroups are changing"),
                    Some(line) => disruption(group, line, &continuing),
                };
                disrupted.extend(change.map(|change| (name.clone(), change)));
                let is_needed = || !lines.contains_key(name) && kept_by(context, name).is_some();
                if change.is_some() && (!is_clear(context, cluster, name) || is_needed()) {
                    let partitions = group.partitions.iter().filter(|it| is_listed(it)).collect();
                    let held =
                        Line { definition: &group.definition, partitions, address: *address };
                    lines.insert(name, held);
                    foundation.clone_from(&base.layout.foundation);
                } else if let Some(line) = lines.get_mut(name) {
                    // Jobs in a partition that is going away run to their end, queued ones too.
                    line.partitions.extend(group.partitions.iter().filter(|it| is_retired(it)));
                }
            }
        }
    }

    // An srun ends with its login node. One that is offline has taken them along already.
    let old_login_node = base.and_then(|base| base.login_node.clone()).filter(|(name, _)| {
        let is_up = nodes.get(name).is_some_and(|node| node.progress.is_some());
        holds == Holds::Keep && is_up && kept_by(context, name).is_some()
    });
    let old_login_node = old_login_node.filter(|(name, _)| cluster.is_leaving(name));
    let login_node = (cluster.members.iter())
        .find(|(name, member)| member.role == Role::Login && !member.leaving && is_ready(name))
        .and_then(|(name, _)| Some((name.clone(), cluster.address_of(name, nodes.get(name)?))));
    let revision = context.deployment.current();
    let groups = groups(lines);
    let topology = profile.slurm.topology.map(|options| {
        let fabrics = context.world.intent.resources.fabrics.values().map(|it| &**it);
        options.topology(&groups, nodes, fabrics, base.and_then(|it| it.layout.topology.as_ref()))
    });
    let mut layout = Layout {
        cluster: context.name.clone(),
        version: head.observed.slurm_version().unwrap_or(SlurmVersion::DEFAULT),
        controller: Controller {
            host: if host.managed { head_name } else { &host.hostname }.clone(),
            address: cluster.address_of(head_name, head),
        },
        foundation,
        settings: profile.slurm.settings.clone(),
        groups,
        partitions,
        topology,
    };
    let services = auth_domain::services(context, cluster, profile)?;
    services.configure(&mut layout, &host.paths.config_dir);
    let blueprint = Blueprint {
        revision: revision.number,
        layout,
        head: (head_name.clone(), cluster.address_of(head_name, head)),
        login_node: old_login_node.or(login_node),
        login: profile.login.clone(),
        login_uid: context.deployment.login_uid,
        users: auth_domain::users(context)?,
        files: profile.files.clone(),
        site: super::site::of(context, profile)?,
        services,
    };
    Some(Step { blueprint, disrupted, waits })
}

type Wanted<'a> = Vec<(&'a NodeName, &'a PartitionName, usize)>;

/// The distinct definitions of the compute nodes that stay, and each node's index into them.
fn definitions<'a>(
    context: &Context,
    cluster: &'a ClusterPlan,
    profile: &Profile,
    base: Option<&Blueprint>,
) -> (Vec<Definition>, Wanted<'a>) {
    let mut vocabularies = HashMap::new();
    let mut distinct = IndexSet::new();
    let mut wanted = Vec::new();
    let mut previous: Option<(&PartitionName, &Hardware, usize)> = None;
    for (name, member) in cluster.members.iter().filter(|(_, member)| !member.leaving) {
        let accepted = context.world.nodes.get(name).and_then(|node| node.accepted.as_ref());
        let Some((pool, hardware)) = member.pool.as_ref().zip(accepted) else { continue };
        // Neighbours by name are nearly always alike.
        let at = match previous.filter(|it| it.0 == pool && Definition::is_shared(it.1, hardware)) {
            Some((.., at)) => at,
            None => {
                let words = vocabularies.entry(pool).or_insert_with(|| vocabulary(profile, pool));
                distinct.insert_full(Definition::of(hardware, words)).0
            }
        };
        previous = Some((pool, hardware, at));
        wanted.push((name, pool, at));
    }
    let mut definitions = Vec::from_iter(distinct);
    let previous = base.iter().flat_map(|base| &base.layout.groups).map(|it| &it.definition);
    slurm::unify_memory(&mut definitions, &previous.collect::<Vec<_>>());
    (definitions, wanted)
}

/// A partition for each pool that has a node.
fn wanted_partitions(profile: &Profile, lines: &BTreeMap<&NodeName, Line>) -> Vec<Partition> {
    let mut used: Vec<_> =
        IndexSet::<_>::from_iter(lines.values().map(|it| it.partitions[0])).into_iter().collect();
    used.sort_by_key(|name| profile.pools.get_index_of(*name).unwrap_or(usize::MAX));
    let chosen = used.iter().position(|name| profile.pools.get(*name).is_some_and(|it| it.default));
    (used.into_iter().enumerate())
        .map(|(at, name)| Partition {
            name: name.clone(),
            default: at == chosen.unwrap_or(0),
            exclusive: profile.allocation == Allocation::Dedicated,
            retired: false,
            settings: profile.pools.get(name).map(|it| it.settings.clone()).unwrap_or_default(),
        })
        .collect()
}

fn foundation(profile: &Profile, head: &Host) -> Foundation {
    let user = |managed: &str| match head.managed {
        true => managed.parse().expect("a valid user name"),
        false => head.user.clone(),
    };
    Foundation {
        controller_port: profile.slurm.controller_port,
        node_port: profile.slurm.node_port,
        slurm_user: user("slurm"),
        slurmd_user: user("root"),
        cgroups: profile.slurm.cgroups.unwrap_or(head.managed && head.systemd),
    }
}

fn disruption(
    old: &NodeGroup,
    new: &Line,
    continuing: &BTreeSet<PartitionName>,
) -> Option<&'static str> {
    if old.definition.disrupts(new.definition) {
        return Some("its CPUs, memory or GPUs are being redefined");
    }
    let leaves = |partition| continuing.contains(partition) && !new.partitions.contains(&partition);
    old.partitions.iter().any(leaves).then_some("moving to another partition")
}

/// Whether a report newer than the node's drain shows it drained and without jobs.
pub fn is_clear(context: &Context, cluster: &ClusterPlan, node: &NodeName) -> bool {
    let Some((report, drain)) = context.report().zip(cluster.orders.drains.get(node)) else {
        return false;
    };
    report.generation >= drain.since
        && report.nodes.get(node).is_some_and(|state| state.drained && state.jobs.is_empty())
}

/// Names the jobs that a leaving member waits for.
pub fn kept_by(context: &Context, node: &NodeName) -> Option<String> {
    name_jobs(context.report()?.jobs_keeping(node))
}

/// When a partition that is no longer wanted can go, or `None` for now. Removing one kills its
/// jobs, so it must first be closed, and then be seen empty.
fn partition_wait(
    context: &Context,
    cluster: &ClusterPlan,
    name: &PartitionName,
) -> Option<String> {
    let is_closed = |issued: &&super::Issued| {
        issued.blueprint.layout.partitions.iter().any(|it| it.retired && it.name == *name)
    };
    let closed = cluster.newest_issued().filter(is_closed);
    let Some(report) = context.report() else { return Some("once Slurm answers".to_owned()) };
    // A running job hides the other partitions that it was submitted to, yet dies with any of them.
    let running = name_jobs(report.jobs.iter());
    let queued = report.pending_jobs.get(&**name).filter(|count| **count > 0);
    let is_proven = cluster.staged.is_none()
        && closed.is_some_and(|closed| report.generation >= closed.generation);
    (running.map(|jobs| format!("after {jobs}")))
        .or(queued
            .map(|count| format!("after its queued jobs ({count}) have run or are cancelled")))
        .or((!is_proven).then(|| "once it is seen to be empty".to_owned()))
}

fn groups(lines: BTreeMap<&NodeName, Line>) -> Vec<NodeGroup> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (name, Line { definition, partitions, address }) in lines {
        let nodes = groups.entry((definition, partitions, address.is_some())).or_default();
        nodes.push((name.clone(), address));
    }
    (groups.into_iter())
        .map(|((definition, partitions, _), nodes)| NodeGroup {
            definition: definition.clone(),
            partitions: partitions.into_iter().cloned().collect(),
            nodes,
        })
        .collect()
}
