//! EC2NodeClass: the AWS settings of a pool's nodes. Paths are those of aws/karpenter-provider-aws.
//!
//! Follows `pkg/apis/v1/ec2nodeclass.go`. Every subnet, security group and image that a class selects is taken to exist.

mod crd;
mod resources;
mod spec;

pub use crd::crd;
use serde::Deserialize;
use spec::{Family, Spec};
use towtank_cloud::{EKS, InstanceType, NodeSettings};
use towtank_runtime::{Meta, json::json, object};

use super::{NodeClass, NodeClassStatus};
use crate::{api::digest, config::CapacityReservation};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ec2NodeClass {
    pub metadata: Meta,
    spec: Spec,
    pub status: NodeClassStatus,
}

object!(Ec2NodeClass, "karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses");

impl NodeClass for Ec2NodeClass {
    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn status(&self) -> &NodeClassStatus {
        &self.status
    }

    /// Upstream judges the selectors by what they select, and leaves them out.
    fn hash(&self) -> String {
        let hashed = Spec {
            subnet_selector_terms: Vec::new(),
            security_group_selector_terms: Vec::new(),
            capacity_reservation_selector_terms: Vec::new(),
            ami_selector_terms: Vec::new(),
            ami_family: Some(self.spec.family()),
            ip_prefix_count: None,
            ..self.spec.clone()
        };
        digest(&json!(hashed))
    }

    fn sizing(&self) -> String {
        let Spec { kubelet, block_device_mappings, instance_store_policy, network_interfaces, .. } = &self.spec;
        let (family, reservations) = (self.spec.family(), &self.spec.capacity_reservation_selector_terms);
        json!([family, kubelet, block_device_mappings, instance_store_policy, network_interfaces, reservations])
            .to_string()
    }

    fn node_settings(&self) -> NodeSettings {
        EKS.node_defaults
    }

    fn shape(&self, size: InstanceType) -> Option<InstanceType> {
        resources::shape(&self.spec, size)
    }

    fn labels(&self) -> Vec<(&'static str, Option<&'static str>)> {
        vec![(resources::WINDOWS_BUILD_LABEL, self.spec.family().windows_build())]
    }

    fn image(&self) -> Option<String> {
        let terms = &self.spec.ami_selector_terms;
        Some(match &terms[..] {
            [only] if only.id.is_some() => only.id.clone()?,
            _ => format!("ami-{:.17}", digest(&json!(terms))),
        })
    }

    fn can_reserve(&self) -> bool {
        true
    }

    fn selects(&self, reservation: &CapacityReservation) -> bool {
        let criteria = if reservation.targeted { "targeted" } else { "open" };
        let is_tagged =
            |(key, value): (&str, &str)| reservation.tags.get(key).is_some_and(|it| value == "*" || it == value);
        self.spec.capacity_reservation_selector_terms.iter().any(|term| {
            term.id.as_ref().is_none_or(|id| *id == reservation.id)
                && term.tags.iter().all(is_tagged)
                && term
                    .owner_id
                    .as_ref()
                    .zip(reservation.owner_id.as_ref())
                    .is_none_or(|(wanted, owner)| wanted == owner)
                && term.instance_match_criteria.as_deref().is_none_or(|wanted| wanted == criteria)
        })
    }

    fn seeks_reservations(&self) -> bool {
        !self.spec.capacity_reservation_selector_terms.is_empty()
    }

    fn conditions(&self) -> &'static [&'static str] {
        &[
            "AMIsReady",
            "SubnetsReady",
            "SecurityGroupsReady",
            "InstanceProfileReady",
            "CapacityReservationsReady",
            "ValidationSucceeded",
        ]
    }

    fn unmodelled(&self) -> Vec<&'static str> {
        let Spec { cpu_options, placement_group_selector, network_interfaces, .. } = &self.spec;
        let takes_an_interface = network_interfaces.iter().any(|it| it.is_efa() && it.network_card_index == 0);
        let fields = [
            ("spec.cpuOptions", cpu_options.is_some()),
            ("spec.placementGroupSelector", placement_group_selector.is_some()),
            ("the lower pod limit that follows from spec.networkInterfaces", takes_an_interface),
            ("what the userData of a Custom image tells the kubelet", self.spec.family() == Family::Custom),
        ];
        fields.into_iter().filter(|(_, is_used)| *is_used).map(|(name, _)| name).collect()
    }
}
