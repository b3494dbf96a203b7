//! Follows each NodeClaim from launch to deletion, and keeps its conditions true.
//!
//! Follows `Reconcile` in `launch.go`, `registration.go`, `initialization.go` and `liveness.go` of
//! `controllers/nodeclaim/lifecycle/`, and `isDrifted` in `controllers/nodeclaim/disruption/drift.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use towtank_cloud::{CapacityType, Notice, What};
use towtank_objects::{Conditions, INSTANCE_TYPE_LABEL, Node, Pod, ZONE_LABEL};
use towtank_runtime::{
    Addressed, ApiError, Change, Context, Controller, Delete, EventType, Feed, Inbox, OwnerReference, Queue, Timestamp,
    Topic, View, Wake, if_unchanged, json::json, later,
};

use super::{
    caches::Dormant,
    conditions_of,
    launch::{self, Attempt},
    pools::Registration,
};
use crate::{
    api::*,
    happening::{Deletion, KarpenterHappening},
    market::RESERVATION_ID_LABEL,
    node_class::{NodeClass, NodeClasses},
    pods,
    provider::Provider,
    requirements::Requirements,
    verdict::NotInitialized,
};

const LAUNCH_RETRY: Duration = Duration::from_secs(1);
pub const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);
pub const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(900);
/// A pod event this soon after the last one is not recorded.
const POD_EVENT_GAP: Duration = Duration::from_secs(10);

pub struct Lifecycle {
    cx: Context,
    provider: Provider,
    registrations: Topic<Registration>,
    rng: fastrand::Rng,
    claims: Feed<NodeClaim>,
    pools: Feed<NodePool>,
    classes: NodeClasses,
    nodes: Dormant<Node>,
    pods: Dormant<Pod>,
    notices: Inbox<Notice>,
    /// The NodeClaims on whose nodes a pod has just come or gone.
    stirred: BTreeSet<String>,
    /// The NodeClaims whose spot machines have been given notice.
    warned: BTreeSet<String>,
    /// When a NodeClaim whose launch was refused tries again.
    retries: BTreeMap<String, Timestamp>,
}

/// What one step of the lifecycle leads to.
enum Next {
    Continue,
    WaitUntil(Timestamp),
    Delete(Deletion),
}

impl Lifecycle {
    pub fn new(cx: Context, provider: Provider, registrations: Topic<Registration>) -> Self {
        Self {
            rng: cx.rng(),
            claims: cx.feed(),
            pools: cx.feed(),
            classes: NodeClasses::new(&cx),
            nodes: Dormant::new(&cx),
            pods: Dormant::new(&cx),
            notices: provider.cloud.subscribe(&cx),
            stirred: BTreeSet::new(),
            warned: BTreeSet::new(),
            retries: BTreeMap::new(),
            registrations,
            provider,
            cx,
        }
    }

    async fn launch(&mut self, claim: &mut Arc<NodeClaim>, status: &mut NodeClaimStatus) -> Result<Next, ApiError> {
        let (clock, now) = (self.cx.clock(), self.cx.now());
        let class = self.classes.find(&claim.spec.node_class_ref);
        if claim.spec.node_class_ref.profile().is_some() && class.is_none() {
            return Ok(Next::Delete(Deletion::NodeClassNotFound));
        }
        if let Some(retry) = self.retries.remove(claim.name()).filter(|retry| now < *retry) {
            self.retries.insert(claim.name().to_owned(), retry);
            return Ok(Next::WaitUntil(retry));
        }
        let mut conditions = conditions_of(claim, status, clock.stamp());
        let pool = self.pools.find("", claim.pool());
        match launch::attempt(&self.cx, &self.provider, claim, class.as_deref(), pool.as_deref(), &mut self.rng) {
            Attempt::Started { provider_id, launch } => {
                conditions.holds(LAUNCHED);
                status.provider_id = provider_id;
                (status.capacity, status.allocatable) =
                    (launch.instance_type.capacity, launch.instance_type.allocatable);
                status.image_id = class.as_ref().and_then(|class| class.image()).unwrap_or_default();
                let class_hash = class.map(|class| class.hash());
                let key = self.provider.profile(&claim.spec.node_class_ref).node_class_hash_annotation;
                let patch = json!({"metadata": {"labels": launch.labels, "annotations": {key: class_hash}}});
                *claim = self.cx.patch(claim, patch).await?.parse()?;
                Ok(Next::Continue)
            }
            Attempt::Refused { reason, message } if later(claim.created(), LAUNCH_TIMEOUT) <= now => {
                self.registrations.publish(Registration::failed(claim, reason, &message));
                Ok(Next::Delete(Deletion::LaunchTimeout))
            }
            Attempt::Refused { reason, message } => {
                conditions.unknown(LAUNCHED, reason, &message);
                self.retries.insert(claim.name().to_owned(), clock.after(LAUNCH_RETRY));
                Ok(Next::WaitUntil(clock.after(LAUNCH_RETRY)))
            }
            Attempt::NothingLeft => {
                let cause = Deletion::InsufficientCapacity;
                let message = format!("NodeClaim {} event: {cause}", claim.name());
                self.cx.event(claim, EventType::Warning, "InsufficientCapacityError", message);
                Ok(Next::Delete(cause))
            }
        }
    }

    async fn register(&self, claim: &NodeClaim, status: &mut NodeClaimStatus) -> Result<Next, ApiError> {
        let node = self.nodes.linked_to(&status.provider_id).pop();
        let mut conditions = conditions_of(claim, status, self.cx.clock().stamp());
        let Some(node) = node else {
            conditions.unknown(REGISTERED, "NodeNotFound", "Node not registered with cluster");
            let deadline = later(claim.created(), REGISTRATION_TIMEOUT);
            if self.cx.now() < deadline {
                return Ok(Next::WaitUntil(deadline));
            }
            self.registrations.publish(Registration::failed(claim, "RegistrationFailed", "Failed to register node"));
            return Ok(Next::Delete(Deletion::RegistrationTimeout));
        };
        let taints: Vec<_> = node.spec.taints.iter().filter(|taint| taint.key != UNREGISTERED_TAINT).collect();
        let finalizers: BTreeSet<&str> =
            node.metadata.finalizers.iter().map(String::as_str).chain([FINALIZER]).collect();
        let metadata = json!({
            "labels": {REGISTERED_LABEL: "true"},
            "finalizers": finalizers,
            "ownerReferences": [OwnerReference { controller: false, ..claim.as_controller() }],
        });
        self.cx.patch(&node, if_unchanged(&node, json!({"metadata": metadata, "spec": {"taints": taints}}))).await?;
        conditions.holds(REGISTERED);
        status.node_name = node.name().to_owned();
        self.registrations.publish(Registration::succeeded(claim));
        Ok(Next::Continue)
    }

    async fn initialize(&self, claim: &NodeClaim, status: &mut NodeClaimStatus) -> Result<(), ApiError> {
        let node = self.nodes.find("", &status.node_name);
        let mut conditions = conditions_of(claim, status, self.cx.clock().stamp());
        match node.as_ref().map(|node| (node, awaited(claim, node))) {
            None => conditions.unknown(INITIALIZED, "NodeNotFound", "Node not registered with cluster"),
            Some((_, Some(awaited))) => {
                conditions.unknown(INITIALIZED, awaited.reason(), &awaited.to_string());
                self.cx.set_verdict(claim, awaited);
            }
            Some((node, None)) => {
                self.cx.patch(node, json!({"metadata": {"labels": {INITIALIZED_LABEL: "true"}}})).await?;
                conditions.holds(INITIALIZED);
                self.cx.clear_verdict(claim);
            }
        }
        Ok(())
    }

    /// Launches, registers and initializes, as far as it can get.
    async fn bring_up(&mut self, claim: &mut Arc<NodeClaim>, status: &mut NodeClaimStatus) -> Result<Next, ApiError> {
        if !claim.is_launched() {
            match self.launch(claim, status).await? {
                Next::Continue => {}
                next => return Ok(next),
            }
        } else if !self.provider.cloud.has_instance(&status.provider_id) {
            return Ok(Next::Delete(Deletion::InstanceGone));
        } else if self.warned.contains(claim.name()) {
            self.report_interruption(claim);
            return Ok(Next::Delete(Deletion::Interrupted));
        }
        if !claim.is(REGISTERED) {
            match self.register(claim, status).await? {
                Next::Continue => {}
                next => return Ok(next),
            }
        }
        if !claim.is(INITIALIZED) {
            self.initialize(claim, status).await?;
        }
        Ok(Next::Continue)
    }

    /// Follows `handleNodeClaim` in `pkg/controllers/interruption/` of AWS's provider.
    fn report_interruption(&self, claim: &NodeClaim) {
        let profile = self.provider.profile(&claim.spec.node_class_ref);
        if !profile.hears_interruptions {
            return;
        }
        if let Some((size, zone)) = claim.label(INSTANCE_TYPE_LABEL).zip(claim.label(ZONE_LABEL)) {
            let until = self.cx.clock().after(profile.out_of_stock.unavailable_for);
            self.provider.mark_unavailable(size, zone, CapacityType::Spot, until);
        }
        let (warned, ended) = ("Spot interruption warning was triggered", "Interruption triggered termination for the");
        self.cx.event(claim, EventType::Warning, "SpotInterrupted", warned);
        self.cx.event(claim, EventType::Warning, "TerminatingOnInterruption", format!("{ended} NodeClaim"));
        if let Some(node) = self.nodes.find("", &claim.status.node_name) {
            self.cx.event(&node, EventType::Warning, "SpotInterrupted", warned);
            self.cx.event(&node, EventType::Warning, "TerminatingOnInterruption", format!("{ended} Node"));
        }
    }

    /// Sets `Drifted` and `Consolidatable`. Gives the time at which the second turns true.
    fn assess(&self, claim: &NodeClaim, status: &mut NodeClaimStatus) -> Option<Timestamp> {
        let (clock, now) = (self.cx.clock(), self.cx.now());
        if self.stirred.contains(claim.name()) {
            status.last_pod_event_time = Some(clock.stamp());
        }
        let pool = self.pools.find("", claim.pool()).filter(|_| !status.provider_id.is_empty())?;
        let initialized = status.conditions.of_type(INITIALIZED).filter(|it| it.is_true());
        let calm_since = initialized.and_then(|it| status.last_pod_event_time.or(it.last_transition_time));
        let due = calm_since.zip(pool.spec.disruption.consolidate_after.get()).map(|(since, wait)| later(since, wait));
        let mut conditions = conditions_of(claim, status, clock.stamp());
        match due {
            Some(due) if due <= now => conditions.holds(CONSOLIDATABLE),
            _ => conditions.conditions.unset(CONSOLIDATABLE),
        }
        match drift(claim, &pool, self.classes.find(&claim.spec.node_class_ref).as_deref(), &self.provider) {
            Some(reason) => conditions.holds_because(DRIFTED, reason),
            None => conditions.conditions.unset(DRIFTED),
        }
        due.filter(|due| now < *due)
    }

    async fn finalize(&self, claim: &NodeClaim) -> Result<(), ApiError> {
        let grace = claim.spec.termination_grace_period.as_ref().and_then(Span::get);
        if let (Some(grace), Some(deleted), None) =
            (grace, claim.metadata.deletion_timestamp, claim.annotation(TERMINATION_TIME))
        {
            let deadline = later(deleted, grace);
            self.cx.patch(claim, json!({"metadata": {"annotations": {TERMINATION_TIME: deadline}}})).await?;
            let message = format!("All pods will be deleted by {deadline}");
            self.cx.event(claim, EventType::Warning, "TerminationGracePeriodExpiring", message);
            return Ok(());
        }
        match self.nodes.linked_to(&claim.status.provider_id).pop().filter(|_| claim.is(REGISTERED)) {
            Some(node) if node.is_deleting() => Ok(()),
            Some(node) => self.cx.delete(&node, Delete::Gracefully).await,
            None => {
                self.provider.cloud.terminate(&claim.status.provider_id);
                self.cx.set_finalizer(claim, FINALIZER, false).await
            }
        }
    }

    fn claim_of(&self, provider_id: &str) -> Option<String> {
        self.claims.linked_to(provider_id).pop().map(|claim| claim.name().to_owned())
    }
}

fn awaited(claim: &NodeClaim, node: &Node) -> Option<NotInitialized> {
    let taints = &node.spec.taints;
    let startup = claim.spec.startup_taints.iter().find_map(|wanted| taints.iter().find(|it| same_taint(it, wanted)));
    let lacks = |name: &String| node.status.allocatable.get(name).is_none_or(|amount| amount.is_zero());
    let missing = claim.spec.resources.requests.iter().find(|(name, amount)| !amount.is_zero() && lacks(name));
    if !node.is_ready() {
        Some(NotInitialized::NodeNotReady)
    } else if let Some(taint) = startup {
        Some(NotInitialized::StartupTaintsExist(spell_taint(taint)))
    } else if let Some(taint) = taints.iter().find(|taint| is_ephemeral(taint)) {
        Some(NotInitialized::KnownEphemeralTaintsExist(spell_taint(taint)))
    } else {
        missing.map(|(name, _)| NotInitialized::ResourceNotRegistered(name.clone()))
    }
}

fn drift(
    claim: &NodeClaim,
    pool: &NodePool,
    class: Option<&dyn NodeClass>,
    provider: &Provider,
) -> Option<&'static str> {
    if claim.annotation(POOL_HASH).is_some_and(|hash| hash != pool.hash()) {
        Some("NodePoolDrifted")
    } else if !Requirements::from_terms(&pool.spec.template.spec.requirements).are_met_by(&claim.metadata.labels) {
        Some("RequirementsDrifted")
    } else {
        let (class, at_launch) =
            (class?, claim.annotation(claim.spec.node_class_ref.profile()?.node_class_hash_annotation)?);
        let is_selected = |id: &str| provider.reservations(class).iter().any(|it| it.id == id);
        let has_other_image = |image: String| !claim.status.image_id.is_empty() && image != claim.status.image_id;
        match () {
            () if at_launch != class.hash() => Some("NodeClassDrift"),
            () if class.image().is_some_and(has_other_image) => Some("AMIDrift"),
            () => claim.label(RESERVATION_ID_LABEL).filter(|id| !is_selected(id)).map(|_| "CapacityReservationDrift"),
        }
    }
}

/// Whether a pod has bound, finished or begun to terminate.
fn is_pod_event(change: &Change<Pod>) -> bool {
    let stage = |pod: &Pod| (pod.is_bound(), pod.is_finished(), pod.is_deleting());
    let pod = change.latest();
    let went_long_ago = change.new.is_none() && pod.is_deleting();
    pod.is_bound() && change.alters(stage) && !went_long_ago && !pods::is_daemon(pod)
}

impl Controller for Lifecycle {
    type Key = String;

    fn observe(&mut self, queue: &mut Queue<String>) {
        let awake = !self.claims.is_empty();
        self.claims.drain().iter().for_each(|change| queue.add(change.latest().name().to_owned()));
        let pools = self.pools.drain().iter().any(|change| change.alters(|pool| pool.metadata.generation));
        if self.classes.drain().iter().any(|change| change.alters_spec) || pools {
            self.claims.list().iter().for_each(|claim| queue.add(claim.name().to_owned()));
        }
        for change in self.nodes.drain(&self.cx, awake) {
            self.claim_of(&change.latest().spec.provider_id).into_iter().for_each(|claim| queue.add(claim));
        }
        for notice in self.notices.drain().iter().filter(|notice| matches!(notice.what, What::Warned | What::Evicted)) {
            let Some(claim) = self.claim_of(&notice.provider_id) else { continue };
            self.warned.insert(claim.clone());
            queue.add(claim);
        }
        for change in self.pods.drain(&self.cx, awake).iter().filter(|change| is_pod_event(change)) {
            let node = self.nodes.find("", &change.latest().spec.node_name);
            let Some(claim) = node.and_then(|node| self.claims.linked_to(&node.spec.provider_id).pop()) else {
                continue;
            };
            let (clock, last) = (self.cx.clock(), claim.status.last_pod_event_time);
            if last.is_none_or(|last| later(last, POD_EVENT_GAP) <= clock.now()) {
                self.stirred.insert(claim.name().to_owned());
                queue.add(claim.name().to_owned());
            }
        }
    }

    async fn reconcile(&mut self, name: &String) -> Result<Wake, ApiError> {
        let mut claim = match self.claims.find("", name) {
            Some(claim) if !claim.is_deleting() => claim,
            leaving => {
                self.stirred.remove(name);
                self.retries.remove(name);
                self.warned.remove(name);
                if let Some(claim) = leaving.filter(|claim| claim.has_finalizer(FINALIZER)) {
                    self.finalize(&claim).await?;
                }
                return Ok(Wake::OnChange);
            }
        };
        if !claim.has_finalizer(FINALIZER) {
            return self.cx.set_finalizer(&claim, FINALIZER, true).await.map(|()| Wake::OnChange);
        }
        let lifetime = claim.spec.expire_after.clone();
        let expiry = lifetime.as_ref().and_then(Span::get).map(|it| later(claim.created(), it));
        let mut status = claim.status.clone();
        let next = match lifetime.filter(|_| expiry.is_some_and(|expiry| expiry <= self.cx.now())) {
            Some(Span(after)) => Next::Delete(Deletion::Expired { after }),
            None => self.bring_up(&mut claim, &mut status).await?,
        };
        let waits_until = match next {
            Next::Continue => None,
            Next::WaitUntil(time) => Some(time),
            Next::Delete(cause) => {
                self.cx.note(&claim, KarpenterHappening::NodeClaimDeleted(cause));
                return self.cx.delete(&claim, Delete::Gracefully).await.map(|()| Wake::OnChange);
            }
        };
        let consolidatable_at = self.assess(&claim, &mut status);
        conditions_of(&claim, &mut status, self.cx.clock().stamp()).derive_ready(&[LAUNCHED, REGISTERED, INITIALIZED]);
        self.cx.update_status(&claim, &claim.status, &status).await?;
        self.stirred.remove(name);
        Ok(Wake::earliest([expiry, waits_until, consolidatable_at].into_iter().flatten()))
    }
}
