//! When nodes are tested, and how their figures are judged.

use muster_hostlist::fold;
use muster_model::{
    names::NodeName,
    repair::{EntryKind, Verdict},
};
use muster_plan::{Purpose, Rung, TestRun};

use crate::{
    drained, revise, set_fault, settled, site,
    site::{Site, name},
};

fn profile(health: &str) -> String {
    format!("pools: {{ gpu: {{ sku: gpu, count: 6 }} }}, health: {{ reset: false, {health} }}")
}

fn with_verdict(site: &Site, test: &str, verdict: Verdict) -> String {
    let records = site.plan.upkeep.records.iter();
    let found = records
        .filter(|(_, it)| it.result(&name(test)).is_some_and(|it| it.outcome.verdict == verdict));
    fold(found.map(|(node, _)| node))
}

#[test]
fn a_node_takes_no_job_before_its_tests_and_a_slow_one_none_after() {
    let mut site = site();
    site.bench(&name("g1")).is_slow = true;
    assert!(revise(&mut site, "a", &profile("tests: [nccl]")));
    for _ in 0..30 {
        site.round();
        site.now = site.now.plus_seconds(2);
        assert!(!site.start(&name("g1"), None));
    }
    assert_eq!((site.state("a"), drained(&mut site)), ("degraded".into(), "g1".into()));
    let reason = &site.plan.clusters[&name("a")].orders.drains[&name("g1")].reason;
    assert!(
        reason.contains("gb_per_s is 200, where 5 nodes of its kind have about 480"),
        "{reason}"
    );
}

/// A new cluster of `size` nodes, of which the `late` ones have not come up.
fn arriving(size: u32, tests: &str, slow: &str, late: &[NodeName]) -> Site {
    let mut site = site();
    site.bench(&name(slow)).is_slow = true;
    let profile = profile(&format!("tests: [{tests}]"));
    assert!(revise(&mut site, "a", &profile.replace("count: 6", &format!("count: {size}"))));
    site.replan();
    late.iter().for_each(|node| site.set_connected(node, false));
    site.settle();
    site
}

fn only_the_slow_node_fails(size: u32, tests: &str, slow: &str, late: &[NodeName]) {
    let case = format!("{tests} on {size}: {slow} is slow, and {} late", fold(late));
    let mut site = arriving(size, tests, slow, late);
    for round in 0..40 {
        if let Some(node) = late.get(round / 3) {
            site.set_connected(node, true);
        }
        assert!(!site.start(&name(slow), None), "{case}");
        site.round();
        site.now = site.now.plus_seconds(2);
    }
    assert_eq!(drained(&mut site), slow, "{case}");
    let others = fold((1..=size).map(|number| format!("g{number}")).filter(|node| node != slow));
    let last = tests.rsplit(' ').next().unwrap();
    assert_eq!(with_verdict(&site, last, Verdict::Passed), others, "{case}");
}

#[test]
fn a_slow_node_that_is_among_the_first_waits_for_its_peers() {
    for tests in ["nccl", "nccl, ib_write_bw"] {
        only_the_slow_node_fails(6, tests, "g1", &["g4", "g5", "g6"].map(name));
    }
}

#[test]
fn pairs_find_a_slow_node_whichever_nodes_are_late() {
    for bits in 0..32 {
        let late = (0..5).filter(|bit| bits >> bit & 1 == 1);
        let late = Vec::from_iter(late.map(|bit| name(&format!("g{}", bit + 1))));
        for slow in ["g1", "g4"] {
            only_the_slow_node_fails(5, "ib_write_bw", slow, &late);
        }
    }
    only_the_slow_node_fails(4, "ib_write_bw", "g1", &[]);
    // Its partner's second pairing ends in the same step as its own.
    only_the_slow_node_fails(6, "ib_write_bw", "g1", &["g1", "g2", "g3", "g4"].map(name));
}

#[test]
fn a_pair_is_tested_after_the_servers_restart_whichever_node_calls_first() {
    for first in ["g1", "g2"] {
        let mut site = site();
        settled(&mut site, &profile("tests: [nccl]"));
        let run = TestRun::new(Purpose::Asked, vec![name("ib_write_bw")], site.now);
        site.plan.upkeep.runs.insert(name("g1"), run);
        site.replan();
        assert_eq!(fold(site.outlook.hands.keys()), "g[1-2]");
        let workers = (1..=6).map(|number| name::<NodeName>(&format!("g{number}")));
        for node in workers.clone().filter(|node| **node != *first) {
            site.set_connected(&node, false);
            site.nodes.get_mut(&node).unwrap().may_reconnect_until = site.now.plus_seconds(30);
        }
        (0..3).for_each(|_| site.round());
        assert_eq!(site.plan.upkeep.runs[&name("g1")].order, None, "{first}");
        workers.for_each(|node| site.set_connected(&node, true));
        site.settle();
        assert_eq!(with_verdict(&site, "ib_write_bw", Verdict::Passed), "g1", "{first}");
    }
}

#[test]
fn a_failure_waits_for_no_peer() {
    let mut site = site();
    site.bench(&name("g1")).fails_dcgm = true;
    assert!(revise(&mut site, "a", &profile("tests: [dcgm, nccl]")));
    site.replan();
    ["g4", "g5", "g6"].iter().for_each(|node| site.set_connected(&name(node), false));
    site.settle();
    assert_eq!(with_verdict(&site, "dcgm", Verdict::Failed), "g1");
}

#[test]
fn members_that_never_came_up_hold_up_no_later_test() {
    let mut site = arriving(6, "nccl", "g6", &["g3", "g4", "g5", "g6"].map(name));
    site.now = site.now.plus_seconds(1800);
    site.settle();
    ask(&mut site, "g1", "nccl");
    assert!(!site.plan.upkeep.runs.contains_key(&name::<NodeName>("g1")));
}

#[test]
fn peers_that_never_come_hold_up_the_first_nodes_for_ten_minutes() {
    let mut site = arriving(6, "nccl", "g1", &["g4", "g5", "g6"].map(name));
    assert_eq!(with_verdict(&site, "nccl", Verdict::Passed), "");
    assert_eq!(
        site.outlook.clusters[&name("a")].notes,
        [
            "the tests of g[4-6] wait for an agent that is offline",
            "the tests of g[1-3] wait for the figures of more nodes of the same kind",
        ]
    );
    site.now = site.now.plus_seconds(600);
    site.settle();
    assert_eq!(with_verdict(&site, "nccl", Verdict::Passed), "g[1-3]");
    let result = site.plan.upkeep.records[&name("g1")].result(&name("nccl")).unwrap();
    assert!(result.outcome.detail.contains("too few nodes"), "{result:?}");
    assert!(site.start(&name("g2"), None));
}

#[test]
fn a_partner_that_never_comes_holds_up_the_first_node_for_half_an_hour() {
    let mut site = arriving(6, "ib_write_bw", "g2", &["g2", "g3", "g4", "g5", "g6"].map(name));
    assert!(!site.start(&name("g1"), None));
    let notes = &site.outlook.clusters[&name("a")].notes;
    assert!(notes.contains(&"the tests of g1 wait for a partner of the same kind".into()));
    site.now = site.now.plus_seconds(1800);
    site.settle();
    assert_eq!(with_verdict(&site, "ib_write_bw", Verdict::DoesNotApply), "g1");
    assert!(site.start(&name("g1"), None));
}

#[test]
fn a_second_pairing_tells_which_of_a_slow_pair_it_is() {
    for slow in ["g1", "g2", "g6"] {
        let mut site = site();
        settled(&mut site, &profile("tests: [ib_write_bw]"));
        site.settle();
        assert_eq!(with_verdict(&site, "ib_write_bw", Verdict::Passed), "g[1-6]");
        site.bench(&name(slow)).is_slow = true;
        site.now = site.now.plus_seconds(86_400);
        (0..3).for_each(|_| site.settle());
        assert_eq!(with_verdict(&site, "ib_write_bw", Verdict::Failed), slow);
        assert_eq!(drained(&mut site), slow);
    }
}

#[test]
fn routine_tests_drain_nothing_and_leave_busy_nodes_alone() {
    let mut site = site();
    settled(&mut site, &profile("tests: [dcgm]"));
    assert!(site.start(&name("g1"), None));
    site.round();
    site.now = site.now.plus_seconds(86_400);
    site.replan();
    assert_eq!((fold(site.outlook.hands.keys()), drained(&mut site)), ("g2".into(), String::new()));
    assert!(site.start(&name("g2"), None));
    site.settle();
    let runs = ["g1", "g2", "g3", "g6"].map(|node| site.bench(&name(node)).tests_run);
    assert_eq!(runs, [1, 1, 2, 2]);
}

#[test]
fn a_test_that_fails_everywhere_takes_out_what_the_breaker_allows() {
    let mut site = site();
    site.names().iter().for_each(|node| site.bench(node).fails_tests = true);
    settled(&mut site, &profile("tests: [dcgm], max_drained_percent: 34"));
    assert_eq!(with_verdict(&site, "dcgm", Verdict::Failed), "g[1-6]");
    assert_eq!(drained(&mut site), "g[1-2]");
    assert_eq!(fold(site.outlook.clusters[&name("a")].past_breaker.keys()), "g[3-6]");

    // A failure stands until there is room for it, or an admin dismisses it.
    for node in ["g1", "g3"] {
        site.nodes.get_mut(&name(node)).unwrap().faults_cleared_at = site.stamp().at;
    }
    site.settle();
    assert_eq!(drained(&mut site), "g[2,4]");
}

#[test]
fn a_test_that_names_a_gpu_passes_the_breaker_and_uses_none_of_it() {
    let mut site = site();
    site.names().iter().for_each(|node| site.bench(node).fails_tests = true);
    ["g1", "g6"].iter().for_each(|node| site.bench(&name(node)).is_gpu_blamed = true);
    settled(&mut site, &profile("tests: [memory, dcgm], max_drained_percent: 1"));
    assert_eq!(drained(&mut site), "g[1-2,6]");
}

#[test]
fn a_job_that_ends_a_routine_run_does_not_undo_its_failure() {
    let mut site = site();
    settled(&mut site, &profile("tests: [memory, ib_write_bw]"));
    site.settle();
    let g1 = name("g1");
    site.bench(&g1).fails_tests = true;
    site.now = site.now.plus_seconds(86_400);
    site.round();
    site.replan();
    assert_eq!(site.plan.upkeep.runs[&g1].pending, [name("ib_write_bw")]);
    assert!(site.start(&g1, None));
    site.settle();
    assert_eq!(drained(&mut site), "g1");
}

#[test]
fn the_breaker_returns_no_node_from_a_repair_with_a_fault() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 2 } }");
    let [g1, g2] = ["g1", "g2"].map(name);
    set_fault(&mut site, &g1, Some("disk"));
    site.raise_xid(&g2, 0, 79, Some(Rung::Reset));
    let full = site.nodes[&g1].conditions.clone();
    site.nodes.get_mut(&g2).unwrap().conditions.extend(full);
    site.settle();
    assert_eq!((site.entries(&g2, EntryKind::Repaired), drained(&mut site)), (1, "g[1-2]".into()));
}

#[test]
fn a_node_that_crashes_under_a_test_has_failed_it() {
    let mut site = site();
    settled(&mut site, &profile("tests: [memory]"));
    site.now = site.now.plus_seconds(86_400);
    site.replan();
    let g1 = name("g1");
    site.set_connected(&g1, false);
    site.replan();
    site.bench(&g1).orders = None;
    site.nodes.get_mut(&g1).unwrap().boot_id = "next".into();
    site.set_connected(&g1, true);
    site.settle();
    assert_eq!(
        (with_verdict(&site, "memory", Verdict::Failed), drained(&mut site)),
        ("g1".into(), "g1".into())
    );
}

#[test]
fn no_input_names_a_program() {
    let mut site = site();
    let inputs = "inputs: { tests: { sets: health.tests, override: true } }";
    site.apply(&[&format!("{{ kind: Profile, name: p, {}, {inputs} }}", profile(""))]).unwrap();
    let mut create = |tests| {
        site.apply(&[&format!(
            "{{ kind: Cluster, name: c, profile: p, inputs: {{ tests: [{tests}] }} }}"
        )])
    };
    let refusal = create("/sbin/poweroff").unwrap_err().to_string();
    assert!(refusal.contains("only the profile itself"), "{refusal}");
    create("dcgm").unwrap();
}

/// As `muster node test` does.
fn ask(site: &mut Site, node: &str, test: &str) {
    let run = TestRun::new(Purpose::Asked, vec![name(test)], site.now);
    site.plan.upkeep.runs.insert(name(node), run);
    site.settle();
}

#[test]
fn a_bad_pair_with_no_third_node_is_no_pass_and_takes_neither_out() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 2 } }");
    site.bench(&name("g2")).fails_pairs = true;
    ask(&mut site, "g1", "ib_write_bw");
    assert_eq!(with_verdict(&site, "ib_write_bw", Verdict::Inconclusive), "g1");
    assert_eq!((drained(&mut site), site.plan.upkeep.runs.len()), (String::new(), 0));

    assert!(site.start(&name("g2"), None));
    site.round();
    ask(&mut site, "g1", "ib_write_bw");
    assert_eq!(with_verdict(&site, "ib_write_bw", Verdict::NotRun), "g1");
}

#[test]
fn a_repaired_node_in_a_bad_pair_waits_for_a_verdict() {
    // The bad node, whether it is mended while g3 stays busy, and who is out in the end.
    for (bad, is_mended, out) in [("g1", false, "g1"), ("g2", false, "g2"), ("g2", true, "")] {
        let mut site = site();
        let pool = "pools: { gpu: { sku: gpu, count: 3 } }";
        settled(&mut site, &format!("{pool}, health: {{ tests: [ib_write_bw] }}"));
        site.settle();
        let (g1, bad) = (name("g1"), name(bad));
        assert!(site.start(&name("g3"), None));
        site.bench(&bad).fails_pairs = true;
        site.raise_xid(&g1, 0, 79, Some(Rung::Reset));
        for _ in 0..3 {
            site.settle();
            site.now = site.now.plus_seconds(3600);
            assert_eq!(drained(&mut site), "g1");
        }
        assert_eq!(site.entries(&g1, EntryKind::TestInconclusive), 1);
        assert!(site.plan.upkeep.hold(&g1).unwrap().1.contains("waits for another idle node"));

        match is_mended {
            true => site.bench(&bad).fails_pairs = false,
            false => site.slurm("a").jobs.clear(),
        }
        (0..3).for_each(|_| site.settle());
        assert_eq!(drained(&mut site), out);
    }
}
