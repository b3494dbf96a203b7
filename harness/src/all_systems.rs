// The root of the crate `towtank`, whose manifest turns every system on.
#![doc = include_str!("overview.md")]

#[doc(inline)]
pub use towtank_core::*;
// Or their whole documentation would be copied here.
#[doc(no_inline)]
pub use towtank_core::{k8s_openapi, kube};
