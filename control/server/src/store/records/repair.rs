//! Repairs and tests that are under way, and what is remembered of them.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    names::{Name, NodeName},
    repair,
    resources::{HealthPolicy, Test},
    units::Timestamp,
};
use muster_plan as plan;

use super::{Stored, lists::Lists, stored, stored_enum};

stored! {
    struct Repair for plan::Repair {
        cause: String,
        gpus: Vec<String>,
        failed_test: Option<Test>,
        ailment: Option<Ailment>,
        is_shared: bool,
        since: Timestamp,
        policy: HealthPolicy,
        rung: Option<Rung>,
        stage: RepairStage,
        stage_since: Timestamp,
        boot_id: String,
        id: u64,
        is_cycled: bool,
    }

    struct TestRun for plan::TestRun {
        purpose: Purpose,
        since: Timestamp,
        pending: Vec<Test>,
        done: Vec<TestOutcome>,
        unjudged: Vec<TestOutcome>,
        order: Option<TestOrder>,
        first_partner: Option<NodeName>,
        retries: u32,
        undecided_since: Option<Timestamp>,
    }

    struct TestOrder for plan::TestOrder {
        id: u64,
        at: Timestamp,
        boot_id: String,
        tests: Vec<Test>,
        partner: Option<NodeName>,
    }

    struct TestOutcome for repair::TestOutcome {
        test: Test,
        verdict: Verdict,
        detail: String,
        figures: BTreeMap<String, f64>,
        gpus: Vec<String>,
    }

    struct ServiceRecord for repair::ServiceRecord {
        entries: Vec<Entry>,
        count: u64,
        results: Vec<TestResult>,
        gave_way_at: Option<Timestamp>,
        outage: Option<Outage>,
        has_arrived: bool,
        barred: BTreeSet<String>,
    }

    struct Entry for repair::Entry {
        at: Timestamp,
        kind: EntryKind,
        cluster: Option<Name>,
        cards: Vec<String>,
        text: String,
    }

    struct TestResult for repair::TestResult {
        at: Timestamp,
        outcome: TestOutcome,
    }

    struct Outage for repair::Outage {
        cluster: Name,
        since: Timestamp,
        is_dead: bool,
    }
}

stored_enum! {
    enum Ailment for repair::Ailment {
        Slowdown,
        Port,
        Breakage,
    }
}

stored_enum! {
    enum Rung for plan::Rung {
        Reset,
        Reboot,
        PowerCycle,
    }
}

stored_enum! {
    enum RepairStage for plan::RepairStage {
        Watching,
        Clearing,
        Acting,
        Settling,
        Testing,
        Service(why: String),
        Barred(why: String),
    }
}

stored_enum! {
    enum Purpose for plan::Purpose {
        Arrival,
        Repair,
        Routine,
        Asked,
        Suspect,
    }
}

stored_enum! {
    enum Verdict for repair::Verdict {
        Passed,
        Failed,
        NotRun,
        DoesNotApply,
        Inconclusive,
    }
}

stored_enum! {
    enum EntryKind for repair::EntryKind {
        Fault,
        Recovered,
        Broken,
        Glitch,
        SharedGlitch,
        Requeued,
        Replaced,
        Reset,
        Reboot,
        PowerCycle,
        StepFailed,
        TestPassed,
        TestFailed,
        TestNotRun,
        TestInconclusive,
        Repaired,
        Service,
        Resumed,
    }
}
