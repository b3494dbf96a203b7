use std::{sync::Arc, time::Duration};

use experiments::{Experiment, ExperimentSpec, Naming, Settings};
use k8s_openapi::api::{batch::v1::Job, rbac::v1::ClusterRole};
use kube::{CustomResourceExt, ResourceExt, runtime::wait::conditions};
use serde_json::json;
use towtank::{ApiFaults, Cluster, Objects, PodRun, Pool, Result, Tank, hours, minutes, seconds};
use wiremock::{
    Mock, MockServer, ResponseTemplate,
    matchers::{body_json, path},
};

fn cluster() -> Result<Cluster> {
    Cluster::new().pool(Pool::new("main").instance_type("Standard_D4s_v3"))
}

/// Starts the operator as it is deployed, and gives its tracker, which knows no request yet.
async fn install(tank: &Tank, naming: Naming) -> Result<MockServer> {
    tank.apply_object(&Experiment::crd()).await?;
    tank.apply_path("rbac.yaml").await?;
    tank.apply_path("tests/queue.yaml").await?;
    let tracker = MockServer::start().await;
    let settings = Settings { tracker: tracker.uri(), now: Arc::new(tank.clock()), naming };
    tank.controller("experiments")
        .service_account("experiments", "operator")
        .run_stream(move |client| experiments::controller(client, settings.clone()))
        .await?;
    Ok(tracker)
}

fn three_trials() -> Experiment {
    Experiment::new(
        "tune",
        ExperimentSpec { queue: "lab".into(), trials: 3, command: vec!["sleep".into(), "600".into()] },
    )
}

fn is_reported(experiment: &Experiment) -> bool {
    experiment.status.as_ref().is_some_and(|progress| progress.reported.is_some())
}

#[test]
fn trials_take_turns_in_the_queue() -> Result {
    towtank::run(cluster()?, async |tank| {
        let _tracker = install(tank, Naming::Numbered).await?;
        tank.pod_runs(PodRun::new().labelled("batch.kubernetes.io/job-name", "tune-0").run_for(minutes(5)))?;
        tank.apply_object(&three_trials()).await?;
        let last = Objects::<Job>::all().named("tune-2");
        tank.expect(&last.are("Suspended").because("insufficient unused quota")).await?;

        // It starts when the first trial ends, which is the short one.
        tank.await_condition(&last, conditions::is_job_completed(), hours(1)).await?;
        assert!((minutes(15)..minutes(16)).contains(&tank.elapsed()), "{}", tank.timeline());
        Ok(())
    })
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only on Linux does towtank wait for a real server")]
fn an_experiment_is_reported_once_and_goes_an_hour_later() -> Result {
    towtank::run(cluster()?, async |tank| {
        let tracker = install(tank, Naming::Numbered).await?;
        Mock::given(path("/results"))
            .and(body_json(json!({"experiment": "tune", "succeeded": 3})))
            .respond_with(ResponseTemplate::new(201).set_delay(Duration::from_millis(20)))
            .expect(1)
            .mount(&tracker)
            .await;
        tank.apply_object(&three_trials()).await?;

        let tune = Objects::<Experiment>::all().named("tune");
        tank.wait_until(&tune.satisfy(is_reported), hours(1)).await?;
        let (reported, uid) = (tank.elapsed(), tank.get_one(&tune).await?.uid().ok_or("it has no UID")?);
        tank.await_condition(&tune, conditions::is_deleted(&uid), hours(2)).await?;
        assert!((tank.elapsed() - reported).abs_diff(hours(1)) < seconds(1), "{}", tank.timeline());
        tank.expect(&Objects::<Job>::all().count(0)).await
    })
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only on Linux does towtank wait for a real server")]
fn a_report_is_retried_until_the_tracker_takes_it() -> Result {
    towtank::run(cluster()?, async |tank| {
        let tracker = install(tank, Naming::Numbered).await?;
        Mock::given(path("/results")).respond_with(ResponseTemplate::new(503)).mount(&tracker).await;
        tank.apply_object(&three_trials()).await?;

        let reported = Objects::<Experiment>::all().satisfy(is_reported);
        let failure = tank.wait_until(&reported, minutes(25)).await.unwrap_err().to_string();
        assert!(failure.contains("cannot report to the tracker") && failure.contains("503"), "{failure}");

        Mock::given(path("/results")).respond_with(ResponseTemplate::new(201)).with_priority(1).mount(&tracker).await;
        tank.wait_until(&reported, seconds(5)).await
    })
}

#[test]
fn without_its_rule_for_jobs_it_makes_none() -> Result {
    towtank::run(cluster()?, async |tank| {
        let _tracker = install(tank, Naming::Numbered).await?;
        let mut role = tank.get_one(&Objects::<ClusterRole>::all().named("experiments")).await?;
        role.rules.as_mut().and_then(Vec::pop);
        tank.apply_object(&role).await?;
        tank.apply_object(&three_trials()).await?;

        let failure = tank.expect(&Objects::<Job>::all().exist()).await.unwrap_err().to_string();
        assert!(failure.contains(r#"experiments:operator" cannot create resource "jobs""#), "{failure}");
        Ok(())
    })
}

async fn each_trial_runs_once_under_faults(tank: &Tank, naming: Naming) -> Result {
    let _tracker = install(tank, naming).await?;
    tank.api_faults(ApiFaults::new().lost_replies(0.1).crashes(0.1).controllers(["experiments"]))?;
    tank.apply_object(&three_trials()).await?;
    tank.advance(minutes(4)).await;
    tank.expect(&Objects::<Job>::all().count(3)).await?;
    // A sweep goes on until the cluster is at rest, by when the tracker is gone.
    tank.delete(&Objects::<Experiment>::all()).await
}

#[test]
fn numbered_jobs_survive_faults() -> Result {
    let sweep =
        towtank::sweep(&cluster()?, 0..6, async |tank| each_trial_runs_once_under_faults(tank, Naming::Numbered).await);
    assert_eq!(sweep.failing_seed(), None, "{sweep}");
    Ok(())
}

#[test]
fn a_sweep_catches_generated_names_and_its_seed_replays() -> Result {
    let racy = async |tank: &Tank| each_trial_runs_once_under_faults(tank, Naming::Generated).await;
    let sweep = towtank::sweep(&cluster()?, 0..6, racy);
    assert!(sweep.results().iter().any(|result| !result.failed), "it should fail only now and then: {sweep}");

    let failure = sweep.results().iter().find(|result| result.failed).expect("a failing seed");
    let replayed = towtank::run(cluster()?.seed(failure.seeds[0]).shuffled(), racy).unwrap_err();
    assert!(replayed.message().contains("expected 3 Job"), "{replayed}");
    assert_eq!(replayed.to_string(), failure.text.trim_end());
    Ok(())
}
