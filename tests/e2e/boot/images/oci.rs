//! An OCI archive becomes an image, on which a QEMU machine behind a relay runs a job: `make test-oci`.

use std::{fs, process::Command};

use muster_lab::{
    control::{assert_says, checked},
    guests::{Firmware, Guest, GuestSpec},
};

use super::{import, site_with_images};
use crate::patience::until;

const MAC: &str = "52:54:00:00:00:01";
/// The first makes the kernel check modules as it does under Secure Boot.
const KERNEL_ARGS: [&str; 2] = ["module.sig_enforce=1", "systemd.journald.forward_to_console=1"];

#[test]
fn an_image_from_an_oci_archive_boots_and_runs_a_job() {
    let folder = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/boot/images/container.sh");
    checked(Command::new("unshare").args(["--mount", script]).current_dir(&folder));
    let mut command = import("base", folder.path());
    command.arg("--from").arg(folder.path().join("node.tar"));
    let output =
        command.args(KERNEL_ARGS.map(|word| format!("--kernel-arg={word}"))).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.stdout, b"base:1\n", "{said}");
    assert!(!said.contains("Secure Boot") && !said.contains("TPM"), "{said}");

    let site = site_with_images(folder.path());
    let rack = site.rack(1, None);
    site.provision_only(
        "relayed: [{ subnet: 10.9.1.0/24, range: [10.9.1.10, 10.9.1.99], gateway: 10.9.1.1 }]",
    );
    let csv = site.dir().join("machines.csv");
    fs::write(&csv, format!("name,mac\nonly,{MAC}\n")).unwrap();
    checked(site.command("machine import").arg(csv));
    site.muster("boot approve only");
    let spec = GuestSpec {
        name: "only",
        firmware: Firmware::Bios,
        memory_mib: 2048,
        ports: &[(&rack.bridge, MAC)],
        boot_port: 0,
        disks: &["state"],
    };
    let guest = Guest::new(folder.path(), &spec).unwrap();
    guest.power_on().unwrap();
    let until_shown = |words: &str, expected: &str| {
        until(expected, || {
            String::from_utf8_lossy(&site.try_muster(words).stdout).contains(expected)
        });
    };
    until_shown("node show only", "the kernel refused an unsigned module");

    site.apply(
        "kind: Profile\nname: one\nhead: { compute: true }\nstorage: { disk: { serial: state } }",
    );
    site.muster("cluster create c --profile one");
    until_shown("cluster show c -o json", r#""state": "ready""#);
    let on_the_node = |words: &str| site.muster(&format!("cluster exec c -- srun {words}"));
    assert_eq!(on_the_node("cat /etc/muster/image"), "base:1");
    assert_eq!(on_the_node("systemd-detect-virt"), "qemu");
    assert_says(on_the_node("nmcli -g NAME connection show --active"), "provisioning");
    assert_says(on_the_node("ip route show 10.9.0.1"), "via 10.9.1.1");
    assert_says(on_the_node("systemctl cat slurmd"), "ExecStart=/opt/slurm/sbin/slurmd");
}
