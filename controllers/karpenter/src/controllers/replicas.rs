//! Keeps each static NodePool at its number of replicas.
//!
//! Follows `Reconcile` in `controllers/static/provisioning/controller.go`, and `getDeprovisioningCandidates` in
//! `controllers/static/deprovisioning/controller.go`.

use std::sync::Arc;

use towtank_runtime::{ApiError, Delete, View, Wake};

use super::{Planning, recorder::EventKind};
use crate::{
    api::{NODES, NodeClaim},
    cluster::{Cluster, Pool},
    disruption::disruption_cost,
    happening::{Deletion, KarpenterHappening},
    pods,
    scheduling::InflightNodeClaim,
};

/// The rest follow when these have launched, so that a huge number of replicas cannot stop time.
const MOST_AT_ONCE: usize = 1_000;

impl Planning {
    pub(super) async fn keep_replicas(&mut self) -> Result<Wake, ApiError> {
        let (now, mut wake) = (self.cx.now(), Wake::OnChange);
        let cluster = self.caches.picture(&self.cx, &self.provider, now);
        for pool in cluster.pools.iter().filter(|pool| !pool.object.is_deleting()) {
            let Some(replicas) = pool.object.spec.replicas.and_then(|count| usize::try_from(count).ok()) else {
                continue;
            };
            let mut claims = self.caches.claims.list();
            claims.retain(|claim| claim.pool() == pool.object.name());
            let limit =
                pool.object.spec.limits.get(NODES).map_or(usize::MAX, |limit| limit.value().try_into().unwrap_or(0));
            let lacking = replicas.saturating_sub(claims.iter().filter(|claim| !claim.is_deleting()).count());
            let count = lacking.min(limit.saturating_sub(claims.len())).min(MOST_AT_ONCE);
            if count > 0 && pool.object.is_ready() && !self.add_replicas(pool, count).await? {
                wake = self.provider.next_restock(now).into();
            }
            claims.retain(|claim| !claim.is_leaving());
            for claim in surplus(claims, replicas, &cluster) {
                self.cx.note(&claim, KarpenterHappening::NodeClaimDeleted(Deletion::BeyondReplicas));
                self.cx.delete(&claim, Delete::Gracefully).await?;
            }
        }
        Ok(wake)
    }

    /// Says whether the pool had anything to launch.
    async fn add_replicas(&mut self, pool: &Pool, count: usize) -> Result<bool, ApiError> {
        match InflightNodeClaim::template(pool, &[], true) {
            Ok(template) => self.create_claims(&vec![template; count]).await.map(|_| true),
            Err(cause) => {
                let event = EventKind::warning("NoCompatibleInstanceTypes").once_in_minutes(1);
                self.recorder.publish(&pool.object, event, &format!("{cause:#}"));
                Ok(false)
            }
        }
    }
}

/// Those that have not launched go first, then the empty ones, then the cheapest to disrupt. Protected pods go last.
fn surplus(claims: Vec<Arc<NodeClaim>>, replicas: usize, cluster: &Cluster) -> Vec<Arc<NodeClaim>> {
    if claims.len() <= replicas {
        return Vec::new();
    }
    let weigh = |claim: Arc<NodeClaim>| {
        let host = cluster.nodes.iter().find(|host| host.claim.as_ref().is_some_and(|it| it.uid() == claim.uid()));
        let hosted = host.map_or(&[][..], |host| &host.pods);
        let is_protected = hosted.iter().any(|pod| pods::protected_until(pod, cluster.now).is_some());
        let is_used = hosted.iter().any(|pod| !pods::is_daemon(pod));
        ((claim.is_launched(), is_protected, is_used), disruption_cost(hosted, &claim, cluster.now), claim)
    };
    let mut weighed: Vec<_> = claims.into_iter().map(weigh).collect();
    weighed.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    weighed.truncate(weighed.len() - replicas);
    weighed.into_iter().map(|(.., claim)| claim).collect()
}
