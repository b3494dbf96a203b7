//! What `explain` says of quota, preemption and room. In each of `fixtures/why-it-waits/`, the Job `mine-1` waits.

use rstest::rstest;
use towtank::{Objects, Result, Scenario, Tank, minutes, seconds};

use crate::support::{assert_in_order, fixture};

fn after(name: &str, check: impl AsyncFnOnce(&Tank) -> Result) -> Result {
    let scenario = Scenario::from_file(fixture(&format!("why-it-waits/{name}.yaml")))?;
    towtank::run(scenario.cluster().target("fake")?, async |tank| {
        tank.play(&scenario).await?;
        check(tank).await
    })
}

/// All that stands above the history.
async fn why(tank: &Tank, job: &str) -> Result<String> {
    let text = tank.explain(&Objects::of("Job").named(job)).await?.to_string();
    Ok(text.split("\nSo far\n").next().unwrap_or_default().to_owned())
}

async fn waits(tank: &Tank) -> Result<bool> {
    Ok(tank.explain(&Objects::of("Job").named("mine-1")).await?.accounts()[0].waits())
}

fn queue(name: &str, spec: &str) -> String {
    format!("{{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {{name: {name}}}, spec: {spec}}}")
}

fn policy(policy: &str) -> String {
    queue("ours", &format!("{{preemption: {policy}}}"))
}

fn quota(name: &str, limits: &str) -> String {
    let flavors = format!("[{{name: gpu, resources: [{{name: nvidia.com/gpu, {limits}}}]}}]");
    queue(name, &format!("{{resourceGroups: [{{coveredResources: [nvidia.com/gpu], flavors: {flavors}}}]}}"))
}

fn uncordon() -> String {
    "{apiVersion: v1, kind: Node, metadata: {name: gpu-1}, spec: {unschedulable: false}}".to_owned()
}

/// The cause is the true one: the job starts once just that is changed.
#[rstest]
#[case::policy_never(
    "policy-never",
    &["not preempt Job default/own-1: withinClusterQueue is Never", "borrower-1: reclaimWithinCohort is Never"],
    policy("{reclaimWithinCohort: Any}")
)]
#[case::above_nominal(
    "above-nominal",
    &["not even in its own queue", "6 nvidia.com/gpu is above its nominalQuota of 4, and borrowWithinCohort is Never"],
    policy("{borrowWithinCohort: {policy: LowerPriority}}")
)]
#[case::would_borrow(
    "would-borrow",
    &["borrower-1: it would itself be borrowing, and borrowWithinCohort is Never"],
    policy("{borrowWithinCohort: {policy: LowerPriority}}")
)]
#[case::threshold(
    "threshold",
    &["priority 100 is above borrowWithinCohort's maxPriorityThreshold of 50"],
    policy("{borrowWithinCohort: {maxPriorityThreshold: 100}}")
)]
#[case::within_quota(
    "within-quota",
    &["not preempt Job default/modest-1: ClusterQueue theirs borrows nothing", "4 of 4 nvidia.com/gpu"],
    quota("theirs", "nominalQuota: 3")
)]
#[case::other_subtree(
    "other-subtree",
    &["borrower-1: Cohort wing borrows nothing", "6 of 6"],
    queue("theirs", "{cohortName: lab}")
)]
#[case::flavor_passed_over(
    "flavor-passed-over",
    &["preempting Job default/spare-1 would free the quota in flavor spot, but flavorFungibility"],
    queue("ours", "{flavorFungibility: {preference: BorrowingOverPreemption}}")
)]
#[case::lending_limit(
    "lending-limit",
    &["the rest of Cohort lab lends 1", "the lendingLimit of ClusterQueue theirs is 1"],
    quota("theirs", "nominalQuota: 4, lendingLimit: 2")
)]
#[case::borrowing_limit(
    "borrowing-limit",
    &["is 4, and its borrowingLimit is 1"],
    quota("ours", "nominalQuota: 4, borrowingLimit: 2")
)]
#[case::strict_head(
    "strict-head",
    &["behind Job default/large-1", "that one waits", "2 of 8 nvidia.com/gpu free", "withinClusterQueue is Never"],
    queue("ours", "{queueingStrategy: BestEffortFIFO}")
)]
#[case::kept_for_a_head(
    "kept-for-a-head",
    &["Job default/large-1, the blocked head of ClusterQueue theirs", "quota is kept for it", "1 more needed"],
    queue("theirs", "{queueingStrategy: BestEffortFIFO}")
)]
#[case::lacks_a_level(
    "lacks-a-level",
    &["nodes gpu-0 and gpu-1 lack the label rack, a level of Topology site"],
    "{apiVersion: v1, kind: Node, metadata: {name: gpu-0, labels: {rack: r1}}}".to_owned()
)]
#[case::lacks_the_flavor(
    "lacks-the-flavor",
    &["nodes gpu-0 and gpu-1 lack the flavor's node label accelerator=a100"],
    "{apiVersion: v1, kind: Node, metadata: {name: gpu-0, labels: {accelerator: a100}}}".to_owned()
)]
#[case::closed_hosts(
    "closed-hosts",
    &["node gpu-1 is cordoned", "node gpu-2 has the untolerated taint repair:NoSchedule", "only 4 on gpu-0 free"],
    uncordon()
)]
#[case::second_pass("second-pass", &["waits for room in its topology", "node gpu-1 is cordoned"], uncordon())]
#[case::closed_node("closed-node", &["node gpu-1 has room, but is cordoned", "Job default/early-1 takes 4"], uncordon())]
#[case::request_meets_a_cordon("request-meets-a-cordon", &["room for 1/2", "gpu-1 has room, but is cordoned"], uncordon())]
fn lifting_the_cause_starts_it(#[case] name: &str, #[case] parts: &[&str], #[case] remedy: String) -> Result {
    after(name, async |tank| {
        assert_in_order(&why(tank, "mine-1").await?, parts);
        tank.advance(minutes(5)).await;
        assert!(waits(tank).await?);
        tank.patch(&remedy).await?;
        tank.advance(minutes(10)).await;
        assert!(!waits(tank).await?, "{}", why(tank, "mine-1").await?);
        Ok(())
    })
}

#[rstest]
#[case::equal_priority("equal-priority", &[
    "not preempt Job default/own-1 and Job default/own-2: withinClusterQueue is LowerPriority",
    "priority 100 is not lower than its own 100",
    "WorkloadPriorityClass low; its pods' PriorityClass urgent does not count",
])]
#[case::older_holder("older-holder", &["own-1: withinClusterQueue is LowerOrNewerEqualPriority", "must be newer"])]
#[case::other_flavor("other-flavor", &["modest-1: ClusterQueue theirs borrows only nvidia.com/gpu in flavor spot"])]
#[case::too_few_victims("too-few-victims", &[
    "it may preempt Job default/small-1, but does not: it would still lack 2 nvidia.com/gpu",
    "small-2 and Job default/small-3: after the other evictions ClusterQueue theirs would borrow no more",
])]
#[case::fair_shares("fair-shares", &[
    "the fair share of ClusterQueue ours would be 250",
    "above the 0 of ClusterQueue theirs after the eviction (LessThanOrEqualToFinalShare)",
    "not below the 125 of ClusterQueue theirs before the eviction (LessThanInitialShare)",
])]
#[case::scattered("scattered", &["only on different nodes", "1 on gpu-0 and 1 on gpu-1", "not preempt Job default/resident-1"])]
#[case::victim_keeps_its_quota("victim-keeps-its-quota", &["though evicted", "it waits for the preempted"])]
#[case::victim_keeps_its_node("victim-keeps-its-node", &["terminating Pod default/slow-1-"])]
#[case::two_flavors("two-flavors", &["its flavors have enough nvidia.com/gpu only together"])]
#[case::block_admission("block-admission", &["blockAdmission", "the pods of Job default/huge-1 are not all ready"])]
#[case::reserved("reserved-behind-a-check", &["huge-1 holds quota without running", "admission check nodes"])]
#[case::bystanders("bystanders", &["only 3 on gpu-0 and 3 on gpu-1 free", "did not place", "outsider-1 takes 2"])]
#[case::one_rack("one-rack", &["3 must share one rack, and the best, r1, has room for 2"])]
#[case::bookings_checked("bookings-checked", &["the booking of earlier", "job-early-1-", "will expire at 10m10s"])]
#[case::no_pod_is_lower("no-pod-is-lower", &[
    "with 1 of 4 nvidia.com/gpu free: Job default/early-1 takes 3; 2 are free in all, but on different nodes",
    "no pod in its way has a lower priority than its own 0 (the pod's, which no WorkloadPriorityClass sets)",
])]
#[case::preempted_by_the_scheduler("preempted-by-the-scheduler", &[
    "at 10s it was preempted on gpu-0 by default/urgent-1-",
    "the scheduler preempted it, not Kueue",
])]
fn the_cause_is_named(#[case] name: &str, #[case] parts: &[&str]) -> Result {
    after(name, async |tank| {
        assert!(waits(tank).await?);
        assert_in_order(&why(tank, "mine-1").await?, parts);
        Ok(())
    })
}

#[test]
fn bookings_are_named_until_they_expire_and_then_it_starts() -> Result {
    after("bookings", async |tank| {
        let parts = ["job-early-1-", "job-early-2-", "beside its running pods", "will expire from 10m10s to 10m20s"];
        assert_in_order(&why(tank, "mine-1").await?, &parts);
        tank.advance(minutes(10) + seconds(5) - tank.elapsed()).await;
        assert!(waits(tank).await?);
        tank.advance(minutes(10)).await;
        assert!(!waits(tank).await?);
        assert!(!why(tank, "mine-1").await?.contains("booking"));
        Ok(())
    })
}

#[test]
fn room_that_another_cohort_frees_goes_unnoticed() -> Result {
    after("shared-hosts", async |tank| {
        let parts = ["Job default/stranger-1 takes 4", "ClusterQueue theirs shares its nodes, but no cohort with it"];
        assert_in_order(&why(tank, "mine-1").await?, &parts);
        tank.advance(minutes(125)).await;
        let text = why(tank, "mine-1").await?;
        assert!(
            text.contains("it would fit now, but Kueue has not tried it again") && !text.contains("stranger"),
            "{text}"
        );
        Ok(())
    })
}

#[test]
fn a_request_that_has_failed_is_not_unanswered() -> Result {
    after("request-has-failed", async |tank| {
        let text = why(tank, "mine-1").await?;
        assert_in_order(&text, &["on ProvisioningRequest", "it has failed (OutOfStock): no GPUs"]);
        assert!(!text.contains("nothing answers"), "{text}");
        assert_eq!(tank.findings().await?.len(), 0);
        // The next attempt is.
        tank.advance(minutes(5)).await;
        let text = why(tank, "mine-1").await?;
        assert!(text.contains("nodes-2: nothing answers it") && !text.contains("backoff"), "{text}");
        Ok(())
    })
}

#[test]
fn a_verdict_tells_of_the_moment_at_which_it_is_read() -> Result {
    after("closed-node", async |tank| {
        assert!(why(tank, "mine-1").await?.contains("gpu-1 has room"));
        let spec =
            "{nodeName: gpu-1, containers: [{name: main, image: work, resources: {limits: {nvidia.com/gpu: 1}}}]}";
        tank.apply(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: squatter}}, spec: {spec}}}")).await?;
        assert!(!why(tank, "mine-1").await?.contains("gpu-1 has room"));
        Ok(())
    })
}

/// Asking tries out evictions in Kueue's own snapshot.
#[rstest]
fn asking_changes_nothing_and_no_holder_goes_unexplained(#[values(1, 2, 3)] seed: u64) -> Result {
    let folder = fixture("why-it-waits/manifests");
    let sharing = if seed == 2 { "kueue: {fairSharing: {}}, " } else { "" };
    let flavor = if seed == 3 { "hosts.yaml" } else { "flavor.yaml" };
    let policies = "{withinClusterQueue: LowerPriority, reclaimWithinCohort: LowerPriority}";
    let scenario = Scenario::from_yaml(&format!(
        "cluster: {{{sharing}nodePools: [{{name: gpu, count: 2, allocatable: {{cpu: 16, memory: 64Gi, nvidia.com/gpu: 4}}, \
           labels: {{accelerator: a100, rack: r1}}}}]}}\n\
         steps:\n\
         - apply: [{:?}, {:?}]\n\
         - patch: {{kind: ClusterQueue, spec: {{preemption: {policies}}}}}\n\
         - jobs: {{count: 20, rate: 60/h, each: {{queue: [ours, theirs], priority: [low, high], gpus: [1, 2, 3], duration: 9m}}}}",
        folder.join(flavor),
        folder.join("lab.yaml"),
    ))?;
    let run = |asks: bool| {
        towtank::run(scenario.cluster().target("fake")?.seed(seed), async |tank| {
            tank.play(&scenario).await?;
            let mut refusals = 0;
            for _ in 0..8 {
                tank.advance(minutes(4)).await;
                if !asks || tank.get(&Objects::of("Job")).await?.is_empty() {
                    continue;
                }
                for account in tank.explain(&Objects::of("Job")).await?.accounts() {
                    for cause in account.causes().iter().filter(|cause| cause.reason().starts_with("no quota")) {
                        let says = |part: &str| cause.details().iter().any(|detail| detail.contains(part));
                        assert!(says("preempt") || says("would fit now"), "{cause:?}");
                        refusals += usize::from(says("it may not preempt"));
                    }
                }
            }
            assert_eq!(refusals > 0, asks);
            Ok(tank.timeline())
        })
    };
    assert_eq!(run(true)?, run(false)?);
    Ok(())
}
