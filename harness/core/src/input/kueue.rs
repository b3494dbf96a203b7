//! What all of the harness may know of Kueue and the job kinds. Without the feature, `kueue_absent.rs` takes its place.

pub(crate) use towtank_jobs::{JOB_KINDS, JobKind, Operator, StandIns};
pub(crate) use towtank_kueue::api::Workload;
use towtank_kueue::release::Release;

use super::cluster::ClusterFile;

impl ClusterFile {
    pub(super) fn with_kueues_release(mut self) -> Result<Self, String> {
        if let Some(version) = &self.versions.kueue {
            self.kueue.release = Release::nearest(version)?;
        }
        Ok(self)
    }
}
