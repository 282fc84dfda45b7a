//! Every choice that Muster makes, as pure functions: no I/O, clock, async or protobuf.

mod accept;
mod adopt;
mod allocate;
mod assign;
mod attempts;
mod boot;
mod cursor;
mod decisions;
mod evidence;
mod gpu_settings;
mod heads;
pub mod invariants;
mod leftovers;
pub mod maintenance;
mod orphans;
mod outlook;
mod power;
mod preview;
mod release;
mod repair;
mod rollout;
mod step;
mod upkeep;
mod world;

use self::world::Context;
pub use self::{
    accept::{Acceptance, acceptance, members_with_gpu_settings},
    adopt::ClusterRecord,
    allocate::{obstacle, quota::machines_held},
    assign::{Assignments, Order, Seat},
    attempts::{
        Attempt, Boots, Cause, Need, NoRestart, PowerOn, PowerOrder, PowerOutcome, PowerPhase,
        Stage,
    },
    boot::image_for,
    cursor::Cursor,
    decisions::{
        Batch, Blocked, Blueprint, Checks, ClusterPlan, Drain, Fault, HeadOrders, Issued, Member,
        Phase, Plan, RailPlan, Refused, Release, Requeue, Rollout, Upgrade, Window,
    },
    evidence::{Harm, job_evidence},
    leftovers::{Data, Fate, Leftovers},
    outlook::{ClusterOutlook, Outlook, Reboot, RebootPurpose},
    preview::{Preview, preview},
    repair::cannot_test,
    rollout::{blueprint::vocabulary, checks::JOB_STARTERS},
    step::plan,
    upkeep::{
        Cycle, Hands, Partner, Purpose, Repair, RepairStage, ResetOrder, Rung, TestOrder, TestRun,
        Upkeep,
    },
    world::World,
};
