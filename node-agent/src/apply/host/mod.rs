//! What the agent changes only with --manage-host.

mod accounts;
mod logins;
mod names;

pub use self::{
    accounts::{ACCOUNTS, HOMES, end_sessions},
    logins::{LOGIN_LIMITS, SSHD},
    names::{NAMES, set_name, short_name},
};
