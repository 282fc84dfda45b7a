//! The keys of profiles and clusters. Doc comments here become the published JSON Schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    names::{FileName, Name, PartitionName, SettingValue, UserName},
    slurm::Settings,
};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Runs slurmdbd on the head. `accounting: {}` takes every default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Accounting {
    /// An existing MariaDB or MySQL server. Without it, MariaDB runs on the head.
    #[serde(skip_serializing_if = "is_default")]
    pub database: Option<Database>,
    /// slurmdbd's port. The head's own MariaDB takes the next one, on loopback.
    pub port: u16,
    /// Refuses jobs that name no account with `-A`.
    #[serde(skip_serializing_if = "is_default")]
    pub require_account: bool,
}

impl Default for Accounting {
    fn default() -> Self {
        Self { database: None, port: 6819, require_account: false }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub host: SettingValue,
    #[serde(default = "mysql_port")]
    pub port: u16,
    /// `slurm_CLUSTER` by default, with `_` for each `-`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<UserName>,
    pub user: UserName,
    /// The name of the secret that holds the user's password.
    pub password_secret: FileName,
}

fn mysql_port() -> u16 {
    3306
}

/// A Slurm account. A limit that is left out does not apply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub name: Name,
    /// A user's first account is their default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub users: Vec<UserName>,
    /// Credits: all that the account may ever use. Raise the number to grant more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_minutes: Option<u64>,
    /// Credits, as `cpu_minutes`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_minutes: Option<u64>,
    /// In use at one time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_cpus: Option<u32>,
    /// In use at one time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_gpus: Option<u32>,
    /// Running at one time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_jobs: Option<u32>,
}

/// A partition that shares the nodes of pools.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SharedPartition {
    /// Without the key, all.
    #[serde(skip_serializing_if = "is_default")]
    pub pools: Option<Vec<PartitionName>>,
    /// Its jobs are requeued when those of another partition need the nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub preemptible: bool,
    /// Keys for the partition's line, such as `MaxTime` and `AllowAccounts`.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: Settings,
}

/// An SMTP relay that takes the head's mail without a password.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    pub relay: SettingValue,
    #[serde(default = "smtp_port")]
    pub port: u16,
    /// The sender. Its domain also completes a `--mail-user` that has none.
    pub from: SettingValue,
}

fn smtp_port() -> u16 {
    25
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobOptions {
    /// Batch jobs start from a fresh login, not from the shell that submitted them.
    #[serde(skip_serializing_if = "is_default")]
    pub clean_environment: bool,
    /// Gives sbatch, salloc and srun the option `--gpu_cmode`.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_cmode: bool,
}
