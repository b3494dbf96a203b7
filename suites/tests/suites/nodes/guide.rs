//! The cluster-scaling exercise, as far as it is about nodes.

use towtank::{Cluster, Objects, Result, minutes};

use super::lines_of;
use crate::support::{assert_in_order, fixture, play};

#[test]
fn the_status_follows_a_scale_up() -> Result {
    play("cluster-scaling/status", async |tank| {
        let found = tank.get(&Objects::of("ConfigMap").named("cluster-autoscaler-status")).await?;
        insta::with_settings!({snapshot_path => fixture("cluster-scaling/snapshots"), prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!("status.text", found[0]["data"]["status"].as_str().unwrap());
        });
        Ok(())
    })
}

#[test]
fn pending_pods_get_a_node_within_five_minutes() -> Result {
    play("cluster-scaling/scale-up", async |tank| {
        assert_in_order(&tank.timeline(), &["Insufficient cpu", "1 → 2 for 4 pending pods", "nodepool1-1 Ready"]);
        assert!((minutes(2)..=minutes(5)).contains(&tank.elapsed()));
        Ok(())
    })
}

#[test]
fn the_original_node_goes_after_ten_minutes() -> Result {
    play("cluster-scaling/scale-down", async |tank| {
        assert_in_order(&tank.timeline(), &["nodepool1-0 to be removed: empty, and unneeded for 10m0s", "2 → 1"]);
        Ok(())
    })
}

#[test]
fn three_kinds_of_pod_keep_their_nodes() -> Result {
    play("cluster-scaling/scale-down-blocked", async |tank| {
        let removed: Vec<String> =
            lines_of(tank, "autoscaler").into_iter().filter(|line| line.contains("1 → 0")).collect();
        assert_eq!(removed, ["10m20s Pool free 1 → 0: free-0 removed", "40m20s Pool budget 1 → 0: budget-0 removed"]);
        Ok(())
    })
}

#[test]
fn local_storage_keeps_no_node_under_the_aks_profile() -> Result {
    let file = "{nodePools: [{name: system}, {name: storage, count: 1, maxCount: 1}], autoscaler: {preset: aks}}";
    towtank::run(Cluster::from_yaml(file)?, async |tank| {
        tank.apply_path(fixture("cluster-scaling/manifests/blockers.yaml")).await?;
        let cache = Objects::of("Pod").labelled("app=cache");
        tank.expect(&cache.exist().matching(serde_json::json!({"spec": {"nodeName": "storage-0"}}))).await?;
        tank.delete(&Objects::of("PodDisruptionBudget")).await?;
        tank.wait_until(&Objects::of("Node").named("storage-0").count(0), minutes(11)).await
    })
}
