//! ssh into jobs and their private /tmp, by default, under real systemd and cgroups.

use muster_lab::control::{assert_says, checked};

use crate::{cluster::Metal, patience::until};

/// From the head, with no key of the user's own and no known host.
const TO_WORKER: &str = "ssh -o BatchMode=yes worker";

pub fn ssh_to_a_worker_lands_in_the_users_job(metal: &Metal) {
    let worker = metal.address_of("worker");
    let as_root = |script: &str| checked(&mut metal.as_root(&worker, script));
    assert_eq!(metal.ssh("srun sh -c 'ulimit -l'"), "unlimited");
    until_refused(metal);
    let roots_cgroup = as_root("touch /tmp/hosts /dev/shm/hosts; cat /proc/self/cgroup");
    assert_says(roots_cgroup, "/user-0.slice/session-");

    assert_says(as_root("cat /etc/pam.d/sshd"), "pam_localuser");
    assert_says(as_root("pgrep --list-full --exact munged"), "--num-threads=10");

    let script = "touch /tmp/jobs /dev/shm/jobs; exec sleep 1000";
    let job = metal.ssh(&format!("sbatch --parsable --wrap '{script}'"));
    until("the job to write its files", || {
        !as_root("find /var/lib/muster-jobs -name jobs").is_empty()
    });
    let look = "find /tmp /dev/shm -name jobs -o -name hosts";
    let linger = "nohup sleep 2000 >/dev/null 2>&1 &";
    let session = format!("cat /proc/self/cgroup; ulimit -l; {look}; {linger}");
    let seen = metal.ssh(&format!("{TO_WORKER} '{session}'"));
    let (cgroup, rest) = seen.split_once('\n').unwrap();
    assert_says(cgroup, &format!("/job_{job}/step_extern/"));
    assert_eq!(rest, "unlimited\n/tmp/jobs\n/dev/shm/jobs");
    assert_eq!(as_root(look), "/tmp/hosts\n/dev/shm/hosts");

    metal.ssh(&format!("scancel {job}"));
    until_nothing_is_left(metal, &worker);
    assert_eq!(metal.ssh(&format!("srun {look}")), "");
    until_refused(metal);
}

pub fn a_crashed_step_leaves_nothing_of_its_job(metal: &Metal) {
    let worker = metal.address_of("worker");
    let as_root = |script: &str| checked(&mut metal.as_root(&worker, script));
    let shared_mib = || as_root("awk '/^Shmem:/ { print int($2 / 1024) }' /proc/meminfo");
    let shared_mib = || shared_mib().parse::<u32>().unwrap();
    let before = shared_mib();
    metal.ssh("salloc --no-shell --mem=400M");
    let fill = "head -c 200M /dev/zero >/dev/shm/jobs; touch /tmp/jobs";
    metal.ssh(&format!("{TO_WORKER} '{fill}; nohup sleep 2000 >/dev/null 2>&1 &'"));
    assert!(shared_mib() > before + 150);
    as_root("pkill -KILL --full '^slurmstepd: .*extern'; pgrep --uid muster");
    metal.ssh("scancel --me");
    until_nothing_is_left(metal, &worker);
    until("its /dev/shm to be given back", || shared_mib() < before + 50);
}

fn until_nothing_is_left(metal: &Metal, worker: &str) {
    let look = "find /var/lib/muster-jobs -name '[0-9]*'; pgrep --list-full --uid muster; true";
    until("the job's files, and what the session left running, to go", || {
        checked(&mut metal.as_root(worker, look)).is_empty()
    });
}

/// It has lost its host key and its PAM rules.
pub fn a_rebooted_worker_is_trusted_and_guarded(metal: &Metal) {
    until_refused(metal);
    assert_eq!(metal.ssh(&format!("salloc --quiet {TO_WORKER} hostname")), "worker");
}

/// The last job's steps end a moment after its srun.
fn until_refused(metal: &Metal) {
    until("the user to be refused", || {
        let said = metal.ssh(&format!("{TO_WORKER} true 2>&1; echo status $?"));
        eprintln!("{said}");
        said.contains("you have no active jobs on this node") && said.ends_with("status 255")
    });
}
