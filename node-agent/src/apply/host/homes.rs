//! The homes of the accounts that Muster made.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{ContainerRuntime, Membership};
use nix::sys::statfs::{self, FsType, statfs};

use crate::{
    apply::{
        file_systems::{self, PATIENCE},
        machine::Machine,
        mounts::{self, Mounts},
        set_aside::{self, What},
        steps::{Blobs, Blocks, Step},
    },
    files::{self, Owner},
    programs::{self, BULK_DEADLINE},
    selinux,
};

pub(super) const HOME: &str = "/home";
const GROUP_FOLDERS: &str = "/home/groups";
const ZFS_SUPER_MAGIC: FsType = FsType(0x2fc1_2fc1);

pub const HOMES: Step = Step {
    name: "homes",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: make_homes,
    release: set_homes_aside,
};

/// Any other file system may be shared, and what lies there is not this machine's to move.
fn is_local(path: &Path) -> bool {
    let local = [
        statfs::EXT4_SUPER_MAGIC,
        statfs::XFS_SUPER_MAGIC,
        statfs::BTRFS_SUPER_MAGIC,
        statfs::F2FS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
        ZFS_SUPER_MAGIC,
    ];
    statfs(path).is_ok_and(|found| local.contains(&found.filesystem_type()))
}

/// On a site's mount, a folder of the same name may be someone else's.
fn is_own(machine: &Machine, folder: &Path) -> bool {
    machine.record.homes.contains(folder)
        && machine.record.mounts.keys().all(|place| !folder.starts_with(place))
}

/// Where homes are shared, the head makes them.
fn make_homes(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    if Mounts::read()?.is_remote(Path::new(HOME)) {
        if !member.head {
            return Ok(());
        }
        mounts::ensure_answer(Path::new(HOME), PATIENCE)?;
    }
    file_systems::ensure_usable(member, Path::new(HOME))?;
    // Slurm reads a container's bundle as root with the user's groups, and NFS squashes root.
    // Nobody else is in the user's own group.
    let mut runtimes = member.services.iter().flat_map(|services| services.containers());
    let mode = if runtimes.any(|it| it == ContainerRuntime::Crun) { 0o710 } else { 0o700 };
    let mut missing = Vec::new();
    for (name, &uid) in &machine.record.users {
        let home = Path::new(HOME).join(name);
        match fs::metadata(&home) {
            // The user was given another uid.
            Ok(found) if found.uid() != uid && is_own(machine, &home) => {
                let old = format!("--from={}", found.uid());
                let new = format!("{uid}:{uid}");
                programs::run_within(
                    BULK_DEADLINE,
                    &["chown", "-R", "--no-dereference", &old, &new, &home.to_string_lossy()],
                )?;
            }
            Ok(found)
                if (found.mode() & 0o777, found.gid()) == (0o700, uid)
                    && is_own(machine, &home)
                    && mode != 0o700 =>
            {
                fs::set_permissions(&home, fs::Permissions::from_mode(mode))?;
            }
            Ok(_) => {}
            Err(_) => missing.push((home, Owner { uid, gid: uid })),
        }
    }
    machine.record.homes.extend(missing.iter().map(|(home, _)| home.clone()));
    machine.save()?;
    missing.iter().try_for_each(|(home, owner)| make_home(home, mode, *owner))?;
    make_group_folders(machine)
}

/// What a member makes there belongs to the group. A folder that exists keeps its mode.
fn make_group_folders(machine: &mut Machine) -> Result<()> {
    let all = Path::new(GROUP_FOLDERS);
    if machine.record.groups.is_empty() {
        return Ok(());
    }
    if !all.try_exists()? {
        machine.record.homes.insert(all.to_owned());
        machine.save()?;
        files::make_dir(all, 0o755, None)?;
    }
    ensure!(fs::symlink_metadata(all)?.uid() == 0, "{GROUP_FOLDERS} does not belong to root");
    for (name, &gid) in &machine.record.groups {
        match fs::symlink_metadata(all.join(name)) {
            // The group was given another gid.
            Ok(found) if found.gid() != gid && is_own(machine, all) => {
                let (old, new) = (format!("--from=:{}", found.gid()), format!(":{gid}"));
                let folder = all.join(name).to_string_lossy().into_owned();
                programs::run_within(
                    BULK_DEADLINE,
                    &["chown", "-R", "--no-dereference", &old, &new, &folder],
                )?;
            }
            Ok(_) => {}
            Err(_) => {
                let unfinished = all.join(format!(".muster-new-{gid}"));
                files::make_dir(&unfinished, 0o2770, Some(Owner { uid: 0, gid }))?;
                fs::rename(&unfinished, all.join(name))?;
            }
        }
    }
    Ok(())
}

/// Two heads may make it at once.
fn make_home(home: &Path, mode: u32, owner: Owner) -> Result<()> {
    let unfinished = home.with_file_name(format!(".muster-new-{}", owner.uid));
    match fill_home(&unfinished, home, mode, owner) {
        Err(_) if home.exists() => files::remove(&unfinished),
        made => made,
    }
}

fn fill_home(unfinished: &Path, home: &Path, mode: u32, owner: Owner) -> Result<()> {
    files::remove(unfinished)?;
    files::make_dir(unfinished, 0o700, None)?;
    for entry in fs::read_dir("/etc/skel").into_iter().flatten().flatten() {
        if let Ok(content) = fs::read(entry.path()) {
            let copy = unfinished.join(entry.file_name());
            files::replace_unsynced(&copy, &content, 0o644, Some(owner))?;
        }
    }
    files::make_dir(unfinished, mode, Some(owner))?;
    fs::rename(unfinished, home).with_context(|| format!("cannot make {}", home.display()))?;
    selinux::relabel(home);
    Ok(())
}

/// Those of removed users too.
fn set_homes_aside(machine: &mut Machine) -> Result<()> {
    let homes: Vec<PathBuf> =
        machine.record.homes.iter().filter(|home| is_local(home)).cloned().collect();
    // A record of the first release does not have the uids of removed users.
    let owners = homes.iter().flat_map(fs::symlink_metadata).map(|home| home.uid());
    machine.record.former_uids.extend(owners);
    machine.save()?;
    set_aside::take(machine, What::Homes, Path::new(HOME), &homes)
}
