//! The account that runs slurmctld, which of all Slurm's packages only Debian's make.

use anyhow::Result;

use crate::{
    apply::steps::{Blocks, Step, nothing_to_release},
    nss,
    programs::run,
};

/// Debian's. Slurm trusts a message by its sender's uid, so every member needs the same.
const ID: &str = "64030";

/// The account stays, since it owns what is set aside.
pub const SLURM_USER: Step = Step {
    name: "slurm-user",
    changes_host: true,
    blocks: Blocks::SlurmdAndSlurmctld,
    apply: |_, _, _| make_slurm_user(),
    release: nothing_to_release,
};

pub fn make_slurm_user() -> Result<()> {
    if nss::user("slurm")?.is_some() {
        return Ok(());
    }
    if nss::group("slurm")?.is_none() {
        run(&["groupadd", "--system", "--gid", ID, "slurm"])?;
    }
    let ids = ["useradd", "--system", "--uid", ID, "--gid", "slurm"];
    let closed = ["--no-create-home", "--home-dir", "/nonexistent", "--shell", "/sbin/nologin"];
    run(&[&ids[..], &closed, &["slurm"]].concat()).map(drop)
}
