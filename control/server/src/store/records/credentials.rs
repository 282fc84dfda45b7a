//! Tokens, keys and secrets. The state holds them as they are stored.

use muster_model::{
    names::{Labels, Name},
    units::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Stored, lists::Lists, stored_as_is};
use crate::{ca::StoredCa, vault::Sealed};

stored_as_is!(StoredCa, JoinToken, ApiKey, Secret, ClusterSecrets);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct JoinToken {
    pub hash: String,
    pub expires: Timestamp,
    pub uses: Option<u32>,
    pub used: u32,
    pub revoked: bool,
    pub created_by: String,
    #[serde(default)]
    pub bounds: TokenBounds,
}

/// Which nodes a join token may admit or take over.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct TokenBounds {
    /// A hostlist.
    pub names: Option<String>,
    pub labels: Labels,
    pub project: Option<Name>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ApiKey {
    pub hash: String,
    pub name: String,
    pub scope: Scope,
    pub created: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

/// What a key opens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Admin,
    Operator,
    Viewer,
    Project(Name),
    Cluster(Name),
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    pub value: Sealed,
    pub changed: Timestamp,
    /// It was given as this cluster's input, and goes with it.
    pub cluster: Option<Name>,
    /// The values that a cluster's files still have, by when each was set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<(Timestamp, Sealed)>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSecrets {
    pub munge_key: Sealed,
    pub private_key: Sealed,
    pub public_key: String,
    pub password: Sealed,
    pub password_hash: Sealed,
    pub api_key: Sealed,
}
