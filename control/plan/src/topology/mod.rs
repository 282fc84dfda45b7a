//! Which nodes share a switch, so that Slurm can keep a job close together.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::names::NodeName;

/// Follows the rules of a node's name, so that it is safe in a config and folds into hostlists.
pub type SwitchName = NodeName;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub switches: BTreeMap<SwitchName, Switch>,
    /// Each leaf is a block, such as an NVLink domain, where Slurm has `topology/block`.
    pub blocks: bool,
}

/// Holds nodes or switches, never both.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub nodes: BTreeSet<NodeName>,
    pub children: BTreeSet<SwitchName>,
}

impl Topology {
    /// From each node's leaf switch or rack, in any spelling. A blank one counts as unknown.
    pub fn from_leaves(leaves: impl IntoIterator<Item = (NodeName, impl AsRef<str>)>) -> Self {
        let mut by_label: BTreeMap<String, BTreeSet<NodeName>> = BTreeMap::new();
        for (node, label) in leaves {
            by_label.entry(label.as_ref().trim().to_lowercase()).or_default().insert(node);
        }
        by_label.remove("");
        let mut topology = Self::default();
        for (label, nodes) in by_label {
            topology.add(&label, Switch { nodes, ..Switch::default() });
        }
        topology
    }

    /// Adds a switch under the nearest name to `label` that is valid and free.
    fn add(&mut self, label: &str, switch: Switch) -> SwitchName {
        let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let mut base = words.collect::<Vec<_>>().join("-");
        base.truncate(48);
        if !base.starts_with(|c: char| c.is_ascii_alphabetic()) {
            base.insert_str(0, "sw");
        }
        let numbered = (2..).map(|number| format!("{base}_{number}"));
        let name = (std::iter::once(base.clone()).chain(numbered))
            .filter_map(|name| name.parse().ok())
            .find(|name: &SwitchName| !self.switches.contains_key(name))
            .expect("numbers do not run out");
        self.switches.insert(name.clone(), switch);
        name
    }

    /// Without other nodes, and without the switches that then lead to none.
    pub fn restricted_to(&self, keep: impl Fn(&NodeName) -> bool) -> Self {
        let mut switches = self.switches.clone();
        switches.values_mut().for_each(|switch| switch.nodes.retain(&keep));
        loop {
            let bare =
                switches.extract_if(.., |_, it| it.nodes.is_empty() && it.children.is_empty());
            let removed: BTreeSet<_> = bare.map(|(name, _)| name).collect();
            if removed.is_empty() {
                return Self { switches, blocks: self.blocks };
            }
            switches.values_mut().for_each(|it| it.children.retain(|name| !removed.contains(name)));
        }
    }

    /// Slurm runs no job on a node under no switch, nor across nodes with no switch in common. So
    /// nodes of unknown place get a leaf of their own, and a root joins what nothing else does.
    pub(crate) fn completed<'a>(mut self, nodes: impl IntoIterator<Item = &'a NodeName>) -> Self {
        let placed: BTreeSet<_> = self.switches.values().flat_map(|it| &it.nodes).collect();
        let unplaced: BTreeSet<_> =
            nodes.into_iter().filter(|it| !placed.contains(it)).cloned().collect();
        if !unplaced.is_empty() {
            self.add("unplaced", Switch { nodes: unplaced, ..Switch::default() });
        }
        let lower: BTreeSet<_> = self.switches.values().flat_map(|it| &it.children).collect();
        let tops: BTreeSet<_> =
            self.switches.keys().filter(|it| !lower.contains(it)).cloned().collect();
        if tops.len() > 1 {
            self.add("root", Switch { children: tops, ..Switch::default() });
        }
        self
    }
}
