//! Keeps the EndpointSlices of a Service that has a selector.
//!
//! Upstream: `syncService` in `pkg/controller/endpointslice`, and `podToEndpoint` in `k8s.io/endpointslice`.

use towtank_objects::{Node, Pod, ZONE_LABEL};
use towtank_runtime::{
    json::{Value, json},
    *,
};

use super::{
    Service, Slice,
    packing::{self, Group, Keeper},
    selection::Selection,
};

const KEEPER: Keeper = Keeper { manager: "endpointslice-controller.k8s.io", capacity: 100 };

pub struct Slicer {
    cx: Context,
    selection: Selection,
    slices: Feed<Slice>,
    nodes: Cache<Node>,
}

impl Slicer {
    pub fn new(cx: Context) -> Self {
        Self { selection: Selection::new(&cx), slices: cx.feed(), nodes: cx.cache(), cx }
    }
}

fn endpoint(service: &Service, pod: &Pod, zone: Option<&str>) -> Value {
    let (serving, terminating) = (pod.is_ready(), pod.is_deleting());
    let ready = service.spec.publish_not_ready_addresses || serving && !terminating;
    let mut endpoint = service.describe(pod);
    endpoint["conditions"] = json!({"ready": ready, "serving": serving, "terminating": terminating});
    zone.into_iter().for_each(|zone| endpoint["zone"] = zone.into());
    let distribution = service.spec.traffic_distribution.as_str();
    if let Some(zone) =
        zone.filter(|_| ready && matches!(distribution, "PreferClose" | "PreferSameZone" | "PreferSameNode"))
    {
        endpoint["hints"]["forZones"] = json!([{"name": zone}]);
    }
    if ready && pod.is_bound() && distribution == "PreferSameNode" {
        endpoint["hints"]["forNodes"] = json!([{"name": pod.spec.node_name}]);
    }
    endpoint
}

impl Controller for Slicer {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.selection.observe(queue);
        self.slices.drain().iter().flat_map(Change::states).for_each(|slice| queue.add_when_calm(slice.service()));
    }

    /// The garbage collector takes the slices of a Service that has gone.
    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(service) = self.selection.services.get(key).filter(|it| it.is_managed()) else {
            return Ok(Wake::OnChange);
        };
        if service
            .annotation("service.kubernetes.io/topology-mode")
            .is_some_and(|mode| mode.eq_ignore_ascii_case("auto"))
        {
            self.cx.not_modelled(&service, "topology-aware routing");
        }
        let mut groups = Vec::new();
        for pod in self.selection.pods_of(&service) {
            let node = self.nodes.find("", &pod.spec.node_name);
            if node.is_some() || service.spec.publish_not_ready_addresses {
                let endpoint = endpoint(&service, &pod, node.as_ref().and_then(|node| node.label(ZONE_LABEL)));
                packing::add(&mut groups, &pod.status.pod_ip, service.ports_on(&pod), endpoint);
            }
        }
        if groups.is_empty() {
            groups.push(Group { address_type: "IPv4", ports: Vec::new(), endpoints: Vec::new() });
        }
        KEEPER.keep(&self.cx, &self.slices, &service, (service.list_labels(), Labels::default()), groups).await?;
        Ok(Wake::OnChange)
    }
}
