//! Kubernetes' controllers of volumes and claims.

mod binder;
mod ephemeral;
mod protection;
mod sync_claim;
mod sync_volume;

pub use binder::Binder;
pub use ephemeral::EphemeralVolumes;
pub use protection::{ClaimProtection, VolumeProtection};
