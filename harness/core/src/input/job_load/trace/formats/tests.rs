use rstest::rstest;

use super::super::tests::{parse, replay};

const SACCT: &str = "\
JobID|Partition|Submit|Start|End|Elapsed|State|Priority|AllocTRES
41|gpu|2026-03-02T09:00:00|2026-03-02T09:10:00|2026-03-03T10:10:00|1-01:00:00|COMPLETED|907|cpu=32,gres/gpu:a100=8,gres/gpu=8,mem=256G,node=2
41.batch||2026-03-02T09:10:00|2026-03-02T09:10:00|2026-03-03T10:10:00|1-01:00:00|COMPLETED||cpu=16,gres/gpu=4,mem=128G,node=1
41.0||2026-03-02T09:10:00|2026-03-02T09:10:00|2026-03-03T10:10:00|1-01:00:00|COMPLETED||cpu=32,gres/gpu=8,node=2
42_1|cpu|2026-03-02T09:01:00|2026-03-02T09:01:00|2026-03-02T09:01:30|00:00:30|FAILED|12|billing=2,cpu=2,mem=1.50G,node=1
42_[2-9]|cpu|2026-03-02T09:01:00|Unknown|Unknown|00:00:00|PENDING|12|
43|gpu|2026-03-02T09:02:00|None|2026-03-02T09:05:00|00:00:00|CANCELLED by 7|5|
44|gpu|2026-03-02T09:02:30|2026-03-02T09:05:00|2026-03-02T09:05:00|00:00:00|CANCELLED by 7|5|
45|gpu|2026-03-02T09:03:00|2026-03-02T09:03:00|Unknown|02:00:00|RUNNING|5|cpu=4,gres/gpu:t4=1,gres/gpumem=0,mem=512M,node=1
";

/// As sacct pads its table, with each column as wide as given.
fn fixed_width(parsable: &str, widths: &[usize]) -> String {
    let pad = |(cell, width): (&str, &usize)| match cell.len() > *width {
        true => format!("{}+ ", &cell[..width - 1]),
        false => format!("{cell:>width$} "),
    };
    let mut lines: Vec<String> = parsable.lines().map(|line| line.split('|').zip(widths).map(pad).collect()).collect();
    lines.insert(1, widths.iter().map(|width| "-".repeat(*width) + " ").collect());
    lines.join("\n")
}

#[rstest]
#[case::parsable2(SACCT)]
#[case::parsable(&SACCT.replace('\n', "|\n"))]
#[case::table(&fixed_width(SACCT, &[12, 10, 19, 19, 19, 10, 10, 10, 70]))]
#[case::requested(&SACCT.replace("AllocTRES", "ReqTRES"))]
fn sacct_gives_its_jobs_that_ran(#[case] text: &str) {
    let jobs = [
        "41 at 0 for 90000 pods=2 gpus=4 cpu=16 memory=128Gi gang=true model=NVIDIA-A100",
        "42-1 at 60 for 30 pods=1 gpus=0 cpu=2 memory=1536Mi",
        "45 at 180 for 7200 pods=1 gpus=1 cpu=4 memory=512Mi model=t4",
        "! 5 of 8 rows are left out: 2 steps of jobs, 3 that never started",
        "! 1 job had not ended, and will run only for the time so far",
        "! these columns are not used: \"Partition\"",
    ];
    assert_eq!(replay(text, "{gpuTypeLabel: model, gpuTypes: {a100: NVIDIA-A100}}"), jobs);
}

#[rstest]
#[case("2|8|4Gn|gpu:v100:4", "pods=2 gpus=2 cpu=4 memory=4Gi gang=true")]
#[case("2|8|512Mc|gpu:2", "pods=2 gpus=1 cpu=4 memory=2Gi gang=true")]
#[case("2|8|6G|", "pods=2 cpu=4 memory=3Gi gang=true")]
#[case("1K|2048|0n|", "pods=1024 cpu=2 gang=true")]
fn sacct_without_tres_has_its_amounts_in_columns(#[case] cells: &str, #[case] job: &str) {
    let text = format!("JobIDRaw|Submit|ElapsedRaw|NNodes|AllocCPUS|ReqMem|AllocGRES\n7|1772442000|90|{cells}");
    assert_eq!(replay(&text, "{}")[0], format!("7 at 0 for 90 {job}"));
}

#[test]
fn a_job_that_got_nothing_for_no_time_never_started() {
    let text = "JobID|Submit|Elapsed|AllocTRES\n1|0|00:00:00|\n2|0|00:00:00|cpu=1";
    assert_eq!(
        replay(text, "{}"),
        ["2 at 0 for 0 pods=1 gpus=0 cpu=1", "! 1 of 2 rows is left out: 1 that never started"]
    );
}

#[test]
fn a_step_is_known_when_its_point_is_cut_off() {
    let text = "JobID|Partition|Submit|Elapsed\n12345678_100|a|0|00:01:00\n12345678_100.batch||0|00:01:00";
    let jobs = replay(&fixed_width(text, &[12, 10, 19, 10]), "{ignore: [Partition]}");
    assert_eq!(jobs, ["12345678-100 at 0 for 60", "! 1 of 2 rows is left out: 1 step of a job"]);
}

const SWF: &str = "\
; MaxNodes: 4
; MaxProcs: 64
;
  1  100  5  3600  40  -1   512  40  7200  1024  1  3  1  -1  1  -1  -1  -1
  2  160  0    60  -1  -1  2048   2    -1    -1  0  3  1  -1  2  -1  -1  -1
  3  170  9    -1  -1  -1    -1   8   600    -1  5  3  1  -1  1  -1  -1  -1
  4  200  0    10   1  -1    -1   1    -1    -1  2  3  1  -1  1  -1  -1  -1
  4   -1  7    20   1  -1    -1   1    -1    -1  3  3  1  -1  1  -1  -1  -1
";

#[test]
fn the_standard_workload_format_has_processors_on_nodes_and_kilobytes_for_each() {
    let jobs = [
        "1 at 0 for 3600 pods=3 cpu=13333m memory=13981013 gang=true",
        "2 at 60 for 60 pods=1 cpu=2 memory=4Mi queue=short",
        "4 at 100 for 30 pods=1 cpu=1",
        "! 2 of 5 rows are left out: 1 step of a job, 1 that never started",
    ];
    assert_eq!(replay(SWF, "{map: {queue: {2: {queue: short}}}}"), jobs);
    assert_eq!(replay(SWF, "{podSize: {cpu: 20}}")[0], "1 at 0 for 3600 pods=2 cpu=20 memory=20Mi gang=true");
    let bare = SWF.lines().nth(3).unwrap();
    assert_eq!(replay(bare, "{each: {gang: false}}"), ["1 at 0 for 3600 pods=40 cpu=1 memory=1Mi gang=false"]);
}

const ALIBABA: &str = "\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
a,64000,262144,8,1000,,LS,Succeeded,45000,49000,45400
b,3152,5600,1,300,T4|P100,BE,Running,45060,45160,45060
c,8000,1024,1,1000,,BE,Pending,45100,45900,
d,500,1024,0,0,,LS,Failed,45200,45230,45210
";

#[test]
fn alibabas_pods_run_from_their_scheduling_and_may_share_a_gpu() {
    let jobs = [
        "a at 0 for 3600 gpus=8 cpu=64 memory=256Gi",
        "b at 60 for 100 gpus=1 cpu=3152m memory=5600Mi",
        "d at 200 for 20 gpus=0 cpu=500m memory=1Gi",
        "! 1 of 4 rows is left out: 1 that never started",
        "! a part of a GPU is rounded up to a whole one for 1 job; `gpuShares` lets pods share one",
        "! the GPU type of 1 job is not asked for; `gpuTypeLabel` names the nodes' label for it",
        "! these columns are not used: \"qos\"",
    ];
    assert_eq!(replay(ALIBABA, "{}"), jobs);
    let keys =
        "{from: 12h31m, for: 1m, gpuTypeLabel: model, gpuShares: {resource: a.io/share, perGpu: 4}, ignore: [qos]}";
    let jobs = [
        "b at 0 for 100 gpus=0 cpu=3152m memory=5600Mi model=T4|P100 a.io/share=2",
        "! 3 of 4 rows are left out: 2 outside the window, 1 that never started",
    ];
    assert_eq!(replay(ALIBABA, keys), jobs);
}

#[test]
fn helios_counts_for_a_whole_job_and_its_queue_is_a_wait() {
    let text = "\
job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
1,uAb,vcAb,16,64,2,COMPLETED,2020-05-01 10:00:00,2020-05-01 10:00:35,2020-05-01 11:00:35,3600,35
2,uAb,vcCd,1,4,1,CANCELLED,2020-05-01 10:01:00,2020-05-01 10:09:00,2020-05-01 10:09:00,0,480
3,uCd,vcCd,0,2,1,FAILED,2020-05-01 10:02:00,2020-05-01 10:02:00,2020-05-01 10:02:09,9,0";
    let jobs = [
        "1 at 0 for 3600 pods=2 gpus=8 cpu=32 queue=big gang=true",
        "3 at 120 for 9 pods=1 gpus=0 cpu=2",
        "! 1 of 3 rows is left out: 1 that never started",
    ];
    assert_eq!(replay(text, "{map: {vc: {vcAb: {queue: big}}}}"), jobs);
}

#[test]
fn acmes_duration_may_hold_the_wait_and_so_is_not_taken() {
    let text = "\
job_id,user,node_num,gpu_num,cpu_num,mem_per_pod_GB,shared_mem_per_pod,type,state,submit_time,start_time,end_time,fail_time,stop_time,duration,queue,gpu_time
dlca,u1,4,32,480,900,50.0,Eval,COMPLETED,2023-06-01 08:00:00+00:00,2023-06-01 08:00:20+00:00,2023-06-01 08:02:00+00:00,,,120,20.0,3840.0
dlcb,u1,1,8,120,900,50.0,Eval,CANCELLED,2023-06-01 08:01:00+00:00,,2023-06-01 08:03:00+00:00,,2023-06-01 08:03:00+00:00,120,,960.0";
    let jobs = [
        "dlca at 0 for 100 pods=4 gpus=8 cpu=120 memory=900G gang=true",
        "! 1 of 2 rows is left out: 1 that never started",
        "! these columns are not used: \"type\"",
    ];
    assert_eq!(replay(text, "{}"), jobs);
}

const WORKLOADS: &str = "
apiVersion: v1
kind: List
items:
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: Workload
  metadata:
    {name: mpijob-a-1, namespace: ml, creationTimestamp: '2026-03-02T09:00:00Z', ownerReferences: [{name: a, controller: true}]}
  spec:
    queueName: gpus
    priorityClassRef: {group: kueue.x-k8s.io, kind: WorkloadPriorityClass, name: high}
    podSets:
    - {name: launcher, count: 1, template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}
    - name: worker
      count: 2
      template: {spec: {nodeSelector: {pool: a}, containers: [{resources: {limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 8}}}]}}
  status:
    accumulatedPastExecutionTimeSeconds: 77
    conditions:
    - {type: Admitted, status: 'True', lastTransitionTime: '2026-03-02T09:10:00Z'}
    - {type: PodsReady, status: 'True', reason: Started, lastTransitionTime: '2026-03-02T09:15:00Z'}
    - {type: Finished, status: 'True', lastTransitionTime: '2026-03-02T10:15:00Z'}
- apiVersion: kueue.x-k8s.io/v1beta1
  kind: Workload
  metadata: {name: b, namespace: ml, creationTimestamp: '2026-03-02T09:01:00Z'}
  spec:
    queueName: other
    priorityClassName: low
    priorityClassSource: kueue.x-k8s.io/workloadpriorityclass
    podSets: [{name: main, count: 5, template: {spec: {containers: [{resources: {requests: {amd.com/gpu: 2}}}]}}}]
  status:
    admission: {podSetAssignments: [{name: main, count: 1}]}
    conditions:
    - {type: Admitted, status: 'True', lastTransitionTime: '2026-03-02T09:01:00Z'}
    - {type: Finished, status: 'True', lastTransitionTime: '2026-03-02T09:03:00Z'}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: Workload
  metadata: {name: c, namespace: ml, creationTimestamp: '2026-03-02T09:02:00Z'}
  spec: {podSets: [{template: {spec: {containers: [{}]}}}]}
- {apiVersion: v1, kind: Namespace, metadata: {name: ml}}
";

#[test]
fn a_dump_gives_the_last_run_of_each_finished_workload() {
    let jobs = [
        r#"a at 0 for 3600 pods=2 gpus=8 cpu=4500m memory=8Gi namespace=ml queue=gpus priority=high gang=true {"nodeSelector":{"pool":"a"}}"#,
        "b at 60 for 120 pods=1 gpus=0 namespace=ml queue=other priority=low amd.com/gpu=2",
        "! 2 of 4 rows are left out: 1 of another kind than Workload, 1 that had not ended",
        "! the unlike pods of 1 job are made alike, with the same amounts in all",
    ];
    assert_eq!(replay(WORKLOADS, "{}"), jobs);
    let json = towtank_runtime::yaml::parse_documents(WORKLOADS).unwrap()[0].to_json();
    assert_eq!([format!("{json:#}"), json.to_string()].map(|text| replay(&text, "{}")), [jobs, jobs]);
}

#[rstest]
#[case(&fixed_width(SACCT, &[12, 10, 19, 19, 19, 10, 10, 10, 10]), "3:", "\"cpu=32,gr+\" is cut short")]
#[case(&SACCT.replace("mem=256G", "mem=lots"), "2:", "is not as sacct writes it")]
#[case(&fixed_width("JobID|JobName|AllocCPUS|ExitCode\n1|a|2|0:0", &[10; 4]), "1:", "sacct --parsable2 --format")]
#[case(&fixed_width("JobID|Submit|Elapsed\n1|0|00:00:01", &[10; 3]).replace(" 0 ", "  0 "), "3:", "does not line up")]
#[case(&SWF.replace("  7200", ""), "4:", "this line has 17 fields")]
#[case(&SWF.replace("3600", "1h"), "4:", "run: \"1h\" is not a number")]
#[case(&ALIBABA.replace(",300,", ",3000,"), "3:", "is more than a whole GPU")]
#[case(&format!("{SACCT}Total|||||||1|"), "10:", "this row has no `arrival`")]
#[case(&WORKLOADS.replace("count: 2", "count: '2'"), "", "is \"2\", and not a number")]
#[case(&WORKLOADS.replacen("kind: Workload", "kind: workload", 1), "6:", "its kind must be Workload")]
#[case("apiVersion: v1\nkind: List\nitems: []", "1:", "hold no Workload")]
#[case(&WORKLOADS.replace("10:15:00Z", "noon"), "", "Finished is not a time")]
fn a_fault_in_a_format_is_named_with_its_line(#[case] text: &str, #[case] line: &str, #[case] cause: &str) {
    let error = parse(text, "{}").err().expect("it was read").to_string();
    assert!(error.contains(cause) && error.contains(&format!("<trace>:{line}")), "{error}");
}
