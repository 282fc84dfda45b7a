//! What people did to partitions with `scontrol`. Slurm forgets that whenever it loads a config, so
//! it is merged into the head's slurm.conf: a person's value stands until Muster changes that key.

use std::collections::{BTreeMap, BTreeSet};

use muster_hostlist::{expand, fold};

use crate::apply::config::SlurmConf;

/// A line's keys and values, without the partition's name.
pub type Partition = BTreeMap<String, String>;
pub type Partitions = BTreeMap<String, Partition>;

/// The keys that are kept, each with what `scontrol` shows when it is not set. Keys in one row
/// stand for or exclude each other, so they are merged as one.
const KEYS: &[&[(&str, &str)]] = &[
    &[("AllocNodes", "ALL")],
    &[("AllowAccounts", "ALL"), ("DenyAccounts", "")],
    &[("AllowGroups", "ALL")],
    &[("AllowQos", "ALL"), ("DenyQos", "")],
    &[("Alternate", "")],
    &[("CpuBind", "")],
    &[("Default", "NO")],
    &[("DefaultTime", "NONE")],
    &[("DefCpuPerGPU", "")],
    &[("DefMemPerCPU", "UNLIMITED"), ("DefMemPerNode", "UNLIMITED"), ("DefMemPerGPU", "")],
    &[("DisableRootJobs", "NO")],
    &[("GraceTime", "0")],
    &[("Hidden", "NO")],
    &[("LLN", "NO")],
    &[("MaxCPUsPerNode", "UNLIMITED")],
    &[("MaxCPUsPerSocket", "UNLIMITED")],
    &[("MaxMemPerCPU", "UNLIMITED"), ("MaxMemPerNode", "UNLIMITED")],
    &[("MaxNodes", "UNLIMITED")],
    &[("MaxTime", "UNLIMITED")],
    &[("MinNodes", "0")],
    &[
        ("OverSubscribe", "NO"),
        ("Shared", ""),
        ("Exclusive", "NO"),
        ("ExclusiveUser", "NO"),
        ("ExclusiveTopo", "NO"),
    ],
    &[("OverTimeLimit", "NONE")],
    &[("PreemptMode", "OFF")],
    &[("PriorityJobFactor", "1"), ("PriorityTier", "1"), ("Priority", "")],
    &[("QOS", "N/A")],
    &[("ReqResv", "NO")],
    &[("RootOnly", "NO")],
    &[("TRESBillingWeights", "")],
];
/// A partition that does not set these has the cluster's value.
const INHERITED: [&str; 2] = ["DisableRootJobs", "PreemptMode"];
const NODES: &str = "Nodes";
const STATE: &str = "State";
/// By two bits: 1 takes new jobs, and 2 starts queued ones.
const STATES: [&str; 4] = ["INACTIVE", "DOWN", "DRAIN", "UP"];

pub fn in_config(conf: &str) -> Partitions {
    conf.lines().filter_map(parse_line).collect()
}

fn parse_line(line: &str) -> Option<(String, Partition)> {
    let mut words = line.strip_prefix("PartitionName=")?.split_whitespace();
    let name = words.next()?.to_owned();
    let mut partition = Partition::new();
    for (key, value) in words.filter_map(|word| word.split_once('=')) {
        let settings = match key {
            "JobDefaults" => value.split(',').filter_map(|pair| pair.split_once('=')).collect(),
            _ => vec![(key, value)],
        };
        for (key, value) in settings {
            let mut known = KEYS.iter().copied().flatten().map(|(known, _)| *known);
            let key = known.find(|known| known.eq_ignore_ascii_case(key)).unwrap_or(key);
            partition.insert(key.to_owned(), value.to_owned());
        }
    }
    Some((name, partition))
}

/// The lines that would give what `scontrol --oneliner show partition` printed. They differ from
/// those of `running` only where a person made them. `on_disk` is the config that scontrol read.
pub fn as_shown(shown: &str, running: &SlurmConf, on_disk: &SlurmConf) -> Partitions {
    let configured = in_config(&running.0);
    let mut partitions = in_config(shown);
    partitions.retain(|name, _| is_plain(name));
    for (name, shown) in &mut partitions {
        let mut line = configured.get(name).cloned().unwrap_or_default();
        let others = [(NODES, "(null)"), (STATE, "UP")];
        for &(key, unset) in KEYS.iter().copied().flatten().chain(&others) {
            let value = shown.get(key).map_or(unset, String::as_str);
            let is = |other: &str| canonical(key, other) == canonical(key, value);
            let is_unset = match INHERITED.contains(&key) {
                true => [running, on_disk].iter().any(|conf| is(conf.value(key).unwrap_or(unset))),
                false => is(unset) || value.is_empty(),
            };
            if line.get(key).is_some_and(|configured| is(configured)) || !is_plain(value) {
                continue;
            }
            match is_unset {
                true => line.remove(key),
                false => line.insert(key.to_owned(), value.to_owned()),
            };
        }
        *shown = line;
    }
    partitions
}

/// Whether slurm.conf would take it as one value.
fn is_plain(text: &str) -> bool {
    !text.contains(['#', '"', '\\'])
}

/// One spelling for all that mean the same to Slurm.
fn canonical(key: &str, value: &str) -> String {
    let value = value.to_ascii_uppercase();
    match (key, value.as_str()) {
        (_, "INFINITE") => "UNLIMITED".to_owned(),
        ("OverSubscribe", "YES" | "FORCE") => value + ":4",
        ("MaxTime" | "DefaultTime", _) => minutes(&value).map_or(value, |time| time.to_string()),
        (NODES, _) => fold(BTreeSet::from_iter(expand(&value).unwrap_or_default())),
        _ => Vec::from_iter(BTreeSet::from_iter(value.split(','))).join(","),
    }
}

/// Of `M`, `M:S`, `H:M:S` or `D-H[:M[:S]]`.
fn minutes(time: &str) -> Option<u64> {
    let numbers = time.split(['-', ':']).map(|number| number.parse::<u32>().ok());
    let numbers: Vec<_> = numbers.collect::<Option<_>>()?;
    let units: &[u64] = match numbers.len() {
        _ if time.contains('-') => &[86400, 3600, 60, 1],
        3 => &[3600, 60, 1],
        _ => &[60, 1],
    };
    let seconds = numbers.iter().zip(units).map(|(number, unit)| u64::from(*number) * unit);
    Some(seconds.sum::<u64>().div_ceil(60))
}

/// `new`, with the changes by which people turned the partitions of `running` into `actual`.
pub fn merge(running: &str, actual: &Partitions, new: &str) -> String {
    let before = in_config(running);
    if before == *actual {
        return new.to_owned();
    }
    let lists = new.lines().filter_map(|line| line.strip_prefix("NodeName=")?.split(' ').next());
    let existing: BTreeSet<_> = lists.flat_map(expand).flatten().collect();
    let mut text = String::new();
    for line in new.lines() {
        let edited = parse_line(line).and_then(|(name, ours)| {
            let merged = merge_one(before.get(&name)?, actual.get(&name), &ours, &existing);
            (merged != ours).then(|| render(&name, &merged))
        });
        text += edited.as_deref().unwrap_or(line);
        text.push('\n');
    }
    let after = in_config(new);
    for (name, theirs) in actual {
        if !before.contains_key(name) && !after.contains_key(name) {
            let mut made = theirs.clone();
            set_nodes(&mut made, &nodes_of(theirs) & &existing);
            text += &(render(name, &made) + "\n");
        }
    }
    text
}

fn merge_one(
    before: &Partition,
    theirs: Option<&Partition>,
    ours: &Partition,
    existing: &BTreeSet<String>,
) -> Partition {
    let mut merged = ours.clone();
    let Some(theirs) = theirs else {
        // Its nodes must be in a partition for sinfo to show them.
        merged.insert(STATE.to_owned(), "INACTIVE".to_owned());
        return merged;
    };
    for keys in
        KEYS.iter().filter(|keys| keys.iter().all(|(key, _)| before.get(*key) == ours.get(*key)))
    {
        for &(key, _) in *keys {
            match theirs.get(key) {
                Some(value) => merged.insert(key.to_owned(), value.clone()),
                None => merged.remove(key),
            };
        }
    }

    let changed_by_us = state_of(before) ^ state_of(ours);
    let state = state_of(ours) & changed_by_us | state_of(theirs) & !changed_by_us;
    if state != state_of(ours) {
        merged.insert(STATE.to_owned(), STATES[state].to_owned());
    }
    if before.get(NODES) != theirs.get(NODES) {
        let added = &nodes_of(theirs) - &nodes_of(before);
        let removed = &nodes_of(before) - &nodes_of(theirs);
        set_nodes(&mut merged, &(&(&nodes_of(ours) | &added) - &removed) & existing);
    }
    merged
}

fn state_of(partition: &Partition) -> usize {
    let state = partition.get(STATE).map_or("UP", String::as_str);
    STATES.iter().position(|known| known.eq_ignore_ascii_case(state)).unwrap_or(0)
}

fn nodes_of(partition: &Partition) -> BTreeSet<String> {
    partition.get(NODES).into_iter().flat_map(|list| expand(list)).flatten().collect()
}

fn set_nodes(partition: &mut Partition, nodes: BTreeSet<String>) {
    match nodes.is_empty() {
        true => partition.remove(NODES),
        false => partition.insert(NODES.to_owned(), fold(nodes)),
    };
}

fn render(name: &str, partition: &Partition) -> String {
    let words: String = partition.iter().map(|(key, value)| format!(" {key}={value}")).collect();
    format!("PartitionName={name}{words} # with changes made by scontrol")
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNNING: &str = "NodeName=n[1-3]\n\
                           PartitionName=p Nodes=n[1-2] DefMemPerCPU=9 maxtime=2-0 State=UP\n";

    fn merged(shown: &str, new: &str) -> String {
        let running = SlurmConf(RUNNING.into());
        let merged = merge(RUNNING, &as_shown(shown, &running, &running), new);
        merged.replace(" # with changes made by scontrol", "")
    }

    #[test]
    fn slurms_own_spelling_and_defaults_are_no_changes() {
        let shown = "PartitionName=p AllowGroups=ALL QoS=N/A MaxTime=2-00:00:00 Nodes=n1,n2 \
                     PreemptMode=OFF State=UP TotalCPUs=2 JobDefaults=(null) DefMemPerCPU=9";
        assert_eq!(merged(shown, RUNNING), RUNNING);
    }

    #[test]
    fn a_persons_value_stands_until_muster_changes_that_key() {
        let shown = "PartitionName=p MaxTime=00:05:00 Nodes=n[2-3] State=DOWN DefMemPerNode=5\n\
                     PartitionName=urgent Nodes=n[1,3] PriorityTier=9 State=UP";
        let new = "NodeName=n[1-2,4]\n\
                   PartitionName=p Nodes=n[1-2,4] DefMemPerCPU=7 maxtime=2-0 State=DRAIN\n";
        let expected = "NodeName=n[1-2,4]\n\
                        PartitionName=p DefMemPerCPU=7 MaxTime=00:05:00 Nodes=n[2,4] State=INACTIVE\n\
                        PartitionName=urgent Nodes=n1 PriorityTier=9\n";
        assert_eq!(merged(shown, new), expected);
    }
}
