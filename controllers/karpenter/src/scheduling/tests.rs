//! The simulation on small, hand-made clusters.

use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};
use serde::de::DeserializeOwned;
use towtank_objects::ZONE_LABEL;
use towtank_runtime::{
    Resources, Timestamp,
    json::{self, Value, json, merge},
};

use super::*;
use crate::catalog::{Catalog, Vocabulary};

fn read<T: DeserializeOwned>(mut base: Value, changes: Value) -> Arc<T> {
    merge(&mut base, changes);
    Arc::new(json::from_value(&base).unwrap())
}

/// Sizes of 2, 4 and 8 CPUs in three zones.
fn pool(spec: Value) -> Pool {
    let size = |cpu: u32| json!({"name": format!("c{cpu}"), "capacity": {"cpu": cpu, "memory": "8Gi"}, "prices": {"on-demand": cpu}});
    let sizes = [2, 4, 8].map(|cpu| json::from_value(&size(cpu)).unwrap()).to_vec();
    let template = json!({"spec": {"nodeClassRef": {"group": "g", "kind": "K", "name": "n"}, "requirements": []}});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    Pool {
        object: read(
            json!({"metadata": {"name": "pool"}, "spec": {"template": template}, "status": status}),
            json!({"spec": spec}),
        ),
        catalog: Arc::new(Catalog::new(sizes, &["a", "b", "c"].map(String::from), Vocabulary::default())),
    }
}

fn pods(app: &str, count: usize, millicores: u32, spec: &Value) -> Vec<Arc<Pod>> {
    let container = json!({"resources": {"requests": {"cpu": format!("{millicores}m")}}});
    let pod = |index| {
        let metadata =
            json!({"name": format!("{app}-{index}"), "uid": format!("{app}-{index}"), "labels": {"app": app}});
        read(json!({"metadata": metadata, "spec": {"containers": [container]}}), json!({"spec": spec}))
    };
    (0..count).map(pod).collect()
}

fn plan_with(config: &Config, pool: Pool, pending: Vec<Arc<Pod>>, seed: u64) -> Results {
    Scheduler::new(&cluster(pool, pending), config).solve(&[], &mut fastrand::Rng::with_seed(seed))
}

fn cluster(pool: Pool, pending: Vec<Arc<Pod>>) -> Cluster {
    let (nodes, daemons, budgets, namespaces) = Default::default();
    Cluster {
        now: Timestamp::UNIX_EPOCH,
        nodes,
        pools: vec![pool],
        pending,
        herded: Arc::default(),
        daemons,
        budgets,
        namespaces,
        storage: None,
    }
}

/// The pods of each new node, and how many are refused.
fn counts(pool_spec: Value, pending: Vec<Arc<Pod>>) -> (Vec<usize>, usize) {
    let results = plan_with(&Config::default(), pool(pool_spec), pending, 0);
    (results.new_node_claims.iter().map(|inflight| inflight.pods.len()).collect(), results.refused.len())
}

fn spread(app: &str, changes: Value) -> Value {
    let selector = json!({"matchLabels": {"app": app}});
    let mut constraint = json!({"topologyKey": ZONE_LABEL, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    merge(&mut constraint, changes);
    json!({"topologySpreadConstraints": [constraint]})
}

fn anti_affinity(key: &str) -> Value {
    let term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": "web"}}});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[test]
fn pods_with_one_host_port_get_a_node_each() {
    let spec = json!({"containers": [{"ports": [{"containerPort": 80, "hostPort": 80}]}]});
    assert_eq!(counts(json!({}), pods("web", 3, 100, &spec)), (vec![1, 1, 1], 0));
}

#[test]
fn too_few_domains_allow_only_the_skew_in_each() {
    assert_eq!(counts(json!({}), pods("web", 5, 100, &spread("web", json!({"minDomains": 4})))), (vec![1, 1, 1], 2));
}

#[test]
fn zonal_anti_affinity_places_one_pod_a_run() {
    assert_eq!(counts(json!({}), pods("web", 3, 100, &anti_affinity(ZONE_LABEL))), (vec![1], 2));
}

#[test]
fn anti_affinity_binds_the_pods_that_it_selects_too() {
    let shy = pods("shy", 1, 500, &anti_affinity("kubernetes.io/hostname"));
    assert_eq!(counts(json!({}), [shy, pods("web", 2, 100, &json!({}))].concat()), (vec![1, 2], 0));
}

#[test]
fn a_new_node_counts_against_a_limit_with_its_largest_size() {
    assert_eq!(counts(json!({"limits": {"cpu": 11}}), pods("web", 12, 1_000, &json!({}))), (vec![2, 8], 2));
}

#[test]
fn preferences_can_be_ignored() {
    let pending = pods("web", 3, 100, &spread("web", json!({"whenUnsatisfiable": "ScheduleAnyway"})));
    let ignoring = Config { preference_policy: PreferencePolicy::Ignore, ..Config::default() };
    let nodes = [Config::default(), ignoring]
        .map(|config| plan_with(&config, pool(json!({})), pending.clone(), 0).new_node_claims.len());
    assert_eq!(nodes, [3, 1]);
}

#[test]
fn best_effort_lowers_min_values_to_what_is_left() {
    let term = json!({"key": "node.kubernetes.io/instance-type", "operator": "Exists", "minValues": 3});
    let results = |policy| {
        let config = Config { min_values_policy: policy, ..Config::default() };
        plan_with(
            &config,
            pool(json!({"template": {"spec": {"requirements": [term]}}})),
            pods("web", 1, 3_000, &json!({})),
            0,
        )
    };
    assert!(results(MinValuesPolicy::Strict).refused[0].message().starts_with("minValues requirement is not met"));
    let claim = results(MinValuesPolicy::BestEffort).new_node_claims[0].to_node_claim(&mut fastrand::Rng::with_seed(0));
    let lowered =
        json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["c4", "c8"], "minValues": 2});
    assert!(claim["spec"]["requirements"].as_array().unwrap().contains(&lowered), "{claim}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_size_of_a_planned_node_holds_its_pods_and_spreads_stay_even(
        seed: u64,
        apps in prop::collection::vec((1..12usize, 100..5_000u32, 0..3u8), 1..5),
    ) {
        let spec = |app: &str, rule| match rule {
            0 => json!({}),
            1 => json!({"nodeSelector": {ZONE_LABEL: "b"}}),
            _ => spread(app, json!({})),
        };
        let named = || apps.iter().enumerate().map(|(index, app)| (format!("app{index}"), *app));
        let pending: Vec<_> = named().flat_map(|(app, (count, cpu, rule))| pods(&app, count, cpu, &spec(&app, rule))).collect();
        let results = plan_with(&Config::default(), pool(json!({})), pending.clone(), seed);

        let placed: BTreeSet<&str> = results.new_node_claims.iter().flat_map(|inflight| &inflight.pods).map(View::uid).collect();
        prop_assert_eq!(placed.len(), pending.len());
        let mut in_zone: BTreeMap<(String, String), usize> = BTreeMap::new();
        for inflight in &results.new_node_claims {
            let mut requests = Resources::default();
            inflight.pods.iter().for_each(|pod| requests += pod.requests());
            for offering in inflight.catalog.offerings(&inflight.types, &inflight.requirements) {
                prop_assert!(requests.fits_in(&offering.machine.allocatable));
                prop_assert!(inflight.pods.iter().all(|pod| pod.spec.selects_node("", &offering.market.labels)));
            }
            let zone = &inflight.cheapest().unwrap().market.zone;
            inflight.pods.iter().for_each(|pod| *in_zone.entry((pod.label("app").unwrap().into(), zone.clone())).or_default() += 1);
        }
        for (app, _) in named().filter(|(_, (.., rule))| *rule == 2) {
            let counts = ["a", "b", "c"].map(|zone| in_zone.get(&(app.clone(), zone.into())).copied().unwrap_or(0));
            prop_assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{:?}", counts);
        }
    }
}

#[test]
fn herds_are_planned_for_as_their_pods_would_be_one_by_one() {
    let mut spared = 0;
    for seed in 0..20 {
        let (mut rng, mut backlog) = (fastrand::Rng::with_seed(seed), towtank_fit::Backlog::default());
        let mut pending = Vec::new();
        for app in ["a", "b", "web"] {
            let specs = [json!({}), json!({}), spread(app, json!({})), anti_affinity(ZONE_LABEL)];
            pending.extend(pods(app, rng.usize(5..20), [900, 1500, 3000][rng.usize(..3)], &specs[rng.usize(..4)]));
        }
        pending.sort_by_key(View::key);
        for pod in &pending {
            backlog.see_pod(&towtank_runtime::Change { old: None, new: Some(pod.clone()) }, |_| true);
        }
        let told = Refusal { errors: Arc::new([]), unusable: Arc::new([]) };
        for pod in pending.iter().filter(|_| rng.u8(..8) > 0) {
            backlog.settle(&towtank_fit::Snapshot::default(), pod, &told);
        }
        let limited = json!({"limits": {"cpu": 8 * rng.u8(..4)}});
        let loose = cluster(pool(limited.clone()), backlog.loose().cloned().collect());
        let clusters = [Cluster { herded: backlog.line().clone(), ..loose }, cluster(pool(limited), pending)];
        let [quick, plain] = clusters.each_ref().map(|cluster| {
            let mut dice = fastrand::Rng::with_seed(seed);
            let results = Scheduler::new(cluster, &Config::default()).solve(&[], &mut dice);
            let nodes = results.new_node_claims.iter().map(|it| Vec::from_iter(it.pods.iter().map(View::key)));
            let refused = results.refused.iter().flat_map(|refused| {
                let others = cluster.herded[refused.herded.clone()].iter().skip(1).map(|member| &member.pod);
                [&refused.pod].into_iter().chain(others).map(|pod| (pod.key(), refused.message()))
            });
            ((Vec::from_iter(nodes), Vec::from_iter(refused), results.unlucky, dice.u64(..)), results.refused.len())
        });
        assert_eq!(quick.0, plain.0, "seed {seed}");
        spared += plain.1 - quick.1;
    }
    assert!(spared > 100, "only {spared} attempts were spared");
}
