//! The HorizontalPodAutoscaler and the metrics APIs.

use rstest::rstest;
use serde_json::json;
use towtank::{Expectation, Objects, Result, Tank, hours, minutes, seconds};

use super::{condition, only, replicas, roomy, scale_to, scalings_until, worker};

const BACKLOG: &str =
    "{type: External, external: {metric: {name: backlog}, target: {type: AverageValue, averageValue: 5}}}";
const CPU: &str = "{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}";

fn hpa(name: &str, metrics: &str, behavior: &str) -> String {
    let target = "{apiVersion: apps/v1, kind: Deployment, name: worker}";
    let spec = format!("{{scaleTargetRef: {target}, maxReplicas: 20, metrics: [{metrics}], behavior: {behavior}}}");
    format!("{{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {{name: {name}}}, spec: {spec}}}")
}

async fn start(tank: &Tank, replicas: i64, metrics: &str, behavior: &str) -> Result {
    tank.apply(&worker(replicas)).await?;
    tank.apply(&hpa("worker", metrics, behavior)).await
}

async fn backlog(tank: &Tank, value: u32) -> Result {
    tank.set_metric(&format!("{{name: backlog, value: {value}}}")).await
}

/// The seconds and counts are those observed on kube-controller-manager 1.34.3, whose syncs drift later.
#[rstest]
#[case::no_behavior("null", &[(30, 4), (45, 8), (60, 16), (75, 20), (437, 3), (783, 1)])]
#[case::empty_behavior("{}", &[(31, 5), (46, 10), (61, 20), (438, 3), (784, 1)])]
#[case::short_window("{scaleDown: {stabilizationWindowSeconds: 30}}", &[(31, 5), (46, 10), (61, 20), (167, 3)])]
#[case::four_pods_a_minute(
    "{scaleDown: {stabilizationWindowSeconds: 0, policies: [{type: Pods, value: 4, periodSeconds: 60}]}}",
    &[(31, 5), (46, 10), (61, 20), (154, 16), (214, 12), (274, 8), (335, 4), (395, 3)],
)]
fn it_follows_the_observed_timelines_within_one_sync(
    #[case] behavior: &str,
    #[case] observed: &[(u64, i64)],
) -> Result {
    towtank::run(roomy(""), async |tank| {
        backlog(tank, 0).await?;
        start(tank, 0, BACKLOG, behavior).await?;
        let mut scalings = scalings_until(tank, 22).await;
        assert_eq!(condition(tank, "hpa", "ScalingActive").await, "False ScalingDisabled");

        backlog(tank, 100).await?;
        scale_to(tank, 1).await?;
        scalings.extend(scalings_until(tank, 142).await);
        backlog(tank, 12).await?;
        scalings.extend(scalings_until(tank, 151).await);
        let stabilised = condition(tank, "hpa", "AbleToScale").await == "True ScaleDownStabilized";
        assert_eq!(stabilised, !behavior.contains("policies"));
        scalings.extend(scalings_until(tank, 487).await);
        if observed.last().is_some_and(|(second, _)| *second > 487) {
            backlog(tank, 0).await?;
            scalings.extend(scalings_until(tank, 800).await);
            assert_eq!(condition(tank, "hpa", "ScalingLimited").await, "True TooFewReplicas");
        }

        let close = |((ours, count), (theirs, wanted)): (&(u64, i64), &(u64, i64))| {
            count == wanted && ours.abs_diff(*theirs) < 15
        };
        assert!(scalings.len() == observed.len() && scalings.iter().zip(observed).all(close), "{scalings:?}");
        Ok(())
    })
}

#[test]
fn syncs_that_were_slept_through_still_hold_a_scale_down() -> Result {
    towtank::run(roomy(""), async |tank| {
        backlog(tank, 20).await?;
        start(tank, 4, BACKLOG, "null").await?;
        tank.advance(hours(1) + seconds(5)).await;
        backlog(tank, 5).await?;
        assert_eq!(scalings_until(tank, 4000).await, [(3900, 1)]);
        Ok(())
    })
}

#[rstest]
#[case::cpu(CPU, "load", "{workload: worker, cpu: 3}", 6)]
#[case::memory(
    "{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}",
    "load",
    "{workload: worker, memory: 5Gi}",
    5
)]
#[case::container(
    "{type: ContainerResource, containerResource: {name: cpu, container: main, target: {type: Utilization, averageUtilization: 50}}}",
    "load",
    "{workload: worker, container: main, cpu: 2}",
    4
)]
#[case::pods(
    "{type: Pods, pods: {metric: {name: rps}, target: {type: AverageValue, averageValue: 10}}}",
    "load",
    "{workload: worker, metrics: {rps: 70}}",
    7
)]
#[case::object(
    "{type: Object, object: {describedObject: {apiVersion: networking.k8s.io/v1, kind: Ingress, name: front}, \
     metric: {name: hits}, target: {type: AverageValue, averageValue: 100}}}",
    "metric",
    "{name: hits, value: 800}",
    8
)]
#[case::external_value(
    "{type: External, external: {metric: {name: lag}, target: {type: Value, value: 10}}}",
    "metric",
    "{name: lag, value: 12}",
    20
)]
fn each_kind_of_metric_sets_the_count(
    #[case] metric: &str,
    #[case] verb: &str,
    #[case] setting: &str,
    #[case] wanted: i64,
) -> Result {
    towtank::run(roomy(""), async |tank| {
        start(tank, 2, metric, "null").await?;
        if verb == "load" {
            tank.set_load(setting).await?
        } else {
            tank.set_metric(setting).await?
        }
        tank.advance(minutes(10)).await;
        assert_eq!(replicas(tank).await, wanted, "{}", tank.timeline());
        assert_eq!(condition(tank, "hpa", "ScalingActive").await, "True ValidMetricFound");
        assert_eq!(tank.warnings(), [""; 0]);
        Ok(())
    })
}

#[test]
fn a_failing_metric_lets_the_others_raise_the_count_but_not_lower_it() -> Result {
    towtank::run(roomy(""), async |tank| {
        backlog(tank, 20).await?;
        start(tank, 2, &format!("{CPU}, {BACKLOG}"), "null").await?;
        assert_eq!(scalings_until(tank, 60).await, [(15, 4)]);

        backlog(tank, 0).await?;
        tank.advance(hours(1)).await;
        assert_eq!(replicas(tank).await, 4);
        assert_eq!(condition(tank, "hpa", "ScalingActive").await, "False FailedGetResourceMetric");
        tank.expect(&Objects::of("hpa").exist().because("no metrics returned from resource metrics API")).await?;

        tank.set_load("{workload: worker, cpu: 100m}").await?;
        tank.advance(seconds(15)).await;
        assert_eq!(replicas(tank).await, 1);
        Ok(())
    })
}

#[test]
fn two_hpas_on_the_same_pods_both_stop_until_one_goes() -> Result {
    towtank::run(roomy(""), async |tank| {
        backlog(tank, 10).await?;
        start(tank, 2, BACKLOG, "null").await?;
        tank.apply(&hpa("rival", BACKLOG, "null")).await?;
        tank.advance(minutes(1)).await;
        let ambiguous = json!({"status": {"conditions": [{"type": "ScalingActive", "reason": "AmbiguousSelector"}]}});
        tank.expect(&Objects::of("hpa").count(2).matching(ambiguous)).await?;

        tank.delete(&Objects::of("hpa").named("rival")).await?;
        tank.advance(seconds(15)).await;
        assert_eq!(condition(tank, "hpa", "ScalingActive").await, "True ValidMetricFound");
        Ok(())
    })
}

#[test]
fn an_hpa_finds_a_target_that_comes_later_and_follows_a_ramp() -> Result {
    towtank::run(roomy(""), async |tank| {
        tank.apply(&hpa("worker", BACKLOG, "null")).await?;
        tank.advance(minutes(5)).await;
        assert_eq!(condition(tank, "hpa", "AbleToScale").await, "False FailedGetScale");
        tank.apply(&worker(1)).await?;
        tank.set_metric("{name: backlog, value: 20, over: 4m}").await?;
        assert_eq!(scalings_until(tank, 600).await, [(375, 2), (435, 3), (510, 4)]);
        assert_eq!(only(tank, "hpa").await["status"]["currentMetrics"][0]["external"]["current"]["averageValue"], "5");
        Ok(())
    })
}

#[test]
fn the_resource_api_shares_a_load_among_the_pods_and_sums_it_by_node() -> Result {
    towtank::run(roomy(""), async |tank| {
        tank.apply(&worker(2)).await?;
        tank.set_load("{workload: worker, cpu: 1500m, memory: 1Gi}").await?;
        let reply = |path: &str| Expectation::reply(format!("/apis/metrics.k8s.io/v1beta1/{path}"), 200);
        let pod = json!({"containers": [{"name": "main", "usage": {"cpu": "750m", "memory": "512Mi"}}]});
        tank.expect(&reply("pods?labelSelector=app%3Dworker").matching(json!({"items": [pod, pod]}))).await?;
        tank.expect(&reply("pods?labelSelector=app%3Dother").matching(json!({"items": []}))).await?;
        tank.expect(&reply("nodes").matching(json!({"items": [{"usage": {"cpu": "1500m", "memory": "1Gi"}}]}))).await
    })
}

#[rstest]
#[case("load: {workload: web}", "give the workload's cpu, memory or metrics")]
#[case("load: {workload: web, cpu: -1}", "usage cannot be negative")]
#[case("load: {workload: deployment/web, cpu: 1}", "write the name alone")]
#[case("metric: {name: rps}", "either a value or an error")]
#[case("queue: {name: orders, drainRate: 2}", "name the consumer")]
#[case("queue: {name: orders, fillRate: -2}", "a rate is from 0")]
#[case("queue: {name: orders, lenght: 2}", "did you mean `length`?")]
fn a_bad_load_step_is_refused_before_anything_runs(#[case] step: &str, #[case] complaint: &str) {
    let error = towtank::Scenario::from_yaml(&format!("steps:\n  - {step}")).err().unwrap().to_string();
    assert!(error.contains(complaint) && error.contains("<scenario>:2"), "{error}");
}
