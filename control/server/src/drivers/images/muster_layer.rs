//! Muster's own part of an image, which lies over the distribution's.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::Path,
};

use anyhow::{Context, Result};

use super::{
    Part, Target,
    adaptation::Adaptation,
    cpio::Archive,
    progress,
    tools::{install, make_parents, mksquashfs, run_to},
};

const INIT: &str = include_str!("../../../../../images/init");
const RENEW_TICKET: &str = include_str!("../../../../../images/renew-ticket");
const AGENT_UNIT: &str = include_str!("../../../../../images/units/muster-agent.service");
const FIREWALL_UNIT: &str = include_str!("../../../../../images/units/muster-firewall.service");

const SPANK_PLUGIN: &str = "libmuster_spank.so";

pub const PROGRAMS: [&str; 2] = ["muster", "muster-agent"];

pub fn pack(target: &Target, adaptation: &Adaptation, out: &Path) -> Result<()> {
    progress::step("Packing Muster's own files", || write(target, adaptation, out))
}

fn write(target: &Target, adaptation: &Adaptation, out: &Path) -> Result<()> {
    let (binaries, image) = (target.binaries, &target.image);
    let scratch = tempfile::tempdir_in(out)?;
    let tree = scratch.path().join("tree");
    make_parents(scratch.path(), "tree/")?;
    for name in PROGRAMS {
        let binary = fs::read(binaries.join(name)).with_context(|| {
            format!("an image needs {name}, and it is not in {}", binaries.display())
        })?;
        install(&tree, &format!("usr/bin/{name}"), 0o755, &binary)?;
    }
    // Cargo leaves the plugin beside the binaries, and a package in /usr/lib.
    let places = [binaries, &binaries.join("../lib/muster"), Path::new("/usr/lib/muster")];
    match places.iter().map(|place| place.join(SPANK_PLUGIN)).find(|plugin| plugin.exists()) {
        Some(plugin) => {
            install(&tree, &format!("usr/lib/muster/{SPANK_PLUGIN}"), 0o644, &fs::read(plugin)?)?;
        }
        None => eprintln!(
            "warning: there is no {SPANK_PLUGIN} beside muster or in /usr/lib/muster, so this \
             image's GPU nodes will need a TaskProlog, which fails pyxis jobs"
        ),
    }
    install(&tree, "usr/lib/muster/renew-ticket", 0o755, RENEW_TICKET.as_bytes())?;
    for (path, content) in [
        ("usr/lib/systemd/system/muster-agent.service", AGENT_UNIT),
        ("usr/lib/systemd/system/muster-firewall.service", FIREWALL_UNIT),
        ("etc/muster/image", &format!("{image}\n")),
        ("etc/hostname", "localhost\n"),
    ] {
        install(&tree, path, 0o644, content.as_bytes())?;
    }
    for (path, mode, content) in &adaptation.files {
        install(&tree, path, *mode, content.as_bytes())?;
    }
    for (target, unit) in [
        ("multi-user", "muster-agent"),
        ("multi-user", adaptation.network),
        ("network-online", &format!("{}-wait-online", adaptation.network)),
    ] {
        let link = format!("etc/systemd/system/{target}.target.wants/{unit}.service");
        make_parents(&tree, &link)?;
        symlink(format!("/usr/lib/systemd/system/{unit}.service"), tree.join(link))?;
    }
    let squashed = scratch.path().join("muster.squashfs");
    let mut command = mksquashfs(&tree, &squashed, adaptation.compression, 1);
    run_to(io::stderr().into(), command.arg("-all-root"), "squashfs-tools")?;

    let mut archive = Archive::new(File::create(out.join(Part::Muster.file_name()))?);
    archive.add("init", 0o755, INIT)?;
    archive.copy("muster.squashfs", 0o600, &squashed)?;
    archive.finish()?;
    Ok(())
}
