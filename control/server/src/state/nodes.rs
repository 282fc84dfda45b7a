//! Each node's record, and the planner's inventory that is made from it.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, thread};

use anyhow::Context;
use muster_model::{
    conditions::Condition,
    identity::{Pin, Proof},
    inventory::{self, Host},
    names::{Labels, Name, NodeName},
    units::Timestamp,
};

use super::{State, Tables, events::Event, quarantine::RecordId};
use crate::{
    clock,
    wire::{
        identifiers::Identifiers,
        measured::Measured,
        packed_facts::{AcceptedFacts, PackedFacts},
    },
};

const HISTORY_KEPT: usize = 100;

#[derive(Clone, Default, PartialEq)]
pub struct NodeRecord {
    /// The SHA-256 of its public key, which is what the node is.
    pub key: String,
    /// Why that key was believed. Format 1 did not say.
    pub proof: Option<Proof>,
    pub pin: Option<Pin>,
    /// Its join token keeps it for this project's clusters.
    pub project: Option<Name>,
    pub admitted: bool,
    pub enrolled: Timestamp,
    pub identifiers: Identifiers,
    /// Where its connections came from. It never goes into a config.
    pub peer: Option<IpAddr>,
    /// As its agent reports it.
    pub address: Option<IpAddr>,
    pub host: Option<Arc<Host>>,
    pub agent_version: String,
    pub sets_data_aside: bool,
    pub boot_id: String,
    /// Set while it enrols by boot tickets.
    pub booted: Option<muster_model::boot::Booted>,
    pub conditions: Vec<Condition>,
    /// The reason of an admin's drain. Who ordered it, and when, is kept only while there is one.
    pub drained_by_admin: Option<String>,
    pub drained_by: Option<String>,
    pub drained_at: Option<Timestamp>,
    pub reboot: Option<inventory::RebootRequest>,
    pub rooted: Option<inventory::Rooted>,
    /// When an admin last resumed it, and last accepted its hardware.
    pub faults_cleared_at: Timestamp,
    pub accepted_at: Timestamp,
    pub labels: Labels,
    pub ssh_host_keys: Vec<String>,
    /// Changes of its hardware, oldest first.
    pub history: Vec<(Timestamp, String)>,
}

/// A node as its stored facts give it, or else the record that is at fault and why.
type StoredNode = Result<(NodeName, inventory::Node), (RecordId, String)>;

/// On every core, because unpacking the facts is most of a large server's start.
pub(super) fn stored_nodes(tables: &Tables) -> Vec<StoredNode> {
    let read = |key: &String| -> StoredNode {
        let blame = |kind| move |why: anyhow::Error| (RecordId::new(kind, key), format!("{why:#}"));
        let name = key.parse().context("its key does not fit it").map_err(blame("nodes"))?;
        let packed = tables.observed_facts.get(key).context("it is missing");
        let packed = packed.map_err(blame("observed_facts"))?;
        let observed = packed.hardware().map_err(Into::into).map_err(blame("observed_facts"))?;
        let accepted = match tables.accepted_facts.get(key) {
            None => None,
            Some(AcceptedFacts::Other(other)) if other != packed => {
                Some(other.hardware().map_err(Into::into).map_err(blame("accepted_facts"))?)
            }
            Some(_) => Some(observed.clone()),
        };
        Ok((name, inventory::Node { observed, accepted, ..Default::default() }))
    };
    let keys = Vec::from_iter(tables.nodes.keys());
    let share = keys.len() / thread::available_parallelism().map_or(1, usize::from) + 1;
    thread::scope(|scope| {
        let read_all = |keys: &[&String]| Vec::from_iter(keys.iter().copied().map(read));
        let readers =
            Vec::from_iter(keys.chunks(share).map(|keys| scope.spawn(move || read_all(keys))));
        readers
            .into_iter()
            .flat_map(|reader| reader.join().expect("reading does not panic"))
            .collect()
    })
}

impl State {
    pub fn node_records(&self) -> &BTreeMap<String, NodeRecord> {
        &self.tables.nodes
    }

    pub fn observed_facts(&self, name: &NodeName) -> &PackedFacts {
        &self.tables.observed_facts[&**name]
    }

    pub fn accepted_facts(&self, name: &NodeName) -> Option<&PackedFacts> {
        self.tables.accepted_facts.get(&**name).map(|accepted| match accepted {
            AcceptedFacts::AsObserved => self.observed_facts(name),
            AcceptedFacts::Other(facts) => facts,
        })
    }

    pub(super) fn load_inventory(&mut self, nodes: Vec<(NodeName, inventory::Node)>) {
        let mut old = std::mem::take(&mut self.inventory);
        self.index = Default::default();
        for (name, mut node) in nodes {
            if let Some(old) = old.remove(&name) {
                node.progress = old.progress;
                node.is_reimaged = old.is_reimaged;
                node.answers = old.answers;
                node.before_loss = old.before_loss;
                node.may_reconnect_until = old.may_reconnect_until;
            }
            self.index.add(&name, &self.tables.nodes[&*name]);
            self.inventory.insert(name, node);
        }
        self.sessions.retain(|name, _| self.inventory.contains_key(name));
        self.take_declarations();
    }

    /// Brings the inventory in line with the node's record and its declaration.
    pub(super) fn refresh(&mut self, name: &NodeName) {
        let (Some(record), Some(node)) =
            (self.tables.nodes.get(&**name), self.inventory.get_mut(name))
        else {
            return;
        };
        let declared = self.intent.resources.machines.get(&**name);
        node.admitted = record.admitted;
        node.address =
            declared.and_then(|declared| declared.address).map(IpAddr::from).or(record.address);
        node.labels = record.labels.clone();
        node.labels.extend(declared.iter().flat_map(|machine| machine.node_labels()));
        node.host = record.host.clone();
        node.sets_data_aside = record.sets_data_aside;
        node.booted = record.booted.clone();
        node.conditions = record.conditions.clone();
        if node.accepted.is_none()
            && let Some(waiting) = Condition::of_unmanaged_gpus(&node.observed)
        {
            let place = node.conditions.partition_point(|found| found.severity >= waiting.severity);
            node.conditions.insert(place, waiting);
        }
        node.boot_id = record.boot_id.clone();
        node.reboot = record.reboot.clone();
        node.project = record.project.clone();
        node.rooted = record.rooted.clone();
        let warning = record.rooted.as_ref().and_then(|rooted| rooted.warning(node));
        node.conditions.extend(warning);
        node.faults_cleared_at = record.faults_cleared_at;
        node.accepted_at = record.accepted_at;
        let quarantined = self.tables.quarantine.members.get(name);
        let quarantined =
            quarantined.map(|cluster| format!("its cluster {cluster} is quarantined"));
        node.drained_by_admin = record.drained_by_admin.clone().or(quarantined);
        node.drift = node
            .accepted
            .as_ref()
            .map(|accepted| accepted.differences(&node.observed))
            .unwrap_or_default();
        self.plan_soon();
    }

    /// Changes a node's record. Nothing is written if that leaves it as it was.
    pub fn edit_node(&mut self, name: &NodeName, edit: impl FnOnce(&mut NodeRecord)) {
        let Some(old) = self.tables.nodes.get(&**name) else { return };
        let mut new = old.clone();
        edit(&mut new);
        if new != *old {
            self.index.remove(name, old);
            self.index.add(name, &new);
            self.tables.nodes.insert(name, new);
            self.refresh(name);
        }
    }

    pub fn add_node(&mut self, name: &NodeName, record: NodeRecord, measured: Measured) {
        let record = NodeRecord { identifiers: measured.identifiers, ..record };
        self.index.add(name, &record);
        self.tables.nodes.insert(name, record);
        self.tables.observed_facts.insert(name, measured.encoded);
        let node = inventory::Node { observed: measured.hardware, ..Default::default() };
        self.inventory.insert(name.clone(), node);
        self.refresh(name);
    }

    /// Its key then opens nothing, and its stream ends.
    pub fn remove_node(&mut self, name: &NodeName) {
        self.end_session(name);
        if let Some(record) = self.tables.nodes.get(&**name) {
            self.index.remove(name, record);
        }
        self.tables.nodes.remove(name);
        self.tables.observed_facts.remove(name);
        self.tables.accepted_facts.remove(name);
        self.inventory.remove(name);
        self.plan_now();
    }

    pub fn observe(&mut self, name: &NodeName, measured: Measured) {
        let Some(node) = self.inventory.get_mut(name) else { return };
        if self.tables.observed_facts.get(&**name) == Some(&measured.encoded) {
            return;
        }
        let changes = node.observed.differences(&measured.hardware);
        let mut changes: Vec<_> = (changes.iter())
            .map(|change| format!("{}: {} -> {}", change.what, change.accepted, change.observed))
            .collect();
        changes.extend(self.tables.nodes[&**name].identifiers.changes(&measured.identifiers));
        let before = std::mem::replace(&mut node.observed, measured.hardware);
        if before.gpus.len() > node.observed.gpus.len() {
            node.before_loss.get_or_insert(before);
        } else if before.gpus.len() < node.observed.gpus.len() {
            node.before_loss = None;
        }
        if self.tables.accepted_facts.get(&**name) == Some(&AcceptedFacts::AsObserved) {
            let until_now = AcceptedFacts::Other(self.observed_facts(name).clone());
            self.tables.accepted_facts.insert(name, until_now);
        }
        self.tables.observed_facts.insert(name, measured.encoded);
        // Whoever is root there could take another machine's MAC, and with it that one's boots.
        if self.inventory[name].rooted.is_none() {
            self.edit_node(name, |record| record.identifiers = measured.identifiers);
        }
        if !changes.is_empty() {
            let message = format!("{name} changed: {}", changes.join("; "));
            self.record(Event::new("node.changed", message).on(&[name]));
            self.add_history(name, changes);
        }
        self.refresh(name);
    }

    /// Slurm is about to forget these nodes, and their drains must outlast that.
    pub(super) fn keep_foreign_drains(&mut self) {
        for (name, reason) in std::mem::take(&mut self.outlook.drains_to_keep) {
            let message = format!("{name} stays drained after it leaves its cluster: {reason}");
            self.record(Event::new("node.drained", message).on(&[&name]));
            self.edit_node(&name, |record| {
                record.drained_by_admin = Some(reason);
                record.drained_by = Some("slurm".to_owned());
                record.drained_at = Some(clock::now());
            });
        }
    }

    pub fn add_history(&mut self, name: &NodeName, changes: Vec<String>) {
        self.edit_node(name, |NodeRecord { history, .. }| {
            history.extend(changes.into_iter().map(|change| (clock::now(), change)));
            history.drain(..history.len().saturating_sub(HISTORY_KEPT));
        });
    }
}
