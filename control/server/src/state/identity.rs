//! Which node a caller is. A node is its key. A machine that has lost that is led back to its
//! record by its TPM, or else by its hardware identifiers.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use muster_model::{
    identity::{Proof, Tpm},
    machine::{Fingerprint, Mac},
    names::NodeName,
};

use super::{State, nodes::NodeRecord, pins::Demand};
use crate::{
    clock,
    error::{Error, Result},
    wire::measured::Measured,
};

/// After a start, nodes that are only waiting to reconnect look as if they were off.
pub(super) const RECONNECT_GRACE_SECONDS: u64 = 30;
/// Nodes leave a leader that hangs only once their ping has failed.
const TAKEOVER_GRACE_SECONDS: u64 = 120;
const STOCK_HOSTNAMES: [&str; 5] = ["localhost", "debian", "ubuntu", "muster", "none"];

#[derive(Default)]
pub(super) struct Index {
    by_key: HashMap<String, NodeName>,
    pub by_mac: HashMap<String, BTreeSet<NodeName>>,
    /// Host names ignore letter case.
    by_lower_name: HashMap<String, NodeName>,
    by_tpm: HashMap<Fingerprint, NodeName>,
    pub declared_by_mac: HashMap<String, NodeName>,
    declared_by_tpm: HashMap<Fingerprint, NodeName>,
    declared_by_lower_name: HashMap<String, NodeName>,
    /// The last number tried for each kind of machine.
    numbers: HashMap<String, u32>,
}

impl Index {
    pub fn add(&mut self, name: &NodeName, record: &NodeRecord) {
        self.by_key.insert(record.key.clone(), name.clone());
        self.by_lower_name.insert(name.to_lowercase(), name.clone());
        self.by_tpm.extend(record.pin.iter().map(|pin| (pin.tpm.key.clone(), name.clone())));
        for mac in &record.identifiers.macs {
            self.by_mac.entry(mac.clone()).or_default().insert(name.clone());
        }
    }

    pub fn remove(&mut self, name: &NodeName, record: &NodeRecord) {
        self.by_key.remove(&record.key);
        self.by_lower_name.remove(&name.to_lowercase());
        record.pin.as_ref().map(|pin| self.by_tpm.remove(&pin.tpm.key));
        for mac in &record.identifiers.macs {
            self.by_mac.get_mut(mac).map(|names| names.remove(name));
        }
    }

    pub fn node_called(&self, name: &NodeName) -> Option<&NodeName> {
        self.by_lower_name.get(&name.to_lowercase())
    }

    /// In the letter case of its declaration, if it has one.
    pub fn as_declared<'a>(&'a self, name: &'a NodeName) -> &'a NodeName {
        self.declared_by_lower_name.get(&name.to_lowercase()).unwrap_or(name)
    }

    /// The machine that it is declared for, and the node that it is pinned for.
    pub fn holders_of_tpm(&self, key: &Fingerprint) -> impl Iterator<Item = &NodeName> + use<'_> {
        self.declared_by_tpm.get(key).into_iter().chain(self.by_tpm.get(key))
    }
}

/// A machine that asks to be let in.
pub struct Applicant {
    pub key: String,
    pub asked_name: Option<NodeName>,
    pub measured: Measured,
    pub peer: IpAddr,
    /// It has vouched for `key`.
    pub tpm: Option<Tpm>,
    /// The site has named makers' CAs, and none has certified a TPM of this machine.
    pub lacks_makers_certificate: bool,
}

impl State {
    pub fn node_with_key(&self, key: &str) -> Option<&NodeName> {
        self.index.by_key.get(key)
    }

    pub fn nodes_with_mac(&self, mac: Mac) -> impl Iterator<Item = &NodeName> {
        self.index.by_mac.get(&mac.to_string()).into_iter().flatten()
    }

    pub fn machine_with_mac(&self, mac: Mac) -> Option<&NodeName> {
        self.index.declared_by_mac.get(&mac.to_string())
    }

    pub(super) fn take_declarations(&mut self) {
        let machines = self.intent.resources.machines.values();
        self.index.declared_by_tpm = (machines.clone())
            .filter_map(|machine| Some((machine.tpm_key.clone()?, machine.name.clone())))
            .collect();
        self.index.declared_by_lower_name = (machines.clone())
            .map(|machine| (machine.name.to_lowercase(), machine.name.clone()))
            .collect();
        self.index.declared_by_mac = machines
            .flat_map(|machine| {
                machine.macs.iter().map(|mac| (mac.to_string(), machine.name.clone()))
            })
            .collect();
        for name in Vec::from_iter(self.inventory.keys().cloned()) {
            self.refresh(&name);
        }
    }

    pub fn is_in_reconnect_grace(&self) -> bool {
        clock::now() < self.started.plus_seconds(self.reconnect_grace_seconds)
    }

    pub fn expect_nodes_from_a_hung_leader(&mut self) {
        self.reconnect_grace_seconds = TAKEOVER_GRACE_SECONDS;
        self.expect_nodes();
    }

    pub(super) fn expect_nodes(&mut self) {
        for node in self.inventory.values_mut().filter(|node| node.progress.is_none()) {
            node.may_reconnect_until = self.started.plus_seconds(self.reconnect_grace_seconds);
        }
    }

    /// A key that is already enrolled needs no token.
    pub fn enroll(&mut self, token: &str, applicant: Applicant) -> Result<NodeName> {
        if let Some(name) = self.node_with_key(&applicant.key).cloned() {
            return self.renew(name, applicant);
        }
        self.check_not_quarantined(&applicant)?;
        if token.is_empty() {
            let why = "this key is not enrolled, or its node was removed: give a join token";
            return Err(Error::Unauthenticated(why.to_owned()));
        }
        if self.is_ticket(token) {
            return self.enroll_by_ticket(token, applicant);
        }
        let token = self.check_token(token)?;
        let name = self.admit(applicant, &token)?;
        self.spend_approval(&name);
        self.tables.tokens.edit(&token).expect("just checked").used += 1;
        Ok(name)
    }

    /// This is also how a node of an earlier release gets its TPM pinned, while it runs.
    fn renew(&mut self, name: NodeName, applicant: Applicant) -> Result<NodeName> {
        let has_shown_tpm = self.tables.nodes[&*name].proof == Some(Proof::Tpm);
        let demand = if has_shown_tpm { Demand::Tpm } else { Demand::NoOtherTpm };
        // Its agent keeps asking, so an approval is all that it takes.
        let proof = (self.proof_of(&name, &applicant, demand, Proof::NodeKey))
            .map_err(|why| Error::Unavailable(why.to_string()))?;
        let record = &self.tables.nodes[&*name];
        let is_approved = proof == Proof::ApprovedBoot;
        let has_changed = has_shown_tpm || (record.pin.is_some() && applicant.tpm.is_some());
        if is_approved && record.rooted.is_some() {
            // Its root needs no boot to ask, and would be the first after an approval. So it gets
            // no pin. Only a system on a disk has no other way to be rid of a former board's.
            if has_changed && record.booted.is_none() {
                self.note_proof(&name, None, proof);
            }
            return Ok(name);
        }
        let tpm = self.credible_tpm(&name, &applicant, proof);
        if tpm.is_some() || (is_approved && has_changed) {
            self.note_proof(&name, tpm, proof);
            if is_approved {
                self.spend_approval(&name);
            }
        }
        Ok(name)
    }

    /// For a caller that has `credential`, and that comes as `name`.
    pub(super) fn proof_of(
        &mut self,
        name: &NodeName,
        applicant: &Applicant,
        demand: Demand,
        credential: Proof,
    ) -> Result<Proof> {
        Ok(match self.check_tpm(name, applicant, demand)? {
            true => Proof::Tpm,
            false if self.is_boot_approved(name) => Proof::ApprovedBoot,
            false => credential,
        })
    }

    /// Its host name if that is a real and free one, else `<kind>-NNNN`.
    pub fn choose_name(&mut self, measured: &Measured) -> NodeName {
        let Index { by_lower_name, numbers, .. } = &mut self.index;
        let is_free = |name: &NodeName| {
            !by_lower_name.contains_key(&name.to_lowercase())
                && !self.intent.resources.machines.contains_key(&**name)
                && !self.tables.nodes.is_quarantined(name)
        };
        let host = measured.hostname.split('.').next().unwrap_or_default();
        let own = host.parse().ok().filter(|_| !STOCK_HOSTNAMES.contains(&host));
        own.filter(is_free).unwrap_or_else(|| {
            let kind: String =
                measured.hardware.kind().replace('.', "-").chars().take(40).collect();
            let number = numbers.entry(kind.clone()).or_default();
            let mut names = std::iter::repeat_with(|| {
                *number += 1;
                format!("{kind}-{number:04}").parse().expect("a kind is a valid start of a name")
            });
            names.find(is_free).expect("numbers do not run out")
        })
    }
}
