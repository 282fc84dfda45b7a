//! The model's enums as those of the API.

use muster_model::{cluster_state, conditions, identity, status};
use muster_proto::v1;

pub trait OnWire {
    /// The number that prost keeps in a field.
    fn on_wire(self) -> i32;
}

macro_rules! same_variants {
    ($($model:ty => $wire:ty { $($variant:ident)* })*) => {$(
        impl OnWire for $model {
            fn on_wire(self) -> i32 {
                match self {
                    $(Self::$variant => <$wire>::$variant.into(),)*
                }
            }
        }
    )*};
}

same_variants! {
    status::NodeState => v1::NodeState { Pending Free Allocated Leaving Releasing Orphaned }
    status::NodeHealth => v1::NodeHealth { Ok Warning Drained NotReady Fault Offline }
    status::NodeActivity => v1::NodeActivity {
        Free Idle Busy Warning Waiting Drained Fault Offline Pending
    }
    status::Scheduling => v1::Scheduling { NotInSlurm Open Closed Untold Unknown }
    status::HoldKind => v1::HoldKind {
        Approval HeldOff Offline Orphaned Fault HardwareLoss SelfDrain NotReady Drain Quarantine
        SlurmDrain SlurmDown Recovering Change Resuming Maintenance Reboot Replaced Evicted
        Repair Service Testing
    }
    status::MachineState => v1::MachineState { New Booting Failed Connected Offline HeldOff }
    status::BootState => v1::BootState { Booting Failed Up Offline }
    identity::Proof => v1::IdentityProof { Tpm OrderedBoot ApprovedBoot Identifiers Token NodeKey }
    conditions::Severity => v1::ConditionSeverity { Warning NotReady Fault }
    cluster_state::ClusterState => v1::ClusterState {
        Waiting Starting Ready Degraded Down Updating Failed Deleting Ahead Orphaned
    }
}
