//! Which node a caller is. A node is its key. A machine that has lost that is led back to its
//! record by its TPM, or else by its hardware identifiers.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use muster_model::{
    identity::{Proof, Tpm},
    machine::{Fingerprint, Mac},
    names::NodeName,
};

use super::{State, credentials::TokenBounds, events::Event, nodes::NodeRecord, pins::Demand};
use crate::{
    clock,
    error::{Error, Result},
    wire::measured::Measured,
};

/// After a start, nodes that are only waiting to reconnect look as if they were off.
pub(super) const RECONNECT_GRACE_SECONDS: u64 = 30;
/// Nodes leave a leader that hangs only once their ping has failed.
const TAKEOVER_GRACE_SECONDS: u64 = 120;
const MAX_NODES: usize = 200_000;
const STOCK_HOSTNAMES: [&str; 5] = ["localhost", "debian", "ubuntu", "muster", "none"];

#[derive(Default)]
pub(super) struct Index {
    by_key: HashMap<String, NodeName>,
    by_mac: HashMap<String, BTreeSet<NodeName>>,
    /// Host names ignore letter case.
    by_lower_name: HashMap<String, NodeName>,
    by_tpm: HashMap<Fingerprint, NodeName>,
    declared_by_mac: HashMap<String, NodeName>,
    declared_by_tpm: HashMap<Fingerprint, NodeName>,
    declared_by_lower_name: HashMap<String, NodeName>,
    /// The hostlists of tokens that have been used, expanded.
    names_of_tokens: HashMap<String, HashSet<String>>,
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
        // Its root needs no boot to ask, and would always be the first after an approval.
        if self.inventory[&name].rooted.is_some() && proof == Proof::ApprovedBoot {
            return Ok(name);
        }
        let tpm = self.credible_tpm(&name, &applicant, proof);
        if tpm.is_some() || has_shown_tpm {
            self.note_proof(&name, tpm, proof);
        }
        Ok(name)
    }

    /// For a caller that has `credential`, and that comes as `name`.
    fn proof_of(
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

    fn admit(&mut self, applicant: Applicant, token: &str) -> Result<NodeName> {
        let macs = &applicant.measured.identifiers.macs;
        let declared = macs.iter().find_map(|mac| self.index.declared_by_mac.get(mac));
        let asked = (applicant.asked_name.as_ref()).map(|name| {
            self.index.declared_by_lower_name.get(&name.to_lowercase()).unwrap_or(name)
        });
        let wanted = declared.or(asked).or(self.owner_of_tpm(&applicant));
        let known = match wanted {
            Some(name) => self.index.by_lower_name.get(&name.to_lowercase()).cloned(),
            None => self.recognise(&applicant),
        };
        let name = known.clone().or(wanted.cloned());
        let name = name.unwrap_or_else(|| self.choose_name(&applicant.measured));
        let bounds = self.tables.tokens[token].bounds.clone();
        self.check_bounds(&bounds, &name)?;
        if known.is_some() {
            return self.take_over_by_token(name, applicant, token);
        }
        if self.inventory.len() >= MAX_NODES {
            return Err(Error::Denied(format!("there are {MAX_NODES} nodes already")));
        }
        let is_new_name = self.expected_tpm(&name).is_none();
        if let Some(owner) = self.owner_of_tpm(&applicant).filter(|_| is_new_name) {
            return Err(Error::Exists(format!(
                "this machine is {owner} by its TPM: keep that name, or `muster node remove {owner}` first"
            )));
        }
        let proof = self.proof_of(&name, &applicant, Demand::Tpm, Proof::Token)?;
        let doubt = Self::doubt_about(&applicant, proof);
        let waits = doubt.map(|why| format!(", and waits for `muster node approve`, as {why}"));
        let message = format!(
            "{name} enrolled by token {token}{}: {}",
            waits.unwrap_or_default(),
            applicant.measured.hardware.summary()
        );
        let record = NodeRecord {
            key: applicant.key,
            project: bounds.project,
            admitted: doubt.is_none(),
            enrolled: clock::now(),
            peer: Some(applicant.peer),
            ..NodeRecord::default()
        };
        self.add_node(&name, record, applicant.measured);
        self.note_proof(&name, applicant.tpm, proof);
        self.record(Event::new("node.enrolled", message).on(&[&name]));
        Ok(name)
    }

    fn check_bounds(&mut self, bounds: &TokenBounds, name: &NodeName) -> Result<()> {
        let node = self.inventory.get(name);
        let declared = self.intent.resources.machines.get(&**name);
        let labels = node.map(|node| node.labels.clone());
        let labels = labels.or(declared.map(|machine| machine.node_labels())).unwrap_or_default();
        let is_named = |list: &String| {
            let expand = || muster_hostlist::expand(list).unwrap_or_default();
            let names = self.index.names_of_tokens.entry(list.clone());
            names.or_insert_with(|| expand().into_iter().collect()).contains(&**name)
        };
        let why = if !bounds.names.iter().all(is_named) {
            "has another name; the agent's --name sets it"
        } else if bounds.labels.iter().any(|(key, value)| labels.get(key) != Some(value)) {
            "is not declared with those labels"
        } else if bounds.project.is_some() && node.is_some_and(|it| it.project != bounds.project) {
            "is a node that is not kept for that project"
        } else {
            return Ok(());
        };
        let bounds = bounds.describe().unwrap_or_default();
        Err(Error::Denied(format!("the join token is only for {bounds:.300}, and {name} {why}")))
    }

    fn take_over_by_token(
        &mut self,
        name: NodeName,
        applicant: Applicant,
        token: &str,
    ) -> Result<NodeName> {
        let proof = self.check_takeover(&name, &applicant)?;
        let tpm = self.credible_tpm(&name, &applicant, proof);
        self.edit_node(&name, |record| (record.key, record.booted) = (applicant.key, None));
        self.note_proof(&name, tpm, proof);
        self.observe(&name, applicant.measured);
        let message = format!("{name} enrolled again with a new key, by token {token}");
        self.record(Event::new("node.reenrolled", message).on(&[&name]));
        Ok(name)
    }

    /// The record of this very machine. A twin that is connected from elsewhere is another one.
    fn recognise(&self, applicant: &Applicant) -> Option<NodeName> {
        // A MAC that many records share is a stock one.
        const MOST_SHARING: usize = 8;
        let own = &applicant.measured.identifiers;
        let sharing = own.macs.iter().filter_map(|mac| self.index.by_mac.get(mac));
        let is_it = |name: &&NodeName| {
            let record = &self.tables.nodes[&***name];
            record.identifiers.is_same_machine(own)
                && (record.peer == Some(applicant.peer) || !self.sessions.contains_key(name))
        };
        sharing.filter(|names| names.len() <= MOST_SHARING).flatten().find(is_it).cloned()
    }

    fn check_takeover(&mut self, name: &NodeName, applicant: &Applicant) -> Result<Proof> {
        let advice = format!("use another --name, or `muster node remove {name}` first");
        let identifiers = &self.tables.nodes[&**name].identifiers;
        if !identifiers.has_anything_of(&applicant.measured.identifiers)
            && self.owner_of_tpm(applicant) != Some(name)
        {
            return Err(Error::Exists(format!("another machine is called {name}: {advice}")));
        }
        let proof = self.proof_of(name, applicant, Demand::Tpm, Proof::Token)?;
        let record = &self.tables.nodes[&**name];
        let addresses = [record.peer, self.inventory[name].address];
        if proof != Proof::Tpm && !addresses.contains(&Some(applicant.peer)) {
            let peer = applicant.peer;
            return Err(Error::Exists(format!("{name} is known, but not at {peer}: {advice}")));
        }
        if self.sessions.contains_key(name) {
            let why =
                format!("{name} is connected with another key, and is not displaced: {advice}");
            return Err(Error::Unavailable(why));
        }
        if self.is_in_reconnect_grace() && record.enrolled < self.started {
            let why = format!("the control plane has just started, and {name} may yet reconnect");
            return Err(Error::Unavailable(why));
        }
        Ok(proof)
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
