//! With ReturnToService=2, a node that a person set DOWN returns once it answers slurmctld. If
//! that happens between two visits, only slurmctld's log tells of it.

use std::{collections::HashMap, path::Path};

use super::log_position::Position;

const REFUSED: &str = "Invalid node state transition requested for node ";

#[derive(Default)]
pub struct UndoneDowns {
    position: Option<Position>,
    /// The node and the reason of the update that is being logged.
    reason: Option<(String, String)>,
    /// Set DOWN since the last visit, and before it, each with its reason. Any earlier DOWN was
    /// seen in Slurm, and a return after that may be what a `scontrol reboot` asked for.
    down: HashMap<String, String>,
    down_before: HashMap<String, String>,
    returned: HashMap<String, String>,
}

impl UndoneDowns {
    /// The nodes that have returned, each with its reason, until they are `settled`.
    pub fn read_on(&mut self, log: &Path) -> HashMap<String, String> {
        let mut position = self.position.unwrap_or_else(|| Position::end_of(log));
        self.down_before = std::mem::take(&mut self.down);
        position.read_on(log, |message| self.hear(message));
        self.position = Some(position);
        self.returned.clone()
    }

    /// Those that had returned are drained.
    pub fn settled(&mut self) {
        self.returned.clear();
    }

    fn hear(&mut self, message: &str) {
        let update = message.strip_prefix("update_node: node ").and_then(|it| it.split_once(' '));
        let answer = message.trim_start_matches("node_did_resp: ").strip_prefix("node ");
        if let Some((node, change)) = update {
            if let Some(reason) = change.strip_prefix("reason set to: ") {
                self.reason = Some((node.to_owned(), reason.to_owned()));
            } else if let Some(state) = change.strip_prefix("state set to ") {
                self.forget(node);
                let reason = self.reason.take().filter(|(of, _)| of == node);
                self.down.extend(reason.filter(|_| state.starts_with("DOWN")));
            }
        } else if let Some(node) = answer.and_then(|it| it.strip_suffix(" returned to service")) {
            self.returned
                .extend(self.down.remove_entry(node).or(self.down_before.remove_entry(node)));
        } else if let Some(refused) =
            message.strip_prefix(REFUSED).filter(|it| it.ends_with("=RESUME"))
        {
            // Slurm resumes no node that has returned, but the person wants it back.
            self.forget(refused.split(' ').next().unwrap_or_default());
        }
    }

    fn forget(&mut self, node: &str) {
        for nodes in [&mut self.down, &mut self.down_before, &mut self.returned] {
            nodes.remove(node);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const DOWN: &str =
        "update_node: node n1 reason set to: bad fan\nupdate_node: node n1 state set to DOWN\n";
    const ANSWER: &str = "node_did_resp: node n1 returned to service\n";
    const REGISTRATION: &str = "node n1 returned to service\n";
    const RESUME: &str = "update_node: node n1 state set to IDLE\n";
    const LATE_RESUME: &str =
        "Invalid node state transition requested for node n1 from=IDLE to=RESUME\n";
    const VISIT: &str = "";

    #[test]
    fn only_a_down_that_slurm_has_undone_unseen_counts() {
        for (events, is_undone) in [
            (&[DOWN, ANSWER][..], true),
            (&[DOWN, REGISTRATION], true),
            (&[DOWN, VISIT, ANSWER], true),
            (&[DOWN, VISIT, VISIT, REGISTRATION], false),
            (&[DOWN], false),
            (&[ANSWER], false),
            (&[DOWN, VISIT, RESUME, ANSWER], false),
            (&[DOWN, ANSWER, LATE_RESUME], false),
        ] {
            let mut log = tempfile::NamedTempFile::new().unwrap();
            let mut downs = UndoneDowns::default();
            for event in [VISIT].iter().chain(events) {
                event
                    .lines()
                    .for_each(|line| writeln!(log, "[2026-01-01T00:00:00] {line}").unwrap());
                if *event == VISIT {
                    downs.read_on(log.path());
                }
            }
            let reason = downs.read_on(log.path()).remove("n1");
            assert_eq!(reason.as_deref(), is_undone.then_some("bad fan"), "{events:?}");
        }
    }
}
