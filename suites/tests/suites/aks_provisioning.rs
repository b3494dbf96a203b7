//! The AKS guide to provisioning capacity for Kueue's batch jobs.

use towtank::Result;

use crate::support::{assert_in_order, play};

#[test]
fn a_gated_job_gets_its_nodes_and_then_its_pods() -> Result {
    play("aks-provisioning/gated-job", async |tank| {
        let story =
            ["Workload", "ProvisioningRequest", "scalepool", "1 → 2", "admitted", "pods of Job", "Complete 3/3"];
        assert_in_order(&tank.timeline(), &story);
        Ok(())
    })
}
