//! What is new in nodes' service records, as events. Nodes with the same entry share one.

use std::collections::BTreeMap;

use muster_hostlist::fold;
use muster_model::repair::EntryKind;
use muster_plan::Upkeep;

use crate::state::{State, events::Event};

impl State {
    pub(super) fn repair_events(&self, old: &Upkeep) -> Vec<Event> {
        let mut news = BTreeMap::<_, Vec<_>>::new();
        for (name, record) in &self.plan.upkeep.records {
            let count = old.records.get(name).map_or(0, |old| old.count);
            for (turn, entry) in record.entries_after(count).iter().enumerate() {
                if let Some(action) = action(entry.kind) {
                    news.entry((turn, action, &entry.text)).or_default().push(name.clone());
                }
            }
        }
        let events = news.into_iter().map(|((_, (action, is_alert), text), nodes)| {
            let event = self.node_event(&nodes, action, format!("{:.300}: {text}", fold(&nodes)));
            if is_alert { event.alert() } else { event }
        });
        events.collect()
    }
}

/// The event's action, and whether it is an alert. Faults and an admin's acts have their own.
fn action(kind: EntryKind) -> Option<(&'static str, bool)> {
    use EntryKind::*;
    Some(match kind {
        Requeued => ("job.requeued", false),
        Replaced => ("cluster.replaced", false),
        Reset => ("node.reset", false),
        Reboot => ("node.rebooted", true),
        PowerCycle => ("node.power_cycled", true),
        StepFailed => ("node.repair_failed", false),
        TestFailed => ("node.test_failed", true),
        TestInconclusive => ("node.test_inconclusive", true),
        Repaired => ("node.repaired", false),
        Service => ("node.needs_service", true),
        Fault | Recovered | Broken | Glitch | SharedGlitch | TestPassed | TestNotRun | Resumed => {
            return None;
        }
    })
}
