//! KEDA's ScaledObjects.

use rstest::rstest;
use serde_json::json;
use towtank::{Objects, Result, Tank, hours, minutes, seconds};

use super::{ORDERS, condition, only, replicas, roomy, scale_to, scaled_object, scalings_until, worker};

async fn start(tank: &Tank, replicas: i64, spec: &str) -> Result {
    tank.apply(&worker(replicas)).await?;
    tank.apply(&scaled_object(spec)).await
}

async fn orders(tank: &Tank, setting: &str) -> Result {
    tank.set_queue(&format!("{{name: orders, {setting}}}")).await
}

async fn annotate(tank: &Tank, name: &str, value: &str) -> Result {
    let metadata = format!("{{name: worker, annotations: {{autoscaling.keda.sh/{name}: {value}}}}}");
    tank.patch(&format!("{{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {metadata}}}")).await
}

#[test]
fn the_cooldown_runs_from_the_last_active_poll_however_long_that_state_lasted() -> Result {
    towtank::run(roomy(""), async |tank| {
        start(tank, 3, &format!("cooldownPeriod: 60, triggers: [{ORDERS}]")).await?;
        assert_eq!(replicas(tank).await, 0, "a target that was never active is zeroed at once");
        orders(tank, "length: 10").await?;
        assert_eq!(scalings_until(tank, 60).await, [(30, 1), (45, 2)]);

        tank.advance(hours(1) - seconds(50)).await;
        orders(tank, "length: 0").await?;
        assert_eq!(scalings_until(tank, 3640).await, []);
        assert_eq!(condition(tank, "so", "Active").await, "False ScalerCooldown");
        assert_eq!(scalings_until(tank, 3700).await, [(3660, 0)], "it does not wait for the HPA's window");
        assert_eq!(only(tank, "so").await["status"]["lastActiveTime"], "2026-01-01T01:00:00Z");
        assert_eq!(tank.warnings(), [""; 0]);
        Ok(())
    })
}

#[test]
fn it_wakes_strictly_above_the_activation_threshold_from_idle_to_the_minimum() -> Result {
    towtank::run(roomy(""), async |tank| {
        let trigger = "{type: rabbitmq, metadata: {host: 'amqp://mq', queueName: orders, mode: QueueLength, value: '50', activationValue: '7'}}";
        start(
            tank,
            1,
            &format!("idleReplicaCount: 0, minReplicaCount: 3, initialCooldownPeriod: 40, triggers: [{trigger}]"),
        )
        .await?;
        orders(tank, "length: 7").await?;
        assert_eq!(scalings_until(tank, 100).await, [(15, 3), (60, 0)]);
        orders(tank, "add: 1").await?;
        assert_eq!(scalings_until(tank, 200).await, [(120, 3)]);
        Ok(())
    })
}

#[test]
fn the_hpa_has_a_metric_for_each_trigger_and_is_put_back_when_changed() -> Result {
    towtank::run(roomy(""), async |tank| {
        let cpu = "{type: cpu, metricType: Utilization, metadata: {value: '60'}}";
        let cron = "{type: cron, metadata: {timezone: Europe/Oslo, start: '0 */6 * * *', end: '30 */6 * * *', desiredReplicas: '2'}}";
        let advanced = "{horizontalPodAutoscalerConfig: {behavior: {scaleDown: {stabilizationWindowSeconds: 10}}}}";
        start(tank, 1, &format!("advanced: {advanced}, triggers: [{cpu}, {ORDERS}, {cron}]")).await?;
        let selector = json!({"matchLabels": {"scaledobject.keda.sh/name": "worker"}});
        let hpa = Objects::of("hpa").named("keda-hpa-worker").exist().matching(json!({
            "metadata": {"labels": {"app.kubernetes.io/managed-by": "keda-operator"}, "ownerReferences": [{"kind": "ScaledObject"}]},
            "spec": {"minReplicas": 1, "maxReplicas": 100, "behavior": {"scaleDown": {"stabilizationWindowSeconds": 10}}, "metrics": [
                {"external": {"metric": {"name": "s1-azure-servicebus-orders", "selector": selector}, "target": {"averageValue": "5"}}},
                {"external": {"metric": {"name": "s2-cron-Europe-Oslo-0xSl6xxx-30xSl6xxx"}}},
                {"resource": {"name": "cpu", "target": {"averageUtilization": 60}}},
            ]},
        }));
        tank.expect(&hpa).await?;
        let change = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: keda-hpa-worker}, spec: {maxReplicas: 2}}";
        tank.patch(change).await?;
        tank.expect(&hpa).await?;
        tank.delete(&Objects::of("hpa")).await?;
        tank.expect(&hpa).await
    })
}

#[test]
fn an_error_scales_nothing_down() -> Result {
    towtank::run(roomy(""), async |tank| {
        orders(tank, "length: 10").await?;
        start(tank, 2, &format!("triggers: [{ORDERS}]")).await?;
        orders(tank, "length: 0, error: unreachable").await?;
        tank.advance(hours(1)).await;
        assert_eq!(replicas(tank).await, 2);
        assert_eq!(condition(tank, "so", "Ready").await, "False TriggerError");
        assert_eq!(condition(tank, "hpa", "ScalingActive").await, "False FailedGetExternalMetric");
        tank.expect(&Objects::of("so").exist().because("a trigger fails: unreachable")).await?;

        orders(tank, "length: 0").await?;
        assert_eq!(scalings_until(tank, 3640).await, [(3615, 1), (3630, 0)]);
        assert_eq!(condition(tank, "so", "Ready").await, "True ScaledObjectReady");
        Ok(())
    })
}

/// The polls and the HPA's requests fail at 15, 30, 30 and 45 s.
#[rstest]
#[case("static", &[(45, 4), (60, 6)])]
#[case("currentReplicas", &[])]
#[case("currentReplicasIfHigher", &[(45, 4), (60, 6)])]
#[case("currentReplicasIfLower", &[])]
fn the_fallback_starts_above_its_threshold_within_the_limits_of_the_hpa(
    #[case] behavior: &str,
    #[case] wanted: &[(u64, i64)],
) -> Result {
    towtank::run(roomy(""), async |tank| {
        orders(tank, "length: 10").await?;
        start(
            tank,
            2,
            &format!("fallback: {{failureThreshold: 3, replicas: 6, behavior: {behavior}}}, triggers: [{ORDERS}]"),
        )
        .await?;
        orders(tank, "error: unreachable").await?;
        assert_eq!(scalings_until(tank, 400).await, wanted);
        assert_eq!(condition(tank, "so", "Fallback").await, "True FallbackExists");

        orders(tank, "length: 10").await?;
        tank.advance(minutes(6)).await;
        assert_eq!((replicas(tank).await, &*condition(tank, "so", "Fallback").await), (2, "False NoFallbackFound"));
        let health = json!({"s0-azure-servicebus-orders": {"numberOfFailures": 0, "status": "Happy"}});
        assert_eq!(only(tank, "so").await["status"]["health"], health);
        Ok(())
    })
}

#[test]
fn pausing_deletes_the_hpa_and_can_set_the_count() -> Result {
    towtank::run(roomy(""), async |tank| {
        orders(tank, "length: 20").await?;
        start(tank, 1, &format!("advanced: {{restoreToOriginalReplicaCount: true}}, triggers: [{ORDERS}]")).await?;
        annotate(tank, "paused-replicas", "'7'").await?;
        tank.advance(hours(1)).await;
        assert_eq!((replicas(tank).await, &*condition(tank, "so", "Paused").await), (7, "True ScaledObjectPaused"));
        tank.expect(&Objects::of("hpa").count(0)).await?;

        annotate(tank, "paused-replicas", "null").await?;
        tank.advance(minutes(6)).await;
        assert_eq!((replicas(tank).await, &*condition(tank, "so", "Paused").await), (4, "False ScaledObjectUnpaused"));

        tank.delete(&Objects::of("so")).await?;
        assert_eq!(replicas(tank).await, 1, "the original count is restored");
        tank.expect(&Objects::of("hpa").count(0)).await
    })
}

#[rstest]
#[case("paused", "maybe", 3, 0, 3)]
#[case("paused-scale-in", "'true'", 3, 0, 3)]
#[case("paused-scale-in", "'true'", 3, 25, 5)]
#[case("paused-scale-out", "'true'", 0, 25, 0)]
#[case("paused-scale-out", "'true'", 3, 25, 3)]
#[case("paused-scale-out", "'false'", 0, 25, 5)]
#[case("force-activation", "'true'", 0, 0, 1)]
fn annotations_hold_or_force_a_direction(
    #[case] name: &str,
    #[case] value: &str,
    #[case] from: i64,
    #[case] length: u32,
    #[case] to: i64,
) -> Result {
    towtank::run(roomy(""), async |tank| {
        start(tank, 0, &format!("triggers: [{ORDERS}]")).await?;
        annotate(tank, name, value).await?;
        scale_to(tank, from).await?;
        orders(tank, &format!("length: {length}")).await?;
        tank.advance(hours(1)).await;
        assert_eq!(replicas(tank).await, to);
        Ok(())
    })
}

#[test]
fn a_formula_replaces_the_triggers_and_cached_metrics_wait_for_a_poll() -> Result {
    towtank::run(roomy(""), async |tank| {
        let queues = "{type: azure-servicebus, name: waiting, useCachedMetrics: true, \
            metadata: {queueName: 'orders-.*', useRegex: 'true', connectionFromEnv: BUS}}";
        let rate = "{type: prometheus, name: rate, metadata: {serverAddress: 'http://prometheus.invalid', query: up}}";
        let modifiers = "{formula: (waiting + rate) / 2, target: '10', activationTarget: '5'}";
        tank.set_metric("{name: rate, value: 10}").await?;
        start(
            tank,
            0,
            &format!("pollingInterval: 100, advanced: {{scalingModifiers: {modifiers}}}, triggers: [{queues}, {rate}]"),
        )
        .await?;
        tank.set_queue("{name: orders-north, length: 10}").await?;
        tank.set_queue("{name: old-orders-south, length: 500}").await?;
        assert_eq!(scalings_until(tank, 110).await, [(100, 1)]);
        tank.set_queue("{name: orders-south, length: 60}").await?;
        assert_eq!(scalings_until(tank, 300).await, [(210, 4)]);
        assert_eq!(only(tank, "hpa").await["spec"]["metrics"][0]["external"]["metric"]["name"], "composite-metric");
        Ok(())
    })
}

#[rstest]
#[case("triggers: [{type: azure-servicebus, metadata: {queueName: orders}}]", "no connection setting given")]
#[case(
    "triggers: [{type: azure-queue, metadata: {connectionFromEnv: BUS}}]",
    "missing required parameter \"queueName\""
)]
#[case("triggers: [{type: rabitmq, metadata: {}}]", "no scaler found for type: rabitmq")]
#[case("triggers: [{type: redis, metadata: {listLength: many}}]", "unable to set param \"listLength\"")]
#[case("triggers: [{type: redis, metadata: {address: 'r:1', listName: l, listLength: '0'}}]", "must be positive")]
#[case(
    "minReplicaCount: 5, maxReplicaCount: 2, triggers: [{type: redis, metadata: {}}]",
    "MinReplicaCount=5 must be less"
)]
fn an_object_that_cannot_work_says_why_and_scales_nothing(#[case] spec: &str, #[case] cause: &str) -> Result {
    towtank::run(roomy(""), async |tank| {
        start(tank, 2, spec).await?;
        tank.advance(hours(1)).await;
        assert_eq!(
            (replicas(tank).await, &*condition(tank, "so", "Ready").await),
            (2, "False ScaledObjectCheckFailed")
        );
        tank.expect(&Objects::of("so").exist().because(cause)).await
    })
}

#[test]
fn an_object_becomes_ready_once_its_target_and_its_secret_exist() -> Result {
    towtank::run(roomy(""), async |tank| {
        let trigger = "{type: azure-queue, metadata: {queueName: orders}, authenticationRef: {name: storage}}";
        let spec = "{secretTargetRef: [{parameter: connection, name: keys, key: main}]}";
        tank.apply(&scaled_object(&format!("triggers: [{trigger}]"))).await?;
        tank.apply(&format!(
            "{{apiVersion: keda.sh/v1alpha1, kind: TriggerAuthentication, metadata: {{name: storage}}, spec: {spec}}}"
        ))
        .await?;
        tank.expect(&Objects::of("so").exist().because("deployments.apps \"worker\" not found")).await?;
        tank.apply(&worker(1)).await?;
        tank.expect(&Objects::of("so").exist().because("no connection setting given")).await?;
        tank.apply("{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {main: local}}").await?;
        tank.expect(&Objects::of("so").are("Ready").because("no queue or metric is named \"orders\"")).await?;
        assert_eq!(only(tank, "ta").await["status"]["scaledobjects"], "worker");
        Ok(())
    })
}

#[test]
fn the_webhook_refuses_what_upstream_does() -> Result {
    towtank::run(roomy(""), async |tank| {
        let refusal = async |manifest: String| tank.apply(&manifest).await.unwrap_err().to_string();
        let (plain, cpu) = (
            scaled_object(&format!("triggers: [{ORDERS}]")),
            "{type: cpu, metricType: Utilization, metadata: {value: '60'}}",
        );
        tank.apply(&worker(1)).await?;
        assert!(
            refusal(scaled_object(&format!("triggers: [{cpu}]")))
                .await
                .contains("only cpu/memory triggers AND minReplica is 0")
        );
        assert!(refusal(scaled_object("triggers: []")).await.contains("no triggers defined"));
        let modifiers =
            format!("advanced: {{scalingModifiers: {{formula: a + 1, target: '2'}}}}, triggers: [{ORDERS}]");
        assert!(refusal(scaled_object(&modifiers)).await.contains("unknown name a"));

        let spec = "{scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}, maxReplicas: 3}";
        tank.apply(&format!(
            "{{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {{name: own}}, spec: {spec}}}"
        ))
        .await?;
        assert!(refusal(plain.clone()).await.contains("is already managed by the hpa 'own'"));
        tank.delete(&Objects::of("hpa")).await?;
        tank.apply(&plain).await?;
        let second = refusal(plain.replacen("{name: worker}", "{name: second}", 1)).await;
        assert!(
            second.contains("admission webhook \"vscaledobject.kb.io\" denied the request: the workload 'worker'"),
            "{second}"
        );
        Ok(())
    })
}
