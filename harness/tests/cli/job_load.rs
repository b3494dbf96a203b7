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
    run_on(CLUSTER, steps, files)
}

fn run_on(cluster: &str, steps: &str, files: &[(&str, &[u8])]) -> Finished {
    let folder = folder_with(&[("scenario.yaml", &format!("{cluster}\nsteps:{steps}"))]);
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    finish(towtank().current_dir(&folder).args(["run", "scenario.yaml"]))
}

/// The times of the timeline's lines that end so.
fn times_of<'a>(stdout: &'a str, ending: &str) -> Vec<&'a str> {
    stdout.lines().filter(|line| line.ends_with(ending)).filter_map(|line| line.split_whitespace().next()).collect()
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

const TWO_NODES: &str = "cluster: {nodePools: [{name: main, count: 2, allocatable: {cpu: 8, memory: 64Gi}}]}";

#[rstest]
#[case(false, &["10m0s", "20m0s"])]
#[case(true, &["40m0s"])]
fn a_gang_works_only_once_all_of_it_runs(#[case] gang: bool, #[case] ends: &[&str]) {
    let steps = format!(
        "
  - jobs: {{name: first, count: 1, each: {{cpu: 8, duration: 30m}}}}
  - jobs: {{count: 1, each: {{pods: 2, cpu: 8, duration: 10m, gang: {gang}}}}}
  - wait: 1h"
    );
    let stdout = run_on(TWO_NODES, &steps, &[]).stdout;
    assert_eq!(times_of(&stdout, "of Job default/job-1 succeeded"), ends, "{stdout}");
}

/// An hour's work is suspended from 25m to 30m. The Job's controller takes no time over either.
#[rstest]
#[case("", "1h30m0s")]
#[case("checkpointEvery: 10m", "1h10m0s")]
#[case("checkpointEvery: 0s", "1h5m0s")]
#[case("checkpointEvery: 10m, gang: true", "1h10m0s")]
fn work_up_to_the_last_checkpoint_outlives_its_pods(#[case] traits: &str, #[case] end: &str) {
    let steps = format!(
        "
  - jobs: {{count: 1, each: {{pods: 2, duration: 1h, {traits}}}}}
  - wait: 25m
  - patch: {{kind: Job, name: job-1, spec: {{suspend: true}}}}
  - wait: 2m
  - crash: {{controller: kubelet, for: 1m}}
  - wait: 3m
  - patch: {{kind: Job, name: job-1, spec: {{suspend: false}}}}
  - wait: 2h"
    );
    let Finished { stdout, stderr, .. } = run(&steps, &[]);
    assert_eq!(times_of(&stdout, "2 pods of Job default/job-1 succeeded"), [end], "{stdout}{stderr}");
}

/// One node is silent from 25m to 28m, which is too short for its pod to be evicted.
#[rstest]
#[case("gang: false", "1h0m0s")]
#[case("gang: true", "1h28m0s")]
#[case("gang: true, checkpointEvery: 10m", "1h8m0s")]
fn losing_one_pod_of_a_gang_stops_them_all(#[case] traits: &str, #[case] end: &str) {
    let steps = format!(
        "
  - jobs: {{count: 1, each: {{pods: 2, cpu: 8, duration: 1h, {traits}}}}}
  - fault: {{kind: nodeLoss, count: 1, at: 25m, for: 3m}}
  - wait: 2h"
    );
    let stdout = run_on(TWO_NODES, &steps, &[]).stdout;
    assert_eq!(times_of(&stdout, "2 pods of Job default/job-1 succeeded"), [end], "{stdout}");
}

#[test]
fn spot_machines_are_lost_at_their_rate_and_a_gang_that_has_checkpoints_gets_through() {
    let cluster = "cluster:
  cloud: {faults: [{kind: spotEviction, rate: 1/2h, for: 1d}]}
  nodePools: [{name: spot, instanceType: m5.2xlarge, capacityType: spot, minCount: 0, maxCount: 4}]";
    let steps = "
  - jobs: {count: 1, keepFor: 2d, each: {pods: 2, cpu: 6, duration: 12h, gang: true, checkpointEvery: 5m}}
  - wait: 12h30m
  - expect: {kind: Job, name: job-1, state: Running}
  - wait: 11h
  - expect: {kind: Job, name: job-1, state: Complete}";
    let Finished { code, stdout, stderr } = run_on(cluster, steps, &[]);
    assert_eq!(code, Some(0), "{stdout}{stderr}");
    // Two machines for about 14 hours make 14 losses.
    let notices = times_of(&stdout, "takes its spot machine back in 2m0s").len();
    assert!((7..=25).contains(&notices), "{notices}: {stdout}");
}

#[test]
fn a_machine_is_lost_at_the_same_time_whatever_other_machines_there_are() {
    let losses = |others: u32| {
        let pool = |name, count| {
            format!("{{name: {name}, count: {count}, capacityType: spot, allocatable: {{cpu: 1, memory: 1Gi}}}}")
        };
        let cluster = format!("cluster: {{nodePools: [{}, {}]}}", pool("a", others), pool("b", 1));
        let stdout = run_on(&cluster, " [fault: {kind: spotEviction, rate: 50%/h, for: 12h}, wait: 12h]", &[]).stdout;
        times_of(&stdout, "b-0 evicted: the cloud took its spot machine back").join(" ")
    };
    assert!(!losses(1).is_empty());
    assert_eq!(losses(1), losses(3));
}

#[test]
fn a_fixed_pool_replaces_its_losses_once_there_is_stock() {
    let cluster = "cluster: {nodePools: [{name: a, count: 3, capacityType: spot, allocatable: {cpu: 1, memory: 1Gi}}]}";
    let steps = "
  - fault: [{kind: spotEviction, rate: 1/1m, count: 2}, {kind: stockOut, for: 1h}]
  - wait: 59m
  - expect: {kind: Node, count: 1}
  - wait: 5m
  - expect: {kind: Node, state: Ready, count: 3}";
    let Finished { code, stdout, stderr } = run_on(cluster, steps, &[]);
    assert_eq!(code, Some(0), "{stdout}{stderr}");
}

#[test]
fn a_slurm_job_runs_on_nodes_with_its_type_of_gpu() {
    let cluster = "cluster:
  nodePools:
    - {name: small, count: 2, labels: {model: t4}, allocatable: {cpu: 64, memory: 1Ti, nvidia.com/gpu: 8}}
    - {name: large, labels: {model: a100}, allocatable: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 8}}";
    let sacct = "JobID|Submit|Elapsed|AllocTRES\n7|2026-03-02T09:00:00|01:00:00|cpu=8,gres/gpu:a100=8,mem=64G,node=2\n\
                 7.batch|2026-03-02T09:00:00|01:00:00|cpu=4,gres/gpu:a100=4,mem=32G,node=1\n";
    let steps = "
  - trace: {file: sacct.txt, gpuTypeLabel: model}
  - wait: 1m
  - expect: [{kind: Pod, count: 2}, {kind: Pod, state: Running, matches: {spec: {nodeName: large-0}}, count: 2}]";
    let Finished { code, stdout, stderr } = run_on(cluster, steps, &[("sacct.txt", sacct.as_bytes())]);
    assert!(
        code == Some(0) && stdout.contains("sacct.txt: 1 of 2 rows is left out: 1 step of a job"),
        "{stdout}{stderr}"
    );
}

#[test]
fn the_workers_of_another_kind_are_a_gang_on_the_nodes_named() {
    let template = "{apiVersion: kubeflow.org/v1, kind: PyTorchJob, spec: {pytorchReplicaSpecs: {
      Master: {template: {spec: {containers: [{name: pytorch, image: mine}]}}},
      Worker: {template: {spec: {containers: [{name: pytorch, image: mine}]}}}}}}";
    let steps = format!(
        "
  - jobs: {{name: first, count: 1, each: {{cpu: 8, duration: 30m}}}}
  - jobs: {{count: 1, template: {template}, each: {{pods: 2, cpu: 8, duration: 10m, gang: true, nodeSelector: {{agentpool: main}}}}}}
  - wait: 39m
  - expect: {{kind: Pod, state: Running, matches: {{spec: {{nodeSelector: {{agentpool: main}}}}}}, count: 2}}
  - wait: 2m
  - expect: {{kind: Pod, state: Running, count: 0}}"
    );
    let Finished { code, stdout, stderr } = run_on(TWO_NODES, &steps, &[]);
    assert_eq!(code, Some(0), "{stdout}{stderr}");
}

const SACCT: &str = "JobID|Submit|Start|End|Elapsed|NNodes|NCPUS|ReqMem\n";

#[rstest]
#[case("trace: {file: t, podSize: {memory: 64}}", "podSize.memory: this would be 64 bytes")]
#[case("trace: {file: t, podSize: {memory: '64000000'}}", "this would be 64000000 bytes")]
#[case("trace: {file: t, podSize: {memory: 64m}}", "this would be 0.064 bytes")]
#[case("trace: {file: t, podSize: {cpu: 1m}}", "would split the job at t:2 into more than 100000 pods")]
fn a_pod_size_that_is_too_small_is_refused_where_it_is_written(#[case] step: &str, #[case] cause: &str) {
    let log = format!("{SACCT}1|0|0|60|00:01:00|1|128|96G");
    let Finished { code, stderr, .. } = run(&format!("\n- {step}"), &[("t", log.as_bytes())]);
    assert!(code == Some(2) && stderr.contains(cause) && stderr.contains("--> scenario.yaml:3:"), "{stderr}");
}

#[rstest]
#[case("trace: {file: t, each: {memory: 64}}", true)]
#[case("trace: {file: t, map: {name: {a: {memory: [1Gi, 64]}}}}", true)]
#[case("jobs: {count: 1, each: {duration: 1m, memory: 64}}", true)]
#[case("jobs: {count: 1, mix: [{duration: 1m, memory: 64}]}", true)]
#[case("jobs: {count: 1, each: {duration: 1m, memory: [0, 1Mi, 64000000]}}", false)]
fn a_few_bytes_of_memory_get_a_warning(#[case] step: &str, #[case] warns: bool) {
    let Finished { code, stdout, stderr } = run(&format!("\n- {step}"), &[("t", b"name,arrival,duration\na,0,60")]);
    let said = stdout + &stderr;
    assert_eq!((code, said.contains("bytes of memory")), (Some(0), warns), "{said}");
    assert_eq!(said.contains("scenario.yaml:3: each pod asks for only 64 bytes"), warns, "{said}");
}

#[test]
fn a_range_of_an_array_that_has_run_is_a_job_for_each_task() {
    let log = format!("{SACCT}7_[1-2,5-9:4%2]|0|0|60|00:01:00|1|1|1G\n8_[1-3]|0|9|9|00:00:00|1|1|1G");
    let Finished { stdout, stderr, .. } = run("\n- trace: t\n- wait: 5m", &[("t", log.as_bytes())]);
    let said = stdout + &stderr;
    let tasks = ["7-1", "7-2", "7-5", "7-9"].map(|name| format!("Job default/{name} created"));
    for part in tasks.iter().map(String::as_str).chain(["4 Jobs", "1 of 2 rows is left out: 1 that never started"]) {
        assert!(said.contains(part), "{part}: {said}");
    }
}

const HUGE_WORKLOAD: &str = "apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: a, creationTimestamp: '2026-03-02T09:00:00Z'}
spec: {podSets: [{template: {spec: {containers: [{resources: {requests: {memory: 2Pi}}}]}}}]}
status:
  conditions:
  - {type: Admitted, status: 'True', lastTransitionTime: '2026-03-02T09:01:00Z'}
  - {type: Finished, status: 'True', lastTransitionTime: '2026-03-02T09:03:00Z'}";

#[rstest]
#[case(&format!("{SACCT}1|0|0|9|00:00:09|1|8|2147486648Mn"), "error: ReqMem: \"2147486648Mn\" is more than any node has")]
#[case(&format!("{SACCT}1|0|0|9|00:00:09|200K|8|1G"), "error: NNodes: a job has from 1 to")]
#[case("JobID|Submit|Elapsed|AllocTRES\n1|0|00:00:09|gres/gpu=2K", "error: AllocTRES: a pod has at most")]
#[case("1 0 0 60 1 -1 -1 1 -1 9e15 1 1 1 1 1 1 -1 -1", "error: requested_memory: \"9e15\" is more than")]
#[case(HUGE_WORKLOAD, "error: spec.podSets: what this gives is more than any node has")]
#[case(&format!("{SACCT}1_[3-1]|0|0|9|00:00:09|1|8|1G"), "\"1_[3-1]\" is not as sacct writes it")]
#[case(&format!("{SACCT}1_[0-4000000000]|0|0|9|00:00:09|1|8|1G"), "have at most 1000000 tasks")]
#[case("41|2026-03-02T09:00:00|00:10:00|cpu=8", "help: add the header: run sacct without --noheader")]
#[case("bert,0,60\ngpt,5,60", "help: add a header that names the columns")]
#[case("name,when,duration\nbert,0,60", "help: name the column that says when")]
fn an_error_in_a_log_speaks_of_what_the_file_has(#[case] log: &str, #[case] part: &str) {
    let Finished { code, stderr, .. } = run("\n- trace: t", &[("t", log.as_bytes())]);
    assert!(code == Some(2) && stderr.contains(part), "{stderr}");
}
