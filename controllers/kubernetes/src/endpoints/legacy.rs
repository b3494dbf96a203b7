//! Keeps a Service's Endpoints.
//!
//! Upstream: `syncService` in `pkg/controller/endpoint/endpoints_controller.go`, and `RepackSubsets`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towtank_objects::Pod;
use towtank_runtime::{
    json::{Value, items, json},
    *,
};

use super::{Endpoints, Service, create, selection::Selection};

const CAPACITY: usize = 1000;
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";

pub struct Lister {
    cx: Context,
    selection: Selection,
    lists: Feed<Endpoints>,
    /// Endpoints go with their Service, although it does not own them.
    deleted: BTreeSet<Key>,
}

impl Lister {
    pub fn new(cx: Context) -> Self {
        let lists = cx.feed().only(|change| change.new.is_none());
        Self { selection: Selection::new(&cx), lists, deleted: BTreeSet::new(), cx }
    }
}

/// Ports that the same pods serve share a subset.
fn subsets(service: &Service, pods: &[Arc<Pod>]) -> Vec<Value> {
    let mut by_port: BTreeMap<String, (Value, Vec<usize>)> = BTreeMap::new();
    for (index, pod) in pods.iter().enumerate() {
        for mut port in service.ports_on(pod) {
            json::object_at(&mut port, &[]).retain(|_, value| *value != "");
            by_port.entry(port.to_string()).or_insert((port, Vec::new())).1.push(index);
        }
    }
    let mut by_pods: BTreeMap<Vec<usize>, Vec<Value>> = BTreeMap::new();
    by_port.into_values().for_each(|(port, members)| by_pods.entry(members).or_default().push(port));
    if service.spec.ports.is_empty() && !pods.is_empty() {
        by_pods.insert((0..pods.len()).collect(), Vec::new());
    }
    let subset = |(members, ports): (Vec<usize>, Vec<Value>)| {
        let mut subset = if ports.is_empty() { json!({}) } else { json!({"ports": ports}) };
        for pod in members.into_iter().map(|index| &pods[index]) {
            let mut address = service.describe(pod);
            address["ip"] = pod.status.pod_ip.clone().into();
            let is_ready = pod.is_ready() || service.spec.publish_not_ready_addresses;
            json::list_at(&mut subset, &[], if is_ready { "addresses" } else { "notReadyAddresses" }).push(address);
        }
        subset
    };
    by_pods.into_iter().map(subset).collect()
}

impl Controller for Lister {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.deleted.extend(self.selection.observe(queue));
        self.lists.drain().iter().for_each(|change| queue.add(change.latest().key()));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let (service, stored) = (self.selection.services.get(key), self.lists.get(key));
        if let Some(stored) = stored.as_ref().filter(|_| service.is_none() && self.deleted.contains(key)) {
            self.cx.delete(stored, Delete::Gracefully).await?;
        }
        self.deleted.remove(key);
        let Some(service) = service.filter(|service| service.is_managed()) else { return Ok(Wake::OnChange) };
        let mut pods = self.selection.pods_of(&service);
        pods.retain(|pod| !pod.is_deleting() || service.spec.publish_not_ready_addresses);
        let mark = (pods.len() > CAPACITY).then_some("truncated");
        if mark.is_some() {
            pods.sort_by_key(|pod| !pod.is_ready());
            pods.truncate(CAPACITY);
        }
        pods.sort_by(|a, b| a.status.pod_ip.cmp(&b.status.pod_ip));
        let (subsets, mut labels) = (subsets(&service, &pods), service.list_labels());
        labels.insert("endpoints.kubernetes.io/managed-by", "endpoint-controller");
        match stored {
            None => {
                let mut metadata = json!({"name": key.name, "namespace": key.namespace, "labels": labels});
                mark.into_iter().for_each(|mark| metadata["annotations"] = json!({OVER_CAPACITY: mark}));
                create(&self.cx, &Endpoints::RESOURCE, json!({"metadata": metadata, "subsets": subsets})).await?;
            }
            Some(old)
                if items(&old.subsets) == subsets
                    && old.metadata.labels == labels
                    && old.annotation(OVER_CAPACITY) == mark => {}
            Some(old) => {
                let labels = json::merge_diff(&json!(old.metadata.labels), &json!(labels));
                let metadata = json!({"labels": labels, "annotations": {OVER_CAPACITY: mark}});
                self.cx.patch(&old, json!({"metadata": metadata, "subsets": subsets})).await?;
            }
        }
        Ok(Wake::OnChange)
    }
}
