//! Each check, from a fault in the simulated hardware to `muster node show`.

use std::{fs, os::unix::fs::symlink, path::Path};

use muster_lab::{
    control::wait_for,
    machines::{
        Machine,
        mock_nvml::{Driver, Fabric},
    },
};

use crate::watched::Watched;

const FELL_OFF: &str = "fault: GPU 3 (0000:9a:00.0) Xid 79, fell off the bus";

#[test]
fn a_node_whose_driver_was_refused_for_its_signature_says_so() {
    let mut node = Watched::new(&Machine::icelake_l40s());
    let root = node.root.clone();
    root.edit_gpus(|state| state.driver = Driver::NotLoaded);
    root.log_kernel("Loading of module with unavailable key is rejected");
    node.start(&[]);
    let warning = "warning: the kernel refused a module whose signing key is not enrolled";
    node.expect(&["the NVIDIA driver is not loaded; the kernel refused a module whose", warning]);

    root.edit_gpus(|state| state.driver = Driver::Loaded);
    node.expect(&[warning]);
}

#[test]
fn a_node_waits_for_each_thing_that_jobs_need() {
    let mut node = Watched::new(&Machine::hgx_h100());
    let root = node.root.clone();
    let driver = root.path().join("sys/bus/pci/devices/0000:18:00.0/driver");
    symlink("../../drivers/nouveau", &driver).unwrap();
    fs::remove_file(root.path().join("dev/nvidia5")).unwrap();
    root.set("etc/fstab", "files:/home /home nfs4 defaults 0 0");
    root.edit_gpus(|state| {
        state.driver = Driver::NotLoaded;
        state.gpus.iter_mut().for_each(|gpu| gpu.fabric = Fabric::InProgress);
    });
    node.start(&[]);
    node.expect(&[
        "not_ready: 8 GPUs on PCI, none in NVML: the NVIDIA driver is not loaded, and nouveau",
        "not_ready: /home is not mounted from files:/home",
    ]);

    root.set("proc/mounts", "files:/home /home nfs4 rw 0 0");
    fs::remove_file(driver).unwrap();
    root.edit_gpus(|state| state.driver = Driver::OtherVersion);
    node.expect(&["the NVIDIA library and the loaded driver differ in version"]);

    root.edit_gpus(|state| state.driver = Driver::Loaded);
    node.expect(&[
        "not_ready: /dev/nvidia5 does not exist",
        "not_ready: the NVLink fabric is still",
    ]);

    root.set("dev/nvidia5", "");
    root.edit_gpus(|state| state.gpus.iter_mut().for_each(|gpu| gpu.fabric = Fabric::Completed));
    node.expect(&[]);
}

#[test]
fn faults_in_a_gpus_state_last_as_long_as_the_state() {
    let node = Watched::started(&Machine::hgx_h100());
    let well = node.root.gpus();
    node.root.edit_gpus(|state| {
        state.gpus[0].uncorrected_ecc_errors = 1;
        state.gpus[1].remapping_pending = true;
        state.gpus[2].remapping_failed = true;
        state.gpus[3].nvlinks[7].active = false;
        state.gpus[4].fabric = Fabric::Failed;
        state.gpus[7].lost = true;
    });
    node.expect(&[
        "fault: GPU 7 (0000:db:00.0) is lost",
        "fault: GPU 0 (0000:18:00.0) had an uncorrectable ECC error",
        "fault: GPU 1 (0000:2a:00.0) has bad memory waiting to be remapped",
        "fault: GPU 2 (0000:3a:00.0) could not remap",
        "fault: GPU 3 (0000:5d:00.0) has 17 of its 18 NVLinks up",
        "fault: GPU 4 (0000:9a:00.0) is not in the NVLink fabric",
    ]);
    node.root.edit_gpus(|state| *state = well);
    node.expect(&[]);
}

#[test]
fn links_that_were_never_up_are_no_fault_but_ones_that_drop_are() {
    let mut machine = Machine::genoa_h100();
    machine.gpus.iter_mut().flat_map(|gpu| &mut gpu.nvlinks).for_each(|link| link.active = false);
    let mut node = Watched::new(&machine);
    let root = node.root.clone();
    let set = |device, file, text| {
        root.set(&format!("sys/class/infiniband/mlx5_{device}/ports/1/{file}"), text);
    };
    set(3, "state", "1: DOWN");
    node.start(&[]);
    node.expect(&[]);

    set(0, "state", "1: DOWN");
    set(1, "rate", "200 Gb/sec (2X NDR)");
    set(3, "state", "2: INIT");
    root.set_uptime(700);
    node.expect(&[
        "fault: InfiniBand mlx5_0 port 1 is DOWN",
        "fault: InfiniBand mlx5_1 port 1 runs at 200 Gb/s, down from 400",
        "warning: InfiniBand mlx5_3 port 1 has a link but no subnet manager",
    ]);
    set(0, "state", "4: ACTIVE");
    set(3, "state", "4: ACTIVE");
    node.expect(&["mlx5_1"]);
}

#[test]
fn an_xid_outlasts_the_agent_but_not_the_boot() {
    let mut node = Watched::started(&Machine::genoa_h100());
    [13, 31, 43, 63, 79, 79].into_iter().for_each(|code| node.root.raise_xid(3, code));
    let both = [FELL_OFF, "warning: GPU 3 (0000:9a:00.0) Xid 63"];
    node.expect(&both);

    node.kill();
    node.root.log_kernel("NVRM: Xid (PCI:0000:06:00): 119, pid=7, name=python, Timeout after 6s");
    node.start(&[]);
    node.expect(&[both[0], "fault: GPU 0 (0000:06:00.0) Xid 119", both[1]]);

    node.kill();
    node.root.reboot();
    node.start(&[]);
    assert_eq!(node.conditions(), [""; 0]);

    node.root.log_kernel("NVRM: GPU 0000:9a:00.0: GPU has fallen off the bus.");
    node.expect(&[FELL_OFF]);
}

#[test]
fn a_call_for_recovery_ends_when_the_driver_takes_it_back() {
    let mut node = Watched::started(&Machine::genoa_h100());
    let root = node.root.clone();
    let change = |from: &str, to: &str| {
        let prefix = "NVRM: Xid (PCI:0000:9a:00): 154, GPU recovery action changed";
        root.log_kernel(&format!("{prefix} from {from} to {to}"));
    };
    let asked = "fault: GPU 3 (0000:9a:00.0) Xid 154";
    change("0x0 (None)", "0x3 (Drain P2P)");
    node.expect(&[asked]);
    change("0x3 (Drain P2P)", "0x0 (None)");
    node.expect(&[]);

    // NVML's copy of that comes late, and the next Xid shows that it has been heard.
    root.raise_xid(3, 154);
    root.raise_xid(0, 63);
    node.expect(&["Xid 63"]);
    node.kill();
    node.start(&[]);
    node.expect(&["Xid 63"]);
    change("0x0 (None)", "0x1 (GPU Reset Required)");
    node.expect(&[asked, "Xid 63"]);
}

#[test]
fn resume_clears_the_xids_of_a_node_in_no_cluster() {
    let mut node = Watched::started(&Machine::genoa_h100());
    node.root.log_kernel("NVRM: Xid (PCI:0000:9a:00): 79, GPU has fallen off the bus.");
    node.expect(&[FELL_OFF]);
    node.control.muster("node resume n1");
    node.expect(&[]);

    // It stays dismissed, and a later one counts, also on an agent that has lost its policy.
    node.kill();
    fs::remove_file(node.control.dir().join("n1/health-policy.pb")).unwrap();
    node.root.log_kernel("NVRM: Xid (PCI:0000:9a:00): 13, Graphics Exception");
    node.root.log_kernel("NVRM: Xid (PCI:0000:06:00): 119, Timeout after 6s");
    node.start(&[]);
    assert_eq!(node.conditions(), ["fault: GPU 0 (0000:06:00.0) Xid 119, GSP firmware timed out"]);
}

#[test]
fn an_agent_that_starts_without_the_server_judges_xids_by_the_policy_that_it_kept() {
    let mut node = Watched::started(&Machine::genoa_h100());
    wait_for("the policy", || node.control.dir().join("n1/health-policy.pb").exists());
    node.kill();
    node.control.kill();
    node.root.log_kernel("NVRM: Xid (PCI:0000:9a:00): 79, GPU has fallen off the bus.");
    let agent = node.control.agent("n1", &node.root, &[]);
    agent.wait_for_log("Xid 79, fell off the bus");
}

#[test]
fn one_child_serves_all_checks_and_ends_with_the_agent_even_in_a_hung_call() {
    let mut node = Watched::started(&Machine::icelake_l40s());
    let children = node.children();
    assert_eq!(children.len(), 1);
    node.root.edit_gpus(|state| state.gpus[0].remapping_failed = true);
    node.expect(&["could not remap"]);
    assert_eq!(node.children(), children);

    node.root.edit_gpus(|state| state.hang = true);
    node.kill();
    wait_for("the child to end", || !Path::new(&format!("/proc/{}/cwd", children[0])).exists());
}

#[test]
fn a_node_without_gpus_has_no_child_and_still_reports_changes() {
    let node = Watched::started(&Machine::cpu_node());
    node.root.set("sys/devices/system/cpu/online", "0-45");
    node.root.set("proc/meminfo", "MemTotal: 100000000 kB");
    wait_for("both losses", || {
        let shown = node.control.json("node show n1");
        shown["drift"].as_array().unwrap().iter().filter(|it| it["loss"] == true).count() == 2
    });
    assert_eq!(node.children(), [0; 0]);
}
