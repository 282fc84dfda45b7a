use muster_lab::{
    lab::{Lab, Slurm, wait_for},
    machines::Machine,
};

#[test]
fn a_used_token_is_closed_to_others_and_erased_where_asked() {
    let mut lab = Lab::start(Slurm::V24_11);
    let token = lab.muster("token create --uses 5");
    lab.add_stopped("n1", &Machine::cpu_node(), true);
    let host = lab.host("n1");
    host.run(&format!("umask 022; echo {token} >/token; echo 'A=b\nTOKEN={token}' >/settings"));
    let start = || {
        host.start_agent_with(&["--token-file", "/token", "--erase-token-from", "/settings"]);
    };
    lab.kill_server();
    start();
    wait_for("a failed enrolment", || host.agent_log().contains("will keep trying"));
    assert_eq!(host.run("stat -c %a /token"), "600");
    assert!(host.run("cat /settings").contains(&token), "it is still needed");

    lab.start_server();
    wait_for("the token to go", || host.run("cat /settings") == "A=b\nTOKEN=");
    assert_eq!(host.run("cat /token"), token);
    assert!(!host.agent_log().contains(&token));
}
