//! Reads a cluster and says what it means: whether claims hold, why things wait, what is amiss, and the figures.
//!
//! All of it goes through a [`ClusterView`], which can neither write an object nor move the clock.

pub(crate) mod claims;
#[cfg(feature = "cli")]
pub(crate) mod compare;
pub(crate) mod explain;
pub(crate) mod findings;
mod gpus;
#[cfg(feature = "kueue")]
pub(crate) mod history;
pub(crate) mod report;
mod view;

pub(crate) use view::ClusterView;
