//! The `scontrol` commands that make Slurm's drains what Muster wants, leaving other people's.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use muster_hostlist::{expand, fold};
use muster_proto::{DRAIN_MARK, v1::Drain};

use super::report::Row;

/// How slurmctld's own reasons begin when it drains a node that registers with too little.
const REGISTRATION_REASONS: [&str; 5] =
    ["Low RealMemory", "Low CPUs", "Low socket", "Low TmpDisk", "gres/"];
/// Those for a node that it sets down.
const DOWN_REASONS: [&str; 2] = ["Not responding", "Node unexpectedly rebooted"];

/// Arguments for `scontrol`, one command for each reason.
pub fn updates(drains: &[Drain], rows: &[Row], slurm_user: &str) -> Result<Vec<Vec<String>>> {
    let mut wanted = HashMap::new();
    let reasons: Vec<_> = drains.iter().map(|drain| marked(&drain.reason)).collect();
    for (drain, reason) in drains.iter().zip(&reasons) {
        wanted.extend(expand(&drain.nodes)?.into_iter().map(|node| (node, &**reason)));
    }
    let mut changes = BTreeMap::<Option<&str>, Vec<String>>::new();
    for row in rows {
        let (reason, is_drained) = (&*row.states.reason, row.states.drain);
        let begins = |starts: &[&str]| starts.iter().any(|start| reason.starts_with(start));
        // While a node's definition changes, its old slurmd may register once more. Slurm then
        // drains it, and would leave it so after it has registered properly.
        let is_slurms = begins(&REGISTRATION_REASONS) && row.author == slurm_user;
        let is_ours = begins(&[DRAIN_MARK]) || is_slurms && row.states.up;
        for node in expand(&row.states.nodes)? {
            let change = match wanted.get(&node).copied() {
                Some(ours) if is_drained && (reason == ours || !is_ours) => continue,
                Some(ours) if is_ours || reason.is_empty() || begins(&DOWN_REASONS) => Some(ours),
                // Someone set it down, and it would take jobs as soon as it registers.
                Some(_) => Some(reason),
                None if is_ours && is_drained && !row.invalid => None,
                None => continue,
            };
            changes.entry(change).or_default().push(node);
        }
    }
    let command = |(reason, nodes): (Option<&str>, Vec<String>)| {
        let mut args = vec!["update".to_owned(), format!("NodeName={}", fold(nodes))];
        args.push(format!("State={}", if reason.is_some() { "DRAIN" } else { "RESUME" }));
        args.extend(reason.map(|reason| format!("Reason={reason}")));
        args
    };
    Ok(changes.into_iter().map(command).collect())
}

/// The reason as `sinfo` will give it back: on one line, and without the quotes that Slurm strips.
fn marked(reason: &str) -> String {
    let text = reason.strip_prefix(DRAIN_MARK).unwrap_or(reason);
    let text = text.replace('"', "'").replace(char::is_control, " ");
    format!("{DRAIN_MARK}{}", if text.trim().is_empty() { "drained" } else { text.trim() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apply::head::report::parse_row;

    fn commands(wanted: &str, sinfo: &str) -> Vec<String> {
        let drains =
            [Drain { nodes: wanted.into(), reason: "muster: Xid\n79".into(), lasting: false }];
        let rows: Vec<_> = sinfo.lines().filter_map(parse_row).collect();
        updates(&drains, &rows, "slurm").unwrap().iter().map(|args| args[1..].join(" ")).collect()
    }

    #[test]
    fn drains_what_is_wanted_once_and_resumes_the_rest() {
        let sinfo = "n[1-2]|idle|idle|Unknown|none\nn[3-4]|drained|idle+drain|root|muster: Xid 79\n\
                     n5|down*|down+not_responding|slurm|Not responding";
        let expected =
            ["NodeName=n4 State=RESUME", "NodeName=n[2,5] State=DRAIN Reason=muster: Xid 79"];
        assert_eq!(commands("n[2-3,5],absent", sinfo), expected);
    }

    #[test]
    fn keeps_an_admins_drain_and_reason() {
        let sinfo = "n[1-2]|drained|idle+drain|root|new DIMM\nn[3-4]|down|down|root|fan | PSU";
        assert_eq!(commands("n[1,3]", sinfo), ["NodeName=n3 State=DRAIN Reason=fan | PSU"]);
    }

    #[test]
    fn an_admins_words_are_not_taken_for_slurms_nor_for_a_present_drain() {
        let sinfo = "n1|idle|idle|root|fan\nn2|drained|idle+drain|root|gres/gpu 2 is flaky";
        assert_eq!(commands("n1", sinfo), ["NodeName=n1 State=DRAIN Reason=muster: Xid 79"]);
    }

    #[test]
    fn resumes_a_node_only_once_it_registers_properly() {
        let sinfo = "n1|inval|idle+drain+invalid_reg|root|muster: leaving\n\
                     n2|inval|idle+drain+invalid_reg|slurm|Low RealMemory\n\
                     n3|drained|idle+drain|slurm|gres/gpu count reported lower than configured (3 < 4)";
        assert_eq!(commands("n9", sinfo), ["NodeName=n3 State=RESUME"]);
    }
}
