//! The tenant network and the cluster's storage: what must be in place before Slurm starts.

mod disks;
mod erase;
mod host_keys;
mod mounts;
mod network;
mod report;
mod storage;

use anyhow::Result;

pub use self::{
    mounts::Mounts,
    network::NETWORK,
    report::report_disks,
    storage::{STORAGE, leave_storage},
};

/// Returns what the command printed.
fn run(argv: &[&str]) -> Result<String> {
    super::programs::run(argv[0], &argv[1..], "")
}
