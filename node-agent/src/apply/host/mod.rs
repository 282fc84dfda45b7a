//! What the agent changes only with --manage-host.

mod accounts;
mod cluster_keys;
mod directory;
mod firewall;
mod homes;
mod job_logins;
pub mod job_tmp;
mod logins;
pub mod marked_block;
mod names;
mod owners;
mod passwd;
mod removed_users;
mod slurm_user;
mod sshd_config;
mod user_commands;

pub use self::{
    accounts::{ACCOUNTS, end_sessions},
    cluster_keys::CLUSTER_KEYS,
    directory::{ACCOUNTS_BESIDE_DIRECTORY, DIRECTORY, directory},
    firewall::FIREWALL,
    homes::HOMES,
    job_logins::JOB_LOGINS,
    job_tmp::{JOB_TMP, JOBS_FOLDER},
    logins::{LOGIN_LIMITS, SSHD},
    names::{NAMES, set_name, short_name},
    removed_users::REMOVED_USERS,
    slurm_user::{SLURM_USER, make_slurm_user},
    user_commands::USER_COMMANDS,
};
