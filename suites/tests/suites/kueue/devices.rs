//! The quota for devices in each release. The values are read from Kueue's source and its integration tests.

use serde_json::{Value, json};
use towtank::{Cluster, Objects, Result, Tank};

use super::workload;
use crate::support::{fixture, play};

const GPUS: &str = "example.com/gpus";

fn cluster(release: &str, gates: Value, sources: Option<Value>) -> Cluster {
    let mut mapping = json!({"name": GPUS, "deviceClassNames": ["gpu", "absent"]});
    sources.into_iter().for_each(|sources| mapping["sources"] = sources);
    let kueue = json!({"featureGates": gates, "resources": {"deviceClassMappings": [mapping]}});
    let pool = json!({"name": "main", "allocatable": {"cpu": 4, "memory": "16Gi"}});
    Cluster::from_yaml(&json!({"versions": {"kueue": release}, "nodePools": [pool], "kueue": kueue}).to_string())
        .unwrap()
}

async fn set_up(tank: &Tank) -> Result {
    tank.apply_path(fixture("kueue-devices/manifests/setup.yaml")).await
}

/// What a Workload with this pod is charged, or why it is not admitted.
async fn fate(tank: &Tank, pod: Value) -> Result<String> {
    tank.apply_object(&workload("trial", pod)).await?;
    let status = &tank.get(&Objects::of("Workload")).await?[0]["status"];
    let usage = &status["admission"]["podSetAssignments"][0];
    let message = status["conditions"][0]["message"].as_str().unwrap_or_default().to_owned();
    let fate = if usage.is_null() {
        message
    } else {
        format!("charged {}", usage["resourceUsage"][GPUS].as_str().unwrap_or("0"))
    };
    tank.delete(&Objects::of("Workload")).await?;
    Ok(fate)
}

async fn fate_of_claim(tank: &Tank, devices: &Value) -> Result<String> {
    let (kind, spec) = ("ResourceClaimTemplate", json!({"spec": {"devices": devices}}));
    tank.apply_object(
        &json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "t"}, "spec": spec}),
    )
    .await?;
    let fate = fate(tank, json!({"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "t"}]})).await;
    tank.delete(&Objects::of(kind)).await?;
    fate
}

fn asking(exactly: Value) -> Value {
    json!({"requests": [{"name": "gpus", "exactly": exactly}]})
}

fn large(class: &str, count: u32) -> Value {
    let selector = json!({"cel": {"expression": "device.attributes['gpu.example.com'].model == 'large'"}});
    asking(json!({"deviceClassName": class, "count": count, "selectors": [selector]}))
}

/// Kubernetes 1.34 drops the fields of its alpha gates from what is applied, but a newer cluster's dump has them.
async fn restore(tank: &Tank, kind: &str, name: &str, spec: Value) -> Result {
    let metadata = json!({"name": name, "uid": name, "creationTimestamp": "2026-03-01T00:00:00Z"});
    tank.apply_object(&json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}))
        .await
}

#[test]
fn jobs_share_the_quota_for_devices() -> Result {
    play("kueue-devices/quota", async |tank| {
        assert!(!tank.warnings().join("\n").contains("deviceClassMappings"), "{:?}", tank.warnings());
        Ok(())
    })
}

#[test]
fn each_release_counts_or_refuses_a_template() -> Result {
    let mut constrained = asking(json!({"deviceClassName": "gpu", "count": 2}));
    constrained["constraints"] = json!([{"matchAttribute": "gpu.example.com/model"}]);
    let choice = json!({"requests": [{"name": "gpus", "firstAvailable": [{"name": "one", "deviceClassName": "gpu"}]}]});
    let all = "spec.podSets[0].template.spec.resourceClaims[0].devices.requests[0].exactly.allocationMode: \
               Invalid value: \"All\": ResourceClaimTemplate t: AllocationMode 'All' is not supported";
    let (no_cel, unmapped) = ("CEL selectors are not supported", "Not found: \"DeviceClass other is not mapped");
    // In 0.17.1, and from 0.18.6.
    let cases = [
        (asking(json!({"deviceClassName": "gpu", "count": 3})), ["charged 3"; 2]),
        (asking(json!({"deviceClassName": "other"})), [unmapped; 2]),
        (asking(json!({"deviceClassName": "gpu", "allocationMode": "All"})), [all; 2]),
        (choice, ["requests[0]: Invalid value: null: ResourceClaimTemplate t: FirstAvailable"; 2]),
        (constrained, ["device constraints (MatchAttribute) are not supported", "charged 2"]),
        (large("gpu", 1), [no_cel, "charged 1"]),
        (large("gpu", 2), [no_cel, "1 device(s) match in the cluster but 2 requested"]),
        (large("absent", 1), [no_cel, "Internal error: ResourceClaimTemplate t: failed to get DeviceClass absent"]),
    ];
    let releases =
        [("0.17.1", json!({"DynamicResourceAllocation": true}), 0), ("0.18.6", json!({}), 1), ("0.19.2", json!({}), 1)];
    for (release, gates, column) in releases {
        towtank::run(cluster(release, gates, None), async |tank| {
            set_up(tank).await?;
            for (devices, expected) in &cases {
                let fate = fate_of_claim(tank, devices).await?;
                assert!(fate.contains(expected[column]), "{release}, {devices}: {fate}");
            }
            let gate = ["DynamicResourceAllocation", "KueueDRAIntegration"][column];
            let fate = fate(tank, json!({"resourceClaims": [{"name": "gpus", "resourceClaimName": "shared"}]})).await?;
            assert_eq!(fate, format!("{gate} feature does not support use of resource claims"));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn with_its_gate_off_devices_are_free_or_refused() -> Result {
    let refused = "Workload uses DRA resources but the KueueDRAIntegration feature gate is not enabled";
    let cases = [
        ("0.17.1", json!({}), "charged 0"),
        ("0.18.6", json!({"KueueDRAIntegration": false}), refused),
        ("0.18.6", json!({"KueueDRAIntegration": false, "KueueDRARejectWorkloadsWhenDRADisabled": false}), "charged 0"),
    ];
    for (release, gates, expected) in cases {
        towtank::run(cluster(release, gates, None), async |tank| {
            set_up(tank).await?;
            assert_eq!(fate_of_claim(tank, &asking(json!({"deviceClassName": "gpu"}))).await?, expected);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn an_extended_resource_is_charged_as_its_class_where_the_gate_is_on() -> Result {
    let cases = [
        ("0.17.1", json!({"DynamicResourceAllocation": true, "DRAExtendedResources": true}), "charged 2"),
        ("0.18.6", json!({}), "resource example.com/gpu unavailable in ClusterQueue"),
        ("0.19.2", json!({}), "charged 2"),
    ];
    for (release, gates, expected) in cases {
        towtank::run(cluster(release, gates, None), async |tank| {
            restore(tank, "DeviceClass", "absent", json!({"extendedResourceName": "example.com/gpu"})).await?;
            set_up(tank).await?;
            let container = json!({"name": "main", "resources": {"requests": {"example.com/gpu": 2}}});
            let fate = fate(tank, json!({"containers": [container]})).await?;
            assert!(fate.contains(expected), "{release}: {fate}");
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_counter_source_charges_the_largest_partition_that_matches() -> Result {
    let counter =
        json!({"name": "cores", "driver": "gpu.example.com", "deviceSelector": {"cel": {"expression": "true"}}});
    towtank::run(cluster("0.19.2", json!({}), Some(json!([{"counter": counter}]))), async |tank| {
        set_up(tank).await?;
        let fate = fate_of_claim(tank, &large("gpu", 1)).await?;
        assert!(fate.ends_with("matched devices have no consumesCounters entry for counter \"cores\""), "{fate}");
        let partition = |name: &str, model: &str, cores: &str| {
            let consumption = json!({"counterSet": "card", "counters": {"cores": {"value": cores}}});
            json!({"name": name, "attributes": {"model": {"string": model}}, "consumesCounters": [consumption]})
        };
        let devices = [partition("a", "large", "1"), partition("b", "large", "2"), partition("c", "small", "3")];
        let pool = json!({"name": "parts", "generation": 1, "resourceSliceCount": 1});
        restore(
            tank,
            "ResourceSlice",
            "parts",
            json!({"driver": "gpu.example.com", "allNodes": true, "pool": pool, "devices": devices}),
        )
        .await?;
        assert_eq!(fate_of_claim(tank, &large("gpu", 2)).await?, "charged 4");
        Ok(())
    })
}
