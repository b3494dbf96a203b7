//! Claims on figures, and snapshots of them.

use std::fs;

use tempfile::TempDir;
use towtank::{Cluster, ErrorKind, Scenario, hours};

use crate::{
    figures::{QUEUES, queued, scenario, two_teams},
    support::{Finished, Served, finish, folder_with, towtank},
};

fn attempt(folder: &TempDir, arguments: &str) -> Finished {
    finish(towtank().current_dir(folder).env_remove("CI").args(arguments.split(' ')))
}

const TRUE_CLAIMS: &str = "expect: [
    {figure: cost, atLeast: 20, atMost: 20}, {kind: Job, count: 2}, {figure: idleCost, pool: gpu0, atMost: 7.5},
    {figure: cost, queue: vision, atLeast: 5, atMost: 5}, {figure: costShare, priority: high, atMost: 25%},
    {figure: gpuHours, queue: default/speech, priority: high, atLeast: 4}, {figure: turnaroundMax, atMost: 2h},
    {figure: quotaUsed, clusterQueue: lab, resource: nvidia.com/gpu, atLeast: 0.24}, {figure: waitP95, atMost: 0}]";

#[test]
fn every_command_that_plays_a_scenario_judges_its_figures() {
    let folder = folder_with(&[
        ("true.yaml", &two_teams(&[TRUE_CLAIMS])),
        ("false.yaml", &two_teams(&["expect: {figure: cost, queue: speech, atMost: 4.5}"])),
        ("none.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: none}}"),
    ]);
    for command in ["run", "run --seeds 2", "explain job/see", "compare none.yaml none.yaml --load"] {
        let Finished { code, stderr, .. } = attempt(&folder, &format!("{command} true.yaml"));
        assert_eq!(code, Some(0), "{command}: {stderr}");
        let Finished { code, stdout, stderr } = attempt(&folder, &format!("{command} false.yaml"));
        let said = stdout + &stderr;
        assert!(
            said.contains("at 2h0m0s, expected cost in queue speech at most 4.5, but it is 5\n"),
            "{command}: {said}"
        );
        assert!(code == Some(1) && said.contains("false.yaml:8:"), "{command}: {said}");
    }
}

#[test]
fn a_claim_that_could_not_be_false_is_bad_input() {
    let unpriced =
        "cluster: {nodePools: [{name: own, allocatable: {cpu: 1, memory: 1Gi}}]}\nsteps:\n- wait: 1h\n".to_owned();
    let twin = "apply: [{apiVersion: v1, kind: Namespace, metadata: {name: twin}}, {apiVersion: batch/v1, kind: Job,
        metadata: {name: a, namespace: twin, labels: {kueue.x-k8s.io/queue-name: vision}},
        spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}]";
    let (teams, twins, empty) = (two_teams(&[]), two_teams(&[twin]), "steps:\n- wait: 1h\n".to_owned());
    let cases = [
        (&empty, "{figure: cost}", "give `atMost`, `atLeast` or both"),
        (&empty, "{atMost: 5}", "missing field `figure`"),
        (&empty, "{figure: waitP59, atMost: 1m}", "unknown value `waitP59`"),
        (&empty, "{figure: cost, atLeast: 0}", "could not be false"),
        (&empty, "{figure: gpuUtilisation, atMost: 100%}", "could not be false"),
        (&empty, "{figure: cost, atLeast: 2, atMost: 1}", "no run can get cost at least 2 and at most 1"),
        (&empty, "{figure: gpuUtilisation, atLeast: 80}", "a share such as 80%"),
        (&empty, "{figure: cost, atMost: 30m}", "is a number"),
        (&empty, "{figure: cost, atMost: -1}", "is a number"),
        (&empty, "{figure: waitMax, atMost: soon}", "soon"),
        (&empty, "{figure: cost, atMost: 1, queue: ''}", "`queue` is empty"),
        (&empty, "{figure: nodeHours, queue: a, atMost: 1}", "`queue` does not go with `nodeHours`"),
        (&empty, "{figure: quotaUsed, clusterQueue: a, atMost: 1}", "needs `clusterQueue` and `resource`"),
        (&empty, "{figure: failed, atMost: 0}", "there has been no job"),
        (&empty, "{figure: cost, atMost: 1}", "no machine has a price"),
        (&unpriced, "{figure: cost, atMost: 1}", "the machines of own have no price"),
        (&unpriced, "{figure: idleGpuHours, atMost: 1}", "no node has had GPUs"),
        (&teams, "{figure: waitMax, queue: visoin, atMost: 1m}", "did you mean `vision`?"),
        (&teams, "{figure: waitMax, queue: lab, atMost: 1m}", "`lab` is a ClusterQueue"),
        (&teams, "{figure: jobs, queue: vision, priority: high, atMost: 1}", "so far there are: low"),
        (&teams, "{figure: cost, pool: gpu7, atMost: 1}", "there is no pool `gpu7`"),
        (&twins, "{figure: jobs, queue: vision, atMost: 1}", "default/vision, twin/vision"),
    ];
    for (before, claim, cause) in cases {
        let error = Scenario::from_yaml(&format!("{before}- expect: {claim}")).and_then(|it| it.run()).unwrap_err();
        let (said, line) = (error.to_string(), before.lines().count() + 1);
        assert!(error.kind() == ErrorKind::Input && said.contains(cause), "{claim}: {said}");
        assert!(said.contains(&format!(":{line}:")), "{claim}: {said}");
    }
    let error = Scenario::from_yaml("steps: [waitUntil: {figure: cost, atLeast: 5}]").unwrap_err();
    assert_eq!(error.message(), "`waitUntil` waits for objects, and not for a figure");
}

#[test]
fn a_pool_that_never_grew_has_cost_nothing() -> towtank::Result {
    let cluster =
        "cluster: {nodePools: [{name: spare, allocatable: {cpu: 1, memory: 1Gi}, price: 1, count: 0, maxCount: 2}]}";
    let claims = "[{figure: nodeHours, pool: spare, atMost: 0}, {figure: cost, atMost: 0}]";
    Scenario::from_yaml(&format!("{cluster}\nsteps: [wait: 1h, expect: {claims}]"))?.run().map(drop)
}

#[test]
fn a_rust_test_reads_the_figures_and_plays_claims() -> towtank::Result {
    let scenario = Scenario::from_yaml(&two_teams(&[TRUE_CLAIMS]))?;
    let report = scenario.run()?;
    let figures = report.figures().ok_or("no figures")?;
    let speech = figures.queue("default/speech").ok_or("no queue")?;
    assert_eq!((speech.gpu_hours(), speech.cost_of_jobs(), speech.cost_share()), (4.0, Some(5.0), Some(0.25)));
    assert_eq!((speech.turnaround().max(), speech.slowdown().max(), speech.unfinished()), (hours(2), 1.0, 1));
    assert_eq!(figures.priority("low").map(|jobs| jobs.completed()), Some(1));
    assert!(figures.queue_at_priority("default/speech", "low").is_none());
    assert_eq!((figures.cost_of_other_pods(), figures.machines().idle_cost()), (Some(2.5), Some(7.5)));
    assert!(!report.to_string().contains("Figures"));

    towtank::run(scenario.cluster(), async |tank| tank.play(&scenario).await)?;
    let late = towtank::run(Cluster::new(), async |tank| {
        tank.advance(hours(1)).await;
        tank.play(&Scenario::from_yaml("steps: [expect: {figure: jobs, atMost: 1}]")?).await
    });
    assert!(late.unwrap_err().to_string().contains("with_figures"));
    Ok(())
}

#[test]
fn a_served_cluster_takes_claims_on_figures() {
    let served =
        Served::start("nodePools: [{name: main, allocatable: {cpu: 1, memory: 1Gi}, price: 3}]", &["--speed", "0"]);
    let step = |verb, argument| finish(towtank().env("KUBECONFIG", served.kubeconfig()).args(["step", verb, argument]));
    assert_eq!(step("wait", "2h").code, Some(0));
    assert_eq!(step("expect", "{figure: cost, atLeast: 6}").code, Some(0));
    let Finished { code, stderr, .. } = step("expect", "{figure: cost, atMost: 5}");
    assert!(code == Some(1) && stderr.contains("but it is 6"), "{stderr}");
}

#[test]
fn keeping_figures_changes_no_run_even_under_faults() -> towtank::Result {
    let faults = "apiFaults: {expiredWatches: 0.2, errors: 0.1, latency: 1s}";
    let jobs = [queued("a", "vision", "low", 8, "1m"), queued("b", "vision", "high", 8, "1m")];
    let scenario =
        Scenario::from_yaml(&scenario(1, &[&format!("apply: {QUEUES}"), faults, &jobs[0], &jobs[1], "wait: 10m"]))?;
    let [plain, recorded] = [scenario.cluster(), scenario.cluster().with_figures()].map(|cluster| {
        towtank::run(cluster.shuffled(), async |tank| tank.play(&scenario).await.map(|()| tank.timeline()))
    });
    let plain = plain?;
    assert!(plain.contains("Job default/b Complete"), "{plain}");
    assert_eq!(plain, recorded?);
    Ok(())
}

#[test]
fn figures_can_be_stored_in_place_of_the_timeline() {
    let folder = folder_with(&[("lab.yaml", &two_teams(&[]))]);
    let write = |text: String| fs::write(folder.path().join("lab.yaml"), text).unwrap();
    let stored = || {
        let files = fs::read_dir(folder.path().join("snapshots")).unwrap();
        let mut names: Vec<_> = files.map(|file| file.unwrap().file_name()).collect();
        names.sort();
        names
    };
    attempt(&folder, "run lab.yaml --update-snapshots");
    assert_eq!(stored(), ["lab.outcome.snap", "lab.timeline.snap"]);

    let asking = two_teams(&[]) + "snapshots: [figures]\n";
    write(asking.clone());
    let Finished { code, stderr, .. } = attempt(&folder, "run lab.yaml");
    assert!(
        code == Some(0) && stderr.contains("no longer asks for") && stderr.contains("no stored figures"),
        "{stderr}"
    );
    assert_eq!(finish(towtank().current_dir(&folder).env("CI", "1").args(["run", "lab.yaml"])).code, Some(1));
    attempt(&folder, "run lab.yaml --update-snapshots");
    assert_eq!(stored(), ["lab.figures.snap"]);
    assert_eq!(attempt(&folder, "run lab.yaml").stderr, "");

    write(asking.replace("nominalQuota: 16", "nominalQuota: 8"));
    let Finished { code, stderr, .. } = attempt(&folder, "run lab.yaml");
    let changed: Vec<&str> =
        stderr.lines().filter(|line| line.starts_with("-lab") || line.starts_with("+lab")).collect();
    assert!(matches!(changed[..], [old, new] if old.ends_with(" 25.0%") && new.ends_with(" 50.0%")), "{stderr}");
    assert!(code == Some(1) && stderr.lines().count() < 15, "{stderr}");
}

#[test]
fn the_manual_gives_a_key_of_the_json_for_every_figure() {
    let folder = folder_with(&[("teams.yaml", &two_teams(&[]))]);
    let output: serde_json::Value = serde_json::from_str(&attempt(&folder, "run teams.yaml -o json").stdout).unwrap();
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/figures.md")).unwrap();
    let column = |header: &str, at: usize| -> Vec<&str> {
        let rows = manual.split("\n\n").filter(|table| table.starts_with(header)).flat_map(str::lines);
        rows.flat_map(|row| row.split('|').nth(at).unwrap().split('`').skip(1).step_by(2)).collect()
    };
    let (mut figures, mut names) = (column("| Figure |", 1), column("| Name | Key |", 1));
    figures.sort_unstable();
    names.sort_unstable();
    assert!(names == figures && names.len() >= 30, "{names:?}\n{figures:?}");
    for key in column("| Name | Key |", 2) {
        let pointer = format!("/runs/0/figures/{}", key.replace("[]", ".0").replace('.', "/"));
        assert!(output.pointer(&pointer).is_some_and(serde_json::Value::is_number), "{key}");
    }
}
