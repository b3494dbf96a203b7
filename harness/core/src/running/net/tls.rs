//! The HTTPS servers that towtank opens. Their keys and tokens are secrets, so none comes from the seed.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tower::BoxError;

use super::crypto;
use crate::error::{Error, Result};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(60);
/// Longer than the 90 s for which clients keep an idle connection.
const IDLE_PATIENCE: Duration = Duration::from_secs(300);

/// A server's certificate, and the one-off authority that signed it.
pub(crate) struct Identity {
    pub authority_pem: String,
    pub certificate_pem: String,
    pub key_pem: String,
    pub server_config: Arc<ServerConfig>,
}

impl Identity {
    pub fn for_hosts(hosts: &[&str]) -> Result<Self> {
        Self::generate(hosts).map_err(|error| Error::cluster(format!("cannot make a certificate: {error}")))
    }

    fn generate(hosts: &[&str]) -> Result<Self, BoxError> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "towtank authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        server.distinguished_name.push(DnType::CommonName, "towtank");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?;

        let server_config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Self {
            authority_pem: authority.pem(),
            certificate_pem: certificate.pem(),
            key_pem: key.serialize_pem(),
            server_config: server_config.into(),
        })
    }
}

pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 24];
    crypto().secure_random.fill(&mut bytes).map_err(|_| Error::cluster("the system gives no random numbers"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

pub(crate) async fn accept<F, B>(
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    respond: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> Infallible
where
    F: Future<Output = Response<B>> + Send + 'static,
    B: Reply,
{
    accept_peers(listener, tls, move |_| respond.clone()).await
}

/// `greet` gets the certificates that a client has shown, and gives what answers that client.
pub(crate) async fn accept_peers<R, F, B>(
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    greet: impl FnOnce(&[CertificateDer<'_>]) -> R + Clone + Send + 'static,
) -> Infallible
where
    R: Fn(Request<Incoming>) -> F + Send + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Reply,
{
    let acceptor = tokio_rustls::TlsAcceptor::from(tls);
    loop {
        let (handshake, greet) = (acceptor.accept(next_socket(&listener).await), greet.clone());
        tokio::spawn(async move {
            let stream = tokio::time::timeout(HANDSHAKE_PATIENCE, handshake).await.ok()?.ok()?;
            let respond = greet(stream.get_ref().1.peer_certificates().unwrap_or_default());
            converse(stream, respond).await
        });
    }
}

/// Without TLS.
#[cfg(feature = "cli")]
pub(crate) async fn accept_plain<F: Future<Output = Response<impl Reply>> + Send + 'static>(
    listener: TcpListener,
    respond: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> Infallible {
    loop {
        tokio::spawn(converse(next_socket(&listener).await, respond.clone()));
    }
}

pub(crate) trait Reply: http_body::Body<Data = bytes::Bytes, Error = Infallible> + Send + 'static {}

impl<B: http_body::Body<Data = bytes::Bytes, Error = Infallible> + Send + 'static> Reply for B {}

async fn next_socket(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) if socket.set_nodelay(true).is_ok() => return socket,
            Ok(_) => {}
            // Out of file descriptors, until some connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn converse<F: Future<Output = Response<impl Reply>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    respond: impl Fn(Request<Incoming>) -> F,
) -> Option<()> {
    let service = hyper::service::service_fn(move |request| respond(request).map(Ok::<_, Infallible>));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_PATIENCE);
    http.serve_connection(TokioIo::new(stream), service).await.ok()
}
