//! How pods run and end.

use serde_json::{Value, json};
use towtank::{Objects, Result, Tank, minutes, seconds};
use towtank_suites::json::merge;

use super::{cluster, pod_spec};

/// Runs `check` on a cluster of one node, with a pod that never restarts and has `changes` merged in.
fn with_pod(changes: Value, check: impl AsyncFnOnce(&Tank) -> Result) -> Result {
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "solo"}, "spec": pod_spec(100)});
    merge(&mut pod, &json!({"spec": {"restartPolicy": "Never"}}));
    merge(&mut pod, &changes);
    towtank::run(cluster(&json!({"nodePools": [{"name": "main"}]})), async |tank| {
        tank.apply(&pod.to_string()).await?;
        check(tank).await
    })
}

fn annotated(annotations: &Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// The columns READY, STATUS and RESTARTS.
async fn row(tank: &Tank) -> Result<String> {
    let table = tank.table(&Objects::of("Pod").in_namespace("default")).await?;
    Ok(table.lines().nth(1).unwrap_or_default().split_whitespace().skip(1).take(3).collect::<Vec<_>>().join(" "))
}

#[test]
fn a_pod_goes_through_its_init_containers() -> Result {
    let init = json!([{"name": "fetch", "image": "busybox", "command": ["sleep", "20"]}]);
    let mut changes = annotated(&json!({"towtank/run-for": "1m"}));
    changes["spec"] = json!({"initContainers": init});
    with_pod(changes, async |tank| {
        assert_eq!(row(tank).await?, "0/1 Init:0/1 0");
        tank.advance(seconds(20)).await;
        assert_eq!(row(tank).await?, "1/1 Running 0");
        tank.advance(minutes(1)).await;
        assert_eq!(row(tank).await?, "0/1 Completed 0");
        Ok(())
    })
}

#[test]
fn a_crashing_container_backs_off() -> Result {
    let mut changes = annotated(&json!({"towtank/run-for": "5s", "towtank/exit-code": "1"}));
    changes["spec"] = json!({"restartPolicy": "Always"});
    with_pod(changes, async |tank| {
        tank.advance(seconds(30)).await;
        assert_eq!(row(tank).await?, "0/1 CrashLoopBackOff 2");
        assert_eq!(tank.timeline().matches("crashes with exit code 1").count(), 1);
        Ok(())
    })
}

#[test]
fn a_deadline_ends_a_pod_that_nothing_else_would() -> Result {
    with_pod(json!({"spec": {"activeDeadlineSeconds": 90}}), async |tank| {
        let pod = Objects::of("Pod");
        tank.wait_until(&pod.are("Failed").matching(json!({"status": {"reason": "DeadlineExceeded"}})), minutes(5))
            .await?;
        assert_eq!(tank.elapsed(), seconds(90));
        Ok(())
    })
}

#[test]
fn a_slow_pod_is_killed_when_its_grace_period_ends() -> Result {
    with_pod(annotated(&json!({"towtank/stop-delay": "1h"})), async |tank| {
        let pod = Objects::of("Pod");
        tank.delete(&pod).await?;
        tank.expect(&pod.are("Terminating")).await?;
        tank.wait_until(&pod.count(0), minutes(5)).await?;
        assert_eq!(tank.elapsed(), seconds(30));
        Ok(())
    })
}

#[test]
fn a_readiness_gate_holds_a_running_pod_back() -> Result {
    with_pod(json!({"spec": {"readinessGates": [{"conditionType": "example.com/open"}]}}), async |tank| {
        let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        tank.expect(&Objects::of("Pod").are("Running").matching(ready("False"))).await?;
        let status = json!({"conditions": [{"type": "example.com/open", "status": "True"}]});
        let patch = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "solo"}, "status": status});
        tank.patch_status(&patch.to_string()).await?;
        tank.expect(&Objects::of("Pod").exist().matching(ready("True"))).await
    })
}

#[test]
fn a_pod_with_no_end_in_sight_says_so() -> Result {
    with_pod(annotated(&json!({"towtank/runfor": "1m"})), async |tank| {
        assert!(tank.warnings()[0].contains("the annotation towtank/runfor is ignored"));
        tank.expect(&Objects::of("Pod").are("Running").because("nothing says how long it runs")).await
    })
}
