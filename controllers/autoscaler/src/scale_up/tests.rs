use towtank_runtime::json::{Value, json};

use super::*;
use crate::testing::{at, config, pods, pool};

/// `main 1->3`, or the reasons of the first pods refused.
fn decide(flags: Value, pools: &[NodeGroup], pods: &[Arc<Pod>], all_or_nothing: bool) -> String {
    let config = config(flags);
    let nodes: Vec<_> = pools.iter().map(|pool| (&**pool.template.state.node(), pool.target())).collect();
    let orchestrator = ScaleUpOrchestrator {
        config: &config,
        now: &at(0),
        snapshot: &Snapshot::default(),
        pools,
        node_count: pools.iter().map(NodeGroup::target).sum(),
        resources_left: ResourcesLeft::below_maximum(&config.limits().unwrap(), &nodes),
        scope: Scope::Usual,
        priorities: Priorities::parse("10: ['.*']\n20: [^sm]").unwrap(),
    };
    let lines: Vec<String> = match orchestrator.decide(pods, all_or_nothing, &mut fastrand::Rng::with_seed(0)) {
        Decision::Grow(ScaleUpPlan { steps, .. }) => {
            steps.iter().map(|step| format!("{} {}->{}", pools[step.pool].name, step.from, step.to)).collect()
        }
        Decision::Refuse(refused) => refused[0].details(pools).iter().map(ToString::to_string).collect(),
    };
    lines.join("; ")
}

#[test]
fn large_pods_are_packed_first() {
    let mixed = [pods("small", "1", 3), pods("large", "3", 3)].concat();
    assert_eq!(decide(json!({}), &[pool("main", "4", 0, 9)], &mixed, false), "main 0->3");
}

#[test]
fn each_expander_has_its_own_favourite() {
    let pools = [pool("small", "2", 0, 2), pool("snug", "3", 0, 3), pool("large", "16", 0, 1)];
    let pods = pods("web", "1500m", 6);
    let picks = ["least-waste", "least-nodes", "priority", "most-pods,least-nodes", "most-pods,least-waste"]
        .map(|expander| decide(json!({"expander": expander}), &pools, &pods, false));
    assert_eq!(picks, ["snug 0->3", "large 0->1", "small 0->2", "large 0->1", "snug 0->3"]);
}

#[test]
fn only_plain_pods_get_a_part_of_what_they_need() {
    let (pools, pods) = ([pool("main", "4", 1, 3)], pods("web", "3", 3));
    assert_eq!(decide(json!({}), &pools, &pods, false), "main 1->3");
    assert_eq!(decide(json!({}), &pools, &pods, true), "pool main: at its largest it holds 2/3 of the pods left over");
}

#[test]
fn limits_of_the_cluster_cut_an_increase_short() {
    let (pools, pods) = ([pool("main", "4", 1, 9)], pods("web", "3", 5));
    assert_eq!(decide(json!({"max-nodes-total": 4}), &pools, &pods, false), "main 1->4");
    assert_eq!(decide(json!({"cores-total": "0:14"}), &pools, &pods, false), "main 1->3");
    assert_eq!(decide(json!({"cores-total": "0:7"}), &pools, &pods, false), "pool main: max cluster cpu limit reached");
    assert!(decide(json!({"cores-total": "0:14"}), &pools, &pods, true).ends_with("all-or-nothing strategy"));
}

#[test]
fn similar_pools_end_up_level() {
    let pools = [pool("one", "4", 3, 9), pool("two", "4", 1, 9), pool("full", "4", 0, 1), pool("other", "9", 0, 9)];
    let flags = json!({"balance-similar-node-groups": true});
    assert_eq!(decide(flags, &pools, &pods("web", "4", 5), false), "full 0->1; two 1->4; one 3->4");
}
