//! Checks that turn what was measured into conditions. What to do about one is the planner's choice.

mod bursts;
pub mod disks;
pub mod flaps;
pub mod gpus;
pub mod kernel_log;
pub mod memory;
pub mod mounts;
pub mod nvlinks;
pub mod nvme;
pub mod pcie;
pub mod peer_to_peer;
pub mod ports;
pub mod refused_modules;
pub mod scripts;
pub mod xid;

use muster_proto::v1::{
    Condition, GpuId,
    condition::{Check, Severity},
};

/// A message becomes a drain reason, which people read on one line.
const MAX_MESSAGE_CHARS: usize = 240;

pub fn one_line(message: &str) -> String {
    let words: Vec<_> = message
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect();
    words.join(" ").chars().take(MAX_MESSAGE_CHARS).collect()
}

fn condition(severity: Severity, check: Check, message: &str) -> Condition {
    Condition {
        severity: severity.into(),
        kind: check.into(),
        message: one_line(message),
        ..Condition::default()
    }
}

pub fn warning(check: Check, message: impl AsRef<str>) -> Condition {
    condition(Severity::Warning, check, message.as_ref())
}

pub fn not_ready(check: Check, message: impl AsRef<str>) -> Condition {
    condition(Severity::NotReady, check, message.as_ref())
}

pub fn fault(check: Check, message: impl AsRef<str>) -> Condition {
    condition(Severity::Fault, check, message.as_ref())
}

pub fn fixed_by_reboot(condition: Condition) -> Condition {
    Condition { reboot_mends: true, ..condition }
}

pub fn about(gpu: &GpuId, condition: Condition) -> Condition {
    Condition { gpu: Some(gpu.clone()), ..condition }
}
