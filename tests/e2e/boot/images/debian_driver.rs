//! The recipe with Debian's NVIDIA driver, whose modules are really compiled, signed, and loaded
//! with Secure Boot on: `make test-driver`.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use muster_lab::{
    binaries,
    control::{assert_says, checked},
    guests::{Firmware, Guest, GuestSpec},
};
use serde_json::json;

use super::{CACHE, build, make_key, sign_with, site_with_images};
use crate::{
    patience::until,
    site::{BRIDGE, Site},
};

const MAC: &str = "52:54:00:00:00:01";
const PASSWORD: &str = "sesame";
const REFUSED: &str = "whose signing key is not enrolled";
/// More than NVIDIA's own packages should need, and than an older GRUB loads.
const LARGE_IMAGE_BYTES: u64 = 1_300_000_000;
const DOWN_AND_ENTER: &str = "\x1b[B\r";

#[test]
fn debians_driver_compiles_and_loads_once_the_sites_certificate_is_enrolled() {
    let folder = tempfile::tempdir().unwrap();
    build_image(folder.path());
    let site = site_with_images(folder.path());
    let image = &site.json("image list")[0];
    assert_eq!(image["gpu_driver"], "proprietary");
    assert_eq!(image["gpu_tools"], json!(["persistenced"]));
    println!("{}", site.muster("image list"));

    site.speed_up_grub();
    site.provision("");
    site.apply(&format!("{{ kind: Machine, name: n1, macs: ['{MAC}'] }}"));
    site.muster("boot approve n1");
    let (firmware, ports) = (Firmware::SecurePxe, &[(BRIDGE, MAC)]);
    let spec =
        GuestSpec { name: "n1", firmware, memory_mib: 6144, ports, boot_port: 0, disks: &[] };
    let guest = Guest::new(folder.path(), &spec).unwrap().with_tpm().unwrap();
    guest.power_on().unwrap();
    until("the first boot", || site.node("n1")["connected"] == true);
    assert_says(load_driver(&site), "Key was rejected by service");
    until("the condition", || site.muster("node show n1").contains(REFUSED));

    let request = format!(
        "printf '{PASSWORD}\\n{PASSWORD}\\n' | mokutil --import /root/site.der; mokutil --timeout -1"
    );
    checked(site.command("node exec n1 -- sh -ec").arg(request));
    guest.cut_power().unwrap();
    // Linux skips the zeros, and finds Muster's layer and the ticket behind them.
    let root = File::options().write(true).open(site.state_dir().join("images/base/1/root.cpio"));
    root.unwrap().set_len(LARGE_IMAGE_BYTES).unwrap();
    guest.power_on().unwrap();
    for (prompt, keys) in [
        ("Enroll MOK", DOWN_AND_ENTER),
        ("View key 0", DOWN_AND_ENTER),
        ("Enroll the key(s)?", DOWN_AND_ENTER),
        ("Password:", &format!("{PASSWORD}\r")),
        ("Reboot", "\r"),
    ] {
        until(prompt, || guest.console().contains(prompt));
        guest.type_in(keys).unwrap();
    }
    until("the second boot", || {
        site.events("node.reenrolled").len() == 1 && site.node("n1")["connected"] == true
    });
    assert_says(load_driver(&site), "NVRM: No NVIDIA GPU found");
    until("the condition to go", || !site.muster("node show n1").contains(REFUSED));
}

/// As the docs say. The key is kept, since the cache is good for one certificate.
fn build_image(state_dir: &Path) {
    let folder = &Path::new(env!("CARGO_TARGET_TMPDIR")).join("driver-recipe");
    fs::create_dir_all(folder).unwrap();
    if !folder.join("site.der").exists() {
        make_key(folder, "site");
    }
    let text = checked(Command::new(binaries::muster()).args(["image", "recipe", "nvidia-debian"]))
        .replace("name: nvidia-debian", "name: base")
        .replace("\npackages:", "\npackages:\n  - mokutil")
        .replace("\nfiles:", "\nfiles:\n  - { path: /root/site.der, from: site.der }");
    let recipe = folder.join("recipe.yaml");
    fs::write(&recipe, text + "\n").unwrap();
    sign_with(&recipe, "site.key", "site.der");
    assert_eq!(checked(build(&recipe, state_dir).args(["--cache", CACHE])), "base:1");
}

/// What modprobe and the driver say. With no GPU, even a driver that runs gives up.
fn load_driver(site: &Site) -> String {
    let script = "modprobe nvidia-current 2>&1; dmesg | grep NVRM; true";
    checked(site.command("node exec n1 -- sh -c").arg(script))
}
