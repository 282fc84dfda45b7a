//! Processes that may have been started by an earlier agent.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

const AFTER_SIGKILL: Duration = Duration::from_secs(10);

static BOOT: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
});

/// Pids are used again, so a process is also known by its boot and start time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    boot: String,
    started: u64,
}

impl Process {
    pub fn find(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let (state, threads, started) = (fields.first()?, fields.get(17)?, fields.get(19)?);
        // The main thread turns into a zombie while the others may still hold ports and files.
        let is_dead = ["Z", "X"].contains(state) && ["0", "1"].contains(threads);
        (!is_dead).then_some(Self { pid, boot: BOOT.clone(), started: started.parse().ok()? })
    }

    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::find(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    pub fn name(&self) -> Option<String> {
        self.status("Name:")
    }

    pub fn has_variable(&self, assignment: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == assignment.as_bytes())
    }

    pub fn real_uid(&self) -> Option<u32> {
        self.status("Uid:")
    }

    fn status<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
    }

    /// This process and all below it.
    pub fn with_descendants(self) -> Vec<Self> {
        let mut others: Vec<(Option<i32>, _)> =
            Self::all().into_iter().map(|it| (it.status("PPid:"), it)).collect();
        let (mut family, mut next) = (vec![self], 0);
        while let Some(parent) = family.get(next).map(|it| it.pid) {
            family.extend(others.extract_if(.., |it| it.0 == Some(parent)).map(|it| it.1));
            next += 1;
        }
        family
    }

    pub fn signal(&self, signal: Signal) {
        if self.is_alive() {
            // It may end by itself at any moment. What counts is that it is gone afterwards.
            let _ = kill(Pid::from_raw(self.pid), signal);
        }
    }

    pub fn terminate(&self, grace: Duration) -> Result<()> {
        self.signal(Signal::SIGTERM);
        wait_until(grace, || !self.is_alive());
        kill_all(std::slice::from_ref(self))
    }
}

pub fn kill_all(processes: &[Process]) -> Result<()> {
    processes.iter().for_each(|process| process.signal(Signal::SIGKILL));
    for process in processes {
        let is_gone = wait_until(AFTER_SIGKILL, || !process.is_alive());
        ensure!(is_gone, "process {} does not end, even when killed", process.pid);
    }
    Ok(())
}

/// Returns whether the condition came true in time.
pub fn wait_until(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > patience {
            return false;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
    true
}

/// Asks the kernel, since Slurm logs an error for each connection that says nothing.
pub fn is_listening(port: u16) -> bool {
    const LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().flat_map(File::open).any(|table| {
        let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1);
        // Listeners come first, and a head may have thousands of other rows.
        rows.take_while(|row| row.split_whitespace().nth(3) == Some(LISTEN))
            .any(|row| row.split_whitespace().nth(1).is_some_and(|it| it.ends_with(&suffix)))
    })
}
