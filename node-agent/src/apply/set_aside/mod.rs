//! Puts what a cluster leaves on a node out of its users' reach, and keeps it until an admin asks.
//!
//! Data is renamed into a closed folder on its own file system, so it needs neither time nor room.

mod catalog;
mod leftovers;

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, DirBuilder, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

pub use self::{catalog::Catalog, leftovers::take_leftovers};
use super::{files, machine::Machine, site::Mounts};

/// The closed folder of each file system but the catalog's own.
const VAULT: &str = ".muster-set-aside";

#[derive(Debug, Clone, Copy)]
pub enum What {
    Homes,
    Queue,
    Logs,
    Accounting,
    /// What users left outside their homes.
    Scratch,
}

impl What {
    fn name(self) -> &'static str {
        match self {
            Self::Homes => "homes",
            Self::Queue => "queue",
            Self::Logs => "logs",
            Self::Accounting => "accounting",
            Self::Scratch => "scratch",
        }
    }
}

/// Sets aside the entries of `dir` whose names begin with `prefix`.
pub fn take_from(machine: &Machine, what: What, dir: &Path, prefix: &str) -> Result<()> {
    if !dir.try_exists()? {
        return Ok(());
    }
    let mut items = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let name = entry?.file_name();
        if name != VAULT && name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            items.push(dir.join(name));
        }
    }
    take(machine, what, dir, &items)
}

/// Sets aside those `items` that exist, each under its path below `base`. A call that was cut
/// short is finished by the next.
pub fn take(machine: &Machine, what: What, base: &Path, items: &[PathBuf]) -> Result<()> {
    let mut mover = Mover {
        catalog: Catalog::new(&machine.paths),
        cluster: machine.record.cluster_name(),
        what,
        mounts: Mounts::read()?,
        folders: HashMap::new(),
        filled: BTreeSet::new(),
    };
    mover.catalog.create()?;
    for item in items.iter().filter(|item| item.symlink_metadata().is_ok()) {
        let moved = mover.take(item, item.strip_prefix(base)?);
        moved.with_context(|| format!("cannot set {} aside", item.display()))?;
    }
    for folder in mover.filled {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

struct Mover<'a> {
    catalog: Catalog,
    cluster: &'a str,
    what: What,
    mounts: Mounts,
    /// By their vault.
    folders: HashMap<PathBuf, PathBuf>,
    filled: BTreeSet<PathBuf>,
}

impl Mover<'_> {
    fn take(&mut self, item: &Path, name: &Path) -> Result<()> {
        let parent = item.parent().context("it has no folder")?.canonicalize()?;
        let top = self.top_of(&parent);
        let own = self.catalog.dir();
        let vault = if top == self.top_of(own) { own.to_owned() } else { top.join(VAULT) };
        // A rename cannot leave an XFS project either, which nothing shows beforehand.
        self.rename(item, vault, name).or_else(|_| self.rename(item, parent.join(VAULT), name))
    }

    /// The highest folder of the same mount and subvolume.
    fn top_of<'a>(&self, dir: &'a Path) -> &'a Path {
        let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
        let is_top = |path: &&Path| {
            self.mounts.device_at(path).is_some() || path.parent().and_then(device) != device(path)
        };
        dir.ancestors().find(is_top).unwrap_or(dir)
    }

    fn rename(&mut self, item: &Path, vault: PathBuf, name: &Path) -> Result<()> {
        if !self.folders.contains_key(&vault) {
            let stray = make_vault(&vault)?;
            let folder = self.catalog.open_folder(self.cluster, self.what.name(), &vault)?;
            self.folders.insert(vault.clone(), folder);
            if let Some(stray) = stray {
                self.rename(&stray, vault.clone(), Path::new(VAULT))?;
            }
        }
        // It was that stray.
        if item == vault {
            return Ok(());
        }
        let target = unused(self.folders[&vault].join(name));
        let parent = target.parent().context("it has no name")?;
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        fs::rename(item, &target)?;
        self.filled.insert(parent.to_owned());
        Ok(())
    }
}

fn is_vault(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| {
        found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0
    })
}

/// Anyone can take its name in a place like /tmp. Returns where what they made is now.
fn make_vault(vault: &Path) -> Result<Option<PathBuf>> {
    let mut stray = None;
    match vault.symlink_metadata() {
        Ok(found) if found.is_dir() && found.uid() == geteuid().as_raw() => {
            files::make_dir(vault, 0o700, None)?;
        }
        found => {
            if found.is_ok() {
                fs::rename(vault, stray.insert(unused(vault.to_owned())))?;
            }
            DirBuilder::new().mode(0o700).create(vault)?;
        }
    }
    ensure!(is_vault(vault), "{} cannot be closed to other users", vault.display());
    Ok(stray)
}

/// `path`, with a number after it if it is taken.
fn unused(path: PathBuf) -> PathBuf {
    let numbered = (2..).map(|number| path.with_added_extension(number.to_string()));
    let mut names = [path.clone()].into_iter().chain(numbered);
    names.find(|name| name.symlink_metadata().is_err()).expect("numbers do not run out")
}
