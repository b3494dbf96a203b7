//! Where each NodePool and NodeClaim stands. That changes with the clock alone, so it is worked out when it is read.

mod node_claim;
mod node_pool;

use std::{collections::BTreeMap, sync::Arc};

use towtank_objects::Node;
use towtank_runtime::{
    Addressed, Context, Timestamp, View, duration, elapsed,
    journal::{Reason, Verdict},
};

use self::{
    node_claim::{Arrival, Departure},
    node_pool::{Disruptions, Usage},
};
use crate::api::{INITIALIZED, NodeClaim, NodePool};

#[derive(Clone, Copy, Debug)]
struct Moment {
    /// When the run did.
    started: Timestamp,
    now: Timestamp,
}

impl Moment {
    /// As the timeline gives times.
    fn show(self, time: Timestamp) -> String {
        match time < self.started {
            true => format!("{} before the start", duration::format(elapsed(time, self.started))),
            false => duration::format(elapsed(self.started, time)),
        }
    }
}

/// A pool's launched NodeClaims, each with its Node.
type Members = Vec<(Arc<NodeClaim>, Option<Arc<Node>>)>;

pub fn explainer(cx: &Context) -> impl Fn() -> Vec<Verdict> + Send + Sync + 'static {
    let (pools, claims, nodes) = (cx.cache::<NodePool>(), cx.cache::<NodeClaim>(), cx.cache::<Node>());
    let clock = cx.clock().clone();
    move || {
        let at = Moment { started: clock.started(), now: clock.now() };
        let (mut verdicts, mut members) = (Vec::new(), BTreeMap::<String, Members>::new());
        for claim in claims.list() {
            if !claim.is(INITIALIZED) && !claim.is_deleting() {
                verdicts.push(verdict(&claim, Arrival { claim: claim.clone(), at }));
            }
            if claim.is_launched() {
                verdicts
                    .push(verdict(&claim, Departure { claim: claim.clone(), pool: pools.find("", claim.pool()), at }));
                let node = nodes.linked_to(&claim.status.provider_id).pop();
                members.entry(claim.pool().to_owned()).or_default().push((claim, node));
            }
        }
        for pool in pools.list().into_iter().filter(|pool| pool.is_ready()) {
            let members = members.remove(pool.name()).unwrap_or_default();
            verdicts.push(verdict(&pool, Usage { pool: pool.clone(), members: members.clone() }));
            verdicts.push(verdict(&pool, Disruptions { pool: pool.clone(), members, at }));
        }
        verdicts
    }
}

fn verdict(subject: &(impl Addressed + View), reason: impl Reason) -> Verdict {
    Verdict { since: subject.created(), subject: subject.reference(), reason: Arc::new(reason) }
}
