//! Hands the orders for the hardware to the monitor, which owns the GPUs.

use anyhow::Result;
use muster_proto::v1::Membership;

use super::{
    machine::Machine,
    steps::{Blobs, Holds, Step},
};

pub const UPKEEP: Step =
    Step { name: "upkeep", changes_host: false, holds: Holds::Slurmd, apply, release };

fn apply(machine: &mut Machine, member: &Membership, _: &Blobs) -> Result<()> {
    let orders = member.upkeep.clone().unwrap_or_default();
    machine.upkeep.as_ref().map_or(Ok(()), |keeper| keeper.follow(&member.cluster_id, &orders))
}

/// The GPUs stay as they are, until another pool declares otherwise.
fn release(machine: &mut Machine) -> Result<()> {
    if let Some(keeper) = &machine.upkeep {
        keeper.release();
    }
    Ok(())
}
