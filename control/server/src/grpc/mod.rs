//! gRPC over TLS, and the gate that every request passes before its body is read.

mod enroll;
mod handshakes;
mod operations;
mod peer;
mod replies;
mod session;

use std::{net::IpAddr, pin::Pin, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::Response,
};
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use muster_proto::{
    tls,
    v1::{agent_server::AgentServer, enrollment_server::EnrollmentServer},
};
use rustls::{
    CipherSuite, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::server::TlsStream;
use tonic::{Status, service::Routes};
use tower::ServiceExt;

use self::{handshakes::Handshakes, peer::Peer};
use crate::{
    control::Control,
    error::{Error, Result},
    listen,
    operations::Caller,
};

const PING_INTERVAL: Duration = Duration::from_secs(90);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Time enough to enrol. A peer that has shown no credential by then gives its socket back.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STREAMS: u32 = 64;
/// The largest facts, a CSR and a TPM's proof.
const MAX_ENROLL_BYTES: usize = (1 << 20) + (16 << 10);
/// A head's report on the largest cluster.
const MAX_SESSION_BYTES: usize = 32 << 20;
const SESSION: &str = "/muster.v1.Agent/Session";
const FACTS: &str = "/muster.v1.Agent/ReportFacts";
const ATTACH: &str = "/muster.v1.Agent/Attach";
/// All that the server holds of a stream that nobody reads.
const STREAM_WINDOW_BYTES: u32 = 256 << 10;

/// Implements every service.
#[derive(Clone)]
struct Grpc(Arc<Control>);

pub async fn serve(control: Arc<Control>, listener: TcpListener) -> anyhow::Result<()> {
    let handshakes = Arc::new(Handshakes::new(tls_config(&control)?));
    let grpc = Grpc(control.clone());
    let enrollment =
        EnrollmentServer::new(grpc.clone()).max_decoding_message_size(MAX_ENROLL_BYTES);
    let sessions = AgentServer::new(grpc.clone()).max_decoding_message_size(MAX_SESSION_BYTES);
    let routes = Routes::new(enrollment).add_service(sessions);
    let router = operations::add_services(routes, &grpc)
        .into_axum_router()
        .layer(middleware::from_fn_with_state(control, gate))
        .with_state(());

    listen::accept_forever(listener, |stream, peer| {
        let (handshakes, router) = (handshakes.clone(), router.clone());
        async move {
            // Boxed, so that the task does not keep the handshake's memory for its whole life.
            let opening = Box::pin(async {
                tls::watch_for_silence(&stream)?;
                let stream =
                    timeout(listen::HANDSHAKE_TIMEOUT, handshakes.handshake(stream)).await??;
                speak_http(stream, peer.ip(), router)
            });
            let (mut connection, peer) = opening.await?;
            match timeout(STRANGER_TIMEOUT, &mut connection).await {
                Ok(ended) => Ok(ended?),
                Err(_) if peer.has_shown_a_credential() => Ok(connection.await?),
                Err(_) => anyhow::bail!("it has shown no credential"),
            }
        }
    })
    .await
}

type Connection = Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>;

fn speak_http(
    stream: TlsStream<TcpStream>,
    address: IpAddr,
    router: Router,
) -> anyhow::Result<(Connection, Arc<Peer>)> {
    let peer = Arc::new(Peer::new(address, stream.get_ref().1)?);
    let for_requests = peer.clone();
    let service = router.map_request(move |mut request: http::Request<_>| {
        request.extensions_mut().insert(for_requests.clone());
        request
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        // So that stalled streams never hold up the session.
        .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    Ok((Box::pin(connection), peer))
}

fn tls_config(control: &Control) -> anyhow::Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(control.ca.der.clone())?;
    // Enrolment and API keys come without a certificate.
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider())
        .allow_unauthenticated()
        .build()?;
    let (chain, key) = control.ca.certify_server(&[])?;
    // SHA-256 has its own instructions, which SHA-384 lacks on most CPUs.
    let mut provider = CryptoProvider::clone(&tls::provider());
    provider
        .cipher_suites
        .sort_by_key(|cipher_suite| cipher_suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    config.ignore_client_order = true;
    config.alpn_protocols = vec![tls::ALPN.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

async fn gate(State(control): State<Arc<Control>>, mut request: Request, next: Next) -> Response {
    let peer = Peer::of(request.extensions());
    let is_node = peer.key.get().is_some();
    let refusal = match request.uri().path() {
        "/muster.v1.Enrollment/Enroll" | "/muster.v1.Enrollment/ChallengeTpm" => {
            return next.run(request).await;
        }
        SESSION | FACTS | ATTACH if is_node => return next.run(request).await,
        SESSION | FACTS | ATTACH => {
            Error::Unauthenticated("a session needs a node's certificate".to_owned())
        }
        _ if is_node => Error::Denied("a node's certificate opens only its own session".to_owned()),
        _ => match authenticate(&control, request.headers()).await {
            Ok(caller) => {
                peer.note_api_key();
                request.extensions_mut().insert(caller);
                return next.run(request).await;
            }
            Err(error) => error,
        },
    };
    Status::from(refusal).into_http()
}

async fn authenticate(control: &Control, headers: &http::HeaderMap) -> Result<Caller> {
    let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let key = header.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned);
    let key = key.ok_or_else(|| Error::Unauthenticated("an API key is needed".to_owned()))?;
    control.hub.read(move |state| state.authenticate(&key)).await
}
