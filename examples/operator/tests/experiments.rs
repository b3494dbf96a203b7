use experiments::{Experiment, ExperimentSpec, Naming};
use kube::CustomResourceExt;
use serde_json::json;
use towtank::{Cluster, Objects, Result, Tank, hours, minutes};

fn cluster() -> Result<Cluster> {
    Cluster::from_yaml("nodePools: [{name: main, instanceType: Standard_D4s_v3}]")
}

async fn install(tank: &Tank, naming: Naming) -> Result {
    tank.apply_object(&Experiment::crd()).await?;
    tank.apply_path("tests/queue.yaml").await?;
    tank.add_controller("experiments", move |client| experiments::run(client, naming)).await;
    Ok(())
}

fn three_trials() -> Experiment {
    Experiment::new(
        "tune",
        ExperimentSpec { queue: "lab".into(), trials: 3, command: vec!["sleep".into(), "600".into()] },
    )
}

#[test]
fn trials_take_turns_in_the_queue_and_go_with_their_experiment() -> Result {
    towtank::run(cluster()?, async |tank| {
        install(tank, Naming::Numbered).await?;
        tank.apply_object(&three_trials()).await?;
        tank.expect(&Objects::of("Job").named("tune-2").are("Suspended").because("insufficient unused quota")).await?;

        let experiment = Objects::of("Experiment");
        tank.wait_until(&experiment.exist().matching(json!({"status": {"succeeded": 3}})), hours(1)).await?;
        assert!((minutes(20)..minutes(21)).contains(&tank.elapsed()), "{}", tank.timeline());

        tank.delete(&experiment).await?;
        tank.expect(&Objects::of("Job").count(0)).await
    })
}

async fn each_trial_runs_once_under_faults(tank: &Tank, naming: Naming) -> Result {
    install(tank, naming).await?;
    tank.api_faults("{lostReplies: 0.1, crashes: 0.1, controllers: [experiments]}")?;
    tank.apply_object(&three_trials()).await?;
    tank.advance(minutes(5)).await;
    tank.expect(&Objects::of("Job").count(3)).await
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
