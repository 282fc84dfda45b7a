//! The ladder, spares and requeues.

use std::sync::Arc;

use muster_hostlist::fold;
use muster_model::{names::NodeName, repair::EntryKind};
use muster_plan::{Boots, PowerOrder, RepairStage, Rung};

use crate::{
    drained, set_fault, settled, site,
    site::{Site, name},
};

fn cluster(count: usize, health: &str) -> (Site, NodeName) {
    let mut site = site();
    site.provision();
    (1..=6).for_each(|n| site.make_diskless(&name(&format!("g{n}"))));
    let pool = format!("pools: {{ gpu: {{ sku: gpu, count: {count} }} }}");
    settled(&mut site, &format!("{pool}, health: {{ {health} }}"));
    (site, name("g1"))
}

/// Ten minutes, in which machines boot.
fn run(site: &mut Site, mut between: impl FnMut(&mut Site)) {
    for _ in 0..40 {
        site.carry_out_orders();
        between(site);
        site.boot_all();
        site.round();
        site.round();
        between(site);
        site.now = site.now.plus_seconds(15);
    }
    site.settle();
}

const SERVICE: RepairStage = RepairStage::Service(String::new());

/// Without the reason for service.
fn stage(site: &Site, node: &NodeName) -> Option<RepairStage> {
    let stage = site.plan.upkeep.repairs.get(node)?.stage.clone();
    Some(if matches!(stage, RepairStage::Service(_)) { SERVICE } else { stage })
}

fn resume(site: &mut Site, node: &NodeName) {
    site.nodes.get_mut(node).unwrap().faults_cleared_at = site.stamp().at;
    site.settle();
}

#[test]
fn each_rung_is_tried_once_though_the_server_restarts_at_every_turn() {
    use Rung::*;
    for (mended_by, tried) in [
        (Some(Reset), &[Reset][..]),
        (Some(Reboot), &[Reset, Reboot]),
        (Some(PowerCycle), &[Reset, Reboot, PowerCycle]),
        (None, &[Reset, Reboot, PowerCycle]),
    ] {
        for restarts in [false, true] {
            let (mut site, g1) = cluster(2, "reboot: true");
            site.raise_xid(&g1, 0, 79, mended_by);
            run(&mut site, |site| {
                // With an order that was planned, and that nobody has carried out.
                site.replan();
                if restarts {
                    site.plan.boots = Boots::default();
                    site.names().iter().for_each(|node| site.set_connected(node, true));
                    site.round();
                    site.round();
                }
            });
            assert_eq!(site.bench(&g1).rungs, tried, "{mended_by:?} {restarts}");
            assert_eq!(stage(&site, &g1), mended_by.is_none().then_some(SERVICE));
            assert_eq!(drained(&mut site).is_empty(), mended_by.is_some());
            assert_eq!(site.bench(&g1).tests_run, usize::from(mended_by.is_some()));
        }
    }
}

#[test]
fn by_default_there_is_one_reset_after_the_last_job_and_nobody_is_requeued() {
    let (mut site, g1) = cluster(2, "");
    site.slurm("a").has_gpu_jobs = true;
    assert!(site.start(&g1, None));
    site.raise_xid(&g1, 0, 79, Some(Rung::Reboot));
    run(&mut site, |_| {});
    assert!(site.bench(&g1).rungs.is_empty() && site.slurm("a").jobs[0].node.is_some());
    site.slurm("a").jobs.clear();
    run(&mut site, |_| {});
    assert_eq!(site.bench(&g1).rungs, [Rung::Reset]);
    assert_eq!((stage(&site, &g1), site.members("a")), (Some(SERVICE), "g[1-2],vm1".into()));

    // Someone has mended it, and it is tested before it returns.
    set_fault(&mut site, &g1, None);
    site.settle();
    assert_eq!((drained(&mut site), site.bench(&g1).tests_run), (String::new(), 1));
}

#[test]
fn a_node_that_fails_its_tests_or_lacks_a_named_tool_never_returns() {
    for (health, fails, returns) in
        [("", true, false), ("", false, true), ("tests: [dcgm]", false, false)]
    {
        let (mut site, g1) = cluster(2, health);
        (site.bench(&g1).fails_tests, site.bench(&g1).lacks_tools) = (fails, !fails);
        site.raise_xid(&g1, 0, 79, Some(Rung::Reset));
        run(&mut site, |_| {});
        site.now = site.now.plus_seconds(30 * 86_400);
        run(&mut site, |_| {});
        assert_eq!(drained(&mut site).is_empty(), returns, "{health} {fails}");
        (site.bench(&g1).fails_tests, site.bench(&g1).lacks_tools) = (false, false);
        resume(&mut site, &g1);
        assert_eq!(drained(&mut site), "");
    }
}

#[test]
fn nothing_is_done_to_a_node_that_an_admin_has_drained() {
    let (mut site, g1) = cluster(2, "reboot: true, replace: true");
    site.nodes.get_mut(&g1).unwrap().drained_by_admin = Some("RMA".into());
    site.raise_xid(&g1, 0, 79, Some(Rung::Reset));
    run(&mut site, |_| {});
    assert_eq!((site.bench(&g1).rungs.len(), site.members("a")), (0, "g[1-2],vm1".into()));
}

#[test]
fn a_fault_that_returns_within_the_hour_gets_the_next_rung() {
    let (mut site, g1) = cluster(2, "reboot: true");
    for _ in 0..2 {
        site.raise_xid(&g1, 0, 79, Some(Rung::Reset));
        run(&mut site, |_| {});
    }
    assert_eq!(site.bench(&g1).rungs, [Rung::Reset, Rung::Reboot]);
}

#[test]
fn a_repeat_offender_stays_out_and_its_card_takes_that_to_another_machine() {
    let (mut site, g1) = cluster(2, "");
    let put_card = |site: &mut Site, node: &NodeName, serial: &str| {
        let node = site.nodes.get_mut(node).unwrap();
        Arc::make_mut(&mut node.observed).gpu_ids[0].serial = serial.into();
    };
    put_card(&mut site, &g1, "165");
    for is_out in [false, false, true] {
        site.now = site.now.plus_seconds(86_400);
        site.raise_xid(&g1, 0, 79, Some(Rung::Reset));
        run(&mut site, |_| {});
        assert_eq!(drained(&mut site) == "g1", is_out);
    }
    set_fault(&mut site, &g1, None);
    run(&mut site, |_| {});
    assert_eq!(drained(&mut site), "g1");

    put_card(&mut site, &g1, "166");
    resume(&mut site, &g1);
    put_card(&mut site, &name("g2"), "165");
    site.settle();
    assert_eq!(drained(&mut site), "g2");
    resume(&mut site, &name("g2"));
    assert_eq!(drained(&mut site), "");
}

#[test]
fn the_nearest_tested_spare_comes_while_the_sick_node_finishes_its_job() {
    let mut site = site();
    site.bench(&name("g4")).fails_tests = true;
    for node in ["g1", "g4", "g5"] {
        site.nodes.get_mut(&name(node)).unwrap().labels.insert("rack".into(), "r1".into());
    }
    settled(
        &mut site,
        "pools: { gpu: { sku: gpu, count: 2 } }, health: { replace: true, requeue: true }",
    );
    let g1 = name("g1");
    site.slurm("a").has_gpu_jobs = true;
    assert!(site.start(&g1, None));
    site.raise_xid(&g1, 1, 79, Some(Rung::Reset));
    site.settle();
    assert_eq!(site.members("a"), "g[1-2,5],vm1");
    assert!(site.start(&name("g5"), None));
    assert_eq!(site.slurm("a").jobs[0].node, Some(g1.clone()), "it holds another GPU");

    site.slurm("a").jobs.clear();
    site.settle();
    assert_eq!((site.state("a"), site.members("a")), ("ready".into(), "g[2,5],vm1".into()));
    assert_eq!((stage(&site, &g1), site.plan.clusters[&name("a")].evicted.len()), (None, 0));
}

#[test]
fn a_spare_comes_at_once_to_a_project_at_its_quota() {
    let mut site = site();
    assert!(crate::revise(
        &mut site,
        "b",
        "pools: { gpu: { sku: gpu, count: 3 } }, health: { replace: true }"
    ));
    site.settle();
    assert!(site.start(&name("g1"), None));
    site.raise_xid(&name("g1"), 0, 79, None);
    site.settle();
    assert_eq!(site.members("b"), "g[1-4],vm1");
}

#[test]
fn a_false_alarm_on_every_node_swaps_no_more_than_the_breaker_allows() {
    for check in ["script", "xid"] {
        let (mut site, _) = cluster(3, "replace: true, max_drained_percent: 34");
        run(&mut site, |site| {
            for node in site.names().iter().filter(|node| node.starts_with('g')) {
                let is_member = site.plan.membership(node).is_some();
                set_fault(site, node, is_member.then_some(check));
            }
        });
        let entries = site.plan.upkeep.records.values().flat_map(|record| &record.entries);
        assert_eq!(entries.filter(|entry| entry.kind == EntryKind::Replaced).count(), 1, "{check}");
    }
}

#[test]
fn a_worker_that_stays_dead_is_replaced_and_one_whose_agent_is_away_is_not() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 2 } }, health: { replace: true }");
    let [g1, g2] = ["g1", "g2"].map(name::<NodeName>);
    site.set_connected(&g1, false);
    site.set_connected(&g2, false);
    site.agents.get_mut(&g2).unwrap().restart();
    site.agents.get_mut(&g2).unwrap().accepted = None;
    site.agents.get_mut(&g2).unwrap().running = None;
    site.settle();
    assert_eq!(site.members("a"), "g[1-2],vm1");
    site.now = site.now.plus_seconds(300);
    site.settle();
    assert_eq!(fold(&site.plan.clusters[&name("a")].evicted), "g2");
    assert!(site.plan.membership(&name("g3")).is_some());
}

#[test]
fn only_a_dead_gpu_requeues_and_no_job_is_taken_round_the_cluster() {
    let (mut site, _) = cluster(6, "requeue: true");
    site.slurm("a").has_gpu_jobs = true;
    for (node, code, is_requeued) in [("g1", 119, false), ("g2", 79, true)] {
        assert!(site.start(&name(node), None));
        site.raise_xid(&name(node), 0, code, None);
        site.settle();
        assert_eq!(site.slurm("a").jobs.pop().unwrap().node.is_none(), is_requeued, "{code}");
    }
    // The model names a job after its node.
    for is_requeued in [true, true, false] {
        set_fault(&mut site, &name("g2"), None);
        resume(&mut site, &name("g2"));
        assert!(site.start(&name("g2"), None));
        site.raise_xid(&name("g2"), 0, 79, None);
        site.settle();
        assert_eq!(site.slurm("a").jobs.pop().unwrap().node.is_none(), is_requeued);
    }
}

/// Each of these nodes fails the check for a while, and then two hours pass.
fn glitch(site: &mut Site, nodes: &[NodeName], check: &str) {
    for fault in [Some(check), None] {
        nodes.iter().for_each(|node| set_fault(site, node, fault));
        site.settle();
    }
    site.now = site.now.plus_seconds(7200);
    site.settle();
}

#[test]
fn a_fault_of_the_hardware_that_passes_is_tested_after_the_last_job_and_is_an_offence() {
    for check in ["xid", "slowdown", "infiniband", "roce"] {
        let (mut site, g1) = cluster(2, "reboot: true");
        for is_offender in [false, false, true] {
            assert!(site.start(&g1, None));
            let tests_run = site.bench(&g1).tests_run;
            glitch(&mut site, std::slice::from_ref(&g1), check);
            assert_eq!(drained(&mut site), "g1", "{check}");
            site.slurm("a").jobs.clear();
            site.settle();
            let is_tested = site.bench(&g1).tests_run > tests_run;
            assert_eq!((is_tested, drained(&mut site) == "g1"), (!is_offender, is_offender));
        }
        assert_eq!(site.bench(&g1).rungs, []);
        let has_tried_ports = site.plan.upkeep.records[&g1].result(&name("ib_write_bw")).is_some();
        assert_eq!(has_tried_ports, ["infiniband", "roce"].contains(&check));
    }
}

#[test]
fn a_full_disk_or_a_site_check_needs_no_test_and_is_no_offence() {
    for check in ["disk", "script"] {
        let (mut site, g1) = cluster(2, "reboot: true");
        assert!(site.start(&g1, None));
        (0..3).for_each(|_| glitch(&mut site, std::slice::from_ref(&g1), check));
        assert_eq!((drained(&mut site), site.bench(&g1).tests_run), (String::new(), 0));
    }
}

#[test]
fn a_slowdown_gets_no_rung_until_its_node_fails_a_test_or_breaks() {
    for breaks in [false, true] {
        let (mut site, g1) = cluster(2, "reboot: true");
        set_fault(&mut site, &g1, Some("slowdown"));
        run(&mut site, |_| {});
        assert_eq!(
            (stage(&site, &g1), site.bench(&g1).rungs.len()),
            (Some(RepairStage::Watching), 0)
        );
        site.bench(&g1).fails_tests = true;
        match breaks {
            true => site.raise_xid(&g1, 0, 79, Some(Rung::Reset)),
            false => set_fault(&mut site, &g1, None),
        }
        run(&mut site, |_| {});
        assert_eq!(site.bench(&g1).rungs, [Rung::Reset, Rung::Reboot, Rung::PowerCycle]);
        assert_eq!(drained(&mut site), "g1");
    }
}

#[test]
fn a_cause_outside_the_nodes_makes_no_offender_and_reboots_nothing() {
    // With three nodes the breaker drains one, and with six of them three.
    for (count, percent, out) in [(3, 30, "g1"), (6, 50, "g[1-3]")] {
        let (mut site, _) =
            cluster(count, &format!("reboot: true, max_drained_percent: {percent}"));
        let nodes = Vec::from_iter((1..=count).map(|n| name(&format!("g{n}"))));
        (0..3).for_each(|_| glitch(&mut site, &nodes, "slowdown"));
        assert_eq!(site.entries(&nodes[0], EntryKind::SharedGlitch), 3);
        assert_eq!(drained(&mut site), "");

        nodes.iter().for_each(|node| site.bench(node).fails_tests = true);
        (0..2).for_each(|_| glitch(&mut site, &nodes, "slowdown"));
        run(&mut site, |_| {});
        assert_eq!(drained(&mut site), out);
        assert!(
            nodes.iter().all(|node| site.bench(node).rungs.iter().all(|it| *it == Rung::Reset))
        );
    }
}

#[test]
fn a_machine_that_hangs_in_its_reboot_is_cycled_once_whenever_the_server_dies() {
    for (health, dies_before_the_bmc) in [("", false), ("", true), ("replace: true", true)] {
        let mut site = site();
        site.declare("g1");
        settled(
            &mut site,
            &format!(
                "pools: {{ gpu: {{ sku: gpu, count: 2 }} }}, health: {{ reboot: true, reset: false, {health} }}"
            ),
        );
        let g1 = name("g1");
        site.raise_xid(&g1, 0, 79, None);
        while !site.outlook.reboots.contains_key(&g1) {
            site.round();
        }
        site.set_connected(&g1, false);
        site.settle();
        site.now = site.now.plus_seconds(1800);
        site.replan();
        let mut cycles = 0;
        for is_taken in [!dies_before_the_bmc, true, true] {
            let orders = if is_taken { site.plan.boots.take_orders() } else { Vec::new() };
            cycles +=
                orders.iter().filter(|it| matches!(it.1, PowerOrder::CycleToMend { .. })).count();
            site.replan();
            site.plan.boots = Boots::default();
            site.replan();
        }
        site.now = site.now.plus_seconds(1800);
        site.settle();
        assert_eq!((cycles, stage(&site, &g1)), (1, Some(SERVICE)), "{health}");
    }
}

#[test]
fn nodes_that_a_project_keeps_busy_use_up_the_breaker_for_good() {
    let (mut site, _) = cluster(2, "replace: true, reset: false");
    for node in ["g1", "g2"].map(name::<NodeName>) {
        assert!(site.start(&node, None));
        site.raise_xid(&node, 0, 79, None);
        site.settle();
        site.now = site.now.plus_seconds(7200);
        site.settle();
    }
    assert_eq!(site.members("a"), "g[1-3],vm1");
}

#[test]
fn no_job_is_requeued_by_numbers_that_an_accept_has_shifted() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 1 } }, health: { requeue: true }");
    let g1 = name("g1");
    site.slurm("a").has_gpu_jobs = true;
    assert!(site.start(&g1, None));
    site.round();
    site.nodes.get_mut(&g1).unwrap().observed = Arc::new(crate::gpu_node(3));
    site.accept(&g1);
    site.raise_xid(&g1, 0, 79, None);
    site.settle();
    assert_eq!(site.slurm("a").jobs[0].node, Some(g1));
}

#[test]
fn a_node_under_repair_is_the_first_to_leave_and_is_not_counted_as_free() {
    let mut site = site();
    let g1 = name("g1");
    site.bench(&g1).fails_tests = true;
    for count in [2, 1] {
        let pool = format!("pools: {{ gpu: {{ sku: gpu, count: {count} }} }}");
        settled(&mut site, &format!("{pool}, health: {{ tests: [dcgm], reset: false }}"));
    }
    assert_eq!(site.members("a"), "g2,vm1");
    assert_eq!(muster_plan::obstacle(&site.plan, &g1, &site.nodes[&g1]), Some("under repair"));
}

#[test]
fn a_spare_that_passed_comes_before_a_nearer_one_on_which_no_test_could_run() {
    for (with_tools, told) in [
        ("g6", "g6, which has passed dcgm, nccl"),
        ("", "g4, which has passed only its health checks, since no test could run"),
    ] {
        let mut site = site();
        site.names().iter().for_each(|node| site.bench(node).lacks_tools = **node != *with_tools);
        for node in ["g1", "g4"] {
            site.nodes.get_mut(&name(node)).unwrap().labels.insert("rack".into(), "r1".into());
        }
        settled(&mut site, "pools: { gpu: { sku: gpu, count: 2 } }, health: { replace: true }");
        let g1 = name("g1");
        site.raise_xid(&g1, 0, 79, None);
        site.settle();
        let mut entries = site.plan.upkeep.records[&g1].entries.iter();
        let swap = entries.find(|entry| entry.kind == EntryKind::Replaced).unwrap();
        assert_eq!(swap.text, format!("it gives its place to {told}"));
        assert!(site.plan.membership(&name(&told[..2])).is_some());
    }
}
