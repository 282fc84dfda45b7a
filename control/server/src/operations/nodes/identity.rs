//! How a node proved itself, for people and programs.

use muster_model::{
    identity::{Pin, Proof},
    names::NodeName,
};
use muster_proto::v1::NodeIdentity;

use super::kinds::OnWire;
use crate::{
    clock::rfc3339,
    state::{State, pins::UNCERTIFIED},
};

pub(super) fn describe(state: &State, name: &NodeName) -> NodeIdentity {
    let record = &state.node_records()[&**name];
    let pin = record.pin.as_ref();
    let mut summary = match (record.proof, pin) {
        (Some(Proof::Tpm), Some(pin)) => format!("its TPM, {}", origin(pin)),
        (Some(Proof::Tpm), None) => "a TPM that is now another node's".to_owned(),
        (Some(proof), Some(_)) => format!("{proof}; its image is too old to show its TPM"),
        (Some(proof), None) => format!("{proof}; no TPM is pinned"),
        (None, _) => "the key that it had before Muster recorded proofs".to_owned(),
    };
    if state.declared_tpm(name).is_some_and(|key| pin.is_none_or(|pin| pin.tpm.key != *key)) {
        summary += "; its next enrolment must show another, the declared `tpm_key`";
    }
    if state.knows_tpm_makers && !record.admitted && pin.is_none_or(|pin| pin.tpm.maker.is_none()) {
        summary += &format!("; {UNCERTIFIED}");
    }
    if let Some(until) = state.boot_approved_until(name) {
        summary += &format!("; its next boot is approved until {}", rfc3339(until));
    }
    NodeIdentity {
        proof: record.proof.unwrap_or(Proof::NodeKey).on_wire(),
        summary,
        tpm_key: pin.map(|pin| pin.tpm.key.to_string()),
        tpm_maker: pin.and_then(|pin| pin.tpm.maker.clone()),
        pinned: pin.map(|pin| rfc3339(pin.at)),
        project: record.project.as_ref().map(ToString::to_string),
    }
}

fn origin(pin: &Pin) -> String {
    let certified = pin.tpm.maker.as_ref().map(|maker| format!(", certified by {maker}"));
    let certified = certified.unwrap_or_default();
    match pin.by {
        Proof::Tpm => format!("as declared{certified}"),
        by => format!("whose first proof was {by}{certified}"),
    }
}
