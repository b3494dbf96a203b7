//! Drains a node that is being deleted, and then gives its machine back.
//!
//! Follows `Drain`, `groupPodsByPriority` and `DeleteExpiringPods` in
//! `controllers/node/termination/terminator/terminator.go`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use towtank_cloud::Cloud;
use towtank_objects::{Conditions, NODE_MONITOR_GRACE_PERIOD, Node, Pod, PodDisruptionBudget, StorageFeed};
use towtank_runtime::{
    ApiError, Clock, Context, Controller, Delete, Feed, Queue, Timestamp, View, Wake, elapsed, join_all, json::json,
    later,
};

use super::{
    caches::Dormant,
    edit_conditions,
    recorder::{EventKind, Recorder},
    set_disrupted_taint,
};
use crate::{api::*, happening::KarpenterHappening, pods, verdict::NodeVerdict};

const POLL: Duration = Duration::from_secs(1);
const SHORTEST_DRAIN: Duration = Duration::from_secs(5);
/// A pod that outlasts its grace period by this much no longer holds the drain.
const STUCK_AFTER: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(10);
const FAILED_DRAINING: EventKind = EventKind::warning("FailedDraining");
const AWAITING_DETACHMENT: &str = "AwaitingVolumeDetachment";
const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub struct Termination {
    cx: Context,
    cloud: Cloud,
    recorder: Recorder,
    claims: Feed<NodeClaim>,
    nodes: Feed<Node>,
    pods: Dormant<Pod>,
    budgets: Dormant<PodDisruptionBudget>,
    storage: StorageFeed,
    /// By node.
    drains: BTreeMap<String, Drain>,
}

struct Drain {
    started: Timestamp,
    /// By the pod's UID.
    refusals: BTreeMap<String, Refusal>,
}

/// An eviction that a PodDisruptionBudget has refused. It is tried again only once a budget has changed.
struct Refusal {
    first: Timestamp,
    retry: Option<Timestamp>,
}

impl Termination {
    pub fn new(cx: Context, cloud: Cloud) -> Self {
        let (claims, nodes, pods, budgets) =
            (cx.feed(), cx.feed().only_of(Node::is_deleting), Dormant::new(&cx), Dormant::new(&cx));
        let storage = StorageFeed::new(&cx);
        Self { recorder: Recorder::new(&cx), cx, cloud, claims, nodes, pods, budgets, storage, drains: BTreeMap::new() }
    }

    /// Gives the times at which the drain can go on although nothing changes, or nothing if it is done.
    async fn drain(
        &mut self,
        node: &Node,
        claim: Option<&NodeClaim>,
        drain: &mut Drain,
    ) -> Result<Option<Vec<Timestamp>>, ApiError> {
        let now = self.cx.now();
        let given_up = |pod: &Pod| pod.metadata.deletion_timestamp.map(|time| later(time, STUCK_AFTER));
        let mut waiting = self.pods.linked_to(node.name());
        waiting
            .retain(|pod| !pod.is_finished() && pods::is_drainable(pod) && given_up(pod).is_none_or(|time| now < time));
        let Some(first_wave) = waiting.iter().map(|pod| wave(pod)).min() else { return Ok(None) };
        let message = format!("Failed to drain node, {} pods are waiting to be evicted", waiting.len());
        self.recorder.publish(node, FAILED_DRAINING, &message);

        let mut times: Vec<Timestamp> = waiting.iter().filter_map(|pod| given_up(pod)).collect();
        let deadline = claim.and_then(|claim| claim.annotation(TERMINATION_TIME)?.parse().ok());
        if let Some(deadline) = deadline {
            times.extend(self.delete_overdue(&waiting, deadline).await?);
        }
        let (mut do_not_disrupt, mut evictable) = (Vec::new(), Vec::new());
        for pod in waiting.iter().filter(|pod| wave(pod) == first_wave && !pod.is_deleting()) {
            match (pods::protected_until(pod, now), drain.refusals.get(pod.uid())) {
                (Some(until), _) => {
                    times.extend(Some(until).filter(|until| *until < Timestamp::MAX));
                    do_not_disrupt.push(pod.key());
                }
                (None, Some(refusal)) if refusal.retry.is_none_or(|retry| now < retry) => {}
                (None, _) => evictable.push(pod.clone()),
            }
        }
        self.evict(&evictable, claim, drain).await?;
        let refused = waiting.iter().filter(|pod| drain.refusals.contains_key(pod.uid()) && !pod.is_deleting());
        let refused = refused.map(View::key).collect();
        let (waiting, has_deadline) = (waiting.len(), deadline.is_some());
        self.cx.set_verdict(node, NodeVerdict::Draining { waiting, do_not_disrupt, refused, has_deadline });
        Ok(Some(times))
    }

    async fn evict(&mut self, pods: &[Arc<Pod>], claim: Option<&NodeClaim>, drain: &mut Drain) -> Result<(), ApiError> {
        let disruption = claim.and_then(|claim| claim.status.conditions.of_type(DISRUPTION_REASON));
        let reason = disruption.map_or("Forceful Termination", |condition| &condition.reason);
        let mut requests = Vec::new();
        pods.iter().for_each(|pod| requests.push(self.cx.evict(pod)));
        for (pod, reply) in pods.iter().zip(join_all(requests).await) {
            match reply {
                Ok(()) => {
                    drain.refusals.remove(pod.uid());
                    self.recorder.publish(pod, EventKind::normal("Evicted"), &format!("Evicted pod: {reason}"));
                    if !pods::is_daemon(pod) {
                        self.cx.note(pod, KarpenterHappening::PodEvicted { node: pod.spec.node_name.to_string() });
                    }
                }
                Err(error) if error.code == 429 || error.message.contains("more than one PodDisruptionBudget") => {
                    let refusal = drain.refusals.entry(pod.uid().to_owned()).or_insert_with(|| {
                        self.cx.note(pod, KarpenterHappening::EvictionRefused);
                        Refusal { first: self.cx.now(), retry: None }
                    });
                    refusal.retry = None;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Deletes each pod in time for its grace period to end with the node's. Gives the times of those still to go.
    async fn delete_overdue(&mut self, pods: &[Arc<Pod>], deadline: Timestamp) -> Result<Vec<Timestamp>, ApiError> {
        let (now, mut times) = (self.cx.now(), Vec::new());
        let left = i64::try_from(elapsed(now, deadline).as_secs()).unwrap_or(i64::MAX).max(1);
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_grace_period_seconds.is_none_or(|grace| grace > left))
        {
            let own = pod.spec.termination_grace_period_seconds.unwrap_or(30);
            let due = deadline.checked_sub(Duration::from_secs(own.unsigned_abs())).unwrap_or(now);
            if pod.metadata.deletion_timestamp.is_some_and(|gone_by| gone_by <= deadline) {
                continue;
            } else if now < due {
                times.push(due);
                continue;
            }
            self.cx.delete(pod, Delete::WithGrace(left)).await?;
            let message = format!(
                "Deleting the pod to accommodate the terminationTime {deadline} of the node. The pod was granted {left} \
                 seconds of grace-period of its {own} terminationGracePeriodSeconds. This bypasses the PDB of the pod \
                 and the do-not-disrupt annotation."
            );
            self.recorder.publish(pod, EventKind::normal("Disrupted"), &message);
            if !pods::is_daemon(pod) {
                self.cx.note(pod, KarpenterHappening::PodDeleted);
            }
        }
        Ok(times)
    }

    /// Answers as [`Self::drain`] does. The volumes of pods that no drain moves are not waited for.
    async fn await_volume_detachment(&mut self, node: &Node) -> Result<Option<Vec<Timestamp>>, ApiError> {
        let mut attachments = self.storage.attachments(node.name());
        for pod in self.pods.linked_to(node.name()).iter().filter(|pod| !pods::is_drainable(pod) || pod.is_deleting()) {
            for claim in self.storage.claims_of(pod) {
                attachments.retain(|it| it.spec.source.persistent_volume_name != claim.spec.volume_name);
            }
        }
        let claim = self.claims.linked_to(&node.spec.provider_id).pop();
        let deadline: Option<Timestamp> = claim.as_ref().and_then(|it| it.annotation(TERMINATION_TIME)?.parse().ok());
        if attachments.is_empty() || deadline.is_some_and(|deadline| deadline <= self.cx.now()) {
            return Ok(None);
        }
        let names: Vec<String> = attachments.iter().map(|attachment| attachment.name().to_owned()).collect();
        let message = format!("Awaiting deletion of bound volumeattachments ({})", names.join(", "));
        self.recorder.publish(node, EventKind::normal(AWAITING_DETACHMENT), &message);
        self.cx.set_verdict(node, NodeVerdict::AwaitsDetachment(names));
        if let Some(claim) = &claim {
            edit_conditions(&self.cx, claim, |it| {
                it.unknown("VolumesDetached", AWAITING_DETACHMENT, AWAITING_DETACHMENT)
            })
            .await?;
        }
        Ok(Some(Vec::from_iter(deadline)))
    }

    /// Gives the times to look again, or nothing once the node is released.
    async fn terminate(&mut self, node: &Node, drain: &mut Drain) -> Result<Option<Vec<Timestamp>>, ApiError> {
        let claim = self.claims.linked_to(&node.spec.provider_id).pop();
        let now = self.cx.now();
        if let Some(claim) = claim.as_ref().filter(|claim| !claim.is_deleting()) {
            self.cx.delete(claim, Delete::Gracefully).await?;
            return Ok(Some(vec![now]));
        }
        // No kubelet is left to stop the pods of a machine that has gone.
        let silent_at = Some(later(drain.started, NODE_MONITOR_GRACE_PERIOD))
            .filter(|_| !self.cloud.has_instance(&node.spec.provider_id));
        if silent_at.is_none_or(|time| now < time && node.is_ready()) {
            set_disrupted_taint(&self.cx, node, true).await?;
            if node.label(EXCLUDED_LABEL).is_none() {
                self.cx.patch(node, json!({"metadata": {"labels": {EXCLUDED_LABEL: "karpenter"}}})).await?;
            }
            if let Some(claim) = &claim {
                edit_conditions(&self.cx, claim, |conditions| conditions.unknown(DRAINED, "Draining", "Draining"))
                    .await?;
            }
            let earliest_end = Some(later(drain.started, SHORTEST_DRAIN)).filter(|end| now < *end);
            let mut times = self.drain(node, claim.as_deref(), drain).await?.or(earliest_end.map(|end| vec![end]));
            if times.is_none() {
                times = self.await_volume_detachment(node).await?;
            }
            if let Some(mut times) = times {
                times.extend(silent_at);
                return Ok(Some(times));
            }
        }
        if let Some(node) = self.nodes.get(&node.key()) {
            self.cx.set_finalizer(&node, FINALIZER, false).await?;
        }
        self.cloud.terminate(&node.spec.provider_id);
        self.cx.note(node, KarpenterHappening::NodeRemoved);
        Ok(None)
    }
}

/// Ordinary pods go first, then those of DaemonSets, then the critical ones of each.
fn wave(pod: &Pod) -> (bool, bool) {
    (
        matches!(pod.spec.priority_class_name.as_str(), "system-cluster-critical" | "system-node-critical"),
        pods::is_daemon(pod),
    )
}

/// The first attempt after now of an eviction that has been tried again and again since `first`.
fn next_attempt(first: Timestamp, clock: &Clock) -> Timestamp {
    let (mut attempt, mut delay) = (first, FIRST_BACKOFF);
    while delay < LAST_BACKOFF {
        (attempt, delay) = (later(attempt, delay), delay * 2);
        if attempt > clock.now() {
            return attempt;
        }
    }
    clock.next_tick(attempt, LAST_BACKOFF, later(clock.now(), Duration::from_millis(1)))
}

impl Controller for Termination {
    type Key = String;

    fn observe(&mut self, queue: &mut Queue<String>) {
        let (clock, awake) = (self.cx.clock(), !self.claims.is_empty() || !self.drains.is_empty());
        for change in self.nodes.drain().iter().filter(|change| change.latest().is_deleting()) {
            if change.alters(|node| (node.is_deleting(), node.is_ready())) {
                queue.add(change.latest().name().to_owned());
            }
        }
        let claims = self.claims.drain().into_iter().filter(|it| it.alters(|claim| claim.annotation(TERMINATION_TIME)));
        let claims = claims.map(|change| change.latest().status.node_name.clone());
        let pods = self.pods.drain(&self.cx, awake).into_iter().map(|change| change.latest().spec.node_name.clone());
        let attachments = self.storage.drain(&self.cx).into_iter().flat_map(|changes| changes.attachments);
        for node in claims.chain(pods).chain(attachments.map(|attachment| attachment.node_name)) {
            if let Some(drain) = self.drains.get(&node) {
                queue.add_at(node, clock.next_tick(drain.started, POLL, later(clock.now(), Duration::from_millis(1))));
            }
        }
        if !self.budgets.drain(&self.cx, awake).is_empty() {
            for (node, drain) in &mut self.drains {
                for refusal in drain.refusals.values_mut() {
                    queue
                        .add_at(node.clone(), *refusal.retry.get_or_insert_with(|| next_attempt(refusal.first, clock)));
                }
            }
        }
    }

    async fn reconcile(&mut self, name: &String) -> Result<Wake, ApiError> {
        self.storage.synced().await;
        let drain = self.drains.remove(name);
        let Some(node) = self.nodes.find("", name).filter(|node| node.is_deleting() && node.has_finalizer(FINALIZER))
        else {
            return Ok(Wake::OnChange);
        };
        let mut drain = drain.unwrap_or_else(|| Drain { started: self.cx.now(), refusals: BTreeMap::new() });
        let outcome = self.terminate(&node, &mut drain).await;
        if matches!(outcome, Ok(None)) {
            return Ok(Wake::OnChange);
        }
        let now = self.cx.now();
        drain.refusals.retain(|_, refusal| refusal.retry.is_none_or(|retry| now < retry));
        let retries: Vec<Timestamp> = drain.refusals.values().filter_map(|refusal| refusal.retry).collect();
        self.drains.insert(name.clone(), drain);
        Ok(Wake::earliest(outcome?.into_iter().flatten().chain(retries)))
    }
}
