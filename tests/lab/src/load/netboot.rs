//! A diskless machine behind a simulated BMC. Whenever that starts it from the network, it asks the
//! boot service what iPXE would, and runs the agent's real session until it is told to reboot.

use std::{
    net::Ipv4Addr,
    process::Command,
    sync::{Arc, atomic::AtomicUsize, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, bail};
use muster_agent::{
    links,
    session::{Identity, Session},
};
use muster_proto::v1::{Facts, Health};
use nix::unistd::gettid;
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};

use super::{host, role};
use crate::{
    bmc::{Source, VendorBmc},
    guests::{ip, isolate_network},
};

const POLL: Duration = Duration::from_millis(100);

pub struct Netboot {
    pub bmc: Arc<VendorBmc>,
    pub facts: Facts,
    /// Declared for it, in a /24.
    pub address: Ipv4Addr,
    pub server: Ipv4Addr,
}

/// A thread with a network of its own, which ends when this is dropped.
pub struct Plugged {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Netboot {
    pub fn plug(self, bridge: &str) -> Result<Plugged> {
        let port = format!("port{}", self.address.octets()[3]);
        let mac = self.facts.nics[0].mac.clone();
        let (isolated, thread_id) = mpsc::channel();
        let (cabled, is_cabled) = mpsc::channel();
        let (stop, stopped) = oneshot::channel::<()>();
        let thread = thread::spawn(move || {
            isolate_network().unwrap();
            isolated.send(gettid()).unwrap();
            let () = is_cabled.recv().unwrap();
            ip(&format!("address add {}/24 dev eth0", self.address)).unwrap();
            ip("link set eth0 up").unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::select! {
                    ended = self.follow_power() => ended.unwrap(),
                    _ = stopped => {}
                }
            });
        });
        let thread_id = thread_id.recv()?;
        ip(&format!("link add {port} type veth peer name eth0 address {mac} netns {thread_id}"))?;
        ip(&format!("link set {port} master {bridge} up"))?;
        cabled.send(())?;
        Ok(Plugged { stop: Some(stop), thread: Some(thread) })
    }

    async fn follow_power(&self) -> Result<()> {
        loop {
            let boot = self.bmc.present_boot();
            let Some((number, Source::Network)) = boot else {
                sleep(POLL).await;
                continue;
            };
            self.bmc.finish_post();
            let cut = async {
                while self.bmc.present_boot() == boot {
                    sleep(POLL).await;
                }
            };
            tokio::select! {
                ended = self.run(number) => {
                    ended?;
                    self.bmc.reboot();
                }
                () = cut => {}
            }
        }
    }

    /// Returns when the control plane orders a reboot.
    async fn run(&self, boot_number: usize) -> Result<()> {
        let script = self.fetch("boot.ipxe").await?;
        let Some(image) =
            script.lines().find_map(|line| line.strip_prefix("echo Muster: booting "))
        else {
            bail!("the script names no image: {script}");
        };
        let ticket = self.fetch(&format!("{}/ticket?fresh", image.replace(':', "/"))).await?;
        let (link, applier, _) = links::connect();
        let mut reboot_orders = link.reboot.subscribe();
        let session = Session {
            servers: vec![format!("{}:7443", self.server)],
            token: Some(ticket.parse()?),
            name: None,
            address: None,
            host: host(&self.facts.hostname),
            boot_id: format!("boot {boot_number}"),
            facts: watch::channel(Arc::new(self.facts.clone())).1,
            health: watch::channel(Health::default()).1,
            samples: watch::channel(None).1,
            report_clock: Box::new(drop),
            link,
        };
        let starts = AtomicUsize::default();
        tokio::select! {
            refusal = Box::pin(session.run(Identity::in_memory()?)) => bail!("{refusal}"),
            never = role::play(applier, &starts, watch::channel(Vec::new()).1) => match never {},
            ordered = reboot_orders.changed() => Ok(ordered?),
        }
    }

    /// Asks until it is answered, as iPXE does.
    async fn fetch(&self, file: &str) -> Result<String> {
        let url = format!("http://{}:7480/machines/{}/{file}", self.server, self.facts.nics[0].mac);
        loop {
            let output = Command::new("curl").args(["-sf", "--noproxy", "*", &url]).output();
            let Ok(output) = output else { bail!("cannot run curl: install it") };
            if output.status.success() {
                return Ok(String::from_utf8(output.stdout)?);
            }
            sleep(POLL * 5).await;
        }
    }
}

impl Drop for Plugged {
    fn drop(&mut self) {
        self.stop = None;
        self.thread.take().map(JoinHandle::join);
    }
}
