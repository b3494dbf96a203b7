//! Higher limits for Karpenter's NodePools. Which machines it would buy is known only from a run without them.

use serde::Deserialize;
use towtank_runtime::{
    ObjectRef, ResourceList,
    json::{Value, json, text},
};

use super::{Candidate, patch_of};
use crate::{analysis::ClusterView, error::Result, input::Objects, output::sooner::Edit};

const NODE_POOLS: &str = "nodepools.karpenter.sh";
const MOST_POOLS: usize = 3;

pub(super) async fn without_limits(view: ClusterView<'_>) -> Result<Vec<Candidate>> {
    if view.api().kind_if_served(NODE_POOLS).await?.is_none() {
        return Ok(Vec::new());
    }
    let (kind, pools) = view.api().select(&Objects::of(NODE_POOLS)).await?;
    let limited = pools.into_iter().filter(|pool| !amounts(&pool["spec"]["limits"]).is_empty());
    let lift = |pool: Value| {
        let reference = kind.reference_to(&pool);
        let lifted = with_limits(view, &reference, format!("remove the limits of {reference}"), Value::Null);
        Candidate { unlimited: Some(pool), ..lifted }
    };
    Ok(limited.take(MOST_POOLS).map(lift).collect())
}

/// The limits that allow what the pool has now, in place of those that it had in `original`.
pub(crate) async fn tightened(view: ClusterView<'_>, original: &Value) -> Result<Option<Candidate>> {
    let (kind, found) = view.api().select(&Objects::of(NODE_POOLS).named(text(&original["metadata"]["name"]))).await?;
    let Some(pool) = found.first() else { return Ok(None) };
    let (used, mut limits, mut raised) = (amounts(&pool["status"]["resources"]), json!({}), Vec::new());
    for (resource, from) in amounts(&original["spec"]["limits"]) {
        if let Some(to) = used.get(&resource).filter(|used| **used > from) {
            limits[&*resource] = to.to_string().into();
            raised.push(format!("from {from} to {to} for {resource}"));
        }
    }
    let reference = kind.reference_to(pool);
    let description = format!("raise the limits of {reference} {}", raised.join(", and "));
    Ok((!raised.is_empty()).then(|| with_limits(view, &reference, description, limits)))
}

fn with_limits(view: ClusterView<'_>, pool: &ObjectRef, description: String, limits: Value) -> Candidate {
    let edit = Edit::Now { patch: vec![patch_of(pool, json!({"limits": limits}))] };
    Candidate::new(format!("limits of {pool}"), description, view.place(&pool.uid, "spec.limits"), edit)
}

fn amounts(list: &Value) -> ResourceList {
    ResourceList::deserialize(list).unwrap_or_default()
}
