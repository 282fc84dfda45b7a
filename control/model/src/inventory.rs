//! What is known of each machine.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    conditions::{Check, Condition, Severity},
    hardware::{Difference, Hardware, Link},
    names::{Labels, Name, NodeName, PlainPath, UserName},
};

pub type Inventory = BTreeMap<NodeName, Node>;

#[derive(Debug, Clone, Default)]
pub struct Node {
    /// False while it waits for an admin's approval.
    pub admitted: bool,
    pub address: Option<IpAddr>,
    pub labels: Labels,
    pub observed: Arc<Hardware>,
    /// What config is rendered from. `None` until the first fault-free probe.
    pub accepted: Option<Arc<Hardware>>,
    /// `observed` against `accepted`.
    pub drift: Vec<Difference>,
    /// `None` until its agent has opened a session.
    pub host: Option<Arc<Host>>,
    /// As last reported, also while it is offline.
    pub conditions: Vec<Condition>,
    pub boot_id: String,
    /// Its agent sets a cluster's data aside, where an older one deletes it. As last reported.
    pub sets_data_aside: bool,
    /// When an admin last ran `muster node resume`, and `muster node accept`.
    pub faults_cleared_at: crate::units::Timestamp,
    pub accepted_at: crate::units::Timestamp,
    /// The reason that an admin gave to `muster node drain`.
    pub drained_by_admin: Option<String>,
    /// The last `muster node reboot`, which stays after it is done.
    pub reboot: Option<RebootRequest>,
    pub rooted: Option<Rooted>,
    /// Its join token keeps it for this project's clusters.
    pub project: Option<Name>,
    /// `None` while it is not connected.
    pub progress: Option<Progress>,
    /// After the server starts, a node is offline until then only because it has not called back.
    pub may_reconnect_until: crate::units::Timestamp,
    /// Set for a diskless node, also while it is offline.
    pub booted: Option<crate::boot::Booted>,
    /// It has booted another image than the one that its hardware was accepted on.
    pub is_reimaged: bool,
    /// `None` while it is offline, and from an agent that takes no order to reset or to test.
    pub answers: Option<Box<crate::diagnostics::Answers>>,
    /// What was observed until a GPU went missing.
    pub before_loss: Option<Arc<Hardware>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RebootRequest {
    /// The boot to end.
    pub boot_id: String,
    /// How many of its cluster may be out of service for a reboot at one time.
    pub at_once: u32,
    pub by: String,
    pub at: crate::units::Timestamp,
    /// Otherwise a fault may be the new boot's doing.
    pub was_faulty: bool,
}

/// A project's members have been root on the machine, so nothing on it can be trusted.
#[derive(Debug, Clone, PartialEq)]
pub struct Rooted {
    pub project: Option<Name>,
    pub cluster: Name,
    pub cluster_id: String,
    pub is_member: bool,
    /// When its BMC first cut its power, since it was last a member of any cluster.
    pub cycled_at: Option<crate::units::Timestamp>,
    /// Each disk that is yet to be erased, by its identity.
    pub disks: std::collections::BTreeSet<String>,
}

impl Rooted {
    /// Only then is it Muster's own agent that answers.
    pub fn is_reimaged(&self, node: &Node) -> bool {
        node.booted.as_ref().zip(self.cycled_at).is_some_and(|(booted, at)| booted.at >= at)
    }

    /// What is left to do before another project gets the machine.
    pub fn warning(&self, node: &Node) -> Option<Condition> {
        let step = if node.booted.is_none() {
            "install its system anew and erase its disks, then run `muster node remove`".to_owned()
        } else if !self.is_reimaged(node) {
            "run `muster power cycle`".to_owned()
        } else {
            let disks = Vec::from_iter(self.disks.iter().map(String::as_str)).join(", ");
            format!("erase these disks with `muster machine wipe`: {disks:.300}")
        };
        let message = format!(
            "{} gave its members root, so no other project gets this machine: {step}",
            self.cluster
        );
        (!self.is_member).then(|| Condition::new(Severity::Warning, Check::Sudo, message))
    }
}

/// How the agent runs on its machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub managed: bool,
    pub systemd: bool,
    pub user: UserName,
    pub hostname: NodeName,
    pub paths: HostPaths,
}

/// How far a connected node has come with its assignment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub generation: u64,
    pub holding: Holding,
    /// Its agent looks after jobs and people's changes when it restarts Slurm's daemons.
    pub guards_jobs: bool,
    /// The generation of the config that all its daemons have loaded, and that slurmctld has.
    pub running: u64,
    pub slurmctld: u64,
    pub waiting_for: Vec<String>,
    /// Why the config does not work. The node runs its last good one.
    pub config_error: Option<String>,
    /// The jobs for whose sake a head has not taken the config.
    pub config_blocked: Option<String>,
    /// Empty unless the agent manages its host.
    pub disks: Vec<crate::machine::Disk>,
    pub set_aside: Vec<crate::machine::SetAside>,
    /// Its agent erases a disk, where an older one only removes signatures.
    pub can_erase: bool,
    pub has_listed_disks: bool,
}

/// The cluster that a node holds anything of.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Holding {
    /// It has connected, and not said yet.
    Unknown,
    #[default]
    Nothing,
    Cluster(Held),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub cluster: Name,
    pub id: String,
    /// Of the newest config that the node has taken. 0 where its agent does not tell.
    pub generation: u64,
    pub head: bool,
}

impl Node {
    /// Its agent runs with `--manage-host`.
    pub fn is_managed(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.managed)
    }

    pub fn awaits_reboot(&self) -> bool {
        self.reboot.as_ref().is_some_and(|request| request.boot_id == self.boot_id)
    }

    /// What SKUs match against.
    pub fn hardware(&self) -> &Arc<Hardware> {
        self.accepted.as_ref().unwrap_or(&self.observed)
    }

    pub fn messages(&self, severity: Severity) -> impl Iterator<Item = &str> {
        let conditions = self.conditions.iter().filter(move |it| it.severity == severity);
        conditions.map(|condition| condition.message.as_str())
    }

    /// Why the node must take no new job.
    pub fn fault(&self) -> Option<String> {
        let reported = self.messages(Severity::Fault).next().map(str::to_owned);
        reported.or_else(|| self.losses().next().map(Difference::to_string))
    }

    /// An InfiniBand port that the boot still waits for is not lost yet.
    pub fn losses(&self) -> impl Iterator<Item = &Difference> {
        let is_awaited = |drift: &Difference| drift.is_of_infiniband() && self.awaits_ports();
        self.drift.iter().filter(move |drift| drift.loss && !is_awaited(drift))
    }

    pub fn awaits_ports(&self) -> bool {
        let is_wait = |condition: &Condition| {
            condition.severity == Severity::NotReady && condition.check == Check::Infiniband
        };
        self.conditions.iter().any(is_wait)
            || self.observed.roce_ports().iter().any(|port| port.link == Link::Training)
    }

    /// Why jobs cannot use one of its GPUs.
    pub fn broken_gpu(&self) -> Option<String> {
        let mut conditions = self.conditions.iter();
        let reported = conditions.find(|condition| {
            condition.severity != Severity::Warning && condition.check.is_of_gpu()
        });
        let lost = || self.drift.iter().find(|it| it.is_gpu_loss()).map(Difference::to_string);
        reported.map(|condition| condition.message.clone()).or_else(lost)
    }

    /// It is not connected, and has had its time to call a server that has just started.
    pub fn is_lost(&self, now: crate::units::Timestamp) -> bool {
        self.progress.is_none() && now >= self.may_reconnect_until
    }

    /// It is not connected, but still has time to call a server that has just started.
    pub fn may_yet_reconnect(&self, now: crate::units::Timestamp) -> bool {
        self.progress.is_none() && !self.is_lost(now)
    }

    pub fn held(&self) -> Option<&Held> {
        match &self.progress.as_ref()?.holding {
            Holding::Cluster(held) => Some(held),
            Holding::Unknown | Holding::Nothing => None,
        }
    }

    /// It is connected, and says that it holds nothing of any cluster.
    pub fn is_clean(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.holding == Holding::Nothing)
    }

    fn progress_in(&self, cluster_id: &str) -> Option<&Progress> {
        self.progress.as_ref().filter(|_| self.held().is_some_and(|held| held.id == cluster_id))
    }

    /// Whether it has acted on this cluster's orders up to `generation`, well or not.
    pub fn has_heard(&self, cluster_id: &str, generation: u64) -> bool {
        self.progress_in(cluster_id).is_some_and(|progress| progress.generation >= generation)
    }

    /// Whether it has taken that generation's files, though its daemons may not have yet.
    pub fn has_files(&self, cluster_id: &str, generation: u64) -> bool {
        self.progress_in(cluster_id)
            .is_some_and(|it| it.generation >= generation && it.config_error.is_none())
    }

    /// Whether its daemons run that generation's config.
    pub fn runs(&self, cluster_id: &str, generation: u64) -> bool {
        self.progress_in(cluster_id).is_some_and(|progress| progress.running >= generation)
    }

    /// Whether its slurmctld does.
    pub fn controls(&self, cluster_id: &str, generation: u64) -> bool {
        self.progress_in(cluster_id).is_some_and(|progress| progress.slurmctld >= generation)
    }
}

/// Where one machine keeps Slurm's files. Machines of one cluster may differ in this.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPaths {
    pub config_dir: PlainPath,
    pub state_dir: PlainPath,
    pub run_dir: PlainPath,
    pub log_dir: PlainPath,
    pub munge_socket: PlainPath,
    /// Muster's SPANK plugin, if the machine has one that sets CUDA_DEVICE_ORDER.
    pub spank_plugin: Option<PlainPath>,
}

/// Where Debian's packages keep them.
impl Default for HostPaths {
    fn default() -> Self {
        let path = |text: &str| text.parse().expect("a plain path");
        Self {
            config_dir: path("/etc/slurm"),
            state_dir: path("/var/lib/slurm"),
            run_dir: path("/run"),
            log_dir: path("/var/log/slurm"),
            munge_socket: path("/run/munge/munge.socket.2"),
            spank_plugin: None,
        }
    }
}
