//! RoCE rails: the links over which compute nodes' GPUs talk, one for each adapter.

use std::{collections::HashSet, net::Ipv4Addr};

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InterfaceName, subnet};
use crate::names::{Name, PartitionName};

const MAX_RAILS: usize = 32;
/// RoCE's packets must hold 1024 bytes and their headers.
const LEAST_MTU: u16 = 1280;

/// Links on each of which a compute node gets a stable address. Slurm does not use them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rails {
    /// Of every rail. RoCE's largest packets need 4200.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
    pub links: Vec<Rail>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rail {
    /// The nodes' interface, such as `enp26s0np0`.
    pub interface: InterfaceName,
    /// Such as `10.30.0.0/20`. Rails may share one.
    #[schemars(with = "String")]
    #[serde(deserialize_with = "subnet::with_prefix")]
    pub subnet: Ipv4Net,
    /// The first and last address to give out. Without it, the whole subnet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[Ipv4Addr; 2]>,
    /// Routes from this rail to the others. It never becomes the node's default route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
}

/// Which of a cluster's nodes have rails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RailOptions {
    /// A Network with `rails`. It cannot become another once a node has its addresses.
    pub network: Name,
    /// A profile with one pool may leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pools: Option<Vec<PartitionName>>,
}

impl RailOptions {
    pub fn covers(&self, pool: &PartitionName) -> bool {
        self.pools.as_ref().is_none_or(|pools| pools.contains(pool))
    }
}

impl Rails {
    /// Says which key is wrong, and why.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_RAILS).contains(&self.links.len()) {
            return Err(format!("links: give 1 to {MAX_RAILS} rails"));
        }
        if self.mtu.is_some_and(|mtu| mtu < LEAST_MTU) {
            return Err(format!("mtu: give at least {LEAST_MTU}"));
        }
        for (at, rail) in self.links.iter().enumerate() {
            let checked = rail.check(&self.links[..at]);
            checked.map_err(|why| format!("links[{at}].{why}"))?;
        }
        Ok(())
    }

    pub fn subnets(&self) -> impl Iterator<Item = Ipv4Net> {
        self.links.iter().map(|rail| rail.subnet)
    }

    /// The first of its subnets that has an address in common with `other`.
    pub fn overlap_with(&self, other: Ipv4Net) -> Option<Ipv4Net> {
        self.subnets().find(|own| subnet::overlap(*own, other))
    }

    /// An address on each rail for one node after another, until any rail has none left.
    pub fn free(&self, mut taken: HashSet<Ipv4Addr>) -> impl Iterator<Item = Vec<Ipv4Addr>> {
        taken.extend(self.links.iter().filter_map(|rail| rail.gateway));
        let mut rails: Vec<_> =
            self.links.iter().map(|rail| subnet::hosts(rail.subnet, rail.range)).collect();
        std::iter::from_fn(move || {
            rails.iter_mut().map(|hosts| hosts.find(|address| taken.insert(*address))).collect()
        })
    }
}

impl Rail {
    fn check(&self, earlier: &[Self]) -> Result<(), String> {
        subnet::check(self.subnet, self.range, self.gateway)?;
        if earlier.iter().any(|other| other.interface == self.interface) {
            return Err(format!("interface: {} is listed twice", self.interface));
        }
        let mut others = earlier.iter().map(|other| other.subnet);
        match others.find(|other| *other != self.subnet && subnet::overlap(*other, self.subnet)) {
            Some(other) => Err(format!(
                "subnet: {} overlaps {other}; rails share a whole subnet, or none of it",
                self.subnet
            )),
            None => Ok(()),
        }
    }
}
