//! Network boot: the provisioning subnet, and which image each machine runs.

mod gpu_driver;
mod image;
mod network;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{machine::Mac, slurm_version::SlurmVersion, units::Timestamp};

pub use self::{
    gpu_driver::{DriverVersion, GpuDriver, GpuMisfit, GpuTool, KernelModules, NvidiaDriver},
    image::ImageRef,
    network::{BootSubnet, Dhcp, Network, Provisioning, Reenrollment},
};

/// The images that the server can boot.
pub type Images = BTreeMap<ImageRef, ImageContents>;

/// What decides whether a machine may be rebooted into an image.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImageContents {
    /// `None` for a release that Muster does not know.
    pub slurm: Option<SlurmVersion>,
    pub gpu_driver: GpuDriver,
    /// Its agent shows the machine's TPM.
    pub proves_tpm: bool,
}

/// What the server can boot machines with.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BootService {
    pub images: Images,
    /// Why dnsmasq or the HTTP service is not running.
    pub problem: Option<String>,
}

/// A diskless node's latest boot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Booted {
    /// The port that it booted from.
    pub mac: Mac,
    pub image: ImageRef,
    /// When its ticket was made.
    pub at: Timestamp,
}
