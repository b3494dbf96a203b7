//! The one word that sums up an object.

use towtank_cloud::Profile;
use towtank_runtime::{
    Resource,
    json::{Value, items, text},
};

use crate::input::kueue::JobKind;

const JOB: &[&str] = &["Suspended", "Running", "Complete", "Failed", "Terminating"];
const SERVICE: &[&str] = &["Suspended", "NotReady", "Ready", "Terminating"];
const POD: &[&str] = &["Gated", "Pending", "Running", "Succeeded", "Failed", "Unknown", "Terminating"];
const WORKLOAD: &[&str] = &["Pending", "QuotaReserved", "Admitted", "Finished", "Deactivated", "Terminating"];
const REQUEST: &[&str] = &["Pending", "Accepted", "Provisioned", "BookingExpired", "Failed", "Terminating"];
const REPLICATED: &[&str] = &["Ready", "NotReady", "Terminating"];
/// Each is `Present` until its controller has given it the condition.
const READIED: &[&str] = &["Ready", "NotReady", "Present", "Terminating"];
const ACTIVATED: &[&str] = &["Active", "Inactive", "Present", "Terminating"];
const CLAIM: &[&str] = &["Pending", "Bound", "Lost", "Terminating"];
const VOLUME: &[&str] = &["Pending", "Available", "Bound", "Released", "Failed", "Terminating"];
const PLAIN: &[&str] = &["Present", "Terminating"];
const ANY: &[&str] = &["Ready", "NotReady", "Active", "Inactive", "Present", "Terminating"];

/// The states that an object of this kind can be in. For a user's own kind, see [`possible_with`].
pub(crate) fn possible(resource: &Resource) -> Option<&'static [&'static str]> {
    Some(match (&*resource.kind, resource.group()) {
        ("Job", _) => JOB,
        (kind, _) if let Some(kind) = JobKind::named(kind).filter(|kind| kind.state.is_some()) => {
            if kind.serves {
                SERVICE
            } else {
                JOB
            }
        }
        ("Pod", _) => POD,
        ("Workload", _) => WORKLOAD,
        ("PersistentVolumeClaim", "") => CLAIM,
        ("PersistentVolume", "") => VOLUME,
        ("ProvisioningRequest", _) => REQUEST,
        ("Deployment" | "ReplicaSet" | "ReplicationController" | "StatefulSet" | "DaemonSet", _) => REPLICATED,
        ("Node", "") | ("ScaledObject" | "ScaledJob", "keda.sh") | (_, "karpenter.sh") => READIED,
        (_, group) if Profile::is_node_class_group(group) => READIED,
        ("ClusterQueue" | "LocalQueue" | "AdmissionCheck", "kueue.x-k8s.io") => ACTIVATED,
        (_, group) if !group.strip_suffix(".k8s.io").unwrap_or(group).contains('.') => PLAIN,
        _ => return None,
    })
}

/// What a claim can also ask of a kind. These hold beside its state, as a Pod is `Ready` and `Running`.
pub(crate) fn further(kind: &str) -> &'static [&'static str] {
    match kind {
        "Pod" | "Job" => &["Ready"],
        "Deployment" | "StatefulSet" | "DaemonSet" => &["RolledOut"],
        "PersistentVolumeClaim" | "PersistentVolume" => &["Present"],
        _ => &[],
    }
}

/// What the object is instead, unless it is in that state.
pub(crate) fn instead_of(wanted: &str, kind: &str, object: &Value) -> Option<String> {
    let state = of(kind, object);
    let shortfall = match state {
        _ if !further(kind).contains(&wanted) => (state != wanted).then(String::new),
        _ if wanted == "Present" => (state == "Terminating").then(String::new),
        "Running" | "Ready" | "NotReady" => super::progress::shortfall(kind, object).map(|why| format!(": {why}")),
        _ => Some(String::new()),
    };
    shortfall.map(|why| with_counts(kind, object) + &why)
}

pub(crate) fn possible_with(has_conditions: bool) -> &'static [&'static str] {
    if has_conditions { ANY } else { PLAIN }
}

pub(crate) fn is_an_end(state: &str) -> bool {
    matches!(state, "Complete" | "Succeeded" | "Failed" | "Finished")
}

pub(crate) fn of(kind: &str, object: &Value) -> &'static str {
    let (spec, status) = (&object["spec"], &object["status"]);
    let first_true = |kinds: &[&'static str]| kinds.iter().copied().find(|kind| holds(object, kind) == Some(true));
    let ready = |is_ready| if is_ready { "Ready" } else { "NotReady" };
    match kind {
        _ if !object["metadata"]["deletionTimestamp"].is_null() => "Terminating",
        "Job" => {
            first_true(&["Complete", "Failed"]).unwrap_or(if spec["suspend"] == true { "Suspended" } else { "Running" })
        }
        _ if let Some(state) = JobKind::named(kind).and_then(|kind| kind.state) => state(spec, status).as_str(),
        "Pod" if !items(&spec["schedulingGates"]).is_empty() => "Gated",
        "Pod" => POD.iter().find(|phase| status["phase"] == **phase).unwrap_or(&"Pending"),
        "Workload" if spec["active"] == false && first_true(&["Finished"]).is_none() => "Deactivated",
        "Workload" => first_true(&["Finished", "Admitted", "QuotaReserved"]).unwrap_or("Pending"),
        "PersistentVolumeClaim" | "PersistentVolume" => {
            CLAIM.iter().chain(VOLUME).find(|phase| status["phase"] == **phase).unwrap_or(&"Pending")
        }
        "ProvisioningRequest" => {
            first_true(&["Failed", "BookingExpired", "Provisioned", "Accepted"]).unwrap_or("Pending")
        }
        _ => match (replicas(kind, object), holds(object, "Ready"), holds(object, "Active")) {
            (Some((up, wanted)), ..) => ready(up == wanted),
            (_, Some(is_ready), _) => ready(is_ready),
            (.., Some(true)) => "Active",
            (.., Some(false)) => "Inactive",
            _ => "Present",
        },
    }
}

/// The state with the counts that go with it: `Complete 3/3`.
pub(crate) fn with_counts(kind: &str, object: &Value) -> String {
    let count = |part: &str, key: &str| object[part][key].as_i64().unwrap_or_default();
    let state = of(kind, object);
    match (kind, replicas(kind, object)) {
        (_, Some((up, wanted))) => format!("{state} {up}/{wanted}"),
        ("Job", _) => {
            format!("{state} {}/{}", count("status", "succeeded"), object["spec"]["completions"].as_i64().unwrap_or(1))
        }
        ("ClusterQueue" | "LocalQueue", _) => {
            format!(
                "{state}, {} admitted, {} pending",
                count("status", "admittedWorkloads"),
                count("status", "pendingWorkloads")
            )
        }
        ("HorizontalPodAutoscaler", _) => format!("wants {}", count("status", "desiredReplicas")),
        _ => state.to_owned(),
    }
}

/// The ready and the wanted pods of a kind that keeps a set of them.
fn replicas(kind: &str, object: &Value) -> Option<(i64, i64)> {
    let count = |part: &str, key: &str| object[part][key].as_i64().unwrap_or_default();
    match kind {
        "Deployment" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => {
            Some((count("status", "readyReplicas"), count("spec", "replicas")))
        }
        "DaemonSet" => Some((count("status", "numberReady"), count("status", "desiredNumberScheduled"))),
        _ => None,
    }
}

pub(super) fn holds(object: &Value, kind: &str) -> Option<bool> {
    let condition = items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)?;
    Some(text(&condition["status"]) == "True")
}
