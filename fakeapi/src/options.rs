//! How a server is set up.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::Response;

use crate::Flags;

#[derive(Clone)]
pub struct Options {
    /// UIDs and generated names come from it.
    pub seed: u64,
    pub clock: Arc<dyn Fn() -> jiff::Timestamp + Send + Sync>,
    /// Unless `flags` names the plugin.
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
    pub flags: Flags,
}

impl Options {
    /// Whether an admission plugin that upstream has on by default is on.
    pub(crate) fn runs(&self, plugin: &str) -> bool {
        self.flags.admission_plugins.get(plugin) != Some(&false)
    }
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
    fn post(&self, call: WebhookCall) -> BoxFuture<'static, Result<Response<Bytes>, String>>;

    /// Whether it can reach this URL although it is that of a Service.
    fn has_route(&self, _url: &str) -> bool {
        false
    }
}
