//! Slurm's packages, from the repositories that the machine has.

use std::time::Duration;

use anyhow::{Result, bail};

use super::{apt, dnf, installed_release};
use crate::{
    distro::{self, Packager},
    programs,
};

pub const DEADLINE: Duration = Duration::from_secs(3600);

/// Those that are installed, as the package manager is asked for them. Empty if all of them have
/// that release.
pub fn to_install(release: &str) -> Result<Vec<String>> {
    if let Some(prefix) = programs::slurm_prefix() {
        if installed_release()? != release {
            bail!("its Slurm is under {}: install {release} by hand", prefix.display());
        }
        return Ok(Vec::new());
    }
    match distro::current().packager {
        Packager::Apt => apt::to_install(release),
        Packager::Dnf => dnf::to_install(release),
    }
}

pub fn download(packages: &[String]) -> Result<()> {
    match distro::current().packager {
        Packager::Apt => apt::download(packages),
        Packager::Dnf => dnf::download(packages),
    }
}

pub fn install(release: &str) -> Result<()> {
    match distro::current().packager {
        Packager::Apt => apt::install(release),
        Packager::Dnf => dnf::install(release),
    }
}
