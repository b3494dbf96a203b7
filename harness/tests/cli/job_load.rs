//! The steps `jobs` and `trace`.

use std::fs;

use rstest::rstest;

use crate::support::{Finished, finish, folder_with, towtank};

const CLUSTER: &str = "cluster: {nodePools: [{name: main, allocatable: {cpu: 8, memory: 64Gi, amd.com/gpu: 8}}]}";

const TEMPLATE: &str = "
apiVersion: batch/v1
kind: Job
metadata: {generateName: mine-, labels: {team: vision}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: mine, resources: {limits: {cpu: 1, amd.com/gpu: 1}}}]
";

fn run(steps: &str, files: &[(&str, &[u8])]) -> Finished {
    let folder = folder_with(&[("scenario.yaml", &format!("{CLUSTER}\nsteps:{steps}"))]);
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    finish(towtank().current_dir(&folder).args(["run", "scenario.yaml"]))
}

#[test]
fn jobs_arrive_in_the_background_as_copies_of_the_template_and_are_cleared_away() {
    let steps = "
  - jobs: {rate: 6/h, spacing: even, count: 3, template: job.yaml, each: {pods: 2, cpu: 2, gpus: 4, duration: 5m}}
  - wait: 14m
  - expect:
      - {kind: Job, selector: team=vision, count: 2}
      - {kind: Job, name: job-1, state: Complete}
      - kind: Pod
        state: Running
        matches: {spec: {containers: [{image: mine, resources: {requests: {cpu: '2', amd.com/gpu: '4'}}}]}}
        count: 2
  - waitUntil: {kind: Job, name: job-3, state: Complete}
  - wait: 1h
  - expect: {kind: Job, count: 0}";
    let Finished { code, stderr, .. } = run(steps, &[("job.yaml", TEMPLATE.as_bytes())]);
    assert_eq!((code, &*stderr), (Some(0), ""));
}

#[test]
fn a_trace_from_powershell_runs_as_a_clean_one_does() {
    let saved = "\u{FEFF}#TYPE Job\r\n\"Name\";\"Submitted\";\"Duration (min)\"\r\n\
                 \"a\";\"24.12.2025 09:00:00\";\"1,5\"\r\n\"b\";\"24.12.2025 09:10:00\";\"2\"\r\n";
    let saved: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let [clean, saved] = [&b"name,arrival,duration\na,0,90\nb,600,120\n"[..], &saved]
        .map(|trace| run(" [trace: jobs.csv, wait: 15m]", &[("jobs.csv", trace)]).stdout);
    assert!(clean.contains("12m0s  kubelet    1 pod of Job default/b succeeded"), "{clean}");
    assert_eq!(clean, saved);
}

#[test]
fn jobs_that_are_refused_or_still_to_come_are_warned_of() {
    let steps = "
  - apply: {apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {count/jobs.batch: 1}}}
  - jobs: {rate: 1/m, spacing: even, count: 9, each: {duration: 1h}}
  - wait: 3m";
    let stdout = run(steps, &[]).stdout;
    let warnings: Vec<&str> = stdout.lines().skip_while(|line| *line != "Warnings").skip(2).collect();
    assert!(
        matches!(warnings[..], ["5 of the load's Jobs have yet to arrive", refused]
        if refused.starts_with("load job: a Job was refused: ") && refused.contains("exceeded quota")),
        "{stdout}"
    );
}

#[rstest]
#[case("jobs: {count: 1, template: job.yaml}", "job.yaml:8:7", "did you mean `restartPolicy`?")]
#[case("jobs: {count: 1, each: {duration: 1m, namespace: nowhere}}", "scenario.yaml:2:", "\"nowhere\" not found")]
#[case("jobs: [&one {count: 1, each: {duration: 1m}}, *one]", "scenario.yaml:2:", "a load is called `job` already")]
#[case("trace: absent.csv", "scenario.yaml:2:", "cannot read absent.csv")]
fn a_load_that_cannot_work_fails_at_once(#[case] step: &str, #[case] place: &str, #[case] cause: &str) {
    let misspelt = TEMPLATE.replace("restartPolicy", "restartPolcy");
    let Finished { code, stderr, .. } = run(&format!(" [{step}]"), &[("job.yaml", misspelt.as_bytes())]);
    assert!(code == Some(2) && stderr.contains(place) && stderr.contains(cause), "{stderr}");
}
