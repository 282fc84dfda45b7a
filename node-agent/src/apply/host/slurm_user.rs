//! The account that runs slurmctld, which of all Slurm's packages only Debian's make.

use anyhow::{Result, ensure};

use crate::{
    apply::{
        machine::Machine,
        steps::{Blocks, Step, nothing_to_release},
    },
    files, nss,
    programs::run,
};

/// Debian's. Slurm trusts a message by its sender's uid, so every member needs the same.
const ID: &str = "64030";

/// The account stays, since it owns what is set aside.
pub const SLURM_USER: Step = Step {
    name: "slurm-user",
    changes_host: true,
    blocks: Blocks::SlurmdAndSlurmctld,
    apply: |machine, _, _| make_slurm_user(machine),
    release: nothing_to_release,
};

pub fn make_slurm_user(machine: &Machine) -> Result<()> {
    let seen = machine.paths.own.join("has-slurm-account");
    if nss::user("slurm")?.is_some() {
        return files::replace(&seen, b"", 0o600, None).map(drop);
    }
    // A local account would hide the directory's for good.
    ensure!(
        !seen.exists(),
        "the account slurm has gone: is the site's directory down? To have a local one made, \
         remove {}",
        seen.display()
    );
    if nss::group("slurm")?.is_none() {
        run(&["groupadd", "--system", "--gid", ID, "slurm"])?;
    }
    let ids = ["useradd", "--system", "--uid", ID, "--gid", "slurm"];
    let closed = ["--no-create-home", "--home-dir", "/nonexistent", "--shell", "/sbin/nologin"];
    run(&[&ids[..], &closed, &["slurm"]].concat()).map(drop)
}
