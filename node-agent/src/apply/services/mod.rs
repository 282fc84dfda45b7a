//! What a cluster runs for its users beside slurmctld and slurmd.

mod accounts;
mod associations;
mod helpers;
mod mariadb;
mod slurmdbd;

use muster_proto::v1::{Accounting, Membership};

pub use self::{
    accounts::{SLURM_ACCOUNTS, declares_accounts, grant_accounts, probe_slurmdbd},
    helpers::{MAILER, SPANK},
    slurmdbd::SLURMDBD,
};

fn accounting(member: &Membership) -> Option<&Accounting> {
    member.services.as_ref()?.accounting.as_ref()
}
