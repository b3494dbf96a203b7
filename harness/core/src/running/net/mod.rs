//! All that opens a socket.

mod client;
mod connections;
pub(crate) mod kubeconfig;
pub(crate) mod tls;
mod trust;
mod webhooks;

pub(crate) use client::{HttpClient, crypto, interruption, io_runtime};
pub(crate) use webhooks::Webhooks;
