//! What a join token lets in: a new node, or a machine that has lost its key.

use muster_model::{identity::Proof, names::NodeName};

use super::{
    State, credentials::TokenBounds, events::Event, identity::Applicant, nodes::NodeRecord,
    pins::Demand,
};
use crate::{
    clock,
    error::{Error, Result},
};

const MAX_NODES: usize = 200_000;

impl State {
    pub(super) fn admit(&mut self, applicant: Applicant, token: &str) -> Result<NodeName> {
        let macs = &applicant.measured.identifiers.macs;
        let declared = macs.iter().find_map(|mac| self.index.declared_by_mac.get(mac));
        let asked = applicant.asked_name.as_ref().map(|name| self.index.as_declared(name));
        let wanted = declared.or(asked).or(self.owner_of_tpm(&applicant));
        let known = match wanted {
            Some(name) => self.index.node_called(name).cloned(),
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
        self.set_proof(&name, applicant.tpm, proof);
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
            let names = self.names_of_tokens.entry(list.clone());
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
}
