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

use super::{
    fence,
    tally::{self, RealNodes},
};
use crate::{
    api::Admin,
    error::{Error, Result},
    input::Objects,
};

/// The key of their taint, and of their label.
pub(super) const REAL_NODE: &str = "towtank/real-node";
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
    counts: RealNodes,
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
    /// Takes all that is there now as foreign, and marks the nodes.
    pub async fn set_apart(&self, admin: &Admin) -> Result {
        let mut known = Known::default();
        for kind in WORKLOAD_KINDS.into_iter().chain(["poddisruptionbudgets", "horizontalpodautoscalers", "nodes"]) {
            let (_, objects) = admin.select(&Objects::of(kind)).await?;
            known.uids.extend(objects.iter().map(|object| text(&object["metadata"]["uid"]).to_owned()));
            if kind == "nodes" {
                known.nodes = objects.iter().map(|node| text(&node["metadata"]["name"]).to_owned()).collect();
                let cordoned = objects.iter().filter(|node| node["spec"]["unschedulable"] == true).count();
                known.counts = RealNodes { schedulable: objects.len() - cordoned, cordoned };
            }
        }
        // Our cloud must not give them addresses.
        let (_, services) = admin.select(&Objects::of("services")).await?;
        let balancers = services.iter().filter(|service| service["spec"]["type"] == "LoadBalancer");
        known.uids.extend(balancers.map(|service| text(&service["metadata"]["uid"]).to_owned()));
        *self.0.write() = known;
        self.mark_nodes(admin, true).await
    }

    pub async fn mark_nodes(&self, admin: &Admin, present: bool) -> Result {
        let nodes = self.0.read().nodes.clone();
        for path in nodes.iter().map(|node| format!("/api/v1/nodes/{node}")) {
            loop {
                let node = admin.get(&path).await?.body;
                // Ours is first, since a scheduler that names a taint names the first.
                let ours = present.then(|| json!({"key": REAL_NODE, "effect": "NoSchedule"}));
                let theirs = items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != REAL_NODE);
                let taints: Value = ours.into_iter().chain(theirs.cloned()).collect();
                let labels = json!({REAL_NODE: present.then_some("")});
                let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels});
                let patch = json!({"metadata": metadata, "spec": {"taints": taints}});
                match admin.write(Method::PATCH, &path, &patch).await? {
                    reply if reply.code == 409 => {}
                    reply if reply.code == 404 => break,
                    reply => break drop(reply.success()?),
                }
            }
        }
        Ok(())
    }

    /// What a foreign object makes is foreign too, and so are its Events.
    pub fn includes(&self, object: &Value) -> bool {
        let (known, metadata) = (self.0.read(), &object["metadata"]);
        let mut lineage = [metadata, &object["involvedObject"], &object["regarding"]]
            .into_iter()
            .chain(items(&metadata["ownerReferences"]));
        lineage.any(|link| known.uids.contains(text(&link["uid"])))
            || known.nodes.contains(text(&object["spec"]["nodeName"]))
            // A kubelet gives its node's name for the UID.
            || known.nodes.contains(text(&object["involvedObject"]["uid"]))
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

    /// Takes the traces of the real nodes out of a reply or a watch's line.
    pub fn retouch(&self, path: &str, body: Vec<u8>) -> Vec<u8> {
        let holds = |part| self.has_nodes() && String::from_utf8_lossy(&body).contains(part);
        let is_fenced = holds(REAL_NODE);
        // Elsewhere it would be a copy of what we have recounted already.
        let is_tallied = path.split('/').any(|part| matches!(part, "pods" | "events")) && holds(tally::MARK);
        let Some(mut value) = (is_fenced || is_tallied).then(|| json::parse(&body).ok()).flatten() else { return body };
        fence::take_down(&mut value);
        if is_tallied {
            recount_all(&mut value, self.0.read().counts);
        }
        let mut retouched = json::to_bytes(&value);
        retouched.push(b'\n');
        retouched
    }

    pub fn has_nodes(&self) -> bool {
        !self.0.read().nodes.is_empty()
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

fn recount_all(value: &mut Value, real: RealNodes) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| recount_all(item, real)),
        Value::Object(fields) => fields.values_mut().for_each(|field| recount_all(field, real)),
        _ => tally::recount(text(value), real).into_iter().for_each(|message| *value = message.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_there_and_what_it_makes_is_hidden() {
        let known =
            Known { uids: ["daemons".to_owned()].into(), nodes: ["real".to_owned()].into(), ..Known::default() };
        let foreign = Foreign(Arc::new(RwLock::new(known)));
        let ours = json!({"metadata": {"uid": "ours"}, "spec": {"nodeName": "simulated"}});
        let list = json!({"items": [
            {"metadata": {"uid": "daemons"}}, {"metadata": {"ownerReferences": [{"uid": "daemons"}]}}, {"spec": {"nodeName": "real"}},
            {"involvedObject": {"uid": "daemons"}}, ours,
        ]});
        assert_eq!(json::parse(&foreign.hide_in_list(json::to_bytes(&list))).unwrap(), json!({"items": [ours]}));
    }
}
