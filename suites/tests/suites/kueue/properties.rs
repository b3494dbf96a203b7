//! What holds after every step, for any tree of queues and any stream of Jobs.

use std::collections::BTreeMap;

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};
use rstest::rstest;
use serde_json::{Value, json};
use towtank::{Cluster, Objects, Result, Tank, hours, seconds};
use towtank_suites::json::{items, text};

const API: &str = "kueue.x-k8s.io/v1beta2";
const FLAVORS: [&str; 2] = ["spot", "steady"];
/// Each with its parent.
const COHORTS: [(&str, &str); 3] = [("org", ""), ("east", "org"), ("west", "org")];
const PRIORITIES: [i32; 3] = [10, 20, 30];
const QUEUES: usize = 4;
const NODE_CPUS: i64 = 4;

/// A ClusterQueue or a Cohort. It has these limits in each flavor.
#[derive(Clone, Debug)]
struct Branch {
    name: String,
    parent: &'static str,
    nominal: i64,
    borrowing: Option<i64>,
    lending: Option<i64>,
}

#[derive(Debug)]
struct Arrival {
    queue: usize,
    priority: i32,
    pods: i64,
    cpus: i64,
    runs: u64,
    /// Until the next.
    pause: u64,
}

#[derive(Debug)]
struct World {
    fair: bool,
    branches: Vec<Branch>,
    /// The rest of each ClusterQueue's spec.
    policies: Vec<Value>,
    arrivals: Vec<Arrival>,
}

fn branch(name: String, parents: Vec<&'static str>, most: i64) -> impl Strategy<Value = Branch> {
    (select(parents), 0..=most, option::of(0..5i64), option::of(0..=most)).prop_map(
        move |(parent, nominal, borrowing, lending)| Branch {
            name: name.clone(),
            parent,
            nominal,
            borrowing: borrowing.filter(|_| !parent.is_empty()),
            lending: lending.filter(|lent| !parent.is_empty() && *lent <= nominal),
        },
    )
}

fn policy() -> impl Strategy<Value = Value> {
    let within = select(vec!["Never", "LowerPriority", "LowerOrNewerEqualPriority"]);
    let across = select(vec![
        ("Never", "Never"),
        ("LowerPriority", "LowerPriority"),
        ("Any", "Never"),
        ("Any", "LowerPriority"),
    ]);
    let search = || select(vec!["MayStopSearch", "TryNextFlavor"]);
    (within, across, search(), search(), prop::bool::weighted(0.25)).prop_map(|(within, (reclaim, borrow), a, b, strict)| {
        json!({
            "namespaceSelector": {},
            "queueingStrategy": if strict { "StrictFIFO" } else { "BestEffortFIFO" },
            "flavorFungibility": {"whenCanBorrow": a, "whenCanPreempt": b},
            "preemption": {"withinClusterQueue": within, "reclaimWithinCohort": reclaim, "borrowWithinCohort": {"policy": borrow}},
        })
    })
}

fn world(seed: u8) -> World {
    let queues = (0..QUEUES).map(|index| branch(format!("q{index}"), vec!["org", "east", "west"], 3));
    let cohorts = COHORTS.map(|(name, parent)| branch(name.to_owned(), vec![parent], 1));
    let arrival = (0..QUEUES, select(PRIORITIES.to_vec()), 1..=2i64, 1..=2i64, 20..200u64, 0..8u64)
        .prop_map(|(queue, priority, pods, cpus, runs, pause)| Arrival { queue, priority, pods, cpus, runs, pause });
    let parts = (queues.chain(cohorts).collect::<Vec<_>>(), vec(policy(), QUEUES), vec(arrival, 16));
    let mut runner = TestRunner::new_with_rng(Config::default(), TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
    let (branches, policies, arrivals) = parts.new_tree(&mut runner).unwrap().current();
    World { fair: seed % 2 == 1, branches, policies, arrivals }
}

impl World {
    fn cluster(&self) -> Result<Cluster> {
        let pool = json!({"name": "work", "count": 5, "allocatable": {"cpu": NODE_CPUS, "memory": "8Gi", "pods": 110}});
        let kueue = if self.fair { json!({"fairSharing": {}}) } else { json!({}) };
        Cluster::from_yaml(&json!({"nodePools": [pool], "kueue": kueue}).to_string())
    }

    fn objects(&self) -> Vec<Value> {
        let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec});
        let mut objects: Vec<_> = FLAVORS.iter().map(|name| object("ResourceFlavor", name, json!({}))).collect();
        objects.extend(PRIORITIES.map(|value| {
            json!({"apiVersion": API, "kind": "WorkloadPriorityClass", "metadata": {"name": format!("p{value}")}, "value": value})
        }));
        for (index, Branch { name, parent, nominal, borrowing, lending }) in self.branches.iter().enumerate() {
            let quota =
                json!({"name": "cpu", "nominalQuota": nominal, "borrowingLimit": borrowing, "lendingLimit": lending});
            let flavors = FLAVORS.map(|name| json!({"name": name, "resources": [quota]}));
            let groups = json!([{"coveredResources": ["cpu"], "flavors": flavors}]);
            if let Some(mut spec) = self.policies.get(index).cloned() {
                (spec["cohortName"], spec["resourceGroups"]) = (json!(parent), groups);
                objects.extend([
                    object("ClusterQueue", name, spec),
                    object("LocalQueue", name, json!({"clusterQueue": name})),
                ]);
            } else {
                let parent = Some(parent).filter(|parent| !parent.is_empty());
                objects.push(object("Cohort", name, json!({"parentName": parent, "resourceGroups": groups})));
            }
        }
        objects
    }

    /// Checks a branch and all below it, and gives what it lends to its parent and what it draws from it.
    fn assert_within_limits(&self, branch: &Branch, used: &BTreeMap<&str, i64>) -> (i64, i64) {
        let (mut quota, mut usage) = (branch.nominal, used.get(branch.name.as_str()).copied().unwrap_or(0));
        for child in self.branches.iter().filter(|child| child.parent == branch.name) {
            let (lent, drawn) = self.assert_within_limits(child, used);
            (quota, usage) = (quota + lent, usage + drawn);
        }
        let may_borrow = if branch.parent.is_empty() { Some(0) } else { branch.borrowing };
        assert!(may_borrow.is_none_or(|limit| usage <= quota + limit), "{branch:?} uses {usage} of {quota}: {used:?}");
        let lent = branch.lending.map_or(quota, |limit| limit.min(quota));
        (lent, (usage - (quota - lent)).max(0))
    }

    async fn assert_sound(&self, tank: &Tank) -> Result {
        let workloads = tank.get(&Objects::of("Workload")).await?;
        for flavor in FLAVORS {
            let mut used = BTreeMap::new();
            for workload in workloads.iter().filter(|workload| condition(workload, "Finished") != "True") {
                let admission = &workload["status"]["admission"];
                for pods in
                    items(&admission["podSetAssignments"]).iter().filter(|pods| pods["flavors"]["cpu"] == flavor)
                {
                    let spare = workload["status"]["reclaimablePods"][0]["count"].as_i64().unwrap_or(0);
                    let count = pods["count"].as_i64().unwrap();
                    let needed = count.min(workload["spec"]["podSets"][0]["count"].as_i64().unwrap() - spare);
                    *used.entry(text(&admission["clusterQueue"])).or_default() +=
                        cpus(&pods["resourceUsage"]) / count * needed;
                }
            }
            self.assert_within_limits(&self.branches[QUEUES], &used);
        }

        let mut on_nodes: BTreeMap<String, i64> = BTreeMap::new();
        for pod in tank.get(&Objects::of("Pod")).await? {
            let owner = |object: &Value| object["metadata"]["ownerReferences"][0]["uid"].clone();
            let admitted =
                condition(workloads.iter().find(|workload| owner(workload) == owner(&pod)).unwrap(), "Admitted");
            assert_ne!(admitted, "", "{} was made for a Job that was never admitted", pod["metadata"]["name"]);
            if matches!(text(&pod["status"]["phase"]), "Pending" | "Running") {
                assert_eq!(admitted, "True", "{} outlives its admission", pod["metadata"]["name"]);
                let requests = &pod["spec"]["containers"][0]["resources"]["requests"];
                *on_nodes.entry(text(&pod["spec"]["nodeName"]).to_owned()).or_default() += cpus(requests);
            }
        }
        assert!(on_nodes.iter().all(|(node, cpus)| node.is_empty() || *cpus <= NODE_CPUS), "{on_nodes:?}");
        Ok(())
    }
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a str {
    let found = items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind);
    found.map_or("", |condition| text(&condition["status"]))
}

fn cpus(resources: &Value) -> i64 {
    text(&resources["cpu"]).parse().unwrap()
}

fn job(index: usize, Arrival { queue, priority, pods, cpus, runs, .. }: &Arrival) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": format!("q{queue}"), "kueue.x-k8s.io/priority-class": format!("p{priority}")});
    let container = json!({"name": "main", "image": "work", "args": [format!("{runs}s")], "resources": {"requests": {"cpu": cpus}}});
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": format!("j{index}"), "labels": labels},
        "spec": {"parallelism": pods, "completions": pods, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    })
}

#[rstest]
fn limits_hold_at_every_step_and_the_cluster_comes_to_rest(#[values(0, 1, 2, 3, 4, 5)] seed: u8) -> Result {
    let world = world(seed);
    towtank::run(world.cluster()?, async |tank| {
        for object in world.objects() {
            tank.apply_object(&object).await?;
        }
        for (index, arrival) in world.arrivals.iter().enumerate() {
            tank.apply_object(&job(index, arrival)).await?;
            world.assert_sound(tank).await?;
            tank.advance(seconds(arrival.pause)).await;
        }
        for _ in 0..10 {
            tank.advance(seconds(30)).await;
            world.assert_sound(tank).await?;
        }

        tank.advance(hours(2)).await;
        let at_rest = (tank.timeline(), tank.get(&Objects::of("Workload")).await?);
        tank.advance(hours(24)).await;
        assert_eq!(at_rest, (tank.timeline(), tank.get(&Objects::of("Workload")).await?));
        assert!(at_rest.1.iter().any(|workload| condition(workload, "Finished") == "True"), "nothing ran in {world:?}");
        tank.expect(&Objects::of("Job").are("Running").count(0)).await
    })
}
