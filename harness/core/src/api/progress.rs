//! Whether a pod or a Job is ready, and whether a rollout is over. The last follows kubectl's `rollout_status.go`.

use towtank_runtime::json::{Value, items, text};

use super::state::holds;

/// What is still to come.
pub(super) fn shortfall(kind: &str, object: &Value) -> Option<String> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let count = |key: &str| status[key].as_i64().unwrap_or_default();
    let fewer = |key: &str, wanted: i64, what: &str| {
        (count(key) < wanted).then(|| format!("{} of {wanted} pods are {what}", count(key)))
    };
    let condition = |kind: &str| items(&status["conditions"]).iter().find(|condition| condition["type"] == kind);
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let strategy = &spec["updateStrategy"];
    match kind {
        "Pod" => (holds(object, "Ready") != Some(true)).then(|| {
            condition("Ready").and_then(|ready| ready["message"].as_str()).unwrap_or("it is not ready").to_owned()
        }),
        "Job" => {
            let left = spec["completions"].as_i64().map_or(i64::MAX, |all| all - count("succeeded"));
            // Without `completions`, no pod is replaced once one has succeeded.
            let is_draining = spec["completions"].is_null() && count("succeeded") > 0;
            let wanted =
                if is_draining { count("active") } else { spec["parallelism"].as_i64().unwrap_or(1).min(left) };
            fewer("ready", wanted.max(1), "ready")
        }
        _ if count("observedGeneration") < object["metadata"]["generation"].as_i64().unwrap_or(1) => {
            Some("its controller has not seen its spec".to_owned())
        }
        _ if strategy["type"] == "OnDelete" => Some("with the strategy OnDelete there is no rollout".to_owned()),
        "Deployment" if condition("Progressing").is_some_and(|it| it["reason"] == "ProgressDeadlineExceeded") => {
            Some("it exceeded its progress deadline".to_owned())
        }
        "Deployment" => {
            let old = count("replicas") - count("updatedReplicas");
            fewer("updatedReplicas", replicas, "updated")
                .or_else(|| (old > 0).then(|| format!("{old} of its {} pods are old", count("replicas"))))
                .or_else(|| fewer("availableReplicas", count("updatedReplicas"), "available"))
        }
        "DaemonSet" => {
            let wanted = count("desiredNumberScheduled");
            fewer("updatedNumberScheduled", wanted, "updated").or_else(|| fewer("numberAvailable", wanted, "available"))
        }
        _ => fewer("readyReplicas", replicas, "ready").or_else(|| {
            match strategy["rollingUpdate"]["partition"].as_i64() {
                Some(partition) => fewer("updatedReplicas", replicas - partition, "updated"),
                None => (status["updateRevision"] != status["currentRevision"])
                    .then(|| format!("not all pods are at revision {}", text(&status["updateRevision"]))),
            }
        }),
    }
}
