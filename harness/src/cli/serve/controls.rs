//! The routes that are towtank's own, and not the API server's.

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use towtank_fakeapi::{ApiServer, Body, MAX_BODY_BYTES};
use towtank_kueue::{Config, Metrics};
use towtank_runtime::json::json;

use super::{ADVANCE_PATH, Link, sockets::parameter};
use crate::{
    error::{Error, Result},
    input::{Controllers, Document, MetricsChange, limits::parse_wait},
    running::{
        Running,
        responses::{json_response, status_response},
    },
};

#[derive(Clone, Copy)]
pub(super) enum Control {
    Advance,
    KueueMetrics,
    /// Makes the change that the request's body describes.
    Change(fn(&Running, &ApiServer, &str) -> Result),
}

impl Control {
    pub fn at(path: &str) -> Option<Self> {
        Some(match path {
            ADVANCE_PATH => Self::Advance,
            "/towtank/v1/load" => Self::Change(|running, _, body| change_load(running, "load", body)),
            "/towtank/v1/metric" => Self::Change(|running, _, body| change_load(running, "metric", body)),
            "/towtank/v1/queue" => Self::Change(|running, _, body| change_load(running, "queue", body)),
            "/towtank/v1/controllers" => Self::Change(choose_controllers),
            "/towtank/v1/kueue" => Self::Change(restart_kueue),
            "/towtank/v1/kueue/metrics" => Self::KueueMetrics,
            _ => return None,
        })
    }

    pub async fn respond(self, link: &Link, request: Request<Bytes>) -> Option<Response<Body>> {
        let (headers, path) = (request.headers().clone(), request.uri().path().to_owned());
        let method = if matches!(self, Self::KueueMetrics) { Method::GET } else { Method::POST };
        let verb = method.as_str().to_lowercase();
        if let Err(refusal) = link.call(move |_, api| api.authorize_path(&headers, &verb, &path)).await? {
            return Some(*refusal);
        }
        if request.method() != method {
            return Some(status_response(StatusCode::METHOD_NOT_ALLOWED, &format!("this path takes {method}")));
        }
        if request.body().len() > MAX_BODY_BYTES {
            return Some(status_response(StatusCode::PAYLOAD_TOO_LARGE, "the request's body is too large"));
        }
        let done = match self {
            Self::KueueMetrics => return link.call(|running, _| kueue_metrics(running)).await,
            Self::Advance => match parse_wait(&parameter(&request, "by").unwrap_or_default()) {
                Ok(by) => Ok(link.advance(by).await?),
                Err(error) => Err(format!("by: {error}")),
            },
            Self::Change(change) => {
                let body = String::from_utf8_lossy(request.body()).into_owned();
                link.call(move |running, api| {
                    change(running, api, &body).map(|()| running.runner.clock.now()).map_err(|error| error.to_string())
                })
                .await?
            }
        };
        Some(match done {
            Ok(now) => json_response(StatusCode::OK, &json!({"now": now})),
            Err(cause) => status_response(StatusCode::BAD_REQUEST, &cause),
        })
    }
}

fn kueue_metrics(running: &Running) -> Response<Body> {
    let Some(text) = running.systems.kueue.metrics.as_ref().and_then(Metrics::scrape) else {
        return status_response(StatusCode::SERVICE_UNAVAILABLE, "the controller kueue-metrics does not run");
    };
    let mut response = Response::new(Bytes::from(text).into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}

/// The body is the argument of the scenario step `verb`.
fn change_load(running: &Running, verb: &str, body: &str) -> Result {
    MetricsChange::parse(verb, body).map(|change| change.make(&running.systems.load))
}

fn choose_controllers(running: &Running, api: &ApiServer, list: &str) -> Result {
    refuse_if_bare(running)?;
    running.systems.choose_anew(api, Controllers::Listed(list.split(',').map(|name| name.trim().to_owned()).collect()))
}

/// The body is what a cluster file has under `kueue`.
fn restart_kueue(running: &Running, api: &ApiServer, body: &str) -> Result {
    refuse_if_bare(running)?;
    let document = Document::inline("kueue", body)?;
    let mut config: Config = document.read()?;
    config.release = running.systems.kueue_config().release;
    config
        .check(&document.node.to_json())
        .map_err(|(path, cause)| document.error(&path, format!("{path}: {cause}")))?;
    running.systems.restart_kueue(api, &config)
}

fn refuse_if_bare(running: &Running) -> Result {
    match running.systems.is_bare() {
        true => Err(Error::input("a server started with `--controllers none` can run no controller")),
        false => Ok(()),
    }
}
