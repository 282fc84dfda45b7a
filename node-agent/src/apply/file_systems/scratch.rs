//! Puts one file system across the node's blank disks, under the folder in which Slurm makes each
//! job's /tmp. Nothing on it outlives a job, so it is made anew whenever it is not mounted.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_proto::{
    SCRATCH_LABEL,
    v1::{DiskState, Membership},
};

use crate::{
    apply::{
        config, disks,
        host::JOBS_FOLDER,
        machine::Machine,
        mounts::Mounts,
        slurm::job_steps,
        steps::{Blobs, Blocks, Step},
    },
    files,
    programs::{self, BULK_DEADLINE, run, run_within},
};

pub const SCRATCH: Step = Step {
    name: "scratch",
    changes_host: true,
    blocks: Blocks::Slurmd,
    apply: keep_scratch,
    release: give_disks_back,
};

fn is_mounted() -> Result<bool> {
    Ok(Mounts::read()?.device_at(Path::new(JOBS_FOLDER)).is_some())
}

fn keep_scratch(machine: &mut Machine, member: &Membership, blobs: &Blobs) -> Result<()> {
    let is_changed = machine.record.scratch != member.scratch;
    if is_changed {
        ensure!(job_steps(&machine.paths).is_empty(), "the scratch changes once no job runs here");
        give_disks_back(machine).context("the former scratch")?;
    }
    if !member.scratch.is_empty() && (is_changed || !is_mounted()?) {
        let made = make(machine, member).context("scratch");
        if let (Err(error), true) = (&made, is_changed) {
            machine.start_failure = Some(format!("{error:#}"));
        }
        made?;
    }
    // slurmd measures TmpDisk there, and steps leave PMIx's files there, also on nodes without disks.
    let conf = config::slurm_conf(member, blobs)?;
    match conf
        .value("TmpFS")
        .map(Path::new)
        .filter(|it| member.compute && it.starts_with(JOBS_FOLDER))
    {
        Some(folder) => files::make_dir(folder, 0o1733, None),
        None => Ok(()),
    }
}

fn make(machine: &mut Machine, member: &Membership) -> Result<()> {
    ensure!(!is_mounted()?, "something else is mounted on {JOBS_FOLDER}");
    programs::find("mkfs.btrfs").context("it needs btrfs")?;
    let chosen = member.upkeep.as_ref().map_or(&[][..], |upkeep| &upkeep.scratch_disks);
    let is_usable = |disk: &&DiskState| {
        chosen.iter().any(|it| (&it.name, &it.serial) == (&disk.name, &disk.serial))
            && (disk.content.is_empty() || disk.label == SCRATCH_LABEL)
    };
    let devices = Vec::from_iter(disks::list()?.iter().filter(is_usable).map(disks::path));
    ensure!(!devices.is_empty(), "no blank disk matches; `muster machine disks` shows them");
    machine.record.scratch.clone_from(&member.scratch);
    machine.save()?;

    let mut mkfs = vec!["mkfs.btrfs", "--force", "--nodiscard", "--label", SCRATCH_LABEL];
    mkfs.extend(["--data", "raid0", "--metadata", "raid0"]);
    mkfs.extend(devices.iter().map(String::as_str));
    run(&mkfs)?;
    files::make_dir(Path::new(JOBS_FOLDER), 0o755, None)?;
    let mut options = "nosuid,nodev,noatime,nodatacow".to_owned();
    options.extend(devices.iter().map(|device| format!(",device={device}")));
    run(&["mount", "-t", "btrfs", "-o", &options, &devices[0], JOBS_FOLDER]).map(drop)
}

fn give_disks_back(machine: &mut Machine) -> Result<()> {
    if machine.record.scratch.is_empty() {
        return Ok(());
    }
    if is_mounted()? {
        run(&["umount", "--recursive", JOBS_FOLDER])?;
    }
    for disk in disks::list()?.iter().filter(|disk| disk.label == SCRATCH_LABEL) {
        let device = disks::path(disk);
        // One that cannot discard keeps its label, since it still holds jobs' data.
        if run_within(BULK_DEADLINE, &["blkdiscard", "--force", &device]).is_ok() {
            run(&["wipefs", "--all", &device])?;
        }
    }
    machine.record.scratch.clear();
    machine.save()
}
