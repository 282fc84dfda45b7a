//! QEMU machines on bridges that exist only in the calling thread's own network namespace.

mod guest;
mod router;

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};

pub use self::{
    guest::{Firmware, Guest, GuestSpec},
    router::Router,
};

/// Moves this thread, and all that it starts from now on, off the machine's real network.
pub fn isolate_network() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("the boot tests need root, to make a network")?;
    ip("link set lo up")
}

/// A switch, on which this host has `address`, such as `10.0.0.1/24`.
pub fn add_bridge(name: &str, address: &str) -> Result<()> {
    ip(&format!("link add {name} type bridge forward_delay 0"))?;
    ip(&format!("address add {address} dev {name}"))?;
    ip(&format!("link set {name} up"))
}

/// An image that can be downloaded but not booted. Returns its folder.
pub fn add_hollow_image(state_dir: &Path, image: &str) -> Result<PathBuf> {
    let folder = state_dir.join("images").join(image.replace(':', "/"));
    fs::create_dir_all(&folder)?;
    let parts = ["vmlinuz", "root.cpio", "muster.cpio"];
    for part in parts {
        fs::write(folder.join(part), part)?;
    }
    let manifest = serde_json::json!({
        "image": image, "built": "", "kernel": "", "slurm_version": "", "muster_version": "",
        "size_bytes": parts.concat().len(), "kernel_args": [],
    });
    fs::write(folder.join("image.json"), manifest.to_string())?;
    Ok(folder)
}

/// Gives a server Debian's signed shim and GRUB.
pub fn add_signed_loaders(state_dir: &Path) -> Result<()> {
    let cache = env::var_os("MUSTER_LAB_CACHE").unwrap_or("/var/cache/muster-lab".into());
    let loaders = Path::new(&cache).join("loaders");
    ensure!(loaders.exists(), "no {}; run scripts/setup.sh boot", loaders.display());
    Ok(symlink(loaders, state_dir.join("loaders"))?)
}

pub fn ip(arguments: &str) -> Result<()> {
    let output = Command::new("ip").args(arguments.split(' ')).output();
    let output = output.context("cannot run ip; install the package iproute2")?;
    ensure!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
