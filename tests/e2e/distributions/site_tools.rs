//! Debian's builds of what RHEL and Ubuntu hosts run.

use std::process::Command;

use muster_lab::{
    control::assert_says,
    lab::{Host, Lab, SKUS, Slurm, checked, wait_for},
    machines::Machine,
};

use crate::{ROCKY, call_it};

const CLUSTER: &str = "kind: Cluster\nname: c\nprofile: p";

/// With D-Bus running.
fn add_host(lab: &mut Lab, name: &str, machine: &Machine, os_release: &str) {
    let tools = lab.slurm.root().with_file_name("site-tools");
    assert!(tools.exists(), "the lab lacks {}: run scripts/lab-site-tools.sh", tools.display());
    checked(Command::new("cp").arg("-ru").arg(tools).arg(lab.shared()));
    let host = lab.add_stopped(name, machine, true);
    host.run(
        "dpkg --unpack /shared/site-tools/*.deb; DEBIAN_FRONTEND=noninteractive dpkg --configure -a
         dbus-uuidgen >/etc/machine-id; mkdir -p /run/dbus; dbus-daemon --system --fork",
    );
    call_it(host, os_release);
}

fn start(host: &Host, daemon: &str, is_up: &str) {
    host.run(&format!("setsid {daemon} >/tmp/daemon.log 2>&1 &"));
    wait_for(daemon, || host.try_run(is_up).status.success());
}

fn delete_cluster(lab: &Lab) {
    lab.muster("cluster delete c --yes --force --wait --timeout 2m");
    wait_for("the release", || lab.column("node list", "state").iter().all(|it| it == "free"));
}

#[test]
#[ignore = "make test-distributions"]
fn members_reach_each_other_through_firewalld() {
    let mut lab = Lab::start(Slurm::V24_11);
    add_host(&mut lab, "head", &Machine::head(), ROCKY);
    lab.add_all("n[1-3]", &Machine::cpu_node());
    let head = lab.host("head");
    start(head, "firewalld --nofork --nopid", "firewall-cmd --state");
    let of_site = lab.host("n2").address;
    head.run(&format!("firewall-cmd --zone=trusted --add-source={of_site}"));
    let by_subnet = format!("{}/32", lab.host("n3").address);
    head.run(&format!("firewall-cmd --zone=trusted --add-source={by_subnet}"));
    head.start_agent();
    let profile =
        "kind: Profile\nname: p\nhead: { sku: small }\npools: { cpu: { sku: cpu, count: 3 } }";
    lab.apply(&format!("{SKUS}---\n{profile}\n---\n{CLUSTER}"));
    lab.wait_for_state("c", "ready");

    assert_eq!(head.run("timeout 120 srun -N3 hostname | sort"), "n1\nn2\nn3");
    let port = (head.address, 6817);
    assert!(std::net::TcpStream::connect(port).is_err(), "this machine is no member");
    let sources =
        |option| head.run(&format!("firewall-cmd {option} --zone=trusted --list-sources"));
    assert!(sources("--permanent").contains(&lab.host("n1").address.to_string()));
    assert!(!sources("--permanent").contains(&lab.host("n3").address.to_string()));
    delete_cluster(&lab);
    assert_eq!(
        [sources(""), sources("--permanent")],
        [format!("{of_site} {by_subnet}"), String::new()]
    );
}

/// `idle` waits for a DHCP server that there is not.
fn takes_and_gives_back(lab: &Lab, is_managed: impl Fn(&str) -> bool, dns: &str, check: impl Fn()) {
    let head = lab.host("head");
    wait_for("the idle interface to be managed", || is_managed("idle"));
    head.start_agent();
    lab.apply(&format!(
        "{SKUS}---\nkind: Network\nname: t\ntenant: {{ subnet: 10.20.0.0/24, interface: idle, dns: [{dns}] }}
---\nkind: Profile\nname: p\nhead: {{ sku: small, compute: true }}\nnetwork: t\n---\n{CLUSTER}"
    ));
    lab.wait_for_state("c", "ready");
    assert!(!is_managed("idle"));
    assert_says(head.run("ip -4 address show idle"), "10.20.0.1/24");
    check();
    delete_cluster(lab);
    wait_for("the interface to be managed again", || is_managed("idle"));
}

fn plug_idle(host: &Host) {
    let [_, target] = host.entrance();
    let (_, pid) = target.split_once('=').unwrap();
    let words = format!("link add name far up type veth peer name idle netns {pid}");
    checked(Command::new("ip").args(words.split(' ')));
}

#[test]
#[ignore = "make test-distributions"]
fn network_manager_lets_go_of_the_tenants_interface_and_takes_its_name_servers() {
    let mut lab = Lab::start(Slurm::V24_11);
    add_host(&mut lab, "head", &Machine::head(), ROCKY);
    let head = lab.host("head");
    plug_idle(head);
    head.run("printf '[keyfile]\nunmanaged-devices=except:interface-name:idle' >/etc/NetworkManager/conf.d/lab.conf");
    start(head, "NetworkManager --no-daemon", "nmcli general status");
    head.run("nmcli connection add type ethernet ifname idle");
    let is_managed = |name: &str| {
        !head.run(&format!("nmcli -g GENERAL.STATE device show {name}")).contains("unmanaged")
    };
    let has_server = || head.run("cat /etc/resolv.conf").contains("nameserver 10.20.0.53");
    takes_and_gives_back(&lab, is_managed, "10.20.0.53", || {
        wait_for("the name server", has_server)
    });
    wait_for("the name server to go", || !has_server());
}

#[test]
#[ignore = "make test-distributions"]
fn networkd_under_netplan_lets_go_of_the_tenants_interface() {
    let mut lab = Lab::start(Slurm::V24_11);
    add_host(&mut lab, "head", &Machine::head(), "ID=ubuntu\nID_LIKE=debian\nVERSION_ID=\"24.04\"");
    let head = lab.host("head");
    plug_idle(head);
    head.run(
        "(umask 077; echo 'network: { ethernets: { idle: { dhcp4: true } } }' >/etc/netplan/lab.yaml)
         /usr/libexec/netplan/generate
         rm -rf /run/systemd/system # It would say that systemd runs.",
    );
    start(head, "/usr/lib/systemd/systemd-networkd", "networkctl reload");
    let is_managed =
        |name: &str| !head.run(&format!("networkctl list {name}")).contains("unmanaged");
    takes_and_gives_back(&lab, is_managed, "", || {});
    assert!(!head.path("/run/systemd/network/00-muster-idle.network").exists());
}

/// RPMs with Slurm's names and no files: the lab's own Slurm goes on running.
fn build_rpms(host: &Host, version: &str) {
    host.run(&format!(
        "cd /tmp; cat >slurm.spec <<'END'
Name: slurm\nVersion: {version}\nRelease: 1\nSummary: s\nLicense: none\n%description\n%files
%package slurmd\nSummary: s\nRequires: slurm = {version}\n%description slurmd\n%files slurmd
END
rpmbuild -bb --quiet --define '_rpmdir /repository' slurm.spec; createrepo_c --quiet /repository"
    ));
}

#[test]
#[ignore = "make test-distributions"]
fn dnf_installs_the_release_that_is_asked_for() {
    let mut lab = Lab::start(Slurm::V24_11);
    add_host(&mut lab, "head", &Machine::head(), ROCKY);
    let head = lab.host("head");
    build_rpms(head, "24.11.5");
    head.run(
        "rpm --install /repository/*/slurm*.rpm; mkdir -p /etc/yum.repos.d /etc/dnf/vars
         echo 8 >/etc/dnf/vars/releasever
         printf '[lab]\nbaseurl=file:///repository\ngpgcheck=0\n[dead]\nbaseurl=file:///none\ngpgcheck=0\n' >/etc/yum.repos.d/lab.repo",
    );
    head.start_agent();
    let profile = "kind: Profile\nname: p\nhead: { sku: small, compute: true }";
    lab.apply(&format!("{SKUS}---\n{profile}\n---\n{CLUSTER}"));
    lab.wait_for_state("c", "ready");
    lab.apply(&format!("{profile}\nslurm: {{ release: '25.05' }}"));
    lab.muster("cluster update c");
    wait_for("the missing release to be named", || {
        lab.muster("cluster show c").contains("Slurm 25.05 is not installed: dnf install")
    });

    build_rpms(head, "25.05.2");
    build_rpms(head, "25.11.0");
    head.restart_agent();
    let installed = || head.run("rpm -qa --queryformat '%{NAME}-%{VERSION}\\n' | sort");
    wait_for("the upgrade", || installed() == "slurm-25.05.2\nslurm-slurmd-25.05.2");
    assert!(head.path("/var/lib/slurm/before-upgrade/25.05/slurmctld.tar").exists());
}
