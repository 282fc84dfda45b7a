//! Boot tickets, and the machines that others have posed as.
//! None of it is stored: after a restart, a machine asks for a new ticket.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

use muster_model::{boot::Booted, machine::Mac, names::NodeName, units::Timestamp};
use muster_proto::digest;

use crate::state::pins::IMPOSTOR;

/// From the end of the download to the agent's first call, on a big machine that is slow to start.
const TICKET_SECONDS: u64 = 900;
const MAX_TICKETS: usize = 100_000;
/// A caller that is refused asks again every few seconds.
const REFUSAL_PAUSE_SECONDS: u64 = 600;

#[derive(Default)]
pub struct Tickets {
    /// Until when no more is said of each kind of refusal of a machine.
    told: HashMap<(&'static str, NodeName), Timestamp>,
    /// Someone has booted as these while they were off, and would take an ordered boot's ticket.
    contested: HashSet<NodeName>,
    /// By the digest of the whole token.
    tickets: HashMap<String, Ticket>,
    ticket_of: HashMap<Mac, String>,
}

#[derive(Clone)]
pub(crate) struct Ticket {
    pub boot: Booted,
    pub peer: Ipv4Addr,
}

impl Tickets {
    /// The machine has enrolled, so whoever poses as it next is news.
    pub(crate) fn end_contest(&mut self, name: &NodeName) {
        self.contested.remove(name);
        self.told.remove(&(IMPOSTOR, name.clone()));
    }

    pub(crate) fn contest(&mut self, name: &NodeName) {
        self.contested.insert(name.clone());
    }

    pub(crate) fn is_contested(&self, name: &NodeName) -> bool {
        self.contested.contains(name)
    }

    /// Whether that event about the machine is due again.
    pub(crate) fn is_time_to_tell(
        &mut self,
        action: &'static str,
        name: &NodeName,
        now: Timestamp,
    ) -> bool {
        let until = self.told.entry((action, name.clone())).or_default();
        let is_due = now >= *until;
        if is_due {
            *until = now.plus_seconds(REFUSAL_PAUSE_SECONDS);
        }
        is_due
    }

    /// Voids the port's earlier ticket. Returns false if too many are out.
    pub(crate) fn add_ticket(&mut self, token: &str, ticket: Ticket) -> bool {
        self.void_ticket(ticket.boot.mac);
        if self.tickets.len() >= MAX_TICKETS {
            return false;
        }
        self.ticket_of.insert(ticket.boot.mac, digest(token.as_bytes()));
        self.tickets.insert(digest(token.as_bytes()), ticket);
        true
    }

    pub(crate) fn ticket(&self, token: &str, now: Timestamp) -> Option<&Ticket> {
        self.tickets.get(&digest(token.as_bytes())).filter(|ticket| ticket.is_fresh(now))
    }

    pub(crate) fn void_ticket(&mut self, mac: Mac) {
        self.ticket_of.remove(&mac).map(|digest| self.tickets.remove(&digest));
    }

    pub(crate) fn forget_expired(&mut self, now: Timestamp) {
        self.told.retain(|_, until| now < *until);
        self.tickets.retain(|_, ticket| ticket.is_fresh(now));
        self.ticket_of.retain(|_, digest| self.tickets.contains_key(digest));
    }
}

impl Ticket {
    fn is_fresh(&self, now: Timestamp) -> bool {
        now < self.boot.at.plus_seconds(TICKET_SECONDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_ends_with_its_time_or_with_the_next_one() {
        let (mac, image) = ("52:54:00:00:00:01".parse().unwrap(), "base:1".parse().unwrap());
        let at = Timestamp(0);
        let ticket = Ticket { boot: Booted { mac, image, at }, peer: Ipv4Addr::LOCALHOST };
        let mut boots = Tickets::default();
        boots.add_ticket("first", ticket.clone());
        boots.add_ticket("second", ticket);
        assert!(boots.ticket("first", at).is_none());
        assert!(boots.ticket("second", at.plus_seconds(TICKET_SECONDS - 1)).is_some());
        assert!(boots.ticket("second", at.plus_seconds(TICKET_SECONDS)).is_none());
    }
}
