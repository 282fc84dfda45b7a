//! Records that cannot be read, whether they are in the store or on their way to it.

use std::{collections::BTreeMap, sync::Arc};

use clap::Parser;
use muster_lab::{
    control::{Cli, assert_says, checked, wait_for},
    load::{Node, Server},
    machines::Machine,
};
use muster_server::{
    settings::Settings,
    state::State,
    store::{Change, migrate::migrate, sqlite},
};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::{
    PATIENCE, form_cluster, nested,
    releases::{assert_all_is_there, server_of},
};

pub fn store(server: &Server) -> Connection {
    Connection::open(server.state_dir().join("muster.db")).unwrap()
}

pub fn records(server: &Server) -> BTreeMap<String, Vec<u8>> {
    let store = store(server);
    let mut select = store.prepare("SELECT kind || '/' || key, value FROM records").unwrap();
    let rows = select.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    rows.map(Result::unwrap).collect()
}

/// What the store holds once it is migrated, and before the server has done anything else.
fn migrated_records(server: &Server) -> BTreeMap<String, Vec<u8>> {
    let mut records = records(server);
    let rows = sqlite::snapshot(&server.state_dir().join(sqlite::FILE)).unwrap();
    for Change { kind, key, value } in migrate(rows).changes {
        records.insert(format!("{kind}/{key}"), value.unwrap());
    }
    records
}

pub fn overwrite(server: &Server, record: &str, value: &[u8]) {
    let update = "UPDATE records SET value = ? WHERE kind || '/' || key = ?";
    assert_eq!(store(server).execute(update, (value, record)).unwrap(), 1, "{record}");
}

#[test]
fn an_input_that_an_older_release_let_nest_too_deep_is_mended_by_an_update() {
    let mut server = server_of(1);
    for record in ["resources/Cluster c", "deployments/c"] {
        let value = String::from_utf8(records(&server).remove(record).unwrap()).unwrap();
        overwrite(&server, record, value.replace(r#"["shallow"]"#, &nested(127)).as_bytes());
    }
    checked(server.local("backup").arg(server.path("backup")));
    server.spawn();
    server.wait_until_ready();
    assert_says(server.muster("cluster show c"), &"[".repeat(20));
    assert_says(server.refusal("cluster update c --set nodes=1"), "input `options`: must nest");
    server.muster("cluster update c --unset options");

    server.kill();
    server.spawn();
    server.wait_until_ready();
    assert_says(server.apply(&server.muster("export")), "Cluster c unchanged");
}

#[test]
fn an_unreadable_record_and_what_depends_on_it_are_left_as_they_are() {
    const DAMAGE: &[u8] = b"\x04\0\0\0{\"cut";
    let last_event = records(&server_of(1)).into_keys().rfind(|key| key.starts_with("events/"));
    for (record, holds_the_cluster) in [
        ("deployments/c", true),
        ("cluster_plans/c", true),
        ("cluster_secrets/c", true),
        ("resources/Cluster c", true),
        ("resources/Sku compute", true),
        ("resources/Project lab", true),
        ("profile_versions/p", true),
        ("nodes/gpu00001", true),
        ("observed_facts/head00000", true),
        ("releases/old00000", false),
        ("resources/Machine spare", false),
        ("secrets/c.key.1", false),
        ("counters/generation", false),
        (&last_event.unwrap(), false),
    ] {
        let mut server = server_of(1);
        let whole = records(&server).remove(record).unwrap();
        overwrite(&server, record, DAMAGE);
        let before = migrated_records(&server);
        server.spawn();
        server.wait_until_ready();

        let events = server.json("events");
        let names_it = |event: &Value| {
            event["alert"] == true && event["message"].as_str().unwrap().contains(record)
        };
        assert!(events.as_array().unwrap().iter().any(names_it), "{record}: {events}");
        let doctor = server.local("doctor").args(["--listen", "127.0.0.1:0"]).output().unwrap();
        assert_eq!(doctor.status.code(), Some(1));
        assert_says(String::from_utf8_lossy(&doctor.stdout), &format!("read the record {record}"));

        // Each change of intent sweeps up after clusters that are gone.
        server.apply("{ kind: Profile, name: other }");
        assert_eq!(server.column("cluster list", "name").is_empty(), holds_the_cluster, "{record}");
        if holds_the_cluster {
            assert_says(server.refusal("cluster create c --profile other"), "is quarantined");
        }
        let restored = Server::stopped(&[]);
        checked(server.local("backup").arg(server.path("backup")));
        checked(restored.local("restore").arg(server.path("backup")));
        assert_eq!(records(&restored)[record], DAMAGE);
        let after = records(&server);
        for (key, value) in &before {
            let is_planned = key == "cluster_plans/c" && !holds_the_cluster
                || key == "counters/generation" && key != record;
            assert!(is_planned || after.get(key) == Some(value), "{record}: {key} has changed");
        }

        if record == "deployments/c" {
            server.muster("delete profile other");
            server.kill();
            overwrite(&server, record, &whole);
            std::fs::remove_file(server.path("log")).unwrap();
            assert_all_is_there(&mut server, 1);
        }
    }
}

#[test]
fn a_quarantined_projects_join_token_is_kept() {
    let mut server = Server::start(&[]);
    server.apply("{ kind: Project, name: lab }");
    server.muster("token create --project lab");
    let whole = records(&server).remove("resources/Project lab").unwrap();
    for (value, profile) in [(&b"cut"[..], "one"), (&whole, "two")] {
        server.kill();
        overwrite(&server, "resources/Project lab", value);
        server.spawn();
        server.wait_until_ready();
        server.apply(&format!("{{ kind: Profile, name: {profile} }}"));
    }
    assert_says(server.muster("token list"), "project lab");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_members_of_a_quarantined_cluster_go_to_no_other() {
    let mut server = Server::start(&[]);
    let mut fleet = form_cluster(&server, server.fleet()).await;
    server.kill();
    overwrite(&server, "nodes/gpu00001", b"{");
    server.spawn();
    server.wait_until_ready();
    server.wait_for_connected(2);
    let waits = || server.log().contains("the stored record of gpu00001 is quarantined");
    wait_for("the node to be told to wait", waits);

    assert_says(server.refusal("machine wipe --yes head00000 sda"), "big, which is quarantined");

    fleet.boot(&Machine::head(), "new", 1).unwrap();
    server.muster("cluster create second --profile everything");
    let is_served =
        |node: &Node| node.name != "new00003" || node.cluster().as_deref() == Some("second");
    fleet.wait_for_all("served", PATIENCE, is_served).await.unwrap();
    let members = &server.json("cluster show second")["members"];
    assert_eq!(members.as_array().unwrap().len(), 1, "{members}");
}

/// No request gets such a value past the checks, so this one goes to the writer itself.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_edit_that_could_not_be_read_back_is_refused_alone() {
    let dir = tempfile::tempdir().unwrap();
    let start = async || {
        let flags = ["serve", "--listen", "127.0.0.1:0", "--state-dir"];
        let settings = Settings::parse_from(flags.into_iter().chain(dir.path().to_str()));
        muster_server::server::Server::start(settings).await.unwrap()
    };
    let server = start().await;
    let admin = Cli { config: dir.path().join("admin.toml") };
    admin.apply("{ kind: Profile, name: p }");
    let exported = admin.muster("export");

    let poison = |state: &mut State| {
        let mut intent = state.intent.clone();
        let profile = Arc::make_mut(intent.resources.profiles.get_mut("p").unwrap());
        profile.extra_config = (0..200).fold(json!(0), |inner, _| Value::Array(vec![inner]));
        state.set_secret("before", "spoilt", None);
        state.set_secret("with-the-poison", "value", None);
        state.set_intent(intent);
        Ok(())
    };
    let sound = |name: &'static str| {
        move |state: &mut State| {
            state.set_secret(name, "value", None);
            Ok(())
        }
    };
    // The writer is held until all three are queued, so that they make one batch.
    let hub = &server.control.hub;
    let (release, released) = std::sync::mpsc::channel();
    hub.tell(move |_| released.recv().unwrap());
    let (before, poisoned, after, ()) = tokio::join!(
        hub.write(sound("before")),
        hub.write(poison),
        hub.write(sound("after")),
        async { release.send(()).unwrap() },
    );
    assert_eq!((before, after), (Ok(()), Ok(())));
    assert_says(poisoned.unwrap_err().to_string(), "could not read resources/Profile p back");
    assert_eq!(admin.muster("export"), exported);

    server.stop().await;
    let server = start().await;
    assert_eq!(admin.column("secret list", "name"), ["after", "before"]);
    let value = server.control.hub.read(|state| state.secret("before")).await;
    assert_eq!(value.unwrap(), "value");
}
