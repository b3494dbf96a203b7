//! NodeClaim: a request for one node, and then the record of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_cloud::KarpenterProfile;
use towtank_objects::{Condition, Conditions, Taint};
use towtank_runtime::{Meta, ResourceList, Timestamp, View, labels, object};

use super::{NODE_POOL_LABEL, Span};

pub const LAUNCHED: &str = "Launched";
pub const REGISTERED: &str = "Registered";
pub const INITIALIZED: &str = "Initialized";
pub const CONSOLIDATABLE: &str = "Consolidatable";
pub const DRIFTED: &str = "Drifted";
pub const DRAINED: &str = "Drained";
pub const DISRUPTION_REASON: &str = "DisruptionReason";

#[derive(Clone, Debug, Deserialize)]
pub struct NodeClaim {
    pub metadata: Meta,
    pub spec: NodeClaimSpec,
    #[serde(default)]
    pub status: NodeClaimStatus,
}

object!(NodeClaim, "karpenter.sh/v1", "NodeClaim", "nodeclaims", link = |claim| &claim.status.provider_id);

impl NodeClaim {
    pub fn pool(&self) -> &str {
        self.label(NODE_POOL_LABEL).unwrap_or_default()
    }

    pub fn is(&self, condition: &str) -> bool {
        self.status.conditions.is_true(condition)
    }

    /// When the condition turned true, if it is.
    pub fn since(&self, condition: &str) -> Option<Timestamp> {
        self.status.conditions.of_type(condition).filter(|it| it.is_true())?.last_transition_time
    }

    pub fn is_launched(&self) -> bool {
        !self.status.provider_id.is_empty()
    }

    /// Being deleted, or chosen for disruption.
    pub fn is_leaving(&self) -> bool {
        self.is_deleting() || self.is(DISRUPTION_REASON)
    }
}

/// Also the spec of a NodePool's template, which lacks `resources`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimSpec {
    pub node_class_ref: NodeClassRef,
    #[schemars(length(max = 100))]
    pub requirements: Vec<Term>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<Taint>,
    #[serde(default)]
    pub resources: Requested,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-default" = "720h"))]
    pub expire_after: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^([0-9]+(s|m|h))+$"))]
    pub termination_grace_period: Option<Span>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Requested {
    pub requests: ResourceList,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub struct NodeClassRef {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl NodeClassRef {
    /// The provider whose kind it names.
    pub fn profile(&self) -> Option<&'static KarpenterProfile> {
        KarpenterProfile::of_node_class(&self.group, &self.kind)
    }

    /// The provider whose kind it nearly names.
    pub fn misspelt(&self) -> Option<&'static KarpenterProfile> {
        KarpenterProfile::all()
            .find(|it| it.node_class_group == self.group || it.node_class_kind.eq_ignore_ascii_case(&self.kind))
    }

    /// The label that gives a node the name of its class.
    pub fn label(&self) -> String {
        format!("{}/{}", self.group, self.kind.to_lowercase())
    }
}

/// One requirement, as a manifest spells it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Term {
    pub key: String,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50))]
    pub min_values: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub enum Operator {
    Gte,
    Lte,
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl From<&labels::Requirement> for Term {
    fn from(requirement: &labels::Requirement) -> Self {
        let (operator, values) = match requirement.operator {
            labels::Operator::In => (Operator::In, requirement.values.clone()),
            labels::Operator::NotIn => (Operator::NotIn, requirement.values.clone()),
            labels::Operator::Gt => (Operator::Gt, requirement.values.clone()),
            labels::Operator::Lt => (Operator::Lt, requirement.values.clone()),
            labels::Operator::Exists => (Operator::Exists, Vec::new()),
            labels::Operator::DoesNotExist => (Operator::DoesNotExist, Vec::new()),
            labels::Operator::Invalid => (Operator::In, Vec::new()),
        };
        Self { key: requirement.key.clone(), operator, values, min_values: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeClaimStatus {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    #[serde(rename = "providerID", skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
    #[serde(rename = "imageID", skip_serializing_if = "String::is_empty")]
    pub image_id: String,
    pub capacity: ResourceList,
    pub allocatable: ResourceList,
    pub conditions: Vec<Condition>,
    #[schemars(with = "Option<String>")]
    pub last_pod_event_time: Option<Timestamp>,
}
