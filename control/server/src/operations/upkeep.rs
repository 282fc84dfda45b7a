//! `muster node test` and `muster node history`.

use std::collections::BTreeSet;

use muster_hostlist::fold;
use muster_model::{
    names::{Name, NodeName},
    repair,
    resources::{HealthPolicy, MOST_TESTS, Test},
    units::{DAY_MILLIS, Timestamp},
};
use muster_plan::{Purpose, TestRun, cannot_test};
use muster_proto::v1::*;

use super::Caller;
use crate::{
    clock,
    error::{Error, Result},
    state::{State, events::Event},
};

const MOST_ENTRIES: usize = 10_000;
const RELIABILITY_MILLIS: u64 = 30 * DAY_MILLIS;

pub fn test(state: &mut State, caller: &Caller, request: TestNodesRequest) -> Result<TestsOrdered> {
    let nodes = state.nodes_named(&request.nodes)?;
    let tests = request.tests.iter().map(|test| test.parse::<Test>().map_err(Error::Invalid));
    let tests = tests.collect::<Result<BTreeSet<_>>>()?;
    if tests.len() > MOST_TESTS {
        return Err(Error::Invalid(format!("name at most {MOST_TESTS} tests")));
    }
    let now = clock::now();
    let (action, what) = if request.cancel {
        let runs = &mut state.plan.upkeep.runs;
        runs.retain(|name, run| run.purpose != Purpose::Asked || !nodes.contains(name));
        ("node.test_cancelled", "the tests that were asked for are called off")
    } else {
        nodes.iter().try_for_each(|name| check(state, name))?;
        for name in &nodes {
            let cluster = state.membership(name).map(|(cluster, ..)| cluster);
            let policy = cluster.map(|it| state.intent.deployments[it].profile.health.clone());
            let tests = match tests.is_empty() {
                true => HealthPolicy::tests_or_default(&policy.unwrap_or_default()),
                false => tests.iter().cloned().collect(),
            };
            state.plan.upkeep.runs.insert(name.clone(), TestRun::new(Purpose::Asked, tests, now));
        }
        ("node.test", "to be tested once idle")
    };
    let message = format!("{}: {what}", fold(&nodes));
    state.record(Event::new(action, &message).on(&nodes).by(&caller.name));
    state.plan_now();
    let faulty = nodes.iter().filter_map(|name| Some((name, state.inventory[name].fault()?)));
    let faulty =
        faulty.map(|(name, fault)| format!("{name} has a fault, whatever its tests say: {fault}"));
    let notes = [message].into_iter().chain(faulty).collect();
    Ok(TestsOrdered { nodes: fold(&nodes), unix_millis: now.0, notes })
}

fn check(state: &State, name: &NodeName) -> Result<()> {
    let (node, upkeep) = (&state.inventory[name], &state.plan.upkeep);
    let why = if node.progress.is_none() {
        "it is offline"
    } else if let Some(why) = cannot_test(node) {
        why
    } else if state.membership(name).is_some_and(|(.., member)| member.pool.is_none()) {
        "it is a head or a login node, which is never idle"
    } else if upkeep.hold(name).is_some()
        && node.drained_by_admin.is_none()
        && !upkeep.repairs.get(name).is_some_and(|it| it.is_at_rest())
    {
        "Muster is repairing or testing it; see `muster node history`"
    } else {
        return Ok(());
    };
    Err(Error::Conflict(format!("{name} cannot be tested: {why}")))
}

pub fn list_tests(state: &State, _: &Caller, request: ListTestsRequest) -> Result<TestList> {
    let nodes = state.nodes_named(&request.nodes)?;
    let upkeep = &state.plan.upkeep;
    let mut results = Vec::new();
    for (name, record) in nodes.iter().filter_map(|name| upkeep.records.get_key_value(name)) {
        let recent = record.results.iter().filter(|it| it.at.0 >= request.since_unix_millis);
        results.extend(recent.map(|repair::TestResult { at, outcome }| TestResult {
            node: name.to_string(),
            test: outcome.test.to_string(),
            verdict: outcome.verdict.to_string(),
            detail: outcome.detail.clone(),
            figures: outcome.figures.clone(),
            at: clock::rfc3339(*at),
        }));
    }
    let runs = nodes.iter().filter_map(|name| upkeep.runs.get_key_value(name));
    // A repair may wait for a partner without end.
    let runs = runs.filter(|(_, run)| run.undecided_since.is_none());
    let with_order = |has: bool| {
        fold(runs.clone().filter(|(_, run)| run.order.is_some() == has).map(|(name, _)| name))
    };
    let has_failed = |name: &&NodeName| {
        let mut entries = upkeep.records.get(*name).into_iter().flat_map(|record| &record.entries);
        entries.any(|it| {
            it.kind == repair::EntryKind::TestFailed && it.at.0 >= request.since_unix_millis
        })
    };
    let failed = fold(nodes.iter().filter(has_failed));
    Ok(TestList { results, running: with_order(true), waiting: with_order(false), failed })
}

pub fn history(state: &State, _: &Caller, request: GetNodeHistoryRequest) -> Result<NodeHistory> {
    let records = &state.plan.upkeep.records;
    let removed = request.nodes.parse().ok().filter(|name| records.contains_key(name));
    let nodes: BTreeSet<NodeName> = match (removed, request.nodes.is_empty()) {
        (Some(name), _) => [name].into(),
        (None, true) if !request.gpu.is_empty() => records.keys().cloned().collect(),
        (None, _) => state.nodes_named(&request.nodes)?.into_iter().collect(),
    };
    let present = nodes.iter().filter_map(|name| state.inventory.get(name));
    let cards = BTreeSet::from_iter(present.flat_map(|it| it.observed.cards()).map(|it| it.1));
    let is_wanted = |name: &NodeName, entry: &repair::Entry| match &*request.gpu {
        "" => nodes.contains(name) || entry.cards.iter().any(|card| cards.contains(&**card)),
        gpu => nodes.contains(name) && entry.cards.iter().any(|it| it.eq_ignore_ascii_case(gpu)),
    };
    let all = records.iter().flat_map(|(name, it)| it.entries.iter().map(move |it| (name, it)));
    let mut entries = Vec::from_iter(all.filter(|(name, entry)| is_wanted(name, entry)));
    entries.sort_by_key(|(_, entry)| entry.at);
    let newest = entries.drain(entries.len().saturating_sub(MOST_ENTRIES)..);
    let entries = newest.map(|(name, entry)| HistoryEntry {
        at: clock::rfc3339(entry.at),
        node: name.to_string(),
        kind: entry.kind.to_string(),
        cluster: entry.cluster.as_ref().map(Name::to_string),
        gpus: entry.cards.clone(),
        text: entry.text.clone(),
    });
    Ok(NodeHistory { entries: entries.collect() })
}

pub fn reliability(state: &State, cluster: &Name) -> Option<Reliability> {
    let now = clock::now();
    let created = state.intent.deployments.get(cluster)?.created;
    let since = created.max(Timestamp(now.0.saturating_sub(RELIABILITY_MILLIS)));
    let members = state.plan.clusters.get(cluster)?.members.values();
    let seats = members.filter(|member| member.pool.is_some() && !member.leaving).count();
    let records = state.plan.upkeep.records.values().map(|record| &**record);
    let repair::Reliability { faults, availability, seconds_between_faults, seconds_to_repair } =
        repair::Reliability::of(cluster, seats, records, (since, now));
    Some(Reliability { faults, availability, seconds_between_faults, seconds_to_repair })
}
