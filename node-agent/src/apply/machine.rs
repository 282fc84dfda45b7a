//! The machine as a step sees it, and files written so that they can be taken back.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    Options, daemons,
    files::{self, Owner},
    paths::Paths,
    record::{Original, Record, WrittenFile},
    steps::Holds,
};

pub struct Machine {
    pub name: String,
    /// The agent has --manage-host.
    pub managed: bool,
    /// Daemons are systemd's units.
    pub systemd: bool,
    pub paths: Paths,
    pub record: Record,
    /// Why slurmd must not start yet.
    pub not_ready: Vec<String>,
    pub upkeep: Option<crate::monitor::Keeper>,
    /// What the earlier steps of this pass hold back.
    pub held: Holds,
    pub ssh_host_keys: Vec<String>,
    pub(super) starts: HashMap<String, daemons::Start>,
    step: &'static str,
    written: BTreeSet<PathBuf>,
}

impl Machine {
    pub fn open(options: &Options, name: String) -> Result<Self> {
        let paths = Paths::new(options)?;
        files::make_dir(&paths.own, 0o700, None)?;
        let record = Record::load(&paths.record())?;
        anyhow::ensure!(
            record.cluster_id.is_empty() || options.manage_host == record.managed,
            "this node joined its cluster {} --manage-host: start it so until it has left",
            if record.managed { "with" } else { "without" }
        );
        Ok(Self {
            name,
            managed: options.manage_host,
            systemd: options.manage_host && daemons::systemd_is_running(),
            record,
            paths,
            not_ready: Vec::new(),
            upkeep: options.upkeep.clone(),
            held: Holds::Nothing,
            ssh_host_keys: Vec::new(),
            starts: HashMap::new(),
            step: "",
            written: BTreeSet::new(),
        })
    }

    pub fn save(&self) -> Result<()> {
        self.record.save(&self.paths.record())
    }

    /// A package's system account, or `None` where everything runs as the agent's user.
    pub fn account(&self, name: &str) -> Result<Option<Owner>> {
        self.managed.then(|| Owner::named(name)).transpose()
    }

    pub(super) fn begin(&mut self, step: &'static str) {
        self.step = step;
        self.written.clear();
    }

    /// Writes a file of the cluster's, and returns whether that changed it. A file that was there
    /// before is put back when this one is no longer wanted.
    pub fn write(
        &mut self,
        path: &Path,
        content: &[u8],
        mode: u32,
        owner: Option<Owner>,
    ) -> Result<bool> {
        if !self.record.files.contains_key(path) {
            let original = (self.keep_original(path))
                .with_context(|| format!("cannot keep a copy of {}", path.display()))?;
            self.record.files.insert(path.into(), WrittenFile { step: self.step.into(), original });
            self.save()?;
        }
        self.written.insert(path.into());
        files::replace(path, content, mode, owner)
    }

    fn keep_original(&self, path: &Path) -> Result<Option<Original>> {
        let Ok(metadata) = fs::metadata(path) else { return Ok(None) };
        anyhow::ensure!(metadata.is_file(), "it is not a file");
        let name = muster_proto::digest(path.as_os_str().as_bytes());
        let copy = self.paths.own.join("originals").join(name);
        files::replace(&copy, &fs::read(path)?, 0o600, None)?;
        let mode = metadata.mode() & 0o7777;
        Ok(Some(Original { copy, mode, uid: metadata.uid(), gid: metadata.gid() }))
    }

    /// Whether the current step has written any file, in this pass or before.
    pub fn has_files(&self) -> bool {
        self.record.files.values().any(|file| file.step == self.step)
    }

    /// Takes back the current step's files that it has not written in this pass.
    pub fn take_back_rest(&mut self) -> Result<()> {
        let mut rest = self.record.files.clone();
        rest.retain(|path, file| file.step == self.step && !self.written.contains(path));
        for (path, file) in rest {
            match &file.original {
                Some(Original { copy, mode, uid, gid }) => {
                    let content = fs::read(copy)
                        .with_context(|| format!("cannot put {} back", path.display()))?;
                    let owner = self.managed.then_some(Owner { uid: *uid, gid: *gid });
                    files::replace(&path, &content, *mode, owner)?;
                }
                None => files::remove(&path)?,
            }
            self.record.files.remove(&path);
            self.save()?;
            file.original.map_or(Ok(()), |original| files::remove(&original.copy))?;
        }
        Ok(())
    }
}
