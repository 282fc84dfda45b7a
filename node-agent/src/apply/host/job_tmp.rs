//! The private /tmp of jobs. Slurm removes each, unless its job was ended by force or its step crashed.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    apply::{
        mounts::{self, Mounts},
        steps::{Blocks, Step},
    },
    files,
};

/// The `BasePath` of Muster's job_container.conf.
pub const JOBS_FOLDER: &str = "/var/lib/muster-jobs";

pub const JOB_TMP: Step = Step {
    name: "job-tmp",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: |_, _, _| Ok(()),
    release: |machine| folders(&machine.name).iter().try_for_each(|(_, folder)| remove(folder)),
};

/// Each with its job. The site may have mounted a disk there, so only what Slurm made counts.
pub fn folders(node: &str) -> Vec<(u32, PathBuf)> {
    // Slurm adds the node's name if it was built to run several slurmds, as Debian's is.
    let bases = [Path::new(JOBS_FOLDER).join(node), JOBS_FOLDER.into()];
    let entries = bases.iter().flat_map(fs::read_dir).flatten().flatten();
    entries.filter_map(|entry| Some((job_of(&entry)?, entry.path()))).collect()
}

pub fn remove(folder: &Path) -> Result<()> {
    // The job's /dev/shm goes with this mount, once no process of the job is left.
    if Mounts::read()?.device_at(folder).is_some() {
        mounts::detach(folder)?;
    }
    files::remove(folder)
}

/// Slurm keeps the /tmp of job 7 in `7/.7` and its namespace in `7/.ns`. A step that crashed may
/// have removed either.
fn job_of(entry: &fs::DirEntry) -> Option<u32> {
    let job = entry.file_name().to_str()?.parse().ok()?;
    let (folder, tmp) = (entry.metadata().ok()?, entry.path().join(format!(".{job}")));
    let is_emptied = || {
        let inside = fs::read_dir(entry.path());
        (folder.uid(), folder.mode() & 0o777) == (0, 0o700)
            && inside.is_ok_and(|it| it.flatten().all(|file| file.file_name() == ".ns"))
    };
    (folder.is_dir() && (tmp.is_dir() || is_emptied())).then_some(job)
}
