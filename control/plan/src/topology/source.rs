//! Where a cluster's topology comes from.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fabric, Topology};
use crate::{inventory::Inventory, names::NodeName, slurm::NodeGroup};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopologyOptions {
    pub from: TopologySource,
    /// Makes each leaf a block, such as an NVLink domain. Slurm before 23.11 gets a tree.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocks: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TopologySource {
    /// The switch that each node hears on its fastest Ethernet link.
    Lldp,
    /// Each node's label `rack`.
    Rack,
    /// The `Fabric` that has most of the cluster's nodes.
    Fabric,
}

impl TopologyOptions {
    /// `previous` keeps the place of a node that has just booted and not yet heard its switch, so
    /// that a reboot changes no config.
    pub fn topology<'a>(
        self,
        groups: &[NodeGroup],
        inventory: &Inventory,
        fabrics: impl Iterator<Item = &'a Fabric>,
        previous: Option<&Topology>,
    ) -> Topology {
        let members: BTreeSet<&NodeName> =
            groups.iter().flat_map(|group| &group.nodes).map(|(name, _)| name).collect();
        let nodes = members.iter().filter_map(|name| inventory.get_key_value(*name));
        let topology = match self.from {
            TopologySource::Rack => Topology::from_leaves(
                nodes.filter_map(|(name, node)| Some((name.clone(), node.labels.get("rack")?))),
            ),
            TopologySource::Lldp => {
                let earlier: HashMap<_, _> = (previous.iter().flat_map(|it| &it.switches))
                    .flat_map(|(leaf, switch)| switch.nodes.iter().map(move |node| (node, &**leaf)))
                    .collect();
                Topology::from_leaves(nodes.filter_map(|(name, node)| {
                    let heard = Some(node.observed.switch.as_str()).filter(|it| !it.is_empty());
                    Some((name.clone(), heard.or(earlier.get(name).copied())?))
                }))
            }
            TopologySource::Fabric => fabrics
                .max_by_key(|it| it.switches.nodes().intersection(&members).count())
                .map(|it| it.switches.topology(|node| members.contains(node)))
                .unwrap_or_default(),
        };
        Topology { blocks: self.blocks, ..topology }
    }
}
