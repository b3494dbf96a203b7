//! A whole Kubernetes batch cluster in one process, on virtual time.
//!
//! [`run`] starts a fresh cluster and hands a test the [`Tank`], which has the verbs of a scenario file and a plain
//! [`kube::Client`]. The clock stands still until the test moves it, so use `#[test]`, not `#[tokio::test]`.
//!
//! ```
//! use towtank::{Cluster, Objects, minutes};
//!
//! let cluster = Cluster::from_yaml("nodePools: [{name: main, instanceType: Standard_D4s_v3}]")?;
//! towtank::run(cluster, async |tank| {
//!     tank.apply(
//!         "apiVersion: v1
//! kind: Pod
//! metadata: {name: nap}
//! spec:
//!   restartPolicy: Never
//!   containers: [{name: main, image: busybox, command: [sleep, '3600']}]",
//!     )
//!     .await?;
//!     let pod = Objects::of("Pod").named("nap");
//!     tank.advance(minutes(59)).await;
//!     tank.expect(&pod.are("Running")).await?;
//!     tank.advance(minutes(1)).await;
//!     tank.expect(&pod.are("Succeeded")).await
//! })?;
//! # Ok::<(), towtank::Error>(())
//! ```

#![warn(missing_docs)]
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "a few items serve the binary alone"))]

#[cfg(feature = "cli")]
mod cli;
mod cluster;
#[cfg(feature = "cli")]
mod compare;
mod embedded;
mod error;
mod explain;
mod findings;
#[cfg(feature = "cli")]
mod history;
#[cfg(feature = "cli")]
mod html;
#[cfg(feature = "net")]
mod http;
mod input;
#[cfg(feature = "net")]
mod kubeconfig;
mod limits;
mod load;
mod report;
mod responses;
mod scenario;
#[cfg(feature = "cli")]
mod serve;
mod sweep;
mod systems;
mod tank;
mod target;
#[cfg(feature = "net")]
mod tls;

use std::time::Duration;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __main;
pub use cluster::Cluster;
pub use embedded::{ApiBody, ApiService};
pub use error::{Error, ErrorKind, Result};
pub use explain::Explanation;
pub use findings::Finding;
pub use k8s_openapi;
pub use kube;
pub use report::Report;
pub use scenario::Scenario;
pub use sweep::{Sweep, SweepResult, sweep};
pub use tank::{Bill, Expectation, Objects, Tank};

/// Starts a fresh cluster, runs `body` on it, and stops it.
///
/// # Errors
///
/// The body's own error, or one that names a controller which crashed or never came to rest.
pub fn run<T>(cluster: Cluster, body: impl AsyncFnOnce(&Tank) -> Result<T>) -> Result<T> {
    embedded::run(&cluster, &embedded::Purpose::Test, body)
}

/// That many seconds.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// That many minutes.
pub const fn minutes(count: u64) -> Duration {
    seconds(count.saturating_mul(60))
}

/// That many hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count.saturating_mul(60))
}
