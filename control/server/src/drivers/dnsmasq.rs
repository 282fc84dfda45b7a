//! Configures and supervises the dnsmasq that answers DHCP and TFTP on the provisioning subnets.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use muster_model::{
    boot::{BootSubnet, Dhcp, Provisioning},
    machine::Mac,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::{FromRead, net::ArpEntries, process::Process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::loaders::{IPXE_BIOS, IPXE_UEFI, Loaders, SHIM};
use crate::clock;

const LEASE_DAYS: u64 = 30;

pub type Held = BTreeMap<Ipv4Addr, Mac>;

/// What came of a port's request.
#[derive(Debug, Clone, Copy)]
pub enum Answer {
    Given,
    RangeIsFull,
}

/// The provisioning network's dnsmasq.
#[derive(Debug, Clone, PartialEq)]
pub struct Dnsmasq {
    /// For its config and leases.
    pub folder: PathBuf,
    pub network: Provisioning,
    /// The declared addresses.
    pub fixed: BTreeMap<Ipv4Addr, Vec<Mac>>,
    /// The ports of nodes that boot from their own disks.
    pub with_own_disk: BTreeSet<Mac>,
    pub loaders: Loaders,
}

impl Dnsmasq {
    /// Outside the state directory, which dnsmasq may not enter once it has changed its user.
    pub fn tftp_root(folder: &Path) -> PathBuf {
        let digest = muster_proto::digest(folder.as_os_str().as_encoded_bytes());
        format!("/run/muster-loaders-{}", &digest[..16]).into()
    }

    pub fn http_address(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.network.address.addr(), self.network.http_port)
    }

    pub fn only_adds_disks_to(&self, old: &Self) -> bool {
        let Self { folder, network, fixed, with_own_disk, loaders } = self;
        (folder, network, fixed, loaders) == (&old.folder, &old.network, &old.fixed, &old.loaders)
            && with_own_disk.is_superset(&old.with_own_disk)
    }

    /// Runs dnsmasq until it fails, and kills it when dropped. `held` has the addresses of nodes
    /// that have booted, and `asked` hears of each port that asks for one.
    pub async fn run(&self, held: &Held, mut asked: impl FnMut(Mac, Answer)) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        Self::stop_leftover(&self.folder).await;
        let loaders = self.loaders.gather(&Self::tftp_root(&self.folder), self.http_address())?;
        fs::write(self.folder.join("dnsmasq.conf"), self.config(loaders.has_signed))?;
        self.lease_again(held)?;
        let mut child = Command::new("dnsmasq")
            .args([config_flag(&self.folder), "--keep-in-foreground".into()])
            .arg(format!("--dhcp-leasefile={}", self.folder.join("leases").display()))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run dnsmasq; install the package dnsmasq-base")?;
        fs::write(self.folder.join("pid"), child.id().unwrap_or_default().to_string())?;
        let mut log = BufReader::new(child.stderr.take().context("no stderr")?).split(b'\n');
        let mut last = String::new();
        while let Some(line) = log.next_segment().await? {
            last = String::from_utf8_lossy(&line).into();
            let mac = || last.split(' ').find_map(|word| word.parse::<Mac>().ok());
            if last.contains("no address available") {
                mac().into_iter().for_each(|mac| asked(mac, Answer::RangeIsFull));
            } else if last.contains("DHCPACK(") || last.contains("PXE(") {
                mac().into_iter().for_each(|mac| asked(mac, Answer::Given));
            }
            tracing::debug!("{last}");
        }
        bail!("dnsmasq stopped ({}): {last}", child.wait().await?)
    }

    /// After a failover or a restore, the leases that running nodes hold are on another server.
    fn lease_again(&self, held: &Held) -> Result<()> {
        if self.network.dhcp == Dhcp::Proxy {
            return Ok(());
        }
        let ranges = self.network.subnets().filter_map(|subnet| subnet.range);
        let held: HashMap<_, _> = (ranges.flat_map(|[first, last]| held.range(first..=last)))
            .map(|(address, mac)| (address.to_string(), mac.to_string()))
            .collect();
        let macs: HashSet<_> = held.values().map(String::as_str).collect();
        let path = self.folder.join("leases");
        let known = fs::read_to_string(&path).unwrap_or_default();
        let others = known.lines().filter(|line| {
            !line.split(' ').any(|word| held.contains_key(word) || macs.contains(word))
        });
        let end = clock::now().0 / 1000 + LEASE_DAYS * 86_400;
        let leases = held.iter().map(|(address, mac)| format!("{end} {mac} {address} * *\n"));
        let text: String = others.map(|line| format!("{line}\n")).chain(leases).collect();
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Ends the dnsmasq of a server that was killed outright. It changes its user, so it does not
    /// die with its parent.
    pub async fn stop_leftover(folder: &Path) {
        fs::remove_dir_all(Self::tftp_root(folder)).ok();
        let pid = fs::read_to_string(folder.join("pid")).ok();
        let Some(pid) = pid.and_then(|pid| pid.parse().ok()) else { return };
        let is_ours = || {
            let argv = Process::new(pid).and_then(|process| process.cmdline());
            argv.is_ok_and(|argv| argv.contains(&config_flag(folder)))
        };
        while is_ours() && kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Whether `address` is the one declared for `mac` or leased to it. The site's leases are
    /// unknown to a proxy, which goes by who answers for the address on the wire. Behind a relay it
    /// cannot see that, and knows only declared addresses.
    pub fn is_address_of(&self, mac: Mac, address: Ipv4Addr) -> bool {
        if let Some((declared, _)) = self.fixed.iter().find(|(_, macs)| macs.contains(&mac)) {
            return *declared == address;
        }
        if self.network.dhcp == Dhcp::Proxy {
            let entries = ArpEntries::from_file("/proc/thread-self/net/arp");
            let mut entries = entries.into_iter().flat_map(|entries| entries.0);
            return entries.any(|entry| {
                entry.ip_address == address && entry.hw_address == Some(mac.octets())
            });
        }
        let lease = [mac.to_string(), address.to_string()];
        let leases = fs::read_to_string(self.folder.join("leases")).unwrap_or_default();
        leases.lines().any(|line| line.split_whitespace().skip(1).take(2).eq(&lease))
    }

    fn config(&self, has_signed: bool) -> String {
        let (interface, root) = (&self.network.interface, Self::tftp_root(&self.folder));
        // Some cards carry an iPXE of their own. It serves if it has HTTP and can start Linux.
        let mut config = format!(
            "# Written by Muster, which replaces any change.
port=0
interface={interface}
except-interface=lo
bind-interfaces
pid-file=
log-facility=-
enable-tftp={interface}
tftp-root={}
tftp-max=1000
dhcp-userclass=set:ipxe,iPXE
dhcp-match=set:http,175,19
dhcp-match=set:linux,175,24
dhcp-match=set:linux,175,36
tag-if=set:ready,tag:ipxe,tag:http,tag:linux
",
            root.display()
        );
        // GRUB cannot tell firmware to try the next device. iPXE can, and with Secure Boot on the
        // firmware refuses iPXE, to the same end.
        if has_signed {
            config
                .extend(self.with_own_disk.iter().map(|mac| format!("dhcp-mac=set:disk,{mac}\n")));
            config += "tag-if=set:shim,tag:!disk,tag:!ipxe\n";
        }
        let script = format!("http://{}/boot.ipxe", self.http_address());
        config
            + &match self.network.dhcp {
                Dhcp::Server => self.leases() + &self.boot_files(&script),
                Dhcp::Proxy => self.proxy(&script),
            }
    }

    fn proxy(&self, script: &str) -> String {
        let mut config = "pxe-prompt=Muster,0\n".to_owned();
        for BootSubnet { subnet, .. } in self.network.subnets() {
            config += &format!("dhcp-range={},proxy,{}\n", subnet.network(), subnet.netmask());
        }
        config += &format!(
            "pxe-service=tag:!ready,x86PC,Muster,{IPXE_BIOS}
pxe-service=tag:ready,x86PC,Muster,{script}
"
        );
        for firmware in ["x86-64_EFI", "BC_EFI"] {
            config += &format!(
                "pxe-service=tag:shim,{firmware},Muster,{SHIM}
pxe-service=tag:!ready,tag:!shim,{firmware},Muster,{IPXE_UEFI}
pxe-service=tag:ready,{firmware},Muster,{script}
"
            );
        }
        config
    }

    /// Option 175.176 tells iPXE not to wait for a proxy. Firmware that boots by HTTP takes only an
    /// offer that repeats its vendor class.
    fn boot_files(&self, script: &str) -> String {
        let loaders = format!("http://{}/loaders", self.http_address());
        format!(
            "dhcp-option=encap:175,176,1b
dhcp-match=set:uefi,option:client-arch,7
dhcp-match=set:uefi,option:client-arch,9
dhcp-match=set:web,option:client-arch,16
dhcp-option-force=tag:web,60,HTTPClient
dhcp-boot=tag:!ready,tag:!uefi,tag:!web,{IPXE_BIOS}
dhcp-boot=tag:uefi,tag:shim,{SHIM}
dhcp-boot=tag:uefi,tag:!shim,tag:!ready,{IPXE_UEFI}
dhcp-boot=tag:web,tag:shim,{loaders}/{SHIM}
dhcp-boot=tag:web,tag:!shim,tag:!ready,{loaders}/{IPXE_UEFI}
dhcp-boot=tag:ready,{script}
"
        )
    }

    /// Firmware, iPXE and Linux each send another client id, so a lease goes by MAC alone.
    fn leases(&self) -> String {
        let mut config =
            "dhcp-authoritative\ndhcp-ignore-clid\ndhcp-lease-max=65536\nno-ping\n".to_owned();
        let list = |servers: &[Ipv4Addr]| -> String {
            servers.iter().map(|server| format!(",{server}")).collect()
        };
        for (at, BootSubnet { subnet, range, gateway }) in self.network.subnets().enumerate() {
            let Some([first, last]) = range else { continue };
            config += &format!(
                "dhcp-range=set:subnet{at},{first},{last},{},{LEASE_DAYS}d
dhcp-option=tag:subnet{at},option:router{}
",
                subnet.netmask(),
                list(gateway.as_slice())
            );
        }
        config += &format!("dhcp-option=option:dns-server{}\n", list(&self.network.dns));
        config += &format!("dhcp-option=option:ntp-server{}\n", list(&self.network.ntp));
        for (address, macs) in &self.fixed {
            let macs: String = macs.iter().map(|mac| format!("{mac},")).collect();
            config += &format!("dhcp-host={macs}{address}\n");
        }
        config
    }
}

fn config_flag(folder: &Path) -> String {
    format!("--conf-file={}", folder.join("dnsmasq.conf").display())
}
