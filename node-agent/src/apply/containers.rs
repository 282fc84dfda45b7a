//! Sets up the container runtimes that a profile names, and says which the machine lacks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{ContainerRuntime, Membership, condition::Check};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};

use super::{
    config::HEADER,
    host::JOBS_FOLDER,
    machine::Machine,
    slurm_prefix,
    steps::{Blobs, Blocks, Step},
};
use crate::{
    distro,
    health::warning,
    programs::{self, own_program},
};

/// A job has no systemd session, and a home on NFS cannot hold an image's owners.
const PODMAN: &str = "[containers]\ncgroups = \"disabled\"\n\n\
                      [engine]\ncgroup_manager = \"cgroupfs\"\nevents_logger = \"file\"\n";
const PODMAN_STORAGE: &str = "runroot = \"/run/containers/storage\"\n\
                              graphroot = \"/var/lib/containers/storage\"\n\
                              rootless_storage_path = \"/tmp/podman-$UID\"\n";
/// enroot takes the first line of a key, and would use a folder under /run that users cannot make.
const ENROOT: &str = "ENROOT_RUNTIME_PATH /tmp/enroot-$(id -u)/runtime\n\
                      ENROOT_DATA_PATH /tmp/enroot-$(id -u)/data\n";
const ENROOT_CONFIG: &str = "/etc/enroot/enroot.conf";

pub const CONTAINERS: Step = Step {
    name: "containers",
    changes_host: true,
    blocks: Blocks::Nothing,
    apply: set_up,
    release: |machine| {
        report(machine, &[]);
        Ok(())
    },
};

fn set_up(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let mut missing = Vec::new();
    for runtime in member.services.iter().flat_map(|services| services.containers()) {
        let (name, needs): (_, &[_]) = match runtime {
            ContainerRuntime::Crun => ("--container", &["crun"]),
            ContainerRuntime::Podman => ("Podman", &["podman", "newuidmap"]),
            ContainerRuntime::Apptainer => ("Apptainer", &["apptainer"]),
            ContainerRuntime::Enroot => ("--container-image", &["enroot"]),
            ContainerRuntime::Unspecified => continue,
        };
        // Without oci.conf, Slurm would run the job outside its container.
        if runtime == ContainerRuntime::Crun {
            write_oci_conf(machine)?;
        }
        let found = needs.iter().try_for_each(|program| programs::find(program).map(drop));
        let done = found.and_then(|()| allows_user_namespaces()).and_then(|()| match runtime {
            ContainerRuntime::Podman => set_up_podman(machine, member),
            ContainerRuntime::Enroot => set_up_enroot(machine, member),
            _ => Ok(()),
        });
        missing.extend(
            done.err()
                .filter(|_| member.compute)
                .map(|why| format!("jobs cannot use {name}: {why:#}")),
        );
    }
    report(machine, &missing);
    Ok(())
}

fn report(machine: &Machine, missing: &[String]) {
    if let Some(monitor) = &machine.gpu_settings {
        let warnings = missing.iter().map(|why| warning(Check::Containers, why));
        monitor.conditions().set("containers", warnings.collect());
    }
}

fn allows_user_namespaces() -> Result<()> {
    for key in ["user/max_user_namespaces", "kernel/unprivileged_userns_clone"] {
        let value = fs::read_to_string(format!("/proc/sys/{key}")).unwrap_or_default();
        ensure!(value.trim() != "0", "the sysctl {} is 0", key.replace('/', "."));
    }
    Ok(())
}

/// Slurm runs all but the first as root. They have nothing to do, since it ends a job's processes
/// itself, and must not read what a user has written.
fn write_oci_conf(machine: &mut Machine) -> Result<()> {
    let (agent, config) = (own_program()?, &machine.paths.config);
    let run = format!(
        "{} container --bundle %b --step %s --gres-conf {}/gres.conf",
        agent.display(),
        config.display()
    );
    let text = format!(
        "{HEADER}RunTimeRun=\"{run} %j.%s.%t\"\nRunTimeQuery=\"/bin/echo {{}}\"\n\
         RunTimeKill=/bin/true\nRunTimeDelete=/bin/true\n"
    );
    machine.write(&config.join("oci.conf"), text.as_bytes(), 0o644, None).map(drop)
}

/// A file that the profile brings stands.
fn write(machine: &mut Machine, member: &Membership, path: &Path, text: &str) -> Result<()> {
    if member.files.iter().all(|file| Path::new(&file.path) != path) {
        machine.write(path, [HEADER, text].concat().as_bytes(), 0o644, None)?;
    }
    Ok(())
}

/// Whether the file is there, says something, and is not Muster's.
fn is_set_by_site(path: &Path, key: &str) -> bool {
    let text = fs::read_to_string(path).unwrap_or_default();
    !text.starts_with(HEADER) && text.lines().any(|line| line.trim_start().starts_with(key))
}

fn set_up_podman(machine: &mut Machine, member: &Membership) -> Result<()> {
    write(machine, member, Path::new("/etc/containers/containers.conf.d/50-muster.conf"), PODMAN)?;
    let storage = Path::new("/etc/containers/storage.conf");
    if is_set_by_site(storage, "[storage]") {
        return Ok(());
    }
    // The kernel stacks no overlay on another, which is what a diskless node's root is.
    let tmp = statfs(JOBS_FOLDER).or_else(|_| statfs("/tmp"))?;
    let driver = if tmp.filesystem_type() == OVERLAYFS_SUPER_MAGIC { "vfs" } else { "overlay" };
    write(machine, member, storage, &format!("[storage]\ndriver = \"{driver}\"\n{PODMAN_STORAGE}"))
}

fn set_up_enroot(machine: &mut Machine, member: &Membership) -> Result<()> {
    let of_distro = distro::current().paths.slurm_plugins.iter().map(PathBuf::from);
    let folders = slurm_prefix::library_dirs("slurm").chain(of_distro);
    let mut plugins = folders.map(|folder| folder.join("spank_pyxis.so"));
    let plugin = plugins.find(|plugin| plugin.is_file()).context("pyxis is not installed")?;
    if !is_set_by_site(Path::new(ENROOT_CONFIG), "ENROOT_") {
        write(machine, member, Path::new(ENROOT_CONFIG), ENROOT)?;
    }
    // Slurm refuses a plugin's options the second time.
    let folder = machine.paths.config.join("plugstack.conf.d");
    let mut others =
        fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let loads_it = |path: PathBuf| {
        fs::read_to_string(path)
            .is_ok_and(|text| !text.starts_with(HEADER) && text.contains("spank_pyxis"))
    };
    match others.any(loads_it) || loads_it(machine.paths.config.join("plugstack.conf")) {
        true => Ok(()),
        false => write(
            machine,
            member,
            &folder.join("muster-pyxis.conf"),
            &format!("required {}\n", plugin.display()),
        ),
    }
}
