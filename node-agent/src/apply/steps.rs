//! The steps of a pass, in order. To make the agent do something more, add a `Step` to `STEPS`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bytes::Bytes;
use muster_proto::v1::Membership;

use super::{
    accounting, cluster_record, config, containers, fence, file_systems, gpu_settings, host,
    machine::Machine, mail, named_programs, network, restore, secrets::Secrets, set_aside::Catalog,
    slurm, slurm_prefix, slurmctld, spank, storage, upgrade,
};

pub type Blobs = HashMap<String, Bytes>;

pub struct Step {
    /// Stored with the files that the step writes, so it never changes.
    pub name: &'static str,
    /// It runs only with --manage-host.
    pub changes_host: bool,
    pub blocks: Blocks,
    /// Idempotent, and quick when there is nothing to do. An error says what the node waits for,
    /// and the pass goes on and is made again. Files that the step wrote with `Machine::write` in
    /// an earlier pass, but not in this one, are taken back once it succeeds.
    pub apply: fn(&mut Machine, &Membership, &Blobs) -> Result<()>,
    /// Undoes it when the node leaves its cluster, in reverse order, with the daemons stopped, the
    /// jobs ended and the step's files taken back. Also runs where `apply` never did anything.
    pub release: fn(&mut Machine) -> Result<()>,
}

/// What is neither started nor restarted while a step waits. Nothing is stopped for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Blocks {
    #[default]
    Nothing,
    Slurmd,
    SlurmdAndSlurmctld,
    /// The pass ends here.
    Everything,
}

const STEPS: &[Step] = &[
    host::NAMES,
    host::SLURM_USER,
    host::ACCOUNTS,
    host::JOB_LOGINS,
    network::NETWORK,
    network::RAILS,
    host::FIREWALL,
    storage::STORAGE,
    fence::STILL_A_HEAD,
    cluster_record::NEWER_STATE,
    file_systems::SCRATCH,
    file_systems::MOUNTS,
    host::HOMES,
    config::FILES,
    host::DIRECTORY,
    host::ACCOUNTS_BESIDE_DIRECTORY,
    config::FILE_OWNERS,
    slurm_prefix::UNITS,
    slurm_prefix::CLIENTS,
    slurm::MUNGED,
    mail::MAILER,
    spank::SPANK,
    containers::CONTAINERS,
    spank::DROP_INS,
    fence::ONLY_CONTROLLER,
    accounting::MARIADB,
    restore::RESTORE,
    upgrade::PREPARE,
    upgrade::INSTALL,
    upgrade::AFTER_NEW_RELEASE,
    accounting::SLURMDBD,
    named_programs::OF_THE_HEAD,
    fence::STILL_A_HEAD,
    slurmctld::SLURMCTLD,
    fence::STILL_A_HEAD,
    cluster_record::KEEP,
    gpu_settings::GPU_SETTINGS,
    slurm::SLURMD,
    host::JOB_TMP,
    host::LOGIN_LIMITS,
    host::USER_COMMANDS,
    host::CLUSTER_KEYS,
    host::SSHD,
    accounting::SLURM_ACCOUNTS,
    slurmctld::ACCOUNTS_FOR_BACKUP,
    slurmctld::UIDS,
    host::REMOVED_USERS,
];

pub fn nothing_to_release(_: &mut Machine) -> Result<()> {
    Ok(())
}

fn steps_of(machine: &Machine) -> Vec<&'static Step> {
    STEPS.iter().filter(|step| machine.managed || !step.changes_host).collect()
}

/// Makes one pass, and returns what the node waits for.
pub fn apply(machine: &mut Machine, member: &Membership, blobs: &Blobs) -> Vec<String> {
    let mut waits = Vec::new();
    machine.blocks = Blocks::Nothing;
    machine.record.cluster.clone_from(&member.cluster);
    machine.forget_dead_daemons();
    for step in steps_of(machine) {
        machine.begin(step.name);
        let applied = (step.apply)(machine, member, blobs).and_then(|()| machine.take_back_rest());
        if let Err(error) = applied {
            waits.push(Secrets::of(member, blobs).conceal(&format!("{error:#}")));
            if step.blocks > machine.blocks {
                machine.blocks = step.blocks;
            }
        }
        if machine.blocks == Blocks::Everything {
            break;
        }
    }
    waits
}

/// Sets the cluster's data aside and removes the rest. After a failure it is run again from the start.
pub fn release(machine: &mut Machine) -> Result<()> {
    machine.stop_all()?;
    slurm::end_jobs(&machine.paths)?;
    host::end_sessions(machine)?;
    file_systems::detach_all(machine)?;
    storage::leave_storage(machine)?;
    for step in steps_of(machine).into_iter().rev() {
        machine.begin(step.name);
        machine.take_back_rest().and_then(|()| (step.release)(machine)).context(step.name)?;
    }
    Catalog::new(&machine.paths).close()?;
    machine.record = Default::default();
    machine.save()
}
