//! Serves loaders, their scripts, images and each machine's initrd. No route takes a credential, as
//! a booting machine has none; the one secret here, the ticket, is the server's to give or refuse.

use std::{
    fs::File,
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::{ConnectInfo, Path, RawQuery, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use muster_model::{
    boot::{BootSubnet, ImageRef},
    machine::{ConsolePort, Mac},
};
use tokio::{
    net::TcpListener,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tower::ServiceExt;

use super::{
    boot_scripts,
    images::{Image, Part, Store},
    loaders::{GRUB, GRUB_CONFIG, IPXE_UEFI, MOK_MANAGER, SHIM},
    node_initrd,
};
use crate::listen;

/// Enough to fill any link. Each holds under 1 MiB, and further machines wait their turn.
const MAX_DOWNLOADS: usize = 64;
/// Leaves files to open for the agents' sessions.
const MAX_CONNECTIONS: usize = 8192;
const MAX_CONNECTION_LIFE: Duration = Duration::from_secs(3600);
const MAX_BUFFER_BYTES: usize = 16 << 10;
const CHUNK_BYTES: usize = 256 << 10;
const MAX_WAIT: Duration = Duration::from_secs(120);
/// A machine that takes nothing for this long loses its turn.
const MAX_STALL: Duration = Duration::from_secs(30);
/// What a machine's own archive is padded to, where its length is sent before it is made.
const NODE_INITRD_BYTES: usize = 16 << 10;

/// An answer, or the reason that there is none.
pub type Reply<T> = oneshot::Sender<Result<T, String>>;

/// What the service needs to know of a machine that calls from `peer`.
pub enum Question {
    Image {
        mac: Mac,
        peer: Ipv4Addr,
        /// `None`: boot from the next device.
        reply: Reply<Option<(ImageRef, ConsolePort)>>,
    },
    /// The machine has fetched `image`, and is about to start it or runs it.
    Ticket {
        mac: Mac,
        peer: Ipv4Addr,
        image: ImageRef,
        /// It has been a node since it booted.
        may_run_jobs: bool,
        reply: Reply<String>,
    },
}

struct Service {
    address: SocketAddrV4,
    own: BootSubnet,
    loaders: PathBuf,
    enroll_port: u16,
    store: Store,
    questions: mpsc::Sender<Question>,
    downloads: Arc<Semaphore>,
}

type Refusal = (StatusCode, String);

/// `own` is the server's subnet, and `loaders` the folder that TFTP serves too.
pub async fn serve(
    listener: TcpListener,
    own: BootSubnet,
    loaders: PathBuf,
    enroll_port: u16,
    store: Store,
    questions: mpsc::Sender<Question>,
) -> io::Result<()> {
    let local = listener.local_addr()?;
    let address = SocketAddrV4::new(ipv4(local), local.port());
    let downloads = Arc::new(Semaphore::new(MAX_DOWNLOADS));
    let service = Service { address, own, loaders, enroll_port, store, questions, downloads };
    let routes = Router::new()
        .route("/loaders/{*file}", get(loader))
        .route(&format!("/{GRUB_CONFIG}"), get(grub_start))
        .route("/boot.ipxe", get(ipxe_start))
        .route("/machines/{mac}/boot.ipxe", get(ipxe_script))
        .route("/machines/{mac}/grub.cfg", get(grub_script))
        .route("/machines/{mac}/{name}/{version}/initrd", get(grub_initrd))
        .route("/machines/{mac}/{name}/{version}/node.cpio", get(node_initrd))
        .route("/machines/{mac}/{name}/{version}/ticket", get(ticket))
        .route("/images/{name}/{version}/{file}", get(download))
        .with_state(Arc::new(service));
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    listen::accept_forever(listener, |stream, peer| {
        let (room, routes) = (connections.clone().try_acquire_owned(), routes.clone());
        async move {
            let _room = room?;
            let service = routes.map_request(move |mut request: http::Request<_>| {
                request.extensions_mut().insert(ConnectInfo(peer));
                request
            });
            // GRUB knows `Content-Length` in no other case.
            let connection = http1::Builder::new()
                .title_case_headers(true)
                .timer(TokioTimer::new())
                .header_read_timeout(listen::HANDSHAKE_TIMEOUT)
                .max_buf_size(MAX_BUFFER_BYTES)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
            Ok(timeout(MAX_CONNECTION_LIFE, connection).await??)
        }
    })
    .await
}

async fn loader(
    State(service): State<Arc<Service>>,
    Path(file): Path<String>,
) -> Result<Response, Refusal> {
    let missing = || (StatusCode::NOT_FOUND, "no such loader; see `muster doctor`\n".to_owned());
    // Shim doubles the slash.
    let file = [SHIM, GRUB, MOK_MANAGER, IPXE_UEFI]
        .into_iter()
        .find(|name| *name == file.trim_matches('/'));
    let file = File::open(service.loaders.join(file.ok_or_else(missing)?));
    let (size, body) = send(file.map_err(|_| missing())?, None)?;
    Ok(([(header::CONTENT_TYPE, "application/efi")], [(header::CONTENT_LENGTH, size)], body)
        .into_response())
}

async fn ipxe_start(State(service): State<Arc<Service>>) -> String {
    boot_scripts::ipxe_start(service.address)
}

async fn grub_start(State(service): State<Arc<Service>>) -> String {
    boot_scripts::grub_start(service.address)
}

async fn ipxe_script(
    State(service): State<Arc<Service>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path(mac): Path<Mac>,
) -> Result<String, Refusal> {
    Ok(match service.image_of(mac, peer).await? {
        Some((image, console)) => boot_scripts::ipxe(service.address, mac, &image, console),
        None => boot_scripts::IPXE_NEXT_DEVICE.into(),
    })
}

/// GRUB takes the body of any answer for the file, whatever its status. So a refusal is a script
/// too, and it comes here, before any download, if there would be no ticket.
async fn grub_script(
    State(service): State<Arc<Service>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path(mac): Path<Mac>,
) -> String {
    let script = async {
        let Some((stored, console)) = service.image_of(mac, peer).await? else {
            return Ok(boot_scripts::GRUB_NEXT_DEVICE.into());
        };
        service.ticket(mac, peer, stored.image.clone()).await?;
        Ok(boot_scripts::grub(service.address, mac, &stored, console))
    };
    script.await.unwrap_or_else(|(_, why): Refusal| boot_scripts::grub_refusal(&why))
}

async fn node_initrd(
    State(service): State<Arc<Service>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path((mac, name, version)): Path<(Mac, String, String)>,
) -> Result<Response, Refusal> {
    let image = service.image(&name, &version)?.image;
    let ticket = service.ticket(mac, peer, image.clone()).await?;
    let archive = service.archive(mac, peer, &image, &ticket).map_err(failed)?;
    Ok(([(header::CACHE_CONTROL, "no-store")], archive).into_response())
}

/// GRUB would boot a refusal, so that waits until GRUB has given up, which takes it 30 seconds.
async fn grub_initrd(
    State(service): State<Arc<Service>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path((mac, name, version)): Path<(Mac, String, String)>,
) -> Result<Response, Refusal> {
    let answer = whole_initrd(service, peer, mac, &name, &version).await;
    if answer.is_err() {
        sleep(MAX_WAIT).await;
    }
    answer
}

/// All three archives. The last is made after the long download, as it holds the ticket and the
/// time by which the machine sets its clock.
async fn whole_initrd(
    service: Arc<Service>,
    peer: SocketAddr,
    mac: Mac,
    name: &str,
    version: &str,
) -> Result<Response, Refusal> {
    let image = service.image(name, version)?.image;
    let (root, muster) = (service.open(&image, Part::Root)?, service.open(&image, Part::Muster)?);
    let size = length(&root)? + length(&muster)? + NODE_INITRD_BYTES as u64;
    let first_ticket = service.ticket(mac, peer, image.clone()).await?;
    let Some(turn) = service.turn().await else { return Ok(try_later()) };
    let body = body_from(Some(turn), move |chunks| async move {
        stream(root, &chunks).await?;
        stream(muster, &chunks).await?;
        let room = timeout(MAX_STALL, chunks.reserve()).await??;
        let ticket = service.ticket(mac, peer, image.clone()).await.unwrap_or(first_ticket);
        let mut archive = service.archive(mac, peer, &image, &ticket)?;
        anyhow::ensure!(archive.len() <= NODE_INITRD_BYTES, "the archive of {mac} is too long");
        archive.resize(NODE_INITRD_BYTES, 0);
        room.send(Ok(archive.into()));
        Ok(())
    });
    Ok(([(header::CACHE_CONTROL, "no-store")], [(header::CONTENT_LENGTH, size)], body)
        .into_response())
}

/// For a running machine whose ticket or key was refused. It says if it has never enrolled.
async fn ticket(
    State(service): State<Arc<Service>>,
    RawQuery(query): RawQuery,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Path((mac, name, version)): Path<(Mac, String, String)>,
) -> Result<Response, Refusal> {
    let (peer, image) = (ipv4(peer), service.image(&name, &version)?.image);
    let may_run_jobs = query.as_deref() != Some("fresh");
    let ticket =
        service.ask(|reply| Question::Ticket { mac, peer, image, may_run_jobs, reply }).await?;
    Ok(([(header::CACHE_CONTROL, "no-store")], ticket).into_response())
}

async fn download(
    State(service): State<Arc<Service>>,
    Path((name, version, file)): Path<(String, String, String)>,
) -> Result<Response, Refusal> {
    let image = service.image(&name, &version)?.image;
    let part = Part::ALL.into_iter().find(|part| part.file_name() == file).ok_or_else(not_found)?;
    let Some(turn) = service.turn().await else { return Ok(try_later()) };
    let (size, body) = send(service.open(&image, part)?, Some(turn))?;
    Ok(([(header::CONTENT_LENGTH, size)], body).into_response())
}

type Chunks = mpsc::Sender<io::Result<Bytes>>;

fn send(file: File, turn: Option<OwnedSemaphorePermit>) -> Result<(u64, Body), Refusal> {
    Ok((length(&file)?, body_from(turn, |chunks| async move { stream(file, &chunks).await })))
}

fn body_from<F>(turn: Option<OwnedSemaphorePermit>, write: impl FnOnce(Chunks) -> F) -> Body
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let (chunks, body) = mpsc::channel(1);
    let writing = write(chunks);
    tokio::spawn(async move {
        if let Err(error) = writing.await {
            // Also after each HEAD, which firmware sends first.
            tracing::debug!("a machine's download ended early: {error}");
        }
        drop(turn);
    });
    Body::from_stream(ReceiverStream::new(body))
}

async fn stream(file: File, chunks: &Chunks) -> anyhow::Result<()> {
    let mut left = file.metadata()?.len();
    let file = Arc::new(file);
    while left > 0 {
        let room = timeout(MAX_STALL, chunks.reserve()).await??;
        let (file, length) = (file.clone(), left.min(CHUNK_BYTES as u64));
        // Allocated here, as each thread of the blocking pool would keep a heap of its own.
        let mut chunk = vec![0; length as usize];
        let read = spawn_blocking(move || (&*file).read_exact(&mut chunk).map(|()| chunk));
        room.send(Ok(read.await??.into()));
        left -= length;
    }
    Ok(())
}

impl Service {
    fn image(&self, name: &str, version: &str) -> Result<Image, Refusal> {
        let image = format!("{name}:{version}").parse().map_err(|_| not_found())?;
        self.store.get(&image).map_err(|_| not_found())
    }

    async fn image_of(
        &self,
        mac: Mac,
        peer: SocketAddr,
    ) -> Result<Option<(Image, ConsolePort)>, Refusal> {
        let image = self.ask(|reply| Question::Image { mac, peer: ipv4(peer), reply }).await?;
        let Some((image, console)) = image else { return Ok(None) };
        Ok(Some((self.store.get(&image).map_err(|_| not_found())?, console)))
    }

    fn open(&self, image: &ImageRef, part: Part) -> Result<File, Refusal> {
        File::open(self.store.path(image, part)).map_err(|_| not_found())
    }

    async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        timeout(MAX_WAIT, self.downloads.clone().acquire_owned()).await.ok()?.ok()
    }

    fn archive(
        &self,
        mac: Mac,
        peer: SocketAddr,
        image: &ImageRef,
        ticket: &str,
    ) -> io::Result<Vec<u8>> {
        let is_routed = !self.own.subnet.contains(&ipv4(peer));
        node_initrd::make(mac, image, ticket, self.address, self.enroll_port, is_routed)
    }

    async fn ticket(&self, mac: Mac, peer: SocketAddr, image: ImageRef) -> Result<String, Refusal> {
        let peer = ipv4(peer);
        self.ask(|reply| Question::Ticket { mac, peer, image, may_run_jobs: false, reply }).await
    }

    async fn ask<T>(&self, question: impl FnOnce(Reply<T>) -> Question) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        let busy = || (StatusCode::SERVICE_UNAVAILABLE, "the server is busy\n".to_owned());
        self.questions.try_send(question(reply)).map_err(|_| busy())?;
        answer.await.map_err(|_| busy())?.map_err(|reason| (StatusCode::FORBIDDEN, reason + "\n"))
    }
}

fn length(file: &File) -> Result<u64, Refusal> {
    Ok(file.metadata().map_err(failed)?.len())
}

fn failed(error: io::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

fn try_later() -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "5")]).into_response()
}

fn not_found() -> Refusal {
    (StatusCode::NOT_FOUND, "no such image file\n".into())
}

fn ipv4(address: SocketAddr) -> Ipv4Addr {
    match address.ip().to_canonical() {
        IpAddr::V4(address) => address,
        IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED,
    }
}
