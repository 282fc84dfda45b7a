//! What an admin can do to nodes.

mod drain;
mod identity;
pub mod kinds;
mod reboot;
mod resume;
mod view;

use indexmap::IndexMap;
use muster_hostlist::fold;
use muster_model::{
    names::{Labels, Name, NodeName},
    resources::Role,
};
use muster_proto::v1::*;

use super::{Caller, done, texts};
use crate::{
    clock,
    error::{Error, Result},
    state::{State, events::Event},
};

pub use self::{
    drain::drain,
    reboot::reboot,
    resume::resume,
    view::{get, list},
};

const MAX_LABELS: usize = 64;
const MAX_LABEL_CHARS: usize = 128;

fn record(
    state: &mut State,
    caller: &Caller,
    action: &str,
    nodes: &[NodeName],
    what: &str,
) -> Result<Done> {
    let message = format!("{}: {what}", fold(nodes));
    state.record(Event::new(action, &message).on(nodes).by(&caller.name));
    state.plan_now();
    done(message)
}

/// A line for each text, after the nodes that share it.
fn by_text<'a>(texts: impl IntoIterator<Item = (&'a NodeName, String)>) -> Vec<String> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (name, text) in texts {
        groups.entry(text).or_default().push(name);
    }
    groups.into_iter().map(|(text, names)| format!("{}: {text}", fold(names))).collect()
}

fn clusters_of(state: &State, nodes: &[NodeName]) -> Vec<Name> {
    let seats = nodes.iter().filter_map(|name| state.membership(name));
    seats.map(|(cluster, ..)| cluster.clone()).collect()
}

/// Another request may have removed some while this one waited.
fn remaining<'a>(state: &State, nodes: &'a [NodeName]) -> impl Iterator<Item = &'a NodeName> {
    nodes.iter().filter(|name| state.inventory.contains_key(*name))
}

fn is_plain(text: &str, most: usize) -> bool {
    text.chars().count() <= most && !text.contains(char::is_control)
}

pub fn approve(state: &mut State, caller: &Caller, request: ApproveNodesRequest) -> Result<Done> {
    let nodes = state.nodes_named(&request.nodes)?;
    let (admitted, pending): (Vec<_>, Vec<_>) =
        nodes.into_iter().partition(|name| state.inventory[name].admitted);
    pending.iter().for_each(|name| state.edit_node(name, |record| record.admitted = true));
    let mut done = match pending.is_empty() {
        true => done("no node was approved".into())?,
        false => record(state, caller, "node.approved", &pending, "approved")?,
    };
    if !admitted.is_empty() {
        let hint = "was not pending; for a new board or a refused boot, use `muster boot approve`";
        done.notes.push(format!("{}: {hint}", fold(admitted)));
    }
    Ok(done)
}

pub fn accept(state: &mut State, caller: &Caller, request: AcceptNodesRequest) -> Result<Done> {
    let nodes = state.nodes_named(&request.nodes)?;
    let token = view::hardware_token(state, &nodes);
    token.check(&request.preview_token, &format!("the hardware of {}", fold(&nodes)))?;
    for name in &nodes {
        if let Some(why) = state.inventory[name].observed.incomplete() {
            return Err(Error::Conflict(format!("{name} cannot be accepted as it is: {why}")));
        }
    }
    let mut accepted = Vec::new();
    for name in &nodes {
        let drift = texts(&state.inventory[name].drift);
        if !drift.is_empty() {
            accepted.push((name, drift.join("; ")));
            state.add_history(
                name,
                vec![format!("accepted by {}: {}", caller.name, drift.join("; "))],
            );
        }
        state.accept_hardware(name);
        state.edit_node(name, |record| record.accepted_at = clock::now());
    }
    let changes = by_text(accepted);
    let message = match changes.join("; ") {
        none if none.is_empty() => "the observed hardware is accepted, with no change".to_owned(),
        changes => format!("the observed hardware is accepted ({changes})"),
    };
    record(state, caller, "node.accepted", &nodes, &message)
}

pub(super) fn check_labels(labels: &Labels) -> Result<()> {
    if labels.len() > MAX_LABELS {
        return Err(Error::Invalid(format!("give at most {MAX_LABELS} labels")));
    }
    let is_bad = |(key, value): &(&String, &String)| {
        key.is_empty() || !is_plain(key, MAX_LABEL_CHARS) || !is_plain(value, MAX_LABEL_CHARS)
    };
    let Some((key, _)) = labels.iter().find(is_bad) else { return Ok(()) };
    let rule =
        format!("give a key and a value, each one line of at most {MAX_LABEL_CHARS} characters");
    Err(Error::Invalid(format!("label {key:?}: {rule}")))
}

pub fn label(state: &mut State, caller: &Caller, request: LabelNodesRequest) -> Result<Done> {
    let nodes = state.nodes_named(&request.nodes)?;
    check_labels(&request.set)?;
    for name in &nodes {
        let old = state.node_records()[&**name].labels.keys();
        let kept =
            old.filter(|key| !request.set.contains_key(*key) && !request.unset.contains(key));
        if kept.count() + request.set.len() > MAX_LABELS {
            return Err(Error::Invalid(format!("{name} would have more than {MAX_LABELS} labels")));
        }
    }
    for name in &nodes {
        state.edit_node(name, |record| {
            record.labels.retain(|key, _| !request.unset.contains(key));
            record.labels.extend(request.set.clone());
        });
    }
    let set = request.set.iter().map(|(key, value)| format!("{key}={value}"));
    let changes: Vec<_> = set.chain(request.unset.iter().map(|key| format!("no {key}"))).collect();
    record(state, caller, "node.labelled", &nodes, &changes.join(", "))
}

pub fn remove(state: &mut State, caller: &Caller, request: RemoveNodesRequest) -> Result<Done> {
    let nodes = state.nodes_named(&request.nodes)?;
    for name in nodes.iter().filter(|_| !request.force) {
        if let Some(held) = state.plan.orphans.get(name) {
            let cluster = &held.cluster;
            return Err(Error::Conflict(format!(
                "{name} is an orphan of {cluster}, and would keep its secrets: `muster cluster \
                 release {cluster}` first, or use --force"
            )));
        }
        let Some((cluster, _, member)) = state.membership(name) else { continue };
        return Err(Error::Conflict(match member.role {
            Role::Head => format!(
                "{name} is the head of {cluster} and holds Slurm's state: replace it or delete the \
                 cluster first, or use --force"
            ),
            _ => format!(
                "{name} is in {cluster}, and would keep its secrets: take it out first with \
                 `muster cluster update {cluster} --replace {name}`, or use --force"
            ),
        }));
    }
    nodes.iter().for_each(|name| state.remove_node(name));
    state.forgive_replacement(&nodes);
    record(state, caller, "node.removed", &nodes, "removed, and the certificate is revoked")
}
