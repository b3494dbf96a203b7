//! The chain of causes for one object, and what becomes of it.

use towtank::{ErrorKind, Objects, Result, Scenario, hours, minutes};

use crate::support::{assert_in_order, fixture};

/// The forecast for an object after the steps of a scenario.
fn forecast(scenario: &str, kind: &str, name: &str) -> String {
    let scenario = Scenario::from_file(fixture(&format!("{scenario}.yaml"))).unwrap();
    let explanation = towtank::run(scenario.cluster().target("fake").unwrap(), async |tank| {
        tank.play(&scenario).await?;
        tank.forecast(&Objects::of(kind).named(name), hours(24)).await
    });
    explanation.unwrap().to_string()
}

#[test]
fn a_job_short_of_quota_is_told_who_holds_it_and_when_it_starts() {
    let parts =
        ["waits at 4m0s", "0 of 8 nvidia.com/gpu free", "Job default/first holds 4", "It starts at 10m2s, in 6m2s."];
    assert_in_order(&forecast("input/busy", "Job", "third"), &parts);
    assert_in_order(&forecast("input/busy", "Workload", "job-third-*"), &parts);
}

#[test]
fn an_admitted_job_waits_until_its_pod_runs() {
    for (kind, name) in [("Job", "second"), ("Pod", "second-*"), ("Workload", "job-second-*")] {
        let parts =
            ["waits at 4m0s", "scheduler, on", "Insufficient nvidia.com/gpu", "bound to gpu-1", "It starts at 5m"];
        assert_in_order(&forecast("input/busy", kind, name), &parts);
    }
    assert!(forecast("input/busy", "Job", "first").starts_with("Job default/first does not wait"));
}

#[test]
fn the_chain_reaches_from_the_queue_to_the_pool_that_is_refused() {
    let text = forecast("aks-provisioning/troubleshooting", "Job", "too-large");
    let parts = [
        "kueue, on Workload",
        "kueue-provisioning, on",
        "autoscaler, on ProvisioningRequest",
        "pool scalepool: at its",
    ];
    assert_in_order(&text, &parts);
    assert!(!text.contains("It starts"), "{text}");
}

#[test]
fn a_job_that_nothing_can_help_never_starts() {
    let text = forecast("findings/uncovered-resource", "Job", "train");
    assert_in_order(&text, &["resource cpu unavailable in ClusterQueue", "It never starts: nothing more is due"]);
}

#[test]
fn a_node_is_told_what_keeps_it_and_when_it_goes() {
    let parts = ["What keeps it", "safe-to-evict", "1 pod of ReplicaSet default/dashboard-", "It never goes"];
    assert_in_order(&forecast("findings/idle-node", "Node", "gpu-0"), &parts);
    assert_in_order(&forecast("input/busy", "Node", "gpu-1"), &["is NotReady", "It goes at"]);
}

#[test]
fn a_preempted_job_is_told_by_whom_and_explaining_takes_no_time() -> Result {
    let scenario = Scenario::from_file(fixture("findings/preemption-loop.yaml"))?;
    towtank::run(scenario.cluster().target("fake")?, async |tank| {
        tank.play(&scenario).await?;
        let train = Objects::of("Job").named("train");
        tank.wait_until(&train.are("Suspended"), minutes(10)).await?;
        let before = (tank.elapsed(), tank.timeline());
        let text = tank.explain(&train).await?.to_string();
        assert_in_order(
            &text,
            &["Why", "it was preempted by Job default/urgent", "Job default/urgent holds 4", "So far"],
        );
        assert_eq!((tank.elapsed(), tank.timeline()), before);

        let error = tank.explain(&Objects::of("Job").named("trian")).await.map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert!(error.to_string().ends_with("did you mean `train`?"), "{error}");
        Ok(())
    })
}

#[test]
fn a_job_that_is_cleaned_up_as_it_ends_has_still_started() -> Result {
    let pool = "nodePools: [{name: main, instanceType: Standard_D2s_v3, minCount: 0, maxCount: 1}]";
    towtank::run(towtank::Cluster::from_yaml(pool)?.target("fake")?, async |tank| {
        tank.generate_jobs("{count: 1, keepFor: 0s, each: {cpu: 1, duration: 0s}}").await?;
        let text = tank.forecast(&Objects::of("Job"), hours(1)).await?.to_string();
        assert_in_order(&text, &["waits at 0s", "1 pod of Job default/job-1 succeeded", "It starts at"]);
        Ok(())
    })
}
