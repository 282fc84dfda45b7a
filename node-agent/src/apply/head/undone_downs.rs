//! With ReturnToService=2, a node that a person set DOWN returns once it answers slurmctld. If
//! that happens between two visits, only slurmctld's log tells of it.

use std::{collections::HashMap, path::Path};

use super::log_position::Position;

#[derive(Default)]
pub struct UndoneDowns {
    position: Option<Position>,
    /// The node and the reason of the update that is being logged.
    reason: Option<(String, String)>,
    /// Each with its reason.
    down: HashMap<String, String>,
    returned: HashMap<String, String>,
}

impl UndoneDowns {
    /// The nodes that have returned, each with its reason, until they are `settled`.
    pub fn read_on(&mut self, log: &Path) -> HashMap<String, String> {
        let mut position = self.position.unwrap_or_else(|| Position::end_of(log));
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
                self.down.remove(node);
                self.returned.remove(node);
                let reason = self.reason.take().filter(|(of, _)| of == node);
                self.down.extend(reason.filter(|_| state.starts_with("DOWN")));
            }
        } else if let Some(node) = answer.and_then(|it| it.strip_suffix(" returned to service")) {
            self.returned.extend(self.down.remove_entry(node));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOWN: &str =
        "update_node: node n1 reason set to: bad fan\nupdate_node: node n1 state set to DOWN\n";
    const ANSWER: &str = "node_did_resp: node n1 returned to service\n";
    const REGISTRATION: &str = "node n1 returned to service\n";
    const RESUME: &str = "update_node: node n1 state set to IDLE\n";

    #[test]
    fn only_a_down_that_slurm_has_undone_counts() {
        for (log, is_undone) in [
            (&[DOWN, ANSWER][..], true),
            (&[DOWN, REGISTRATION], true),
            (&[DOWN], false),
            (&[ANSWER], false),
            (&[DOWN, RESUME, ANSWER], false),
            (&[DOWN, ANSWER, RESUME], false),
        ] {
            let mut downs = UndoneDowns::default();
            log.concat().lines().for_each(|message| downs.hear(message));
            let reason = downs.returned.get("n1").map(String::as_str);
            assert_eq!(reason, is_undone.then_some("bad fan"), "{log:?}");
        }
    }
}
