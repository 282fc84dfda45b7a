//! Records that cannot be read, and those that make no sense without them. They stay in the store
//! as they are and the server runs as if it had none of them, so a cluster among them runs on
//! unmanaged. Each start tries them again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use muster_model::{
    intent::Stamp,
    inventory::Node,
    names::{Name, NodeName},
    resources::{Kind, ResourceId},
    topology::TopologySource,
};

use super::{
    State, Tables,
    credentials::Scope,
    events::{Event, MUSTER},
    identity::Applicant,
    nodes::stored_nodes,
    tables::GENERATION,
};
use crate::{
    clock,
    error::{Error, Result},
    store::records::intent::Revision,
};

const MOST_ALERTS: usize = 20;
const OF_A_NODE: [&str; 7] =
    ["nodes", "observed_facts", "accepted_facts", "releases", "orphans", "repairs", "held_off"];
const OF_A_PROFILE: [&str; 2] = ["profile_versions", "retired_versions"];
const OF_A_CLUSTER: [&str; 4] = ["added_users", "deployments", "cluster_plans", "cluster_secrets"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub kind: String,
    pub key: String,
}

impl RecordId {
    pub(super) fn new(kind: &str, key: &str) -> Self {
        Self { kind: kind.to_owned(), key: key.to_owned() }
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.key)
    }
}

#[derive(Default)]
pub struct Quarantine {
    /// With what is wrong.
    pub damaged: BTreeMap<RecordId, String>,
    pub dependents: BTreeSet<RecordId>,
    /// The members of quarantined clusters, which no other may take.
    pub members: HashMap<NodeName, String>,
    /// The names of quarantined nodes, by their keys.
    node_keys: HashMap<String, String>,
}

/// Quarantines whatever is incomplete or depends on a quarantined record. Returns the nodes that
/// are left, as their facts must be unpacked to tell and that is too slow to do twice.
pub fn spread(tables: &mut Tables) -> Vec<(NodeName, Node)> {
    tables.find_misfits();
    let mut nodes = Vec::new();
    for read in stored_nodes(tables) {
        match read {
            Ok(node) => nodes.push(node),
            Err((record, why)) => tables.set_damaged(record, why),
        }
    }
    if tables.quarantine.damaged.is_empty() {
        return nodes;
    }

    for record in Vec::from_iter(tables.quarantine.damaged.keys().cloned()) {
        tables.hold_owner(&record);
    }
    for cluster in tables.clusters_on_quarantined_hardware() {
        tables.hold(&ResourceId::new(Kind::Cluster, &cluster));
    }
    while let Some(resource) = tables.dangling_resource() {
        tables.hold(&resource);
    }
    tables.hold_credentials();
    if tables.counters.is_quarantined(GENERATION) {
        // As after a restore: it only has to be above any that an agent has seen.
        tables.counters.insert(GENERATION, clock::now().0);
    }
    nodes.retain(|(name, _)| tables.nodes.contains_key(&**name));
    nodes
}

impl Tables {
    pub(super) fn set_damaged(&mut self, record: RecordId, why: String) {
        self.hide(&record);
        self.quarantine.damaged.entry(record).or_insert(why);
    }

    /// Finds the records that decode, but break what the server takes for granted.
    fn find_misfits(&mut self) {
        const MISNAMED: &str = "its key does not fit it";
        const MISSING: &str = "it is missing or empty";
        let mut found = Vec::new();
        let mut note = |is_sound: bool, kind, key: &str, why: &str| {
            found.extend((!is_sound).then(|| (RecordId::new(kind, key), why.to_owned())));
        };
        let is_name = |key: &str| key.parse::<Name>().is_ok();
        for (key, resource) in self.resources.iter() {
            let id = resource.id();
            note(*key == id.to_string(), "resources", key, MISNAMED);
            match id.kind {
                Kind::Cluster => {
                    note(self.deployments.contains_key(&id.name), "deployments", &id.name, MISSING);
                }
                Kind::Profile => {
                    let has_versions = self.profile_versions.contains_key(&id.name);
                    note(has_versions, "profile_versions", &id.name, MISSING);
                }
                _ => {}
            }
        }
        for (key, versions) in self.profile_versions.iter() {
            note(is_name(key), "profile_versions", key, MISNAMED);
            note(!versions.is_empty(), "profile_versions", key, MISSING);
        }
        for (key, deployment) in self.deployments.iter() {
            note(is_name(key), "deployments", key, MISNAMED);
            note(!deployment.revisions.is_empty(), "deployments", key, MISSING);
            note(self.cluster_secrets.contains_key(key), "cluster_secrets", key, MISSING);
            for number in &deployment.revisions {
                let key = Revision::key(key, *number);
                let revision = self.revisions.get(&key);
                note(revision.is_some(), "revisions", &key, MISSING);
                let fits = revision.is_none_or(|revision| revision.number == *number);
                note(fits, "revisions", &key, MISNAMED);
            }
        }
        for key in self.cluster_plans.keys() {
            note(is_name(key), "cluster_plans", key, MISNAMED);
        }
        let by_node = (self.releases.keys().map(|key| ("releases", key)))
            .chain(self.orphans.keys().map(|key| ("orphans", key)))
            .chain(self.repairs.keys().map(|key| ("repairs", key)))
            .chain(self.test_runs.keys().map(|key| ("test_runs", key)))
            .chain(self.service_records.keys().map(|key| ("service_records", key)));
        for (kind, key) in by_node {
            note(key.parse::<NodeName>().is_ok(), kind, key, MISNAMED);
        }
        for (key, event) in self.events.iter() {
            note(*key == Event::key(event.number), "events", key, MISNAMED);
        }
        for (record, why) in found {
            self.set_damaged(record, why);
        }
    }

    /// Quarantines the rest of the node or resource that the record is part of.
    fn hold_owner(&mut self, RecordId { kind, key }: &RecordId) {
        if OF_A_NODE.contains(&kind.as_str()) {
            self.hold_node(key);
        } else if OF_A_CLUSTER.contains(&kind.as_str()) {
            self.hold(&ResourceId::new(Kind::Cluster, key));
        } else if kind == "revisions" {
            self.hold(&ResourceId::new(Kind::Cluster, Revision::cluster_in(key)));
        } else if OF_A_PROFILE.contains(&kind.as_str()) {
            self.hold(&ResourceId::new(Kind::Profile, key));
        } else if kind == "resources"
            && let Some((kind, name)) = key.split_once(' ')
            && let Ok(kind) = kind.parse()
        {
            self.hold(&ResourceId::new(kind, name));
        }
    }

    fn hold_record(&mut self, kind: &str, key: &str) {
        let record = RecordId::new(kind, key);
        if self.hide(&record) {
            self.quarantine.dependents.insert(record);
        }
    }

    fn hold_node(&mut self, name: &str) {
        if let Some(record) = self.nodes.get(name) {
            self.quarantine.node_keys.insert(record.key.clone(), name.to_owned());
        }
        OF_A_NODE.iter().for_each(|kind| self.hold_record(kind, name));
    }

    fn hold(&mut self, resource: &ResourceId) {
        let name = &resource.name;
        self.hold_record("resources", &resource.to_string());
        self.hold_record("from_git", &resource.to_string());
        match resource.kind {
            Kind::Machine => self.hold_node(name),
            Kind::Profile => OF_A_PROFILE.iter().for_each(|kind| self.hold_record(kind, name)),
            Kind::Cluster => {
                for member in
                    self.cluster_plans.get(name).iter().flat_map(|plan| plan.members.keys())
                {
                    self.quarantine.members.insert(member.clone(), name.clone());
                }
                OF_A_CLUSTER.iter().for_each(|kind| self.hold_record(kind, name));
                let revisions =
                    self.revisions.keys().filter(|key| Revision::cluster_in(key) == name);
                for key in Vec::from_iter(revisions.cloned()) {
                    self.hold_record("revisions", &key);
                }
            }
            _ => {}
        }
    }

    /// The planner would take a member or a fabric that is out of sight for one that was removed.
    fn clusters_on_quarantined_hardware(&self) -> Vec<String> {
        let fabric = ResourceId::new(Kind::Fabric, "").to_string();
        let lacks_fabric = (self.quarantine.damaged.keys())
            .any(|record| record.kind == "resources" && record.key.starts_with(&fabric));
        let plans = self.cluster_plans.iter().filter(|(_, plan)| {
            let topology = plan.profile.as_ref().and_then(|profile| profile.slurm.topology);
            lacks_fabric && topology.is_some_and(|options| options.from == TopologySource::Fabric)
                || plan.members.keys().any(|member| self.nodes.is_quarantined(member))
        });
        plans.map(|(name, _)| name.clone()).collect()
    }

    /// A resource that needs one which is out of sight. The rules of every change tell which.
    fn dangling_resource(&self) -> Option<ResourceId> {
        let stamp = Stamp { by: MUSTER.to_owned(), at: clock::now() };
        let refusal = self.intent().ok()?.apply(Vec::new(), &[], &stamp).err()?;
        Some(refusal.resource).filter(|id| !self.resources.is_quarantined(&id.to_string()))
    }

    /// They would be dropped as those of a cluster or project that is gone.
    fn hold_credentials(&mut self) {
        let is_held = |kind, name: &Name| {
            self.resources.is_quarantined(&ResourceId::new(kind, name).to_string())
        };
        let keys = self.keys.iter().filter(|(_, key)| match &key.scope {
            Scope::Admin | Scope::Operator | Scope::Viewer => false,
            Scope::Project(project) => is_held(Kind::Project, project),
            Scope::Cluster(cluster) => is_held(Kind::Cluster, cluster),
        });
        let secrets = self.secrets.iter().filter(|(_, secret)| {
            secret.cluster.as_ref().is_some_and(|cluster| is_held(Kind::Cluster, cluster))
        });
        let tokens = self.tokens.iter().filter(|(_, token)| {
            token.bounds.project.as_ref().is_some_and(|project| is_held(Kind::Project, project))
        });
        let tokens = tokens.map(|(id, _)| ("tokens", id.clone()));
        let keys = keys.map(|(id, _)| ("keys", id.clone()));
        let secrets = secrets.map(|(name, _)| ("secrets", name.clone()));
        for (kind, key) in Vec::from_iter(keys.chain(secrets).chain(tokens)) {
            self.hold_record(kind, &key);
        }
    }
}

impl State {
    /// The quarantined cluster that a node is a member of.
    pub fn quarantined_cluster_of(&self, node: &NodeName) -> Option<impl std::fmt::Display> {
        self.tables.quarantine.members.get(node)
    }

    /// The cause may quote the record, so it is for `muster doctor` alone.
    pub(super) fn alert_of_quarantine(&mut self) {
        let Quarantine { damaged, dependents, .. } = &self.tables.quarantine;
        let clusters = dependents.iter().filter(|record| OF_A_CLUSTER.contains(&&*record.kind));
        let clusters = BTreeSet::from_iter(clusters.map(|record| record.key.as_str()));
        let unmanaged = match Vec::from_iter(clusters).join(", ") {
            names if names.is_empty() => names,
            names => format!(" These clusters run on unmanaged: {names}."),
        };
        let alerts = damaged.keys().take(MOST_ALERTS).map(|record| {
            let message = format!(
                "the stored record {record} cannot be read, and is quarantined with what depends \
                 on it: see `muster doctor` on the server.{unmanaged}"
            );
            Event::new("store.quarantined", message).alert()
        });
        for alert in Vec::from_iter(alerts) {
            self.record(alert);
        }
    }

    /// A quarantined node's agent waits, rather than give up or enrol as a second node.
    pub(super) fn check_not_quarantined(&self, applicant: &Applicant) -> Result<()> {
        let host = applicant.measured.hostname.split('.').next().unwrap_or_default();
        let by_key = self.tables.quarantine.node_keys.get(&applicant.key).map(String::as_str);
        let name = by_key.or(applicant.asked_name.as_deref()).unwrap_or(host);
        match self.tables.nodes.is_quarantined(name) {
            true => Err(Error::Unavailable(format!(
                "the stored record of {name} is quarantined: see `muster doctor` on the server"
            ))),
            false => Ok(()),
        }
    }
}
