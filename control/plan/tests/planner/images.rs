//! Which diskless machine reboots when.

use std::sync::Arc;

use muster_hostlist::{expand, fold};
use muster_model::{
    boot::{GpuDriver, GpuMisfit, GpuTool, ImageContents, KernelModules, NvidiaDriver},
    cluster_state::ClusterState,
    conditions::{Check, Condition, Severity},
    hardware::{Hardware, PciGpu},
    reasons::Wait,
    units::Mebibytes,
};
use muster_plan::{ClusterOutlook, preview};

use crate::{
    machine::{FIRST_IMAGE, Power},
    revise,
    site::{Site, name},
};

/// `n0`, which becomes the head, and its workers.
pub fn diskless(workers: u8) -> Site {
    let mut site = Site::default();
    site.provision();
    for node in (0..=workers).map(|number| format!("n{number}")) {
        let hardware = Hardware::new(1, 4, 1, Mebibytes(8192));
        site.add(&node, Hardware { slurm: Some(name("24.11")), ..hardware });
        site.make_diskless(&name(&node));
    }
    site
}

pub fn use_images(site: &mut Site, image: &str, pool: &str) {
    let keys = format!(
        "health: {{ max_drained_percent: 50 }}, image: '{image}', storage: {{ nfs: 'nas:/c' }}, \
         pools: {{ p: {{ {pool} }} }}"
    );
    assert!(revise(site, "c", &keys));
    site.settle();
}

/// They must be given `image`.
fn reboot(site: &mut Site, hostlist: &str, image: &str) {
    for node in expand(hostlist).unwrap().iter().map(|node| name(node)) {
        site.go_down(&node, Power::Booting);
        site.boot(&node);
        assert_eq!(site.nodes[&node].booted.as_ref().unwrap().image, name(image));
    }
    site.settle();
}

fn seen(site: &Site) -> &ClusterOutlook {
    &site.outlook.clusters[&name("c")]
}

/// The drained nodes, and those that are told to reboot.
fn out(site: &Site) -> [String; 2] {
    [fold(site.plan.clusters[&name("c")].orders.drains.keys()), fold(site.outlook.reboots.keys())]
}

#[test]
fn slurm_hears_of_a_new_member_only_on_its_own_image() {
    let mut site = diskless(2);
    use_images(&mut site, "new:1", "count: 2");
    assert_eq!(out(&site), ["", "n[0-2]"]);
    assert_eq!(site.plan.clusters[&name("c")].live, None);

    reboot(&mut site, "n[0-1]", "new:1");
    assert_eq!(site.reports[&name("c")].nodes.len(), 1);
    assert_eq!(seen(&site).state, ClusterState::Starting);
    reboot(&mut site, "n2", "new:1");
    assert_eq!(seen(&site).state, ClusterState::Ready);
}

#[test]
fn a_pools_image_rolls_through_idle_nodes_first_and_waits_for_jobs() {
    let mut site = diskless(4);
    use_images(&mut site, "old:1", "count: 4");
    assert!(site.start(&name("n1"), None));
    site.round();
    use_images(&mut site, "old:1", "count: 4, image: 'new:1'");
    assert_eq!(out(&site), ["n[2-3]", "n[2-3]"]);

    reboot(&mut site, "n[2-3]", "new:1");
    assert_eq!(out(&site), ["n[1,4]", "n4"]);
    reboot(&mut site, "n4", "new:1");
    assert!(seen(&site).members.values().all(|wait| wait.to_string().contains("job on-n1")));
    assert_eq!(seen(&site).state, ClusterState::Updating);

    site.slurm("c").jobs.clear();
    site.settle();
    assert_eq!(out(&site), ["n1", "n1"]);
    reboot(&mut site, "n1", "new:1");
    assert_eq!((out(&site), seen(&site).state), (["", ""].map(String::from), ClusterState::Ready));
}

#[test]
fn a_bad_image_stops_at_its_first_nodes() {
    let mut site = diskless(4);
    use_images(&mut site, "old:1", "count: 4");
    use_images(&mut site, "old:1", "count: 4, image: 'new:1'");
    site.set_connected(&name("n1"), false);
    let condition = Condition::new(Severity::NotReady, Check::Nvml, "no driver");
    site.nodes.get_mut(&name("n2")).unwrap().conditions = vec![condition];
    reboot(&mut site, "n2", "new:1");
    assert_eq!(out(&site), ["n[1-2]", "n1"]);
    assert!(
        seen(&site).waits.iter().map(ToString::to_string).collect::<String>().contains("n2 unwell"),
        "{:?}",
        seen(&site)
    );
}

#[test]
fn the_head_goes_first_and_only_with_no_job_anywhere() {
    let mut site = diskless(2);
    use_images(&mut site, "old:1", "count: 2");
    assert!(site.start(&name("n2"), None));
    site.round();
    use_images(&mut site, "new:1", "count: 2");
    assert_eq!(out(&site), ["n[0-2]", ""]);
    site.slurm("c").jobs.clear();
    site.settle();
    assert_eq!(out(&site), ["n[0-2]", "n0"]);
    reboot(&mut site, "n0", "new:1");
    assert_eq!(out(&site), ["n[1-2]", "n[1-2]"]);
}

#[test]
fn an_image_that_is_missing_or_too_new_for_the_head_reboots_nothing() {
    let mut site = diskless(1);
    use_images(&mut site, "old:1", "count: 1");
    for (image, why) in [("typo:1", "there is no image typo:1"), ("next:1", "cannot serve")] {
        use_images(&mut site, "old:1", &format!("count: 1, image: '{image}'"));
        assert_eq!(out(&site), ["", ""]);
        assert!(
            seen(&site).waits.iter().map(ToString::to_string).collect::<String>().contains(why),
            "{:?}",
            seen(&site)
        );
    }
}

const V100: u32 = 0x1db5;
const H100: u32 = 0x2330;
const L40S: u32 = 0x26b9;
const B200: u32 = 0x2901;
const B300: u32 = 0x3182;

fn add_image(site: &mut Site, image: &str, gpu_driver: GpuDriver) {
    site.boot.images.insert(
        name(image),
        ImageContents { slurm: Some(name("24.11")), gpu_driver, proves_tpm: true },
    );
}

fn driver(version: &str, modules: KernelModules, tools: &[GpuTool]) -> GpuDriver {
    let tools = tools.iter().copied().collect();
    GpuDriver::Nvidia(NvidiaDriver { version: version.parse().unwrap(), modules, tools })
}

/// As a machine reports them on an image with no driver.
fn add_gpus_to_bus(site: &mut Site, node: &str, device_id: u32) {
    let node = site.nodes.get_mut(&name(node)).unwrap();
    let gpus = vec![PciGpu { device_id, ..PciGpu::default() }; 8];
    Arc::make_mut(&mut node.observed).pci_gpus = gpus.into();
    node.accepted = None;
}

fn misfit(site: &Site) -> Option<&GpuMisfit> {
    seen(site).waits.iter().find_map(|wait| match wait {
        Wait::ImageUnfitForGpus { misfit, .. } => Some(misfit),
        _ => None,
    })
}

#[test]
fn an_image_that_cannot_drive_a_pools_gpus_reboots_none_of_it_and_the_preview_says_why() {
    use GpuTool::{FabricManager, Nvlsm};
    use KernelModules::{Open, Proprietary};
    let whole = [FabricManager, Nvlsm];
    for (gpu, gpu_driver, expected) in [
        (L40S, GpuDriver::Absent, Some("it has no NVIDIA driver")),
        (L40S, GpuDriver::Unknown, None),
        (L40S, driver("550.163.01", Proprietary, &[]), None),
        (H100, driver("470.256.02", Proprietary, &[]), Some("h100 needs driver 520 or later")),
        (V100, driver("595.91.07", Open, &whole), Some("v100 needs driver 580 or earlier")),
        (V100, driver("580.95.05", Open, &[]), Some("v100 needs the proprietary kernel modules")),
        (B200, driver("550.163.01", Proprietary, &[]), Some("b200 needs driver 570 or later")),
        (B200, driver("595.91.07", Proprietary, &whole), Some("b200 needs the open kernel")),
        (B200, driver("595.91.07", Open, &[]), Some("need the fabric manager")),
        (B200, driver("595.91.07", Open, &[FabricManager]), Some("(nvlsm)")),
        (B200, driver("570.211.01", Open, &whole), None),
        (B300, driver("570.211.01", Open, &whole), Some("b300 needs driver 580 or later")),
        (B300, driver("595.91.07", Open, &whole), None),
    ] {
        let case = format!("{gpu:#x} on {gpu_driver:?}");
        let mut site = diskless(1);
        add_gpus_to_bus(&mut site, "n1", gpu);
        add_image(&mut site, "gpu:1", gpu_driver);
        use_images(&mut site, FIRST_IMAGE, "count: 1, image: 'gpu:1'");
        let previewed = preview(site.world(), &site.plan)[&name("c")].waits.concat();
        let Some(expected) = expected else {
            assert_eq!((misfit(&site), &*previewed), (None, ""), "{case}");
            assert_eq!(out(&site), ["", "n1"], "{case}");
            continue;
        };
        assert!(misfit(&site).is_some_and(|why| why.to_string().contains(expected)), "{case}");
        assert!(previewed.contains(expected), "{case}: {previewed}");
        assert_eq!(out(&site), ["", ""], "{case}");
        reboot(&mut site, "n1", FIRST_IMAGE);
    }
}

#[test]
fn a_pool_that_stays_on_an_image_with_no_driver_says_so() {
    let mut site = diskless(1);
    add_gpus_to_bus(&mut site, "n1", L40S);
    add_image(&mut site, FIRST_IMAGE, GpuDriver::Absent);
    use_images(&mut site, FIRST_IMAGE, "count: 1");
    assert_eq!(misfit(&site), Some(&GpuMisfit::NoDriver));
}

#[test]
fn an_image_that_one_pool_cannot_use_drains_no_other_member() {
    let mut site = diskless(2);
    use_images(&mut site, FIRST_IMAGE, "count: 2");
    let node = site.nodes.get_mut(&name("n1")).unwrap();
    // Fitted since the node was accepted.
    let gpus = vec![PciGpu { device_id: L40S, ..PciGpu::default() }];
    Arc::make_mut(&mut node.observed).pci_gpus = gpus.into();
    add_image(&mut site, "cpu:1", GpuDriver::Absent);
    use_images(&mut site, "cpu:1", "count: 2");
    assert_eq!(misfit(&site), Some(&GpuMisfit::NoDriver));
    assert_eq!(out(&site), ["", ""]);
}

#[test]
fn a_head_needs_no_driver_for_its_gpus() {
    let mut site = diskless(1);
    use_images(&mut site, FIRST_IMAGE, "count: 1");
    add_gpus_to_bus(&mut site, "n0", L40S);
    add_image(&mut site, "cpu:1", GpuDriver::Absent);
    use_images(&mut site, "cpu:1", "count: 1");
    assert_eq!(misfit(&site), None);
    assert_eq!(out(&site), ["n[0-1]", "n0"]);
}

#[test]
fn a_released_machine_is_clean_only_after_a_reboot() {
    let mut site = diskless(2);
    use_images(&mut site, "old:1", "count: 2");
    use_images(&mut site, "old:1", "count: 1");
    let released = muster_hostlist::fold(site.plan.releasing.keys());
    assert_eq!(released, "n2");
    reboot(&mut site, "n2", "old:1");
    assert!(site.plan.releasing.is_empty());
}

#[test]
fn a_reboot_that_never_arrived_and_is_no_longer_wanted_cycles_nothing() {
    let mut site = diskless(1);
    use_images(&mut site, "old:1", "count: 1");
    use_images(&mut site, "old:1", "count: 1, image: 'new:1'");
    assert_eq!(out(&site), ["n1", "n1"]);
    use_images(&mut site, "old:1", "count: 1");
    assert!(site.start(&name("n1"), None));
    site.round();
    ["n0", "n1"].into_iter().for_each(|node| site.set_connected(&name(node), false));
    site.now = site.now.plus_seconds(3600);
    assert_eq!(site.carry_out_orders(), 0);
}
