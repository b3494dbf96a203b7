//! Gives each Service of type LoadBalancer an address. Nothing answers there.
//!
//! Upstream: `syncLoadBalancerIfNeeded` in `controllers/service/controller.go` of `k8s.io/cloud-provider`.

use std::{collections::BTreeSet, net::Ipv4Addr};

use serde::Deserialize;
use towtank_runtime::{
    json::{Value, json, text},
    *,
};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The range is set aside for tests of networks, so it leads nowhere.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    metadata: Meta,
    spec: Value,
    status: Value,
}

object!(Service, "v1", "Service", "services");

impl Service {
    /// One with a class is another controller's.
    fn wants_balancer(&self) -> bool {
        self.spec["type"] == "LoadBalancer" && self.spec["loadBalancerClass"].is_null() && !self.is_deleting()
    }

    fn ingress(&self) -> &Value {
        &self.status["loadBalancer"]["ingress"][0]
    }
}

pub(crate) fn install(manager: &Manager) {
    let is_a_users = |service: &Partial| (service.namespace(), service.name()) != ("default", "kubernetes");
    let make = |cx: Context| Balancers { services: cx.feed(), cx: cx.with_event_source("service-controller") };
    manager.add_on_demand("service-lb", [Service::RESOURCE], is_a_users, make);
}

struct Balancers {
    cx: Context,
    services: Feed<Service>,
}

impl Balancers {
    fn free_address(&self) -> String {
        let services = self.services.list();
        let taken: BTreeSet<&str> =
            services.iter().flat_map(|it| [&it.ingress()["ip"], &it.spec["loadBalancerIP"]]).map(text).collect();
        let mut addresses = (FIRST_ADDRESS.to_bits()..).map(|bits| Ipv4Addr::from_bits(bits).to_string());
        addresses.find(|address| !taken.contains(address.as_str())).unwrap_or_default()
    }

    async fn publish(&self, service: &Service, ingress: Value) -> Result<Service, ApiError> {
        self.cx.patch_status(service, json!({"status": {"loadBalancer": {"ingress": ingress}}})).await?.parse()
    }
}

impl Controller for Balancers {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.services.drain().iter().for_each(|change| queue.add(change.latest().key()));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(service) = self.services.get(key) else { return Ok(Wake::OnChange) };
        let tell = |reason, message| self.cx.event(&service, EventType::Normal, reason, message);
        let asked = service.spec["loadBalancerIP"].as_str();
        if service.wants_balancer() {
            self.cx.set_finalizer(&service, FINALIZER, true).await?;
            if service.ingress().is_null() || asked.is_some_and(|asked| service.ingress()["ip"] != asked) {
                tell("EnsuringLoadBalancer", "Ensuring load balancer");
                let address = asked.map_or_else(|| self.free_address(), str::to_owned);
                self.publish(&service, json!([{"ip": address, "ipMode": "VIP"}])).await?;
                tell("EnsuredLoadBalancer", "Ensured load balancer");
            }
        } else if service.has_finalizer(FINALIZER) {
            tell("DeletingLoadBalancer", "Deleting load balancer");
            let emptied = self.publish(&service, Value::Null).await?;
            self.cx.set_finalizer(&emptied, FINALIZER, false).await?;
            tell("DeletedLoadBalancer", "Deleted load balancer");
        }
        Ok(Wake::OnChange)
    }
}
