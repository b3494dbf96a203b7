//! Says whether an APIService that names a Service is available.
//!
//! Upstream: `sync` in `pkg/controllers/status/remote/remote_available_controller.go` of `k8s.io/kube-aggregator`.

use std::sync::Arc;

use serde::Deserialize;
use towtank_objects::*;
use towtank_runtime::{json::items, *};

use crate::endpoints::{Service, Slice};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiService {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

object!(ApiService, "apiregistration.k8s.io/v1", "APIService", "apiservices");

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    group: String,
    version: String,
    service: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: String,
    name: String,
    port: i32,
}

#[derive(Clone, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

pub fn install(manager: &Manager) {
    let make = |cx: Context| Availability { apis: cx.feed(), services: cx.feed(), slices: cx.feed(), cx };
    manager.add_on_demand("apiservice", [ApiService::RESOURCE], |_| true, make);
}

struct Availability {
    cx: Context,
    apis: Feed<ApiService>,
    services: Feed<Service>,
    slices: Feed<Slice>,
}

/// The reason and message for an API that the server does not serve itself. No pod runs a container that could.
fn obstacle(
    wanted: &Reference,
    path: &str,
    service: Option<&Service>,
    slices: &[Arc<Slice>],
) -> (&'static str, String) {
    let subject = format!("service/{} in {:?}", wanted.name, wanted.namespace);
    let Some(service) = service else { return ("ServiceNotFound", format!("{subject} is not present")) };
    if service.spec.kind == "ClusterIP" {
        let Some(port) = service.spec.ports.iter().find(|port| port.port == wanted.port) else {
            return ("ServicePortError", format!("{subject} is not listening on port {}", wanted.port));
        };
        let serves = |slice: &Arc<Slice>| {
            items(&slice.ports).iter().any(|it| it["name"] == port.name.as_str())
                && items(&slice.endpoints).iter().any(|it| it["conditions"]["ready"] != false)
        };
        if slices.is_empty() {
            return ("EndpointsNotFound", format!("cannot find endpointslices for {subject}"));
        } else if !slices.iter().any(serves) {
            let message = format!("endpointslices for {subject} have no addresses with port name {:?}", port.name);
            return ("MissingEndpoints", message);
        }
    }
    let url = format!("https://{}:{}{path}", service.spec.cluster_ip, wanted.port);
    (
        "FailedDiscoveryCheck",
        format!("failing or missing response from {url}: towtank runs no container that could answer"),
    )
}

impl Controller for Availability {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.apis.drain().iter().for_each(|change| queue.add(change.latest().key()));
        let of_slices = self.slices.drain().into_iter().map(|change| change.latest().service());
        for changed in self.services.drain().iter().map(|change| change.latest().key()).chain(of_slices) {
            let names_it =
                |api: &&Arc<ApiService>| api.spec.service.iter().any(|it| Key::new(&it.namespace, &it.name) == changed);
            self.apis.list().iter().filter(names_it).for_each(|api| queue.add_when_calm(api.key()));
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(api) = self.apis.get(key) else { return Ok(Wake::OnChange) };
        let Some(wanted) = &api.spec.service else { return Ok(Wake::OnChange) };
        let path = format!("/apis/{}/{}", api.spec.group, api.spec.version);
        let (reason, message) = match self.cx.get(&path).await {
            Ok(_) => ("Passed", "all checks passed".to_owned()),
            Err(error) if matches!(error.code, 404 | 503) => {
                let service = Key::new(&wanted.namespace, &wanted.name);
                obstacle(wanted, &path, self.services.get(&service).as_deref(), &Slice::of(&self.slices, &service))
            }
            Err(error) => return Err(error),
        };
        if reason == "FailedDiscoveryCheck" {
            self.cx.not_modelled(&api, "forwarding a request to an APIService's pods");
        }
        let mut status = api.status.clone();
        status.conditions.set(Condition::new(
            "Available",
            reason == "Passed",
            reason,
            message,
            self.cx.clock().stamp(),
        ));
        self.cx.update_status(&api, &api.status, &status).await?;
        Ok(Wake::OnChange)
    }
}
