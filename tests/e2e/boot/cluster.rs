//! Two QEMU machines, from powered off to a cluster and back. Each boot takes minutes without
//! hardware virtualisation, so there are only two stories.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command, thread};

use muster_lab::{
    bmc::{CSV_HEADINGS, Emulator, Lamp, PASSWORD},
    control::{assert_says, checked},
    guests::{self, Firmware, Guest, GuestSpec},
};

use crate::{
    file_systems,
    images::build_cached,
    in_jobs,
    patience::until,
    rdma,
    site::{BRIDGE, GRPC, HTTP, Site},
};

/// Each guest's folder gets its journal in `console.log`, and a root shell at the socket `ttyS1`.
const RECIPE: &str = "
name: base
kernel_args: [systemd.journald.forward_to_console=1, systemd.debug_shell=ttyS1]
";
const RESOURCES: &str = "
kind: Network
name: tenant
tenant:
  subnet: 10.20.0.0/24
  range: [10.20.0.10, 10.20.0.99]
  interface: bond0
  bond: { members: [enp0s2] }
---
kind: Network
name: roce
rails: { links: [{ interface: enp0s4, subnet: 10.30.0.0/24 }] }
---
kind: Profile
name: metal
network: tenant
rails: { network: roce }
files: [{ path: /root/.ssh/authorized_keys, content: { secret: admin-key } }]
storage: { disk: { serial: state } }
scratch: { disks: { min_size: 1GiB } }
containers: [crun]
login: { memory_per_user: 300MiB, cpus_per_user: 1 }
pools: { cpu: { count: 1, image: 'base:1' } }
";

/// Dropped in this order, so that nothing powers a guest on again.
pub struct Metal {
    site: Site,
    _bmcs: [Emulator; 2],
    guests: [Guest; 2],
    _dir: tempfile::TempDir,
}

#[test]
fn powered_off_machines_become_a_cluster_that_outlives_a_power_cut() {
    let metal = Metal::with_cluster();
    jobs_run_confined_on_the_tenant_network(&metal);
    a_user_on_a_node_gets_no_secret(&metal);
    in_jobs::ssh_to_a_worker_lands_in_the_users_job(&metal);
    file_systems::a_job_has_scratch(&metal);
    bad_bmcs_are_named_and_hold_up_no_other(&metal);
    everything_survives_a_power_cut(&metal);
    in_jobs::a_rebooted_worker_is_trusted_and_guarded(&metal);
    rdma::a_job_talks_rdma_over_its_rail(&metal);
    file_systems::a_job_uses_a_project_mount(&metal);
    file_systems::a_job_runs_in_a_container(&metal);
}

/// `make test-boot` leaves this to `make test-reuse`.
#[test]
fn reuse_takes_machines_through_a_new_image_to_another_cluster() {
    let metal = Metal::with_cluster();
    in_jobs::a_crashed_step_leaves_nothing_of_its_job(&metal);
    a_new_image_waits_for_the_running_job(&metal);
    released_machines_are_rebooted(&metal);
    a_wiped_disk_serves_a_new_cluster_on_a_vlan(&metal);
    machines_that_gave_sudo_are_reclaimed(&metal);
}

fn jobs_run_confined_on_the_tenant_network(metal: &Metal) {
    assert_eq!(metal.ssh("hostname; srun hostname"), "head\nworker");
    assert_says(metal.ssh("scontrol show node worker"), "NodeAddr=10.20.0.");
    assert_eq!(metal.ssh("echo kept >note; srun cat note"), "kept");

    let limit =
        "f=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); echo $f; cat ${f%/step_*}/memory.max";
    let confined = metal.ssh(&format!("srun --mem=100M sh -c '{limit}'"));
    assert_says(&confined, "/job_");
    assert_says(&confined, &format!("\n{}", 100 << 20));
    let caps =
        metal.ssh("cd /sys/fs/cgroup/user.slice/user-$(id -u).slice; cat memory.max cpu.max");
    assert_eq!(caps, format!("{}\n100000 100000", 300 << 20));
}

fn a_user_on_a_node_gets_no_secret(metal: &Metal) {
    let command_line = metal.ssh("srun cat /proc/cmdline");
    assert!(
        command_line.contains("node.cpio") && !command_line.contains("muster_"),
        "{command_line}"
    );
    let attempts = format!(
        "cat /etc/muster/ticket; busybox wget -qO- {HTTP}/boot.ipxe; busybox nc {} </dev/null; true",
        GRPC.replace(':', " ")
    );
    let said = metal.ssh(&format!("srun sh -c '{attempts}' 2>&1"));
    assert_eq!(said.matches("Permission denied").count(), 1, "{said}");
    assert_eq!(said.matches("Connection refused").count(), 2, "{said}");
    let readable = "find /var/lib/muster-* /etc/munge -type f -readable -name '*key*' 2>/dev/null";
    assert_eq!(metal.ssh(&format!("{readable}; true")), "");
}

fn bad_bmcs_are_named_and_hold_up_no_other(metal: &Metal) {
    let lamp = Lamp::new().unwrap();
    let locked = Emulator::ipmi(&lamp.switch()).unwrap();
    let dead = Emulator::ipmi(&lamp.switch()).unwrap().csv_cells();
    let wrong = locked.csv_cells().replace(PASSWORD, "wrong");
    import(
        &metal.site,
        &format!("dead,52:54:00:00:09:01,{dead},\nlocked,52:54:00:00:09:02,{wrong},\n"),
    );
    let output = metal.site.try_muster("power status head,worker,dead,locked -o json");
    assert_eq!(output.status.code(), Some(1));
    let results: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let of = |name: &str| results.iter().find(|result| result["name"] == name).unwrap().to_string();
    assert_says(of("head"), "\"on\"");
    assert_says(of("worker"), "\"on\"");
    assert_says(of("dead"), "answer");
    assert_says(of("locked"), "password");
    metal.site.muster("delete Machine dead");
    metal.site.muster("delete Machine locked");
}

fn everything_survives_a_power_cut(metal: &Metal) {
    let held: u32 = metal.ssh("sbatch --parsable --hold --wrap true").parse().unwrap();
    // slurmctld saves its state a few seconds after a change.
    metal.ssh("sleep 8; sync");
    metal.guests.iter().for_each(|guest| guest.cut_power().unwrap());
    until("the power cut to be noticed", || {
        !metal.site.column("node list", "connected").contains(&"true".into())
    });
    metal.until_ready();

    // `ssh` fails if the host key has changed.
    assert_eq!(metal.ssh("srun cat note"), "kept");
    assert_eq!(metal.ssh("squeue --noheader --states=pending --format=%i"), held.to_string());
    assert!(metal.ssh("srun printenv SLURM_JOB_ID").parse::<u32>().unwrap() > held);
    assert_eq!(metal.site.column("node list", "name"), ["head", "worker"]);
    metal.ssh(&format!("scancel {held}"));
}

fn a_new_image_waits_for_the_running_job(metal: &Metal) {
    let site = &metal.site;
    let job = metal.ssh("sbatch --parsable --wrap 'until [ -e go ]; do sleep 1; ls; done; cp /etc/muster/image done'");
    until("the job to start", || metal.ssh("squeue --noheader --format=%T") == "RUNNING");
    assert_eq!(build_cached(RECIPE, &site.state_dir()), "base:2");
    site.apply(&RESOURCES.replace("base:1", "base:2"));
    site.muster("cluster update wice --profile-version 2");
    until("the drain", || {
        site.muster("cluster show wice").contains(&format!("waits for job {job}"))
    });

    metal.ssh("touch go");
    until("the reboot", || site.boot_of("worker")["image"] == "base:2");
    metal.until_ready();
    assert_eq!(metal.ssh("cat done; srun cat /etc/muster/image"), "base:1\nbase:2");
}

fn released_machines_are_rebooted(metal: &Metal) {
    let boots = || {
        metal.guests.each_ref().map(|guest| guest.console().matches("Started muster-agent").count())
    };
    let before = boots();
    until("the last job's end to be reported", || {
        metal.site.json("cluster show wice")["running_jobs"] == 0
    });
    metal.site.muster("cluster delete wice --yes");
    until("both to be free", || metal.site.column("node list", "state") == ["free", "free"]);
    until("both to have booted once", || boots() == before.map(|count| count + 1));
    until("the scratch disks to be blank", || {
        metal.site.column("machine disks worker", "content") == ["blank"; 2]
    });
}

/// The test's own host is on no VLAN, so the cluster's checks are what cross it.
fn a_wiped_disk_serves_a_new_cluster_on_a_vlan(metal: &Metal) {
    let site = &metal.site;
    site.provision("reenrollment: strict");
    site.apply(
        &RESOURCES
            .replace("base:1", "base:2")
            .replace("files: [", "members_may: [sudo] #")
            .replace("  bond:", "  vlan: 20\n  dns: [10.20.0.1]\n  bond:"),
    );
    site.muster("cluster create next --profile metal");
    assert_eq!(site.json("cluster show next")["state"], "waiting");
    site.muster("machine wipe --yes head vda");
    site.muster("cluster wait next --timeout 10m");
    assert_says(site.muster("cluster exec next -- srun resolvectl dns"), "20): 10.20.0.1");
}

/// Their release cycles their power. The disks are left to the admin.
fn machines_that_gave_sudo_are_reclaimed(metal: &Metal) {
    let site = &metal.site;
    site.muster("cluster delete next --yes --force");
    for (node, disks) in [("head", &["vda"][..]), ("worker", &["vda", "vdb"])] {
        let shown = || site.muster(&format!("node show {node}"));
        until("a new image to run", || shown().contains("erase these disks"));
        until("its agent", || site.column(&format!("node list {node}"), "connected") == ["true"]);
        until("its disks", || {
            site.column(&format!("machine disks {node}"), "name").len() == disks.len()
        });
        for disk in disks {
            assert_says(
                shown(),
                "next gave its members root, so no other project gets this machine",
            );
            site.muster(&format!("machine wipe --yes {node} {disk}"));
        }
        until("the mark to go", || !shown().contains("members root"));
        assert_says(site.muster("events"), &format!("{node} is reimaged and erased"));
    }
}

fn import(site: &Site, rows: &str) {
    let csv = site.dir().join("machines.csv");
    fs::write(&csv, format!("name,mac,{CSV_HEADINGS},boot_mode\n{rows}")).unwrap();
    checked(site.command("machine import").arg(csv));
}

impl Metal {
    fn with_cluster() -> Self {
        let metal = Self::new();
        assert!(!metal.guests.iter().any(|guest| guest.is_on().unwrap()));
        metal.site.muster("cluster create wice --profile metal --wait --timeout 20m");
        let key = metal.site.dir().join("key");
        fs::write(&key, metal.site.muster("cluster outputs wice private_key_pem") + "\n").unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        metal
    }

    /// Both machines boot from their second port.
    fn new() -> Self {
        // The site's own network reaches no mirror, so the cache is filled first.
        build_cached(RECIPE, tempfile::tempdir().unwrap().path());
        let site = Site::bare();
        guests::add_bridge("tenant", "10.20.0.1/24").unwrap();
        guests::add_bridge("rail", "10.30.0.254/24").unwrap();
        assert_eq!(build_cached(RECIPE, &site.state_dir()), "base:1");
        site.provision("");
        let key = site.dir().join("admin");
        checked(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key));
        let public_key = fs::File::open(key.with_extension("pub")).unwrap();
        checked(site.command("secret set admin-key").stdin(public_key));
        site.apply(RESOURCES);

        let dir = tempfile::tempdir().unwrap();
        let guest = |name, number: u8, firmware, disks| {
            let macs = [1, 0, 2].map(|port| format!("52:54:00:00:0{port}:0{number}"));
            let ports = &[("tenant", &*macs[0]), (BRIDGE, &*macs[1]), ("rail", &*macs[2])];
            let spec = GuestSpec { name, firmware, memory_mib: 2048, ports, boot_port: 1, disks };
            Guest::new(dir.path(), &spec).unwrap()
        };
        let head = guest("head", 1, Firmware::Bios, &["state"][..]);
        let worker = guest("worker", 2, Firmware::Uefi, &["fast1", "fast2"]);
        let ipmi = Emulator::ipmi(&head.power_script()).unwrap();
        let redfish = Emulator::redfish(&worker.power_script()).unwrap();
        import(
            &site,
            &format!(
                "head,52-54-00-00-00-01,{},bios\nworker,5254.0000.0002,{},\n",
                ipmi.csv_cells(),
                redfish.csv_cells()
            ),
        );
        Self { site, _bmcs: [ipmi, redfish], guests: [head, worker], _dir: dir }
    }

    /// As the cluster's user on the head.
    #[track_caller]
    pub fn ssh(&self, script: &str) -> String {
        let address = self.site.muster("cluster outputs wice login_node_ip");
        assert!(address.starts_with("10.20.0."), "{address}");
        let known_hosts = self.site.dir().join("known_hosts");
        checked(self.ssh_command("key", &known_hosts).arg(format!("muster@{address}")).arg(script))
    }

    /// With an admin's key, and past the head. A worker's host key changes with each boot.
    pub fn as_root(&self, address: &str, script: &str) -> Command {
        let mut ssh = self.ssh_command("admin", Path::new("/dev/null"));
        ssh.arg(format!("root@{address}")).arg(script);
        ssh
    }

    fn ssh_command(&self, key: &str, known_hosts: &Path) -> Command {
        let mut ssh = Command::new("timeout");
        ssh.args(["300", "ssh", "-n", "-F", "none", "-o", "BatchMode=yes"]);
        ssh.args(["-o", "StrictHostKeyChecking=accept-new"]);
        ssh.arg("-o").arg(format!("UserKnownHostsFile={}", known_hosts.display()));
        ssh.arg("-i").arg(self.site.dir().join(key));
        ssh
    }

    /// Gives the running cluster's profile another key.
    pub fn add_key(&self, line: &str) {
        self.site.apply(&format!("{RESOURCES}{line}"));
        self.site.muster("cluster update wice --wait --timeout 10m");
    }

    /// On the tenant network.
    pub fn address_of(&self, node: &str) -> String {
        self.ssh(&format!("getent hosts {node} | cut -d' ' -f1"))
    }

    #[track_caller]
    fn until_ready(&self) {
        until("the cluster to be ready", || {
            self.site.json("cluster show wice")["state"] == "ready"
        });
    }
}

impl Drop for Metal {
    fn drop(&mut self) {
        if thread::panicking() {
            for words in ["boot status", "cluster show wice"] {
                eprintln!("{}", String::from_utf8_lossy(&self.site.try_muster(words).stdout));
            }
        }
    }
}
