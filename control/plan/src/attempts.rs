//! The boots and power-ons that are under way. The planner decides on them, and the server notes
//! here what it sees of them. None of it is stored: after a restart, the planner asks again.

use std::{collections::BTreeMap, fmt};

use muster_model::{
    names::{Name, NodeName},
    units::Timestamp,
};
use strum::Display;

use crate::Cycle;

const ASK_AGAIN_SECONDS: u64 = 30;
/// For a machine that boots from its own disk to connect.
const DISK_BOOT_SECONDS: u64 = 900;
/// BMCs lock an account after a few wrong passwords in some minutes.
const LOGIN_AGAIN_SECONDS: u64 = 900;
/// No machine gets from off to a network boot in this time, and one that waits asks several times.
const STILL_OFF_SECONDS: u64 = 10;
const GIVEN_UP_SECONDS: u64 = 1800;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Boots {
    /// Network boots.
    pub attempts: BTreeMap<NodeName, Attempt>,
    pub power_ons: BTreeMap<NodeName, PowerOn>,
    pub cycles: BTreeMap<NodeName, Cycle>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Attempt {
    pub cause: Cause,
    pub number: u32,
    pub started: Timestamp,
    pub stage: Stage,
    /// The kernel's boot id before it. A session with another one ends the attempt.
    pub old_boot: Option<String>,
    pub obstacle: Option<String>,
    /// The obstacle is more than a warning: the boot cannot go on.
    pub is_blocked: bool,
    pub has_failed: bool,
    /// Until the executor takes the order.
    pub needs_cycle: bool,
    pub renewal: Renewal,
    pub restart: Restart,
}

/// The way from a boot that nobody ordered to one that Muster did, through the BMC.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Restart {
    NotNeeded,
    /// The machine gets no ticket as things stand.
    Due(Timestamp),
    /// The executor asks whether it is on.
    Asking,
    /// It is off, so whoever boots as it until then is another.
    FoundOff {
        until: Timestamp,
    },
    /// The BMC has not said yet that it has started the machine, so a caller may be another.
    Switching,
}

/// Of the boot override, before the agent reboots its machine. Many BMCs keep one for a single boot.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Renewal {
    NotOrdered,
    Ordered(Timestamp),
    /// The executor has taken the order of that time.
    Asking(Timestamp),
    /// Whether it worked or not.
    Over,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Stage {
    #[strum(to_string = "power")]
    Power,
    #[strum(to_string = "DHCP")]
    Dhcp,
    #[strum(to_string = "iPXE")]
    Ipxe,
    #[strum(to_string = "image")]
    Image,
    #[strum(to_string = "enrolled")]
    Enrolled,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    /// Muster went through the BMC.
    Power,
    /// Muster asked the agent, while the node was drained by the order of this generation, if any.
    Reboot { drain: Option<u64> },
    /// The machine turned up in iPXE.
    Unasked,
}

/// The last try to start a machine that a cluster needs.
#[derive(Debug, Clone, PartialEq)]
pub struct PowerOn {
    pub need: Need,
    pub phase: PowerPhase,
    /// Why the machine cannot be counted on.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PowerPhase {
    Ordered { pxe: bool },
    Asking,
    RestsUntil(Timestamp),
}

#[derive(Debug, Clone, PartialEq, Display)]
pub enum Need {
    /// It is a member and offline, as after a power cut.
    #[strum(to_string = "as a member of {0}")]
    Member(Name),
    /// The cluster would take it.
    #[strum(to_string = "to join {0}")]
    Seat(Name),
    /// It has never booted, and may be what the cluster lacks.
    #[strum(to_string = "to see whether it suits {0}")]
    Discovery(Name),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PowerOrder {
    /// Only if it is off. One that is on may run jobs, or a system that is not Muster's.
    On { pxe: bool },
    /// Into a network boot.
    Cycle,
    /// The same, unless it is off: a stranger that boots as a machine must not have it started.
    CycleIfOn,
    /// A rung of a repair.
    CycleToMend { pxe: bool },
    /// Sets a running machine to boot from the network, and leaves its power alone.
    RenewOverride,
}

/// What came of [`PowerOrder::On`].
pub enum PowerOutcome {
    Started,
    WasOn,
    LoginRefused(String),
    Failed(String),
}

pub enum NoRestart {
    IsOff,
    LoginRefused(String),
    Failed(String),
}

impl Need {
    pub fn cluster(&self) -> &Name {
        let (Self::Member(cluster) | Self::Seat(cluster) | Self::Discovery(cluster)) = self;
        cluster
    }
}

impl Attempt {
    pub(crate) fn first(cause: Cause, now: Timestamp) -> Self {
        Self {
            cause,
            number: 1,
            started: now,
            stage: Stage::Power,
            old_boot: None,
            obstacle: None,
            is_blocked: false,
            has_failed: false,
            needs_cycle: false,
            renewal: Renewal::NotOrdered,
            restart: Restart::NotNeeded,
        }
    }

    pub(crate) fn call_off_cycle(&mut self) {
        self.needs_cycle = false;
        if self.restart == Restart::Switching {
            self.restart = Restart::NotNeeded;
        }
    }
}

/// Such as `booting (attempt 2), last stage: iPXE`.
impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.has_failed, self.number) {
            (false, 1) => write!(f, "booting"),
            (false, number) => write!(f, "booting (attempt {number})"),
            (true, 1) => write!(f, "did not come up"),
            (true, number) => write!(f, "did not come up in {number} attempts"),
        }?;
        write!(f, ", last stage: {}", self.stage)?;
        self.obstacle.iter().try_for_each(|why| write!(f, "; {why}"))
    }
}

impl Boots {
    pub fn is_under_way(&self, name: &NodeName) -> bool {
        self.attempts.get(name).is_some_and(|attempt| !attempt.has_failed)
    }

    pub fn has_failed(&self, name: &NodeName) -> bool {
        self.attempts.get(name).is_some_and(|attempt| attempt.has_failed)
    }

    /// An order is good for one enrolment, and lapses when Muster gives up.
    pub fn is_ordered(&self, name: &NodeName) -> bool {
        self.attempts.get(name).is_some_and(|attempt| {
            attempt.cause != Cause::Unasked
                && !attempt.has_failed
                && attempt.stage < Stage::Enrolled
        })
    }

    /// The order has been carried out, so whoever boots as the machine now should be it.
    pub fn expects(&self, name: &NodeName) -> bool {
        self.is_ordered(name) && !self.is_switching(name)
    }

    pub fn is_switching(&self, name: &NodeName) -> bool {
        let attempt = self.attempts.get(name).filter(|attempt| !attempt.has_failed);
        attempt.is_some_and(|attempt| attempt.restart == Restart::Switching)
    }

    pub fn is_found_off(&self, name: &NodeName) -> bool {
        let attempt = self.attempts.get(name);
        attempt.is_some_and(|attempt| matches!(attempt.restart, Restart::FoundOff { .. }))
    }

    /// Whether [`PowerOrder::CycleIfOn`] still stands.
    pub fn awaits_restart(&self, name: &NodeName) -> bool {
        self.attempts.get(name).is_some_and(|attempt| attempt.restart == Restart::Asking)
    }

    /// How far its boot has come, or else what is wrong with its power.
    pub fn describe(&self, name: &NodeName) -> Option<String> {
        let attempt = self.attempts.get(name).map(Attempt::to_string);
        attempt.or_else(|| self.power_ons.get(name)?.problem.clone())
    }

    pub fn has_orders(&self) -> bool {
        let is_ordered = |power_on: &PowerOn| matches!(power_on.phase, PowerPhase::Ordered { .. });
        let has_order = |attempt: &Attempt| {
            attempt.needs_cycle || matches!(attempt.renewal, Renewal::Ordered(_))
        };
        self.cycles.values().any(|cycle| matches!(cycle, Cycle::Ordered { .. }))
            || self.attempts.values().any(has_order)
            || self.power_ons.values().any(is_ordered)
    }

    /// Each order is given out once.
    pub fn take_orders(&mut self) -> Vec<(NodeName, PowerOrder)> {
        let mut orders = Vec::new();
        for (name, attempt) in &mut self.attempts {
            if let Renewal::Ordered(at) = attempt.renewal {
                attempt.renewal = Renewal::Asking(at);
                orders.push((name.clone(), PowerOrder::RenewOverride));
            }
            if std::mem::take(&mut attempt.needs_cycle) {
                let mut order = PowerOrder::Cycle;
                if attempt.cause == Cause::Unasked {
                    (attempt.restart, order) = (Restart::Asking, PowerOrder::CycleIfOn);
                }
                orders.push((name.clone(), order));
            }
        }
        for (name, power_on) in &mut self.power_ons {
            if let PowerPhase::Ordered { pxe } = power_on.phase {
                power_on.phase = PowerPhase::Asking;
                orders.push((name.clone(), PowerOrder::On { pxe }));
            }
        }
        for (name, cycle) in &mut self.cycles {
            if let Cycle::Ordered { pxe } = *cycle {
                *cycle = Cycle::Taken;
                orders.push((name.clone(), PowerOrder::CycleToMend { pxe }));
            }
        }
        orders
    }

    pub fn note_failed_cycle(&mut self, name: &NodeName, why: impl fmt::Display) {
        if let Some(cycle) = self.cycles.get_mut(name) {
            *cycle = Cycle::Failed(why.to_string());
        }
    }

    pub fn note_power_on(&mut self, name: &NodeName, outcome: PowerOutcome, now: Timestamp) {
        let (problem, rest) = match outcome {
            PowerOutcome::Started if self.is_under_way(name) => (None, 0),
            PowerOutcome::Started => (None, DISK_BOOT_SECONDS),
            PowerOutcome::WasOn => {
                let why = "is on but not connected; `muster power cycle` restarts it";
                (Some(why.to_owned()), ASK_AGAIN_SECONDS)
            }
            PowerOutcome::LoginRefused(why) => (Some(why), LOGIN_AGAIN_SECONDS),
            PowerOutcome::Failed(why) => (Some(why), ASK_AGAIN_SECONDS),
        };
        if let Some(power_on) = self.power_ons.get_mut(name) {
            power_on.problem = problem;
            power_on.phase = PowerPhase::RestsUntil(now.plus_seconds(rest));
        }
    }

    /// The BMC has answered [`PowerOrder::RenewOverride`], or failed to. The boot's time starts now.
    pub fn note_renewal(&mut self, name: &NodeName, now: Timestamp) {
        if let Some(attempt) = self.attempts.get_mut(name)
            && matches!(attempt.renewal, Renewal::Asking(_))
        {
            attempt.renewal = Renewal::Over;
            attempt.started = now;
        }
    }

    /// Its BMC is about to start it from the network.
    pub fn note_switching(&mut self, name: &NodeName, now: Timestamp) {
        let (renewal, restart) = (Renewal::Over, Restart::Switching);
        let mut attempt = Attempt { renewal, restart, ..Attempt::first(Cause::Power, now) };
        if let Some(earlier) = self.attempts.remove(name).filter(|earlier| !earlier.has_failed) {
            attempt.number = earlier.number;
            attempt.old_boot = earlier.old_boot;
        }
        self.attempts.insert(name.clone(), attempt);
    }

    /// Its BMC has started it. From now on the boot counts as ordered.
    pub fn note_switched(&mut self, name: &NodeName) {
        if let Some(attempt) = self.attempts.get_mut(name) {
            attempt.restart = Restart::NotNeeded;
        }
    }

    /// A machine is refused a ticket that an ordered boot would get.
    pub fn note_unordered(&mut self, name: &NodeName, why: impl fmt::Display, now: Timestamp) {
        let Some(attempt) = self.attempts.get_mut(name) else { return };
        // Muster gave up on its BMC and not on the machine, so it tries again after a rest.
        let has_rested = now >= attempt.started.plus_seconds(GIVEN_UP_SECONDS);
        if attempt.has_failed && attempt.restart != Restart::NotNeeded && has_rested {
            *attempt = Attempt { stage: Stage::Ipxe, ..Attempt::first(Cause::Unasked, now) };
        }
        // What the BMC has said since is the better reason.
        if attempt.restart == Restart::NotNeeded || attempt.obstacle.is_none() {
            (attempt.obstacle, attempt.is_blocked) = (Some(why.to_string()), true);
        }
        if attempt.restart == Restart::NotNeeded && attempt.cause == Cause::Unasked {
            attempt.restart = Restart::Due(now);
        }
    }

    /// The machine was not cycled for [`PowerOrder::CycleIfOn`].
    pub fn note_no_restart(&mut self, name: &NodeName, why: NoRestart, now: Timestamp) {
        let attempt = self.attempts.get_mut(name);
        let Some(attempt) = attempt.filter(|it| it.restart == Restart::Asking) else { return };
        let (restart, why) = match why {
            NoRestart::IsOff => (
                Restart::FoundOff { until: now.plus_seconds(STILL_OFF_SECONDS) },
                "its BMC says that it is off".to_owned(),
            ),
            NoRestart::LoginRefused(why) => {
                (Restart::Due(now.plus_seconds(LOGIN_AGAIN_SECONDS)), why)
            }
            NoRestart::Failed(why) => (Restart::Due(now.plus_seconds(ASK_AGAIN_SECONDS)), why),
        };
        attempt.restart = restart;
        self.note_obstacle(name, why);
    }

    /// A machine that is not connected has turned up in iPXE.
    pub fn note_arrival(&mut self, name: &NodeName, now: Timestamp) {
        self.attempts.entry(name.clone()).or_insert(Attempt::first(Cause::Unasked, now));
    }

    pub fn note_stage(&mut self, name: &NodeName, stage: Stage) {
        // It has its ticket, as after an approval.
        if let Some(attempt) = self.attempts.get_mut(name)
            && attempt.cause == Cause::Unasked
            && stage >= Stage::Image
            && matches!(attempt.restart, Restart::Due(_) | Restart::Asking)
        {
            (attempt.restart, attempt.needs_cycle) = (Restart::NotNeeded, false);
        }
        if let Some(attempt) = self.attempts.get_mut(name).filter(|attempt| attempt.stage < stage) {
            attempt.stage = stage;
            attempt.obstacle = None;
            attempt.is_blocked = false;
        }
    }

    /// What keeps a boot from going on, such as a BMC's error.
    pub fn note_obstacle(&mut self, name: &NodeName, why: impl fmt::Display) {
        if let Some(attempt) = self.attempts.get_mut(name) {
            attempt.obstacle = Some(why.to_string());
            attempt.is_blocked = true;
        }
    }

    /// Why the machine may not reach its next stage. It still gets its full time.
    pub fn note_warning(&mut self, name: &NodeName, why: impl fmt::Display) {
        if let Some(attempt) = self.attempts.get_mut(name) {
            attempt.obstacle = Some(why.to_string());
            attempt.is_blocked = false;
        }
    }
}
