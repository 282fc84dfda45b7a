//! Simulated hardware, as a file tree that both the agent (`--root`) and the real slurmd
//! (`HWLOC_FSROOT`) read, with GPUs from the mock NVML.

mod facts;
mod gpus;
mod ports;
mod presets;
mod root;
mod tpm;
mod tree;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use gpus::GpuModel;
pub use mock_nvml;
use muster_proto::v1::Dmi;
pub use root::{Device, Root};
pub use tpm::{PluggedTpm, Tpm, TpmMaker};

#[derive(Clone, Debug)]
pub struct Machine {
    pub vendor: &'static str,
    pub product: &'static str,
    pub chip: Chip,
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub numa_nodes_per_socket: u32,
    /// MemTotal.
    pub memory_kib: u64,
    pub infiniband: Vec<Rate>,
    /// Ethernet ports that do RDMA, with the interfaces `rail0` and on.
    pub roce: Vec<Rate>,
    /// The PCI id of each AMD accelerator.
    pub amd_gpus: Vec<u16>,
    /// In bus order. UUIDs and serials are filled in from the host name.
    pub gpus: Vec<mock_nvml::Gpu>,
    /// The PCI bus of each NVSwitch. `Link::OFF_BUS` stands for those behind management ports.
    pub nvswitches: Vec<u8>,
    /// In place of the one that follows from the host name.
    pub dmi: Option<Dmi>,
}

#[derive(Clone, Copy, Debug)]
pub struct Chip {
    pub vendor: &'static str,
    pub family: u32,
    pub model: u32,
    pub stepping: u32,
    pub name: &'static str,
    /// Beyond those of every x86-64-v3 chip.
    pub flags: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub gbit: u32,
    pub name: &'static str,
}

impl Machine {
    pub fn cpu_count(&self) -> u32 {
        self.core_count() * self.threads_per_core
    }

    fn core_count(&self) -> u32 {
        self.sockets * self.cores_per_socket
    }

    fn numa_count(&self) -> u32 {
        self.sockets * self.numa_nodes_per_socket
    }

    /// Linux numbers the first thread of every core, then the second.
    fn threads(&self, cores: std::ops::Range<u32>) -> Vec<u32> {
        let offsets = (0..self.threads_per_core).map(|thread| thread * self.core_count());
        offsets.flat_map(|offset| cores.clone().map(move |core| core + offset)).collect()
    }

    fn nvswitches_on_bus(&self) -> impl Iterator<Item = &u8> {
        self.nvswitches.iter().filter(|bus| **bus != mock_nvml::Link::OFF_BUS)
    }

    pub fn numa_cpus(&self, node: u32) -> Vec<u32> {
        let cores = self.core_count() / self.numa_count();
        self.threads(node * cores..(node + 1) * cores)
    }
}

/// A number that is the same for one host and purpose, and differs between any two.
fn unique(hostname: &str, purpose: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (hostname, purpose).hash(&mut hasher);
    hasher.finish()
}

fn uuid(hostname: &str, purpose: impl Hash) -> String {
    let high = u128::from(unique(hostname, (&purpose, 0)));
    uuid_text((high << 64) | u128::from(unique(hostname, purpose)))
}

fn uuid_text(uuid: u128) -> String {
    let hex = format!("{uuid:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
