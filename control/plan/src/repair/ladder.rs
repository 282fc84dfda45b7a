//! Reset, reboot, power cycle, service. Each rung is tried once, and tests say whether it helped.

use std::collections::BTreeSet;

use muster_model::{
    conditions::Severity,
    inventory::Node,
    names::NodeName,
    repair::{Breakage, Cure, Entry, EntryKind, TestOutcome, Verdict},
    resources::HealthPolicy,
    units::Timestamp,
};

use super::{
    Cycle, Hands, Purpose, Repair, RepairStage, ResetOrder, Rung, Shop, TestRun,
    test_schedule::of_a_spare,
};
use crate::Harm;

/// For an agent to forget the Xids that an admin has dismissed.
const AFTER_RESUME_SECONDS: u64 = 10;
const RESET_SECONDS: u64 = 900;
const BOOT_SECONDS: u64 = 1800;
/// The bus is read every 20 s, and MIG slices are made anew.
const SETTLE_SECONDS: u64 = 60;
/// For the driver, the fabric and the ports to come up.
const READY_SECONDS: u64 = 900;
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

    fn new_repair(&self, name: &NodeName, node: &Node, cause: String, gpus: Vec<String>) -> Repair {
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

    /// For a node that seemed well. A test can be wrong everywhere at once, so the breaker counts.
    pub(super) fn open_for_test(&mut self, name: &NodeName, failed: &TestOutcome) {
        let node = &self.world.nodes[name];
        let cluster_of = |name| self.plan.membership(name).map(|(cluster, ..)| cluster);
        let repairs = self.plan.upkeep.repairs.iter();
        let alike = repairs.filter(|(other, repair)| {
            repair.failed_test.is_some() && cluster_of(other) == cluster_of(name)
        });
        let limit = match self.seat(name) {
            Some(seat) => {
                let compute = seat.cluster.members.values().filter(|it| it.pool.is_some());
                seat.context.deployment.profile.health.breaker(compute.count())
            }
            None => {
                let members = self.plan.clusters.values().map(|cluster| cluster.members.len());
                let free = self.world.nodes.len().saturating_sub(members.sum());
                HealthPolicy::default().breaker(free)
            }
        };
        if alike.count() < limit && !self.plan.upkeep.repairs.contains_key(name) {
            let mut repair = self.new_repair(name, node, failed.to_string(), failed.gpus.clone());
            repair.failed_test = Some(failed.test.clone());
            self.open(name, node, repair);
        }
    }

    fn open(&mut self, name: &NodeName, node: &Node, mut repair: Repair) {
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

    pub(super) fn climb_ladders(&mut self) {
        for name in Vec::from_iter(self.plan.upkeep.repairs.keys().cloned()) {
            let node = &self.world.nodes[&name];
            let mut repair = self.plan.upkeep.repairs[&name].clone();
            repair.policy = self.policy(&name).cloned().unwrap_or(repair.policy);
            // A reboot cannot be called back, and would end the job that a resume lets in.
            let goes_on = match node.faults_cleared_at > repair.since && !repair.restarts_machine()
            {
                true => self.obey_resume(&name, node, &repair),
                false => self.climb(&name, node, &mut repair),
            };
            if !goes_on || repair.stage != RepairStage::Testing {
                let runs = &mut self.plan.upkeep.runs;
                runs.retain(|other, run| *other != name || run.purpose != Purpose::Repair);
            }
            match goes_on {
                true => self.plan.upkeep.repairs.insert(name, repair),
                false => self.plan.upkeep.repairs.remove(&name),
            };
        }
        let repairs = &self.plan.upkeep.repairs;
        let is_awaited = |repair: &Repair| repair.stage == RepairStage::Acting;
        self.plan.boots.cycles.retain(|name, _| repairs.get(name).is_some_and(is_awaited));
    }

    /// A card that has been taken out of the machine stays barred.
    fn obey_resume(&mut self, name: &NodeName, node: &Node, repair: &Repair) -> bool {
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

    /// Returns whether the repair goes on.
    fn climb(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) -> bool {
        let is_connected = node.progress.is_some();
        let is_ready = node.messages(Severity::NotReady).next().is_none();
        let seems_well = is_connected && is_ready && node.breakage().is_none();
        let is_new_boot = node.boot_id != repair.boot_id;
        match repair.stage {
            RepairStage::Barred(_) => {}
            RepairStage::Clearing | RepairStage::Service(_)
                if seems_well && repair.failed_test.is_none() =>
            {
                // A node that still has jobs must not stay drained for a fault that has passed.
                if !is_new_boot && self.take_back_offence(name) {
                    let text = "the fault has passed by itself".to_owned();
                    self.note(name, EntryKind::Repaired, &repair.gpus, text);
                    return false;
                }
                self.enter(node, repair, RepairStage::Testing);
            }
            RepairStage::Service(_) => {}
            RepairStage::Clearing => self.take_next_rung(name, node, repair),
            RepairStage::Acting => self.act(name, node, repair),
            RepairStage::Settling if seems_well => self.enter(node, repair, RepairStage::Testing),
            RepairStage::Settling => {
                let patience = if is_ready { SETTLE_SECONDS } else { READY_SECONDS };
                if !is_connected {
                    self.give_up_if_gone(name, node, repair);
                } else if self.has_passed(repair.stage_since, patience) {
                    let what = if is_ready { "did not help" } else { "left the node not ready" };
                    self.give_up_rung(name, node, repair, what.to_owned());
                }
            }
            RepairStage::Testing => return self.test(name, node, repair),
        }
        true
    }

    /// Returns false if any step has been taken since the repair began.
    fn take_back_offence(&mut self, name: &NodeName) -> bool {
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

    fn enter(&self, node: &Node, repair: &mut Repair, stage: RepairStage) {
        repair.stage = stage;
        repair.stage_since = self.world.now;
        repair.boot_id.clone_from(&node.boot_id);
        repair.id = self.stamp;
        repair.is_cycled = false;
    }

    fn give_up_rung(&mut self, name: &NodeName, node: &Node, repair: &mut Repair, what: String) {
        let rung = repair.rung.map_or("mending it".to_owned(), |rung| rung.to_string());
        self.note(name, EntryKind::StepFailed, &repair.gpus, format!("{rung} {what}"));
        self.enter(node, repair, RepairStage::Clearing);
    }

    fn give_up_if_gone(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) {
        if self.has_passed(repair.stage_since, BOOT_SECONDS) && node.is_lost(self.world.now) {
            self.give_up_rung(name, node, repair, "left the node offline".to_owned());
        }
    }

    fn bar(&mut self, name: &NodeName, repair: &mut Repair, why: String) {
        self.enter(&self.world.nodes[name], repair, RepairStage::Barred(why));
        self.note(name, EntryKind::Service, &repair.gpus, format!("it {repair}"));
    }

    fn next_rung(&self, name: &NodeName, node: &Node, repair: &Repair) -> Option<Rung> {
        let of_test = repair.failed_test.as_ref().map(|test| match test.may_use_gpus() {
            true if !node.observed.gpus.is_empty() => Cure::Reset,
            _ => Cure::Reboot,
        });
        let cure = node.breakage().map(|it| it.mended_by).max(of_test).unwrap_or(Cure::Reboot);
        let may_restart =
            repair.policy.reboot && cure != Cure::Service && self.may_restart(name, node);
        let is_possible = |rung: &Rung| match rung {
            Rung::Reset => repair.policy.reset && cure == Cure::Reset && node.answers.is_some(),
            Rung::Reboot => may_restart && node.progress.is_some(),
            Rung::PowerCycle => may_restart && self.world.has_bmc(name),
        };
        let higher = [Rung::Reset, Rung::Reboot, Rung::PowerCycle].into_iter();
        higher
            .filter(|rung| Some(*rung) > repair.rung)
            .find(is_possible)
            .filter(|_| node.is_managed())
    }

    /// A machine in no cluster that has hung under repair cannot say that it is clean.
    fn may_take(&self, name: &NodeName, node: &Node, rung: Rung) -> bool {
        let harm = if rung == Rung::Reset { Harm::Redefine(name) } else { Harm::Reboot(name) };
        let is_hung_and_free = node.progress.is_none()
            && self.seat(name).is_none()
            && self.plan.releasing.get(name).is_none_or(|release| !release.is_held_up)
            && !self.plan.orphans.contains_key(name);
        (is_hung_and_free || self.is_empty(name, node, harm)) && !self.is_in_human_hands(name, node)
    }

    fn take_next_rung(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) {
        // Of an offline machine that Muster did not take down, nothing is known.
        let has_hung = repair.rung.is_some() && node.is_lost(self.world.now);
        if node.progress.is_none() && !has_hung {
            return;
        }
        let Some(rung) = self.next_rung(name, node, repair) else {
            if repair.failed_test.is_some() {
                return self.bar(name, repair, "it has failed a test".to_owned());
            }
            let why = self.why_no_rung(name, repair);
            self.enter(node, repair, RepairStage::Service(why));
            return self.note(name, EntryKind::Service, &repair.gpus, format!("it {repair}"));
        };
        if !self.may_take(name, node, rung) {
            return;
        }
        repair.gpus = node.breakage().map_or(repair.gpus.clone(), |breakage| breakage.gpus);
        repair.rung = Some(rung);
        self.enter(node, repair, RepairStage::Acting);
        let kind = match rung {
            Rung::Reset => EntryKind::Reset,
            Rung::Reboot => EntryKind::Reboot,
            Rung::PowerCycle => EntryKind::PowerCycle,
        };
        self.note(name, kind, &repair.gpus, format!("it {repair}"));
        if rung == Rung::PowerCycle {
            self.order_cycle(name);
        }
    }

    fn why_no_rung(&self, name: &NodeName, repair: &Repair) -> String {
        let entries = self.plan.upkeep.records.get(name).into_iter().flat_map(|it| &it.entries);
        let failed = entries
            .rev()
            .take_while(|it| it.at >= repair.since)
            .find(|it| it.kind == EntryKind::StepFailed);
        match (failed, repair.rung) {
            (Some(failed), _) => failed.text.clone(),
            (None, Some(rung)) => format!("the fault is back within an hour of {rung}"),
            (None, None) => "no step that is allowed mends this".to_owned(),
        }
    }

    fn order_cycle(&mut self, name: &NodeName) {
        let pxe = self.world.boots_from_network(name);
        self.plan.boots.cycles.insert(name.clone(), Cycle::Ordered { pxe });
    }

    /// Each order names the boot that it is for, so giving it again after a crash does no harm.
    fn act(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) {
        let rung = repair.rung.unwrap_or(Rung::Reset);
        let reset = node.answers.as_ref().and_then(|answers| answers.reset.as_ref());
        let reset = reset.filter(|report| report.id == repair.id);
        repair.is_cycled |= self.plan.boots.cycles.get(name) == Some(&Cycle::Taken);
        let error = match self.plan.boots.cycles.get(name) {
            Some(Cycle::Failed(why)) => Some(why.clone()),
            _ => reset.and_then(|report| report.error.clone()),
        };
        if let Some(error) = error {
            return self.give_up_rung(name, node, repair, format!("failed: {error}"));
        }
        let is_connected = node.progress.is_some();
        if reset.is_some() || is_connected && node.boot_id != repair.boot_id {
            return self.enter(node, repair, RepairStage::Settling);
        }
        let patience = if rung == Rung::Reset { RESET_SECONDS } else { BOOT_SECONDS };
        // A server that was away has not heard the node yet.
        let is_known = is_connected || self.has_passed(node.may_reconnect_until, 0);
        let is_booting = !is_connected && self.plan.boots.is_under_way(name);
        if self.has_passed(repair.stage_since, patience) && is_known && !is_booting {
            let what = format!("did not end in {} minutes", patience / 60);
            return self.give_up_rung(name, node, repair, what);
        }
        if !self.may_take(name, node, rung) {
            let cycles = &mut self.plan.boots.cycles;
            return cycles.retain(|other, cycle| other != name || *cycle == Cycle::Taken);
        }
        match rung {
            Rung::PowerCycle if self.plan.boots.cycles.contains_key(name) => {}
            Rung::PowerCycle if is_connected || is_known && !repair.is_cycled => {
                self.order_cycle(name)
            }
            Rung::PowerCycle => {}
            _ if !is_connected => {}
            Rung::Reset => {
                let (id, boot_id, gpus) = (repair.id, repair.boot_id.clone(), repair.gpus.clone());
                let order = Hands::Reset(ResetOrder { id, boot_id, gpus });
                self.outlook.hands.insert(name.clone(), order);
            }
            Rung::Reboot => _ = self.outlook.repair_reboots.insert(name.clone()),
        }
    }

    fn test(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) -> bool {
        if let Some(breakage) = node.breakage() {
            self.give_up_rung(name, node, repair, format!("did not help: {}", breakage.cause));
            return true;
        }
        let run = self.plan.upkeep.runs.get(name);
        if run.is_some_and(|run| run.purpose == Purpose::Asked)
            && self.is_in_human_hands(name, node)
        {
            return true;
        }
        if node.progress.is_none()
            && run.is_none_or(|run| run.order.is_none() && !run.pending.is_empty())
        {
            self.give_up_if_gone(name, node, repair);
            return true;
        }
        let mut tests = match self.seat(name) {
            Some(_) => repair.policy.tests_or_default(),
            None => of_a_spare(&repair.policy),
        };
        tests.extend(repair.failed_test.clone().filter(|test| !tests.contains(test)));
        let runs = &mut self.plan.upkeep.runs;
        if runs.get(name).is_none_or(|run| run.purpose != Purpose::Repair) {
            runs.insert(name.clone(), TestRun::new(Purpose::Repair, tests, self.world.now));
        }
        let run = &runs[name];
        if !run.pending.is_empty() {
            return true;
        }
        // The default tests are tried where their tools are. Those that were named must pass.
        let is_unproven = |outcome: &&TestOutcome| {
            let is_the_cause = repair.failed_test.as_ref() == Some(&outcome.test);
            match outcome.verdict {
                Verdict::NotRun => is_the_cause || repair.policy.tests.contains(&outcome.test),
                Verdict::DoesNotApply => is_the_cause,
                Verdict::Passed | Verdict::Failed => false,
            }
        };
        let failed = run.done.iter().find(|outcome| outcome.verdict == Verdict::Failed).cloned();
        let unproven = run.done.iter().find(is_unproven).map(TestOutcome::to_string);
        let is_tested = run.done.iter().any(|outcome| outcome.verdict == Verdict::Passed);
        if let Some(failed) = failed {
            repair.cause = failed.to_string();
            repair.gpus = failed.gpus;
            repair.failed_test = Some(failed.test);
            self.enter(node, repair, RepairStage::Clearing);
        } else if let Some(why) = unproven {
            self.bar(name, repair, why);
        } else {
            let after = repair.rung.map(|rung| format!(" after {rung}")).unwrap_or_default();
            let proof = if is_tested { "has passed its tests" } else { "no test could run" };
            let text = format!("it is well{after}, and {proof}");
            self.note(name, EntryKind::Repaired, &repair.gpus, text);
            return false;
        }
        true
    }
}
