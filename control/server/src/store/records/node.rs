//! A node's identity, and what it last reported. `state::record` converts the node itself.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::Result;
use muster_model::{
    boot::{self, ImageRef},
    conditions, identity, inventory,
    machine::{Fingerprint, Mac},
    names::{Labels, Name, NodeName, PlainPath, UserName},
    units::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Stored, lists::Lists, stored, stored_enum};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub key: String,
    pub proof: Option<Proof>,
    pub pin: Option<Pin>,
    pub project: Option<Name>,
    pub admitted: bool,
    pub enrolled: Timestamp,
    pub identifiers: Identifiers,
    pub peer: Option<IpAddr>,
    pub address: Option<IpAddr>,
    pub host: Option<Box<Host>>,
    pub agent_version: String,
    pub sets_data_aside: bool,
    pub boot_id: String,
    pub booted: Option<Booted>,
    pub conditions: Vec<Condition>,
    pub drain: Option<AdminDrain>,
    pub reboot: Option<RebootRequest>,
    pub rooted: Option<Rooted>,
    pub faults_cleared_at: Timestamp,
    pub accepted_at: Timestamp,
    pub labels: Labels,
    pub ssh_host_keys: Vec<String>,
    pub history: Vec<(Timestamp, String)>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Identifiers {
    pub macs: BTreeSet<String>,
    pub uuid: String,
    pub serial: String,
    pub board_serial: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AdminDrain {
    pub reason: String,
    pub by: Option<String>,
    /// Format 1 kept no time.
    pub since: Option<Timestamp>,
}

stored! {
    struct Host for inventory::Host {
        managed: bool,
        systemd: bool,
        user: UserName,
        hostname: NodeName,
        paths: HostPaths,
    }

    struct HostPaths for inventory::HostPaths {
        config_dir: PlainPath,
        state_dir: PlainPath,
        run_dir: PlainPath,
        log_dir: PlainPath,
        munge_socket: PlainPath,
        spank_plugin: Option<PlainPath>,
    }

    struct RebootRequest for inventory::RebootRequest {
        boot_id: String,
        at_once: u32,
        by: String,
        at: Timestamp,
        was_faulty: bool,
    }

    struct Rooted for inventory::Rooted {
        project: Option<Name>,
        cluster: Name,
        cluster_id: String,
        is_member: bool,
        cycled_at: Option<Timestamp>,
        disks: BTreeSet<String>,
    }

    struct Pin for identity::Pin {
        tpm: Tpm,
        at: Timestamp,
        by: Proof,
    }

    struct Tpm for identity::Tpm {
        key: Fingerprint,
        maker: Option<String>,
    }

    struct Booted for boot::Booted {
        mac: Mac,
        image: ImageRef,
        at: Timestamp,
    }

    struct Condition for conditions::Condition {
        severity: Severity,
        check: Check,
        message: String,
        reboot_mends: bool,
        gpu: Option<String>,
        xid: Option<Xid>,
    }

    struct Xid for conditions::Xid {
        code: u32,
        at: Timestamp,
    }
}

stored_enum! {
    enum Proof for identity::Proof {
        Tpm,
        OrderedBoot,
        ApprovedBoot,
        Identifiers,
        Token,
        NodeKey,
    }
}

stored_enum! {
    enum Severity for conditions::Severity {
        Warning,
        NotReady,
        Fault,
    }
}

/// By name, as agents report it, so that a new check needs no new format.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Check(String);

impl Stored for Check {
    type Live = conditions::Check;

    fn store(check: &Self::Live, _: &mut Lists) -> Self {
        Self(check.to_string())
    }

    fn load(self, _: &mut Lists) -> Result<Self::Live> {
        Ok(self.0.parse().unwrap_or(conditions::Check::Other))
    }
}
