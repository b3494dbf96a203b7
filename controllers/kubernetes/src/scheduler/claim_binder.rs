//! The part of the plugin `DynamicResources` that talks to the API server.
//!
//! Upstream: `PreEnqueue`, `bindClaim`, `PostFilter` and `isSchedulableAfterClaimChange` in
//! `pkg/scheduler/framework/plugins/dynamicresources/dynamicresources.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towtank_fit::{
    Plugin,
    devices::{ClaimFault, DeviceSources, Devices, Matcher, pod_claims},
};
use towtank_objects::{CLAIM_FINALIZER, Pod, ResourceClaim};
use towtank_runtime::{journal::Reason, json::json, *};

use super::{Scheduler, fit_error::FitError, hints::ClusterEvent, profile::Profile};

pub struct ClaimBinder {
    matcher: Matcher,
    /// Nothing is watched until a pod has a claim.
    sources: Option<DeviceSources>,
    pub is_wanted: bool,
    pub latest: LatestDevices,
    /// The pods that are not tried until this claim is there.
    gated: BTreeMap<Key, BTreeSet<Key>>,
    /// The claims that this batch has reserved, as they were before it.
    assumed: BTreeMap<Key, Arc<ResourceClaim>>,
    /// Those of them that could not be written.
    failed: BTreeMap<Key, ApiError>,
}

/// Verdicts share it, as a pod is not tried again when others take devices.
pub type LatestDevices = Arc<parking_lot::Mutex<Option<Devices>>>;

#[derive(Debug)]
struct Gated(ClaimFault);

impl Reason for Gated {
    fn lines(&self) -> Vec<String> {
        vec![self.0.line()]
    }
}

impl ClaimBinder {
    pub fn new(matcher: Matcher) -> Self {
        let (gated, assumed, failed) = Default::default();
        Self { matcher, sources: None, is_wanted: false, latest: LatestDevices::default(), gated, assumed, failed }
    }

    /// Whether the pod's claims are reserved for it.
    pub fn outcome(&self, pod: &Pod) -> Result<(), ApiError> {
        let error = pod.resource_claim_names().find_map(|name| self.failed.get(&Key::new(pod.namespace(), name)));
        error.cloned().map_or(Ok(()), Err)
    }
}

impl Scheduler {
    pub(super) async fn watch_devices(&mut self) {
        if self.claims.is_wanted && self.claims.sources.is_none() {
            self.claims.sources.insert(DeviceSources::new(&self.cx)).synced().await;
            *self.planner.devices_mut() = Some(Devices::new(self.claims.matcher));
            self.observe_devices(&mut Vec::new());
        }
    }

    pub(super) fn observe_devices(&mut self, events: &mut Vec<ClusterEvent>) {
        let Some(changes) = self.claims.sources.as_ref().and_then(DeviceSources::drain) else { return };
        self.planner.devices_mut().iter_mut().for_each(|devices| changes.apply(devices));
        self.planner.kinship.see_devices(&changes.claims);
        *self.claims.latest.lock() = self.planner.devices().cloned();
        let (mut frees_devices, mut changed) = (changes.is_resupplied(), BTreeSet::new());
        for change in changes.claims.iter().filter(|change| change.alters(|claim| &claim.status)) {
            let Some(claim) = &change.new else { continue };
            frees_devices |=
                claim.status.allocation.is_none() && change.old.iter().any(|old| old.status.allocation.is_some());
            changed.insert(claim.key());
            for pod in self.claims.gated.remove(&claim.key()).into_iter().flatten() {
                let pod = self.pods.get(&pod).filter(|pod| pod.is_active() && !pod.is_bound());
                pod.iter().for_each(|pod| {
                    self.observe_unbound_pod(&Change { old: Some(pod.clone()), new: Some(pod.clone()) }, events)
                });
            }
        }
        events.push(ClusterEvent::Devices((!frees_devices).then_some(changed)));
    }

    /// A pod that lacks a claim leaves the queue until that comes, or until the pod changes.
    pub(super) fn has_its_claims(&mut self, profile: &Profile, pod: &Pod) -> bool {
        let Some(devices) = self.planner.devices().filter(|_| profile.pre_enqueue.contains(&Plugin::DynamicResources))
        else {
            return true;
        };
        let Err(fault) = pod_claims(pod, |key| devices.claim(key).cloned()) else { return true };
        if let ClaimFault::Absent(claim) | ClaimFault::Deleting(claim) | ClaimFault::NotOwned { claim, .. } = &fault {
            self.claims.gated.entry(claim.clone()).or_default().insert(pod.key());
        }
        self.cx.set_verdict(pod, Gated(fault));
        false
    }

    pub(super) fn reserve_claims(&mut self, profile: &Profile, pod: &Pod, node: &str) {
        if !pod.spec.resource_claims.is_empty() && profile.filters.order.contains(&Plugin::DynamicResources) {
            for claim in self.planner.reserve_claims(pod, node) {
                self.claims.assumed.entry(claim.key()).or_insert(claim);
            }
        }
    }

    /// Writes each claim of the batch once, however many of its pods share it. Says whether devices are free again.
    pub(super) async fn bind_claims(&mut self) -> bool {
        self.claims.failed.clear();
        let assumed = std::mem::take(&mut self.claims.assumed);
        let Some(sources) = self.claims.sources.as_ref().filter(|_| !assumed.is_empty()) else { return false };
        let results = join_all(assumed.values().map(|before| self.bind_claim(&sources.claims, before))).await;
        for (key, error) in assumed.into_keys().zip(results).filter_map(|(key, result)| Some((key, result.err()?))) {
            self.planner.devices_mut().iter_mut().for_each(|devices| devices.set_claim(&key, sources.claims.get(&key)));
            self.claims.failed.insert(key, error);
        }
        !self.claims.failed.is_empty()
    }

    async fn bind_claim(&self, claims: &Cache<ResourceClaim>, before: &ResourceClaim) -> Result<(), ApiError> {
        if before.status.allocation.is_none() {
            self.cx.set_finalizer(before, CLAIM_FINALIZER, true).await?;
        }
        let latest = claims.get(&before.key()).filter(|it| it.uid() == before.uid() && it.status == before.status);
        let Some((latest, wanted)) = latest.zip(self.planner.devices().and_then(|it| it.claim(&before.key()))) else {
            return Err(ApiError::local(format!("claim {} has changed in the meantime", before.key())));
        };
        let mut status = json!({"reservedFor": wanted.status.reserved_for});
        if before.status.allocation.is_none() {
            status["allocation"] = json!(wanted.status.allocation);
        }
        self.cx.patch_status(&latest, if_unchanged(&latest, json!({"status": status}))).await.map(drop)
    }

    /// Lets a claim that only this pod uses be allocated afresh, where the pod fits.
    pub(super) async fn deallocate(&self, fit_error: &FitError) -> Result<(), ApiError> {
        let Some(claim) = &fit_error.to_deallocate else { return Ok(()) };
        let patch = json!({"status": {"allocation": null, "reservedFor": null}});
        self.cx.patch_status(claim, if_unchanged(claim, patch)).await.map(drop)
    }
}
