//! Lets one pod stand for a herd of pods that were refused alike, for as long as it is refused as they were.

use std::sync::Arc;

use towtank_fit::{Answer, Snapshot};
use towtank_objects::Pod;
use towtank_runtime::{View, later};

use super::{Autoscaler, growing::GPU_BATCHING_TIME};
use crate::{now::Now, scale_up::Scope, verdict::PodVerdict};

impl Autoscaler {
    /// For pods that have been told this. A young one stays apart, as its age can hold back a scale-up.
    pub(super) fn settle(&mut self, pods: &[Arc<Pod>], verdict: &PodVerdict) {
        let now = self.cx.now();
        for pod in pods.iter().filter(|pod| !pod.is_bound() && later(pod.created(), GPU_BATCHING_TIME.0) <= now) {
            if self.told.contains_key(pod.uid()) && pod.status.nominated_node_name.is_empty() {
                self.cluster.pending.settle(&self.cluster.snapshot, pod, verdict);
            }
        }
    }

    /// The pods of templates and bookings are not in the API, and their rules can tell the pods of a herd apart.
    /// If they do, gives the pods that were in herds.
    pub(super) fn see_imagined_rules(&mut self, snapshot: &Snapshot) -> Vec<Arc<Pod>> {
        let (line, pending) = (self.cluster.pending.line().clone(), &mut self.cluster.pending);
        if line.is_empty() {
            return Vec::new();
        }
        let of_templates = self.pools.iter().flat_map(|pool| pool.template.state.pods());
        let pods = of_templates.chain(snapshot.pods_with_affinity().map(|(pod, _)| pod));
        pods.for_each(|pod| pending.kinship.see_rules(pod));
        if pending.release_stale() { line.iter().map(|member| member.pod.clone()).collect() } else { Vec::new() }
    }

    /// `pods` has at least one pod of each herd. Adds the others, unless the loop has nothing new for them.
    ///
    /// `verdict` is what all are to be told, if that is known.
    pub(super) fn with_herds(
        &mut self,
        mut pods: Vec<Arc<Pod>>,
        verdict: Option<&PodVerdict>,
        snapshot: &Snapshot,
        now: &Now,
    ) -> Vec<Arc<Pod>> {
        let mut herded = self.see_imagined_rules(snapshot);
        let pending = &self.cluster.pending;
        if !pending.line().is_empty() {
            let stands = |pods: &[Arc<Pod>], verdict: &PodVerdict| {
                pods.iter().filter_map(|pod| pending.answer_to(pod)).all(|told| told == verdict)
            };
            let all_stand = verdict.map_or_else(
                || {
                    let refusals = self.unranked_orchestrator(Scope::Usual, snapshot, now).refuse_outright(&pods);
                    refusals.is_some_and(|all| all.iter().all(|it| stands(&it.pods, &self.verdict_on(it))))
                },
                |verdict| stands(&pods, verdict),
            );
            herded.extend(pending.line().iter().take_while(|_| !all_stand).map(|member| member.pod.clone()));
        }
        if !herded.is_empty() {
            pods.append(&mut herded);
            // Pods that are to be moved keep their order.
            pods.sort_by(|a, b| match a.is_bound() && b.is_bound() {
                true => b.priority().cmp(&a.priority()),
                false => PodVerdict::order(a, b),
            });
            pods.dedup_by(|a, b| Arc::ptr_eq(a, b));
        }
        pods
    }
}
