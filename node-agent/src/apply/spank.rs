//! Points Slurm at Muster's SPANK plugin, whose place only the agent knows.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use muster_proto::v1::Membership;

use super::{
    config::HEADER,
    host::marked_block::{has_block, with_block},
    machine::Machine,
    steps::{Blobs, Blocks, Step, nothing_to_release},
};
use crate::{distro, files, programs::own_program};

const PLUGIN: &str = "libmuster_spank.so";
const STACK: &str = "plugstack.conf";
const DROP_IN_DIR: &str = "plugstack.conf.d";

/// Without it a node would run a job in another mode than it asked for.
pub const SPANK: Step = Step {
    name: "spank",
    changes_host: false,
    blocks: Blocks::Slurmd,
    apply: write_plugstack,
    release: nothing_to_release,
};

/// For Muster's plugin, and for pyxis.
pub const DROP_INS: Step = Step {
    name: "plugstack",
    changes_host: false,
    blocks: Blocks::Slurmd,
    apply: include_drop_ins,
    release: |machine| set_block(&machine.paths.config.join(STACK), ""),
};

fn find_plugin() -> Result<Option<PathBuf>> {
    let packaged = PathBuf::from(distro::current().paths.plugins).join(PLUGIN);
    let places = [own_program()?.with_file_name(PLUGIN), packaged];
    Ok(places.into_iter().find(|path| path.is_file()))
}

/// One that was built by hand may be older than the agent, and then the TaskProlog must stay.
pub fn plugin_that_orders_gpus() -> Result<Option<PathBuf>> {
    let hook = b"slurm_spank_task_init";
    let has_hook = |bytes: Vec<u8>| bytes.windows(hook.len()).any(|window| window == hook);
    Ok(find_plugin()?.filter(|path| fs::read(path).is_ok_and(has_hook)))
}

fn write_plugstack(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    if !member.services.as_ref().is_some_and(|services| services.gpu_cmode) {
        return Ok(());
    }
    let plugin = find_plugin()?.with_context(|| {
        let plugins = distro::current().paths.plugins;
        format!("jobs.gpu_cmode needs {PLUGIN}, beside muster-agent or in {plugins}")
    })?;
    let plugin = plugin.to_string_lossy();
    ensure!(!plugin.contains([' ', '#']), "plugstack.conf cannot name {plugin}: move it");

    let gpus = member.upkeep.as_ref().and_then(|upkeep| upkeep.gpus.as_ref());
    let mode = match gpus.map_or("", |gpus| &gpus.compute_mode) {
        "exclusive_process" => "exclusive",
        "prohibited" => "prohibited",
        _ => "shared",
    };
    let config = machine.paths.config.clone();
    let line = format!("{HEADER}required {plugin} {mode} {}/gres.conf\n", config.display());
    machine.write(&config.join("plugstack.conf.d/muster.conf"), line.as_bytes(), 0o644, None)?;
    Ok(())
}

/// Only Debian's packages bring a plugstack.conf with this line. One that a profile brings must have it.
fn include_drop_ins(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let (path, folder) = (machine.paths.config.join(STACK), machine.paths.config.join(DROP_IN_DIR));
    let is_wanted = machine.record.files.keys().any(|file| file.starts_with(&folder));
    if !is_wanted || member.files.iter().any(|file| machine.paths.config.join(&file.path) == path) {
        return set_block(&path, "");
    }
    let include = format!("include {}/*.conf\n", folder.display());
    if machine.record.files.contains_key(&path) || !path.exists() {
        return machine.write(&path, [HEADER, &include].concat().as_bytes(), 0o644, None).map(drop);
    }
    let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let of_site = with_block(&String::from_utf8_lossy(&text), "");
    let is_include = |line: &str| line.starts_with("include") && line.contains(DROP_IN_DIR);
    set_block(&path, if of_site.lines().any(is_include) { "" } else { &include })
}

/// The rest of the file is the site's, which may edit it meanwhile.
fn set_block(path: &Path, lines: &str) -> Result<()> {
    let found = fs::read(path).unwrap_or_default();
    if lines.is_empty() && !has_block(&String::from_utf8_lossy(&found)) {
        return Ok(());
    }
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (file, mode) = (path.canonicalize()?, fs::metadata(path)?.mode() & 0o777);
    files::replace(&file, with_block(&text, lines).as_bytes(), mode, None).map(drop)
}
