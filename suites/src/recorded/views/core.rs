//! What the scheduler and the built-in controllers do. Status counters that are zero are left out.

use std::collections::BTreeMap;

use crate::json::{items, text};
use serde_json::{Value, json};

use super::{
    Observer, Result, condition, conditions, distinct, fields, is_deleting, label, name, tally, unknown, words,
};

const APPS: &str = "/apis/apps/v1";
const CORE: &str = "/api/v1";
const EVENT_REASONS: &str = "BackoffLimitExceeded Completed DeadlineExceeded FailedCreate FailedScheduling \
    PodFailurePolicy Preempted Resumed ScalingReplicaSet Scheduled SuccessfulCreate SuccessfulDelete \
    SuccessfulRescale Suspended";

pub async fn observe(at: Observer<'_>, view: &str) -> Result<Value> {
    let statuses = async |root, plural, counters| {
        Ok(by_name(at, &at.list(root, plural).await?, |object| status(object, counters)))
    };
    match view {
        "pods" => count_pods(at, &|pod| Some(phase(pod).into())).await,
        "images" => count_pods(at, &|pod| Some(image_and_phase(pod))).await,
        "indexes" => count_pods(at, &|pod| Some(format!("{} {}", index(pod)?, image_and_phase(pod)))).await,
        "placement" => placement(at).await,
        "spread" => spread(at).await,
        "unscheduled" => {
            count_pods(at, &|pod| Some(condition(pod, "PodScheduled")).filter(|c| c["status"] == "False").map(why))
                .await
        }
        "disruptions" => {
            count_pods(at, &|pod| Some(condition(pod, "DisruptionTarget")).filter(|c| !c.is_null()).map(why)).await
        }
        "jobs" => Ok(by_name(at, &at.list("/apis/batch/v1", "jobs").await?, job)),
        "deployments" => deployments(at).await,
        "replicasets" => {
            let mut sets = at.list(APPS, "replicasets").await?;
            sets.retain(|set| controller(set).is_none());
            Ok(by_name(at, &sets, |set| status(set, "replicas fullyLabeledReplicas readyReplicas availableReplicas")))
        }
        "statefulsets" => {
            statuses(APPS, view, "replicas readyReplicas availableReplicas currentReplicas updatedReplicas").await
        }
        "daemonsets" => {
            let counters = "desiredNumberScheduled currentNumberScheduled updatedNumberScheduled numberMisscheduled \
                numberReady numberAvailable numberUnavailable";
            statuses(APPS, view, counters).await
        }
        "budgets" => {
            let counters = "expectedPods desiredHealthy currentHealthy disruptionsAllowed";
            statuses("/apis/policy/v1", "poddisruptionbudgets", counters).await
        }
        "hpas" => statuses("/apis/autoscaling/v2", "horizontalpodautoscalers", "currentReplicas desiredReplicas").await,
        "quotas" => statuses(CORE, "resourcequotas", "hard used").await,
        "objects" => objects(at).await,
        "events" => events(at).await,
        _ => Err(unknown(view)),
    }
}

/// With several namespaces in scope, each name follows its namespace.
fn qualified(at: Observer<'_>, object: &Value, name: &str) -> String {
    match at.scope.namespaces.len() {
        1 => name.to_owned(),
        _ => format!("{}/{name}", text(&object["metadata"]["namespace"])),
    }
}

fn by_name(at: Observer<'_>, objects: &[Value], view: impl Fn(&Value) -> Value) -> Value {
    objects.iter().map(|object| (qualified(at, object, name(object)), view(object))).collect()
}

fn controller(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

fn kind_and_name(reference: &Value) -> String {
    format!("{}/{}", text(&reference["kind"]), text(&reference["name"]))
}

/// Counts each owner's pods by `state`. A Deployment owns the pods of its ReplicaSets.
async fn count_pods(at: Observer<'_>, state: &dyn Fn(&Value) -> Option<String>) -> Result<Value> {
    let sets = at.list(APPS, "replicasets").await?;
    let parent = |owner: &Value| sets.iter().find(|set| set["metadata"]["uid"] == owner["uid"]).and_then(controller);
    let owner = |pod: &Value| match controller(pod) {
        Some(owner) => kind_and_name(parent(owner).unwrap_or(owner)),
        None if pod["metadata"]["generateName"].is_string() => "orphan".into(),
        None => format!("Pod/{}", name(pod)),
    };
    let pods = at.list(CORE, "pods").await?;
    Ok(tally(pods.iter().filter_map(|pod| Some((qualified(at, pod, &owner(pod)), state(pod)?)))))
}

fn phase(pod: &Value) -> &str {
    if is_deleting(pod) { "Terminating" } else { text(&pod["status"]["phase"]) }
}

fn image_and_phase(pod: &Value) -> String {
    format!("{} {}", text(&pod["spec"]["containers"][0]["image"]), phase(pod))
}

fn index(pod: &Value) -> Option<&str> {
    label(pod, "apps.kubernetes.io/pod-index").or(label(pod, "batch.kubernetes.io/job-completion-index"))
}

/// The node on which a pod takes room.
fn home(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str().filter(|_| matches!(phase(pod), "Pending" | "Running"))
}

fn why(condition: &Value) -> String {
    format!("{}: {}", text(&condition["reason"]), text(&condition["message"]))
}

async fn placement(at: Observer<'_>) -> Result<Value> {
    let nodes = at.client.list("/api/v1/nodes").await?;
    let values: BTreeMap<_, _> =
        nodes.iter().map(|node| (name(node), label(node, &at.scope.node_label).unwrap_or("(no label)"))).collect();
    count_pods(at, &|pod| Some(values.get(home(pod)?).copied().unwrap_or("(no node)").into())).await
}

/// Each owner's pods on each node that has any, fullest first.
async fn spread(at: Observer<'_>) -> Result<Value> {
    let fullest_first = |nodes| {
        let mut counts: Vec<_> = fields(nodes).filter_map(|(_, count)| count.as_u64()).collect();
        counts.sort_by(|one, other| other.cmp(one));
        counts
    };
    let owners = count_pods(at, &|pod| home(pod).map(String::from)).await?;
    Ok(fields(&owners).map(|(owner, nodes)| (owner, fullest_first(nodes))).collect())
}

/// The named fields that are set, and each condition as `status reason`.
fn status(object: &Value, counters: &str) -> Value {
    let is_set = |value: &Value| ![json!(null), json!(0), json!(""), json!({})].contains(value);
    let named = counters.split_whitespace().map(|field| (field, object["status"][field].clone()));
    let mut view: Value = named.filter(|(_, value)| is_set(value)).collect();
    for condition in conditions(object) {
        view["conditions"][text(&condition["type"])] = words(condition, "status", "reason").into();
    }
    view
}

fn job(job: &Value) -> Value {
    let mut view = status(job, "active ready terminating succeeded failed completedIndexes failedIndexes");
    // A failure policy's message names a pod.
    for condition in conditions(job).iter().filter(|condition| condition["reason"] != "PodFailurePolicy") {
        let line = format!("{}: {}", words(condition, "status", "reason"), text(&condition["message"]));
        view["conditions"][text(&condition["type"])] = line.into();
    }
    for time in ["startTime", "completionTime"].into_iter().filter(|time| job["status"][time].is_string()) {
        view[time] = true.into();
    }
    view
}

async fn deployments(at: Observer<'_>) -> Result<Value> {
    let sets = at.list(APPS, "replicasets").await?;
    Ok(by_name(at, &at.list(APPS, "deployments").await?, |deployment| {
        let mut view =
            status(deployment, "replicas updatedReplicas readyReplicas availableReplicas unavailableReplicas");
        view["wanted"] = deployment["spec"]["replicas"].clone();
        view["revisions"] = sets
            .iter()
            .filter(|set| controller(set).is_some_and(|owner| owner["uid"] == deployment["metadata"]["uid"]))
            .map(|set| {
                let revision = set["metadata"]["annotations"]["deployment.kubernetes.io/revision"].as_str();
                (revision.unwrap_or("none"), set["spec"]["replicas"].clone())
            })
            .collect();
        view
    }))
}

/// The names that exist of each of the scope's kinds.
async fn objects(at: Observer<'_>) -> Result<Value> {
    let mut view = json!({});
    for (version, kind) in &at.scope.kinds {
        let mut paths = Vec::new();
        for namespace in &at.scope.namespaces {
            let sample = json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace}});
            paths.push(at.client.collection_of(&sample).await?);
        }
        paths.dedup();
        let mut names = Vec::new();
        for path in paths {
            for object in at.client.list(&path).await? {
                let in_scope = kind != "Namespace" || at.scope.namespaces.iter().any(|one| one == name(&object));
                if in_scope && name(&object) != "kube-root-ca.crt" {
                    names.push(format!("{}{}", name(&object), if is_deleting(&object) { " (deleting)" } else { "" }));
                }
            }
        }
        names.sort();
        view[kind] = names.into();
    }
    Ok(view)
}

async fn events(at: Observer<'_>) -> Result<Value> {
    let events = at.list(CORE, "events").await?;
    Ok(distinct(events.iter().filter_map(|event| {
        let about = &event["involvedObject"];
        // The cases put no dash in the names that they give to pods and ReplicaSets.
        let generated = matches!(text(&about["kind"]), "Pod" | "ReplicaSet") && text(&about["name"]).contains('-');
        let wanted = EVENT_REASONS.split_whitespace().any(|reason| event["reason"] == reason);
        (wanted && !generated).then(|| (qualified(at, event, &kind_and_name(about)), words(event, "type", "reason")))
    })))
}
