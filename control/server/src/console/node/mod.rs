//! One node: what it is made of, what Slurm is told of it, what ails it, and what can be done.

mod actions;
pub(super) mod declared;
mod drawing;
mod gpus;
mod history;
mod holds;
mod logs;
mod slurm;

use std::sync::Arc;

use axum::{Router, extract::Path, routing::get};
use maud::{Markup, html};
use muster_model::names::NodeName;
use muster_proto::v1::{
    DeclaredMachine, DrainNodesRequest, ExplainNodeRequest, Facts, GetFactsRequest, GetLogRequest,
    GetNodeHistoryRequest, GetNodesRequest, ListEventsRequest, ListMachinesRequest, Node,
    NodeDetail,
};

use super::{
    Console, activity, clusters, gpu_use,
    view::{self, Page, Section, parts, status},
    visit::{Answer, Visit},
};
use crate::error::Error;

const RECENT_EVENTS: u32 = 8;

pub(super) fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/nodes/{name}", get(show).post(act))
        .route("/nodes/{name}/logs", get(logs::show))
}

async fn show(visit: Visit, Path(name): Path<String>) -> Answer {
    page(&visit, &name, None).await
}

async fn act(visit: Visit, Path(name): Path<String>) -> Answer {
    let name: NodeName = name.parse().map_err(Error::from)?;
    match actions::perform(&visit, &name).await {
        Ok(notes) => visit.done(notes, &format!("/nodes/{name}")),
        Err(error) => page(&visit, &name, Some(error)).await,
    }
}

async fn page(visit: &Visit, name: &str, refusal: Option<Error>) -> Answer {
    // The operations take hostlists, and this page is about one node.
    let name = name.parse::<NodeName>().map_err(Error::from)?.to_string();
    let request = GetNodesRequest { nodes: name.clone(), with_facts: true };
    let machine = match visit.ask(ListMachinesRequest { machines: name.clone() }).await {
        Err(Error::NotFound(_)) => None,
        listed => listed?.machines.pop(),
    };
    let mut details = match (visit.ask(request).await, &machine) {
        (Err(Error::NotFound(_)), Some(machine)) => return declared::page(visit, machine, refusal),
        (found, _) => found?,
    };
    let mut detail = details.nodes.pop().unwrap_or_default();
    let (node, facts) =
        (detail.node.take().unwrap_or_default(), detail.facts.take().unwrap_or_default());
    let explanation = visit.ask(ExplainNodeRequest { node: name.clone() }).await;
    let recent =
        ListEventsRequest { nodes: name.clone(), limit: RECENT_EVENTS, ..Default::default() };
    let events = visit.ask(recent).await?.events;
    let request = GetNodeHistoryRequest { nodes: name.clone(), ..Default::default() };
    let past = visit.ask(request).await?.entries;

    let request = GetFactsRequest { nodes: name.clone(), accepted: true };
    let accepted = visit.ask(request).await?.facts.remove(&name).unwrap_or_default();
    let drawing = drawing::draw(&facts, &accepted, &detail.conditions);
    let hardware =
        parts::card("Hardware", html! { span.hint { "As last observed" } }, drawing.markup);

    let gpu_use = gpu_use::of_node(visit, &name).await?;

    let body = html! {
        #troubles .stack data-live {
            (holds::notices(visit, &node, &detail))
            @if !detail.drift.is_empty() { (drift(visit, &node, &detail, &details.preview_token)) }
            @if drawing.is_wide { (hardware) }
        }
        (gpu_use)
        .columns {
            #hardware .stack data-live {
                @if !drawing.is_wide { (hardware) }
                (history::card(&name, &past))
                (slurm::card(&name, &explanation))
                (gpus::card(&facts))
            }
            .stack {
                #about data-live { (about(&node, &detail, &facts, machine.as_ref())) }
                @if visit.may::<DrainNodesRequest>() { (actions::card(visit, &node, machine.as_ref())) }
                #events data-live { (activity::recent(&events, &view::link("/activity", &[("nodes", &name)]))) }
            }
        }
    };
    let page =
        Page::within(Section::Fleet, &name).badge(status::health_badge(&node)).lead(&node.summary);
    let actions = html! {
        @if visit.may::<GetLogRequest>() { a.button href={ "/nodes/" (name) "/logs" } { "Logs" } }
        (actions::approve(visit, &node))
    };
    page.actions(actions).refused(refusal).show(visit, body)
}

fn drift(visit: &Visit, node: &Node, detail: &NodeDetail, preview_token: &str) -> Markup {
    let accept =
        html! { @if visit.caller.is_admin() { (actions::accept(visit, node, preview_token)) } };
    parts::card(
        "The hardware has changed",
        accept,
        parts::table(
            &["What", "Accepted", "Observed", "Effect"],
            html! {
                @for drift in &detail.drift {
                    tr {
                        td { (drift.what) }
                        td.prose-cell { (drift.accepted) }
                        td.prose-cell { (drift.observed) }
                        td { @if drift.loss { (parts::badge("fault", "a fault")) } @else { (parts::badge("warning", "not in use")) } }
                    }
                }
            },
        ),
    )
}

fn about(
    node: &Node,
    detail: &NodeDetail,
    facts: &Facts,
    machine: Option<&DeclaredMachine>,
) -> Markup {
    let dmi = facts.dmi.clone().unwrap_or_default();
    let identity = detail.identity.clone().unwrap_or_default();
    let driver = facts.nvml.as_ref().map_or("", |nvml| &nvml.driver_version);
    parts::card(
        "Details",
        html! {},
        html! {
            dl.facts {
                (parts::fact("State", parts::sentence(&node.state_kind().to_string())))
                (parts::fact("Cluster", node.cluster.as_deref().map(clusters::link).unwrap_or_default()))
                (parts::fact("Roles", node.roles.join(", ")))
                (parts::fact("Partition", node.pool.as_deref().unwrap_or_default()))
                (parts::fact("In Slurm", node.slurm_state.as_deref().unwrap_or_default()))
                (parts::fact("Jobs", detail.jobs.join(", ")))
                (parts::fact("Boot", machine.map(declared::boot).unwrap_or_default()))
                (parts::fact("SKUs", node.skus.join(", ")))
                (parts::fact("Address", node.address.as_deref().unwrap_or_default()))
                (parts::fact("BMC", machine.and_then(declared::bmc).unwrap_or_default()))
                (parts::fact("Model", format!("{} {}", dmi.vendor, dmi.product).trim()))
                (parts::fact("Serial", &dmi.serial))
                (parts::fact("BIOS", &dmi.bios_version))
                (parts::fact("Kernel", &facts.kernel))
                (parts::fact("GPU driver", driver))
                (parts::fact("Slurm", &facts.slurm_version))
                (parts::fact("Agent", &detail.agent_version))
                (parts::fact("Enrolled", html! { (parts::time(&detail.enrolled)) " UTC" }))
                (parts::fact("Proved by", parts::sentence(&identity.summary)))
                (parts::fact("TPM key", identity.tpm_key.unwrap_or_default()))
                (parts::fact("Kept for", identity.project.unwrap_or_default()))
                (parts::fact("Labels", parts::labels(&node.labels)))
            }
        },
    )
}
