//! Objects by type and by predicate, strategic patches, and accessors.

use k8s_openapi::api::{
    autoscaling::{v1, v2},
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
};
use towtank::{
    ErrorKind, Fate, Objects, Result, Scenario, hours,
    kube::{ResourceExt, runtime::wait::conditions},
    minutes, seconds,
};

use super::{MAP, bare, job, one_node};
use crate::support::assert_in_order;

fn is_done(job: &Job) -> bool {
    job.status.as_ref().is_some_and(|status| status.succeeded == Some(1))
}

#[test]
fn a_predicate_chooses_and_is_awaited() -> Result {
    towtank::run(one_node()?, async |tank| {
        tank.apply(&[job("long", 1, 600), job("short", 1, 60)].join("\n---\n")).await?;
        let (jobs, done) = (Objects::<Job>::all(), Objects::<Job>::all().filter(is_done));
        tank.wait_until(&jobs.satisfy(is_done).count(1), hours(1)).await?;
        assert_eq!(tank.elapsed().as_secs() / 60, 1);
        assert_eq!(tank.get_one(&done).await?.name_any(), "short");
        let table = tank.table(&done).await?;
        assert!(table.contains("short") && !table.contains("long"), "{table}");

        let error = tank.expect(&jobs.satisfy(is_done)).await.unwrap_err().to_string();
        let place = format!("expected Job to satisfy the predicate at {}:{}", file!(), line!() - 1);
        assert_in_order(&error, &[&place, "Job default/long does not: its status is", r#""active":1"#]);
        assert!(tank.get_one(&jobs).await.unwrap_err().to_string().contains("there are 2"));

        tank.delete(&done).await?;
        assert_eq!(tank.get_one(&jobs).await?.name_any(), "long");
        Ok(())
    })
}

#[test]
fn kubes_conditions_are_awaited() -> Result {
    towtank::run(one_node()?, async |tank| {
        let nap = Objects::<Job>::all().named("nap");
        let absent = tank.await_condition(&nap, conditions::is_job_completed(), seconds(0)).await.unwrap_err();
        assert!(absent.to_string().contains("there is no Job nap"), "{absent}");
        tank.apply(&job("nap", 1, 600)).await?;
        let early = tank.await_condition(&nap, conditions::is_job_completed(), minutes(5)).await.unwrap_err();
        assert_in_order(&early.to_string(), &["at 5m0s, expected Job nap", file!(), "Job default/nap does not"]);

        let uid =
            tank.await_condition(&nap, conditions::is_job_completed(), hours(1)).await?[0].uid().ok_or("no UID")?;
        assert_eq!(tank.elapsed().as_secs() / 60, 10);
        tank.delete(&nap).await?;
        assert_eq!(tank.await_condition(&nap, conditions::is_deleted(&uid), seconds(0)).await?, []);
        Ok(())
    })
}

#[test]
fn the_deletion_of_what_never_was_is_no_pass() {
    let error = towtank::run(bare().target("fake").unwrap(), async |tank| {
        tank.await_condition(&Objects::<Job>::all().named("typo"), conditions::is_deleted("uid"), hours(1)).await
    });
    assert!(error.unwrap_err().to_string().contains("there was no Job typo in the whole run"));
}

#[test]
fn a_type_chooses_its_version_and_a_wrong_one_is_an_error() -> Result {
    towtank::run(bare(), async |tank| {
        let spec = "{maxReplicas: 2, targetCPUUtilizationPercentage: 40, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}";
        tank.apply(&format!(
            "{{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {{name: a}}, spec: {spec}}}"
        ))
        .await?;
        let old = serde_json::to_value(tank.get_one(&Objects::<v1::HorizontalPodAutoscaler>::all()).await?)?;
        let new = serde_json::to_value(tank.get_one(&Objects::<v2::HorizontalPodAutoscaler>::all()).await?)?;
        assert_eq!(old["spec"]["targetCPUUtilizationPercentage"], 40);
        assert_eq!(new["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 40);

        tank.apply(MAP).await?;
        let map = Objects::of("cm").named("a");
        assert_eq!(tank.get_one(&map.read_as::<ConfigMap>()).await?.name_any(), "a");
        let error = tank.expect(&map.read_as::<Pod>().satisfy(|_| true).count(0)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert_in_order(error.message(), &["ConfigMap a cannot be read as", "Pod"]);
        Ok(())
    })
}

#[test]
fn an_object_that_was_read_can_be_changed_and_applied() -> Result {
    towtank::run(one_node()?, async |tank| {
        tank.apply(&job("nap", 1, 600)).await?;
        tank.advance(minutes(1)).await;
        let nap = Objects::<Job>::all().named("nap");
        let mut read = tank.get_one(&nap).await?;
        read.spec.get_or_insert_default().suspend = Some(true);
        tank.apply_object(&read).await?;
        tank.expect(&nap.filter(move |job| job.uid() == read.uid()).are("Suspended")).await
    })
}

#[test]
fn a_strategic_patch_keeps_the_other_items_of_a_list() -> Result {
    let scenario = Scenario::from_yaml(
        "steps:
  - apply: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: x}, {name: b, image: x}]}}
  - strategicPatch: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: b, image: z}]}}
  - strategicPatchStatus: {apiVersion: v1, kind: Pod, metadata: {name: p}, status: {conditions: [{type: Warm, status: 'True'}]}}",
    )?;
    towtank::run(scenario.cluster(), async |tank| {
        tank.play(&scenario).await?;
        tank.strategic_patch(
            "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: w}]}}",
        )
        .await?;
        let pod = tank.get_one(&Objects::<Pod>::all().named("p")).await?;
        let images = Vec::from_iter(pod.spec.into_iter().flat_map(|it| it.containers).filter_map(|it| it.image));
        assert_eq!(images, ["w", "z"]);
        let mut conditions =
            Vec::from_iter(pod.status.and_then(|it| it.conditions).into_iter().flatten().map(|it| it.type_));
        conditions.sort();
        assert_eq!(conditions, ["PodScheduled", "Warm"]);

        let flavor = "{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: a}}";
        tank.apply(flavor).await?;
        let error = tank.strategic_patch(flavor).await.unwrap_err();
        assert!(
            error.to_string().ends_with("only built-in kinds take a strategic patch, so use a plain one"),
            "{error}"
        );
        Ok(())
    })
}

#[test]
fn an_explanation_and_the_figures_can_be_read() -> Result {
    let [plain, recorded] = [one_node()?, one_node()?.with_figures()].map(|cluster| {
        towtank::run(cluster, async |tank| {
            tank.apply(&[job("first", 4, 1800), job("second", 4, 900)].join("\n---\n")).await?;
            let early = tank.figures().await;
            let forecast = tank.forecast(&Objects::<Job>::all().named("second"), hours(1)).await?;
            let [account] = forecast.accounts() else { panic!("{forecast}") };
            assert_eq!((forecast.at(), account.subject(), account.waits()), (seconds(0), "Job default/second", true));
            let cause = &account.causes()[0];
            assert!(cause.actor() == "scheduler" && cause.reason().contains("Insufficient cpu"), "{cause:?}");
            assert_eq!(account.fate(), Some((Fate::Starts, minutes(30))));
            tank.advance(minutes(30)).await;
            Ok((tank.timeline(), early, tank.figures().await))
        })
    });
    let ((timeline, _, unrecorded), (same_timeline, early, figures)) = (plain?, recorded?);
    assert_eq!(timeline, same_timeline);
    assert!(unrecorded.unwrap_err().to_string().contains("with_figures"));
    assert_eq!(early?.unfinished(), 2);
    let figures = figures?;
    assert_eq!((figures.completed(), figures.unfinished(), figures.preemptions().count()), (2, 0, 0));
    assert_eq!((figures.waits().median(), figures.waits().max()), (seconds(0), minutes(30)));
    let pool = figures.pool("main").ok_or("no pool")?;
    assert_eq!((pool.cpu_utilisation(), pool.node_hours(), pool.cost()), (Some(0.75), 1.0, Some(1.0)));
    Ok(())
}

#[test]
fn a_clients_deletion_is_told_by_kind_and_namespace() -> Result {
    towtank::run(bare().target("fake")?, async |tank| {
        tank.apply("{apiVersion: v1, kind: Secret, metadata: {name: key}}").await?;
        let secrets = towtank::kube::Api::<k8s_openapi::api::core::v1::Secret>::default_namespaced(tank.client());
        secrets.delete("key", &Default::default()).await?;
        assert_in_order(&tank.timeline(), &["Secret default/key created", "Secret default/key deleted"]);
        Ok(())
    })
}
