//! Hosts that are not plain Debian. Each is a lab host that is made to look like one.

mod rhel;
mod site_tools;
mod tokens;

use muster_lab::{
    binaries,
    control::{assert_says, refused},
    lab::{Host, Lab, SERVER, Slurm},
    machines::Machine,
};

const ROCKY: &str = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVERSION_ID=\"8.10\"";

fn call_it(host: &Host, os_release: &str) {
    host.run(&format!("rm /etc/os-release; cat >/etc/os-release <<'END'\n{os_release}\nEND"));
    // Debian's sshd needs it, whatever the host is called.
    host.run("mkdir -p /run/sshd");
}

#[test]
fn an_unknown_distribution_is_refused_by_name_and_left_as_it_is() {
    let mut lab = Lab::start(Slurm::V24_11);
    for (name, is_managed) in [("n1", true), ("n2", false)] {
        let host = lab.add_stopped(name, &Machine::cpu_node(), is_managed);
        call_it(host, "ID=\"sles\"\nID_LIKE=\"suse\"\nVERSION_ID=\"15.6\"");
    }
    let host = lab.host("n1");
    let files = "find /etc /var /run -printf '%p %C@\\n'";
    let before = host.run(files);
    let mut agent = host.command(&binaries::agent().to_string_lossy());
    agent.args(["run", "--manage-host", "--server", SERVER, "--state-dir", "/var/lib/agent"]);
    assert_says(refused(&mut agent), "does not know the distribution \"sles 15.6\"");
    assert_eq!(host.run(files), before);

    lab.host("n2").start_agent();
    lab.wait_for_connected(1);
}
