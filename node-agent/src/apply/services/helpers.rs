//! Points Slurm at Muster's mailer and SPANK plugin, whose places only the agent knows.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{MailRelay, Membership};

use crate::apply::{
    machine::Machine,
    steps::{Blobs, Holds, Step, nothing_to_release},
};

const HEADER: &str = "# Written by Muster. Edits here are overwritten.\n";
const PLUGIN: &str = "libmuster_spank.so";

pub const MAILER: Step = Step {
    name: "mailer",
    changes_host: false,
    holds: Holds::Nothing,
    apply: write_mailer,
    release: nothing_to_release,
};

/// Without it a node would run a job in another mode than it asked for.
pub const SPANK: Step = Step {
    name: "spank",
    changes_host: false,
    holds: Holds::Slurmd,
    apply: write_plugstack,
    release: nothing_to_release,
};

fn own_program() -> Result<PathBuf> {
    let path = env::current_exe().context("cannot find the agent's own program")?;
    // Linux marks the path of a program that was upgraded while it runs.
    Ok(path.to_string_lossy().trim_end_matches(" (deleted)").into())
}

fn write_mailer(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let relay = member.services.as_ref().and_then(|services| services.mail.as_ref());
    let Some(MailRelay { host, port, sender }) = relay else { return Ok(()) };
    let [agent, host, sender] = [&*own_program()?.to_string_lossy(), host, sender]
        .map(|text| format!("'{}'", text.replace('\'', r"'\''")));
    let script = format!(
        "#!/bin/sh\n{HEADER}# slurmctld gives: -s SUBJECT RECIPIENTS\n\
         exec {agent} mail -- {host} {port} {sender} \"$2\" \"$3\"\n"
    );
    let path = machine.paths.config.join("send-mail");
    machine.write(&path, script.as_bytes(), 0o755, None).map(drop)
}

fn write_plugstack(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    if !member.services.as_ref().is_some_and(|services| services.gpu_cmode) {
        return Ok(());
    }
    let places =
        [own_program()?.with_file_name(PLUGIN), format!("/usr/lib/muster/{PLUGIN}").into()];
    let plugin = places.iter().find(|path| path.is_file()).with_context(|| {
        format!("jobs.gpu_cmode needs {PLUGIN}, beside muster-agent or in /usr/lib/muster")
    })?;
    let plugin = plugin.to_string_lossy();
    ensure!(!plugin.contains([' ', '#']), "plugstack.conf cannot name {plugin}: move it");

    let gpus = member.upkeep.as_ref().and_then(|upkeep| upkeep.gpus.as_ref());
    let mode = match gpus.map_or("", |gpus| &gpus.compute_mode) {
        "exclusive_process" => "exclusive",
        "prohibited" => "prohibited",
        _ => "shared",
    };
    let config = machine.paths.config.clone();
    let line = format!("{HEADER}required {plugin} {mode} {}/gres.conf\n", config.display());
    machine.write(&config.join("plugstack.conf.d/muster.conf"), line.as_bytes(), 0o644, None)?;

    // Debian's own file has this line, and so must one that a profile brings.
    if !machine.managed && member.files.iter().all(|file| file.path != "plugstack.conf") {
        let include = format!("{HEADER}include {}/plugstack.conf.d/*.conf\n", config.display());
        machine.write(&config.join("plugstack.conf"), include.as_bytes(), 0o644, None)?;
    }
    Ok(())
}
