//! A project's quotas. A machine counts against every SKU that it matches, whatever it was chosen
//! as, until it has left its cluster or a spare has taken its place for a fault.

use std::collections::{BTreeMap, HashSet};

use muster_model::{
    inventory::Node,
    names::{Name, NodeName},
    reasons::Shortage,
    resources::Match,
};

use super::matching;
use crate::{Context, Member, Plan, World};

/// A machine's cluster and its own name.
type InCluster<'a> = (&'a Name, &'a NodeName);

/// How many machines of a SKU the project's clusters hold, leaving and released ones too.
pub fn machines_held(world: World, plan: &Plan, project: &Name, sku: &Name) -> usize {
    let Some(sku) = world.intent.resources.skus.get(&**sku) else { return 0 };
    let held = members_of(world, plan, project).chain(still_held(world, plan, project));
    count(world, plan, &sku.requires, held)
}

/// The released machines that say they have not left yet, which a user's process can bring about.
/// One that is offline is left out, or a dead machine could never be replaced.
fn still_held<'a>(
    world: World<'a>,
    plan: &'a Plan,
    project: &'a Name,
) -> impl Iterator<Item = InCluster<'a>> {
    (plan.releasing.iter())
        .filter(move |(_, release)| release.project.as_ref() == Some(project))
        .filter(move |(name, release)| {
            let held = world.nodes.get(*name).and_then(Node::held);
            held.is_some_and(|held| release.covers(held))
        })
        .map(|(name, release)| (&release.cluster, name))
}

fn members_of<'a>(
    world: World<'a>,
    plan: &'a Plan,
    project: &'a Name,
) -> impl Iterator<Item = InCluster<'a>> {
    (world.intent.deployments.iter())
        .filter(move |(_, deployment)| deployment.project() == Some(project))
        .filter_map(|(name, _)| plan.clusters.get_key_value(name))
        .flat_map(|(name, cluster)| cluster.members.keys().map(move |node| (name, node)))
}

fn count<'a>(
    world: World,
    plan: &Plan,
    sku: &Match,
    held: impl Iterator<Item = InCluster<'a>>,
) -> usize {
    let charged = held.filter(|(cluster, name)| {
        !plan.clusters.get(*cluster).is_some_and(|cluster| cluster.is_swapped(name))
    });
    let names = HashSet::<_>::from_iter(charged.map(|(_, name)| name)).into_iter();
    names.filter_map(|name| world.nodes.get(name)).filter(|node| matches(sku, node)).count()
}

fn matches(sku: &Match, node: &Node) -> bool {
    sku.fits(node.hardware(), &node.labels)
}

/// The plan once the replaced machines have left, and so made room for their successors.
pub(crate) fn without_replaced(world: World, plan: &Plan) -> Plan {
    let mut plan = plan.clone();
    for (name, cluster) in &mut plan.clusters {
        let Some(deployment) = world.intent.deployments.get(name) else { continue };
        let replaced = &deployment.replacing | &cluster.evicted;
        cluster.members.retain(|node, _| !replaced.contains(node));
        for (node, release) in &mut plan.releasing {
            release.project.take_if(|_| replaced.contains(node));
        }
    }
    plan
}

/// What a cluster's project may still take.
#[derive(Clone)]
pub(crate) struct Allowance<'a>(Vec<Quota<'a>>);

#[derive(Clone)]
struct Quota<'a> {
    sku: &'a Name,
    requires: &'a Match,
    most: u32,
    left: usize,
    /// How many of the counted machines are released, and have not left yet.
    released: usize,
}

/// A demand's empty seats, and the candidates that fit it, best first.
type Wants = [(usize, Vec<usize>)];

impl<'a> Allowance<'a> {
    /// With `members` as this cluster's.
    pub fn of(context: &Context<'a>, plan: &Plan, members: &BTreeMap<NodeName, Member>) -> Self {
        let (world, resources) = (context.world, &context.world.intent.resources);
        let Some(project) = context.deployment.project() else { return Self(Vec::new()) };
        let quotas = resources.projects.get(&**project).into_iter().flat_map(|own| &own.quotas);
        let quotas = quotas.filter_map(|(sku, &most)| {
            let requires = &resources.skus.get(&**sku)?.requires;
            let others = members_of(world, plan, project).filter(|(name, _)| *name != context.name);
            let members = others.chain(members.keys().map(|name| (context.name, name)));
            let held =
                count(world, plan, requires, members.chain(still_held(world, plan, project)));
            let released = count(world, plan, requires, still_held(world, plan, project));
            let left = (most as usize).saturating_sub(held);
            Some(Quota { sku, requires, most, left, released })
        });
        Self(quotas.collect())
    }

    /// The SKUs with a quota that a machine counts against.
    pub fn skus_of(&self, node: &Node) -> Vec<&'a Name> {
        let quotas = self.0.iter().filter(|quota| matches(quota.requires, node));
        quotas.map(|quota| quota.sku).collect()
    }

    /// The quota that has no room for a machine.
    fn spent_for(&self, node: &Node) -> Option<&Quota<'a>> {
        self.0.iter().find(|quota| quota.left == 0 && matches(quota.requires, node))
    }

    pub fn admits(&self, node: &Node) -> bool {
        self.spent_for(node).is_none()
    }

    /// Counts a machine, if there is room for it.
    pub fn take(&mut self, node: &Node) -> bool {
        let has_room = self.admits(node);
        for quota in self.0.iter_mut().filter(|quota| has_room && matches(quota.requires, node)) {
            quota.left -= 1;
        }
        has_room
    }

    /// Fills every seat within the quotas, or says which one stands in the way. A candidate is
    /// `None` if it is counted already. The demands that name a SKU are served first, since the
    /// others can do with other machines.
    pub fn assign(
        &self,
        wants: &Wants,
        names_sku: &[bool],
        candidates: &[Option<&Node>],
    ) -> Result<Vec<Option<usize>>, Shortage> {
        let seats: usize = wants.iter().map(|(seats, _)| seats).sum();
        let mut wants = wants.to_vec();
        let mut why = None;
        loop {
            let owners = matching::assign(&wants, candidates.len());
            let mut chosen: Vec<_> = (owners.iter().enumerate())
                .filter_map(|(at, owner)| Some((!names_sku[(*owner)?], at)))
                .collect();
            if chosen.len() < seats {
                return Err(why.expect("without quotas, every seat is filled"));
            }
            chosen.sort();
            let mut left = self.clone();
            let mut is_kept = vec![false; candidates.len()];
            let mut refused = None;
            for (_, at) in chosen {
                is_kept[at] = candidates[at].is_none_or(|node| left.take(node));
                refused = refused.or(candidates[at].filter(|_| !is_kept[at]));
            }
            let Some(quota) = refused.and_then(|node| left.spent_for(node)) else {
                return Ok(owners);
            };
            why = Some(Shortage::OverQuota {
                most: quota.most,
                sku: quota.sku.clone(),
                being_released: quota.released,
            });
            // Each round strikes out at least the refused machine.
            for (_, fitting) in &mut wants {
                fitting.retain(|&at| {
                    is_kept[at] || candidates[at].is_none_or(|node| left.admits(node))
                });
            }
        }
    }
}
