//! Decides which NodeOverlays are in force, and says so in their status.
//!
//! Follows `Reconcile` in `controllers/nodeoverlay/controller.go`. One that is at fault for any pool counts for none.

use std::sync::Arc;

use towtank_runtime::{ApiError, Context};

use crate::{
    api::{ConditionWriter, NodeOverlay, NodePool, VALIDATION_SUCCEEDED, overlay_objection},
    node_class::NodeClasses,
    overlay,
    provider::Provider,
};

pub async fn evaluate(
    cx: &Context,
    provider: &Provider,
    mut overlays: Vec<Arc<NodeOverlay>>,
    pools: &[Arc<NodePool>],
    classes: &NodeClasses,
) -> Result<(), ApiError> {
    if !provider.config.feature_gates.node_overlay {
        overlays.iter().for_each(|it| cx.warn(it, "it changes nothing without karpenter.featureGates.NodeOverlay"));
        return Ok(());
    }
    let mut catalogs = Vec::new();
    for pool in pools {
        let reference = &pool.spec.template.spec.node_class_ref;
        let class = classes.find(reference);
        if provider.manages(reference) && class.is_some() == reference.profile().is_some() {
            catalogs.push((provider.listed(reference, class.as_deref()), pool.node_labels()));
        }
    }
    overlay::sort(&mut overlays);
    let (mut accepted, mut statuses): (Vec<Arc<NodeOverlay>>, Vec<_>) = Default::default();
    for overlay in &overlays {
        let mut status = overlay.status.clone();
        let (generation, now) = (overlay.metadata.generation, cx.clock().stamp());
        let mut conditions = ConditionWriter { conditions: &mut status.conditions, generation, now };
        let conflicts_with = |other: &Arc<NodeOverlay>| {
            catalogs.iter().any(|(catalog, pool)| overlay::conflict(overlay, other, catalog, pool))
        };
        if let Some(objection) = catalogs.iter().find_map(|(catalog, _)| overlay_objection(overlay, catalog)) {
            conditions.fails(VALIDATION_SUCCEEDED, "RuntimeValidation", &objection);
        } else if accepted.iter().any(conflicts_with) {
            conditions.fails(VALIDATION_SUCCEEDED, "Conflict", "conflict with another overlay");
        } else {
            conditions.holds(VALIDATION_SUCCEEDED);
            accepted.push(overlay.clone());
        }
        conditions.derive_ready(&[VALIDATION_SUCCEEDED]);
        statuses.push(status);
    }
    provider.set_overlays(accepted);
    for (overlay, status) in overlays.iter().zip(&statuses) {
        cx.update_status(&**overlay, &overlay.status, status).await?;
    }
    Ok(())
}
