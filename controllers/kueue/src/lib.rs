//! Internal to towtank, with no stable API: Kueue, in each [release](release::Release).
//!
//! Where a module names upstream's files and functions, they are those of kubernetes-sigs/kueue at v0.17.1, or at
//! v0.19.2 for what came later.

pub mod api;
pub mod config;
mod controller;
mod demand;
mod dra;
mod flavorassigner;
mod jobs;
mod journal;
mod metrics;
mod pending;
mod preemption;
mod provisioning;
mod quota;
pub mod release;
mod scheduler;
mod snapshot;
mod topology;
mod visibility;
mod webhooks;
pub mod workload;

use std::sync::Arc;

pub use config::Config;
pub use controller::Readers;
use controller::{Core, SharedScheduler, housekeeping::Housekeeping, node_failures::NodeFailures};
pub use dra::Matcher;
pub use jobs::{
    Ending, Misplaced, Numbering, Progress,
    generic::{
        COMPLETION_INDEX_LABEL, Framework, GenericJob, Integration, Place, Related, Role, Surroundings, Suspension,
        TopologyChecks, offset_ranks,
    },
    keys::{
        ELASTIC_ANNOTATION, ELASTIC_GATE, GATED_BY_ANNOTATION, GROUP_LABEL, PRIORITY_LABEL, QUEUE_LABEL,
        SLICE_NAME_ANNOTATION,
    },
    leader_worker_set,
    podset::add_gate,
};
pub use metrics::Metrics;
pub use release::rules::jobs::most_pod_sets;
use release::{FeatureGate, Release, rules::admission::RECORDS_THROUGH_EVENTS_API};
use towtank_runtime::{Extensions, Manager, json::Value};

/// The names of all that [`install`] can add.
pub const CONTROLLERS: [&str; 6] =
    ["kueue", "kueue-housekeeping", "kueue-nodes", "kueue-jobs", "kueue-provisioning", metrics::CONTROLLER];

/// Which of the parts that are no controllers of their own are to work.
#[derive(Clone, Copy, PartialEq)]
pub struct Parts {
    /// It runs in the controller `kueue`.
    scheduler: bool,
    /// Those for admission. Conversion always works.
    webhooks: bool,
}

impl Parts {
    pub const NAMES: [&str; 2] = ["kueue-scheduler", "kueue-webhooks"];

    pub fn chosen(is_chosen: impl Fn(&str) -> bool) -> Self {
        let [scheduler, webhooks] = Self::NAMES.map(is_chosen);
        Self { scheduler, webhooks }
    }
}

pub fn crds(release: Release) -> Vec<Value> {
    api::crds(release)
}

/// Adds Kueue's controllers, and gives what the API server must mount for them, besides the [`crds`].
///
/// `integrations` are the kinds of job that it can manage besides the built-in ones. Without `metrics`, nothing
/// is measured. `matcher` runs the CEL of devices' selectors.
pub fn install(
    manager: &Manager,
    config: &Config,
    integrations: &[&Integration],
    parts: Parts,
    metrics: Option<&Metrics>,
    matcher: Matcher,
    readers: &Readers,
) -> Extensions {
    let config = Arc::new(config.in_effect());
    for setting in config.not_modelled() {
        manager.journal().warn(None, format!("kueue.{setting} is not modelled"));
    }
    manager.put_on_events_api(if config.follows(RECORDS_THROUGH_EVENTS_API) { &CONTROLLERS } else { &[] });
    let mut extensions = install_core(manager, &config, parts, metrics, matcher, readers);
    extensions.extend(jobs::install(manager, &config, integrations));
    provisioning::install(manager, &config);
    extensions.admission.retain(|_| parts.webhooks);
    extensions.admission.insert(0, webhooks::workload_schema(&config));
    extensions
}

fn install_core(
    manager: &Manager,
    config: &Arc<Config>,
    parts: Parts,
    metrics: Option<&Metrics>,
    matcher: Matcher,
    readers: &Readers,
) -> Extensions {
    let scheduler = SharedScheduler::default();
    let (settings, shared, readers) = (config.clone(), scheduler.clone(), readers.clone());
    let is_measured = metrics.inspect(|metrics| metrics.install(manager, config, &scheduler)).is_some();
    manager.add("kueue", move |cx| {
        let core = Core::new(cx, &settings, &shared, parts.scheduler, matcher, &readers);
        shared.lock().cycles = is_measured.then(Default::default);
        core
    });
    manager.add("kueue-housekeeping", Housekeeping::new);
    if config.enabled(FeatureGate::TopologyAwareScheduling) && config.enabled(FeatureGate::TASFailedNodeReplacement) {
        let settings = config.clone();
        manager.add("kueue-nodes", move |cx| NodeFailures::new(cx, &settings));
    }
    let visible = config.enabled(FeatureGate::VisibilityOnDemand);
    let apis = if visible { visibility::apis(&scheduler, &manager.cache()) } else { Vec::new() };
    let workloads = manager.cache();
    manager.journal().explain_with("kueue", move || scheduler::verdicts(&scheduler, &workloads.list()));
    Extensions {
        admission: webhooks::hooks(config),
        conversions: api::conversions(config),
        apis,
        ..Extensions::default()
    }
}
