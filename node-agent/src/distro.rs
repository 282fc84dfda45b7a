//! What differs between Linux distributions. To support another, add a row to `rows.rs`.

mod rows;

use std::{fs, path::Path, sync::LazyLock};

use anyhow::{Context, Result};

use self::rows::DISTROS;
use crate::text;

#[derive(Clone, Copy)]
pub struct Distro {
    /// The values of os-release's `ID` or `ID_LIKE` that it stands for.
    ids: &'static [&'static str],
    pub packager: Packager,
    /// What installs the packages that follow it.
    pub install: &'static str,
    /// Each package with the programs that the agent takes from it.
    packages: &'static [(&'static str, &'static [&'static str])],
    pub units: Units,
    pub paths: SystemPaths,
    pub pam: Pam,
}

#[derive(Clone, Copy)]
pub enum Packager {
    Apt,
    Dnf,
}

#[derive(Clone, Copy)]
pub struct Units {
    pub munged: &'static str,
    pub slurmctld: &'static str,
    pub slurmd: &'static str,
    pub slurmdbd: &'static str,
    pub sshd: &'static str,
    pub nfs_server: &'static str,
    pub sssd: &'static str,
    /// Follow `Environment=OPTIONS=` in a drop-in, and make munged take it.
    pub munged_settings: &'static str,
}

/// Where the distribution's packages expect things.
#[derive(Clone, Copy)]
pub struct SystemPaths {
    pub slurm_config: &'static str,
    pub slurm_state: &'static str,
    pub slurm_log: &'static str,
    pub munge_key: &'static str,
    pub munge_socket: &'static str,
    pub munge_log: &'static str,
    /// Added to the PATH.
    pub more_programs: &'static str,
    /// sshd does not start without this empty folder. `None` where a package has it.
    pub sshd_chroot: Option<&'static str>,
    /// Holds Muster's SPANK plugin, and the agent's copy of `muster`.
    pub plugins: &'static str,
    /// Users' mail, crontabs and `at` jobs.
    pub user_spools: &'static [&'static str],
    /// pyxis lies in one of these folders.
    pub slurm_plugins: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub struct Pam {
    /// sshd's rules.
    pub sshd: &'static str,
    /// Modules lie in one of these folders.
    pub module_dirs: &'static [&'static str],
    /// Has pam_slurm_adopt.so.
    pub adopt_package: &'static str,
    /// The session rules of a login into a job. They must not reach pam_systemd, which would move
    /// it out of the job's cgroup. No `include`: a jump must be able to count them.
    pub job_session: &'static [&'static str],
    /// The session rules that give a directory's user a home.
    pub make_home: &'static [&'static str],
    /// What makes NSS and PAM ask SSSD.
    pub use_sssd: &'static str,
}

/// That of the machine which the agent runs on, whatever `--root` says. An unknown one, where
/// the agent changes nothing outside its state directory, gets the first row.
pub fn current() -> &'static Distro {
    static CURRENT: LazyLock<&Distro> = LazyLock::new(|| {
        let release = OsRelease::read(Path::new("/")).unwrap_or_default();
        release.row().unwrap_or(&DISTROS[0])
    });
    &CURRENT
}

/// Another distribution's PAM rules could shut everyone out.
pub fn ensure_known() -> Result<()> {
    let release = OsRelease::read(Path::new("/"))
        .context("--manage-host needs /etc/os-release, to know the distribution")?;
    release.row().map(drop).with_context(|| {
        format!(
            "--manage-host does not know the distribution {:?}, only Debian, Ubuntu and the RHEL \
             family: run the agent without it",
            [&*release.id, &release.version_id].join(" ").trim()
        )
    })
}

impl Distro {
    pub fn package_of(&self, program: &str) -> Option<&'static str> {
        let found = self.packages.iter().find(|(_, programs)| programs.contains(&program));
        found.map(|(package, _)| *package)
    }
}

#[derive(Debug, Default)]
pub struct OsRelease {
    pub id: String,
    /// Empty on a rolling release.
    pub version_id: String,
    /// The distributions that it derives from, the closest first.
    id_like: String,
}

impl OsRelease {
    /// From the first of the two places that os-release(5) names.
    pub fn read(root: &Path) -> Option<Self> {
        let places = ["etc/os-release", "usr/lib/os-release"];
        let content = places.iter().find_map(|place| fs::read(root.join(place)).ok())?;
        Some(Self::parse(&text::decode(&content)))
    }

    fn parse(content: &str) -> Self {
        let value = |key: &str| {
            let mut lines = content.lines().rev();
            let value = lines.find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
            value.unwrap_or_default().trim_matches(['"', '\'']).to_owned()
        };
        Self { id: value("ID"), version_id: value("VERSION_ID"), id_like: value("ID_LIKE") }
    }

    fn row(&self) -> Option<&'static Distro> {
        let mut ids = [self.id.as_str()].into_iter().chain(self.id_like.split_whitespace());
        ids.find_map(|id| DISTROS.iter().find(|row| row.ids.contains(&id)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_gets_its_own_row_or_its_parents_or_none() {
        let install = |content| OsRelease::parse(content).row().map(|row| row.install);
        for content in ["ID=debian", "ID=ubuntu\nID_LIKE=debian", "ID=pop\nID_LIKE='ubuntu debian'"]
        {
            assert_eq!(install(content), Some("apt install"), "{content}");
        }
        for content in [
            "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n",
            "ID=\"rhel\"\nID_LIKE=\"fedora\"\n",
            "ID=\"navy\"\nID_LIKE=\"rhel fedora\"\n",
        ] {
            assert_eq!(install(content), Some("dnf install"), "{content}");
        }
        for content in ["ID=fedora", "ID=\"amzn\"\nID_LIKE=\"fedora\"", "ID=sles\nID_LIKE=suse", ""]
        {
            assert_eq!(install(content), None, "{content}");
        }
    }
}
