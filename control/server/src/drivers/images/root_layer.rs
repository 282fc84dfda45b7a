//! Packs a root filesystem, with its kernel and what `/init` needs to mount it.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use anyhow::Result;
use muster_model::boot::GpuDriver;
use serde::{Deserialize, Serialize};

use super::{
    Part,
    adaptation::Adaptation,
    cpio::Archive,
    kernel::unpack_module,
    progress,
    survey::Survey,
    tools::{mksquashfs, run_to},
};

/// Secrets, each machine's identity, and the start of daemons that are the agent's to start.
pub const LEFT_OUT: &str = include_str!("../../../../../images/left-out.txt");

const CONTENTS: &str = "root.json";

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub kernel: String,
    pub slurm_version: String,
    pub gpu_driver: GpuDriver,
}

impl Contents {
    pub fn read(layer: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(layer.join(CONTENTS))?)?)
    }
}

pub fn pack(survey: Survey, adaptation: &Adaptation, out: &Path) -> Result<()> {
    let Survey { tree, kernel, boot_modules, busybox, slurm_version, gpu_driver, .. } = survey;
    fs::write(out.join(Part::Kernel.file_name()), &kernel.image)?;

    let mut archive = Archive::new(File::create(out.join(Part::Root.file_name()))?);
    archive.add("bin/busybox", 0o755, busybox)?;
    for (order, module) in boot_modules.iter().enumerate() {
        archive.add(&format!("modules/{order:02}.ko"), 0o644, unpack_module(module)?)?;
    }

    let scratch = tempfile::tempdir_in(out)?;
    let (list, squashed) = (scratch.path().join("left-out"), scratch.path().join("root"));
    let patterns = LEFT_OUT.lines().chain(adaptation.left_out.iter().map(String::as_str));
    fs::write(&list, String::from_iter(patterns.map(|pattern| format!("{pattern}\n"))))?;
    progress::step("Compressing the root filesystem", || {
        let mut command = mksquashfs(tree.folder(), &squashed, adaptation.compression, 3);
        run_to(io::stderr().into(), command.args(["-wildcards", "-ef"]).arg(list), "squashfs-tools")
    })?;
    archive.copy("root.squashfs", 0o600, &squashed)?;
    archive.finish()?;
    let contents = Contents { kernel: kernel.release, slurm_version, gpu_driver };
    Ok(fs::write(out.join(CONTENTS), serde_json::to_vec(&contents)?)?)
}
