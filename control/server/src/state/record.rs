//! Which stored type each table's values have, and since which format.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use muster_model::{
    intent::{NfsFolder, Revision},
    inventory::Held,
    repair::ServiceRecord,
    resources::{Profile, Resource, Users},
    telemetry::GpuDay,
    usage::Allocation,
};
use muster_plan::{ClusterPlan, Release, Repair, TestRun};
use schemars::{Schema, SchemaGenerator, json_schema};

use super::{
    events::Event,
    journal::{ClusterNote, NodeNotes},
    nodes::NodeRecord,
};
use crate::{
    ca::StoredCa,
    store::records::{
        Stored,
        credentials::{ApiKey, ClusterSecrets, JoinToken, Secret},
        event, facts, intent, json,
        lists::{self, Lists},
        node, plan, repair, usage,
    },
    wire::{
        identifiers::Identifiers,
        packed_facts::{AcceptedFacts, PackedFacts},
    },
};

pub trait Record: Clone {
    fn encode(&self, lists: &mut Lists) -> Result<Vec<u8>>;
    fn decode(bytes: &[u8], lists: &mut Lists) -> Result<Self>;
    fn schema(generator: &mut SchemaGenerator) -> Schema;
}

macro_rules! records {
    ($($live:ty => $stored:ty, since $format:literal;)*) => {$(
        impl Record for $live {
            fn encode(&self, lists: &mut Lists) -> Result<Vec<u8>> {
                json::encode($format, &<$stored>::store(self, lists))
            }

            fn decode(bytes: &[u8], lists: &mut Lists) -> Result<Self> {
                json::decode::<$stored>($format, bytes)?.load(lists)
            }

            fn schema(generator: &mut SchemaGenerator) -> Schema {
                json_schema!({ "format": $format, "allOf": [generator.subschema_for::<$stored>()] })
            }
        }
    )*};
}

records! {
    () => (), since 1;
    u64 => u64, since 1;
    u32 => u32, since 2;
    String => String, since 1;
    StoredCa => StoredCa, since 1;
    JoinToken => JoinToken, since 1;
    ApiKey => ApiKey, since 1;
    Secret => Secret, since 1;
    ClusterSecrets => ClusterSecrets, since 1;
    Event => event::Event, since 1;
    Vec<Arc<Profile>> => Vec<Arc<Profile>>, since 1;
    BTreeSet<u32> => BTreeSet<u32>, since 2;
    Resource => intent::Resource, since 2;
    intent::Deployment => intent::Deployment, since 2;
    Revision => intent::Revision, since 2;
    Users => lists::Users, since 2;
    Allocation => usage::Allocation, since 2;
    GpuDay => usage::GpuDay, since 2;
    NfsFolder => intent::NfsFolder, since 2;
    ClusterPlan => plan::ClusterPlan, since 2;
    Release => plan::Release, since 2;
    Repair => repair::Repair, since 2;
    TestRun => repair::TestRun, since 2;
    Arc<ServiceRecord> => Box<repair::ServiceRecord>, since 2;
    Held => plan::Held, since 2;
    NodeRecord => node::Node, since 2;
    NodeNotes => NodeNotes, since 2;
    ClusterNote => ClusterNote, since 2;
}

/// Protobuf, whose fields are only ever added.
impl Record for PackedFacts {
    fn encode(&self, _: &mut Lists) -> Result<Vec<u8>> {
        Ok(facts::encode(&self.to_wire()))
    }

    fn decode(bytes: &[u8], _: &mut Lists) -> Result<Self> {
        Ok(Self::from_wire(facts::decode(bytes)?)?)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "contentMediaType": "muster.v1.PackedFacts" })
    }
}

impl Record for AcceptedFacts {
    fn encode(&self, lists: &mut Lists) -> Result<Vec<u8>> {
        match self {
            Self::AsObserved => Ok(facts::AS_OBSERVED.to_vec()),
            Self::Other(facts) => facts.encode(lists),
        }
    }

    fn decode(bytes: &[u8], lists: &mut Lists) -> Result<Self> {
        match bytes {
            facts::AS_OBSERVED => Ok(Self::AsObserved),
            _ => PackedFacts::decode(bytes, lists).map(Self::Other),
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "const": facts::AS_OBSERVED }, PackedFacts::schema(generator)] })
    }
}

impl Stored for event::Event {
    type Live = Event;

    fn store(event: &Event, _: &mut Lists) -> Self {
        let Event { number, at, by, action, message, cluster, project, nodes, alert } =
            event.clone();
        Self { number, at, by, action, message, cluster, project, nodes, alert }
    }

    fn load(self, _: &mut Lists) -> Result<Event> {
        let Self { number, at, by, action, message, cluster, project, nodes, alert } = self;
        Ok(Event { number, at, by, action, message, cluster, project, nodes, alert })
    }
}

impl Stored for node::Node {
    type Live = NodeRecord;

    fn store(record: &NodeRecord, lists: &mut Lists) -> Self {
        let NodeRecord {
            key,
            proof,
            pin,
            project,
            admitted,
            enrolled,
            peer,
            address,
            agent_version,
            sets_data_aside,
            boot_id,
            faults_cleared_at,
            accepted_at,
            labels,
            ssh_host_keys,
            history,
            identifiers: Identifiers { macs, uuid, serial, board_serial },
            host,
            booted,
            conditions,
            drained_by_admin,
            drained_by: by,
            drained_at: since,
            reboot,
            rooted,
        } = record.clone();
        Self {
            key,
            proof: Stored::store(&proof, lists),
            pin: Stored::store(&pin, lists),
            project,
            admitted,
            enrolled,
            peer,
            address,
            agent_version,
            sets_data_aside,
            boot_id,
            faults_cleared_at,
            accepted_at,
            labels,
            ssh_host_keys,
            history,
            identifiers: node::Identifiers { macs, uuid, serial, board_serial },
            host: Stored::store(&host, lists),
            booted: Stored::store(&booted, lists),
            reboot: Stored::store(&reboot, lists),
            rooted: Stored::store(&rooted, lists),
            conditions: Stored::store(&conditions, lists),
            drain: drained_by_admin.map(|reason| node::AdminDrain { reason, by, since }),
        }
    }

    fn load(self, lists: &mut Lists) -> Result<NodeRecord> {
        let node::Identifiers { macs, uuid, serial, board_serial } = self.identifiers;
        Ok(NodeRecord {
            key: self.key,
            proof: self.proof.load(lists)?,
            pin: self.pin.load(lists)?,
            project: self.project,
            admitted: self.admitted,
            enrolled: self.enrolled,
            peer: self.peer,
            address: self.address,
            agent_version: self.agent_version,
            sets_data_aside: self.sets_data_aside,
            boot_id: self.boot_id,
            faults_cleared_at: self.faults_cleared_at,
            accepted_at: self.accepted_at,
            labels: self.labels,
            ssh_host_keys: self.ssh_host_keys,
            history: self.history,
            identifiers: Identifiers { macs, uuid, serial, board_serial },
            host: self.host.load(lists)?,
            booted: self.booted.load(lists)?,
            reboot: self.reboot.load(lists)?,
            rooted: self.rooted.load(lists)?,
            conditions: self.conditions.load(lists)?,
            drained_by: self.drain.as_ref().and_then(|drain| drain.by.clone()),
            drained_at: self.drain.as_ref().and_then(|drain| drain.since),
            drained_by_admin: self.drain.map(|drain| drain.reason),
        })
    }
}
