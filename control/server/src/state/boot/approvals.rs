//! The boots that an admin has approved. Each approval is good for one enrolment.

use muster_model::{names::NodeName, units::Timestamp};

use crate::{clock, state::State};

const APPROVAL_SECONDS: u64 = 3600;

impl State {
    pub fn approve_boots(&mut self, names: &[NodeName]) {
        let now = clock::now();
        self.tables.boot_approvals.retain(|_, until| now.0 < *until);
        for name in names {
            self.tables.boot_approvals.insert(name, now.plus_seconds(APPROVAL_SECONDS).0);
        }
    }

    pub fn boot_approved_until(&self, name: &NodeName) -> Option<Timestamp> {
        let until = self.tables.boot_approvals.get(&**name).copied().map(Timestamp);
        until.filter(|until| clock::now() < *until)
    }

    pub(in crate::state) fn is_boot_approved(&self, name: &NodeName) -> bool {
        self.boot_approved_until(name).is_some()
    }

    pub(in crate::state) fn spend_approval(&mut self, name: &NodeName) {
        self.tables.boot_approvals.remove(name);
        self.tickets.end_contest(name);
    }
}
