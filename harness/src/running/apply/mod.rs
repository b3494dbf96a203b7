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
mod job_checks;
mod job_loads;
mod kueue_config;
mod kueue_release;
mod refusal;
mod unmodelled;
mod writes;

#[cfg(feature = "cli")]
pub(crate) use dump_script::dump_script;
pub(crate) use intake::Intake;
pub(crate) use kueue_release::KueueInput;

use super::{Arrivals, Runner, Systems};
use crate::api::Admin;

pub(crate) struct Applier<'a> {
    pub(super) admin: &'a Admin,
    pub(super) intake: &'a Intake,
    pub(super) kueue: &'a KueueInput,
    pub(super) systems: &'a Systems,
    pub(super) runner: &'a Runner,
    pub(super) arrivals: &'a Arrivals,
}
