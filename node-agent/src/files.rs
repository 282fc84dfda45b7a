//! Files and folders, changed only when they differ, and never seen half written.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown, fchown},
    path::Path,
};

use anyhow::{Context, Result};

use crate::{nss, selinux};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };

    pub fn named(name: &str) -> Result<Self> {
        let user = nss::user(name)?.with_context(|| format!("there is no user {name}"))?;
        Ok(Self { uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }
}

/// Returns whether the file had to be changed. With no owner it is the agent's.
pub fn replace(path: &Path, content: &[u8], mode: u32, owner: Option<Owner>) -> Result<bool> {
    write(path, content, mode, owner, File::sync_all)
}

/// Like `replace`, for files that come in thousands and that a power cut may leave empty.
pub fn replace_unsynced(
    path: &Path,
    content: &[u8],
    mode: u32,
    owner: Option<Owner>,
) -> Result<bool> {
    write(path, content, mode, owner, |_| Ok(()))
}

fn write(
    path: &Path,
    content: &[u8],
    mode: u32,
    owner: Option<Owner>,
    sync: fn(&File) -> io::Result<()>,
) -> Result<bool> {
    let is_right = fs::metadata(path).is_ok_and(|it| {
        it.len() == content.len() as u64
            && it.mode() & 0o7777 == mode
            && owner.is_none_or(|owner| owner == Owner { uid: it.uid(), gid: it.gid() })
    });
    if is_right && fs::read(path).is_ok_and(|old| old == content) {
        return Ok(false);
    }
    let write = || -> io::Result<()> {
        let dir = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        make_parents(dir)?;
        let mut file = tempfile::Builder::new().prefix(".muster").tempfile_in(dir)?;
        file.write_all(content)?;
        fchown(file.as_file(), owner.map(|owner| owner.uid), owner.map(|owner| owner.gid))?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        selinux::copy_label(path, file.path());
        sync(file.as_file())?;
        file.persist(path)?;
        sync(&File::open(dir)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}

fn make_parents(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(dir)
}

pub fn make_dir(path: &Path, mode: u32, owner: Option<Owner>) -> Result<()> {
    make_parents(path)
        .and_then(|()| chown(path, owner.map(|owner| owner.uid), owner.map(|owner| owner.gid)))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot make the folder {}", path.display()))
}

/// Removes a file or a whole folder, if it is there. Links are not followed.
pub fn remove(path: &Path) -> Result<()> {
    let removed = fs::symlink_metadata(path)
        .and_then(|it| if it.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Removes the entries of a folder that `chosen` picks.
pub fn remove_in(dir: &Path, chosen: impl Fn(&fs::DirEntry) -> bool) -> Result<()> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(chosen).try_for_each(|entry| remove(&entry.path()))
}
