//! A site in miniature: machines, heads and jobs that move one small step at a time, so that any
//! order of events can be tried. It knows what kills a job, and panics if a plan does it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use muster_plan::{
    hardware::Hardware,
    intent::{Intent, Refusal, Stamp},
    inventory::{self, CheckResult, Host, Inventory, Node, Progress, Report, SlurmNode},
    names::{Name, NodeName, PartitionName},
    planner::{self, Blueprint, HeadOrders, Outlook, Plan, World},
    resources::Resource,
    slurm::HostPaths,
    units::Timestamp,
};

/// A head's agent and its slurmctld.
#[derive(Default)]
pub struct Head {
    generation: u64,
    pub config: Option<Arc<Blueprint>>,
    pub orders: HeadOrders,
    pub jobs: Vec<(NodeName, PartitionName)>,
    pub restarts: u32,
}

#[derive(Default)]
pub struct Site {
    pub intent: Intent,
    pub nodes: Inventory,
    pub reports: BTreeMap<Name, Report>,
    pub plan: Plan,
    pub outlook: Outlook,
    pub heads: BTreeMap<Name, Head>,
    pub now: Timestamp,
    /// The cluster whose secrets each machine holds.
    holds: HashMap<NodeName, String>,
}

pub fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// A config with this setting fails the head's trial.
pub const BAD_SETTING: &str = "NoSuchKey";

impl Site {
    pub fn add(&mut self, node: &str, hardware: Hardware) {
        let hardware = Arc::new(hardware);
        let (user, hostname, paths) = (name("root"), name(node), HostPaths::default());
        let host = Host { managed: true, systemd: true, user, hostname, paths };
        let machine = Node {
            admitted: true,
            accepted: Some(hardware.clone()),
            observed: hardware,
            host: Some(Arc::new(host)),
            progress: Some(Progress::default()),
            ..Node::default()
        };
        self.nodes.insert(name(node), machine);
    }

    /// Each text is one resource.
    pub fn apply(&mut self, documents: &[&str]) -> Result<(), Refusal> {
        let parse = |text: &&str| serde_saphyr::from_str::<Resource>(text).unwrap();
        let mut intent = self.intent.clone();
        intent.apply(documents.iter().map(parse).collect(), &[], &self.stamp())?;
        self.intent = intent;
        Ok(())
    }

    pub fn stamp(&mut self) -> Stamp {
        self.now.0 += 1;
        Stamp { by: "test".to_owned(), at: self.now }
    }

    pub fn replan(&mut self) {
        let Self { intent, nodes, reports, now, .. } = self;
        let world = World { intent, nodes, reports, images: &BTreeMap::new(), now: *now };
        let (plan, outlook) = planner::plan(world, &self.plan);
        assert!(plan == planner::plan(world, &self.plan).0, "planning is not deterministic");
        let again = planner::plan(world, &plan).0;
        assert!(plan == again, "planning twice changed the plan");
        let mut seen = BTreeSet::from_iter(plan.releasing.keys());
        let mut members = plan.clusters.values().flat_map(|cluster| cluster.members.keys());
        assert!(members.all(|node| seen.insert(node)), "a machine is in two places");
        (self.plan, self.outlook) = (plan, outlook);

        for (name, _) in self.outlook.clusters.iter().filter(|(_, cluster)| cluster.is_gone) {
            let head = self.heads.remove(name).unwrap_or_default();
            assert!(head.jobs.is_empty(), "{name} was deleted under {:?}", head.jobs);
            self.intent.deployments.remove(name);
            self.reports.remove(name);
        }
    }

    /// The node acts on its newest assignment.
    pub fn catch_up(&mut self, node: &NodeName) {
        if self.nodes[node].progress.is_none() {
            return;
        }
        let mut progress = Progress { generation: self.plan.generation, ..Progress::default() };
        for (name, cluster) in &self.plan.clusters {
            let is_head = cluster.head() == Some(node);
            let issued = if is_head { cluster.newest_issued() } else { cluster.live.as_ref() };
            let is_named = |it: &&planner::Issued| it.blueprint.hosts().any(|host| host.0 == *node);
            let Some(issued) = issued.filter(is_named) else { continue };
            progress.generation = if is_head { cluster.generation } else { issued.generation };
            progress.cluster_id = Some(cluster.id.clone());
            if is_head {
                let head = self.heads.entry(name.clone()).or_default();
                progress.config_error = head.take(&issued.blueprint).err();
                (head.generation, head.orders) = (cluster.generation, cluster.orders.clone());
            }
        }
        match progress.cluster_id.clone() {
            Some(id) => {
                let before = self.holds.insert(node.clone(), id.clone());
                assert!(before.is_none_or(|it| it == id), "{node} changed clusters uncleaned");
            }
            None => {
                self.holds.remove(node);
                let mut jobs = self.heads.values().flat_map(|head| &head.jobs);
                assert!(!jobs.any(|job| job.0 == *node), "{node} was released under a job");
            }
        }
        self.nodes.get_mut(node).unwrap().progress = Some(progress);
    }

    pub fn set_connected(&mut self, node: &NodeName, connected: bool) {
        self.nodes.get_mut(node).unwrap().progress = connected.then(Progress::default);
        self.reports.retain(|name, _| self.plan.clusters[name].head() != Some(node));
    }

    pub fn report(&mut self, cluster: &Name) {
        let is_connected = |node| self.nodes[node].progress.is_some();
        let (Some(head), Some(plan)) = (self.heads.get(cluster), self.plan.clusters.get(cluster))
        else {
            return;
        };
        let Some(config) = head.config.as_ref().filter(|_| plan.head().is_some_and(is_connected))
        else {
            return;
        };
        let nodes = config.compute_nodes().into_keys().map(|node| {
            let jobs = (0..head.jobs.len()).filter(|at| head.jobs[*at].0 == *node).collect();
            let drained = head.orders.drains.contains_key(node);
            (node.clone(), SlurmNode { drained, up: true, jobs, ..SlurmNode::default() })
        });
        let jobs = head.jobs.iter().map(|(node, partition)| inventory::Job {
            id: format!("on-{node}"),
            user: "someone".to_owned(),
            partition: partition.to_string(),
        });
        let report = Report {
            generation: head.generation,
            nodes: nodes.collect(),
            jobs: jobs.collect(),
            checks: Some(CheckResult { round: head.orders.check_round, ..CheckResult::default() }),
            ..Report::default()
        };
        self.reports.insert(cluster.clone(), report);
    }

    /// Starts a job there if Slurm would.
    pub fn submit(&mut self, node: &NodeName) -> bool {
        self.heads.iter_mut().any(|(cluster, head)| {
            // A node runs no slurmd before it has the cluster's files.
            let is_member = self.holds.get(node) == Some(&self.plan.clusters[cluster].id);
            let Some(config) = head.config.as_ref().filter(|_| is_member) else { return false };
            let is_open = |name: &&PartitionName| {
                config.layout.partitions.iter().any(|it| it.name == **name && !it.retired)
            };
            let group = config.compute_nodes().get(node).map(|(group, _)| *group);
            let partition = group.and_then(|group| group.partitions.iter().find(is_open));
            let partition = partition.filter(|_| !head.orders.drains.contains_key(node));
            partition.map(|it| head.jobs.push((node.clone(), it.clone()))).is_some()
        })
    }

    /// Lets everything that can happen by itself happen.
    pub fn settle(&mut self) {
        for _ in 0..20 {
            self.replan();
            for node in Vec::from_iter(self.nodes.keys().cloned()) {
                self.catch_up(&node);
            }
            for cluster in Vec::from_iter(self.heads.keys().cloned()) {
                self.report(&cluster);
            }
            self.now = self.now.plus_seconds(2);
        }
        self.replan();
    }

    pub fn members(&self, cluster: &str) -> String {
        muster_hostlist::fold(self.plan.clusters[&name::<Name>(cluster)].members.keys())
    }

    pub fn state(&self, cluster: &str) -> String {
        self.outlook.clusters[&name::<Name>(cluster)].state.to_string()
    }

    pub fn head(&mut self, cluster: &str) -> &mut Head {
        self.heads.get_mut(&name::<Name>(cluster)).unwrap()
    }
}

impl Head {
    fn take(&mut self, new: &Arc<Blueprint>) -> Result<(), String> {
        if new.layout.settings.keys().any(|key| &**key == BAD_SETTING) {
            return Err("unknown key".to_owned());
        }
        let Some(old) = self.config.replace(new.clone()) else { return Ok(()) };
        self.restarts += u32::from(old.layout != new.layout);
        let (before, after) = (old.compute_nodes(), new.compute_nodes());
        for (node, partition) in &self.jobs {
            let (group, _) = after.get(node).unwrap_or_else(|| panic!("busy {node} was removed"));
            let (was, is) = (&before[node].0.definition, &group.definition);
            assert!(was.shape == is.shape && was.gres() == is.gres(), "busy {node} was redefined");
            assert!(group.partitions.contains(partition), "busy {node} left {partition}");
            assert!(
                new.layout.partitions.iter().any(|it| it.name == *partition),
                "{partition} is gone"
            );
            assert_eq!(old.layout.foundation, new.layout.foundation, "ports changed under a job");
        }
        Ok(())
    }
}
