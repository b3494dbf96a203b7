//! Serves the systems' webhooks, conversions and aggregated APIs over HTTPS.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use towtank_runtime::{
    Extensions,
    hooks::{AdmissionHandler, AdmissionHook, AdmissionRequest, AggregatedApi, ApiRead, ConversionHook, Operation},
    json::{self, Value, items, json, text},
};

use super::{Callback, Task};
use crate::{
    error::{Error, Result},
    running::{
        net::tls::{self, Identity},
        responses::{json_response, status_response},
    },
};

/// A review can hold a whole list of objects to convert.
const MAX_REVIEW_BYTES: usize = 64 << 20;

pub(super) struct Server {
    listener: std::net::TcpListener,
    identity: Identity,
    pub host: String,
    pub port: u16,
    /// Only the API server learns it, so nobody else can call a hook.
    secret: String,
}

impl Server {
    pub fn bind(Callback { listen, host }: Callback) -> Result<Self> {
        let failed = |error| {
            Error::cluster(format!("cannot listen on {listen} for the API server's calls: {error}"))
                .help("choose an address with the option listen=IP")
        };
        let listener = std::net::TcpListener::bind((listen, 0)).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let (port, identity) = (listener.local_addr().map_err(failed)?.port(), Identity::for_hosts(&[&host])?);
        Ok(Self { listener, identity, host, port, secret: tls::random_token()? })
    }

    /// The `clientConfig` of the admission hook or conversion with this index.
    pub fn client_config(&self, sort: &str, index: usize) -> Value {
        let Self { host, port, secret, .. } = self;
        let host = if host.contains(':') { &format!("[{host}]") } else { host };
        let url = format!("https://{host}:{port}/{secret}/{sort}/{index}");
        json!({"url": url, "caBundle": STANDARD.encode(&self.identity.authority_pem)})
    }

    /// Must be called on the cluster's runtime, whose clock the handlers read.
    pub fn serve(&self, extensions: Extensions) -> Result<Task> {
        let routes =
            Arc::new(Routes { extensions, secret: self.secret.clone(), cluster: tokio::runtime::Handle::current() });
        let (listener, tls) = (self.listener.try_clone().map_err(Error::cluster)?, self.identity.server_config.clone());
        Task::spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).ok()?;
            Some(tls::accept(listener, tls, move |request| routes.clone().respond(request)).await)
        })
    }
}

struct Routes {
    extensions: Extensions,
    secret: String,
    cluster: tokio::runtime::Handle,
}

impl Routes {
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response<Full<bytes::Bytes>> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_REVIEW_BYTES).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let _virtual_time = self.cluster.enter();
        self.route(&head.uri, &json::parse(&body).unwrap_or_default()).unwrap_or_else(|| {
            status_response(StatusCode::NOT_FOUND, "the server could not find the requested resource")
        })
    }

    fn route(&self, uri: &http::Uri, review: &Value) -> Option<Response<Full<bytes::Bytes>>> {
        let segments: Vec<&str> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let mut response = match segments[..] {
            ["apis", group, version, ref rest @ ..] => {
                let api = self.extensions.apis.iter().find(|api| api.group == group && api.version == version)?;
                return read(api, rest, uri.query().unwrap_or_default());
            }
            [secret, "admit", index] if secret == self.secret => {
                admit(self.extensions.admission.get(index.parse::<usize>().ok()?)?, &review["request"])
            }
            [secret, "convert", index] if secret == self.secret => {
                convert(self.extensions.conversions.get(index.parse::<usize>().ok()?)?, &review["request"])
            }
            _ => return None,
        };
        response["uid"] = review["request"]["uid"].clone();
        Some(json_response(
            StatusCode::OK,
            &json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}),
        ))
    }
}

fn admit(hook: &AdmissionHook, review: &Value) -> Value {
    let old = Some(&review["oldObject"]).filter(|old| !old.is_null());
    let object = Some(&review["object"]).filter(|object| !object.is_null()).or(old).unwrap_or(&Value::Null);
    let request = AdmissionRequest {
        operation: match text(&review["operation"]) {
            "CREATE" => Operation::Create,
            "DELETE" => Operation::Delete,
            _ => Operation::Update,
        },
        namespace: text(&review["namespace"]),
        subresource: text(&review["subResource"]),
        username: text(&review["userInfo"]["username"]),
        dry_run: review["dryRun"] == true,
        old,
    };
    let verdict = match &hook.handler {
        AdmissionHandler::Validate(validate) => {
            validate(&request, object).map(|warnings| json!({"allowed": true, "warnings": warnings}))
        }
        AdmissionHandler::Mutate(mutate) => {
            let mut changed = object.clone();
            mutate(&request, &mut changed).map(|()| {
                let patch = json!(json_patch::diff(&object.into(), &(&changed).into())).to_string();
                json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch)})
            })
        }
    };
    verdict
        .unwrap_or_else(|denial| json!({"allowed": false, "status": {"code": denial.code, "message": denial.message}}))
}

fn convert(hook: &ConversionHook, review: &Value) -> Value {
    let wanted = text(&review["desiredAPIVersion"]);
    let converted = items(&review["objects"]).iter().map(|object| {
        let mut object = (hook.convert)(object.clone(), wanted.rsplit('/').next().unwrap_or(wanted))?;
        json::object_at(&mut object, &[]).insert("apiVersion".into(), wanted.into());
        Ok(object)
    });
    match converted.collect::<Result<Vec<Value>, String>>() {
        Ok(objects) => json!({"convertedObjects": objects, "result": {"status": "Success"}}),
        Err(message) => json!({"result": {"status": "Failed", "message": message}}),
    }
}

fn read(api: &AggregatedApi, segments: &[&str], query: &str) -> Option<Response<Full<bytes::Bytes>>> {
    let (namespace, segments) = match segments {
        [] => return Some(json_response(StatusCode::OK, &discovery(api))),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        _ => ("", segments),
    };
    let query: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let part = |index: usize| segments.get(index).copied().unwrap_or_default();
    Some(
        match (api.read)(&ApiRead { namespace, resource: part(0), name: part(1), subresource: part(2), query: &query })
        {
            Ok(body) => json_response(StatusCode::OK, &body),
            Err(denial) => status_response(StatusCode::from_u16(denial.code).ok()?, &denial.message),
        },
    )
}

fn discovery(api: &AggregatedApi) -> Value {
    let resources = api.resources.iter().map(|resource| {
        json!({"name": resource.name, "singularName": "", "kind": resource.kind, "namespaced": resource.namespaced, "verbs": resource.verbs})
    });
    let group_version = format!("{}/{}", api.group, api.version);
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group_version, "resources": resources.collect::<Value>()})
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::running::net::HttpClient;

    #[tokio::test]
    async fn a_caller_that_is_given_a_host_name_trusts_the_certificate() {
        let server = Server::bind(Callback { listen: [127, 0, 0, 1].into(), host: "localhost".into() }).unwrap();
        let _serving = server.serve(Extensions::default()).unwrap();
        let config = server.client_config("admit", 0);
        assert!(text(&config["url"]).starts_with("https://localhost:"), "{config}");
        let request = Request::post(text(&config["url"])).body(bytes::Bytes::new()).unwrap();
        let roots = STANDARD.decode(text(&config["caBundle"])).unwrap();
        let reply = HttpClient::default().send(request, roots, Duration::from_secs(60)).await;
        assert_eq!(reply.unwrap().status(), StatusCode::NOT_FOUND);
    }
}
