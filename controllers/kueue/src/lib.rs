//! Internal to towtank, with no stable API: Kueue 0.17.

pub mod api;
pub mod config;
mod jobs;
mod provisioning;
pub mod workload;

use std::sync::Arc;

pub use config::Config;
use towtank_runtime::{Extensions, Manager};

/// Adds Kueue's controllers, and gives what the API server must mount for them.
pub fn install(manager: &Manager, config: &Config) -> Extensions {
    let config = Arc::new(config.in_effect());
    for setting in config.not_modelled() {
        manager.journal().warn(None, format!("kueue.{setting} is not modelled"));
    }
    let mut extensions = Extensions { crds: api::crds(), conversions: api::conversions(), ..Extensions::default() };
    extensions.extend(jobs::install(manager, &config));
    provisioning::install(manager);
    extensions
}
