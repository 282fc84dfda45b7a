//! The cluster's users, with the same uid on every member, and their homes.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::v1::{self, Membership};
use nix::{
    sys::statfs::{self, statfs},
    unistd::{Group, User},
};

use crate::apply::{
    files::{self, Owner},
    machine::Machine,
    process::{self, Process},
    programs::run,
    steps::{Blobs, Holds, Step},
};

const FIRST_ORDINARY_UID: u32 = 1000;
/// No password matches it, and unlike `!` it does not lock out SSH keys.
const NO_PASSWORD: &str = "*";

pub const ACCOUNTS: Step = Step {
    name: "accounts",
    changes_host: true,
    holds: Holds::Nothing,
    apply: set_accounts,
    release: remove_accounts,
};

pub const HOMES: Step = Step {
    name: "homes",
    changes_host: true,
    holds: Holds::Nothing,
    apply: make_homes,
    release: remove_homes,
};

fn set_accounts(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let mut gone = machine.record.users.clone();
    gone.retain(|name, uid| !member.users.iter().any(|it| it.name == *name && it.uid == *uid));
    // One user's trouble must not keep the others out.
    let mut results: Vec<_> = gone.iter().map(|(name, uid)| retire(machine, name, *uid)).collect();
    results.extend(member.users.iter().map(|user| add(machine, user)));
    results.push(set_passwords(machine, member));
    let troubles: Vec<_> = results.iter().filter_map(|it| it.as_ref().err()).collect();
    let troubles: Vec<_> = troubles.iter().take(5).map(|error| format!("{error:#}")).collect();
    ensure!(troubles.is_empty(), "{}", troubles.join("; "));
    Ok(())
}

/// An account that the site already has, with this name and uid, is used and left as it is.
fn add(machine: &mut Machine, user: &v1::User) -> Result<()> {
    let v1::User { name, uid, .. } = user;
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    ensure!(is_plain && !name.starts_with(['.', '-']), "{name:?} is not a user name");
    ensure!(*uid >= FIRST_ORDINARY_UID, "user {name} may not have the system's uid {uid}");
    match (User::from_name(name)?, User::from_uid((*uid).into())?) {
        (Some(found), _) if found.uid.as_raw() == *uid => return Ok(()),
        (Some(found), _) => bail!("user {name} should have uid {uid}, but has {} here", found.uid),
        (None, Some(other)) => bail!("user {name} needs uid {uid}, which {} has here", other.name),
        (None, None) => {}
    }
    machine.record.users.insert(name.clone(), *uid);
    machine.save()?;
    let id = uid.to_string();
    if Group::from_gid((*uid).into())?.is_none_or(|group| group.name != *name) {
        run("groupadd", &["--gid", &id, name], "")?;
    }
    let options = ["--no-create-home", "--no-log-init", "--shell", "/bin/bash"];
    let own = ["--uid", &id, "--gid", &id, "--password", NO_PASSWORD, name];
    run("useradd", &[&options[..], &own].concat(), "").map(drop)
}

fn set_passwords(machine: &Machine, member: &Membership) -> Result<()> {
    let shadow = fs::read_to_string("/etc/shadow").context("cannot read /etc/shadow")?;
    let mut changes = String::new();
    for (name, old) in shadow.lines().filter_map(|line| line.split_once(':')) {
        let user = member.users.iter().find(|user| user.name == name && member.login);
        let hash = user.map(|user| &*user.password_hash).filter(|hash| !hash.is_empty());
        let hash = hash.unwrap_or(NO_PASSWORD);
        ensure!(!hash.contains([':', '\n']), "the password hash of {name} is malformed");
        if machine.record.users.contains_key(name) && old.split(':').next() != Some(hash) {
            changes += &format!("{name}:{hash}\n");
        }
    }
    if !changes.is_empty() {
        run("chpasswd", &["--encrypted"], &changes)?;
    }
    Ok(())
}

fn processes_of(uid: u32) -> Vec<Process> {
    Process::all().into_iter().filter(|process| process.real_uid() == Some(uid)).collect()
}

/// Removes an account, but neither its home nor its running job.
fn retire(machine: &mut Machine, name: &str, uid: u32) -> Result<()> {
    ensure!(processes_of(uid).is_empty(), "user {name} is removed once their processes have ended");
    if User::from_name(name)?.is_some_and(|user| user.uid.as_raw() == uid) {
        run("userdel", &[name], "")?;
    }
    if Group::from_name(name)?.is_some_and(|group| group.gid.as_raw() == uid) {
        run("groupdel", &[name], "")?;
    }
    for dir in ["/tmp", "/var/tmp", "/dev/shm", "/var/spool/cron/crontabs"] {
        files::remove_in(Path::new(dir), |entry| entry.metadata().is_ok_and(|it| it.uid() == uid))?;
    }
    machine.record.users.remove(name);
    machine.save()
}

/// Kills all that the cluster's users still run.
pub fn end_sessions(machine: &Machine) -> Result<()> {
    machine.record.users.values().try_for_each(|uid| process::kill_all(&processes_of(*uid)))
}

fn remove_accounts(machine: &mut Machine) -> Result<()> {
    let users = machine.record.users.clone();
    users.iter().try_for_each(|(name, uid)| retire(machine, name, *uid))?;
    // The shadow tools keep the last version of each file, with the names and hashes in it.
    let backups = ["passwd-", "shadow-", "group-", "gshadow-", "subuid-", "subgid-"];
    let is_backup = |entry: &fs::DirEntry| backups.iter().any(|name| entry.file_name() == *name);
    if users.is_empty() { Ok(()) } else { files::remove_in(Path::new("/etc"), is_backup) }
}

/// Any other file system may be shared, and what lies there is not this machine's to remove.
fn is_local(path: &Path) -> bool {
    let local = [
        statfs::EXT4_SUPER_MAGIC,
        statfs::XFS_SUPER_MAGIC,
        statfs::BTRFS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
    ];
    statfs(path).is_ok_and(|found| local.contains(&found.filesystem_type()))
}

/// Where homes are shared, the head makes them.
fn make_homes(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    if !member.head && !is_local(Path::new("/home")) {
        return Ok(());
    }
    for (name, uid) in machine.record.users.clone() {
        let home = PathBuf::from("/home").join(name);
        if let Ok(found) = fs::metadata(&home) {
            // The user was given another uid.
            if found.uid() != uid && machine.record.homes.contains(&home) {
                let (old, new) = (format!("--from={}", found.uid()), format!("{uid}:{uid}"));
                run("chown", &["-R", "--no-dereference", &old, &new, &home.to_string_lossy()], "")?;
            }
        } else {
            machine.record.homes.insert(home.clone());
            machine.save()?;
            let owner = Some(Owner { uid, gid: uid });
            let unfinished = home.with_file_name(".muster-new");
            files::remove(&unfinished)?;
            files::make_dir(&unfinished, 0o700, None)?;
            for entry in fs::read_dir("/etc/skel").into_iter().flatten().flatten() {
                if let Ok(content) = fs::read(entry.path()) {
                    files::replace(&unfinished.join(entry.file_name()), &content, 0o644, owner)?;
                }
            }
            files::make_dir(&unfinished, 0o700, owner)?;
            fs::rename(&unfinished, &home)
                .with_context(|| format!("cannot make {}", home.display()))?;
        }
    }
    Ok(())
}

fn remove_homes(machine: &mut Machine) -> Result<()> {
    let mut local = machine.record.homes.iter().filter(|home| is_local(home));
    local.try_for_each(|home| files::remove(home))
}
