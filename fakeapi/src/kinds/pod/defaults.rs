//! The defaults of a pod, which are those of a template and a few more.

use towtank_machinery::json::{Map, Value, json};

use super::resources;
use crate::kinds::values::{entries, fill, fill_entries, fill_text, items, items_mut, lookup_mut, put, take, text};

const FILE_MODE: i32 = 0o644;

pub fn pod(pod: &mut Value) {
    template(pod);
    let spec = &mut pod["spec"];
    fill(spec, "enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].as_i64().is_some_and(i64::is_negative) {
        spec["terminationGracePeriodSeconds"] = 1.into();
    }
    let host_network = spec.get("hostNetwork").is_some();
    for list in ["containers", "initContainers"] {
        for container in items_mut(spec, list) {
            requests_from_limits(&mut container["resources"]);
            if host_network {
                for port in items_mut(container, "ports") {
                    fill(port, "hostPort", port["containerPort"].clone());
                }
            }
        }
    }
    if spec.get("resources").is_some_and(|resources| resources.get("limits").is_some()) {
        pod_level_requests(spec);
    }
    status(pod);
}

pub fn status(pod: &mut Value) {
    if let Some(status) = pod.get_mut("status") {
        addresses(status);
    }
}

pub fn template(template: &mut Value) {
    let spec = &mut template["spec"];
    fill(spec, "dnsPolicy", "ClusterFirst");
    fill(spec, "restartPolicy", "Always");
    fill(spec, "schedulerName", "default-scheduler");
    fill(spec, "securityContext", Map::new());
    fill(spec, "terminationGracePeriodSeconds", 30);
    if spec.get("serviceAccountName") != spec.get("serviceAccount") {
        let account = spec.get("serviceAccountName").or(spec.get("serviceAccount")).cloned().unwrap_or_default();
        spec["serviceAccountName"] = account.clone();
        spec["serviceAccount"] = account;
    }
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        items_mut(spec, list).iter_mut().for_each(container);
    }
    items_mut(spec, "volumes").iter_mut().for_each(volume);
    drop_gated_fields(spec);
}

/// These fields belong to feature gates that are off.
fn drop_gated_fields(spec: &mut Value) {
    take(spec, "hostnameOverride");
    for list in ["containers", "initContainers"] {
        for container in items_mut(spec, list) {
            take(container, "restartPolicyRules");
            if list == "containers" || container.get("restartPolicy").is_some_and(|policy| policy != "Always") {
                take(container, "restartPolicy");
            }
            if let Some(hooks) = container.get_mut("lifecycle") {
                take(hooks, "stopSignal");
            }
        }
    }
}

fn requests_from_limits(resources: &mut Value) {
    if entries(&resources["limits"]).any(|(name, _)| resources["requests"].get(name).is_none()) {
        let limits = resources["limits"].clone();
        fill_entries(resources, "requests", &limits);
    }
}

/// What the containers ask for together, or else the pod's limit.
fn pod_level_requests(spec: &mut Value) {
    for (name, amount) in resources::of_containers(spec, "requests") {
        if matches!(name.as_str(), "cpu" | "memory") {
            fill(&mut spec["resources"]["requests"], &name, amount.to_string());
        }
    }
    requests_from_limits(&mut spec["resources"]);
}

/// `podIP` is the first of `podIPs`, and wins where they disagree.
fn addresses(status: &mut Value) {
    let first = items(&status["podIPs"]).first().map(|address| &address["ip"]);
    match (status.get("podIP"), first) {
        (Some(address), first) if Some(address) != first => status["podIPs"] = json!([{"ip": address}]),
        (None, Some(first)) => put(status, "podIP", first.clone()),
        _ => {}
    }
}

fn container(container: &mut Value) {
    if container.get("imagePullPolicy").is_none() {
        container["imagePullPolicy"] = pull_policy(text(&container["image"])).into();
    }
    fill(container, "terminationMessagePath", "/dev/termination-log");
    fill(container, "terminationMessagePolicy", "File");
    for variable in items_mut(container, "env") {
        if let Some(source) = variable.get_mut("valueFrom") {
            field_reference(source);
        }
    }
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        if let Some(probe) = container.get_mut(name) {
            fill(probe, "timeoutSeconds", 1);
            fill(probe, "periodSeconds", 10);
            fill(probe, "successThreshold", 1);
            fill(probe, "failureThreshold", 3);
            handler(probe);
        }
    }
    if let Some(Value::Object(hooks)) = container.get_mut("lifecycle") {
        hooks.values_mut().for_each(handler);
    }
}

fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let last = name.rsplit('/').next().unwrap_or_default();
    let (repository, tag) = last.split_once(':').unwrap_or((last, if digest.is_empty() { "latest" } else { "" }));
    // A reference that does not parse has no tag.
    let parses = !repository.is_empty()
        && repository.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'));
    if parses && tag == "latest" { "Always" } else { "IfNotPresent" }
}

fn handler(handler: &mut Value) {
    if let Some(request) = handler.get_mut("httpGet") {
        fill(request, "path", "/");
        fill(request, "scheme", "HTTP");
    }
    if let Some(call) = handler.get_mut("grpc") {
        fill(call, "service", "");
    }
}

fn field_reference(source: &mut Value) {
    if let Some(reference) = source.get_mut("fieldRef") {
        fill(reference, "apiVersion", "v1");
    }
}

fn volume(volume: &mut Value) {
    let Some(fields) = volume.as_object_mut() else { return };
    if fields.keys().all(|key| key == "name") {
        fields.insert("emptyDir".into(), json!({}));
    }
    for (kind, source) in fields {
        match kind.as_str() {
            "secret" | "configMap" => fill(source, "defaultMode", FILE_MODE),
            "downwardAPI" => {
                fill(source, "defaultMode", FILE_MODE);
                items_mut(source, "items").iter_mut().for_each(field_reference);
            }
            "projected" => {
                fill(source, "defaultMode", FILE_MODE);
                items_mut(source, "sources").iter_mut().for_each(projection);
            }
            "hostPath" => fill(source, "type", ""),
            "image" => fill_text(source, "pullPolicy", pull_policy(text(&source["reference"]))),
            "ephemeral" => {
                if let Some(claim) = lookup_mut(source, "volumeClaimTemplate.spec") {
                    fill(claim, "volumeMode", "Filesystem");
                }
            }
            _ => {}
        }
    }
}

fn projection(source: &mut Value) {
    if let Some(token) = source.get_mut("serviceAccountToken") {
        fill(token, "expirationSeconds", 3600);
    }
    if let Some(downward) = source.get_mut("downwardAPI") {
        items_mut(downward, "items").iter_mut().for_each(field_reference);
    }
}
