//! The figures of a Rust test.

use super::Tank;
use crate::{
    analysis::{
        ClusterView,
        history::{Figures, Notes, Recording},
    },
    error::{Error, Result},
    input::Cluster,
};

pub(super) async fn record(cluster: &Cluster, view: ClusterView<'_>) -> Option<Recording> {
    if cluster.keeps_figures { Some(Recording::start(view, Notes::Keep).await) } else { None }
}

impl Cluster {
    /// Follows every job, queue and node from the start, for [`Tank::figures`]. The run itself stays the same.
    #[must_use]
    pub fn with_figures(self) -> Self {
        Self { keeps_figures: true, ..self }
    }
}

impl Tank {
    /// Waits, preemptions, utilisation and cost, from the start until now.
    ///
    /// # Errors
    ///
    /// Unless the cluster was started [`with_figures`](Cluster::with_figures).
    pub async fn figures(&self) -> Result<Figures> {
        let unrecorded = || Error::input("this cluster keeps no figures").help("start it with `Cluster::with_figures`");
        Ok(Figures::of(&self.recording.as_ref().ok_or_else(unrecorded)?.so_far(self.view()).await))
    }
}
