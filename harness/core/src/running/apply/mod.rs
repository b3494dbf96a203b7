//! Writes a user's manifests, dumps and job loads to the cluster.

mod assumed_classes;
mod assumptions;
mod bystanders;
mod dump;
mod dump_gaps;
#[cfg(feature = "cli")]
mod dump_script;
mod dump_times;
mod intake;
mod job_loads;
pub(super) mod kueue_manifests;
pub(super) mod refusal;
mod unmodelled;
mod writes;

#[cfg(feature = "cli")]
pub(crate) use dump_script::dump_script;
pub(crate) use intake::Intake;

use super::{Arrivals, KueueInput, Runner, Systems};
use crate::api::Admin;

pub(crate) struct Applier<'a> {
    pub(super) admin: &'a Admin,
    pub(super) intake: &'a Intake,
    pub(super) kueue: &'a KueueInput,
    pub(super) systems: &'a Systems,
    pub(super) runner: &'a Runner,
    pub(super) arrivals: &'a Arrivals,
}
