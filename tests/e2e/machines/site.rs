//! Bonds, VLANs and real NFS need a kernel of their own, and are tested with the network boot.

use std::{
    fs::{self, File},
    process::Command,
};

use muster_lab::{
    control::{assert_says, checked, wait_for},
    lab::{Host, Lab, STATE_DIR, Slurm},
    machines::Machine,
};

#[test]
fn slurm_and_logins_use_the_tenant_network() {
    let mut lab = Lab::start(Slurm::V24_11);
    lab.add("n1", &Machine::head());
    lab.add("n2", &Machine::head());
    lab.wait_for_nodes();
    let network = "{ kind: Network, name: t, tenant: { subnet: 10.20.0.0/24, interface: eth0, gateway: 10.20.0.1 } }";
    lab.apply(
        &network
            .replace("eth0", "eth7")
            .replace("name: t", "name: wrong")
            .replace("10.20", "10.21"),
    );
    lab.apply(network);
    lab.apply("{ kind: Profile, name: p, network: t, pools: { cpu: { count: 1 } }, inputs: { net: { sets: network, override: true } } }");

    lab.muster("cluster create c --profile p --set net=wrong");
    wait_for("the missing interface to be named", || {
        lab.muster("cluster show c").contains("there is no interface eth7")
    });
    lab.muster("cluster delete c --yes --force --wait");

    lab.muster("cluster create c --profile p --wait");
    let (head, worker) = (lab.host("n1"), lab.host("n2"));
    assert_says(lab.muster("cluster outputs c"), "10.20.0.2");
    assert_says(head.run("scontrol show node n2"), "NodeAddr=10.20.0.3 ");
    assert_eq!(head.run_as("muster", "srun hostname"), "n2");
    assert_says(worker.run("ip route"), "default via 10.20.0.1 dev eth0");

    lab.muster("cluster delete c --yes --force --wait");
    wait_for("the addresses to be given up", || {
        [head, worker].iter().all(|it| !it.run("ip address; ip route").contains("10.20."))
    });
}

#[test]
fn members_share_homes_on_the_sites_export_and_slurmd_waits_for_it() {
    let mut lab = Lab::start(Slurm::V24_11);
    for name in ["n1", "n2"] {
        lab.add(name, &Machine::head()).plug_filer();
    }
    let (head, worker) = (lab.host("n1"), lab.host("n2"));
    worker.run("touch /tmp/filer-is-down");
    head.run("mkdir /home/muster; touch /home/muster/older");
    lab.wait_for_nodes();
    lab.apply("{ kind: Profile, name: p, storage: { nfs: 'filer:/export' }, pools: { cpu: { count: 1 } } }");
    lab.muster("cluster create c --profile p");
    wait_for("the worker to miss its mount", || {
        lab.muster("cluster show c").contains("Connection refused")
    });
    assert_eq!(worker.pid_of("slurmd"), None);

    worker.run("rm /tmp/filer-is-down");
    lab.wait_for_state("c", "ready");
    assert_eq!(head.run_as("muster", "echo thesis >draft; srun cat draft"), "thesis");

    lab.muster("cluster delete c --yes --force --wait");
    wait_for("the mounts to go", || {
        [head, worker].iter().all(|it| !it.run("cat /proc/mounts").contains("/srv/muster"))
    });
    wait_for("the head to be free", || lab.json("node list")[0]["state"] == "free");
    assert_eq!(
        head.run("ls /home/muster; cat /shared/c-*/shared/home/muster/draft"),
        "older\nthesis"
    );
    head.run("test -e /shared/c-*/slurm/clustername");
}

/// A loop device, and the only disk that its host can open.
struct Disk(String);

impl Disk {
    fn plug(lab: &Lab, host: &Host) -> Self {
        let file = lab.dir().join("disk");
        File::create(&file).unwrap().set_len(64 << 20).unwrap();
        let disk = Self(checked(Command::new("losetup").args(["--find", "--show"]).arg(file)));
        checked(Command::new("cp").args(["-a", &disk.0]).arg(host.path("/dev")));
        disk
    }

    fn name(&self) -> &str {
        self.0.trim_start_matches("/dev/")
    }

    fn wait_to_hold(&self, lab: &Lab, content: &str) {
        wait_for(&format!("the disk to hold {content}"), || {
            let disks = lab.json("machine disks");
            disks
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["name"] == self.name() && it["content"] == content)
        });
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("losetup").args(["--detach", &self.0]).status().ok();
    }
}

/// Stands in for a device that is slow, and then turns out to have no command for erasing. Like
/// RHEL 8's, the program knows no `--force`.
const SLOW_DEVICE: &str = "cat >/usr/local/sbin/blkdiscard <<'END'
#!/bin/sh
case $1 in --help) exit ;; --force) touch /tmp/forced ;; esac
while [ -e /tmp/slow ]; do sleep 0.1; done
exit 1
END
chmod +x /usr/local/sbin/blkdiscard; touch /tmp/slow";

#[test]
fn a_wipe_erases_every_byte_and_one_cut_short_leaves_no_blank_disk() {
    let mut lab = Lab::start(Slurm::V24_11);
    lab.add_stopped("n1", &Machine::head(), true);
    let host = lab.host("n1");
    let disk = Disk::plug(&lab, host);
    let wipe = format!("machine wipe --yes n1 {}", disk.name());
    let fill = format!(
        "mkfs.ext4 -q {0}; mount {0} /mnt; yes | head -c 30M >/mnt/data; sync -f /mnt",
        disk.0
    );
    let is_erased = || fs::read(lab.dir().join("disk")).unwrap() == vec![0; 64 << 20];
    host.run(&fill);
    host.start_agent();
    lab.wait_for_nodes();
    disk.wait_to_hold(&lab, "ext4");
    assert_says(lab.refusal(&wipe), "is in use");
    host.run("test -s /mnt/data; umount /mnt");
    assert_says(lab.muster(&wipe), "is erased");
    assert!(is_erased());
    disk.wait_to_hold(&lab, "blank");
    // A disk that has only lost its signatures looks blank too.
    host.run(&format!("echo thesis | dd of={} bs=1M seek=9 conv=fsync", disk.0));
    assert!(!is_erased());
    assert_says(lab.muster(&wipe), "is erased");
    assert!(is_erased());
    disk.wait_to_hold(&lab, "blank");

    host.run(&format!("{fill}; umount /mnt; {SLOW_DEVICE}"));
    let begin_and_hang_up = || {
        let mut caller = lab.command(&wipe).spawn().unwrap();
        disk.wait_to_hold(&lab, "being erased: 0%");
        wait_for("the erasure to begin", || host.pid_of("blkdiscard").is_some());
        caller.kill().and_then(|()| caller.wait()).unwrap();
    };
    begin_and_hang_up();
    host.cut_power();
    host.start_agent();
    disk.wait_to_hold(&lab, "partly erased");

    begin_and_hang_up();
    host.run("rm /tmp/slow; test ! -e /tmp/forced");
    disk.wait_to_hold(&lab, "blank");
    assert!(is_erased());
    wait_for("each erasure's event", || lab.muster("events").matches("is erased").count() == 3);
}

const VOLUME: &str = "/srv/muster/private/volume";

/// Leaves nothing but the disk and the agent's key, like a diskless machine's reboot.
fn forget_all(host: &Host) {
    host.cut_power();
    host.run(&format!(
        "umount /home /var/lib/slurm/slurmctld /srv/muster/head {VOLUME}; rm -r {STATE_DIR}/applied/*; userdel muster"
    ));
}

#[test]
fn a_disk_keeps_a_clusters_state_and_goes_to_no_other_until_it_is_wiped() {
    let mut lab = Lab::start(Slurm::V24_11);
    lab.add_stopped("n1", &Machine::head(), true);
    let head = lab.host("n1");
    let disk = Disk::plug(&lab, head);
    let wipe = format!("machine wipe --yes n1 {}", disk.name());
    let storage = format!("storage: {{ disk: {{ name: {} }} }}", disk.name());
    lab.apply(&format!("{{ kind: Profile, name: p, head: {{ compute: true }}, {storage} }}"));
    head.run(&format!("mkswap {}", disk.0));
    head.start_agent();
    disk.wait_to_hold(&lab, "swap");
    lab.muster("cluster create a --profile p");
    assert_says(lab.muster("cluster show a"), "1 has data on the disk");
    lab.muster(&wipe);
    lab.wait_for_state("a", "ready");
    disk.wait_to_hold(&lab, "cluster a");
    assert_says(lab.refusal(&wipe), "holds the state and homes of a");

    assert_says(head.run_as("muster", &format!("ls {VOLUME} 2>&1 || true")), "Permission denied");

    let submit = "sbatch --parsable --hold --job-name=kept --wrap true";
    let job = head.run_as("muster", &format!("echo thesis >draft; {submit}"));
    wait_for("slurmctld to save the job", || {
        head.try_run("grep -q kept /var/lib/slurm/slurmctld/job_state").status.success()
    });
    forget_all(head);
    head.run(&format!("mv {} /dev/unplugged", disk.0));
    head.start_agent();
    wait_for("the head to miss its disk", || {
        lab.muster("cluster show a").contains("put the disk back")
    });
    assert_eq!(head.pid_of("slurmctld"), None);
    head.run(&format!("mv /dev/unplugged {}", disk.0));
    lab.wait_for_state("a", "ready");
    assert_eq!(
        head.run_as("muster", &format!("cat draft; squeue -h -o %i -j {job}")),
        format!("thesis\n{job}")
    );

    lab.muster("cluster delete a --yes --force --wait");
    disk.wait_to_hold(&lab, "a deleted cluster");
    wait_for("the head to be free", || lab.json("node list")[0]["state"] == "free");
    let kept =
        head.run(&format!("mount {} /mnt; cat /mnt/shared/home/muster/draft; umount /mnt", disk.0));
    assert_eq!(kept, "thesis");
    lab.muster("cluster create b --profile p");
    assert_says(lab.muster("cluster show b"), "1 has data on the disk");
    lab.muster(&wipe);
    lab.wait_for_state("b", "ready");
    assert_eq!(head.run("find /home -name draft"), "");
}
