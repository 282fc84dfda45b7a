//! Whether the GPUs on the bus are there for jobs: driver, device files, fabric, memory, NVLinks.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use muster_proto::v1::{Condition, Facts, GpuId, condition::Check};

use super::{about, fault, fixed_by_reboot, not_ready, nvlinks, refused_modules};
use crate::{
    nvml::{self, Failure, Remapping, Sample},
    probe::pci,
};

/// Numbers GPUs in bus order, as nvidia-smi does. A GPU keeps its number when another vanishes.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    pub fn learn(&mut self, facts: &Facts) {
        let on_bus = facts.pci_gpus.iter().map(|gpu| &gpu.bus_id);
        let in_nvml = facts.nvml.iter().flat_map(|nvml| &nvml.gpus).map(|gpu| &gpu.bus_id);
        self.0.extend(on_bus.chain(in_nvml).cloned());
    }

    pub fn of(&self, bus_id: &str) -> GpuId {
        let index = (0..).zip(&self.0).find(|(_, known)| *known == bus_id).map(|(index, _)| index);
        GpuId { bus_id: bus_id.to_owned(), index }
    }
}

#[derive(Default)]
pub struct Watch {
    names: Names,
    nvlinks: nvlinks::Watch,
    /// Each GPU's last answer, by UUID. One that is cut into MIG slices gives none.
    pub remappings: BTreeMap<String, Remapping>,
    refusals: refused_modules::Watch,
}

impl Watch {
    pub fn remembering(remappings: BTreeMap<String, Remapping>) -> Self {
        Self { remappings, ..Self::default() }
    }

    pub fn run(
        &mut self,
        root: &Path,
        facts: &Facts,
        answer: &Result<Sample, Failure>,
        uptime: Duration,
    ) -> Vec<Condition> {
        self.names.learn(facts);
        let sample = match answer {
            Ok(sample) => sample,
            Err(failure) => {
                return no_answer(root, facts, failure, &mut self.refusals).into_iter().collect();
            }
        };
        let mut conditions = self.absent(facts, sample);

        let mut files = sample
            .facts
            .gpus
            .iter()
            .flat_map(|gpu| nvml::device_files(gpu).map(move |file| (gpu, file)));
        if let Some((gpu, file)) = files.find(|(_, file)| !root.join(file).exists()) {
            let missing =
                not_ready(Check::DeviceFiles, format!("/{} does not exist", file.display()));
            conditions.push(about(&self.names.of(&gpu.bus_id), missing));
        }

        let board = nvlinks::Board::of(facts, sample);
        for (gpu, state) in sample.facts.gpus.iter().zip(&sample.states) {
            let name = self.names.of(&gpu.bus_id);
            let remapping = self.remappings.entry(gpu.uuid.clone()).or_default();
            *remapping = state.remapping.unwrap_or(*remapping);
            let memory = memory(&name, state.uncorrected_ecc_errors, *remapping);
            conditions.extend(memory.map(|found| about(&name, found)));
            match board.fabric(&name, &state.fabric) {
                // One line for all: it is the fabric manager that they wait for.
                Some(waiting) if conditions.contains(&waiting) => {}
                Some(condition) => conditions.push(condition),
                None => conditions.extend(self.nvlinks.run(&name, gpu, &board, uptime)),
            }
        }
        conditions
    }

    /// GPUs that are on the bus and that NVML cannot read.
    fn absent(&self, facts: &Facts, sample: &Sample) -> Vec<Condition> {
        let answers = |bus_id: &str| sample.facts.gpus.iter().any(|gpu| gpu.bus_id == bus_id);
        let absent: Vec<_> = facts.pci_gpus.iter().filter(|gpu| !answers(&gpu.bus_id)).collect();
        let cause = sample.unreadable.first().map_or("the driver does not list it", String::as_str);
        let lost =
            |name: &str| fixed_by_reboot(fault(Check::Gpu, format!("{name} is lost: {cause}")));
        if absent.is_empty() {
            sample.unreadable.iter().take(1).map(|_| lost("a GPU")).collect()
        } else if sample.facts.gpus.is_empty() && sample.unreadable.is_empty() {
            vec![none_in_nvml(facts, "the driver took none; see the kernel log")]
        } else {
            let names = absent.iter().map(|gpu| self.names.of(&gpu.bus_id));
            names.map(|name| about(&name, lost(&name.to_string()))).collect()
        }
    }

    pub fn forget_lost_links(&mut self) {
        self.nvlinks = nvlinks::Watch::default();
    }
}

fn no_answer(
    root: &Path,
    facts: &Facts,
    failure: &Failure,
    refusals: &mut refused_modules::Watch,
) -> Option<Condition> {
    let cause = failure.to_string();
    match failure {
        Failure::Hang(_) => Some(fixed_by_reboot(fault(Check::Nvml, cause))),
        _ if facts.pci_gpus.is_empty() && facts.nvml.is_none() => None,
        Failure::NeedsReboot(_) => Some(fixed_by_reboot(none_in_nvml(facts, &cause))),
        _ => {
            let holder = facts.pci_gpus.iter().find_map(|gpu| pci::driver(root, &gpu.bus_id));
            // With no driver on the GPUs, the refused module is most likely theirs.
            let refusal = refusals.latest(root).filter(|_| holder.as_deref() != Some("nvidia"));
            let cause = match refusal {
                Some(refusal) => format!("{cause}; {}", refusal.cause()),
                None => cause,
            };
            Some(match holder.filter(|driver| driver != "nvidia") {
                Some(driver) => {
                    none_in_nvml(facts, &format!("{cause}, and {driver} holds the GPUs"))
                }
                None => none_in_nvml(facts, &cause),
            })
        }
    }
}

fn none_in_nvml(facts: &Facts, cause: &str) -> Condition {
    let count = facts.pci_gpus.len();
    let plural = if count == 1 { "" } else { "s" };
    not_ready(Check::Driver, format!("{count} GPU{plural} on PCI, none in NVML: {cause}"))
}

fn memory(name: &GpuId, uncorrected_errors: u64, remapping: Remapping) -> Option<Condition> {
    let failed = |trouble| fault(Check::Ecc, format!("{name} {trouble}"));
    if remapping.failed {
        Some(failed("could not remap a bad memory row; replace it"))
    } else if uncorrected_errors > 0 {
        Some(fixed_by_reboot(failed("had an uncorrectable ECC error; reset it")))
    } else {
        let pending = "has bad memory waiting to be remapped; reset it";
        remapping.pending.then(|| fixed_by_reboot(failed(pending)))
    }
}
