//! Nodes as an admin sees them.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    conditions::Severity,
    hardware::Hardware,
    names::NodeName,
    resources::suggestion,
    status::{self, NodeHealth, NodeState},
};
use muster_proto::v1::*;
use strum::VariantArray;

use super::kinds::OnWire;
use crate::{
    clock::rfc3339,
    error::{Error, Result},
    operations::{Caller, preview_token::PreviewToken, texts},
    state::State,
};

/// A misspelt filter must not look like an empty fleet.
fn check_filter<'a>(
    what: &str,
    word: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<()> {
    match word.is_empty() || known.clone().any(|it| it.eq_ignore_ascii_case(word)) {
        true => Ok(()),
        false => {
            Err(Error::NotFound(format!("there is no {what} {word:?}{}", suggestion(word, known))))
        }
    }
}

/// `None` for a filter that is not set.
fn variant<T: VariantArray + ToString + Copy>(what: &str, word: &str) -> Result<Option<T>> {
    let names = texts(T::VARIANTS.iter().copied());
    check_filter(what, word, names.iter().map(String::as_str))?;
    Ok(names.iter().position(|name| name.eq_ignore_ascii_case(word)).map(|at| T::VARIANTS[at]))
}

pub fn list(state: &State, _: &Caller, filter: ListNodesRequest) -> Result<NodeList> {
    let health = variant::<NodeHealth>("health", &filter.health)?;
    let node_state = variant::<NodeState>("state", &filter.state)?;
    check_filter("SKU", &filter.sku, state.intent.resources.skus.keys().map(String::as_str))?;
    let orphaned = state.plan.orphans.values().map(|held| &held.cluster);
    let clusters = state.intent.deployments.keys().chain(orphaned);
    check_filter("cluster", &filter.cluster, clusters.map(|name| &**name))?;
    let names = state.nodes_listed(&filter.nodes)?;
    fn among<'a>(word: &str, texts: impl IntoIterator<Item = &'a String>) -> bool {
        word.is_empty() || texts.into_iter().any(|text| text.eq_ignore_ascii_case(word))
    }
    let statuses = state.statuses_of(&names).filter(|(_, status)| {
        health.is_none_or(|health| health == status.health())
            && node_state.is_none_or(|wanted| wanted == status.state)
    });
    let mut words = None;
    let nodes = statuses.map(|(name, status)| view(state, name, &status, &mut words));
    let nodes = nodes.filter(|node| {
        filter.features.iter().all(|feature| among(feature, &node.features))
            && among(&filter.gpu, node.gpus.keys())
            && among(&filter.sku, &node.skus)
            && among(&filter.cluster, &node.cluster)
    });
    Ok(NodeList { nodes: nodes.collect() })
}

pub fn get(state: &State, _: &Caller, request: GetNodesRequest) -> Result<NodeDetails> {
    let names = state.nodes_listed(&request.nodes)?;
    let nodes = names.iter().map(|name| detail(state, name, request.with_facts));
    let preview_token = hardware_token(state, &names).to_string();
    Ok(NodeDetails { nodes: nodes.collect::<Result<_>>()?, preview_token })
}

/// Stands for what accepting these nodes would change.
pub(super) fn hardware_token(state: &State, names: &[NodeName]) -> PreviewToken {
    let mut token = PreviewToken::default();
    for name in BTreeSet::from_iter(names) {
        let node = &state.inventory[name];
        // A node that was never accepted has no drift to show.
        let first = node.accepted.is_none().then(|| node.observed.summary());
        token.add((name, &node.drift, first));
    }
    token
}

fn hold(hold: &status::Hold) -> Hold {
    Hold {
        kind: hold.kind.on_wire(),
        by: hold.by.clone(),
        reason: hold.reason.clone(),
        since: hold.since.map(rfc3339),
        liftable: hold.is_liftable,
    }
}

/// What a machine's build is called. Naming is slow, and neighbours by name are mostly alike.
struct BuildWords<'a> {
    of: &'a Hardware,
    gpus: BTreeMap<String, u32>,
    features: Vec<String>,
}

fn view<'a>(
    state: &'a State,
    name: &NodeName,
    status: &status::NodeStatus,
    last_words: &mut Option<BuildWords<'a>>,
) -> Node {
    let node = &state.inventory[name];
    let hardware = node.hardware();
    last_words.take_if(|words| !words.of.is_built_like(hardware));
    let words = last_words.get_or_insert_with(|| BuildWords {
        of: hardware,
        gpus: hardware.gpu_models().into_iter().map(|(model, n)| (model.to_string(), n)).collect(),
        features: texts(hardware.features()),
    });
    let place = state.membership(name);
    let in_slurm = place.and_then(|(cluster, ..)| state.reports.get(cluster)?.nodes.get(name));
    let skus = state.intent.resources.skus.values();
    let skus = skus.filter(|sku| sku.requires.fits(hardware, &node.labels));
    let orphan_of = state.plan.orphans.get(name).map(|held| &held.cluster);
    Node {
        name: name.to_string(),
        connected: node.progress.is_some(),
        cluster: orphan_of.or(place.map(|(cluster, ..)| cluster)).map(ToString::to_string),
        roles: place.map(|(_, cluster, member)| texts(cluster.roles(member))).unwrap_or_default(),
        pool: place.and_then(|(_, _, member)| Some(member.pool.as_ref()?.to_string())),
        state: status.state.to_string(),
        state_kind: status.state.on_wire(),
        health: status.health().to_string(),
        health_kind: status.health().on_wire(),
        activity: status.activity().on_wire(),
        scheduling: status.scheduling.on_wire(),
        reason: status.reason(),
        caveat: status.caveat().map(str::to_owned),
        holds: status.holds.iter().map(hold).collect(),
        slurm_state: in_slurm.map(|in_slurm| in_slurm.state.to_string()),
        address: node.address.map(|address| address.to_string()),
        skus: texts(skus.map(|sku| &sku.name)),
        summary: hardware.summary(),
        cpus: hardware.cpus(),
        memory_mib: hardware.memory().0,
        gpus: words.gpus.clone(),
        features: words.features.clone(),
        labels: node.labels.clone(),
    }
}

fn detail(state: &State, name: &NodeName, with_facts: bool) -> Result<NodeDetail> {
    let (node, record) = (&state.inventory[name], &state.node_records()[&**name]);
    let status = state.status(name);
    let mut waiting_for = texts(node.messages(Severity::NotReady));
    waiting_for.extend(node.progress.iter().flat_map(|progress| progress.waiting_for.clone()));
    waiting_for.extend((!node.admitted).then(|| "an admin's approval".to_owned()));
    if waiting_for.is_empty() {
        waiting_for.extend(status.waits_for.clone().or_else(|| node.observed.incomplete()));
    }
    let report = state.membership(name).and_then(|(cluster, ..)| state.reports.get(cluster));
    let conditions = node.conditions.iter().map(|condition| NodeCondition {
        severity: condition.severity.to_string(),
        check: condition.check.to_string(),
        message: condition.message.clone(),
        severity_kind: condition.severity.on_wire(),
        gpu: condition.gpu.clone(),
        xid: condition.xid.map(|xid| xid.code),
    });
    let drift = node.drift.iter().map(|it| Drift {
        what: it.what.clone(),
        accepted: it.accepted.clone(),
        observed: it.observed.clone(),
        loss: it.loss,
    });
    let history = record.history.iter();
    let gpus = node.observed.pci_gpus.iter().chain(&node.observed.other_gpus);
    let gpu_vendors = BTreeSet::from_iter(gpus.map(|gpu| gpu.vendor.to_string()));
    Ok(NodeDetail {
        architecture: node.observed.architecture.to_string(),
        os: node.observed.os.as_ref().map(ToString::to_string),
        gpu_vendors: gpu_vendors.into_iter().collect(),
        node: Some(view(state, name, &status, &mut None)),
        identity: Some(super::identity::describe(state, name)),
        enrolled: rfc3339(record.enrolled),
        agent_version: record.agent_version.clone(),
        waiting_for,
        conditions: conditions.collect(),
        drift: drift.collect(),
        history: history
            .map(|(at, it)| HardwareChange { at: rfc3339(*at), change: it.clone() })
            .collect(),
        jobs: texts(report.iter().flat_map(|report| report.jobs_on(name)).map(|job| &job.id)),
        facts: with_facts.then(|| state.observed_facts(name).facts()).transpose()?,
    })
}
