//! Internal to towtank, with no stable API: other projects' job kinds, and stand-ins for their operators.
//!
//! A kind is a file or folder in `kinds/` and a row in `kinds/mod.rs`. All else, here and in the harness, reads
//! [`JOB_KINDS`].

mod fields;
mod job_kind;
mod journal;
mod kinds;
mod outline;
mod schema;
mod sighting;
mod stand_in;

pub use job_kind::{JobKind, JobState};
pub use kinds::{JOB_KINDS, Operator};
pub use outline::Slip;
pub use sighting::{Sighting, Sightings};
pub use stand_in::{KEEP_FOR_ANNOTATION, RUN_FOR_ANNOTATION, StandIns, TRACE_NAME_ANNOTATION};
use towtank_kueue::Integration;
use towtank_objects::Size;
use towtank_runtime::{Manager, json::Value};

pub fn crds() -> Vec<Value> {
    JOB_KINDS.iter().flat_map(|kind| (kind.crds)()).collect()
}

/// For [`towtank_kueue::install`].
pub fn integrations() -> Vec<&'static Integration> {
    JOB_KINDS.iter().filter_map(|kind| kind.integration.as_ref()).collect()
}

/// Adds a controller for every kind. Unless `operators` has the kind, it only says what is missing.
pub fn install(manager: &Manager, operators: &[Operator]) -> StandIns {
    let stand_ins = StandIns::new(operators);
    for kind in JOB_KINDS {
        (kind.install)(manager, kind, stand_ins.clone());
    }
    stand_ins
}
