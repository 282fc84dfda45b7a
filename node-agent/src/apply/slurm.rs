//! munged, slurmctld and slurmd.

use std::{os::unix::net::UnixStream, path::Path, time::Duration};

use anyhow::{Result, ensure};
use muster_proto::v1::Membership;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::{
    config::{self, SlurmConf},
    daemon_limits,
    daemons::{Daemon, Ready, systemctl},
    machine::Machine,
    named_programs,
    paths::Paths,
    process::{self, Process},
    record::StartedDaemon,
    set_aside::{self, What},
    steps::{Blobs, Blocks, Step, nothing_to_release},
};
use crate::{
    distro,
    files::{self, Owner},
    programs, spool,
};

/// slurmd loads some plugins just after it has opened its port.
const AFTERMATH: Duration = Duration::from_millis(100);

pub const MUNGED: Step = Step {
    name: "munged",
    changes_host: false,
    blocks: Blocks::SlurmdAndSlurmctld,
    apply: run_munged,
    release: set_state_aside,
};

pub const SLURMD: Step = Step {
    name: "slurmd",
    changes_host: false,
    blocks: Blocks::Nothing,
    apply: run_slurmd,
    release: nothing_to_release,
};

fn run_munged(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    require_packages(member)?;
    let Paths { munge_key, munge_socket, run, log, .. } = machine.paths.clone();
    let (munge, slurm) = (machine.account("munge")?, machine.account("slurm")?);
    machine.paths.make_alias()?;
    files::make_dir(&run, 0o755, slurm)?;
    files::make_dir(&log, 0o755, slurm)?;
    munge_key.parent().map_or(Ok(()), |dir| files::make_dir(dir, 0o700, munge))?;
    munge_socket.parent().map_or(Ok(()), |dir| files::make_dir(dir, 0o755, munge))?;
    adopt_munged(machine)?;
    machine.write_key(&munge_key, &member.munge_key, munge)?;

    if machine.systemd {
        daemon_limits::write_drop_ins(machine, member)?;
    }

    let mut args = vec!["--foreground".to_owned(), daemon_limits::MUNGE_THREADS.to_owned()];
    if !machine.managed {
        // munged objects to folders that other users cannot enter, and only this user needs it.
        args.push("--force".to_owned());
        let (pid_file, seed) = (run.join("munged.pid"), munge_key.with_extension("seed"));
        let paths = [&munge_key, &munge_socket, &pid_file, &seed];
        let options = ["key-file", "socket", "pid-file", "seed-file"].into_iter().zip(paths);
        args.extend(options.map(|(option, path)| format!("--{option}={}", path.display())));
    }
    machine.keep_running(&Daemon {
        name: "munged",
        unit: distro::current().units.munged,
        shared: false,
        args,
        user: Some("munge"),
        fingerprint: muster_proto::digest(&member.munge_key),
        ready: Ready::Socket(munge_socket),
        log: machine.managed.then(|| distro::current().paths.munge_log.into()),
    })
}

/// Takes over a munged that the record lacks, which would keep any other from starting. systemd
/// sees to that where it runs.
fn adopt_munged(machine: &mut Machine) -> Result<()> {
    let is_known = |daemon: &StartedDaemon| daemon.name == "munged" && daemon.process.is_some();
    if machine.systemd || machine.record.daemons.iter().any(is_known) {
        return Ok(());
    }
    let Some(process) = listener_at(&machine.paths.munge_socket) else { return Ok(()) };
    machine.record.daemons.retain(|daemon| daemon.name != "munged");
    // Its key is unknown, so it has no fingerprint, and is started again.
    let munged = StartedDaemon {
        name: "munged".to_owned(),
        unit: None,
        shared: false,
        fingerprint: String::new(),
        process: Some(process),
    };
    machine.record.daemons.insert(0, munged);
    machine.save()
}

fn listener_at(socket: &Path) -> Option<Process> {
    let stream = UnixStream::connect(socket).ok()?;
    Process::find(getsockopt(&stream, PeerCredentials).ok()?.pid())
}

/// Names all that is missing at once, so that one command installs it.
fn require_packages(member: &Membership) -> Result<()> {
    let needs = [
        ("munged", true),
        ("sinfo", config::is_controller(member) || member.login),
        ("slurmctld", config::is_controller(member)),
        ("slurmd", member.compute),
    ];
    if programs::slurm_prefix().is_some() {
        let mut needed = needs.into_iter().filter(|(_, needed)| *needed);
        return needed.try_for_each(|(program, _)| programs::find(program).map(drop));
    }
    let distro = distro::current();
    let missing: Vec<_> = (needs.into_iter())
        .filter(|(program, needed)| *needed && programs::find(program).is_err())
        .map(|(program, _)| distro.package_of(program).unwrap_or(program))
        .collect();
    ensure!(missing.is_empty(), "Slurm is not installed: {} {}", distro.install, missing.join(" "));
    Ok(())
}

fn run_slurmd(machine: &mut Machine, member: &Membership, blobs: &Blobs) -> Result<()> {
    let conf = config::slurm_conf(member, blobs)?;
    // A compute node has no line until its hardware is accepted.
    if !member.compute || !conf.lists(&machine.name) {
        return turn_off(machine, "slurmd", distro::current().units.slurmd);
    }
    let mut daemon = slurm_daemon(machine, member, "slurmd", distro::current().units.slurmd);
    daemon.args.extend(["-N".to_owned(), machine.name.clone()]);
    daemon.ready = port(&conf, "SlurmdPort", 6818);
    if machine.is_current(&daemon) {
        return tell_steps_of_controllers(machine, &conf);
    }
    // Slurm ends the jobs of a node whose slurmd stays away, which no other wait is worth.
    let runs = machine.running_fingerprint("slurmd").is_some();
    if runs || job_steps(&machine.paths).is_empty() {
        if machine.blocks >= Blocks::Slurmd {
            return Ok(());
        }
        ensure!(machine.not_ready.is_empty(), "slurmd waits: {}", machine.not_ready.join("; "));
        named_programs::check(machine, member, &conf)?;
    }
    claim_dir(machine, "slurmd", 0o755, None)?;
    if !machine.systemd {
        daemon_limits::raise_own()?;
    }
    let mut started = machine.keep_running(&daemon);
    if runs && started.is_ok() && process::wait_until(AFTERMATH, || !machine.is_current(&daemon)) {
        machine.forget_dead_daemons();
        started = machine.keep_running(&daemon);
    }
    started.inspect_err(|error| machine.start_failure = Some(format!("{error:#}")))?;
    tell_steps_of_controllers(machine, &conf)
}

/// A job step reports its end to the controllers that it began under. From Slurm 23.11, a slurmd
/// that is told to read its config again passes the new ones on.
fn tell_steps_of_controllers(machine: &mut Machine, conf: &SlurmConf) -> Result<()> {
    if machine.record.controllers == conf.controllers() {
        return Ok(());
    }
    if !machine.record.controllers.is_empty() && !job_steps(&machine.paths).is_empty() {
        machine.hang_up("slurmd");
    }
    machine.record.controllers = conf.controllers().into_iter().map(str::to_owned).collect();
    machine.save()
}

pub(super) fn slurm_daemon(
    machine: &Machine,
    member: &Membership,
    name: &'static str,
    unit: &'static str,
) -> Daemon {
    Daemon {
        name,
        unit,
        shared: false,
        args: vec!["-D".to_owned()],
        user: None,
        fingerprint: config::digest(member),
        ready: Ready::AtOnce,
        log: Some(machine.paths.log.join(format!("{name}.log"))),
    }
}

fn port(conf: &SlurmConf, key: &str, default: u16) -> Ready {
    Ready::Port(conf.value(key).and_then(|port| port.parse().ok()).unwrap_or(default))
}

/// Debian enables every installed daemon, which would start at boot now that slurm.conf exists.
pub(super) fn turn_off(machine: &mut Machine, name: &str, unit: &str) -> Result<()> {
    let wants = Path::new("/etc/systemd/system/multi-user.target.wants");
    if machine.systemd && wants.join(unit).exists() {
        systemctl(&["disable", "--no-reload", unit])?;
    }
    machine.stop(name)
}

pub(super) fn claim_dir(
    machine: &mut Machine,
    name: &str,
    mode: u32,
    owner: Option<Owner>,
) -> Result<()> {
    let dir = machine.paths.state.join(name);
    // A queue that Muster did not start, such as the site's own from before, is never moved.
    let is_foreign = dir.join("job_state").exists();
    if !is_foreign && machine.record.slurm_dirs.insert(dir.clone()) {
        machine.save()?;
    }
    files::make_dir(&dir, mode, owner)
}

fn set_state_aside(machine: &mut Machine) -> Result<()> {
    if machine.systemd {
        // The drop-ins are gone.
        systemctl(&["daemon-reload"])?;
    }
    let Paths { own, log, run, .. } = &machine.paths;
    for dir in &machine.record.slurm_dirs {
        if dir.ends_with("slurmd") {
            // It has only sockets, and copies of what the queue has.
            files::remove_in(dir, |_| true)?;
        } else {
            set_aside::take_from(machine, What::Queue, dir, "")?;
        }
    }
    set_aside::take_from(machine, What::Logs, log, "slurm")?;
    files::remove_in(run, |_| true)?;
    files::remove_in(own, |entry| entry.path().extension().is_some_and(|it| it == "out"))?;
    files::remove(&machine.paths.passed_checks())
}

/// The job steps of this slurmd, and of no other on the machine: each listens in its spool.
pub fn job_steps(paths: &Paths) -> Vec<Process> {
    let sockets = spool::sockets(&paths.state.join("slurmd")).unwrap_or_default();
    sockets.iter().filter_map(|socket| listener_at(socket)).collect()
}

pub fn end_jobs(paths: &Paths) -> Result<()> {
    paths.make_alias()?;
    let steps = job_steps(paths).into_iter();
    process::kill_all(&steps.flat_map(Process::with_descendants).collect::<Vec<_>>())
}
