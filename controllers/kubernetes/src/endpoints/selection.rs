//! The pods that a Service selects, and how both kinds of list describe one.
//!
//! Upstream: `util/controller_utils.go` in `k8s.io/endpointslice`.

use std::sync::Arc;

use towtank_objects::{IntOrPercent, Pod};
use towtank_runtime::{
    json::{Value, json},
    *,
};

use super::{Service, ServicePort};

const HEADLESS: &str = "service.kubernetes.io/headless";

pub struct Selection {
    pub services: Feed<Service>,
    pods: Feed<Pod>,
}

fn is_listable(pod: &Pod) -> bool {
    !pod.status.pod_ip.is_empty() && !pod.is_finished()
}

impl Selection {
    pub fn new(cx: &Context) -> Self {
        let matters = |change: &Change<Pod>| {
            change.states().any(|pod| is_listable(pod) && !pod.metadata.labels.is_empty())
                && change.alters(|pod| {
                    (&pod.metadata.labels, &pod.status.pod_ip, pod.is_ready(), pod.is_deleting(), pod.is_finished())
                })
        };
        Self { services: cx.feed(), pods: cx.feed().only(matters) }
    }

    /// Queues the Services that changes concern, and gives those that have gone.
    pub fn observe(&self, queue: &mut Queue<Key>) -> Vec<Key> {
        for change in self.pods.drain() {
            for service in self.services.in_namespace(change.latest().namespace()) {
                if change.states().any(|pod| service.selects(pod)) {
                    queue.add_when_calm(service.key());
                }
            }
        }
        let changes = self.services.drain();
        changes.iter().for_each(|change| queue.add_when_calm(change.latest().key()));
        changes.iter().filter(|change| change.new.is_none()).map(|change| change.latest().key()).collect()
    }

    /// Those that have an address, whether or not they are being deleted.
    pub fn pods_of(&self, service: &Service) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.in_namespace(service.namespace());
        pods.retain(|pod| service.selects(pod) && is_listable(pod));
        pods
    }
}

impl Service {
    /// Without a selector, its owner writes the lists.
    pub(super) fn is_managed(&self) -> bool {
        !self.spec.selector.is_empty() && self.spec.kind != "ExternalName"
    }

    fn selects(&self, pod: &Pod) -> bool {
        self.is_managed() && labels::contains_all(&pod.metadata.labels, &self.spec.selector)
    }

    /// The labels that its lists take from it.
    pub(super) fn list_labels(&self) -> Labels {
        let mut labels = self.metadata.labels.clone();
        if self.spec.cluster_ip == "None" {
            labels.insert(HEADLESS, "");
        }
        labels
    }

    /// Its ports as the pod numbers them. A name that the pod lacks is left out.
    pub(super) fn ports_on(&self, pod: &Pod) -> Vec<Value> {
        let listed = |port: &ServicePort| {
            let mut entry = json!({"name": port.name, "port": port.number_on(pod)?, "protocol": port.protocol});
            port.app_protocol.iter().for_each(|protocol| entry["appProtocol"] = protocol.as_str().into());
            Some(entry)
        };
        self.spec.ports.iter().filter_map(listed).collect()
    }

    /// The fields that an address and an endpoint have in common.
    pub(super) fn describe(&self, pod: &Pod) -> Value {
        let target = json!({"kind": "Pod", "namespace": pod.namespace(), "name": pod.name(), "uid": pod.uid()});
        let mut entry = json!({"targetRef": target});
        if pod.is_bound() {
            entry["nodeName"] = pod.spec.node_name.as_str().into();
        }
        if !pod.spec.hostname.is_empty() && pod.spec.subdomain == self.name() {
            entry["hostname"] = pod.spec.hostname.clone().into();
        }
        entry
    }
}

impl ServicePort {
    fn number_on(&self, pod: &Pod) -> Option<i32> {
        let name = match self.target_port.as_ref()? {
            IntOrPercent::Int(number) => return Some(*number),
            IntOrPercent::Percent(name) => name,
        };
        let sidecars = pod.spec.init_containers.iter().filter(|container| container.is_sidecar());
        let mut ports = pod.spec.containers.iter().chain(sidecars).flat_map(|container| &container.ports);
        ports.find(|port| port.name == *name && port.protocol == self.protocol).map(|port| port.container_port)
    }
}
