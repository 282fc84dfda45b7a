//! How trouble is put right, and the end of a history, where every cluster must settle.

use muster_model::{cluster_state::ClusterState, names::NodeName};

use super::{CLUSTERS, History};
use crate::{
    machine::{Machine, Power},
    set_fault,
    site::Site,
    slurm::Drainer,
};

impl History {
    /// With every cause of trouble gone and every orphan decided on, no cluster is stuck.
    pub(super) fn finish(&mut self) {
        let site = &mut self.site;
        mend(site);
        mend_machines(site);
        reconnect(site);
        for slurm in site.slurms.values_mut() {
            slurm.jobs.clear();
            slurm.reservations.clear();
        }
        for node in site.names() {
            set_fault(site, &node, None);
            site.bench(&node).fails_tests = false;
            site.bench(&node).fails_pairs = false;
            resume(site, &node);
        }
        site.round();
        site.round();
        for node in site.names() {
            site.adopt(&node).ok();
            site.catch_up(&node);
        }
        release_orphans(site);
        for cluster in CLUSTERS {
            // The quota refuses some, and a cluster that is being deleted all.
            (0..20).find(|_| self.change(cluster, false));
        }

        let site = &mut self.site;
        let is_settled = |site: &Site| {
            let is_over = |state| [ClusterState::Ready, ClusterState::Waiting].contains(&state);
            site.plan.releasing.is_empty()
                && site.plan.orphans.is_empty()
                && site.outlook.clusters.values().all(|cluster| is_over(cluster.state))
        };
        for round in 0.. {
            assert!(round < 100, "it never settles: {:?} {:?}", site.outlook, site.plan.releasing);
            site.now = site.now.plus_seconds(if round % 10 == 9 { 3600 } else { 2 });
            site.names().iter().for_each(|node| resume(site, node));
            release_orphans(site);
            site.carry_out_orders();
            mend_machines(site);
            site.round();
            if is_settled(site) {
                break;
            }
        }
        for (name, _) in
            site.outlook.clusters.iter().filter(|(_, it)| it.state == ClusterState::Ready)
        {
            assert!(
                site.plan.clusters[name].orders.drains.is_empty(),
                "{name} is ready, and drained"
            );
            *self.tally.entry("ready clusters").or_default() += 1;
        }
    }
}

/// As `muster cluster release --force` does.
fn release_orphans(site: &mut Site) {
    for id in Vec::from_iter(site.plan.orphans.values().map(|held| held.id.clone())) {
        let mut clusters = site.plan.clusters.iter();
        if let Some((name, _)) = clusters.find(|(_, it)| it.id == id && site.plan.is_ahead(it)) {
            let name = name.clone();
            site.intent.delete_cluster(&name, site.now, true).unwrap();
            site.plan.clusters.get_mut(&name).unwrap().disband();
        }
        site.plan.release_orphans(&id, true, site.now);
    }
}

/// Mends every machine, and cycles those that Muster has given up on, as an admin would.
fn mend_machines(site: &mut Site) {
    for node in Vec::from_iter(site.machines.keys().cloned()) {
        let Machine { power, firmware, .. } = site.machines[&node];
        site.machines.insert(node.clone(), Machine { power, firmware, ..Machine::default() });
        // One that lost power after its reboot stays `releasing` until a cluster needs it.
        let is_unneeded =
            site.plan.releasing.contains_key(&node) && !site.outlook.reboots.contains_key(&node);
        // One that went to its disk by itself is only reported.
        let has_strayed = power == Power::OwnSystem && !site.plan.boots.is_under_way(&node);
        if (site.plan.boots.has_failed(&node) || is_unneeded || has_strayed) && power != Power::Up {
            site.cycle(&node);
        }
        site.boot(&node);
        site.accept(&node);
    }
}

pub(super) fn reconnect(site: &mut Site) {
    for node in site.names() {
        if !site.agents[&node].is_connected {
            site.set_connected(&node, true);
        }
    }
}

pub(super) fn mend(site: &mut Site) {
    site.agents.values_mut().for_each(|agent| agent.cannot_apply = false);
    site.slurms.values_mut().for_each(|slurm| slurm.answers = true);
}

/// With `scontrol` and with `muster node resume`. The head then puts back any drain of Muster's.
pub(super) fn resume(site: &mut Site, node: &NodeName) {
    for slurm in site.slurms.values_mut() {
        if let Some(by @ Drainer::Person(_)) = slurm.drains.get_mut(node) {
            *by = Drainer::Muster;
        }
    }
    site.nodes.get_mut(node).unwrap().drained_by_admin = None;
    site.oracle.drained_by_person.remove(node);
    // Two nodes under repair cannot be each other's partner.
    let upkeep = &site.plan.upkeep;
    let is_undecided = upkeep.runs.get(node).is_some_and(|run| run.undecided_since.is_some());
    if is_undecided || upkeep.repairs.get(node).is_some_and(|repair| repair.needs_service()) {
        site.nodes.get_mut(node).unwrap().faults_cleared_at = site.stamp().at;
    }
    // A cluster may have no other machine for its head.
    for (name, deployment) in &mut site.intent.deployments {
        let is_out = site.plan.clusters.get(name).is_some_and(|it| !it.members.contains_key(node));
        if is_out && site.oracle.fenced.contains(&(deployment.id.clone(), node.clone())) {
            std::sync::Arc::make_mut(deployment).replacing.remove(node);
        }
    }
}
