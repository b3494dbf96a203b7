//! Internal to towtank, with no stable API: an in-memory Kubernetes API server.
//!
//! A request is served from start to end under one lock, with no wait in between. The one thing that can take time, a
//! user's webhook, is called with the lock released, and the request then starts again (see `calls`).

mod admission;
mod apply;
mod auth {
    use crate::{context::*, error::ApiResult};
    use std::sync::Arc;
    pub fn admin() -> Arc<User> {
        Arc::default()
    }
    pub fn authenticate(_: &Context<'_>, _: &http::HeaderMap) -> ApiResult<Arc<User>> {
        Ok(admin())
    }
    pub fn authorize(_: &Context<'_>, _: &Attributes<'_>) -> ApiResult<()> {
        Ok(())
    }
}
mod body;
mod calls;
mod cel;
mod context;
mod crd;
mod discovery;
mod error;
mod kinds {
    use crate::{context::Context, error::ApiResult, resource::Resource, strategy::Write};
    use serde_json::Value;
    use std::sync::Arc;
    pub fn resources() -> &'static [Arc<Resource>] {
        &[]
    }
    pub fn bootstrap(_: &Context<'_>) {}
    pub fn admit(_: &Write<'_>, _: &mut Value) -> ApiResult<()> {
        Ok(())
    }
    pub fn admit_validated(_: &Write<'_>, _: &Value) -> ApiResult<()> {
        Ok(())
    }
    pub fn age(_: jiff::Timestamp, _: &Value) -> String {
        String::new()
    }
}
mod names;
mod openapi {
    pub fn serve(_: &crate::context::Context<'_>, _: &str, _: &str) -> crate::error::ApiResult<crate::strategy::Reply> {
        Err(crate::error::ApiError::unknown_path())
    }
}
mod options;
mod patch;
mod protobuf {
    pub fn decode(_: &[u8]) -> Result<serde_json::Value, String> {
        Err(String::new())
    }
}
mod read;
mod registry;
mod request;
mod resource;
mod routes;
mod schema;
mod selector;
mod server;
mod store;
mod strategy;
#[cfg(test)]
mod testing;
mod write;

pub use body::Body;
pub use options::{Options, WebhookCall, WebhookTransport};
pub use server::{ApiServer, MAX_BODY_BYTES, Trusted};
