//! NVIDIA's devices on the PCI bus, which show with or without a driver.

use std::{fs, path::Path};

use muster_proto::v1::PciGpu;

use super::sysfs;

pub const DEVICES: &str = "sys/bus/pci/devices";
const NVIDIA: u32 = 0x10de;
const VGA_CONTROLLER: u32 = 0x0300;
const THREE_D_CONTROLLER: u32 = 0x0302;
const OTHER_BRIDGE: u32 = 0x0680;
/// Drivers that hold a device for a virtual machine.
const PASSTHROUGH_DRIVERS: [&str; 2] = ["vfio-pci", "pci-stub"];

/// The GPUs in bus order, and the number of NVSwitches.
pub fn probe(root: &Path) -> (Vec<PciGpu>, u32) {
    let (mut gpus, mut nvswitches) = (Vec::new(), 0);
    for bus_id in sysfs::entries(root.join(DEVICES)) {
        let path = root.join(DEVICES).join(&bus_id);
        if sysfs::hex(path.join("vendor")) != Some(NVIDIA)
            || path.join("physfn").exists()
            || driver(root, &bus_id).is_some_and(|name| PASSTHROUGH_DRIVERS.contains(&&*name))
        {
            continue;
        }
        match sysfs::hex(path.join("class")).map(|class| class >> 8) {
            Some(VGA_CONTROLLER | THREE_D_CONTROLLER) => gpus.push(gpu(&path, bus_id)),
            Some(OTHER_BRIDGE) => nvswitches += 1,
            _ => {}
        }
    }
    (gpus, nvswitches)
}

fn gpu(path: &Path, bus_id: String) -> PciGpu {
    // A device that does not answer reads as all ones.
    let lanes = |file| sysfs::number(path.join(file)).filter(|&lanes| lanes <= 32).unwrap_or(0);
    let local_cpus = sysfs::cpu_list(path.join("local_cpulist"))
        .or_else(|| sysfs::cpu_mask(path.join("local_cpus")));
    PciGpu {
        bus_id,
        vendor_id: NVIDIA,
        device_id: sysfs::hex(path.join("device")).unwrap_or(0),
        local_cpus: local_cpus.unwrap_or_default(),
        link_width: lanes("current_link_width"),
        max_link_width: lanes("max_link_width"),
    }
}

/// The kernel driver that holds a device.
pub fn driver(root: &Path, bus_id: &str) -> Option<String> {
    let link = fs::read_link(root.join(DEVICES).join(bus_id).join("driver")).ok()?;
    Some(link.file_name()?.to_str()?.to_owned())
}
