//! A new release of Slurm. Its daemons rewrite the queue and the database in a form that the old
//! ones cannot read, so a head keeps a copy of both first, however the release came.

mod apt;
mod dnf;
mod packages;

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use muster_proto::v1::Membership;

use super::{
    accounting::dump,
    config, fence,
    machine::Machine,
    restore::Inbox,
    set_aside::{self, What},
    slurm,
    steps::{Blobs, Blocks, Step, nothing_to_release},
    storage,
};
use crate::{
    files, probe,
    programs::{self, BULK_DEADLINE},
};

/// In slurmctld's state: the release that last ran on it.
const RELEASE: &str = "slurmctld/muster-release";
const COPIES: &str = "before-upgrade";
/// Among the agent's notes, from when the copies are made until the packages are whole.
const INSTALLING: &str = "installing-slurm";
/// Spares the repositories.
const RETRY: Duration = Duration::from_secs(60);
/// After a try for which the daemons were stopped in vain.
const RETRY_AFTER_STOP: Duration = Duration::from_secs(3600);

/// If it fails, nothing has changed, and the old daemons run or are started again.
pub const PREPARE: Step = Step {
    name: "upgrade-preparation",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: prepare,
    release: nothing_to_release,
};

pub const INSTALL: Step = Step {
    name: "upgrade",
    changes_host: true,
    blocks: Blocks::SlurmdAndSlurmctld,
    apply: install,
    release: nothing_to_release,
};

/// For a release that came with an image, or by hand.
pub const AFTER_NEW_RELEASE: Step = Step {
    name: "new-release",
    changes_host: false,
    blocks: Blocks::SlurmdAndSlurmctld,
    apply: notice_new_release,
    release: |machine| {
        set_aside::take_from(machine, What::Queue, &machine.paths.state.join(COPIES), "").map(drop)
    },
};

/// Why the last try failed, and when the next one is due.
#[derive(Default)]
pub struct Failure(Option<(Instant, String)>);

impl Failure {
    fn wait(&self) -> Result<()> {
        let pending = self.0.as_ref().filter(|(due, _)| Instant::now() < *due);
        pending.map_or(Ok(()), |(_, why)| bail!("{why}"))
    }

    fn note(&mut self, pause: Duration, outcome: Result<()>) -> Result<()> {
        self.0 = outcome.as_ref().err().map(|why| (Instant::now() + pause, format!("{why:#}")));
        outcome
    }
}

/// Such as `24.11`.
pub fn installed_release() -> Result<String> {
    let (program, _) = probe::slurm::find().context("Slurm is not installed")?;
    let version = probe::slurm::version(&program)?;
    Ok(Vec::from_iter(version.split('.').take(2)).join("."))
}

fn ordered(member: &Membership) -> Option<&str> {
    Some(member.upkeep.as_ref()?.install_slurm.as_str()).filter(|release| !release.is_empty())
}

fn prepare(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let installing = machine.paths.own.join(INSTALLING);
    if installing.exists() {
        return Ok(());
    }
    let Some(release) = ordered(member) else { return machine.failed_upgrade.note(RETRY, Ok(())) };
    machine.failed_upgrade.wait()?;
    let not_installed = || format!("Slurm {release} is not installed");
    let wanted = packages::to_install(release).with_context(not_installed)?;
    if wanted.is_empty() {
        return Ok(());
    }
    ensure!(machine.blocks == Blocks::Nothing, "Slurm {release} is installed after that");
    ensure!(slurm::job_steps(&machine.paths).is_empty(), "Slurm {release} waits for a job step");
    tracing::info!("fetching Slurm {release}");
    let fetched = dump::dump_command(member, None).and_then(|_| packages::download(&wanted));
    machine.failed_upgrade.note(RETRY, fetched.with_context(not_installed))?;

    ["slurmd", "slurmctld", "slurmdbd"].iter().try_for_each(|name| machine.stop(name))?;
    if member.head {
        let kept = keep_copies(machine, member, release).with_context(not_installed);
        machine.failed_upgrade.note(RETRY_AFTER_STOP, kept)?;
    }
    files::replace(&installing, release.as_bytes(), 0o600, None).map(drop)
}

/// Half an installation runs no daemon, and is finished even if the order is withdrawn.
fn install(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let installing = machine.paths.own.join(INSTALLING);
    let Ok(release) = fs::read_to_string(&installing) else { return Ok(()) };
    let is_whole = || {
        installed_release().and_then(|it| packages::to_install(&it)).is_ok_and(|it| it.is_empty())
    };
    if ordered(member).is_some() || !is_whole() {
        machine.failed_upgrade.wait()?;
        let installed = packages::install(&release).context("installing Slurm");
        machine.failed_upgrade.note(RETRY, installed)?;
    }
    files::remove(&installing)
}

fn notice_new_release(machine: &mut Machine, member: &Membership, blobs: &Blobs) -> Result<()> {
    if !member.head || machine.blocks >= Blocks::SlurmdAndSlurmctld {
        return Ok(());
    }
    let (path, installed) = (machine.paths.state.join(RELEASE), installed_release()?);
    let lacks_copies = !copies(machine, member, &installed).exists();
    match fs::read_to_string(&path) {
        Ok(last) if last == installed => return Ok(()),
        Ok(last) => {
            // It would not understand the call to give control back.
            let conf = config::slurm_conf(member, blobs)?;
            let runs =
                conf.controllers().get(1).is_some_and(|backup| fence::answers(backup, &conf));
            ensure!(
                !runs,
                "Slurm {installed} waits: upgrade the backup head, which still runs {last}"
            );
            ["slurmctld", "slurmdbd"].iter().try_for_each(|name| machine.stop(name))?;
            if lacks_copies {
                keep_copies(machine, member, &installed).context("Slurm's new release waits")?;
            }
        }
        // An earlier agent noted no release, and this one may have come with a new one.
        Err(_) => {
            let has_run = machine.paths.state.join("slurmctld/node_state").exists();
            let is_stopped = machine.running_fingerprint("slurmctld").is_none();
            if has_run
                && is_stopped
                && lacks_copies
                && let Err(error) = keep_copies(machine, member, &installed)
            {
                tracing::warn!("{error:#}");
            }
        }
    }
    slurm::claim_dir(machine, "slurmctld", 0o700, machine.account("slurm")?)?;
    files::replace(&path, installed.as_bytes(), 0o600, None).map(drop)
}

fn copies(machine: &Machine, member: &Membership, release: &str) -> PathBuf {
    storage::head_folder(machine, member).join(COPIES).join(release)
}

/// The folder has its name only once it is whole. A part is not left to fill Slurm's disk.
fn keep_copies(machine: &Machine, member: &Membership, release: &str) -> Result<()> {
    let folder = copies(machine, member, release);
    let partial = folder.with_file_name("partial");
    files::remove(&partial)?;
    if let Err(error) = copy_to(machine, member, &partial) {
        return files::remove(&partial).and(Err(error));
    }
    files::remove(&folder)?;
    tracing::info!("the state from before Slurm {release} is kept in {}", folder.display());
    Ok(fs::rename(partial, folder)?)
}

fn copy_to(machine: &Machine, member: &Membership, folder: &Path) -> Result<()> {
    files::make_dir(folder, 0o700, None)?;
    dump::save(member, &folder.join(Inbox::DATABASE))
        .context("the accounting database cannot be dumped")?;
    let (archive, state) = (folder.join(Inbox::QUEUE), machine.paths.state.join("slurmctld"));
    let (archive, state) = (archive.to_string_lossy(), state.to_string_lossy());
    let pack = ["tar", "--create", "--file", &archive, "--directory", &state, "."];
    programs::run_within(BULK_DEADLINE, &pack).context("the queue cannot be copied")?;
    Ok(nix::unistd::syncfs(fs::File::open(folder)?)?)
}
