mod left_out;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use towtank::{Cluster, Objects, Result, Tank, minutes};

/// A client of this crate's own kube.
fn client(tank: &Tank) -> Client {
    Client::new(tank.service().as_admin(), "default")
}

async fn start_greeter(tank: &Tank) {
    let client = client(tank);
    tank.add_controller("greeter", move |_| greeter::run(client.clone())).await;
}

#[test]
fn a_new_namespace_is_greeted() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        start_greeter(tank).await;
        tank.apply("{apiVersion: v1, kind: Namespace, metadata: {name: lab}}").await?;

        let greeting = Api::<ConfigMap>::namespaced(client(tank), "lab").get("greeting").await?;
        assert_eq!(greeting.data.unwrap()["text"], "Hello, lab");
        let timeline = tank.timeline();
        assert!(timeline.lines().any(|line| line.contains("greeter") && line.contains("lab/greeting")), "{timeline}");
        Ok(())
    })
}

#[test]
fn a_greeting_that_goes_during_a_crash_comes_back_after_it() -> Result {
    towtank::run(Cluster::new(), async |tank| {
        start_greeter(tank).await;
        let greeting = Objects::of("ConfigMap").in_namespace("default").named("greeting");
        tank.crash("greeter", minutes(2)).await?;
        tank.delete(&greeting).await?;
        tank.advance(minutes(1)).await;
        tank.expect(&greeting.count(0)).await?;
        tank.advance(minutes(1)).await;
        tank.expect(&greeting.count(1)).await
    })
}
