//! The Slurm that this agent would run.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use anyhow::{Context, Result};

/// An ordinary user's PATH leaves these out.
const DAEMON_DIRECTORIES: [&str; 2] = ["/usr/local/sbin", "/usr/sbin"];

/// A daemon and the time of its file, which tells when to ask for the version again. The client
/// commands do not serve: they want a config even for `-V`.
pub fn find() -> Option<(PathBuf, SystemTime)> {
    let path = env::var_os("PATH").unwrap_or_default();
    ["slurmd", "slurmctld"].iter().find_map(|daemon| {
        let mut directories = env::split_paths(&path).chain(DAEMON_DIRECTORIES.map(PathBuf::from));
        directories.find_map(|directory| {
            let program = directory.join(daemon);
            let modified = program.metadata().ok()?.modified().ok()?;
            Some((program, modified))
        })
    })
}

pub fn version(program: &Path) -> Result<String> {
    let failed = || format!("`{} -V` printed no version", program.display());
    let output = Command::new(program).arg("-V").output().with_context(failed)?;
    // `slurm 24.11.5`, or `slurm-wlm 24.11.5` on Debian.
    let printed = String::from_utf8_lossy(&output.stdout);
    let version = printed.split_whitespace().find(|word| word.starts_with(char::is_numeric));
    version.map(Into::into).with_context(failed)
}
