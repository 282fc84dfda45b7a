//! Makes Slurm's drains what Muster wants, and leaves other people's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use anyhow::Result;
use muster_hostlist::{expand, fold};
use muster_proto::{DRAIN_MARK, v1::HeadOrders};

use super::{
    Client, HeadAssignment,
    failures::{Failures, Log},
    nodes::{self, Author, Cause, Row},
    undone_downs::UndoneDowns,
};

/// Drains come first, since they are the urgent ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeUpdate {
    Drain(String),
    Resume,
}

type NodeUpdates = BTreeMap<NodeUpdate, Vec<String>>;

impl NodeUpdate {
    /// For `scontrol`.
    pub fn arguments(&self, nodes: &[String]) -> Vec<String> {
        let mut args = vec!["update".to_owned(), format!("NodeName={}", fold(nodes))];
        match self {
            Self::Drain(reason) => args.extend(["State=DRAIN".into(), format!("Reason={reason}")]),
            Self::Resume => args.push("State=RESUME".into()),
        }
        args
    }
}

/// Returns the nodes as they are afterwards.
pub async fn carry_out(
    assignment: &HeadAssignment,
    downs: &Mutex<UndoneDowns>,
) -> Result<Vec<Row>> {
    let slurm = Client::operator(&assignment.role.slurm_conf);
    let rows = nodes::read(&slurm, assignment.role.managed, &[]).await?;
    let mut log = Log::open(&assignment.role);
    let failures = if rows.iter().any(is_musters) { log.read_on() } else { log.skip_to_end() };
    // After the rows, so that a resume which they miss is in the log.
    let downs = || downs.lock().expect("no holder panics");
    let undone = downs().read_on(&assignment.role.slurmctld_log);
    let changes = changes(assignment.orders.as_ref(), &rows, &failures, &undone)?;
    if changes.is_empty() {
        downs().settled();
        if rows.iter().any(is_musters) {
            log.save()
        } else {
            log.forget()
        }
        return Ok(rows);
    }
    let mut is_done = apply(&slurm, &changes).await;
    if let Some(resumed) = changes.get(&NodeUpdate::Resume) {
        // An epilog may have failed between the look at the log and the resume.
        let late = log.clone().read_on().into_iter().filter(|(node, _)| resumed.contains(node));
        for (node, reason) in late {
            is_done &=
                apply(&slurm, &[(NodeUpdate::Drain(reason.into()), vec![node])].into()).await;
        }
    }
    if is_done {
        downs().settled();
    }
    if is_done || failures.is_empty() {
        log.save();
    }
    nodes::read(&slurm, assignment.role.managed, &[]).await
}

/// Drains the nodes that a person set DOWN, so that they stay out of service when they register.
pub async fn keep_down(slurm: &Client, rows: &[Row]) -> Result<()> {
    for (change, nodes) in changes(None, rows, &Failures::new(), &HashMap::new())? {
        slurm.ask("scontrol", &change.arguments(&nodes)).await?;
    }
    Ok(())
}

/// One node that Slurm will not change must not hide the others. The report shows it.
async fn apply(slurm: &Client, changes: &NodeUpdates) -> bool {
    let mut is_done = true;
    for (change, nodes) in changes {
        if let Err(error) = slurm.ask("scontrol", &change.arguments(nodes)).await {
            tracing::warn!("{error:#}");
            is_done = false;
        }
    }
    is_done
}

fn is_musters(row: &Row) -> bool {
    row.states.drain && matches!(row.author, Author::ControlPlane | Author::Node)
}

/// Without orders, nothing is resumed.
fn changes(
    orders: Option<&HeadOrders>,
    rows: &[Row],
    failures: &Failures,
    undone_downs: &HashMap<String, String>,
) -> Result<NodeUpdates> {
    let drains = orders.map_or(&[][..], |orders| &orders.drains);
    let reasons: Vec<_> = drains.iter().map(|drain| marked(DRAIN_MARK, &drain.reason)).collect();
    let mut wanted = HashMap::new();
    for (drain, reason) in drains.iter().zip(&reasons) {
        wanted.extend(expand(&drain.nodes)?.into_iter().map(|node| (node, reason.as_str())));
    }
    let mut changes = NodeUpdates::new();
    for row in rows {
        for node in expand(&row.states.nodes)? {
            let is_canary = orders.is_some_and(|orders| orders.canary == node);
            let failure = failures.get(&node).filter(|_| is_musters(row) && !is_canary);
            let undone_down = undone_downs.get(&node).filter(|_| !row.states.drain);
            let reason = failure.copied().or(undone_down.map(String::as_str));
            let change = match (reason, wanted.get(&node)) {
                (Some(reason), _) => Some(NodeUpdate::Drain(reason.to_string())),
                (None, Some(reason)) => when_wanted(row, reason, is_canary),
                (None, None) => when_not_wanted(row, orders.is_some()),
            };
            if let Some(change) = change {
                changes.entry(change).or_default().push(node);
            }
        }
    }
    Ok(changes)
}

fn when_wanted(row: &Row, ours: &str, is_canary: bool) -> Option<NodeUpdate> {
    let is_drained = row.states.drain;
    let may_replace = match row.author {
        Author::ControlPlane | Author::Node => true,
        Author::Slurm(_) if is_canary => true,
        Author::Nobody | Author::Slurm(Cause::Silence) => !is_drained,
        Author::Slurm(Cause::Registration) => row.states.up,
        Author::Slurm(Cause::Other) | Author::Person => false,
    };
    let reason = if may_replace { ours } else { &row.states.reason };
    (!is_drained || reason != row.states.reason).then(|| NodeUpdate::Drain(reason.to_owned()))
}

fn when_not_wanted(row: &Row, may_resume: bool) -> Option<NodeUpdate> {
    if row.is_down_by_a_person() {
        return Some(NodeUpdate::Drain(row.states.reason.clone()));
    }
    // While a node's definition changes, its old slurmd may register once more. Slurm then
    // drains it, and would leave it so after it has registered properly.
    let has_registered = row.author == Author::Slurm(Cause::Registration) && row.states.up;
    let is_ours = row.author == Author::ControlPlane || has_registered;
    (may_resume && is_ours && row.states.drain && !row.invalid && !row.awaits_reboot)
        .then_some(NodeUpdate::Resume)
}

/// The reason as `sinfo` will give it back: on one line, and without the quotes that Slurm strips.
pub fn marked(mark: &str, reason: &str) -> String {
    let text = reason.strip_prefix(mark).unwrap_or(reason);
    let text = text.replace('"', "'").replace(char::is_control, " ");
    format!("{mark}{}", if text.trim().is_empty() { "drained" } else { text.trim() })
}

#[cfg(test)]
mod tests {
    use muster_proto::v1::Drain;

    use super::*;

    /// The canary is n8.
    fn commands(wanted: &str, sinfo: &str) -> Vec<String> {
        let drain =
            Drain { nodes: wanted.into(), reason: "muster: Xid\n79".into(), lasting: false };
        let orders = HeadOrders { drains: vec![drain], canary: "n8".into(), ..Default::default() };
        let parse = |line: &str| {
            let fields: Vec<_> = line.splitn(5, '|').map(String::from).collect();
            Row::parse(&fields.try_into().unwrap(), "slurm", true)
        };
        let rows: Vec<_> = sinfo.lines().filter_map(parse).collect();
        let changes = changes(Some(&orders), &rows, &Failures::new(), &HashMap::new()).unwrap();
        changes.iter().map(|(change, nodes)| change.arguments(nodes)[1..].join(" ")).collect()
    }

    #[test]
    fn a_nodes_own_drain_and_slurms_of_the_canary_are_taken_over_but_never_resumed() {
        let sinfo = "n1|drained|idle+drain|root|muster-agent: Xid\nn[7-8]|drained|idle+drain|slurm|Prolog error";
        assert_eq!(commands("n9", sinfo), [""; 0]);
        assert_eq!(
            commands("n[1-9]", sinfo),
            ["NodeName=n[1,8] State=DRAIN Reason=muster: Xid 79"]
        );
    }

    #[test]
    fn only_a_persons_down_becomes_a_drain() {
        let sinfo = "n1|down|down|root|fan\nn2|down*|down+not_responding|slurm|Not responding\n\
                     n3|reboot^|down+reboot_issued|root|new kernel : reboot issued";
        assert_eq!(commands("n9", sinfo), ["NodeName=n1 State=DRAIN Reason=fan"]);
    }

    #[test]
    fn drains_what_is_wanted_once_and_resumes_the_rest() {
        let sinfo = "n[1-2]|idle|idle|Unknown|none\nn[3-4]|drained|idle+drain|root|muster: Xid 79\n\
                     n5|down*|down+not_responding|slurm|Not responding";
        let expected =
            ["NodeName=n[2,5] State=DRAIN Reason=muster: Xid 79", "NodeName=n4 State=RESUME"];
        assert_eq!(commands("n[2-3,5],absent", sinfo), expected);
    }

    #[test]
    fn keeps_an_admins_drain_and_reason() {
        let sinfo = "n[1-2]|drained|idle+drain|root|new DIMM\nn[3-4]|down|down|root|fan | PSU";
        assert_eq!(commands("n[1,3]", sinfo), ["NodeName=n[3-4] State=DRAIN Reason=fan | PSU"]);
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
