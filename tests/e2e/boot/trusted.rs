//! Two machines with TPMs and Secure Boot on, each behind a relay. `make test-trusted` runs this.

use std::{path::Path, thread};

use muster_lab::{
    control::assert_says,
    guests::{self, Firmware, Guest, GuestSpec, Router},
};
use tempfile::TempDir;

use crate::{
    images::{build_cached, site_with_images},
    patience::until,
    site::{BRIDGE, Site},
    stand_in::StandIn,
};

const RECIPE: &str = "{ name: base, kernel_args: [systemd.journald.forward_to_console=1] }";
const RACKS: &str = "relayed: [\
    { subnet: 10.9.1.0/24, range: [10.9.1.10, 10.9.1.99], gateway: 10.9.1.1 }, \
    { subnet: 10.9.2.0/24, range: [10.9.2.10, 10.9.2.99], gateway: 10.9.2.1 }]";
/// With no BMC, so that nothing but a TPM can let them back in.
const RESOURCES: &str = "
{ kind: Machine, name: head, macs: ['52:54:00:00:00:01'] }
---
{ kind: Machine, name: worker, macs: ['52:54:00:00:00:02'], address: 10.9.2.200 }
---
kind: Profile
name: metal
storage: { disk: { serial: state } }
pools: { cpu: { count: 1 } }
";
const NAMES: [&str; 2] = ["head", "worker"];

struct Racks {
    site: Site,
    guests: [Guest; 2],
    routers: [Router; 2],
    dir: TempDir,
}

#[test]
fn machines_boot_securely_through_relays_and_only_their_tpms_bring_them_back() {
    let mut racks = Racks::new();
    they_boot_with_secure_boot_on_and_run_a_job(&racks);
    they_return_after_a_power_cut_with_no_admin(&racks);
    their_doubles_get_no_secret(&mut racks);
}

/// Up to the image, which is hollow.
#[test]
fn a_proxy_behind_a_relay_starts_machines_with_secure_boot_on_and_off() {
    let site = Site::bare();
    guests::add_hollow_image(&site.state_dir(), "base:1").unwrap();
    site.provision_only("dhcp: proxy, relayed: [{ subnet: 10.9.1.0/24 }]");
    let rack = site.rack(1, Some("10.9.1.50,10.9.1.50"));
    let mac = "52:54:00:00:00:01";
    site.apply(&format!("{{ kind: Machine, name: n1, macs: ['{mac}'], address: 10.9.1.50 }}"));
    for (name, firmware, has_ipxe) in
        [("on", Firmware::SecurePxe, false), ("off", Firmware::Uefi, true)]
    {
        site.muster("boot approve n1");
        let ports = &[(&*rack.bridge, mac)];
        let spec = GuestSpec { name, firmware, memory_mib: 512, ports, boot_port: 0, disks: &[] };
        let guest = Guest::new(site.dir(), &spec).unwrap();
        guest.power_on().unwrap();
        until("the machine's script", || guest.console().contains("Muster: booting base:1"));
        assert_eq!(guest.console().contains("iPXE"), has_ipxe, "{}", guest.console());
    }
}

fn secure_guest(site: &Site, mac: &str) -> Guest {
    let (firmware, ports) = (Firmware::SecurePxe, &[(BRIDGE, mac)]);
    let spec = GuestSpec { name: "n1", firmware, memory_mib: 512, ports, boot_port: 0, disks: &[] };
    let guest = Guest::new(site.dir(), &spec).unwrap();
    guest.power_on().unwrap();
    guest
}

#[test]
fn grub_says_why_it_is_refused_and_asks_until_the_boot_is_approved() {
    let site = Site::start("");
    let mac = "52:54:00:00:00:01";
    site.apply(&format!("{{ kind: Machine, name: n1, macs: ['{mac}'] }}"));
    let guest = secure_guest(&site, mac);
    until("the refusal", || guest.console().contains("Muster did not order this boot"));
    site.muster("boot approve n1");
    until("its script", || guest.console().contains("Muster: booting base:1"));
}

#[test]
fn firmware_goes_on_to_its_next_device_for_a_node_that_joined_by_token() {
    let site = Site::start("");
    let machine = StandIn::on(&site, "a");
    let (mac, agent) = (machine.mac.clone(), machine.agent(&site.muster("token create")));
    site.wait_for_dnsmasq(&mac, true);
    drop((agent, machine));
    let guest = secure_guest(&site, &mac);
    until("the next device", || {
        let console = guest.console();
        console.split_once("Access Denied").is_some_and(|(_, rest)| rest.contains("Boot"))
    });
    assert!(!guest.console().contains("GRUB"), "{}", guest.console());
}

fn they_boot_with_secure_boot_on_and_run_a_job(racks: &Racks) {
    let site = &racks.site;
    assert_says(site.doctor("boot files"), "ok: base:1 is whole, and Debian signed its kernel");
    NAMES.iter().for_each(|name| drop(site.muster(&format!("boot approve {name}"))));
    racks.power_on();
    until("both to enrol", || site.column("node list", "connected") == ["true", "true"]);
    site.muster("cluster create wice --profile metal");
    racks.run_a_job();

    for (guest, protocol) in racks.guests.iter().zip(["PXE over IPv4", "HTTP Boot over IPv4"]) {
        assert_says(guest.console(), protocol);
    }
    for name in NAMES {
        let lockdown =
            site.muster(&format!("node exec {name} -- cat /sys/kernel/security/lockdown"));
        assert_says(lockdown, "[integrity]");
        let route = site.muster(&format!("node exec {name} -- ip route show 10.9.0.1"));
        assert_says(route, "10.9.0.1 via 10.9.");
        assert_eq!(site.json(&format!("node show {name}"))["identity"]["proof"], "tpm");
    }
}

fn they_return_after_a_power_cut_with_no_admin(racks: &Racks) {
    racks.cut_power();
    // Their old sessions stand for up to a minute, and GRUB has to ask again until they end.
    racks.power_on();
    until("both to enrol again", || racks.site.events("node.reenrolled").len() == 2);
    racks.run_a_job();
    assert_eq!(racks.site.events("boot.impostor").len(), 0);
}

/// The head's double has a TPM of its own, and the worker's none. BIOS boots them soonest.
fn their_doubles_get_no_secret(racks: &mut Racks) {
    let folder = racks.dir.path().join("doubles");
    let [head, worker] = make_guests(&folder, &racks.routers, [Firmware::Bios; 2]);
    racks.guests = [head.with_tpm().unwrap(), worker];
    racks.power_on();
    let site = &racks.site;
    for name in NAMES {
        until(&format!("the double of {name} to be refused"), || {
            let mut events = site.events("boot.impostor").into_iter();
            events.any(|event| event["message"].to_string().contains(name))
        });
    }
    assert!(site.events("boot.impostor").iter().any(|event| event["alert"] == true));
    // Secrets go only down a node's session, which needs an enrolled key.
    assert_eq!(site.column("node list", "connected"), ["false", "false"]);
    assert_eq!(site.events("node.reenrolled").len(), 2);
    for guest in &racks.guests {
        assert!(!guest.console().contains("munged"), "a double ran munged");
    }
}

fn make_guests(folder: &Path, routers: &[Router; 2], firmware: [Firmware; 2]) -> [Guest; 2] {
    [0, 1].map(|at| {
        let (name, firmware, disks) = (NAMES[at], firmware[at], [&["state"][..], &[]][at]);
        let mac = format!("52:54:00:00:00:0{}", at + 1);
        let ports = &[(&*routers[at].bridge, &*mac)];
        let spec = GuestSpec { name, firmware, memory_mib: 2048, ports, boot_port: 0, disks };
        Guest::new(folder, &spec).unwrap()
    })
}

impl Racks {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        build_cached(RECIPE, dir.path());
        let site = site_with_images(dir.path());
        site.speed_up_grub();
        let routers = [1, 2].map(|number| site.rack(number, None));
        site.provision_only(RACKS);
        site.apply(RESOURCES);
        site.wait_for_dnsmasq("10.9.2.200", true);
        let guests = make_guests(dir.path(), &routers, [Firmware::SecurePxe, Firmware::SecureHttp])
            .map(|guest| guest.with_tpm().unwrap());
        Self { site, guests, routers, dir }
    }

    fn power_on(&self) {
        self.guests.iter().for_each(|guest| guest.power_on().unwrap());
    }

    fn cut_power(&self) {
        self.guests.iter().for_each(|guest| guest.cut_power().unwrap());
    }

    fn run_a_job(&self) {
        let site = &self.site;
        until("the cluster to be ready", || site.json("cluster show wice")["state"] == "ready");
        assert_eq!(site.muster("cluster exec wice -- srun hostname"), "worker");
    }
}

impl Drop for Racks {
    fn drop(&mut self) {
        if thread::panicking() {
            for words in ["boot status", "cluster show wice", "events"] {
                eprintln!("{}", String::from_utf8_lossy(&self.site.try_muster(words).stdout));
            }
        }
    }
}
