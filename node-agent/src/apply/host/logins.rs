//! sshd for the cluster's users, and the caps on each of them where they log in.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Result, bail, ensure};
use muster_proto::v1::{LoginLimits, Membership, User};

use ssh_key::LineEnding;

use super::{
    cluster_keys,
    directory::directory,
    job_logins::{self, TURN_OFF},
    passwd::Passwd,
    sshd_config,
};
use crate::{
    apply::{
        config::HEADER,
        daemons::{Daemon, Ready, systemctl},
        machine::Machine,
        steps::{Blobs, Blocks, Step},
    },
    distro, files, programs,
};

/// Not in users' homes: they could lead root's writes astray there, and NFS may shut root out.
const KEYS: &str = "/etc/ssh/muster-keys";
const HOST_CERTIFICATE: &str = "/etc/ssh/muster-host-cert.pub";
const SHARED_HOST_KEY: &str = "/etc/ssh/muster-login-key";

pub const SSHD: Step = Step {
    name: "sshd",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: take_logins,
    release: |machine| {
        close(machine)?;
        job_logins::forget_started_sshd(machine)
    },
};

pub const LOGIN_LIMITS: Step = Step {
    name: "login-limits",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: set_limits,
    release: reload_systemd,
};

fn take_logins(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let is_in_jobs = member.compute && job_logins::cluster_adopts_ssh(member);
    // No key opens a compute node before PAM asks for a job.
    let is_open = member.login || is_in_jobs && job_logins::has_rules();
    if !is_open {
        return close_if_open(machine);
    }
    programs::find("sshd")?;
    if host_keys().is_empty() {
        let key = "/etc/ssh/ssh_host_ed25519_key";
        programs::run(&["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])?;
    }
    let mut host_keys = host_keys();
    let mut config = HEADER.to_owned();
    if member.services.as_ref().is_some_and(|services| services.shares_host_key) {
        let key = cluster_keys::login_host_key(member);
        machine.write_key(
            Path::new(SHARED_HOST_KEY),
            key.to_openssh(LineEnding::LF)?.as_bytes(),
            None,
        )?;
        config += &format!("HostKey {SHARED_HOST_KEY}\n");
        host_keys = vec![key.public_key().to_openssh()?];
    }
    if let Some(folder) = distro::current().paths.sshd_chroot {
        files::make_dir(Path::new(folder), 0o755, None)?;
    }

    let mut users = with_accounts(&member.users)?;
    if member.login {
        machine.ssh_host_keys.clone_from(&host_keys);
    } else {
        // OpenSSH 8.0 prints nothing for a config with `Match` unless it is told who connects.
        let settings = programs::run(&["sshd", "-T", "-C", "user=root,host=localhost,addr=::1"])?;
        if !follows_pam_rules(&settings) {
            close_if_open(machine)?;
            bail!(
                "ssh into jobs needs `UsePAM yes` and the PAM service sshd: set that, {TURN_OFF}"
            );
        }
        config.extend(exempt_from_penalties(&settings, &cluster_keys::members_subnets(member)?));
        // PAM asks no job of the site's own accounts, so they get no key here.
        users.retain(|user| machine.record.users.contains_key(&user.name));
    }
    write_keys(machine, member, &users, is_in_jobs)?;

    if let Some(host_key) = host_keys.first().filter(|_| is_in_jobs) {
        let certificate = cluster_keys::host_certificate(member, &machine.name, host_key)?;
        machine.write(Path::new(HOST_CERTIFICATE), certificate.as_bytes(), 0o644, None)?;
        config += &format!("HostCertificate {HOST_CERTIFICATE}\n");
    }
    // Muster's own accounts are expired, which it does not do to the site's.
    let locked =
        member.users.iter().filter(|it| it.locked && !machine.record.users.contains_key(&it.name));
    config.extend(locked.map(|user| format!("DenyUsers {}\n", user.name)));
    config.extend(users.iter().map(|user| match_block(user, member.login)));
    // A machine that lacks it says so in the directory's step.
    if let Some((directory, keys)) =
        directory(member).zip(programs::find("sss_ssh_authorizedkeys").ok())
    {
        config += &format!("Match Group {}\n", directory.login_group);
        config += &format!(
            "    AuthorizedKeysCommand {}\n    AuthorizedKeysCommandUser nobody\n",
            keys.display()
        );
        config += if member.login { "" } else { "    KbdInteractiveAuthentication no\n" };
    }
    sshd_config::write(machine, &config)?;
    machine.keep_running(&Daemon {
        name: "sshd",
        unit: distro::current().units.sshd,
        shared: true,
        args: vec!["-D".to_owned(), "-e".to_owned()],
        user: None,
        fingerprint: muster_proto::digest((config + &host_keys.concat()).as_bytes()),
        ready: if machine.systemd { Ready::AtOnce } else { Ready::Port(22) },
        log: None,
    })
}

/// `settings` is what `sshd -T` prints.
fn setting<'a>(settings: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = settings.lines().filter_map(|line| line.split_once(' '));
    pairs.find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

fn follows_pam_rules(settings: &str) -> bool {
    setting(settings, "UsePAM") == Some("yes")
        && setting(settings, "PAMServiceName").is_none_or(|name| name == "sshd")
}

/// Since OpenSSH 9.8, a few refusals shut an address out. One user without a job would so cut the
/// login node off for everyone.
fn exempt_from_penalties(settings: &str, subnets: &str) -> Option<String> {
    const KEY: &str = "PerSourcePenaltyExemptList";
    setting(settings, "PerSourcePenalties")?;
    let of_site = setting(settings, KEY).filter(|list| *list != "none").unwrap_or_default();
    let mut exempt = BTreeSet::from_iter(of_site.split(',').chain(subnets.split(',')));
    exempt.remove("");
    (!exempt.is_empty()).then(|| {
        format!(
            "{KEY} {}
",
            Vec::from_iter(exempt).join(",")
        )
    })
}

fn write_keys(
    machine: &mut Machine,
    member: &Membership,
    users: &[&User],
    with_cluster_keys: bool,
) -> Result<()> {
    let subnets = cluster_keys::members_subnets(member)?;
    let mut key_files = Vec::new();
    for user in users {
        let is_one_line = |key: &String| !key.trim().contains(['\n', '\r']);
        ensure!(user.ssh_keys.iter().all(is_one_line), "a key of {} has a line break", user.name);
        let mut keys: String =
            user.ssh_keys.iter().map(|key| format!("{}\n", key.trim())).collect();
        if with_cluster_keys && machine.record.users.contains_key(&user.name) {
            let key = cluster_keys::public_identity(member, &user.name, user.uid)?;
            keys += &format!("from=\"{subnets}\" {key}\n");
        }
        key_files.push((Path::new(KEYS).join(&user.name), keys));
    }
    machine.write_many(&key_files, 0o644)
}

/// A user whose account could not be made must not be let into another one of that name.
fn with_accounts(users: &[User]) -> Result<Vec<&User>> {
    let passwd = Passwd::read()?;
    let has_account = |user: &&User| {
        user.uid != 0 && passwd.uid_of(&user.name).is_ok_and(|uid| uid == Some(user.uid))
    };
    Ok(users.iter().filter(has_account).collect())
}

/// Says nothing about any other account.
fn match_block(user: &User, is_entrance: bool) -> String {
    let mut block = format!("Match User {}\n", user.name);
    block += &format!("    AuthorizedKeysFile {KEYS}/%u .ssh/authorized_keys\n");
    if !is_entrance {
        // That method runs PAM in a process of its own, which would be adopted in the session's place.
        block += "    KbdInteractiveAuthentication no\n";
    } else if !user.password_hash.is_empty() {
        block += "    PasswordAuthentication yes\n";
    }
    block
}

/// Each as its type and key, without the comment.
fn host_keys() -> Vec<String> {
    let read = |kind| fs::read_to_string(format!("/etc/ssh/ssh_host_{kind}_key.pub")).ok();
    (["ed25519", "ecdsa", "rsa"].into_iter().filter_map(read))
        .map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
        .collect()
}

fn close_if_open(machine: &mut Machine) -> Result<()> {
    if machine.has_files() { close(machine) } else { Ok(()) }
}

fn close(machine: &mut Machine) -> Result<()> {
    let unit = distro::current().units.sshd;
    machine.ssh_host_keys.clear();
    machine.stop("sshd")?;
    if machine.systemd && job_logins::has_started_sshd(machine) {
        systemctl(&["stop", unit])?;
    }
    if !job_logins::has_rules() {
        job_logins::forget_started_sshd(machine)?;
    }
    sshd_config::remove()?;
    machine.take_back_rest()?;
    if machine.systemd && Path::new(KEYS).exists() {
        systemctl(&["try-restart", unit])?;
    }
    files::remove(Path::new(KEYS))
}

fn set_limits(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let Some(LoginLimits { cpu_percent, memory_mib }) = member.login_limits else {
        let had_limits = machine.has_files();
        machine.take_back_rest()?;
        return if had_limits { reload_systemd(machine) } else { Ok(()) };
    };
    let mut caps = "[Slice]\n".to_owned();
    if cpu_percent > 0 {
        caps += &format!("CPUQuota={cpu_percent}%\n");
    }
    if memory_mib > 0 {
        caps += &format!("MemoryMax={memory_mib}M\n");
    }
    let mut is_changed = false;
    // The file for root's slice has the same name, and so replaces the one for everyone's.
    for (slice, content) in [("user-", &*caps), ("user-0", "# Root is not capped.\n")] {
        let path = format!("/etc/systemd/system/{slice}.slice.d/50-muster.conf");
        is_changed |= machine.write(Path::new(&path), content.as_bytes(), 0o644, None)?;
    }
    if is_changed { reload_systemd(machine) } else { Ok(()) }
}

fn reload_systemd(machine: &mut Machine) -> Result<()> {
    if machine.systemd {
        systemctl(&["daemon-reload"])?;
    }
    Ok(())
}
