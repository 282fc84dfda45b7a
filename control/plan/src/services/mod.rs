//! What a cluster offers its users beside nodes: accounting, an auth domain shared with other
//! clusters, partitions across pools, mail, and the environment of jobs.

pub mod check;
mod files;
mod keys;
mod meaning;
pub(crate) mod settings;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    files::{FEATURE_NAMES, ServiceFile},
    keys::*,
    meaning::meaning,
};
use crate::names::{Feature, Name, PlainPath, SettingValue};

/// The account of a cluster's login user, whose jobs prove that the cluster works.
pub const LOGIN_ACCOUNT: &str = "muster";

/// A blueprint's share of all this.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Services {
    /// The cluster whose munge key and slurmdbd this one uses, if not its own.
    pub auth_domain: Option<Name>,
    pub accounting: Option<Ledger>,
    pub mail: Option<Mail>,
    pub jobs: JobOptions,
    /// Measured features, and the site's names for them.
    pub renamed: BTreeMap<Feature, Feature>,
}

/// Where a cluster's jobs are recorded, and who may run them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Of slurmdbd.
    pub host: SettingValue,
    pub options: Accounting,
    pub accounts: Vec<Account>,
}

impl Services {
    /// The end of one machine's slurm.conf.
    pub fn host_lines(&self, munge_socket: &PlainPath) -> String {
        match self.accounting {
            // Messages to slurmdbd and to other clusters do not go by AuthInfo.
            Some(_) => format!("AccountingStoragePass={munge_socket}\n"),
            None => String::new(),
        }
    }
}
