//! Without any feature, Kubernetes itself works, and what needs another system names its feature.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::api::{Api, ObjectMeta, PostParams};
use towtank::{Cluster, Objects, Pool, Result, Scenario, minutes};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const QUEUED_JOB: &str = "
apiVersion: batch/v1
kind: Job
metadata: {name: nap, labels: {kueue.x-k8s.io/queue-name: lab}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: busybox, command: [sleep, '60']}]";

#[track_caller]
fn assert_names<T>(outcome: Result<T>, feature: &str, place: &str) {
    let error = outcome.err().expect("it should be refused").to_string();
    assert!(error.contains(&format!(r#"features = ["{feature}"]"#)) && error.contains(place), "{error}");
}

#[test]
fn jobs_run_on_nodes() -> Result {
    let scenario = Scenario::from_yaml(
        "
cluster: {nodePools: [{name: main, instanceType: Standard_D4s_v3}]}
steps:
  - jobs: {count: 3, each: {duration: 5m}}
  - wait: 10m
  - expect: {kind: Job, state: Complete, count: 3}",
    )?;
    towtank::run(scenario.cluster().shuffled(), async |tank| {
        tank.play(&scenario).await?;
        assert_eq!(tank.report().await?.releases(), "Kubernetes 1.34");
        Ok(())
    })
}

#[test]
fn a_cluster_file_names_the_feature() {
    for (line, feature) in [
        ("kueue: {}", "kueue"),
        ("versions: {kueue: 0.19.2}", "kueue"),
        ("operators: [JobSet]", "kueue"),
        ("autoscaler: {}", "autoscaler"),
        ("nodePools: [{name: main, maxCount: 3}]", "autoscaler"),
        ("karpenter: {}", "karpenter"),
        ("keda: {}", "keda"),
    ] {
        assert_names(Cluster::from_yaml(&format!("podRuns: []\n{line}")), feature, ":2:");
    }
    assert_names(Cluster::new().pool(Pool::new("main").autoscale(0..=3)), "autoscaler", "maxCount");
}

#[test]
fn a_manifest_or_a_kind_names_the_feature() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        for (version, kind, feature) in [
            ("kueue.x-k8s.io/v1beta2", "ClusterQueue", "kueue"),
            ("jobset.x-k8s.io/v1alpha2", "JobSet", "kueue"),
            ("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "autoscaler"),
            ("karpenter.sh/v1", "NodePool", "karpenter"),
            ("keda.sh/v1alpha1", "ScaledObject", "keda"),
        ] {
            let manifest = format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: a}}");
            assert_names(tank.apply(&manifest).await, feature, ":2:");
            assert_names(tank.expect(&Objects::of(kind).count(0)).await, feature, kind);
        }
        let settings = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration";
        assert_names(tank.apply(settings).await, "kueue", ":2:");
        Ok(())
    })
}

#[test]
fn a_controller_names_the_feature() -> Result {
    assert_names(towtank::run(Cluster::new().controllers(["job", "keda"]), async |_| Ok(())), "keda", "`keda`");
    towtank::run(Cluster::new(), async |tank| {
        assert_names(tank.crash("karpenter-pools", minutes(1)).await, "karpenter", "`karpenter-pools`");
        Ok(())
    })
}

#[test]
fn queued_work_is_refused_from_any_client() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        assert_names(tank.apply(QUEUED_JOB).await, "kueue", "Job nap was refused");

        let labels = Some([(QUEUE_LABEL.into(), "lab".into())].into());
        let containers = vec![Container { name: "main".into(), image: Some("busybox".into()), ..Container::default() }];
        let pod = Pod {
            metadata: ObjectMeta { name: Some("nap".into()), labels, ..ObjectMeta::default() },
            spec: Some(PodSpec { containers, ..PodSpec::default() }),
            status: None,
        };
        let refusal = Api::default_namespaced(crate::client(tank)).create(&PostParams::default(), &pod).await;
        assert!(refusal.unwrap_err().to_string().contains("without its `kueue` feature"));
        Ok(())
    })
}

#[test]
fn a_test_can_go_without_a_system_on_purpose() -> Result {
    let cluster = Cluster::from_yaml("nodePools: [{name: main}]")?.controllers(["-kueue"]);
    towtank::run(cluster, async |tank| {
        tank.apply(QUEUED_JOB).await?;
        tank.wait_until(&Objects::of("Job").are("Complete"), minutes(2)).await
    })
}
