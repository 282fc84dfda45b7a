//! Subnets behind DHCP relays.

use std::fs;

use muster_lab::{
    control::{assert_says, wait_for},
    guests::{self, Router},
    machines::Machine,
};

use crate::{
    site::{BRIDGE, Site},
    stand_in::{StandIn, mac_of},
};

/// Each range holds two addresses.
const RACKS: &str = "relayed: [
  { subnet: 10.9.1.0/24, range: [10.9.1.10, 10.9.1.11], gateway: 10.9.1.1 },
  { subnet: 10.9.2.0/24, range: [10.9.2.10, 10.9.2.11], gateway: 10.9.2.1 } ]";

fn site_with(keys: &str) -> Site {
    let site = Site::bare();
    guests::add_hollow_image(&site.state_dir(), "base:1").unwrap();
    site.provision_only(&keys.replace('\n', " "));
    site
}

fn plug(site: &Site, rack: &Router, identity: &str) -> StandIn {
    StandIn::plug(site, &rack.bridge, identity, &Machine::cpu_node())
}

fn declare(site: &Site, name: &str, address: &str) {
    let mac = mac_of(name);
    site.apply(&format!("{{ kind: Machine, name: {name}, address: {address}, macs: ['{mac}'] }}"));
}

#[test]
fn machines_boot_from_their_racks_subnets_and_none_is_answered_on_the_servers_own() {
    let mut site = site_with(&format!("reenrollment: automatic, {RACKS}"));
    assert_says(site.doctor("relayed subnets"), "problem: no route to 10.9.2.0/24");
    for (route, expected) in
        [("10.9.2.0/25 via 10.9.0.253", "no route to"), ("10.9.2.0/24 dev boot", "the route to")]
    {
        guests::ip(&format!("route add {route}")).unwrap();
        assert_says(site.doctor("relayed subnets"), &format!("{expected} 10.9.2.0/24"));
        guests::ip(&format!("route delete {route}")).unwrap();
    }
    let racks = [1, 2].map(|number| site.rack(number, None));
    assert_says(site.doctor("relayed subnets"), "ok: 10.9.2.0/24 is routed through boot");
    site.apply(&format!("{{ kind: Machine, name: a, macs: ['{}'] }}", mac_of("a")));
    declare(&site, "b", "10.9.2.200");
    site.wait_for_dnsmasq(&mac_of("b"), true);

    let (a, b) = (plug(&site, &racks[0], "a"), plug(&site, &racks[1], "b"));
    let held = a.lease("01").expect("a lease");
    assert!(held.starts_with("10.9.1.1"), "{held}");
    assert_eq!(b.lease("01").as_deref(), Some("10.9.2.200"));
    assert_says(b.run("ip route"), "default via 10.9.2.1");
    let (_, initrd) = b.get(&format!("/machines/{}/base/1/node.cpio", b.mac));
    assert_says(initrd, "Destination=10.9.0.1/32");
    let _agents = [a.boot_as(&site, "a"), b.boot_as(&site, "b")];

    // As on a standby, or after a restore.
    fs::remove_file(site.state_dir().join("dnsmasq/leases")).unwrap();
    site.restart();
    let given = plug(&site, &racks[0], "c").lease("01").expect("the other address");
    assert_ne!(given, held);
    let (late, neighbour) =
        (plug(&site, &racks[0], "d"), StandIn::plug(&site, BRIDGE, "e", &Machine::cpu_node()));
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(late.lease("01"), None));
        assert_eq!(neighbour.lease("01"), None);
    });
}

#[test]
fn a_proxy_knows_a_machine_behind_a_relay_only_by_its_declared_address() {
    let site = site_with("dhcp: proxy, relayed: [{ subnet: 10.9.1.0/24 }]");
    let rack = site.rack(1, Some("10.9.1.50,10.9.1.50"));
    let machine = plug(&site, &rack, "a");
    assert_eq!(machine.lease("01").as_deref(), Some("10.9.1.50"));
    assert_says(machine.ask_ticket().unwrap_err(), "is not the address of");
    declare(&site, "a", "10.9.1.50");
    wait_for("a script", || machine.script().contains("booting base:1"));
}
