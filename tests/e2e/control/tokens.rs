//! Join tokens that are bound to names, labels or a project.

use muster_lab::{
    control::{ControlPlane, assert_says, exits_with, wait_for},
    machines::Machine,
};

use crate::{refusals::facts, wire::Dialler};

fn holder_of(control: &ControlPlane, flags: &str) -> Dialler {
    let mut dialler = Dialler::new(control);
    dialler.token = control.muster(&format!("token create {flags}"));
    dialler
}

async fn refusal(dialler: &Dialler, name: &str) -> String {
    dialler.enroll(name, facts(name)).await.err().expect("a refusal").message().to_owned()
}

#[tokio::test]
async fn a_bound_token_admits_and_takes_over_nothing_else() {
    let control = ControlPlane::start();
    Dialler::new(&control).enroll("old", facts("old")).await.unwrap();
    control.apply("{ kind: Project, name: alpha }\n---\n{ kind: Machine, name: racked, rack: r7 }");

    let named = holder_of(&control, "--names gpu[01-02]");
    assert_says(refusal(&named, "gpu03").await, "only for gpu[01-02]");
    assert_says(refusal(&named, "old").await, "has another name");
    assert_says(refusal(&named, "GPU02").await, "has another name");
    named.enroll("gpu02", facts("gpu02")).await.unwrap();

    let labelled = holder_of(&control, "--label rack=r7");
    for name in ["new", "old"] {
        assert_says(refusal(&labelled, name).await, "is not declared with those labels");
    }
    labelled.enroll("racked", facts("racked")).await.unwrap();

    let of_project = holder_of(&control, "--project alpha");
    assert_says(refusal(&of_project, "old").await, "not kept for that project");
    assert_eq!(control.column("node list", "name"), ["gpu02", "old", "racked"]);
    assert_says(control.muster("token list"), "rack=r7");

    assert_says(control.refusal("token create --project alpah"), "did you mean `alpha`");
    assert_says(control.refusal("token create --label a=1 --label a=2"), "one value");
    assert_says(control.refusal("token create --label a=1,b=2"), "repeat it");
    assert_says(control.refusal("token create --names @all"), "@all");

    assert_says(exits_with(0, &mut control.command("node approve old")), "no node was approved");
    assert_eq!(control.events("node.approved").len(), 0);
    control.muster("delete Project alpha");
    assert!(!control.muster("token list").contains("alpha"));
    assert_says(refusal(&of_project, "new").await, "token");
    assert_eq!(control.column("node list", "name"), ["gpu02", "old", "racked"]);
}

#[test]
fn a_projects_node_goes_to_no_other_cluster() {
    let control = ControlPlane::start();
    control.apply(
        "{ kind: Project, name: alpha }\n---\n{ kind: Project, name: beta }\n---\n\
         { kind: Profile, name: p, head: { compute: true } }",
    );
    let root = Machine::head().write(&control.dir().join("root"), "n1").unwrap();
    let token = control.muster("token create --project alpha");
    let _agent = control.agent("n1", &root, &["--token", &token]);
    control.wait_for_connected(1);
    assert_eq!(control.json("node show n1")["identity"]["project"], "alpha");

    let preview = |flags| control.muster(&format!("cluster create c --profile p --dry-run{flags}"));
    wait_for("its own project to be offered it", || preview(" --project alpha").contains("n1"));
    for flags in ["", " --project beta"] {
        assert_says(preview(flags), "joined with another project's token");
    }
}
