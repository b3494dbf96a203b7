//! Keeps a ReplicaSet's or a ReplicationController's number of pods.
//!
//! Upstream: `manageReplicas` in `pkg/controller/replicaset/replica_set.go`, and `ActivePodsWithRanks.Less` in
//! `pkg/controller/controller_utils.go`. Pods are ranked once for each change, so scaling down can empty the fullest
//! node.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use towtank_objects::*;
use towtank_runtime::*;

use crate::{
    dependants::{Dependants, Owner, queue_owners},
    happened::Happened,
    pods::{self, Availability},
};

/// The most pods created in one pass, unless the set is large already.
const BURST: usize = 500;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

pub trait Replicated: Owner {
    const EVENT_SOURCE: &'static str;

    fn parts(&self) -> (&PodSetSpec, &ReplicaSetStatus);
}

impl Replicated for ReplicaSet {
    const EVENT_SOURCE: &'static str = "replicaset-controller";

    fn parts(&self) -> (&PodSetSpec, &ReplicaSetStatus) {
        (&self.spec, &self.status)
    }
}

impl Replicated for ReplicationController {
    const EVENT_SOURCE: &'static str = "replication-controller";

    fn parts(&self) -> (&PodSetSpec, &ReplicaSetStatus) {
        (&self.spec, &self.status)
    }
}

pub struct Replicas<S> {
    cx: Context,
    sets: Feed<S>,
    pods: Dependants<Pod>,
}

impl<S: Replicated> Replicas<S> {
    pub fn new(cx: Context) -> Self {
        Self { sets: cx.feed(), pods: Dependants::of::<S>(&cx), cx: cx.with_event_source(S::EVENT_SOURCE) }
    }

    /// The error comes with the reason for the `ReplicaFailure` condition.
    async fn resize(&self, set: &S, active: &[Arc<Pod>]) -> Result<(), (Failed, ApiError)> {
        let (spec, _) = set.parts();
        let wanted = usize::try_from(spec.replicas).unwrap_or_default();
        if wanted > active.len() {
            let pod = pods::from_template(set, &spec.template);
            let missing = (wanted - active.len()).min(BURST.max(active.len() / 4));
            pods::create(&self.cx, set, std::iter::repeat_n(pod, missing))
                .await
                .1
                .map_err(|error| (Failed::Create, error))?;
        } else if wanted < active.len() {
            let ranked = removal_order(active, &self.related_pods(set), self.cx.now());
            pods::delete(&self.cx, set, &ranked[..active.len() - wanted])
                .await
                .map_err(|error| (Failed::Delete, error))?;
        }
        self.cx.clear_verdict(set);
        Ok(())
    }

    /// The pods of all ReplicaSets with the same controller; none for a set without one.
    fn related_pods(&self, set: &S) -> Vec<Arc<Pod>> {
        let siblings = set.controller().map(|owner| self.sets.owned_by(&owner.uid)).unwrap_or_default();
        siblings.iter().flat_map(|sibling| self.pods.controlled_by(sibling)).collect()
    }
}

/// The kind of request that a `ReplicaFailure` is about.
enum Failed {
    Create,
    Delete,
}

impl Failed {
    fn reason(&self) -> &'static str {
        match self {
            Self::Create => "FailedCreate",
            Self::Delete => "FailedDelete",
        }
    }

    fn happened(&self, refusal: String) -> Happened {
        match self {
            Self::Create => Happened::FailedCreate { refusal },
            Self::Delete => Happened::FailedDelete { refusal },
        }
    }
}

impl<S: Replicated> Controller for Replicas<S> {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        queue_owners(&self.sets, queue);
        self.pods.observe(&self.sets, |key| queue.add_when_calm(key));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(set) = self.sets.get(key) else { return Ok(Wake::OnChange) };
        let (spec, old_status) = set.parts();
        let mut active = self.pods.claim(&self.cx, &*set).await?;
        active.retain(|pod| pod.is_active());
        let resized = if set.is_deleting() { Ok(()) } else { self.resize(&set, &active).await };

        let availability = Availability::of(spec, self.cx.clock());
        let mut status = ReplicaSetStatus {
            observed_generation: set.meta().generation,
            replicas: pods::count(&active, |_| true),
            fully_labeled_replicas: pods::count(&active, |pod| {
                labels::contains_all(&pod.metadata.labels, spec.template.labels())
            }),
            ready_replicas: pods::count(&active, Pod::is_ready),
            available_replicas: pods::count(&active, |pod| availability.holds(pod)),
            conditions: old_status.conditions.clone(),
        };
        match &resized {
            Ok(()) => status.conditions.unset(REPLICA_FAILURE),
            Err((failed, error)) if !status.conditions.is_true(REPLICA_FAILURE) => {
                let now = self.cx.clock().stamp();
                status.conditions.push(Condition::new(REPLICA_FAILURE, true, failed.reason(), &error.message, now));
                self.cx.note(&set, failed.happened(pods::without_pod_name(&error.message).into()));
            }
            Err(_) => {}
        }
        self.cx.update_status(&set, old_status, &status).await?;
        resized.map_err(|(_, error)| error)?;
        Ok(availability.next(&active).into())
    }
}

/// The pod to remove first is first. As upstream, crowding is judged once, before any pod goes.
fn removal_order(active: &[Arc<Pod>], related: &[Arc<Pod>], now: Timestamp) -> Vec<Arc<Pod>> {
    let mut crowding: BTreeMap<&str, usize> = BTreeMap::new();
    related.iter().filter(|pod| pod.is_active()).for_each(|pod| *crowding.entry(&pod.spec.node_name).or_default() += 1);
    let age_rank = |since: Timestamp| elapsed(since, now).as_nanos().checked_ilog2();
    let mut ranked = active.to_vec();
    ranked.sort_by_cached_key(|pod| {
        let cost: i32 = pod.annotation(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0);
        let crowding = Reverse(crowding.get(pod.spec.node_name.as_str()).copied());
        let (ready_for, age) = (pods::ready_since(pod).map(age_rank), age_rank(pod.created()));
        (pods::progress(pod), cost, crowding, ready_for, pods::stability(pod), age, pod.uid().to_owned())
    });
    ranked
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;
    use crate::testing::{at, view};

    #[test]
    fn unbound_then_cheap_then_crowded_then_young_pods_go_first() {
        let pod = |name: &str, node: &str, cost: &str, ready_at: i64| {
            view::<Pod>(json!({
                "metadata": {"name": name, "annotations": {DELETION_COST: cost}},
                "spec": {"nodeName": node},
                "status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": at(ready_at)}]},
            }))
        };
        let pods = [
            pod("old", "a", "0", 0),
            pod("young", "b", "0", 990),
            pod("crowded", "c", "0", 0),
            pod("cheap", "c", "-1", 0),
            pod("unbound", "", "9", 0),
        ];
        let ranked = removal_order(&pods, &pods, at(1000));
        assert_eq!(ranked.iter().map(View::name).collect::<Vec<_>>(), ["unbound", "cheap", "crowded", "young", "old"]);
    }
}
