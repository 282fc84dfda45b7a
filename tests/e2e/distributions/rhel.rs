//! What RHEL 8 lacks: the account `slurm`, plugstack.conf, and drop-ins for sshd. Its Slurm was built
//! under a prefix.

use std::process::Command;

use muster_lab::{
    control::assert_says,
    lab::{Host, Lab, SKUS, Slurm, checked, wait_for},
    machines::Machine,
};

use crate::{ROCKY, call_it};

const LIKE_RHEL_8: &str = "
userdel slurm; rm -rf /etc/slurm /var/log/slurm /var/lib/slurm /etc/ssh/sshd_config.d
sed -i /^Include/d /etc/ssh/sshd_config
printf 'Port 22\nMatch User nobody\n    X11Forwarding no\n' >>/etc/ssh/sshd_config
echo 'session optional pam_umask.so' >/etc/pam.d/postlogin
rm /etc/pam.d/common-session-noninteractive";

/// The new path of slurm.conf is as long as the one that is compiled in.
const UNDER_A_PREFIX: &str = "
mkdir -p /opt/s/{bin,sbin,lib/security}
mv /usr/sbin/slurm{d,ctld,dbd} /opt/s/sbin
mv /usr/bin/{sinfo,squeue,srun,sbatch,scontrol,scancel,sacct,sacctmgr} /opt/s/bin
mv /usr/lib/*/security/pam_slurm_adopt.so /opt/s/lib/security
for library in $(find /usr/lib -type f -name 'libslurm*.so*'); do
    sed -i 's,/etc/slurm/slurm.conf,/opt/s/etc/slurm.conf,g' $library
done";

const PROFILE: &str = "
kind: Profile
name: p
head: { sku: small }
pools: { cpu: { sku: cpu, count: 1 } }
jobs: { adopt_ssh: true, gpu_cmode: true }";

/// A file may go while they are read.
fn files(host: &Host) -> String {
    host.run(
        "find /etc/ssh/sshd_config /etc/pam.d /etc/systemd /usr/local -type f -exec md5sum {} + || true",
    )
}

#[test]
fn a_cluster_runs_on_rhels_layout_with_a_slurm_under_a_prefix() {
    let mut lab = Lab::start(Slurm::V24_11);
    for (name, machine) in [("head", Machine::head()), ("n1", Machine::cpu_node())] {
        let host = lab.add_stopped(name, &machine, true);
        call_it(host, ROCKY);
        host.run(LIKE_RHEL_8);
        host.run(UNDER_A_PREFIX);
    }
    let (head, node) = (lab.host("head"), lab.host("n1"));
    node.run("mkdir /etc/slurm; echo '# of the site' >/etc/slurm/plugstack.conf");
    let before = [head, node].map(files);
    let key = lab.dir().join("key").display().to_string();
    checked(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &key]));
    let public = checked(Command::new("ssh-keygen").args(["-y", "-f", &key]));
    let with_prefix = ["--slurm-prefix", "/opt/s"];
    head.start_agent_with(&with_prefix);
    node.start_agent();
    lab.wait_for_nodes();
    let ada = format!("{{ name: ada, uid: 3001, ssh_keys: ['{public}'] }}");
    lab.apply(&format!(
        "{SKUS}---{PROFILE}\n---\nkind: Cluster\nname: c\nprofile: p\nusers: [{ada}]"
    ));
    wait_for("RHEL's package to be named", || {
        lab.muster("cluster show c").contains("dnf install slurm-slurmd")
    });
    node.kill_agent();
    node.start_agent_with(&with_prefix);
    lab.wait_for_state("c", "ready");

    let ssh = |host: &Host, script: &str| {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-i", &key, "-oBatchMode=yes", "-oStrictHostKeyChecking=no"]);
        ssh.args(["-oUserKnownHostsFile=/dev/null", &format!("ada@{}", host.address), script]);
        ssh
    };
    assert_eq!(checked(&mut ssh(head, "srun --gpu_cmode=shared --mem=10 hostname")), "n1");
    assert_eq!(checked(&mut ssh(head, "/opt/s/bin/sinfo -h -o %N")), "n1");
    assert_eq!(node.run("id -u slurm"), "64030");
    node.run("systemd-analyze verify /etc/systemd/system/slurm{d,ctld,dbd}.service");

    let refusal = ssh(node, "true").output().unwrap();
    assert_says(String::from_utf8_lossy(&refusal.stderr), "you have no active jobs");
    let job = checked(&mut ssh(head, "sbatch --parsable --mem=10 -o /dev/null --wrap 'sleep 600'"));
    wait_for("ssh into the job", || {
        ssh(node, "echo $SLURM_JOB_ID").output().unwrap().stdout.trim_ascii() == job.as_bytes()
    });

    node.run("echo '# added meanwhile' >>/etc/slurm/plugstack.conf");
    let sshd_config = "Include /etc/ssh/sshd_config.d/*.conf\\nUsePAM yes\\n";
    lab.apply(&format!(
        "{PROFILE}\nfiles: [{{ path: /etc/ssh/sshd_config, content: \"{sshd_config}\" }}]"
    ));
    lab.muster("cluster update c");
    wait_for("the profile's sshd_config", || {
        node.run("cat /etc/ssh/sshd_config").starts_with("Include")
    });

    let restart_until_shown = |script: &str, expected: &str| {
        node.kill_agent();
        node.run(script);
        node.start_agent_with(&with_prefix);
        wait_for(expected, || lab.muster("cluster show c").contains(expected));
    };
    // Like a share, /proc is no local disk.
    restart_until_shown(
        "mv /opt/s/lib/security/* /tmp; ln -s /proc/version /opt/s/lib/security/pam_slurm_adopt.so",
        "every ssh login would hang with the share",
    );
    restart_until_shown(
        "mkdir /opt/s/etc; touch /opt/s/etc/slurm.conf; mv /tmp/pam_* /opt/s/lib/security",
        "Slurm reads /opt/s/etc/slurm.conf",
    );
    restart_until_shown("sed -i /^slurm:/d /etc/passwd", "is the site's directory down?");
    assert!(!node.try_run("id slurm").status.success());

    lab.muster("cluster delete c --yes --force --wait --timeout 2m");
    wait_for("the release", || [head, node].map(files) == before);
    assert_eq!(node.run("cat /etc/slurm/plugstack.conf"), "# of the site\n# added meanwhile");
}
