//! `muster node show` and `muster node diff`.

use std::collections::BTreeSet;

use muster_proto::v1::*;

use super::{folded, role};
use crate::{
    cli::{
        format::{Output, table},
        sheet,
    },
    client::{Link, call},
};

#[derive(clap::Args)]
pub struct Look {
    /// [default: every node]
    #[arg(value_name = "HOSTLIST")]
    nodes: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    pub look: Look,
    /// In JSON and YAML, print an array for one plain name too
    #[arg(long)]
    pub array: bool,
}

#[derive(serde::Serialize)]
struct Shown {
    #[serde(flatten)]
    node: Node,
    #[serde(flatten)]
    detail: serde_json::Map<String, serde_json::Value>,
}

#[derive(serde::Serialize)]
pub struct NodeDrift<'a> {
    node: &'a str,
    #[serde(flatten)]
    drift: &'a Drift,
}

impl Look {
    async fn details(&self, link: &Link, with_facts: bool) -> anyhow::Result<Vec<NodeDetail>> {
        let request = GetNodesRequest { nodes: self.nodes.join(","), with_facts };
        Ok(call!(link, nodes_client::NodesClient, get_nodes, request)?.nodes)
    }

    /// A plain name gives one object, and any other hostlist an array.
    pub async fn show(self, link: &Link, as_array: bool) -> anyhow::Result<()> {
        let details = self.details(link, true).await?;
        let mut shown = Vec::new();
        for detail in &details {
            let node = detail.node.clone().unwrap_or_default();
            let mut detail: serde_json::Map<_, _> =
                serde_json::from_value(serde_json::to_value(detail)?)?;
            detail.shift_remove("node");
            shown.push(Shown { node, detail });
        }
        let text = || details.iter().map(describe).collect::<Vec<_>>().join("\n\n");
        match &shown[..] {
            [one] if !as_array && self.nodes == [one.node.name.as_str()] => {
                self.output.print(one, text)
            }
            _ => self.output.print(&shown, text),
        }
    }

    pub async fn diff(self, link: &Link) -> anyhow::Result<()> {
        let details = self.details(link, false).await?;
        let drifts = drifts(&details);
        self.output.print(&drifts, || drift_table(&drifts))
    }
}

pub fn drifts(details: &[NodeDetail]) -> Vec<NodeDrift<'_>> {
    let drifts = details.iter().flat_map(|detail| {
        let node = detail.node.as_ref().map_or("", |node| &node.name);
        detail.drift.iter().map(move |drift| NodeDrift { node, drift })
    });
    drifts.collect()
}

pub fn drift_table(drifts: &[NodeDrift]) -> String {
    if drifts.is_empty() {
        eprintln!("The observed hardware is the accepted one.");
        return String::new();
    }
    let rows = drifts.iter().map(|NodeDrift { node, drift }| {
        let Drift { what, accepted, observed, loss } = Drift::clone(drift);
        let effect = if loss { "drained" } else { "" };
        ((*node).to_owned(), vec![what, accepted, observed, effect.to_owned()])
    });
    table(&["NODES", "WHAT", "ACCEPTED", "OBSERVED", "EFFECT"], folded(rows))
}

fn describe(detail: &NodeDetail) -> String {
    let node = detail.node.clone().unwrap_or_default();
    let one = |text: String| vec![text];
    let labels: Vec<_> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let health = [Some(&node.health), node.reason.as_ref()].into_iter().flatten().cloned();
    let conditions = detail
        .conditions
        .iter()
        .map(|condition| format!("{}: {}", condition.severity, condition.message));
    let drift =
        detail.drift.iter().map(|it| format!("{}: {} -> {}", it.what, it.accepted, it.observed));
    let nvml = detail.facts.as_ref().and_then(|facts| facts.nvml.as_ref());
    let gpus = nvml.map_or(&[][..], |nvml| &nvml.gpus);
    let cliques = gpus.iter().filter_map(|gpu| gpu.clique.as_ref());
    let cliques = cliques.map(|clique| format!("{}.{}", clique.cluster_uuid, clique.id));
    let identity = detail.identity.clone().unwrap_or_default();
    sheet([
        ("Name", one(node.name.clone())),
        ("State", one(node.state.clone())),
        ("Health", one(health.collect::<Vec<_>>().join(": "))),
        ("Holds", node.holds.iter().map(describe_hold).collect()),
        ("Note", Vec::from_iter(node.caveat.clone())),
        ("Waits for", detail.waiting_for.clone()),
        ("Cluster", Vec::from_iter(node.cluster.clone())),
        ("Role", one(role(&node))),
        ("Slurm", Vec::from_iter(node.slurm_state.clone())),
        ("Jobs", one(detail.jobs.join(", "))),
        ("Address", Vec::from_iter(node.address.clone())),
        ("Hardware", one(node.summary.clone())),
        ("Architecture", one(detail.architecture.clone())),
        ("GPU vendor", one(detail.gpu_vendors.join(", "))),
        ("GPUs", gpus.iter().map(describe_gpu).collect()),
        ("NVLink clique", Vec::from_iter(BTreeSet::from_iter(cliques))),
        ("OS", Vec::from_iter(detail.os.clone())),
        ("Features", one(node.features.join(","))),
        ("SKUs", one(node.skus.join(", "))),
        ("Labels", one(labels.join(", "))),
        ("Agent", one(detail.agent_version.clone())),
        ("Enrolled", one(detail.enrolled.clone())),
        ("Proved by", one(identity.summary)),
        ("TPM key", Vec::from_iter(identity.tpm_key)),
        ("Kept for", Vec::from_iter(identity.project)),
        ("Conditions", conditions.collect()),
        ("Drift", drift.collect()),
        ("History", detail.history.iter().map(|it| format!("{} {}", it.at, it.change)).collect()),
    ])
}

/// What a vendor's ticket asks for.
fn describe_gpu(gpu: &Gpu) -> String {
    let module = gpu.module_id.map(|id| id.to_string()).unwrap_or_default();
    let mut text = format!("{} {}", gpu.bus_id, gpu.name);
    for (name, value) in [("module", &module), ("serial", &gpu.serial), ("VBIOS", &gpu.vbios)] {
        if !value.is_empty() {
            text += &format!(", {name} {value}");
        }
    }
    text
}

fn describe_hold(hold: &Hold) -> String {
    let by = if hold.by.is_empty() { String::new() } else { format!(" by {}", hold.by) };
    let since = hold.since.as_ref().map(|at| format!(" since {at}")).unwrap_or_default();
    format!("{}{by}{since}: {}", hold.kind(), hold.reason)
}
