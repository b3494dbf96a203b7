//! The built-in kinds: which there are, and the rules of each.

mod admission;
mod admission_policy;
mod api_service;
mod apps;
mod batch;
mod bootstrap;
mod budget;
mod cells;
mod check;
mod config;
mod csi;
mod devices;
mod event;
mod hpa;
mod limits;
mod namespace;
mod network;
mod node;
mod pod;
mod rbac;
mod rules;
mod scheduling;
mod service;
mod storage;
mod stored;
#[cfg(test)]
mod tests;
pub mod values;
mod webhook;

use std::sync::{Arc, LazyLock};

pub use self::admission::{admit, admit_validated};
pub use self::bootstrap::{bootstrap, bootstrap_roles};
pub use self::devices::device_matches;
use self::rules::{BuiltIn, PLAIN, Rules};
use crate::auth::reviews;
use crate::resource::{Resource, ScalePaths, Subresource};

const TABLE: &str = include_str!("../../generated/resources.txt");

/// Every built-in resource but `CustomResourceDefinition`, in the order of discovery.
pub fn resources() -> &'static [Arc<Resource>] {
    static RESOURCES: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
        let mut resources: Vec<Resource> = Vec::new();
        for row in
            TABLE.lines().filter(|line| !line.starts_with(['#']) && !line.starts_with("apiextensions")).map(Row::parse)
        {
            match (row.name.split_once('/'), resources.last_mut()) {
                (Some((_, name)), Some(parent)) => row.add_subresource(name, parent),
                _ => resources.push(row.resource()),
            }
        }
        resources.into_iter().map(Arc::new).collect()
    });
    &RESOURCES
}

/// How long ago a time was, as a table shows it.
pub fn age(now: jiff::Timestamp, time: &towtank_machinery::json::Value) -> String {
    values::text(time).parse().map_or_else(|_| "<invalid>".into(), |time| cells::since(Some(time), now))
}

fn rules(api_version: &str, kind: &str) -> Rules {
    match kind {
        "APIService" => api_service::API_SERVICE,
        "Binding" => pod::BINDING,
        "ClusterRole" | "Role" => rbac::ROLE,
        "ClusterRoleBinding" | "RoleBinding" => rbac::BINDING,
        "ConfigMap" => config::CONFIG_MAP,
        "CronJob" => batch::CRON_JOB,
        "CSIDriver" => csi::DRIVER,
        "CSINode" => csi::NODE,
        "CSIStorageCapacity" => csi::CAPACITY,
        "DaemonSet" => apps::DAEMON_SET,
        "Deployment" => apps::DEPLOYMENT,
        "DeviceClass" => devices::CLASS,
        "Endpoints" => network::ENDPOINTS,
        "EndpointSlice" => network::ENDPOINT_SLICE,
        "Event" if api_version == "v1" => event::CORE,
        "Event" => event::VIEW,
        "HorizontalPodAutoscaler" if api_version == "autoscaling/v1" => hpa::V1,
        "HorizontalPodAutoscaler" => hpa::V2,
        "Ingress" => network::INGRESS,
        "IngressClass" => network::INGRESS_CLASS,
        "Job" => batch::JOB,
        "Lease" => scheduling::LEASE,
        "LimitRange" => limits::LIMIT_RANGE,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => webhook::CONFIGURATION,
        "Namespace" => namespace::NAMESPACE,
        "NetworkPolicy" => network::POLICY,
        "Node" => node::NODE,
        "PersistentVolume" => storage::VOLUME,
        "PersistentVolumeClaim" => storage::CLAIM,
        "Pod" => pod::POD,
        "PodDisruptionBudget" => budget::BUDGET,
        "PodTemplate" => pod::TEMPLATE,
        "PriorityClass" => scheduling::PRIORITY_CLASS,
        "ReplicaSet" => apps::REPLICA_SET,
        "ReplicationController" => apps::REPLICATION_CONTROLLER,
        "ResourceClaim" => devices::CLAIM,
        "ResourceClaimTemplate" => devices::TEMPLATE,
        "ResourceQuota" => limits::RESOURCE_QUOTA,
        "ResourceSlice" => devices::SLICE,
        "RuntimeClass" => scheduling::RUNTIME_CLASS,
        "Secret" => config::SECRET,
        "Service" => service::SERVICE,
        "ServiceAccount" => config::SERVICE_ACCOUNT,
        "StatefulSet" => apps::STATEFUL_SET,
        "StorageClass" => storage::CLASS,
        "ValidatingAdmissionPolicy" => admission_policy::POLICY,
        "ValidatingAdmissionPolicyBinding" => admission_policy::BINDING,
        "VolumeAttachment" => csi::ATTACHMENT,
        "VolumeAttributesClass" => csi::ATTRIBUTES_CLASS,
        _ if kind.ends_with("Review") => Rules { call: reviews::answer, ..PLAIN },
        _ => stored::rules(kind),
    }
}

/// A line of the table of resources.
struct Row {
    api_version: &'static str,
    name: &'static str,
    singular: &'static str,
    kind: &'static str,
    kind_api_version: &'static str,
    scope: &'static str,
    verbs: &'static [&'static str],
    short_names: &'static str,
    categories: &'static str,
    columns: &'static str,
}

impl Row {
    fn parse(line: &'static str) -> Self {
        let mut parts = line.split('\t');
        let [api_version, name, singular, kind, kind_api_version, scope, verbs, short_names, categories, _, columns] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        let verbs = verbs.split(',').collect::<Vec<_>>().leak();
        Self { api_version, name, singular, kind, kind_api_version, scope, verbs, short_names, categories, columns }
    }

    fn resource(&self) -> Resource {
        let (group, version) = split_api_version(self.api_version);
        let rules = rules(self.api_version, self.kind);
        let words = |list: &str| list.split_terminator(',').map(str::to_owned).collect();
        let plain = Resource::new(group, version, self.kind, self.name);
        Resource {
            singular: self.singular.to_owned(),
            namespaced: self.scope == "Namespaced",
            short_names: words(self.short_names),
            categories: words(self.categories),
            verbs: self.verbs,
            storage: rules.view.map_or(plain.storage.as_str(), |view| view.storage).to_owned(),
            view: rules.view.is_some(),
            name_rule: rules.name_rule,
            has_generation: rules.has_generation,
            unconditional_update: rules.unconditional_update,
            create_on_update: rules.create_on_update,
            returns_deleted: rules.returns_deleted,
            orphans_by_default: rules.orphans_by_default,
            selectable_fields: rules.fields.iter().map(|field| (*field).to_owned()).collect(),
            field_aliases: rules.field_aliases.to_vec(),
            strategy: Arc::new(BuiltIn { rules, columns: self.columns }),
            ..plain
        }
    }

    fn add_subresource(&self, name: &'static str, parent: &mut Resource) {
        let (group, version) =
            split_api_version(if self.kind_api_version.is_empty() { self.api_version } else { self.kind_api_version });
        let kind = (self.kind != parent.kind).then_some((group, version, self.kind));
        parent.subresources.push(Subresource { name, kind, verbs: self.verbs });
        if name == "scale" {
            parent.scale = Some(ScalePaths {
                spec_replicas: "/spec/replicas".into(),
                status_replicas: "/status/replicas".into(),
                selector: Some("/spec/selector".into()),
            });
        }
    }
}

fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
