//! The site's own checks: programs in one directory, such as a link to NHC.

use std::{
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use muster_proto::v1::Condition;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, geteuid},
};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::{Child, Command},
    time::timeout,
};

use super::{fault, warning};
use crate::probe::sysfs;

const CHECK: &str = "script";
const MAX_SCRIPTS: usize = 64;
const KEPT_OUTPUT_BYTES: usize = 4096;
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// What editors and package managers leave beside a file.
const LEFTOVERS: [&str; 8] =
    ["~", ".bak", ".orig", ".disabled", ".dpkg-old", ".dpkg-dist", ".rpmsave", ".rpmnew"];

/// Runs them one after another, in name order.
pub async fn check(directory: &Path, limit: Duration) -> Vec<Condition> {
    let mut names = sysfs::entries(directory);
    names.retain(|name| !name.starts_with('.') && !LEFTOVERS.iter().any(|end| name.ends_with(end)));
    let mut conditions = Vec::new();
    if names.len() > MAX_SCRIPTS {
        let message = format!("only the first {MAX_SCRIPTS} checks in {} run", directory.display());
        conditions.push(warning(CHECK, message));
    }
    for name in names.iter().take(MAX_SCRIPTS) {
        let path = directory.join(name);
        let not_run =
            |cause: &str| warning(CHECK, format!("{} did not run: {cause}", path.display()));
        conditions.extend(match refusal(&path) {
            Some(cause) => Some(not_run(cause)),
            None => match run(&path, limit).await {
                Ok(None) => None,
                Ok(Some(trouble)) => Some(fault(CHECK, format!("check {name}: {trouble}"))),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Some(not_run("its #! line names no program, or ends in CRLF"))
                }
                Err(error) => Some(not_run(&format!("{error}; does it begin with #!"))),
            },
        });
    }
    conditions
}

fn refusal(path: &Path) -> Option<&'static str> {
    let Ok(file) = path.metadata() else { return Some("it is a link to nothing") };
    if !file.is_file() || file.mode() & 0o111 == 0 {
        Some("it is not an executable file")
    } else if file.mode() & 0o022 != 0 || ![0, geteuid().as_raw()].contains(&file.uid()) {
        Some("other users can change it")
    } else {
        None
    }
}

/// What is wrong, if anything is.
async fn run(path: &Path, limit: Duration) -> io::Result<Option<String>> {
    let (reader, writer) = io::pipe()?;
    let mut child = Command::new(path)
        .env_clear()
        .env("PATH", PATH)
        // NHC would otherwise drain the node itself, under a reason that Muster must leave alone.
        .env("MARK_OFFLINE", "0")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    let group = child.id().map(|id| Pid::from_raw(id.cast_signed()));
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let mut output = Vec::new();

    let Ok(status) = timeout(limit, finish(&mut child, &mut reader, &mut output)).await else {
        if let Some(group) = group {
            let _ = killpg(group, Signal::SIGKILL);
        }
        return Ok(Some(format!("no result in {}", humantime::format_duration(limit))));
    };
    let status = status?;
    let output = String::from_utf8_lossy(&output);
    let last_line = output.lines().rfind(|line| !line.trim().is_empty());
    Ok((!status.success()).then(|| last_line.map_or_else(|| status.to_string(), Into::into)))
}

/// Ends with the process and not with its output, which NHC's watchdog keeps open.
async fn finish(
    child: &mut Child,
    reader: &mut pipe::Receiver,
    output: &mut Vec<u8>,
) -> io::Result<ExitStatus> {
    let mut keep_end = |bytes: &[u8]| {
        output.extend_from_slice(bytes);
        output.drain(..output.len().saturating_sub(KEPT_OUTPUT_BYTES));
    };
    let mut buffer = vec![0; 1 << 16];
    let status = loop {
        tokio::select! {
            status = child.wait() => break status,
            Ok(count @ 1..) = reader.read(&mut buffer) => keep_end(&buffer[..count]),
        }
    };
    if let Ok(count) = nix::unistd::read(&*reader, &mut buffer) {
        keep_end(&buffer[..count]);
    }
    status
}
