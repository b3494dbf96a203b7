//! Makes pods' ResourceClaims from templates, and takes devices back from pods that are done.
//!
//! Upstream: `syncPod`, `handleClaim` and `syncClaim` in `pkg/controller/resourceclaim/controller.go`.

use std::{collections::BTreeSet, fmt, sync::Arc};

use towtank_objects::*;
use towtank_runtime::{
    journal::{Happening, Reason},
    json::{Value, json},
    *,
};

/// Names the entry of `spec.resourceClaims` that a claim was made for.
const POD_CLAIM_NAME: &str = "resource.kubernetes.io/pod-claim-name";
/// Of a generated name, before its random part.
const LONGEST_BASE: usize = 57;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Pod(Key),
    Claim(Key),
}

pub struct ResourceClaims {
    cx: Context,
    pods: Feed<Pod>,
    claims: Feed<ResourceClaim>,
    /// Not watched until a pod names one.
    templates: Option<Cache<ResourceClaimTemplate>>,
    /// Each claim with each pod that names it.
    users: BTreeSet<(Key, Key)>,
}

/// The verdict on a pod, with the message of upstream's Event.
#[derive(Debug)]
struct CreationFailed(String);

impl Reason for CreationFailed {
    fn lines(&self) -> Vec<String> {
        vec![format!("its ResourceClaim cannot be made: {}", self.0)]
    }
}

#[derive(Debug)]
struct Deallocated;

impl Happening for Deallocated {}

impl fmt::Display for Deallocated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("gave its devices back")
    }
}

/// Whether it will never run, or never again.
fn is_done(pod: &Pod) -> bool {
    pod.is_finished() || (pod.is_deleting() && !pod.is_bound())
}

fn claim_keys(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.resource_claim_names().map(|name| Key::new(pod.namespace(), name))
}

fn generate_name(pod: &str, entry: &str) -> String {
    let length = pod.len() + entry.len() + 2;
    if length <= LONGEST_BASE {
        return format!("{pod}-{entry}-");
    }
    [pod, entry].map(|part| &part[..part.floor_char_boundary(part.len() * LONGEST_BASE / length)]).join("-")
}

impl ResourceClaims {
    pub fn new(cx: Context) -> Self {
        let pods = cx.feed::<Pod>().only(|change| !change.latest().spec.resource_claims.is_empty());
        Self {
            pods,
            claims: cx.feed(),
            templates: None,
            users: BTreeSet::new(),
            cx: cx.with_event_source("resource_claim"),
        }
    }

    async fn sync_pod(&mut self, pod: &Pod) -> Result<(), ApiError> {
        let mut statuses = Vec::new();
        for entry in &pod.spec.resource_claims {
            match self.handle_claim(pod, entry).await {
                Ok(made) => statuses.extend(made.map(|name| json!({"name": entry.name, "resourceClaimName": name}))),
                Err(cause) => {
                    let message = format!("PodResourceClaim {}: {cause}", entry.name);
                    self.cx.event(pod, EventType::Warning, "FailedResourceClaimCreation", message);
                    self.cx.set_verdict(pod, CreationFailed(cause.clone()));
                    return Err(ApiError::local(cause));
                }
            }
        }
        self.cx.clear_verdict(pod);
        if !statuses.is_empty() {
            let patch = json!({"metadata": {"uid": pod.uid()}, "status": {"resourceClaimStatuses": statuses}});
            self.cx.patch_status(pod, Patch::Strategic(patch)).await?;
        }
        // A pod that names its node passes no scheduler.
        for claim in claim_keys(pod).filter(|_| pod.is_bound()).filter_map(|key| self.claims.get(&key)) {
            let status = &claim.status;
            let has_room = status.reserved_for.len() < MAX_CLAIM_CONSUMERS && !claim.is_deleting();
            if status.allocation.is_some() && has_room && !claim.is_reserved_for(pod) {
                let consumers = [&status.reserved_for[..], &[ClaimConsumer::of(pod)]].concat();
                self.cx
                    .patch_status(&claim, if_unchanged(&claim, json!({"status": {"reservedFor": consumers}})))
                    .await?;
            }
        }
        Ok(())
    }

    /// Gives the name of a claim that the pod's status has yet to show.
    async fn handle_claim(&mut self, pod: &Pod, entry: &PodResourceClaim) -> Result<Option<String>, String> {
        let (Some(name), named) = (&entry.resource_claim_template_name, pod.claim_name(entry)) else { return Ok(None) };
        let owned = self.claims.owned_by(pod.uid());
        if named == ClaimName::Unneeded || owned.iter().any(|claim| Some(claim.name()) == named.name()) {
            return Ok(None);
        }
        if let Some(claim) = owned.iter().find(|claim| claim.annotation(POD_CLAIM_NAME) == Some(&entry.name)) {
            return Ok(Some(claim.name().to_owned()));
        }
        let templates = self.templates.get_or_insert_with(|| self.cx.cache());
        templates.synced().await;
        let template = templates.find(pod.namespace(), name).ok_or_else(|| {
            format!("resource claim template {name:?}: resourceclaimtemplate.resource.k8s.io {name:?} not found")
        })?;
        let wanted = &template.spec.json;
        let mut metadata = json!({
            "namespace": pod.namespace(), "generateName": generate_name(pod.name(), &entry.name),
            "labels": wanted["metadata"]["labels"], "annotations": wanted["metadata"]["annotations"],
            "ownerReferences": [pod.as_controller()],
        });
        metadata["annotations"][POD_CLAIM_NAME] = entry.name.as_str().into();
        let made =
            self.cx.create(&ResourceClaim::RESOURCE, json!({"metadata": metadata, "spec": wanted["spec"]})).await;
        made.map(|made| Some(made.name().to_owned())).map_err(|error| format!("create ResourceClaim : {error}"))
    }

    /// Asks the server about a pod that the cache lacks, since the cache of claims may be ahead.
    async fn still_uses(&self, namespace: &str, consumer: &ClaimConsumer) -> Result<bool, ApiError> {
        if !consumer.is_pod() {
            return Ok(true);
        }
        if let Some(pod) = self.pods.find(namespace, &consumer.name).filter(|pod| pod.uid() == consumer.uid) {
            return Ok(!is_done(&pod));
        }
        match self.cx.get(&Pod::RESOURCE.named(namespace, &consumer.name).path()).await {
            Ok(pod) => Ok(pod["metadata"]["uid"] == consumer.uid.as_str()),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn sync_claim(&self, mut claim: Arc<ResourceClaim>) -> Result<(), ApiError> {
        let mut valid = Vec::new();
        for consumer in &claim.status.reserved_for {
            valid.extend(self.still_uses(claim.namespace(), consumer).await?.then(|| consumer.clone()));
        }
        let has_lost_users = valid.len() < claim.status.reserved_for.len();
        // Without the finalizer, somebody else has allocated it.
        let is_over =
            valid.is_empty() && claim.has_finalizer(CLAIM_FINALIZER) && (has_lost_users || claim.is_deleting());
        let deallocates = is_over && claim.status.allocation.is_some();
        if has_lost_users || deallocates {
            let mut status = json!({"reservedFor": (!valid.is_empty()).then_some(&valid)});
            if deallocates {
                status["allocation"] = Value::Null;
            }
            let written = self.cx.patch_status(&claim, if_unchanged(&claim, json!({"status": status}))).await?;
            claim = written.parse()?;
        }
        // One that was made for a pod goes with it, which needs no line of its own.
        if deallocates && claim.annotation(POD_CLAIM_NAME).is_none() {
            self.cx.note(&claim, Deallocated);
        }
        if is_over {
            self.cx.set_finalizer(&claim, CLAIM_FINALIZER, false).await?;
        }
        let owner = claim.controller().filter(|owner| owner.api_version == "v1" && owner.kind == "Pod");
        let is_spent = owner.is_some_and(|owner| {
            self.pods.find(claim.namespace(), &owner.name).is_some_and(|pod| pod.uid() != owner.uid || is_done(&pod))
        });
        if valid.is_empty() && is_spent && !claim.is_deleting() {
            self.cx.delete(&claim, Delete::Gracefully).await?;
        }
        Ok(())
    }
}

impl Controller for ResourceClaims {
    type Key = Task;

    fn observe(&mut self, queue: &mut Queue<Task>) {
        for change in self.pods.drain() {
            let pod = change.latest();
            change
                .old
                .iter()
                .flat_map(|old| claim_keys(old))
                .for_each(|claim| _ = self.users.remove(&(claim, pod.key())));
            if change.new.is_none() || is_done(pod) {
                self.cx.clear_verdict(pod);
                claim_keys(pod).for_each(|claim| queue.add(Task::Claim(claim)));
            } else {
                self.users.extend(claim_keys(pod).map(|claim| (claim, pod.key())));
                queue.add(Task::Pod(pod.key()));
            }
        }
        for change in self.claims.drain() {
            let key = change.latest().key();
            if change.alters(|claim| claim.status.allocation.is_some()) {
                let users = self.users.range((key.clone(), Key::default())..).take_while(|(claim, _)| *claim == key);
                users.for_each(|(_, pod)| queue.add(Task::Pod(pod.clone())));
            }
            queue.add(Task::Claim(key));
        }
    }

    async fn reconcile(&mut self, task: &Task) -> Result<Wake, ApiError> {
        match task {
            Task::Pod(key) if let Some(pod) = self.pods.get(key).filter(|pod| pod.is_active()) => {
                self.sync_pod(&pod).await?
            }
            Task::Claim(key) if let Some(claim) = self.claims.get(key) => self.sync_claim(claim).await?,
            _ => {}
        }
        Ok(Wake::OnChange)
    }
}
