//! When an object is deleted: some time after its end or, if it never ends, once it has served for long enough.

use std::time::Duration;

pub use towtank_objects::keys::{KEEP_FOR_ANNOTATION, RUN_FOR_ANNOTATION};
use towtank_runtime::{
    Meta, Timestamp, duration,
    json::{Value, items, text},
    later,
};

use crate::{JobKind, JobState, journal::Happened};

/// Fails with a warning.
pub fn expiry(
    kind: &JobKind,
    meta: &Meta,
    spec: &Value,
    status: &Value,
) -> Result<Option<(Timestamp, Happened)>, String> {
    let annotated = |key: &str| {
        let length = meta.annotations.get(key).map(duration::parse_human).transpose();
        length.map_err(|error| format!("the annotation {key} is ignored: {error}"))
    };
    let own = kind.duties.time_to_live.and_then(|pointer| spec.pointer(pointer)?.as_u64()).map(Duration::from_secs);
    let wait = match kind.state.map(|state| state(spec, status)) {
        Some(JobState::Complete | JobState::Failed) => {
            annotated(KEEP_FOR_ANNOTATION)?.or(own).map(|after| (after, Happened::Expired { after }))
        }
        Some(JobState::Ready) => annotated(RUN_FOR_ANNOTATION)?.map(|length| (length, Happened::Served { length })),
        _ => None,
    };
    Ok(wait.and_then(|(wait, why)| Some((later(last_turn(status)?, wait), why))))
}

/// When it came into its present state.
fn last_turn(status: &Value) -> Option<Timestamp> {
    let conditions = items(&status["conditions"]).iter().map(|condition| &condition["lastTransitionTime"]);
    conditions.chain([&status["endTime"], &status["terminationTime"]]).filter_map(|time| text(time).parse().ok()).max()
}
