//! The objects in which kube-apiserver publishes its flags.

use towtank_runtime::json::{Value, json};

use super::api_flags::Settings;

pub(super) fn own_objects(settings: &Settings, client_ca: Option<&str>) -> Vec<Value> {
    let address = settings.advertise_address.to_string();
    let ports = json!([{"name": "https", "port": settings.flags.secure_port, "protocol": "TCP"}]);
    let metadata = |labels: Value| json!({"name": "kubernetes", "namespace": "default", "labels": labels});
    let mut objects = vec![
        json!({
            "apiVersion": "v1",
            "kind": "Endpoints",
            "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
            "subsets": [{"addresses": [{"ip": address}], "ports": ports}],
        }),
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": metadata(json!({"kubernetes.io/service-name": "kubernetes"})),
            "addressType": if settings.advertise_address.is_ipv4() { "IPv4" } else { "IPv6" },
            "endpoints": [{"addresses": [address], "conditions": {"ready": true}}],
            "ports": ports,
        }),
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "ServiceCIDR",
            "metadata": {"name": "kubernetes"},
            "spec": {"cidrs": [settings.service_cidr]},
        }),
    ];
    objects.extend(client_ca.map(|pem| {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "extension-apiserver-authentication", "namespace": "kube-system"},
            "data": {"client-ca-file": pem},
        })
    }));
    objects
}
