//! A machine with a TPM is its endorsement key: which key each node must show, and who may change it.

use muster_model::{
    identity::{Pin, Proof, Tpm},
    machine::Fingerprint,
    names::NodeName,
};

use super::{State, events::Event, identity::Applicant};
use crate::{
    clock,
    error::{Error, Result},
};

pub(super) const IMPOSTOR: &str = "boot.impostor";

/// Whether a machine that has a pinned TPM may come without it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    Tpm,
    /// Its agent may be too old to show one.
    NoOtherTpm,
}

pub const UNCERTIFIED: &str = "it has no TPM that a CA of --tpm-ca has certified";

impl State {
    pub fn declared_tpm(&self, name: &NodeName) -> Option<&Fingerprint> {
        self.intent.resources.machines.get(&**name)?.tpm_key.as_ref()
    }

    pub fn expected_tpm(&self, name: &NodeName) -> Option<&Fingerprint> {
        let pinned = || Some(&self.tables.nodes.get(&**name)?.pin.as_ref()?.tpm.key);
        self.declared_tpm(name).or_else(pinned)
    }

    /// The node or declared machine that this caller is by its TPM.
    pub(super) fn owner_of_tpm(&self, applicant: &Applicant) -> Option<&NodeName> {
        let key = &applicant.tpm.as_ref()?.key;
        self.index.holders_of_tpm(key).find(|name| self.expected_tpm(name) == Some(key))
    }

    /// Whether its TPM proves the caller to be `name`. It is refused, with an alert, if its TPM or
    /// the lack of one shows that it is not.
    pub(super) fn check_tpm(
        &mut self,
        name: &NodeName,
        applicant: &Applicant,
        demand: Demand,
    ) -> Result<bool> {
        let owner = self.owner_of_tpm(applicant);
        if owner == Some(name) {
            return Ok(true);
        }
        let is_approved = self.is_boot_approved(name);
        let approve = format!("if its board was replaced, run `muster boot approve {name}`");
        let shown = match &applicant.tpm {
            Some(tpm) => format!("another TPM, {}", tpm.key),
            None => "no TPM".to_owned(),
        };
        let why = match owner {
            Some(owner) if self.declared_tpm(owner).is_some() => {
                format!("the TPM that is declared for {owner}: correct its `tpm_key`")
            }
            Some(owner) if self.sessions.contains_key(owner) => {
                format!("the TPM of {owner}, which is connected")
            }
            Some(owner) if !is_approved => format!("the TPM of {owner}: {approve}"),
            _ if self.expected_tpm(name).is_none() => return Ok(false),
            _ if applicant.tpm.is_none() && demand == Demand::NoOtherTpm => return Ok(false),
            _ if self.declared_tpm(name).is_some() => {
                format!("{shown}: if its board was replaced, change its declared `tpm_key`")
            }
            _ if is_approved => return Ok(false),
            _ => format!("{shown}: {approve}"),
        };
        let why = format!("a machine at {} came as {name} with {why}", applicant.peer);
        self.alert_of_impostor(name, &why);
        Err(Error::Denied(why))
    }

    pub(super) fn alert_of_impostor(&mut self, name: &NodeName, what: &str) {
        if self.tickets.is_time_to_tell(IMPOSTOR, name, clock::now()) {
            let message = format!("refused: {what}");
            self.alert_if_first(Event::new(IMPOSTOR, message).on(&[name]));
        }
    }

    /// The TPM that a known node shows, unless it may be of a caller's own making, who would then
    /// be that node for good.
    pub(super) fn credible_tpm(
        &self,
        name: &NodeName,
        applicant: &Applicant,
        by: Proof,
    ) -> Option<Tpm> {
        let is_doubtful = match (by, self.tables.nodes.get(&**name)) {
            (Proof::Tpm | Proof::ApprovedBoot, _) | (_, None) => false,
            (_, Some(record)) => record.rooted.is_some() || applicant.lacks_makers_certificate,
        };
        applicant.tpm.clone().filter(|_| !is_doubtful)
    }

    /// Like [`Self::set_proof`], for a known node, whose change of TPM is an event.
    pub(super) fn note_proof(&mut self, name: &NodeName, tpm: Option<Tpm>, by: Proof) {
        let key = |state: &Self| Some(state.tables.nodes[&**name].pin.as_ref()?.tpm.key.clone());
        let old = key(self);
        self.set_proof(name, tpm, by);
        let new = key(self);
        if new != old {
            let new = new.map_or("no TPM".to_owned(), |key| format!("the TPM {key}"));
            let message = format!("{name} now has {new}; its proof was {by}");
            let alert = old.is_some() && self.tables.nodes[&**name].rooted.is_some();
            self.record(Event { alert, ..Event::new("node.tpm_changed", message).on(&[name]) });
        }
    }

    /// Records how a node that has passed [`Self::check_tpm`] was let in, and pins its TPM.
    pub(super) fn set_proof(&mut self, name: &NodeName, tpm: Option<Tpm>, by: Proof) {
        let proof = if tpm.is_some() { Proof::Tpm } else { by };
        let old = self.tables.nodes[&**name].pin.clone();
        let pin = match (tpm, &old) {
            (Some(tpm), Some(old)) if old.tpm.key == tpm.key => Some(Pin { tpm, ..old.clone() }),
            (Some(tpm), _) => {
                self.unpin(&tpm.key);
                Some(Pin { tpm, at: clock::now(), by })
            }
            (None, _) if by == Proof::ApprovedBoot => None,
            (None, _) => old.clone(),
        };
        self.edit_node(name, |record| (record.proof, record.pin) = (Some(proof), pin));
    }

    /// The board has moved to another machine.
    fn unpin(&mut self, key: &Fingerprint) {
        for name in Vec::from_iter(self.index.holders_of_tpm(key).cloned()) {
            self.edit_node(&name, |record| {
                record.pin.take_if(|pin| pin.tpm.key == *key);
            });
        }
    }

    /// Why a new node must wait for an admin although it would be admitted.
    pub(super) fn doubt_about(applicant: &Applicant, proof: Proof) -> Option<&'static str> {
        let is_vouched_for = matches!(proof, Proof::Tpm | Proof::ApprovedBoot);
        (applicant.lacks_makers_certificate && !is_vouched_for).then_some(UNCERTIFIED)
    }
}
