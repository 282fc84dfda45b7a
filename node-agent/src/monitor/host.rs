//! Probes sysfs on a thread of its own, since a read from a sick device can block.
//! Its readings are the monitor's clock.

use std::{path::Path, sync::Arc, thread};

use muster_proto::v1::{Condition, Facts};
use tokio::sync::watch;

use super::{Conditions, Options, lldp};
use crate::{
    health::{disks, flaps, memory, mounts, nvme, pcie, peer_to_peer, refused_modules},
    probe::{self, Prober},
};

/// Catches what has no cheap sign, such as a swapped disk.
const ROUNDS_PER_FULL_PROBE: u64 = 90;
/// Some counters cost a command to an adapter's or a drive's firmware.
const ROUNDS_PER_WEAR_CHECK: u64 = 3;

/// Every reading is sent, changed or not.
pub async fn start(options: &Options, conditions: &Conditions) -> watch::Receiver<Arc<Facts>> {
    let (readings, mut receiver) = watch::channel(Arc::default());
    let (options, conditions) = (options.clone(), conditions.clone());
    thread::spawn(move || watch(&options, &conditions, &readings));
    receiver.changed().await.expect("the probe thread outlives its receiver");
    receiver
}

fn watch(options: &Options, conditions: &Conditions, readings: &watch::Sender<Arc<Facts>>) {
    let mut prober = Prober::new(&options.root);
    // An agent without root hears no switch.
    let mut lldp = lldp::Listener::open().ok();
    let mut wear = Wear::default();
    let mut refusals = refused_modules::Watch::default();
    for round in 1_u64.. {
        conditions.set("disks", disks::check(&options.root, options.state_dir.as_deref()));
        conditions.set("mounts", mounts::check(&options.root));
        conditions.set("modules", refusals.run(&options.root));
        let mut facts = prober.facts().clone();
        conditions.set("peer-to-peer", peer_to_peer::check(&options.root, &facts));
        if round % ROUNDS_PER_WEAR_CHECK == 1 {
            conditions.set("wear", wear.check(&options.root, &facts));
        }
        if let Some(lldp) = &mut lldp {
            lldp.name_switches(&mut facts.nics);
        }
        if readings.send(Arc::new(facts)).is_err() {
            return;
        }
        thread::sleep(options.probe_interval);
        if round % ROUNDS_PER_FULL_PROBE == 0 { prober.probe_all() } else { prober.refresh() }
    }
}

/// The checks for parts that still work, but worse than they did.
#[derive(Default)]
struct Wear {
    flaps: flaps::Watch,
    memory: memory::Watch,
    nvme: nvme::Watch,
    pcie: pcie::Watch,
}

impl Wear {
    fn check(&mut self, root: &Path, facts: &Facts) -> Vec<Condition> {
        let now = probe::uptime(root);
        let mut conditions = self.memory.run(root, now);
        conditions.extend(self.nvme.run(root));
        conditions.extend(self.pcie.run(root, facts, now));
        conditions.extend(self.flaps.run(root, &facts.infiniband, now));
        conditions
    }
}
