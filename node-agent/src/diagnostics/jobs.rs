//! Sees jobs on this node without asking Slurm.

use std::{os::unix::net::UnixStream, path::Path, time::Duration};

use crate::spool;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// Slurm gives the ids from here on to steps that have no job, such as that of a pair's test.
pub const FIRST_ID_WITHOUT_JOB: u32 = 0xffff_0000;

pub fn any(slurm_state: &Path) -> bool {
    let steps = spool::steps(&slurm_state.join("slurmd")).unwrap_or_default();
    let mut of_jobs = steps.iter().filter(|step| step.job < FIRST_ID_WITHOUT_JOB);
    of_jobs.any(|step| UnixStream::connect(&step.socket).is_ok())
}

pub async fn arrival(slurm_state: &Path) {
    while !any(slurm_state) {
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::net::UnixListener};

    use super::*;

    #[test]
    fn only_a_live_step_of_a_job_counts() {
        let state = tempfile::tempdir().unwrap();
        let spool = state.path().join("slurmd");
        assert!(!any(state.path()));
        fs::create_dir(&spool).unwrap();
        fs::write(spool.join("hwloc_topo_7.0.xml"), "").unwrap();
        let _others = ["gpu_1_4294908925.945863561", "stepd.slurm.pmix.-18807.15"]
            .map(|name| UnixListener::bind(spool.join(name)).unwrap());
        // A socket of another kind refuses the connection, as that of a dead step does.
        let _dead = std::os::unix::net::UnixDatagram::bind(spool.join("gpu_1_6.0")).unwrap();
        assert!(!any(state.path()));
        let _batch = UnixListener::bind(spool.join("gpu_1_7.4294967291")).unwrap();
        assert!(any(state.path()));
    }
}
