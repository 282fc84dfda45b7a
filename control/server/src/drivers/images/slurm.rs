//! Finds the Slurm of a root filesystem.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use muster_model::names::PlainPath;

use super::{Origin, tools::run, tree::Tree};

/// The agent must be told of any other prefix.
pub const PACKAGED: &str = "/usr";
const USUAL_PREFIXES: [&str; 2] = [PACKAGED, "/usr/local"];
/// Such as /opt/slurm and /opt/slurm/24.11.5 lie below these.
const OTHER_PARENTS: [&str; 2] = ["/opt", "/usr/local"];
const NOBODY: &str = "--userspec=65534:65534";
const PATIENCE: &str = "60s";

/// The folder that holds `sbin/slurmd`.
pub fn prefix(tree: &Tree, given: Option<&PlainPath>) -> Result<Option<String>> {
    let slurmd = |prefix: &str| tree.file(format!("{prefix}/sbin/slurmd"));
    if let Some(given) = given {
        ensure!(slurmd(given).is_some(), "no {given}/sbin/slurmd; correct --slurm-prefix");
        return Ok(Some(given.to_string()));
    }
    if let Some(usual) = USUAL_PREFIXES.iter().find(|prefix| slurmd(prefix).is_some()) {
        return Ok(Some(usual.to_string()));
    }
    let children = Vec::from_iter(OTHER_PARENTS.iter().flat_map(|parent| tree.children(parent)));
    let grandchildren = Vec::from_iter(children.iter().flat_map(|child| tree.children(child)));
    let mut found = [children, grandchildren].concat();
    // The name goes into a unit and a shell script.
    found.retain(|prefix| slurmd(prefix).is_some() && prefix.parse::<PlainPath>().is_ok());
    // A link such as `current` is no second Slurm.
    if found.iter().any(|prefix| slurmd(prefix) != slurmd(&found[0])) {
        bail!("it has a Slurm in each of {}; name one with --slurm-prefix", found.join(", "));
    }
    Ok(found.into_iter().next())
}

pub fn version(tree: &Tree, prefix: &str, origin: Origin) -> Result<String> {
    let mut command = Command::new("unshare");
    match origin {
        // Someone else may have made it, so it gets no root, not by a setuid file either, no network
        // and none of our settings.
        Origin::Container => {
            command.args(["--net", "--pid", "--kill-child", "setpriv", "--no-new-privs"]);
            command.args(["timeout", "--signal=KILL", PATIENCE, "chroot", NOBODY]);
            command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        }
        Origin::Site => command.arg("chroot"),
    };
    command.arg(tree.folder()).arg(format!("{prefix}/sbin/slurmd")).arg("-V");
    let said = run(&mut command, "util-linux").unwrap_or_default();
    let said = String::from_utf8_lossy(&said);
    let version = said.split_whitespace().last();
    let version = version.filter(|version| !version.contains(char::is_control));
    Ok(version.context("its `slurmd -V` tells no version; give --slurm-version")?.into())
}
