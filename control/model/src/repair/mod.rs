//! Which faults need a repair, and what is remembered of them.

mod history;
mod reliability;

pub use self::{
    history::{Entry, EntryKind, Outage, ServiceRecord, TestResult},
    reliability::Reliability,
};
pub use crate::diagnostics::{Answers, ResetReport, TestOutcome, TestReport, Verdict};
use crate::{
    conditions::{Check, Condition, Severity, xid},
    hardware::Hardware,
    inventory::Node,
};

/// A fault that does not pass by itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Breakage {
    pub cause: String,
    /// Bus ids. Empty if it is not about certain GPUs.
    pub gpus: Vec<String>,
    pub mended_by: Cure,
}

/// The least that may help.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cure {
    Reset,
    Reboot,
    Service,
}

/// What is wrong with a node's hardware. A full disk or a site's check is none: the check that found
/// it is its test.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ailment {
    Slowdown,
    Port,
    /// Only this has a rung. The others mostly come from the cooling, the power or a switch.
    Breakage,
}

impl Condition {
    pub fn ailment(&self) -> Option<Ailment> {
        match (self.severity, self.check) {
            _ if self.cure().is_some() => Some(Ailment::Breakage),
            (Severity::Fault, Check::Slowdown) => Some(Ailment::Slowdown),
            (Severity::Fault, Check::Infiniband | Check::Roce) => Some(Ailment::Port),
            _ => None,
        }
    }

    fn cure(&self) -> Option<Cure> {
        match (self.severity, self.reboot_mends, self.check) {
            (Severity::Warning, ..) => None,
            (Severity::Fault, true, check) if check.is_of_gpu() => Some(Cure::Reset),
            (_, true, _) => Some(Cure::Reboot),
            (Severity::Fault, false, Check::Xid | Check::Ecc) => Some(Cure::Service),
            _ => None,
        }
    }
}

impl Node {
    /// The worst that it has.
    pub fn ailment(&self) -> Option<Ailment> {
        let lost_gpu = self.gpus_off_the_bus().next().map(|_| Ailment::Breakage);
        self.conditions.iter().filter_map(Condition::ailment).chain(lost_gpu).max()
    }

    pub fn breakage(&self) -> Option<Breakage> {
        let found = self.conditions.iter().filter_map(|it| Some((it.cure()?, it.gpu.as_deref())));
        let found = found.chain(self.gpus_off_the_bus().map(|gpu| (Cure::Reboot, Some(gpu))));
        let (cures, gpus): (Vec<_>, Vec<_>) = found.unzip();
        let mended_by = cures.into_iter().max()?;
        let gpus: Option<std::collections::BTreeSet<_>> = gpus.into_iter().collect();
        let first = self.conditions.iter().find(|it| it.cure().is_some());
        Some(Breakage {
            cause: first.map(|it| it.message.clone()).or_else(|| self.fault())?,
            gpus: gpus.into_iter().flatten().map(str::to_owned).collect(),
            mended_by,
        })
    }

    fn gpus_off_the_bus(&self) -> impl Iterator<Item = &str> {
        let has_lost_one = self.drift.iter().any(|drift| drift.is_gpu_loss());
        let accepted = self.hardware().pci_gpus.iter().filter(move |_| has_lost_one);
        let is_gone = |bus_id: &&str| self.observed.pci_gpus.iter().all(|it| it.bus_id != *bus_id);
        accepted.map(|gpu| gpu.bus_id.as_str()).filter(is_gone)
    }

    /// The GPUs on which no job can go on, each with the reason.
    pub fn dead_gpus(&self) -> impl Iterator<Item = (&str, String)> {
        let by_xid = self.conditions.iter().filter_map(|found| {
            let is_dead = found.severity == Severity::Fault && xid::ends_compute(found.xid?.code);
            Some((found.gpu.as_deref().filter(|_| is_dead)?, found.message.clone()))
        });
        by_xid.chain(self.gpus_off_the_bus().map(|gpu| (gpu, format!("GPU {gpu} is gone"))))
    }

    /// The serial of the card that is, or last was, in a slot.
    pub fn card_at(&self, bus_id: &str) -> Option<&str> {
        // A member who is root could name the cards of another project's machines.
        let reported = [Some(&self.observed), self.before_loss.as_ref()]
            .map(|it| it.filter(|_| self.rooted.is_none()));
        let known = reported.into_iter().chain([self.accepted.as_ref()]);
        let mut cards = known.flatten().flat_map(|hardware| hardware.cards());
        cards.find(|(slot, _)| *slot == bus_id).map(|(_, serial)| serial)
    }
}

impl Hardware {
    /// Each GPU's bus id and serial. One that has no serial goes by its UUID.
    pub fn cards(&self) -> impl Iterator<Item = (&str, &str)> {
        self.gpus.iter().zip(&self.gpu_ids).map(|(gpu, ids)| {
            (gpu.bus_id.as_str(), if ids.serial.is_empty() { &*ids.uuid } else { &*ids.serial })
        })
    }
}
