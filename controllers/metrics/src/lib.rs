//! Internal to towtank, with no stable API: simulated load, and the metrics APIs that report it.
//!
//! No container runs, so a scenario says what workloads use, what metrics read and how queues fill. The HPA and KEDA
//! read that, and ask the [`MetricStore`] when it next changes, so that they can sleep until then.

mod apis;
mod consumers;
mod curves;
mod rhythm;
mod settings;
mod store;
mod targets;
mod usage;

pub use curves::QueueState;
pub use rhythm::Rhythm;
pub use settings::{MOST_PARTITIONS, MetricSetting, QueueSetting, UsageSetting};
pub use store::{ExternalMetrics, MetricStore};
pub use targets::{Scale, Targets};
use towtank_runtime::{Extensions, Manager};
pub use usage::{Reported, UsageOutlook};

pub fn install(manager: &Manager, store: &MetricStore) -> Extensions {
    let counted = store.clone();
    manager.add("metrics", move |cx| consumers::Consumers::new(&cx, counted.clone()));
    Extensions { apis: apis::all(store, manager.cache()), ..Extensions::default() }
}
