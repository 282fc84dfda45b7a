//! Slurm drains a node whose prolog or epilog fails, unless it is drained already. Under a drain
//! of Muster's, only slurmctld's log tells that the node must not be resumed.

use std::{collections::HashMap, fs, path::PathBuf};

use muster_hostlist::expand;

use super::log_position::Position;
use crate::{apply::role::Role, files};

/// For each node, the reason that Slurm would have given it.
pub type Failures = HashMap<String, &'static str>;

/// How an error begins, what stands right before its nodes, and the reason.
const ERRORS: [(&str, &str, &str); 4] = [
    ("job_epilog_complete: ", " epilog error on ", "Epilog error"),
    ("Prolog/Epilog failure", " on nodes ", "Prolog/Epilog failure"),
    ("Duplicate jobid", " on nodes ", "Duplicate jobid"),
    ("slurmd error running JobId=", "=", "batch job complete failure"),
];

#[derive(Clone)]
pub struct Log {
    path: PathBuf,
    /// Holds the position for as long as Muster has drains, so that the next agent reads on.
    bookmark: PathBuf,
    position: Position,
}

impl Log {
    pub fn open(role: &Role) -> Self {
        let path = role.slurmctld_log.clone();
        let bookmark = role.slurmctld_state.join("muster-log-position.json");
        let saved = fs::read(&bookmark).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let position = saved.unwrap_or_else(|| Position::end_of(&path));
        Self { path, bookmark, position }
    }

    pub fn skip_to_end(&mut self) -> Failures {
        self.position = Position::end_of(&self.path);
        Failures::new()
    }

    pub fn read_on(&mut self) -> Failures {
        let mut failures = Failures::new();
        self.position.read_on(&self.path, |message| {
            if let Some((nodes, reason)) = failure_in(message) {
                failures.extend(nodes.into_iter().map(|node| (node, reason)));
            }
        });
        failures
    }

    pub fn save(&self) {
        let json = serde_json::json!(self.position).to_string();
        if let Err(error) = files::replace(&self.bookmark, json.as_bytes(), 0o600, None) {
            tracing::warn!("{error:#}");
        }
    }

    pub fn forget(&self) {
        if let Err(error) = files::remove(&self.bookmark) {
            tracing::warn!("{error:#}");
        }
    }
}

fn failure_in(message: &str) -> Option<(Vec<String>, &'static str)> {
    let error = message.strip_prefix("error: ")?;
    let (start, before_nodes, reason) =
        ERRORS.iter().find(|(start, ..)| error.starts_with(start))?;
    let nodes = error[start.len()..].split_once(before_nodes)?.1.split_whitespace().next()?;
    Some((expand(nodes.trim_end_matches([',', ':'])).ok()?, reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_for_which_slurm_would_drain_names_its_nodes() {
        for (error, nodes, reason) in [
            ("job_epilog_complete: JobId=7 epilog error on n1, draining the node", "n1", "Epilog"),
            ("Prolog/Epilog failure on nodes n[1-2], set to state DRAIN", "n1,n2", "Prolog/Epilog"),
            ("Duplicate jobid on nodes n3, set to state DRAIN", "n3", "Duplicate jobid"),
            ("slurmd error running JobId=7 on node(s)=n4: Unspecified error", "n4", "batch job"),
        ] {
            let (found, why) = failure_in(&format!("error: {error}")).unwrap();
            assert_eq!(found.join(","), nodes);
            assert!(why.starts_with(reason), "{why}");
            assert_eq!(failure_in(error), None);
        }
    }
}
