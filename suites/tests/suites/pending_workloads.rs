//! The guide to Kueue's visibility API.

use rstest::rstest;
use serde_json::{Value, json};
use towtank::{Objects, Result, Tank, kube};

use crate::support::{fixture, play};

const CLUSTER_QUEUE: &str = "clusterqueues/cluster-queue/pendingworkloads";
const LOCAL_QUEUE: &str = "namespaces/default/localqueues/user-queue/pendingworkloads";

async fn read(tank: &Tank, token: &str, listing: &str) -> (u16, Value) {
    let request = http::Request::get(format!("/apis/visibility.kueue.x-k8s.io/v1beta1/{listing}"));
    let request = request.header("authorization", format!("Bearer {token}")).body(Vec::new().into()).unwrap();
    let (head, body) = kube::Client::new(tank.service(), "default").send(request).await.unwrap().into_parts();
    (head.status.as_u16(), serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap())
}

#[test]
fn six_jobs_run_three_at_a_time() -> Result {
    play("pending-workloads/six-jobs", async |tank| {
        assert!((65..75).contains(&tank.elapsed().as_secs()), "two rounds of 30s took {:?}", tank.elapsed());
        tank.expect(&Objects::of("Pod").are("Succeeded").count(18)).await
    })
}

#[rstest]
#[case::cluster_queue("cluster-queue-listing", CLUSTER_QUEUE)]
#[case::local_queue("local-queue-listing", LOCAL_QUEUE)]
fn a_listing_holds_exactly_the_jobs_that_wait(#[case] scenario: &str, #[case] listing: &str) -> Result {
    play(&format!("pending-workloads/{scenario}"), async |tank| {
        let owners = async |query: &str| -> Vec<Value> {
            let (_, summary) = read(tank, tank.token(), &format!("{listing}{query}")).await;
            let items = summary["items"].as_array().into_iter().flatten();
            items.map(|item| item["metadata"]["ownerReferences"][0]["name"].clone()).collect()
        };
        assert_eq!(owners("").await.len(), 0);

        for _ in 0..6 {
            tank.apply_path(fixture("pending-workloads/manifests/job.yaml")).await?;
        }
        let (listed, jobs) = (owners("").await, tank.get(&Objects::of("Job")).await?);
        assert_eq!(listed.len(), 3);
        for job in jobs {
            assert_eq!(listed.contains(&job["metadata"]["name"]), job["spec"]["suspend"] == true);
        }
        assert_eq!(owners("?limit=1&offset=1").await, listed[1..2]);
        Ok(())
    })
}

#[test]
fn a_service_account_reads_the_listings_only_with_the_binding() -> Result {
    play("pending-workloads/direct-access", async |tank| {
        let request = http::Request::post("/api/v1/namespaces/default/serviceaccounts/default/token");
        let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}).to_string();
        let request = request.header("content-type", "application/json").body(body.into_bytes()).unwrap();
        let issued: Value = tank.client().request(request).await.unwrap();
        let token = issued["status"]["token"].as_str().unwrap();
        let codes = async || [read(tank, token, CLUSTER_QUEUE).await.0, read(tank, token, LOCAL_QUEUE).await.0];

        tank.delete(&Objects::of("ClusterRoleBinding").named("kueue-visibility-server-api")).await?;
        assert_eq!(codes().await, [403, 403]);
        tank.apply_path(fixture("pending-workloads/manifests/reader.yaml")).await?;
        assert_eq!(codes().await, [200, 200]);
        Ok(())
    })
}

#[test]
fn with_its_gate_off_the_api_is_not_discovered() -> Result {
    play("pending-workloads/visibility-off", async |tank| {
        let groups = tank.client().list_api_groups().await.unwrap().groups;
        let ours: Vec<&str> = groups.iter().map(|group| &*group.name).filter(|name| name.contains("kueue")).collect();
        assert_eq!(ours, ["kueue.x-k8s.io"]);
        Ok(())
    })
}
