//! What is wrong with a node, as its agent finds it.

pub mod xid;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::{hardware::Hardware, units::Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub severity: Severity,
    pub check: Check,
    /// For people. Nothing is decided by it.
    pub message: String,
    pub reboot_mends: bool,
    /// The bus id of the GPU, if it is about one. Agents of the first release do not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xid: Option<Xid>,
}

/// From the mildest to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Warning,
    NotReady,
    Fault,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    Acs,
    Clock,
    Containers,
    DeviceFiles,
    Disk,
    Driver,
    Ecc,
    Fabric,
    Gpu,
    GpuSettings,
    GpuVendor,
    Gpudirect,
    Infiniband,
    Leftovers,
    Memory,
    ModuleSignature,
    Mount,
    Nvlink,
    Nvme,
    Nvml,
    Pcie,
    Roce,
    Script,
    SelfDrain,
    Slowdown,
    Sudo,
    Xid,
    /// One that only a newer agent knows.
    #[serde(other)]
    Other,
}

/// An error that NVIDIA's driver reported for a GPU, or for an NVSwitch if the condition names no GPU.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Xid {
    pub code: u32,
    pub at: Timestamp,
}

impl Condition {
    pub fn new(severity: Severity, check: Check, message: impl Into<String>) -> Self {
        Self { severity, check, message: message.into(), reboot_mends: false, gpu: None, xid: None }
    }

    /// What holds a machine that is not accepted yet, if it would pass for a CPU node.
    pub fn of_unmanaged_gpus(hardware: &Hardware) -> Option<Self> {
        let gpus = hardware.only_unmanaged_gpus()?;
        let message = format!(
            "its GPUs ({gpus}) are not NVIDIA's and get no GRES; `muster node accept` makes it a \
             CPU node"
        );
        Some(Self::new(Severity::NotReady, Check::GpuVendor, message))
    }
}

impl Check {
    /// Whether its failure means a GPU that jobs cannot use.
    pub fn is_of_gpu(self) -> bool {
        use Check::*;
        matches!(self, DeviceFiles | Driver | Ecc | Fabric | Gpu | Nvlink | Nvml | Xid)
    }
}
