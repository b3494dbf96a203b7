//! The workshop on scheduling with Karpenter, and the cluster scaling guide's claim about right-sized nodes.

use std::ops::RangeInclusive;

use rstest::rstest;
use towtank::{Result, Scenario, Tank};

use super::{SIZE, layout};
use crate::support::{assert_in_order, fixture, play};

const ZONE: &str = "topology.kubernetes.io/zone";
const EXERCISES: [&str; 5] = ["three-zones", "one-zone", "two-zones", "priority", "spot-and-on-demand"];

/// What an exercise claims, beyond the expectations in its file.
async fn check_exercise(name: &str, tank: &Tank) -> Result {
    let (big, small) = ("Standard_D4pls_v6", "Standard_D2pls_v6");
    match name {
        "three-zones" | "one-zone" => {
            let expected = [format!("{small}: 1"), format!("{big}: 3"), format!("{big}: 3"), format!("{big}: 3")];
            assert_eq!(layout(tank, &[SIZE]).await?, expected);
        }
        "two-zones" => {
            let expected = ["swedencentral-1: 2", "swedencentral-1: 3", "swedencentral-2: 2", "swedencentral-2: 3"];
            assert_eq!(layout(tank, &[ZONE]).await?, expected);
        }
        "priority" => assert!(!tank.timeline().contains("preempted")),
        "spot-and-on-demand" => {
            assert_eq!(layout(tank, &["karpenter.sh/capacity-type"]).await?, ["on-demand: 1", "spot: 3"]);
            let story = ["underutilized", "saves $0.0658 an hour", small, "Ready", "evicted", "removed"];
            assert_in_order(&tank.timeline(), &story);
        }
        _ => panic!("{name} is no exercise"),
    }
    Ok(())
}

#[rstest]
fn an_exercise_ends_as_the_workshop_says(
    #[values("three-zones", "one-zone", "two-zones", "priority", "spot-and-on-demand")] name: &str,
) -> Result {
    play(&format!("karpenter-workshop/{name}"), async |tank| check_exercise(name, tank).await)
}

fn sweep(seeds: RangeInclusive<u64>) -> Result {
    for name in EXERCISES {
        let scenario = Scenario::from_file(fixture(&format!("karpenter-workshop/{name}.yaml")))?;
        for seed in seeds.clone() {
            eprintln!("{name}, seed {seed}");
            towtank::run(scenario.cluster().seed(seed), async |tank| {
                tank.play(&scenario).await?;
                check_exercise(name, tank).await
            })?;
        }
    }
    Ok(())
}

#[test]
fn the_claims_hold_for_other_seeds() -> Result {
    sweep(1..=2)
}

#[test]
#[ignore = "250 runs take over a minute in a debug build"]
fn the_claims_hold_for_fifty_seeds() -> Result {
    sweep(1..=50)
}

#[test]
fn high_priority_pods_that_come_late_preempt() -> Result {
    play("karpenter-workshop/priority-low-first", async |tank| {
        assert_in_order(&tank.timeline(), &["7 pods", "bound", "preempted", "4 pods", "bound"]);
        Ok(())
    })
}

#[test]
fn arm64_costs_less_than_amd64() -> Result {
    play("karpenter-workshop/cost", async |tank| {
        assert_in_order(&tank.timeline(), &["on amd64", "87.89", "on arm64", "67.60"]);
        Ok(())
    })
}

#[test]
fn the_workshops_price_needs_spot_at_eleven_percent() -> Result {
    play("karpenter-workshop/cost-cheaper-spot", async |tank| {
        assert_eq!((tank.bill().hourly() * 730.0).round(), 59.0);
        Ok(())
    })
}

#[test]
fn a_pool_keeps_to_its_zones() -> Result {
    play("karpenter-workshop/pool-zones", async |tank| {
        assert!(!tank.timeline().contains("swedencentral-2") && !tank.timeline().contains("disrupted"));
        Ok(())
    })
}

#[test]
fn a_zone_without_the_size_is_named_as_the_reason() -> Result {
    play("karpenter-workshop/zone-not-offered", async |tank| {
        assert_in_order(
            &tank.waiting().await?,
            &["a required offering", "topology.kubernetes.io/zone In [swedencentral-"],
        );
        Ok(())
    })
}

#[test]
fn right_sized_nodes_cost_less_than_a_pool_of_one_size() -> Result {
    play("cluster-scaling/right-sized-nodes", async |tank| {
        let hourly = ["onesize", "any-size"].map(|pool| format!("{:.3}", tank.bill().of_pool(pool).hourly()));
        assert_eq!(hourly, ["0.816", "0.453"]);
        Ok(())
    })
}
