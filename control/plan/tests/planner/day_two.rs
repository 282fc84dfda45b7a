//! Set scenes for two heads, reboots and a new release of Slurm.

use std::sync::Arc;

use muster_hostlist::fold;
use muster_model::{inventory::RebootRequest, names::NodeName, time::Moment};
use muster_plan::{ClusterPlan, Upgrade};

use crate::{
    drained,
    machine::Power,
    revise, set_fault, settled, site,
    site::{Site, name},
};

const POOL: &str = "pools: { gpu: { sku: gpu, count: all } }";
const TWO_HEADS: &str = "head: { count: 2 }, storage: { nfs: 'filer:/a' }";

fn cluster(site: &Site) -> &ClusterPlan {
    site.plan.clusters.values().next().unwrap()
}

#[test]
fn a_backup_drains_a_broken_gpu_and_no_change_begins_until_the_head_is_back() {
    let mut site = site();
    settled(&mut site, &format!("{POOL}, {TWO_HEADS}"));
    site.set_connected(&name("vm1"), false);
    set_fault(&mut site, &name("g2"), Some("script"));
    settled(&mut site, &format!("{POOL}, {TWO_HEADS}, features: [blue]"));
    assert_eq!((drained(&mut site), cluster(&site).staged.is_none()), ("g2".into(), true));

    site.set_connected(&name("vm1"), true);
    set_fault(&mut site, &name("g2"), None);
    site.settle();
    assert_eq!((site.state("a"), cluster(&site).backup_speaks), ("ready".into(), false));
    assert!(site.slurm("a").config.layout.groups[0].definition.features.contains(&name("blue")));
}

#[test]
fn a_cluster_that_is_short_of_workers_still_gets_a_new_head_and_keeps_its_jobs() {
    let mut site = site();
    let storage = "storage: { nfs: 'filer:/a' }";
    settled(&mut site, &format!("{POOL}, {storage}"));
    assert!(site.start(&name("g1"), None));
    settled(&mut site, &format!("pools: {{ gpu: {{ sku: gpu, count: 99 }} }}, {storage}"));
    site.replace_head(&name("a"), &name("vm1"));
    site.settle();
    assert_eq!((site.members("a"), site.state("a")), ("g[1-6],vm2".into(), "waiting".into()));
    assert_eq!(site.slurm("a").jobs.len(), 1);
    assert_eq!(
        *site.agents[&name::<NodeName>("g1")].running.as_ref().unwrap().blueprint.head.0,
        *"vm2"
    );
}

#[test]
fn a_node_that_does_not_come_back_well_from_its_reboot_keeps_its_turn() {
    let mut site = site();
    settled(&mut site, POOL);
    for (_, node) in site.nodes.iter_mut().filter(|(name, _)| name.starts_with('g')) {
        node.reboot = Some(RebootRequest {
            boot_id: String::new(),
            at_once: 2,
            by: String::new(),
            at: site.now,
            was_faulty: false,
        });
    }
    site.settle();
    assert_eq!(fold(site.outlook.reboots.keys()), "g[1-2]");
    site.set_connected(&name("g1"), false);
    site.nodes.get_mut(&name::<NodeName>("g2")).unwrap().boot_id = "new".to_owned();
    site.settle();
    assert_eq!(drained(&mut site), "g[1,3]");

    site.nodes.get_mut(&name::<NodeName>("g3")).unwrap().boot_id = "new".to_owned();
    set_fault(&mut site, &name("g3"), Some("script"));
    site.settle();
    assert_eq!(drained(&mut site), "g[1,3]");
}

fn install(site: &mut Site, node: &NodeName, release: &str) {
    Arc::make_mut(&mut site.nodes.get_mut(node).unwrap().observed).slurm = Some(name(release));
}

/// Those that are told to install the release.
fn installing(site: &mut Site) -> Vec<NodeName> {
    site.settle();
    let turns = cluster(site).upgrading.iter();
    turns.filter(|(_, turn)| **turn != Upgrade::Clearing).map(|(name, _)| name.clone()).collect()
}

#[test]
fn slurm_is_upgraded_from_the_heads_down_and_never_under_a_job() {
    let mut site = site();
    site.names().iter().for_each(|node| install(&mut site, node, "24.11"));
    let keys = format!(
        "{POOL}, {TWO_HEADS}, login: {{ enabled: true }}, health: {{ max_drained_percent: 50 }}"
    );
    settled(&mut site, &keys);
    assert!(site.start(&name("g1"), Some(name("c1"))));
    assert!(revise(&mut site, "a", &format!("{keys}, slurm: {{ release: '25.11' }}")));
    let mut turns = Vec::new();
    let mut take_turns = |site: &mut Site| {
        while let turn @ [_, ..] = &installing(site)[..] {
            turn.iter().for_each(|node| install(site, node, "25.11"));
            turns.push(fold(turn));
        }
    };
    take_turns(&mut site);
    assert_eq!((drained(&mut site), site.state("a")), ("g1".into(), "updating".into()));
    site.slurm("a").jobs.clear();
    take_turns(&mut site);
    assert_eq!(turns, ["vm2", "vm1", "g2", "g[3-5]", "g6", "g1", "c1"]);
    assert_eq!(site.state("a"), "ready");
}

#[test]
fn no_worker_is_upgraded_while_its_head_says_nothing() {
    let mut site = site();
    site.names().iter().for_each(|node| install(&mut site, node, "24.11"));
    install(&mut site, &name("vm1"), "25.11");
    settled(&mut site, POOL);
    site.slurm("a").answers = false;
    assert!(revise(&mut site, "a", &format!("{POOL}, slurm: {{ release: '25.11' }}")));
    assert_eq!(installing(&mut site), []);
    site.slurm("a").answers = true;
    assert_eq!(fold(installing(&mut site)), "g1");
}

#[test]
fn spares_reboot_a_few_at_a_time() {
    let mut site = site();
    for node in site.nodes.values_mut() {
        let (boot_id, by, at) = Default::default();
        node.reboot = Some(RebootRequest { boot_id, at_once: 3, by, at, was_faulty: false });
    }
    site.set_connected(&name("c1"), false);
    site.settle();
    assert_eq!(fold(site.outlook.reboots.keys()), "c[2-3]");
}

#[test]
fn a_machine_that_is_switched_off_during_an_outage_stays_off() {
    let mut site = site();
    site.provision();
    site.make_diskless(&name("g1"));
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 1 } }");
    let start = Moment(site.now);
    site.apply(&[&format!(
        "{{ kind: Maintenance, name: m, nodes: g1, start: '{start}', duration: 1h }}"
    )])
    .unwrap();
    site.machines.get_mut(&name::<NodeName>("g1")).unwrap().cannot_boot = true;
    site.go_down(&name("g1"), Power::Booting);
    site.boot_all();
    site.go_down(&name("g1"), Power::Off);
    for _ in 0..10 {
        site.now = site.now.plus_seconds(200);
        site.round();
        assert_eq!(site.carry_out_orders(), 0);
    }
    assert_eq!(site.members("a"), "g1,vm1");
    site.now = site.now.plus_seconds(3600);
    assert_eq!(site.carry_out_orders(), 0, "its BMC is asked about the boot that it began");
    site.now = site.now.plus_seconds(10);
    assert_eq!(site.carry_out_orders(), 1);
}
