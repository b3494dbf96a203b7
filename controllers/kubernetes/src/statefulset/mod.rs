//! Keeps a StatefulSet's numbered pods, and updates them from the highest down.
//!
//! Upstream: `UpdateStatefulSet` in `pkg/controller/statefulset/stateful_set_control.go`.

mod claims;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use towtank_objects::*;
use towtank_runtime::*;

use crate::{
    dependants::{Dependants, queue_owners},
    pods::{self, Availability},
    revisions::{History, REVISION_LABEL, Revision},
    waiting::Waiting,
};

/// The most pods created or deleted in one pass.
const BURST: usize = 500;

#[derive(Debug, PartialEq)]
enum Step {
    Create(i32),
    Delete(i32),
}

pub struct StatefulSets {
    cx: Context,
    sets: Feed<StatefulSet>,
    pods: Dependants<Pod>,
    revisions: Dependants<Revision>,
    claims: Feed<PersistentVolumeClaim>,
}

impl StatefulSets {
    pub fn new(cx: Context) -> Self {
        let (sets, pods, revisions) =
            (cx.feed(), Dependants::of::<StatefulSet>(&cx), Dependants::of::<StatefulSet>(&cx));
        Self { sets, pods, revisions, claims: cx.feed(), cx: cx.with_event_source("statefulset-controller") }
    }

    async fn create(&self, set: &StatefulSet, ordinal: i32, revision: &Revision) -> Result<(), ApiError> {
        let name = format!("{}-{ordinal}", set.name());
        if self.has_stale_claim(set, &name) {
            return Ok(());
        }
        let mut pod = pods::from_template(set, &revision.template());
        pod["metadata"]["name"] = name.as_str().into();
        pod["spec"]["hostname"] = name.as_str().into();
        pod["spec"]["subdomain"] = set.spec.service_name.as_str().into();
        pods::set_label(&mut pod, "statefulset.kubernetes.io/pod-name", &name);
        pods::set_label(&mut pod, "apps.kubernetes.io/pod-index", ordinal);
        pods::set_label(&mut pod, REVISION_LABEL, revision.name());
        claims::add_volumes(set, &name, &mut pod);
        let created = match self.create_claims(set, &name).await {
            Ok(()) => self.cx.create(&Pod::RESOURCE, pod).await.map(drop),
            refused => refused,
        };
        match &created {
            Ok(()) => self.cx.clear_verdict(set),
            Err(error) => self.cx.set_verdict(set, Waiting::PodRefused { name: name.clone(), error: error.clone() }),
        }
        self.announce(set, "Create", &name, created)
    }

    fn announce(&self, set: &StatefulSet, verb: &str, pod: &str, result: Result<(), ApiError>) -> Result<(), ApiError> {
        let attempt = format!("{} Pod {pod} in StatefulSet {}", verb.to_lowercase(), set.name());
        match &result {
            Ok(()) => {
                self.cx.event(set, EventType::Normal, &format!("Successful{verb}"), format!("{attempt} successful"))
            }
            Err(error) => self.cx.event(
                set,
                EventType::Warning,
                &format!("Failed{verb}"),
                format!("{attempt} failed error: {error}"),
            ),
        }
        result
    }
}

impl Controller for StatefulSets {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        queue_owners(&self.sets, queue);
        self.pods.observe(&self.sets, |key| queue.add_when_calm(key));
        self.revisions.observe(&self.sets, |key| queue.add_when_calm(key));
        self.observe_claims(queue);
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(set) = self.sets.get(key).filter(|set| !set.is_deleting()) else { return Ok(Wake::OnChange) };
        let history =
            History::record(&self.cx, &self.revisions, &*set, &set.spec.template, "controller.kubernetes.io/hash")
                .await?;
        let latest = &history.latest;
        let current = history.past.iter().find(|past| past.name() == set.status.current_revision).unwrap_or(latest);
        let owned = self.pods.claim(&self.cx, &*set).await?;
        let ordinal = |pod: &Pod| pod.name().strip_prefix(set.name())?.strip_prefix('-')?.parse().ok();
        let members: BTreeMap<i32, Arc<Pod>> =
            owned.iter().filter_map(|pod| Some((ordinal(pod)?, pod.clone()))).collect();
        let availability = Availability::of(&set.spec, self.cx.clock());

        let status = status(&set, &owned, [current.name(), latest.name()], availability);
        self.cx.update_status(&set, &set.status, &status).await?;
        for (ordinal, pod) in members.iter().take_while(|_| !set.spec.volume_claim_templates.is_empty()) {
            self.tend_claims(&set, pod, *ordinal).await?;
        }
        for step in steps(&set.spec, &members, latest.name(), availability) {
            match step {
                Step::Create(ordinal) => {
                    let is_held_back = ordinal < first_updated(&set.spec);
                    self.create(&set, ordinal, if is_held_back { current } else { latest }).await?;
                }
                Step::Delete(ordinal) => {
                    let pod = &members[&ordinal];
                    self.announce(&set, "Delete", pod.name(), self.cx.delete(pod, Delete::Gracefully).await)?;
                }
            }
        }
        let is_used =
            |name: &str| name == current.name() || owned.iter().any(|pod| pod.label(REVISION_LABEL) == Some(name));
        history.prune(&self.cx, &set.spec, |revision| is_used(revision.name())).await?;
        Ok(availability.next(&owned).into())
    }
}

fn ordinals(spec: &PodSetSpec) -> Range<i32> {
    spec.ordinals.start..spec.ordinals.start.saturating_add(spec.replicas)
}

/// The lowest ordinal that gets the latest template.
fn first_updated(spec: &PodSetSpec) -> i32 {
    spec.ordinals.start.saturating_add(spec.strategy.rolling_update.partition)
}

fn steps(spec: &PodSetSpec, members: &BTreeMap<i32, Arc<Pod>>, latest: &str, availability: Availability) -> Vec<Step> {
    let is_healthy = |pod: &Pod| pod.status.phase == PodPhase::Running && !pod.is_deleting() && availability.holds(pod);
    let repair = |ordinal: i32| match members.get(&ordinal) {
        None => Some(Step::Create(ordinal)),
        Some(pod) => (pod.is_finished() && !pod.is_deleting()).then_some(Step::Delete(ordinal)),
    };
    let first_unhealthy = ordinals(spec).find(|ordinal| members.get(ordinal).is_none_or(|pod| !is_healthy(pod)));
    let mut surplus = members.iter().rev().filter(|(ordinal, _)| !ordinals(spec).contains(ordinal));
    if spec.pod_management_policy == "Parallel" {
        let removals = surplus.filter(|(_, pod)| !pod.is_deleting()).map(|(ordinal, _)| Step::Delete(*ordinal));
        let steps: Vec<Step> = ordinals(spec).filter_map(repair).chain(removals).take(BURST).collect();
        if !steps.is_empty() {
            return steps;
        }
    } else if let Some(ordinal) = first_unhealthy {
        return Vec::from_iter(repair(ordinal));
    } else if let Some((ordinal, highest)) = surplus.next() {
        // An unhealthy pod may go only if all below it are healthy.
        let may_go = !highest.is_deleting() && (is_healthy(highest) || surplus.all(|(_, pod)| is_healthy(pod)));
        return Vec::from_iter(may_go.then_some(Step::Delete(*ordinal)));
    }
    let is_outdated = |pod: &Pod| pod.label(REVISION_LABEL) != Some(latest);
    let updatable = members.range(first_updated(spec)..).rev().filter(|(ordinal, _)| ordinals(spec).contains(ordinal));
    let next = updatable.into_iter().find(|(_, pod)| is_outdated(pod) || !is_healthy(pod));
    let next = next.filter(|(_, pod)| spec.strategy.kind != "OnDelete" && is_outdated(pod) && !pod.is_deleting());
    Vec::from_iter(next.map(|(ordinal, _)| Step::Delete(*ordinal)))
}

fn status(
    set: &StatefulSet,
    pods: &[Arc<Pod>],
    [current, latest]: [&str; 2],
    availability: Availability,
) -> StatefulSetStatus {
    let at =
        |revision: &str| pods::count(pods, |pod| !pod.is_deleting() && pod.label(REVISION_LABEL) == Some(revision));
    let ready_replicas = pods::count(pods, |pod| pod.status.phase == PodPhase::Running && pod.is_ready());
    let is_rolled_out = set.spec.strategy.kind != "OnDelete" && at(latest).min(ready_replicas) >= set.spec.replicas;
    let current = if is_rolled_out { latest } else { current };
    StatefulSetStatus {
        observed_generation: set.metadata.generation,
        replicas: pods::count(pods, |_| true),
        ready_replicas,
        available_replicas: pods::count(pods, |pod| pod.status.phase == PodPhase::Running && availability.holds(pod)),
        current_replicas: at(current),
        updated_replicas: at(latest),
        current_revision: current.to_owned(),
        update_revision: latest.to_owned(),
        collision_count: Some(0),
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::{Value, json};

    use super::*;
    use crate::testing::{ready_pod, view, without_delay};

    /// Each member is its revision and whether it is ready.
    fn next(spec: Value, members: &[(&str, bool)]) -> Vec<Step> {
        let set = view::<StatefulSet>(json!({"spec": spec}));
        let members =
            members.iter().map(|(revision, ready)| ready_pod(json!({"labels": {REVISION_LABEL: revision}}), *ready));
        steps(&set.spec, &(0..).zip(members).collect(), "new", without_delay())
    }

    #[test]
    fn ordered_pods_wait_for_each_other_and_parallel_ones_do_not() {
        assert_eq!(next(json!({"replicas": 3}), &[("new", true)]), [Step::Create(1)]);
        assert_eq!(next(json!({"replicas": 3}), &[("new", false)]), []);
        let parallel = json!({"replicas": 3, "podManagementPolicy": "Parallel"});
        assert_eq!(next(parallel, &[("new", false)]), [Step::Create(1), Step::Create(2)]);
        assert_eq!(next(json!({"replicas": 1}), &[("new", true); 3]), [Step::Delete(2)]);
    }

    #[test]
    fn updates_go_down_to_the_partition() {
        let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        assert_eq!(next(spec.clone(), &[("old", true), ("old", true), ("new", true)]), [Step::Delete(1)]);
        assert_eq!(next(spec, &[("old", true), ("new", true), ("new", true)]), []);
    }
}
