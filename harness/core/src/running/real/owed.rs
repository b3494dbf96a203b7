//! Work that Kubernetes' own programs have visibly not done yet. On a busy machine, silence does not mean that they have.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use towtank_runtime::json::{Value, items, text};

use super::claims::Claims;

/// Some work is never done, such as that of a Job whose pods are refused.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Owed {
    scheduler_names: Vec<String>,
    /// The UID of each object that waits for a real program, since when, and the object.
    waiting: Mutex<BTreeMap<String, (Instant, Value)>>,
    claims: Mutex<Claims>,
}

impl Owed {
    pub fn new(scheduler_names: Vec<String>) -> Self {
        Self { scheduler_names, waiting: Mutex::default(), claims: Mutex::default() }
    }

    pub fn see(&self, event: &Value) {
        self.claims.lock().see(event);
        let (object, mut owed) = (&event["object"], self.waiting.lock());
        let uid = text(&object["metadata"]["uid"]);
        match self.waits_for_kubernetes(object) {
            Some(true) if event["type"] != "DELETED" => {
                owed.entry(uid.to_owned()).or_insert_with(|| (Instant::now(), object.clone()));
            }
            Some(_) => {
                owed.remove(uid);
            }
            None => {}
        }
    }

    pub fn any(&self) -> bool {
        let (claims, mut any) = (self.claims.lock(), false);
        for (since, object) in self.waiting.lock().values_mut() {
            if claims.silence(object) {
                *since = Instant::now();
            } else {
                any |= since.elapsed() < PATIENCE;
            }
        }
        any
    }

    /// Gives nothing for other kinds, and for a watch of metadata alone.
    pub fn waits_for_kubernetes(&self, object: &Value) -> Option<bool> {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let condition = |kind: &str| items(&status["conditions"]).iter().find(|condition| condition["type"] == kind);
        let holds = |kind: &str| condition(kind).is_some_and(|condition| condition["status"] == "True");
        let count = |key: &str| status[key].as_i64().unwrap_or_default();
        let waits = match (text(&object["apiVersion"]), text(&object["kind"])) {
            ("v1", "Pod") if matches!(text(&status["phase"]), "Succeeded" | "Failed") => {
                items(&metadata["finalizers"]).contains(&"batch.kubernetes.io/job-tracking".into())
            }
            ("v1", "Pod") => {
                let is_untried = condition("PodScheduled").is_none_or(|found| found["reason"] == "SchedulingGated");
                let is_free = spec["nodeName"].is_null() && items(&spec["schedulingGates"]).is_empty();
                is_untried && is_free && self.scheduler_names.iter().any(|name| spec["schedulerName"] == name.as_str())
            }
            ("v1", "Node") => {
                holds("Ready")
                    && items(&spec["taints"]).iter().any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
            }
            ("batch/v1", "Job") if holds("Complete") || holds("Failed") || spec["managedBy"].is_string() => false,
            ("batch/v1", "Job") if spec["suspend"] == true => count("active") > 0,
            // After a failure it backs off, on the wall's clock.
            ("batch/v1", "Job") => count("active") == 0 && count("failed") == 0 && spec["parallelism"] != 0,
            ("apps/v1", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
            | ("v1", "ReplicationController") => metadata["generation"].as_i64() > Some(count("observedGeneration")),
            _ => return None,
        };
        Some(waits && metadata["deletionTimestamp"].is_null())
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn a_pod_is_owed_until_the_scheduler_has_tried_it() {
        let (owed, spec) = (Owed::new(vec!["packer".into()]), json!({"schedulerName": "packer"}));
        let mut event = json!({"object": {"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": "a"}, "spec": spec}});
        owed.see(&event);
        owed.see(&json!({"object": {"kind": "PartialObjectMetadata", "metadata": {"uid": "a"}}}));
        assert!(owed.any());
        event["object"]["status"] = json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
        owed.see(&event);
        assert!(!owed.any());
    }

    #[test]
    fn a_pod_is_not_owed_while_its_claims_hold_it() {
        let owed = Owed::new(vec!["packer".into()]);
        let see = |kind: &str, metadata: Value, (key, part): (&str, Value)| {
            owed.see(&json!({"object": {"apiVersion": "v1", "kind": kind, "metadata": metadata, key: part}}));
            owed.any()
        };
        let spec = json!({
            "schedulerName": "packer", "resourceClaims": [{"resourceClaimName": "gpu"}], "volumes": [{"name": "scratch"}],
        });
        assert!(!see("Pod", json!({"name": "train", "uid": "a"}), ("spec", spec)));
        assert!(see("ResourceClaim", json!({"name": "gpu"}), ("spec", json!({}))));
        let disk = json!({"name": "train-scratch", "annotations": {"volume.kubernetes.io/selected-node": "one"}});
        assert!(!see("PersistentVolumeClaim", disk.clone(), ("status", json!({"phase": "Pending"}))));
        assert!(see("PersistentVolumeClaim", disk, ("status", json!({"phase": "Bound"}))));
    }

    #[test]
    fn a_job_waits_for_its_pods_or_its_end() {
        let waits = |spec: Value, status: Value| {
            Owed::new(Vec::new())
                .waits_for_kubernetes(&json!({"apiVersion": "batch/v1", "kind": "Job", "spec": spec, "status": status}))
        };
        assert_eq!(waits(json!({}), json!({"succeeded": 3})), Some(true));
        assert_eq!(waits(json!({"suspend": true}), json!({"active": 1})), Some(true));
        assert_eq!(waits(json!({"suspend": true}), json!({})), Some(false));
        assert_eq!(waits(json!({}), json!({"active": 1})), Some(false));
        assert_eq!(waits(json!({}), json!({"conditions": [{"type": "Complete", "status": "True"}]})), Some(false));
    }
}
