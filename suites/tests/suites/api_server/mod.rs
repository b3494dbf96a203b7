//! What the recorded cases cannot show of the API server: concurrency, limits, history, hooks and webhooks.

mod concurrency;
mod extensions;
mod limits;
mod watches;
mod webhooks;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use towtank_fakeapi::{ApiServer, Body, Options, Trusted, WebhookTransport};
use towtank_suites::json;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";

/// A bare server, with a clock that the test moves.
#[derive(Clone)]
struct Server {
    api: ApiServer,
    seconds: Arc<AtomicI64>,
}

#[derive(Debug)]
struct Reply {
    code: u16,
    body: Value,
    warnings: Vec<String>,
}

impl Server {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn calling(transport: impl WebhookTransport + 'static) -> Self {
        Self::with(|options| options.webhook_transport = Some(Arc::new(transport)))
    }

    fn with(adjust: impl FnOnce(&mut Options)) -> Self {
        let seconds = Arc::new(AtomicI64::new(0));
        let elapsed = seconds.clone();
        let mut options = Options {
            seed: 1,
            clock: Arc::new(move || {
                jiff::Timestamp::from_second(1_800_000_000 + elapsed.load(Ordering::Relaxed)).unwrap()
            }),
            service_account_admission: false,
            admin_token: "admin".into(),
            managed_fields: true,
            brief_history: false,
            shuffle_uids: false,
            webhook_transport: None,
            flags: Default::default(),
        };
        adjust(&mut options);
        Self { api: ApiServer::new(options), seconds }
    }

    /// Every request here must finish in one poll.
    fn respond(&self, method: &str, path: &str, content_type: &str, body: impl Into<Bytes>) -> http::Response<Body> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        self.api.handle(request.extension(Trusted).body(body.into()).unwrap()).now_or_never().expect("it waited")
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: impl Into<Bytes>) -> Reply {
        let (head, body) = self.respond(method, path, content_type, body).into_parts();
        let bytes = body.collect().now_or_never().expect("the body is a stream").unwrap().to_bytes();
        let warnings = head.headers.get_all(header::WARNING).iter().map(|text| text.to_str().unwrap().into()).collect();
        Reply { code: head.status.as_u16(), body: serde_json::from_slice(&bytes).unwrap_or_default(), warnings }
    }

    fn get(&self, path: &str) -> Reply {
        self.send("GET", path, JSON, "")
    }

    fn post(&self, path: &str, object: Value) -> Reply {
        self.send("POST", path, JSON, object.to_string())
    }

    fn patch(&self, path: &str, patch: Value) -> Reply {
        self.send("PATCH", path, MERGE, patch.to_string())
    }

    fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, JSON, "")
    }

    fn watch(&self, path: &str, query: &str) -> Watch {
        Watch(self.respond("GET", &format!("{path}?watch=true&{query}"), JSON, "").into_body())
    }
}

impl Reply {
    #[track_caller]
    fn ok(self) -> Value {
        assert!(self.code < 300, "{self:?}");
        self.body
    }

    #[track_caller]
    fn refused(&self, code: u16) -> &str {
        assert_eq!(self.code, code, "{self:?}");
        json::text(&self.body["message"])
    }
}

struct Watch(Body);

impl Watch {
    async fn next(&mut self) -> Option<Value> {
        Some(serde_json::from_slice(&self.0.frame().await?.unwrap().into_data().unwrap()).unwrap())
    }

    /// The events that are ready, and whether the watch has ended.
    fn drain(&mut self) -> (Vec<Value>, bool) {
        let mut events = Vec::new();
        loop {
            match self.next().now_or_never() {
                Some(Some(event)) => events.push(event),
                end => return (events, end.is_some()),
            }
        }
    }
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn version(object: &Value) -> u64 {
    json::text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

/// `v1`, which is stored, has `spec.litres`; `v2` has `spec.volume`.
fn tank_crd(conversion: Value) -> Value {
    let version = |name, field: &str| {
        let spec = json!({"type": "object", "properties": {field: {"type": "integer"}}});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        json!({"name": name, "served": true, "storage": name == "v1", "schema": schema})
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "tanks.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"plural": "tanks", "kind": "Tank"},
            "conversion": conversion,
            "versions": [version("v1", "litres"), version("v2", "volume")],
        },
    })
}

fn tanks(version: &str) -> String {
    format!("/apis/example.com/{version}/tanks")
}

fn tank(version: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("example.com/{version}"), "kind": "Tank", "metadata": {"name": name}, "spec": spec})
}

fn convert_tank(mut tank: Value, version: &str) -> Value {
    let (from, to) = if version == "v1" { ("volume", "litres") } else { ("litres", "volume") };
    tank["spec"] = json!({to: tank["spec"][from]});
    tank["apiVersion"] = format!("example.com/{version}").into();
    tank
}
