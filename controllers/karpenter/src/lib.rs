//! Internal to towtank, with no stable API: Karpenter.
//!
//! `scheduling` and `disruption` decide, on the still picture of `cluster`, and know nothing of the API server.
//! `controllers` take the picture and act on the decisions.
//! Upstream's paths are under `pkg/` in kubernetes-sigs/karpenter, at 1.13.

mod api;
mod catalog;
mod cluster;
mod config;
mod controllers;
mod disruption;
mod happening;
mod market;
mod node_class;
mod overlay;
mod pods;
mod provider;
mod requirements;
mod scheduling;
mod standing;
mod type_set;
mod verdict;
mod zones;

pub use api::crds;
pub use config::Config;
use controllers::{Lifecycle, Planning, Pools, Requests, Termination};
use provider::Provider;
use towtank_cloud::Cloud;
use towtank_runtime::{Context, Manager, Topic};

/// The configuration must have passed its check.
pub fn install(manager: &Manager, config: &Config, cloud: &Cloud) {
    let signed = |cx: Context| cx.with_event_source("karpenter");
    let (provider, outcomes) = (Provider::new(config, cloud), Topic::default());
    let (shared, journal) = (provider.clone(), manager.journal().clone());
    manager.add("karpenter", move |cx| {
        shared.forget();
        journal.explain_with(cx.name(), standing::explainer(&cx));
        Planning::new(cx, shared.clone())
    });
    let shared = (provider.clone(), outcomes.clone());
    manager.add("karpenter-lifecycle", move |cx| Lifecycle::new(signed(cx), shared.0.clone(), shared.1.clone()));
    manager.add("karpenter-pools", move |cx| Pools::new(cx, provider.clone(), &outcomes));
    manager.add("karpenter-requests", Requests::new);
    let cloud = cloud.clone();
    manager.add("karpenter-termination", move |cx| Termination::new(signed(cx), cloud.clone()));
}
