//! Internal to towtank, with no stable API: the cluster autoscaler.
//!
//! `controller` runs upstream's loop and acts. The other modules decide, from a snapshot and a [`now::Now`].
//! Upstream's paths are under `cluster-autoscaler/` in kubernetes/autoscaler, at 1.34.5. It calls a pool a node group.

mod cluster;
mod compute_class;
mod config;
mod controller;
mod happening;
mod hinting_simulator;
mod kept;
mod limits;
mod now;
mod pool_verdict;
mod pools;
mod refusal;
mod requests;
mod scale_down;
mod scale_up;
mod status;
mod template;
#[cfg(test)]
mod testing;
mod verdict;

use std::sync::Arc;

pub use config::Config;
use towtank_cloud::Cloud;
use towtank_objects::provisioning;
use towtank_runtime::{Manager, json::Value};

pub fn install(manager: &Manager, config: &Config, cloud: &Cloud, matcher: towtank_fit::devices::Matcher) {
    for flag in config.unmodelled() {
        manager.journal().warn(None, format!("the autoscaler's flag {flag} is not modelled"));
    }
    let (config, cloud) = (Arc::new(config.on(cloud.profile())), cloud.clone());
    manager.add("autoscaler", move |cx| {
        controller::Autoscaler::new(cx.with_event_source("cluster-autoscaler"), config.clone(), cloud.clone(), matcher)
    });
}

pub fn crds() -> Vec<Value> {
    vec![provisioning::crd(), compute_class::crd()]
}
