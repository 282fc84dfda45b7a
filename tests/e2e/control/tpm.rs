//! Machines that join by token and have a TPM, which is swtpm.

use std::fs;

use muster_agent::tpm::DEVICE;
use muster_lab::{
    control::{ControlPlane, Process, assert_says, checked, refused, wait_for},
    machines::{Machine, Root, Tpm, TpmMaker},
};
use muster_proto::{
    tls::Identity,
    v1::{
        AgentMessage, Status, TpmChallengeRequest, TpmProof, agent_message::Kind,
        enrollment_client::EnrollmentClient,
    },
};
use rcgen::{KeyPair, PublicKeyData};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{
    refusals::facts,
    wire::{Dialler, hello},
};

fn machine(control: &ControlPlane, name: &str) -> Root {
    Machine::head().write(&control.dir().join(format!("root-{name}")), name).unwrap()
}

fn chip(control: &ControlPlane, name: &str) -> Tpm {
    Tpm::new(control.dir().join(format!("tpm-{name}"))).unwrap()
}

fn join(control: &ControlPlane, state: &str, root: &Root) -> Process {
    control.agent(state, root, &["--token", &control.muster("token create")])
}

fn come_and_go(control: &ControlPlane, state: &str, root: &Root) {
    let agent = join(control, state, root);
    control.wait_for_connected(1);
    drop(agent);
    control.wait_for_connected(0);
}

fn refusal(mut agent: Process) -> String {
    assert_eq!(agent.exit_code(), Some(1), "{}", agent.log());
    agent.log()
}

fn identity(control: &ControlPlane, name: &str) -> Value {
    control.json(&format!("node show {name}"))["identity"].clone()
}

#[test]
fn a_pinned_node_is_taken_over_only_with_its_tpm_or_an_approval() {
    let mut control = ControlPlane::start();
    let (root, own, other) = (machine(&control, "n1"), chip(&control, "a"), chip(&control, "b"));
    let key = own.fingerprint().unwrap();
    let plugged = own.plug(root.path()).unwrap();
    come_and_go(&control, "first", &root);
    assert_eq!(identity(&control, "n1")["tpm_key"], key);
    assert_says(control.muster("node show n1"), "its TPM, whose first proof was a join token");
    drop(plugged);

    assert_says(refusal(join(&control, "bare", &root)), "came as n1 with no TPM");
    assert_eq!(control.wait_for_event("boot.impostor", "no TPM")["alert"], true);
    let plugged = other.plug(root.path()).unwrap();
    assert_says(refusal(join(&control, "other", &root)), "muster boot approve n1");
    assert_eq!(control.events("boot.impostor").len(), 1, "one event for a burst");
    drop(plugged);

    // Installed anew, in another chassis.
    let moved = machine(&control, "localhost");
    let plugged = own.plug(moved.path()).unwrap();
    let token = control.muster("token create");
    let renamed = control.agent("renamed", &moved, &["--token", &token, "--name", "n2"]);
    assert_says(refusal(renamed), "this machine is n1 by its TPM");
    come_and_go(&control, "moved", &moved);
    assert_eq!(control.column("node list", "name"), ["n1"]);
    drop(plugged);

    // A new board under the old disk, which the pin outlasts a crash to notice.
    control.kill();
    control.restart();
    let plugged = other.plug(moved.path()).unwrap();
    let agent = control.agent("moved", &moved, &[]);
    agent.wait_for_log("with another TPM");
    drop(agent);
    control.muster("boot approve n1");
    control.wait_for_event("boot.approved", "may show another TPM");
    control.kill();
    control.restart();
    assert_says(control.muster("node show n1"), "its next boot is approved until");
    let _agent = control.agent("moved", &moved, &[]);
    control.wait_for_connected(1);
    assert_ne!(identity(&control, "n1")["tpm_key"], key);
    control.wait_for_event("node.tpm_changed", "n1 now has the TPM");
    drop(plugged);
    let _former = own.plug(moved.path()).unwrap();
    refusal(join(&control, "former", &moved));
    control.wait_for_event("boot.impostor", &key);
}

#[test]
fn a_node_that_enrolled_without_its_tpm_is_pinned_by_a_restart_of_its_agent() {
    let control = ControlPlane::start();
    let (root, tpm) = (machine(&control, "n1"), chip(&control, "a"));
    come_and_go(&control, "n1", &root);
    assert_eq!(identity(&control, "n1")["proof"], "token");

    let plugged = tpm.plug(root.path()).unwrap();
    let agent = control.agent("n1", &root, &[]);
    control.wait_for_connected(1);
    assert_eq!(identity(&control, "n1")["proof"], "tpm");
    control.wait_for_event("node.tpm_changed", "its proof was the key that it had");
    assert!(control.events("node.reenrolled").is_empty());

    drop((agent, plugged));
    control.wait_for_connected(0);
    root.set(DEVICE, "");
    let _agent = control.agent("n1", &root, &[]);
    control.wait_for_connected(1);
    assert!(control.events("boot.impostor").is_empty(), "a broken TPM is no other machine");
}

#[test]
fn a_machine_whose_tpm_is_broken_joins_without_it_and_says_so() {
    let control = ControlPlane::start();
    let root = machine(&control, "n1");
    root.set(DEVICE, "");
    let agent = join(&control, "n1", &root);
    control.wait_for_connected(1);
    assert_says(agent.log(), "cannot use the TPM");
    assert_says(control.muster("node show n1"), "a join token; no TPM is pinned");
}

#[test]
fn a_declared_key_holds_from_the_first_enrolment_and_against_an_approval() {
    let control = ControlPlane::start();
    let (root, own, other) = (machine(&control, "n1"), chip(&control, "a"), chip(&control, "b"));
    let (mac, key) = (&Machine::head().facts("n1").nics[0].mac, own.fingerprint().unwrap());
    let sheet = control.dir().join("machines.csv");
    fs::write(&sheet, format!("name,mac,TPM key\nn1,{mac},{key}\nn2,52:54:00:00:00:02,{key}\n"))
        .unwrap();
    assert_says(refused(control.command("machine import").arg(&sheet)), "the TPM");
    fs::write(&sheet, format!("name,mac,TPM key\nn1,{mac},{}\n", key.to_uppercase())).unwrap();
    checked(control.command("machine import").arg(&sheet));

    let token = control.muster("token create");
    let respelled =
        control.agent("N1", &machine(&control, "x"), &["--token", &token, "--name", "N1"]);
    assert_says(refusal(respelled), "came as n1 with no TPM");
    control.muster("boot approve n1");
    control.wait_for_event("boot.approved", "must still show the declared");
    let plugged = other.plug(root.path()).unwrap();
    assert_says(refusal(join(&control, "other", &root)), "change its declared `tpm_key`");
    drop(plugged);
    let _plugged = own.plug(root.path()).unwrap();
    come_and_go(&control, "own", &root);
    assert_eq!(identity(&control, "n1")["summary"], "its TPM, as declared");

    fs::write(&sheet, format!("name,mac,TPM key\nn1,{mac},{}\n", other.fingerprint().unwrap()))
        .unwrap();
    let said = control.command("machine import --dry-run").arg(&sheet).output().unwrap().stderr;
    assert_says(String::from_utf8_lossy(&said), "warning: n1 showed another TPM");
}

/// Starts the agent of an enrolled node, and gives the key that is then pinned.
fn pin_after_restart(control: &ControlPlane, name: &str, root: &Root, tpm: Option<&Tpm>) -> Value {
    let _plugged = tpm.map(|tpm| tpm.plug(root.path()).unwrap());
    let agent = control.agent(name, root, &[]);
    control.wait_for_connected(1);
    drop(agent);
    control.wait_for_connected(0);
    identity(control, name)["tpm_key"].clone()
}

#[test]
fn a_board_moves_to_another_node_with_an_approval() {
    let control = ControlPlane::start();
    let (tpm, [n1, n2]) = (chip(&control, "a"), ["n1", "n2"].map(|name| machine(&control, name)));
    let key = tpm.fingerprint().unwrap();
    come_and_go(&control, "n1", &n1);
    come_and_go(&control, "n2", &n2);
    assert_eq!(pin_after_restart(&control, "n1", &n1, Some(&tpm)), key);
    control.muster("boot approve n2");
    assert_eq!(pin_after_restart(&control, "n2", &n2, Some(&tpm)), key);
    assert!(!control.muster("node show n2").contains("approved until"));
    assert!(pin_after_restart(&control, "n1", &n1, None).is_null());
    assert_eq!(identity(&control, "n1")["summary"], "a TPM that is now another node's");
}

#[test]
fn where_members_are_root_a_running_node_can_lose_its_pin_but_get_none() {
    let control = ControlPlane::start();
    let (root, own, other) = (machine(&control, "n1"), chip(&control, "a"), chip(&control, "b"));
    let plugged = own.plug(root.path()).unwrap();
    come_and_go(&control, "n1", &root);
    drop(plugged);

    // Such a cluster takes only a managed host that has listed its disks.
    let [key_pem, certificate_pem] = ["key.pem", "certificate.pem"]
        .map(|file| fs::read_to_string(control.dir().join("n1/identity").join(file)).unwrap());
    let own_key = Identity { certificate_pem, key_pem };
    let mut hello = hello("n1", Machine::head().facts("n1"));
    hello.host.as_mut().unwrap().managed = true;
    let runtime = Runtime::new().unwrap();
    let stream = runtime.block_on(Dialler::new(&control).open(Some(&own_key), hello)).unwrap();
    let status =
        Kind::Status(Status { has_listed_disks: true, can_erase: true, ..Status::default() });
    stream.up.send(AgentMessage { kind: Some(status) }).unwrap();
    control.apply("{ kind: Profile, name: p, head: { compute: true }, members_may: [sudo] }");
    control.muster("cluster create c --profile p");
    wait_for("it to be a member", || control.column("node list", "cluster") == ["c"]);
    drop((stream, runtime));
    control.wait_for_connected(0);

    control.muster("boot approve n1");
    for _ in 0..2 {
        assert!(pin_after_restart(&control, "n1", &root, Some(&other)).is_null());
    }
    assert_says(control.muster("node show n1"), "its next boot is approved until");
    assert_eq!(control.wait_for_event("node.tpm_changed", "now has no TPM")["alert"], true);
}

#[test]
fn with_makers_cas_a_new_node_waits_unless_one_has_certified_its_tpm() {
    let dir = tempfile::tempdir().unwrap();
    let [known, unknown] = ["a", "b"].map(|name| TpmMaker::new(dir.path().join(name)).unwrap());
    let chips = [known.make("good").unwrap(), unknown.make("bad").unwrap()];
    let control = ControlPlane::start_with(&["--tpm-ca", known.ca_file().to_str().unwrap()]);
    let roots = ["good", "bad", "bare"].map(|name| (name, machine(&control, name)));
    let plug = |(chip, (_, root)): (&Tpm, &(_, Root))| chip.plug(root.path()).unwrap();
    let _plugged = Vec::from_iter(chips.iter().zip(&roots).map(plug));
    let [_good, _bad, bare] = roots.each_ref().map(|(name, root)| join(&control, name, root));
    control.wait_for_connected(3);
    assert_eq!(control.column("node list --state pending", "name"), ["bad", "bare"]);
    assert_eq!(identity(&control, "good")["tpm_maker"], "swtpm-localca");
    control.wait_for_event("node.enrolled", "no TPM that a CA of --tpm-ca has certified");
    assert_says(control.muster("node show bad"), "no TPM that a CA of --tpm-ca has certified");
    control.muster("node approve bad");
    wait_for("its admission", || control.json("node show bad")["state"] == "free");

    drop(bare);
    control.wait_for_connected(2);
    let _homemade = chip(&control, "homemade").plug(roots[2].1.path()).unwrap();
    let _bare = control.agent("bare", &roots[2].1, &[]);
    control.wait_for_connected(3);
    assert!(identity(&control, "bare")["tpm_key"].is_null());

    let mut serve = control.command("serve --state-dir");
    serve.arg(dir.path().join("state")).arg("--tpm-ca").arg(dir.path().join("a/ca.conf"));
    assert_says(refused(&mut serve), "holds no certificate in PEM");
    let mut doctor = control.command("doctor --tpm-ca nowhere.pem --state-dir");
    let found = doctor.arg(dir.path().join("state")).output().unwrap().stdout;
    assert_says(String::from_utf8_lossy(&found), "cannot use --tpm-ca nowhere.pem");
}

#[tokio::test]
async fn an_answer_serves_only_its_own_key_and_connection() {
    let control = ControlPlane::start();
    let root = control.dir().join("root");
    let _plugged = chip(&control, "a").plug(&root).unwrap();
    let mut tpm = muster_agent::tpm::Tpm::open(&root.join(DEVICE)).unwrap();
    let dialler = Dialler::new(&control);
    let [own, other] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let digest = |key: &KeyPair| muster_proto::digest(&key.subject_public_key_info());

    let mut client = EnrollmentClient::new(dialler.channel(None).await.unwrap());
    let request = TpmChallengeRequest { modulus: tpm.modulus.clone(), node_key: digest(&own) };
    let short = TpmChallengeRequest { modulus: vec![255; 64], ..request.clone() };
    assert_says(client.challenge_tpm(short).await.unwrap_err().message(), "not RSA-2048");
    let challenge = client.challenge_tpm(request).await.unwrap().into_inner();
    let passed_on = tpm.answer(&digest(&other), &challenge).unwrap_err();
    assert_says(passed_on.to_string(), "INTEGRITY");

    let answer = tpm.answer(&digest(&own), &challenge).unwrap();
    let proof = TpmProof { modulus: tpm.modulus.clone(), certificate: Vec::new(), answer };
    let enrolment = |key| muster_proto::v1::EnrollRequest {
        tpm: Some(proof.clone()),
        ..dialler.request(key, "n1", facts("n1"))
    };
    let mut elsewhere = EnrollmentClient::new(dialler.channel(None).await.unwrap());
    for refusal in [client.enroll(enrolment(&other)).await, elsewhere.enroll(enrolment(&own)).await]
    {
        assert_says(refusal.unwrap_err().message(), "not for this enrolment");
    }
    client.enroll(enrolment(&own)).await.unwrap();
    assert_eq!(identity(&control, "n1")["proof"], "tpm");
}
