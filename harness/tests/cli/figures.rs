//! The figures of runs that are small enough to work out by hand.

use serde_json::Value;

use crate::support::{Finished, finish, folder_with, towtank};

pub const QUEUES: &str = "[
    {apiVersion: &v kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: any}},
    {apiVersion: *v, kind: WorkloadPriorityClass, metadata: {name: low}, value: 1},
    {apiVersion: *v, kind: WorkloadPriorityClass, metadata: {name: high}, value: 2},
    {apiVersion: *v, kind: LocalQueue, metadata: {name: vision}, spec: {clusterQueue: lab}},
    {apiVersion: *v, kind: LocalQueue, metadata: {name: speech}, spec: {clusterQueue: lab}},
    {apiVersion: *v, kind: ClusterQueue, metadata: {name: lab}, spec: {
        namespaceSelector: {}, preemption: {withinClusterQueue: LowerPriority},
        resourceGroups: [{coveredResources: [nvidia.com/gpu], flavors: [
            {name: any, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}]}]}}]";

/// Each node has 8 GPUs, and costs 10 an hour.
pub fn scenario(nodes: usize, steps: &[&str]) -> String {
    let pool = |it| format!("{{name: gpu{it}, allocatable: {{cpu: 16, memory: 64Gi, nvidia.com/gpu: 8}}, price: 10}}");
    let pools: Vec<String> = (0..nodes).map(pool).collect();
    let steps: String = steps.iter().map(|step| format!("- {}\n", step.replace('\n', " "))).collect();
    format!("cluster: {{operators: [JobSet, PyTorchJob], nodePools: [{}]}}\nsteps:\n{steps}", pools.join(", "))
}

fn template(limits: &str, annotations: &str) -> String {
    format!(
        "{{metadata: {{annotations: {{{annotations}}}}}, spec: {{restartPolicy: Never,
            containers: [{{name: pytorch, image: work, resources: {{limits: {{{limits}}}}}}}]}}}}"
    )
}

fn job(metadata: &str, spec: &str, template: &str) -> String {
    format!(
        "apply: {{apiVersion: batch/v1, kind: Job, metadata: {{{metadata}}}, spec: {{template: {template}, {spec}}}}}"
    )
}

fn labels(queue: &str, priority: &str) -> String {
    format!("labels: {{kueue.x-k8s.io/queue-name: {queue}, kueue.x-k8s.io/priority-class: {priority}}}")
}

pub fn queued(name: &str, queue: &str, priority: &str, gpus: u32, time: &str) -> String {
    let pod = template(&format!("nvidia.com/gpu: {gpus}"), &format!("towtank/run-for: {time}"));
    job(&format!("name: {name}, {}", labels(queue, priority)), "", &pod)
}

/// It fills a node for an hour.
fn whole_node() -> String {
    template("nvidia.com/gpu: 8", "towtank/run-for: 1h")
}

#[track_caller]
fn run(scenario: &str, format: &str) -> String {
    let folder = folder_with(&[("run.yaml", scenario)]);
    let Finished { code, stdout, stderr } =
        finish(towtank().current_dir(&folder).args(["run", "run.yaml", "-o", format]));
    assert_eq!(code, Some(0), "{stderr}");
    stdout
}

#[track_caller]
fn figures(nodes: usize, steps: &[&str]) -> Value {
    serde_json::from_str::<Value>(&run(&scenario(nodes, steps), "json")).unwrap()["runs"][0]["figures"].take()
}

/// The Job controller answers a second late, so times are a few seconds off.
#[track_caller]
fn assert_near(figures: &Value, expected: &[(&str, f64)]) {
    for (pointer, expected) in expected {
        let found = figures.pointer(pointer).and_then(Value::as_f64).unwrap_or(f64::NAN);
        let allowed = if pointer.ends_with("Seconds") { 5.0 } else { 0.005 };
        assert!((found - expected).abs() <= allowed, "{pointer} is {found}, not {expected}: {figures:#}");
    }
}

const WAIT: &str = "/waits/maxSeconds";
const TURNAROUND: &str = "/turnaround/maxSeconds";
const SLOWDOWN: &str = "/slowdown/max";
const HOUR: f64 = 3_600.0;

#[test]
fn a_job_waits_until_all_its_pods_run() {
    let wide = job("name: wide", "parallelism: 4, completions: 4", &whole_node());
    for (nodes, hours) in [(1, 4.0), (2, 2.0), (4, 1.0)] {
        let expected =
            [(WAIT, (hours - 1.0) * HOUR), (TURNAROUND, hours * HOUR), (SLOWDOWN, hours), ("/work/gpuHours", 32.0)];
        assert_near(&figures(nodes, &[&wide, "wait: 5h"]), &expected);
    }
    // Two of its four pod-hours are done, so it needs half an hour more at the least.
    let expected = [(WAIT, 2.5 * HOUR), (SLOWDOWN, 3.0), ("/unfinished", 1.0), ("/work/gpuHours", 20.0)];
    assert_near(&figures(1, &[&wide, "wait: 150m"]), &expected);
}

#[test]
fn the_tail_of_a_job_and_a_partial_admission_are_no_wait() {
    let tail = job("name: tail", "parallelism: 2, completions: 3", &whole_node());
    let expected = [(WAIT, 0.0), (TURNAROUND, 2.0 * HOUR), (SLOWDOWN, 1.0)];
    assert_near(&figures(2, &[&tail, "wait: 3h"]), &expected);
    // On one node it has what it needs only for its last pod.
    assert_near(&figures(1, &[&tail, "wait: 4h"]), &[(WAIT, 2.0 * HOUR), (SLOWDOWN, 2.0)]);

    let metadata =
        format!("name: part, {}, annotations: {{kueue.x-k8s.io/job-min-parallelism: '1'}}", labels("vision", "low"));
    let part = job(&metadata, "parallelism: 4, completions: 4", &whole_node());
    assert_near(&figures(2, &[&format!("apply: {QUEUES}"), &part, "wait: 3h"]), &expected);
}

#[test]
fn pods_that_cannot_be_made_are_waited_for() {
    let one_pod = "apply: {apiVersion: v1, kind: ResourceQuota, metadata: {name: one}, spec: {hard: {pods: 1}}}";
    let pair = job("name: pair", "parallelism: 2, completions: 2", &whole_node());
    assert_near(&figures(2, &[one_pod, &pair, "wait: 30m"]), &[(WAIT, 0.5 * HOUR), ("/waits/neverRan", 1.0)]);

    let role = format!("{{template: {}}}", whole_node());
    let training = format!(
        "apply: {{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {{name: train, {}}},
            spec: {{pytorchReplicaSpecs: {{Master: {role}, Worker: {role}}}}}}}",
        labels("vision", "low")
    );
    let queues = format!("apply: {QUEUES}");
    assert_near(&figures(2, &[&queues, one_pod, &training, "wait: 30m"]), &[(WAIT, 0.5 * HOUR)]);
    assert_near(&figures(2, &[&queues, &training, "wait: 30m"]), &[(WAIT, 0.0), ("/work/gpuHours", 8.0)]);
}

#[test]
fn stages_that_follow_each_other_are_no_wait() {
    let set = |order: &str| {
        let part = format!("template: {{spec: {{template: {}}}}}", whole_node());
        format!(
            "apply: {{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {{name: set, {}}},
                spec: {{replicatedJobs: [{{name: first, {part}}}, {{name: second, {part}, {order}}}]}}}}",
            labels("vision", "low")
        )
    };
    for (order, wait, slowdown) in [("", HOUR, 2.0), ("dependsOn: [{name: first, status: Complete}]", 0.0, 1.0)] {
        let figures = figures(1, &[&format!("apply: {QUEUES}"), &set(order), "wait: 3h"]);
        assert_near(&figures, &[("/waits/jobs", 1.0), (WAIT, wait), (TURNAROUND, 2.0 * HOUR), (SLOWDOWN, slowdown)]);
    }
}

#[test]
fn a_short_job_counts_as_a_minute_long() {
    let short = job("name: short", "", &template("nvidia.com/gpu: 8", "towtank/run-for: 1s"));
    let figures = figures(1, &[&job("name: long", "", &whole_node()), "wait: 50m1s", &short, "wait: 1h"]);
    assert!((10.0..10.05).contains(&figures["slowdown"]["max"].as_f64().unwrap()), "{figures:#}");
}

#[test]
fn only_the_work_since_the_last_checkpoint_is_lost() {
    for (checkpoints, minutes) in
        [("", 25.0), ("towtank/checkpoint-every: 10m", 5.0), ("towtank/checkpoint-every: 0s", 0.0)]
    {
        let pod = template("nvidia.com/gpu: 8", &format!("towtank/run-for: 1h, {checkpoints}"));
        let low = job(&format!("name: low, {}", labels("vision", "low")), "parallelism: 2, completions: 2", &pod);
        let high = queued("high", "speech", "high", 8, "35m");
        let figures = figures(2, &[&format!("apply: {QUEUES}"), &low, "wait: 25m", &high, "wait: 2h"]);
        let lost = [("/preemptions/count", 1.0), ("/preemptions/lost/gpuHours", 16.0 * minutes / 60.0)];
        assert_near(&figures, &lost);
        // An hour's job waits for 35 minutes, and does again what it has lost.
        assert_near(&figures, &[(WAIT, 35.0 * 60.0), (SLOWDOWN, (95.0 + minutes) / 60.0)]);
    }
}

#[test]
fn a_lost_machine_stops_its_pod_at_once_and_a_gang_with_it() {
    for (is_gang, pods) in [(false, 1.0), (true, 2.0)] {
        let annotations = format!("towtank/run-for: 1h, towtank/checkpoint-every: 10m, towtank/gang: '{is_gang}'");
        let pair = job("name: pair", "parallelism: 2, completions: 2", &template("nvidia.com/gpu: 8", &annotations));
        let figures = figures(2, &[&pair, "wait: 27m", "fault: {kind: nodeLoss, pool: gpu0}", "wait: 20m"]);
        let lost = ("/otherEvictions/lost/gpuHours", pods * 8.0 * 7.0 / 60.0);
        assert_near(&figures, &[("/otherEvictions/count", 1.0), lost, (WAIT, 20.0 * 60.0)]);
        assert_near(&figures, &[("/work/gpuHours", 8.0 * (27.0 + 47.0) / 60.0)]);
    }
}

/// Of a bill of 20, two queues take 5 each, and a pod of no job an eighth.
pub fn two_teams(more: &[&str]) -> String {
    let web = "apply: {apiVersion: v1, kind: Pod, metadata: {name: web},
        spec: {containers: [{name: web, image: web, resources: {requests: {cpu: 2}}}]}}";
    let [see, hear] = [queued("see", "vision", "low", 4, "1h"), queued("hear", "speech", "high", 2, "3h")];
    scenario(1, &[&[&format!("apply: {QUEUES}"), web, &see, &hear, "wait: 2h"], more].concat())
}

#[test]
fn run_prints_the_figures_and_the_parts_of_the_cost_add_up() {
    let tables = "\
JOBS                   ARRIVED   COMPLETED   UNFINISHED   GPU-HOURS    COST   SHARE
all                          2           1            1         8.0   10.00   50.0%
  priority high              1           0            1         4.0    5.00   25.0%
  priority low               1           1            0         4.0    5.00   25.0%
queue default/speech         1           0            1         4.0    5.00   25.0%
queue default/vision         1           1            0         4.0    5.00   25.0%

MEDIAN / P95 / MAX     WAIT           TURNAROUND     SLOWDOWN
all                    0s / 0s / 0s   1h / 2h / 2h   1.00 / 1.00 / 1.00
  priority high        0s / 0s / 0s   2h / 2h / 2h   1.00 / 1.00 / 1.00
  priority low         0s / 0s / 0s   1h / 1h / 1h   1.00 / 1.00 / 1.00
queue default/speech   0s / 0s / 0s   2h / 2h / 2h   1.00 / 1.00 / 1.00
queue default/vision   0s / 0s / 0s   1h / 1h / 1h   1.00 / 1.00 / 1.00

CLUSTERQUEUE   RESOURCE         QUOTA USED
lab            nvidia.com/gpu        25.0%

POOL   NODE-HOURS   CPU USED   GPU USED   IDLE GPU-HOURS    COST   IDLE COST
gpu0          2.0      12.5%      50.0%              8.0   20.00        7.50

cost 20.00 = jobs 10.00 + other pods 2.50 + idle 7.50
";
    let text = run(&two_teams(&[]), "text");
    assert!(text.contains(&format!("\nFigures\n\n{tables}\n")), "{text}");
    assert!(run(&two_teams(&[]), "markdown").ends_with(&format!("### Figures\n\n```text\n{tables}```\n")));
    assert!(!run("steps: [wait: 1h]", "text").contains("Figures"));
}

#[test]
fn shares_that_exceed_a_machine_are_scaled_down() {
    let cpus = job("name: cpus", "", &template("cpu: 8", "towtank/run-for: 30m"));
    let steps = [&format!("apply: {QUEUES}"), &queued("gpus", "vision", "low", 8, "1h"), &cpus, "wait: 1h"];
    let figures = figures(1, &steps);
    let cost_in = |queue: &str| {
        let group = figures["groups"].as_array().unwrap().iter().find(|it| it["queue"] == queue).unwrap();
        (group["costOfJobs"].as_f64().unwrap() * 100.0).round() / 100.0
    };
    // For half an hour the shares are 1 and a half.
    assert_eq!((cost_in("default/vision"), cost_in("")), (8.33, 1.67));
    assert_near(&figures, &[("/costShare", 1.0), ("/machines/idleCost", 0.0), ("/costOfOtherPods", 0.0)]);
}

#[test]
fn gpus_that_are_devices_count_alike() {
    let claim =
        "apply: [{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}, spec: {}},
        {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: two},
         spec: {spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]}}}}]";
    let pod = whole_node()
        .replace("nvidia.com/gpu: 8", "cpu: 1")
        .replace("restartPolicy:", "resourceClaims: [{name: gpus, resourceClaimTemplateName: two}], restartPolicy:");
    let scenario = scenario(1, &[claim, "wait: 1h", &job("name: two", "", &pod), "wait: 1h"])
        .replace(", nvidia.com/gpu: 8}", "}, devices: [{driver: gpu.nvidia.com, count: 8}]");
    let output: Value = serde_json::from_str(&run(&scenario, "json")).unwrap();
    let expected = [("/work/gpuHours", 2.0), ("/costOfJobs", 2.5), ("/machines/idleGpuHours", 14.0)];
    assert_near(&output["runs"][0]["figures"], &expected);
}
