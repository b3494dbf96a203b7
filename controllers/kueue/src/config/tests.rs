use towtank_runtime::json::json;

use super::*;
use crate::release::Release::*;

fn read(release: Release, written: Value) -> Result<Config, String> {
    let config = Config { release, ..Config::deserialize(&written).map_err(|error| error.to_string())? };
    config.check(&written).map_err(|(path, cause)| format!("{path}: {cause}"))?;
    Ok(config.in_effect())
}

fn older(mut written: Value) -> Value {
    written["apiVersion"] = "config.kueue.x-k8s.io/v1beta1".into();
    written
}

#[test]
fn the_older_version_needs_its_switches_and_blocks_admission() {
    let read = |written| read(V0_17_1, written).unwrap();
    assert!(read(json!({"fairSharing": {}})).fair_sharing.is_some());
    assert!(read(older(json!({"fairSharing": {}}))).fair_sharing.is_none());
    assert!(read(older(json!({"fairSharing": {"enable": true}}))).fair_sharing.is_some());
    assert!(read(older(json!({"waitForPodsReady": {"enable": true}}))).blocks_admission());
    assert!(!read(json!({"waitForPodsReady": {}})).blocks_admission());
}

#[test]
fn the_newest_release_waits_for_pods_unless_a_gate_stops_it() {
    let timeout =
        |release, written| read(release, written).unwrap().wait_for_pods_ready.map(|it| it.timeout.0.as_secs());
    assert_eq!(timeout(V0_18_6, json!({})), None);
    assert_eq!(timeout(V0_18_6, json!({"waitForPodsReady": {}})), Some(300));
    assert_eq!(timeout(V0_19_2, json!({})), Some(1800));
    assert_eq!(timeout(V0_19_2, json!({"waitForPodsReady": {"timeout": "0s"}})), Some(1800));
    assert_eq!(timeout(V0_19_2, older(json!({}))), None);
    assert_eq!(timeout(V0_19_2, json!({"featureGates": {"DisableWaitForPodsReady": true}})), None);
}

#[test]
fn each_release_ships_its_own_frameworks() {
    let manages = |release| read(release, json!({})).unwrap().integrations.enables("kubeflow.org/pytorchjob");
    assert_eq!(Release::ALL.map(manages), [true, true, false]);
}

#[test]
fn what_would_stop_the_real_kueue_is_refused() {
    let gates = |gates: Value| json!({"featureGates": gates});
    let ignoring = json!({"quotaCheckStrategy": "IgnoreUndeclared", "excludeResourcePrefixes": ["a"]});
    let mistakes = [
        (V0_17_1, json!({"fairSharng": {}}), "unknown field `fairSharng`"),
        (V0_17_1, json!({"webhook": {"prot": 1}}), "webhook.prot: unknown key `prot`"),
        (V0_17_1, gates(json!({"PartialAdmision": false})), "did you mean `PartialAdmission`?"),
        (V0_17_1, gates(json!({"LendingLimit": false})), "locked to true in Kueue 0.17.1"),
        (
            V0_19_2,
            gates(json!({"LendingLimit": true})),
            "has no feature gate `LendingLimit`; it is in 0.17.1 and 0.18.6",
        ),
        (V0_18_6, gates(json!({"TASFailedNodeReplacement": false})), "these off: TASFailedNodeReplacementFailFast,"),
        (V0_18_6, gates(json!({"DynamicResourceAllocation": true})), "locked to false in Kueue 0.18.6"),
        (V0_17_1, json!({"integrations": {"externalFrameworks": ["Job.v1.batch"]}}), "is among `frameworks` too"),
        (V0_17_1, json!({"managedJobsNamespaceSelector": {}}), "should not match the \"kube-system\" namespace"),
        (V0_17_1, json!({"integrations": {"frameworks": ["job"]}}), "`job` is not one of batch/job"),
        (V0_17_1, json!({"integrations": {"frameworks": ["pod", "pod"]}}), "frameworks[1]: `pod` is listed twice"),
        (V0_17_1, json!({"integrations": {"externalFrameworks": ["Flow"]}}), "must have the form Kind.version.group"),
        (V0_17_1, json!({"fairSharing": {"preemptionStrategies": []}}), "or both in that order"),
        (V0_17_1, json!({"fairSharing": {"enable": true}}), "only `apiVersion: config.kueue.x-k8s.io/v1beta1` has"),
        (V0_17_1, older(json!({"visibilityServer": {}})), "only `apiVersion: config.kueue.x-k8s.io/v1beta2` has"),
        (V0_17_1, json!({"resources": ignoring}), "Kueue 0.17.1 has no such key; it is in 0.18.6 and 0.19.2"),
        (V0_19_2, json!({"resources": ignoring}), "does not go with excludeResourcePrefixes"),
        (V0_19_2, json!({"visibilityServer": {"bindPort": 0}}), "bindPort: must be a port"),
    ];
    for (release, written, expected) in mistakes {
        let error = read(release, written).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(read(V0_17_1, gates(json!({"TopologyAwareScheduling": false}))).is_ok());
}

#[test]
fn kueues_own_file_must_say_what_a_cluster_file_may_leave_out() {
    for (section, path) in
        [("fairSharing", "fairSharing.preemptionStrategies"), ("waitForPodsReady", "waitForPodsReady.timeout")]
    {
        let written = json!({(section): {}});
        let config = Config::deserialize(&written).unwrap();
        assert_eq!(config.check(&written), Ok(()));
        assert_eq!(config.as_whole_file(&written, None).check(&written).unwrap_err().0, path);
    }
}

#[test]
fn only_settings_that_matter_and_are_not_modelled_are_reported() {
    let gates = json!({"DynamicResourceAllocation": true, "FailureRecoveryPolicy": true, "PartialAdmission": false});
    let config = read(V0_17_1, json!({"webhook": {"port": 9443}, "multiKueue": {}, "featureGates": gates})).unwrap();
    assert_eq!(config.not_modelled(), ["multiKueue", "featureGates.FailureRecoveryPolicy: true"]);
    assert!(!config.enabled(FeatureGate::PartialAdmission) && config.enabled(FeatureGate::FlavorFungibility));
}

impl Config {
    /// The defaults of a release, for the tests of other modules.
    pub(crate) fn of(release: Release) -> Self {
        Self { release, ..Self::default() }
    }
}

#[test]
fn device_class_mappings_are_checked_as_each_release_does() {
    let counter = |name: &str| json!({"counter": {"name": name, "driver": "gpu.example.com", "deviceSelector": {"cel": {"expression": "true"}}}});
    let mapping = |name: &str, sources: Value| json!({"name": name, "deviceClassNames": ["gpu"], "sources": sources});
    let two = |first, second| json!([mapping("a", json!([counter(first)])), mapping("b", json!([counter(second)]))]);
    let check = |release, mappings| {
        let config = read(release, json!({"resources": {"deviceClassMappings": mappings}}))?;
        config.check_gated_frameworks().map_err(|(_, cause)| cause)
    };
    assert_eq!(check(V0_19_2, two("memory", "cores")), Ok(()));
    let mistakes = [
        (V0_17_1, json!([{"name": "a b", "deviceClassNames": ["gpu"]}]), "[0].name: name part must consist"),
        (V0_17_1, json!([{"name": "a", "deviceClassNames": ["gpu", "gpu"]}]), "[1]: `gpu` is listed twice"),
        (V0_17_1, json!([mapping("a", json!([counter("memory")]))]), "Kueue 0.17.1 has no such key"),
        (V0_18_6, json!([mapping("a", json!([counter("memory")]))]), "need the gate KueueDRAIntegrationPartitionable"),
        (V0_18_6, two("memory", "cores"), "already mapped to resource a"),
        (V0_19_2, two("memory", "memory"), "already has a counter source"),
        (V0_19_2, json!([mapping("a", json!([{}]))]), "exactly one source type"),
        (V0_19_2, json!([mapping("a", json!([counter("Memory")]))]), "counter.name: a lowercase RFC 1123 label"),
    ];
    for (release, mappings, expected) in mistakes {
        let refusal = check(release, mappings).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
