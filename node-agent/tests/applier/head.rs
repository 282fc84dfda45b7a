//! The head's guard, its reports of the queue, and checks on a canary.

use muster_proto::v1::CheckResult;

use super::*;

const NO_NODE: &str = "NodeName=none NodeAddr=127.0.0.1 State=FUTURE\nPartitionName=p\n";

fn watching() -> HeadOrders {
    HeadOrders { watch_closely: true, ..HeadOrders::default() }
}

impl Node {
    async fn run(&self, words: &str) {
        let result = self.exec(&Vec::from_iter(words.split('\t')), 60).await;
        assert_eq!(result.exit_code, 0, "{words}: {}", String::from_utf8_lossy(&result.stderr));
    }

    async fn assert_blocks(&mut self, conf: &str, words: &str) {
        let blocked = self.assign(conf, watching()).await.config_blocked;
        assert!(blocked.contains(words), "{blocked:?} lacks {words:?}");
    }

    async fn check_on_canary(&mut self, conf: &str, words: &str) -> CheckResult {
        let checks = vec![Check { argv: words.split('\t').map(String::from).collect() }];
        let check_round = self.generation + 1;
        self.assign(conf, HeadOrders { checks, check_round, canary: "n1".into(), ..watching() })
            .await;
        let is_done =
            |report: &SlurmReport| report.checks.iter().any(|done| done.round == check_round);
        self.report(is_done).await.checks.unwrap()
    }
}

#[tokio::test]
async fn the_head_refuses_a_config_that_takes_what_a_job_or_a_person_needs() {
    let mut node = Node::start("state");
    let full = NODE.replace("CPUs=1", "CPUs=1 Features=blue") + "PartitionName=q Nodes=n1\n";
    node.assign(&full, watching()).await;
    node.in_slurm(|states| states.up).await;
    node.run("sbatch\t--output=/dev/null\t--wrap=sleep 600").await;
    node.report(|report| report.jobs.len() == 1).await;
    for _ in 0..5 {
        node.run("sbatch\t--hold\t-wn1\t-pq\t--constraint=blue|blue\t--wrap=true").await;
    }
    let report = node.report(|report| report.pending_jobs.get("q") == Some(&5)).await;
    let queued: Vec<_> =
        report.queued.iter().map(|job| (&*job.named, job.asks_for.join(" "))).collect();
    assert_eq!(queued, vec![("n1", "blue".to_owned()); 3]);

    let pids = node.pids();
    node.assert_blocks(NO_NODE, "drops n1, needed by job ").await;
    node.assert_blocks(&full.replace("CPUs=1", "CPUs=2"), "GRES of n1, needed by job 1 ").await;
    node.assert_blocks(&full.replace("Name=q", "Name=r"), "partition q, needed by job ").await;
    node.assert_blocks(&full.replace("blue", "red"), "GRES type blue, needed by job ").await;
    assert_eq!(node.pids(), pids);

    node.assign(&full, watching()).await;
    node.run("scancel\t--me").await;
    node.report(|report| report.jobs.is_empty() && report.queued.is_empty()).await;
    node.run("scontrol\tcreate\tReservationName=r\tNodes=n1\tUsers=root\tStart=now\tDuration=9\tFlags=MAINT").await;
    let reserved =
        node.report(|report| report.reservations.len() == 1).await.reservations.remove(0);
    assert_eq!((&*reserved.name, &*reserved.nodes, reserved.maintenance), ("r", "n1", true));
    node.assert_blocks(NO_NODE, "drops n1, needed by the reservation r").await;

    node.run("scontrol\tupdate\tNodeName=n1\tState=DRAIN\tReason=new DIMM").await;
    node.run("scontrol\tdelete\tReservationName=r").await;
    node.assert_blocks(NO_NODE, "a person took out of service: \"new DIMM\"").await;
    let drains =
        vec![Drain { nodes: "n1".into(), reason: "muster: new DIMM".into(), lasting: true }];
    let status = node.assign(NO_NODE, HeadOrders { drains, ..watching() }).await;
    assert_eq!((status.config_blocked, status.waiting_for), (String::new(), vec![]));
    node.report(|report| report.error.is_empty() && report.nodes.is_empty()).await;

    // With no orders it still reports.
    node.link.desired.send_replace(None);
    node.restart_agent().await;
    node.generation = 0;
    assert_eq!(node.report(|_| true).await.error, "");
}

#[tokio::test]
async fn a_check_on_the_canary_waits_for_no_job_and_fails_with_its_prolog() {
    let mut node = Node::start("state");
    node.assign(NODE, watching()).await;
    node.in_slurm(|states| states.up).await;
    let passed = node.check_on_canary(NODE, "srun\techo\tran").await;
    assert_eq!((&*passed.output, &*passed.error), ("$ srun echo ran\nran\n", ""));
    let refused = node.check_on_canary(NODE, "srun\t--constraint=odd\ttrue").await;
    assert!(refused.error.contains("Invalid feature"), "{refused:?}");
    let failed = node.check_on_canary(NODE, "sbatch\t--output=/dev/null\t--wrap=exit 3").await;
    assert!(failed.error.contains("exited with 3"), "{failed:?}");

    node.run("sbatch\t--output=/dev/null\t--wrap=sleep 600").await;
    node.report(|report| report.jobs.len() == 1).await;
    let skipped = node.check_on_canary(NODE, "srun\ttrue").await;
    assert!(skipped.error.is_empty() && skipped.output.contains("skipped"), "{skipped:?}");
    node.run("scancel\t--me").await;
    node.report(|report| report.jobs.is_empty()).await;

    let bad = format!("Prolog=/bin/false\n{NODE}");
    node.assign(&bad, watching()).await;
    node.in_slurm(|states| states.up).await;
    let failed = node.check_on_canary(&bad, "srun\ttrue").await;
    assert!(failed.error.contains("exited with"), "{failed:?}");
    assert_eq!(node.in_slurm(|states| states.drain).await.reason, "Prolog error");
    node.restart_agent().await;
    let is_over = |report: &SlurmReport| {
        report.checks.is_some() && report.jobs.is_empty() && report.pending_jobs.is_empty()
    };
    assert_eq!(node.report(is_over).await.checks, Some(failed));

    let drains =
        vec![Drain { nodes: "n1".into(), reason: "muster: bad config".into(), lasting: false }];
    node.assign(&bad, HeadOrders { drains, canary: "n1".into(), ..watching() }).await;
    assert_eq!(node.in_slurm(|_| true).await.reason, "muster: bad config");
    node.assign(NODE, watching()).await;
    node.in_slurm(|states| !states.drain).await;
}
