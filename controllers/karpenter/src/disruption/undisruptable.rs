//! What keeps a node from disruption. Where upstream sends an event, the wording is the event's.

use std::{fmt, sync::Arc, time::Duration};

use towtank_runtime::{Key, duration};

use crate::{
    api::{DO_NOT_DISRUPT, DisruptionReason},
    scheduling::{MinValuesUnmet, SchedulingError},
};

/// `{:#}` stops at the first of the long lists that upstream appends to some of a pod's errors.
#[derive(Clone, Debug, PartialEq)]
pub enum Undisruptable {
    // It is no candidate.
    NoNode,
    NotInitialized,
    MarkedForDeletion,
    Nominated,
    NodeDoNotDisrupt,
    NodePoolNotFound { pool: String },
    PodDoNotDisrupt(Key),
    Pdb(Key),
    MultiplePdbs(Vec<Key>),

    // The method may not act on it.
    Static { pool: String },
    ConsolidationDisabled { pool: String },
    InstanceTypeNotFound(String),
    OnlyWhenEmpty { pool: String },
    NotConsolidatable { after: String },
    Budget { pool: String, limit: usize, reason: DisruptionReason },
    AlreadyConsolidated { until: Duration },

    // The simulation has found no better place for its pods.
    NoReadyNodePool,
    PodsWouldNotSchedule { shown: Vec<(Key, Arc<[SchedulingError]>)>, others: usize },
    LimitExceeded { pool: String, resource: String },
    SeveralReplacements(usize),
    SpotToSpotDisabled,
    SpotToSpotTooFewTypes { needed: usize, found: usize },
    NoCheaperNode,
    MinValues(MinValuesUnmet),
}

impl fmt::Display for Undisruptable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode => write!(f, "Nodeclaim does not have an associated node"),
            Self::NotInitialized => write!(f, "Node isn't initialized"),
            Self::MarkedForDeletion => write!(f, "Node is deleting or marked for deletion"),
            Self::Nominated => write!(f, "Node is nominated for a pending pod"),
            Self::NodeDoNotDisrupt => write!(f, "Disruption is blocked through the {DO_NOT_DISRUPT:?} annotation"),
            Self::NodePoolNotFound { pool } => write!(f, "NodePool not found (NodePool={pool})"),
            Self::PodDoNotDisrupt(pod) => write!(f, "Pod has {DO_NOT_DISRUPT:?} annotation (Pod={pod})"),
            Self::Pdb(budget) => write!(f, "Pdb prevents pod evictions (PodDisruptionBudget=[{budget}])"),
            Self::MultiplePdbs(budgets) => {
                let budgets: Vec<String> = budgets.iter().map(Key::to_string).collect();
                write!(f, "Eviction does not support multiple PDBs (PodDisruptionBudget(s)=[{}])", budgets.join(" "))
            }
            Self::Static { pool } => write!(f, "NodePool {pool:?} keeps a fixed number of nodes"),
            Self::ConsolidationDisabled { pool } => write!(f, "NodePool {pool:?} has consolidation disabled"),
            Self::InstanceTypeNotFound(name) => write!(f, "Instance Type {name:?} not found"),
            Self::OnlyWhenEmpty { pool } => write!(f, "NodePool {pool:?} has non-empty consolidation disabled"),
            Self::NotConsolidatable { after } => write!(f, "Its pods have changed within consolidateAfter, {after}"),
            Self::Budget { pool, limit: 0, reason } => {
                write!(f, "The budgets of NodePool {pool:?} allow no disruption for the reason {}", reason.name())
            }
            Self::Budget { pool, limit, reason } => {
                write!(
                    f,
                    "The budgets of NodePool {pool:?} allow no further disruption for the reason {}: nodes that are \
                     leaving or not Ready use up their limit of {limit}",
                    reason.name()
                )
            }
            Self::AlreadyConsolidated { until } => write!(
                f,
                "Consolidation found nothing before it became a candidate, and rests until {} unless pods or nodes change",
                duration::format(*until)
            ),
            Self::NoReadyNodePool => write!(f, "No NodePool is ready"),
            Self::PodsWouldNotSchedule { shown, others } => {
                write!(f, "Not all pods would schedule,")?;
                for (pod, errors) in shown {
                    write!(f, " {pod} => ")?;
                    for (index, SchedulingError { cause, .. }) in errors.iter().enumerate() {
                        let separator = if index == 0 { "" } else { "; " };
                        if f.alternate() && cause.has_lists() {
                            return write!(f, "{separator}{cause:#}");
                        }
                        write!(f, "{separator}{cause}")?;
                    }
                }
                if *others > 0 { write!(f, " and {others} other(s)") } else { Ok(()) }
            }
            Self::LimitExceeded { pool, resource } => {
                write!(f, "Resource usage exceeds limit (NodePool={pool}, resource-name={resource})")
            }
            Self::SeveralReplacements(count) => write!(f, "Can't remove without creating {count} candidates"),
            Self::SpotToSpotDisabled => {
                write!(f, "SpotToSpotConsolidation is disabled, can't replace a spot node with a spot node")
            }
            Self::SpotToSpotTooFewTypes { needed, found } => write!(
                f,
                "SpotToSpotConsolidation requires {needed} cheaper instance type options than the current candidate \
                 to consolidate, got {found}"
            ),
            Self::NoCheaperNode => write!(f, "Can't replace with a cheaper node"),
            Self::MinValues(unmet) => write!(f, "Filtering by price: {unmet}"),
        }
    }
}
