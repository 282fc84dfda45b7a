//! Tells a cluster's admin why new members are still out of service while no test runs on them.

use std::collections::BTreeMap;

use muster_hostlist::fold;
use muster_model::{inventory::Node, names::NodeName};

use super::{Purpose, Shop, TestRun};

impl Shop<'_, '_> {
    pub(super) fn note_waiting_arrivals(&mut self) {
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        let runs = self.plan.upkeep.runs.iter();
        for (name, run) in runs.filter(|(_, run)| run.purpose == Purpose::Arrival) {
            if let Some(why) = self.wait_of(name, &self.world.nodes[name], run)
                && let Some((cluster, ..)) = self.plan.membership(name)
            {
                waiting.entry((cluster, why)).or_default().push(name);
            }
        }
        for ((cluster, why), nodes) in waiting {
            if let Some(seen) = self.outlook.clusters.get_mut(cluster) {
                seen.notes.push(format!("the tests of {} wait {why}", fold(nodes)));
            }
        }
    }

    fn wait_of(&self, name: &NodeName, node: &Node, run: &TestRun) -> Option<&'static str> {
        if node.progress.is_none() {
            Some("for an agent that is offline")
        } else if !run.unjudged.is_empty() {
            Some("for the figures of more nodes of the same kind")
        } else {
            let needs_partner = run.pending.iter().all(|test| test.needs_partner());
            let is_unpaired = run.order.is_none() && !self.outlook.hands.contains_key(name);
            (needs_partner && is_unpaired && self.may_test(name, node, run))
                .then_some("for a partner of the same kind")
        }
    }
}
