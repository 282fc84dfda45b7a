//! Machines without a TPM that turn up in a boot which Muster did not order.

use crate::{
    images::{diskless, use_images},
    machine::Power,
    site::{Site, name},
};

fn without_tpms() -> Site {
    let mut site = diskless(2);
    site.machines.values_mut().for_each(|machine| machine.lacks_tpm = true);
    use_images(&mut site, "old:1", "count: 1");
    site
}

/// Returns how many machines were cycled.
fn take_a_turn(site: &mut Site) -> usize {
    site.boot_all();
    site.settle();
    site.carry_out_orders()
}

#[test]
fn after_a_power_cut_each_is_cycled_once_and_the_cluster_returns() {
    let mut site = without_tpms();
    site.names().iter().for_each(|node| site.go_down(node, Power::Booting));
    assert_eq!([(); 4].map(|()| take_a_turn(&mut site)), [2, 1, 0, 0], "workers after their head");
    assert_eq!(site.state("c"), "ready");
}

#[test]
fn a_bmc_that_is_not_up_yet_is_asked_again() {
    let (mut site, free) = (without_tpms(), name("n2"));
    site.go_down(&free, Power::Booting);
    site.machines.get_mut(&free).unwrap().bmc_fails = true;
    assert_eq!(take_a_turn(&mut site), 0);
    site.boot_all();
    assert!(site.plan.boots.describe(&free).unwrap().ends_with("the BMC does not answer"));
    site.machines.get_mut(&free).unwrap().bmc_fails = false;
    assert_eq!(site.carry_out_orders(), 0);
    site.now = site.now.plus_seconds(30);
    assert_eq!(site.carry_out_orders(), 1);
}

#[test]
fn a_stranger_cannot_have_a_machine_started_that_is_off() {
    let (mut site, free) = (without_tpms(), name("n2"));
    site.go_down(&free, Power::Off);
    site.refuse_ticket(&free);
    assert_eq!(site.carry_out_orders(), 0);
    assert!(site.plan.boots.is_found_off(&free) && !site.plan.boots.expects(&free));
    site.now = site.now.plus_seconds(101);
    assert_eq!(site.carry_out_orders(), 0);
    assert!(site.plan.boots.attempts.is_empty());
}

#[test]
fn a_machine_is_let_in_once_its_bmc_returns_long_after_muster_gave_up() {
    let (mut site, free) = (without_tpms(), name("n2"));
    site.go_down(&free, Power::Booting);
    site.machines.get_mut(&free).unwrap().bmc_fails = true;
    for _ in 0..4 {
        take_a_turn(&mut site);
        site.now = site.now.plus_seconds(101);
    }
    assert!(site.plan.boots.has_failed(&free));
    site.machines.get_mut(&free).unwrap().bmc_fails = false;
    site.now = site.now.plus_seconds(1800);
    assert_eq!([(); 2].map(|()| take_a_turn(&mut site)), [1, 0]);
    assert!(site.nodes[&free].progress.is_some());
}

#[test]
fn a_stranger_cannot_have_a_member_cycled_that_is_only_cut_off() {
    let (mut site, worker) = (without_tpms(), name("n1"));
    site.set_connected(&worker, false);
    site.refuse_ticket(&worker);
    assert_eq!(site.carry_out_orders(), 0, "Slurm still hears from it");

    let (mut site, head) = (diskless(1), name("n0"));
    use_images(&mut site, "old:1", "count: 1");
    site.set_connected(&head, false);
    site.plan.boots.note_arrival(&head, site.now);
    site.now = site.now.plus_seconds(101);
    assert_eq!(site.carry_out_orders(), 0, "it has a TPM, so it needs no order");
}

#[test]
fn a_boot_is_not_ordered_until_the_bmc_has_started_the_machine() {
    let (mut site, free) = (without_tpms(), name("n2"));
    site.machines.get_mut(&free).unwrap().cannot_boot = true;
    site.cycle(&free);
    assert!(site.plan.boots.expects(&free));
    site.machines.get_mut(&free).unwrap().bmc_fails = true;
    site.now = site.now.plus_seconds(101);
    assert_eq!(site.carry_out_orders(), 0);
    assert!(site.plan.boots.is_under_way(&free) && !site.plan.boots.expects(&free));
}
