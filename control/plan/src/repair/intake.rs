//! Which faults get a repair, and at which rung it begins.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::{
    inventory::Node,
    names::NodeName,
    repair::{Ailment, Breakage, EntryKind},
    units::Timestamp,
};

use super::{Purpose, Repair, RepairStage, Rung, Shop};

/// For an agent to forget the Xids that an admin has dismissed.
const AFTER_RESUME_SECONDS: u64 = 10;
/// A fault that returns this soon was not mended, so the ladder goes on from where it was.
const RELAPSE_SECONDS: u64 = 3600;
/// Faults of one kind that begin this close together are taken to have one cause.
const TOGETHER_SECONDS: u64 = 300;

impl Shop<'_, '_> {
    pub(super) fn open_repairs(&mut self) {
        let records = self.plan.upkeep.records.values();
        let barred = BTreeSet::from_iter(records.flat_map(|record| record.barred.iter().cloned()));
        for (name, node) in self.world.nodes {
            let is_suspect =
                !node.conditions.is_empty() || !node.drift.is_empty() || !barred.is_empty();
            if !is_suspect {
                continue;
            }
            let stage = self.plan.upkeep.repairs.get(name).map(|repair| &repair.stage);
            let is_watched = stage == Some(&RepairStage::Watching);
            if stage.is_some() && !is_watched {
                continue;
            }
            if let Some((slot, card)) = node.observed.cards().find(|it| barred.contains(it.1)) {
                let cause = format!("GPU {slot} has the serial {card}");
                let mut repair = self.new_repair(name, node, cause, vec![slot.to_owned()]);
                self.bar(name, &mut repair, "that card is a repeat offender".to_owned());
                self.plan.upkeep.repairs.insert(name.clone(), repair);
            } else if let Some(Breakage { cause, gpus, .. }) = node.breakage()
                && self.is_ours_to_mend(name, node)
            {
                let mut repair = self.new_repair(name, node, cause, gpus);
                repair.ailment = Some(Ailment::Breakage);
                self.open(name, node, repair);
            } else if !is_watched
                && let Some(ailment) = node.ailment().filter(|it| *it != Ailment::Breakage)
                && self.is_ours_to_mend(name, node)
            {
                self.watch(name, node, ailment);
            }
        }
        self.mark_shared();
    }

    fn watch(&mut self, name: &NodeName, node: &Node, ailment: Ailment) {
        let found =
            Vec::from_iter(node.conditions.iter().filter(|it| it.ailment() == Some(ailment)));
        let gpus = found.iter().filter_map(|condition| condition.gpu.clone()).collect();
        let mut repair = self.new_repair(name, node, found[0].message.clone(), gpus);
        repair.ailment = Some(ailment);
        repair.stage = RepairStage::Watching;
        self.insert_repair(name, repair);
    }

    /// The nodes that the breaker keeps in service count too, though they have no repair.
    fn mark_shared(&mut self) {
        let now = self.world.now;
        let is_new = |repair: &Repair| now < repair.since.plus_seconds(TOGETHER_SECONDS);
        let repairs = &mut self.plan.upkeep.repairs;
        if !repairs.values().any(|repair| is_new(repair) && !repair.is_shared) {
            return;
        }
        let spared = self.outlook.clusters.values().flat_map(|seen| seen.past_breaker.keys());
        let spared = spared.filter_map(|name| self.world.nodes.get(name)?.ailment());
        let new = repairs.values().filter(|repair| is_new(repair)).filter_map(|it| it.ailment);
        let mut counts = BTreeMap::<_, usize>::new();
        new.chain(spared).for_each(|ailment| *counts.entry(ailment).or_default() += 1);
        for repair in repairs.values_mut().filter(|repair| is_new(repair)) {
            repair.is_shared |= repair.ailment.is_some_and(|ailment| counts[&ailment] > 1);
        }
    }

    fn is_ours_to_mend(&mut self, name: &NodeName, node: &Node) -> bool {
        let is_out_of_service = match self.seat(name) {
            Some(seat) => seat.cluster.faults.get(name).is_some_and(|fault| fault.draining),
            None => node.accepted.is_some() && self.is_free(name, node),
        };
        is_out_of_service
            && node.admitted
            && node.progress.is_some()
            && node.is_managed()
            && (node.faults_cleared_at == Timestamp::default()
                || node
                    .conditions
                    .iter()
                    .filter_map(|it| it.xid)
                    .any(|it| it.at > node.faults_cleared_at)
                || self.has_passed(node.faults_cleared_at, AFTER_RESUME_SECONDS))
    }

    pub(super) fn new_repair(
        &self,
        name: &NodeName,
        node: &Node,
        cause: String,
        gpus: Vec<String>,
    ) -> Repair {
        Repair {
            cause,
            gpus,
            failed_test: None,
            ailment: None,
            is_shared: false,
            since: self.world.now.max(node.faults_cleared_at),
            policy: self.policy(name).cloned().unwrap_or_default(),
            rung: None,
            stage: RepairStage::Clearing,
            stage_since: self.world.now,
            boot_id: node.boot_id.clone(),
            id: self.stamp,
            is_cycled: false,
        }
    }

    pub(super) fn open(&mut self, name: &NodeName, node: &Node, mut repair: Repair) {
        repair.rung = self.rung_of_relapse(name, node);
        self.note(name, EntryKind::Broken, &repair.gpus, repair.cause.clone());
        self.bar_if_offender(name, node, &mut repair);
        self.insert_repair(name, repair);
    }

    fn insert_repair(&mut self, name: &NodeName, repair: Repair) {
        self.plan.upkeep.runs.retain(|other, run| other != name || run.purpose == Purpose::Asked);
        self.plan.upkeep.repairs.insert(name.clone(), repair);
    }

    fn rung_of_relapse(&self, name: &NodeName, node: &Node) -> Option<Rung> {
        let entries = self.plan.upkeep.records.get(name)?.entries.iter().rev();
        let mut entries = entries.take_while(|entry| entry.at > node.faults_cleared_at);
        let repaired = entries.find(|entry| entry.kind == EntryKind::Repaired)?;
        let mut steps = entries.take_while(|it| !it.kind.begins_repair());
        let rung = steps.find_map(|entry| match entry.kind {
            EntryKind::Reset => Some(Rung::Reset),
            EntryKind::Reboot => Some(Rung::Reboot),
            EntryKind::PowerCycle => Some(Rung::PowerCycle),
            _ => None,
        });
        rung.filter(|_| self.world.now < repaired.at.plus_seconds(RELAPSE_SECONDS))
    }
}
