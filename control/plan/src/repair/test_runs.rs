//! Sees each run of tests through: first those of the node alone, then each on a pair.

use std::collections::BTreeSet;

use muster_model::{
    conditions::Severity,
    inventory::Node,
    names::NodeName,
    repair::{EntryKind, TestOutcome, TestResult, Verdict},
    resources::Test,
};

use super::{
    Hands, Partner, Purpose, Shop, TestOrder, TestRun,
    partners::{COMING_UP_SECONDS, NoPartner},
};
use crate::Harm;

/// Far above any tool's own deadline.
const SECONDS_PER_TEST: u64 = 3600;
const MOST_RETRIES: u32 = 2;
/// By then the head's report shows the job that a test gave way to.
const REST_SECONDS: u64 = 10;
/// For a partner that is busy with its own tests.
const PARTNER_SECONDS: u64 = 2 * 3600;
/// With no third node, a repair tries its bad pair again this often. Someone may have mended it.
const SAME_PAIR_SECONDS: u64 = 3600;

impl Shop<'_, '_> {
    /// Gives `work` each run, and stores what it makes of it, unless it returns false.
    fn for_each_run(&mut self, mut work: impl FnMut(&mut Self, &NodeName, &mut TestRun) -> bool) {
        for name in Vec::from_iter(self.plan.upkeep.runs.keys().cloned()) {
            let Some(mut run) = self.plan.upkeep.runs.get(&name).cloned() else { continue };
            match work(self, &name, &mut run) {
                true => self.plan.upkeep.runs.insert(name, run),
                false => self.plan.upkeep.runs.remove(&name),
            };
        }
    }

    pub(super) fn hear_tests(&mut self) {
        self.for_each_run(Self::hear_report);
        self.for_each_run(|shop, name, run| {
            if let Some(judged) = shop.judge(name, run) {
                run.unjudged.clear();
                judged.into_iter().for_each(|outcome| shop.take_verdict(name, run, outcome));
                run.order.take_if(|order| order.tests.is_empty());
            }
            // The ladder reads a repair's.
            if !run.pending.is_empty() || run.purpose == Purpose::Repair {
                return true;
            }
            if run.purpose == Purpose::Arrival {
                shop.record(name).has_arrived = true;
                shop.just_arrived.insert(name.clone());
            }
            false
        });
    }

    /// An order that is answered stays, with no tests, until the answer is judged.
    fn hear_report(&mut self, name: &NodeName, run: &mut TestRun) -> bool {
        let Some(order) = run.order.as_mut().filter(|order| !order.tests.is_empty()) else {
            return true;
        };
        let report_of = |name: &NodeName| {
            let answers = self.world.nodes.get(name)?.answers.as_ref()?;
            answers.tests.as_ref().filter(|report| report.id == order.id)
        };
        let report = report_of(name);
        let mut reports = report.into_iter().chain(order.partner.as_ref().and_then(report_of));
        let gave_way = reports.any(|report| report.gave_way);
        if gave_way {
            self.record(name).gave_way_at = Some(self.world.now);
            run.order = None;
            return run.purpose != Purpose::Routine;
        }
        let node = &self.world.nodes[name];
        let has_rebooted = node.progress.is_some() && node.boot_id != order.boot_id;
        let is_away = has_rebooted || node.is_lost(self.world.now);
        if is_away && self.is_meant_to_go_down(name, node, order) {
            run.order = None;
            return true;
        }
        let is_known = is_away || node.answers.is_some();
        let is_late = self.has_passed(order.at, SECONDS_PER_TEST * order.tests.len() as u64);
        if report.is_some() || has_rebooted || is_known && is_late {
            let why = if is_away { "the node went down under it" } else { "it did not end" };
            let outcomes = std::mem::take(&mut order.tests).into_iter().map(|test| {
                let found = report.iter().flat_map(|it| &it.outcomes).find(|it| it.test == test);
                found.cloned().unwrap_or_else(|| TestOutcome::new(test, Verdict::Failed, why))
            });
            run.unjudged = outcomes.collect();
        }
        true
    }

    fn is_meant_to_go_down(&self, name: &NodeName, node: &Node, order: &TestOrder) -> bool {
        let drain = self.seat(name).and_then(|seat| seat.cluster.orders.drains.get(name));
        drain.is_some_and(|drain| drain.for_change)
            || node.reboot.as_ref().is_some_and(|request| request.boot_id == order.boot_id)
            || self.plan.releasing.contains_key(name)
            || self.is_in_human_hands(name, node)
    }

    /// A bad pair proves nothing of either node. A second pairing tells which it is.
    fn take_verdict(&mut self, name: &NodeName, run: &mut TestRun, mut outcome: TestOutcome) {
        if let Some(partner) = run.partner().cloned() {
            // The partner may have been late, or called away.
            if outcome.verdict == Verdict::NotRun && run.retries < MOST_RETRIES {
                return run.retries += 1;
            }
            let first = run.first_partner.take().filter(|first| *first != partner);
            match (first, outcome.verdict) {
                (None, Verdict::Failed) => {
                    run.undecided_since = run.undecided_since.map(|_| self.world.now);
                    return run.first_partner = Some(partner);
                }
                (Some(first), Verdict::NotRun | Verdict::DoesNotApply) => {
                    outcome.verdict = Verdict::Inconclusive;
                    outcome.detail = format!(
                        "it was bad with {first}, and could not run with {partner}: {}",
                        outcome.detail
                    );
                }
                (Some(first), Verdict::Failed) => {
                    outcome.detail += &format!(", with both {first} and {partner}");
                }
                (Some(first), Verdict::Passed)
                    if !self.plan.upkeep.repairs.contains_key(&first)
                        && !self.has_failed(&first, &outcome.test) =>
                {
                    let mut suspect =
                        TestRun::new(Purpose::Suspect, vec![outcome.test.clone()], self.world.now);
                    suspect.first_partner = Some(name.clone());
                    // A pair that is bad only together would accuse each other for ever.
                    if run.purpose != Purpose::Suspect {
                        self.plan.upkeep.runs.entry(first).or_insert(suspect);
                    }
                }
                _ => {}
            }
        }
        self.conclude(name, run, outcome);
    }

    fn conclude(&mut self, name: &NodeName, run: &mut TestRun, outcome: TestOutcome) {
        self.note_outcome(name, &outcome);
        run.first_partner = None;
        run.undecided_since = None;
        run.pending.retain(|test| *test != outcome.test);
        run.done.push(outcome);
    }

    fn note_outcome(&mut self, name: &NodeName, outcome: &TestOutcome) {
        let kind = match outcome.verdict {
            Verdict::Passed => EntryKind::TestPassed,
            Verdict::Failed => EntryKind::TestFailed,
            Verdict::NotRun | Verdict::DoesNotApply => EntryKind::TestNotRun,
            Verdict::Inconclusive => EntryKind::TestInconclusive,
        };
        let all = || self.world.nodes[name].observed.cards().map(|(slot, _)| slot.to_owned());
        let gpus = match outcome.verdict == Verdict::Passed && outcome.test.may_use_gpus() {
            true => all().collect(),
            false => outcome.gpus.clone(),
        };
        self.note(name, kind, &gpus, outcome.to_string());
        let result = TestResult { at: self.world.now, outcome: outcome.clone() };
        self.record(name).set_result(result);
    }

    pub(super) fn order_tests(&mut self) {
        // First those that have begun, so that each node is known to be taken.
        self.for_each_run(|shop, name, run| {
            let Some(order) = run.order.clone().filter(|order| !order.tests.is_empty()) else {
                return true;
            };
            let node = &shop.world.nodes[name];
            let partner = order.partner.as_ref();
            let partner_stays = partner.is_none_or(|partner| {
                let node = shop.world.nodes.get(partner);
                node.is_some_and(|node| shop.may_assist(partner, node))
                    && !shop.outlook.hands.contains_key(partner)
            });
            // A node that is offline goes on with its tests, or has crashed under them.
            // After the server's restart a pair begins again, since the partner has been called off.
            let is_unheard = node.answers.is_none()
                && !(partner.is_some() && node.may_yet_reconnect(shop.world.now));
            if shop.may_test(name, node, run) && partner_stays {
                shop.hand_out(name, &order);
            } else if !is_unheard {
                run.order = None;
            }
            true
        });

        let last_resorts = self.unjudged_partners();
        self.for_each_run(|shop, name, run| {
            let node = &shop.world.nodes[name];
            if run.order.is_some()
                || run.pending.is_empty()
                || shop.outlook.hands.contains_key(name)
            {
                return true;
            }
            if let Some(why) = cannot_test(node) {
                for test in run.pending.clone() {
                    shop.conclude(name, run, TestOutcome::new(test, Verdict::NotRun, why));
                }
            } else if shop.may_test(name, node, run) {
                let gave_way = shop.plan.upkeep.records.get(name).and_then(|it| it.gave_way_at);
                if gave_way.is_none_or(|at| shop.has_passed(at, REST_SECONDS)) {
                    shop.begin(name, run, &last_resorts);
                }
            } else if run.purpose == Purpose::Routine {
                return false;
            }
            true
        });
    }

    pub(super) fn may_test(&self, name: &NodeName, node: &Node, run: &TestRun) -> bool {
        let is_ready =
            self.is_idle(name, node) && node.messages(Severity::NotReady).next().is_none();
        let repair = self.plan.upkeep.repairs.get(name);
        is_ready
            && match run.purpose {
                Purpose::Routine | Purpose::Suspect => self.is_at_leisure(name, node),
                Purpose::Asked => {
                    repair.is_none_or(|repair| repair.is_at_rest())
                        || self.is_in_human_hands(name, node)
                }
                Purpose::Arrival | Purpose::Repair => {
                    self.is_empty(name, node, Harm::Redefine(name))
                        && !self.is_in_human_hands(name, node)
                }
            }
    }

    fn begin(&mut self, name: &NodeName, run: &mut TestRun, last_resorts: &BTreeSet<NodeName>) {
        let alone = Vec::from_iter(run.pending.iter().filter(|it| !it.needs_partner()).cloned());
        let (tests, partner) = if alone.is_empty() {
            let test = run.pending[0].clone();
            let mut found =
                self.find_partner(name, run.first_partner.as_ref(), last_resorts, &test);
            if found.is_err()
                && run.undecided_since.is_some_and(|at| self.has_passed(at, SAME_PAIR_SECONDS))
            {
                found = self.find_partner(name, None, last_resorts, &test);
            }
            match found {
                Ok(partner) => (vec![test], Some(partner)),
                Err(NoPartner::Soon) if !self.has_passed(run.since, PARTNER_SECONDS) => return,
                Err(NoPartner::Unheard(until)) if !self.has_passed(until, 0) => return,
                Err(NoPartner::Late)
                    if run.purpose == Purpose::Arrival
                        && !self.has_passed(run.since, COMING_UP_SECONDS) =>
                {
                    return;
                }
                Err(lack) => return self.do_without_partner(name, run, test, lack),
            }
        } else {
            (alone, None)
        };
        let boot_id = self.world.nodes[name].boot_id.clone();
        let order = TestOrder { id: self.stamp, at: self.world.now, boot_id, tests, partner };
        self.hand_out(name, &order);
        run.order = Some(order);
    }

    /// A node under repair waits if it was in a bad pair, or has failed this very test.
    fn do_without_partner(
        &mut self,
        name: &NodeName,
        run: &mut TestRun,
        test: Test,
        lack: NoPartner,
    ) {
        if run.undecided_since.is_some() {
            return;
        }
        let is_repair = run.purpose == Purpose::Repair;
        let repair = self.plan.upkeep.repairs.get(name).filter(|_| is_repair);
        let is_the_cause = repair.is_some_and(|repair| repair.failed_test.as_ref() == Some(&test));
        let none_idle = "no other node of its kind is idle".to_owned();
        let (verdict, why) = match (&run.first_partner, lack) {
            (Some(first), _) => (
                Verdict::Inconclusive,
                format!(
                    "it was bad with {first}, and no other node is idle to tell which is at fault"
                ),
            ),
            (None, NoPartner::NoneOfItsKind) => {
                (Verdict::DoesNotApply, "there is no other node of its kind".to_owned())
            }
            _ if is_the_cause => (Verdict::Inconclusive, none_idle),
            _ if run.purpose == Purpose::Asked => (Verdict::NotRun, none_idle),
            _ => (Verdict::DoesNotApply, none_idle),
        };
        let outcome = TestOutcome::new(test, verdict, why);
        if is_repair && verdict == Verdict::Inconclusive {
            self.note_outcome(name, &outcome);
            run.undecided_since = Some(self.world.now);
        } else {
            self.conclude(name, run, outcome);
        }
    }

    fn hand_out(&mut self, name: &NodeName, order: &TestOrder) {
        let pairs = [
            Some((name, order.partner.as_ref())),
            order.partner.as_ref().map(|it| (it, Some(name))),
        ];
        for (one, other) in pairs.into_iter().flatten() {
            let partner = other.map(|other| Partner {
                name: other.clone(),
                address: match self.plan.membership(other) {
                    Some((_, cluster, _)) => cluster.address_of(other, &self.world.nodes[other]),
                    None => self.world.nodes[other].address,
                },
                is_measured_here: one == name,
            });
            let hands = Hands::Test { id: order.id, tests: order.tests.clone(), partner };
            self.outlook.hands.insert(one.clone(), hands);
        }
    }
}

pub fn cannot_test(node: &Node) -> Option<&'static str> {
    if node.progress.is_none() {
        None
    } else if node.answers.is_none() {
        Some("its agent is too old to run tests")
    } else {
        (!node.is_managed()).then_some("its agent runs without --manage-host")
    }
}
