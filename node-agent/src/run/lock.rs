//! One agent to a state directory. A POSIX lock, since the kernel tells who holds one, and the
//! daemons that outlive the agent do not inherit it.

use std::{
    fs::File,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
    sys::signal::{Signal, kill},
    unistd::Pid,
};

const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn take(state_dir: &Path) -> Result<File> {
    let file = open(state_dir)?;
    if let Some(holder) = try_lock(&file)? {
        bail!(
            "another agent (process {holder}) is using {}: stop it, or choose another --state-dir",
            state_dir.display()
        );
    }
    Ok(file)
}

/// Ends the agent that holds the lock, if there is one.
pub fn take_over(state_dir: &Path) -> Result<File> {
    let file = open(state_dir)?;
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while let Some(holder) = try_lock(&file)? {
        if Instant::now() > deadline {
            bail!("the agent (process {holder}) that uses {} does not end", state_dir.display());
        }
        // 0 stands for a holder that has just ended, or that lives in another PID namespace.
        if holder > 0 {
            match kill(Pid::from_raw(holder), Signal::SIGTERM) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(errno) => bail!("cannot end the agent (process {holder}): {errno}"),
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(file)
}

fn open(state_dir: &Path) -> Result<File> {
    let path = state_dir.join("agent.lock");
    let file = File::options().create(true).append(true).mode(0o600).open(&path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Takes the lock, or gives its holder.
fn try_lock(file: &File) -> Result<Option<libc::pid_t>> {
    let mut whole_file = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match fcntl(file, FcntlArg::F_SETLK(&whole_file)) {
        Ok(_) => Ok(None),
        Err(Errno::EAGAIN | Errno::EACCES) => {
            fcntl(file, FcntlArg::F_GETLK(&mut whole_file))?;
            Ok(Some(whole_file.l_pid))
        }
        Err(errno) => Err(errno).context("cannot lock the state directory"),
    }
}
