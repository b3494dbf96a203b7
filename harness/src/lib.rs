// Packaging moves the file, and the variable follows it.
#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]

#[doc(inline)]
pub use towtank_core::*;
