//! Builders mean what their YAML means, errors included.

use rstest::rstest;
use towtank::{ApiFaults, Cluster, Fault, Objects, OrYaml, PodRun, Pool, Result, hours, minutes, seconds};

use super::{bare, job};

fn story(
    pool: impl OrYaml<Pool>,
    fault: impl OrYaml<Fault>,
    rule: impl OrYaml<PodRun>,
    api_faults: impl OrYaml<ApiFaults>,
) -> Result<String> {
    towtank::run(Cluster::from_yaml("cloud: {provider: plain}")?.seed(3).pool(pool)?, async |tank| {
        tank.fault(fault).await?;
        tank.pod_runs(rule)?;
        tank.api_faults(api_faults)?;
        tank.apply(&job("train", 1, 1)).await?;
        tank.wait_until(&Objects::of("Job").are("Complete"), hours(2)).await?;
        let node = tank.get_one(&Objects::of("Node")).await?;
        Ok(format!("{}{}{}{node}", tank.timeline(), tank.bill(), tank.warnings().join("\n")))
    })
}

#[test]
fn both_ways_give_the_same_run() -> Result {
    let pool = Pool::new("spot").instance_type("Standard_D4s_v3").spot().autoscale(0..=2).price(0.5).zones(["z1"]);
    let pool = pool.boot_time_between(minutes(3), minutes(5)).label("a", "1").label("b", "2").set("maxPods", 20);
    let rule = PodRun::new().in_namespace("default").labelled("job-name", "train").count(1);
    let built = story(
        pool.taint("a=b:PreferNoSchedule").taint("c=d:PreferNoSchedule"),
        Fault::stock_out().pool("spot").spot().after(seconds(1)).lasting(minutes(10)),
        rule.start_delay(seconds(7)).run_for(minutes(2)).exit_code(1),
        ApiFaults::new().conflicts(0.3).latency(seconds(1)).controllers(["job"]).lasting(hours(1)),
    )?;
    let written = story(
        "{name: spot, instanceType: Standard_D4s_v3, capacityType: spot, minCount: 0, maxCount: 2, price: 0.5, zones: [z1],
          bootTime: {min: 3m, max: 5m}, labels: {a: '1', b: '2'}, maxPods: 20,
          taints: ['a=b:PreferNoSchedule', 'c=d:PreferNoSchedule']}",
        "{kind: stockOut, pool: spot, capacityType: spot, at: 1s, for: 10m}",
        "{namespace: default, selector: {job-name: train}, count: 1, startDelay: 7s, runFor: 2m, exitCode: 1}",
        &String::from("{conflicts: 0.3, latency: 1s, controllers: [job], for: 1h}"),
    )?;
    assert_eq!(built, written);
    assert!(built.contains("stock-out") && built.contains("Node spot-0 Ready"), "{built}");
    Ok(())
}

#[rstest]
#[case(Pool::new("a").instance_type("Standard_D4s_v33"), "{name: a, instanceType: Standard_D4s_v33}")]
#[case(Pool::new("a").allocatable("cpu", 4), "{name: a, allocatable: {cpu: 4}}")]
#[case(Pool::new("a").set("maxcount", 3), "{name: a, maxcount: 3}")]
#[case(Pool::new("taken"), "{name: taken}")]
fn a_bad_pool_is_refused_as_in_a_file(#[case] pool: Pool, #[case] yaml: &str) -> Result {
    let built = Cluster::new().pool(Pool::new("taken"))?.pool(pool).unwrap_err();
    let written = Cluster::from_yaml(&format!("nodePools: [{{name: taken}}, {yaml}]")).unwrap_err();
    assert_eq!(built.message(), written.message());
    Ok(())
}

#[test]
fn bad_faults_are_refused() -> Result {
    assert!(Cluster::new().pool(Pool::new("a").price(f64::NAN)).unwrap_err().message().contains("price"));
    towtank::run(bare(), async |tank| {
        let counted = tank.fault(Fault::stock_out().count(1)).await.unwrap_err();
        assert_eq!(counted.message(), "this kind of fault has no count");
        let certain = tank.api_faults(ApiFaults::new().errors(2.0)).unwrap_err();
        assert_eq!(certain.message(), "`errors` is a chance, from 0 to 1");
        let endless = tank.fault(Fault::spot_evictions_every(towtank::hours(0))).await.unwrap_err();
        assert!(endless.message().contains("\"1/0s\" is not a rate"), "{endless}");
        tank.fault(Fault::spot_evictions_every(towtank::hours(20)).lasting(towtank::hours(1))).await?;
        let others = [Fault::quota(8), Fault::never_joins(), Fault::never_ready(), Fault::spot_eviction()];
        for fault in others.into_iter().chain([Fault::node_loss().on_demand().node("a"), Fault::zone_loss("z")]) {
            tank.fault(fault).await?;
        }
        Ok(())
    })
}
