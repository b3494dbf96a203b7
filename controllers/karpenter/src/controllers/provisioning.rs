//! Creates NodeClaims for pending pods, and says why the others get none.
//!
//! Follows `Reconcile`, `Schedule` and `CreateNodeClaims` in `controllers/provisioning/provisioner.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towtank_fit::Snapshot;
use towtank_objects::{Conditions, Pod};
use towtank_runtime::{ApiError, Clock, Object, PODS, Timestamp, View, Wake, join_all};

use super::{
    Planning,
    batcher::{Batcher, Step},
    recorder::EventKind,
};
use crate::{
    Config,
    api::{NODE_CLASS_READY, NodeClaim, NodePool, VALIDATION_SUCCEEDED},
    cluster::Cluster,
    happening::KarpenterHappening,
    scheduling::{Cause, InflightNodeClaim, Nomination, PodError, Refusal, Scheduler},
    verdict::{PodVerdict, Unschedulable, Unusable},
};

/// How often an unchanged cluster is tried again when chance had a part in a refusal. Upstream never stops.
const RETRIES_FOR_LUCK: u32 = 20;

pub struct Provisioning {
    pub batcher: Batcher,
    /// Since when a run could decide otherwise than the last one. It may lie ahead.
    changed: Option<Timestamp>,
    retries_left: u32,
    /// The UIDs of the pods whose getting no node is in the timeline.
    told: BTreeSet<String>,
}

impl Provisioning {
    pub fn new(clock: &Clock, config: &Config) -> Self {
        Self { batcher: Batcher::new(clock, config), changed: None, retries_left: 0, told: BTreeSet::new() }
    }

    pub fn forget(&mut self, uid: &str) {
        self.batcher.forget(uid);
        self.told.remove(uid);
    }

    /// Says whether the loop must now be woken.
    pub fn notice_change(&mut self, now: Timestamp) -> bool {
        self.retries_left = RETRIES_FOR_LUCK;
        let is_news = self.changed.is_none_or(|changed| now < changed) && !self.batcher.is_empty();
        if is_news {
            self.changed = Some(now);
        }
        is_news
    }
}

impl Planning {
    pub(super) async fn provision(&mut self) -> Result<Wake, ApiError> {
        let now = self.cx.now();
        match self.provisioning.batcher.poll(self.provisioning.changed, now) {
            Step::WaitUntil(time) => return Ok(Wake::At(time)),
            Step::Rest => {
                self.provisioning.changed = None;
                return Ok(Wake::OnChange);
            }
            Step::Run => self.provisioning.changed = None,
        }
        if self.caches.all_launched() {
            let new_node_claims = self.plan_nodes();
            let names =
                self.create_claims(&new_node_claims).await.inspect_err(|_| self.provisioning.changed = Some(now))?;
            for (inflight, name) in new_node_claims.into_iter().zip(names) {
                let place = format!("nodeclaim/{name}");
                self.announce(&Nomination { claim: Some(name), place, is_starting: true, pods: inflight.pods });
            }
        }
        Ok(Wake::At(now))
    }

    fn plan_nodes(&mut self) -> Vec<InflightNodeClaim> {
        let now = self.cx.now();
        let cluster = self.caches.picture(&self.cx, &self.provider, now);
        let scheduler = Scheduler::new(&cluster, &self.provider.config);
        let mut unusable = unusable_pools(&cluster, &scheduler);
        if self.provider.next_restock(now).is_some() {
            unusable.push(Unusable::UnavailableOfferings);
        }
        if !scheduler.has_pools() {
            self.caches.backlog.release_all();
            for pod in cluster.pending.iter().chain(cluster.herded.iter().map(|member| &member.pod)) {
                match &unusable[..] {
                    [] => self.cx.clear_verdict(pod),
                    _ => self.explain(pod, Unschedulable::NoReadyNodePool, &unusable),
                }
            }
            return Vec::new();
        }
        let results = scheduler.solve(&[], &mut self.rng);
        for (pool, cause) in &scheduler.barren {
            self.recorder.publish(
                pool,
                EventKind::warning("NoCompatibleInstanceTypes").once_in_minutes(1),
                &cause.to_string(),
            );
        }
        let (unusable, mut retold) = (Arc::from(unusable), Vec::new());
        for rejected in &scheduler.rejected {
            self.caches.backlog.release(&rejected.pod.key());
            self.report_refusal(rejected, &unusable, &cluster);
        }
        for refused in &results.refused {
            retold.extend(self.report_refusal(refused, &unusable, &cluster));
        }
        let (nominations, next_release) = (results.nominations(&cluster), cluster.next_release());
        // While the picture lives, a change to the backlog would copy it.
        drop(scheduler);
        drop(cluster);
        let mut storage = Snapshot::default();
        storage.set_storage(self.caches.storage.shared());
        retold.iter().for_each(|(pod, refusal)| self.caches.backlog.settle(&storage, pod, refusal));
        nominations.iter().for_each(|nomination| self.announce(nomination));
        self.nominations.add(&nominations, now);
        if results.unlucky && self.provisioning.retries_left > 0 {
            self.provisioning.retries_left -= 1;
            self.provisioning.changed = Some(now);
        } else if !self.provisioning.batcher.is_empty() {
            self.nominations.keep_renewing(&nominations, now);
            let moves_at = self.provider.next_restock(now).filter(|_| !results.refused.is_empty());
            self.provisioning.changed = moves_at.into_iter().chain(next_release).min();
        }
        results.new_node_claims
    }

    /// Gives their names.
    pub(super) async fn create_claims(
        &mut self,
        new_node_claims: &[InflightNodeClaim],
    ) -> Result<Vec<String>, ApiError> {
        let claims: Vec<_> = new_node_claims.iter().map(|inflight| inflight.to_node_claim(&mut self.rng)).collect();
        let cx = &self.cx;
        let create = async |(inflight, claim): (&InflightNodeClaim, _)| {
            let created = cx.create(&NodeClaim::RESOURCE, claim).await?.parse::<NodeClaim>()?;
            cx.note(&created, describe_purpose(inflight));
            Ok(created.name().to_owned())
        };
        let mut requests = Vec::new();
        for pair in new_node_claims.iter().zip(claims) {
            requests.push(create(pair));
        }
        join_all(requests).await.into_iter().collect()
    }

    pub(super) fn announce(&mut self, nomination: &Nomination) {
        for pod in &nomination.pods {
            self.recorder.nominate(pod, &nomination.place);
            self.provisioning.told.remove(pod.uid());
            if !pod.is_bound() {
                self.caches.backlog.release(&pod.key());
                let verdict = match nomination.claim.clone() {
                    Some(claim) if nomination.is_starting => PodVerdict::AwaitsNodeClaim(claim),
                    claim => PodVerdict::Nominated { claim, place: nomination.place.clone() },
                };
                self.cx.set_verdict(pod, verdict);
            }
        }
    }

    /// Gives the pending pods whose verdicts it has set.
    fn report_refusal(
        &mut self,
        refused: &PodError,
        unusable: &Arc<[Unusable]>,
        cluster: &Cluster,
    ) -> Vec<(Arc<Pod>, Refusal)> {
        let refusal = Refusal { errors: refused.errors.clone(), unusable: unusable.clone() };
        let herded = &cluster.herded[refused.herded.clone()];
        let pods = || herded.iter().map(|member| &member.pod).chain(herded.is_empty().then_some(&refused.pod));
        if self.cx.keeps_events() && !refused.errors.iter().any(|error| error.cause == Cause::ReservedOfferings) {
            let message = format!("Failed to schedule pod, {}", refused.message());
            for pod in pods() {
                self.recorder.publish(pod, EventKind::warning("FailedScheduling").once_in_minutes(5), &message);
            }
        }
        if refused.pod.is_bound() || herded.first().is_some_and(|member| member.herd.answer == refusal) {
            return Vec::new();
        }
        pods().for_each(|pod| self.explain(pod, Unschedulable::Errors(refused.errors.clone()), unusable));
        pods().map(|pod| (pod.clone(), refusal.clone())).collect()
    }

    fn explain(&mut self, pod: &Pod, cause: Unschedulable, unusable: &[Unusable]) {
        if self.provisioning.told.insert(pod.uid().to_owned()) {
            self.cx.note(pod, KarpenterHappening::LeftWithoutNode(cause.clone()));
        }
        self.cx.set_verdict(pod, PodVerdict::NoNode { cause, unusable: unusable.to_vec() });
    }
}

/// The pools that are not even tried.
fn unusable_pools(cluster: &Cluster, scheduler: &Scheduler) -> Vec<Unusable> {
    let unready = |object: &NodePool| {
        let conditions = [VALIDATION_SUCCEEDED, NODE_CLASS_READY].map(|kind| object.status.conditions.of_type(kind));
        let pool = object.name().to_owned();
        match conditions.into_iter().flatten().find(|condition| condition.is_false()) {
            Some(failed) => Unusable::Failed { pool, message: failed.message.to_string() },
            None if object.is_static() => Unusable::Static { pool },
            None => Unusable::NotReady { pool },
        }
    };
    let barren = scheduler
        .barren
        .iter()
        .map(|(pool, cause)| Unusable::NoInstanceTypes { pool: pool.name().to_owned(), cause: cause.clone() });
    let pools = cluster.pools.iter().map(|pool| &*pool.object);
    pools.filter(|pool| !pool.can_launch()).map(unready).chain(barren).collect()
}

fn describe_purpose(inflight: &InflightNodeClaim) -> KarpenterHappening {
    let mut owners: BTreeMap<&str, usize> = BTreeMap::new();
    inflight.pods.iter().for_each(|pod| *owners.entry(workload_of(pod)).or_default() += 1);
    KarpenterHappening::NodeClaimCreated {
        owners: owners.into_iter().map(|(name, pods)| (name.to_owned(), pods)).collect(),
        needs: inflight.requests.iter().filter(|(name, _)| *name != PODS).collect(),
    }
}

/// The name of its Deployment, Job or the like, or else its own.
fn workload_of(pod: &Arc<Pod>) -> &str {
    let name = pod.controller().map_or(pod.name(), |owner| &owner.name);
    pod.label("pod-template-hash").and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')).unwrap_or(name)
}
