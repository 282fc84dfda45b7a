//! `muster node test` and `health.tests`.

use std::process::Stdio;

use muster_lab::{
    control::{assert_says, exits_with},
    lab::{Slurm, wait_for},
};

use crate::{Job, create, expect, machines};

#[test]
fn a_slow_node_is_found_on_arrival_and_tests_give_way_to_jobs() {
    let lab = machines(Slurm::V24_11, "gpu[1-5]");
    lab.host("gpu5").make_slow(true);
    create(&lab, 5, "tests: [nccl], reset: false");
    expect(&lab, "gpu5", "drained muster: it needs service");
    assert_says(lab.muster("node show gpu5"), "nodes of its kind have about 360");
    lab.wait_for_state("c", "degraded");

    let pairs = lab.muster("node test gpu[1-4] -t nccl_pair,ib_write_bw");
    assert_eq!(lab.column("node test gpu[1-4] --last", "verdict"), ["passed"; 12], "{pairs}");
    let missing = exits_with(1, &mut lab.command("node test gpu1 -t /opt/none"));
    assert_says(missing + &lab.muster("node test gpu1 --last"), "not run");
    assert_says(lab.refusal("node test head"), "never idle");
    assert_says(lab.refusal("node test gpu1 -t dgcm"), "is no test");

    // With the others drained, nothing tells which of a slow pair it is.
    lab.muster("node drain gpu[3-4] --reason cabling");
    lab.host("gpu2").make_slow(true);
    assert_says(
        exits_with(1, &mut lab.command("node test gpu1 -t ib_write_bw")),
        "a third idle node",
    );
    assert_says(lab.muster("node test gpu1 --last"), "inconclusive");
    lab.host("gpu2").make_slow(false);

    let host = lab.host("gpu1");
    host.hold_tests(true);
    lab.muster("node test gpu1 -t dcgm --no-wait");
    wait_for("the test", || host.runs_a_gpu_tool());
    let job = Job::start(&lab, "-w gpu1 --gres gpu:4");
    wait_for("the test to give way", || !host.runs_a_gpu_tool());
    host.hold_tests(false);
    assert!(!lab.muster("node test gpu1 --last").contains("dcgm"));
    job.finish(&lab, "gpu1 0");
    wait_for("the test to run again", || lab.muster("node test gpu1 --last").contains("dcgm"));

    let host = lab.host("gpu2");
    host.hold_tests(true);
    let asked = lab.command("node test gpu2 -t dcgm").stderr(Stdio::piped()).spawn().unwrap();
    wait_for("the test", || host.runs_a_gpu_tool());
    host.cut_power();
    host.hold_tests(false);
    host.root().reboot();
    host.start_agent();
    let told = asked.wait_with_output().unwrap();
    assert_eq!(told.status.code(), Some(1));
    assert_says(String::from_utf8_lossy(&told.stderr), "gpu2 failed a test");
}
