//! Each shortcut of the harness and the CronJob controller gives what the plain way gives.

use fastrand::Rng;
use rstest::rstest;
use serde_json::{Value, json};
use towtank::{Cluster, Objects, Result, hours, minutes};

fn cluster(seed: u64) -> Result<Cluster> {
    Ok(Cluster::from_yaml("nodePools: [{name: p, allocatable: {cpu: 3, memory: 8Gi}}]")?.seed(seed).lean())
}

/// A filter makes a wait list its objects after every write.
#[rstest]
fn a_wait_that_follows_changes_ends_when_one_that_lists_does(#[values(0, 1, 2, 3, 4, 5)] seed: u64) -> Result {
    let ends = |is_plain: bool| {
        towtank::run(cluster(seed)?, async |tank| {
            let (mut rng, mut ends) = (Rng::with_seed(seed), Vec::new());
            let keep_for = ["4m", "1d"][seed as usize % 2];
            let each = "{cpu: 1, duration: {min: 1m, max: 9m}}";
            tank.generate_jobs(&format!("{{count: 24, rate: 3/m, keepFor: {keep_for}, each: {each}}}")).await?;
            tank.advance(minutes(5)).await;
            for step in 1..=4 {
                let all = Objects::of(["Job", "Pod"][rng.usize(..2)]);
                let done = if all.to_string().contains("Job") { "Complete" } else { "Succeeded" };
                let chosen = if rng.bool() { all.named("job-*") } else { all };
                let chosen = if is_plain { chosen.filter(|_| true) } else { chosen };
                let claim = match rng.u8(..3) {
                    _ if step == 4 => chosen.are(done),
                    0 => chosen.count(rng.usize(8..20)),
                    _ => chosen.are(done).count(step * 3 + rng.usize(..3)),
                };
                let has_held = tank.wait_until(&claim, if step == 4 { hours(2) } else { minutes(8) }).await.is_ok();
                ends.push((has_held, tank.elapsed()));
            }
            Ok(ends)
        })
    };
    let plain = ends(true)?;
    assert_eq!(ends(false)?, plain);
    assert!(plain.iter().any(|(has_held, at)| *has_held && *at > minutes(5)), "{plain:?}");
    Ok(())
}

/// Reviews are left out while no Job has ended or gone. After any run, the list is what a review would leave.
#[rstest]
fn a_cron_jobs_active_list_is_that_of_its_unfinished_jobs(#[values(0, 1, 2)] seed: u64) -> Result {
    towtank::run(cluster(seed)?, async |tank| {
        let container =
            json!({"name": "a", "image": "a", "command": ["sleep", "400"], "resources": {"requests": {"cpu": 1}}});
        let template = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}});
        let spec = json!({"schedule": "* * * * *", "successfulJobsHistoryLimit": 1, "jobTemplate": template});
        tank.apply(
            &json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "c"}, "spec": spec}).to_string(),
        )
        .await?;
        tank.advance(towtank::seconds(90)).await;
        let (mut rng, name) = (Rng::with_seed(seed), |it: &Value| it["name"].as_str().unwrap().to_owned());
        for _ in 0..25 {
            let jobs = tank.get(&Objects::of("Job")).await?;
            let owned = jobs.iter().filter(|job| job["metadata"]["ownerReferences"].is_array());
            let (done, open): (Vec<&Value>, Vec<&Value>) =
                owned.partition(|job| job["status"]["completionTime"].is_string());
            let open: Vec<String> = open.iter().map(|job| name(&job["metadata"])).collect();
            let cron = tank.get(&Objects::of("CronJob")).await?.remove(0);
            assert_eq!(Vec::from_iter(cron["status"]["active"].as_array().unwrap().iter().map(name)), open);
            assert!(done.len() <= 1);
            let one = rng.choice(&open).unwrap();
            match rng.u8(..8) {
                0 => tank.delete(&Objects::of("Job").named(one)).await?,
                1 => {
                    tank.patch(&format!(
                        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {one}, ownerReferences: null}}}}"
                    ))
                    .await?
                }
                _ => {}
            }
            tank.advance(minutes(1)).await;
        }
        Ok(())
    })
}
