//! Keeps a deleted claim while a pod uses it, and a deleted volume while it is bound.
//!
//! Upstream: `pvcprotection` and `pvprotection` in `pkg/controller/volume`.

use towtank_objects::*;
use towtank_runtime::{journal::Reason, *};

const CLAIM_FINALIZER: &str = "kubernetes.io/pvc-protection";
const VOLUME_FINALIZER: &str = "kubernetes.io/pv-protection";

#[derive(Debug)]
enum Protected {
    UsedBy(Key),
    BoundTo(Key),
}

impl Reason for Protected {
    fn lines(&self) -> Vec<String> {
        vec![match self {
            Self::UsedBy(pod) => format!("it is kept while Pod {pod} uses it"),
            Self::BoundTo(claim) => format!("it is kept while it is bound to the claim {claim}"),
        }]
    }
}

/// `hold` is asked only of an object that is being deleted.
async fn protect(
    cx: &Context,
    object: &impl Object,
    finalizer: &str,
    hold: impl FnOnce() -> Option<Protected>,
) -> Result<Wake, ApiError> {
    match object.is_deleting().then(hold).flatten() {
        Some(hold) => cx.set_verdict(object, hold),
        None => {
            cx.clear_verdict(object);
            cx.set_finalizer(object, finalizer, !object.is_deleting()).await?;
        }
    }
    Ok(Wake::OnChange)
}

pub struct ClaimProtection {
    cx: Context,
    claims: Feed<PersistentVolumeClaim>,
    users: ClaimUsers,
}

impl ClaimProtection {
    pub fn new(cx: Context) -> Self {
        Self { claims: cx.feed(), users: ClaimUsers::new(&cx), cx }
    }
}

/// A pod that has ended still holds a claim, unless that is ephemeral and the pod only waits for it to go.
fn uses(pod: &Pod, claim: &PersistentVolumeClaim) -> bool {
    let is_shut_down = pod.is_deleting() && pod.metadata.deletion_grace_period_seconds == Some(0);
    let mut own = pod.volume_claims().filter(|(name, _)| name == claim.name());
    pod.is_bound() && own.any(|(_, volume)| volume.ephemeral.is_none() || (!is_shut_down && claim.is_for(pod)))
}

impl Controller for ClaimProtection {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.claims.drain().iter().for_each(|change| queue.add(change.latest().key()));
        for change in self.users.drain().iter().filter(|change| change.new.as_ref().is_none_or(View::is_deleting)) {
            let pod = change.latest();
            pod.volume_claims().for_each(|(name, _)| queue.add(Key::new(pod.namespace(), &name)));
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(claim) = self.claims.get(key) else { return Ok(Wake::OnChange) };
        let hold = || self.users.of(key).iter().find(|pod| uses(pod, &claim)).map(|pod| Protected::UsedBy(pod.key()));
        protect(&self.cx, &claim, CLAIM_FINALIZER, hold).await
    }
}

pub struct VolumeProtection {
    cx: Context,
    volumes: Feed<PersistentVolume>,
}

impl VolumeProtection {
    pub fn new(cx: Context) -> Self {
        Self { volumes: cx.feed(), cx }
    }
}

impl Controller for VolumeProtection {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        self.volumes.drain().iter().for_each(|change| queue.add(change.latest().key()));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(volume) = self.volumes.get(key) else { return Ok(Wake::OnChange) };
        let claim = volume.spec.claim_ref.as_ref().filter(|_| volume.status.phase == VolumePhase::Bound);
        protect(&self.cx, &volume, VOLUME_FINALIZER, || claim.map(|claim| Protected::BoundTo(claim.key()))).await
    }
}
