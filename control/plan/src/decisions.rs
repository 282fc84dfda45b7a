//! The choices that the planner has made. They are stored, and the next plan starts from them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use muster_model::{
    inventory::{Held, Inventory, Node},
    machine::{Disk, Rails, Storage, Tenant},
    names::{Feature, Name, NodeName, PartitionName, SettingValue, UserName},
    report::CheckResult,
    resources::{
        ContainerRuntime, Directory, ExtraFile, JobOptions, Login, Mail, MemberRight, Mount,
        Profile, Role, Users,
    },
    slurm_version::SlurmVersion,
    units::Timestamp,
};
use muster_slurm::render::{AccountingConfig, Layout, NodeGroup};

use crate::{Cursor, Upkeep, attempts::Boots};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    /// The newest generation that was given to anything.
    pub generation: u64,
    pub clusters: BTreeMap<Name, ClusterPlan>,
    /// Machines that have left a cluster, and go to no other until they are clean.
    pub releasing: BTreeMap<NodeName, Release>,
    /// Machines that hold what the store knows nothing of, as they last said.
    pub orphans: BTreeMap<NodeName, Held>,
    pub upkeep: Upkeep,
    /// Never stored.
    pub boots: Boots,
}

impl Plan {
    pub fn membership(&self, node: &NodeName) -> Option<(&Name, &ClusterPlan, &Member)> {
        let mut clusters = self.clusters.iter();
        clusters.find_map(|(name, cluster)| Some((name, cluster, cluster.members.get(node)?)))
    }

    /// [`Self::membership`] for many nodes, whose neighbours by name are mostly in the same cluster.
    pub fn seats<'a>(
        &'a self,
    ) -> impl FnMut(&NodeName) -> Option<(&'a Name, &'a ClusterPlan, &'a Member)> {
        let mut last: Option<(&Name, &ClusterPlan, Cursor<Member>)> = None;
        move |node| {
            if let Some((name, cluster, members)) = &mut last
                && let Some(member) = members.get(node)
            {
                return Some((*name, *cluster, member));
            }
            let (name, cluster, member) = self.membership(node)?;
            last = Some((name, cluster, Cursor::new(&cluster.members)));
            Some((name, cluster, member))
        }
    }

    /// Generations follow the clock, so that a restored store gives out none a second time.
    pub(crate) fn next_generation(&self, now: Timestamp) -> u64 {
        (self.generation + 1).max(now.0)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Release {
    pub cluster: Name,
    /// Unknown for a release that was ordered by the first version.
    pub cluster_id: Option<String>,
    /// Whose quotas it counts against while it holds on to the cluster.
    pub project: Option<Name>,
    pub generation: u64,
    /// The newest config that the store gave out. A node with a newer one is not meant.
    pub last_issued: Option<u64>,
    /// Jobs are ended for it.
    pub force: bool,
    /// When last heard, the node was waiting for a job that it had found.
    pub is_held_up: bool,
    pub at: Timestamp,
    /// The tenant address that it may still be using.
    pub address: Option<Ipv4Addr>,
    /// Likewise on RoCE rails.
    pub rail_addresses: Vec<Ipv4Addr>,
}

impl Release {
    pub(crate) fn is_of_orphan(&self) -> bool {
        self.cluster_id.is_some() && self.last_issued.is_none()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClusterPlan {
    pub id: String,
    /// The profile that `members` satisfy. It lags the deployment's during a shortage.
    pub profile: Option<Arc<Profile>>,
    pub members: BTreeMap<NodeName, Member>,
    /// The second of two heads.
    pub backup: Option<NodeName>,
    /// The backup has the head's orders, and reports in its place.
    pub backup_speaks: bool,
    /// Its head is new, and starts no slurmctld until an admin has given it a queue.
    pub awaits_restore: bool,
    /// Workers that gave their places to spares. One that did not boot stays out until resumed.
    pub evicted: BTreeSet<NodeName>,
    /// When each did so for `health.replace`. It stays out until it is well.
    pub swapped: BTreeMap<NodeName, Timestamp>,
    /// The machines that were chosen to follow those.
    pub spares: BTreeSet<NodeName>,
    /// On its tenant network.
    pub addresses: BTreeMap<NodeName, Ipv4Addr>,
    /// One for each rail, in the order of the Network's.
    pub rail_addresses: BTreeMap<NodeName, Vec<Ipv4Addr>>,
    /// As it was when it was chosen.
    pub head_disk: Option<Disk>,
    /// Where its slurmdbd runs.
    pub accounting_host: Option<SettingValue>,
    /// The nearest to what was asked for that is safe now.
    pub next: Option<Arc<Blueprint>>,
    /// Sent to the head alone, to be tried.
    pub staged: Option<Issued>,
    /// The head took it before `staged`, and may have loaded it since.
    pub superseded: Option<Issued>,
    /// slurmctld runs it. Every member gets it, in its turn while there is a `rollout`.
    pub live: Option<Issued>,
    /// A report of this generation or later is of the live blueprint.
    pub live_since: u64,
    /// The newest generation that a blueprint was issued under.
    pub issued: u64,
    pub rollout: Option<Rollout>,
    pub refused: Option<Refused>,
    pub blocked: Option<Blocked>,
    /// Nodes whose slurm.conf lacks a node, on a release where that fails jobs.
    pub stale: BTreeSet<NodeName>,
    /// The generation that drained a deleted cluster.
    pub wind_down_since: Option<u64>,
    /// Set while changes that nobody asked for are gathered into one restart.
    pub batch: Option<Batch>,
    pub orders: HeadOrders,
    /// The generation of the head's blueprint and orders together.
    pub generation: u64,
    pub faults: BTreeMap<NodeName, Fault>,

    /// Members whose turn for `muster node reboot` has come, until they are back.
    pub rebooting: BTreeSet<NodeName>,
    /// Members whose turn for the profile's release of Slurm has come, until they run it.
    pub upgrading: BTreeMap<NodeName, Upgrade>,
    pub checks: Checks,
    /// Slurm has answered at least once, so jobs may exist.
    pub has_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Upgrade {
    Clearing,
    /// It has the order, which stands though Slurm no longer answers.
    Installing(SlurmVersion),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub role: Role,
    /// Set for compute nodes, and for a head that computes.
    pub pool: Option<PartitionName>,
    /// The SKU that it was chosen as.
    pub sku: Option<Name>,
    pub leaving: bool,
    /// It has been up in its role at least once.
    pub joined: bool,
}

/// All that members' files and accounts are made from.
#[derive(Debug, Clone, PartialEq)]
pub struct Blueprint {
    pub revision: u32,
    pub layout: Layout,
    pub head: (NodeName, Option<IpAddr>),
    pub backup: Option<(NodeName, Option<IpAddr>)>,
    pub login_nodes: Vec<(NodeName, Option<IpAddr>)>,
    /// Former login nodes, on which an srun may still run.
    pub leaving: Vec<(NodeName, Option<IpAddr>)>,
    pub login: Login,
    pub login_uid: u32,
    pub users: Users,
    pub groups: BTreeMap<UserName, u32>,
    /// What both the cluster's profile and its newest version allow.
    pub members_may: Vec<MemberRight>,
    pub directory: Option<Directory>,
    /// A compute node's are in its definition, where a change waits for its jobs.
    pub mounts: Vec<Mount>,
    pub containers: Vec<ContainerRuntime>,
    pub files: Vec<ExtraFile>,
    pub tenant: Option<Tenant>,
    pub rails: Option<RailPlan>,
    pub storage: Option<Storage>,
    /// The cluster whose munge key and slurmdbd this one uses, if not its own.
    pub auth_domain: Option<Name>,
    pub accounting: Option<AccountingConfig>,
    pub mail: Option<Mail>,
    pub jobs: JobOptions,
    /// Measured features, and the site's names for them.
    pub renamed: BTreeMap<Feature, Feature>,
}

/// A cluster's rails, and each node's address on each of them.
#[derive(Debug, Clone, PartialEq)]
pub struct RailPlan {
    pub rails: Rails,
    pub addresses: BTreeMap<NodeName, Vec<Ipv4Addr>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Issued {
    pub generation: u64,
    pub blueprint: Arc<Blueprint>,
    /// A fingerprint of what was asked for, whatever was held back from it.
    pub aim: u64,
    /// It brings back the last good config.
    pub restores: bool,
}

/// The live blueprint's way to the members.
#[derive(Debug, Clone, PartialEq)]
pub struct Rollout {
    /// What the others run meanwhile.
    pub previous: Issued,
    pub phase: Phase,
    pub canary: Option<NodeName>,
    /// The checks passed before, so their failing is the new config's doing.
    pub with_checks: bool,
    /// These settings and files have failed the checks, so they go nowhere without passing them.
    pub is_suspect: bool,
    /// The checks passed on the canary, and none was skipped.
    pub is_proven: bool,
    /// Since when the head has said that Slurm does not answer.
    pub silent_since: Option<Timestamp>,
    pub admitted: BTreeSet<NodeName>,
    /// Those that were admitted last, and since when they are waited for.
    pub wave: BTreeSet<NodeName>,
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Canary,
    Checks,
    Waves,
    /// No further node gets it, and the last good config is on its way to the head.
    Failed,
}

impl Rollout {
    pub(crate) fn new(previous: Issued, with_checks: bool, is_suspect: bool) -> Self {
        let (admitted, wave) = Default::default();
        Self {
            previous,
            phase: Phase::Canary,
            canary: None,
            with_checks,
            is_suspect,
            is_proven: false,
            silent_since: None,
            admitted,
            wave,
            since: None,
        }
    }

    pub(crate) fn admit(&mut self, wave: BTreeSet<NodeName>, now: Timestamp) {
        self.admitted.extend(wave.iter().cloned());
        self.wave = wave;
        self.since = Some(now);
    }
}

/// A blueprint that failed on the head or on a member.
#[derive(Debug, Clone, PartialEq)]
pub struct Refused {
    pub blueprint: Arc<Blueprint>,
    pub error: String,
    pub at: Timestamp,
    pub aim: u64,
    pub repeats: u32,
    /// Only a job shows what is wrong with it.
    pub by_checks: bool,
    /// The last good blueprint, if that is not the live one.
    pub fallback: Option<Arc<Blueprint>>,
}

/// The head found jobs in the way of a blueprint that no report had shown.
#[derive(Debug, Clone, PartialEq)]
pub struct Blocked {
    pub jobs: String,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Batch {
    pub opened: Timestamp,
    pub touched: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HeadOrders {
    pub drains: BTreeMap<NodeName, Drain>,
    pub checks: Vec<Vec<String>>,
    pub check_round: u64,
    pub cancel_jobs: bool,
    pub watch_closely: bool,
    pub canary: Option<NodeName>,
    /// Those that have not ended.
    pub windows: Vec<Window>,
    /// Those of the last hour.
    pub requeues: Vec<Requeue>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Requeue {
    pub job: String,
    pub node: NodeName,
    pub reason: String,
    pub at: Timestamp,
    /// The job still holds the dead GPU.
    pub is_due: bool,
    /// The head is told of it.
    pub is_watched: bool,
}

/// A Maintenance, as far as it concerns one cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct Window {
    pub name: Name,
    pub description: String,
    pub start: Timestamp,
    pub end: Timestamp,
    /// Slurm reserves those of them that compute.
    pub nodes: BTreeSet<NodeName>,
    /// These are all of the cluster's members.
    pub is_whole: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Drain {
    pub reason: String,
    /// The generation that first ordered it. Only a report of this one or later proves it.
    pub since: u64,
    /// It clears the way for a change.
    pub for_change: bool,
    /// The node stays drained after it has left.
    pub lasting: bool,
}

/// A fault that drains its node, or did lately.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fault {
    pub reason: String,
    pub cleared: Option<Timestamp>,
    /// How often it came back soon after clearing.
    pub relapses: u32,
    pub draining: bool,
    /// A GPU is broken, so the breaker has no say.
    pub gpu: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Checks {
    /// The live generation that the current round is about.
    pub of_generation: u64,
    pub result: Option<CheckResult>,
    /// Some round has passed.
    pub ever_passed: bool,
    /// The last round on the whole cluster has not.
    pub is_failing: bool,
    /// The settings or files have changed since a check last had room for its job.
    pub is_untried: bool,
}

impl ClusterPlan {
    pub fn head(&self) -> Option<&NodeName> {
        // An issued blueprint names it, which saves a search through thousands of members.
        let named = self
            .newest_issued()
            .and_then(|issued| self.members.get_key_value(&issued.blueprint.head.0));
        named
            .into_iter()
            .chain(&self.members)
            .find(|(name, member)| member.role == Role::Head && self.backup.as_ref() != Some(name))
            .map(|(name, _)| name)
    }

    /// The first, and then the backup.
    pub fn heads(&self) -> impl Iterator<Item = &NodeName> {
        self.head().into_iter().chain(&self.backup)
    }

    /// The head whose agent carries out drains and reports on Slurm.
    pub fn speaker(&self) -> Option<&NodeName> {
        self.backup.as_ref().filter(|_| self.backup_speaks).or_else(|| self.head())
    }

    /// Whether Slurm goes on without this head, because the other one is well.
    pub fn has_stand_in(&self, head: &NodeName, nodes: &Inventory) -> bool {
        let other = match self.backup.as_ref() == Some(head) {
            true => self.head(),
            false => self.backup.as_ref(),
        };
        let both = other.and_then(|other| nodes.get(other)).zip(self.live.as_ref());
        both.is_some_and(|(other, live)| other.runs(&self.id, live.generation))
    }

    pub fn head_node<'a>(&self, nodes: &'a Inventory) -> Option<&'a Node> {
        nodes.get(self.head()?)
    }

    /// Whether the head says that its slurmctld has loaded the live config.
    pub fn head_controls_live(&self, nodes: &Inventory) -> bool {
        let generation = self.live.as_ref().map_or(0, |live| live.generation);
        self.head_node(nodes).is_some_and(|head| head.controls(&self.id, generation))
    }

    pub fn failed_rollout(&self) -> Option<&Rollout> {
        self.rollout.as_ref().filter(|rollout| rollout.phase == Phase::Failed)
    }

    /// A spare has its place, so its project pays for it no longer.
    pub fn is_swapped(&self, name: &NodeName) -> bool {
        self.swapped.contains_key(name) && self.evicted.contains(name)
    }

    /// Whether Slurm's numbers for a node's GPUs are places in its accepted hardware. After an
    /// accept they are not, until the node's jobs have ended.
    pub fn knows_gpus_of(&self, name: &NodeName, node: &Node) -> bool {
        let group = self.live.as_ref().and_then(|live| live.blueprint.group_of(name));
        group.is_some_and(|group| group.definition.gpus.len() == node.hardware().devices().len())
    }

    pub fn is_leaving(&self, name: &NodeName) -> bool {
        self.members.get(name).is_some_and(|member| member.leaving)
    }

    /// What the head has been told to run.
    pub fn newest_issued(&self) -> Option<&Issued> {
        self.staged.as_ref().or(self.live.as_ref())
    }

    /// A node that has a newer config of this cluster got it from another store.
    pub fn last_issued(&self) -> u64 {
        self.issued.max(self.newest_issued().map_or(0, |issued| issued.generation))
    }

    /// Every blueprint that a member runs or may have to go back to.
    pub fn blueprints(&self) -> impl Iterator<Item = &Arc<Blueprint>> {
        let previous = self.rollout.iter().map(|rollout| &rollout.previous);
        let issued = self.staged.iter().chain(&self.superseded).chain(&self.live).chain(previous);
        let fallback = self.refused.iter().flat_map(|refused| &refused.fallback);
        issued.map(|issued| &issued.blueprint).chain(fallback)
    }

    /// The config to show: the planned one, unless it has failed.
    pub fn shown(&self) -> Option<&Arc<Blueprint>> {
        let live = self.live.as_ref().map(|live| &live.blueprint);
        if self.refused.is_some() { live } else { self.next.as_ref().or(live) }
    }

    /// A member's roles. A head with no login node beside it takes logins.
    pub fn roles(&self, member: &Member) -> Vec<Role> {
        let has_login_node = self.profile.as_ref().is_some_and(|profile| profile.login.has_node());
        let mut roles = vec![member.role];
        if member.role == Role::Head {
            roles.extend((!has_login_node).then_some(Role::Login));
            roles.extend(member.pool.is_some().then_some(Role::Compute));
        }
        roles
    }
}

impl Blueprint {
    /// The parts that people write, and that can so make jobs fail.
    pub(crate) fn has_settings_of(&self, other: &Self) -> bool {
        self.layout.settings == other.layout.settings && self.files == other.files
    }

    /// Each compute node's group and address.
    pub fn compute_nodes(&self) -> HashMap<&NodeName, (&NodeGroup, Option<IpAddr>)> {
        let groups = self.layout.groups.iter();
        groups
            .flat_map(|group| group.nodes.iter().map(move |(name, at)| (name, (group, *at))))
            .collect()
    }

    pub fn group_of(&self, node: &NodeName) -> Option<&NodeGroup> {
        let mut groups = self.layout.groups.iter();
        groups.find(|group| group.nodes.binary_search_by_key(&node, |(name, _)| name).is_ok())
    }

    pub fn computes(&self, node: &NodeName) -> bool {
        self.group_of(node).is_some()
    }

    /// Every member with its address. A head that computes comes twice.
    pub fn hosts(&self) -> impl Iterator<Item = &(NodeName, Option<IpAddr>)> {
        let compute = self.layout.groups.iter().flat_map(|group| &group.nodes);
        let heads = [&self.head].into_iter().chain(&self.backup);
        heads.chain(&self.login_nodes).chain(&self.leaving).chain(compute)
    }

    pub fn has_backup(&self, name: &NodeName) -> bool {
        self.backup.as_ref().is_some_and(|(backup, _)| backup == name)
    }

    /// The first place where users log in.
    pub fn entrance(&self) -> &(NodeName, Option<IpAddr>) {
        self.login_nodes.first().unwrap_or(&self.head)
    }

    /// With no login node, the heads do.
    pub fn takes_logins(&self, name: &NodeName) -> bool {
        match self.login_nodes.is_empty() {
            true => self.head.0 == *name || self.has_backup(name),
            false => self.login_nodes.iter().any(|(login, _)| login == name),
        }
    }
}
