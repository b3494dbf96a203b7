//! NodeOverlay: other prices or more resources for some instance types.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_objects::Condition;
use towtank_runtime::{Meta, ResourceList, object};

use super::Term;

#[derive(Clone, Debug, Deserialize)]
pub struct NodeOverlay {
    pub metadata: Meta,
    pub spec: NodeOverlaySpec,
    #[serde(default)]
    pub status: NodeOverlayStatus,
}

object!(NodeOverlay, "karpenter.sh/v1alpha1", "NodeOverlay", "nodeoverlays");

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOverlaySpec {
    #[schemars(length(max = 100))]
    pub requirements: Vec<Term>,
    #[schemars(regex(pattern = r"^([+-]\d*\.?\d+|\+\d*\.?\d+%|-\d{1,2}(\.\d+)?%|-100%)$"))]
    pub price_adjustment: Option<String>,
    #[schemars(regex(pattern = r"^\d+(\.\d+)?$"))]
    pub price: Option<String>,
    #[serde(default)]
    pub capacity: ResourceList,
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct NodeOverlayStatus {
    pub conditions: Vec<Condition>,
}

impl NodeOverlay {
    pub fn sets_price(&self) -> bool {
        self.spec.price.is_some() || self.spec.price_adjustment.is_some()
    }

    /// Nothing if it leaves prices alone.
    pub fn price_for(&self, listed: f64) -> Option<f64> {
        let Some(adjustment) = &self.spec.price_adjustment else { return self.spec.price.as_ref()?.parse().ok() };
        let adjusted = match adjustment.strip_suffix('%') {
            Some(percent) => listed * (1.0 + percent.parse::<f64>().ok()? / 100.0),
            None => listed + adjustment.parse::<f64>().ok()?,
        };
        Some(adjusted.max(0.0))
    }
}
