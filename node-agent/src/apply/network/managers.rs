//! Keeps NetworkManager, and systemd-networkd under netplan, off the idle interfaces that Muster
//! takes. Either would clear them whenever its own DHCP starts again. Nothing here outlasts a boot.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use nix::net::if_::if_nametoindex;
use serde::{Deserialize, Serialize};

use super::{Interface, find, interfaces};
use crate::{
    apply::{config::HEADER, machine::Machine, process::wait_until},
    files,
    programs::run,
};

const PATIENCE: Duration = Duration::from_secs(30);
/// NetworkManager's number for that state of a device.
const UNMANAGED: &str = "10 ";

/// By interface.
type Taken = BTreeMap<String, Claim>;

#[derive(Serialize, Deserialize)]
struct Claim {
    /// Decided once: early in a later boot, the one that leads to the control plane may look idle too.
    is_taken: bool,
    from_network_manager: bool,
}

pub fn take(machine: &Machine, record: &str, names: &[String]) -> Result<()> {
    let (interfaces, mut taken) = (interfaces()?, recorded(machine, record));
    for interface in names.iter().filter_map(|name| find(&interfaces, name)) {
        let name = &interface.ifname;
        let (by_network_manager, by_netplan) = (network_manager_has(name), netplan_has(name));
        if !(by_network_manager || by_netplan) {
            continue;
        }
        let first =
            Claim { is_taken: is_idle(interface, &interfaces), from_network_manager: false };
        let claim = taken.entry(name.clone()).or_insert(first);
        if !claim.is_taken {
            continue;
        }
        claim.from_network_manager |= by_network_manager;
        save(machine, record, &taken)?;
        if by_network_manager {
            run(&["nmcli", "device", "set", name, "managed", "no"])?;
        }
        if by_netplan {
            let text = format!("{HEADER}[Match]\nName={name}\n\n[Link]\nUnmanaged=yes\n");
            files::replace(&networkd_file(name), text.as_bytes(), 0o644, None)?;
            run(&["networkctl", "reload"])?;
        }
        let is_let_go = wait_until(PATIENCE, || !network_manager_has(name) && !netplan_has(name));
        ensure!(is_let_go, "NetworkManager or systemd-networkd does not let go of {name}");
    }
    if taken.is_empty() { Ok(()) } else { save(machine, record, &taken) }
}

pub fn give_back(machine: &Machine, record: &str) -> Result<()> {
    for (name, claim) in &recorded(machine, record) {
        // Either fails where that daemon does not run, and the first for an interface that is gone.
        if claim.from_network_manager {
            run(&["nmcli", "device", "set", name, "managed", "yes"]).ok();
        }
        if networkd_file(name).exists() {
            files::remove(&networkd_file(name))?;
            run(&["networkctl", "reload"]).ok();
        }
    }
    files::remove(&machine.paths.own.join(record))
}

fn is_idle(interface: &Interface, all: &[Interface]) -> bool {
    let name = Some(&interface.ifname);
    interface.master.is_none()
        && interface.addr_info.iter().all(|address| address.local.starts_with("fe80:"))
        && all.iter().all(|other| other.link.as_ref() != name && other.master.as_ref() != name)
}

fn network_manager_has(name: &str) -> bool {
    let state = run(&["nmcli", "--get-values", "GENERAL.STATE", "device", "show", name]);
    state.is_ok_and(|state| !state.starts_with(UNMANAGED))
}

fn netplan_has(name: &str) -> bool {
    let Ok(index) = if_nametoindex(name) else { return false };
    let state = fs::read_to_string(format!("/run/systemd/netif/links/{index}")).unwrap_or_default();
    state.lines().any(|line| line.starts_with("NETWORK_FILE=") && line.contains("-netplan-"))
}

/// The first file that matches an interface wins, and netplan's begin with 10.
fn networkd_file(name: &str) -> PathBuf {
    format!("/run/systemd/network/00-muster-{name}.network").into()
}

fn recorded(machine: &Machine, record: &str) -> Taken {
    let bytes = fs::read(machine.paths.own.join(record)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

fn save(machine: &Machine, record: &str, taken: &Taken) -> Result<()> {
    let path = machine.paths.own.join(record);
    files::replace(&path, &serde_json::to_vec(taken)?, 0o600, None).map(drop)
}
