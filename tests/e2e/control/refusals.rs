//! What the control plane refuses, and that it then stores nothing.

use std::{fs, process::Command};

use muster_lab::{
    binaries,
    control::{Cli, ControlPlane, assert_says, refused, wait_for},
    machines::Machine,
};
use muster_proto::{
    packed_facts,
    tls::Identity,
    v1::*,
    v1::{agent_client::AgentClient, enrollment_client::EnrollmentClient},
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tonic::{Code, transport::Channel};

use crate::wire::{Dialler, Fleet, Refusable, csr, hello};

pub fn facts(name: &str) -> Facts {
    Machine::cascadelake_a100().facts(name)
}

#[track_caller]
fn assert_refused<T>(result: Refusable<T>, code: Code, part: &str) {
    let status = result.err().expect("it was let through");
    assert_eq!(status.code(), code, "{status}");
    assert_says(status.message(), part);
}

#[tokio::test]
async fn a_wrong_spent_expired_or_revoked_token_admits_nobody() {
    let control = ControlPlane::start();
    let mut dialler = Dialler::new(&control);
    let good = dialler.token.clone();
    let secret = good.split('_').nth(3).unwrap();
    dialler.token = good.replace(secret, &"0".repeat(secret.len()));
    assert_refused(dialler.enroll("n1", facts("n1")).await, Code::Unauthenticated, "not valid");

    dialler.token = control.muster("token create --ttl 1s");
    wait_for("the token to expire", || control.muster("token list").contains("expired"));
    assert_refused(dialler.enroll("n1", facts("n1")).await, Code::Unauthenticated, "expired");

    control.muster(&format!("token revoke {good}"));
    dialler.token = good;
    assert_refused(dialler.enroll("n1", facts("n1")).await, Code::Unauthenticated, "revoked");

    dialler.token = control.muster("key create other --admin");
    assert_refused(dialler.enroll("n1", facts("n1")).await, Code::Unauthenticated, "API key");
    assert_eq!(control.muster("node list -o json"), "[]");

    dialler.token = control.muster("token create --uses 1");
    let request = dialler.request(&KeyPair::generate().unwrap(), "n1", facts("n1"));
    dialler.ask(request.clone()).await.unwrap();
    dialler.ask(request).await.expect("a lost answer can be asked for again");
    assert_refused(dialler.enroll("n2", facts("n2")).await, Code::Unauthenticated, "spent");
    assert_eq!(control.column("node list", "name"), ["n1"]);
}

#[tokio::test]
async fn bad_requests_to_enrol_store_nothing_and_spend_no_token() {
    let control = ControlPlane::start();
    let dialler = Dialler::new(&control);
    let key = KeyPair::generate().unwrap();
    let good = dialler.request(&key, "n1", facts("n1"));
    let with_facts = |change: fn(&mut Facts)| {
        let mut request = good.clone();
        change(request.facts.as_mut().unwrap());
        request
    };
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let mut forged = good.csr.clone();
    *forged.last_mut().unwrap() ^= 1;

    for (request, part) in [
        (EnrollRequest { csr: csr(&key, &ca), ..good.clone() }, "asks to be a CA"),
        (EnrollRequest { csr: forged, ..good.clone() }, "not valid"),
        (
            EnrollRequest { name: "n1\nSlurmUser=evil".into(), ..good.clone() },
            "not a valid node name",
        ),
        (EnrollRequest { name: "n1=2".into(), ..good.clone() }, "not a valid node name"),
        (EnrollRequest { name: "DEFAULT".into(), ..good.clone() }, "not a valid node name"),
        (EnrollRequest { facts: None, ..good.clone() }, "facts are missing"),
        (with_facts(|it| it.memory.as_mut().unwrap().total_kib = u64::MAX), "above the limit"),
        (with_facts(|it| it.pci_gpus = vec![PciGpu::default(); 10_000]), "above the limit"),
    ] {
        assert_refused(dialler.ask(request).await, Code::InvalidArgument, part);
    }
    let oversized = with_facts(|it| it.kernel = "x".repeat(3 << 20));
    assert_refused(dialler.ask(oversized).await, Code::OutOfRange, "too large");
    assert_eq!(control.muster("node list -o json"), "[]");
    assert_eq!(control.column("token list", "used"), ["0"]);
}

#[tokio::test]
async fn a_session_needs_that_very_nodes_unrevoked_certificate() {
    let (control, other) = (ControlPlane::start(), ControlPlane::start());
    let dialler = Dialler::new(&control);
    let n1 = dialler.enroll("n1", facts("n1")).await.unwrap();
    dialler.enroll("n2", facts("n2")).await.unwrap();
    let foreign = Dialler::new(&other).enroll("n1", facts("n1")).await.unwrap();
    let open = async |identity, name| dialler.open(identity, hello(name, facts(name))).await;

    assert_refused(open(None, "n1").await, Code::Unauthenticated, "certificate");
    assert!(open(Some(&foreign), "n1").await.is_err());
    assert_refused(open(Some(&n1), "n2").await, Code::PermissionDenied, "cannot speak for");
    assert_eq!(control.column("node list", "connected"), ["false", "false"]);

    let mut stream = open(Some(&n1), "n1").await.unwrap();
    control.muster("node remove n1");
    let ended = loop {
        match stream.down.message().await {
            Ok(Some(_)) => {}
            other => break other,
        }
    };
    assert_refused(ended, Code::Unauthenticated, "revoked");
    assert_refused(open(Some(&n1), "n1").await, Code::Unauthenticated, "revoked");
    assert_eq!(control.column("node list", "name"), ["n2"]);
}

#[tokio::test]
async fn an_enrolment_opens_a_session_only_on_the_connection_that_its_request_was_made_for() {
    let control = ControlPlane::start();
    let dialler = Dialler::new(&control);
    let own = dialler.dial().await;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, hex::encode(own.channel_binding));
    let request = EnrollRequest {
        token: dialler.token.clone(),
        csr: csr(&KeyPair::generate().unwrap(), &params),
        name: "n1".into(),
        facts: None,
        packed_facts: Some(packed_facts::pack(&facts("n1"))),
        tpm: None,
    };
    let open = async |channel: &Channel| {
        EnrollmentClient::new(channel.clone()).enroll(request.clone()).await.unwrap();
        let hello = Hello { facts: None, ..hello("n1", Facts::default()) };
        let hello = AgentMessage { kind: Some(agent_message::Kind::Hello(hello)) };
        AgentClient::new(channel.clone()).session(tokio_stream::once(hello)).await.map(drop)
    };
    assert_refused(open(&dialler.dial().await.channel).await, Code::Unauthenticated, "certificate");
    open(&own.channel).await.unwrap();

    let mut client = AgentClient::new(own.channel);
    let whole = packed_facts::pack(&facts("n1"));
    let of_another = packed_facts::pack(&Machine::hgx_h100().facts("n1")).own;
    for (packed, why) in [
        (PackedFacts { build: vec![255; 9], ..whole.clone() }, "above the limit"),
        (PackedFacts { own: vec![1, 0, 0, 0, 16, 255], ..whole.clone() }, "refused"),
        (PackedFacts { own: of_another, ..whole }, "list other GPUs"),
    ] {
        let packed_facts = Some(packed);
        assert_refused(
            client.report_facts(FactsReport { packed_facts }).await,
            Code::InvalidArgument,
            why,
        );
    }
}

/// `/package.Service/Method` for every RPC in the .proto files.
fn every_rpc() -> Vec<String> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../proto/muster/v1");
    let (mut paths, mut service) = (Vec::new(), String::new());
    for file in fs::read_dir(folder).unwrap() {
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            match line.trim().split([' ', '(']).collect::<Vec<_>>()[..] {
                ["service", name, ..] => service = name.to_owned(),
                ["rpc", name, ..] => paths.push(format!("/muster.v1.{service}/{name}")),
                _ => {}
            }
        }
    }
    paths
}

async fn call_empty(channel: &Channel, path: &str, key: Option<&str>) -> Code {
    let mut request = tonic::Request::new(());
    if let Some(key) = key {
        request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
    }
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    client
        .unary(request, path.parse().unwrap(), codec)
        .await
        .map_or_else(|it| it.code(), |_| Code::Ok)
}

/// A new RPC is the admin's alone until it is added here.
const FOR_CLUSTER_KEYS: &str =
    "ListClusters GetCluster GetConfig GetHistory GetOutputs Exec CreateSignInLink ListMaintenance";
const FOR_MEMBERS: &str = "ListEvents ListProfiles GetProfile CreateCluster UpdateCluster RollBackCluster DeleteCluster \
    ListUsers AddUser UpdateUser RemoveUsers ImportUsers GetUsage ListGpus GetGpuHistory";
const FOR_VIEWERS: &str = "ListClusters GetCluster GetConfig GetHistory GetOutputs CreateSignInLink \
    ListMaintenance ListEvents ListProfiles GetProfile ListNodes GetNodes GetFacts ExplainNode \
    ListOutliers ListMachines ListDisks MapFleet SuggestSkus GetGitStatus ListImages GetBootStatus \
    ListNfsFolders ListUsers GetUsage ListTests GetNodeHistory ListGpus GetGpuHistory";
const FOR_OPERATORS: &str =
    "DrainNodes ResumeNodes GetLog GetBmcEvents GetSensors ReadStream WriteStream CloseStream";

#[tokio::test]
async fn every_rpc_has_its_roles() {
    let control = crate::with_examples();
    control.apply("{ kind: Project, name: physics }");
    control.muster("cluster create wice --profile slurm-prod-profile");
    let admin = control.muster("key create second --admin");
    let member = control.muster("key create member --project physics");
    let cluster = control.muster("cluster outputs wice api_key");
    let [viewer, operator] =
        ["viewer", "operator"].map(|it| control.muster(&format!("key create {it} --{it}")));
    let dialler = Dialler::new(&control);
    let identity: Identity = dialler.enroll("n1", facts("n1")).await.unwrap();
    let (plain, node) =
        (dialler.channel(None).await.unwrap(), dialler.channel(Some(&identity)).await.unwrap());

    let paths = every_rpc();
    assert!(paths.len() > 30, "{paths:?}");
    for path in paths.iter().filter(|path| !path.contains(".Enrollment/")) {
        assert_eq!(call_empty(&plain, path, None).await, Code::Unauthenticated, "{path}");
        assert_eq!(
            call_empty(&plain, path, Some(&dialler.token)).await,
            Code::Unauthenticated,
            "{path}"
        );
        if path.starts_with("/muster.v1.Agent/") {
            assert_eq!(call_empty(&plain, path, Some(&admin)).await, Code::Unauthenticated);
            continue;
        }
        assert_eq!(call_empty(&node, path, None).await, Code::PermissionDenied, "{path}");
        let lists =
            |methods: &str| methods.split(' ').any(|method| path.ends_with(&format!("/{method}")));
        let roles = [
            (&admin, true),
            (&member, lists(FOR_MEMBERS) || lists(FOR_CLUSTER_KEYS)),
            (&cluster, lists(FOR_CLUSTER_KEYS)),
            (&viewer, lists(FOR_VIEWERS)),
            (&operator, lists(FOR_VIEWERS) || lists(FOR_OPERATORS)),
        ];
        for (at, (key, may)) in roles.into_iter().enumerate() {
            let code = call_empty(&plain, path, Some(key)).await;
            assert!(
                ![Code::Unimplemented, Code::Unauthenticated].contains(&code),
                "{path}: {code:?}"
            );
            assert_eq!(code != Code::PermissionDenied, may, "{path}, role {at}");
        }
    }
}

#[test]
fn neither_agent_nor_cli_talks_to_a_server_that_is_not_theirs() {
    let (own, other) = (ControlPlane::start(), ControlPlane::start());
    let root = Machine::head().write(&own.dir().join("root"), "n1").unwrap();
    let mut agent = other.agent("n1", &root, &["--token", &own.muster("token create")]);
    assert_eq!(agent.exit_code(), Some(1));
    assert_says(agent.log(), "does not match the token");
    assert_eq!(other.muster("node list -o json"), "[]");

    let config = own.dir().join("misled.toml");
    fs::write(
        &config,
        fs::read_to_string(&own.config).unwrap().replace(&own.address, &other.address),
    )
    .unwrap();
    assert_says(Cli { config }.refusal("node list"), "does not match");
}

#[test]
fn a_nodes_text_adds_no_key_to_a_config() {
    let control = ControlPlane::start();
    let mut hostile = facts("n1");
    hostile.hostname = "n1\nPrologSlurmctld=/tmp/evil".into();
    for gpu in &mut hostile.nvml.as_mut().unwrap().gpus {
        gpu.name = "A100\nProlog=/tmp/evil Weight=7 \u{1b}[2J".into();
    }
    let fleet = Fleet::with_facts(&control, [("n1".to_owned(), hostile)]);
    control.apply("{ kind: Profile, name: p, head: { compute: true } }");
    control.muster("cluster create c --profile p");
    wait_for("n1's assignment", || fleet.membership("n1").is_some());

    let heard = fleet.heard.lock().unwrap();
    let blobs = heard.iter().flat_map(|(_, assignment)| &assignment.blobs);
    let text: String = blobs.map(|blob| String::from_utf8_lossy(&blob.content)).collect();
    assert_says(&text, "NodeName=n1 ");
    assert!(!text.contains("/tmp/evil") && !text.contains("Weight=7"), "{text}");
    assert!(!control.muster("node show n1").contains('\u{1b}'));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_node_outlives_kill_9() {
    let mut control = ControlPlane::start();
    let dialler = std::sync::Arc::new(Dialler::new(&control));
    let (acknowledge, mut acknowledged) = tokio::sync::mpsc::unbounded_channel();
    for number in 0..60 {
        let (dialler, acknowledge, name) =
            (dialler.clone(), acknowledge.clone(), format!("n{number}"));
        tokio::spawn(async move {
            let Ok(channel) = dialler.channel(None).await else { return };
            let request = dialler.request(&KeyPair::generate().unwrap(), &name, facts(&name));
            if enrollment_client::EnrollmentClient::new(channel).enroll(request).await.is_ok() {
                acknowledge.send(name).unwrap();
            }
        });
    }
    drop(acknowledge);
    let mut names = Vec::new();
    while let Some(name) = acknowledged.recv().await {
        names.push(name);
        if names.len() == 20 {
            control.kill();
        }
    }
    control.restart();
    let stored = control.column("node list", "name");
    assert!(
        names.len() >= 20 && names.iter().all(|name| stored.contains(name)),
        "{names:?} {stored:?}"
    );
}

#[test]
fn secrets_are_not_stored_in_the_clear_and_need_their_key_file() {
    let mut control = crate::with_examples();
    control.muster(
        "cluster create wice --profile slurm-prod-profile --set partner_api_key=hunter2hunter2",
    );
    let token = control.muster("token create");
    let [key, api_key] = ["private_key_pem", "api_key"]
        .map(|it| control.muster(&format!("cluster outputs wice {it}")));
    let listings = [
        "export",
        "events",
        "cluster show wice",
        "cluster outputs wice",
        "cluster history wice -o json",
    ];
    let mut everything =
        listings.map(|words| control.muster(words)).concat() + &control.server().log();
    control.kill();
    let state = control.dir().join("control");
    for file in ["muster.db", "muster.db-wal"] {
        everything += &String::from_utf8_lossy(&fs::read(state.join(file)).unwrap());
    }
    let secret_of = |credential: &str| credential.split('_').nth(3).unwrap().to_owned();
    for secret in [
        "hunter2hunter2",
        &secret_of(&token),
        &secret_of(&api_key),
        key.lines().nth(3).unwrap(),
        "PRIVATE KEY",
    ] {
        assert!(!everything.contains(secret), "{secret} can be read");
    }

    fs::remove_file(state.join("secret.key")).unwrap();
    let mut serve = Command::new(binaries::muster());
    assert_says(
        refused(serve.args(["serve", "--listen", "127.0.0.1:0", "--state-dir"]).arg(&state)),
        "secret.key",
    );
}
