//! What a node needs of its distribution, and the packages that hold it.

use anyhow::{Context, Result, bail};

use super::tree::Tree;

#[derive(Clone, Copy)]
pub enum Family {
    Debian,
    Ubuntu,
    Rhel,
}

/// The names in each [`Family`], in its order.
#[derive(Clone, Copy)]
pub struct Packages([&'static str; 3]);

pub struct Need {
    pub what: &'static str,
    /// Any of them will do.
    pub paths: &'static [&'static str],
    pub packages: Packages,
}

pub const NETWORKD: &str = "usr/lib/systemd/systemd-networkd";
pub const NETWORK_MANAGER: &str = "usr/sbin/NetworkManager";

pub const KERNEL: Packages =
    Packages(["linux-image-amd64", "linux-image-generic", "kernel-core kernel-modules"]);
pub const SLURM: Packages = Packages([
    "slurmd slurmctld slurm-client",
    "slurmd slurmctld slurm-client",
    "slurm slurm-slurmd slurm-slurmctld",
]);

/// No node gets as far as a job without these.
pub const REQUIRED: &[Need] = &[
    need("systemd", &["usr/lib/systemd/systemd"], ["systemd"; 3]),
    need("/sbin/init", &["sbin/init"], ["systemd-sysv", "systemd-sysv", "systemd"]),
    // Images that were made to run systemd in a container often delete this link.
    need(
        "udev that starts at boot",
        &["usr/lib/systemd/system/sysinit.target.wants/systemd-udev-trigger.service"],
        ["udev", "udev", "systemd-udev"],
    ),
    need("modprobe", &["usr/sbin/modprobe"], ["kmod"; 3]),
    need(
        "systemd-networkd or NetworkManager",
        &[NETWORKD, NETWORK_MANAGER],
        ["systemd", "systemd", "NetworkManager"],
    ),
    need("ip", &["usr/sbin/ip", "usr/bin/ip"], ["iproute2", "iproute2", "iproute"]),
    need("nft", &["usr/sbin/nft"], ["nftables"; 3]),
    need("munged", &["usr/sbin/munged", "usr/local/sbin/munged"], ["munge"; 3]),
];

/// Some nodes can do without these.
pub const EXPECTED: &[Need] = &[
    need(
        "D-Bus, through which slurmd makes its cgroups",
        &["usr/bin/dbus-daemon", "usr/bin/dbus-broker"],
        ["dbus"; 3],
    ),
    need("sshd, which users log in through", &["usr/sbin/sshd"], ["openssh-server"; 3]),
    need(
        "NFS client, with which workers mount /home",
        &["usr/sbin/mount.nfs"],
        ["nfs-common", "nfs-common", "nfs-utils"],
    ),
    need(
        "NFS server, with which a head shares /home",
        &["usr/sbin/exportfs"],
        ["nfs-kernel-server", "nfs-kernel-server", "nfs-utils"],
    ),
    need("mkfs.ext4, for a head's state disk", &["usr/sbin/mkfs.ext4"], ["e2fsprogs"; 3]),
    need(
        "time sync, so its clock will drift",
        &["usr/lib/systemd/systemd-timesyncd", "usr/sbin/chronyd", "usr/sbin/ntpd"],
        ["systemd-timesyncd", "systemd-timesyncd", "chrony"],
    ),
];

/// NetworkManager needs none, but brings up the boot port only where there is no systemd-networkd.
pub const RESOLVER_OF_NETWORKD: Need = need(
    "resolver that takes name servers from DHCP",
    &["usr/lib/systemd/systemd-resolved"],
    ["systemd-resolved"; 3],
);

const fn need(
    what: &'static str,
    paths: &'static [&'static str],
    packages: [&'static str; 3],
) -> Need {
    Need { what, paths, packages: Packages(packages) }
}

impl Need {
    pub fn is_met_by(&self, tree: &Tree) -> bool {
        self.paths.iter().any(|path| tree.has(path))
    }
}

impl Packages {
    pub fn of(self, family: Family) -> &'static str {
        self.0[family as usize]
    }
}

impl Family {
    pub fn of(tree: &Tree) -> Result<Self> {
        let file = ["etc/os-release", "usr/lib/os-release"].into_iter().find(|file| tree.has(file));
        let file = file.context("no /etc/os-release, which tells the agent how to manage it")?;
        let [id, like] = ["ID", "ID_LIKE"].map(|key| tree.setting(file, key).unwrap_or_default());
        for name in [id.as_str()].into_iter().chain(like.split_whitespace()) {
            match name {
                "debian" => return Ok(Self::Debian),
                "ubuntu" => return Ok(Self::Ubuntu),
                "rhel" | "centos" | "rocky" | "almalinux" | "ol" => return Ok(Self::Rhel),
                _ => {}
            }
        }
        bail!("it is {id:?}, and the agent manages only Debian, Ubuntu and the RHEL family")
    }

    /// The line of a Containerfile that installs `packages`.
    pub fn install(self, packages: &str) -> String {
        match self {
            Self::Debian | Self::Ubuntu => {
                format!("apt-get update && apt-get install -y {packages}")
            }
            Self::Rhel if packages.contains("slurm") => {
                format!("dnf install -y epel-release && dnf install -y {packages}")
            }
            Self::Rhel => format!("dnf install -y {packages}"),
        }
    }
}
