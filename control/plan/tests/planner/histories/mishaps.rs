//! What befalls machines, agents and the control plane in a history.

use std::sync::Arc;

use fastrand::Rng;
use muster_model::names::NodeName;
use muster_plan::{Boots, RepairStage, Rung};

use super::{
    History,
    recovery::{mend, reconnect},
};
use crate::{gpu_node, machine::Power, set_fault, site::Site};

impl History {
    pub(super) fn machine_event(&mut self, node: &NodeName) {
        let site = &mut self.site;
        let machine = site.machines.get_mut(node).unwrap();
        match self.rng.u32(..40) {
            choice @ 0..16 => {
                // After a single turn, anything may happen between an override and its reboot.
                let taken_down =
                    if choice < 8 { site.run_executor() } else { site.carry_out_orders() };
                self.count("reboots and power-ons", taken_down > 0);
            }
            16..27 => site.boot_all(),
            // A stranger boots with its MAC.
            27 if machine.power == Power::Off => site.refuse_ticket(node),
            27 => site.boot_all(),
            28..31 => site.now = site.now.plus_seconds(101),
            31..33 => site.go_down(node, Power::Off),
            33..35 => site.go_down(node, Power::Booting),
            35..37 => {
                machine.cannot_boot = true;
                site.go_down(node, Power::Booting);
            }
            37 => machine.bmc_fails = !machine.bmc_fails,
            38 => machine.loses_a_gpu = true,
            _ => {
                restart_server(site, &mut self.rng);
            }
        }
    }

    pub(super) fn mishap(&mut self, node: &NodeName) {
        let site = &mut self.site;
        match self.rng.u32(..40) {
            0..4 => site.set_connected(node, false),
            4..8 => {
                site.agents.get_mut(node).unwrap().restart();
                site.set_connected(node, true);
            }
            8..18 => reconnect(site),
            18..20 => {
                site.names().iter().for_each(|node| site.set_connected(node, self.rng.bool()))
            }
            20..23 => site.agents.get_mut(node).unwrap().cannot_apply = true,
            23..25 => site.slurm_at(node).into_iter().for_each(|(_, slurm)| slurm.answers = false),
            25..32 => mend(site),
            32 | 39 if node.starts_with('g') || self.rng.bool() => {
                let node = &crate::site::name(&format!("g{}", self.rng.u8(1..=4)));
                let rungs = [None, Some(Rung::Reset), Some(Rung::Reboot), Some(Rung::PowerCycle)];
                site.raise_xid(node, self.rng.usize(..2), 79, self.rng.choice(rungs).unwrap());
                site.bench(node).fails_tests = self.rng.u8(..4) == 0;
                let other = &crate::site::name(&format!("g{}", self.rng.u8(1..=6)));
                match self.rng.u8(..4) {
                    0 => site.bench(other).fails_pairs = true,
                    1 => {
                        site.bench(other).fails_tests = true;
                        site.bench(other).is_gpu_blamed = self.rng.bool();
                    }
                    _ => {}
                }
                site.slurms.values_mut().for_each(|slurm| slurm.has_gpu_jobs = true);
            }
            32..36 => {
                let check = self.rng.choice(["xid", "script", "slowdown", "infiniband"]);
                set_fault(site, node, check.filter(|_| self.rng.bool()));
            }
            // Whatever waits for its fault to pass.
            36..38 if !node.starts_with('g') => {
                let repairs = site.plan.upkeep.repairs.iter();
                let watched = repairs.filter(|(_, repair)| repair.stage == RepairStage::Watching);
                for node in Vec::from_iter(watched.map(|(node, _)| node.clone())) {
                    set_fault(site, &node, None);
                }
            }
            36..38 if node.starts_with('g') => {
                let machine = site.nodes.get_mut(node).unwrap();
                machine.observed = Arc::new(gpu_node(self.rng.u32(2..=4)));
                site.accept(node);
            }
            38 => self.restore(),
            _ => {}
        }
    }

    /// Until a backup is made, this is a new server.
    fn restore(&mut self) {
        if self.site.is_traced {
            println!("the store is restored");
        }
        let (site, (intent, plan, drains)) = (&mut self.site, self.backup.clone());
        site.intent = intent;
        site.plan = plan;
        site.reports.clear();
        for (name, node) in &mut site.nodes {
            node.drained_by_admin = drains.get(name).cloned().flatten();
        }
        // What only the lost store knew is lost with it.
        site.oracle.drained_by_person.clear();
        site.oracle.gpu_nodes_held = usize::MAX;
        let drained = site.plan.clusters.values().flat_map(|cluster| cluster.orders.drains.keys());
        site.oracle.asked = self.asked_then.clone();
        site.oracle.asked.extend(drained.map(|node| (node.clone(), site.tick)));
        site.now = site.now.plus_seconds(1);
        restart_server(site, &mut self.rng);
        self.count("restores", true);
    }
}

fn restart_server(site: &mut Site, rng: &mut Rng) {
    site.plan.boots = Boots::default();
    for node in site.names() {
        site.set_connected(&node, rng.bool());
        site.nodes.get_mut(&node).unwrap().may_reconnect_until = site.now.plus_seconds(30);
    }
}
