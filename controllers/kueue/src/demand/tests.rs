use towtank_runtime::View;
use towtank_runtime::json::{self, Value, json};

use super::*;
use crate::release::Release;

fn demand(resources: Value, config: Value, range: Value) -> Demand {
    demand_in(Release::V0_17_1, json!({"containers": [{"resources": resources}]}), config, range)
}

fn demand_in(release: Release, pod: Value, config: Value, range: Value) -> Demand {
    let mut config: Config = json::from_value(&config).unwrap();
    config.release = release;
    let pod_set = json!({"count": 2, "template": {"spec": pod}});
    let workload = Workload::read(&json!({"spec": {"podSets": [pod_set]}})).unwrap();
    let limit_ranges = [Arc::new(json::from_value(&json!({"spec": {"limits": [range]}})).unwrap())];
    let surroundings = Surroundings { limit_ranges: &limit_ranges, overhead_of: &|_| None, devices: &[] };
    Demand::of(&workload, &config, &surroundings)
}

#[test]
fn defaults_come_before_exclusions_and_transformations() {
    let rule = json!({"input": "slice", "strategy": "Replace", "multiplyBy": "gpu", "outputs": {"credits": 10}});
    let demand = demand(
        json!({"requests": {"net/link": 1, "memory": 0}, "limits": {"slice": 3, "gpu": 2}}),
        json!({"resources": {"excludeResourcePrefixes": ["net/"], "transformations": [rule]}}),
        json!({"type": "Container", "defaultRequest": {"cpu": "250m"}}),
    );
    let expected = json!({"cpu": "500m", "credits": "120", "gpu": "4", "memory": "0"});
    assert_eq!(json!(spell(&demand.pod_sets[0].total(2))), expected);
}

#[test]
fn a_request_above_the_limit_range_is_a_defect() {
    let demand = demand(json!({"requests": {"cpu": 3}}), json!({}), json!({"type": "Container", "max": {"cpu": 2}}));
    assert_eq!(
        demand.defect.unwrap(),
        "resources didn't satisfy LimitRange constraints: spec.podSets[0].template.spec.containers[0]: \
             Invalid value: [\"cpu\"]: requests must not be above the limitRange max"
    );
}

#[test]
fn later_releases_transform_exactly() {
    let rule = json!({"input": "cpu", "multiplyBy": "gpu", "outputs": {"credits": 10, "gpu": -1}});
    let pod = json!({"containers": [{"resources": {"requests": {"cpu": "250m", "gpu": 2}}}]});
    let charged = |release| {
        let demand = demand_in(release, pod.clone(), json!({"resources": {"transformations": [rule]}}), json!({}));
        json!(spell(&demand.pod_sets[0].per_pod))
    };
    assert_eq!(charged(Release::V0_17_1), json!({"cpu": "500m", "credits": "10", "gpu": "1"}));
    assert_eq!(charged(Release::V0_18_6), json!({"cpu": "250m", "credits": "5", "gpu": "2"}));
}

#[test]
fn later_releases_take_a_pods_own_limits_as_its_requests() {
    let pod = json!({"resources": {"limits": {"cpu": 3}}, "containers": [{}]});
    let cpu = |release| demand_in(release, pod.clone(), json!({}), json!({})).pod_sets[0].per_pod.get("cpu").copied();
    assert_eq!(Release::ALL.map(cpu), [None, Some(3000), Some(3000)]);
}

#[test]
fn pod_sets_are_equivalent_whatever_they_run() {
    let shape = |container: Value| {
        demand_in(Release::V0_19_2, json!({"containers": [container]}), json!({}), json!({})).shape.unwrap()
    };
    let first = shape(json!({"image": "a", "resources": {"requests": {"cpu": 1}}}));
    assert_eq!(first, shape(json!({"image": "b", "resources": {"limits": {"cpu": 1}}})));
    assert_ne!(first, shape(json!({"image": "a", "resources": {"requests": {"cpu": 2}}})));
    assert_ne!(first, shape(json!({"ports": [{"containerPort": 80}], "resources": {"requests": {"cpu": 1}}})));
}
