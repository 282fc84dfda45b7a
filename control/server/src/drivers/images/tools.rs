//! The programs that make images.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::progress;
use crate::drivers::program;

/// A build may compile drivers, after a download from a slow mirror.
const DEADLINE: Duration = Duration::from_secs(6 * 3600);

/// Runs `command`, from the Debian `package`, and returns its stdout. Its stderr is the user's.
pub fn run(command: &mut Command, package: &str) -> Result<Vec<u8>> {
    run_to(Stdio::piped(), command, package)
}

pub fn run_to(stdout: Stdio, command: &mut Command, package: &str) -> Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output = match program::run_in_foreground(command.stdout(stdout), DEADLINE) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("cannot run {name}; install the package {package}")
        }
        output => output.with_context(|| format!("cannot run {name}"))?,
    };
    ensure!(output.status.success(), "{name} failed ({}); see its output above", output.status);
    Ok(output.stdout)
}

#[derive(Clone, Copy)]
pub enum Compression {
    Zstd,
    Gzip,
}

/// A `mksquashfs` call. Nodes keep the result in memory and read it all day, so unpacking speed
/// matters more than size. Its stdout is for a person.
pub fn mksquashfs(folder: &Path, out: &Path, compression: Compression, level: u8) -> Command {
    let mut command = Command::new("mksquashfs");
    command.arg(folder).arg(out).args(["-noappend", "-quiet", "-exit-on-error"]);
    command.arg(if progress::is_on_terminal() { "-progress" } else { "-no-progress" });
    let name = match compression {
        Compression::Zstd => "zstd",
        Compression::Gzip => "gzip",
    };
    command.args(["-comp", name, "-Xcompression-level", &level.to_string()]);
    command
}

/// Makes the folders above `path` inside `root`, readable by all whatever the umask.
pub fn make_parents(root: &Path, path: &str) -> Result<()> {
    for (end, _) in path.match_indices('/') {
        let folder = root.join(&path[..end]);
        if !folder.exists() {
            fs::create_dir(&folder)?;
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}

/// Writes a file at a relative `path` inside `root`.
pub fn install(root: &Path, path: &str, mode: u32, content: &[u8]) -> Result<()> {
    make_parents(root, path)?;
    let file = root.join(path);
    fs::write(&file, content).with_context(|| format!("write {}", file.display()))?;
    Ok(fs::set_permissions(file, fs::Permissions::from_mode(mode))?)
}
