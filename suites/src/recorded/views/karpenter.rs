//! Karpenter's nodes, NodeClaims and NodePools, and the pods on them.

use crate::json::{items, text};
use serde_json::{Value, json};

use super::{Observer, Result, count, fields, group, holds, is_deleting, label, name, tally, unknown};

const API: &str = "/apis/karpenter.sh/v1";
const POOL: &str = "karpenter.sh/nodepool";
const TYPE: &str = "node.kubernetes.io/instance-type";

pub async fn observe(at: Observer<'_>, view: &str) -> Result<Value> {
    match view {
        "nodes" => Ok(json!(count(nodes(at).await?.into_iter().map(|node| node.description)))),
        "placement" => {
            let alike = group(nodes(at).await?.into_iter().map(|node| (node.description, json!(count(node.running)))));
            Ok(alike.into_iter().map(|(description, pods)| (description, sorted(pods))).collect())
        }
        "zones" => zones(at).await,
        "spread" => Ok(sorted(fields(&zones(at).await?).map(|(_, zone)| zone.clone()).collect())),
        "pods" => Ok(tally(
            pods(at).await?.iter().map(|pod| (owner(pod), pod["status"]["phase"].as_str().unwrap_or("Pending"))),
        )),
        "pools" => {
            Ok(at.client.list(&format!("{API}/nodepools")).await?.iter().map(|one| (name(one), pool(one))).collect())
        }
        "claims" => {
            let mut claims: Vec<_> =
                at.client.list(&format!("{API}/nodeclaims")).await?.iter().map(|one| claim(at, one)).collect();
            claims.sort_by_cached_key(|one| ["is", "allows", "requests", "conditions"].map(|key| one[key].to_string()));
            Ok(claims.into())
        }
        _ => Err(unknown(view)),
    }
}

fn sorted(mut values: Vec<Value>) -> Value {
    values.sort_by_cached_key(Value::to_string);
    values.into()
}

/// The pool, instance type and capacity type of a node or claim, then the scope's labels.
fn describe(at: Observer<'_>, object: &Value) -> String {
    let shape = [POOL, TYPE, "karpenter.sh/capacity-type"].map(|key| label(object, key).unwrap_or("-").to_owned());
    let labels = at.scope.labels.iter().filter_map(|key| Some(format!("{key}={}", label(object, key)?)));
    let deleting = is_deleting(object).then(|| "deleting".to_owned());
    shape.into_iter().chain(labels).chain(deleting).collect::<Vec<_>>().join(" ")
}

/// The Deployment, DaemonSet or Job of a pod, or the name of a bare one.
fn owner(pod: &Value) -> &str {
    let owner = pod["metadata"]["ownerReferences"][0]["name"].as_str().unwrap_or(name(pod));
    owner.strip_suffix(&format!("-{}", label(pod, "pod-template-hash").unwrap_or_default())).unwrap_or(owner)
}

/// Leaves out terminating pods and those of a vanished node, which are collected in their own time.
async fn pods(at: Observer<'_>) -> Result<Vec<Value>> {
    let nodes = at.client.list("/api/v1/nodes").await?;
    let has_home =
        |pod: &Value| pod["spec"]["nodeName"].as_str().is_none_or(|home| nodes.iter().any(|n| name(n) == home));
    let mut pods = at.client.list("/api/v1/pods").await?;
    pods.retain(|pod| !is_deleting(pod) && has_home(pod));
    Ok(pods)
}

struct Node {
    description: String,
    zone: String,
    /// The owner of each running pod.
    running: Vec<String>,
}

async fn nodes(at: Observer<'_>) -> Result<Vec<Node>> {
    let mut pods = pods(at).await?;
    pods.retain(|pod| pod["status"]["phase"] == "Running");
    let view = |node: &Value| Node {
        description: describe(at, node),
        zone: label(node, "topology.kubernetes.io/zone").unwrap_or_default().into(),
        running: pods.iter().filter(|pod| pod["spec"]["nodeName"] == name(node)).map(|pod| owner(pod).into()).collect(),
    };
    Ok(at.client.list(&format!("/api/v1/nodes?labelSelector={POOL}")).await?.iter().map(view).collect())
}

async fn zones(at: Observer<'_>) -> Result<Value> {
    let view = |nodes: &[&Node]| {
        let pods = count(nodes.iter().flat_map(|node| &node.running));
        json!({"nodes": count(nodes.iter().map(|node| &node.description)), "pods": pods})
    };
    let nodes = nodes(at).await?;
    Ok(group(nodes.iter().map(|node| (&node.zone, node)))
        .into_iter()
        .map(|(zone, nodes)| (zone, view(&nodes)))
        .collect())
}

fn pool(pool: &Value) -> Value {
    let used =
        ["cpu", "nodes", "nvidia.com/gpu"].map(|resource| (resource, pool["status"]["resources"][resource].clone()));
    let used: Value = used.into_iter().filter(|(_, amount)| !amount.is_null() && amount != "0").collect();
    json!({"ready": holds(pool, "Ready"), "resources": used})
}

fn claim(at: Observer<'_>, claim: &Value) -> Value {
    let terms = items(&claim["spec"]["requirements"]).iter().filter(|term| term["key"] == TYPE);
    let mut allows: Vec<_> = terms.flat_map(|term| items(&term["values"])).map(text).collect();
    allows.sort_unstable();
    let requests = &claim["spec"]["resources"]["requests"];
    let stages: Value =
        ["Launched", "Initialized", "Drifted"].into_iter().filter(|stage| holds(claim, stage)).collect();
    json!({
        "is": describe(at, claim),
        "allows": allows,
        "requests": {"cpu": requests["cpu"], "pods": requests["pods"]},
        "conditions": stages,
    })
}
