//! gRPC over TLS, and the gate that every request passes before its body is read.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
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
    RootCertStore, ServerConfig,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio::{net::TcpListener, time::timeout};
use tokio_rustls::TlsAcceptor;
use tonic::{Status, service::Routes};
use tower::ServiceExt;

use super::{Control, listen};
use crate::{
    api::{self, Grpc},
    ca::NodeKey,
    error::{Error, Result},
};

const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_STREAMS: u32 = 64;
/// The largest facts, and a CSR.
const MAX_ENROLL_BYTES: usize = (1 << 20) + (16 << 10);
/// A head's report on the largest cluster.
const MAX_AGENT_BYTES: usize = 32 << 20;

/// The far end of a connection.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    /// From a certificate of our CA. Whether it is revoked is decided at each use.
    pub key: Option<Arc<NodeKey>>,
}

impl Peer {
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get::<Self>().expect("every connection sets it").clone()
    }
}

pub async fn serve(control: Arc<Control>, listener: TcpListener) -> anyhow::Result<()> {
    let acceptor = acceptor(&control)?;
    let grpc = Grpc(control.clone());
    let routes = Routes::default()
        .add_service(
            EnrollmentServer::new(grpc.clone()).max_decoding_message_size(MAX_ENROLL_BYTES),
        )
        .add_service(AgentServer::new(grpc.clone()).max_decoding_message_size(MAX_AGENT_BYTES));
    let router = (api::add_services(routes, &grpc).into_axum_router())
        .layer(middleware::from_fn_with_state(control, gate))
        .with_state(());

    listen::accept_forever(listener, |stream, peer| {
        let (acceptor, router) = (acceptor.clone(), router.clone());
        async move {
            let stream = timeout(listen::HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let key = certificate.map(NodeKey::from_certificate).transpose()?.map(Arc::new);
            let peer = Peer { address: peer.ip().to_canonical(), key };
            let service = router.map_request(move |mut request: http::Request<_>| {
                request.extensions_mut().insert(peer.clone());
                request
            });
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
                .max_concurrent_streams(MAX_STREAMS)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service))
                .await?;
            Ok(())
        }
    })
    .await
}

fn acceptor(control: &Control) -> anyhow::Result<TlsAcceptor> {
    let mut roots = RootCertStore::empty();
    roots.add(control.ca.der.clone())?;
    // Enrolment and API keys come without a certificate.
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider())
        .allow_unauthenticated()
        .build()?;
    let (chain, key) = control.ca.certify_server(&[])?;
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![tls::ALPN.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

async fn gate(State(control): State<Arc<Control>>, mut request: Request, next: Next) -> Response {
    let is_node = request.extensions().get::<Peer>().is_some_and(|peer| peer.key.is_some());
    let refusal = match request.uri().path() {
        "/muster.v1.Enrollment/Enroll" => return next.run(request).await,
        "/muster.v1.Agent/Session" if is_node => return next.run(request).await,
        "/muster.v1.Agent/Session" => {
            Error::Unauthenticated("a session needs a node's certificate".to_owned())
        }
        _ if is_node => Error::Denied("a node's certificate opens only its own session".to_owned()),
        _ => match authenticate(&control, request.headers()).await {
            Ok(caller) => {
                request.extensions_mut().insert(caller);
                return next.run(request).await;
            }
            Err(error) => error,
        },
    };
    Status::from(refusal).into_http()
}

async fn authenticate(control: &Control, headers: &http::HeaderMap) -> Result<api::Caller> {
    let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let key = header.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned);
    let key = key.ok_or_else(|| Error::Unauthenticated("an API key is needed".to_owned()))?;
    control.hub.read(move |state| state.authenticate(&key)).await
}
