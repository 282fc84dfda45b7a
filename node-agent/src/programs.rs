//! Finds and runs other programs: never through a shell, and never without a deadline.

use std::{
    env,
    ffi::OsString,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    sync::OnceLock,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use muster_proto::SLURM_CLIENTS;
use nix::libc::{SIGKILL, SIGTERM};
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessGroup};
use tokio::{io::AsyncReadExt, net::unix::pipe, time::timeout};

use crate::distro;

/// systemd alone may take 90 s to stop a unit, and as long to start it.
pub const USUAL_DEADLINE: Duration = Duration::from_secs(300);
/// For work that grows with the size of a disk or of users' data.
pub const BULK_DEADLINE: Duration = Duration::from_secs(24 * 3600);
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const MOST_OUTPUT_BYTES: usize = 256 << 20;
/// All that a pipe holds, where pages have 64 KiB.
const PIPE_BYTES: usize = 1 << 20;

static SLURM_PREFIX: OnceLock<PathBuf> = OnceLock::new();

/// Only the first call counts.
pub fn set_slurm_prefix(prefix: PathBuf) {
    SLURM_PREFIX.get_or_init(|| prefix);
}

/// Set where Slurm is not from the distribution's packages.
pub fn slurm_prefix() -> Option<&'static Path> {
    SLURM_PREFIX.get().map(PathBuf::as_path)
}

/// The agent's PATH, and the folders of daemons, which an ordinary user's lacks.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin".into());
    path.push(":/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin");
    path.push(distro::current().paths.more_programs);
    // Last, since it may lie on a mount that hangs.
    if let Some(prefix) = slurm_prefix() {
        path.push(format!(":{0}/sbin:{0}/bin", prefix.display()));
    }
    path
}

/// The error says which package to install.
pub fn find(program: &str) -> Result<PathBuf> {
    let is_slurms = program.starts_with("slurm") || SLURM_CLIENTS.contains(&program);
    if let Some(prefix) = slurm_prefix().filter(|_| is_slurms) {
        let places = ["sbin", "bin"].map(|folder| prefix.join(folder).join(program));
        let found = places.into_iter().find(|path| path.is_file());
        return found.with_context(|| format!("{program} is not under {}", prefix.display()));
    }
    let found =
        which::which_in_global(program, Some(search_path()))?.find(|path| path.is_absolute());
    let distro = distro::current();
    found.with_context(|| match distro.package_of(program) {
        Some(package) => format!("{program} is not installed: {} {package}", distro.install),
        None => format!("{program} is not installed"),
    })
}

pub fn own_program() -> Result<PathBuf> {
    let path = env::current_exe().context("cannot find the agent's own program")?;
    // Linux marks the path of a program that was upgraded while it runs.
    Ok(path.to_string_lossy().trim_end_matches(" (deleted)").into())
}

/// Keeps the agent's own settings, a join token among them, from the program and so from jobs.
pub fn command(program: &str) -> Result<Command> {
    const OURS: [&str; 4] = ["MUSTER_", "SLURM_", "NOTIFY_SOCKET", "WATCHDOG_"];
    let mut command = Command::new(find(program)?);
    command.env("PATH", search_path()).stdin(Stdio::null());
    for (name, _) in env::vars_os() {
        if OURS.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    Ok(command)
}

/// Returns what the program printed, if it succeeds. It blocks.
pub fn run(argv: &[&str]) -> Result<String> {
    run_within(USUAL_DEADLINE, argv)
}

pub fn run_within(deadline: Duration, argv: &[&str]) -> Result<String> {
    let mut command = command(argv[0])?;
    command.args(&argv[1..]);
    let output = wait_for(command, deadline)?;
    output.into_text().with_context(|| format!("{} failed", argv.join(" ")))
}

/// [`execute`], for a thread that may block.
pub fn wait_for(command: Command, deadline: Duration) -> Result<Output> {
    let program = Path::new(command.get_program()).to_owned();
    let ran = block_on(async { Ok(execute(command, deadline, Keep::ALL).await?) });
    ran.with_context(|| format!("cannot run {}", program.display()))
}

/// Uses a thread of its own, since the caller's may belong to a runtime.
pub fn block_on<T: Send>(work: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work);
    thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// How many bytes of a program's output to keep. The rest is read too, so that it never blocks.
#[derive(Clone, Copy)]
pub enum Keep {
    /// Of each stream.
    First(usize),
    /// Of both streams together, as `stdout`.
    Last(usize),
}

impl Keep {
    pub const ALL: Self = Self::First(MOST_OUTPUT_BYTES);
}

pub struct Output {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub truncated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum End {
    #[error("{0}")]
    Exited(ExitStatus),
    #[error("it was stopped after {} s", .0.as_secs())]
    TimedOut(Duration),
}

impl Output {
    /// All of stdout, or else the program's complaint on one line.
    pub fn into_text(self) -> Result<String> {
        let End::Exited(status) = self.end else { return Err(self.end.into()) };
        if !status.success() {
            // sacctmgr complains on stdout.
            let streams = [&self.stderr, &self.stdout].map(|said| String::from_utf8_lossy(said));
            let said = streams.iter().map(|said| said.trim()).find(|said| !said.is_empty());
            anyhow::bail!(
                said.map_or(status.to_string(), |said| format!(
                    "{:.1000}",
                    said.replace('\n', "; ")
                ))
            );
        }
        ensure!(!self.truncated, "it printed too much");
        Ok(String::from_utf8_lossy(&self.stdout).into_owned())
    }
}

/// Runs a program in a process group of its own, which is ended at the deadline. It returns when
/// the program has ended, and not its output, which something like NHC's watchdog may keep open.
pub async fn execute(command: Command, deadline: Duration, keep: Keep) -> io::Result<Output> {
    execute_on(Stdio::null(), command, deadline, keep).await
}

pub async fn execute_on(
    input: Stdio,
    mut command: Command,
    deadline: Duration,
    keep: Keep,
) -> io::Result<Output> {
    let (mut stdout, out) = Capture::new(keep)?;
    let (mut stderr, err) = Capture::new(keep)?;
    let err = if matches!(keep, Keep::Last(_)) { out.try_clone()? } else { err };
    command.stdin(input).stdout(out).stderr(err);
    let mut group = Group::spawn(command)?;
    let end = tokio::select! {
        end = group.wait(deadline) => end?,
        never = stdout.keep_reading() => match never {},
        never = stderr.keep_reading() => match never {},
    };
    stdout.read_rest();
    stderr.read_rest();
    let truncated = stdout.truncated || stderr.truncated;
    Ok(Output { end, stdout: stdout.kept, stderr: stderr.kept, truncated })
}

/// Asks its processes to end when dropped early, so that `srun` gives up its job.
pub struct Group(Box<dyn ChildWrapper>);

impl Group {
    pub fn spawn(command: Command) -> io::Result<Self> {
        let command = tokio::process::Command::from(command);
        CommandWrap::from(command).wrap(ProcessGroup::leader()).spawn().map(Self)
    }

    /// Ends its processes at the deadline.
    pub async fn wait(&mut self, deadline: Duration) -> io::Result<End> {
        if let Ok(status) = timeout(deadline, self.0.inner_mut().wait()).await {
            return status.map(End::Exited);
        }
        // Each of these fails if all have ended meanwhile.
        self.0.signal(SIGTERM).ok();
        timeout(GRACE, self.0.inner_mut().wait()).await.ok();
        self.0.signal(SIGKILL).ok();
        Ok(End::TimedOut(deadline))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Once the leader has been waited for, its id may become another group's.
        if self.0.id().is_some() {
            self.0.signal(SIGTERM).ok();
        }
    }
}

pub fn output_pipe() -> io::Result<(pipe::Receiver, io::PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    Ok((pipe::Receiver::from_owned_fd(reader.into())?, writer))
}

/// What the pipe holds now. Does not wait.
pub fn rest_in(pipe: &pipe::Receiver) -> Vec<u8> {
    let mut rest = vec![0; PIPE_BYTES];
    let length = nix::unistd::read(pipe.as_fd(), &mut rest).unwrap_or(0);
    rest.truncate(length);
    rest
}

struct Capture {
    pipe: pipe::Receiver,
    keep: Keep,
    kept: Vec<u8>,
    truncated: bool,
}

impl Capture {
    fn new(keep: Keep) -> io::Result<(Self, io::PipeWriter)> {
        let (pipe, writer) = output_pipe()?;
        Ok((Self { pipe, keep, kept: Vec::new(), truncated: false }, writer))
    }

    async fn keep_reading(&mut self) -> std::convert::Infallible {
        while let Ok(1..) = self.pipe.read_buf(&mut self.kept).await {
            self.trim();
        }
        std::future::pending().await
    }

    fn read_rest(&mut self) {
        self.kept.extend(rest_in(&self.pipe));
        self.trim();
    }

    fn trim(&mut self) {
        let (Keep::First(most) | Keep::Last(most)) = self.keep;
        let excess = self.kept.len().saturating_sub(most);
        self.truncated |= excess > 0;
        match self.keep {
            Keep::First(_) => self.kept.truncate(most),
            Keep::Last(_) => {
                self.kept.drain(..excess);
            }
        }
        self.kept.reserve(16 << 10);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, deadline: Duration, keep: Keep) -> Output {
        let mut command = command("sh").unwrap();
        command.args(["-c", script]);
        execute(command, deadline, keep).await.unwrap()
    }

    #[tokio::test]
    async fn output_is_capped_at_either_end_and_never_blocks_the_program() {
        let script = "seq 100000; echo bad >&2";
        let first = shell(script, USUAL_DEADLINE, Keep::First(4)).await;
        assert_eq!((&*first.stdout, &*first.stderr), (&b"1\n2\n"[..], &b"bad\n"[..]));
        assert!(first.truncated);
        assert_eq!(shell(script, USUAL_DEADLINE, Keep::Last(11)).await.stdout, b"100000\nbad\n");
    }

    #[tokio::test]
    async fn a_program_that_ignores_sigterm_ends_at_its_deadline() {
        let deadline = Duration::from_secs(1);
        let output = shell("trap '' TERM; sleep 600", deadline, Keep::ALL).await;
        assert_eq!(output.end, End::TimedOut(deadline));
    }

    #[test]
    fn an_error_names_the_command_and_its_complaint() {
        let error = run(&["sh", "-c", "echo no >&2; exit 3"]).unwrap_err();
        assert_eq!(format!("{error:#}"), "sh -c echo no >&2; exit 3 failed: no");
    }
}
