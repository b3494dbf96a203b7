//! `towtank explain`: its moments and loads, and what would make an object start sooner.

mod generated;
mod promises;
mod properties;
mod witness;

use rstest::rstest;
use serde_json::{Value, json};
use towtank::{Objects, Scenario};

use crate::support::{Finished, finish, folder_with, towtank};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures");

fn explain(folder: &str, arguments: &str) -> Finished {
    finish(towtank().current_dir(format!("{FIXTURES}/{folder}")).arg("explain").args(arguments.split(' ')))
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?}, or not in its turn, in:\n{text}")).1;
    }
}

#[test]
fn quota_and_a_pool_together_do_what_neither_does_alone() {
    let parts = [
        "It starts at 10m2s, in 6m2s.\n\nWhat would make it start sooner\n",
        "  at 5m30s, 4m32s sooner, with both\n",
        "now: raise nominalQuota of ClusterQueue research from 8 to 12 for nvidia.com/gpu in flavor gpu (busy.yaml:15)",
        "from the start: raise maxCount of pool gpu from 2 to 3 (busy.yaml:4)",
        "Tried, and no help: ",
        "maxCount of pool gpu alone",
    ];
    assert_in_order(&explain("input", "job/third busy.yaml").stdout, &parts);
    let skipped = explain("input", "job/third busy.yaml --no-trials").stdout;
    assert!(skipped.contains("It starts at 10m2s") && !skipped.contains("What would"), "{skipped}");
}

#[test]
fn before_time_has_passed_a_change_is_an_edit_of_the_manifest() {
    let text = explain("tutorial", "job/finetune queues.yaml jobs.yaml --cluster cluster.yaml").stdout;
    let change =
        "at 5m30s, 5h54m32s sooner\n    from the start: raise lendingLimit of ClusterQueue product from 0 to 4";
    assert_in_order(&text, &[change, "(queues.yaml:49)"]);
}

#[rstest]
#[case("job/small blocked-head.yaml", &[
    "at 1m0s, at once\n    now: raise nominalQuota of ClusterQueue team from 4 to 8 for cpu",
    "now: set queueingStrategy of ClusterQueue team to BestEffortFIFO (blocked-head.yaml:11)",
    "now: raise the priority of Workload default/job-small-",
    "no help: preemption.withinClusterQueue of ClusterQueue team\n",
])]
#[case("pod/tool cordoned.yaml", &[
    "at 0s\n    from the start: raise count of pool main from 3 to 4",
    "from the start: give Pod default/tool a new PriorityClass of value 1",
    "at 1m0s, at once\n    now: uncordon Node main-1\n",
])]
#[case("deployment/web limited-node-pool.yaml", &["now: raise the limits of NodePool general from 4 to 8 for cpu"])]
fn the_smallest_change_is_found(#[case] arguments: &str, #[case] parts: &[&str]) {
    let text = explain("sooner", arguments).stdout;
    assert_in_order(&text, &[&["What would make it start\n"], parts].concat());
}

#[test]
fn a_job_amid_a_load_is_explained_with_the_later_steps_still_to_come() {
    let load = "steps:
  - jobs: {name: a, count: 1, keepFor: 0s, each: {cpu: 3, duration: 1h}}
  - wait: 10m
  - jobs: {name: b, count: 1, keepFor: 0s, each: {cpu: 3, duration: 1h}}
  - wait: 10m
  - delete: {kind: Job, name: a-*}
  - expect: {kind: Job, name: b-*, state: Running}
  - wait: 1d";
    let cluster = "nodePools: [{name: main, count: 1, allocatable: {cpu: 4, memory: 8Gi}}]";
    let folder = folder_with(&[("load.yaml", load), ("small.yaml", cluster)]);
    let explain = |more: &[&str]| {
        let arguments = ["explain", "job/b-*", "small.yaml", "--load", "load.yaml"];
        finish(towtank().current_dir(folder.path()).args(arguments).args(more))
    };
    assert_in_order(&explain(&[]).stderr, &["there is no job b-* at 24h20m0s", "has gone since", "--at 10m0s"]);
    assert_in_order(&explain(&["--at", "5m"]).stderr, &["comes only at 10m0s"]);

    let output: Value = serde_json::from_str(&explain(&["--at", "15m", "-o", "json"]).stdout).unwrap();
    let (outlook, remedy) = (&output["objects"][0]["outlook"], &output["objects"][0]["sooner"]["remedies"][0]);
    assert_eq!((&outlook["fate"], &outlook["atSeconds"]), (&"starts".into(), &1200.0.into()), "{output:#}");
    assert_eq!((&remedy["startsAtSeconds"], &remedy["changes"][0]["nodePool"]["count"]), (&600.0.into(), &2.into()));
}

#[test]
fn a_dump_is_tried_with_its_own_objects_changed() {
    let scenario = Scenario::from_file(format!("{FIXTURES}/sooner/blocked-head.yaml")).unwrap();
    let objects = towtank::run(scenario.cluster().target("fake").unwrap(), async |tank| {
        tank.play(&scenario).await?;
        let mut objects = Vec::new();
        for kind in ["Node", "ResourceFlavor", "ClusterQueue", "LocalQueue", "Job", "Workload", "Pod"] {
            objects.extend(tank.get(&Objects::of(kind)).await?);
        }
        Ok(objects)
    });
    let dump = json!({"apiVersion": "v1", "kind": "List", "items": objects.unwrap()});
    let folder = folder_with(&[("dump.json", &format!("{dump:#}"))]);
    let text = finish(towtank().current_dir(folder.path()).args(["explain", "job/small", "dump.json"])).stdout;
    let parts = ["at 0s, at once", "nominalQuota of ClusterQueue team from 4 to 8", "(dump.json:", "BestEffortFIFO"];
    assert_in_order(&text, &parts);
}

#[test]
fn a_job_does_not_wait_between_the_end_of_its_pod_and_its_own() {
    let scenario = "cluster: {nodePools: [{name: main}]}\nsteps: [jobs: {count: 1, each: {cpu: 100m, duration: 1m}}]";
    let folder = folder_with(&[("s.yaml", scenario)]);
    let text = finish(towtank().current_dir(folder.path()).args(["explain", "job/*", "s.yaml", "--at", "1m"])).stdout;
    assert!(text.contains("does not wait at 1m0s (Running 0/1)"), "{text}");
}
