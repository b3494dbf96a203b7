use std::sync::Arc;

use towtank_objects::*;
use towtank_runtime::{
    json::{Value, json},
    *,
};

use super::{
    plan::{COMPLETION_INDEX, NewPod, Plan, TRACKING_FINALIZER, plan},
    policy::Backoff,
    roster::is_counted,
    settled,
};
use crate::testing::{at, ready_pod, view};

/// A pod that ran from time 0 until 100 and ended with this code, or runs still.
fn pod(index: i32, exit_code: Option<i32>) -> Arc<Pod> {
    let phase = exit_code.map_or("Running", |code| if code == 0 { "Succeeded" } else { "Failed" });
    let state = json!({"terminated": exit_code.map(|code| json!({"exitCode": code, "finishedAt": at(100)}))});
    let (name, annotations) = (format!("pod{index}"), json!({COMPLETION_INDEX: index.to_string()}));
    view(json!({
        "metadata": {"name": name, "uid": name, "finalizers": [TRACKING_FINALIZER], "annotations": annotations},
        "status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]},
    }))
}

fn plan_at(second: i64, job: Value, pods: &[Arc<Pod>]) -> Plan {
    plan(&view(job), pods, Backoff::default(), &Clock::new(at(second)))
}

fn reason(plan: &Plan) -> &str {
    plan.fate.as_ref().map_or("", |fate| &fate.reason)
}

#[test]
fn the_wait_for_a_replacement_doubles_with_each_failure() {
    let failed = [pod(0, Some(1)), pod(1, Some(1))];
    let waiting = plan_at(101, json!({}), &failed);
    assert_eq!((waiting.create.len(), waiting.backing_off_until), (0, Some(at(120))));
    assert_eq!(plan_at(120, json!({}), &failed).create.len(), 1);
}

#[test]
fn live_pods_count_as_failed_and_the_job_fails_once_they_have_gone() {
    let plan = plan_at(101, json!({"spec": {"parallelism": 2, "backoffLimit": 0}}), &[pod(0, Some(1)), pod(1, None)]);
    let status = settled(&plan, at(101));
    assert_eq!((reason(&plan), plan.terminate.len(), status.failed), ("BackoffLimitExceeded", 1, 2));
    assert!(!status.conditions.is_true("Failed"));
}

#[test]
fn a_pod_that_the_status_names_already_is_counted_once() {
    let job = json!({"spec": {"completions": 2}, "status": {"uncountedTerminatedPods": {"succeeded": ["pod0"]}}});
    let plan = plan_at(101, job, &[pod(0, Some(0))]);
    assert_eq!((settled(&plan, at(101)).succeeded, plan.release.len(), plan.create.len()), (1, 1, 1));
}

#[test]
fn the_first_matching_failure_rule_decides() {
    let rule = |action, operator| json!({"action": action, "onExitCodes": {"operator": operator, "values": [3]}});
    let job = json!({"spec": {"backoffLimit": 0, "podFailurePolicy": {"rules": [rule("Ignore", "In"), rule("FailJob", "NotIn")]}}});
    assert_eq!(reason(&plan_at(101, job.clone(), &[pod(0, Some(3))])), "");
    assert_eq!(
        plan_at(101, job, &[pod(0, Some(4))]).fate.unwrap().message,
        "Container main for pod pod0 failed with exit code 4 matching FailJob rule at index 1"
    );
}

#[test]
fn a_failed_pod_hands_its_count_to_the_next_of_its_index() {
    let job =
        json!({"spec": {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimitPerIndex": 1}});
    let plan = plan_at(110, job, &[pod(0, None), pod(1, Some(1))]);
    assert_eq!((plan.create, plan.release.len()), (vec![NewPod { index: Some(1), failures: Some([1, 0]) }], 0));
}

#[test]
fn a_success_policy_ends_the_other_pods_without_failures() {
    let policy = json!({"rules": [{"succeededIndexes": "0"}]});
    let job =
        json!({"spec": {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "successPolicy": policy}});
    let plan = plan_at(101, job, &[pod(0, Some(0)), pod(1, None)]);
    assert_eq!((reason(&plan), plan.terminate.len(), settled(&plan, at(101)).failed), ("SuccessPolicy", 1, 0));
}

#[test]
fn a_job_resumed_after_its_old_deadline_fails_while_still_marked_suspended() {
    let status = json!({"startTime": at(0), "conditions": [{"type": "Suspended", "status": "True"}]});
    let plan = plan_at(100, json!({"spec": {"activeDeadlineSeconds": 60}, "status": status}), &[]);
    assert_eq!((reason(&plan), plan.status.conditions.is_true("Suspended")), ("DeadlineExceeded", true));
}

#[test]
fn a_job_with_ready_pods_counts_a_failure_only_after_its_backoff() {
    let pods = [ready_pod(json!({}), true), pod(1, Some(1))];
    let counts = [101, 110].map(|second| {
        let job = json!({"spec": {"parallelism": 2}, "status": {"active": 2, "ready": 2}});
        let status = settled(&plan_at(second, job, &pods), at(second));
        (status.ready, status.failed)
    });
    assert_eq!(counts, [(Some(2), 0), (Some(1), 1)]);
}

#[test]
fn pods_that_are_counted_make_no_difference_to_a_plan() {
    let mut left_out = 0;
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let draw = |rng: &mut fastrand::Rng, number: usize| {
            let phase = rng.choice(["Pending", "Running", "Succeeded", "Failed"]);
            let state = json!({"terminated": {"exitCode": rng.i32(0..3), "finishedAt": at(rng.i64(0..100))}});
            view::<Pod>(json!({
                "metadata": {
                    "name": format!("pod{number}"), "uid": format!("pod{number}"),
                    "finalizers": Vec::from_iter(rng.bool().then_some(TRACKING_FINALIZER)),
                    "deletionTimestamp": (rng.u8(..5) == 0).then(|| at(90)),
                    "annotations": {COMPLETION_INDEX: rng.i32(0..9).to_string()},
                },
                "status": {"phase": phase, "containerStatuses": [{"name": "main", "restartCount": rng.i32(0..3), "state": state}]},
            }))
        };
        let all: Vec<Arc<Pod>> = (0..rng.usize(1..9)).map(|number| draw(rng, number)).collect();
        let is_indexed = rng.bool();
        let job = json!({"spec": {
            "completionMode": if is_indexed { "Indexed" } else { "NonIndexed" },
            "completions": 8, "parallelism": rng.i32(0..6), "suspend": rng.u8(..6) == 0, "backoffLimit": rng.i32(0..7),
            "backoffLimitPerIndex": (is_indexed && rng.bool()).then(|| rng.i32(0..2)),
            "podReplacementPolicy": rng.choice(["Failed", "TerminatingOrFailed"]),
            "template": {"spec": {"restartPolicy": rng.choice(["Never", "OnFailure"])}},
        }});
        let few: Vec<Arc<Pod>> = all.iter().filter(|pod| !is_counted(pod)).cloned().collect();
        left_out += all.len() - few.len();
        let [plain, short] = [&all, &few].map(|pods| {
            let plan = plan_at(105, job.clone(), pods);
            let names = [&plan.dismiss, &plan.terminate, &plan.release]
                .map(|pods| Vec::from_iter(pods.iter().map(|it| it.key())));
            (json::to_value(&plan.status).unwrap(), names, plan.create, plan.backoff, plan.backing_off_until)
        });
        assert_eq!(plain, short, "seed {seed}");
    }
    assert!(left_out > 200, "{left_out}");
}
