//! Takes the webhooks behind a Service to a server on this machine.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

/// Calls of webhooks that name this Service go to a port of 127.0.0.1.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(not(feature = "net"), expect(dead_code, reason = "no webhook is called then"))]
pub(crate) struct ServiceRoute {
    namespace: String,
    name: String,
    /// The Service's port. Without it, any.
    port: Option<NonZeroU16>,
    #[serde(deserialize_with = "port")]
    pub local_port: u16,
}

fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    NonZeroU16::deserialize(deserializer).map(u16::from)
}

#[cfg(feature = "net")]
impl ServiceRoute {
    pub fn covers(&self, host: &str, port: u16) -> bool {
        let labels: Vec<&str> = host.split('.').take(3).collect();
        labels == [self.name.as_str(), &self.namespace, "svc"] && self.port.is_none_or(|own| own.get() == port)
    }
}

#[cfg(feature = "net")]
impl super::Cluster {
    /// Takes the calls of webhooks that name this Service to a port of 127.0.0.1, as `serviceRoutes` does in a cluster
    /// file. The server there needs a certificate for `NAME.NAMESPACE.svc`.
    #[must_use]
    pub fn route_service(mut self, namespace: &str, name: &str, local_port: u16) -> Self {
        let route = ServiceRoute { namespace: namespace.into(), name: name.into(), port: None, local_port };
        self.file.service_routes.push(route);
        self
    }
}
