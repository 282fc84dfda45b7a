//! The `nvidia` recipe, with a local repository in the place of NVIDIA's.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use muster_lab::{
    binaries,
    control::{assert_says, checked, refused},
};
use regex::Regex;
use serde_json::{Value, json};

use super::{
    build, files_in, make_key, repository::Repository, sign_with, site_with_images, unsquashfs,
    write,
};

/// Redirection of requests and of completions, in a bridge's ACS control register.
const ACS_REDIRECT: u16 = 0b1100;

/// The built-in recipe, with only its source's addresses and fingerprint changed.
fn write_recipe(folder: &Path, repository: &Repository, fingerprint: &str) -> PathBuf {
    let mut recipe = checked(Command::new(binaries::muster()).args(["image", "recipe", "nvidia"]));
    for (key, value) in [
        ("url", repository.url()),
        ("key_url", repository.url() + "/key.pub"),
        ("fingerprint", fingerprint.to_owned()),
    ] {
        let line = Regex::new(&format!(" {key}: .*")).unwrap();
        recipe = line.replace(&recipe, format!(" {key}: '{value}'")).into_owned();
    }
    assert!(!recipe.contains("://"), "the test must reach no other repository:\n{recipe}");
    write(folder, "nvidia.yaml", recipe + "\n");
    folder.join("nvidia.yaml")
}

/// The kernel's own signing program gives the same bytes.
fn the_modules_have_only_the_sites_signature(folder: &Path) {
    let wanted = ["usr/lib/modules/*/updates", "usr/lib/linux-kbuild-*/scripts/sign-file"];
    let image = folder.join("images/nvidia/1");
    checked(unsquashfs(&image, "root", "-quiet").args(wanted).current_dir(folder));
    let compare = r#"
        for module in squashfs-root/usr/lib/modules/*/updates/dkms/*.ko.xz; do
            xz -dc "$module" >ours.ko
            size=$(tail -c 32 ours.ko | od -An -N4 -tu4 --endian=big)
            head -c -$((size + 40)) ours.ko >theirs.ko
            modinfo -F signer ./ours.ko ./theirs.ko
            squashfs-root/usr/lib/linux-kbuild-*/scripts/sign-file sha256 site.key site.der theirs.ko
            cmp ours.ko theirs.ko
        done"#;
    let signers = checked(Command::new("sh").args(["-ec", compare]).current_dir(folder));
    assert_eq!(Vec::from_iter(signers.split_whitespace()), ["site", "site"]);
    let kept = checked(Command::new("sh").args(["-c", "ls -A cache/*"]).current_dir(folder));
    assert_eq!(kept, "root.cpio\nroot.json\nvmlinuz");
    assert!(!files_in(&image).contains("site.key"));
}

#[test]
fn a_key_that_is_not_the_certificates_is_refused_before_the_build() {
    let folder = tempfile::tempdir().unwrap();
    make_key(folder.path(), "old");
    make_key(folder.path(), "new");
    let recipe = folder.path().join("site.yaml");
    write(folder.path(), "site.yaml", "name: site\n");
    sign_with(&recipe, "old.key", "new.der");
    let error = refused(&mut build(&recipe, folder.path()));
    assert!(error.contains("it must be the private key of") && !error.contains("==>"), "{error}");
}

#[test]
fn only_the_key_with_the_recipes_fingerprint_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let trusted = Repository::empty();
    let impostor = Repository::empty();
    let recipe = write_recipe(folder.path(), &impostor, &trusted.fingerprint);
    let expected = format!("the recipe trusts only {}", trusted.fingerprint);
    let error = refused(&mut build(&recipe, folder.path()));
    assert_says(&error, &format!("it holds {}, and {expected}", impostor.fingerprint));

    let both = [&trusted, &impostor].map(|owner| fs::read(owner.path("key.pub")).unwrap());
    fs::write(impostor.path("key.pub"), both.concat()).unwrap();
    assert_says(refused(&mut build(&recipe, folder.path())), &expected);
}

#[test]
fn the_recipe_installs_one_release_of_its_branch_and_lets_devices_reach_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let repository = Repository::with_drivers();
    let recipe = write_recipe(folder.path(), &repository, &repository.fingerprint);
    make_key(folder.path(), "site");
    sign_with(&recipe, "site.key", "site.der");
    let cache = folder.path().join("cache");
    let cached_build = || {
        let mut command = build(&recipe, folder.path());
        command.arg("--cache").arg(&cache);
        command
    };
    let output = cached_build().output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    for package in ["libnvsdm", "libnvidia-nscq"] {
        assert_says(&said, &format!("the optional package {package} is in no source"));
    }
    assert_says(&said, "Installing the packages: 10s so far");
    assert_eq!(output.stdout, b"nvidia:1\n");
    the_modules_have_only_the_sites_signature(folder.path());

    // With its repository gone, the recipe builds only from the cache.
    drop(repository);
    assert_eq!(checked(&mut cached_build()), "nvidia:2");
    make_key(folder.path(), "site");
    assert_says(refused(&mut cached_build()), "the key of copy:");

    let site = site_with_images(folder.path());
    let listed = &site.json("image list")[0];
    assert_eq!(listed["gpu_driver"], "open");
    assert_eq!(listed["gpu_driver_version"], "595.91.07");
    let tools = ["persistenced", "fabric_manager", "nvlsm", "imex", "dcgm"];
    assert_eq!(listed["gpu_tools"], json!(tools));

    let image = site.state_dir().join("images/nvidia/1");
    let files = files_in(&image);
    for (path, is_wanted) in [
        ("system/multi-user.target.wants/nvidia-fabricmanager.service", true),
        ("system/multi-user.target.wants/nvidia-persistenced.service", true),
        ("system/multi-user.target.wants/nvidia-dcgm.service", false),
        ("system/multi-user.target.wants/nvidia-imex.service", false),
        ("firmware/intel/ice/ddp/ice.pkg", true),
        ("infiniband/core/ib_umad.ko", true),
        ("usr/sbin/ibstat", true),
        ("rules.d/90-rdma-hw-modules.rules", true),
        ("rules.d/60-rdma-persistent-naming.rules", false),
        ("dkms/mok.key", false),
    ] {
        assert_eq!(files.contains(path), is_wanted, "{path}");
    }

    let manifest: Value =
        serde_json::from_slice(&fs::read(image.join("image.json")).unwrap()).unwrap();
    let arguments = manifest["kernel_args"].as_array().unwrap().iter();
    let arguments: Vec<_> = arguments.map(|argument| argument.as_str().unwrap()).collect();
    let (mapping, acs) = root_port_under(&image, "", folder.path());
    assert!(mapping.starts_with("DMA") && acs & ACS_REDIRECT != 0, "{mapping} {acs:#x}");
    let (mapping, acs) = root_port_under(&image, &arguments.join(" "), folder.path());
    assert!(mapping == "identity" && acs & ACS_REDIRECT == 0, "{mapping} {acs:#x}");
}

/// Starts the image's kernel on a machine with an IOMMU. Gives how that maps a PCIe root port's
/// addresses, and the port's ACS control register.
fn root_port_under(image: &Path, kernel_args: &str, scratch: &Path) -> (String, u16) {
    // QEMU puts the ACS capability, whose id is 0xd, at byte 328.
    let init = "#!/busybox sh
/busybox mkdir /sys
/busybox mount -t sysfs sysfs /sys
cd /sys/bus/pci/devices/0000:00:02.0
echo found $(/busybox cat iommu_group/type) $(/busybox od -An -tx2 -j328 -N8 config)
/busybox sleep 1
/busybox poweroff -f
";
    write(scratch, "init", init);
    fs::set_permissions(scratch.join("init"), fs::Permissions::from_mode(0o755)).unwrap();
    let pack =
        "cp \"$(command -v busybox)\" . && ls init busybox | busybox cpio -o -H newc >initrd";
    checked(Command::new("sh").args(["-c", pack]).current_dir(scratch));

    let machine = "600 qemu-system-x86_64 -machine q35,accel=tcg -cpu Nehalem -m 512 -nodefaults \
                   -display none -no-reboot -serial stdio -initrd initrd \
                   -device intel-iommu -device pcie-root-port,addr=2.0";
    let mut qemu = Command::new("timeout");
    qemu.current_dir(scratch).args(machine.split(' ')).arg("-kernel").arg(image.join("vmlinuz"));
    // On a busy host the emulated timer is late, and Linux would take it for broken.
    let arguments = format!("console=ttyS0 quiet panic=-1 no_timer_check {kernel_args}");
    let console = checked(qemu.arg("-append").arg(arguments));
    let found = Regex::new(r"found (\S+) 000d \S+ \S+ (\S+)").unwrap();
    let found = found.captures(&console).unwrap_or_else(|| panic!("{console}"));
    (found[1].to_owned(), u16::from_str_radix(&found[2], 16).unwrap())
}
