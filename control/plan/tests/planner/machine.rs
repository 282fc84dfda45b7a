//! Diskless machines and their BMCs in miniature, and the executor that carries out the planner's
//! orders for them.

use std::sync::Arc;

use muster_model::{
    boot::{Booted, GpuDriver, ImageContents, ImageRef},
    hardware::Hardware,
    names::NodeName,
    units::Mebibytes,
};
use muster_plan::{
    Acceptance, NoRestart, PowerOrder, PowerOutcome, RebootPurpose, Rung, Stage, acceptance,
    image_for,
};

use crate::{
    agent::Agent,
    site::{Relapse, Site, name},
};

pub const FIRST_IMAGE: &str = "old:1";
pub const DRIVERLESS_IMAGE: &str = "driverless:1";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Power {
    #[default]
    Off,
    Booting,
    Up,
    /// It has started the system on its disk, which runs no agent.
    OwnSystem,
}

#[derive(Default)]
pub struct Machine {
    pub power: Power,
    /// It hangs in iPXE.
    pub cannot_boot: bool,
    pub bmc_fails: bool,
    /// It gets a ticket only for a boot that Muster ordered.
    pub lacks_tpm: bool,
    /// It will come up with one GPU fewer.
    pub loses_a_gpu: bool,
    pub firmware: Firmware,
}

#[derive(Clone, Copy, Default)]
pub struct Firmware {
    /// Its disk holds a system, and comes first in the boot order.
    pub has_own_system: bool,
    pub override_lasts_once: bool,
    pub is_overridden: bool,
    /// Since the last boot, which excuses a reboot without an override.
    pub has_refused_override: bool,
}

impl Firmware {
    /// As a Lenovo comes from the factory.
    pub fn forgetful() -> Self {
        Self { has_own_system: true, override_lasts_once: true, ..Self::default() }
    }

    pub fn would_start_own_system(self) -> bool {
        self.has_own_system && !self.is_overridden
    }

    fn start(&mut self) -> Power {
        let power = if self.would_start_own_system() { Power::OwnSystem } else { Power::Booting };
        self.is_overridden &= !self.override_lasts_once;
        self.has_refused_override = false;
        power
    }
}

impl Site {
    pub fn provision(&mut self) {
        let network = format!(
            "{{ kind: Network, name: boot, provisioning: {{ interface: eno1, address: 10.0.0.1/24, \
             range: [10.0.0.9, 10.0.0.99], image: '{FIRST_IMAGE}', boot_timeout_seconds: 100, boot_attempts: 2 }} }}"
        );
        self.apply(&[&network]).unwrap();
        for (image, slurm) in [(FIRST_IMAGE, "24.11"), ("new:1", "24.11"), ("next:1", "25.05")] {
            let contents = ImageContents { slurm: slurm.parse().ok(), ..ImageContents::default() };
            self.boot.images.insert(name(image), contents);
        }
        let driverless =
            ImageContents { slurm: None, gpu_driver: GpuDriver::Absent, proves_tpm: true };
        self.boot.images.insert(name(DRIVERLESS_IMAGE), driverless);
    }

    /// Gives it a BMC and a rack. It is off unless it is a node already.
    pub fn declare(&mut self, node: &str) {
        let number = self.machines.len() + 1;
        let bmc = format!("{{ address: 10.1.0.{number}, user: u, password_secret: s }}");
        self.apply(&[&format!("{{ kind: Machine, name: {node}, rack: r{number}, bmc: {bmc} }}")])
            .unwrap();
        let power = if self.nodes.contains_key(&name(node)) { Power::Up } else { Power::Off };
        self.machines.insert(name(node), Machine { power, ..Machine::default() });
    }

    pub fn make_diskless(&mut self, node: &NodeName) {
        self.declare(node);
        self.note_boot(node, name(FIRST_IMAGE));
    }

    fn note_boot(&mut self, node: &NodeName, image: ImageRef) {
        let at = self.stamp().at;
        let node = self.nodes.get_mut(node).unwrap();
        node.is_reimaged |= node.booted.as_ref().is_some_and(|last| last.image != image);
        node.booted = Some(Booted { mac: name("52:54:00:00:00:01"), image, at });
        node.boot_id = at.0.to_string();
    }

    /// Whatever ran on the machine ends, and it forgets all.
    pub fn go_down(&mut self, node: &NodeName, power: Power) {
        let machine = self.machines.get_mut(node).unwrap();
        machine.power = if power == Power::Booting { machine.firmware.start() } else { power };
        let bench = self.benches.entry(node.clone()).or_default();
        (bench.orders, bench.answers) = Default::default();
        let Some(agent) = self.agents.get_mut(node) else { return };
        let held = std::mem::take(agent).accepted;
        if let Some(slurm) = held.and_then(|config| self.slurms.get_mut(&config.id)) {
            slurm.jobs.retain(|job| ![&job.node, &job.client].contains(&&Some(node.clone())));
        }
        self.set_connected(node, false);
    }

    /// Through the BMC, into a network boot.
    pub fn cycle(&mut self, node: &NodeName) {
        self.plan.boots.note_switching(node, self.now);
        self.plan.boots.note_switched(node);
        self.machines.get_mut(node).unwrap().firmware.is_overridden = true;
        self.go_down(node, Power::Booting);
    }

    /// With the reboots that only waited for their override. Returns how many machines it took down.
    pub fn carry_out_orders(&mut self) -> usize {
        let taken_down = self.run_executor();
        let is_waiting = self.outlook.reboots.values().any(|reboot| reboot.awaits_override);
        if !is_waiting {
            return taken_down;
        }
        self.replan();
        taken_down + self.send_reboots()
    }

    /// One turn of the executor. Returns how many machines it took down.
    pub fn run_executor(&mut self) -> usize {
        self.replan();
        let mut taken_down = self.send_reboots();
        for (node, order) in self.plan.boots.take_orders() {
            taken_down += usize::from(self.ask_bmc(&node, order));
        }
        taken_down
    }

    fn send_reboots(&mut self) -> usize {
        let reboots: Vec<_> = match self.relapse {
            Some(Relapse::OverrideLasts) => self.outlook.reboots.iter().collect(),
            _ => self.outlook.due_reboots().collect(),
        };
        let meant = reboots.into_iter().filter(|(node, reboot)| {
            self.machines.contains_key(*node)
                && self.agents[*node].is_connected
                && self.nodes[*node].boot_id == reboot.boot_id
        });
        let meant: Vec<_> = meant.map(|(node, _)| node.clone()).collect();
        for node in &meant {
            self.check_power_cut(node, "a reboot");
            self.check_override(node);
            if self.outlook.reboots[node].purpose == RebootPurpose::Repair {
                self.undergo(node, Rung::Reboot);
            }
            self.go_down(node, Power::Booting);
        }
        meant.len()
    }

    /// Returns whether the machine went down.
    fn ask_bmc(&mut self, node: &NodeName, order: PowerOrder) -> bool {
        const SILENT: &str = "the BMC does not answer";
        let machine = self.machines.get_mut(node).unwrap();
        let boots = &mut self.plan.boots;
        match order {
            PowerOrder::RenewOverride => {
                machine.firmware.is_overridden |= !machine.bmc_fails;
                machine.firmware.has_refused_override = machine.bmc_fails;
                boots.note_renewal(node, self.now);
                if machine.bmc_fails {
                    boots.note_warning(node, SILENT);
                }
            }
            PowerOrder::Cycle if machine.bmc_fails => boots.note_obstacle(node, SILENT),
            PowerOrder::CycleIfOn if machine.bmc_fails => {
                boots.note_no_restart(node, NoRestart::Failed(SILENT.to_owned()), self.now)
            }
            PowerOrder::CycleIfOn if machine.power == Power::Off => {
                boots.note_no_restart(node, NoRestart::IsOff, self.now)
            }
            PowerOrder::CycleToMend { .. } if machine.bmc_fails => {
                boots.note_failed_cycle(node, SILENT)
            }
            PowerOrder::CycleToMend { .. } => {
                self.check_power_cut(node, "a power cycle");
                self.undergo(node, Rung::PowerCycle);
                self.cycle(node);
                return true;
            }
            PowerOrder::On { .. } if machine.bmc_fails => {
                boots.note_power_on(node, PowerOutcome::Failed(SILENT.to_owned()), self.now);
            }
            PowerOrder::On { .. } if machine.power != Power::Off => {
                boots.note_power_on(node, PowerOutcome::WasOn, self.now);
            }
            PowerOrder::On { .. } | PowerOrder::Cycle | PowerOrder::CycleIfOn => {
                self.check_power_cut(node, "a power cycle");
                self.cycle(node);
                if matches!(order, PowerOrder::On { .. }) {
                    self.plan.boots.note_power_on(node, PowerOutcome::Started, self.now);
                }
                return true;
            }
        }
        false
    }

    /// A machine that is booting gets as far as it can.
    pub fn boot(&mut self, node: &NodeName) {
        let Some(machine) =
            self.machines.get_mut(node).filter(|machine| machine.power == Power::Booting)
        else {
            return;
        };
        self.plan.boots.note_arrival(node, self.now);
        self.plan.boots.note_stage(node, Stage::Ipxe);
        if machine.cannot_boot {
            return;
        }
        if machine.lacks_tpm && !self.plan.boots.expects(node) {
            return self.refuse_ticket(node);
        }
        machine.power = Power::Up;
        let loses_a_gpu = std::mem::take(&mut machine.loses_a_gpu);
        let image = image_for(self.world(), &self.plan, &self.outlook, node).cloned();
        let image = image.unwrap_or_else(|| name(FIRST_IMAGE));
        let mut hardware = Hardware::clone(&self.nodes[node].observed);
        assert!(
            hardware.gpus.is_empty() || image != name(DRIVERLESS_IMAGE),
            "{node} boots an image that cannot drive its GPUs"
        );
        hardware.root_filesystem = Mebibytes(if image == name(FIRST_IMAGE) { 0 } else { 900 });
        if loses_a_gpu && hardware.gpus.len() > 1 {
            hardware.gpus.pop();
        }
        self.note_boot(node, image);
        self.plan.boots.note_stage(node, Stage::Enrolled);
        self.agents.insert(node.clone(), Agent::default());
        self.set_connected(node, true);
        self.observe(node, hardware);
    }

    /// To the machine, or to a stranger with its MAC.
    pub fn refuse_ticket(&mut self, node: &NodeName) {
        self.plan.boots.note_arrival(node, self.now);
        self.plan.boots.note_stage(node, Stage::Ipxe);
        self.plan.boots.note_unordered(node, "Muster did not order this boot", self.now);
    }

    pub fn boot_all(&mut self) {
        self.names().iter().for_each(|node| self.boot(node));
    }

    fn observe(&mut self, name: &NodeName, hardware: Hardware) {
        let node = self.nodes.get_mut(name).unwrap();
        node.observed = Arc::new(hardware);
        node.drift = node.hardware().differences(&node.observed);
        if let Some(Acceptance::First | Acceptance::NewImage) = acceptance(&self.plan, name, node) {
            assert!(
                node.observed.gpus.len() >= node.hardware().gpus.len(),
                "rule 6: the loss of a GPU of {name} is accepted"
            );
            self.accept(name);
        }
    }

    pub fn accept(&mut self, name: &NodeName) {
        let node = self.nodes.get_mut(name).unwrap();
        node.accepted = Some(node.observed.clone());
        node.is_reimaged = false;
        node.drift.clear();
    }
}
