//! Says what a cluster lacks, and why the nearest machines do not serve.

use std::collections::{BTreeMap, HashMap};

use muster_model::{
    inventory::Node,
    names::{Name, NodeName},
    reasons::Shortage,
    resources::Match,
};

use super::{Demand, obstacle};
use crate::{Context, Member, Plan};

const MOST_REASONS: usize = 8;

/// Such as `needs 4 of bmass-h100-slurm: 2 free, 1 in wice, 1 has 7 GPUs`.
pub fn explain(
    context: &Context,
    plan: &Plan,
    members: &BTreeMap<NodeName, Member>,
    demand: &Demand,
    seats: usize,
    free: usize,
    for_other_roles: usize,
) -> Shortage {
    let owners: HashMap<_, _> = (plan.clusters.iter())
        .flat_map(|(cluster, it)| it.members.keys().map(move |node| (node, cluster)))
        .chain(members.keys().map(|node| (node, context.name)))
        .collect();
    let mut holds_some = false;
    let mut usable = 0;
    let mut busy = BTreeMap::<String, usize>::new();
    let mut unfit = BTreeMap::<String, usize>::new();
    for (name, node) in context.world.nodes {
        let reason = match (owners.get(name), near_miss(demand, node)) {
            (Some(&owner), _) if owner == context.name => {
                holds_some |= demand.fits(node);
                continue;
            }
            (None, Some(reason)) => {
                *unfit.entry(reason).or_default() += 1;
                continue;
            }
            _ if !demand.fits(node) => continue,
            _ if plan.orphans.contains_key(name) => "orphaned".to_owned(),
            (Some(owner), _) => held_by(context, owner),
            _ if plan.releasing.contains_key(name) => "being released".to_owned(),
            _ if plan.clusters[context.name].is_replaced(context.deployment, name) => {
                "replaced".to_owned()
            }
            _ => match obstacle(plan, name, node) {
                Some(obstacle) => obstacle.to_owned(),
                None => {
                    usable += 1;
                    continue;
                }
            },
        };
        *busy.entry(reason).or_default() += 1;
    }
    let wrong_version = usize::saturating_sub(usable, free + for_other_roles);
    let counts = [
        ("needed for another role".to_owned(), for_other_roles),
        ("on a Slurm version that the head cannot serve".to_owned(), wrong_version),
    ];
    let ruled_out = (counts.into_iter().chain(busy).chain(unfit))
        .filter(|(_, count)| *count > 0)
        .take(MOST_REASONS)
        .map(|(reason, count)| (count, agree(&reason, count)))
        .collect();
    Shortage::Machines { seats, are_more: holds_some, sku: demand.sku.cloned(), free, ruled_out }
}

/// A project's members must not learn the names of other projects' clusters.
fn held_by(context: &Context, owner: &Name) -> String {
    let project = context.deployment.project();
    match project.is_none() || context.world.intent.deployments[owner].project() == project {
        true => format!("in {owner}"),
        false => "in another project".to_owned(),
    }
}

/// The one thing that keeps a machine, as it is now, from matching.
fn near_miss(demand: &Demand, node: &Node) -> Option<String> {
    let is_of_sku = |it: &Match| it.fits(node.hardware(), &node.labels);
    if let Some(misfit) = demand.misfit(node).filter(|_| demand.requires.is_none_or(is_of_sku)) {
        return Some(misfit.to_owned());
    }
    let requires = demand.requires.filter(|it| it.is_same_family(&node.observed))?;
    let [only] = requires.mismatches(&node.observed, &node.labels).try_into().ok()?;
    Some(only)
}

fn agree(reason: &str, count: usize) -> String {
    match reason.split_once(' ') {
        Some(("has", rest)) if count > 1 => format!("have {rest}"),
        Some(("lacks", rest)) if count > 1 => format!("lack {rest}"),
        _ => reason.to_owned(),
    }
}
