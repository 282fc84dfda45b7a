//! A Slurm that was built under a prefix of its own. Many machines may share that folder, so
//! nothing is written there: the config stays in the usual place, and Slurm is led to it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::Membership;

use super::{
    config::HEADER,
    daemons::systemctl,
    machine::Machine,
    steps::{Blobs, Blocks, Step},
};
use crate::{distro, files, programs::slurm_prefix};

/// Where Slurm looks if the slurm.conf that it was built for does not exist.
const FALLBACK: &str = "/run/slurm/conf";
const ON_THE_PATH: &str = "/usr/local/bin";

pub const UNITS: Step = Step {
    name: "prefix-units",
    changes_host: true,
    blocks: Blocks::SlurmdAndSlurmctld,
    apply: write_units,
    release: |machine| reload(machine),
};

pub const CLIENTS: Step = Step {
    name: "prefix-clients",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: offer_clients,
    release: |machine| remove_fallback(machine),
};

/// The prefix's folders of this name, if there is a prefix.
pub fn library_dirs(name: &str) -> impl Iterator<Item = PathBuf> {
    let dirs = slurm_prefix().map(|prefix| ["lib", "lib64"].map(|lib| prefix.join(lib).join(name)));
    dirs.into_iter().flatten()
}

/// PAM's module cannot be told which config to read.
pub fn ensure_no_other_config(machine: &Machine) -> Result<()> {
    let Some(other) = slurm_prefix().map(|prefix| prefix.join("etc/slurm.conf")) else {
        return Ok(());
    };
    let own = machine.paths.config.join("slurm.conf");
    ensure!(
        !other.exists() || other.canonicalize().ok() == own.canonicalize().ok(),
        "Slurm reads {}, which must be absent or a link to {}",
        other.display(),
        own.display()
    );
    Ok(())
}

fn write_units(machine: &mut Machine, _: &Membership, _: &Blobs) -> Result<()> {
    let Some(prefix) = slurm_prefix() else {
        let had_units = machine.has_files();
        machine.take_back_rest()?;
        return if had_units { reload(machine) } else { Ok(()) };
    };
    let units = distro::current().units;
    // slurmd's children are jobs, which outlive it and have cgroups of Slurm's making.
    let of_slurmd = "KillMode=process\nDelegate=yes\nLimitSTACK=infinity";
    let mut is_changed = false;
    for (program, unit, own) in [
        ("slurmctld", units.slurmctld, "User=slurm"),
        ("slurmdbd", units.slurmdbd, "User=slurm"),
        ("slurmd", units.slurmd, of_slurmd),
    ] {
        let text = format!(
            "{HEADER}[Unit]\nDescription=Slurm's {program}\nAfter={} remote-fs.target\n\n\
             [Service]\nEnvironment=SLURM_CONF={}/slurm.conf\nExecStart={}/sbin/{program} -D\n\
             LimitNOFILE=131072\nTasksMax=infinity\n{own}\n",
            units.munged,
            machine.paths.config.display(),
            prefix.display(),
        );
        let path = Path::new("/etc/systemd/system").join(unit);
        is_changed |= machine.write(&path, text.as_bytes(), 0o644, None)?;
    }
    if is_changed { reload(machine) } else { Ok(()) }
}

fn reload(machine: &Machine) -> Result<()> {
    if machine.systemd {
        systemctl(&["daemon-reload"])?;
    }
    Ok(())
}

/// Scripts, since a profile for shells would not reach `ssh HOST sbatch` or cron.
fn offer_clients(machine: &mut Machine, _: &Membership, _: &Blobs) -> Result<()> {
    let Some(prefix) = slurm_prefix() else { return remove_fallback(machine) };
    let config = machine.paths.config.clone();
    if fs::symlink_metadata(FALLBACK).is_err() {
        (fs::create_dir_all("/run/slurm").and_then(|()| symlink(&config, FALLBACK)))
            .with_context(|| format!("cannot make {FALLBACK}"))?;
    }
    let more = ["sattach", "sbcast", "scrontab", "strigger"];
    for client in muster_proto::SLURM_CLIENTS.iter().chain(&more) {
        let (path, program) =
            (Path::new(ON_THE_PATH).join(client), prefix.join("bin").join(client));
        let is_sites =
            fs::symlink_metadata(&path).is_ok() && !machine.record.files.contains_key(&path);
        if program.is_file() && !is_sites {
            let script = format!(
                "#!/bin/sh\n{HEADER}export SLURM_CONF=\"${{SLURM_CONF:-{}/slurm.conf}}\"\n\
                 exec {} \"$@\"\n",
                config.display(),
                program.display()
            );
            machine.write(&path, script.as_bytes(), 0o755, None)?;
        }
    }
    Ok(())
}

fn remove_fallback(machine: &Machine) -> Result<()> {
    let is_ours = fs::read_link(FALLBACK).is_ok_and(|target| target == machine.paths.config);
    if is_ours { files::remove(Path::new(FALLBACK)) } else { Ok(()) }
}
