//! How a site's own settings combine with Muster's.

use super::Settings;
use crate::names::SettingKey;

/// Keys that a site may not set, and why.
const OWNED: &[(&str, &str)] = &[
    (
        "NodeName NodeSet DownNodes FrontendName PartitionName Include",
        "nodes and partitions come from the cluster's pools",
    ),
    (
        "ClusterName SlurmctldHost SlurmctldAddr ControlMachine ControlAddr BackupController \
         BackupAddr",
        "it comes from the cluster's name and head",
    ),
    ("AuthType AuthInfo CredType", "Muster runs munge and hands out its key"),
    (
        "StateSaveLocation SlurmdSpoolDir SlurmctldPort SlurmdPort SlurmUser SlurmdUser SelectType \
         ProctrackType SwitchType",
        "changing it would kill running jobs",
    ),
    (
        "SlurmctldPidFile SlurmdPidFile SlurmctldLogFile SlurmdLogFile",
        "each node's agent chooses its own paths",
    ),
    ("TaskProlog", "Muster's own tells CUDA which GPUs a job has"),
    ("TopologyPlugin", "it follows the cluster's topology"),
];

const OWNED_IN_PARTITION: &[(&str, &str)] = &[
    ("PartitionName Nodes NodeName", "a partition's name and nodes are those of its pool"),
    ("Default", "Muster marks one partition as the default"),
    ("State", "Muster drains a partition before it removes it"),
];

/// Lists whose entries Muster needs: a site's entries are added to them.
const LISTS: &[&str] = &["CommunicationParameters", "DebugFlags", "GresTypes", "SlurmdParameters"];

pub fn check_setting(key: &SettingKey) -> Result<(), String> {
    refuse(OWNED, key)
}

pub fn check_partition_setting(key: &SettingKey) -> Result<(), String> {
    refuse(OWNED_IN_PARTITION, key)
}

fn refuse(owned: &[(&str, &str)], key: &SettingKey) -> Result<(), String> {
    let names_it = |keys: &str| keys.split(' ').any(|name| name.eq_ignore_ascii_case(key));
    match owned.iter().find(|(keys, _)| names_it(keys)) {
        Some((_, why)) => Err(format!("{key} cannot be set: {why}")),
        None => Ok(()),
    }
}

/// The site's settings that have not yet taken the place of one of Muster's.
pub(super) struct Overrides<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Overrides<'a> {
    pub fn new(settings: &'a Settings, check: fn(&SettingKey) -> Result<(), String>) -> Self {
        let mut pairs: Vec<(&str, &str)> = Vec::new();
        for (key, value) in settings.iter().filter(|(key, _)| check(key).is_ok()) {
            pairs.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(key));
            pairs.push((key, value));
        }
        Self(pairs)
    }

    /// `Key=Value` with the site's value, if it has one, for Muster's `default`.
    pub fn apply(&mut self, key: &str, default: &str) -> String {
        let Some(at) = self.0.iter().position(|(name, _)| name.eq_ignore_ascii_case(key)) else {
            return format!("{key}={default}");
        };
        let (_, value) = self.0.remove(at);
        let is_given = |entry: &str| {
            value.split(',').any(|it| entry_name(it).eq_ignore_ascii_case(entry_name(entry)))
        };
        let needed = default.split(',').filter(|entry| LISTS.contains(&key) && !is_given(entry));
        format!("{key}={}", needed.chain([value]).collect::<Vec<_>>().join(","))
    }

    pub fn rest(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(key, value)| format!("{key}={value}"))
    }
}

fn entry_name(entry: &str) -> &str {
    entry.split_once('=').map_or(entry, |(name, _)| name)
}
