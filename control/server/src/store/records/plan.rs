//! The planner's choices.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use muster_model::{
    inventory, machine,
    names::{Name, NodeName, PartitionName, SettingValue},
    report,
    resources::{Profile, Role},
    slurm_version::SlurmVersion,
    units::{Mebibytes, Timestamp},
};
use muster_plan as plan;

use super::{Stored, blueprint::Blueprint, lists::Lists, stored, stored_enum};

stored! {
    struct ClusterPlan for plan::ClusterPlan {
        id: String,
        profile: Option<Arc<Profile>>,
        members: BTreeMap<NodeName, Member>,
        backup: Option<NodeName>,
        backup_speaks: bool,
        awaits_restore: bool,
        evicted: BTreeSet<NodeName>,
        swapped: BTreeMap<NodeName, Timestamp>,
        spares: BTreeSet<NodeName>,
        addresses: BTreeMap<NodeName, Ipv4Addr>,
        rail_addresses: BTreeMap<NodeName, Vec<Ipv4Addr>>,
        head_disk: Option<Disk>,
        accounting_host: Option<SettingValue>,
        staged: Option<Issued>,
        superseded: Option<Issued>,
        live: Option<Issued>,
        live_since: u64,
        issued: u64,
        rollout: Option<Rollout>,
        refused: Option<Refused>,
        blocked: Option<Blocked>,
        stale: BTreeSet<NodeName>,
        wind_down_since: Option<u64>,
        batch: Option<Batch>,
        orders: HeadOrders,
        generation: u64,
        faults: BTreeMap<NodeName, Fault>,
        rebooting: BTreeSet<NodeName>,
        upgrading: BTreeMap<NodeName, Upgrade>,
        checks: Checks,
        has_run: bool,
    }
    unstored { next }

    struct Member for plan::Member {
        role: Role,
        pool: Option<PartitionName>,
        sku: Option<Name>,
        leaving: bool,
        joined: bool,
    }

    struct Issued for plan::Issued {
        generation: u64,
        blueprint: Box<Blueprint>,
        aim: u64,
        restores: bool,
    }

    struct Rollout for plan::Rollout {
        previous: Issued,
        phase: Phase,
        canary: Option<NodeName>,
        with_checks: bool,
        is_suspect: bool,
        is_proven: bool,
        silent_since: Option<Timestamp>,
        admitted: BTreeSet<NodeName>,
        wave: BTreeSet<NodeName>,
        since: Option<Timestamp>,
    }

    struct Refused for plan::Refused {
        blueprint: Box<Blueprint>,
        error: String,
        at: Timestamp,
        aim: u64,
        repeats: u32,
        by_checks: bool,
        fallback: Option<Box<Blueprint>>,
    }

    struct Blocked for plan::Blocked {
        jobs: String,
        at: Timestamp,
    }

    struct Batch for plan::Batch {
        opened: Timestamp,
        touched: Timestamp,
    }

    struct HeadOrders for plan::HeadOrders {
        drains: BTreeMap<NodeName, Drain>,
        checks: Vec<Vec<String>>,
        check_round: u64,
        cancel_jobs: bool,
        watch_closely: bool,
        canary: Option<NodeName>,
        windows: Vec<Window>,
        requeues: Vec<Requeue>,
    }

    struct Requeue for plan::Requeue {
        job: String,
        node: NodeName,
        reason: String,
        at: Timestamp,
        is_due: bool,
        is_watched: bool,
    }

    struct Window for plan::Window {
        name: Name,
        description: String,
        start: Timestamp,
        end: Timestamp,
        nodes: BTreeSet<NodeName>,
        is_whole: bool,
    }

    struct Drain for plan::Drain {
        reason: String,
        since: u64,
        for_change: bool,
        lasting: bool,
    }

    struct Fault for plan::Fault {
        reason: String,
        cleared: Option<Timestamp>,
        relapses: u32,
        draining: bool,
        gpu: bool,
    }

    struct Checks for plan::Checks {
        of_generation: u64,
        result: Option<CheckResult>,
        ever_passed: bool,
        is_failing: bool,
        is_untried: bool,
    }

    struct CheckResult for report::CheckResult {
        round: u64,
        output: String,
        error: Option<String>,
    }
    unstored { is_retrying, has_skipped }

    struct Disk for machine::Disk {
        name: String,
        serial: String,
        model: String,
        size: Mebibytes,
        content: Content,
    }

    struct Release for plan::Release {
        cluster: Name,
        cluster_id: Option<String>,
        project: Option<Name>,
        generation: u64,
        last_issued: Option<u64>,
        force: bool,
        is_held_up: bool,
        at: Timestamp,
        address: Option<Ipv4Addr>,
        rail_addresses: Vec<Ipv4Addr>,
    }

    struct Held for inventory::Held {
        cluster: Name,
        id: String,
        generation: u64,
        head: bool,
    }
}

stored_enum! {
    enum Phase for plan::Phase {
        Canary,
        Checks,
        Waves,
        Failed,
    }
}

stored_enum! {
    enum Content for machine::Content {
        Blank,
        Cluster(id: String),
        Scratch,
        Foreign(what: String),
    }
}

stored_enum! {
    enum Upgrade for plan::Upgrade {
        Clearing,
        Installing(release: SlurmVersion),
    }
}
