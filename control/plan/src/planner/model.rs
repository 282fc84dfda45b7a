//! The choices that the planner has made. They are stored, and the next plan starts from them.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    inventory::CheckResult,
    names::{Name, NodeName, PartitionName},
    resources::{ExtraFile, Login, Profile, Role, User},
    slurm::{Layout, NodeGroup},
    units::Timestamp,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    /// The newest generation that was given to anything.
    pub generation: u64,
    pub clusters: BTreeMap<Name, ClusterPlan>,
    /// Machines that have left a cluster, and go to no other until they are clean.
    pub releasing: BTreeMap<NodeName, Release>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub cluster: Name,
    pub generation: u64,
    #[serde(default)]
    pub at: Timestamp,
    /// The tenant address that it may still be using.
    #[serde(default)]
    pub address: Option<std::net::Ipv4Addr>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterPlan {
    pub id: String,
    /// The profile that `members` satisfy. It lags the deployment's during a shortage.
    pub profile: Option<Arc<Profile>>,
    pub members: BTreeMap<NodeName, Member>,
    pub site: super::SitePlan,
    /// Where its slurmdbd runs.
    pub accounting_host: Option<crate::names::SettingValue>,
    /// The nearest to what was asked for that is safe now.
    #[serde(skip)]
    pub next: Option<Arc<Blueprint>>,
    /// Sent to the head alone, to be tried.
    pub staged: Option<Issued>,
    /// Taken by the head, and so sent to every member.
    pub live: Option<Issued>,
    pub refused: Option<Refused>,
    /// Set while changes that nobody asked for are gathered into one restart.
    pub batch: Option<Batch>,
    pub orders: HeadOrders,
    /// The generation of the head's blueprint and orders together.
    pub generation: u64,
    pub faults: BTreeMap<NodeName, Fault>,
    /// For each fault that has had its reboot, the boot that was ended.
    pub reboots: BTreeMap<NodeName, String>,
    pub checks: Checks,
    /// Slurm has answered at least once, so jobs may exist.
    pub has_run: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    pub revision: u32,
    pub layout: Layout,
    pub head: (NodeName, Option<IpAddr>),
    pub login_node: Option<(NodeName, Option<IpAddr>)>,
    pub login: Login,
    #[serde(default = "crate::intent::shared_login_uid")]
    pub login_uid: u32,
    pub users: Vec<User>,
    pub files: Vec<ExtraFile>,
    #[serde(default)]
    pub site: super::Site,
    #[serde(default)]
    pub services: crate::services::Services,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Issued {
    pub generation: u64,
    pub blueprint: Arc<Blueprint>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub blueprint: Arc<Blueprint>,
    pub error: String,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub opened: Timestamp,
    pub touched: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeadOrders {
    pub drains: BTreeMap<NodeName, Drain>,
    pub checks: Vec<Vec<String>>,
    pub check_round: u64,
    pub cancel_jobs: bool,
    pub watch_closely: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    /// The generation that first ordered it. Only a report of this one or later proves it.
    pub since: u64,
    /// It clears the way for a change.
    pub for_change: bool,
}

/// A fault that drains its node, or did lately.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    pub cleared: Option<Timestamp>,
    /// How often it came back soon after clearing.
    pub relapses: u32,
    pub draining: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checks {
    /// The live generation that the current round is about.
    pub of_generation: u64,
    pub result: Option<CheckResult>,
    /// Some round has passed.
    pub ever_passed: bool,
}

impl ClusterPlan {
    pub fn head(&self) -> Option<&NodeName> {
        self.members.iter().find(|(_, member)| member.role == Role::Head).map(|(name, _)| name)
    }

    pub fn is_leaving(&self, name: &NodeName) -> bool {
        self.members.get(name).is_some_and(|member| member.leaving)
    }

    /// What the head has been told to run.
    pub fn newest_issued(&self) -> Option<&Issued> {
        self.staged.as_ref().or(self.live.as_ref())
    }

    /// The config to show: the planned one, unless the head refused it.
    pub fn shown(&self) -> Option<&Arc<Blueprint>> {
        let live = self.live.as_ref().map(|live| &live.blueprint);
        if self.refused.is_some() { live } else { self.next.as_ref().or(live) }
    }

    /// A member's roles. A head with no login node beside it takes logins.
    pub fn roles(&self, member: &Member) -> Vec<Role> {
        let has_login_node = self.profile.as_ref().is_some_and(|it| it.login.has_node());
        let mut roles = vec![member.role];
        if member.role == Role::Head {
            roles.extend((!has_login_node).then_some(Role::Login));
            roles.extend(member.pool.is_some().then_some(Role::Compute));
        }
        roles
    }
}

impl Blueprint {
    /// Each compute node's group and address.
    pub fn compute_nodes(&self) -> HashMap<&NodeName, (&NodeGroup, Option<IpAddr>)> {
        let groups = self.layout.groups.iter();
        groups
            .flat_map(|group| group.nodes.iter().map(move |(name, at)| (name, (group, *at))))
            .collect()
    }

    /// Every member with its address. A head that computes comes twice.
    pub fn hosts(&self) -> impl Iterator<Item = &(NodeName, Option<IpAddr>)> {
        let compute = self.layout.groups.iter().flat_map(|group| &group.nodes);
        [&self.head].into_iter().chain(&self.login_node).chain(compute)
    }

    /// Where users log in.
    pub fn entrance(&self) -> &(NodeName, Option<IpAddr>) {
        self.login_node.as_ref().unwrap_or(&self.head)
    }
}
