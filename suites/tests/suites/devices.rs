//! Dynamic resource allocation: the scenarios in `fixtures/devices/`, explanations, and that no device is given twice.

use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};
use rstest::rstest;
use serde_json::{Value, json};
use towtank::{Cluster, Objects, Result, Tank, minutes};

use crate::support::{assert_in_order, play};

#[rstest]
fn the_scenario_holds(
    #[values(
        "admin-access",
        "all",
        "autoscaler",
        "autoscaler-drains",
        "autoscaler-off",
        "constraints",
        "karpenter",
        "karpenter-unaware",
        "missing-parts",
        "pools",
        "quota",
        "refusals",
        "release",
        "selectors",
        "shared-claim",
        "slice-arrives",
        "template"
    )]
    name: &str,
) -> Result {
    play(&format!("devices/{name}"), async |_| Ok(()))
}

fn cluster(nodes: u32, devices: &str) -> Result<Cluster> {
    let pool = format!("{{name: main, count: {nodes}, allocatable: {{cpu: 4, memory: 16Gi}}, devices: {devices}}}");
    Cluster::from_yaml(&format!("nodePools: [{pool}]"))
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn asking(count: u32) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]}})
}

fn pod(name: &str, source: &str, claim: &str) -> Value {
    let spec =
        json!({"containers": [{"name": "main", "image": "app"}], "resourceClaims": [{"name": "gpu", source: claim}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

async fn start(tank: &Tank, name: &str, claim: Value) -> Result {
    tank.apply_object(&object("ResourceClaim", name, claim)).await?;
    tank.apply_object(&pod(name, "resourceClaimName", name)).await?;
    tank.advance(minutes(1)).await;
    Ok(())
}

async fn why(tank: &Tank, pod: &str) -> Result<String> {
    Ok(tank.explain(&Objects::of("Pod").named(pod)).await?.to_string())
}

#[test]
fn explain_names_the_claim_the_class_and_the_holder() -> Result {
    towtank::run(cluster(1, "[{driver: gpu.example.com, count: 3}]")?, async |tank| {
        tank.apply_object(&pod("early", "resourceClaimName", "absent")).await?;
        tank.apply_object(&pod("templated", "resourceClaimTemplateName", "blank")).await?;
        start(tank, "first", asking(2)).await?;
        assert_in_order(&why(tank, "early").await?, &["the ResourceClaim default/absent, which does not exist"]);
        assert_in_order(&why(tank, "templated").await?, &["ResourceClaimTemplate blank", "\"blank\" not found"]);
        assert_in_order(&why(tank, "first").await?, &["the DeviceClass gpu, which does not exist"]);
        tank.apply_object(&object("DeviceClass", "gpu", json!({}))).await?;
        start(tank, "second", asking(2)).await?;
        let parts = [
            "its ResourceClaim default/second asks for 2 devices of the DeviceClass gpu: 1 of 3 are free, on main-0",
            "the ResourceClaim default/first holds gpu.example.com/main-0/gpu-0, gpu.example.com/main-0/gpu-1, for the pod first",
        ];
        assert_in_order(&why(tank, "second").await?, &parts);
        // The scheduler does not try it again, and the account is still of the present.
        start(tank, "third", asking(1)).await?;
        assert_in_order(&why(tank, "second").await?, &["0 of 3 are free", "for the pod third"]);
        Ok(())
    })
}

#[test]
fn a_search_without_end_is_given_up() -> Result {
    towtank::run(cluster(1, "[{driver: gpu.example.com, count: 30}]")?, async |tank| {
        tank.apply_object(&object("DeviceClass", "gpu", json!({}))).await?;
        start(tank, "greedy", asking(31)).await?;
        let part = |name, count| json!({"name": name, "exactly": {"deviceClassName": "gpu", "count": count}});
        start(tank, "split", json!({"devices": {"requests": [part("a", 15), part("b", 16)]}})).await?;
        assert_in_order(&why(tank, "greedy").await?, &["1 cannot allocate all claims"]);
        assert_in_order(&why(tank, "split").await?, &["1 timed out trying to allocate devices"]);
        Ok(())
    })
}

#[rstest]
#[case("[{driver: GPU}]", "write a domain in lower case")]
#[case("[{driver: a.io, count: 5000}]", "at most 1024 devices")]
#[case("[{driver: a.io, attributes: {the-model: a}}]", "letters, digits and underscores")]
#[case("[{driver: a.io, attributes: {cuda: {version: '12.4'}}}]", "write a semantic version")]
#[case("[{driver: a.io, attributes: {cuda: 12.4}}]", "write a string, an integer, a boolean or")]
fn a_slip_in_a_pools_devices_is_refused(#[case] devices: &str, #[case] cause: &str) {
    assert_in_order(&cluster(1, devices).err().unwrap().to_string(), &[cause]);
}

/// Gives how many devices are in use.
async fn assert_given_once(tank: &Tank) -> Result<usize> {
    let (claims, mut given) = (tank.get(&Objects::of("ResourceClaim")).await?, BTreeSet::new());
    let results =
        |claim: &Value| claim["status"]["allocation"]["devices"]["results"].as_array().cloned().unwrap_or_default();
    for result in claims.iter().flat_map(results) {
        assert!(given.insert(format!("{}/{}", result["pool"], result["device"])), "{result} is given twice");
    }
    for pod in tank.get(&Objects::of("Pod")).await?.iter().filter(|pod| pod["status"]["phase"] == "Running") {
        let is_its = |claim: &&Value| {
            claim["status"]["reservedFor"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["uid"] == pod["metadata"]["uid"])
        };
        let held = claims.iter().find(is_its).map(results).unwrap_or_default();
        assert!(!held.is_empty() && held.iter().all(|result| result["pool"] == pod["spec"]["nodeName"]), "{pod}");
    }
    Ok(given.len())
}

proptest! {
    #![proptest_config(ProptestConfig {cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()})]

    /// Each pod has one of three shared claims or of three templates, and runs for some minutes.
    #[test]
    fn no_device_is_given_twice(
        waves in prop::collection::vec(prop::collection::vec((any::<bool>(), 1..4u32, 1..4u32), 1..7), 2..5),
        crash_at in 0..5usize,
    ) {
        towtank::run(cluster(2, "[{driver: gpu.example.com, count: 4}]").unwrap(), async |tank| {
            tank.apply_object(&object("DeviceClass", "gpu", json!({}))).await?;
            for count in 1..4 {
                tank.apply_object(&object("ResourceClaim", &format!("of-{count}"), asking(count))).await?;
                tank.apply_object(&object("ResourceClaimTemplate", &format!("of-{count}"), json!({"spec": asking(count)}))).await?;
            }
            for (number, wave) in waves.iter().enumerate() {
                let pods = wave.iter().enumerate().map(|(at, (is_shared, count, lasts))| {
                    let source = if *is_shared { "resourceClaimName" } else { "resourceClaimTemplateName" };
                    let mut pod = pod(&format!("pod-{number}-{at}"), source, &format!("of-{count}"));
                    pod["spec"]["restartPolicy"] = json!("Never");
                    pod["spec"]["containers"][0]["command"] = json!(["sleep", (lasts * 60).to_string()]);
                    pod
                });
                tank.apply_object(&json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(pods)})).await?;
                assert!(assert_given_once(tank).await? > 0);
                if number == crash_at {
                    tank.crash("scheduler", minutes(0)).await?;
                }
                tank.advance(minutes(1)).await;
                assert_given_once(tank).await?;
            }
            tank.advance(minutes(90)).await;
            assert_eq!(assert_given_once(tank).await?, 0);
            tank.expect(&Objects::of("Pod").are("Succeeded")).await
        })
        .unwrap();
    }
}
