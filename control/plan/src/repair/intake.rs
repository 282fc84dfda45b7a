//! Which nodes get a repair, and which are repeat offenders.

use std::collections::BTreeSet;

use muster_model::{
    inventory::Node,
    names::NodeName,
    repair::{Breakage, Entry, EntryKind},
    units::Timestamp,
};

use super::{Purpose, Repair, RepairStage, Rung, Shop};

/// For an agent to forget the Xids that an admin has dismissed.
const AFTER_RESUME_SECONDS: u64 = 10;
/// A fault that returns this soon was not mended, so the ladder goes on from where it was.
const RELAPSE_SECONDS: u64 = 3600;
const OFFENCES: usize = 3;
const OFFENCE_SECONDS: u64 = 7 * 86_400;

impl Shop<'_, '_> {
    pub(super) fn open_repairs(&mut self) {
        let records = self.plan.upkeep.records.values();
        let barred = BTreeSet::from_iter(records.flat_map(|record| record.barred.iter().cloned()));
        for (name, node) in self.world.nodes {
            let is_suspect =
                !node.conditions.is_empty() || !node.drift.is_empty() || !barred.is_empty();
            if !is_suspect || self.plan.upkeep.repairs.contains_key(name) {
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
                let repair = self.new_repair(name, node, cause, gpus);
                self.open(name, node, repair);
            }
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
        self.plan.upkeep.runs.retain(|other, run| other != name || run.purpose == Purpose::Asked);

        let cards = repair.gpus.iter().filter_map(|bus_id| node.card_at(bus_id));
        let offenders = Vec::from_iter(cards.filter(|card| self.is_repeat_offender(card)));
        let own = self.plan.upkeep.records[name].entries.iter().rev();
        let own = own.take_while(|entry| entry.at > node.faults_cleared_at);
        if let Some(card) = offenders.first() {
            let why = format!("the card {card} has broken {OFFENCES} times in a week");
            self.record(name).barred.extend(offenders.into_iter().map(str::to_owned));
            self.bar(name, &mut repair, why);
        } else if own.filter(|entry| self.is_offence(entry)).count() >= OFFENCES {
            self.bar(name, &mut repair, format!("it has broken {OFFENCES} times in a week"));
        }
        self.plan.upkeep.repairs.insert(name.clone(), repair);
    }

    fn rung_of_relapse(&self, name: &NodeName, node: &Node) -> Option<Rung> {
        let entries = self.plan.upkeep.records.get(name)?.entries.iter().rev();
        let mut entries = entries.take_while(|entry| entry.at > node.faults_cleared_at);
        let repaired = entries.find(|entry| entry.kind == EntryKind::Repaired)?;
        let mut steps =
            entries.take_while(|it| !matches!(it.kind, EntryKind::Broken | EntryKind::Glitch));
        let rung = steps.find_map(|entry| match entry.kind {
            EntryKind::Reset => Some(Rung::Reset),
            EntryKind::Reboot => Some(Rung::Reboot),
            EntryKind::PowerCycle => Some(Rung::PowerCycle),
            _ => None,
        });
        rung.filter(|_| self.world.now < repaired.at.plus_seconds(RELAPSE_SECONDS))
    }

    fn is_offence(&self, entry: &Entry) -> bool {
        entry.kind == EntryKind::Broken && self.world.now < entry.at.plus_seconds(OFFENCE_SECONDS)
    }

    /// In whichever machines, since an admin last returned it.
    fn is_repeat_offender(&self, card: &str) -> bool {
        let entries = self.plan.upkeep.records.values().flat_map(|record| &record.entries);
        let entries = Vec::from_iter(entries.filter(|it| it.cards.iter().any(|it| it == card)));
        let resumed = entries.iter().filter(|entry| entry.kind == EntryKind::Resumed);
        let resumed = resumed.map(|entry| entry.at).max().unwrap_or_default();
        entries.iter().filter(|it| it.at > resumed && self.is_offence(it)).count() >= OFFENCES
    }

    /// A card that has been taken out of the machine stays barred.
    pub(super) fn obey_resume(&mut self, name: &NodeName, node: &Node, repair: &Repair) -> bool {
        let (slots, cards): (Vec<_>, BTreeSet<_>) =
            node.observed.cards().map(|(slot, card)| (slot.to_owned(), card)).unzip();
        let records = self.plan.upkeep.records.values_mut();
        for record in records.filter(|record| !record.barred.is_empty()) {
            std::sync::Arc::make_mut(record).barred.retain(|card| !cards.contains(&**card));
        }
        self.note(
            name,
            EntryKind::Resumed,
            &slots,
            format!("an admin returned it: {}", repair.cause),
        );
        false
    }

    /// Returns false if any step has been taken since the repair began.
    pub(super) fn take_back_offence(&mut self, name: &NodeName) -> bool {
        use EntryKind::*;
        let mut entries = self.plan.upkeep.records.get(name).into_iter().flat_map(|it| &it.entries);
        let last =
            entries.rfind(|entry| matches!(entry.kind, Broken | Reset | Reboot | PowerCycle));
        let is_untouched = last.is_some_and(|entry| entry.kind == Broken);
        if is_untouched
            && let Some(entry) = self.record(name).entries.iter_mut().rfind(|it| it.kind == Broken)
        {
            entry.kind = Glitch;
        }
        is_untouched
    }
}
