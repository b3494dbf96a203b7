//! Internal to towtank, with no stable API: views of the kinds that several systems read, so that each has one cache.

mod affinity;
mod apps;
mod cluster;
mod condition;
mod device;
mod job;
pub mod keys;
mod node;
mod pod;
mod pod_inputs;
pub mod provisioning;
mod size;
mod storage;
mod template;

pub use affinity::*;
pub use apps::*;
pub use cluster::*;
pub use condition::*;
pub use device::*;
pub use job::*;
pub use node::*;
pub use pod::*;
pub use pod_inputs::*;
pub use size::*;
pub use storage::*;
pub use template::*;

/// For `skip_serializing_if`, where Go says `omitempty`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
