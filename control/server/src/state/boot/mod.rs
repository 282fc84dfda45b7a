//! Network boots: what the server sees of them, and who may enrol by one.

mod approvals;
mod enrolment;
mod events;
mod tickets;

use muster_model::{
    boot::{Images, Provisioning},
    machine::Mac,
};
use muster_plan::{Boots, Stage};

pub(super) use self::tickets::Tickets;
use super::{State, events::Event};

impl State {
    pub fn provisioning(&self) -> Option<&Provisioning> {
        self.intent.resources.provisioning()
    }

    /// To note what was seen of a boot, which the planner then acts on.
    pub fn boots_mut(&mut self) -> &mut Boots {
        self.plan_soon();
        &mut self.plan.boots
    }

    pub fn note_dhcp(&mut self, mac: Mac) {
        if let Some(name) = self.owner_of(mac) {
            self.boots_mut().note_stage(&name, Stage::Dhcp);
        }
    }

    pub fn note_no_address(&mut self, mac: Mac) {
        if let Some(name) = self.owner_of(mac) {
            self.boots_mut().note_warning(&name, "the provisioning range has no address left");
        }
    }

    pub fn alert_of_full_range(&mut self, mac: Mac) {
        let port = self.owner_of(mac).map_or_else(|| mac.to_string(), |name| name.to_string());
        let message = format!(
            "the provisioning range has no address left for {port}: widen `range`, since BMCs and \
             all other ports on that subnet take one too"
        );
        self.record(Event::new("boot.range_full", message).alert());
    }

    pub fn set_images(&mut self, images: Images) {
        if images != self.boot_service.images {
            self.boot_service.images = images;
            self.plan_soon();
        }
    }

    pub fn set_boot_problem(&mut self, problem: Option<String>) {
        if let Some(why) = problem.as_ref().filter(|_| self.boot_service.problem.is_none()) {
            self.record(Event::new("boot.stopped", format!("no machine can boot: {why}")).alert());
        }
        self.boot_service.problem = problem;
        self.plan_soon();
    }
}
