#![doc = include_str!("overview.md")]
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
pub use output::figures::{Figures, JobFigures, Losses, MachineFigures, Slowdown, Turnaround, Waits};
pub use output::{Account, Bill, Cause, Explanation, Fate, Finding, Report};
pub use running::{ApiBody, ApiService};
pub use tank::{ControllerBuilder, Exit, Sweep, SweepResult, Tank, run, sweep};
