//! The tolerations and selectors that a provider's own admission gives to pods.
//!
//! All three turn on `ExtendedResourceToleration` (`plugin/pkg/admission/extendedresourcetoleration/admission.go`). GKE also
//! steers the pods of a compute class, and those that consume a queued ProvisioningRequest.

use std::{collections::BTreeSet, sync::Arc};

use towtank_objects::{
    NO_SCHEDULE,
    provisioning::{CLASS_ANNOTATION, CONSUME_ANNOTATION},
};
use towtank_runtime::{
    hooks::{AdmissionHandler, AdmissionHook, Operation},
    json::{Value, items, json},
};

use crate::{Cloud, Provider, gke};

pub fn provider_admission(cloud: &Cloud) -> AdmissionHook {
    let cloud = cloud.clone();
    AdmissionHook {
        name: "provider.towtank.invalid".into(),
        group: String::new(),
        version: "v1".into(),
        resources: vec!["pods".into()],
        operations: vec![Operation::Create, Operation::Update],
        handler: AdmissionHandler::Mutate(Arc::new(move |request, pod| {
            // Kueue annotates a plain pod as it lifts its gate, which is the last change that may add a selector.
            if request.old.is_some_and(|old| items(&old["spec"]["schedulingGates"]).is_empty()) {
                return Ok(());
            }
            let provider = cloud.profile().provider;
            if cloud.config().extended_resource_toleration.unwrap_or(provider != Provider::Plain) {
                let wanted = for_extended_resources(&pod["spec"]);
                tolerate(pod, wanted);
            }
            if cloud.is_on_gke() {
                steer(pod, request.namespace);
            }
            Ok(())
        })),
    }
}

fn for_extended_resources(spec: &Value) -> Vec<Value> {
    let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    let names = containers
        .filter_map(|container| container["resources"]["requests"].as_object())
        .flat_map(|requests| requests.keys());
    let extended: BTreeSet<&str> =
        names.map(|name| name.as_str()).filter(|name| name.contains('/') && !name.contains("kubernetes.io/")).collect();
    extended.into_iter().map(|name| json!({"key": name, "operator": "Exists", "effect": NO_SCHEDULE})).collect()
}

fn steer(pod: &mut Value, namespace: &str) {
    let toleration =
        |key: &str, value: &str| vec![json!({"key": key, "operator": "Equal", "value": value, "effect": NO_SCHEDULE})];
    if let Some(class) = pod["spec"]["nodeSelector"][gke::COMPUTE_CLASS].as_str() {
        let wanted = toleration(gke::COMPUTE_CLASS, class);
        tolerate(pod, wanted);
    }
    let annotations = &pod["metadata"]["annotations"];
    let either = |key: &str| annotations[key].as_str().or(annotations[deprecated(key).as_str()].as_str());
    if either(CLASS_ANNOTATION) == Some(gke::QUEUED_CLASS) {
        let name = gke::resize_request_name(namespace, either(CONSUME_ANNOTATION).unwrap_or_default());
        pod["spec"]["nodeSelector"][gke::REQUEST_LABEL] = name.into();
        tolerate(pod, toleration(gke::QUEUED, "true"));
    }
}

fn deprecated(annotation: &str) -> String {
    annotation.replace("autoscaling.x-k8s.io/", "cluster-autoscaler.kubernetes.io/")
}

fn tolerate(pod: &mut Value, mut wanted: Vec<Value>) {
    let present = items(&pod["spec"]["tolerations"]);
    wanted.retain(|toleration| !present.contains(toleration));
    if !wanted.is_empty() {
        pod["spec"]["tolerations"] = present.iter().cloned().chain(wanted).collect();
    }
}
