//! The cluster's clock, and what is said to a controller that reads the wall's.

#![expect(clippy::disallowed_methods, reason = "that is the mistake under test")]

use std::process::Command;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use rstest::rstest;
use serde_json::json;
use towtank::{
    Cluster, Objects, Result, Tank, hours,
    kube::{Api, Client, ResourceExt, api::Patch},
    minutes, seconds,
};

use super::MAP;
use crate::support::assert_in_order;

fn long_ago() -> Result<Cluster> {
    Ok(Cluster::from_yaml("startTime: 2020-01-01T00:00:00Z")?.controllers_off())
}

/// Deletes each ConfigMap when it is an hour old, and writes no time.
async fn reaper(client: Client, now: impl Fn() -> Timestamp) -> Result {
    let maps = Api::<ConfigMap>::default_namespaced(client);
    loop {
        for map in maps.list(&Default::default()).await? {
            if map.creation_timestamp().is_some_and(|made| made.0 + hours(1) <= now()) {
                maps.delete(&map.name_any(), &Default::default()).await?;
            }
        }
        tokio::time::sleep(minutes(1)).await;
    }
}

async fn stamp(client: Client, time: Timestamp) -> Result<ConfigMap> {
    let patch = Patch::Merge(json!({"data": {"seen": time.strftime("%FT%TZ").to_string()}}));
    Ok(Api::default_namespaced(client).patch("a", &Default::default(), &patch).await?)
}

async fn lives_an_hour(tank: &Tank) -> Result {
    tank.advance(minutes(59)).await;
    tank.expect(&Objects::of("cm").named("a").exist()).await?;
    tank.advance(minutes(1)).await;
    tank.expect(&Objects::of("cm").named("a").count(0)).await
}

#[test]
fn a_time_to_live_works_by_the_clusters_clock() -> Result {
    towtank::run(long_ago()?, async |tank| {
        tank.apply(MAP).await?;
        let clock = tank.clock();
        tank.controller("reaper").run(move |client| reaper(client, clock.clone())).await?;
        lives_an_hour(tank).await?;
        let elsewhere = std::thread::spawn(tank.clock()).join().unwrap();
        assert_eq!([tank.now(), elsewhere], ["2020-01-01T01:00:00Z".parse::<Timestamp>()?; 2]);
        let failure = tank.expect(&Objects::of("Secret").exist()).await.unwrap_err();
        assert!(!failure.to_string().contains("clock"), "{failure}");
        Ok(())
    })
}

#[test]
fn a_failure_blames_the_walls_clock() -> Result {
    let error = towtank::run(long_ago()?, async |tank| {
        tank.apply(MAP).await?;
        tank.controller("reaper").run(|client| reaper(client, Timestamp::now)).await?;
        assert_eq!(tank.warnings(), [""; 0]);
        lives_an_hour(tank).await
    });
    let parts = [
        r#""reaper" deleted ConfigMap default/a at the age of 0s, and never read the cluster's clock"#,
        "tank.clock()",
    ];
    assert_in_order(&error.unwrap_err().to_string(), &parts);
    Ok(())
}

#[test]
fn a_test_that_passes_by_mistake_is_told_past_the_capture_of_its_output() -> Result {
    const IS_CHILD: &str = "TOWTANK_SUITES_PASS_BY_MISTAKE";
    if std::env::var_os(IS_CHILD).is_some() {
        return towtank::run(long_ago()?, async |tank| {
            tank.apply(MAP).await?;
            tank.controller("reaper").run(|client| reaper(client, Timestamp::now)).await?;
            tank.apply(MAP).await?;
            tank.controller("excused").without_clock().run(|client| reaper(client, Timestamp::now)).await?;
            tank.wait_until(&Objects::of("cm").named("a").count(0), hours(1)).await
        });
    }
    let name = "rust_api::wall_clock::a_test_that_passes_by_mistake_is_told_past_the_capture_of_its_output";
    let child = Command::new(std::env::current_exe()?).args(["--exact", name]).env(IS_CHILD, "1").output()?;
    let said = String::from_utf8(child.stderr)?;
    assert!(child.status.success() && said.lines().count() == 1, "{said}");
    assert_in_order(&said, &["warning: in ", r#""reaper" deleted ConfigMap default/a"#]);
    Ok(())
}

#[rstest]
#[case::the_walls(|_: Timestamp| Timestamp::now(), 1)]
#[case::the_clusters(|now| now, 0)]
#[case::a_deadline(|now| now + hours(24), 0)]
fn writing_the_walls_time_is_a_warning(#[case] time: fn(Timestamp) -> Timestamp, #[case] count: usize) -> Result {
    towtank::run(long_ago()?, async |tank| {
        tank.apply(MAP).await?;
        let now = tank.now();
        tank.controller("stamper").run(move |client| stamp(client, time(now))).await?;
        let warnings = tank.warnings();
        assert_eq!(warnings.len(), count, "{warnings:?}");
        let expected = r#"the controller "stamper" wrote the wall's time to `data.seen` of ConfigMap default/a,"#;
        assert!(warnings.iter().all(|warning| warning.starts_with(expected)), "{warnings:?}");
        Ok(())
    })
}

#[test]
fn a_run_that_reaches_the_walls_date_is_not_blamed() -> Result {
    let start = Timestamp::now() - seconds(5);
    towtank::run(Cluster::from_yaml(&format!("startTime: {start}"))?.controllers_off(), async |tank| {
        tank.apply(MAP).await?;
        tank.advance(hours(1)).await;
        tank.controller("stamper").run(|client| stamp(client, Timestamp::now())).await?;
        assert_eq!(tank.warnings(), [""; 0]);
        Ok(())
    })
}
