//! The node's addresses on its RoCE rails.
//!
//! Left to itself, Linux answers ARP for any of its addresses on any interface, and sends by the
//! first route that fits. RDMA then arrives at the wrong adapter, which drops it. So each rail
//! answers only for its own address, and has a routing table for what is sent from that.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use muster_proto::v1::{Membership, RailLink};
use serde::{Deserialize, Serialize};

use super::{Interface, bring_up, find, interfaces, managers, names};
use crate::{
    apply::{
        machine::Machine,
        slurm,
        steps::{Blobs, Blocks, Step},
    },
    files,
    programs::run,
};

pub const RAILS: Step = Step {
    name: "rails",
    changes_host: false,
    blocks: Blocks::Nothing,
    apply: join_rails,
    release: leave_rails,
};

/// The first rail's routing table, and the priority of its rule.
const FIRST_TABLE: usize = 7400;
const RECORD_OF_TAKEN: &str = "rail-interfaces.json";
/// Marks Muster's routes. No routing daemon has this number.
const PROTOCOL: &str = "174";
const SETTINGS: [(&str, &str); 4] = [
    // Answer only for the interface's own address, and ask only in that name.
    ("arp_ignore", "1"),
    ("arp_announce", "2"),
    // Take what comes from another rail, of another node or of this one.
    ("rp_filter", "2"),
    ("accept_local", "1"),
];

/// What to undo on each rail, by its routing table. It is saved before anything is done.
type Record = BTreeMap<usize, Joined>;

#[derive(Clone, Serialize, Deserialize)]
struct Joined {
    device: String,
    address: String,
    gateway: String,
    mtu_before: u32,
    settings_before: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Rule {
    src: Option<String>,
    priority: usize,
}

fn join_rails(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let links = member.site.as_ref().map_or(&[][..], |site| &site.rails);
    if links.is_empty() {
        let is_unused = recorded(machine)?.is_empty() || !has_jobs(machine);
        ensure!(is_unused, "the rails are taken down once no job runs here");
        return leave_rails(machine);
    }
    let joined = join_all(machine, links);
    // A node takes no first job without its rails. Later, the health checks watch them, and one
    // that is down must not keep slurmd from a new config.
    let is_first_start = machine.running_fingerprint("slurmd").is_none();
    if joined.is_err() && is_first_start && machine.blocks < Blocks::Slurmd {
        machine.blocks = Blocks::Slurmd;
    }
    joined
}

fn join_all(machine: &Machine, links: &[RailLink]) -> Result<()> {
    ensure!(machine.managed, "rails need an agent with --manage-host");
    let mut record = recorded(machine)?;
    let rails = Vec::from_iter(links.iter().map(|link| link.interface.clone()));
    managers::take(machine, RECORD_OF_TAKEN, &rails)?;
    // One missing adapter must not cost the other rails their addresses.
    let failures: Vec<_> = ((FIRST_TABLE..).zip(links))
        .filter_map(|(table, link)| {
            let error = check_subnet(link, links, &record)
                .and_then(|()| join(machine, &mut record, table, link))
                .err()?;
            Some(error.context(format!("the rail {}", link.interface)))
        })
        .collect();
    if let Some(first) = failures.into_iter().next() {
        return Err(first);
    }
    let interfaces = interfaces()?;
    let has_carrier = |name: &str| {
        find(&interfaces, name)
            .is_some_and(|found| found.flags.iter().any(|flag| flag == "LOWER_UP"))
    };
    let names = links.iter().map(|link| link.interface.as_str());
    let unlinked: Vec<_> = names.filter(|name| !has_carrier(name)).collect();
    ensure!(unlinked.is_empty(), "no link on the rail {}", unlinked.join(", "));
    Ok(())
}

/// Its route would take another interface's traffic, and could cut the node off.
fn check_subnet(link: &RailLink, links: &[RailLink], record: &Record) -> Result<()> {
    let subnet: Ipv4Net = link.subnet.parse()?;
    let is_in_the_way = |other: &Ipv4Net| {
        let address = other.addr().to_string();
        (other.contains(&subnet) || subnet.contains(other))
            && links.iter().all(|rail| rail.address != address)
            && record.values().all(|rail| rail.address != address)
    };
    for interface in interfaces()? {
        if let Some(other) = interface.ipv4_networks().find(is_in_the_way) {
            bail!("its subnet {subnet} overlaps {other} of {}", interface.ifname);
        }
    }
    Ok(())
}

fn join(machine: &Machine, record: &mut Record, table: usize, link: &RailLink) -> Result<()> {
    let RailLink { address, subnet, gateway, .. } = link;
    let Interface { ifname: device, mtu: present_mtu, .. } = &device_of(link)?;
    if let Some(earlier) = record.get(&table)
        && (earlier.device != *device || earlier.address != *address)
    {
        ensure!(!has_jobs(machine), "it moves from {} once no job runs here", earlier.device);
        leave(table, earlier)?;
        record.remove(&table);
        save(machine, record)?;
    }
    // An adapter may drop its link to take a new MTU.
    let is_mtu_held =
        record.contains_key(&table) && ![0, *present_mtu].contains(&link.mtu) && has_jobs(machine);
    let joined = match record.get(&table) {
        Some(earlier) => earlier.clone(),
        None => Joined::before(link)?,
    };
    if joined.gateway != *gateway {
        flush_routes(device)?;
    }
    record.insert(table, Joined { gateway: gateway.clone(), ..joined });
    save(machine, record)?;

    for (key, value) in SETTINGS {
        set(device, key, value)?;
    }
    bring_up(device, if is_mtu_held { 0 } else { link.mtu })?;
    let (_, prefix) = subnet.split_once('/').context("its subnet has no prefix length")?;
    ip(&["address", "replace", &format!("{address}/{prefix}"), "dev", device])?;
    let number = &table.to_string();
    let in_table = ["dev", device, "src", address, "table", number, "protocol", PROTOCOL];
    ip(&[&["route", "replace", subnet], &in_table[..]].concat())?;
    if !gateway.is_empty() {
        ip(&[&["route", "replace", "default", "via", gateway], &in_table[..]].concat())?;
    }
    if !has_rule(table, address)? {
        // systemd-networkd removes every rule that is neither its own nor the kernel's.
        let owner = ["protocol", "kernel"];
        let rule = ["rule", "add", "from", address, "table", number, "priority", number];
        ip(&[&rule[..], &owner].concat())?;
    }
    ensure!(!is_mtu_held, "it takes its new MTU once no job runs here");
    Ok(())
}

fn has_jobs(machine: &Machine) -> bool {
    !slurm::job_steps(&machine.paths).is_empty()
}

fn device_of(link: &RailLink) -> Result<Interface> {
    let interfaces = interfaces()?;
    let found = find(&interfaces, &link.interface).cloned();
    found.with_context(|| format!("there is no such interface, only {}", names(&interfaces)))
}

impl Joined {
    /// Refuses an interface that has other work, such as the one that the node booted from.
    fn before(link: &RailLink) -> Result<Self> {
        let interface = device_of(link)?;
        if let Some(master) = &interface.master {
            bail!("it is a member of {master}");
        }
        if let Some(other) = interface.ipv4().filter(|other| *other != link.address) {
            bail!("it is in use with the address {other}");
        }
        let mut settings_before = BTreeMap::new();
        for (key, _) in SETTINGS {
            let path = setting(&interface.ifname, key);
            let value = fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            settings_before.insert(key.to_owned(), value.trim().to_owned());
        }
        Ok(Self {
            device: interface.ifname,
            address: link.address.clone(),
            gateway: link.gateway.clone(),
            mtu_before: interface.mtu,
            settings_before,
        })
    }
}

fn leave_rails(machine: &mut Machine) -> Result<()> {
    for (table, joined) in &recorded(machine)? {
        leave(*table, joined).with_context(|| format!("the rail {}", joined.device))?;
    }
    managers::give_back(machine, RECORD_OF_TAKEN)?;
    files::remove(&record_path(machine))
}

/// The interface stays up, so that its link is still measured.
fn leave(table: usize, joined: &Joined) -> Result<()> {
    let Joined { device, address, .. } = joined;
    if has_rule(table, address)? {
        ip(&["rule", "delete", "from", address, "priority", &table.to_string()])?;
    }
    if find(&interfaces()?, device).is_none() {
        return Ok(());
    }
    flush_routes(device)?;
    ip(&["address", "flush", "dev", device, "to", address])?;
    ip(&["link", "set", "dev", device, "mtu", &joined.mtu_before.to_string()])?;
    joined.settings_before.iter().try_for_each(|(key, value)| set(device, key, value))
}

fn ip(words: &[&str]) -> Result<String> {
    run(&[&["ip", "-4"], words].concat())
}

fn flush_routes(device: &str) -> Result<String> {
    ip(&["route", "flush", "table", "all", "protocol", PROTOCOL, "dev", device])
}

fn has_rule(table: usize, address: &str) -> Result<bool> {
    let rules: Vec<Rule> = serde_json::from_str(&ip(&["-json", "rule"])?)?;
    Ok(rules.iter().any(|rule| rule.priority == table && rule.src.as_deref() == Some(address)))
}

fn setting(device: &str, key: &str) -> PathBuf {
    ["/proc/sys/net/ipv4/conf", device, key].iter().collect()
}

fn set(device: &str, key: &str, value: &str) -> Result<()> {
    let path = setting(device, key);
    fs::write(&path, value).with_context(|| format!("cannot write {}", path.display()))
}

fn record_path(machine: &Machine) -> PathBuf {
    machine.paths.own.join("rails.json")
}

fn recorded(machine: &Machine) -> Result<Record> {
    let path = record_path(machine);
    let record = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Record::new()),
        read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    record.with_context(|| format!("cannot read {}", path.display()))
}

fn save(machine: &Machine, record: &Record) -> Result<()> {
    files::replace(&record_path(machine), &serde_json::to_vec(record)?, 0o600, None)?;
    Ok(())
}
