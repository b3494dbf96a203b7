//! What a run has to show, as plain values that print themselves. Nothing here can reach a cluster.

mod bill;
mod explanation;
pub(crate) mod figures;
mod finding;
mod once;
mod releases;
mod report;
pub(crate) mod sooner;
mod table;
mod timeline;

use std::time::Duration;

pub use bill::Bill;
pub use explanation::{Account, Cause, Explanation, Fate};
pub(crate) use explanation::{Outlook, is_node};
pub use finding::Finding;
pub(crate) use once::few_of;
pub(crate) use releases::Releases;
pub use report::Report;
pub(crate) use report::Waiting;
pub(crate) use table::Table;
pub(crate) use timeline::{Timeline, is_of_an_agent, pod_owner, pods_of};

fn in_seconds<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(towtank_runtime::duration::seconds(*duration))
}
