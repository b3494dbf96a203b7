//! The scheduler and Kubernetes' own controllers, beyond the recorded `core` cases.

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use towtank::{Cluster, Objects, Result, Tank, minutes};
use towtank_machinery::quantity::Quantity;
use towtank_suites::recorded::{Case, case_files};

use crate::support::{assert_in_order, fixture, play};

const POOLS: &str = "nodePools:
  - {name: small, count: 2, allocatable: {cpu: '2', memory: 8Gi, pods: '3'}}
  - {name: large, count: 1, allocatable: {cpu: '6', memory: 6Gi, pods: '8'}}";

fn cluster() -> Cluster {
    Cluster::from_yaml(POOLS).unwrap()
}

fn deployment(name: &str, replicas: u32, pod: Value) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn plain_pod() -> Value {
    json!({"containers": [{"name": "main", "image": "worker"}]})
}

#[test]
fn further_recordings_agree() {
    for file in case_files(&fixture("kubernetes/recorded")).unwrap() {
        assert_eq!(Case::load(&file).unwrap().replay_embedded(), [""; 0], "{}", file.display());
    }
}

#[test]
fn a_cron_job_that_forbids_overlap_starts_its_missed_run_late() -> Result {
    play("kubernetes/cron-job", async |tank| {
        assert_in_order(&tank.timeline(), &["started Job", "Complete 1/1", "started Job", "Complete 1/1"]);
        Ok(())
    })
}

async fn delete_web(tank: &Tank, policy: &str) {
    let request = http::Request::delete("/apis/apps/v1/namespaces/default/deployments/web");
    let request = request.header("content-type", "application/json");
    let body = json!({"propagationPolicy": policy}).to_string().into_bytes();
    tank.client().request_text(request.body(body).unwrap()).await.unwrap();
    tank.settle().await;
}

#[test]
fn a_foreground_deletion_waits_for_every_generation_of_dependants() -> Result {
    towtank::run(cluster(), async |tank| {
        let mut web = deployment("web", 1, plain_pod());
        web["spec"]["template"]["metadata"]["finalizers"] = json!(["example.com/hold"]);
        tank.apply_object(&web).await?;
        delete_web(tank, "Foreground").await;
        for kind in ["Deployment", "ReplicaSet", "Pod"] {
            tank.expect(&Objects::of(kind).are("Terminating")).await?;
        }
        let name = &tank.get(&Objects::of("Pod")).await?[0]["metadata"]["name"];
        tank.patch(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "finalizers": null}}).to_string(),
        )
        .await?;
        tank.expect(&Objects::of("Deployment").count(0)).await
    })
}

#[test]
fn an_orphaned_replica_set_keeps_its_pods_and_is_adopted_again() -> Result {
    towtank::run(cluster(), async |tank| {
        let web = deployment("web", 2, plain_pod());
        tank.apply_object(&web).await?;
        let pods = tank.get(&Objects::of("Pod")).await?;
        delete_web(tank, "Orphan").await;
        tank.expect(&Objects::of("Deployment").count(0)).await?;
        tank.expect(&Objects::of("ReplicaSet").exist().matching(json!({"metadata": {"ownerReferences": null}})))
            .await?;
        tank.apply_object(&web).await?;
        tank.expect(&Objects::of("Deployment").are("Ready")).await?;
        assert_eq!(tank.get(&Objects::of("Pod")).await?, pods);
        Ok(())
    })
}

#[test]
fn the_dependants_of_a_kind_defined_later_are_collected() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        tank.apply(
            "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: hulls.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Hull, plural: hulls}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]",
        )
        .await?;
        tank.apply("{apiVersion: example.com/v1, kind: Hull, metadata: {name: first}}").await?;
        let uid = &tank.get(&Objects::of("Hull")).await?[0]["metadata"]["uid"];
        let owner = json!({"apiVersion": "example.com/v1", "kind": "Hull", "name": "first", "uid": uid});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "plans", "ownerReferences": [owner]}});
        tank.apply_object(&secret).await?;
        tank.expect(&Objects::of("Secret").count(1)).await?;
        tank.delete(&Objects::of("Hull").named("first")).await?;
        tank.expect(&Objects::of("Secret").count(0)).await
    })
}

#[test]
fn the_pods_of_an_unreachable_node_are_replaced_after_five_minutes() -> Result {
    towtank::run(cluster(), async |tank| {
        let mut pod = plain_pod();
        pod["nodeSelector"] = json!({"agentpool": "large"});
        tank.apply_object(&deployment("web", 1, pod)).await?;
        tank.fault("{kind: nodeLoss, pool: large}").await?;
        tank.advance(minutes(5)).await;
        tank.expect(&Objects::of("Deployment").are("NotReady")).await?;
        tank.expect(&Objects::of("Pod").count(1)).await?;
        tank.advance(minutes(1)).await;
        tank.expect(&Objects::of("Pod").count(1).state("Terminating")).await?;
        tank.expect(&Objects::of("Pod").count(1).state("Pending").because("1 node(s) had untolerated taint(s)")).await
    })
}

#[test]
fn an_aggregating_role_follows_the_roles_it_selects() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
        let role = |name: &str, field: &str, value: &Value| {
            let metadata = json!({"name": name, "labels": {"role": name}});
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, field: value})
        };
        let selectors = json!({"clusterRoleSelectors": [{"matchLabels": {"role": "part"}}]});
        tank.apply_object(&role("whole", "aggregationRule", &selectors)).await?;
        tank.apply_object(&role("part", "rules", &rules)).await?;
        assert_eq!(tank.get(&Objects::of("ClusterRole").named("whole")).await?[0]["rules"], rules);
        Ok(())
    })
}

/// Applies one of a few Deployments anew, which scales it or rolls it out.
#[derive(Debug)]
struct Step {
    name: u8,
    replicas: u32,
    millicores: u32,
    gibibytes: u32,
    class: &'static str,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let class = prop::sample::select(vec!["", "system-cluster-critical", "system-node-critical"]);
    let step = (0..4u8, 0..5u32, 1..30u32, 1..5u32, class).prop_map(|(name, replicas, tenths, gibibytes, class)| {
        Step { name, replicas, millicores: tenths * 100, gibibytes, class }
    });
    prop::collection::vec(step, 6..10)
}

/// CPU, memory and pods, in thousandths.
fn amounts(list: &Value) -> [i64; 3] {
    ["cpu", "memory", "pods"].map(|name| list[name].as_str().unwrap_or("1").parse::<Quantity>().unwrap().milli())
}

async fn assert_nodes_are_neither_overcommitted_nor_overlooked(tank: &Tank) -> Result {
    let pods = tank.get(&Objects::of("Pod")).await?;
    let requests = |pod: &Value| amounts(&pod["spec"]["containers"][0]["resources"]["requests"]);
    for node in tank.get(&Objects::of("Node")).await? {
        let (name, mut free) = (&node["metadata"]["name"], amounts(&node["status"]["allocatable"]));
        for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"] == *name) {
            free.iter_mut().zip(requests(pod)).for_each(|(free, taken)| *free -= taken);
        }
        assert!(free.iter().all(|free| *free >= 0), "{name} is overcommitted: {free:?}");
        for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"].is_null()) {
            let lacks_room = free.iter().zip(requests(pod)).any(|(free, wanted)| wanted > *free);
            assert!(lacks_room, "{} waits though it fits {name}", pod["metadata"]["name"]);
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 32, ..ProptestConfig::default()
    })]

    #[test]
    fn no_node_is_overcommitted_and_no_pod_waits_beside_room(steps in steps(), seed in 0..1000u64) {
        towtank::run(cluster().seed(seed), async |tank| {
            for step in &steps {
                let mut pod = plain_pod();
                let requests = json!({"cpu": format!("{}m", step.millicores), "memory": format!("{}Gi", step.gibibytes)});
                pod["containers"][0]["resources"] = json!({"requests": requests});
                pod["priorityClassName"] = step.class.into();
                tank.apply_object(&deployment(&format!("app{}", step.name), step.replicas, pod)).await?;
                assert_nodes_are_neither_overcommitted_nor_overlooked(tank).await?;
                tank.advance(Duration::from_secs(1)).await;
            }
            Ok(())
        })
        .unwrap();
    }
}
