//! KEDA's ScaledJobs.

use serde_json::json;
use towtank::{Objects, Result, Tank, hours, seconds};

use super::{condition, roomy};

/// Its Jobs run for 70 s.
async fn apply(tank: &Tank, metadata: &str, spec: &str) -> Result {
    let job = "{template: {spec: {containers: [{name: main, image: worker, command: [sleep, '70']}]}}}";
    let trigger = "{type: azure-queue, metadata: {queueName: videos, queueLength: '1', connection: local, \
        queueLengthStrategy: visibleonly}}";
    let spec = format!("{{jobTargetRef: {job}, triggers: [{trigger}], {spec}}}");
    tank.apply(&format!(
        "{{apiVersion: keda.sh/v1alpha1, kind: ScaledJob, metadata: {{name: encode, {metadata}}}, spec: {spec}}}"
    ))
    .await
}

#[test]
fn each_message_gets_one_job_and_only_the_latest_are_kept() -> Result {
    towtank::run(roomy(""), async |tank| {
        let jobs = Objects::of("Job").labelled("scaledjob.keda.sh/name=encode,team=video");
        tank.set_queue("{name: videos, length: 7, consumer: encode, takenAtStart: 1}").await?;
        let spec = "maxReplicaCount: 4, successfulJobsHistoryLimit: 2, scalingStrategy: {strategy: accurate}";
        apply(tank, "labels: {team: video}", spec).await?;
        tank.expect(&jobs.count(4).matching(json!({"spec": {"template": {"spec": {"restartPolicy": "OnFailure"}}}})))
            .await?;

        tank.advance(seconds(89)).await;
        tank.expect(&jobs.are("Complete").count(4)).await?;
        tank.advance(seconds(1)).await;
        tank.expect(&jobs.are("Running").count(3)).await?;

        tank.advance(hours(1)).await;
        tank.expect(&jobs.count(2)).await?;
        assert_eq!(tank.timeline().matches("Jobs: videos is at").count(), 2, "{}", tank.timeline());
        assert_eq!(condition(tank, "sj", "Active").await, "False ScalerNotActive");
        assert_eq!(tank.warnings(), [""; 0]);
        Ok(())
    })
}

#[test]
fn a_new_spec_replaces_the_jobs_unless_gradual_and_a_pause_creates_none() -> Result {
    towtank::run(roomy(""), async |tank| {
        let of_generation = |generation: &str, count| {
            Objects::of("Job")
                .count(count)
                .matching(json!({"metadata": {"annotations": {"scaledjob.keda.sh/generation": generation}}}))
        };
        apply(tank, "", "minReplicaCount: 2").await?;
        apply(tank, "", "minReplicaCount: 3").await?;
        tank.expect(&of_generation("1", 0)).await?;
        apply(tank, "", "minReplicaCount: 4, rollout: {strategy: gradual}").await?;
        tank.expect(&of_generation("2", 3)).await?;
        tank.expect(&of_generation("3", 1)).await?;

        apply(
            tank,
            "annotations: {autoscaling.keda.sh/paused: 'true'}",
            "minReplicaCount: 4, rollout: {strategy: gradual}",
        )
        .await?;
        tank.advance(hours(1)).await;
        tank.expect(&Objects::of("Job").count(4)).await?;
        assert_eq!(condition(tank, "sj", "Paused").await, "True ScaledJobPaused");

        tank.delete(&Objects::of("sj")).await?;
        tank.expect(&Objects::of("Job").count(0)).await
    })
}
