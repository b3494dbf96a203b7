use serde_json::{Value, json};
use towtank_fit::Plugin::*;

use super::*;

fn settings(config: Value) -> Result<Settings, Invalid> {
    serde_json::from_value::<Config>(config).unwrap().settings()
}

fn profile(written: Value) -> Arc<Profile> {
    settings(json!({"profiles": [written]})).unwrap().profiles.remove(0)
}

#[test]
fn a_plugin_that_is_named_again_loses_its_default_weight_and_goes_first() {
    let found = profile(json!({"plugins": {
        "multiPoint": {"enabled": [{"name": "NodeAffinity"}, {"name": "ImageLocality", "weight": 4}]},
        "filter": {"enabled": [{"name": "NodeResourcesFit"}], "disabled": [{"name": "NodeUnschedulable"}]},
        "score": {"enabled": [{"name": "NodeResourcesFit", "weight": 7}], "disabled": [{"name": "InterPodAffinity"}]},
    }}));
    let weights =
        [NodeAffinity, ImageLocality, NodeResourcesFit, InterPodAffinity, TaintToleration].map(|it| found.weight(it));
    assert_eq!(weights, [1, 4, 7, 0, 3]);
    assert_eq!(found.filters.order[..3], [NodeResourcesFit, NodeName, TaintToleration]);
}

#[test]
fn a_star_leaves_only_what_is_enabled_beside_it() {
    let found = profile(
        json!({"plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}}}),
    );
    assert_eq!(found.weights, [(NodeResourcesFit, 1)]);
    assert_eq!(found.filters.order, Plugin::FILTERS);
}

#[test]
fn what_kube_scheduler_refuses_is_refused_at_its_key() {
    let plugins = |plugins: Value| json!({"profiles": [{"plugins": plugins}]});
    let args = |name: &str, args: Value| json!({"profiles": [{"pluginConfig": [{"name": name, "args": args}]}]});
    let shape = json!({"shape": [{"utilization": 50, "score": 1}, {"utilization": 50, "score": 2}]});
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
    for (config, path, cause) in [
        (json!({"apiVersion": "kubescheduler.config.k8s.io/v1beta3"}), "apiVersion", "reads only"),
        (json!({"profiles": [{"schedulerName": "a"}, {}]}), "profiles[1].schedulerName", "needs a name"),
        (json!({"podInitialBackoffSeconds": 20}), "podMaxBackoffSeconds", "10 is not from 20"),
        (plugins(json!({"score": {"enabled": [{"name": "NodeResourceFit"}]}})), "enabled[0]", "mean NodeResourcesFit?"),
        (plugins(json!({"score": {"enabled": [{"name": "NodePorts"}]}})), "enabled[0]", "no score plugin"),
        (plugins(json!({"multiPoint": {"disabled": [{"name": "*"}]}})), "queueSort", "without PrioritySort"),
        (plugins(json!({"preFilter": {"disabled": [{"name": "NodePorts"}]}})), "preFilter", "disable it at both"),
        (args("NodeAffinity", json!({"hardPodAffinityWeight": 3})), "hardPodAffinityWeight", "of InterPodAffinity"),
        (args("PodTopologySpread", json!({"defaultConstraints": spread})), "defaultConstraints", "defaultingType"),
        (
            args(
                "NodeResourcesFit",
                json!({"scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": shape}}),
            ),
            "shape[1].utilization",
            "50 is not from 51",
        ),
    ] {
        let found = settings(config).unwrap_err();
        assert!(found.0.ends_with(path) && found.1.contains(cause), "{found:?}");
    }
}

#[test]
fn what_kube_scheduler_passes_over_gives_a_warning() {
    let written = json!({"plugins": {"score": {"disabled": [{"name": "SelectorSpread"}]}}, "pluginConfig": [{"name": "NodeResourceFit"}]});
    let warnings = settings(json!({"profiles": [written], "extenders": [{}]})).unwrap().warnings;
    let keys: Vec<_> = warnings.iter().map(|warning| warning.split(':').next().unwrap()).collect();
    assert_eq!(
        keys,
        [
            "scheduler.extenders",
            "scheduler.profiles[0].plugins.score.disabled[0]",
            "scheduler.profiles[0].pluginConfig[0]"
        ]
    );
}
