//! Conditions as agents report them, and the policy that agents judge Xids by.

use std::cmp::Reverse;

use muster_model::{
    conditions::{
        Check, Condition, Severity, Xid,
        xid::{Detail, RULES, Rule, Verdict},
    },
    inventory::Node,
    units::Timestamp,
};
use muster_proto::v1::{self, condition, xid, xid_rule};

use super::{
    LATEST_UNIX_SECONDS,
    validate::{MAX_LIST, line},
};

const CHECKS: [(condition::Check, Check); 26] = [
    (condition::Check::Acs, Check::Acs),
    (condition::Check::Clock, Check::Clock),
    (condition::Check::Containers, Check::Containers),
    (condition::Check::DeviceFiles, Check::DeviceFiles),
    (condition::Check::Disk, Check::Disk),
    (condition::Check::Driver, Check::Driver),
    (condition::Check::Ecc, Check::Ecc),
    (condition::Check::Fabric, Check::Fabric),
    (condition::Check::Gpu, Check::Gpu),
    (condition::Check::GpuSettings, Check::GpuSettings),
    (condition::Check::GpuVendor, Check::GpuVendor),
    (condition::Check::Gpudirect, Check::Gpudirect),
    (condition::Check::Infiniband, Check::Infiniband),
    (condition::Check::Leftovers, Check::Leftovers),
    (condition::Check::Memory, Check::Memory),
    (condition::Check::ModuleSignature, Check::ModuleSignature),
    (condition::Check::Mount, Check::Mount),
    (condition::Check::Nvlink, Check::Nvlink),
    (condition::Check::Nvme, Check::Nvme),
    (condition::Check::Nvml, Check::Nvml),
    (condition::Check::Pcie, Check::Pcie),
    (condition::Check::Roce, Check::Roce),
    (condition::Check::Script, Check::Script),
    (condition::Check::SelfDrain, Check::SelfDrain),
    (condition::Check::Slowdown, Check::Slowdown),
    (condition::Check::Xid, Check::Xid),
];

const DETAILS: [(xid::Detail, Detail); 3] = [
    (xid::Detail::Fatal, Detail::Fatal),
    (xid::Detail::RecoveryNeeded, Detail::RecoveryNeeded),
    (xid::Detail::RecoveryOver, Detail::RecoveryOver),
];

/// The worst first, so that those survive the cut.
pub fn conditions(health: v1::Health) -> Vec<Condition> {
    let mut conditions = Vec::from_iter(health.conditions.iter().filter_map(condition));
    conditions.sort_by_key(|condition| Reverse(condition.severity));
    conditions.truncate(MAX_LIST);
    conditions.shrink_to_fit();
    conditions
}

fn condition(reported: &v1::Condition) -> Option<Condition> {
    let known = CHECKS.iter().find(|(kind, _)| *kind == reported.kind());
    let condition = Condition {
        severity: match reported.severity() {
            condition::Severity::Warning => Severity::Warning,
            condition::Severity::NotReady => Severity::NotReady,
            condition::Severity::Fault => Severity::Fault,
        },
        check: known
            .map_or_else(|| reported.check.parse().unwrap_or(Check::Other), |(_, check)| *check),
        message: line(&reported.message),
        reboot_mends: reported.reboot_mends,
        gpu: reported.gpu.as_ref().map(|gpu| line(&gpu.bus_id)),
        xid: None,
    };
    match &reported.xid {
        Some(xid) => judge(xid, reported.gpu.as_ref(), condition),
        None => Some(condition),
    }
}

/// The table has the last word: the agent may have had an older policy, or none yet.
fn judge(xid: &v1::Xid, gpu: Option<&v1::GpuId>, reported: Condition) -> Option<Condition> {
    let detail = DETAILS.iter().find(|(wire, _)| *wire == xid.detail()).map(|(_, detail)| *detail);
    let rule = Rule::matching(!xid.nvswitch.is_empty(), xid.code, detail);
    let at = Timestamp(xid.unix_millis.min(LATEST_UNIX_SECONDS * 1000));
    Some(Condition {
        severity: match rule.verdict {
            Verdict::Ignore => return None,
            Verdict::Warn => Severity::Warning,
            Verdict::Reset | Verdict::Repair => Severity::Fault,
        },
        message: line(&xid.describe(gpu, rule.meaning)),
        reboot_mends: rule.verdict == Verdict::Reset,
        xid: Some(Xid { code: xid.code, at }),
        ..reported
    })
}

pub fn policy(node: &Node) -> v1::HealthPolicy {
    v1::HealthPolicy {
        xids: Vec::new(),
        faults_cleared_unix_millis: node.faults_cleared_at.0,
        accepted_unix_millis: node.accepted_at.0,
    }
}

pub fn xid_rules() -> Vec<v1::XidRule> {
    RULES.iter().map(rule).collect()
}

fn rule(rule: &Rule) -> v1::XidRule {
    let detail = DETAILS.iter().find(|(_, detail)| Some(*detail) == rule.detail);
    let verdict = match rule.verdict {
        Verdict::Ignore => xid_rule::Verdict::Ignore,
        Verdict::Warn => xid_rule::Verdict::Warn,
        Verdict::Reset => xid_rule::Verdict::Reset,
        Verdict::Repair => xid_rule::Verdict::Repair,
    };
    v1::XidRule {
        of_nvswitch: rule.of_nvswitch,
        first_code: *rule.codes.start(),
        last_code: *rule.codes.end(),
        detail: detail.map(|(wire, _)| (*wire).into()),
        verdict: verdict.into(),
        meaning: rule.meaning.to_owned(),
    }
}

/// The checks for which a node drains itself.
pub fn gpu_checks() -> Vec<i32> {
    CHECKS.iter().filter(|(_, check)| check.is_of_gpu()).map(|(kind, _)| (*kind).into()).collect()
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn every_check_has_its_kind_on_the_wire() {
        let of_the_server = [Check::Other, Check::Sudo];
        for check in Check::VARIANTS.iter().filter(|check| !of_the_server.contains(check)) {
            let name = check.to_string().to_uppercase().replace('-', "_");
            let kind = condition::Check::from_str_name(&name).unwrap();
            assert!(CHECKS.contains(&(kind, *check)), "{check}");
        }
    }

    #[test]
    fn an_agent_of_the_first_release_is_understood_by_the_name_of_its_check() {
        let named = |check: &str| v1::Condition {
            severity: condition::Severity::Fault.into(),
            check: check.into(),
            message: "GPU 3 (0000:9a:00.0) Xid 13".into(),
            ..Default::default()
        };
        let heard =
            conditions(v1::Health { conditions: vec![named("xid"), named("odd")], answers: None });
        assert_eq!(heard[0], Condition::new(Severity::Fault, Check::Xid, named("xid").message));
        assert_eq!(heard[1].check, Check::Other);
    }

    #[test]
    fn xids_that_an_agent_could_not_judge_are_judged_here() {
        let unjudged = |code| v1::Condition {
            severity: condition::Severity::NotReady.into(),
            kind: condition::Check::Xid.into(),
            gpu: Some(v1::GpuId { bus_id: "0000:9a:00.0".into(), index: Some(3) }),
            xid: Some(v1::Xid { code, unix_millis: 7, ..Default::default() }),
            ..Default::default()
        };
        let heard =
            conditions(v1::Health { conditions: [13, 63, 79].map(unjudged).into(), answers: None });
        let fell_off = Condition {
            reboot_mends: true,
            gpu: Some("0000:9a:00.0".into()),
            xid: Some(Xid { code: 79, at: Timestamp(7) }),
            ..Condition::new(
                Severity::Fault,
                Check::Xid,
                "GPU 3 (0000:9a:00.0) Xid 79, fell off the bus",
            )
        };
        assert_eq!(heard[0], fell_off);
        assert_eq!(
            Vec::from_iter(heard[1..].iter().map(|rest| rest.severity)),
            [Severity::Warning]
        );
    }
}
