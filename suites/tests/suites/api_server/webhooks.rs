use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use futures::future::BoxFuture;
use towtank_fakeapi::WebhookCall;
use wiremock::matchers::path;
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::*;

const HOST: &str = "https://hooks.test";

/// Takes every call to the mock, which speaks no TLS.
struct ToMock(SocketAddr);

impl WebhookTransport for ToMock {
    fn post(&self, call: WebhookCall) -> BoxFuture<'static, Result<http::Response<Bytes>, String>> {
        let (mut socket, mut reply) = (TcpStream::connect(self.0).unwrap(), String::new());
        let (target, length) = (call.url.strip_prefix(HOST).unwrap(), call.body.len());
        write!(socket, "POST {target} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n").unwrap();
        socket.write_all(&call.body).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        let reply = http::Response::builder().status(&head[9..12]).body(body.to_owned().into());
        Box::pin(std::future::ready(Ok(reply.unwrap())))
    }
}

struct Lab {
    mock: MockServer,
    server: Server,
}

impl Lab {
    async fn new() -> Self {
        let mock = MockServer::start().await;
        Self { server: Server::calling(ToMock(*mock.address())), mock }
    }

    /// `answer` turns a review's `request` into its `response`.
    async fn serve(&self, name: &str, answer: impl Fn(&Value) -> Value + Send + Sync + 'static) {
        let respond = move |http: &wiremock::Request| {
            let mut review = http.body_json::<Value>().unwrap();
            let request = review["request"].take();
            review["response"] = json!({"uid": request["uid"]});
            json::merge(&mut review["response"], &answer(&request));
            ResponseTemplate::new(200).set_body_json(review)
        };
        Mock::given(path(format!("/{name}"))).respond_with(respond).mount(&self.mock).await;
    }

    /// Registers a webhook for every operation on ConfigMaps, with `changes` merged in.
    fn configure(&self, kind: &str, name: &str, changes: Value) {
        let mut webhook = json!({
            "name": format!("{name}.example.com"),
            "clientConfig": {"url": format!("{HOST}/{name}")},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
        });
        json::merge(&mut webhook, &changes);
        let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
        self.server.post(&path, json!({"metadata": {"name": name}, "webhooks": [webhook]})).ok();
    }

    async fn requests(&self) -> Vec<Value> {
        let received = self.mock.received_requests().await.unwrap();
        received.iter().map(|http| http.body_json::<Value>().unwrap()["request"].take()).collect()
    }
}

fn setting(key: &str, value: &Value) -> Value {
    let patch = json!([{"op": "add", "path": format!("/data/{key}"), "value": value}]).to_string();
    json!({"allowed": true, "patchType": "JSONPatch", "patch": base64::prelude::BASE64_STANDARD.encode(patch)})
}

fn denial(_: &Value) -> Value {
    json!({"allowed": false, "status": {"code": 403, "message": "not today"}})
}

#[tokio::test]
async fn a_validating_webhook_sees_the_mutated_object_with_the_name_that_is_stored() {
    let lab = Lab::new().await;
    lab.serve("stamp", |request| setting("by", &request["userInfo"]["username"])).await;
    lab.serve("check", |_| json!({"allowed": true, "warnings": ["checked"]})).await;
    lab.configure("mutating", "stamp", json!({}));
    lab.configure("validating", "check", json!({}));

    let reply = lab.server.post(CONFIG_MAPS, json!({"metadata": {"generateName": "a-"}, "data": {"k": "1"}}));
    assert_eq!(reply.warnings, [r#"299 - "checked""#]);
    let (mut stored, requests) = (reply.ok(), lab.requests().await);
    assert_eq!(requests.len(), 2, "each is called once");
    assert_eq!(stored["data"]["by"], requests[0]["userInfo"]["username"]);
    assert_eq!((&requests[1]["operation"], &requests[1]["kind"]["kind"]), (&json!("CREATE"), &json!("ConfigMap")));
    stored["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    assert_eq!(requests[1]["object"], stored);
}

#[tokio::test]
async fn a_denial_stops_every_kind_of_write() {
    let (lab, object) = (Lab::new().await, format!("{CONFIG_MAPS}/a"));
    let before = lab.server.post(CONFIG_MAPS, config_map("a", json!({}))).ok();
    lab.serve("gate", denial).await;
    lab.configure("validating", "gate", json!({}));

    let writes = [
        lab.server.post(CONFIG_MAPS, config_map("b", json!({}))),
        lab.server.patch(&object, json!({"data": {"k": "1"}})),
        lab.server.delete(&object),
        lab.server.delete(CONFIG_MAPS),
    ];
    for reply in writes {
        assert_eq!(reply.refused(403), r#"admission webhook "gate.example.com" denied the request: not today"#);
    }
    assert_eq!(lab.server.get(&object).ok(), before);
    let deletion = &lab.requests().await[2];
    assert_eq!((&deletion["object"], &deletion["oldObject"]), (&Value::Null, &before));
}

#[tokio::test]
async fn a_webhook_that_fails_or_answers_another_review_follows_its_failure_policy() {
    let lab = Lab::new().await;
    lab.serve("confused", |_| json!({"allowed": true, "uid": "other"})).await;
    lab.configure("validating", "absent", json!({"failurePolicy": "Ignore"}));
    lab.server.post(CONFIG_MAPS, config_map("a", json!({}))).ok();

    lab.configure("validating", "confused", json!({}));
    let reply = lab.server.post(CONFIG_MAPS, config_map("b", json!({})));
    let expected =
        r#"Internal error occurred: failed calling webhook "confused.example.com": received invalid webhook"#;
    assert!(reply.refused(500).starts_with(expected), "{reply:?}");
}

#[tokio::test]
async fn selectors_and_conditions_narrow_what_a_webhook_sees() {
    let lab = Lab::new().await;
    lab.serve("gate", denial).await;
    let narrowed = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "objectSelector": {"matchLabels": {"gated": "yes"}},
        "matchConditions": [
            {"name": "named", "expression": "object.metadata.name.startsWith('a')"},
            {"name": "able", "expression": "authorizer.group('').resource('pods').check('get').allowed()"},
        ],
    });
    lab.configure("validating", "gate", narrowed);
    let create = |namespace: &str, name: &str, gated: &str| {
        let object = json!({"metadata": {"name": name, "labels": {"gated": gated}}});
        lab.server.post(&format!("/api/v1/namespaces/{namespace}/configmaps"), object).code
    };
    assert_eq!(create("default", "a", "yes"), 403);
    assert_eq!(
        [create("kube-public", "a", "yes"), create("default", "a", "no"), create("default", "b", "yes")],
        [201; 3]
    );
}

#[tokio::test]
async fn a_webhook_that_asks_is_called_again_after_a_later_one_changes_the_object() {
    let lab = Lab::new().await;
    lab.serve("first", |request| setting("seen", &request["object"]["data"]["k"])).await;
    lab.serve("second", |_| setting("k", &json!("late"))).await;
    lab.configure("mutating", "first", json!({"reinvocationPolicy": "IfNeeded"}));
    lab.configure("mutating", "second", json!({}));

    let created = lab.server.post(CONFIG_MAPS, config_map("a", json!({"k": "early"}))).ok();
    assert_eq!(created["data"], json!({"k": "late", "seen": "late"}));
    assert_eq!(lab.requests().await.len(), 3);
}

#[tokio::test]
async fn a_webhook_may_write_to_the_server_that_waits_for_it_and_no_update_is_lost() {
    let (lab, object) = (Lab::new().await, format!("{CONFIG_MAPS}/a"));
    lab.server.post(CONFIG_MAPS, config_map("a", json!({"k": "1"}))).ok();
    let (server, own) = (lab.server.clone(), object.clone());
    lab.serve("meddle", move |_| json!({"allowed": server.patch(&own, json!({"data": {"hook": "1"}})).code == 200}))
        .await;
    lab.configure(
        "validating",
        "meddle",
        json!({"matchConditions": [{"name": "outer", "expression": "'user' in object.data"}]}),
    );

    let patched = lab.server.patch(&object, json!({"data": {"user": "1"}})).ok();
    assert_eq!(patched["data"], json!({"k": "1", "hook": "1", "user": "1"}));
}

#[tokio::test]
async fn a_conversion_webhook_serves_writes_lists_and_watches() {
    let lab = Lab::new().await;
    lab.serve("convert", |request| {
        let version = json::text(&request["desiredAPIVersion"]).trim_start_matches("example.com/");
        let converted: Value =
            json::items(&request["objects"]).iter().map(|tank| convert_tank(tank.clone(), version)).collect();
        json!({"result": {"status": "Success"}, "convertedObjects": converted})
    })
    .await;
    let webhook = json!({"clientConfig": {"url": format!("{HOST}/convert")}, "conversionReviewVersions": ["v1"]});
    lab.server.post(CRDS, tank_crd(json!({"strategy": "Webhook", "webhook": webhook}))).ok();
    let mut watch = lab.server.watch(&tanks("v2"), "");

    lab.server.post(&tanks("v1"), tank("v1", "a", json!({"litres": 1}))).ok();
    assert_eq!(lab.requests().await.len(), 0, "the stored version needs no conversion");
    assert_eq!(watch.next().await.unwrap()["object"]["spec"], json!({"volume": 1}));
    assert_eq!(lab.server.post(&tanks("v2"), tank("v2", "b", json!({"volume": 2}))).ok()["spec"], json!({"volume": 2}));
    assert_eq!(lab.server.get(&tanks("v1")).ok()["items"][1]["spec"], json!({"litres": 2}));

    let calls = lab.requests().await.len();
    assert_eq!(lab.server.get(&tanks("v2")).ok()["items"][1]["spec"], json!({"volume": 2}));
    assert_eq!(lab.requests().await.len(), calls + 1, "a list is converted in one call");
    lab.mock.reset().await;
    assert!(
        lab.server
            .get(&tanks("v2"))
            .refused(500)
            .starts_with("conversion webhook for example.com/v1, Kind=Tank failed")
    );
}

#[tokio::test]
async fn a_write_that_waits_for_a_webhook_takes_effect_once() {
    let (lab, quotas) = (Lab::new().await, "/api/v1/namespaces/default/resourcequotas");
    let hard = json!({"configmaps": "2"});
    lab.server.post(quotas, json!({"metadata": {"name": "q"}, "spec": {"hard": hard}})).ok();
    lab.server
        .patch(&format!("{quotas}/q/status"), json!({"status": {"hard": hard, "used": {"configmaps": "0"}}}))
        .ok();
    lab.serve("check", |_| json!({"allowed": true})).await;
    lab.configure("validating", "check", json!({}));
    let mut watch = lab.server.watch(CONFIG_MAPS, "");

    for name in ["a", "b"] {
        lab.server.post(CONFIG_MAPS, config_map(name, json!({}))).ok();
    }
    assert_eq!(lab.server.get(&format!("{quotas}/q")).ok()["status"]["used"], hard);
    assert_eq!(json::items(&lab.server.delete(CONFIG_MAPS).ok()["items"]).len(), 2);
    assert_eq!((watch.drain().0.len(), lab.requests().await.len()), (4, 4));
}

#[tokio::test]
async fn a_url_is_cleaned_and_one_that_cannot_be_called_is_refused() {
    let lab = Lab::new().await;
    lab.serve("gate", denial).await;
    lab.configure("validating", "gate", json!({"clientConfig": {"url": format!("{HOST}//a/.././gate/")}}));
    lab.server.post(CONFIG_MAPS, config_map("a", json!({}))).refused(403);

    let service = |path: &str| json!({"service": {"namespace": "a", "name": "b", "path": path}});
    for (client_config, why) in [
        (json!({"url": "https://a/b?c=d"}), r#""c=d": query parameters are not permitted in the URL"#),
        (json!({"url": "https://u@a/b"}), r#""u": user information is not permitted in the URL"#),
        (service("/a//b"), r#""/a//b": segment[1] may not be empty"#),
        (service("ab"), r#""ab": must start with a '/'"#),
    ] {
        let webhook = json!({
            "name": "a.example.com", "clientConfig": client_config, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        });
        let path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
        let reply = lab.server.post(path, json!({"metadata": {"name": "a"}, "webhooks": [webhook]}));
        assert!(reply.refused(422).ends_with(why), "{reply:?}");
    }
}

#[tokio::test]
async fn a_review_has_the_options_of_the_write() {
    let (lab, object) = (Lab::new().await, format!("{CONFIG_MAPS}/a"));
    lab.serve("check", |_| json!({"allowed": true})).await;
    lab.configure("validating", "check", json!({}));
    lab.server.post(&format!("{CONFIG_MAPS}?fieldManager=me"), config_map("a", json!({}))).ok();
    lab.server.patch(&format!("{object}?fieldValidation=Strict&dryRun=All"), json!({"data": {"k": "1"}})).ok();
    lab.server.delete(&format!("{object}?propagationPolicy=Background")).ok();

    let options: Vec<Value> = lab.requests().await.iter().map(|request| request["options"].clone()).collect();
    let version = "meta.k8s.io/v1";
    let expected = [
        json!({"kind": "CreateOptions", "apiVersion": version, "fieldManager": "me"}),
        json!({"kind": "UpdateOptions", "apiVersion": version, "fieldValidation": "Strict", "dryRun": ["All"]}),
        json!({"kind": "DeleteOptions", "apiVersion": version, "propagationPolicy": "Background"}),
    ];
    assert_eq!(options, expected);
}

#[tokio::test]
async fn every_validating_webhook_is_called_and_a_refusal_keeps_its_reason() {
    let lab = Lab::new().await;
    lab.serve("a", |_| json!({"allowed": false, "status": {"reason": "too deep"}})).await;
    lab.serve("b", |_| json!({"allowed": true, "warnings": ["seen"]})).await;
    ["a", "b"].into_iter().for_each(|name| lab.configure("validating", name, json!({})));
    let reply = lab.server.post(CONFIG_MAPS, config_map("a", json!({})));
    assert_eq!((&reply.body["reason"], &reply.warnings[..]), (&json!("too deep"), &[r#"299 - "seen""#.to_owned()][..]));
    assert_eq!(reply.refused(400), r#"admission webhook "a.example.com" denied the request: too deep"#);
}

#[tokio::test]
async fn a_bad_reply_is_a_failed_call_in_upstreams_words() {
    for (kind, name, why) in [
        ("validating", "absent", "failed to call webhook: the server could not find the requested resource"),
        ("validating", "patch", "validating webhook may not return response.patch"),
        ("mutating", "untyped", "webhook returned response.patch but not response.patchType"),
    ] {
        let lab = Lab::new().await;
        lab.serve("patch", |_| setting("k", &json!("1"))).await;
        lab.serve("untyped", |_| json!({"allowed": true, "patch": "W10="})).await;
        lab.configure(kind, name, json!({}));
        let reply = lab.server.post(CONFIG_MAPS, config_map("a", json!({})));
        assert!(reply.refused(500).ends_with(why), "{reply:?}");
    }
}

#[tokio::test]
async fn an_eviction_is_not_reviewed_as_a_deletion() {
    let (lab, pods) = (Lab::new().await, "/api/v1/namespaces/default/pods");
    lab.server
        .post(pods, json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}))
        .ok();
    lab.serve("gate", denial).await;
    let rules = json!([{"operations": ["DELETE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}]);
    lab.configure("validating", "gate", json!({"rules": rules}));
    lab.server.delete(&format!("{pods}/a")).refused(403);
    assert_eq!(lab.requests().await[0]["options"]["gracePeriodSeconds"], 0);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}});
    lab.server.post(&format!("{pods}/a/eviction"), eviction).ok();
    lab.server.get(&format!("{pods}/a")).refused(404);
}

/// Answers nobody, and notes what would have left the process.
#[derive(Clone, Default)]
struct Outside(Arc<std::sync::Mutex<Vec<String>>>);

impl WebhookTransport for Outside {
    fn post(&self, call: WebhookCall) -> BoxFuture<'static, Result<http::Response<Bytes>, String>> {
        self.0.lock().unwrap().push(call.url);
        Box::pin(std::future::ready(Err("it left the cluster".into())))
    }
}

const SERVICES: &str = "/api/v1/namespaces/default/services";

#[test]
fn a_service_is_resolved_only_inside_the_cluster() {
    let outside = Outside::default();
    let server = Server::calling(outside.clone());
    let policy =
        server.post(SERVICES, json!({"metadata": {"name": "policy"}, "spec": {"ports": [{"port": 443}]}})).ok();
    let alias = json!({"type": "ExternalName", "externalName": "hooks.test"});
    server.post(SERVICES, json!({"metadata": {"name": "alias"}, "spec": alias})).ok();

    let service = |name: &str, port: u16| json!({"service": {"namespace": "default", "name": name, "port": port}});
    let url = |host: &str| json!({"url": format!("https://{host}/validate")});
    let no_endpoints = r#"no endpoints available for service "policy""#;
    let cases = [
        (service("policy", 443), no_endpoints),
        (service("policy", 9443), r#"no service port 9443 found for service "policy""#),
        (service("absent", 443), r#"service "absent" not found"#),
        (service("alias", 443), r#"unsupported service type "ExternalName""#),
        (service("hooks.test/", 443), ""),
        (url("policy.default"), no_endpoints),
        (url("policy.default.svc.east.test"), no_endpoints),
        (url(json::text(&policy["spec"]["clusterIP"])), no_endpoints),
        (url("Absent.default.svc.cluster.local.:8443"), r#"service "absent" not found"#),
    ];
    let configurations = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    for (client_config, why) in cases {
        let [failing, ignoring] = ["Fail", "Ignore"].map(|policy| {
            let webhook = json!({
                "name": "gate.example.com", "clientConfig": client_config, "failurePolicy": policy,
                "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
            });
            server.post(configurations, json!({"metadata": {"name": "gate"}, "webhooks": [webhook]})).ok();
            let reply = server.post(&format!("{CONFIG_MAPS}?dryRun=All"), config_map("a", json!({})));
            server.delete(&format!("{configurations}/gate")).ok();
            reply
        });
        assert!(failing.refused(500).ends_with(why), "{failing:?}");
        ignoring.ok();
    }
    assert_eq!(*outside.0.lock().unwrap(), [""; 0]);
}

#[test]
fn nothing_converts_or_serves_an_api_behind_a_service() {
    let outside = Outside::default();
    let server = Server::calling(outside.clone());
    let service = json!({"namespace": "default", "name": "absent"});
    let webhook = json!({"clientConfig": {"service": service}, "conversionReviewVersions": ["v1"]});
    server.post(CRDS, tank_crd(json!({"strategy": "Webhook", "webhook": webhook}))).ok();
    let mut watch = server.watch(&tanks("v2"), "");
    server.post(&tanks("v1"), tank("v1", "a", json!({"litres": 1}))).ok();
    let why = r#"service "absent" not found"#;
    assert!(server.get(&tanks("v2")).refused(500).ends_with(why));
    assert!(json::text(&watch.drain().0[0]["object"]["message"]).ends_with(why));

    let spec = json!({"group": "depth.example.com", "groupPriorityMinimum": 100, "version": "v1", "service": service, "versionPriority": 1});
    let api_service = json!({"metadata": {"name": "v1.depth.example.com"}, "spec": spec});
    server.post("/apis/apiregistration.k8s.io/v1/apiservices", api_service).ok();
    let codes = ["v1", "v1/gauges", "v2"].map(|rest| server.get(&format!("/apis/depth.example.com/{rest}")).code);
    assert_eq!(codes, [503, 503, 404]);
    assert_eq!(*outside.0.lock().unwrap(), [""; 0]);
}
