//! NodePool: the kinds of node that Karpenter may launch, and when it may take them away.

use std::{borrow::Cow, collections::BTreeSet, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use towtank_objects::{Condition, Conditions, Taint};
use towtank_runtime::{Labels, Meta, ResourceList, View, duration, json::json, object};

use super::{NODE_POOL_LABEL, NodeClaimSpec, READY, digest};

pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";
pub const NODE_CLASS_READY: &str = "NodeClassReady";
pub const REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";

#[derive(Clone, Debug, Deserialize)]
pub struct NodePool {
    pub metadata: Meta,
    pub spec: NodePoolSpec,
    #[serde(default)]
    pub status: NodePoolStatus,
}

object!(NodePool, "karpenter.sh/v1", "NodePool", "nodepools");

impl NodePool {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true(READY) && !self.is_deleting()
    }

    pub fn is_static(&self) -> bool {
        self.spec.replicas.is_some()
    }

    /// For pods, that is.
    pub fn can_launch(&self) -> bool {
        self.is_ready() && !self.is_static()
    }

    /// The labels that every node of the pool has.
    pub fn node_labels(&self) -> Labels {
        let (mut labels, class) = (self.spec.template.metadata.labels.clone(), &self.spec.template.spec.node_class_ref);
        labels.extend([(NODE_POOL_LABEL.to_owned(), self.name().to_owned()), (class.label(), class.name.clone())]);
        labels
    }

    /// Covers all that makes a node drift by changing: the template, less its requirements.
    pub fn hash(&self) -> String {
        let Template { metadata, spec } = &self.spec.template;
        let unordered = |taints: &[Taint]| json!(taints.iter().collect::<BTreeSet<_>>());
        let spans = [&spec.expire_after, &spec.termination_grace_period].map(|span| span.as_ref().and_then(Span::get));
        digest(&json!([
            metadata.labels,
            metadata.annotations,
            unordered(&spec.taints),
            unordered(&spec.startup_taints),
            spec.node_class_ref,
            spans,
        ]))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct NodePoolSpec {
    pub template: Template,
    #[serde(default)]
    #[schemars(extend("x-default" = {"consolidateAfter": "0s"}))]
    pub disruption: Disruption,
    #[serde(default)]
    pub limits: ResourceList,
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Template {
    #[serde(default)]
    pub metadata: TemplateMeta,
    pub spec: NodeClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TemplateMeta {
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    pub consolidate_after: Span,
    #[serde(default)]
    #[schemars(extend("x-default" = "WhenEmptyOrUnderutilized"))]
    pub consolidation_policy: ConsolidationPolicy,
    #[serde(default)]
    #[schemars(length(max = 50), extend("x-default" = [{"nodes": "10%"}]))]
    pub budgets: Vec<Budget>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            consolidate_after: Span("0s".into()),
            consolidation_policy: ConsolidationPolicy::default(),
            budgets: vec![Budget { nodes: "10%".into(), reasons: None, schedule: None, duration: None }],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Budget {
    #[schemars(regex(pattern = r"^((100|[0-9]{1,2})%|[0-9]+)$"), extend("x-default" = "10%"))]
    pub nodes: String,
    pub reasons: Option<Vec<DisruptionReason>>,
    #[schemars(regex(
        pattern = r"^(@(annually|yearly|monthly|weekly|daily|midnight|hourly))|((.+)\s(.+)\s(.+)\s(.+)\s(.+))$"
    ))]
    pub schedule: Option<String>,
    #[schemars(extend("pattern" = r"^((([0-9]+(h|m))|([0-9]+h[0-9]+m))(0s)?)$"))]
    pub duration: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum DisruptionReason {
    Underutilized,
    Empty,
    Drifted,
}

impl DisruptionReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Underutilized => "Underutilized",
            Self::Empty => "Empty",
            Self::Drifted => "Drifted",
        }
    }
}

/// A duration or `Never`, as it was written.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Span(pub String);

impl Span {
    pub fn get(&self) -> Option<Duration> {
        duration::parse(&self.0).ok()
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^(([0-9]+(s|m|h))+|Never)$"})
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePoolStatus {
    pub conditions: Vec<Condition>,
    pub resources: ResourceList,
    #[schemars(extend("x-default" = 0))]
    pub nodes: Option<i64>,
    pub node_class_observed_generation: Option<i64>,
}
