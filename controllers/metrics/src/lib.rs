//! Internal to towtank, with no stable API: simulated load, and the metrics APIs that report it.
//!
//! No container runs, so a scenario says what workloads use, what metrics read and how queues fill. The HPA and KEDA
//! read that, and ask the [`Load`] when it next changes, so that they can sleep until then.

mod apis;
mod consumers;
mod curves;
mod load;
mod rhythm;
mod settings;
mod targets;

pub use load::{ExternalMetrics, Load};
pub use rhythm::Rhythm;
pub use settings::{MetricSetting, QueueSetting, UsageSetting};
pub use targets::{Scale, Targets};
use towtank_runtime::{Extensions, Manager};

pub fn install(manager: &Manager, load: &Load) -> Extensions {
    let counted = load.clone();
    manager.add("metrics", move |cx| consumers::Consumers::new(&cx, counted.clone()));
    Extensions { apis: apis::all(load, manager.cache()), ..Extensions::default() }
}
