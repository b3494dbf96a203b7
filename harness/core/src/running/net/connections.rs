//! Connections to real HTTP servers, which stay open between calls.

use std::{collections::BTreeMap, io, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tower::BoxError;

use super::trust;

const MAX_REPLY_BYTES: usize = 16 << 20;
/// As many as client-go keeps for a host.
const MOST_IDLE: usize = 25;

type Connection = SendRequest<Full<Bytes>>;

/// A request extension: the loopback port to connect to, whichever host the request names.
#[derive(Clone, Copy)]
pub(super) struct LocalPort(pub u16);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Peer {
    host: String,
    port: u16,
    /// The name that its certificate must have, and the roots as PEM.
    tls: Option<(String, Vec<u8>)>,
}

#[derive(Default)]
pub(super) struct Connections(Mutex<BTreeMap<Peer, Vec<Connection>>>);

impl Connections {
    pub async fn exchange(&self, mut request: Request<Bytes>, roots: Vec<u8>) -> Result<Response<Bytes>, BoxError> {
        let peer = address(&mut request, roots)?;
        let idle = self.0.lock().get_mut(&peer).and_then(Vec::pop);
        let mut answered = None;
        if let Some(mut connection) = idle
            && connection.ready().await.is_ok()
        {
            // The server may have closed it just now, and then a new one is tried.
            answered = connection.send_request(request.clone().map(Full::new)).await.ok().zip(Some(connection));
        }
        let (response, connection) = match answered {
            Some(answered) => answered,
            None => {
                let mut connection = connect(&peer).await?;
                (connection.send_request(request.map(Full::new)).await?, connection)
            }
        };
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
        let mut all = self.0.lock();
        let idle = all.entry(peer).or_default();
        if idle.len() < MOST_IDLE {
            idle.push(connection);
        }
        Ok(Response::from_parts(head, body))
    }
}

/// Moves the host from the request's URI to its header.
fn address(request: &mut Request<Bytes>, roots: Vec<u8>) -> Result<Peer, BoxError> {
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
    let tls = secure.then(|| (host.to_owned(), roots));
    let (host, port) = request.extensions().get().map_or((host, port), |LocalPort(port)| ("127.0.0.1", *port));
    Ok(Peer { host: host.to_owned(), port, tls })
}

async fn connect(Peer { host, port, tls }: &Peer) -> Result<Connection, BoxError> {
    let socket = TcpStream::connect((host.as_str(), *port)).await.map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused => format!("dial tcp {host}:{port}: connect: connection refused"),
        _ => format!("dial tcp {host}:{port}: {error}"),
    })?;
    socket.set_nodelay(true)?;
    let Some((name, roots)) = tls else { return speak_http(socket).await };
    let connector = tokio_rustls::TlsConnector::from(Arc::new(trust::client_config(roots)?));
    let stream = connector.connect(ServerName::try_from(name.clone())?, socket).await;
    speak_http(stream.map_err(|error| trust::handshake_failure(&error))?).await
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Connection, BoxError> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
