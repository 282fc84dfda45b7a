//! Lets a cluster's members reach each other through firewalld. srun and MPI listen on any port, so
//! it is their addresses that are trusted.

use std::{
    collections::BTreeSet,
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use muster_proto::v1::Membership;

use super::names;
use crate::{
    apply::{
        machine::Machine,
        steps::{Blobs, Blocks, Step},
    },
    files,
    programs::{self, End, USUAL_DEADLINE, run},
};

pub const FIREWALL: Step = Step {
    name: "firewall",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: trust_members,
    release: |machine| trust(machine, &BTreeSet::new()).context("firewalld"),
};

fn trust_members(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let members = names::members(&member.hosts)?;
    let addresses = members.iter().map(|(_, address)| address.to_string()).collect();
    trust(machine, &addresses).context("firewalld")
}

/// An address that the site has put into a zone stays there, then and later.
fn trust(machine: &Machine, wanted: &BTreeSet<String>) -> Result<()> {
    let noted = fs::read_to_string(note(machine)).unwrap_or_default();
    let own = BTreeSet::from_iter(noted.lines().map(str::to_owned));
    if own.is_empty() && wanted.is_empty() {
        return Ok(());
    }
    let Some(zones) = active_zones()? else {
        // It is not running, and would trust former members at its next start.
        change(&["firewall-offline-cmd"], "remove", own.difference(wanted))?;
        return save(machine, own.intersection(wanted));
    };
    let sources = zones.lines().filter_map(|line| line.trim().strip_prefix("sources:"));
    let in_a_zone = BTreeSet::from_iter(sources.flat_map(str::split_whitespace).map(str::to_owned));
    let subnets = Vec::from_iter(in_a_zone.iter().filter_map(|text| text.parse::<IpNet>().ok()));
    let is_in_subnet = |text: &str| {
        text.parse::<IpAddr>().is_ok_and(|address| subnets.iter().any(|net| net.contains(&address)))
    };
    let new = wanted.difference(&in_a_zone).filter(|address| !is_in_subnet(address));
    let new = BTreeSet::from_iter(new.cloned());
    let own = &own | &new;
    save(machine, own.iter())?;
    // No reload, which would drop the rules that others have set for this boot.
    for command in [&["firewall-cmd", "--permanent"][..], &["firewall-cmd"]] {
        change(command, "remove", own.difference(wanted))?;
        change(command, "add", new.iter())?;
    }
    save(machine, own.intersection(wanted))
}

/// `None` where firewalld does not run. Any other failure may leave it trusting former members.
fn active_zones() -> Result<Option<String>> {
    const NOT_RUNNING: i32 = 252;
    let has_bus = Path::new("/run/dbus/system_bus_socket").exists();
    let command = programs::command("firewall-cmd").ok().filter(|_| has_bus);
    let Some(mut command) = command else { return Ok(None) };
    command.arg("--get-active-zones");
    let output = programs::wait_for(command, USUAL_DEADLINE)?;
    match output.end {
        End::Exited(status) if status.code() == Some(NOT_RUNNING) => Ok(None),
        _ => output.into_text().map(Some),
    }
}

fn change<'a>(
    command: &[&str],
    verb: &str,
    sources: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let options = Vec::from_iter(sources.map(|source| format!("--{verb}-source={source}")));
    // Nothing is left to undo where firewalld has been removed.
    if options.is_empty() || programs::find(command[0]).is_err() {
        return Ok(());
    }
    let mut argv = [command, &["--zone=trusted"]].concat();
    argv.extend(options.iter().map(String::as_str));
    run(&argv).map(drop)
}

/// The addresses that Muster has added, one a line.
fn note(machine: &Machine) -> PathBuf {
    machine.paths.own.join("trusted-sources")
}

fn save<'a>(machine: &Machine, own: impl Iterator<Item = &'a String>) -> Result<()> {
    let text: String = own.map(|address| format!("{address}\n")).collect();
    if text.is_empty() {
        return files::remove(&note(machine));
    }
    files::replace(&note(machine), text.as_bytes(), 0o600, None).map(drop)
}
