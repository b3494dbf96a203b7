//! What happens to nodes that fail or go, and to their pods.

mod lifecycle;
mod pod_gc;
mod taint_eviction;

pub use lifecycle::NodeLifecycle;
pub use pod_gc::PodCollector;
pub use taint_eviction::TaintEviction;
