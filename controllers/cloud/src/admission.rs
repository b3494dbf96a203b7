//! The admission plugin that the three providers turn on, and kube-apiserver does not.
//!
//! Upstream: `plugin/pkg/admission/extendedresourcetoleration/admission.go`.

use std::{collections::BTreeSet, sync::Arc};

use towtank_objects::NO_SCHEDULE;
use towtank_runtime::{
    hooks::{AdmissionHandler, AdmissionHook, Operation},
    json::{Value, items, json},
};

use crate::{Cloud, Provider};

pub fn extended_resource_toleration(cloud: &Cloud) -> AdmissionHook {
    let cloud = cloud.clone();
    AdmissionHook {
        name: "extended-resource-toleration.towtank.invalid".into(),
        group: String::new(),
        version: "v1".into(),
        resources: vec!["pods".into()],
        operations: vec![Operation::Create],
        handler: AdmissionHandler::Mutate(Arc::new(move |_, pod| {
            if cloud.config().extended_resource_toleration.unwrap_or(cloud.profile().provider != Provider::Plain) {
                tolerate(pod);
            }
            Ok(())
        })),
    }
}

fn tolerate(pod: &mut Value) {
    let spec = &pod["spec"];
    let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    let names = containers
        .filter_map(|container| container["resources"]["requests"].as_object())
        .flat_map(|requests| requests.keys());
    let extended: BTreeSet<&str> =
        names.map(|name| name.as_str()).filter(|name| name.contains('/') && !name.contains("kubernetes.io/")).collect();
    let present = items(&spec["tolerations"]);
    let wanted = extended.into_iter().map(|name| json!({"key": name, "operator": "Exists", "effect": NO_SCHEDULE}));
    let added: Vec<Value> = wanted.filter(|toleration| !present.contains(toleration)).collect();
    if !added.is_empty() {
        pod["spec"]["tolerations"] = present.iter().cloned().chain(added).collect();
    }
}
