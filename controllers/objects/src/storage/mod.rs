//! Volumes, claims, and the kinds of `storage.k8s.io`.

mod caches;
mod csi;
mod volume;

pub use caches::*;
pub use csi::*;
pub use volume::*;
