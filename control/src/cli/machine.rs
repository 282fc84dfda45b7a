//! `muster machine` and `muster power`.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use muster_hostlist::fold;
use muster_model::units::Mebibytes;
use muster_proto::v1::*;

use super::{
    Exit, bmc,
    format::{self, Output, harmless, table},
};
use crate::client::{Target, call};

const LONG_WIPE: Duration = Duration::from_secs(5);

/// Declare machines and their BMCs, and look after their disks
#[derive(clap::Subcommand)]
pub enum MachineCommand {
    /// Declare the machines in a CSV file, all or none, and store their BMC passwords
    Import(Import),
    /// Show the declared machines, and how far each has come
    List {
        /// A hostlist; all by default
        machines: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Trust the certificate that each Redfish BMC shows now
    Pin {
        /// A hostlist
        machines: String,
        /// Also where another certificate is pinned, or a CA is set
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        output: Output,
    },
    Events(bmc::Events),
    Sensors(bmc::Sensors),
    /// Show what is on the disks of connected nodes, and what clusters left set aside there
    Disks {
        /// A hostlist; all by default
        nodes: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Erase a disk, so that a new cluster may format it, or erase data that is set aside
    Wipe {
        node: String,
        /// The disk or the data, as `muster machine disks` names it
        disk: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Import {
    /// With the columns name, mac, bmc_address, user, password, rack and labels; - for stdin
    file: PathBuf,
    /// For rows that name none
    #[arg(long, value_parser = ["redfish", "ipmi"], ignore_case = true)]
    protocol: Option<String>,
    /// The CA, in PEM, that signed the Redfish BMCs' certificates
    #[arg(long, value_name = "FILE")]
    ca_certificate: Option<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// Switch machines on or off through their BMCs
#[derive(clap::Args)]
pub struct Power {
    /// `off` cuts the power without a shutdown, and keeps Muster from starting the machine
    #[arg(value_parser = ["on", "off", "cycle", "status"])]
    action: String,
    /// A hostlist
    machines: String,
    /// Even if that ends jobs
    #[arg(long)]
    force: bool,
    /// Boot from the network or not at all, even a machine that has run from its own disk
    #[arg(long)]
    pxe: bool,
    /// The time between two machines powering on [default: 250ms]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    stagger: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

impl MachineCommand {
    pub async fn run(self, target: &Target) -> Result<()> {
        let link = target.connect().await?;
        match self {
            Self::Import(import) => {
                let request = import.request()?;
                let imported =
                    call!(link, machines_client::MachinesClient, import_machines, request);
                report_import(
                    imported
                        .with_context(|| format!("{} is not imported", import.file.display()))?,
                )
            }
            Self::List { machines, output } => {
                let request = ListMachinesRequest { machines: machines.unwrap_or_default() };
                let list = call!(link, machines_client::MachinesClient, list_machines, request)?;
                let header = ["NAME", "STATE", "CLUSTER", "RACK", "MAC", "BMC", "REASON"];
                output
                    .print(&list.machines, || table(&header, list.machines.iter().map(machine_row)))
            }
            Self::Pin { machines, replace, output } => {
                let request = PinCertificatesRequest { machines, replace };
                let pinned =
                    call!(link, machines_client::MachinesClient, pin_certificates, request)?;
                report_results(output, &pinned.results, "SHA-256", |it| &it.certificate_sha256)
            }
            Self::Events(events) => events.run(&link).await,
            Self::Sensors(sensors) => sensors.run(&link).await,
            Self::Disks { nodes, output } => {
                let request = ListDisksRequest { machines: nodes.unwrap_or_default() };
                let list = call!(link, machines_client::MachinesClient, list_disks, request)?;
                output.print(&list.disks, || disk_tables(&list.disks))
            }
            Self::Wipe { node, disk, yes } => {
                if !yes {
                    eprint!("Erase {disk} of {node}, and lose its data for good? [y/N] ");
                    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
                    let is_yes = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
                    ensure!(is_yes, "{disk} is not wiped; --yes skips the question");
                }
                let request = WipeDiskRequest { node: node.clone(), disk };
                let wiped =
                    async { call!(link, machines_client::MachinesClient, wipe_disk, request) };
                let remark = async {
                    tokio::time::sleep(LONG_WIPE).await;
                    eprintln!(
                        "still erasing, which goes on if you stop this command; `muster machine \
                         disks {node}` shows how far it is"
                    );
                    std::future::pending().await
                };
                let done = tokio::select! { done = wiped => done?, never = remark => never };
                format::print(&harmless(&done.notes.concat()))
            }
        }
    }
}

impl Power {
    pub async fn run(self, target: &Target) -> Result<()> {
        let Self { action, machines, force, pxe, stagger, output } = self;
        let stagger_millis = stagger.map(|time| time.as_millis().try_into().unwrap_or(u32::MAX));
        let request = SetPowerRequest { machines, action, force, pxe, stagger_millis };
        let done =
            call!(target.connect().await?, machines_client::MachinesClient, set_power, request)?;
        for jobs in &done.may_end {
            eprintln!("This may end {}.", super::format::harmless(jobs));
        }
        report_results(output, &done.results, "POWER", |it| &it.power)
    }
}

impl Import {
    fn request(&self) -> Result<ImportMachinesRequest> {
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        let csv = super::read_sheet(&self.file)?;
        let read = |path: &PathBuf| fs::read_to_string(path).with_context(|| unreadable(path));
        Ok(ImportMachinesRequest {
            csv,
            protocol: self.protocol.clone().unwrap_or_default(),
            ca_certificate: self.ca_certificate.as_ref().map(read).transpose()?,
            dry_run: self.dry_run,
        })
    }
}

fn report_import(imported: ImportedMachines) -> Result<()> {
    let Changes { resources, dry_run, .. } = imported.changes.unwrap_or_default();
    let mut lines = Vec::new();
    for change in resources
        .iter()
        .filter(|resource| resource.action_kind() == ChangeAction::Updated || dry_run)
    {
        lines.extend(change.diff.lines().map(harmless));
    }
    for action in [ChangeAction::Created, ChangeAction::Updated, ChangeAction::Unchanged] {
        let names = Vec::from_iter(
            resources
                .iter()
                .filter(|resource| resource.action_kind() == action)
                .map(|resource| &resource.name),
        );
        lines.extend((!names.is_empty()).then(|| format!("{action}: {}", fold(names))));
    }
    if !imported.new_passwords.is_empty() {
        lines.push(format!("new password: {}", imported.new_passwords));
    }
    format::print(&lines.join("\n"))?;
    if !imported.ignored_columns.is_empty() {
        eprintln!("ignored columns: {}", harmless(&imported.ignored_columns.join(", ")));
    }
    if !imported.other_tpm.is_empty() {
        eprintln!(
            "warning: {} showed another TPM than the sheet's, and cannot enrol again with it",
            imported.other_tpm
        );
    }
    if dry_run {
        eprintln!("dry run: nothing was changed");
    } else if !imported.untrusted.is_empty() {
        eprintln!(
            "to trust these BMCs' certificates, run: muster machine pin '{}'",
            imported.untrusted
        );
    }
    Ok(())
}

fn report_results(
    output: Output,
    results: &[BmcResult],
    heading: &str,
    value: fn(&BmcResult) -> &Option<String>,
) -> Result<()> {
    let row = |it: &BmcResult| vec![it.name.clone(), value(it).clone().unwrap_or("failed".into())];
    output.print(&results, || table(&["NAME", heading], results.iter().map(row)))?;
    for warning in results.iter().filter_map(|result| result.warning.as_ref()) {
        eprintln!("warning: {}", harmless(warning));
    }
    let errors = Vec::from_iter(results.iter().filter_map(|result| result.error.as_ref()));
    errors.iter().for_each(|error| eprintln!("error: {}", harmless(error)));
    if errors.is_empty() { Ok(()) } else { Err(Exit(1).into()) }
}

fn machine_row(machine: &DeclaredMachine) -> Vec<String> {
    let bmc = machine.bmc_protocol.as_ref().zip(machine.bmc_address.as_ref());
    let cells = [
        Some(machine.name.clone()),
        Some(machine.state.clone()),
        machine.cluster.clone(),
        machine.rack.clone(),
        machine.macs.first().cloned(),
        bmc.map(|(protocol, address)| format!("{protocol} {address}")),
        machine.reason.clone(),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).into()
}

fn disk_tables(disks: &[NodeDisk]) -> String {
    let header = ["NODE", "DISK", "SIZE", "MODEL", "SERIAL", "CONTENT"];
    let whole = table(&header, disks.iter().filter(|disk| disk.set_aside.is_none()).map(disk_row));
    let set_aside: Vec<_> = disks.iter().filter_map(set_aside_row).collect();
    if set_aside.is_empty() {
        return whole;
    }
    let header = ["NODE", "SET ASIDE", "CLUSTER", "WHEN", "WHAT", "SIZE", "PATH"];
    format!("{whole}\n\n{}", table(&header, set_aside))
}

fn disk_row(disk: &NodeDisk) -> Vec<String> {
    let NodeDisk { node, name, size_mib, model, serial, content, .. } = disk.clone();
    vec![node, name, size(size_mib), model, serial, content]
}

fn set_aside_row(disk: &NodeDisk) -> Option<Vec<String>> {
    let SetAsideData { cluster, what, at, path, size_bytes } = disk.set_aside.clone()?;
    let size = size_bytes.map_or_else(|| "-".to_owned(), |_| size(disk.size_mib));
    Some(vec![disk.node.clone(), disk.name.clone(), cluster, at, what, size, path])
}

fn size(mib: u64) -> String {
    Mebibytes(if mib < 1024 { mib } else { mib / 1024 * 1024 }).to_string()
}
