//! DHCP and boot HTTP.

use std::{collections::BTreeSet, fs, process::Command};

use muster_lab::{
    control::{assert_says, checked, refused, wait_for},
    guests,
    machines::Machine,
};

use crate::{
    site::{BRIDGE, Site},
    stand_in::{StandIn, mac_of},
};

#[test]
fn five_machines_boot_from_five_addresses_though_each_asks_under_three_ids() {
    let site = Site::start("");
    let mut addresses = BTreeSet::new();
    for number in 1..=5 {
        let machine = StandIn::plug(&site, BRIDGE, &format!("m{number}"), &Machine::cpu_node());
        for stage in 1..=3 {
            addresses.insert(machine.lease(&format!("ff0{number}0{stage}")).expect("a lease"));
        }
        assert_eq!(addresses.len(), number);
        machine.ticket();
    }
}

#[test]
fn a_range_that_other_ports_have_used_up_is_one_alert_and_spares_a_declared_address() {
    let site = Site::start("");
    site.apply(&format!("{{ kind: Machine, name: late, macs: ['{}'] }}", mac_of("late")));
    let fixed = mac_of("fixed");
    site.apply(&format!(
        "{{ kind: Machine, name: fixed, address: 10.9.0.200, macs: ['{fixed}'] }}"
    ));
    site.wait_for_dnsmasq(&fixed, true);
    let lease =
        |identity: &str| StandIn::plug(&site, BRIDGE, identity, &Machine::cpu_node()).lease("01");
    for number in 1..=5 {
        lease(&format!("bmc{number}")).expect("a lease");
    }

    assert_eq!(lease("late"), None);
    assert_eq!(site.wait_for_event("boot.range_full", "no address left for late")["alert"], true);
    assert_eq!(site.events("boot.range_full").len(), 1);
    assert_eq!(lease("fixed").as_deref(), Some("10.9.0.200"));
}

#[test]
fn a_server_without_the_leases_gives_no_running_nodes_address_away() {
    let mut site = Site::start("reenrollment: automatic");
    let running = StandIn::plug(&site, BRIDGE, "a", &Machine::cpu_node());
    site.apply(&format!("{{ kind: Machine, name: a, macs: ['{}'] }}", running.mac));
    let held = running.lease("01").expect("a lease");
    let _agent = running.boot_as(&site, "a");

    // As on a standby, or after a restore.
    fs::remove_file(site.state_dir().join("dnsmasq/leases")).unwrap();
    site.restart();
    let lease = |number| {
        StandIn::plug(&site, BRIDGE, &format!("m{number}"), &Machine::cpu_node()).lease("01")
    };
    let given: BTreeSet<_> = (1..=5).filter_map(lease).collect();
    assert!(given.len() == 4 && !given.contains(&held), "{given:?} beside {held}");
}

#[test]
fn a_declared_address_goes_to_whichever_port_boots() {
    let site = Site::start("reenrollment: automatic");
    let [first, second] = ["first", "second"].map(mac_of);
    site.apply(&format!(
        "{{ kind: Machine, name: n1, address: 10.9.0.200, macs: ['{first}', '{second}'] }}"
    ));
    site.wait_for_dnsmasq(&second, true);
    let machine = StandIn::plug(&site, BRIDGE, "second", &Machine::cpu_node());
    assert_eq!(machine.lease("01").as_deref(), Some("10.9.0.200"));
    let (_, initrd) = machine.get(&format!("/machines/{second}/base/1/node.cpio"));
    assert_says(initrd, &format!("PermanentMACAddress={second}"));
}

#[test]
fn dhcp_is_served_only_on_the_named_interface_and_while_the_network_exists() {
    let site = Site::start("");
    guests::add_bridge("office", "10.9.0.2/24").unwrap();
    let outsider = StandIn::plug(&site, "office", "laptop", &Machine::cpu_node());
    assert_eq!(outsider.lease("01"), None);
    guests::ip("link delete office").unwrap();

    let pid = || fs::read_to_string(site.state_dir().join("dnsmasq/pid")).unwrap();
    let first = pid();
    checked(Command::new("sh").args(["-c", &format!("kill -KILL {first}")]));
    wait_for("dnsmasq to be started again", || pid() != first);
    let machine = StandIn::on(&site, "a");

    let last = pid();
    site.muster("delete Network boot");
    wait_for("dnsmasq to stop", || !fs::exists(format!("/proc/{last}/cwd")).unwrap_or(false));
    assert_eq!(machine.lease("01"), None);
}

#[test]
fn nothing_outside_the_image_store_is_served() {
    let site = Site::start("");
    let machine = StandIn::on(&site, "a");
    assert_eq!(machine.get("/images/base/1/vmlinuz"), (200, "vmlinuz".into()));
    for path in [
        "/images/../admin.toml",
        "/images/.././admin.toml",
        "/images/base/1/../../../admin.toml",
        "/images/base/1/..%2f..%2f..%2fadmin.toml",
        "/images/%2e%2e/%2e/admin.toml",
        "/images/base/1/image.json",
        "/loaders/ipxe.iso",
        "/loaders/../../etc/passwd",
    ] {
        assert_eq!(machine.get(path).0, 404, "{path}");
    }
}

#[test]
fn mistakes_in_a_network_are_named() {
    let site = Site::bare();
    let network = |name: &str, keys: &str| {
        format!(
            "kind: Network\nname: {name}\nprovisioning: {{ interface: boot, image: 'base:1', {keys} }}\n"
        )
    };
    for (keys, expected) in [
        ("address: 10.0.7.62.73/24, dhcp: proxy", "address"),
        ("address: 10.9.0.0/24, dhcp: proxy", "the server's own address"),
        ("address: 10.9.0.1/24", "range"),
        ("address: 10.9.0.1", "and a prefix length"),
        ("address: 10.9.0.1/24, range: [10.9.0.9, 10.9.0.8]", "the lower address first"),
        (
            "address: 10.9.0.1/24, dhcp: proxy, relayed: [{ subnet: 10.9.1.0/24, gateway: 10.9.1.1 }]",
            "relayed[0].range and gateway: with `dhcp: proxy`",
        ),
        (
            "address: 10.9.0.1/24, range: [10.9.0.9, 10.9.1.9]",
            "range: 10.9.1.9 is not a host of 10.9.0.0/24",
        ),
    ] {
        assert_says(refused(&mut site.applying(network("a", keys))), expected);
    }
    let (range, gateway) = ("range: [10.9.1.9, 10.9.1.99]", "gateway: 10.9.1.1");
    for (keys, expected) in [
        (format!("subnet: 10.9.1.0/24, {range}"), "relayed[0].gateway: give"),
        (format!("subnet: 10.9.1.0/24, {gateway}"), "relayed[0].range: give"),
        (
            format!("subnet: 10.9.2.0/24, {range}, {gateway}"),
            "10.9.1.9 is not a host of 10.9.2.0/24",
        ),
        (format!("subnet: 10.9.0.0/16, {range}, {gateway}"), "overlaps 10.9.0.0/24"),
        (format!("subnet: 10.9.1.0/24, {range}, gateway: 10.9.1.50"), "holds the gateway"),
        (
            format!("subnet: 10.9.1.0/24, {range}, {gateway} }}, {{ subnet: 10.9.1.0/25"),
            "[1].subnet",
        ),
    ] {
        let keys = format!("address: 10.9.0.1/24, relayed: [{{ {keys} }}]");
        assert_says(refused(&mut site.applying(network("a", &keys))), expected);
    }
    let elsewhere = "address: 10.8.0.1/24, dhcp: proxy";
    site.apply(&network("a", elsewhere));
    assert_says(refused(&mut site.applying(network("b", elsewhere))), "only one");
    wait_for("the problem to show", || site.refusal("boot status").contains("10.8.0.1"));
    assert_says(site.doctor("provisioning network"), "problem: this host has no interface");
}
