//! Lists what stands behind each Service, as Endpoints and as EndpointSlices. None of it is in the timeline.

mod legacy;
mod mirroring;
mod packing;
mod selection;
mod slices;

use std::sync::Arc;

use serde::Deserialize;
use towtank_objects::IntOrPercent;
use towtank_runtime::{
    json::{Text, Value},
    *,
};

use crate::pods::is_namespace_terminating;

const SERVICE_NAME: &str = "kubernetes.io/service-name";

pub fn install(manager: &Manager) {
    let is_a_users = |service: &Partial| (service.namespace(), service.name()) != ("default", "kubernetes");
    manager.add_on_demand("endpoint", [Service::RESOURCE], is_a_users, legacy::Lister::new);
    manager.add_on_demand("endpointslice", [Service::RESOURCE], is_a_users, slices::Slicer::new);
    manager.add_on_demand("endpointslicemirroring", [Endpoints::RESOURCE], |_| true, mirroring::Mirror::new);
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    metadata: Meta,
    pub spec: ServiceSpec,
}

object!(Service, "v1", "Service", "services");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    pub ports: Vec<ServicePort>,
    selector: Labels,
    publish_not_ready_addresses: bool,
    traffic_distribution: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: String,
    pub port: i32,
    protocol: String,
    app_protocol: Option<String>,
    /// A number or a name.
    target_port: Option<IntOrPercent>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoints {
    metadata: Meta,
    subsets: Value,
}

object!(Endpoints, "v1", "Endpoints", "endpoints");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    metadata: Meta,
    address_type: Text,
    pub ports: Value,
    pub endpoints: Value,
}

object!(
    Slice,
    "discovery.k8s.io/v1",
    "EndpointSlice",
    "endpointslices",
    link = |it| it.label(SERVICE_NAME).unwrap_or_default()
);

impl Slice {
    pub fn service(&self) -> Key {
        Key::new(self.namespace(), self.link())
    }

    pub fn of(all: &Cache<Self>, service: &Key) -> Vec<Arc<Self>> {
        let mut slices = all.linked_to(&service.name);
        slices.retain(|slice| slice.namespace() == service.namespace);
        slices
    }
}

async fn create(cx: &Context, resource: &Resource, object: Value) -> Result<(), ApiError> {
    match cx.create(resource, object).await {
        Err(error) if !is_namespace_terminating(&error) => Err(error),
        _ => Ok(()),
    }
}
