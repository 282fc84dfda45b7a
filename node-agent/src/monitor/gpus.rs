//! Joins NVML's sample to each reading of the host, judges the result and publishes it.
//! It owns the NVML child, so GPU settings are applied here too.

use std::{path::PathBuf, sync::Arc, time::Duration};

use muster_proto::v1::{Facts, Upkeep};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use super::{Conditions, Options, memo::Memo};
use crate::{
    health::{self, gpus, infiniband},
    nvml::{self, Client, Failure, Sample, Settings},
};

/// What takes a new process is not tried again at every reading.
const READINGS_PER_RETRY: u32 = 15;

/// Takes the control plane's orders for the hardware.
#[derive(Clone)]
pub struct Keeper {
    orders: mpsc::Sender<(Order, oneshot::Sender<()>)>,
    mended: watch::Sender<u64>,
}

struct Order {
    cluster_id: String,
    settings: Option<Settings>,
    /// The node is drained and has no job.
    idle: bool,
}

impl Keeper {
    /// Returns when the GPUs are as ordered, or must wait for a drain, or health says why not.
    pub async fn follow(&self, cluster_id: &str, upkeep: &Upkeep) {
        let mended = upkeep.mended_unix_millis;
        self.mended.send_if_modified(|last| std::mem::replace(last, mended) < mended);
        let settings = upkeep.gpus.as_ref().map(Settings::from);
        let order = Order { cluster_id: cluster_id.into(), settings, idle: upkeep.idle };
        let (done, followed) = oneshot::channel();
        if self.orders.send((order, done)).await.is_ok() {
            let _ = followed.await;
        }
    }

    pub(super) fn mended(&self) -> watch::Receiver<u64> {
        self.mended.subscribe()
    }
}

struct Watch {
    root: PathBuf,
    conditions: Conditions,
    host: watch::Receiver<Arc<Facts>>,
    facts: watch::Sender<Arc<Facts>>,
    client: Client,
    answer: Option<Result<Sample, Failure>>,
    gpus: gpus::Check,
    infiniband: infiniband::Check,
    retry_gap: Duration,
    incomplete_samples: u32,
    order: Option<Order>,
    next_configure: Instant,
    /// The cluster that may have started jobs here since the boot.
    serving: Option<String>,
    serving_memo: Memo,
}

pub async fn start(
    options: &Options,
    conditions: &Conditions,
    host: watch::Receiver<Arc<Facts>>,
    client: Client,
) -> (watch::Receiver<Arc<Facts>>, Keeper) {
    let (facts, receiver) = watch::channel(Arc::default());
    let serving_memo = Memo::new(options, "serving.json");
    let mut watch = Watch {
        root: options.root.clone(),
        conditions: conditions.clone(),
        host,
        facts,
        client,
        answer: None,
        gpus: gpus::Check::default(),
        infiniband: infiniband::Check::default(),
        retry_gap: options.probe_interval * READINGS_PER_RETRY,
        incomplete_samples: 0,
        order: None,
        next_configure: Instant::now(),
        serving: serving_memo.load(),
        serving_memo,
    };
    watch.look().await;

    let (orders, order_receiver) = mpsc::channel(1);
    let (mended, mended_receiver) = watch::channel(0);
    tokio::spawn(watch.run(order_receiver, mended_receiver));
    (receiver, Keeper { orders, mended })
}

impl Watch {
    async fn run(
        mut self,
        mut orders: mpsc::Receiver<(Order, oneshot::Sender<()>)>,
        mut mended: watch::Receiver<u64>,
    ) {
        loop {
            tokio::select! {
                Ok(()) = self.host.changed() => {
                    self.look().await;
                    self.configure().await;
                }
                Some((order, done)) = orders.recv() => {
                    if self.order.as_ref().is_none_or(|last| last.settings != order.settings) {
                        self.next_configure = Instant::now();
                    }
                    self.order = Some(order);
                    self.configure().await;
                    drop(done);
                }
                Ok(()) = mended.changed() => {
                    self.gpus.forget_lost_links();
                    self.infiniband = infiniband::Check::default();
                }
                else => return,
            }
        }
    }

    async fn look(&mut self) {
        let answer = self.sample().await;
        let mut facts = Facts::clone(&self.host.borrow_and_update());
        // GPUs that do not answer are not known to be gone.
        facts.nvml = answer.is_err().then(|| self.facts.borrow().nvml.clone()).flatten();
        nvml::merge(&mut facts, &answer);

        // Health goes first, so that the cause of a change is known no later than the change.
        self.conditions.set("gpus", self.gpus.run(&self.root, &facts, &answer));
        self.conditions.set("infiniband", self.infiniband.run(&facts.infiniband));
        self.answer = Some(answer);
        if **self.facts.borrow() != facts {
            self.facts.send_replace(Arc::new(facts));
        }
    }

    /// NVML looks for the library and counts the GPUs once, so only a new child sees either come.
    async fn sample(&mut self) -> Result<Sample, Failure> {
        let on_bus = self.host.borrow().pci_gpus.len();
        let misses = self.incomplete_samples;
        let start_afresh = misses.is_power_of_two() || misses % READINGS_PER_RETRY == 1;
        let answer = match self.answer.take() {
            Some(Err(absent @ (Failure::NoLibrary | Failure::NoDriver))) if on_bus == 0 => {
                return Err(absent);
            }
            Some(Err(Failure::NoLibrary)) if !start_afresh => Err(Failure::NoLibrary),
            _ => {
                if start_afresh {
                    self.client.stop().await;
                }
                self.client.sample().await
            }
        };
        let is_complete = answer.as_ref().is_ok_and(|sample| sample.facts.gpus.len() >= on_bus);
        self.incomplete_samples = if is_complete { 0 } else { misses.wrapping_add(1) };
        if answer == Err(Failure::NoLibrary) || (answer == Err(Failure::NoDriver) && on_bus == 0) {
            self.client.stop().await;
        }
        answer
    }

    /// Changes the GPUs only where no job can be: before the first after a boot, or under a drain.
    async fn configure(&mut self) {
        let Some(order) = &self.order else { return };
        let is_fresh = self.serving.as_ref() != Some(&order.cluster_id);
        let unmet = order.settings.clone().filter(|settings| !self.holds(settings));
        match unmet {
            None => {
                self.conditions.set("gpu-settings", Vec::new());
                if is_fresh {
                    self.serving = Some(order.cluster_id.clone());
                    self.serving_memo.save(&order.cluster_id);
                }
            }
            Some(settings) if is_fresh || order.idle => {
                self.apply(&settings, is_fresh).await;
                if self.holds(&settings) {
                    Box::pin(self.configure()).await;
                }
            }
            Some(_) => {}
        }
    }

    fn holds(&self, settings: &Settings) -> bool {
        match &self.answer {
            Some(Ok(sample)) => sample.facts.gpus.iter().all(|gpu| settings.hold_on(gpu)),
            _ => self.host.borrow().pci_gpus.is_empty(),
        }
    }

    async fn apply(&mut self, settings: &Settings, before_slurmd: bool) {
        if !matches!(self.answer, Some(Ok(_))) || Instant::now() < self.next_configure {
            return;
        }
        let report = |conditions: &Conditions, message: &str, reboot_mends| {
            let severity = if before_slurmd { health::not_ready } else { health::fault };
            let mut condition = severity("gpu-settings", message.to_owned());
            condition.reboot_mends = reboot_mends;
            conditions.set("gpu-settings", vec![condition]);
        };
        if before_slurmd {
            report(&self.conditions, "the GPU settings are being applied", false);
        }
        tracing::info!(?settings, "applying GPU settings");
        let outcome = self.client.configure(settings).await;
        self.look().await;
        let failure = match outcome {
            Ok(()) if self.holds(settings) => return,
            Ok(()) => Failure::Other("the driver accepted them and shows others".into()),
            Err(failure) => failure,
        };
        self.next_configure = Instant::now() + self.retry_gap;
        let reboot_mends = matches!(failure, Failure::NeedsReboot(_) | Failure::Hang(_));
        report(
            &self.conditions,
            &format!("cannot apply the GPU settings: {failure}"),
            reboot_mends,
        );
    }
}
