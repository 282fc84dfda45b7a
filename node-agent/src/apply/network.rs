//! The node's address on its tenant network, with the bond, VLAN, route and name servers it needs.

mod dns;
mod managers;
mod rails;

use std::{fs, path::PathBuf, slice};

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use muster_proto::v1::{Membership, TenantLink};
use prost::Message;
use serde::Deserialize;

pub use self::rails::RAILS;
use crate::{
    apply::{
        machine::Machine,
        steps::{Blobs, Blocks, Step},
    },
    files,
    programs::run,
};

/// Lower than what DHCP clients give the provisioning network's route.
const ROUTE_METRIC: &str = "10";
const RECORD_OF_TAKEN: &str = "tenant-interfaces.json";

pub const NETWORK: Step = Step {
    name: "tenant-network",
    changes_host: true,
    blocks: Blocks::Everything,
    apply: join_network,
    release: leave_network,
};

#[derive(Clone, Deserialize)]
struct Interface {
    ifname: String,
    #[serde(default)]
    altnames: Vec<String>,
    master: Option<String>,
    #[serde(default)]
    flags: Vec<String>,
    #[serde(default)]
    mtu: u32,
    /// A VLAN's parent.
    link: Option<String>,
    #[serde(default)]
    addr_info: Vec<Address>,
}

#[derive(Clone, Deserialize)]
struct Address {
    family: String,
    local: String,
    prefixlen: u8,
}

fn join_network(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let Some(link) = member.site.as_ref().and_then(|site| site.tenant.as_ref()) else {
        return Ok(());
    };
    configure(machine, link).context("the tenant network")
}

fn configure(machine: &Machine, link: &TenantLink) -> Result<()> {
    let interfaces = interfaces()?;
    let earlier = recorded(machine).filter(|it| find(&interfaces, &device(it)).is_some());
    if let Some(earlier) = earlier.filter(|earlier| earlier != link) {
        withdraw_route_and_dns(&earlier)?;
    }
    files::replace(&record(machine), &link.encode_to_vec(), 0o600, None)?;

    let own = if link.bond_members.is_empty() {
        slice::from_ref(&link.interface)
    } else {
        &link.bond_members
    };
    managers::take(machine, RECORD_OF_TAKEN, own)?;
    if link.bond_members.is_empty() {
        let is_there = find(&interfaces, &link.interface).is_some();
        ensure!(is_there, "there is no interface {}, only {}", link.interface, names(&interfaces));
    } else {
        make_bond(link, &interfaces)?;
    }
    bring_up(&link.interface, link.mtu)?;
    let device = &device(link);
    if link.vlan != 0 {
        if find(&interfaces, device).is_none() {
            let (parent, tag) = (&link.interface, &link.vlan.to_string());
            run(&["ip", "link", "add", "link", parent, "name", device, "type", "vlan", "id", tag])?;
        }
        bring_up(device, link.mtu)?;
    }
    run(&["ip", "address", "replace", &link.address, "dev", device])?;
    if !link.gateway.is_empty() {
        let via = &link.gateway;
        run(&[
            "ip",
            "route",
            "replace",
            "default",
            "via",
            via,
            "dev",
            device,
            "metric",
            ROUTE_METRIC,
        ])?;
    }
    if !link.dns.is_empty() {
        dns::set(device, &link.dns)?;
    }
    Ok(())
}

fn leave_network(machine: &mut Machine) -> Result<()> {
    let Some(link) = recorded(machine) else { return Ok(()) };
    let device = &device(&link);
    if find(&interfaces()?, device).is_some() {
        withdraw_route_and_dns(&link)?;
        let host = link.address.split('/').next().unwrap_or_default();
        run(&["ip", "-4", "address", "flush", "dev", device, "to", host])?;
    }
    let bond = (!link.bond_members.is_empty()).then_some(&link.interface);
    for made in (link.vlan != 0).then_some(device).into_iter().chain(bond) {
        // One that carries something else too is not only Muster's.
        let interfaces = interfaces()?;
        let has_vlans = interfaces.iter().any(|interface| interface.link.as_ref() == Some(made));
        if !has_vlans && find(&interfaces, made).is_some_and(|it| it.ipv4().is_none()) {
            run(&["ip", "link", "delete", "dev", made])?;
        }
    }
    dns::remove_drop_in()?;
    managers::give_back(machine, RECORD_OF_TAKEN)?;
    files::remove(&record(machine))
}

/// Says what to undo, also after the agent has restarted.
fn record(machine: &Machine) -> PathBuf {
    machine.paths.own.join("tenant-link.pb")
}

fn recorded(machine: &Machine) -> Option<TenantLink> {
    TenantLink::decode(&*fs::read(record(machine)).ok()?).ok()
}

impl Interface {
    fn ipv4(&self) -> Option<&str> {
        self.addr_info.iter().find(|it| it.family == "inet").map(|it| it.local.as_str())
    }

    fn ipv4_networks(&self) -> impl Iterator<Item = Ipv4Net> {
        let network =
            |address: &Address| Ipv4Net::new(address.local.parse().ok()?, address.prefixlen).ok();
        self.addr_info.iter().filter_map(network)
    }
}

/// The interface that holds the address. `PARENT.TAG` could be longer than a name may be.
fn device(link: &TenantLink) -> String {
    match link.vlan {
        0 => link.interface.clone(),
        tag => format!("vlan{tag}"),
    }
}

fn interfaces() -> Result<Vec<Interface>> {
    Ok(serde_json::from_str(&run(&["ip", "-json", "address"])?)?)
}

fn find<'a>(interfaces: &'a [Interface], name: &str) -> Option<&'a Interface> {
    interfaces.iter().find(|interface| {
        interface.ifname == name || interface.altnames.iter().any(|other| other == name)
    })
}

fn names(interfaces: &[Interface]) -> String {
    Vec::from_iter(interfaces.iter().map(|interface| interface.ifname.as_str())).join(", ")
}

fn make_bond(link: &TenantLink, interfaces: &[Interface]) -> Result<()> {
    let bond = &link.interface;
    let members = Vec::from_iter(
        link.bond_members.iter().filter_map(|bond_member| find(interfaces, bond_member)),
    );
    ensure!(
        !members.is_empty(),
        "no member of {bond} exists; the interfaces are {}",
        names(interfaces)
    );
    // Bonding the interface that the node booted from would cut it off.
    if let Some((member, address)) =
        members.iter().find_map(|member| Some((&member.ifname, member.ipv4()?)))
    {
        bail!("{member} is in use with the address {address}, so it cannot join {bond}");
    }
    if find(interfaces, bond).is_none() {
        let mode = &link.bond_mode;
        run(&["ip", "link", "add", "name", bond, "type", "bond", "mode", mode, "miimon", "100"])?;
    }
    for member in members.iter().filter(|member| member.master.as_ref() != Some(bond)) {
        run(&["ip", "link", "set", "dev", &member.ifname, "down"])?;
        run(&["ip", "link", "set", "dev", &member.ifname, "master", bond])?;
    }
    Ok(())
}

fn bring_up(device: &str, mtu: u32) -> Result<()> {
    if mtu != 0 {
        run(&["ip", "link", "set", "dev", device, "mtu", &mtu.to_string()])?;
    }
    run(&["ip", "link", "set", "dev", device, "up"]).map(drop)
}

fn withdraw_route_and_dns(link: &TenantLink) -> Result<()> {
    let device = &device(link);
    if !link.gateway.is_empty() {
        run(&["ip", "route", "flush", "default", "dev", device, "metric", ROUTE_METRIC])?;
    }
    if !link.dns.is_empty() {
        dns::withdraw(device)?;
    }
    Ok(())
}
