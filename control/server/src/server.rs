//! Starts and stops the control plane: the store, the CA, the listener and the executors.

use std::{fs::File, net::SocketAddr, path::Path, sync::Arc};

use anyhow::Context;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{
    attestation::Attestor,
    ca::{Ca, StoredCa},
    client_config::Config,
    control::Control,
    executors, grpc, listen, monitoring,
    settings::Settings,
    state::{Hub, State, Tables, credentials::Scope},
    state_dir::{ADMIN_CONFIG, check_first_start, lock_state_dir},
    store::{Store, location::Location},
    vault::Vault,
};

const CA: &str = "current";

pub struct Server {
    pub control: Arc<Control>,
    pub address: SocketAddr,
    tasks: JoinSet<anyhow::Result<()>>,
    _lock: File,
}

impl Server {
    /// With PostgreSQL, this waits for as long as another server leads.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let attestor = Attestor::new(settings.tpm_ca.as_deref())?;
        let lock = lock_state_dir(&settings.state_dir)?;
        crate::executors::boot::stop_leftover(&settings.state_dir).await?;
        let mut tasks = JoinSet::new();
        let leader = monitoring::spawn(&settings.monitoring, &mut tasks)?;
        let (store, tenure) = Location::new(&settings.state_dir, &settings.store)?.open().await?;
        tasks.spawn(async { Err(tenure.lost().await) });
        let (hub, ca) = open(&settings.state_dir, store)?;
        if settings.store.database.is_some() {
            hub.tell(State::expect_nodes_from_a_hung_leader);
        }
        if attestor.knows_makers() {
            hub.tell(|state| state.knows_tpm_makers = true);
        }
        let listener = listen::bind(settings.listen)?;
        let address = listener.local_addr()?;
        let endpoint = settings.endpoint(address)?;
        let control = Arc::new(Control {
            hub,
            ca,
            attestor,
            settings,
            endpoint,
            streams: Default::default(),
            telemetry: Arc::default(),
        });
        crate::console::spawn(&control, &control.settings.console, &mut tasks)?;
        write_admin_config(&control, address).await?;

        leader.get_or_init(|| control.clone());
        tasks.spawn(grpc::serve(control.clone(), listener));
        executors::spawn(&control, &mut tasks);
        tracing::info!("listening on {address}");
        Ok(Self { control, address, tasks, _lock: lock })
    }

    /// Returns when any part has failed, with the cause.
    pub async fn failure(&mut self) -> anyhow::Error {
        loop {
            tokio::select! {
                () = self.control.hub.stopped() => return anyhow::anyhow!("the writer has ended"),
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => return error,
                    Err(panic) => return panic.into(),
                },
            }
        }
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        executors::telemetry::store_sums(&self.control).await;
        self.control.hub.stop().await;
    }
}

/// Catches SIGINT and SIGTERM from now on, and is ready once either has come.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn open(dir: &Path, mut store: Box<dyn Store>) -> anyhow::Result<(Hub, Ca)> {
    let mut tables = Tables::load(store.load()?)?;
    let is_new = !tables.authorities.contains_key(CA);
    if is_new {
        check_first_start(dir)?;
    }
    let vault = Vault::open(dir, is_new)?;
    if is_new {
        tables.authorities.insert(CA, StoredCa::generate(&vault)?);
    }
    let ca = tables.authorities[CA].open(&vault)?;
    let what = if is_new { "cannot store the new CA" } else { "cannot migrate the store" };
    store.commit(&tables.take_changes()?).context(what)?;
    tables.settle();
    let state = State::new(tables, Arc::new(vault), ca.fingerprint.clone())?;
    Ok((Hub::start(state, store), ca))
}

/// Whoever holds the state directory is the admin, so a lost or revoked key is replaced at a start.
async fn write_admin_config(control: &Control, mut address: SocketAddr) -> anyhow::Result<()> {
    let path = control.settings.state_dir.join(ADMIN_CONFIG);
    let old = Config::read(&path).ok();
    let old_key = old.as_ref().map(|config| config.api_key.clone());
    let api_key = (control.hub)
        .write(|state| {
            Ok(old_key
                .filter(|key| state.authenticate(key).is_ok())
                .unwrap_or_else(|| state.create_key("admin", Scope::Admin, None).expose()))
        })
        .await?;
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let server = control.settings.advertise.clone().unwrap_or_else(|| address.to_string());
    let config = Config { server, api_key };
    if old.as_ref() != Some(&config) {
        config.write(&path)?;
    }
    Ok(())
}
