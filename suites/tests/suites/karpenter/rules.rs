//! Rules of Karpenter that the recorded cases do not show.

use rstest::rstest;
use serde_json::json;
use towtank::{Cluster, Objects, Result, Scenario, hours, minutes};

use crate::support::{assert_in_order, fixture, play};

#[rstest]
#[case::out_of_stock("out-of-stock", &["out of stock", "launched Standard_D4als_v6 on-demand", "1h0m", "spot at $0.0344"])]
#[case::over_quota("over-quota", &["quota of 2 CPUs exceeded", "insufficient capacity", "Standard_D2als_v6", "10m"])]
#[case::spot_eviction("spot-eviction", &["took its spot machine back", "its machine is gone", "launched", "bound"])]
#[case::never_joins("never-joins", &["15m1s", "has not registered", "launched", "Ready"])]
#[case::budget_schedule("budget-schedule", &["2h0m15s", "as it is empty"])]
#[case::grace_period("grace-period", &["expired after 1h", "not evicted yet", "1h9m31s", "terminationGracePeriod"])]
#[case::do_not_disrupt_for("do-not-disrupt-for", &["31m10s", "NodeClassDrift", "Ready", "evicted"])]
#[case::spot_to_spot("spot-to-spot", &["Standard_D16als_v6 spot", "NodePool general patched", "underutilized"])]
#[case::other_provider("other-provider", &["launched large on-demand in north-"])]
#[case::invalid_pools("invalid-pools", &["no NodePool is ready"])]
#[case::beside_kueue("beside-kueue", &["admitted", "for 1 pod of plain", "Complete 1/1", "as it is empty"])]
#[case::beside_a_pool("beside-a-pool", &["for 3 pods of web", "0 → 2"])]
fn a_scenario_tells_its_story(#[case] name: &str, #[case] story: &[&str]) -> Result {
    play(&format!("karpenter/{name}"), async |tank| {
        assert_in_order(&tank.timeline(), story);
        assert_eq!(tank.warnings(), [""; 0]);
        Ok(())
    })
}

#[test]
fn a_month_with_a_pod_that_never_fits_passes_without_a_write() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        tank.apply_path(fixture("karpenter/manifests/pool.yaml")).await?;
        tank.apply_path(fixture("karpenter/manifests/web.yaml")).await?;
        tank.apply_path(fixture("karpenter/manifests/batch.yaml")).await?;
        tank.advance(hours(2)).await;
        let state = async || Ok::<_, towtank::Error>((tank.get(&Objects::of("nodeclaims")).await?, tank.timeline()));
        let before = state().await?;
        tank.advance(hours(29 * 24)).await;
        assert_eq!(state().await?, before);
        tank.expect(&Objects::of("events").count(0)).await?;

        tank.advance(hours(24)).await;
        assert_in_order(&tank.timeline(), &["720h0m1s", "expired after 720h", "launched", "bound"]);
        Ok(())
    })
}

#[test]
fn an_early_reason_hides_the_real_one_for_two_minutes() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        tank.apply_path(fixture("karpenter/manifests/pool.yaml")).await?;
        tank.patch(
            "{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: general},
              spec: {template: {metadata: {annotations: {karpenter.sh/do-not-disrupt: 'true'}}}}}",
        )
        .await?;
        tank.apply_path(fixture("karpenter/manifests/web.yaml")).await?;
        let blocked = |message: &str, count| {
            let event = json!({"involvedObject": {"kind": "Node"}, "reason": "DisruptionBlocked", "message": message});
            Objects::of("events").count(count).matching(event)
        };
        tank.advance(minutes(2)).await;
        tank.expect(&blocked("Node isn't initialized", 1)).await?;
        tank.expect(&blocked("*do-not-disrupt*", 0)).await?;
        tank.advance(minutes(1)).await;
        tank.expect(&blocked("*do-not-disrupt*", 1)).await
    })
}

#[test]
#[ignore = "it takes over ten seconds in a debug build"]
fn two_thousand_pods_get_their_nodes() -> Result {
    let scenario = Scenario::from_file(fixture("karpenter/two-thousand-pods.yaml"))?;
    towtank::run(scenario.cluster(), async |tank| {
        tank.play(&scenario).await?;
        tank.expect(&Objects::of("pods").are("Running").count(2_000)).await
    })
}
