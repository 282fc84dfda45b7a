//! A cluster as Slurm should know it: all that its shared config files are rendered from.

use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{Definition, SlurmVersion};
use crate::{
    names::{Name, NodeName, PartitionName, PlainPath, SettingKey, SettingValue, UserName},
    topology::Topology,
};

/// A site's own `Key=Value` pairs. Each replaces Muster's default for that key.
pub type Settings = BTreeMap<SettingKey, SettingValue>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub cluster: Name,
    pub version: SlurmVersion,
    pub controller: Controller,
    pub foundation: Foundation,
    pub settings: Settings,
    pub groups: Vec<NodeGroup>,
    pub partitions: Vec<Partition>,
    #[serde(default)]
    pub topology: Option<Topology>,
    /// Clients wait out a restart of slurmctld. Format 1 lacks it, and must render as it did.
    #[serde(default)]
    pub long_timeouts: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    /// slurmctld starts only where this is the host name.
    pub host: NodeName,
    pub address: Option<IpAddr>,
}

/// What cannot change under a running job anywhere in the cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Foundation {
    pub controller_port: u16,
    pub node_port: u16,
    pub slurm_user: UserName,
    pub slurmd_user: UserName,
    /// Jobs are confined to their cores, memory and devices.
    pub cgroups: bool,
}

/// Nodes with one definition, in the same partitions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeGroup {
    pub definition: Definition,
    pub partitions: Vec<PartitionName>,
    /// In name order. Either all have an address or none has.
    pub nodes: Vec<(NodeName, Option<IpAddr>)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub name: PartitionName,
    pub default: bool,
    /// A job gets whole nodes.
    pub exclusive: bool,
    /// Takes no new job, and stays only until its last one has ended.
    pub retired: bool,
    pub settings: Settings,
}

/// Where one machine keeps Slurm's files. Machines of one cluster may differ in this.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPaths {
    pub config_dir: PlainPath,
    pub state_dir: PlainPath,
    pub run_dir: PlainPath,
    pub log_dir: PlainPath,
    pub munge_socket: PlainPath,
}

/// Where Debian's packages keep them.
impl Default for HostPaths {
    fn default() -> Self {
        let path = |text: &str| text.parse().expect("a plain path");
        Self {
            config_dir: path("/etc/slurm"),
            state_dir: path("/var/lib/slurm"),
            run_dir: path("/run"),
            log_dir: path("/var/log/slurm"),
            munge_socket: path("/run/munge/munge.socket.2"),
        }
    }
}
