//! What can go wrong in the cloud.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_runtime::HumanDuration;

use crate::{CapacityType, Invalid, Launch, LossRate};

/// Something that goes wrong in the cloud. It concerns the machines that match all of the fields given.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Fault {
    pub kind: FaultKind,
    /// When it begins, counted from the start of the run or from the step that injects it.
    #[serde(default)]
    pub at: HumanDuration,
    /// How long it lasts; for ever by default.
    #[serde(rename = "for")]
    pub lasts: Option<HumanDuration>,
    /// A node pool, or a Karpenter NodePool.
    pub pool: Option<String>,
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub capacity_type: Option<CapacityType>,
    /// One node, by name.
    pub node: Option<String>,
    /// At most this many machines, the oldest first; all by default.
    pub count: Option<u32>,
    /// For a quota: the most CPUs that the matching machines may have together.
    pub cpus: Option<u32>,
    /// For a spot eviction: how often each machine is lost, such as `1/20h` or `5%/h`. Without it, all go at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub rate: Option<LossRate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FaultKind {
    /// Launches are refused.
    StockOut,
    /// Launches beyond `cpus` are refused.
    Quota,
    /// Launches succeed and are billed, but no Node appears.
    NeverJoins,
    /// The Node appears and stays NotReady.
    NeverReady,
    /// Running spot machines are taken away.
    SpotEviction,
    /// Running machines stop answering.
    NodeLoss,
    /// The machines of `zone` stop answering, and launches there are refused.
    ZoneLoss,
}

impl Fault {
    /// It begins at once, lasts for ever and concerns every machine.
    pub fn new(kind: FaultKind) -> Self {
        Self {
            kind,
            at: HumanDuration::default(),
            lasts: None,
            pool: None,
            instance_type: None,
            zone: None,
            capacity_type: None,
            node: None,
            count: None,
            cpus: None,
            rate: None,
        }
    }

    pub(crate) fn concerns(&self, launch: &Launch) -> bool {
        let allows = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        allows(&self.pool, &launch.pool)
            && allows(&self.instance_type, &launch.instance_type.name)
            && allows(&self.zone, &launch.zone)
            && allows(&self.node, &launch.node)
            && self.capacity_type.is_none_or(|wanted| wanted == launch.capacity_type)
            && (self.kind != FaultKind::SpotEviction || launch.capacity_type == CapacityType::Spot)
    }

    /// The path of a fault starts within this one.
    pub fn check(&self) -> Result<(), Invalid> {
        use FaultKind::*;
        let (key, cause) = match self.kind {
            Quota if self.cpus.is_none() => ("kind", "a quota needs cpus"),
            ZoneLoss if self.zone.is_none() => ("kind", "a zoneLoss needs a zone"),
            kind if kind != Quota && self.cpus.is_some() => ("cpus", "only a quota has cpus"),
            StockOut | Quota | ZoneLoss if self.count.is_some() => ("count", "this kind of fault has no count"),
            StockOut | Quota | ZoneLoss if self.node.is_some() => ("node", "this kind of fault names no node"),
            kind if kind != SpotEviction && self.rate.is_some() => ("rate", "only a spotEviction has a rate"),
            SpotEviction if self.lasts.is_some() && self.rate.is_none() => {
                ("for", "an eviction is over at once; add a stockOut to make it last, or give it a rate")
            }
            SpotEviction if self.capacity_type == Some(CapacityType::OnDemand) => {
                ("capacityType", "only spot machines are evicted")
            }
            _ => return Ok(()),
        };
        Err((key.into(), cause.into()))
    }
}

/// `stock-out (pool batch, spot)`
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            FaultKind::StockOut => write!(f, "stock-out"),
            FaultKind::Quota => write!(f, "quota of {} CPUs", self.cpus.unwrap_or_default()),
            FaultKind::NeverJoins => write!(f, "failure of new nodes to join"),
            FaultKind::NeverReady => write!(f, "failure of new nodes to turn Ready"),
            FaultKind::SpotEviction if let Some(rate) = &self.rate => write!(f, "spot evictions at {rate} a machine"),
            FaultKind::SpotEviction => write!(f, "spot eviction"),
            FaultKind::NodeLoss => write!(f, "node loss"),
            FaultKind::ZoneLoss => write!(f, "zone loss"),
        }?;
        let scope = [
            self.pool.as_ref().map(|pool| format!("pool {pool}")),
            self.instance_type.clone(),
            self.zone.as_ref().map(|zone| format!("zone {zone}")),
            self.capacity_type.map(|capacity_type| capacity_type.to_string()),
            self.node.as_ref().map(|node| format!("node {node}")),
        ];
        let scope: Vec<String> = scope.into_iter().flatten().collect();
        if scope.is_empty() { Ok(()) } else { write!(f, " ({})", scope.join(", ")) }
    }
}
