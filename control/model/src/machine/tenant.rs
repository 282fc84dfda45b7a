//! The network that a cluster's own traffic takes, and who has which address on it.

use std::{collections::HashSet, fmt, net::Ipv4Addr, str::FromStr};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InvalidValue, subnet, written_as_text};

/// The C library reads no more from resolv.conf.
const MAX_NAME_SERVERS: usize = 3;
const MAX_BOND_MEMBERS: usize = 32;

/// A subnet on which each member of a cluster gets a stable address, which Slurm and logins use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    /// The routing domain. Subnets may overlap only if this differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vpc: Option<String>,
    /// Such as `10.20.0.0/16`.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "subnet::with_prefix")]
    pub subnet: Ipv4Net,
    /// The first and last address to give out. Without it, the whole subnet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[Ipv4Addr; 2]>,
    /// The members' interface, such as `eno2` or `bond0`.
    pub interface: InterfaceName,
    /// Makes `interface` as a bond. Without it, `interface` must exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    /// The 802.1Q tag. Without it, traffic is untagged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
    /// Becomes the members' default route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<Ipv4Addr>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bond {
    /// Each machine bonds those of these interfaces that it has.
    pub members: Vec<InterfaceName>,
    #[serde(default)]
    pub mode: BondMode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum BondMode {
    /// Needs nothing of the switch.
    #[default]
    #[serde(rename = "active-backup")]
    ActiveBackup,
    /// LACP.
    #[serde(rename = "802.3ad")]
    Lacp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InterfaceName(String);

written_as_text!(InterfaceName, "bond0");

impl FromStr for InterfaceName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_plain && text.len() <= 15 && text.starts_with(char::is_alphanumeric) {
            return Ok(Self(text.to_owned()));
        }
        Err(InvalidValue::new(
            text,
            "an interface",
            "use up to 15 letters, digits, '-', '_' and '.'",
        ))
    }
}

impl fmt::Display for InterfaceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Tenant {
    /// Says which key is wrong, and why.
    pub fn check(&self) -> Result<(), String> {
        subnet::check(self.subnet, self.range, self.gateway)?;
        if self.vlan.is_some_and(|vlan| !(1..=4094).contains(&vlan)) {
            return Err("vlan: give a tag from 1 to 4094, or leave the key out".into());
        }
        if self.mtu.is_some_and(|mtu| mtu < 576) {
            return Err("mtu: give at least 576".into());
        }
        if self.dns.len() > MAX_NAME_SERVERS {
            return Err(format!("dns: Linux uses at most {MAX_NAME_SERVERS} servers"));
        }
        match &self.bond {
            Some(bond) if !(1..=MAX_BOND_MEMBERS).contains(&bond.members.len()) => {
                Err(format!("bond.members: name 1 to {MAX_BOND_MEMBERS} interfaces"))
            }
            Some(bond) if bond.members.contains(&self.interface) => {
                Err(format!("bond.members: {} is the bond itself", self.interface))
            }
            _ => Ok(()),
        }
    }

    /// Whether both could give out one address in one routing domain.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.vpc == other.vpc && subnet::overlap(self.subnet, other.subnet)
    }

    /// Whether members could go from `self` to `other` without losing a connection.
    pub fn is_same_link(&self, other: &Self) -> bool {
        (self.subnet, &self.interface, &self.bond, self.vlan)
            == (other.subnet, &other.interface, &other.bond, other.vlan)
    }

    /// The addresses that can be given out, lowest first.
    pub fn free<'a>(&'a self, taken: &'a HashSet<Ipv4Addr>) -> impl Iterator<Item = Ipv4Addr> + 'a {
        subnet::hosts(self.subnet, self.range).filter(|address| {
            !taken.contains(address)
                && self.gateway != Some(*address)
                && !self.dns.contains(address)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant(keys: &str) -> Result<Tenant, String> {
        let tenant: Tenant = serde_saphyr::from_str(&format!("{{ interface: bond0, {keys} }}"))
            .map_err(|error| error.to_string())?;
        tenant.check().map(|()| tenant)
    }

    #[test]
    fn the_gateway_name_servers_and_ends_of_the_subnet_are_never_given_out() {
        let tenant = tenant("subnet: 10.2.0.0/29, gateway: 10.2.0.1, dns: [10.2.0.3]").unwrap();
        let taken = HashSet::from([Ipv4Addr::new(10, 2, 0, 5)]);
        assert_eq!(Vec::from_iter(tenant.free(&taken).map(|it| it.octets()[3])), [2, 4, 6]);
    }

    #[test]
    fn a_wrong_key_is_named() {
        for (keys, cause) in [
            ("subnet: 10.2.0.1/24", "did you mean 10.2.0.0/24"),
            ("subnet: 10.2.0.0/24, gateway: 10.3.0.1", "gateway: 10.3.0.1"),
            ("subnet: 10.2.0.0/24, gateway: 10.0.7.62.73", "gateway"),
            ("subnet: 10.2.0.0/24, range: [10.2.0.9, 10.2.0.2]", "range:"),
            ("subnet: 10.2.0.0/24, vlan: 4095", "vlan:"),
            ("subnet: 10.2.0.0/24, bond: { members: [bond0] }", "the bond itself"),
            ("subnet: 10.2.0.0/24, bond: { members: ['eno1 up'] }", "is not an interface"),
        ] {
            let error = tenant(keys).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
