//! Kueue's kinds, as v1beta2 has them.

mod admission;
mod check;
mod conversion;
mod crds;
mod flavor;
mod queue;
mod schema;
mod topology_assignment;
mod workload;

pub use admission::*;
pub use check::*;
pub(crate) use conversion::conversions;
pub(crate) use crds::{MULTIKUEUE_KINDS, crds, most_flavors_of_local_queue};
pub use flavor::*;
pub use queue::*;
pub use topology_assignment::*;
pub use towtank_objects::keys::JOB_UID_LABEL;
pub use workload::*;

pub const GROUP: &str = "kueue.x-k8s.io";
pub const VERSION: &str = "v1beta2";
pub const API_VERSION: &str = "kueue.x-k8s.io/v1beta2";

pub const IN_USE_FINALIZER: &str = "kueue.x-k8s.io/resource-in-use";
/// On a pod, the name of its Workload.
pub const WORKLOAD_ANNOTATION: &str = "kueue.x-k8s.io/workload";
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";

/// The condition of a ClusterQueue, LocalQueue or AdmissionCheck that can be used.
pub const ACTIVE: &str = "Active";
