//! Rules of the cluster autoscaler that no recorded case shows.

use serde_json::{Value, json};
use towtank::{Cluster, Objects, Result, hours, minutes, seconds};

use super::{budget, cluster, count, deployment, lines_of, pod_spec, request};
use crate::support::assert_in_order;

/// One pool of Standard_D4s_v3, which has 3860m for pods.
fn one_pool(count: u32, min: u32, max: u32, flags: &Value) -> Cluster {
    cluster(
        &json!({"nodePools": [{"name": "main", "count": count, "minCount": min, "maxCount": max}], "autoscaler": flags}),
    )
}

#[test]
fn a_blocked_node_is_rechecked_in_phase_after_thirty_idle_days() -> Result {
    towtank::run(one_pool(1, 0, 1, &json!({})), async |tank| {
        tank.apply(&deployment("web", 1, &pod_spec(100))).await?;
        tank.advance(hours(2)).await;
        let status = Objects::of("ConfigMap").named("cluster-autoscaler-status");
        let before = tank.get(&status).await?;
        tank.advance(hours(30 * 24)).await;
        assert_eq!(tank.get(&status).await?, before);

        // The rechecks that were slept through fell at 10 s past every fifth minute.
        tank.advance(minutes(1)).await;
        tank.delete(&Objects::of("Deployment")).await?;
        tank.wait_until(&Objects::of("Node").count(0), minutes(20)).await?;
        assert_eq!(tank.elapsed(), hours(30 * 24 + 2) + minutes(15) + seconds(15));
        Ok(())
    })
}

#[test]
fn spread_pods_get_a_node_each() -> Result {
    let mut spec = pod_spec(100);
    spec["topologySpreadConstraints"] = json!([{
        "maxSkew": 1, "minDomains": 4, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }]);
    towtank::run(one_pool(1, 1, 9, &json!({})), async |tank| {
        tank.apply(&deployment("web", 4, &spec)).await?;
        tank.advance(hours(1)).await;
        assert_eq!(lines_of(tank, "autoscaler")[0], "10s Pool main 1 → 4 for 3 pending pods");
        assert_eq!(count(tank, "Node").await?, 4);
        tank.expect(&Objects::of("Deployment").are("Ready")).await
    })
}

#[test]
fn max_nodes_total_stops_the_cluster_and_says_so() -> Result {
    towtank::run(one_pool(1, 1, 9, &json!({"max-nodes-total": 2})), async |tank| {
        tank.apply(&deployment("web", 4, &pod_spec(3_000))).await?;
        tank.advance(minutes(5)).await;
        assert_eq!(count(tank, "Node").await?, 2);
        tank.expect(&Objects::of("Pod").are("Pending").because("max total nodes in cluster reached").count(2)).await
    })
}

#[test]
fn a_pool_at_zero_is_expected_to_run_kube_proxy() -> Result {
    towtank::run(one_pool(0, 0, 9, &json!({})), async |tank| {
        // Azure's template has all 4 cores, and the agents take 350m.
        tank.apply(&deployment("web", 1, &pod_spec(3_600))).await?;
        tank.advance(minutes(5)).await;
        tank.expect(&Objects::of("Pod").are("Pending").because("100m aside for kube-proxy")).await
    })
}

#[test]
fn empty_nodes_go_ten_at_a_time() -> Result {
    towtank::run(one_pool(25, 2, 25, &json!({})), async |tank| {
        for (second, nodes) in [(614, 25), (615, 15), (625, 5), (635, 2), (3_600, 2)] {
            tank.advance(seconds(second) - tank.elapsed()).await;
            assert_eq!(count(tank, "Node").await?, nodes, "at {second} s");
        }
        Ok(())
    })
}

#[test]
fn a_drain_that_a_budget_keeps_refusing_is_given_up() -> Result {
    let file = json!({"nodePools": [{"name": "main", "count": 1, "maxCount": 1}, {"name": "spare", "taints": [{"key": "k", "effect": "PreferNoSchedule"}]}]});
    towtank::run(cluster(&file), async |tank| {
        tank.apply(&deployment("web", 2, &pod_spec(100))).await?;
        tank.apply(&budget("web", 1)).await?;
        tank.pod_runs("{startDelay: 5m}")?;
        tank.advance(minutes(13)).await;
        let story =
            ["main-0 to be removed", "1 pod of ReplicaSet", "12m5s Node main-0 stays after all: failed to evict pod"];
        assert_in_order(&lines_of(tank, "autoscaler").join("\n"), &story);
        tank.expect(&Objects::of("Node").named("main-0").exist().matching(json!({"spec": {"unschedulable": false}})))
            .await
    })
}

#[test]
fn with_too_many_unready_nodes_it_stands_still() -> Result {
    towtank::run(one_pool(5, 5, 9, &json!({})), async |tank| {
        tank.advance(minutes(20)).await;
        tank.fault("{kind: nodeLoss, count: 4}").await?;
        tank.advance(minutes(1)).await;
        tank.apply(&deployment("web", 2, &pod_spec(3_000))).await?;
        tank.advance(hours(1)).await;
        assert_eq!(count(tank, "Node").await?, 5);
        tank.expect(&Objects::of("Pod").are("Pending").because("too many nodes are unready").count(1)).await
    })
}

#[test]
fn a_request_is_retried_ever_more_slowly_and_fails_after_a_week() -> Result {
    towtank::run(one_pool(1, 1, 1, &json!({"provisioning-request-max-backoff-time": "24h"})), async |tank| {
        tank.apply(&request("large", "check-capacity", 2, 3_000)).await?;
        let requests = Objects::of("ProvisioningRequest");
        for (second, last_try) in [(69, "00:00:10Z"), (70, "00:01:10Z"), (189, "00:01:10Z"), (190, "00:03:10Z")] {
            tank.advance(seconds(second) - tank.elapsed()).await;
            let tried =
                json!([{"type": "Provisioned", "status": "False", "lastTransitionTime": format!("*{last_try}")}]);
            tank.expect(&requests.exist().matching(json!({"status": {"conditions": tried}}))).await?;
        }
        tank.wait_until(&requests.are("Failed"), hours(8 * 24)).await?;
        assert_eq!(tank.elapsed(), hours(7 * 24));
        tank.wait_until(&requests.count(0), hours(7 * 24)).await
    })
}

#[test]
fn a_request_for_billions_of_pods_is_turned_away_at_once() -> Result {
    towtank::run(one_pool(1, 1, 9, &json!({})), async |tank| {
        tank.apply(&request("vast", "best-effort-atomic-scale-up", 2_000_000_000, 1)).await?;
        tank.advance(seconds(10)).await;
        tank.expect(&Objects::of("ProvisioningRequest").exist().because("more than the 150000 pods")).await
    })
}
