//! What the tasks beside the applier's pass know of the config that the machine has accepted.

use std::path::PathBuf;

use muster_proto::v1::Membership;

use super::{config, machine::Machine, steps::Blobs};

#[derive(Debug, PartialEq)]
pub struct Role {
    pub node: String,
    pub cluster_id: String,
    pub head: bool,
    pub backup_head: bool,
    /// The cluster has two heads.
    pub has_backup: bool,
    pub compute: bool,
    pub managed: bool,
    pub login_user: Option<String>,
    /// As `Condition.kind` numbers them.
    pub gpu_checks: Vec<i32>,
    pub slurmctld_port: u16,
    pub slurmd_port: u16,
    pub slurm_conf: PathBuf,
    pub slurmctld_log: PathBuf,
    /// slurmctld's StateSaveLocation.
    pub slurmctld_state: PathBuf,
    pub slurmd_spool: PathBuf,
    pub passed_checks: PathBuf,
    pub mounts: Vec<PathBuf>,
}

impl Role {
    pub fn of(machine: &Machine, member: &Membership, blobs: &Blobs) -> Self {
        let conf = config::slurm_conf(member, blobs).ok();
        let port = |key| conf.as_ref()?.value(key)?.parse().ok();
        let login_user = member.users.first().filter(|_| machine.managed);
        Self {
            node: machine.name.clone(),
            cluster_id: member.cluster_id.clone(),
            head: member.head,
            backup_head: member.backup_head,
            has_backup: conf.as_ref().is_some_and(|conf| conf.controllers().len() > 1),
            compute: member.compute,
            managed: machine.managed,
            login_user: login_user.map(|user| user.name.clone()),
            gpu_checks: member.gpu_checks.clone(),
            slurmctld_port: port("SlurmctldPort").unwrap_or(6817),
            slurmd_port: port("SlurmdPort").unwrap_or(6818),
            slurm_conf: machine.paths.config.join("slurm.conf"),
            slurmctld_log: machine.paths.log.join("slurmctld.log"),
            slurmctld_state: machine.paths.state.join("slurmctld"),
            slurmd_spool: machine.paths.state.join("slurmd"),
            passed_checks: machine.paths.passed_checks(),
            mounts: member.mounts.iter().map(|mount| PathBuf::from(&mount.path)).collect(),
        }
    }
}
