//! Nodes and jobs, as `sinfo` and `squeue` print them.

use std::collections::BTreeSet;

use anyhow::Result;
use muster_hostlist::{expand, fold};
use muster_proto::v1::{Job, NodeStates, SlurmReport};

use super::Client;

#[derive(Debug, PartialEq)]
pub struct Row {
    pub states: NodeStates,
    /// Its slurmd registered with less than its line says. Slurm refuses to resume it.
    pub invalid: bool,
    /// Who gave the reason.
    pub author: String,
}

pub async fn nodes(slurm: &Client) -> Result<Vec<Row>> {
    let format = "--Format=NodeList:0|,StateLong:0|,StateComplete:0|,User:0|,Reason:0";
    let text = slurm.ask("sinfo", &["--all", "--noheader", format]).await?;
    Ok(text.lines().filter_map(parse_row).collect())
}

/// `None` for the further lines of a reason that someone gave line breaks.
pub fn parse_row(line: &str) -> Option<Row> {
    let [nodes, state, flags, author, reason] = line.splitn(5, '|').collect::<Vec<_>>()[..] else {
        return None;
    };
    let flags = flags.to_ascii_lowercase();
    let has = |wanted: &[&str]| flags.split('+').any(|flag| wanted.contains(&flag));
    let invalid = has(&["invalid_reg"]) || state.starts_with("inval");
    let is_silent = state.ends_with('*') || has(&["not_responding", "powered_down"]);
    // Slurm 24.11 can keep the reason of a node that has resumed.
    let has_reason = (invalid || has(&["drain", "fail", "down"])) && reason.trim() != "none";
    let states = NodeStates {
        nodes: nodes.to_owned(),
        state: state.to_ascii_lowercase(),
        reason: if has_reason { reason.trim() } else { "" }.to_owned(),
        drain: has(&["drain", "fail"]),
        up: has(&["idle", "mixed", "allocated", "completing"]) && !invalid && !is_silent,
    };
    (!nodes.is_empty()).then_some(Row { states, invalid, author: author.to_owned() })
}

/// Fills in what a report says of jobs.
pub async fn jobs(slurm: &Client) -> Result<SlurmReport> {
    // Without --states it lists pending, running, suspended and completing jobs.
    let format = "--Format=StateCompact:0|,JobArrayID:0|,UserName:0|,Partition:0|,NodeList:0|,\
                  ReqNodes:0|,BatchFlag:0|,AllocNodes:0";
    parse_jobs(&slurm.ask("squeue", &["--all", "--noheader", format]).await?)
}

fn parse_jobs(text: &str) -> Result<SlurmReport> {
    let mut report = SlurmReport::default();
    let mut awaited = BTreeSet::new();
    for line in text.lines() {
        let [state, id, user, partition, nodes, named, batch, client] =
            line.splitn(8, '|').collect::<Vec<_>>()[..]
        else {
            // Missing a job here could get it killed.
            anyhow::bail!("squeue printed {line:?}, which is not a job")
        };
        if state == "PD" || nodes.is_empty() {
            awaited.insert(named);
            for partition in partition.split(',') {
                *report.pending_jobs.entry(partition.to_owned()).or_default() += 1;
            }
            continue;
        }
        let client = client.split('.').next().filter(|_| batch == "0");
        report.jobs.push(Job {
            id: id.to_owned(),
            user: user.to_owned(),
            partition: partition.to_owned(),
            nodes: nodes.to_owned(),
            needs: hosts_in([named].into_iter().filter(|it| *it != nodes).chain(client)),
        });
    }
    report.awaited_nodes = hosts_in(awaited);
    Ok(report)
}

/// Users typed these lists, so one that is no hostlist names no host.
fn hosts_in<'a>(lists: impl IntoIterator<Item = &'a str>) -> String {
    fold(BTreeSet::from_iter(lists.into_iter().flat_map(expand).flatten()))
}
