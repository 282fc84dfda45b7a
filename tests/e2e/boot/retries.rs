//! Machines that do not come up.

use std::fs;

use muster_lab::{
    bmc::{CSV_HEADINGS, Emulator, Lamp},
    control::{assert_says, checked, wait_for},
};

use crate::{
    site::Site,
    stand_in::{StandIn, mac_of},
};

#[test]
fn a_late_machine_is_cycled_and_then_shown_with_its_last_stage() {
    let site = Site::start("boot_timeout_seconds: 3, boot_attempts: 2");
    let lamp = Lamp::new().unwrap();
    let bmc = Emulator::ipmi(&lamp.switch()).unwrap();
    let csv = site.dir().join("machines.csv");
    fs::write(&csv, format!("name,mac,{CSV_HEADINGS}\nn1,{},{}\n", mac_of("n1"), bmc.csv_cells()))
        .unwrap();
    checked(site.command("machine import").arg(csv));

    site.muster("power on n1");
    wait_for("Muster to give up", || site.boot_of("n1")["state"] == "failed");
    let boot = site.boot_of("n1");
    assert_eq!((&boot["stage"], &boot["attempt"]), (&"power".into(), &2.into()));
    assert_says(site.muster("events"), "did not come up in 2 attempts");
    let machine = StandIn::on(&site, "n1");
    assert_says(machine.ask_ticket().unwrap_err(), "did not order this boot");

    site.apply(
        &site.muster("export").replace("boot_timeout_seconds: 3", "boot_timeout_seconds: 600"),
    );
    site.muster("power cycle n1");
    let reaches = |stage| wait_for(stage, || site.boot_of("n1")["stage"] == stage);
    machine.lease("01").unwrap();
    reaches("dhcp");
    machine.script();
    reaches("ipxe");
    machine.ticket();
    reaches("image");
    let _agent = machine.boot_as(&site, "n1");
    wait_for("the boot to end", || site.boot_of("n1")["state"] == "up");
}

#[test]
fn a_worker_that_does_not_boot_gives_way_once_there_is_a_spare() {
    let site =
        Site::start("open_admission: true, reenrollment: automatic, boot_timeout_seconds: 3");
    let (head, worker) = (StandIn::on(&site, "head"), StandIn::on(&site, "worker"));
    let _head_agent = head.agent(&site.muster("token create"));
    site.wait_for_connected(1);
    let _worker_agent = worker.boot_as(&site, "cpu-0002");
    site.apply("{ kind: Profile, name: p, pools: { cpu: { count: 1 } } }");
    site.muster("cluster create c --profile p");
    assert_eq!(site.node("cpu-0002")["pool"], "cpu");

    worker.power_off(&site, "cpu-0002");
    StandIn::on(&site, "worker").ticket();
    let expected = "did not come up, last stage: image";
    wait_for("the cluster to show the stage", || site.muster("cluster show c").contains(expected));
    assert_eq!(site.node("cpu-0002")["state"], "allocated");

    let spare = StandIn::on(&site, "spare");
    let _spare_agent = spare.boot_as(&site, "cpu-0003");
    wait_for("the spare to join", || site.node("cpu-0003")["pool"] == "cpu");
    assert_ne!(site.node("cpu-0002")["state"], "allocated");
}
