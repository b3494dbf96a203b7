//! `towtank search`, on loads small enough to work out by hand.

use std::{fs, path::Path};

use rstest::rstest;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    compare::{comparison, lab, output, pool},
    support::{finish, folder_with, quietly, shell, towtank},
};

const SEARCH: &str = "setup: pool.yaml
load: load.yaml
vary: [{field: 'nodePools[cpu].count', from: 1, to: 4}]
hold: [{figure: waitMax, atMost: 90m}]
seeds: 1
freshSeeds: 2
keep: 2
";

/// Four jobs of an hour each fill a node: the last waits 3 hours on one node, and 1 on two or three.
pub fn sizes(search: &str) -> TempDir {
    let load = "steps: [jobs: {count: 4, each: {cpu: 4, duration: 1h}}, wait: 5h]";
    folder_with(&[("pool.yaml", &pool(4)), ("load.yaml", load), ("search.yaml", search)])
}

pub fn plain() -> TempDir {
    sizes(SEARCH)
}

#[track_caller]
fn found(folder: &TempDir) -> Value {
    serde_json::from_str(&output(folder, "search search.yaml -o json")).unwrap()
}

fn values(entries: &Value) -> Value {
    entries.as_array().unwrap().iter().map(|entry| entry["values"].clone()).collect()
}

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn the_cheapest_that_hold_are_written_and_a_later_search_leaves_none_behind() {
    let folder = plain();
    let json = found(&folder);
    assert_eq!(values(&json["best"]), json!([[2], [3]]));
    assert_eq!([&json["best"][0]["least"]["mean"], &json["now"]["least"]["mean"]], [10.0, 20.0]);
    assert_eq!([&json["tried"][0]["runs"][0]["seed"], &json["best"][0]["runs"][0]["seed"]], [0, 1]);
    assert_eq!(comparison(&folder, "best/1 best/2 --load load.yaml")["b"]["machines"]["cost"], 15.0);

    fs::write(folder.path().join("search.yaml"), SEARCH.replace("to: 4", "to: 1")).unwrap();
    let run = finish(towtank().current_dir(&folder).args(["search", "search.yaml"]));
    assert_eq!(run.code, Some(1));
    assert!(
        run.stdout.contains("Nearest:\n  nodePools[cpu].count: 1 (longest wait is 3h with seed 0)"),
        "{}",
        run.stdout
    );
    assert_eq!(fs::read_dir(folder.path().join("best")).unwrap().count(), 0);
}

#[test]
fn a_set_up_that_held_by_luck_is_passed_over() {
    let folder =
        sizes(&SEARCH.replace("90m", "1m").replace("freshSeeds: 2\nkeep: 2", "freshSeeds: 6\nkeep: 1\nseed: 1"));
    let load = "steps: [jobs: {count: 2, each: {cpu: [1, 1, 1, 4], duration: 1h}}, wait: 3h]";
    fs::write(folder.path().join("load.yaml"), load).unwrap();
    let json = found(&folder);
    assert_eq!((values(&json["refuted"]), values(&json["best"])), (json!([[1]]), json!([[2]])), "{json:#}");
}

#[test]
fn manifests_and_releases_vary_and_are_written_without_secrets() {
    let folder = lab();
    let extras = "---
{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {key: hunter2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: words}, data: {a: 'yes', b: '0755', c: 'n', d: '1_000', 'on': '1e3'}}";
    fs::write(folder.path().join("patient.yaml"), read(&folder, "patient.yaml") + extras).unwrap();
    let search = "setup: patient.yaml
load: load.yaml
vary:
  - together:
      - {kind: ClusterQueue, field: ..withinClusterQueue, values: [Never, LowerPriority, Sometimes]}
      - {field: versions.kueue, values: [0.17.1, 0.19.2, 0.18.6]}
hold: [{figure: waitMax, priority: high, atMost: 1m}]
seeds: 1
freshSeeds: 1";
    fs::write(folder.path().join("search.yaml"), search).unwrap();
    let json = found(&folder);
    assert_eq!(values(&json["best"]), json!([["LowerPriority", "0.19.2"]]));
    assert!(json["warnings"][0].as_str().unwrap().contains("1 of the set-ups failed"), "{json:#}");
    let manifests = read(&folder, "best/1/manifests.yaml");
    assert!(manifests.contains("# Secret token is left out.") && !manifests.contains("hunter2"), "{manifests}");

    let words = "steps: [expect: {kind: ConfigMap, name: words, matches: {data: {a: 'yes', b: '0755', c: 'n', d: '1_000', 'on': '1e3'}}}]";
    fs::write(folder.path().join("words.yaml"), words).unwrap();
    assert!(output(&folder, "run best/1 --load words.yaml").contains("Kueue 0.19.2"));
}

#[test]
fn a_large_space_is_narrowed_down_within_the_tries() {
    let folder = sizes(&SEARCH.replace("to: 4", "to: 20").replace("keep: 2", "keep: 1\ntries: 8"));
    let text = output(&folder, "search search.yaml");
    assert!(text.contains("Tried 8 of 20 set-ups") && text.contains("A cheaper one may be among the others"), "{text}");
    assert!(read(&folder, "best/1/cluster.yaml").contains("  count: 2\n"));
}

fn example(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/shards").join(name)).unwrap()
}

#[test]
fn the_examples_of_shards_find_what_one_machine_finds() {
    let folder = plain();
    let run = |script: &str, name: &str, value: &str| quietly(shell(script).current_dir(&folder).env(name, value));
    let whole = output(&folder, "search search.yaml --jobs 1 -o markdown");

    let matrix = example("matrix.yaml");
    let commands: Vec<&str> = matrix
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- run: "))
        .filter(|it| it.starts_with("towtank"))
        .collect();
    for shard in ["1", "2", "3", "4"] {
        run(commands[0], "SHARD", shard);
    }
    run(commands[1], "GITHUB_STEP_SUMMARY", "summary.md");
    assert_eq!(read(&folder, "summary.md"), whole);

    let job: Value = serde_yaml::from_str(&example("indexed-job.yaml")).unwrap();
    let script = job["spec"]["template"]["spec"]["containers"][0]["command"][2].as_str().unwrap();
    let logs = ["3", "0", "1", "2"].map(|index| run(script, "JOB_COMPLETION_INDEX", index));
    fs::write(folder.path().join("shards.log"), logs.join("progress: trying set-ups, 0 of 1 runs\n")).unwrap();
    assert_eq!(output(&folder, "search search.yaml --merge shards.log -o markdown"), whole);
    fs::write(folder.path().join("job.yaml"), example("indexed-job.yaml")).unwrap();
    assert!(output(&folder, "run job.yaml --cluster pool.yaml").contains("Job default/search created 4 pods"));
}

#[rstest]
#[case("[cpu]", "[gpu]", "search.yaml:3", "nodePools has no item [gpu], but: [cpu]")]
#[case(".count", ".cuont", "search.yaml:3", "no set-up could run: unknown key `cuont`")]
#[case("{field", "{kind: ClusterQueue, field", "search.yaml:3", "applies a ClusterQueue")]
#[case("to: 4", "to: 0", "search.yaml:3", "from 1 to 10000 values")]
#[case("to: 4}", "to: 4}, {field: nodePools, values: [[]]}", "search.yaml:3", "varied already")]
#[case("waitMax", "waitMax, queue: team", "search.yaml:4", "no job has been in a queue `team`")]
#[case("[{figure: waitMax, atMost: 90m}]", "[]", "search.yaml:4", "`hold` is empty")]
#[case("pool.yaml", "absent.yaml", "search.yaml:1", "cannot read absent.yaml")]
#[case("seeds: 1", "seeds: 0", "search.yaml:5", "`seeds` is from 1")]
fn a_bad_search_names_its_line(#[case] from: &str, #[case] to: &str, #[case] line: &str, #[case] cause: &str) {
    let folder = sizes(&SEARCH.replace(from, to));
    let run = finish(towtank().current_dir(&folder).args(["search", "search.yaml"]));
    assert!(run.code == Some(2) && run.stderr.contains(line) && run.stderr.contains(cause), "{}", run.stderr);
}

#[rstest]
#[case("mine", "--out would replace mine/1/cluster.yaml")]
#[case("pool.yaml", "would mix results with pool.yaml")]
fn no_file_of_the_users_is_replaced(#[case] out: &str, #[case] cause: &str) {
    let folder = plain();
    fs::create_dir_all(folder.path().join("mine/1")).unwrap();
    fs::write(folder.path().join("mine/1/cluster.yaml"), pool(9)).unwrap();
    let run = finish(towtank().current_dir(&folder).args(["search", "search.yaml", "--out", out]));
    assert!(run.code == Some(2) && run.stderr.contains(cause), "{}", run.stderr);
    assert_eq!(read(&folder, "mine/1/cluster.yaml"), pool(9));
}

#[test]
fn a_load_without_a_length_is_billed_over_the_same_time_on_each() {
    let folder = plain();
    fs::write(folder.path().join("load.yaml"), read(&folder, "load.yaml").replace(", wait: 5h", "")).unwrap();
    let json = found(&folder);
    assert_eq!(values(&json["best"]), json!([[2], [3]]));
    let compared = comparison(&folder, "pool.yaml best/1 best/2 --load load.yaml");
    for (entry, side, cost) in [(&json["now"], "a", 8.0), (&json["best"][0], "b", 4.0), (&json["best"][1], "c", 6.0)] {
        let costs = [&entry["least"]["mean"], &compared[side]["machines"]["cost"]].map(|it| it.as_f64().unwrap());
        assert!((costs[0] - costs[1]).abs() < 1e-5 && (costs[0] - cost).abs() < 0.02, "{costs:?}");
    }
}

#[test]
fn a_set_up_that_leaves_jobs_unrun_holds_only_if_a_claim_allows_it() {
    let search =
        SEARCH.replace("from: 1, to: 4", "values: [0, 1]").replace("waitMax, atMost: 90m", "preemptions, atMost: 0");
    let json = found(&sizes(&search));
    assert_eq!(values(&json["best"]), json!([[1]]));
    let json = found(&sizes(&search.replace("preemptions, atMost: 0", "neverRan, atMost: 4")));
    assert_eq!(values(&json["best"]), json!([[0], [1]]));
}
