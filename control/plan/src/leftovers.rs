//! What a leaving member holds of its users' data, and what becomes of it.

use std::fmt;

use muster_model::{
    inventory::Node,
    resources::{Cluster, Profile, Role},
};

use crate::Member;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Data {
    Homes,
    Queue,
    AccountingDatabase,
    Logs,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leftovers {
    /// What is on the machine itself. What is on the profile's `storage` stays there.
    pub data: Vec<Data>,
    pub fate: Fate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    SetAside,
    /// The machine is diskless, so it all ends with the reboot after its release.
    LostAtReboot,
    DeletedByOldAgent,
}

impl Leftovers {
    pub(crate) fn of(spec: &Cluster, profile: &Profile, member: &Member, node: &Node) -> Self {
        let (is_local, is_head) = (profile.storage.is_none(), member.role == Role::Head);
        let has_accounts = node.is_managed();
        let has_database = spec.auth_domain.is_none()
            && profile.accounting.as_ref().is_some_and(|accounting| accounting.database.is_none());
        let kinds = [
            (Data::Homes, is_local && has_accounts),
            (Data::Queue, is_local && is_head),
            (Data::AccountingDatabase, is_local && is_head && has_database),
            (Data::Logs, member.role != Role::Login),
        ];
        let data = kinds.into_iter().filter_map(|(kind, is_there)| is_there.then_some(kind));
        let fate = match node.booted {
            Some(_) => Fate::LostAtReboot,
            None if node.sets_data_aside => Fate::SetAside,
            None => Fate::DeletedByOldAgent,
        };
        Self { data: data.collect(), fate }
    }

    /// Logs alone need no consent: a diskless machine loses them at every reboot.
    pub fn needs_consent(&self) -> bool {
        self.fate != Fate::SetAside && self.data.iter().any(|kind| *kind != Data::Logs)
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Homes => "homes",
            Self::Queue => "queue",
            Self::AccountingDatabase => "accounting database",
            Self::Logs => "logs",
        })
    }
}
