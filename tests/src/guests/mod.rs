//! QEMU machines on bridges that exist only in the calling thread's own network namespace.

mod guest;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};

pub use self::guest::{Firmware, Guest, GuestSpec};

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

pub fn ip(arguments: &str) -> Result<()> {
    let output = Command::new("ip").args(arguments.split(' ')).output();
    let output = output.context("cannot run ip; install the package iproute2")?;
    ensure!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
