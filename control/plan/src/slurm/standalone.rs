//! A cluster laid out from hardware alone, with no profile behind it.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::{
    Controller, Definition, Foundation, Layout, NodeGroup, Partition, Settings, SlurmVersion,
    Vocabulary, unify_memory,
};
use crate::{
    hardware::Hardware,
    names::{Name, NodeName, PartitionName},
};

#[derive(Debug, Clone)]
pub struct Standalone {
    pub cluster: Name,
    pub controller: NodeName,
    pub version: SlurmVersion,
    pub cgroups: bool,
    pub vocabulary: Vocabulary,
}

impl Standalone {
    /// Every node is in the default partition. Mixed hardware also gets a partition for each kind.
    pub fn layout(&self, nodes: &BTreeMap<NodeName, Hardware>) -> Layout {
        let mut alike: IndexMap<Definition, Vec<(&NodeName, &Hardware)>> = IndexMap::new();
        for (name, hardware) in nodes {
            alike
                .entry(Definition::of(hardware, &self.vocabulary))
                .or_default()
                .push((name, hardware));
        }
        let (mut definitions, members): (Vec<_>, Vec<_>) = alike.into_iter().unzip();
        unify_memory(&mut definitions, &[]);

        let main: PartitionName = "main".parse().expect("a valid name");
        let kinds: Vec<Option<PartitionName>> =
            members.iter().map(|it| it[0].1.kind().parse().ok()).collect();
        let mut others: BTreeSet<_> = kinds.iter().flatten().filter(|it| **it != main).collect();
        if others.len() == 1 {
            others.clear();
        }
        let groups = definitions.into_iter().zip(members).zip(&kinds).map(
            |((definition, members), kind)| {
                let own = kind.iter().filter(|kind| others.contains(kind));
                NodeGroup {
                    definition,
                    partitions: [&main].into_iter().chain(own).cloned().collect(),
                    nodes: members.into_iter().map(|(name, _)| (name.clone(), None)).collect(),
                }
            },
        );
        let partitions = [&main].into_iter().chain(others.iter().copied()).map(|name| Partition {
            name: name.clone(),
            default: *name == main,
            exclusive: false,
            retired: false,
            settings: Settings::new(),
        });
        Layout {
            cluster: self.cluster.clone(),
            version: self.version,
            controller: Controller { host: self.controller.clone(), address: None },
            foundation: Foundation {
                controller_port: 6817,
                node_port: 6818,
                slurm_user: "slurm".parse().expect("a valid name"),
                slurmd_user: "root".parse().expect("a valid name"),
                cgroups: self.cgroups,
            },
            settings: Settings::new(),
            groups: groups.collect(),
            partitions: partitions.collect(),
            topology: None,
        }
    }
}
