//! Mounts what a cluster keeps across reboots, and shares /home. The cluster's folder holds:
//!
//! - `slurm/`: slurmctld's saved state
//! - `head/`: whatever else the head keeps, its SSH host keys for one
//! - `shared/`: all that other members see, which is `home/` and the login node's host keys

mod host_keys;

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{ClusterStorage, HeadDisk, Membership, cluster_storage::Place};

use crate::{
    apply::{
        config, disks,
        machine::Machine,
        mounts::{self, Mounts},
        steps::{Blobs, Blocks, Step, nothing_to_release},
    },
    files,
    programs::{self, run, run_within},
    selinux,
};

/// Closed to users: a head mounts a whole export, and other clusters' homes have the same uids.
const ROOT_ONLY: &str = "/srv/muster/private";
const VOLUME: &str = "/srv/muster/private/volume";
const HEAD_FOLDER: &str = "/srv/muster/head";
const HOME: &str = "/home";
const EXPORTS: &str = "/etc/exports.d/muster.exports";
/// A failure is reported and tried again by the agent, not waited out by mount.
const NFS_OPTIONS: &str = "vers=4,hard,nosuid,nodev,retry=0";
const MOUNT_DEADLINE: Duration = Duration::from_secs(60);

/// Undone by [`leave_storage`], which cannot wait for its turn.
pub const STORAGE: Step = Step {
    name: "storage",
    changes_host: true,
    blocks: Blocks::Everything,
    apply: |machine, member, _: &Blobs| match member
        .site
        .as_ref()
        .and_then(|site| site.storage.as_ref())
    {
        Some(storage) => attach(machine, member, storage).context("the cluster's storage"),
        None => Ok(()),
    },
    release: nothing_to_release,
};

fn attach(machine: &mut Machine, member: &Membership, storage: &ClusterStorage) -> Result<()> {
    let place = storage.place.as_ref().context("it is of a kind that needs a newer agent")?;
    let keys = if config::is_controller(member) {
        mount_as_head(machine, member, place, storage.is_new)?;
        Path::new(HEAD_FOLDER).join("ssh")
    } else {
        mount_as_member(machine, member, place)?;
        Path::new(VOLUME).join("login-ssh")
    };
    // They are reported once sshd has them, and reading them again could hang on NFS.
    if storage.keep_host_keys && machine.ssh_host_keys.is_empty() {
        host_keys::keep(&keys).context("the SSH host keys")?;
    }
    match place {
        Place::Disk(disk) if member.head => share(machine, &exports(member, disk)?),
        _ => Ok(()),
    }
}

/// Comes before any step deletes the cluster's files, so that those on the storage stay.
pub fn leave_storage(machine: &mut Machine) -> Result<()> {
    let (mounts, volume) = (Mounts::read()?, Path::new(VOLUME));
    if !machine.managed || mounts.device_at(volume).is_none() {
        return Ok(());
    }
    // Under the mount there may be older homes of the same names.
    machine.record.homes.clear();
    machine.save()?;
    share(machine, "")?;
    for place in [Path::new(HOME), Path::new(HEAD_FOLDER), &slurm_state(machine), volume] {
        if mounts.is_bound(place, volume) {
            mounts::detach(place)?;
        }
    }
    Ok(())
}

/// Where a head keeps what must outlast a reboot.
pub fn head_folder(machine: &Machine, member: &Membership) -> PathBuf {
    match member.site.as_ref().and_then(|site| site.storage.as_ref()) {
        Some(_) => HEAD_FOLDER.into(),
        None => machine.paths.state.clone(),
    }
}

fn slurm_state(machine: &Machine) -> PathBuf {
    machine.paths.state.join("slurmctld")
}

fn mount_as_head(
    machine: &Machine,
    member: &Membership,
    place: &Place,
    is_new: bool,
) -> Result<()> {
    let volume = Path::new(VOLUME);
    if Mounts::read()?.device_at(volume).is_none() {
        match place {
            Place::Disk(disk) => {
                mount("ext4", "nosuid,nodev", &disks::find_or_format(disk, is_new)?)?
            }
            Place::NfsExport(export) => mount("nfs", NFS_OPTIONS, export)?,
        }
    }
    let folder = match place {
        Place::Disk(_) => volume.to_owned(),
        Place::NfsExport(_) => volume.join(&member.cluster_id),
    };
    let (mounts, slurm_state) = (Mounts::read()?, slurm_state(machine));
    let parts =
        [("slurm", &*slurm_state), ("head", HEAD_FOLDER.as_ref()), ("shared/home", HOME.as_ref())];
    for (part, place) in parts.into_iter().filter(|(_, place)| !mounts.is_bound(place, volume)) {
        let source = folder.join(part);
        if !source.try_exists()? {
            ensure!(is_new, "{} is gone: restore it", source.display());
            files::make_dir(&source, 0o755, None)
                .context("the head's root must be able to write there")?;
            nix::unistd::syncfs(File::open(volume)?)?;
        }
        mounts::bind(&source, place)?;
        if is_new && !Mounts::read()?.is_remote(place) {
            selinux::relabel(place);
        }
    }
    Ok(())
}

fn share(machine: &mut Machine, exports: &str) -> Result<()> {
    if exports.is_empty() && !Path::new(EXPORTS).exists() {
        return Ok(());
    }
    ensure!(machine.systemd, "the head needs systemd to share /home");
    machine.write(Path::new(EXPORTS), exports.as_bytes(), 0o644, None)?;
    programs::find("exportfs")?;
    run(&["systemctl", "start", crate::distro::current().units.nfs_server])?;
    run(&["exportfs", "-r"]).map(drop)
}

fn mount_as_member(machine: &mut Machine, membership: &Membership, place: &Place) -> Result<()> {
    let (volume, home) = (Path::new(VOLUME), Path::new(HOME));
    let source = match place {
        Place::Disk(disk) => format!("{}:/", disk.head_address),
        Place::NfsExport(export) => format!("{export}/{}/shared", membership.cluster_id),
    };
    if machine.record.home_source != source {
        // The head that served it was replaced.
        if !machine.record.home_source.is_empty() {
            leave_storage(machine)?;
        }
        machine.record.home_source.clone_from(&source);
        machine.save()?;
    }
    if Mounts::read()?.device_at(volume).is_none() {
        mount("nfs", NFS_OPTIONS, &source)?;
    }
    if !Mounts::read()?.is_bound(home, volume) {
        mounts::bind(&volume.join("home"), home)?;
    }
    Ok(())
}

fn mount(kind: &str, options: &str, source: &str) -> Result<()> {
    files::make_dir(Path::new(ROOT_ONLY), 0o700, None)?;
    files::make_dir(Path::new(VOLUME), 0o755, None)?;
    run_within(MOUNT_DEADLINE, &["mount", "-t", kind, "-o", options, source, VOLUME]).map(drop)
}

/// Members are named one by one, because other clusters may be on the same subnet. The share is
/// NFS's root (fsid=0), since a diskless head's own root cannot be exported.
fn exports(membership: &Membership, disk: &HeadDisk) -> Result<String> {
    let mut exports = String::new();
    for group in &membership.hosts {
        for address in muster_hostlist::expand(&group.addresses)? {
            // A login node's root keeps its host keys there, and makes a directory's homes.
            let is_login =
                address == disk.login_address || disk.further_login_addresses.contains(&address);
            let root = if is_login { "no_root_squash" } else { "root_squash" };
            if address != disk.head_address {
                exports +=
                    &format!("{VOLUME}/shared {address}(rw,sync,fsid=0,no_subtree_check,{root})\n");
            }
        }
    }
    Ok(exports)
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::HostGroup;

    use super::*;

    #[test]
    fn home_is_exported_to_the_members_alone() {
        let hosts = vec![HostGroup { names: "n[1-3]".into(), addresses: "10.2.0.[1-3]".into() }];
        let (head_address, login_address) = ("10.2.0.1".into(), "10.2.0.2".into());
        let disk = HeadDisk { head_address, login_address, ..HeadDisk::default() };
        assert_eq!(
            exports(&Membership { hosts, ..Membership::default() }, &disk).unwrap(),
            "/srv/muster/private/volume/shared 10.2.0.2(rw,sync,fsid=0,no_subtree_check,no_root_squash)\n\
             /srv/muster/private/volume/shared 10.2.0.3(rw,sync,fsid=0,no_subtree_check,root_squash)\n"
        );
    }
}
