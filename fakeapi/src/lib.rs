//! Internal to towtank, with no stable API: an in-memory Kubernetes API server.
#![allow(dead_code)]

mod context;
mod error;
mod names;
mod options;
mod resource;
mod schema;
mod strategy;

pub use options::{Options, WebhookCall, WebhookTransport};
