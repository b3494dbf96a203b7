//! Why a workload has its replicas, and why a node comes, stays or goes. Each time that is named is held to the run.

use std::time::Duration;

use towtank::{Objects, Result, Scenario, Tank, hours, minutes, seconds};

use crate::support::{assert_in_order, fixture};

fn after(scenario: &str, check: impl AsyncFnOnce(&Tank) -> Result) -> Result {
    let scenario = Scenario::from_file(fixture(&format!("why-it-scales/{scenario}.yaml")))?;
    towtank::run(scenario.cluster().target("fake")?, async |tank| {
        tank.play(&scenario).await?;
        check(tank).await
    })
}

/// What stands above the history.
async fn why(tank: &Tank, kind: &str, name: &str) -> Result<String> {
    let text = tank.explain(&Objects::of(kind).named(name)).await?.to_string();
    Ok(text.split("\nSo far\n").next().unwrap().to_owned())
}

async fn says(tank: &Tank, kind: &str, cases: &[(&str, &[&str])]) -> Result {
    for (name, parts) in cases {
        assert_in_order(&why(tank, kind, name).await?, parts);
    }
    Ok(())
}

/// Lets time pass until then, and asserts that the timeline gains the line at that very time.
async fn happens_at(tank: &Tank, time: Duration, what: &str) -> Result {
    tank.advance(time - tank.elapsed() - seconds(1)).await;
    assert!(!tank.timeline().contains(what), "{what:?} is early in:\n{}", tank.timeline());
    tank.advance(seconds(1)).await;
    assert!(tank.timeline().contains(what), "{what:?} is late in:\n{}", tank.timeline());
    Ok(())
}

#[test]
fn an_hpa_shows_the_metric_and_the_rule_that_decide() -> Result {
    after("hpa", async |tank| {
        let cases: &[(&str, &[&str])] = &[
            ("memory-bound", &["memory sets the count, not cpu", "2 pods × 0.725 = 1.45, rounded up", "0.5 times"]),
            ("windowed", &["asks for 1", "window of scaleDown, 300s", "4 or more until 11m0s"]),
            ("paced", &["asks for 16", "allows 1 pod in 300s: as far as 4, and no further before 10m15s"]),
            ("half-blind", &["cannot read lag", "the others can only raise the count", "cpu asks for 1"]),
            ("capped", &["that asks for 16, but maxReplicas is 3"]),
            ("floored", &["keeps 3 replicas: minReplicas is 3, and no metric asks for more than 1"]),
            ("unrequested", &["missing request for cpu in container main"]),
            ("crowded", &["Insufficient cpu", "1 pod not yet ready, counted as idle", "the count stays"]),
            ("stopped", &["an HPA leaves a target with 0 replicas alone"]),
            ("fixed", &["spec.replicas is 1, and no HPA or ScaledObject"]),
        ];
        says(tank, "Deployment", cases).await?;
        for kind in ["StatefulSet", "HorizontalPodAutoscaler"] {
            says(tank, kind, &[("tolerant", &["1.06 times the target is within the tolerance of 10%"])]).await?;
        }
        says(tank, "HorizontalPodAutoscaler", &[("crowded", &["keeps 2 replicas", "Insufficient cpu"])]).await?;

        let waiting = tank.waiting().await?;
        assert!(waiting.contains("capped") && !waiting.contains("memory-bound"), "{waiting}");
        assert!(waiting.contains("windowed, since 6m15s"), "{waiting}");
        happens_at(tank, minutes(10) + seconds(15), "paced scaled from 4 to 5").await?;
        happens_at(tank, minutes(11), "windowed scaled from 4 to 1").await
    })
}

#[test]
fn a_scaled_object_shows_its_triggers_and_its_hpa() -> Result {
    after("scaled-objects", async |tank| {
        let cases: &[(&str, &[&str])] = &[
            ("dormant", &["rests at 0", "reads 30, and is inactive: its activation threshold is 50"]),
            ("cooling", &["the cooldown ends at 8m20s", "the poll at 8m30s takes its target to 0"]),
            ("idle", &["its idleReplicaCount, 0", "its cron window is closed until 2h0m0s"]),
            ("floored", &["minReplicaCount is 1", "govern only the step to and from 0"]),
            ("paused", &["paused-replicas is \"2\""]),
            ("falling-back", &["the fallback asks for 3", "keeps 6 replicas: cpu sets the count, not s1-prometheus"]),
            ("combined", &["the formula \"a + b\" gives 60"]),
            ("combined", &["60 in all / 25 = 2.4, rounded up"]),
            ("partitioned", &["reads 500", "for its 4 partitions it reports 40"]),
        ];
        for kind in ["ScaledObject", "Deployment"] {
            says(tank, kind, cases).await?;
        }
        assert!(!why(tank, "ScaledObject", "falling-back").await?.contains("fallback sets"));
        let waiting = tank.waiting().await?;
        assert!(waiting.contains("cooling, since 5m15s") && !waiting.contains("partitioned"), "{waiting}");
        happens_at(tank, minutes(8) + seconds(30), "cooling scaled from 1 to 0").await?;
        happens_at(tank, hours(2), "idle scaled from 0 to 2").await
    })
}

#[test]
fn a_scaled_job_shows_its_strategy_and_a_hint_stands_once() -> Result {
    after("scaled-jobs", async |tank| {
        let cases: &[(&str, &[&str])] = &[
            ("plain", &["the default strategy", "2 called for − 2 unfinished"]),
            ("eager", &["the eager strategy deducts no running Job", "5 Jobs unfinished", "2 called for"]),
            ("accurate", &["the accurate strategy deducts only pending Jobs", "room for 5 − 5"]),
            ("custom", &["the custom strategy", "2 called for − 1 − 1 unfinished × 1"]),
            ("summed", &["multipleScalersCalculation is sum", "3 Jobs"]),
            ("warm", &["3 Jobs unfinished", "minReplicaCount keeps 1 Job on top"]),
            ("blind", &["1 called for − 2 unfinished", "reads 1 (without 2 in flight)"]),
        ];
        says(tank, "ScaledJob", cases).await?;
        let all = [tank.explain(&Objects::of("Job")).await?.to_string(), tank.waiting().await?];
        for text in all.into_iter().chain([why(tank, "ScaledJob", "eager").await?]) {
            assert_eq!(text.matches("towtank/run-for").count(), 1, "{text}");
        }
        Ok(())
    })
}

#[test]
fn karpenter_shows_its_budgets_limits_and_deadlines() -> Result {
    after("karpenter", async |tank| {
        let pools: &[(&str, &[&str])] = &[
            ("nightly", &["no active budget limits Underutilized", "until 12h0m0s (Tue 00:00 UTC)", "Empty to 0"]),
            ("frozen", &["limits Underutilized, Empty, Drifted to 0 at a time, until 5h0m0s", "on Node frozen-"]),
            ("limited", &["uses 2 of 3 cpu in its limits", "exceed limits for nodepool"]),
            ("stuck", &["has not joined", "gives up at 15m1s"]),
        ];
        says(tank, "NodePool", pools).await?;
        assert!(!why(tank, "NodePool", "frozen").await?.contains("exceed limits"));
        says(tank, "Deployment", &[("stuck", &["of NodePool stuck, has not joined", "gives up at 15m1s"])]).await?;
        let nodes: &[(&str, &[&str])] = &[
            ("patient-*", &["within consolidateAfter", "runs from 3m0s to 33m0s"]),
            ("limited-*", &["Can't replace with a cheaper node", "requests count, not use"]),
            ("expiring-*", &["do-not-disrupt", "it expires at 1h0m1s", "terminationGracePeriod, 10m"]),
        ];
        for kind in ["Node", "NodeClaim"] {
            says(tank, kind, nodes).await?;
        }
        assert!(!why(tank, "Node", "patient-*").await?.contains("non-empty"));
        let findings = tank.findings().await?;
        assert!(matches!(&findings[..], [only] if !only.to_string().contains("never")), "{findings:#?}");

        happens_at(tank, minutes(15) + seconds(1), "its node has not registered within 15m").await?;
        happens_at(tank, hours(1) + seconds(1), "it has expired after 1h").await?;
        tank.wait_until(&Objects::of("Node").labelled("karpenter.sh/nodepool=patient").count(0), minutes(1)).await?;
        Ok(())
    })
}

#[test]
fn the_autoscaler_says_whose_requests_keep_a_node_and_until_when() -> Result {
    after("autoscaler", async |tank| {
        let nodes: &[(&str, &[&str])] = &[
            ("agents-0", &["it is empty, but DaemonSets", "75% of its cpu", "only at 50% or less"]),
            ("floor-0", &["the minimum of pool floor is 1"]),
            ("freed-0", &["looks again at 5m10s", "pod default/bare held it, and has gone"]),
            ("spare-0", &["unneeded since 10s, so it does not go before 10m10s"]),
            ("system-0", &["is a system pod", "may be evicted from 1h0m0s"]),
        ];
        says(tank, "Node", nodes).await?;
        happens_at(tank, minutes(10) + seconds(10), "spare-0 to be removed").await?;
        tank.advance(minutes(10)).await;
        let gone = tank.explain(&Objects::of("Node").named("spare-0")).await.unwrap_err().to_string();
        assert_in_order(&gone, &["there is no", "it has gone", "to be removed: empty"]);

        assert!(tank.findings().await?.is_empty(), "the system pod's node does go");
        tank.wait_until(&Objects::of("Node").named("system-0").count(0), hours(1)).await?;
        Ok(())
    })
}

#[test]
fn a_pod_is_told_of_the_node_that_does_not_join_and_then_why_it_runs_elsewhere() -> Result {
    after("never-joins", async |tank| {
        let parts: &[&str] = &["spot-0 of pool spot has not joined", "gives up on it at 15m20s", "expander priority"];
        says(tank, "Deployment", &[("web", parts)]).await?;
        says(tank, "Pod", &[("web-*", parts)]).await?;
        happens_at(tank, minutes(15) + seconds(20), "spot-0 never joined").await?;
        tank.advance(minutes(4)).await;
        let parts: &[&str] = &["on Pool regular", "pool spot was in backoff until 20m10s"];
        says(tank, "Deployment", &[("web", parts)]).await?;
        says(tank, "Node", &[("regular-0", parts)]).await
    })
}
