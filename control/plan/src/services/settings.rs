//! The partitions and the slurm.conf keys that services need. A site's own keys come first.

use std::collections::BTreeSet;

use super::{LOGIN_ACCOUNT, Ledger, Services};
use crate::{
    names::{PartitionName, PlainPath, SettingValue},
    resources::{Allocation, Profile},
    slurm::{Layout, Partition, Settings},
};

/// The head's agent writes it beside slurm.conf.
pub const MAILER: &str = "send-mail";

/// A node's pool, then the partitions that share it.
pub fn partitions_of<'a>(profile: &'a Profile, pool: &'a PartitionName) -> Vec<&'a PartitionName> {
    let shared = profile
        .partitions
        .iter()
        .filter(|(_, partition)| partition.pools.as_ref().is_none_or(|pools| pools.contains(pool)));
    [pool].into_iter().chain(shared.map(|(name, _)| name)).collect()
}

/// Adds to the pools' partitions those that share their nodes.
pub fn add_shared_partitions(profile: &Profile, partitions: &mut Vec<Partition>) {
    let used: BTreeSet<_> =
        partitions.iter().flat_map(|pool| partitions_of(profile, &pool.name)).cloned().collect();
    for (name, shared) in profile.partitions.iter().filter(|(name, _)| used.contains(*name)) {
        let mut settings = shared.settings.clone();
        if shared.preemptible {
            add(&mut settings, "PriorityTier", 0);
            add(&mut settings, "PreemptMode", "REQUEUE");
        }
        let exclusive = profile.allocation == Allocation::Dedicated;
        let name = name.clone();
        partitions.push(Partition { name, default: false, exclusive, retired: false, settings });
    }
}

fn value_of<'a>(settings: &'a Settings, key: &str) -> Option<&'a SettingValue> {
    settings.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

/// A value too long for a setting is left out.
fn add(settings: &mut Settings, key: &str, value: impl ToString) {
    if let (None, Ok(value)) = (value_of(settings, key), value.to_string().parse()) {
        settings.insert(key.parse().expect("a valid key"), value);
    }
}

impl Services {
    pub(crate) fn configure(&self, layout: &mut Layout, head_config_dir: &PlainPath) {
        preemption(layout);
        if let Some(ledger) = &self.accounting {
            accounting(ledger, layout);
        }
        if self.mail.is_some() {
            add(&mut layout.settings, "MailProg", format!("{head_config_dir}/{MAILER}"));
        }
        if self.jobs.clean_environment {
            add(&mut layout.settings, "CliFilterPlugins", "lua");
        }
    }
}

/// Goes by the partitions, because a preemptible one may outlast its profile while it has jobs.
fn preemption(layout: &mut Layout) {
    let gives_way = |partition: &Partition| {
        value_of(&partition.settings, "PreemptMode").is_some_and(|mode| **mode == *"REQUEUE")
    };
    if !layout.partitions.iter().any(gives_way)
        || value_of(&layout.settings, "PreemptType").is_some()
    {
        return;
    }
    add(&mut layout.settings, "PreemptType", "preempt/partition_prio");
    add(&mut layout.settings, "PreemptMode", "REQUEUE");
    // Otherwise any partition would give way to one of a higher PriorityTier.
    layout.partitions.iter_mut().for_each(|it| add(&mut it.settings, "PreemptMode", "OFF"));
}

fn accounting(ledger: &Ledger, layout: &mut Layout) {
    let gpus = layout.groups.iter().flat_map(|group| &group.definition.gpus);
    let types: BTreeSet<_> = gpus.map(|gpu| &gpu.gres_type).collect();
    let typed: String = types.iter().map(|name| format!(",gres/gpu:{name}")).collect();
    let names_accounts = layout.partitions.iter().any(|partition| {
        ["AllowAccounts", "DenyAccounts"]
            .iter()
            .any(|it| value_of(&partition.settings, it).is_some())
    });

    let settings = &mut layout.settings;
    add(settings, "AccountingStorageType", "accounting_storage/slurmdbd");
    add(settings, "AccountingStorageHost", &ledger.host);
    add(settings, "AccountingStoragePort", ledger.options.port);
    add(settings, "AccountingStorageTRES", format!("gres/gpu{typed}"));
    add(settings, "AccountingStorageTRES", "gres/gpu");
    if !layout.foundation.cgroups {
        add(settings, "JobAcctGatherType", "jobacct_gather/linux");
    }
    // Credits are counted by this plugin, and must neither fade nor start again.
    add(settings, "PriorityType", "priority/multifactor");
    add(settings, "PriorityDecayHalfLife", 0);
    add(settings, "PriorityUsageResetPeriod", "NONE");
    if ledger.options.require_account {
        add(settings, "JobSubmitPlugins", "lua");
    }
    if !ledger.accounts.is_empty() || ledger.options.require_account || names_accounts {
        // With `safe`, a job starts only if its credits last to its end, and is never killed.
        add(settings, "AccountingStorageEnforce", "associations,limits,safe");
    }

    // The cluster's checks run in the default partition.
    let defaults = layout.partitions.iter_mut().filter(|partition| partition.default);
    for (key, value) in defaults.flat_map(|partition| &mut partition.settings) {
        if key.eq_ignore_ascii_case("AllowAccounts")
            && !value.eq_ignore_ascii_case("ALL")
            && let Ok(with_login) = format!("{value},{LOGIN_ACCOUNT}").parse()
        {
            *value = with_login;
        }
    }
}
