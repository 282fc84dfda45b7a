//! The `Network` resource, and the subnets that machines boot from.

use std::{iter, net::Ipv4Addr};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ImageRef;
use crate::{
    machine::{Rails, Tenant, subnet},
    names::{Name, PlainPath},
};

const NO_RANGE: &str = "range: give the first and last address to lease";
const NOT_FOR_A_PROXY: &str = "with `dhcp: proxy`, set these in the site's DHCP server";

/// The subnet that machines boot from, one that clusters run on, or their RoCE rails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioning: Option<Provisioning>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rails: Option<Rails>,
}

impl Network {
    /// Says which key is wrong, and why.
    pub(crate) fn check(&self) -> Result<(), String> {
        match (&self.provisioning, &self.tenant, &self.rails) {
            (Some(provisioning), None, None) => {
                provisioning.check().map_err(|why| format!("provisioning.{why}"))
            }
            (None, Some(tenant), None) => tenant.check().map_err(|why| format!("tenant: {why}")),
            (None, None, Some(rails)) => rails.check().map_err(|why| format!("rails.{why}")),
            _ => Err("give either `provisioning` or `tenant` or `rails`".into()),
        }
    }

    pub(crate) fn subnets(&self) -> impl Iterator<Item = Ipv4Net> {
        let provisioning =
            self.provisioning.iter().flat_map(Provisioning::subnets).map(|own| own.subnet);
        let tenant = self.tenant.iter().map(|tenant| tenant.subnet);
        provisioning.chain(tenant).chain(self.rails.iter().flat_map(Rails::subnets))
    }
}

/// The subnet that machines boot from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provisioning {
    /// The server's interface on this subnet. DHCP is answered on no other.
    pub interface: String,
    /// The server's address on that interface, with the prefix length: `10.0.0.1/24`.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "subnet::with_prefix")]
    pub address: Ipv4Net,
    #[serde(default)]
    pub dhcp: Dhcp,
    /// The first and last address to lease. Without it, only `relayed` subnets get leases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[Ipv4Addr; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    /// Further subnets, whose routers relay DHCP to `address`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub relayed: Vec<BootSubnet>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ntp: Vec<Ipv4Addr>,
    /// Where scripts, kernels and images are served.
    #[serde(default = "default_http_port")]
    pub http_port: u16,
    /// Holds `undionly.kpxe` and `snponly.efi`. Anyone on the subnet can read all of it.
    #[serde(default = "default_ipxe_folder")]
    pub ipxe_folder: PlainPath,
    /// What a machine boots unless its profile names another image.
    pub image: ImageRef,
    /// Admit machines that nobody declared, without `muster node approve`.
    #[serde(default)]
    pub open_admission: bool,
    #[serde(default)]
    pub reenrollment: Reenrollment,
    /// How long a machine may take from power-on to enrolment.
    #[serde(default = "default_boot_timeout")]
    pub boot_timeout_seconds: u32,
    /// How many boots are tried before a machine counts as failed.
    #[serde(default = "default_boot_attempts")]
    pub boot_attempts: u32,
}

/// One subnet that machines boot on.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BootSubnet {
    /// Such as `10.1.0.0/24`. The relay has an address in it.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "subnet::with_prefix")]
    pub subnet: Ipv4Net,
    /// The first and last address to lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[Ipv4Addr; 2]>,
    /// The router through which its machines reach the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dhcp {
    /// Muster leases the addresses.
    #[default]
    Server,
    /// The site's DHCP server leases them, and Muster adds only what to boot.
    Proxy,
}

/// When a freshly booted machine that has no pinned TPM may take over its node's record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reenrollment {
    /// Its identifiers match, and it calls from its leased or declared address.
    Automatic,
    /// Also, Muster ordered the boot or an admin approved it.
    #[default]
    Strict,
}

fn default_http_port() -> u16 {
    7480
}

fn default_ipxe_folder() -> PlainPath {
    "/usr/lib/ipxe".parse().expect("a plain path")
}

fn default_boot_timeout() -> u32 {
    1200
}

fn default_boot_attempts() -> u32 {
    3
}

impl Provisioning {
    fn check(&self) -> Result<(), String> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !(1..=15).contains(&self.interface.len()) || !self.interface.chars().all(plain) {
            return Err("interface: give one interface's name, such as eno1".into());
        }
        if !subnet::holds(self.address, self.address.addr()) {
            return Err("address: give the server's own address, such as 10.0.0.1/24".into());
        }
        if self.http_port == 0 || self.boot_timeout_seconds == 0 || self.boot_attempts == 0 {
            return Err("http_port, boot_timeout_seconds and boot_attempts must be above 0".into());
        }
        for (at, relayed) in self.relayed.iter().enumerate() {
            (relayed.check(self.dhcp, self.subnets().take(at + 1)))
                .map_err(|why| format!("relayed[{at}].{why}"))?;
        }
        if self.dhcp == Dhcp::Proxy {
            let has_servers = !self.dns.is_empty() || !self.ntp.is_empty();
            if self.range.is_some() || self.gateway.is_some() || has_servers {
                return Err(format!("range, gateway, dns and ntp: {NOT_FOR_A_PROXY}"));
            }
        } else if self.range.is_none() && self.relayed.is_empty() {
            return Err(NO_RANGE.into());
        }
        subnet::check_hosts(self.address.trunc(), self.range, self.gateway)
    }

    pub fn own_subnet(&self) -> BootSubnet {
        BootSubnet { subnet: self.address.trunc(), range: self.range, gateway: self.gateway }
    }

    /// The server's own, and then the relayed ones.
    pub fn subnets(&self) -> impl Iterator<Item = BootSubnet> {
        iter::once(self.own_subnet()).chain(self.relayed.iter().copied())
    }

    /// Whether a host on one of the subnets can have `address`.
    pub fn holds(&self, address: Ipv4Addr) -> bool {
        self.subnets().any(|own| subnet::holds(own.subnet, address))
    }

    pub fn has_own_ipxe(&self) -> bool {
        self.ipxe_folder != default_ipxe_folder()
    }
}

impl BootSubnet {
    fn check(&self, dhcp: Dhcp, mut earlier: impl Iterator<Item = Self>) -> Result<(), String> {
        subnet::check(self.subnet, self.range, self.gateway)?;
        if let Some(other) = earlier.find(|other| subnet::overlap(other.subnet, self.subnet)) {
            return Err(format!("subnet: {} overlaps {}", self.subnet, other.subnet));
        }
        match (dhcp, self.range, self.gateway) {
            (Dhcp::Proxy, None, None) => Ok(()),
            (Dhcp::Proxy, ..) => Err(format!("range and gateway: {NOT_FOR_A_PROXY}")),
            (Dhcp::Server, None, _) => Err(NO_RANGE.into()),
            (Dhcp::Server, _, None) => {
                Err("gateway: give the router through which machines reach the server".into())
            }
            (_, Some([first, last]), Some(gateway)) if (first..=last).contains(&gateway) => {
                Err(format!("range: it holds the gateway, {gateway}"))
            }
            _ => Ok(()),
        }
    }
}
