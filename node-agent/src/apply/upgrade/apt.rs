//! Slurm's packages, on Debian and Ubuntu.

use anyhow::{Context, Result, ensure};

use super::packages::DEADLINE;
use crate::programs;

/// Debian's, and SchedMD's own.
const SOURCES: [&str; 2] = ["slurm-wlm", "slurm-smd"];

/// Those that are installed, each as `NAME=RELEASE.*`. Empty if all of them have that release.
pub fn to_install(release: &str) -> Result<Vec<String>> {
    let format =
        "${source:Package} ${binary:Package} ${db:Status-Status} ${source:Upstream-Version}\n";
    let listed = programs::run(&["dpkg-query", "--show", "--showformat", format])?;
    let rows =
        listed.lines().filter_map(|line| <[_; 4]>::try_from(Vec::from_iter(line.split(' '))).ok());
    let is_there = |status: &str| !["config-files", "not-installed"].contains(&status);
    let is_slurms = |source: &str| SOURCES.iter().any(|own| source.starts_with(own));
    let mut rows =
        Vec::from_iter(rows.filter(|[source, _, status, _]| is_slurms(source) && is_there(status)));
    ensure!(!rows.is_empty(), "its Slurm is from no package: install {release} by hand");
    // A library's name has its version in it, so the new one comes as a dependency.
    rows.retain(|[_, name, ..]| !name.starts_with("libslurm") || !name.contains(char::is_numeric));
    let is_done =
        |[.., status, version]: &[&str; 4]| *status == "installed" && version.starts_with(release);
    if rows.iter().all(is_done) {
        return Ok(Vec::new());
    }
    Ok(rows.iter().map(|[_, name, ..]| format!("{name}={release}.*")).collect())
}

pub fn download(packages: &[String]) -> Result<()> {
    // One dead repository among many is no obstacle.
    if let Err(error) = run("apt-get", &["update"], &[]) {
        tracing::warn!("{error:#}");
    }
    apt_install("--download-only", packages)
}

/// Also finishes an installation that was cut short.
pub fn install(release: &str) -> Result<()> {
    if let Err(error) = run("dpkg", &["--configure", "--pending", "--force-confold"], &[]) {
        tracing::warn!("{error:#}");
    }
    apt_install("--option=Dpkg::Options::=--force-confold", &to_install(release)?)
}

fn apt_install(option: &str, packages: &[String]) -> Result<()> {
    let always =
        ["--yes", "--quiet", "--no-install-recommends", "--option=DPkg::Lock::Timeout=300"];
    run("apt-get", &[&["install", option], &always[..]].concat(), packages)
}

fn run(program: &str, args: &[&str], packages: &[String]) -> Result<()> {
    let mut command = programs::command(program)?;
    // Ubuntu's needrestart would restart daemons, this agent among them.
    command.envs([("DEBIAN_FRONTEND", "noninteractive"), ("NEEDRESTART_SUSPEND", "1")]);
    command.args(args).args(packages);
    let output = programs::wait_for(command, DEADLINE)?;
    output.into_text().map(drop).with_context(|| format!("{program} {}", args[0]))
}
