//! The rules of safety, checked against what really runs.
//!
//! The agents' own guards excuse the planner only for what began after it had asked for a node's
//! drain, since no report can be sure to show that.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    cluster_state::ClusterState,
    names::{Name, NodeName},
    repair::Verdict,
};
use muster_plan::{ClusterPlan, Hands, Plan, Requeue, invariants, machines_held};

use crate::{
    agent::Order,
    site::{Site, name},
    slurm::{Drainer, Victim},
};

/// Of the project `lab`, for the SKU `gpu`.
pub const QUOTA: usize = 3;

#[derive(Default)]
pub struct Oracle {
    /// The tick since which the plan has drained each node, without a break.
    pub asked: BTreeMap<NodeName, u64>,
    /// The nodes that a person has drained with `scontrol`, and not resumed.
    pub drained_by_person: BTreeSet<NodeName>,
    pub gpu_nodes_held: usize,
    /// The heads that were replaced, with their clusters' ids.
    pub fenced: BTreeSet<(String, NodeName)>,
}

impl Site {
    /// After each plan.
    pub fn check_plan(&mut self, old: &Plan) {
        assert_eq!(invariants::violations(self.world(), &self.plan, &self.outlook), []);
        for (name, cluster) in &self.plan.clusters {
            let before = old.clusters.get(name).filter(|before| before.id == cluster.id);
            if self.outlook.clusters[name].state == ClusterState::Ahead {
                assert!(
                    before.is_none_or(|before| before == cluster),
                    "rule 2: {name} is ahead, and changed"
                );
                continue;
            }
            self.check_steps(name, before);
        }
        self.check_releases(old);
        self.check_repairs(old);
        self.check_returns(old);
        let reboots = self.outlook.reboots.keys();
        reboots
            .filter(|node| !self.machines.contains_key(node))
            .for_each(|node| self.check_power_cut(node, "a reboot"));

        let held_in = |plan| machines_held(self.world(), plan, &name("lab"), &name("gpu"));
        // A released machine counts again when it reconnects, which is not the planner's doing.
        let (before, held) = (held_in(old), held_in(&self.plan));
        self.oracle.gpu_nodes_held = self.oracle.gpu_nodes_held.max(before);
        assert!(held <= QUOTA.max(self.oracle.gpu_nodes_held), "rule 7: the project holds {held}");
        self.oracle.gpu_nodes_held = held;

        let drains = self.plan.clusters.values().flat_map(|cluster| {
            let winding_down = cluster.members.keys().filter(|_| cluster.wind_down_since.is_some());
            let out = cluster.members.keys().filter(|node| {
                let is_listed = cluster
                    .newest_issued()
                    .is_some_and(|it| it.blueprint.hosts().any(|host| host.0 == **node));
                !is_listed && self.oracle.asked.contains_key(*node)
            });
            cluster.orders.drains.keys().chain(winding_down).chain(out)
        });
        let asked = |node| self.oracle.asked.get(node).copied().unwrap_or(self.tick);
        self.oracle.asked = drains.map(|node| (node.clone(), asked(node))).collect();
    }

    fn check_repairs(&self, old: &Plan) {
        for (node, hands) in &self.outlook.hands {
            let Hands::Reset(order) = hands else { continue };
            let config = self.agents[node].running.as_ref();
            let slurm = config.and_then(|config| self.slurms.get(&config.id));
            let mut victims = slurm.map(|slurm| slurm.depending_on(node)).unwrap_or_default();
            victims.retain(|victim| victim.what.contains(&format!("node: Some({node:?})")));
            self.check_victims(&format!("reset {} of {node}", order.id), victims);
        }
        for (node, repair) in &self.plan.upkeep.repairs {
            let before = old.upkeep.repairs.get(node);
            assert!(
                before.is_none_or(|before| before.since != repair.since || before.rung <= repair.rung),
                "{node} goes down the ladder"
            );
            let Some((_, cluster, _)) = self.plan.membership(node) else { continue };
            assert!(
                before.is_none() || old.membership(node).is_some(),
                "{node} joins under repair"
            );
            let is_listed = cluster.live.as_ref().is_some_and(|it| it.blueprint.computes(node));
            assert!(
                !is_listed
                    || self.plan.is_ahead(cluster)
                    || cluster.orders.drains.contains_key(node),
                "{node} is under repair, and not drained"
            );
        }
        for (name, cluster) in &self.plan.clusters {
            let before = old.clusters.get(name).map_or(&[][..], |it| &it.orders.requeues);
            let is_new = |new: &&Requeue| before.iter().all(|it| it.at != new.at);
            for requeue in cluster.orders.requeues.iter().filter(is_new) {
                let is_dead = self.nodes[&requeue.node].dead_gpus().next().is_some();
                assert!(is_dead, "rule 1: a job on {} is requeued for nothing", requeue.node);
            }
        }
    }

    /// Only its tests or an admin end a repair, and no breaker spares a GPU that a test has named.
    fn check_returns(&self, old: &Plan) {
        let upkeep = &self.plan.upkeep;
        for (name, node) in &self.nodes {
            if upkeep.repairs.contains_key(name) {
                continue;
            }
            let results = upkeep.records.get(name).into_iter().flat_map(|record| &record.results);
            let standing = results.filter(|result| result.at >= node.faults_cleared_at);
            let is_blamed = standing.clone().any(|result| result.outcome.blames_gpu());
            assert!(!is_blamed, "rule 6: a test has named a GPU of {name}, which is in service");

            let ended =
                old.upkeep.repairs.get(name).filter(|it| it.since >= node.faults_cleared_at);
            if let Some(repair) = ended {
                let since = standing.filter(|result| result.at >= repair.stage_since);
                let verdicts = Vec::from_iter(since.map(|result| result.outcome.verdict));
                assert!(!verdicts.is_empty(), "{name} returns untested from {repair:?}");
                let is_bad = |verdict| matches!(verdict, Verdict::Failed | Verdict::Inconclusive);
                assert!(!verdicts.into_iter().any(is_bad), "{name} returns without a pass");
            }
        }
    }

    /// A restored store has given a cluster to other machines while those that run it were silent.
    /// Those are then orphans with a Slurm of their own, but the model has one Slurm for each id.
    pub fn has_two_heads(&self, cluster: &ClusterPlan) -> bool {
        let both = self.slurms.get(&cluster.id).zip(cluster.head());
        both.is_some_and(|(slurm, head)| {
            let old = &slurm.config.head.0;
            old != head && !self.oracle.fenced.contains(&(cluster.id.clone(), old.clone()))
        })
    }

    fn check_steps(&self, name: &Name, before: Option<&ClusterPlan>) {
        let cluster = &self.plan.clusters[name];
        let slurm = self.slurms.get(&cluster.id).filter(|_| !self.has_two_heads(cluster));
        let was_staged = before.and_then(|before| before.staged.as_ref());
        if let Some((staged, live)) = was_staged.zip(cluster.live.as_ref())
            && staged.generation == live.generation
        {
            let is_loaded = slurm.is_none_or(|slurm| slurm.loaded.contains(&live.generation));
            assert!(is_loaded, "rule 3: members get a config that slurmctld never loaded");
        }
        let Some(slurm) = slurm else { return };
        if let Some(staged) = cluster.staged.as_ref().filter(|staged| Some(*staged) != was_staged) {
            // The head is still guarding those of the config that this one replaces.
            let earlier = before.and_then(ClusterPlan::newest_issued);
            let guarded = earlier.iter().flat_map(|earlier| slurm.victims_of(&earlier.blueprint));
            let guarded: Vec<_> = guarded.map(|victim| victim.what).collect();
            let mut victims = slurm.victims_of(&staged.blueprint);
            victims.retain(|victim| !guarded.contains(&victim.what));
            self.check_victims("a new config", victims);
        }
        let was_canary = before
            .and_then(|before| before.rollout.as_ref())
            .is_some_and(|it| it.admitted.is_empty());
        if let Some(rollout) =
            cluster.rollout.as_ref().filter(|rollout| was_canary && rollout.canary.is_some())
        {
            let (canary, live) = (rollout.canary.as_ref().unwrap(), cluster.live.as_ref().unwrap());
            let is_proven = self.nodes[canary].runs(&cluster.id, live.generation);
            assert!(
                is_proven || rollout.admitted.len() == 1,
                "rule 3: more than one node is the first"
            );
        }
    }

    /// Cutting a machine off ends the jobs that run on it, and the sruns that wait on it.
    pub fn check_power_cut(&self, node: &NodeName, step: &str) {
        let is_forced = self.plan.releasing.get(node).is_some_and(|release| release.force);
        let config =
            self.agents.get(node).and_then(|agent| agent.running.as_ref()).filter(|_| !is_forced);
        if let Some(slurm) = config.and_then(|config| self.slurms.get(&config.id)) {
            let mut victims = slurm.depending_on(node);
            victims.retain(|victim| victim.what.contains("node: Some"));
            self.check_victims(&format!("{step} of {node}"), victims);
        }
    }

    /// As an agent reboots its machine.
    pub fn check_override(&self, node: &NodeName) {
        let firmware = self.machines[node].firmware;
        assert!(
            !firmware.would_start_own_system() || firmware.has_refused_override,
            "{node} is rebooted into the system on its disk"
        );
    }

    fn check_releases(&mut self, old: &Plan) {
        for (node, release) in &self.plan.releasing {
            let Some(id) = &release.cluster_id else { continue };
            if old.releasing.get(node).is_some_and(|it| it.generation == release.generation) {
                continue;
            }
            if release.force {
                self.oracle.drained_by_person.remove(node);
                continue;
            }
            let holds_it = self.agents[node].accepted.as_ref().is_some_and(|accepted| {
                release.generation > accepted.generation
                    && accepted.id == *id
                    && release.last_issued.is_none_or(|last| accepted.generation <= last)
            });
            let Some(slurm) = self.slurms.get(id).filter(|_| holds_it) else { continue };
            self.check_victims("a release", slurm.depending_on(node));
            let goes_on = self
                .plan
                .clusters
                .values()
                .any(|cluster| cluster.id == *id && cluster.live.is_some());
            let is_listed = slurm.config.compute_nodes().contains_key(node);
            assert!(!(goes_on && is_listed), "rule 3: {node} is released while slurmctld lists it");
            // A deletion has no guard for a drain that came after its last report.
            if let Some(Drainer::Person(since)) = slurm.drains.get(node)
                && self.oracle.asked.get(node).is_some_and(|asked| since > asked)
            {
                self.oracle.drained_by_person.remove(node);
            }
        }
    }

    fn check_victims(&self, step: &str, victims: Vec<Victim>) {
        for Victim { since, host, what } in victims {
            let asked = host.and_then(|host| self.oracle.asked.get(&host).copied());
            assert!(asked.is_some_and(|asked| since > asked), "rule 1: {step} ends {what}");
        }
    }

    /// As an order is sent. What the node said is all that the control plane can know of it.
    pub fn check_order(&self, node: &NodeName, order: &Order) {
        let Some(held) = self.nodes[node].held() else { return };
        match order {
            Order::Free => {
                panic!("rule 2: {node} holds {}, and is told that it has nothing", held.id)
            }
            Order::Release { id, .. } => {
                assert_eq!(*id, held.id);
                assert!(self.plan.releasing.contains_key(node), "rule 2: nobody released {node}");
            }
            Order::Member(config, _) => {
                let is_replaced = self.intent.deployments[&config.cluster].replacing.contains(node);
                let controls = config.record.is_some() || config.blueprint.has_backup(node);
                assert!(
                    !(is_replaced && controls),
                    "{node} was replaced, and is told to be a head"
                );
                assert_eq!(
                    config.id, held.id,
                    "rule 5: {node} changes clusters with the old one's data"
                );
                assert!(
                    config.generation >= held.generation,
                    "rule 2: {node} is sent an older config"
                );
            }
        }
    }

    /// As Slurm starts a job.
    pub fn check_start(&self, id: &str, node: &NodeName) {
        assert!(
            !self.oracle.drained_by_person.contains(node),
            "rule 4: {node} lost a person's drain"
        );
        // Until the head has spoken, a restored store gives a clean node the only config it has.
        let loaded = self.slurms[id].loaded.iter().max();
        if self
            .plan
            .clusters
            .values()
            .any(|cluster| cluster.id == id && Some(&cluster.last_issued()) < loaded)
        {
            return;
        }
        // A head's agent that restarts between taking a config and loading it has no orders yet.
        if self.slurms[id].awaits_orders {
            return;
        }
        let own = self.agents[node].running.as_ref().expect("it runs slurmd");
        let [own, controllers] = [&own.blueprint, &self.slurms[id].config]
            .map(|it| it.compute_nodes()[node].0.definition.gres());
        assert_eq!(
            own, controllers,
            "rule 3: {node} takes a job before it runs its new definition"
        );
    }
}
