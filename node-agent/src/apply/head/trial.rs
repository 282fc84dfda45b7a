//! Slurm has no flag that checks a config, so a throwaway slurmctld reads it.
//!
//! That one has its own state, port and munge key, so no real daemon would take its word. Its
//! nodes are `FUTURE`, so it does not even try to reach them.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Read,
    net::TcpListener,
    os::unix::process::CommandExt,
    path::Path,
    process::Child,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use muster_proto::v1::Membership;
use tempfile::TempDir;

use super::loaded::Record;
use crate::{
    apply::{
        config::{self, SlurmConf},
        host,
        machine::Machine,
        process::{is_listening, wait_until},
        secrets::Secrets,
        steps::Blobs,
    },
    files::{self, Owner},
    programs,
};

/// It waits for a missing Include for a minute, and takes 12 s over 50,000 nodes.
const PATIENCE: Duration = Duration::from_secs(45);
/// Some plugins are loaded just after it says that it runs.
const AFTERMATH: Duration = Duration::from_millis(100);

const FUTURE: &str = " State=FUTURE";
/// Settings by which the trial would reach outside its folder, or stay quiet.
const DROPPED: &str = "SlurmctldHost SlurmctldAddr SlurmctldPort StateSaveLocation AuthInfo \
    SlurmctldPidFile SlurmctldLogFile SlurmSchedLogFile SlurmctldDebug SlurmctldPrimaryOnProg \
    SlurmctldPrimaryOffProg JobCompType JobCompLoc SuspendTime";
/// Settings, and partitions' settings, that slurmctld can only check against slurmdbd.
const OF_ACCOUNTING: &str = "AccountingStorageType AccountingStorageEnforce AccountingStorageTRES \
    AccountingStorageExternalHost AccountingStoreFlags PriorityWeightTRES PreemptType PreemptMode \
    TRESBillingWeights QOS AllowQos DenyQos AllowAccounts DenyAccounts";

/// The error is slurmctld's complaint. Where it is not installed there is nothing to protect.
pub fn try_config(machine: &Machine, member: &Membership, blobs: &Blobs) -> Result<()> {
    let conf = config::slurm_conf(member, blobs)?;
    let conf = SlurmConf(Record::on(machine).with_peoples_changes(&conf.0));
    if programs::find("slurmctld").and(programs::find("munged")).is_err() {
        return Ok(());
    }
    if machine.managed {
        // A first config is tried before any step has run.
        crate::apply::host::make_slurm_user(machine)?;
    }
    let owner = machine.account("slurm")?;
    machine.paths.make_alias()?;
    files::make_dir(&machine.paths.run, 0o755, owner)?;
    let is_left_over =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("trial");
    files::remove_in(&machine.paths.run, is_left_over)?;
    let folder = TempDir::with_prefix_in("trial", &machine.paths.run)?;
    let dir = folder.path();
    // Some of the files are secret.
    files::make_dir(dir, 0o700, None)?;

    let mut copies = HashMap::new();
    for (index, file) in member.files.iter().enumerate() {
        let real = config::destination(file, &machine.paths.config)?;
        let copy =
            dir.join(if config::is_bare(file) { file.path.clone() } else { index.to_string() });
        files::replace(&copy, &config::content(file, blobs)?, config::mode(file), owner)?;
        copies.insert(real.display().to_string(), copy.display().to_string());
    }
    let port = TcpListener::bind("0.0.0.0:0")?.local_addr()?.port();
    let isolated = isolate(&conf, &copies) + &own_settings(dir, port)?;
    files::replace(&dir.join("slurm.conf"), isolated.as_bytes(), 0o644, owner)?;
    files::make_dir(dir, 0o700, owner)?;

    let _munged = start_munged(dir, owner)?;
    let mut slurmctld = Throwaway::start("slurmctld", &["-D".to_owned()], dir, owner)?;
    let said = || output_of("slurmctld", dir);
    let runs = || said().contains("Running as primary controller") && is_listening(port);
    let is_decided = wait_until(PATIENCE, || slurmctld.has_ended() || runs());
    let has_failed = !is_decided || wait_until(AFTERMATH, || slurmctld.has_ended());

    let said = said().replace(&format!("{}/", dir.display()), "");
    let said = Secrets::of(member, blobs).conceal(&said);
    match complaints(&said, has_failed) {
        complaints if !complaints.is_empty() => bail!("{}", complaints.join("; ")),
        _ if has_failed => bail!("slurmctld did not start: {}", said.lines().last().unwrap_or("")),
        _ => Ok(()),
    }
}

/// A daemon in the trial's folder, killed when dropped or when the agent dies.
struct Throwaway(Child);

impl Throwaway {
    fn start(name: &str, args: &[String], dir: &Path, owner: Option<Owner>) -> Result<Self> {
        let output = File::create(dir.join(name).with_extension("out"))?;
        let mut command = programs::command("setpriv")?;
        // util-linux before 2.33 lacks it.
        if programs::run(&["setpriv", "--help"])?.contains("--pdeathsig") {
            command.args(["--pdeathsig", "KILL"]);
        }
        command.arg(programs::find(name)?);
        command.args(args).env("SLURM_CONF", dir.join("slurm.conf")).current_dir(dir);
        command.stdout(output.try_clone()?).stderr(output);
        if let Some(owner) = owner {
            command.uid(owner.uid).gid(owner.gid);
        }
        Ok(Self(command.spawn()?))
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Throwaway {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn output_of(name: &str, dir: &Path) -> String {
    let output = fs::read(dir.join(name).with_extension("out")).unwrap_or_default();
    String::from_utf8_lossy(&output).into_owned()
}

fn start_munged(dir: &Path, owner: Option<Owner>) -> Result<Throwaway> {
    let mut key = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut key)?;
    files::replace(&dir.join("munge.key"), &key, 0o600, owner)?;
    let own =
        [("key-file", "key"), ("socket", "socket"), ("pid-file", "pid"), ("seed-file", "seed")];
    let own = own.map(|(option, end)| format!("--{option}={}/munge.{end}", dir.display()));
    let args = [&["--foreground", "--force"].map(String::from)[..], &own].concat();
    let mut munged = Throwaway::start("munged", &args, dir, owner)?;
    wait_until(PATIENCE, || munged.has_ended() || dir.join("munge.pid").exists());
    ensure!(!munged.has_ended(), "the trial's munged stopped: {}", output_of("munged", dir).trim());
    Ok(munged)
}

/// Keeps every line in its place, so that Slurm's line numbers hold for the real file.
fn isolate(conf: &SlurmConf, copies: &HashMap<String, String>) -> String {
    let has_database =
        conf.value("AccountingStorageType").is_some_and(|it| it.contains("slurmdbd"));
    let is_dropped = |word: &str| {
        let key = word.split('=').next().unwrap_or_default();
        let is_in = |list: &str| list.split_whitespace().any(|it| it.eq_ignore_ascii_case(key));
        is_in(DROPPED) || has_database && is_in(OF_ACCOUNTING)
    };
    let redirect = |word: &str| {
        let (key, path) = word.split_at(word.find('=').map_or(0, |at| at + 1));
        [key, copies.get(path).map_or(path, String::as_str)].concat()
    };
    let mut text = String::new();
    for line in conf.0.lines() {
        if !is_dropped(line) {
            let words = line.split(' ').filter(|word| !is_dropped(word)).map(redirect);
            text += &words.collect::<Vec<_>>().join(" ");
        }
        let is_real_node = line.starts_with("NodeName=") && !line.ends_with(FUTURE);
        text += if is_real_node { FUTURE } else { "" };
        text.push('\n');
    }
    text
}

fn own_settings(dir: &Path, port: u16) -> Result<String> {
    let (host, dir) = (host::short_name()?, dir.display());
    Ok(format!(
        "SlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={port}\nStateSaveLocation={dir}/state\n\
         SlurmctldPidFile={dir}/slurmctld.pid\nSlurmctldLogFile={dir}/slurmctld.log\n\
         AuthInfo=socket={dir}/munge.socket\n"
    ))
}

/// Any first start logs errors about missing state and optional libraries. Of the others, few stop a controller that runs.
fn complaints(log: &str, has_failed: bool) -> Vec<&str> {
    const OF_A_FIRST_START: [&str; 4] = ["state file", "state save", "pmix", "recover"];
    const SERIOUS: [&str; 3] = ["gres", "parse error", "parsing error"];
    let mut complaints: Vec<_> = (log.lines())
        .filter_map(|line| line.find("fatal:").or(line.find("error:")).map(|at| line[at..].trim()))
        .filter(|line| {
            let lower = line.to_ascii_lowercase();
            let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
            has(&["fatal:"]) || has(&SERIOUS) || has_failed && !has(&OF_A_FIRST_START)
        })
        .collect();
    complaints.dedup();
    complaints.truncate(5);
    complaints
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_keeps_no_way_to_the_real_cluster() {
        let conf = "SlurmctldHost=head(10.0.0.1)\nAuthInfo=socket=/run/munge/munge.socket.2\n\
                    AccountingStorageType=accounting_storage/slurmdbd\nProlog=/etc/site/prolog\n\
                    NodeName=n[1-2] NodeAddr=10.0.0.[2-3]\nPartitionName=p QOS=low Nodes=n[1-2]\n";
        let copies = HashMap::from([("/etc/site/prolog".into(), "/trial/0".into())]);
        let expected = "\n\n\nProlog=/trial/0\nNodeName=n[1-2] NodeAddr=10.0.0.[2-3] State=FUTURE\n\
                        PartitionName=p Nodes=n[1-2]\n";
        assert_eq!(isolate(&SlurmConf(conf.into()), &copies), expected);
    }
}
