//! The AKS guide to provisioning capacity for Kueue's batch jobs.

use towtank::Result;

use crate::support::{assert_in_order, play};

#[test]
fn a_gated_job_gets_its_nodes_and_then_its_pods() -> Result {
    play("aks-provisioning/gated-job", async |tank| {
        let story =
            ["Workload", "ProvisioningRequest", "scalepool", "1 → 3", "admitted", "pods of Job", "Complete 3/3"];
        assert_in_order(&tank.timeline(), &story);
        Ok(())
    })
}

#[test]
fn the_queue_objects_print_as_in_the_guide() -> Result {
    play("aks-provisioning/queue-objects", async |tank| {
        let tables = [
            "NAME               AGE",
            "cas-provisioning   60s",
            "NAME                COHORT   PENDING WORKLOADS",
            "cas-cluster-queue            0",
            "NAME              CLUSTERQUEUE        PENDING WORKLOADS   ADMITTED WORKLOADS",
            "cas-local-queue   cas-cluster-queue   0                   0",
        ];
        assert_in_order(&tank.timeline(), &tables);
        Ok(())
    })
}

#[test]
fn with_the_switch_the_nodes_come_first_and_the_job_lasts_34_seconds() -> Result {
    play("aks-provisioning/gated-job-nodes-first", async |tank| {
        let story = ["1 → 3", "scalepool-1 Ready", "provisioned", "admitted", "Complete   3/3           34s"];
        assert_in_order(&tank.timeline(), &story);
        Ok(())
    })
}

#[test]
fn each_stuck_job_says_why() -> Result {
    play("aks-provisioning/troubleshooting", async |tank| {
        assert!(!tank.timeline().contains("Pool scalepool"), "the pool has changed");
        assert_in_order(
            &tank.waiting().await?,
            &["too-large", "room for 1/11 of its pods", "wrong-flavor", "wrong-queue"],
        );
        Ok(())
    })
}

#[test]
fn an_autoscaler_with_requests_off_says_nothing() -> Result {
    play("aks-provisioning/troubleshooting-requests-off", async |tank| {
        assert!(!tank.timeline().contains("autoscaler"));
        Ok(())
    })
}

#[test]
fn cleaning_up_returns_the_pool_to_one_node() -> Result {
    play("aks-provisioning/clean-up", async |tank| {
        assert_in_order(&tank.timeline(), &["1 → 3", "deleted", "unneeded for 10m0s", "2 → 1"]);
        assert_eq!(tank.waiting().await?, "");
        Ok(())
    })
}
