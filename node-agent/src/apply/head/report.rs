//! Nodes and jobs, as `sinfo` and `squeue` print them.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_proto::v1::{Job, NodeStates};

use super::Client;

#[derive(Debug, PartialEq)]
pub struct Row {
    pub states: NodeStates,
    /// Its slurmd registered with less than its line says. Slurm refuses to resume it.
    pub invalid: bool,
}

pub async fn nodes(slurm: &Client) -> Result<Vec<Row>> {
    let format = "--Format=NodeList:0|,StateLong:0|,StateComplete:0|,Reason:0";
    let text = slurm.ask("sinfo", &["--all", "--noheader", format]).await?;
    Ok(text.lines().filter_map(parse_row).collect())
}

/// `None` for the further lines of a reason that someone gave line breaks.
pub fn parse_row(line: &str) -> Option<Row> {
    let [nodes, state, flags, reason] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
        return None;
    };
    let flags = flags.to_ascii_lowercase();
    let has = |wanted: &[&str]| flags.split('+').any(|flag| wanted.contains(&flag));
    let invalid = has(&["invalid_reg"]) || state.starts_with("inval");
    let is_silent = state.ends_with('*') || has(&["not_responding", "powered_down"]);
    let states = NodeStates {
        nodes: nodes.to_owned(),
        state: state.to_ascii_lowercase(),
        reason: if reason.trim() == "none" { "" } else { reason.trim() }.to_owned(),
        drain: has(&["drain", "fail"]),
        up: has(&["idle", "mixed", "allocated", "completing"]) && !invalid && !is_silent,
    };
    (!nodes.is_empty()).then_some(Row { states, invalid })
}

pub async fn jobs(slurm: &Client) -> Result<(Vec<Job>, BTreeMap<String, u32>)> {
    // Without --states it lists pending, running, suspended and completing jobs.
    let text = slurm.ask("squeue", &["--all", "--noheader", "--format=%t|%i|%u|%P|%N"]).await?;
    let (mut jobs, mut pending) = (Vec::new(), BTreeMap::new());
    for line in text.lines() {
        match line.split('|').collect::<Vec<_>>()[..] {
            [state, _, _, partitions, nodes] if state == "PD" || nodes.is_empty() => {
                for partition in partitions.split(',') {
                    *pending.entry(partition.to_owned()).or_default() += 1;
                }
            }
            [_, id, user, partition, nodes] => jobs.push(Job {
                id: id.to_owned(),
                user: user.to_owned(),
                partition: partition.to_owned(),
                nodes: nodes.to_owned(),
            }),
            // Missing a job here could get it killed.
            _ => anyhow::bail!("squeue printed {line:?}, which is not a job"),
        }
    }
    Ok((jobs, pending))
}
