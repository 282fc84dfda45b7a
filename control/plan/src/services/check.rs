//! Rules for these keys that their types cannot express.

use std::collections::BTreeSet;

use super::{Account, LOGIN_ACCOUNT, Mail, files};
use crate::{
    intent::{Deployment, Intent, Refusal},
    names::{Name, SettingKey},
    resources::{Kind, Profile, ResourceId, suggestion},
    slurm,
};

const MAX_PARTITIONS: usize = 64;
const MAX_ACCOUNTS: usize = 2000;
const MAX_MEMBERSHIPS: usize = 20_000;
/// Slurm reads the largest numbers of each width as "unset" and "infinite".
const MAX_LIMIT: u64 = 1 << 30;
const MAX_MINUTES: u64 = 1 << 50;

fn is(key: &SettingKey, names: &str) -> bool {
    names.split(' ').any(|name| name.eq_ignore_ascii_case(key))
}

pub fn profile(profile: &Profile) -> Result<(), String> {
    partitions(profile)?;
    profile.mail.as_ref().map_or(Ok(()), mail)?;
    if let Some(accounting) = &profile.accounting {
        let taken = [profile.slurm.controller_port, profile.slurm.node_port, 0];
        let ports = [accounting.port, accounting.port.wrapping_add(1)];
        if ports.iter().any(|port| taken.contains(port)) {
            return Err("accounting.port and the port after it must be ports that neither \
                        slurm.controller_port nor slurm.node_port has"
                .into());
        }
    }

    let accounting = profile.accounting.as_ref();
    let storage =
        "AccountingStorageType AccountingStorageHost AccountingStoragePort AccountingStoragePass";
    let preempts = profile.partitions.values().any(|it| it.preemptible);
    let owners = [
        (accounting.is_some(), "accounting", storage, None),
        (
            accounting.is_some_and(|it| it.require_account),
            "accounting.require_account",
            "JobSubmitPlugins",
            Some(files::JOB_SUBMIT),
        ),
        (profile.mail.is_some(), "mail", "MailProg", Some(super::settings::MAILER)),
        (
            profile.jobs.clean_environment,
            "jobs.clean_environment",
            "CliFilterPlugins",
            Some(files::CLI_FILTER),
        ),
        (preempts, "a preemptible partition", "PreemptType PreemptMode", None),
    ];
    for (_, owner, keys, file) in owners.into_iter().filter(|it| it.0) {
        if let Some(key) = profile.slurm.settings.keys().find(|key| is(key, keys)) {
            return Err(format!("slurm.settings: {key} cannot be set, because {owner} sets it"));
        }
        let mut paths = profile.files.iter().map(|it| it.path.trim_start_matches("/etc/slurm/"));
        if let Some(path) = paths.find(|path| Some(*path) == file) {
            return Err(format!("files: {path} cannot be given, because {owner} writes it"));
        }
    }
    Ok(())
}

fn partitions(profile: &Profile) -> Result<(), String> {
    if profile.partitions.len() > MAX_PARTITIONS {
        return Err(format!("a profile may have at most {MAX_PARTITIONS} partitions beside pools"));
    }
    for (name, partition) in &profile.partitions {
        if profile.pools.contains_key(name) || **name == *"head" {
            return Err(format!("partitions.{name}: a pool or the head has that name"));
        }
        let mut pools = partition.pools.iter().flatten();
        if let Some(pool) = pools.find(|pool| !profile.pools.contains_key(*pool)) {
            let hint = suggestion(pool, profile.pools.keys());
            return Err(format!("partitions.{name}.pools: there is no pool {pool}{hint}"));
        }
        let checked = partition.settings.keys().try_for_each(slurm::check_partition_setting);
        checked.map_err(|why| format!("partitions.{name}.settings: {why}"))?;
    }

    // Without a database Slurm would take these keys and let everybody in.
    let has_database = profile.accounting.is_some()
        || profile.slurm.settings.keys().any(|key| is(key, "AccountingStorageType"));
    let of_pools = profile.pools.iter().map(|(name, it)| ("pools", name, &it.settings));
    let others = profile.partitions.iter().map(|(name, it)| ("partitions", name, &it.settings));
    for (table, name, settings) in of_pools.chain(others).filter(|_| !has_database) {
        if let Some(key) = settings.keys().find(|key| is(key, "AllowAccounts DenyAccounts")) {
            return Err(format!("{table}.{name}.settings: {key} needs `accounting`"));
        }
    }
    Ok(())
}

fn mail(mail: &Mail) -> Result<(), String> {
    let is_made_of = |text: &str, punctuation: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    let is_address = |(user, domain)| is_made_of(user, ".-_+") && is_made_of(domain, ".-");
    if !mail.from.split_once('@').is_some_and(is_address) {
        return Err(format!("mail.from: {} is not an address like slurm@example.org", mail.from));
    }
    if !is_made_of(&mail.relay, ".-_") && mail.relay.parse::<std::net::IpAddr>().is_err() {
        return Err(format!(
            "mail.relay: {} is not a host name or address; its port goes in mail.port",
            mail.relay
        ));
    }
    Ok(())
}

/// Checks each cluster against what it was, and against its auth domain.
pub fn clusters(intent: &Intent, before: &Intent) -> Result<(), Refusal> {
    for (name, deployment) in intent.deployments.iter().filter(|(_, it)| it.deletion.is_none()) {
        let old = before.deployments.get(name);
        (old.map_or(Ok(()), |old| unchanged(deployment, old)))
            .and_then(|()| auth_domain(intent, deployment))
            .and_then(|()| accounts(deployment))
            .map_err(|why| Refusal { resource: ResourceId::new(Kind::Cluster, name), why })?;
    }
    Ok(())
}

fn unchanged(new: &Deployment, old: &Deployment) -> Result<(), String> {
    if new.current().spec.auth_domain != old.current().spec.auth_domain {
        return Err("auth_domain is fixed when a cluster is made".into());
    }
    let is_external =
        |it: &Deployment| it.profile.accounting.as_ref().map(|it| it.database.is_some());
    match (is_external(old), is_external(new)) {
        (old, new) if old == new => Ok(()),
        (Some(_), Some(_)) => {
            Err("its accounting cannot move between the head and a server".into())
        }
        _ => Err("whether a cluster has `accounting` is fixed when it is made".into()),
    }
}

fn auth_domain(intent: &Intent, deployment: &Deployment) -> Result<(), String> {
    let spec = &deployment.current().spec;
    let Some(name) = &spec.auth_domain else { return Ok(()) };
    // One answer for a cluster that is not there and for another project's.
    let is_open = |it: &&std::sync::Arc<Deployment>| {
        it.project() == deployment.project() && it.deletion.is_none()
    };
    let Some(home) = intent.deployments.get(name).filter(is_open) else {
        return Err(format!("its auth_domain needs a cluster {name} in the same project"));
    };
    let (own, theirs) = (&deployment.profile, &home.profile);
    let why = if home.current().spec.auth_domain.is_some() {
        "must name a cluster that has no auth_domain itself".to_owned()
    } else if !spec.users.is_empty() {
        format!("gives it the users of {name}: list them there")
    } else if own.login.user() != theirs.login.user() {
        format!("needs the login.username of {name}, which is {}", theirs.login.user())
    } else if own.network != theirs.network {
        format!("needs the same `network` as {name}")
    } else if own.accounting.is_some() && theirs.accounting.is_none() {
        format!("shares the accounting of {name}, which has none")
    } else {
        return Ok(());
    };
    Err(format!("auth_domain {why}"))
}

fn accounts(deployment: &Deployment) -> Result<(), String> {
    let accounts = &deployment.current().spec.accounts;
    if !accounts.is_empty() && deployment.profile.accounting.is_none() {
        return Err("`accounts` need a profile with `accounting`".into());
    }
    let memberships: usize = accounts.iter().map(|account| account.users.len()).sum();
    if accounts.len() > MAX_ACCOUNTS || memberships > MAX_MEMBERSHIPS {
        return Err(format!(
            "a cluster may list at most {MAX_ACCOUNTS} accounts, with {MAX_MEMBERSHIPS} users in all"
        ));
    }
    let mut names = BTreeSet::new();
    for account in accounts {
        let Account { name, cpu_minutes, gpu_minutes, max_cpus, max_gpus, max_jobs, users } =
            account;
        let why = if ["root", LOGIN_ACCOUNT].contains(&&**name) {
            "Slurm or Muster has that name".to_owned()
        } else if !names.insert(name) {
            "is listed twice".to_owned()
        } else if users.iter().any(|user| **user == *"root") {
            "root has an account of its own".to_owned()
        } else if *cpu_minutes.max(gpu_minutes) > Some(MAX_MINUTES) {
            format!("credits are at most {MAX_MINUTES} minutes")
        } else if max_cpus.max(max_gpus).max(max_jobs).map(u64::from) > Some(MAX_LIMIT) {
            format!("a limit is at most {MAX_LIMIT}")
        } else {
            continue;
        };
        return Err(format!("account {name}: {why}"));
    }
    Ok(())
}

/// Refuses to delete a cluster whose users and slurmdbd serve others.
pub fn deletion(intent: &Intent, name: &Name) -> Result<(), String> {
    let mut clusters = intent.resources.clusters.values();
    match clusters.find(|cluster| cluster.auth_domain.as_ref() == Some(name)) {
        Some(other) => {
            Err(format!("{name} is the auth_domain of {}: delete that first", other.name))
        }
        None => Ok(()),
    }
}
