//! Starts and stops the control plane: the store, the CA, the listener and the executors.

mod admission;
mod enroll;
mod frames;
mod grpc;
mod hearsay;
pub mod listen;
pub mod monitoring;
mod session;
mod settings;

use std::{
    fs::{DirBuilder, File, TryLockError},
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

pub use self::settings::{DEFAULT_STATE_DIR, Settings};
use crate::{
    ca::{Ca, StoredCa},
    client::Config,
    executors,
    state::{Hub, State, Tables, credentials::Scope},
    store::{Store, location::Location},
    vault::Vault,
};

pub const ADMIN_CONFIG: &str = "admin.toml";
pub const LOCK_FILE: &str = "server.lock";
const CA: &str = "current";

/// What every request and executor is given.
pub struct Control {
    pub hub: Hub,
    pub ca: Ca,
    pub settings: Settings,
    /// Where clients on other machines reach the gRPC listener.
    pub endpoint: String,
}

pub struct Server {
    pub control: Arc<Control>,
    pub address: SocketAddr,
    tasks: JoinSet<anyhow::Result<()>>,
    _lock: File,
}

/// Holds the directory for this process, creating it if need be.
pub fn lock_state_dir(dir: &Path) -> anyhow::Result<File> {
    let lock = (DirBuilder::new().recursive(true).mode(0o700).create(dir))
        .and_then(|()| File::create(dir.join(LOCK_FILE)))
        .with_context(|| format!("cannot use the state directory {}", dir.display()))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => bail!("another server is using {}", dir.display()),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock the state directory"),
    }
}

impl Server {
    /// With PostgreSQL, this waits for as long as another server leads.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let lock = lock_state_dir(&settings.state_dir)?;
        crate::boot::stop_leftover(&settings.state_dir).await?;
        let mut tasks = JoinSet::new();
        let leader = monitoring::spawn(&settings.monitoring, &mut tasks)?;
        let (store, tenure) = Location::new(&settings.state_dir, &settings.store)?.open().await?;
        tasks.spawn(async { Err(tenure.lost().await) });
        let (hub, ca) = open(&settings.state_dir, store)?;
        if settings.store.database.is_some() {
            hub.tell(State::expect_nodes_from_a_hung_leader);
        }
        let listener = listen::bind(settings.listen)?;
        let address = listener.local_addr()?;
        let endpoint = settings.endpoint(address)?;
        let control = Arc::new(Control { hub, ca, settings, endpoint });
        crate::console::spawn(&control, &control.settings.console, &mut tasks)?;
        write_admin_config(&control, address).await?;

        leader.get_or_init(|| control.hub.clone());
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

/// A new CA would lock every node out, so a lost store must not pass for a first start.
pub fn check_first_start(dir: &Path) -> anyhow::Result<()> {
    ensure!(
        !dir.join(ADMIN_CONFIG).exists(),
        "the store is empty, but {} has served before: give the --database that it used, or \
         `muster restore` a backup. To start afresh, remove {ADMIN_CONFIG}",
        dir.display()
    );
    Ok(())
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
        store.commit(&tables.take_changes()?).context("cannot store the new CA")?;
        tables.settle();
    }
    let ca = tables.authorities[CA].open(&vault)?;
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
                .unwrap_or_else(|| state.create_key("admin", Scope::Admin).expose()))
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
