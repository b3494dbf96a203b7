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
//!
//! | To | See |
//! |---|---|
//! | Describe the cluster | [`Cluster`], [`Pool`] |
//! | Choose, read and await objects, by name or by type | [`Objects`], [`Tank::get`], [`Tank::wait_until`], [`Tank::await_condition`] |
//! | Test your own controller | [`Tank::controller`], [`Tank::clock`] |
//! | Make things go wrong | [`Fault`], [`PodRun`], [`ApiFaults`], [`sweep`] |
//! | Learn why something waits | [`Tank::explain`] |

#![warn(missing_docs)]
#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "the build with every caller tells what is dead"))]

// Each room uses only those above it; `rooms_point_one_way` in the tests holds them to that.
mod text;

mod output;

mod error;

mod input;

mod api;

mod running;

mod analysis;

mod tank;

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "kueue")]
pub use analysis::history::{Figures, Losses, MachineFigures, Waits};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __main;
pub use error::{Error, ErrorKind, Result};
pub use input::{
    Cluster, Expectation, Objects, Scenario,
    builders::{ApiFaults, Fault, OrYaml, PodRun, Pool},
    hours, minutes, seconds,
};
pub use k8s_openapi;
pub use kube;
pub use output::{Account, Bill, Cause, Explanation, Fate, Finding, Report};
pub use running::{ApiBody, ApiService};
pub use tank::{ControllerBuilder, Exit, Sweep, SweepResult, Tank, run, sweep};
