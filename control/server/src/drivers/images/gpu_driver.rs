//! Finds NVIDIA's driver in a root filesystem, and checks that its parts belong together.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Context, Result, bail, ensure};
use muster_model::boot::{DriverVersion, GpuDriver, GpuTool, KernelModules, NvidiaDriver};
use walkdir::WalkDir;

use super::{tools::run, tree::Tree};

const MODULES: &str = "usr/lib/modules";
const TOOLS: [(GpuTool, &str); 5] = [
    (GpuTool::Persistenced, "usr/bin/nvidia-persistenced"),
    (GpuTool::FabricManager, "usr/bin/nv-fabricmanager"),
    (GpuTool::Nvlsm, "opt/nvidia/nvlsm/sbin/nvlsm"),
    (GpuTool::Imex, "usr/bin/nvidia-imex"),
    (GpuTool::Dcgm, "usr/bin/dcgmi"),
];
/// NVML and CUDA. Each refuses kernel modules of another version.
const LIBRARIES: [&str; 2] = ["libnvidia-ml.so", "libcuda.so"];
/// From this branch on, the fabric manager has version numbers of its own.
const FIRST_WITH_SEPARATE_FABRIC_MANAGER: u32 = 620;

/// The driver for the kernel `release`. One that could not work is an error.
pub fn inspect(tree: &Tree, release: &str) -> Result<GpuDriver> {
    let tools = TOOLS.iter().filter(|(_, path)| tree.entry(path).is_some());
    let tools: BTreeSet<_> = tools.map(|(tool, _)| *tool).collect();
    let Some(module) = main_module(tree, &format!("{MODULES}/{release}")) else {
        if let Some(part) = stray_part(tree, &tools) {
            bail!(
                "the image has {part}, but not the modules nvidia and nvidia-uvm for its kernel \
                 {release}; they need that kernel's headers, and a driver that compiles against them"
            );
        }
        return Ok(GpuDriver::Absent);
    };
    let (version, modules) = describe(tree, &module, release)?;
    check_libraries(tree, &version)?;
    if modules == KernelModules::Open {
        check_firmware(tree, &version)?;
    }
    check_fabric_manager(tree, &version)?;
    Ok(GpuDriver::Nvidia(NvidiaDriver { version, modules, tools }))
}

/// The name and file of each module that modprobe finds in a kernel's folder.
fn modules_in(tree: &Tree, folder: &str) -> Vec<(String, String)> {
    let dependencies = tree.text(format!("{folder}/modules.dep"));
    let modules = dependencies.lines().filter_map(|line| {
        let file = line.split_once(':')?.0;
        let name = file.rsplit('/').next()?.split_once(".ko")?.0;
        name.starts_with("nvidia").then(|| (name.to_owned(), format!("{folder}/{file}")))
    });
    modules.collect()
}

/// `nvidia`, which Debian renames to such as `nvidia-current`, if its `-uvm` module is there too.
fn main_module(tree: &Tree, folder: &str) -> Option<String> {
    let modules = modules_in(tree, folder);
    let has_uvm = |name: &str| modules.iter().any(|(other, _)| *other == format!("{name}-uvm"));
    modules.iter().find(|(name, _)| has_uvm(name)).map(|(_, file)| file.clone())
}

/// What shows that the image was meant to have a driver. Its libraries do not: a login node has
/// them to compile with.
fn stray_part(tree: &Tree, tools: &BTreeSet<GpuTool>) -> Option<String> {
    for (kernel, folder) in entries(tree, MODULES) {
        let is_drivers = |name: &str| name == "nvidia" || name.ends_with("-uvm");
        if let Some((name, _)) = modules_in(tree, &folder).iter().find(|(name, _)| is_drivers(name))
        {
            return Some(format!("the module {name} for Linux {kernel}"));
        }
    }
    for (name, folder) in entries(tree, "usr/src") {
        let dkms = tree.text(format!("{folder}/dkms.conf"));
        if name.starts_with("nvidia") && dkms.contains("-uvm") {
            return Some(format!("the driver's source in /usr/src/{name}"));
        }
    }
    tools.contains(&GpuTool::FabricManager).then(|| "the fabric manager".to_owned())
}

fn describe(tree: &Tree, module: &str, release: &str) -> Result<(DriverVersion, KernelModules)> {
    // Red Hat links in a module of an earlier kernel with the same ABI.
    let is_link = tree.entry(module).is_some_and(|entry| entry.is_symlink());
    let file = tree.file(module).with_context(|| format!("/{module} is missing"))?;
    let info = run(Command::new("modinfo").arg(&file), "kmod")?;
    let info = String::from_utf8_lossy(&info);
    let field = |key: &str| {
        let value = info.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.map(str::trim).with_context(|| format!("{} gives no {key}", file.display()))
    };
    let built_for = field("vermagic")?.split(' ').next().unwrap_or_default();
    ensure!(
        built_for == release || is_link,
        "the driver's modules were compiled for Linux {built_for}, and the image's kernel is {release}"
    );
    let modules = match field("license")? {
        "Dual MIT/GPL" => KernelModules::Open,
        _ => KernelModules::Proprietary,
    };
    Ok((field("version")?.parse().map_err(anyhow::Error::msg)?, modules))
}

fn check_libraries(tree: &Tree, version: &DriverVersion) -> Result<()> {
    // Debian's are the deepest, in x86_64-linux-gnu/nvidia/current.
    let folders = ["usr/lib", "usr/lib64"].into_iter().filter_map(|folder| tree.find(folder));
    let files = folders.flat_map(|folder| WalkDir::new(folder).max_depth(4)).flatten();
    let names: Vec<_> = files.map(|file| file.file_name().to_string_lossy().into_owned()).collect();
    for library in LIBRARIES {
        let versions =
            names.iter().filter_map(|name| name.strip_prefix(library)?.strip_prefix('.'));
        let versions: Vec<DriverVersion> = versions.filter_map(|text| text.parse().ok()).collect();
        match versions.first() {
            _ if versions.contains(version) => {}
            Some(other) => {
                bail!("the driver's modules are {version}, and its {library} is {other}")
            }
            None => bail!("the image has the driver's modules, but no {library}.{version}"),
        }
    }
    Ok(())
}

fn check_firmware(tree: &Tree, version: &DriverVersion) -> Result<()> {
    let has_firmware = ["usr/lib/firmware", "usr/lib/firmware/updates"].iter().any(|folder| {
        let files = entries(tree, &format!("{folder}/nvidia/{version}"));
        files.iter().any(|(name, _)| name.starts_with("gsp"))
    });
    ensure!(
        has_firmware,
        "the open modules need their GSP firmware, and /usr/lib/firmware/nvidia/{version} has none"
    );
    Ok(())
}

/// Goes by dpkg's records, so a fabric manager that came in another way is taken on trust.
fn check_fabric_manager(tree: &Tree, version: &DriverVersion) -> Result<()> {
    if version.branch() >= FIRST_WITH_SEPARATE_FABRIC_MANAGER {
        return Ok(());
    }
    for record in tree.text("var/lib/dpkg/status").split("\n\n") {
        let field =
            |key: &str| record.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("");
        let package = field("Package: ");
        let is_the_daemon =
            package.starts_with("nvidia-fabricmanager") && !package.contains("-dev");
        if is_the_daemon && field("Status: ").ends_with(" installed") {
            let found = field("Version: ").split(['-', '~', '+']).next().unwrap_or_default();
            ensure!(
                found == version.as_str(),
                "the driver is {version} and {package} is {found}, which does not start on another \
                 version; pin both to one that the repository has of each"
            );
        }
    }
    Ok(())
}

/// The name and path of each thing in a folder, if there is such a folder.
fn entries(tree: &Tree, folder: &str) -> Vec<(String, String)> {
    let named = |path: String| (path[folder.len() + 1..].to_owned(), path);
    tree.children(folder).into_iter().map(named).collect()
}
