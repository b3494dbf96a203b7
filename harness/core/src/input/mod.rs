//! What users write, read so that every error can point into it. Nothing here knows of a running cluster.

pub(crate) mod builders;
mod claim;
mod cluster;
mod document;
mod durations;
mod enclosures;
mod faults;
pub(crate) mod figure;
mod figure_claim;
mod files;
#[cfg(feature = "cli")]
pub(crate) mod import;
mod job_load;
#[cfg_attr(not(feature = "kueue"), path = "kueue_absent.rs")]
pub(crate) mod kueue;
pub(crate) mod left_out;
pub(crate) mod limits;
mod manifest;
mod metrics;
mod objects;
mod patch;
pub(crate) mod pattern;
mod predicate;
mod provider;
pub(crate) mod scenario;
#[cfg(feature = "cli")]
pub(crate) mod search;
mod service_route;
mod target;

pub use claim::Expectation;
pub(crate) use claim::Subject;
pub use cluster::Cluster;
pub(crate) use cluster::Controllers;
pub(crate) use document::Document;
pub use durations::{hours, minutes, seconds};
pub(crate) use faults::{ApiFaults, read_api_faults, read_faults, read_pod_runs};
#[cfg(feature = "cli")]
pub(crate) use files::files_below;
pub(crate) use files::yaml_files;
pub(crate) use job_load::{Arrival, JobLoad, Template};
pub(crate) use manifest::Manifest;
pub(crate) use metrics::MetricsChange;
pub use objects::Objects;
pub(crate) use patch::{Patch, Patching};
pub(crate) use predicate::{Predicate, read_as};
pub use scenario::Scenario;
pub(crate) use service_route::ServiceRoute;
pub(crate) use target::{Target, Upstream, setting};
#[cfg(feature = "cli")]
use {
    cluster::ClusterFile,
    job_load::{StreamKeys, TraceKeys},
};
