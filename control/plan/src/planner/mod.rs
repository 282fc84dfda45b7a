//! From intent and observations to the next plan. Planning twice changes nothing.

mod allocate;
mod auth_domain;
mod blueprint;
mod checks;
mod faults;
mod leftovers;
mod matching;
mod model;
mod outlook;
mod preview;
mod quota;
mod reimage;
mod rollout;
mod shortage;
mod site;
pub mod upkeep;
pub mod wake;

use std::collections::{BTreeMap, HashSet};

pub use self::{
    allocate::obstacle,
    blueprint::vocabulary,
    leftovers::{Data, Leftovers},
    model::*,
    outlook::{ClusterOutlook, ClusterState, Outlook},
    preview::{Preview, preview},
    quota::machines_held,
    site::{Site, SitePlan},
    upkeep::has_ordered_layout,
};
use crate::{
    boot::Images,
    intent::{Deployment, Intent},
    inventory::{Inventory, Report},
    names::{Name, NodeName},
    units::Timestamp,
};

/// All that a plan depends on, beside the previous one.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub intent: &'a Intent,
    pub nodes: &'a Inventory,
    /// From the heads that are connected, by cluster.
    pub reports: &'a BTreeMap<Name, Report>,
    pub images: &'a Images,
    pub now: Timestamp,
}

/// The world as one cluster sees it.
struct Context<'a> {
    world: World<'a>,
    name: &'a Name,
    deployment: &'a Deployment,
    /// Marks whatever this plan changes.
    stamp: u64,
}

impl<'a> Context<'a> {
    /// The head's report, if Slurm answered it.
    fn report(&self) -> Option<&'a Report> {
        self.world.reports.get(self.name).filter(|report| report.error.is_none())
    }
}

pub fn plan(world: World, previous: &Plan) -> (Plan, Outlook) {
    // What one step orders can call for more, as when a staged config brings in a node that the
    // change after it must drain. A plan is done when a step orders nothing new.
    const MOST_STEPS: usize = 8;
    let mut generation = previous.generation;
    let mut latest = step(world, previous);
    for _ in 1..MOST_STEPS {
        if latest.0.generation == generation {
            break;
        }
        generation = latest.0.generation;
        latest = step(world, &latest.0);
    }
    latest
}

fn step(world: World, previous: &Plan) -> (Plan, Outlook) {
    let stamp = previous.generation + 1;
    let mut contexts: Vec<_> = (world.intent.deployments.iter())
        .map(|(name, deployment)| Context { world, name, deployment, stamp })
        .collect();
    // A cluster comes after its auth domain's, even if one file made both.
    contexts.sort_by_key(|it| {
        (it.deployment.created, it.deployment.current().spec.auth_domain.is_some())
    });

    let mut plan = previous.clone();
    plan.clusters.retain(|name, _| world.intent.deployments.contains_key(name));
    plan.releasing.retain(|name, release| {
        let is_clean = |it: &crate::inventory::Progress| {
            it.generation >= release.generation && it.cluster_id.is_none()
        };
        world.nodes.get(name).is_some_and(|node| {
            node.must_reboot_after(release) || !node.progress.as_ref().is_some_and(is_clean)
        })
    });
    for context in &contexts {
        let cluster = plan.clusters.entry(context.name.clone()).or_default();
        cluster.id.clone_from(&context.deployment.id);
        rollout::hear_head(context, cluster);
    }

    let mut shortages = allocate::allocate(&contexts, &mut plan);
    let mut outlook = Outlook::default();
    for context in &contexts {
        site::settle(context, &mut plan);
        auth_domain::settle(context, &mut plan);
        let cluster = plan.clusters.get_mut(context.name).expect("inserted above");
        let mut seen = ClusterOutlook::default();
        seen.shortage = shortages.remove(context.name).unwrap_or_default();
        rollout::advance(context, cluster, &mut seen);
        for name in take_released(cluster) {
            let address = cluster.site.addresses.remove(&name);
            let release = Release {
                cluster: context.name.clone(),
                generation: stamp,
                at: world.now,
                address,
            };
            plan.releasing.insert(name, release);
            plan.generation = stamp;
        }
        plan.generation = plan.generation.max(cluster.generation);
        outlook.clusters.insert(context.name.clone(), seen);
    }
    plan.releasing.retain(|name, _| world.nodes.contains_key(name));
    (plan, outlook)
}

/// Takes out the leaving members that no issued blueprint names any more.
fn take_released(cluster: &mut ClusterPlan) -> Vec<NodeName> {
    if !cluster.members.values().any(|member| member.leaving) {
        return Vec::new();
    }
    let issued = cluster.staged.iter().chain(&cluster.live);
    let named: HashSet<_> = issued.flat_map(|it| it.blueprint.hosts()).map(|it| &it.0).collect();
    let gone = cluster.members.extract_if(.., |name, it| it.leaving && !named.contains(name));
    gone.map(|(name, _)| name).collect()
}
