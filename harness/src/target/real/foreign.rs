//! The real nodes and system workloads of a cluster, which must not change our arithmetic.
//!
//! They are hidden from our controllers and from reports, simulated pods are kept off the real nodes, and the
//! cluster's own DaemonSets are kept off the simulated ones.

use std::{collections::BTreeSet, sync::Arc};

use http::Method;
use parking_lot::RwLock;
use towtank_runtime::{
    hooks::{AdmissionHandler, AdmissionHook, Denial, Operation},
    json::{self, Value, items, json, text},
};

use crate::{Error, Objects, Result, tank::Admin};

pub(super) const REAL_NODE_TAINT: &str = "towtank/real-node";
pub(super) const DAEMON_GUARD: &str = "daemons.towtank.local";
const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "local-path-storage", "kueue-system"];
const WORKLOAD_KINDS: [&str; 7] =
    ["pods", "replicasets", "deployments", "statefulsets", "daemonsets", "jobs", "cronjobs"];

#[derive(Clone, Default)]
pub(super) struct Foreign(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    uids: BTreeSet<String>,
    nodes: BTreeSet<String>,
}

pub(super) async fn refuse_others_workloads(admin: &Admin) -> Result {
    for kind in WORKLOAD_KINDS {
        let (kind, objects) = admin.select(&Objects::of(kind)).await?;
        if let Some(found) =
            objects.iter().find(|object| !SYSTEM_NAMESPACES.contains(&text(&object["metadata"]["namespace"])))
        {
            let error =
                Error::input(format!("the cluster holds other workloads, such as {}", kind.reference_to(found)));
            return Err(error.help("use an empty cluster, or add the target's option `allow-workloads`"));
        }
    }
    Ok(())
}

impl Foreign {
    /// Takes all that is there now as foreign, and taints the nodes.
    pub async fn set_apart(&self, admin: &Admin) -> Result {
        let mut known = Known::default();
        for kind in WORKLOAD_KINDS.into_iter().chain(["poddisruptionbudgets", "horizontalpodautoscalers", "nodes"]) {
            let (_, objects) = admin.select(&Objects::of(kind)).await?;
            known.uids.extend(objects.iter().map(|object| text(&object["metadata"]["uid"]).to_owned()));
            if kind == "nodes" {
                known.nodes = objects.iter().map(|node| text(&node["metadata"]["name"]).to_owned()).collect();
            }
        }
        *self.0.write() = known;
        self.set_taint(admin, true).await
    }

    pub async fn set_taint(&self, admin: &Admin, present: bool) -> Result {
        let nodes = self.0.read().nodes.clone();
        for path in nodes.iter().map(|node| format!("/api/v1/nodes/{node}")) {
            loop {
                let node = admin.get(&path).await?.body;
                let mut taints: Vec<Value> = items(&node["spec"]["taints"])
                    .iter()
                    .filter(|taint| taint["key"] != REAL_NODE_TAINT)
                    .cloned()
                    .collect();
                taints.extend(present.then(|| json!({"key": REAL_NODE_TAINT, "effect": "NoSchedule"})));
                let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}});
                match admin.write(Method::PATCH, &path, &patch).await? {
                    reply if reply.code == 409 => {}
                    reply if reply.code == 404 => break,
                    reply => break drop(reply.success()?),
                }
            }
        }
        Ok(())
    }

    /// What a foreign object makes is foreign too.
    pub fn includes(&self, object: &Value) -> bool {
        let (known, metadata) = (self.0.read(), &object["metadata"]);
        let mut lineage = std::iter::once(metadata).chain(items(&metadata["ownerReferences"]));
        lineage.any(|link| known.uids.contains(text(&link["uid"])))
            || known.nodes.contains(text(&object["spec"]["nodeName"]))
    }

    /// For a list or a table; any other reply is left alone.
    pub fn hide_in_list(&self, reply: Vec<u8>) -> Vec<u8> {
        let Some(mut list) = (!self.is_empty()).then(|| json::parse(&reply).ok()).flatten() else { return reply };
        if let Some(Value::Array(items)) = list.get_mut("items") {
            items.retain(|object| !self.includes(object));
        } else if let Some(Value::Array(rows)) = list.get_mut("rows") {
            rows.retain(|row| !self.includes(&row["object"]));
        }
        json::to_bytes(&list)
    }

    fn is_empty(&self) -> bool {
        self.0.read().uids.is_empty()
    }

    /// Refuses the pod of a foreign DaemonSet for a simulated node.
    pub fn daemon_guard(&self) -> AdmissionHook {
        let foreign = self.clone();
        let validate = move |_: &towtank_runtime::hooks::AdmissionRequest<'_>, pod: &Value| {
            let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
            match required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str() {
                Some(node) if foreign.includes(pod) && !foreign.0.read().nodes.contains(node) => {
                    Err(Denial::forbidden(format!("{node} is simulated by towtank")))
                }
                _ => Ok(Vec::new()),
            }
        };
        AdmissionHook {
            name: DAEMON_GUARD.to_owned(),
            group: String::new(),
            version: "v1".to_owned(),
            resources: vec!["pods".to_owned()],
            operations: vec![Operation::Create],
            handler: AdmissionHandler::Validate(Arc::new(validate)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_there_and_what_it_makes_is_hidden() {
        let known = Known { uids: ["daemons".to_owned()].into(), nodes: ["real".to_owned()].into() };
        let foreign = Foreign(Arc::new(RwLock::new(known)));
        let ours = json!({"metadata": {"uid": "ours"}, "spec": {"nodeName": "simulated"}});
        let list = json!({"items": [
            {"metadata": {"uid": "daemons"}}, {"metadata": {"ownerReferences": [{"uid": "daemons"}]}}, {"spec": {"nodeName": "real"}}, ours,
        ]});
        assert_eq!(json::parse(&foreign.hide_in_list(json::to_bytes(&list))).unwrap(), json!({"items": [ours]}));
    }
}
