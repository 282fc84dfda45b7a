use std::{thread::sleep, time::Duration};

use muster_lab::{
    control::assert_says,
    lab::{Host, Lab, Slurm, wait_for},
};

use super::{USER, expect, expect_setting, profile, start};
use crate::{LongJob, on_each_slurm};

fn submit(head: &Host, options: &str) -> String {
    head.run_as(USER, &format!("sbatch --parsable --output=/dev/null {options} --wrap true"))
}

fn state(head: &Host, job: &str) -> String {
    head.run(&format!("squeue --noheader --states=all --format='%T %r' --jobs={job}"))
}

on_each_slurm!(what_a_person_did_survives_new_configs_and_crashes);

fn what_a_person_did_survives_new_configs_and_crashes(slurm: Slurm) {
    let lab = start(slurm, "n[1-3]", "");
    let head = lab.host("head");
    head.run("scontrol create PartitionName=urgent Nodes=n1 PriorityTier=9 DefMemPerCPU=100");
    let job = LongJob::start(head, USER, "--partition=urgent");
    head.run("scontrol update PartitionName=gpu State=DOWN MaxTime=90");
    let queued = submit(head, "");
    let assert_kept = |nodes: &str| {
        let partitions =
            head.run("sinfo --noheader --summarize --sort=P --format='%R %a %l %p %N'");
        assert_eq!(partitions, format!("gpu down 1:30:00 1 {nodes}\nurgent up infinite 9 n1"));
        job.assert_runs(head);
        assert_says(state(head, &queued), "PENDING");
    };

    lab.muster("cluster update c --set nodes=3 --wait --timeout 2m");
    assert_kept("n[1-3]");
    assert_eq!(head.agent_log().contains("reconfiguring slurmctld"), slurm != Slurm::V22_05);

    // The agent gets no chance to see this before the change, and n2 none to answer Slurm.
    head.kill_agent();
    let asks_no_node = || head.try_run("sdiag | grep '^Agent count: *0$'").status.success();
    wait_for("slurmctld to be quiet", asks_no_node);
    let old_slurmd = lab.host("n2").pid_of("slurmd").unwrap();
    lab.host("n2").run(&format!("kill -STOP {old_slurmd}"));
    wait_for("slurmctld to have counted n2's last answer", asks_no_node);
    head.run("scontrol update NodeName=n2 State=DOWN Reason='bad DIMM'");
    lab.apply(&profile("slurm: { settings: { MaxJobCount: '99' } }"));
    lab.muster("cluster update c");
    head.start_agent();
    expect_setting(head, "MaxJobCount", "99");
    lab.host("n2").try_run(&format!("kill -CONT {old_slurmd}"));
    wait_for("n2's new slurmd", || {
        lab.host("n2").pid_of("slurmd").is_some_and(|pid| pid != old_slurmd)
    });
    wait_for("n2 to register", || head.run("scontrol show node n2").contains("State=IDLE"));
    expect(head, "n2", "drained bad DIMM");
    assert_kept("n[1-3]");

    head.run("scontrol update PartitionName=gpu Nodes=n[2-3]");
    wait_for("the head to note it", || {
        head.run("cat /etc/slurm/slurm.conf").contains(" Nodes=n[2-3] ")
    });
    let crashed = head.pid_of("slurmctld").unwrap();
    head.run(&format!("kill -KILL {crashed}"));
    assert_kept("n[2-3]");

    head.run("scontrol update PartitionName=gpu State=UP");
    wait_for("the queued job", || state(head, &queued).starts_with("COMPLETED"));
    job.finish(head);

    // Here the node is back in service before the agent has seen it DOWN.
    head.freeze_agent();
    head.run("scontrol update NodeName=n3 State=DOWN Reason=fan");
    lab.host("n3").run(&format!("kill {}", lab.host("n3").pid_of("slurmd").unwrap()));
    wait_for("its return", || head.slurm_log("slurmctld").contains("n3 returned to service"));
    head.thaw_agent();
    expect(head, "n3", "drained fan");
    lab.muster("node resume n3");
    expect(head, "n3", "idle");
}

on_each_slurm!(no_srun_fails_and_no_job_starts_early_for_a_restart);

fn no_srun_fails_and_no_job_starts_early_for_a_restart(slurm: Slurm) {
    let lab = start(slurm, "n[1-2]", "accounting: {}");
    let head = lab.host("head");
    let script = "until [ -e /shared/go ]; do sleep 0.2; done; touch /shared/gone; srun true";
    let options = "--parsable --no-requeue --output=/shared/step.out";
    let job = head.run_as(USER, &format!("sbatch {options} --wrap '{script}'"));
    wait_for("the job to start", || state(head, &job).starts_with("RUNNING"));
    the_restart_waits_for_slurmdbd(&lab);

    stop_agent_and_slurmctld(head);
    head.run("touch /shared/go");
    wait_for("the job's srun", || head.path("/shared/gone").exists());
    // Slurm's own default gives up after 10 s.
    sleep(Duration::from_secs(20));
    head.start_agent();
    wait_for("the job to end", || head.run("squeue --noheader").is_empty());
    assert_says(state(head, &job), "COMPLETED");

    the_first_account_starts_no_job(&lab, || {}, || {});
}

on_each_slurm!(a_first_account_that_finds_slurmctld_stopped_starts_no_job);

fn a_first_account_that_finds_slurmctld_stopped_starts_no_job(slurm: Slurm) {
    let lab = start(slurm, "n[1-2]", "accounting: {}");
    let head = lab.host("head");
    the_first_account_starts_no_job(&lab, || stop_agent_and_slurmctld(head), || head.start_agent());
}

fn stop_agent_and_slurmctld(head: &Host) {
    head.kill_agent();
    head.run(&format!("kill {}", head.pid_of("slurmctld").unwrap()));
    wait_for("slurmctld to end", || head.pid_of("slurmctld").is_none());
}

fn the_restart_waits_for_slurmdbd(lab: &Lab) {
    let head = lab.host("head");
    let (slurmdbd, slurmctld) = (head.pid_of("slurmdbd").unwrap(), head.pid_of("slurmctld"));
    head.run(&format!("kill -STOP {slurmdbd}"));
    // An srun that comes before its node has registered again waits for SlurmctldTimeout.
    let settings = "slurm: { settings: { MaxJobCount: '99', SlurmctldTimeout: '60' } }";
    lab.apply(&profile(&format!("accounting: {{}}\n{settings}")));
    lab.muster("cluster update c");
    wait_for("the hold", || head.agent_log().contains("until slurmdbd answers"));
    assert_eq!(head.pid_of("slurmctld"), slurmctld);
    expect_setting(head, "MaxJobCount", "100000");
    head.run(&format!("kill -CONT {slurmdbd}"));
    expect_setting(head, "MaxJobCount", "99");
    wait_for("n1's new config", || {
        lab.host("n1").run("cat /etc/slurm/slurm.conf").contains("Count=99")
    });
    lab.wait_for_state("c", "ready");
}

fn the_first_account_starts_no_job(lab: &Lab, before: impl Fn(), after: impl Fn()) {
    let head = lab.host("head");
    let cluster = "kind: Cluster\nname: c\nprofile: p\nusers: [{ name: ada, uid: 2901 }]\n";
    lab.apply(cluster);
    wait_for("ada's account", || head.try_run("id ada").status.success());
    lab.wait_for_state("c", "ready");
    let later =
        head.run_as("ada", "sbatch --parsable --output=/dev/null --begin=now+1hour --wrap true");
    let begin = || head.run(&format!("scontrol show job {later} | grep -o 'EligibleTime=[^ ]*'"));
    let asked = begin();
    head.run("sacctmgr -i add qos vip");
    let with_qos = "sbatch --parsable -D / -o /dev/null --qos=vip --begin=now+1hour --wrap true";
    let privileged = head.run_as("ada", with_qos);

    let accounts = "accounts: [{ name: chem, users: [ada] }]";
    before();
    lab.apply(&format!("{cluster}{accounts}\n"));
    after();
    expect_setting(head, "AccountingStorageEnforce", "associations");
    wait_for("ada's association", || {
        head.try_run("runuser -u ada -- srun -D / true").status.success()
    });
    assert_eq!(begin(), asked);
    assert_eq!(state(head, &later), "PENDING BeginTime");
    assert_eq!(state(head, &privileged), "PENDING BeginTime");
    head.run(&format!("scontrol update job={privileged} StartTime=now"));
    wait_for("the job with a QOS", || state(head, &privileged).starts_with("COMPLETED"));
}
