//! An open folder. It stays the same one whatever a user does to its path meanwhile.

use std::{
    ffi::{OsStr, OsString},
    os::fd::OwnedFd,
    path::Path,
};

use nix::{
    Result,
    errno::Errno,
    fcntl::{AtFlags, OFlag, open, openat, renameat},
    sys::stat::{FileStat, Mode, fchmod, fstat, fstatat, mkdirat},
    unistd::fsync,
};

/// O_PATH needs no right to read the folders on the way.
const NO_LINK: OFlag =
    OFlag::O_PATH.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

pub struct Folder(OwnedFd);

impl Folder {
    /// Fails with ENOTDIR if any part of the absolute `path` is a link.
    pub fn open(path: &Path) -> Result<Self> {
        let root = Self(open("/", NO_LINK, Mode::empty())?);
        path.iter().skip(1).try_fold(root, |folder, name| folder.enter(name))
    }

    pub fn enter(&self, name: &OsStr) -> Result<Self> {
        openat(&self.0, name, NO_LINK, Mode::empty()).map(Self)
    }

    /// Enters `name`, after making it, closed to others, if it is missing.
    pub fn make(&self, name: &OsStr) -> Result<Self> {
        match mkdirat(&self.0, name, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => self.enter(name),
            Err(error) => Err(error),
        }
    }

    pub fn stat(&self) -> Result<FileStat> {
        fstat(&self.0)
    }

    /// Of the entry itself, if it is a link.
    pub fn owner_of(&self, name: &OsStr) -> Result<u32> {
        fstatat(&self.0, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(|found| found.st_uid)
    }

    /// Moves an entry to `target`, with a number after `new_name` if that is taken. Returns its name.
    pub fn move_to(&self, name: &OsStr, target: &Self, new_name: &OsStr) -> Result<OsString> {
        let mut unused = new_name.to_owned();
        let mut number = 1;
        while target.owner_of(&unused).is_ok() {
            number += 1;
            unused = new_name.to_owned();
            unused.push(format!(".{number}"));
        }
        renameat(&self.0, name, &target.0, &*unused)?;
        Ok(unused)
    }

    pub fn close_to_others(&self) -> Result<()> {
        fchmod(self.for_reading()?, Mode::S_IRWXU)
    }

    pub fn sync(&self) -> Result<()> {
        fsync(self.for_reading()?)
    }

    fn for_reading(&self) -> Result<OwnedFd> {
        openat(&self.0, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
    }
}
