//! What upstream changed without a gate, by area. The rules of one job kind stand in that kind's file.

pub mod admission;
pub mod api;
pub mod config;
pub mod devices;
pub mod jobs;
pub mod metrics;
pub mod topology;
