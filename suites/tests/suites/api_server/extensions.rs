use towtank_machinery::hooks::{
    AdmissionHandler, AdmissionHook, AggregatedApi, AggregatedResource, ConversionHook, Denial, Extensions, Operation,
};

use super::*;

fn with_tanks(handlers: Vec<AdmissionHandler>) -> Server {
    let hook = |handler| AdmissionHook {
        name: "tanks.example.com".into(),
        group: "example.com".into(),
        version: "v1".into(),
        resources: vec!["tanks".into()],
        operations: vec![Operation::Create, Operation::Update],
        handler,
    };
    let convert = Arc::new(|tank, version: &str| Ok(convert_tank(Value::from(&tank), version).into()));
    let extensions = Extensions {
        crds: vec![tank_crd(json!({"strategy": "None"})).into()],
        admission: handlers.into_iter().map(hook).collect(),
        conversions: vec![ConversionHook { crd: "tanks.example.com".into(), convert }],
        ..Extensions::default()
    };
    let server = Server::new();
    server.api.install(extensions).unwrap();
    server
}

#[test]
fn hooks_see_their_own_version_whichever_is_written() {
    let double = AdmissionHandler::Mutate(Arc::new(|_, tank| {
        tank["spec"]["litres"] = (tank["spec"]["litres"].as_i64().unwrap() * 2).into();
        Ok(())
    }));
    let limit = AdmissionHandler::Validate(Arc::new(|_, tank| match tank["spec"]["litres"].as_i64() {
        Some(..=10) => Ok(vec!["mind the lid".into()]),
        _ => Err(Denial::forbidden("too large")),
    }));
    let server = with_tanks(vec![limit, double]);

    let created = server.post(&tanks("v2"), tank("v2", "a", json!({"volume": 5})));
    assert_eq!(created.warnings, [r#"299 - "mind the lid""#]);
    assert_eq!(created.ok()["spec"], json!({"volume": 10}));
    assert_eq!(server.get(&tanks("v1")).ok()["items"][0]["spec"], json!({"litres": 10}));
    let refused = server.post(&tanks("v2"), tank("v2", "b", json!({"volume": 6})));
    assert_eq!(refused.refused(403), r#"admission webhook "tanks.example.com" denied the request: too large"#);
}

#[test]
fn a_deleted_crd_waits_for_the_finalizers_of_its_objects_and_then_ends_its_watches() {
    let (server, crd) = (with_tanks(vec![]), format!("{CRDS}/tanks.example.com"));
    let mut held = tank("v1", "held", json!({}));
    held["metadata"]["finalizers"] = json!(["example.com/drain"]);
    server.post(&tanks("v1"), held).ok();
    let mut watch = server.watch(&tanks("v1"), "");

    server.delete(&crd).ok();
    server.get(&crd).ok();
    server.post(&tanks("v1"), tank("v1", "late", json!({}))).refused(403);
    server.patch(&format!("{}/held", tanks("v1")), json!({"metadata": {"finalizers": null}})).ok();
    server.get(&crd).refused(404);
    server.get(&tanks("v1")).refused(404);
    let (events, ended) = watch.drain();
    assert_eq!((&events.last().unwrap()["type"], ended), (&json!("DELETED"), true));
}

#[test]
fn an_aggregated_api_is_discovered_and_read_but_not_written() {
    let level = AggregatedResource {
        name: "tanks/level".into(),
        kind: "Level".into(),
        namespaced: true,
        verbs: vec!["get".into()],
    };
    let api = AggregatedApi {
        group: "gauges.example.com".into(),
        version: "v1".into(),
        resources: vec![level],
        read: Arc::new(|read| Ok(json!([read.namespace, read.name, read.subresource, read.parameter("unit")]).into())),
    };
    let server = Server::new();
    server.api.install(Extensions { apis: vec![api], ..Extensions::default() }).unwrap();

    assert_eq!(server.get("/apis/gauges.example.com/v1").ok()["resources"][0]["name"], "tanks/level");
    let path = "/apis/gauges.example.com/v1/namespaces/lab/tanks/a/level?unit=cm";
    assert_eq!(server.get(path).ok(), json!(["lab", "a", "level", "cm"]));
    server.post(path, json!({})).refused(405);
}

#[test]
fn without_upkeep_ownership_begins_with_the_first_apply() {
    let (server, path) =
        (Server::with(|options| options.managed_fields = false), format!("{CONFIG_MAPS}/a?fieldManager=me"));
    let apply = |data| server.send("PATCH", &path, "application/apply-patch+yaml", config_map("a", data).to_string());
    let created = server.post(CONFIG_MAPS, config_map("a", json!({"theirs": "1"}))).ok();
    assert_eq!(created["metadata"].get("managedFields"), None);

    assert!(apply(json!({"theirs": "2"})).refused(409).contains("before-first-apply"));
    apply(json!({"mine": "1"})).ok();
    assert_eq!(apply(json!({"other": "1"})).ok()["data"], json!({"theirs": "1", "other": "1"}));
}
