// The root of the crate `towtank`, whose manifest turns every system on.
#![doc = include_str!("overview.md")]

#[doc(inline)]
pub use towtank_core::*;
