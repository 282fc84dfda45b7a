//! SSSD, for a site's LDAP users.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{Directory, Membership};

use super::{
    accounts::{ACCOUNTS, end_sessions},
    homes::{HOME, HOMES},
    owners::FIRST_ORDINARY_UID,
    passwd::Passwd,
};
use crate::{
    apply::{
        config::{self, HEADER},
        daemons::{Daemon, Ready},
        machine::Machine,
        mounts::Mounts,
        process::wait_until,
        steps::{Blobs, Blocks, Step, nothing_to_release},
    },
    distro,
    files::{self, Owner},
    nss, programs,
};

const CONFIG: &str = "/etc/sssd/sssd.conf";
const NSSWITCH: &str = "/etc/nsswitch.conf";
const CA: &str = "/etc/sssd/muster-ca.pem";
const CACHES: [&str; 2] = ["/var/lib/sss/db", "/var/lib/sss/mc"];
const SOCKET: &str = "/var/lib/sss/pipes/nss";
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(15);

/// Slurm fails the job of a user whom its node does not know.
pub const DIRECTORY: Step = Step {
    name: "directory",
    changes_host: true,
    blocks: Blocks::Slurmd,
    apply: |machine, member, blobs| match directory(member) {
        Some(directory) => run_sssd(machine, member, blobs, directory).context("the directory"),
        None if machine.has_files() => machine.stop("sssd").and_then(|()| clear_caches()),
        None => Ok(()),
    },
    release: see_users_out,
};

/// Those that waited for SSSD.
pub const ACCOUNTS_BESIDE_DIRECTORY: Step = Step {
    name: "accounts-beside-directory",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: |machine, member, blobs| {
        if !std::mem::take(&mut machine.accounts_wait) {
            return Ok(());
        }
        (ACCOUNTS.apply)(machine, member, blobs).and((HOMES.apply)(machine, member, blobs))
    },
    release: nothing_to_release,
};

/// Until then, a new account could take the name or the number of one of the directory's.
pub(super) fn all_names_are_known(member: &Membership) -> bool {
    directory(member).is_none_or(|it| matches!(nss::group(&it.login_group), Ok(Some(_))))
}

pub fn directory(member: &Membership) -> Option<&Directory> {
    member.services.as_ref()?.directory.as_ref()
}

fn run_sssd(
    machine: &mut Machine,
    member: &Membership,
    blobs: &Blobs,
    directory: &Directory,
) -> Result<()> {
    programs::find("sssd")?;
    let sources =
        fs::read_to_string(NSSWITCH).with_context(|| format!("cannot read {NSSWITCH}"))?;
    let asks_sssd =
        |line: &str| line.starts_with("passwd:") && line.split_whitespace().any(|it| it == "sss");
    ensure!(
        sources.lines().any(asks_sssd),
        "{NSSWITCH} does not ask SSSD: {}",
        distro::current().pam.use_sssd
    );
    ensure!(
        machine.has_files() || !Path::new(CONFIG).exists(),
        "this machine has an {CONFIG} of its own: keep that and drop `directory`, or remove it"
    );
    if machine.record.homes_before_directory.is_none()
        && !Mounts::read()?.is_remote(Path::new(HOME))
    {
        machine.record.homes_before_directory = Some(homes());
        machine.save()?;
    }
    let password = member.files.iter().find(|file| file.path == directory.password_file);
    let password = password.map(|file| config::content(file, blobs)).transpose()?;
    let config = sssd_conf(directory, password.map(String::from_utf8).transpose()?)?;
    if !directory.ca_certificate.is_empty() {
        machine.write(Path::new(CA), directory.ca_certificate.as_bytes(), 0o644, None)?;
    }
    // Where SSSD does not run as root, as on RHEL 10, its unit gives the file to its group.
    let given = fs::metadata(CONFIG).ok().filter(|file| file.mode() & 0o777 == 0o640);
    let owner = given.map(|file| Owner { uid: 0, gid: file.gid() });
    let mode = if owner.is_some() { 0o640 } else { 0o600 };
    machine.write(Path::new(CONFIG), config.as_bytes(), mode, owner)?;
    let daemon = Daemon {
        name: "sssd",
        unit: distro::current().units.sssd,
        shared: false,
        args: ["--interactive", "--logger=files"].map(str::to_owned).into(),
        user: None,
        fingerprint: muster_proto::digest((config + &directory.ca_certificate).as_bytes()),
        ready: Ready::Socket(SOCKET.into()),
        log: None,
    };
    let is_changed = machine.running_fingerprint("sssd") != Some(&daemon.fingerprint);
    let is_replaced = is_changed && machine.running_fingerprint("sssd").is_some();
    if is_replaced {
        // What it has cached would hide that the new config does not work.
        machine.stop("sssd")?;
        clear_caches()?;
    }
    let patience = if is_changed { PATIENCE } else { Default::default() };
    let group = &directory.login_group;
    let works = machine.keep_running(&daemon).and_then(|()| {
        let is_found = wait_until(patience, || all_names_are_known(member));
        ensure!(
            is_found,
            "SSSD does not find the group {group}: check the server, its certificate, the base and \
             the password; /var/log/sssd says more"
        );
        Ok(())
    });
    if let (Err(error), true) = (&works, is_changed) {
        machine.start_failure = Some(format!("the directory: {error:#}"));
    }
    works
}

fn sssd_conf(directory: &Directory, password: Option<String>) -> Result<String> {
    let Directory { servers, base, login_group, bind_dn, schema, ca_certificate, .. } = directory;
    let mut lines = vec![
        ("id_provider", "ldap".to_owned()),
        ("ldap_uri", servers.join(",")),
        ("ldap_search_base", base.clone()),
        ("ldap_schema", schema.clone()),
        // SSSD leaves it out on ldaps.
        ("ldap_id_use_start_tls", "true".to_owned()),
        ("ldap_tls_reqcert", "demand".to_owned()),
        ("ldap_user_ssh_public_key", "sshPublicKey".to_owned()),
        ("access_provider", "simple".to_owned()),
        ("simple_allow_groups", login_group.clone()),
        // A directory must not be able to give out root, or a system's account.
        ("min_id", FIRST_ORDINARY_UID.to_string()),
        ("fallback_homedir", format!("{HOME}/%u")),
        ("default_shell", "/bin/bash".to_owned()),
        // So long may a key that was taken away still open a login.
        ("entry_cache_timeout", "300".to_owned()),
    ];
    lines.extend((!ca_certificate.is_empty()).then(|| ("ldap_tls_cacert", CA.to_owned())));
    if let Some(password) = password {
        ensure!(password.trim() == password, "SSSD cannot read a password with a space at an end");
        lines.extend([
            ("ldap_default_bind_dn", bind_dn.clone()),
            ("ldap_default_authtok", password),
        ]);
    }
    let mut text =
        format!("{HEADER}[sssd]\ndomains = muster\nservices = nss, pam, ssh\n\n[domain/muster]\n");
    for (key, value) in lines {
        ensure!(!value.contains(char::is_control), "{key} must be one line");
        text += &format!("{key} = {value}\n");
    }
    Ok(text)
}

fn clear_caches() -> Result<()> {
    CACHES.iter().try_for_each(|folder| files::remove_in(Path::new(folder), |_| true))
}

fn homes() -> BTreeSet<PathBuf> {
    fs::read_dir(HOME).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Hands the homes that the directory's users got to the steps that set the cluster's data aside.
fn see_users_out(machine: &mut Machine) -> Result<()> {
    let Some(before) = machine.record.homes_before_directory.clone() else { return Ok(()) };
    clear_caches()?;
    let passwd = Passwd::read()?;
    for home in homes().difference(&before) {
        let uid = fs::symlink_metadata(home)?.uid();
        if uid >= FIRST_ORDINARY_UID && !passwd.has_uid(uid) {
            machine.record.homes.insert(home.clone());
            machine.record.former_uids.insert(uid);
        }
    }
    machine.save()?;
    end_sessions(machine)
}
