//! Copies the Endpoints of a Service without a selector into EndpointSlices.
//!
//! Upstream: `syncEndpoints` in `pkg/controller/endpointslicemirroring`.

use towtank_runtime::{
    json::{items, json, text},
    *,
};

use super::{
    Endpoints, Service, Slice,
    packing::{self, Group, Keeper},
};

const KEEPER: Keeper = Keeper { manager: "endpointslicemirroring-controller.k8s.io", capacity: 1000 };
const NOT_COPIED: [&str; 2] =
    ["endpoints.kubernetes.io/last-change-trigger-time", "kubectl.kubernetes.io/last-applied-configuration"];

pub struct Mirror {
    cx: Context,
    services: Feed<Service>,
    lists: Feed<Endpoints>,
    slices: Feed<Slice>,
}

impl Mirror {
    pub fn new(cx: Context) -> Self {
        Self { services: cx.feed(), lists: cx.feed(), slices: cx.feed(), cx }
    }

    fn is_mirrored(&self, list: &Endpoints) -> bool {
        list.label("endpointslice.kubernetes.io/skip-mirror") != Some("true")
            && list.annotation("control-plane.alpha.kubernetes.io/leader").is_none()
            && self.services.get(&list.key()).is_some_and(|service| service.spec.selector.is_empty())
    }
}

fn groups(list: &Endpoints) -> Vec<Group> {
    let mut groups = Vec::new();
    for subset in items(&list.subsets) {
        let mut ports = items(&subset["ports"]).to_vec();
        ports.iter_mut().filter(|port| port["name"].is_null()).for_each(|port| port["name"] = "".into());
        let listed = |field: &str, ready: bool| items(&subset[field]).iter().map(move |address| (address, ready));
        for (address, ready) in
            listed("addresses", true).chain(listed("notReadyAddresses", false)).take(KEEPER.capacity)
        {
            let mut endpoint = address.clone();
            json::object_at(&mut endpoint, &[]).remove("ip");
            endpoint["conditions"] = json!({"ready": ready});
            // A slice takes an IPv6 address only in its canonical form.
            let ip = text(&address["ip"]);
            let ip = ip.parse().map_or_else(|_| ip.to_owned(), |ip: std::net::IpAddr| ip.to_canonical().to_string());
            packing::add(&mut groups, &ip, ports.clone(), endpoint);
        }
    }
    groups
}

impl Controller for Mirror {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.services.drain().iter().for_each(|change| queue.add(change.latest().key()));
        self.lists.drain().iter().for_each(|change| queue.add(change.latest().key()));
        self.slices.drain().iter().flat_map(Change::states).for_each(|slice| queue.add(slice.service()));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        if let Some(list) = self.lists.get(key).filter(|list| self.is_mirrored(list)) {
            let annotations = list.metadata.annotations.iter().filter(|(key, _)| !NOT_COPIED.contains(key)).collect();
            KEEPER
                .keep(&self.cx, &self.slices, &list, (list.metadata.labels.clone(), annotations), groups(&list))
                .await?;
        } else {
            for slice in KEEPER.slices(&self.slices, key) {
                self.cx.delete(&slice, Delete::Gracefully).await?;
            }
        }
        Ok(Wake::OnChange)
    }
}
