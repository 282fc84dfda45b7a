//! The control plane on loopback, with no Slurm.

mod disks;
mod facts;
mod files;
mod gitops;
mod hooks;
mod identity;
mod members;
mod people;
mod profiles;
mod projects;
mod refusals;
mod slurm_releases;
mod tenants;
mod tokens;
mod tpm;
mod wire;

use muster_lab::{control::ControlPlane, machines::Machine};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

/// A control plane with the shipped examples applied.
fn with_examples() -> ControlPlane {
    let control = ControlPlane::start();
    control.muster(&format!("apply -f {EXAMPLES}"));
    control
}

/// Connects `heads` small machines and `l40s` GPU machines.
fn fleet(control: &ControlPlane, heads: usize, l40s: usize) -> wire::Fleet {
    let heads = (1..=heads).map(|number| (format!("vm{number}"), Machine::head()));
    let workers = (1..=l40s).map(|number| (format!("g{number}"), Machine::icelake_l40s()));
    wire::Fleet::connect(control, heads.chain(workers))
}
