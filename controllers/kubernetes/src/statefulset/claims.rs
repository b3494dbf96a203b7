//! The claims of a StatefulSet's pods, and who owns them.
//!
//! Upstream: `createPersistentVolumeClaims` and `PodClaimIsStale` in `pkg/controller/statefulset/stateful_pod_control.go`,
//! and `updateClaimOwnerRefForSetAndPod` in `stateful_set_utils.go` beside it. The retention policy works through owners
//! alone: the garbage collector does the deleting.

use towtank_objects::*;
use towtank_runtime::{
    json::{Value, json},
    *,
};

use super::{StatefulSets, ordinals};

/// Each template, with the name of the claim that it gives a pod.
fn claims_of<'a>(set: &'a StatefulSet, pod: &'a str) -> impl Iterator<Item = (String, &'a Value)> {
    let named = move |template: &'a Value| (format!("{}-{pod}", json::text(&template["metadata"]["name"])), template);
    set.spec.volume_claim_templates.iter().map(named)
}

/// The claims come first, and replace the pod's own volumes of their names.
pub fn add_volumes(set: &StatefulSet, name: &str, pod: &mut Value) {
    let volume = |(claim, template): (String, &Value)| json!({"name": template["metadata"]["name"], "persistentVolumeClaim": {"claimName": claim}});
    let claims: Vec<Value> = claims_of(set, name).map(volume).collect();
    if !claims.is_empty() {
        let volumes = json::list_at(pod, &["spec"], "volumes");
        volumes.retain(|own| claims.iter().all(|claim| claim["name"] != own["name"]));
        volumes.splice(..0, claims);
    }
}

/// The owners that a claim should have.
fn owners(claim: &PersistentVolumeClaim, set: &StatefulSet, pod: &Pod, ordinal: i32) -> Vec<OwnerReference> {
    let (policy, present) = (&set.spec.persistent_volume_claim_retention_policy, &claim.metadata.owner_references);
    let candidates = [set.as_controller(), pod.as_controller()];
    let namesake = |owner: &OwnerReference| candidates.iter().find(|it| it.kind == owner.kind && it.name == owner.name);
    // One that an earlier pod or set of this name owns is on its way out.
    if present.iter().any(|owner| namesake(owner).is_some_and(|it| it.uid != owner.uid)) {
        return present.to_vec();
    }
    let mut owners: Vec<OwnerReference> = present.iter().filter(|owner| namesake(owner).is_none()).cloned().collect();
    let [by_set, by_pod] = candidates;
    owners.extend(match () {
        () if owners.iter().any(|owner| owner.controller) => None,
        () if policy.when_scaled == "Delete" && !ordinals(&set.spec).contains(&ordinal) => Some(by_pod),
        () => (policy.when_deleted == "Delete").then_some(by_set),
    });
    owners
}

impl StatefulSets {
    /// Whether a claim for a new pod is about to go with the pod that was there before.
    pub(super) fn has_stale_claim(&self, set: &StatefulSet, pod: &str) -> bool {
        let mut claims = claims_of(set, pod).filter_map(|(name, _)| self.claims.find(set.namespace(), &name));
        set.spec.persistent_volume_claim_retention_policy.when_scaled == "Delete"
            && claims.any(|claim| claim.metadata.owner_references.iter().any(|it| it.kind == "Pod" && it.name == pod))
    }

    pub(super) async fn create_claims(&self, set: &StatefulSet, pod: &str) -> Result<(), ApiError> {
        for (name, template) in claims_of(set, pod) {
            match self.claims.find(set.namespace(), &name) {
                Some(claim) if claim.is_deleting() => {
                    return Err(ApiError::local(format!("pvc {name} is being deleted")));
                }
                Some(_) => continue,
                None => {}
            }
            let mut claim = json!({"metadata": template["metadata"], "spec": template["spec"]});
            let identity =
                json!({"name": name, "namespace": set.namespace(), "labels": set.spec.selector.match_labels});
            json::merge(&mut claim["metadata"], identity);
            let attempt = format!("create Claim {name}");
            match self.cx.create(&PersistentVolumeClaim::RESOURCE, claim).await {
                Ok(_) => {
                    let message = format!("{attempt} Pod {pod} in StatefulSet {} success", set.name());
                    self.cx.event(set, EventType::Normal, "SuccessfulCreate", message);
                }
                Err(error) => {
                    let message =
                        format!("{attempt} for Pod {pod} in StatefulSet {} failed error: {error}", set.name());
                    self.cx.event(set, EventType::Warning, "FailedCreate", message);
                    return Err(ApiError { message: format!("failed to create PVC {name}: {error}"), ..error });
                }
            }
        }
        Ok(())
    }

    /// Gives a pod's claims the owners that the policy calls for. One that a pending pod has lost is made again.
    pub(super) async fn tend_claims(&self, set: &StatefulSet, pod: &Pod, ordinal: i32) -> Result<(), ApiError> {
        let is_pending = pod.status.phase == PodPhase::Pending && !pod.is_deleting();
        let mut is_missing = false;
        for (name, _) in claims_of(set, pod.name()) {
            let Some(claim) = self.claims.find(set.namespace(), &name) else {
                is_missing = true;
                continue;
            };
            let (wanted, present) = (owners(&claim, set, pod, ordinal), &claim.metadata.owner_references);
            if wanted.len() != present.len() || wanted.iter().any(|owner| !present.contains(owner)) {
                let wanted = Some(wanted).filter(|owners| !owners.is_empty());
                self.cx.patch(&claim, if_unchanged(&claim, json!({"metadata": {"ownerReferences": wanted}}))).await?;
            }
        }
        if is_missing && is_pending && ordinals(&set.spec).contains(&ordinal) {
            self.create_claims(set, pod.name()).await?;
        }
        Ok(())
    }

    /// Queues the sets from whose templates a claim that came, went or changed owners may stem.
    pub(super) fn observe_claims(&self, queue: &mut Queue<Key>) {
        for change in self.claims.drain().iter().filter(|it| it.alters(|claim| &claim.metadata.owner_references)) {
            let claim = change.latest();
            let Some((stem, _ordinal)) = claim.name().rsplit_once('-') else { continue };
            let names = stem.match_indices('-').map(|(at, _)| &stem[at + 1..]);
            let sets = names.filter_map(|name| self.sets.find(claim.namespace(), name));
            sets.for_each(|set| queue.add_when_calm(set.key()));
        }
    }
}
