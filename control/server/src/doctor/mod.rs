//! Checks a control plane's host, and says how to mend what is wrong. It changes nothing.

mod boot;

use std::{
    fs::{self, File},
    io::ErrorKind,
    net::{SocketAddr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use muster_model::units::{DAY_MILLIS, Timestamp};
use muster_proto::tls::{self, Trust};
use nix::{
    sys::{
        resource::{Resource, getrlimit},
        statvfs::statvfs,
    },
    unistd::{AccessFlags, access},
};
use serde::Serialize;

use crate::{
    attestation::Attestor,
    ca::Ca,
    clock::{self, rfc3339},
    drivers::program,
    settings::Settings,
    state::{Tables, quarantine},
    state_dir::{LOCK_FILE, check_first_start},
    store::location::Location,
    vault::{KEY_FILE, Vault},
};

const LEAST_FREE_MIB: u64 = 256;
/// Beside one for each node, and one more while it enrols.
const SPARE_FILES: u64 = 1024;
const CLOCK_SLACK: Duration = Duration::from_secs(120);
const PATIENCE: Duration = Duration::from_secs(30);

/// Program, Debian package, and what needs it. The control plane itself needs none.
const PROGRAMS: &[(&str, &str, &str)] = &[
    ("muster-agent", "muster-agent", "`muster up` and node images"),
    ("slurmctld", "slurmctld", "`muster up`"),
    ("slurmd", "slurmd", "`muster up`"),
    ("sinfo", "slurm-client", "`muster up`"),
    ("munged", "munge", "`muster up`"),
    ("dnsmasq", "dnsmasq-base", "network boot"),
    ("mmdebstrap", "mmdebstrap", "node images"),
    ("mksquashfs", "squashfs-tools", "node images"),
    ("gpg", "gpg", "the `nvidia` image"),
    ("modinfo", "kmod", "images with a GPU driver"),
    ("ipmitool", "ipmitool", "IPMI BMCs"),
    ("git", "git", "following a git branch"),
];

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// The server runs, but something may be missed.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub found: String,
    pub mend: Option<String>,
}

fn ok(check: &'static str, found: impl Into<String>) -> Finding {
    Finding { check, verdict: Verdict::Ok, found: found.into(), mend: None }
}

fn problem(check: &'static str, found: impl Into<String>, mend: impl Into<String>) -> Finding {
    Finding { verdict: Verdict::Problem, mend: Some(mend.into()), ..ok(check, found) }
}

fn warning(check: &'static str, found: impl Into<String>, mend: impl Into<String>) -> Finding {
    Finding { verdict: Verdict::Warning, ..problem(check, found, mend) }
}

fn tpm_cas(file: &Path) -> Finding {
    const CHECK: &str = "TPM makers";
    match Attestor::new(Some(file)) {
        Ok(_) => ok(CHECK, format!("{} holds their CAs", file.display())),
        Err(why) => problem(CHECK, format!("{why:#}"), "correct that file, or leave the flag out"),
    }
}

pub async fn examine(settings: &Settings) -> Vec<Finding> {
    let dir = &settings.state_dir;
    let mut findings = vec![state_dir(dir)];
    let (store, tables) = store(settings).await;
    findings.push(store);
    findings.extend(damaged_records(&tables));
    let (certificates, ca) = certificates(dir, &tables);
    findings.push(certificates);
    findings.extend(settings.tpm_ca.as_deref().map(tpm_cas));
    findings.push(clock(&tables).await);

    let is_serving =
        File::open(dir.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err());
    findings.push(grpc_port(settings.listen, ca.as_ref()).await);
    let console = &settings.console;
    for (address, flag, purpose) in [
        (settings.monitoring.metrics, "--metrics", "metrics"),
        (console.http, "--http", "the web console"),
    ] {
        let address = address.filter(|_| !is_serving);
        findings.extend(address.map(|address| free_port(address, flag, purpose)));
    }
    for file in console.http_certificate.iter().chain(&console.http_key) {
        findings.extend(File::open(file).err().map(|error| {
            let found = format!("cannot read {}: {error}", file.display());
            problem("certificates", found, "correct --http-certificate or --http-key")
        }));
    }
    findings.push(open_files(tables.nodes.len() as u64));
    findings.extend(boot::examine(settings, &tables));
    findings.extend(programs());
    findings
}

fn state_dir(dir: &Path) -> Finding {
    const CHECK: &str = "state directory";
    let shown = dir.display();
    let nearest = dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !nearest.is_dir() || access(nearest, AccessFlags::W_OK | AccessFlags::X_OK).is_err() {
        let found = format!("{} is not a directory that this user can write", nearest.display());
        return problem(CHECK, found, "run as its owner, or choose another --state-dir");
    }
    let free_mib = statvfs(nearest)
        .map_or(0, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()) >> 20);
    if free_mib < LEAST_FREE_MIB {
        let found = format!("only {free_mib} MiB are free under {shown}");
        return problem(CHECK, found, "make room: a full disk stops every change");
    }
    let key = dir.join(KEY_FILE);
    if fs::metadata(&key).is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        let key = key.display();
        return problem(CHECK, format!("other users may read {key}"), format!("chmod 600 {key}"));
    }
    ok(CHECK, format!("{shown}, with {free_mib} MiB free"))
}

async fn store(settings: &Settings) -> (Finding, Tables) {
    const CHECK: &str = "store";
    let load = async {
        let location = Location::new(&settings.state_dir, &settings.store)?;
        let mut tables = Tables::load(location.snapshot().await?)?;
        location.check_writable().await?;
        quarantine::spread(&mut tables);
        if tables.authorities.is_empty() {
            check_first_start(&settings.state_dir)?;
        }
        anyhow::Ok((location, tables))
    };
    match load.await {
        Ok((location, tables)) if tables.authorities.is_empty() => {
            (ok(CHECK, format!("{location} is new: the first start fills it")), tables)
        }
        Ok((location, tables)) => {
            let (nodes, clusters) = (tables.nodes.len(), tables.deployments.len());
            (ok(CHECK, format!("{location}; nodes: {nodes}, clusters: {clusters}")), tables)
        }
        Err(error) => {
            let mend = "check --database and this Muster's version, or `muster restore` a backup";
            (problem(CHECK, format!("{error:#}"), mend), Tables::default())
        }
    }
}

fn damaged_records(tables: &Tables) -> Vec<Finding> {
    const MEND: &str = "`muster restore` a backup from before the damage, or stop the server and \
                        correct that row of the store";
    let damaged = tables.quarantine.damaged.iter().map(|(record, why)| {
        problem("store", format!("cannot read the record {record}: {why}"), MEND)
    });
    let dependents = tables.quarantine.dependents.iter().map(|record| {
        let found = format!("the record {record} is quarantined with one that cannot be read");
        warning("store", found, "mend that one")
    });
    damaged.chain(dependents).collect()
}

fn certificates(dir: &Path, tables: &Tables) -> (Finding, Option<Ca>) {
    const CHECK: &str = "certificates";
    let Some(stored) = tables.authorities.values().next() else {
        return (ok(CHECK, "there is no CA to check"), None);
    };
    let open = || -> Result<_> {
        let ca = stored.open(&Vault::open(dir, false)?)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&ca.der).context("a damaged CA")?;
        let end = Timestamp(parsed.validity().not_after.timestamp().max(0) as u64 * 1000);
        Ok((ca, end))
    };
    match open() {
        Err(error) => {
            let mend =
                format!("copy {KEY_FILE} from the other server, or `muster restore` a backup");
            (problem(CHECK, format!("{error:#}"), mend), None)
        }
        Ok((ca, end)) => {
            let found = format!("the CA {} ends on {}", &ca.fingerprint[..16], rfc3339(end));
            let mend = "check the clock; if it is right, enrol the nodes with a new control plane";
            let finding = match end.0.saturating_sub(clock::now().0) / DAY_MILLIS {
                0 => problem(CHECK, found, mend),
                1..365 => warning(CHECK, found, mend),
                _ => ok(CHECK, found),
            };
            (finding, Some(ca))
        }
    }
}

async fn clock(tables: &Tables) -> Finding {
    const CHECK: &str = "clock";
    const MEND: &str = "run an NTP client, such as chrony: nodes are held against this clock";
    let now = clock::now();
    if let Some(latest) = tables.events.values().next_back()
        && latest.at > now.plus_seconds(CLOCK_SLACK.as_secs())
    {
        let (now, latest) = (rfc3339(now), rfc3339(latest.at));
        return problem(CHECK, format!("it is {now}, but the store was written at {latest}"), MEND);
    }
    let mut ask = Command::new("timedatectl");
    let asked = program::output(ask.args(["show", "-P", "NTPSynchronized"]), PATIENCE).await;
    match asked.as_ref().map(|answer| answer.stdout.trim_ascii()) {
        Ok(b"yes") => ok(CHECK, format!("{}, synchronised", rfc3339(now))),
        Ok(b"no") => warning(CHECK, format!("{}, not synchronised", rfc3339(now)), MEND),
        _ => warning(CHECK, format!("{}; timedatectl cannot vouch for it", rfc3339(now)), MEND),
    }
}

async fn grpc_port(address: SocketAddr, ca: Option<&Ca>) -> Finding {
    let finding = free_port(address, "--listen", "agents and the CLI");
    if let Some(ca) = ca.filter(|_| finding.verdict != Verdict::Ok)
        && tls::connect(&[address.to_string()], Trust::Bundle(ca.pem().into()), None).await.is_ok()
    {
        return ok(
            "port",
            format!("{address}: this control plane answers, with a valid certificate"),
        );
    }
    finding
}

fn free_port(address: SocketAddr, flag: &str, purpose: &str) -> Finding {
    let Err(error) = TcpListener::bind(address) else {
        return ok("port", format!("{address} is free for {purpose}"));
    };
    let port = address.port();
    let (cause, remedy) = match error.kind() {
        ErrorKind::AddrInUse => (
            format!("port {port} is already in use"),
            format!(
                "choose another {flag} port, or stop the program that `sudo ss -ltnp sport = :{port}` shows"
            ),
        ),
        ErrorKind::AddrNotAvailable => (
            format!("{} is not an address of this host", address.ip()),
            format!("give {flag} one that `ip address` shows"),
        ),
        ErrorKind::PermissionDenied => (
            format!("this user may not open port {port}"),
            format!("give {flag} a port above 1023"),
        ),
        _ => (error.to_string(), format!("give {flag} another address")),
    };
    problem("port", format!("cannot listen on {address} for {purpose}: {cause}"), remedy)
}

fn open_files(nodes: u64) -> Finding {
    const CHECK: &str = "open files";
    let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    let found = format!("at most {most}, enough for {} nodes", most.saturating_sub(SPARE_FILES));
    if most <= nodes + SPARE_FILES {
        return problem(CHECK, found, "raise LimitNOFILE in the unit, or `ulimit -Hn`");
    }
    ok(CHECK, found)
}

fn programs() -> Vec<Finding> {
    let (present, missing): (Vec<_>, Vec<_>) =
        PROGRAMS.iter().copied().partition(|(name, ..)| program::find(name).is_some());
    let present: Vec<_> = present.iter().map(|(program, ..)| *program).collect();
    let missing = missing.into_iter().map(|(program, package, purpose)| {
        let found = format!("{program} is missing, which matters only for {purpose}");
        warning("programs", found, format!("apt-get install {package}"))
    });
    (!present.is_empty())
        .then(|| ok("programs", present.join(", ")))
        .into_iter()
        .chain(missing)
        .collect()
}
