//! Reset, reboot, power cycle, service. Each rung is tried once, and tests say whether it helped.

use muster_model::{
    conditions::Severity,
    inventory::Node,
    names::NodeName,
    repair::{Ailment, Cure, EntryKind, TestOutcome, Verdict},
    resources::Test,
};

use super::{
    Cycle, Hands, Purpose, Repair, RepairStage, ResetOrder, Rung, Shop, TestRun,
    test_schedule::of_a_spare,
};
use crate::Harm;

const RESET_SECONDS: u64 = 900;
const BOOT_SECONDS: u64 = 1800;
/// The bus is read every 20 s, and MIG slices are made anew.
const SETTLE_SECONDS: u64 = 60;
/// For the driver, the fabric and the ports to come up.
const READY_SECONDS: u64 = 900;

impl Shop<'_, '_> {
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

    /// Returns whether the repair goes on.
    fn climb(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) -> bool {
        let is_connected = node.progress.is_some();
        let is_ready = node.messages(Severity::NotReady).next().is_none();
        let seems_well = is_connected && is_ready && node.breakage().is_none();
        match repair.stage {
            RepairStage::Barred(_) => {}
            RepairStage::Watching if !seems_well || node.ailment().is_some() => {}
            RepairStage::Watching => self.test_after_glitch(name, node, repair),
            RepairStage::Clearing | RepairStage::Service(_)
                if seems_well && repair.failed_test.is_none() =>
            {
                self.test_after_glitch(name, node, repair)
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

    fn test_after_glitch(&mut self, name: &NodeName, node: &Node, repair: &mut Repair) {
        self.note_glitch(name, node, repair);
        if !matches!(repair.stage, RepairStage::Barred(_)) {
            self.enter(node, repair, RepairStage::Testing);
        }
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

    pub(super) fn bar(&mut self, name: &NodeName, repair: &mut Repair, why: String) {
        self.enter(&self.world.nodes[name], repair, RepairStage::Barred(why));
        self.note(name, EntryKind::Service, &repair.gpus, format!("it {repair}"));
    }

    fn next_rung(&self, name: &NodeName, node: &Node, repair: &Repair) -> Option<Rung> {
        let of_test = repair.failed_test.as_ref().map(|test| match test.may_use_gpus() {
            true if !node.observed.gpus.is_empty() => Cure::Reset,
            _ => Cure::Reboot,
        });
        let cure = node.breakage().map(|it| it.mended_by).max(of_test).unwrap_or(Cure::Reboot);
        // No reboot mends the cooling or a switch.
        let is_from_outside = repair.is_shared
            && repair.ailment != Some(Ailment::Breakage)
            && node.breakage().is_none();
        let may_restart = repair.policy.reboot
            && cure != Cure::Service
            && !is_from_outside
            && self.may_restart(name, node);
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
        // The fault is back. What the tests would measure now says nothing of its having passed.
        if repair.rung.is_none() && node.ailment().is_some() {
            let runs = &mut self.plan.upkeep.runs;
            runs.retain(|other, run| other != name || run.purpose != Purpose::Repair);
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
        if repair.ailment == Some(Ailment::Port) && repair.policy.tests.is_empty() {
            tests.push(Test::IbWriteBw);
        }
        let failed = self.failures(name).map(|outcome| &outcome.test);
        for test in repair.failed_test.iter().chain(failed) {
            if !tests.contains(test) {
                tests.push(test.clone());
            }
        }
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
                Verdict::Inconclusive => true,
                Verdict::Passed | Verdict::Failed => false,
            }
        };
        let failed = run.done.iter().filter(|outcome| outcome.verdict == Verdict::Failed);
        let failed = failed.min_by_key(|outcome| !outcome.blames_gpu()).cloned();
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
