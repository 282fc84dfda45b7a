//! A MariaDB of the cluster's own, on loopback. It shares no file, port or unit with one that the
//! machine may run for others.

use std::{fs, os::unix::process::CommandExt, path::Path};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{AccountingDatabase, Membership};

use crate::{
    apply::{
        config::HEADER,
        daemons::{Daemon, Ready, systemctl},
        machine::Machine,
        set_aside::{self, What},
        slurm_user,
        steps::{Blobs, Blocks, Step},
        storage,
    },
    files::{self, Owner},
    programs, selinux,
};

const UNIT: &str = "muster-mariadb.service";
const FOLDER: &str = "accounting";

/// Among a profile's `files`. It has the last word on tuning.
const SITE_FILE: &str = "mariadb.cnf";
const LARGEST_POOL: u64 = 4 << 30;
const SMALLEST_LOG: u64 = 64 << 20;
/// The file is made whole at once, perhaps on a small disk.
const LARGEST_LOG: u64 = 256 << 20;

pub const MARIADB: Step = Step {
    name: "mariadb",
    changes_host: false,
    blocks: Blocks::Nothing,
    apply: run,
    release: set_aside,
};

/// What is on the profile's `storage` stays there.
fn set_aside(machine: &mut Machine) -> Result<()> {
    let folder = machine.paths.state.join(FOLDER);
    set_aside::take_from(machine, What::Accounting, &folder, "")?;
    // It stays if the site has mounted a disk there.
    fs::remove_dir(folder).ok();
    Ok(())
}

/// Whoever holds the munge key can already tell slurmdbd anything.
fn password(member: &Membership) -> String {
    muster_proto::digest(&[b"mariadb", &member.munge_key[..]].concat())
}

/// How its clients reach it.
pub fn access(member: &Membership, port: u32) -> AccountingDatabase {
    let [host, name, user] = ["127.0.0.1", "slurm", "slurm"].map(str::to_owned);
    AccountingDatabase { host, port, name, user, password: password(member) }
}

fn run(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let Some(AccountingDatabase { port, password, .. }) = super::own_database(member) else {
        return Ok(());
    };
    ensure!(machine.blocks < Blocks::SlurmdAndSlurmctld, "MariaDB starts after that");
    let program = programs::find("mariadbd")?;
    let owner = machine.account("slurm")?;
    let folder = storage::head_folder(machine, member).join(FOLDER);
    files::make_dir(&folder, 0o700, owner)?;
    let data = folder.join("data");
    if !data.try_exists()? {
        install(&data, owner)?;
    }

    // slurmdbd would make the database, but may then fail on the connection that lacked it.
    let grant = format!(
        "CREATE DATABASE IF NOT EXISTS slurm;\n\
         CREATE OR REPLACE USER slurm@'127.0.0.1' IDENTIFIED BY '{password}';\n\
         GRANT ALL ON slurm.* TO slurm@'127.0.0.1';\n"
    );
    let (run, log) = (machine.paths.run.clone(), machine.paths.log.join("slurm-mariadb.log"));
    machine.write(&run.join("mariadb.sql"), grant.as_bytes(), 0o600, owner)?;

    let user = slurm_user(machine.managed)?;
    let site_file = member.files.iter().find(|file| file.path == SITE_FILE);
    let mut options = tuning()?;
    if site_file.is_some() {
        options += &format!("\n!include {}\n", machine.paths.config.join(SITE_FILE).display());
    }
    machine.write(&run.join("mariadb-options.cnf"), options.as_bytes(), 0o644, owner)?;
    // With --defaults-file it reads no other, such as the machine's own.
    let own = format!(
        "--defaults-file={run}/mariadb-options.cnf --user={user} --datadir={} \
         --bind-address=127.0.0.1 --port={port} --skip-name-resolve --socket={run}/mariadb.socket \
         --pid-file={run}/mariadb.pid --init-file={run}/mariadb.sql --log-error={}",
        data.display(),
        log.display(),
        run = run.display(),
    );
    let args: Vec<_> = own.split(' ').map(str::to_owned).collect();
    let site_digests = site_file.map(|file| file.parts.concat()).unwrap_or_default();
    let all_that_it_reads = [own.as_str(), &options, &site_digests, &password].concat();
    if machine.systemd {
        write_unit(machine, &program, &args)?;
    }
    machine.keep_running(&Daemon {
        name: "mariadbd",
        unit: UNIT,
        shared: false,
        fingerprint: muster_proto::digest(all_that_it_reads.as_bytes()),
        args,
        user: Some("slurm"),
        ready: Ready::Port(port.try_into()?),
        log: Some(log),
    })
}

/// What Slurm's accounting guide asks for.
fn tuning() -> Result<String> {
    // In steps so coarse that each boot gives the same.
    let pool = (nix::sys::sysinfo::sysinfo()?.ram_total() / 8).next_power_of_two();
    let pool = pool.min(LARGEST_POOL);
    let log = (pool / 4).clamp(SMALLEST_LOG, LARGEST_LOG);
    Ok(format!(
        "{HEADER}[mysqld]
# About an eighth of the memory, up to 4 GiB.
innodb_buffer_pool_size={pool}
# A quarter of that, from 64 to 256 MiB. A larger log saves small writes.
innodb_log_file_size={log}
# Purging old jobs and upgrading the tables hold locks for minutes.
innodb_lock_wait_timeout=900
# A job's script and environment go in one packet.
max_allowed_packet=16M
# With it MariaDB rolls back transactions that slurmdbd cannot repeat. Old releases lack it.
loose_innodb_snapshot_isolation=OFF
"
    ))
}

/// A folder is named `data` only once it is whole.
fn install(data: &Path, owner: Option<Owner>) -> Result<()> {
    let partial = data.with_extension("partial");
    files::remove(&partial)?;
    let mut command = programs::command("mariadb-install-db")?;
    command.args(["--no-defaults", "--skip-test-db", "--skip-name-resolve"]);
    command.arg(format!("--innodb-log-file-size={SMALLEST_LOG}"));
    command.arg(format!("--datadir={}", partial.display())).current_dir("/");
    if let Some(Owner { uid, gid }) = owner {
        command.uid(uid).gid(gid);
    }
    let output = programs::wait_for(command, programs::USUAL_DEADLINE)?;
    output.into_text().context("mariadb-install-db failed")?;
    Ok(fs::rename(partial, data)?)
}

fn write_unit(machine: &mut Machine, program: &Path, args: &[String]) -> Result<()> {
    // Started by systemd itself, it would be confined to the folders and port of the machine's own MariaDB.
    let launcher = if selinux::is_enabled() { "/usr/bin/env " } else { "" };
    let unit = format!(
        "[Unit]\nDescription=MariaDB for Slurm's accounting\nBefore={}\n\
         After=remote-fs.target\n\n[Service]\nUser=slurm\nLimitNOFILE=32768\nExecStart={launcher}{} {}\n",
        crate::distro::current().units.slurmdbd,
        program.display(),
        args.join(" ")
    );
    if machine.write(&Path::new("/etc/systemd/system").join(UNIT), unit.as_bytes(), 0o644, None)? {
        systemctl(&["daemon-reload"])?;
    }
    Ok(())
}
