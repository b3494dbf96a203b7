//! The objects that kube-apiserver makes for itself.

use towtank_machinery::json::{self, Value, json, parse};

use super::scheduling::SYSTEM_PRIORITIES;
use super::values::text;
use crate::auth::{self, rbac};
use crate::calls::Calls;
use crate::context::Context;

const ROLES: &str = include_str!("../../generated/objects.txt");

pub fn bootstrap(cx: &Context<'_>) {
    let create = |storage, object: Value| cx.create(storage, object).expect("the server's own objects are valid");
    for name in ["default", "kube-system", "kube-public", "kube-node-lease"] {
        create("namespaces", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }
    for (name, value) in SYSTEM_PRIORITIES {
        let class = json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name},
            "value": value,
        });
        create("priorityclasses.scheduling.k8s.io", class);
    }
    let flags = &cx.options.flags;
    let port = json!({"name": "https", "port": 443, "targetPort": flags.secure_port});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": "kubernetes",
            "namespace": "default",
            "labels": {"component": "apiserver", "provider": "kubernetes"},
        },
        "spec": {"clusterIP": flags.service_cluster_ips.start().to_string(), "ports": [port]},
    });
    create("services", service);
    for mut object in flags.own_objects.iter().cloned() {
        json::merge(&mut object, json!({"metadata": {"uid": cx.new_uid("own"), "creationTimestamp": cx.timestamp()}}));
        crate::restore::restore(cx, vec![object]).expect("the server's own objects are valid");
    }
}

/// Makes the default roles and bindings. Most servers never need them, so they wait for the first request that does.
pub fn bootstrap_roles(cx: &Context<'_>) {
    if cx.state.has_default_roles.replace(true) {
        return;
    }
    let calls = &Calls::default();
    let cx = Context { user: auth::admin(), dry_run: false, manager: "kube-apiserver", calls, ..cx.clone() };
    for object in ROLES.lines().filter_map(|line| parse(line.as_bytes()).ok()) {
        let storage = format!("{}s.{}", text(&object["kind"]).to_lowercase(), rbac::GROUP);
        // A user's object of the same name stays.
        let _ = cx.create(&storage, object);
    }
    // They stay even if the request that needed them fails.
    cx.state.store.borrow_mut().publish();
}
