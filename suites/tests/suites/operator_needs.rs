//! What operators wait on, and the policies that refuse what they write.

use rstest::rstest;
use serde_json::json;
use towtank::{Objects, Result, minutes};

use crate::{input::fake, support::play};

const NODES: &str = "nodePools: [{name: main, count: 2, allocatable: {cpu: 4, memory: 16Gi}}]";

#[rstest]
#[case::api_service("api-service")]
#[case::endpoints("endpoints")]
#[case::ingress("ingress")]
#[case::load_balancer("load-balancer")]
#[case::mirroring("mirroring")]
#[case::named_ports("named-ports")]
#[case::namespace("namespace")]
#[case::network_policy("network-policy")]
#[case::pod_security("pod-security")]
#[case::policy("policy")]
#[case::policy_params("policy-params")]
#[case::replication_controller("replication-controller")]
#[case::token_secret("token-secret")]
fn the_scenario_holds(#[case] name: &str) -> Result {
    play(&format!("operator-needs/{name}"), async |_| Ok(()))
}

#[test]
fn a_slice_holds_a_hundred_pods_and_goes_when_it_is_empty() -> Result {
    let shop = |replicas: u32| {
        let template =
            json!({"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [{"name": "a", "image": "b"}]}});
        let spec = json!({"replicas": replicas, "template": template});
        json!({"apiVersion": "v1", "kind": "ReplicationController", "metadata": {"name": "shop"}, "spec": spec})
    };
    towtank::run(fake(NODES), async |tank| {
        tank.apply(
            "{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {selector: {app: shop}, clusterIP: None}}",
        )
        .await?;
        for (replicas, expected) in [(103, vec![3, 100]), (0, vec![0])] {
            tank.apply_object(&shop(replicas)).await?;
            tank.advance(minutes(1)).await;
            let slices = tank.get(&Objects::of("EndpointSlice")).await?;
            let mut sizes = Vec::from_iter(slices.iter().map(|it| it["endpoints"].as_array().map_or(0, Vec::len)));
            sizes.sort_unstable();
            assert_eq!(sizes, expected);
        }
        Ok(())
    })
}

#[test]
fn a_stricter_level_warns_of_the_pods_that_are_there() -> Result {
    towtank::run(fake(NODES), async |tank| {
        tank.apply("{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {hostPID: true, containers: [{name: a, image: b}]}}").await?;
        let labels = json!({"pod-security.kubernetes.io/enforce": "baseline"});
        tank.apply_object(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": labels}}),
        )
        .await?;
        let warnings = tank.warnings().join("\n");
        assert!(
            warnings.contains("violate the new PodSecurity") && warnings.contains("a: host namespaces"),
            "{warnings}"
        );
        Ok(())
    })
}
