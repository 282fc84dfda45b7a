//! slurmd's spool, where each job step listens on a socket. One that was killed leaves it behind.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

pub struct Step {
    pub job: u32,
    pub socket: PathBuf,
}

/// Whatever their names, for those who must miss no step.
pub fn sockets(spool: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(spool)?.flatten();
    let sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
    Ok(sockets.map(|entry| entry.path()).collect())
}

pub fn steps(spool: &Path) -> io::Result<Vec<Step>> {
    let step = |socket: PathBuf| Some(Step { job: job_of(socket.file_name()?)?, socket });
    Ok(fs::read_dir(spool)?.flatten().filter_map(|entry| step(entry.path())).collect())
}

/// From `NODE_JOB.STEP`.
pub fn job_of(socket: &OsStr) -> Option<u32> {
    socket.to_str()?.rsplit_once('_')?.1.split_once('.')?.0.parse().ok()
}
