//! Which loader firmware is offered, what GRUB gets, and what `muster doctor` says of the files.

use std::{fs, path::Path};

use muster_lab::control::{assert_says, wait_for};

use crate::{
    site::{HTTP, Site},
    stand_in::StandIn,
};

const BIOS: u16 = 0;
const UEFI_PXE: u16 = 7;
const UEFI_HTTP: u16 = 16;
const SHIM: &str = "usr/lib/shim/shimx64.efi.signed";
const MOK_MANAGER: &str = "usr/lib/shim/mmx64.efi.signed";
const GRUB: &str = "usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed";

/// Replaces the link to the lab's loaders with copies, each passed through `change`.
fn copy_loaders(site: &Site, change: impl Fn(Vec<u8>) -> Vec<u8>) {
    let folder = site.state_dir().join("loaders");
    let contents =
        [SHIM, MOK_MANAGER, GRUB].map(|file| (file, fs::read(folder.join(file)).unwrap()));
    fs::remove_dir_all(&folder).unwrap();
    for (file, content) in contents {
        fs::create_dir_all(folder.join(Path::new(file).parent().unwrap())).unwrap();
        fs::write(folder.join(file), change(content)).unwrap();
    }
}

#[test]
fn uefi_gets_shim_while_it_is_there_and_else_ipxe() {
    let site = Site::start("");
    let machine = StandIn::on(&site, "a");
    let offers = || [BIOS, UEFI_PXE, UEFI_HTTP].map(|firmware| machine.boot_file(firmware));
    assert_eq!(offers(), ["undionly.kpxe", "shimx64.efi", &format!("{HTTP}/loaders/shimx64.efi")]);
    for file in ["undionly.kpxe", "shimx64.efi", "mmx64.efi", "grubx64.efi", "grub/grub.cfg"] {
        machine.run(&format!("curl -sf --noproxy * -o /dev/null tftp://10.9.0.1/{file}"));
    }
    let head = machine.run(&format!("curl -sfI --noproxy * {HTTP}/loaders/shimx64.efi"));
    let size = fs::metadata(site.state_dir().join("loaders").join(SHIM)).unwrap().len();
    assert_says(head, &format!("Content-Length: {size}"));
    assert_says(site.doctor("boot files"), "ok: Debian's signed shim and GRUB 2.");

    copy_loaders(&site, |whole| whole[..whole.len() - 1].to_vec());
    site.wait_for_dnsmasq("set:shim", false);
    assert_eq!(offers(), ["undionly.kpxe", "snponly.efi", &format!("{HTTP}/loaders/snponly.efi")]);
    let found = site.doctor("boot files");
    assert_says(&found, "warning: no machine boots with Secure Boot on");
    assert_says(&found, "is cut short; rm -rf");
}

#[test]
fn a_grub_without_http_is_not_offered() {
    let site = Site::start("");
    copy_loaders(&site, |mut content| {
        let mark = b"Foundation,grub,";
        if let Some(at) = content.windows(mark.len()).position(|bytes| bytes == mark) {
            content[at + mark.len()..][..4].copy_from_slice(b"2.06");
        }
        content
    });
    site.wait_for_dnsmasq("set:shim", false);
    assert_says(site.doctor("boot files"), "is GRUB 2.06, which has no HTTP");
}

#[test]
fn a_node_that_joined_by_token_is_kept_from_grub_until_its_boot_is_approved() {
    let site = Site::start("");
    let machine = StandIn::on(&site, "a");
    let _agent = machine.agent(&site.muster("token create"));
    site.wait_for_connected(1);
    site.wait_for_dnsmasq(&machine.mac, true);
    assert_eq!(machine.boot_file(UEFI_PXE), "snponly.efi");
    assert_eq!(machine.get(&format!("/machines/{}/grub.cfg", machine.mac)).1, "exit\n");

    site.muster(&format!("boot approve {}", site.column("node list", "name")[0]));
    site.wait_for_dnsmasq(&machine.mac, false);
    assert_eq!(machine.boot_file(UEFI_PXE), "shimx64.efi");
}

#[test]
fn grub_gets_one_initrd_with_a_good_ticket_or_is_refused_before_the_download() {
    let site = Site::start("open_admission: true");
    let machine = StandIn::on(&site, "a");
    let path = format!("/machines/{}/base/1/initrd", machine.mac);
    let script = || machine.get(&format!("/machines/{}/grub.cfg", machine.mac)).1;
    assert_says(script(), &path);
    let length = machine.ticket().len();
    let (_, initrd) = machine.get(&path);
    assert!(initrd.starts_with("root.cpiomuster.cpio070701"), "{initrd}");
    let rest = initrd.split_once("muster/ticket\0").unwrap().1.trim_start_matches('\0');
    let _agent = machine.agent(&rest[..length]);
    wait_for("the ticket to admit it", || site.column("node list", "connected") == ["true"]);

    let refusal = format!("the node that has {} is still connected", machine.mac);
    assert_eq!(script(), format!("echo 'Muster: waiting: {refusal}'\n"));
}

#[test]
fn doctor_names_missing_and_damaged_boot_files() {
    let site = Site::start("");
    assert_says(site.doctor("boot files"), "warning: Debian did not sign the kernel of base:1");
    fs::write(site.state_dir().join("images/base/1/root.cpio"), "").unwrap();
    let network = site.muster("export").replace("/usr/lib/ipxe", "/nowhere");
    site.apply(&network.replace("base:1", "base:2"));
    let found = site.doctor("boot files");
    assert_says(&found, "problem: no /nowhere/undionly.kpxe");
    assert_says(&found, "problem: no image base:2");
    assert_says(&found, "problem: base:1 is damaged");
}
