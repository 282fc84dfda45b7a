//! Importing container images with real skopeo, umoci and a registry. `oci` boots one.

use std::{
    fs,
    net::TcpStream,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use muster_lab::{
    binaries,
    control::{Process, assert_says, checked, refused, wait_for},
    guests,
};
use tempfile::TempDir;

use super::{files_in, import, unsquashfs, write, write_program, write_root};

const MODULES: &str = "usr/lib/modules/6.1.0-site";
const ROCKY: &str = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n";

/// A folder with a filesystem in `root`, and an image store.
struct Work(TempDir);

impl Work {
    fn new() -> Self {
        let work = Self(tempfile::tempdir().unwrap());
        write_root(&work.root());
        work
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn root(&self) -> PathBuf {
        self.path("root")
    }

    fn sh(&self, script: &str) -> String {
        checked(Command::new("sh").args(["-ec", script]).current_dir(&self.0))
    }

    /// Makes the OCI layout `layout` of the filesystem.
    fn pack(&self) {
        self.sh("rm -rf layout; umoci init --layout layout; umoci new --image layout:node
                 umoci insert --image layout:node root /");
    }

    fn import(&self, words: &str) -> Command {
        let mut command = import("site", self.0.path());
        command.args(words.split(' ')).current_dir(&self.0);
        command
    }

    /// What a good import says on stderr.
    fn imports(&self, words: &str) -> String {
        let output = self.import(words).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.stdout, b"site:1\n", "{said}");
        said
    }

    fn image(&self) -> PathBuf {
        self.path("images/site/1")
    }
}

/// A slurmd that tells the version only to a user who is not root.
fn write_slurmd(root: &Path, prefix: &str) {
    let source =
        r#"int geteuid(), puts(); int main() { return !geteuid() || !puts("slurm 24.05.8"); }"#;
    write_program(root, &format!("{prefix}/sbin/slurmd"), source, &["-static"]);
}

#[test]
fn an_image_in_the_shape_of_rockys_is_made_fit_for_a_machine() {
    let work = Work::new();
    let root = work.root();
    write(&root, "usr/lib/os-release", ROCKY);
    write(&root, "etc/shadow", "root:!locked::0:99999:7:::\n");
    write(&root, "etc/selinux/config", "SELINUX=enforcing\n");
    write(&root, &format!("{MODULES}/config"), "CONFIG_SQUASHFS_ZLIB=y\n");
    write(&root, &format!("{MODULES}/modules.builtin"), "kernel/loop.ko\n");
    write(
        &root,
        &format!("{MODULES}/modules.dep"),
        "kernel/squashfs.ko.xz:\nkernel/overlay.ko.zst:\n",
    );
    write(&root, &format!("{MODULES}/kernel/squashfs.ko"), "squashfs's code");
    write(&root, &format!("{MODULES}/kernel/overlay.ko"), "overlay's code");
    write_slurmd(&root, "opt/slurm/24.05");
    let traces = [
        ".dockerenv",
        ".autorelabel",
        "etc/resolv.conf",
        "etc/pki/entitlement/1-key.pem",
        "opt/slurm/24.05/etc/slurm.key",
        "usr/local/etc/munge/munge.key",
    ];
    traces.iter().for_each(|path| write(&root, path, ""));
    work.sh(&format!(
        "cd root; mv boot/vmlinuz-* {MODULES}/vmlinuz
         xz {MODULES}/kernel/squashfs.ko; zstd -q --rm {MODULES}/kernel/overlay.ko
         rm usr/bin/busybox; mv usr/lib/systemd/systemd-networkd usr/sbin/NetworkManager
         ln -s 24.05 opt/slurm/current; chmod u+s opt/slurm/24.05/sbin/slurmd
         mkdir -p usr/src/nvidia; ln -s /dev/zero usr/src/nvidia/dkms.conf
         mkdir -p etc/systemd/system; cd etc/systemd/system
         ln -s /dev/null systemd-logind.service; ln -s /dev/null kdump.service"
    ));
    work.pack();
    work.sh("skopeo copy -q oci:layout:node oci-archive:node.tar; mv node.tar rocky:9.tar");

    assert_says(refused(&mut work.import("--from rocky:9.tar")), "give `--kernel-arg selinux=0`");
    let said = work.imports("--from rocky:9.tar --kernel-arg selinux=0");
    for expected in [
        "==> Unpacking its layers",
        "==> Compressing the root filesystem",
        "warning: it has no sshd, which users log in through (install openssh-server)",
        "warning: it has no time sync, so its clock will drift (install chrony)",
        "warning: Debian has not signed its kernel",
        "warning: its kernel has neither tpm_tis nor tpm_crb",
        "Linux 6.1.0-site, Slurm 24.05.8",
    ] {
        assert_says(&said, expected);
    }
    assert!(!said.contains('\r'), "a log gets no bars: {said:?}");

    let files = files_in(&work.image());
    assert_says(&files, "kdump.service");
    assert!(!traces.iter().chain(&["logind"]).any(|path| files.contains(path)), "{files}");
    let initrd = work.sh("mkdir initrd; cd initrd; busybox cpio -id <../images/site/1/root.cpio
                          chmod +x bin/busybox; bin/busybox cat modules/*");
    assert_eq!(initrd, "squashfs's codeoverlay's code");
    for layer in ["root", "muster"] {
        assert_says(checked(&mut unsquashfs(&work.image(), layer, "-stat")), "Compression gzip");
    }
    let ours = checked(&mut unsquashfs(&work.image(), "muster", "-l"));
    assert_says(&ours, "multi-user.target.wants/NetworkManager.service");
    let unit = "usr/lib/systemd/system/muster-agent.service.d/slurm.conf";
    assert_says(
        checked(unsquashfs(&work.image(), "muster", "-cat").arg(unit)),
        "--slurm-prefix=/opt/slurm/24.05",
    );
    assert_eq!(work.sh("ls -A images images/site/1").matches(".draft").count(), 0);
}

#[test]
fn all_that_an_image_lacks_is_said_at_once_in_its_distributions_words() {
    let work = Work::new();
    let root = work.root();
    work.sh("cd root; rm -r boot usr/sbin/nft usr/sbin/munged usr/sbin/ip usr/lib/systemd/system");
    write(&root, "etc/shadow", "ada:$6$salt$hash:1::::::\n");
    write(&root, "etc/sssd/conf.d/site.conf", "[domain/site]\nldap_default_authtok = x\n");
    write(&work.path(""), "versions", "GLIBC_2.17 { global: old; };");
    let script = format!("-Wl,--version-script={}", work.path("versions").display());
    write_program(&root, "usr/lib64/libc.so.6", "int old;", &["-shared", "-nostdlib", &script]);
    for (release, packages) in [
        (
            ROCKY,
            "dnf install -y systemd-udev iproute nftables munge kernel-core kernel-modules slurm ",
        ),
        (
            "ID=ubuntu\nID_LIKE=debian\n",
            "-y udev iproute2 nftables munge linux-image-generic slurmd ",
        ),
        ("ID=alpine\n", "it is \"alpine\", and the agent manages only"),
    ] {
        write(&root, "usr/lib/os-release", release);
        work.pack();
        let error = refused(&mut work.import("--from layout"));
        for lack in [packages, "no nft", "no x86-64 kernel", "no slurmd", "glibc 2.17", "for ada"] {
            assert_says(&error, lack);
        }
        assert_says(&error, "/etc/sssd/conf.d/site.conf holds a bind password");
    }
    assert_eq!(work.sh("ls -A images"), "");
}

#[test]
fn of_several_kernels_and_slurms_the_admin_names_one() {
    let work = Work::new();
    write_slurmd(&work.root(), "opt/old");
    write_slurmd(&work.root(), "opt/new");
    work.sh("sed s/6.1.0/6.2.0/ root/boot/vmlinuz-6.1.0-site >root/boot/vmlinuz-6.2.0-site");
    work.pack();
    work.sh("skopeo copy -q oci:layout:node docker-archive:node.tar:site:1; gzip -1 node.tar");
    let error = refused(&mut work.import("--from file://node.tar.gz"));
    assert_says(&error, "--kernel: /boot/vmlinuz-6.1.0-site, /boot/vmlinuz-6.2.0-site");
    assert_says(&error, "each of /opt/new, /opt/old; name one with --slurm-prefix");

    // `script` gives it a terminal.
    let words = "--from node.tar.gz --kernel /boot/vmlinuz-6.1.0-site --slurm-prefix /opt/new";
    let line = format!("{} image import site --state-dir . {words}", binaries::muster().display());
    let screen = work.sh(&format!("script -qec 'stty cols 80; {line} >name' /dev/null"));
    assert_says(&screen, "==> Compressing the root filesystem");
    assert_says(&screen, "100%");
    assert_eq!(work.sh("cat name"), "site:1");
}

#[test]
fn an_image_may_leave_slurm_to_a_shared_folder_and_hears_that_networkd_needs_a_resolver() {
    let work = Work::new();
    write(&work.root(), "usr/sbin/NetworkManager", "");
    work.pack();
    work.sh("umoci new --image layout:other");
    let slurm = "--slurm-prefix /apps/slurm --slurm-version 24.11.5";
    assert_says(refused(&mut work.import(&format!("--from layout {slurm}"))), "as oci:PATH:TAG");
    let said = work.imports(&format!("--from oci:layout:node {slurm}"));
    assert_says(&said, "name servers from DHCP (install systemd-resolved)");
    let unit = "usr/lib/systemd/system/muster-agent.service.d/slurm.conf";
    let unit = checked(unsquashfs(&work.image(), "muster", "-cat").arg(unit));
    assert_says(unit, "--slurm-prefix=/apps/slurm");
}

#[test]
fn what_is_no_container_image_is_named() {
    let work = Work::new();
    work.sh("tar -cf export.tar -C root etc; echo text >notes");
    symlink("missing", work.path("dangling")).unwrap();
    for (words, expected) in [
        ("--from export.tar", "export.tar holds no container image"),
        ("--from notes", "notes is not a whole tar archive"),
        ("--from root", "for an unpacked filesystem, give --root"),
        ("--from dangling", "there is no file dangling; for a registry, write docker://"),
        ("--root export.tar", "for an archive, give --from"),
    ] {
        assert_says(refused(&mut work.import(words)), expected);
    }
}

#[test]
fn a_private_registry_gives_an_image_and_its_password_goes_nowhere() {
    const ADDRESS: &str = "127.0.0.1:5000";
    const PASSWORD: &str = "open-sesame";
    guests::isolate_network().unwrap();
    let work = Work::new();
    write_slurmd(&work.root(), "usr");
    work.pack();
    let config = format!(
        "{{ version: 0.1, storage: {{ filesystem: {{ rootdirectory: blobs }} }},
            http: {{ addr: '{ADDRESS}', tls: {{ certificate: tls.crt, key: tls.key }} }},
            auth: {{ htpasswd: {{ realm: site, path: users }} }} }}"
    );
    write(&work.path(""), "registry.yaml", config);
    work.sh(&format!(
        r#"docker-registry --version || {{ echo install the package docker-registry >&2; exit 1; }}
        openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=registry \
            -addext subjectAltName=IP:127.0.0.1
        perl -e 'print "ada:", crypt("{PASSWORD}", q($2b$04$) . "e" x 22)' >users"#
    ));
    let mut serve = Command::new("docker-registry");
    serve.args(["serve", "registry.yaml"]).current_dir(work.path(""));
    let _registry = Process::spawn(&mut serve, work.path("registry.log"));
    wait_for("the registry", || TcpStream::connect(ADDRESS).is_ok());
    let name = format!("docker://{ADDRESS}/hpc/node");
    let digest = work.sh(&format!(
        "export SSL_CERT_FILE=tls.crt
         echo {PASSWORD} | skopeo login --authfile auth.json -u ada --password-stdin {ADDRESS} >&2
         skopeo copy -q --dest-compress-format zstd --digestfile digest --authfile auth.json \
             oci:layout:node {name}:9
         cat digest"
    ));

    let trusting = |words: &str| {
        let mut command = work.import(words);
        command.env("SSL_CERT_FILE", "tls.crt");
        command
    };
    let with_login = format!("--from {name}@{digest} --authfile auth.json");
    assert_says(refused(&mut work.import(&with_login)), "certificate");
    assert_says(refused(&mut trusting(&format!("--from {name}:9"))), "needs `skopeo login`");
    let error = refused(&mut trusting(&format!("--from docker://ada:{PASSWORD}@{ADDRESS}/node")));
    assert!(error.contains("takes no user or password") && !error.contains(PASSWORD), "{error}");

    let output = trusting(&with_login).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.stdout, b"site:1\n", "{said}");
    let kept = fs::read_to_string(work.image().join("image.json")).unwrap() + &said;
    let encoded = work.sh(&format!("printf ada:{PASSWORD} | base64"));
    assert!(!kept.contains(PASSWORD) && !kept.contains(&encoded), "{kept}");
}
