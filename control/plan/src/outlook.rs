//! What follows from a plan as things stand: each cluster's state and waits, and the orders that hold
//! only for now. This is never stored.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    boot::ImageRef,
    cluster_state::ClusterState,
    names::{Name, NodeName},
    reasons::{MemberWait, Shortage, UpgradeBar, Wait},
    units::Timestamp,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outlook {
    pub clusters: BTreeMap<Name, ClusterOutlook>,
    /// Leaving members that someone drained in Slurm, with the reason, which is to be stored.
    pub drains_to_keep: BTreeMap<NodeName, String>,
    /// For agents. Each names the boot to end, so sending one again does no harm.
    pub reboots: BTreeMap<NodeName, Reboot>,
    pub hands: BTreeMap<NodeName, crate::Hands>,
    pub(crate) repair_reboots: BTreeSet<NodeName>,
    wake_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reboot {
    pub boot_id: String,
    pub purpose: RebootPurpose,
    /// The agent is not told until the BMC has been asked for a network boot.
    pub awaits_override: bool,
}

#[derive(Debug, Clone, PartialEq, strum::Display)]
pub enum RebootPurpose {
    #[strum(to_string = "into {0}")]
    Image(ImageRef),
    #[strum(to_string = "to mend its fault")]
    Repair,
    #[strum(to_string = "as an admin asked")]
    Requested,
    #[strum(to_string = "to leave nothing of its cluster")]
    Release,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClusterOutlook {
    pub state: ClusterState,
    pub shortage: Vec<Shortage>,
    /// What stands between the cluster as a whole and `Ready`.
    pub waits: Vec<Wait>,
    /// Worth knowing, but in nobody's way.
    pub notes: Vec<String>,
    /// What each member that is not simply up waits for.
    pub members: BTreeMap<NodeName, MemberWait>,
    /// Faulty nodes that are not drained, because too many already are.
    pub past_breaker: BTreeMap<NodeName, String>,
    pub(crate) drains_to_keep: BTreeMap<NodeName, String>,
    /// What other clusters of its auth domain hold against the profile's release of Slurm.
    pub(crate) upgrade_bar: Option<UpgradeBar>,
    /// Members that a repair or a first test keeps from jobs.
    pub(crate) held: BTreeMap<NodeName, (muster_model::status::HoldKind, String)>,
    /// Those that this step has ordered, for their nodes' histories.
    pub(crate) new_requeues: Vec<crate::Requeue>,
    /// Members that are proven to hold no job, and are to reboot.
    pub(crate) reboots: BTreeMap<NodeName, RebootPurpose>,
    /// Members whose new image was found to exist, and to suit the head and their GPUs.
    pub(crate) may_change_image: BTreeSet<NodeName>,
    /// Members that are proven drained and without jobs.
    pub idle: BTreeSet<NodeName>,
    /// It was deleted, and holds no machine any more.
    pub is_gone: bool,
    wake_at: Option<Timestamp>,
}

impl Outlook {
    /// Those that agents are told of now.
    pub fn due_reboots(&self) -> impl Iterator<Item = (&NodeName, &Reboot)> {
        self.reboots.iter().filter(|(_, reboot)| !reboot.awaits_override)
    }

    /// When to plan again even if nothing happens.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.clusters.values().filter_map(|cluster| cluster.wake_at).chain(self.wake_at).min()
    }

    pub(crate) fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

impl ClusterOutlook {
    pub(crate) fn wake_by(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}
