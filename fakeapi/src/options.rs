//! How a server is set up.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

#[derive(Clone)]
pub struct Options {
    /// UIDs and generated names come from it.
    pub seed: u64,
    pub clock: Arc<dyn Fn() -> jiff::Timestamp + Send + Sync>,
    pub service_account_admission: bool,
    pub admin_token: String,
    /// When false, `managedFields` is kept only on objects that someone has applied to, which is faster.
    pub managed_fields: bool,
    /// Keeps little history beyond the last minute, and none an hour after the last list, which is faster. For where
    /// all clients list again after a 410.
    pub brief_history: bool,
    /// Makes UIDs random. Otherwise they sort in the order of creation, and so do ties that controllers break by UID.
    pub shuffle_uids: bool,
    /// Without one, every call of a user's webhook fails.
    pub webhook_transport: Option<Arc<dyn WebhookTransport>>,
}

/// An HTTPS POST of a JSON review.
pub struct WebhookCall {
    pub url: String,
    /// PEM. Empty when the configuration has none.
    pub ca_bundle: Vec<u8>,
    pub timeout: Duration,
    pub body: Vec<u8>,
}

pub trait WebhookTransport: Send + Sync {
    /// Gives the body of a successful reply.
    fn post(&self, call: WebhookCall) -> BoxFuture<'static, Result<Vec<u8>, String>>;
}
