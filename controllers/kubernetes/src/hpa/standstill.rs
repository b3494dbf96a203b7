//! The syncs whose result is known although the load moves.
//!
//! A ramp moves at every sync, but the metrics APIs round each pod's share, so most syncs would read what the last did.

use std::sync::Arc;

use towtank_metrics::UsageOutlook;
use towtank_runtime::Timestamp;

use super::types::Hpa;

/// A sync that left the count alone, and since which no pod, target or load has changed.
pub struct Standstill {
    /// As the sync left it.
    pub hpa: Arc<Hpa>,
    pub synced: Timestamp,
    pub outlook: UsageOutlook,
    /// When the history may make another decision of the same proposal.
    pub expires: Option<Timestamp>,
}

impl Standstill {
    /// Whether a sync now would read and decide the same, and so write nothing.
    pub fn holds(&self, hpa: &Arc<Hpa>, now: Timestamp) -> bool {
        let reads_alike = |usage| self.outlook.reads_alike(usage, self.synced, now);
        Arc::ptr_eq(hpa, &self.hpa)
            && self.expires.is_none_or(|expires| now < expires)
            && hpa.spec.metrics.iter().all(|metric| metric.usage().is_some_and(reads_alike))
    }

    /// What that sync would have given as the time of its next change.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        if self.outlook.is_moving(now) { Some(now) } else { self.expires }
    }
}
