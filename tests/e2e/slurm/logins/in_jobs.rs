//! ssh into jobs, and their private /tmp. The lab has no cgroups, so the profile has to ask for
//! both, and only the boot tests see a session in its job's cgroup.

use std::process::Command;

use muster_lab::{
    binaries,
    control::{assert_says, exits_with},
    lab::{self, Host, Lab, Slurm, checked, wait_for},
    machines::Machine,
};

use super::files;
use crate::{LongJob, nodes_in, on_each_slurm};

const BOTH_ON: &str = "jobs: { adopt_ssh: true, private_tmp: true }";
const NO_JOB: &str = "you have no active jobs on this node";
const JOB_FOLDERS: &str = "find /var/lib/muster-jobs -name '[0-9]*'";
const PAM: &str = "/etc/pam.d/sshd";

/// The head `vm` takes logins and computes. `n1` had the account `site` before it joined, and
/// `remote` from a directory.
struct Cluster {
    lab: Lab,
    /// It lets in every account, root too.
    key: String,
    /// The files of `n1` before it joined.
    clean: String,
}

on_each_slurm!(users_reach_a_worker_only_inside_their_job);
fn users_reach_a_worker_only_inside_their_job(slurm: Slurm) {
    let cluster = Cluster::start(slurm);
    turning_both_on_waits_for_the_running_job(&cluster);
    only_a_jobs_owner_gets_in_and_shares_its_tmp(&cluster);
    only_an_ended_jobs_tmp_goes_after_its_step_has_crashed(&cluster);
    launchers_work(&cluster);
    nothing_broken_shuts_the_site_out(&cluster);
    the_rule_goes_and_comes_under_a_job(&cluster);
    a_forced_release_takes_all_back(&cluster);
}

fn turning_both_on_waits_for_the_running_job(cluster: &Cluster) {
    let head = cluster.lab.host("vm");
    let job = LongJob::start(head, "ada", "--mem=10 -w n1");
    cluster.change(2, BOTH_ON);
    wait_for("the busy node to drain", || nodes_in(head, "draining") == "n1");
    assert_eq!(head.run_as("ada", &format!("srun --overlap --jobid={} hostname", job.id)), "n1");
    job.finish(head);
    cluster.wait_for_rule(true);
}

fn only_a_jobs_owner_gets_in_and_shares_its_tmp(cluster: &Cluster) {
    let [head, worker] = ["vm", "n1"].map(|name| cluster.lab.host(name));
    assert_says(cluster.refusal("ada"), NO_JOB);
    for _ in 0..8 {
        assert_says(head.run_as("bob", "ssh -o BatchMode=yes n1 true 2>&1 || true"), NO_JOB);
    }
    assert_eq!(checked(cluster.ssh("ada", "vm").arg("hostname")), "vm");

    worker.run("touch /tmp/hosts /dev/shm/hosts");
    let job = LongJob::start(head, "ada", "--mem=10 -w n1");
    let step = format!("srun --overlap --jobid={} touch /tmp/adas /dev/shm/adas", job.id);
    head.run_as("ada", &step);
    let look = "find /tmp /dev/shm -maxdepth 1 -name adas -o -name hosts";
    let seen = checked(cluster.ssh("ada", "n1").arg(format!("echo $SLURM_JOB_ID; {look}")));
    assert_eq!(seen, format!("{}\n/tmp/adas\n/dev/shm/adas", job.id));
    assert_eq!(worker.run(look), "/tmp/hosts\n/dev/shm/hosts");
    assert_eq!(head.run_as("ada", &format!("srun --mem=10 -w n1 {look}")), "");
    assert_says(cluster.refusal("bob"), NO_JOB);
    assert!(!worker.try_run("runuser -u bob cat /etc/ssh/muster-identities/ada").status.success());

    job.finish(head);
    wait_for("the job's files to go", || worker.run(JOB_FOLDERS).is_empty());
    wait_for("ada to be refused again", || !cluster.lets_in("ada"));
}

fn only_an_ended_jobs_tmp_goes_after_its_step_has_crashed(cluster: &Cluster) {
    let [head, worker] = ["vm", "n1"].map(|name| cluster.lab.host(name));
    let [ended, goes_on] = ["ended", "goes-on"].map(|name| {
        head.run_as("ada", &format!("salloc --no-shell --job-name={name} --mem=10 -w n1"));
        let job = head.run(&format!("squeue --noheader --name={name} --format=%A"));
        head.run_as("ada", &format!("srun --jobid={job} touch /tmp/{name}"));
        job
    });
    let site_folder = "/var/lib/muster-jobs/2025";
    worker.run(&format!("mkdir {site_folder}"));
    worker.run(&format!("pkill -KILL --full '^slurmstepd: .({ended}|{goes_on}).extern'"));
    head.run(&format!("scancel {ended}"));
    let find = |name: &str| worker.run(&format!("find /var/lib/muster-jobs -name {name}; true"));
    wait_for("the ended job's folder to go", || find(&ended).is_empty());
    assert_says(worker.agent_log(), &format!("job {ended} has ended"));
    let slurmctld = head.pid_of("slurmctld").unwrap();
    head.run(&format!("kill -STOP {slurmctld}"));
    wait_for("a question with no answer", || worker.agent_log().contains("has left: squeue"));
    head.run(&format!("kill -CONT {slurmctld}"));
    assert_ne!(find("goes-on"), "");
    head.run(&format!("scancel {goes_on}"));
    wait_for("the other's folder to go", || find(&goes_on).is_empty());
    worker.run(&format!("rmdir {site_folder}"));
}

/// No user has made a key or seen a host's.
fn launchers_work(cluster: &Cluster) {
    let head = cluster.lab.host("vm");
    let ssh = "ssh -o BatchMode=yes";
    let hops = format!("{ssh} n1 {ssh} {} {ssh} vm hostname", cluster.lab.host("n2").address);
    assert_eq!(head.run_as("bob", &format!("salloc -Q -N2 --mem=10 {hops}")), "vm");

    let copy = format!("{}-of-bob", cluster.key);
    std::fs::write(&copy, head.run("cat /etc/ssh/muster-identities/bob") + "\n").unwrap();
    checked(Command::new("chmod").args(["600", &copy]));
    let options = format!("-v -o BatchMode=yes -i {copy}");
    let from_outside = crate::ssh("bob", &head.address.to_string(), &options).arg("true").output();
    assert_says(String::from_utf8_lossy(&from_outside.unwrap().stderr), "Permission denied");

    let program = binaries::muster().with_file_name("mpi-sum");
    let srun = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self srun -N2 --mem=500 --mpi=pmix";
    let sums = head.run_as("bob", &format!("{srun} {}", program.display()));
    assert_says(sums, "rank 1 on n2 has the sum 3");
}

fn nothing_broken_shuts_the_site_out(cluster: &Cluster) {
    let worker = cluster.lab.host("n1");
    let the_site_gets_in = || cluster.lets_in("root") && cluster.lets_in("site");
    assert!(the_site_gets_in());
    assert!(!cluster.lets_in("remote"), "the node ran no sshd for a directory's users before");
    // It would mend them.
    worker.kill_agent();
    let users = "/etc/security/muster-job-users";
    let module = worker.run("find /lib/ -name pam_slurm_adopt.so");
    let look_up = worker.run("find /lib/ -name pam_listfile.so");
    for (path, harm, users_stay_out) in [
        (&*module, "rm", true),
        ("/etc/slurm/slurm.conf", "truncate --size=100", true),
        ("/etc/pam.d/common-session-noninteractive", "rm", true),
        ("/etc/security/muster-job-limits.conf", "rm", true),
        (users, "truncate --size=2", false),
        (users, "chmod 666", false),
        (users, "rm", false),
        (&*look_up, "rm", false),
    ] {
        worker.run(&format!("cp -p {path} /run/whole; {harm} {path}"));
        assert!(the_site_gets_in(), "after {harm} {path}");
        assert!(!(users_stay_out && cluster.lets_in("ada")), "after {harm} {path}");
        worker.run(&format!("cp -p /run/whole {path}"));
    }
    worker.run(&format!("kill -KILL {}", worker.pid_of("slurmd").unwrap()));
    assert!(the_site_gets_in());
    assert_says(cluster.refusal("ada"), NO_JOB);

    let shows = |words: &str| cluster.lab.muster("node show n1").contains(words);
    worker.run(&format!("mv {module} /run/whole"));
    worker.start_agent();
    wait_for("the missing package to be named", || shows("apt install libpam-slurm-adopt"));
    let without_pam = "/etc/ssh/sshd_config.d/10-site.conf";
    worker.run(&format!("echo UsePAM no >{without_pam}; mv /run/whole {module}"));
    worker.restart_agent();
    wait_for("an sshd without PAM to be named", || shows("UsePAM yes"));
    worker.run(&format!("test ! -e /etc/ssh/muster-keys/ada; rm {without_pam}"));
    cluster.wait_for_rule(true);
}

fn the_rule_goes_and_comes_under_a_job(cluster: &Cluster) {
    let head = cluster.lab.host("vm");
    let job = LongJob::start(head, "ada", "--mem=10 -w n1");
    cluster.change(3, "jobs: { adopt_ssh: false, private_tmp: true }");
    cluster.wait_for_rule(false);
    let own = "BasePath=/var/lib/muster-jobs";
    let file = format!("files: [{{ path: job_container.conf, content: '{own}' }}]");
    cluster.change(4, &format!("{BOTH_ON}, {file}"));
    cluster.wait_for_rule(true);
    assert_eq!(cluster.lab.host("n1").run("cat /etc/slurm/job_container.conf"), own);
    assert_eq!(checked(cluster.ssh("ada", "n1").arg("echo $SLURM_JOB_ID")), job.id);
    job.finish(head);
}

fn a_forced_release_takes_all_back(cluster: &Cluster) {
    let lab = &cluster.lab;
    let worker = lab.host("n1");
    LongJob::start(lab.host("vm"), "ada", "--mem=10 -w n1");
    checked(cluster.ssh("ada", "n1").arg("touch /tmp/adas"));
    assert_ne!(worker.run(JOB_FOLDERS), "");
    worker.run("mkdir -p /var/lib/muster-jobs/2026/results");
    worker.run(&format!("echo '# The site edits this.' >>{PAM}"));
    lab.muster("cluster delete c --yes --force --wait --timeout 2m");
    wait_for("the machines to be free", || {
        lab.column("node list", "state").iter().all(|state| state == "free")
    });
    worker.run(&format!("grep -q 'site edits' {PAM}; sed -i '/site edits/d' {PAM}"));
    worker.run("cd /var/lib/muster-jobs; rmdir -p 2026/results");
    assert_eq!(files(worker), cluster.clean);
    assert_eq!(worker.run(JOB_FOLDERS), "");
}

impl Cluster {
    fn start(slurm: Slurm) -> Self {
        let mut lab = Lab::start(slurm);
        lab.add("vm", &Machine::head());
        lab.add_all("n[1-2]", &Machine::cpu_node());
        lab.wait_for_nodes();
        let key = lab.dir().join("key").display().to_string();
        checked(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &key]));
        let public = checked(Command::new("ssh-keygen").args(["-y", "-f", &key]));
        let worker = lab.host("n1");
        worker.run("useradd --create-home --uid 3500 --password '*' site");
        worker.run(
            "mkdir -p /var/lib/extrausers; install -d -o 3600 /home/remote
             echo 'remote:*:3600:100::/home/remote:/bin/sh' >/var/lib/extrausers/passwd
             sed -i 's/^passwd:.*/& extrausers/' /etc/nsswitch.conf",
        );
        for user in ["root", "site", "remote"] {
            let script = format!("mkdir -p .ssh; echo '{public}' >.ssh/authorized_keys");
            worker.run_as(user, &script);
        }
        // This test is refused often.
        worker.run(
            "exempt='PerSourcePenaltyExemptList 10.77.0.1'
             if grep -qa PerSourcePenalties /usr/sbin/sshd; then echo $exempt >>/etc/ssh/sshd_config; fi",
        );
        let clean = files(worker);

        let users = [("ada", 3001), ("bob", 3002), ("site", 3500)]
            .map(|(name, uid)| format!("{{ name: {name}, uid: {uid}, ssh_keys: ['{public}'] }}"));
        lab.apply(&format!("{}---\n{}", lab::SKUS, profile("jobs: {}")));
        lab.apply(&format!(
            "{{ kind: Cluster, name: c, profile: p, users: [{}] }}",
            users.join(", ")
        ));
        lab.wait_for_state("c", "ready");
        Self { lab, key, clean }
    }

    fn change(&self, version: u32, keys: &str) {
        self.lab.apply(&profile(keys));
        self.lab.muster(&format!("cluster update c --profile-version {version}"));
    }

    fn wait_for_rule(&self, is_wanted: bool) {
        let is_done = |host: &Host| {
            let has_rule = host.run(&format!("cat {PAM}")).contains("pam_slurm_adopt");
            has_rule == is_wanted && host.pid_of("sshd").is_some() == is_wanted
        };
        wait_for("the workers' ssh to change", || {
            ["n1", "n2"].iter().all(|name| is_done(self.lab.host(name)))
        });
        self.lab.wait_for_state("c", "ready");
    }

    fn ssh(&self, user: &str, host: &str) -> Command {
        let address = self.lab.host(host).address.to_string();
        // At its usual level of logging, it would hide why it was refused.
        crate::ssh(user, &address, &format!("-v -o BatchMode=yes -i {}", self.key))
    }

    fn lets_in(&self, user: &str) -> bool {
        self.ssh(user, "n1").arg("true").output().unwrap().status.success()
    }

    #[track_caller]
    fn refusal(&self, user: &str) -> String {
        exits_with(255, self.ssh(user, "n1").arg("true"))
    }
}

fn profile(keys: &str) -> String {
    format!(
        "{{ kind: Profile, name: p, head: {{ sku: small, compute: true }}, \
         pools: {{ cpu: {{ sku: cpu, count: 2 }} }}, {keys} }}"
    )
}
