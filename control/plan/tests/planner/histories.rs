//! Whatever happens in whatever order, no job dies, and afterwards every cluster settles.

use std::sync::Arc;

use fastrand::Rng;
use muster_plan::{names::NodeName, planner::ClusterState};

use crate::{
    gpu_node, revise, set_fault, site,
    site::{BAD_SETTING, Site, name},
};

const CLUSTERS: [&str; 2] = ["a", "b"];

fn random_profile(rng: &mut Rng, may_be_bad: bool) -> String {
    let mut pick = |choices: &[&str]| choices[rng.usize(..choices.len())].to_owned();
    let bad = format!("{BAD_SETTING}: x");
    format!(
        "head: {{ compute: {} }}, login: {{ enabled: {} }}, rename: {{ {} }}, \
         slurm: {{ node_port: {}, settings: {{ {} }} }}, \
         pools: {{ {}: {{ sku: gpu, count: {} }}, other: {{ {} count: {} }} }}",
        pick(&["false", "false", "true"]),
        pick(&["false", "false", "true"]),
        pick(&["", "", "h100: hopper"]),
        pick(&["6818", "6818", "6818", "7818"]),
        pick(&["", "", "", "", if may_be_bad { &bad } else { "" }]),
        pick(&["gpu", "gpu", "renamed"]),
        pick(&["1", "2", "3", "all"]),
        pick(&["sku: cpu,", "sku: gpu,", ""]),
        pick(&["0", "1", "2"]),
    )
}

fn random_event(site: &mut Site, rng: &mut Rng) {
    let node: NodeName = rng.choice(site.nodes.keys()).unwrap().clone();
    let cluster = rng.choice(CLUSTERS).unwrap();
    match rng.u32(..100) {
        0..25 => site.replan(),
        25..45 => site.catch_up(&node),
        45..58 => {
            let head = site.plan.clusters.get(&name(cluster)).and_then(|it| it.head()).cloned();
            head.into_iter().for_each(|head| site.catch_up(&head));
        }
        58..70 => site.report(&name(cluster)),
        70..82 => drop(site.submit(&node)),
        82..87 => site.heads.values_mut().for_each(|head| head.jobs.retain(|job| job.0 != node)),
        87..90 => site.now = site.now.plus_seconds(rng.u64(..20)),
        90..94 => drop(revise(site, cluster, &random_profile(rng, true))),
        94..96 => site.set_connected(&node, rng.u8(..3) > 0),
        96 => set_fault(site, &node, rng.bool()),
        97 if node.starts_with('g') => {
            let machine = site.nodes.get_mut(&node).unwrap();
            machine.observed = Arc::new(gpu_node(rng.u32(2..=4)));
            machine.accepted = Some(machine.observed.clone());
        }
        98 => {
            if let Some(deployment) = site.intent.deployments.get_mut(&name(cluster)) {
                Arc::make_mut(deployment).replacing = [node].into();
            }
        }
        _ if rng.u8(..4) == 0 => {
            site.intent.delete_cluster(&name(cluster), site.now, false).unwrap()
        }
        _ => {}
    }
}

#[test]
fn no_history_kills_a_job_or_fails_to_settle() {
    let seeds = std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap());
    let (mut jobs_seen, mut ready_seen) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut site, mut rng) = (site(), Rng::with_seed(seed));
        for _ in 0..600 {
            random_event(&mut site, &mut rng);
            jobs_seen += site.heads.values().map(|head| head.jobs.len()).sum::<usize>();
        }

        site.heads.values_mut().for_each(|head| head.jobs.clear());
        for node in Vec::from_iter(site.nodes.keys().cloned()) {
            set_fault(&mut site, &node, false);
            site.set_connected(&node, true);
        }
        for cluster in CLUSTERS {
            revise(&mut site, cluster, &random_profile(&mut rng, false));
        }
        site.replan();
        site.now = site.now.plus_seconds(3600);
        site.settle();
        assert!(site.plan.releasing.is_empty());
        for (name, outlook) in &site.outlook.clusters {
            let is_ready = outlook.state == ClusterState::Ready;
            assert!(is_ready || outlook.state == ClusterState::Waiting, "{name}: {outlook:?}");
            assert!(!is_ready || site.plan.clusters[name].orders.drains.is_empty());
            ready_seen += u64::from(is_ready);
        }
    }
    assert!(jobs_seen > 0 && ready_seen > seeds / 2, "the histories prove too little");
}
