//! Calls to real HTTP servers, made on the wall's clock while the virtual one stands still.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use tokio::runtime::Runtime;

use super::connections::Connections;
use crate::running::Pace;

#[derive(Clone, Default)]
pub(crate) struct HttpClient {
    /// Absent on a real target, whose clock cannot be held.
    pace: Option<Arc<Pace>>,
    connections: Arc<Connections>,
}

impl HttpClient {
    pub fn holding(pace: Arc<Pace>) -> Self {
        Self { pace: Some(pace), ..Self::default() }
    }

    /// The URI is absolute. `roots` is PEM; when it is empty, the system's certificates are trusted.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        roots: Vec<u8>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, String> {
        let connections = self.connections.clone();
        let exchange = async move { tokio::time::timeout(timeout, connections.exchange(request, roots)).await };
        let call = async {
            let task = io_runtime()?.spawn(exchange);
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

#[cfg(feature = "keda")]
impl towtank_keda::Http for HttpClient {
    fn send(
        &self,
        request: Request<Bytes>,
        ca: Vec<u8>,
        timeout: Duration,
    ) -> futures::future::BoxFuture<'_, Result<Response<Bytes>, String>> {
        Box::pin(self.send(request, ca, timeout))
    }
}

/// Timeouts need real timers, which the cluster's own runtime does not have.
pub(crate) fn io_runtime() -> Result<&'static Runtime, String> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(ToString::to_string)
}

#[allow(deprecated, reason = "the alternative needs cmake to build, for algorithms that loopback has no use for")]
pub(crate) fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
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
