//! How a machine that boots from the network proves itself: by its TPM, or by its BMC.

use std::fs;

use muster_lab::{
    bmc::{CSV_HEADINGS, Emulator, Lamp},
    control::{assert_says, checked, wait_for},
    guests::add_hollow_image,
    machines::Tpm,
};
use serde_json::Value;

use crate::{
    site::Site,
    stand_in::{StandIn, mac_of},
};

/// As if this release had made it.
fn renew_image(site: &Site, is_new: bool) {
    let path = site.state_dir().join("images/base/1/image.json");
    let mut manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest["proves_tpm"] = is_new.into();
    fs::write(path, manifest.to_string()).unwrap();
}

fn identity(site: &Site) -> Value {
    site.json("node show n1")["identity"].clone()
}

/// Boots n1 for the first time, and powers it off.
fn pin(site: &Site) -> Tpm {
    site.apply(&format!("{{ kind: Machine, name: n1, macs: ['{}'] }}", mac_of("n1")));
    let (machine, tpm) = (StandIn::on(site, "n1"), Tpm::new(site.dir().join("tpm")).unwrap());
    let _plugged = tpm.plug(machine.root.path()).unwrap();
    assert_says(machine.ask_ticket().unwrap_err(), "did not order this boot");
    site.muster("boot approve n1");
    let _agent = machine.boot_as(site, "n1");
    assert_eq!(identity(site)["proof"], "tpm");
    machine.power_off(site, "n1");
    tpm
}

#[test]
fn a_machine_with_a_tpm_returns_by_itself_and_nobody_can_pose_as_it() {
    let site = Site::start("");
    renew_image(&site, true);
    add_hollow_image(&site.state_dir(), "old:1").unwrap();
    let tpm = pin(&site);

    for keys in ["", "reenrollment: automatic"] {
        site.provision(keys);
        let impostor = StandIn::on(&site, "n1");
        assert_says(impostor.refusal(&impostor.ticket()), "with no TPM");
        let (status, ticket) = impostor.get(&format!("/machines/{}/old/1/ticket", impostor.mac));
        assert_eq!(status, 200);
        assert_says(impostor.refusal(&ticket), "with no TPM");
        let other = Tpm::new(site.dir().join("other")).unwrap();
        let _plugged = other.plug(impostor.root.path()).unwrap();
        assert_says(impostor.refusal(&impostor.ticket()), "with another TPM");
    }
    assert_eq!(site.wait_for_event("boot.impostor", "came as n1")["alert"], true);
    assert_says(site.boot_of("n1")["reason"].to_string(), "muster boot approve n1");

    site.provision("");
    for hardware in ["n1", "n1-with-new-nics"] {
        let machine = StandIn::on(&site, hardware);
        let _plugged = tpm.plug(machine.root.path()).unwrap();
        let _agent = machine.boot_as(&site, "n1");
        machine.power_off(&site, "n1");
    }
    assert_eq!(site.column("node list", "name"), ["n1"]);

    let repaired = StandIn::on(&site, "n1");
    site.muster("boot approve n1");
    let _agent = repaired.boot_as(&site, "n1");
    assert_eq!(identity(&site)["summary"], "an admin's approval; no TPM is pinned");
}

#[test]
fn a_pinned_machine_that_is_given_an_image_of_the_first_release_needs_an_order() {
    let site = Site::start("");
    renew_image(&site, true);
    pin(&site);
    renew_image(&site, false);
    let machine = StandIn::on(&site, "n1");
    wait_for("the old image to count", || machine.ask_ticket().is_err());
    let lamp = Lamp::new().unwrap();
    let _bmc = give_bmc(&site, &lamp);
    site.muster("power on n1");
    let _agent = machine.boot_as(&site, "n1");
    assert_says(identity(&site)["summary"].to_string(), "its image is too old to show its TPM");
    assert!(identity(&site)["tpm_key"].is_string());
}

fn give_bmc(site: &Site, lamp: &Lamp) -> Emulator {
    let bmc = Emulator::ipmi(&lamp.switch()).unwrap();
    let csv = site.dir().join("machines.csv");
    fs::write(&csv, format!("name,mac,{CSV_HEADINGS}\nn1,{},{}\n", mac_of("n1"), bmc.csv_cells()))
        .unwrap();
    checked(site.command("machine import").arg(csv));
    bmc
}

#[test]
fn without_a_tpm_a_machine_is_cycled_if_it_is_on_and_guarded_if_it_is_off() {
    let site = Site::start("");
    let lamp = Lamp::new().unwrap();
    let _bmc = give_bmc(&site, &lamp);
    site.muster("power on n1");
    let machine = StandIn::on(&site, "n1");
    let _agent = machine.boot_as(&site, "n1");
    machine.power_off(&site, "n1");

    // As an agent asks whose key a restored store does not know.
    let machine = StandIn::on(&site, "n1");
    assert_eq!(machine.get(&format!("/machines/{}/base/1/ticket", machine.mac)).0, 403);
    site.wait_for_event("boot.unknown_key", "muster boot approve n1");
    assert_eq!(site.boot_of("n1")["state"], "offline", "no boot is under way that could be cycled");

    assert_says(machine.ask_ticket().unwrap_err(), "did not order this boot");
    let _agent = machine.boot_as(&site, "n1");
    assert_eq!(identity(&site)["proof"], "ordered_boot");
    assert_eq!(site.events("boot.cycled").len(), 1);
    machine.power_off(&site, "n1");

    site.muster("power off n1");
    let impostor = StandIn::on(&site, "n1");
    wait_for("the alert", || {
        impostor.ask_ticket().unwrap_err();
        !site.events("boot.impostor").is_empty()
    });
    assert_eq!(site.wait_for_event("boot.impostor", "says that it is off")["alert"], true);
    assert_says(site.muster("power status n1"), "off");
    site.muster("power on n1");
    assert_says(impostor.ask_ticket().unwrap_err(), "another machine has booted as this one");
    drop(impostor);

    site.muster("boot approve n1");
    let machine = StandIn::on(&site, "n1");
    let _agent = machine.boot_as(&site, "n1");
    assert_eq!(identity(&site)["proof"], "approved_boot");
}
