//! What an admin declares about a machine before it has ever booted.

mod bmc;
mod console;
mod mac;
mod rails;
mod set_aside;
mod storage;
pub(crate) mod subnet;
mod tenant;

use std::{collections::BTreeMap, net::Ipv4Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{Labels, NodeName};

pub use bmc::{Bmc, BmcAddress, BootMode, Fingerprint, Protocol};
pub use console::ConsolePort;
pub use mac::Mac;
pub use rails::{Rail, RailOptions, Rails};
pub use set_aside::SetAside;
pub use storage::{Content, Disk, DiskMatch, NfsExport, Storage};
pub use tenant::{Bond, BondMode, InterfaceName, Tenant};

/// A machine as its vendor's sheet describes it. Its hardware is measured, never declared.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub name: NodeName,
    /// The machine is recognised by any of these, whichever it boots from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub macs: Vec<Mac>,
    /// A fixed address on the provisioning network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
    /// What a SKU's `match.labels` looks at.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<Bmc>,
    /// The serial port that its BMC shows, for a network boot's kernel. Without it, ttyS0,115200.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console: Option<ConsolePort>,
    /// The SHA-256 of its TPM's endorsement key. Without it, the first one that it shows is pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm_key: Option<Fingerprint>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}: {advice}")]
pub struct InvalidValue {
    text: String,
    what: &'static str,
    advice: &'static str,
}

impl InvalidValue {
    fn new(text: &str, what: &'static str, advice: &'static str) -> Self {
        Self { text: text.chars().take(100).collect(), what, advice }
    }
}

/// Two machines claim something that only one can have.
#[derive(Debug, PartialEq, Eq)]
pub struct Clash {
    /// Positions in the order given.
    pub first: usize,
    pub second: usize,
    /// Such as `the MAC 52:54:00:00:00:01`.
    pub claim: String,
}

impl Machine {
    /// What its node is labelled with: its labels, and its rack as `rack`.
    pub fn node_labels(&self) -> Labels {
        let rack = self.rack.clone().map(|rack| ("rack".to_owned(), rack));
        self.labels.clone().into_iter().chain(rack).collect()
    }

    fn exclusive_claims(&self) -> impl Iterator<Item = String> {
        let bmc = self.bmc.as_ref().map(|bmc| match &bmc.system {
            Some(system) => format!("the BMC {} (system {system})", bmc.address),
            None => format!("the BMC {}", bmc.address),
        });
        // Host names ignore letter case.
        [format!("the name {}", self.name.to_lowercase())]
            .into_iter()
            .chain(self.macs.iter().map(|mac| format!("the MAC {mac}")))
            .chain(self.address.map(|address| format!("the address {address}")))
            .chain(self.tpm_key.iter().map(|key| format!("the TPM {key}")))
            .chain(bmc)
    }
}

/// Every name, MAC, address, TPM and BMC that more than one of `machines` claims.
pub fn clashes<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> Vec<Clash> {
    let mut owners = BTreeMap::new();
    let mut found = Vec::new();
    for (second, machine) in machines.into_iter().enumerate() {
        for claim in machine.exclusive_claims() {
            let first = *owners.entry(claim.clone()).or_insert(second);
            if first != second {
                found.push(Clash { first, second, claim });
            }
        }
    }
    found
}

/// Makes a type with `FromStr` and `Display` a string in YAML, JSON and the schema.
macro_rules! written_as_text {
    ($type:ident, $example:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "examples": [$example] })
            }
        }
    };
}
pub(crate) use written_as_text;

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(yaml: &str) -> Result<Machine, String> {
        serde_saphyr::from_str(yaml).map_err(|error| error.to_string())
    }

    #[test]
    fn a_mistyped_address_is_refused_at_its_field() {
        let error = machine("name: n1\naddress: 10.0.7.62.73\n").unwrap_err();
        assert!(error.contains("address"), "{error}");
        let bmc = "name: n1\nbmc: { address: 10.0.7.62.73, user: root, password_secret: s }\n";
        assert!(machine(bmc).unwrap_err().contains("is not a BMC address"));
    }

    #[test]
    fn a_password_cannot_be_written_in_place() {
        let yaml = "name: n1\nbmc: { address: 10.0.0.1, user: root, password: calvin }\n";
        assert!(machine(yaml).unwrap_err().contains("password_secret"));
    }

    #[test]
    fn machines_may_share_a_bmc_only_as_different_systems() {
        let sled = |name: &str, system: &str| {
            let bmc = format!("address: 10.0.0.1, user: u, password_secret: s, system: {system}");
            machine(&format!("{{ name: {name}, bmc: {{ {bmc} }} }}")).unwrap()
        };
        assert_eq!(clashes(&[sled("a", "one"), sled("b", "two")]), []);
        let found = clashes(&[sled("a", "one"), sled("b", "one")]);
        assert_eq!(found[0].claim, "the BMC 10.0.0.1 (system one)");
    }
}
