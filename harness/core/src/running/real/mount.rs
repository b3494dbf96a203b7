//! Tells a real API server of our CRDs, webhooks and aggregated APIs.

use http::Method;
use towtank_runtime::{
    Extensions,
    hooks::{AdmissionHandler, AdmissionHook},
    json::{Value, items, json, text},
};

use super::{Remote, fence, foreign::DAEMON_GUARD, hooks::Server};
use crate::{
    api::Admin,
    error::{Error, Result},
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(super) const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const NAME: &str = "towtank";

pub(super) async fn crds(admin: &Admin, remote: &Remote, server: &Server, extensions: &Extensions) -> Result {
    let mut crds = extensions.crds.clone();
    for (index, conversion) in extensions.conversions.iter().enumerate() {
        if let Some(crd) = crds.iter_mut().find(|crd| crd["metadata"]["name"] == conversion.crd) {
            let webhook =
                json!({"conversionReviewVersions": ["v1"], "clientConfig": server.client_config("convert", index)});
            crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        }
    }
    create_all(admin, remote, CRDS, &crds, "Established").await
}

pub(super) async fn hooks(admin: &Admin, remote: &Remote, server: &Server, extensions: &Extensions) -> Result {
    for (sort, mutates) in [("Mutating", true), ("Validating", false)] {
        let hooks = extensions
            .admission
            .iter()
            .enumerate()
            .filter(|(_, hook)| remote.foreign.has_nodes() || !hook.name.ends_with(fence::HOOK_SUFFIX))
            .filter(|(_, hook)| matches!(hook.handler, AdmissionHandler::Mutate(_)) == mutates);
        let webhooks: Value = hooks.map(|(index, hook)| webhook(hook, server.client_config("admit", index))).collect();
        let collection = format!("/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations", sort.to_lowercase());
        create(admin, &collection, &json!({"metadata": {"name": NAME}, "webhooks": webhooks})).await?;
    }

    let service = json!({"metadata": {"name": NAME}, "spec": {"type": "ExternalName", "externalName": server.host}});
    create(admin, "/api/v1/namespaces/kube-system/services", &service).await?;
    let mut services = Vec::new();
    for api in &extensions.apis {
        let name = format!("{}.{}", api.version, api.group);
        // A cluster's own metrics server keeps its place.
        if !admin.get(&format!("{API_SERVICES}/{name}")).await?.is_success() {
            let spec = json!({
                "group": api.group, "version": api.version, "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": {"namespace": "kube-system", "name": NAME, "port": server.port}, "insecureSkipTLSVerify": true,
            });
            services.push(json!({"metadata": {"name": name}, "spec": spec}));
        }
    }
    create_all(admin, remote, API_SERVICES, &services, "Available").await
}

fn webhook(hook: &AdmissionHook, client_config: Value) -> Value {
    let operations: Vec<String> =
        hook.operations.iter().map(|operation| format!("{operation:?}").to_uppercase()).collect();
    let mut webhook = json!({
        "name": hook.name, "clientConfig": client_config, "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "rules": [{"apiGroups": [hook.group], "apiVersions": [hook.version], "resources": hook.resources, "operations": operations}],
    });
    // If towtank is killed, the cluster's own pods must still start.
    if hook.name == DAEMON_GUARD || hook.name.ends_with(fence::HOOK_SUFFIX) {
        webhook["failurePolicy"] = "Ignore".into();
    }
    if hook.name != DAEMON_GUARD {
        let not_system = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]});
        webhook["namespaceSelector"] = json!({"matchExpressions": [not_system]});
    }
    webhook
}

async fn create_all(admin: &Admin, remote: &Remote, collection: &str, objects: &[Value], condition: &str) -> Result {
    for object in objects {
        create(admin, collection, object).await?;
    }
    for name in objects.iter().map(|object| text(&object["metadata"]["name"])) {
        let holds = |object: Value| {
            items(&object["status"]["conditions"])
                .iter()
                .any(|found| found["type"] == condition && found["status"] == "True")
        };
        remote.until(name, async || Ok(holds(admin.get(&format!("{collection}/{name}")).await?.body))).await?;
    }
    Ok(())
}

/// What is there already is somebody else's, and is never replaced.
async fn create(admin: &Admin, collection: &str, object: &Value) -> Result {
    let reply = admin.write(Method::POST, collection, object).await?;
    let name = text(&object["metadata"]["name"]);
    match reply.code {
        _ if reply.is_success() => Ok(()),
        409 => Err(Error::input(format!("the cluster already has {collection}/{name}"))
            .help("use a cluster without that system and with no other run on it; to test its own Kueue, add --upstream kueue")),
        _ => Err(Error::cluster(format!("cannot install {name}: {}", text(&reply.body["message"])))),
    }
}
