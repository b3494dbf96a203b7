//! Lists and their pages.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::Response;
use towtank_machinery::json::{self, Value, json};

use super::Presenter;
use super::options::{ListOptions, reached};
use crate::Body;
use crate::context::Context;
use crate::error::{ApiError, ApiResult};
use crate::request::Request;
use crate::store::Stored;
use crate::write::Target;

pub struct Page {
    pub objects: Vec<Arc<Stored>>,
    pub metadata: Value,
}

pub fn list(
    cx: &Context<'_>,
    request: &Request<'_>,
    target: Target<'_>,
    presenter: &Presenter,
) -> ApiResult<Response<Body>> {
    let Page { objects, metadata } = select(cx, request, target)?;
    presenter.list(cx.calls, &objects, metadata)
}

pub fn select(cx: &Context<'_>, request: &Request<'_>, target: Target<'_>) -> ApiResult<Page> {
    let options = ListOptions::parse(cx, request.query, target, false)?;
    let (version, after) = start(cx, &options)?;
    cx.state.store.borrow_mut().note_list(cx.now);
    let store = cx.state.store.borrow();
    let Some(snapshot) = store.snapshot(&target.resource.storage, target.namespace, &after, version) else {
        let message = if after.is_empty() {
            "The resourceVersion for the provided list is too old."
        } else {
            "The provided continue parameter is too old to display a consistent list result. You can start a new list \
             without the continue parameter."
        };
        return Err(ApiError::new(410, "Expired", message));
    };
    // The watch cache, which serves version 0, knows no pages.
    let unlimited =
        options.limit == 0 || !request.attributes.name.is_empty() || options.version == Some(0) && after.is_empty();
    let mut rest = snapshot.into_iter();
    let matching = rest.by_ref().filter(|stored| options.filter.matches(stored));
    let objects: Vec<_> = matching.take(if unlimited { usize::MAX } else { options.limit }).cloned().collect();
    let mut metadata = json!({"resourceVersion": version.to_string()});
    if let Some(last) = objects.last().filter(|_| rest.len() > 0) {
        let token = json!({"v": "meta.k8s.io/v1", "rv": version, "start": *last.key});
        metadata["continue"] = BASE64_URL_SAFE_NO_PAD.encode(json::to_bytes(&token)).into();
        if !options.filter.has_selector() {
            metadata["remainingItemCount"] = rest.len().into();
        }
    }
    Ok(Page { objects, metadata })
}

/// The version to list, and the key after which to begin.
fn start(cx: &Context<'_>, options: &ListOptions<'_>) -> ApiResult<(u64, String)> {
    let wanted = options.version.unwrap_or(0);
    if options.continue_token.is_empty() {
        reached(cx, wanted)?;
        return Ok((if options.exact { wanted } else { cx.state.store.borrow().version() }, String::new()));
    }
    if wanted > 0 {
        return Err(ApiError::bad_request("specifying resource version is not allowed when using continue"));
    }
    let token = BASE64_URL_SAFE_NO_PAD.decode(options.continue_token).ok().and_then(|bytes| json::parse(&bytes).ok());
    let start = token.and_then(|token| Some((token["rv"].as_u64()?, token["start"].as_str()?.to_owned())));
    start.ok_or_else(|| ApiError::bad_request("invalid continue token: continue key is not valid"))
}
