//! Who gets a ticket, and which node it makes them.

use muster_lab::{
    control::{assert_says, wait_for},
    machines::Machine,
};

use crate::{
    site::{BRIDGE, Site},
    stand_in::{StandIn, mac_of},
};

fn declare(site: &Site, name: &str) {
    site.apply(&format!("{{ kind: Machine, name: {name}, macs: ['{}'] }}", mac_of(name)));
}

#[test]
fn an_unknown_gpu_machine_is_recognised_without_a_driver_and_waits_for_approval() {
    let site = Site::start("");
    let machine = StandIn::plug(&site, BRIDGE, "a", &Machine::genoa_h100());
    machine.lease("01").unwrap();
    assert_says(machine.script(), "/images/base/1");
    let _agent = machine.boot_as(&site, "h100-0001");
    let node = site.node("h100-0001");
    assert_eq!((&node["state"], &node["gpus"]["h100"]), (&"pending".into(), &4.into()));
    site.muster("node approve h100-0001");
    assert_eq!(site.node("h100-0001")["state"], "free");

    site.provision("open_admission: true");
    let other = StandIn::on(&site, "b");
    let _agent = other.boot_as(&site, "cpu-0001");
    assert_eq!(site.node("cpu-0001")["state"], "free");
}

#[test]
fn a_ticket_serves_once_and_only_the_machine_that_fetched_it() {
    let site = Site::start("reenrollment: automatic");
    declare(&site, "n1");
    let (machine, other) = (StandIn::on(&site, "n1"), StandIn::on(&site, "other"));
    let (status, why) = other.get(&format!("/machines/{}/base/1/node.cpio", machine.mac));
    assert_eq!(status, 403);
    assert_says(why, "is not the address of");

    let ticket = machine.ticket();
    assert_says(other.refusal(&ticket), "made for another machine");
    let _agent = machine.agent(&ticket);
    wait_for("n1 to connect", || site.node("n1")["connected"] == true);
    assert_eq!(site.node("n1")["state"], "free", "a declared machine is admitted");
    machine.power_off(&site, "n1");
    assert_says(StandIn::on(&site, "n1").refusal(&ticket), "not valid");
    assert_eq!(site.column("node list", "name"), ["n1"]);
}

#[test]
fn a_connected_nodes_mac_gets_no_ticket_even_across_a_restart_of_the_server() {
    let mut site = Site::start("reenrollment: automatic");
    declare(&site, "n1");
    let machine = StandIn::on(&site, "n1");
    let _agent = machine.boot_as(&site, "n1");
    let twin = StandIn::on(&site, "n1");
    assert_says(twin.ask_ticket().unwrap_err(), "still connected");
    drop(twin);

    site.restart();
    wait_for("network boot to start", || site.try_muster("boot status").status.success());
    let why = machine.ask_ticket().unwrap_err();
    assert!(why.contains("may yet reconnect") || why.contains("still connected"), "{why}");
}

#[test]
fn a_rebooted_machine_is_its_old_node_unless_its_serial_has_changed() {
    let site = Site::start("open_admission: true, reenrollment: automatic");
    for _ in 0..2 {
        let machine = StandIn::on(&site, "a");
        let _agent = machine.boot_as(&site, "cpu-0001");
        machine.power_off(&site, "cpu-0001");
    }

    let repaired = StandIn::on(&site, "a");
    repaired.root.set("sys/class/dmi/id/product_serial", "OTHER-CHASSIS");
    assert_says(repaired.refusal(&repaired.ticket()), "muster boot approve cpu-0001");
    site.muster("boot approve cpu-0001");
    let _agent = repaired.boot_as(&site, "cpu-0001");
    assert_eq!(site.column("node list", "name"), ["cpu-0001"]);
}

#[test]
fn with_no_tpm_and_no_bmc_each_boot_wants_an_approval() {
    let site = Site::start("");
    declare(&site, "n1");
    assert_says(site.refusal("node approve n1"), "declared but not enrolled: n1;");
    assert_says(
        site.refusal("node approve n[1-2]"),
        "no node n[1-2]; declared but not enrolled: n1;",
    );
    for _ in 0..2 {
        let machine = StandIn::on(&site, "n1");
        assert_says(machine.ask_ticket().unwrap_err(), "did not order this boot");
        assert_says(site.boot_of("n1")["reason"].to_string(), "muster boot approve n1");
        site.muster("boot approve n1");
        let _agent = machine.boot_as(&site, "n1");
        machine.power_off(&site, "n1");
    }
}

#[test]
fn a_node_that_joined_by_token_is_sent_on_to_its_disk() {
    let site = Site::start("");
    let machine = StandIn::on(&site, "a");
    let _agent = machine.agent(&site.muster("token create"));
    site.wait_for_connected(1);
    machine.power_off(&site, "cpu-0001");

    let machine = StandIn::on(&site, "a");
    assert!(!machine.script().contains("kernel"));
    assert_says(machine.ask_ticket().unwrap_err(), "joined with a token");
}
