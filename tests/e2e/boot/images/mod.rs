//! Building, importing, listing and removing images. `cluster` boots one.

mod containers;
mod debian_driver;
mod driver_checks;
mod nvidia_recipe;
mod oci;
mod repository;

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use muster_lab::{
    binaries,
    control::{assert_says, checked, refused},
};

use crate::site::Site;

const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/image-cache");

fn write(root: &Path, path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
}

/// The least that passes for a root filesystem.
fn write_root(root: &Path) {
    let mut kernel = vec![0; 0x202];
    kernel.extend(b"HdrS\0\0\0\0\0\0\0\0\x10\x006.1.0-site (builder)\0");
    write(root, "boot/vmlinuz-6.1.0-site", kernel);
    write(root, "usr/lib/modules/6.1.0-site/modules.dep", "");
    write(root, "usr/lib/modules/6.1.0-site/modules.builtin", "/loop.ko /squashfs.ko /overlay.ko");
    write(root, "etc/shadow", "root:*:1::::::\n");
    for program in [
        "lib/systemd/systemd",
        "lib/systemd/systemd-networkd",
        "sbin/nft",
        "sbin/munged",
        "bin/busybox",
        "sbin/ip",
        "sbin/modprobe",
        "lib/systemd/system/sysinit.target.wants/systemd-udev-trigger.service",
    ] {
        write(root, &format!("usr/{program}"), "");
    }
    write(root, "usr/lib/os-release", "ID=debian\n");
    write(root, "usr/lib64/libc.so.6", fs::read("/lib/x86_64-linux-gnu/libc.so.6").unwrap());
    for (link, target) in [
        ("sbin", "usr/sbin"),
        ("usr/sbin/init", "/usr/lib/systemd/systemd"),
        ("etc/os-release", "/usr/lib/os-release"),
    ] {
        if !root.join(link).is_symlink() {
            symlink(target, root.join(link)).unwrap();
        }
    }
}

fn write_program(root: &Path, path: &str, source: &str, flags: &[&str]) {
    write(root, &format!("{path}.c"), source);
    let mut compiler = Command::new("cc");
    checked(compiler.current_dir(root).args(flags).args([&format!("{path}.c"), "-o", path]));
}

fn import(name: &str, state_dir: &Path) -> Command {
    let mut command = Command::new(binaries::muster());
    command.args(["image", "import", name, "--state-dir"]).arg(state_dir);
    command
}

fn build(recipe: &Path, state_dir: &Path) -> Command {
    let mut command = Command::new(binaries::muster());
    command.args(["image", "build", "--state-dir"]).arg(state_dir).arg(recipe);
    command
}

/// With what earlier runs have downloaded and built. Returns the image's name and version.
pub fn build_cached(recipe: &str, state_dir: &Path) -> String {
    write(state_dir, "recipe.yaml", recipe);
    checked(build(&state_dir.join("recipe.yaml"), state_dir).args(["--cache", CACHE]))
}

/// With the command that the docs give.
fn make_key(folder: &Path, name: &str) {
    let words = format!(
        "req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN={name} \
         -addext extendedKeyUsage=codeSigning -keyout {name}.key -outform DER -out {name}.der"
    );
    checked(Command::new("openssl").args(words.split(' ')).current_dir(folder));
}

fn sign_with(recipe: &Path, key: &str, certificate: &str) {
    let line = format!("module_signing: {{ key: {key}, certificate: {certificate} }}\n");
    fs::write(recipe, fs::read_to_string(recipe).unwrap() + &line).unwrap();
}

/// A site with the images that were built in `state_dir`. A site's own network reaches no mirror.
pub fn site_with_images(state_dir: &Path) -> Site {
    let site = Site::bare();
    fs::rename(state_dir.join("images"), site.state_dir().join("images")).unwrap();
    site
}

/// The paths in the root filesystem of the image in `folder`, one a line.
fn files_in(folder: &Path) -> String {
    checked(&mut unsquashfs(folder, "root", "-l"))
}

/// Reads the `root` or the `muster` layer of the image in `folder`.
fn unsquashfs(folder: &Path, layer: &str, action: &str) -> Command {
    let archive = folder.join(format!("{layer}.cpio"));
    let bytes = fs::read(&archive).unwrap();
    let find = |text: &[u8], from: usize| {
        from + bytes[from..].windows(text.len()).position(|window| window == text).unwrap()
    };
    let start = find(b"hsqs", find(format!("{layer}.squashfs\0").as_bytes(), 0));
    let mut command = Command::new("unsquashfs");
    command.args(["-o", &start.to_string(), action]).arg(archive);
    command
}

#[test]
fn an_imported_image_holds_no_secret_and_stays_while_it_is_needed() {
    let site = Site::start("");
    let root = site.dir().join("root");
    write_root(&root);
    let secrets = ["etc/ssh/ssh_host_ed25519_key", "etc/munge/munge.key", "home/ada/notes"];
    secrets.iter().for_each(|path| write(&root, path, "secret"));
    let import = |words: &str| {
        let mut command =
            site.command(&format!("image import site --slurm-version 24.11.5 {words}"));
        command.arg("--root").arg(&root).arg("--state-dir").arg(site.state_dir());
        command
    };
    assert_eq!(checked(&mut import("")), "site:1");
    assert_says(refused(&mut import("--version 1")), "never changes");
    write(&root, "etc/shadow", "root:$6$salt$hash:1::::::\n");
    assert_says(refused(&mut import("")), "holds a password for root");
    assert_eq!(site.column("image list", "kernel"), ["", "6.1.0-site"]);

    let listing = files_in(&site.state_dir().join("images/site/1"));
    assert_says(&listing, "usr/sbin/munged");
    assert!(!secrets.iter().any(|path| listing.contains(path)), "{listing}");

    site.apply("{ kind: Profile, name: p, pools: { cpu: { count: 1, image: 'site:1' } } }");
    assert_says(site.refusal("image remove site:1"), "profile p");
    assert_says(site.refusal("image remove base:1"), "network boot");
    site.muster("delete Profile p");
    site.muster("image remove site:1");
    assert_eq!(site.column("image list", "image"), ["base:1"]);
    assert_says(refused(&mut import("--version 1")), "exists or did");
}
