//! Makes a claim for each of a pod's generic ephemeral volumes.
//!
//! Upstream: `handleVolume` in `pkg/controller/volume/ephemeral/controller.go`.

use towtank_fit::{ClaimProblem, UnusableClaim};
use towtank_objects::*;
use towtank_runtime::{json::json, *};

use crate::waiting::Waiting;

pub struct EphemeralVolumes {
    cx: Context,
    pods: Feed<Pod>,
    claims: Feed<PersistentVolumeClaim>,
    /// The pod that each claim is meant for.
    meant_for: Lookup<Key, Key>,
}

impl EphemeralVolumes {
    pub fn new(cx: Context) -> Self {
        let has_any = |pod: &Pod| pod.spec.volumes.iter().any(|volume| volume.ephemeral.is_some());
        let pods = cx.feed().only(move |change: &Change<Pod>| has_any(change.latest()) && change.alters(|_| ()));
        let claims = cx.feed().only(|change| change.new.is_none());
        Self { pods, claims, meant_for: Lookup::default(), cx: cx.with_event_source("ephemeral_volume") }
    }

    async fn create(&self, pod: &Pod, name: &str, source: &EphemeralSource) -> Result<(), ApiError> {
        let template = &source.volume_claim_template;
        let metadata = json!({
            "name": name, "namespace": pod.namespace(), "ownerReferences": [pod.as_controller()],
            "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
        });
        let claim = json!({"metadata": metadata, "spec": template["spec"]});
        self.cx.create(&PersistentVolumeClaim::RESOURCE, claim).await.map(drop)
    }
}

impl Controller for EphemeralVolumes {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        for change in self.pods.drain() {
            let pod = change.latest();
            for (name, _) in pod.volume_claims().filter(|(_, volume)| volume.ephemeral.is_some()) {
                match change.new {
                    Some(_) => self.meant_for.insert(Key::new(pod.namespace(), &name), pod.key()),
                    None => self.meant_for.remove(&Key::new(pod.namespace(), &name)),
                };
            }
            queue.add(pod.key());
        }
        for change in self.claims.drain() {
            self.meant_for.get(&change.latest().key()).into_iter().for_each(|pod| queue.add(pod.clone()));
        }
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(pod) = self.pods.get(key).filter(|pod| !pod.is_deleting()) else { return Ok(Wake::OnChange) };
        for (name, volume) in pod.volume_claims() {
            let Some(source) = &volume.ephemeral else { continue };
            let complain = |why: String| {
                let message = format!("ephemeral volume {}: {why}", volume.name);
                self.cx.event(&pod, EventType::Warning, "FailedBinding", message);
            };
            match self.claims.find(pod.namespace(), &name) {
                Some(claim) if claim.is_for(&pod) => {}
                Some(claim) => {
                    complain(
                        UnusableClaim { claim: claim.key(), problem: ClaimProblem::NotOwned(pod.key()) }.to_string(),
                    );
                    break;
                }
                None => self.create(&pod, &name, source).await.inspect_err(|error| {
                    complain(format!("create PVC {name}: {error}"));
                    self.cx.set_verdict(&pod, Waiting::ClaimRefused { name: name.to_string(), error: error.clone() });
                })?,
            }
        }
        self.cx.clear_verdict(&pod);
        Ok(Wake::OnChange)
    }
}
