//! Calls to real HTTP servers, made on the wall's clock while the virtual one stands still.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    runtime::Runtime,
};
use tower::BoxError;
use towtank_fakeapi::{WebhookCall, WebhookTransport};

use crate::running::Pace;

const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub(crate) struct HttpClient {
    /// Absent on a real target, whose clock cannot be held.
    pace: Option<Arc<Pace>>,
}

impl HttpClient {
    pub fn holding(pace: Arc<Pace>) -> Self {
        Self { pace: Some(pace) }
    }

    /// The URI is absolute. `roots` is PEM; when it is empty, the system's certificates are trusted.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        roots: Vec<u8>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, String> {
        let call = async {
            let task =
                io_runtime()?.spawn(async move { tokio::time::timeout(timeout, exchange(request, &roots)).await });
            match task.await.map_err(|error| error.to_string())? {
                Ok(outcome) => outcome.map_err(|error| error.to_string()),
                Err(_) => Err("context deadline exceeded".to_owned()),
            }
        };
        match &self.pace {
            Some(pace) => pace.during_real_call(call).await,
            None => call.await,
        }
    }
}

impl WebhookTransport for HttpClient {
    fn post(&self, call: WebhookCall) -> BoxFuture<'static, Result<Vec<u8>, String>> {
        let client = self.clone();
        Box::pin(async move {
            let request = Request::post(&call.url).header(header::CONTENT_TYPE, "application/json");
            let request = request.body(call.body.into()).map_err(|error| error.to_string())?;
            let response = client.send(request, call.ca_bundle, call.timeout).await?;
            if !response.status().is_success() {
                return Err(format!("the server responded with the status code {}", response.status().as_u16()));
            }
            Ok(response.into_body().into())
        })
    }
}

#[cfg(feature = "keda")]
impl towtank_keda::Http for HttpClient {
    fn send(
        &self,
        request: Request<Bytes>,
        ca: Vec<u8>,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<Response<Bytes>, String>> {
        Box::pin(self.send(request, ca, timeout))
    }
}

/// Timeouts need real timers, which the cluster's own runtime does not have.
pub(crate) fn io_runtime() -> Result<&'static Runtime, String> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(ToString::to_string)
}

async fn exchange(mut request: Request<Bytes>, roots: &[u8]) -> Result<Response<Bytes>, BoxError> {
    let uri = request.uri().clone();
    let (secure, default_port) = match uri.scheme_str() {
        Some("https") => (true, 443),
        Some("http") => (false, 80),
        _ => return Err(format!("{uri} is not an http or https address").into()),
    };
    let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(default_port));
    let authority = if port == default_port { host.to_owned() } else { format!("{host}:{port}") };
    request.headers_mut().insert(header::HOST, authority.parse()?);
    *request.uri_mut() = uri.path_and_query().map_or("/", |target| target.as_str()).parse()?;

    let host = host.trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, port)).await?;
    if !secure {
        return converse(socket, request).await;
    }
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls_config(roots)?));
    converse(connector.connect(ServerName::try_from(host.to_owned())?, socket).await?, request).await
}

#[allow(deprecated, reason = "the alternative needs cmake to build, for algorithms that loopback has no use for")]
pub(crate) fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls_config(pem: &[u8]) -> Result<ClientConfig, BoxError> {
    let mut roots = RootCertStore::empty();
    if pem.is_empty() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    let builder = ClientConfig::builder_with_provider(crypto());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, BoxError> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
}

/// Listens from now on, so that a signal right after the start is not missed.
#[cfg(unix)]
pub(crate) fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move { _ = towtank_runtime::first_of(interrupt.recv(), terminate.recv()).await })
}

#[cfg(not(unix))]
pub(crate) fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
