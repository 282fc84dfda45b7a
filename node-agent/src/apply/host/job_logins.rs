//! On a compute node, lets the cluster's users in by ssh only while they have a job there, and
//! puts their session into that job.
//!
//! The rules apply only to a name that is found in a list. Every other outcome of that look-up, a
//! failure included, jumps over them to the site's own rules.

use std::{
    fs,
    net::{Ipv4Addr, TcpStream},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::Membership;

use super::{
    directory::directory,
    marked_block::{has_block, with_block},
};
use crate::{
    apply::{
        config::HEADER,
        daemons::systemctl,
        machine::Machine,
        mounts::Mounts,
        slurm_prefix,
        steps::{Blobs, Blocks, Step},
    },
    distro, files,
};

pub const TURN_OFF: &str = "or give the profile `jobs: { adopt_ssh: false }`";

const USERS: &str = "/etc/security/muster-job-users";
const LIMITS: &str = "/etc/security/muster-job-limits.conf";
const MODULE: &str = "pam_slurm_adopt.so";
/// What slurmd's unit gives to jobs. RDMA registers more memory than a login may lock.
const JOB_LIMITS: &str = "* - memlock unlimited\n* - nofile 131072\n";

/// The users of a site's own directory are asked for no job, so Muster's own sshd must not be their way in.
const ONLY_LOCAL_ACCOUNTS: &str = "account [perm_denied=die default=ignore] pam_localuser.so\n";
/// Among the agent's notes: the machine ran no sshd when it joined.
const STARTED_FOR_JOBS: &str = "sshd-started-for-jobs";

pub const JOB_LOGINS: Step = Step {
    name: "job-logins",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply,
    release: |_| remove_rules(),
};

pub fn cluster_adopts_ssh(member: &Membership) -> bool {
    member.services.as_ref().is_some_and(|services| services.adopt_ssh)
}

pub fn has_rules() -> bool {
    let text = fs::read(distro::current().pam.sshd);
    text.is_ok_and(|text| has_block(&String::from_utf8_lossy(&text)))
}

fn apply(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let group = directory(member).map(|directory| &directory.login_group);
    if let Some(group) = group.filter(|_| member.login) {
        return write_rules(&for_directory("session", group, distro::current().pam.make_home));
    }
    // Users submit their jobs on the node that takes logins, so it cannot ask for one.
    if !cluster_adopts_ssh(member) || !member.compute || member.login {
        return remove_rules();
    }
    let distro = distro::current();
    let pam = &distro.pam;
    if member.files.iter().any(|file| file.path == pam.sshd) {
        remove_rules()?;
        anyhow::bail!("ssh into jobs needs {}: take it out of `files`, {TURN_OFF}", pam.sshd);
    }
    // An account that the site already had is not among them, even if the cluster lists it.
    let users: String = machine.record.users.keys().map(|name| format!("{name}\n")).collect();
    machine.write(Path::new(USERS), users.as_bytes(), 0o644, None)?;
    machine.write(Path::new(LIMITS), [HEADER, JOB_LIMITS].concat().as_bytes(), 0o644, None)?;
    let cannot_write = || format!("ssh into jobs needs {}: mend it, {TURN_OFF}", pam.sshd);
    let of_prefix = slurm_prefix::library_dirs("security").map(|dir| dir.join(MODULE));
    let of_prefix = of_prefix.filter(|path| path.exists()).last();
    if let Some(module) = &of_prefix
        && Mounts::read()?.is_remote(&module.canonicalize()?)
    {
        remove_rules()?;
        anyhow::bail!(
            "every ssh login would hang with the share that holds {}: install Slurm locally, {TURN_OFF}",
            module.display()
        );
    }
    let mut rules = rules(of_prefix.as_deref().unwrap_or(MODULE.as_ref()), pam.job_session, group);
    if is_sshd_for_jobs_alone(machine)? && group.is_none() {
        rules += ONLY_LOCAL_ACCOUNTS;
    }
    write_rules(&rules).with_context(cannot_write)?;
    ensure!(
        of_prefix.is_some()
            || pam.module_dirs.iter().any(|dir| Path::new(dir).join(MODULE).exists()),
        "users cannot ssh into their jobs: {} {}, {TURN_OFF}",
        distro.install,
        pam.adopt_package
    );
    slurm_prefix::ensure_no_other_config(machine)
        .with_context(|| format!("users cannot ssh into their jobs: mend this, {TURN_OFF}"))
}

fn is_sshd_for_jobs_alone(machine: &Machine) -> Result<bool> {
    let runs_sshd = || match machine.systemd {
        true => sshd_units().iter().any(|(_, unit)| systemctl(&["is-active", unit]).is_ok()),
        false => TcpStream::connect((Ipv4Addr::LOCALHOST, 22)).is_ok(),
    };
    if !has_rules() && !runs_sshd() {
        files::replace(&machine.paths.own.join(STARTED_FOR_JOBS), b"", 0o600, None)?;
    }
    Ok(has_started_sshd(machine))
}

/// A site that has enabled it since has taken it over. `systemctl is-enabled` would also count the
/// unit's alias, which the node image has.
pub fn has_started_sshd(machine: &Machine) -> bool {
    let is_enabled = |(target, unit): &(&str, String)| {
        Path::new(&format!("/etc/systemd/system/{target}.target.wants/{unit}")).exists()
    };
    machine.paths.own.join(STARTED_FOR_JOBS).exists()
        && !(machine.systemd && sshd_units().iter().any(is_enabled))
}

/// Each after the target that starts it. Ubuntu starts sshd only when its socket is called.
fn sshd_units() -> [(&'static str, String); 2] {
    let service = distro::current().units.sshd;
    [("multi-user", service.to_owned()), ("sockets", service.replace(".service", ".socket"))]
}

pub fn forget_started_sshd(machine: &Machine) -> Result<()> {
    files::remove(&machine.paths.own.join(STARTED_FOR_JOBS))
}

/// They come first, where no `sufficient` of the site's passes them by, and no jump spans them.
fn rules(module: &Path, job_session: &[&str], directory_group: Option<&String>) -> String {
    let adopt = format!(
        "[success=ignore default=die] {} action_adopt_failure=deny action_generic_failure=deny",
        module.display()
    );
    let limits = format!("optional pam_limits.so conf={LIMITS}");
    // A substack whose file is missing counts as two rules, and the jump then lands on the last.
    let end = [limits.as_str(), "[default=done] pam_permit.so", "optional pam_permit.so"];
    let session = [job_session, &end].concat();
    let mut text = for_listed_users("account", &[&adopt]) + &for_listed_users("session", &session);
    if let Some(group) = directory_group {
        text += &(for_directory("account", group, &[&adopt])
            + &for_directory("session", group, &session));
    }
    text
}

/// A site's own account may be in the group too.
fn for_directory(kind: &str, group: &str, rules: &[&str]) -> String {
    let count = rules.len();
    let mut text = format!("{kind} [success={} default=ignore] pam_localuser.so\n", count + 1);
    text += &format!(
        "{kind} [success=ignore default={count}] pam_succeed_if.so quiet user ingroup {group}\n"
    );
    text.extend(rules.iter().map(|rule| format!("{kind} {rule}\n")));
    text
}

fn for_listed_users(kind: &str, rules: &[&str]) -> String {
    let look_up = format!("pam_listfile.so item=user sense=allow file={USERS} onerr=fail quiet");
    let mut text = format!("{kind} [success=ignore default={}] {look_up}\n", rules.len());
    text.extend(rules.iter().map(|rule| format!("{kind} {rule}\n")));
    text
}

fn remove_rules() -> Result<()> {
    if has_rules() { write_rules("") } else { Ok(()) }
}

/// Never makes the file.
fn write_rules(rules: &str) -> Result<()> {
    let path = Path::new(distro::current().pam.sshd);
    let old = fs::read_to_string(path)?;
    if !rules.is_empty() {
        check_site_rules(&with_block(&old, ""))?;
    }
    let mode = fs::metadata(path)?.mode() & 0o7777;
    files::replace(path, with_block(&old, rules).as_bytes(), mode, None)?;
    Ok(())
}

/// Where a service has no rule of a kind, PAM takes those of `other`. Muster's would end that, and
/// leave nothing that lets the site's accounts in.
fn check_site_rules(text: &str) -> Result<()> {
    for kind in ["account", "session"] {
        let is_of_kind = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["@include", file, ..] => file.contains(kind),
            [first, ..] => first.trim_start_matches('-') == kind,
            [] => false,
        };
        ensure!(text.lines().any(is_of_kind), "it has no {kind} rule");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_leans_on_the_default_service_gets_no_rules() {
        check_site_rules("@include common-account\n\n-session optional pam_x.so\n").unwrap();
        for text in ["", "# account\n@include common-session\n", "account required pam_unix.so\n"] {
            assert!(check_site_rules(text).is_err(), "{text}");
        }
    }
}
