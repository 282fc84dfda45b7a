//! Hands the planner's power orders to the executor, and notes what comes of them and of an admin's.

use muster_model::names::NodeName;
use muster_plan::{Need, NoRestart, PowerOrder, PowerOutcome};
use muster_proto::v1::Reboot;

use super::{State, events::Event, sessions::Request};
use crate::{
    clock,
    drivers::bmc::{Action, Fault, Outcome, Power, PowerError, Target, Warning},
    error::{Error, Result},
};

impl State {
    /// An admin powered it off, so Muster does not start it.
    pub fn is_held_off(&self, name: &NodeName) -> bool {
        self.tables.held_off.contains_key(&**name)
    }

    fn check_not_held_off(&self, name: &NodeName) -> Result<()> {
        match self.is_held_off(name) {
            true => {
                Err(Error::Conflict(format!("{name} is held off; `muster power on` ends that")))
            }
            false => Ok(()),
        }
    }

    /// Whether to go on with [`PowerOrder::CycleIfOn`], now that the BMC has answered.
    pub fn confirm_restart(&mut self, name: &NodeName, found: Result<Outcome, PowerError>) -> bool {
        if !self.plan.boots.awaits_restart(name) || self.sessions.contains_key(name) {
            return false;
        }
        let why = match (found, self.check_not_held_off(name)) {
            (Ok(found), _) if found.power == Power::Off => NoRestart::IsOff,
            (Ok(_), Ok(())) => {
                let message = format!("{name} is cycled, as Muster did not order its boot");
                self.record(Event::new("boot.cycled", message).on(&[name]));
                return true;
            }
            (Ok(_), Err(held)) => NoRestart::Failed(held.to_string()),
            (Err(error), _) if error.fault.may_lock_account() => {
                NoRestart::LoginRefused(without_name(name, &error))
            }
            (Err(error), _) => NoRestart::Failed(without_name(name, &error)),
        };
        self.boots_mut().note_no_restart(name, why, clock::now());
        false
    }

    pub fn end_hold_off(&mut self, name: &NodeName) {
        self.tables.held_off.remove(name);
        self.plan_soon();
    }

    pub fn send_reboots(&self) {
        for (name, reboot) in self.outlook.due_reboots() {
            if let Some(session) = self.sessions.get(name) {
                let order = Reboot { boot_id: reboot.boot_id.clone() };
                session.requests.try_send(Request::Reboot(order.into())).ok();
            }
        }
    }

    pub fn take_power_orders(&mut self) -> Vec<(Target, PowerOrder)> {
        self.forget_outdated_holds_and_tries();
        if !self.plan.boots.has_orders() {
            return Vec::new();
        }
        // What has been heard since the last plan may call an order off.
        self.make_plan();
        self.plan_now();
        let mut orders = Vec::new();
        for (name, order) in self.plan.boots.take_orders() {
            let target = match order {
                // One that is held off is still asked, to tell whether a stranger boots as it.
                PowerOrder::CycleIfOn => self.bmc_of(&name),
                _ => self.check_not_held_off(&name).and_then(|()| self.bmc_of(&name)),
            };
            if matches!(order, PowerOrder::On { .. }) {
                self.power_targets.insert(name.clone(), target.clone().ok());
            }
            match (target, order) {
                (Ok(target), _) => orders.push((target, order)),
                (Err(error), PowerOrder::Cycle) => self.boots_mut().note_obstacle(&name, error),
                (Err(error), PowerOrder::CycleIfOn) => {
                    let why = NoRestart::Failed(without_name(&name, &error));
                    self.boots_mut().note_no_restart(&name, why, clock::now());
                }
                (Err(error), PowerOrder::CycleToMend { .. }) => {
                    self.boots_mut().note_failed_cycle(&name, without_name(&name, &error));
                }
                (Err(error), PowerOrder::RenewOverride) => {
                    self.boots_mut().note_renewal(&name, clock::now());
                    self.boots_mut().note_warning(&name, error);
                }
                (Err(error), PowerOrder::On { .. }) => {
                    let outcome = PowerOutcome::Failed(without_name(&name, &error));
                    self.boots_mut().note_power_on(&name, outcome, clock::now());
                }
            }
        }
        orders
    }

    fn forget_outdated_holds_and_tries(&mut self) {
        // A change, such as a mended password, ends the rest after a failure.
        for (name, tried) in std::mem::take(&mut self.power_targets) {
            if self.bmc_of(&name).ok() != tried {
                self.boots_mut().power_ons.remove(&name);
            } else if self.plan.boots.power_ons.contains_key(&name) {
                self.power_targets.insert(name, tried);
            }
        }
        // With a new boot, someone has pressed the button.
        let machines = &self.intent.resources.machines;
        let nodes = &self.tables.nodes;
        self.tables.held_off.retain(|name, boot_id| {
            machines.contains_key(name)
                && nodes.get(name).is_none_or(|record| record.boot_id == *boot_id)
        });
    }

    pub fn note_power_on(&mut self, name: &NodeName, answer: Result<Outcome, PowerError>) {
        let Some(earlier) = self.plan.boots.power_ons.get(name).cloned() else { return };
        let outcome = match &answer {
            Ok(outcome) if outcome.has_switched => PowerOutcome::Started,
            Ok(_) => PowerOutcome::WasOn,
            Err(error) if error.fault.may_lock_account() => {
                PowerOutcome::LoginRefused(without_name(name, error))
            }
            Err(error) => PowerOutcome::Failed(without_name(name, error)),
        };
        self.boots_mut().note_power_on(name, outcome, clock::now());
        let is_news = self.plan.boots.power_ons[name].problem != earlier.problem;
        let need = earlier.need;
        let event = match answer {
            Ok(outcome) if outcome.has_switched => self.cluster_event(
                need.cluster(),
                "power.on",
                format!("{name} is powered on {need}"),
            ),
            Err(error) if is_news => {
                let event = Event::new("power.failed", error.to_string()).on(&[name]);
                // That a member is offline is an alert already.
                if !matches!(need, Need::Member(_)) {
                    return self.alert_if_first(event);
                }
                event
            }
            _ => return,
        };
        self.record(event.on(&[name]));
    }

    /// An admin is about to switch a machine, which ends Muster's own tries.
    pub fn note_admins_order(&mut self, name: &NodeName, action: Action) {
        match action {
            Action::Status => return,
            Action::Off => {
                let boot_id = self.tables.nodes.get(&**name).map(|record| record.boot_id.clone());
                self.tables.held_off.set(name, boot_id.unwrap_or_default());
                self.boots_mut().attempts.remove(name);
            }
            Action::On(_) | Action::Cycle(_) => self.end_hold_off(name),
        }
        if !matches!(action, Action::On(_)) || !self.sessions.contains_key(name) {
            self.expect_absence(name);
        }
        self.boots_mut().power_ons.remove(name);
    }

    pub fn note_switched(&mut self, name: &NodeName, problem: Option<Fault>) {
        match problem {
            // Its stream would look alive for another minute, and keep it from a new ticket.
            None => {
                self.boots_mut().note_switched(name);
                self.expect_absence(name);
                self.end_session(name);
                self.note_power_was_cut(name);
            }
            Some(fault) => self.boots_mut().note_obstacle(name, format_args!("the BMC {fault}")),
        }
    }

    pub fn note_bmc_warning(&mut self, target: &Target, warning: &Warning) {
        self.boots_mut().note_warning(&target.machine, format_args!("the BMC {warning}"));
        self.record(Event::new("power.warning", warning.about(target)).on(&[&target.machine]));
    }
}

fn without_name(name: &NodeName, error: &impl ToString) -> String {
    error.to_string().trim_start_matches(&format!("{name}: ")).to_owned()
}
