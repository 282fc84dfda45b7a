//! munged's threads, and the limits that jobs inherit from slurmd. A daemon gets them at its next
//! start: none is restarted for them.

use std::path::Path;

use anyhow::Result;
use muster_proto::v1::Membership;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, rlim_t, setrlimit};

use super::{config::HEADER, daemons::systemctl, machine::Machine};
use crate::distro;

/// What Slurm advises for many short jobs. munged's own default is 2.
pub const MUNGE_THREADS: &str = "--num-threads=10";
/// As in Slurm's own unit.
const OPEN_FILES: rlim_t = 131_072;

/// For daemons that are systemd's units. A site's drop-in with a later name wins.
pub fn write_drop_ins(machine: &mut Machine, member: &Membership) -> Result<()> {
    let units = distro::current().units;
    let threads = format!(
        "# Every Slurm message passes munged.\nEnvironment=OPTIONS={MUNGE_THREADS}\n{}",
        units.munged_settings
    );
    let mut is_changed = write_drop_in(machine, units.munged, &threads)?;
    if member.compute {
        // systemd's hard limit of open files is high already, and slurmd raises its own to that.
        let memory =
            "# Jobs inherit it, and RDMA locks the memory that it uses.\nLimitMEMLOCK=infinity";
        is_changed |= write_drop_in(machine, units.slurmd, memory)?;
    }
    if is_changed {
        systemctl(&["daemon-reload"])?;
    }
    Ok(())
}

fn write_drop_in(machine: &mut Machine, unit: &str, settings: &str) -> Result<bool> {
    let path = format!("/etc/systemd/system/{unit}.d/10-muster.conf");
    let text = format!("{HEADER}[Service]\n{settings}\n");
    machine.write(Path::new(&path), text.as_bytes(), 0o644, None)
}

/// For a slurmd that is the agent's child, and so has the agent's limits.
pub fn raise_own() -> Result<()> {
    raise(Resource::RLIMIT_NOFILE, OPEN_FILES)?;
    let lockable = raise(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY)?;
    if lockable != RLIM_INFINITY && Path::new("/dev/infiniband").exists() {
        tracing::warn!(
            "jobs can lock only {} KiB, which is too little for RDMA: start the agent with \
             `ulimit -l unlimited`",
            lockable / 1024
        );
    }
    Ok(())
}

/// Returns the limit that was reached. Only a privileged process may pass its hard limit.
fn raise(resource: Resource, wanted: rlim_t) -> Result<rlim_t> {
    let (_, hard) = getrlimit(resource)?;
    if wanted > hard && setrlimit(resource, wanted, wanted).is_ok() {
        return Ok(wanted);
    }
    setrlimit(resource, hard, hard)?;
    Ok(hard)
}
