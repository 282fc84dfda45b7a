//! Tells the uids that a cluster's users had from those that are the site's.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use anyhow::Result;
use nix::unistd::User;

use super::passwd::Passwd;
use crate::apply::record::{IdRange, Record};

pub const FIRST_ORDINARY_UID: u32 = 1000;

pub struct Owners {
    /// Of the accounts that are still there.
    current: BTreeSet<u32>,
    former: BTreeSet<u32>,
    subuids: Vec<IdRange>,
    /// The site may have given a removed user's range to one of its own.
    site_subuids: Vec<IdRange>,
    /// A look-up may go to the site's directory, and one uid may own a million files.
    has_account: RefCell<HashMap<u32, bool>>,
}

impl Owners {
    /// All who are or were users of the cluster.
    pub fn of_cluster(record: &Record) -> Result<Self> {
        let users = Vec::from_iter(record.users.clone());
        let (mut subuids, site_subuids) = Passwd::read()?.split_subuids(&users);
        subuids.extend(&record.former_subuids);
        Ok(Self {
            current: record.users.values().copied().collect(),
            former: record.former_uids.clone(),
            subuids,
            site_subuids,
            has_account: RefCell::default(),
        })
    }

    pub fn contains(&self, uid: u32) -> bool {
        let is_in = |ranges: &[IdRange]| ranges.iter().any(|range| range.contains(uid));
        if self.current.contains(&uid) {
            return true;
        }
        let was_theirs =
            self.former.contains(&uid) || is_in(&self.subuids) && !is_in(&self.site_subuids);
        // A directory's uids often lie among the subordinate ones.
        uid >= FIRST_ORDINARY_UID && was_theirs && !self.has_account(uid)
    }

    fn has_account(&self, uid: u32) -> bool {
        let look_up = || matches!(User::from_uid(uid.into()), Ok(Some(_)));
        *self.has_account.borrow_mut().entry(uid).or_insert_with(look_up)
    }
}
