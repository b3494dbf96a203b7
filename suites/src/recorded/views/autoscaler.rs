//! Node pools, the cluster autoscaler and Kueue's provisioning gate.

use std::{collections::BTreeMap, sync::LazyLock};

use crate::json::{items, text};
use regex::Regex;
use serde_json::{Value, json};
use towtank_machinery::yaml;

use super::{
    Broken, Observer, Result, app_of, conditions, distinct, fields, holds, is_deleting, joined, label, name, or,
    or_empty, pattern, tally, unknown, words,
};

const CORE: &str = "/api/v1";
const KUEUE: &str = "/apis/kueue.x-k8s.io/v1beta2";

static WORKLOAD_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\bjob-([a-z0-9-]+?)-[0-9a-f]{5}\b"));

pub async fn observe(at: Observer<'_>, view: &str) -> Result<Value> {
    let ready = |nodes: &[&Value]| nodes.iter().filter(|node| holds(node, "Ready")).count();
    match view {
        "nodes" => by_pool(at, &|nodes| json!({"ready": ready(nodes), "total": nodes.len()})).await,
        "ready_nodes" => by_pool(at, &|nodes| ready(nodes).into()).await,
        "candidates" => by_pool(at, &|nodes| nodes.iter().filter(|node| is_unneeded(node)).count().into()).await,
        "pods" => pods(at).await,
        "groups" => groups(at).await,
        "targets" => Ok(fields(&groups(at).await?).map(|(pool, group)| (pool, group["target"].clone())).collect()),
        "cluster" => Ok(status(at).await?.map_or(json!({}), |status| {
            joined(json!({"autoscalerStatus": status["autoscalerStatus"]}), activity(&status["clusterWide"]))
        })),
        "events" => events(at).await,
        "requests" => requests(at).await,
        "workloads" => Ok(at.list(KUEUE, view).await?.iter().map(|one| (plain(name(one)), workload(one))).collect()),
        "jobs" => Ok(at.list("/apis/batch/v1", view).await?.iter().map(|one| (name(one), job(one))).collect()),
        "gates" => gates(at).await,
        _ => Err(unknown(view)),
    }
}

/// Puts a Job's name in place of its Workload's, which ends in a hash.
fn plain(name: &str) -> String {
    WORKLOAD_NAME.replace_all(name, "$1").into_owned()
}

fn gate_annotations(annotations: &Value) -> Value {
    let own = fields(annotations).filter(|(key, _)| key.starts_with("autoscaling.x-k8s.io/"));
    own.map(|(key, value)| (key, plain(text(value)))).collect()
}

fn condition_parts(object: &Value, parts: &[&str]) -> Value {
    let list = |condition: &Value| parts.iter().map(|part| text(&condition[part])).collect::<Value>();
    conditions(object).iter().map(|condition| (text(&condition["type"]), list(condition))).collect()
}

async fn by_pool(at: Observer<'_>, view: &dyn Fn(&[&Value]) -> Value) -> Result<Value> {
    let nodes = at.client.list("/api/v1/nodes").await?;
    let members = |pool| nodes.iter().filter(|node| label(node, "agentpool") == Some(pool)).collect::<Vec<_>>();
    Ok(at.scope.pools.iter().map(|pool| (pool, view(&members(pool.as_str())))).collect())
}

fn is_unneeded(node: &Value) -> bool {
    let mut taints = items(&node["spec"]["taints"]).iter();
    taints.any(|taint| taint["key"] == "DeletionCandidateOfClusterAutoscaler" && taint["effect"] == "PreferNoSchedule")
}

/// Each app's pods by phase, the running ones by pool.
async fn pods(at: Observer<'_>) -> Result<Value> {
    let pools = by_pool(at, &|nodes| nodes.iter().map(|node| name(node)).collect()).await?;
    let state = |pod: &Value| match text(&pod["status"]["phase"]) {
        "Running" => {
            let pool = fields(&pools).find(|(_, nodes)| items(nodes).contains(&pod["spec"]["nodeName"]));
            format!("Running on {}", pool.map_or("None", |(pool, _)| pool))
        }
        phase => phase.to_owned(),
    };
    let pods = at.list(CORE, "pods").await?;
    Ok(tally(pods.iter().filter(|pod| !is_deleting(pod)).map(|pod| (app_of(pod), state(pod)))))
}

async fn status(at: Observer<'_>) -> Result<Option<Value>> {
    let reply =
        at.client.get(&format!("{CORE}/namespaces/kube-system/configmaps/{}", at.scope.status_config_map)).await?;
    let documents = yaml::parse_documents(text(&reply.body["data"]["status"]))
        .map_err(|error| Broken(format!("the autoscaler's status is not YAML: {}", error.message)))?;
    Ok(documents.first().map(|document| (&document.to_json()).into()))
}

fn activity(part: &Value) -> Value {
    json!({
        "health": part["health"]["status"],
        "ready": or(&part["health"]["nodeCounts"]["registered"]["ready"], 0),
        "scaleUp": part["scaleUp"]["status"],
        "scaleDown": part["scaleDown"]["status"],
        "candidates": or(&part["scaleDown"]["candidates"], 0),
    })
}

async fn groups(at: Observer<'_>) -> Result<Value> {
    let status = status(at).await?.unwrap_or_default();
    let in_scope = |group: &&Value| at.scope.pools.iter().any(|pool| group["name"] == **pool);
    let view = |group: &Value| {
        let health = &group["health"];
        let sizes =
            json!({"min": health["minSize"], "max": health["maxSize"], "target": health["cloudProviderTarget"]});
        joined(activity(group), sizes)
    };
    Ok(items(&status["nodeGroups"]).iter().filter(in_scope).map(|group| (text(&group["name"]), view(group))).collect())
}

/// The distinct scale-up events on the present pods of each app.
async fn events(at: Observer<'_>) -> Result<Value> {
    let (pods, events) = (at.list(CORE, "pods").await?, at.list(CORE, "events").await?);
    let apps: BTreeMap<_, _> = pods.iter().map(|pod| (name(pod), app_of(pod))).collect();
    let scale_ups =
        events.iter().filter(|one| matches!(text(&one["reason"]), "TriggeredScaleUp" | "NotTriggerScaleUp"));
    Ok(distinct(scale_ups.filter_map(|event| {
        let app = apps.get(text(&event["involvedObject"]["name"]))?;
        Some((*app, format!("{}: {}", words(event, "type", "reason"), text(&event["message"]))))
    })))
}

async fn requests(at: Observer<'_>) -> Result<Value> {
    let templates = at.list(CORE, "podtemplates").await?;
    let pod_set = |entry: &Value| {
        let wanted = text(&entry["podTemplateRef"]["name"]);
        let mut view = json!({"count": entry["count"], "template": plain(wanted)});
        if let Some(template) = templates.iter().rfind(|template| name(template) == wanted) {
            let spec = &template["template"]["spec"];
            view["nodeSelector"] = or_empty(&spec["nodeSelector"]);
            view["tolerations"] = items(&spec["tolerations"]).iter().map(|one| one["key"].clone()).collect();
            view["requests"] = or_empty(&spec["containers"][0]["resources"]["requests"]);
        }
        view
    };
    let view = |request: &Value| {
        json!({
            "class": request["spec"]["provisioningClassName"],
            "parameters": or_empty(&request["spec"]["parameters"]),
            "podSets": items(&request["spec"]["podSets"]).iter().map(pod_set).collect::<Value>(),
            "conditions": condition_parts(request, &["status", "reason", "message"]),
        })
    };
    let requests = at.list("/apis/autoscaling.x-k8s.io/v1", "provisioningrequests").await?;
    Ok(requests.iter().map(|request| (plain(name(request)), view(request))).collect())
}

fn workload(workload: &Value) -> Value {
    let update = |update: &Value| json!({"annotations": gate_annotations(&update["annotations"]), "nodeSelector": or_empty(&update["nodeSelector"])});
    let check = |check: &Value| {
        let updates: Value =
            items(&check["podSetUpdates"]).iter().map(|one| (text(&one["name"]), update(one))).collect();
        json!({
            "state": check["state"],
            "message": text(&check["message"]),
            "retryCount": or(&check["retryCount"], 0),
            "podSetUpdates": updates,
        })
    };
    let checks = items(&workload["status"]["admissionChecks"]);
    json!({
        "active": or(&workload["spec"]["active"], true),
        "conditions": condition_parts(workload, &["status", "reason"]),
        "checks": checks.iter().map(|one| (text(&one["name"]), check(one))).collect::<Value>(),
    })
}

fn job(job: &Value) -> Value {
    let template = &job["spec"]["template"];
    json!({
        "suspended": or(&job["spec"]["suspend"], false),
        "complete": holds(job, "Complete"),
        "annotations": gate_annotations(&template["metadata"]["annotations"]),
        "nodeSelector": or_empty(&template["spec"]["nodeSelector"]),
    })
}

/// The Active condition of the scope's AdmissionChecks and ClusterQueues.
async fn gates(at: Observer<'_>) -> Result<Value> {
    let mut view = json!({});
    for (plural, names) in [("admissionchecks", &at.scope.checks), ("clusterqueues", &at.scope.cluster_queues)] {
        for name in names {
            let object = at.client.get(&format!("{KUEUE}/{plural}/{name}")).await?.body;
            view[format!("{plural}/{name}")] =
                condition_parts(&object, &["status", "reason", "message"])["Active"].take();
        }
    }
    Ok(view)
}
