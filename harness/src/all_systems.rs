//! A whole Kubernetes batch cluster in one process, on virtual time.
//!
//! [`run`] starts a fresh cluster and hands a test the [`Tank`]. This crate is [`towtank_core`] with every system on.

#[doc(inline)]
pub use towtank_core::*;
