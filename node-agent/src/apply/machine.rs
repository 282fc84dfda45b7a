//! The machine as a step sees it, and files written so that they can be taken back.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    string::FromUtf8Error,
};

use anyhow::{Context, Result};

use super::{
    Options, daemons,
    host::marked_block::with_block,
    paths::Paths,
    record::{Original, Record, WrittenFile},
    steps::Blocks,
};
use crate::files::{self, Owner};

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
    pub gpu_settings: Option<crate::monitor::GpuSettingsGate>,
    /// What the earlier steps of this pass hold back.
    pub blocks: Blocks,
    pub ssh_host_keys: Vec<String>,
    /// Why a Slurm daemon failed on a new config in this pass.
    pub start_failure: Option<String>,
    /// New accounts were left for later in this pass.
    pub accounts_wait: bool,
    /// The jobs for whose sake slurmctld was not given its new config in this pass.
    pub jobs_in_the_way: Option<String>,
    /// Changes each time that slurmctld has loaded a config.
    pub slurmctld_loads: tokio::sync::watch::Sender<()>,
    pub cluster_record: Option<super::cluster_record::Kept>,
    pub failed_upgrade: super::upgrade::Failure,
    pub(super) starts: HashMap<String, daemons::Start>,
    step: &'static str,
    written: BTreeSet<PathBuf>,
}

impl Machine {
    pub fn open(options: &Options, name: String) -> Result<Self> {
        let paths = Paths::new(options)?;
        let last = Record::load(&paths.record_in_state_dir())?;
        anyhow::ensure!(
            last.cluster_id.is_empty() || options.manage_host == last.managed,
            "this node joined its cluster {} --manage-host: start it so until it has left",
            if last.managed { "with" } else { "without" }
        );
        paths.make_own(!last.cluster_id.is_empty())?;
        let record = Record::load(&paths.record())?;
        Ok(Self {
            name,
            managed: options.manage_host,
            systemd: options.manage_host && daemons::systemd_is_running(),
            record,
            paths,
            not_ready: Vec::new(),
            gpu_settings: options.gpu_settings.clone(),
            blocks: Blocks::Nothing,
            ssh_host_keys: Vec::new(),
            start_failure: None,
            accounts_wait: false,
            jobs_in_the_way: None,
            slurmctld_loads: Default::default(),
            cluster_record: None,
            failed_upgrade: Default::default(),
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
        if self.claim(path)? {
            self.save()?;
        }
        files::replace(path, content, mode, owner)
    }

    /// Like `write`, for thousands of root's files. The next pass mends what a power cut spoils.
    pub fn write_many(&mut self, files: &[(PathBuf, String)], mode: u32) -> Result<()> {
        for (path, _) in files {
            self.claim(path)?;
        }
        self.save()?;
        for (path, content) in files {
            files::replace_unsynced(path, content.as_bytes(), mode, None)?;
        }
        Ok(())
    }

    /// Like `write`, for a key that only the cluster has. A file that holds it already is not the
    /// site's but an agent's that lost its record, so it is never put back.
    pub fn write_key(&mut self, path: &Path, key: &[u8], owner: Option<Owner>) -> Result<bool> {
        self.claim(path)?;
        let copy = self.copy_of(path);
        if fs::read(&copy).is_ok_and(|original| original == key) {
            self.record.files.entry(path.into()).and_modify(|file| file.original = None);
            self.save()?;
            files::remove(&copy)?;
        }
        self.save()?;
        files::replace(path, key, 0o600, owner)
    }

    /// Returns whether the record has to be saved.
    fn claim(&mut self, path: &Path) -> Result<bool> {
        let is_new = self.record.files.get(path).is_none_or(|file| file.step != self.step);
        if let Some(file) = self.record.files.get_mut(path) {
            self.step.clone_into(&mut file.step);
        } else {
            let original = (self.keep_original(path))
                .with_context(|| format!("cannot keep a copy of {}", path.display()))?;
            self.record.files.insert(path.into(), WrittenFile { step: self.step.into(), original });
        }
        self.written.insert(path.into());
        Ok(is_new)
    }

    fn copy_of(&self, path: &Path) -> PathBuf {
        self.paths.own.join("originals").join(muster_proto::digest(path.as_os_str().as_bytes()))
    }

    fn keep_original(&self, path: &Path) -> Result<Option<Original>> {
        let Ok(metadata) = fs::metadata(path) else { return Ok(None) };
        anyhow::ensure!(metadata.is_file(), "it is not a file");
        let copy = self.copy_of(path);
        files::replace(&copy, &fs::read(path)?, 0o600, None)?;
        let mode = metadata.mode() & 0o7777;
        Ok(Some(Original { mode, uid: metadata.uid(), gid: metadata.gid() }))
    }

    /// Whether the current step has written any file, in this pass or before.
    pub fn has_files(&self) -> bool {
        self.record.files.values().any(|file| file.step == self.step)
    }

    /// Takes back the current step's files that it has not written in this pass.
    pub fn take_back_rest(&mut self) -> Result<()> {
        let rest: Vec<_> = (self.record.files.iter())
            .filter(|(path, file)| file.step == self.step && !self.written.contains(*path))
            .map(|(path, file)| (path.clone(), file.original.clone()))
            .collect();
        if rest.is_empty() {
            return Ok(());
        }
        let taken_back = rest.iter().try_for_each(|(path, original)| {
            self.put_back(path, original.as_ref())?;
            self.record.files.remove(path);
            Ok(())
        });
        self.save()?;
        for (path, _) in rest.iter().filter(|(path, _)| !self.record.files.contains_key(path)) {
            files::remove(&self.copy_of(path))?;
        }
        taken_back
    }

    fn put_back(&self, path: &Path, original: Option<&Original>) -> Result<()> {
        let Some(&Original { mode, uid, gid }) = original else { return files::remove(path) };
        let content = fs::read(self.copy_of(path))
            .with_context(|| format!("cannot put {} back", path.display()))?;
        // Another step may have had its block in the file when the copy was made.
        let content = String::from_utf8(content)
            .map_or_else(FromUtf8Error::into_bytes, |text| with_block(&text, "").into_bytes());
        files::replace(path, &content, mode, self.managed.then_some(Owner { uid, gid })).map(drop)
    }
}
