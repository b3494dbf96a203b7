//! The reconcilers. Each sleeps while nothing can change, and keeps the phase of upstream's loop when it wakes.

mod batcher;
mod caches;
mod commands;
mod disrupting;
mod launch;
mod lifecycle;
mod overlays;
mod planning;
mod pools;
mod provisioning;
mod recorder;
mod replicas;
mod requests;
mod termination;

pub use lifecycle::{LAUNCH_TIMEOUT, Lifecycle, REGISTRATION_TIMEOUT};
pub use planning::Planning;
pub use pools::Pools;
pub use requests::Requests;
pub use termination::Termination;
use towtank_objects::Node;
use towtank_runtime::{ApiError, Context, Timestamp, if_unchanged, json::json};

use crate::api::{ConditionWriter, DISRUPTED_TAINT, NodeClaim, NodeClaimStatus, disrupted_taint};

async fn set_disrupted_taint(cx: &Context, node: &Node, present: bool) -> Result<(), ApiError> {
    if node.has_taint(DISRUPTED_TAINT) != present {
        let others = node.spec.taints.iter().filter(|taint| taint.key != DISRUPTED_TAINT).cloned();
        let taints: Vec<_> = others.chain(present.then(disrupted_taint)).collect();
        cx.patch(node, if_unchanged(node, json!({"spec": {"taints": taints}}))).await?;
    }
    Ok(())
}

fn conditions_of<'a>(claim: &NodeClaim, status: &'a mut NodeClaimStatus, now: Timestamp) -> ConditionWriter<'a> {
    ConditionWriter { conditions: &mut status.conditions, generation: claim.metadata.generation, now }
}

async fn edit_conditions(
    cx: &Context,
    claim: &NodeClaim,
    edit: impl FnOnce(&mut ConditionWriter),
) -> Result<(), ApiError> {
    let mut status = claim.status.clone();
    edit(&mut conditions_of(claim, &mut status, cx.clock().stamp()));
    cx.update_status(claim, &claim.status, &status).await
}
