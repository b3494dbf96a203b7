//! Which nodes may be disrupted at all, and what it would cost.
//!
//! Follows `NewCandidate` in `controllers/disruption/types.go`, and `ValidateNodeDisruptable` and
//! `ValidatePodsDisruptable` in `controllers/state/statenode.go`.

use std::sync::Arc;

use towtank_objects::{INSTANCE_TYPE_LABEL, Node, Pod};
use towtank_runtime::{Timestamp, View, elapsed};

use super::Undisruptable;
use crate::{
    api::{CAPACITY_TYPE_LABEL, DO_NOT_DISRUPT, NodeClaim, NodePool, SPOT, Span},
    cluster::{Cluster, StateNode},
    pods,
};

#[derive(Clone)]
pub struct Candidate {
    /// Among the cluster's nodes, in the picture that it was taken from.
    pub position: usize,
    pub node: Arc<Node>,
    pub claim: Arc<NodeClaim>,
    pub pool: Arc<NodePool>,
    /// In the catalogue.
    pub instance_type: Option<usize>,
    /// An hour's.
    pub price: f64,
    pub is_spot: bool,
    /// The pods that would need another node.
    pub pods: usize,
    /// The cheapest goes first.
    pub cost: f64,
    /// Whether its pods object. Only drift, and only with a `terminationGracePeriod`, overrules them.
    pub block: Option<DisruptionBlock>,
}

#[derive(Clone)]
pub struct DisruptionBlock {
    pub reason: Undisruptable,
    /// When it goes away by itself.
    pub until: Option<Timestamp>,
}

impl DisruptionBlock {
    fn lasting(reason: Undisruptable) -> Self {
        Self { reason, until: None }
    }
}

impl Candidate {
    /// `nominated` is until when pending pods have a claim on the node, if they have.
    pub fn new(
        cluster: &Cluster,
        position: usize,
        claim: &Arc<NodeClaim>,
        nominated: Option<Timestamp>,
    ) -> Result<Self, DisruptionBlock> {
        let host = &cluster.nodes[position];
        let node = host.node.as_ref().ok_or_else(|| DisruptionBlock::lasting(Undisruptable::NoNode))?;
        if !host.initialized {
            return Err(DisruptionBlock::lasting(Undisruptable::NotInitialized));
        }
        if host.leaving {
            return Err(DisruptionBlock::lasting(Undisruptable::MarkedForDeletion));
        }
        if nominated.is_some() {
            return Err(DisruptionBlock { reason: Undisruptable::Nominated, until: nominated });
        }
        if node.annotation(DO_NOT_DISRUPT) == Some("true") {
            return Err(DisruptionBlock::lasting(Undisruptable::NodeDoNotDisrupt));
        }
        let pool = cluster.pool(host.pool());
        let pool = pool.ok_or_else(|| {
            DisruptionBlock::lasting(Undisruptable::NodePoolNotFound { pool: host.pool().to_owned() })
        })?;
        let instance_type = host.label(INSTANCE_TYPE_LABEL).and_then(|name| pool.catalog.find(name));
        let capacity_type = host.label(CAPACITY_TYPE_LABEL);
        let price = instance_type.and_then(|index| pool.catalog.price_of(index, host.labels())).unwrap_or(0.0);
        Ok(Self {
            position,
            node: node.clone(),
            claim: claim.clone(),
            pool: pool.object.clone(),
            instance_type,
            price,
            is_spot: capacity_type == Some(SPOT),
            pods: host.pods.iter().filter(|pod| pods::is_reschedulable(pod)).count(),
            cost: disruption_cost(&host.pods, claim, cluster.now),
            block: objection_of_pods(host, cluster),
        })
    }
}

fn objection_of_pods(host: &StateNode, cluster: &Cluster) -> Option<DisruptionBlock> {
    let protected = host.pods.iter().find_map(|pod| {
        let until = pods::protected_until(pod, cluster.now)?;
        Some(DisruptionBlock { reason: Undisruptable::PodDoNotDisrupt(pod.key()), until: Some(until) })
    });
    protected.or_else(|| {
        let mut blocking =
            host.pods.iter().map(|pod| pods::budgets_in_the_way(pod, &cluster.budgets, pods::is_exhausted));
        let keys: Vec<_> = blocking.find(|it| !it.is_empty())?.iter().map(|it| it.key()).collect();
        Some(DisruptionBlock::lasting(match &keys[..] {
            [only] => Undisruptable::Pdb(only.clone()),
            _ => Undisruptable::MultiplePdbs(keys),
        }))
    })
}

pub fn disruption_cost(hosted: &[Arc<Pod>], claim: &NodeClaim, now: Timestamp) -> f64 {
    hosted.iter().map(|pod| pods::eviction_cost(pod)).sum::<f64>() * life_left(claim, now)
}

/// As a fraction of `expireAfter`.
fn life_left(claim: &NodeClaim, now: Timestamp) -> f64 {
    let lifetime = claim.spec.expire_after.as_ref().and_then(Span::get).filter(|lifetime| !lifetime.is_zero());
    lifetime.map_or(1.0, |lifetime| (1.0 - elapsed(claim.created(), now).div_duration_f64(lifetime)).max(0.0))
}
