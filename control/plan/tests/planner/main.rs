//! The planner against a simulated site: set scenes, and seeded random histories.

mod agent;
mod day_two;
mod file_systems;
mod histories;
mod images;
mod machine;
mod networks;
mod oracle;
mod overrides;
mod power;
mod repairs;
mod safety;
mod site;
mod slurm;
mod testing;
mod unordered_boots;
mod workbench;

use std::sync::Arc;

use muster_model::{
    conditions::{Condition, Severity},
    hardware::Hardware,
    names::NodeName,
    reasons::Wait,
    units::Mebibytes,
};
use site::{Site, name};

const SKUS: [&str; 2] = [
    "{ kind: Sku, name: gpu, match: { gpu: h100 } }",
    "{ kind: Sku, name: cpu, match: { gpus: 0, min_cpus: 32 } }",
];

fn gpu_node(gpus: u32) -> Hardware {
    Hardware::new(2, 32, 1, Mebibytes(512_000)).with_gpus(gpus, "NVIDIA H100 80GB HBM3")
}

/// `vm[1-2]`, `c[1-3]` and `g[1-6]`.
fn site() -> Site {
    let mut site = Site::default();
    (1..=2).for_each(|n| site.add(&format!("vm{n}"), Hardware::new(1, 4, 1, Mebibytes(16_000))));
    (1..=3).for_each(|n| site.add(&format!("c{n}"), Hardware::new(2, 24, 1, Mebibytes(192_000))));
    (1..=6).for_each(|n| site.add(&format!("g{n}"), gpu_node(4)));
    site.apply(&SKUS).unwrap();
    site.apply(&[&format!("{{ kind: Project, name: lab, quotas: {{ gpu: {} }} }}", oracle::QUOTA)])
        .unwrap();
    site
}

/// Gives the cluster a new version of its own profile, with these keys.
fn revise(site: &mut Site, cluster: &str, keys: &str) -> bool {
    let profile = format!("{{ kind: Profile, name: {cluster}, {keys} }}");
    site.apply(&[&profile]).unwrap();
    let version = site.intent.profile(&name(cluster), None).unwrap().0;
    let project = if cluster == "b" { "project: lab," } else { "" };
    let spec = format!(
        "{{ kind: Cluster, {project} name: {cluster}, profile: {cluster}, profile_version: {version} }}"
    );
    site.apply(&[&spec]).is_ok()
}

fn settled(site: &mut Site, keys: &str) {
    assert!(revise(site, "a", keys));
    site.settle();
}

/// `check` names the check that fails, if any does.
fn set_fault(site: &mut Site, node: &NodeName, check: Option<&str>) {
    let fault = check.map(|check| Condition {
        reboot_mends: check == "xid",
        ..Condition::new(Severity::Fault, name(check), format!("{check} failed"))
    });
    site.nodes.get_mut(node).unwrap().conditions = Vec::from_iter(fault);
}

fn drained(site: &mut Site) -> String {
    muster_hostlist::fold(site.slurm("a").drains.keys())
}

#[test]
fn a_sites_own_isolation_of_jobs_waits_for_them_and_other_flags_do_not() {
    for (key, value, waits) in [
        ("PrologFlags", "Alloc", false),
        ("PrologFlags", "x11", true),
        ("JobContainerType", "job_container/tmpfs", true),
    ] {
        let mut site = site();
        let pool = "pools: { gpu: { sku: gpu, count: 1 } }";
        settled(&mut site, &format!("{pool}, slurm: {{ cgroups: false }}"));
        assert!(site.start(&name("g1"), None));
        let slurm = format!("slurm: {{ cgroups: false, settings: {{ {key}: {value} }} }}");
        settled(&mut site, &format!("{pool}, {slurm}"));
        let is_set =
            |site: &mut Site| site.slurm("a").config.layout.settings.contains_key(&name(key));
        assert_eq!((is_set(&mut site), drained(&mut site) == "g1"), (!waits, waits), "{key}");
        site.slurm("a").jobs.clear();
        site.settle();
        assert!(is_set(&mut site) && drained(&mut site).is_empty(), "{key}");
    }
}

#[test]
fn plain_roles_get_plain_machines_and_a_picky_pool_is_not_starved() {
    let mut site = site();
    settled(
        &mut site,
        "login: { enabled: true }, pools: { any: { count: 1 }, cpu: { sku: cpu, count: 3 } }",
    );
    assert_eq!((site.state("a"), site.members("a")), ("ready".into(), "c[1-3],g1,vm[1-2]".into()));
}

#[test]
fn editing_a_sku_evicts_nothing() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 2 } }");
    site.apply(&["{ kind: Sku, name: gpu, match: { gpu: l40s } }"]).unwrap();
    site.settle();
    assert_eq!((site.state("a"), site.members("a")), ("ready".into(), "g[1-2],vm1".into()));
}

#[test]
fn scaling_down_takes_idle_nodes_first_and_then_names_the_job() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 4 } }");
    assert!(site.start(&name("g3"), None) && site.start(&name("g4"), None));
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 1 } }");
    assert_eq!((site.state("a"), site.members("a")), ("updating".into(), "g[3-4],vm1".into()));
    let waits = &site.outlook.clusters[&name("a")].members;
    assert!(
        waits.values().any(|wait| wait.to_string().contains("waits for job on-g")),
        "{waits:?}"
    );

    site.slurm("a").jobs.clear();
    site.settle();
    assert_eq!(
        (site.state("a"), site.plan.clusters[&name("a")].members.len()),
        ("ready".into(), 2)
    );
}

#[test]
fn a_refused_config_leaves_the_old_one_running() {
    let mut site = site();
    let good = "pools: { gpu: { sku: gpu, count: 1 } }";
    settled(&mut site, good);
    settled(
        &mut site,
        &format!("{good}, slurm: {{ settings: {{ {}: x }} }}", agent::BAD_FOR_SLURMCTLD),
    );
    assert_eq!((site.state("a"), site.slurm("a").restarts), ("failed".into(), 0));
    settled(&mut site, good);
    assert_eq!(site.state("a"), "ready");
}

#[test]
fn a_lost_gpu_drains_and_keeps_its_line_until_accepted() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 1 } }");
    let gres = |site: &mut Site| site.slurm("a").config.layout.groups[0].definition.gres();
    assert!(site.start(&name("g1"), None));
    let node = site.nodes.get_mut(&name("g1")).unwrap();
    node.observed = Arc::new(gpu_node(3));
    node.drift = node.hardware().differences(&node.observed);
    site.settle();
    assert_eq!((drained(&mut site), gres(&mut site)), ("g1".into(), "gpu:h100:4".into()));

    let node = site.nodes.get_mut(&name("g1")).unwrap();
    node.accepted = Some(node.observed.clone());
    node.drift = Vec::new();
    site.settle();
    assert_eq!(gres(&mut site), "gpu:h100:4", "a job still runs there");
    site.slurm("a").jobs.clear();
    site.settle();
    assert_eq!((drained(&mut site), gres(&mut site)), (String::new(), "gpu:h100:3".into()));
}

#[test]
fn the_breaker_caps_drains_and_a_relapse_is_held_longer() {
    let mut site = site();
    let health = "health: { max_drained_percent: 34, resume_after_seconds: 30 }";
    settled(&mut site, &format!("{health}, pools: {{ gpu: {{ sku: gpu, count: 6 }} }}"));
    let set_faults = |site: &mut Site, nodes: &[&str], is_sick: bool| {
        nodes.iter().for_each(|node| set_fault(site, &name(node), is_sick.then_some("script")));
        site.settle();
    };
    set_faults(&mut site, &["g1", "g2", "g3"], true);
    assert_eq!(drained(&mut site), "g[1-2]");
    assert_eq!(muster_hostlist::fold(site.outlook.clusters[&name("a")].past_breaker.keys()), "g3");
    // Each settling takes 40 s.
    set_faults(&mut site, &["g1", "g2", "g3"], false);
    assert_eq!(drained(&mut site), "");
    set_faults(&mut site, &["g1"], true);
    set_faults(&mut site, &["g1"], false);
    assert_eq!(drained(&mut site), "g1");
    site.settle();
    assert_eq!(drained(&mut site), "");
}

#[test]
fn a_burst_of_new_nodes_costs_few_restarts() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: all } }");
    for number in 7..=150 {
        site.add(&format!("g{number}"), gpu_node(4));
        site.now.0 += 200;
        site.round();
    }
    site.settle();
    assert_eq!((site.state("a"), site.members("a")), ("ready".into(), "g[1-150],vm1".into()));
    assert!(site.slurm("a").restarts <= 3, "{} restarts", site.slurm("a").restarts);
}

#[test]
fn a_cluster_without_its_head_or_slurmctld_is_down_unless_the_server_has_just_started() {
    let mut site = site();
    settled(&mut site, "pools: { gpu: { sku: gpu, count: 1 } }");
    site.slurm("a").answers = false;
    site.settle();
    assert_eq!(site.state("a"), "down");
    site.slurm("a").answers = true;

    site.set_connected(&name("vm1"), false);
    site.nodes.get_mut(&name("vm1")).unwrap().may_reconnect_until = site.now.plus_seconds(30);
    site.replan();
    assert_eq!(site.state("a"), "degraded");
    site.now = site.outlook.wake_at().unwrap();
    site.replan();
    assert_eq!(site.state("a"), "down");
    assert_eq!(site.outlook.clusters[&name("a")].waits, [Wait::HeadOffline(name("vm1"))]);

    site.set_connected(&name("vm1"), true);
    site.settle();
    assert_eq!(site.state("a"), "ready");
}

#[test]
fn a_cluster_is_degraded_while_the_head_with_its_slurmdbd_is_offline() {
    let mut site = site();
    settled(&mut site, "accounting: {}, pools: { gpu: { sku: gpu, count: 1 } }");
    site.apply(&["{ kind: Cluster, name: b, profile: a, auth_domain: a }"]).unwrap();
    site.settle();
    assert_eq!(site.state("b"), "ready");
    site.set_connected(&name("vm1"), false);
    site.settle();
    assert_eq!([site.state("a"), site.state("b")], ["down", "degraded"]);
}

#[test]
fn an_admins_resume_ends_the_pause_after_a_fault() {
    let mut site = site();
    settled(
        &mut site,
        "health: { resume_after_seconds: 600 }, pools: { gpu: { sku: gpu, count: 1 } }",
    );
    for check in [Some("xid"), None] {
        set_fault(&mut site, &name("g1"), check);
        site.settle();
        assert_eq!(drained(&mut site), "g1");
    }
    site.nodes.get_mut(&name("g1")).unwrap().faults_cleared_at = site.now;
    site.settle();
    assert_eq!(drained(&mut site), "");
}
