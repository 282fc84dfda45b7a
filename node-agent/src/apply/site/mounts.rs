//! The mount table. Reading it never touches a file system, whose server may be gone.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

/// The device of the topmost mount at each place.
pub struct Mounts(HashMap<String, String>);

impl Mounts {
    pub fn read() -> Result<Self> {
        let table = fs::read("/proc/self/mountinfo")?;
        let entry = |line: &str| {
            let mut fields = line.split(' ');
            let device = fields.nth(2)?.to_owned();
            Some((fields.nth(1)?.to_owned(), device))
        };
        Ok(Self(String::from_utf8_lossy(&table).lines().filter_map(entry).collect()))
    }

    pub fn device_at(&self, place: &Path) -> Option<&String> {
        self.0.get(place.to_str()?)
    }

    /// Whether `place` shows a part of what is mounted at `volume`.
    pub fn is_bound(&self, place: &Path, volume: &Path) -> bool {
        self.device_at(place).is_some_and(|device| Some(device) == self.device_at(volume))
    }
}

pub fn bind(source: &Path, place: &Path) -> Result<()> {
    fs::create_dir_all(place)?;
    mount(Some(source), place, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot mount {} on {}", source.display(), place.display()))
}

/// Returns at once, even if a process still uses the mount or its server is gone.
pub fn detach(place: &Path) -> Result<()> {
    umount2(place, MntFlags::MNT_DETACH)
        .with_context(|| format!("cannot unmount {}", place.display()))
}
