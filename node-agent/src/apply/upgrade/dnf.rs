//! Slurm's packages, on the RHEL family.

use anyhow::{Context, Result, ensure};

use super::packages::DEADLINE;
use crate::programs;

/// SchedMD's and EPEL's, and OpenHPC's.
const SOURCES: [&str; 2] = ["slurm", "slurm-ohpc"];

/// Those that are installed, each as `NAME-RELEASE.*`. Empty if all of them have that release.
pub fn to_install(release: &str) -> Result<Vec<String>> {
    let format = "%{SOURCERPM} %{NAME} %{VERSION}\n";
    let listed = programs::run(&["rpm", "--query", "--all", "--queryformat", format])?;
    let rows =
        listed.lines().filter_map(|line| <[_; 3]>::try_from(Vec::from_iter(line.split(' '))).ok());
    // NAME-VERSION-RELEASE.src.rpm
    let is_slurms =
        |file: &str| file.rsplitn(3, '-').nth(2).is_some_and(|it| SOURCES.contains(&it));
    let rows = Vec::from_iter(rows.filter(|[source, ..]| is_slurms(source)));
    ensure!(!rows.is_empty(), "its Slurm is from no package: install {release} by hand");
    // An installation that was cut short leaves both releases of a package listed.
    let is_done = |name: &str| {
        rows.iter().any(|[_, other, version]| *other == name && version.starts_with(release))
    };
    if rows.iter().all(|[_, name, _]| is_done(name)) {
        return Ok(Vec::new());
    }
    Ok(rows.iter().map(|[_, name, _]| format!("{name}-{release}.*")).collect())
}

pub fn download(packages: &[String]) -> Result<()> {
    dnf_install(&["--refresh", "--downloadonly"], packages)
}

pub fn install(release: &str) -> Result<()> {
    let packages = to_install(release)?;
    if packages.is_empty() { Ok(()) } else { dnf_install(&[], &packages) }
}

fn dnf_install(options: &[&str], packages: &[String]) -> Result<()> {
    let mut command = programs::command("dnf")?;
    command.args(["install", "--assumeyes", "--quiet", "--setopt=install_weak_deps=False"]);
    // One dead repository among many is no obstacle, but one missing package is.
    command.args(["--setopt=*.skip_if_unavailable=True", "--setopt=strict=True"]);
    command.args(options).args(packages);
    programs::wait_for(command, DEADLINE)?.into_text().map(drop).context("dnf install")
}
