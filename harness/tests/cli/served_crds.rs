//! Which CRDs a served cluster has, and users' own copies of them.

use serde_json::{Value, json};

use crate::{served_kueue::Queues, support::Served};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const WORKLOADS: &str = "workloads.kueue.x-k8s.io";

#[tokio::test]
async fn a_system_that_is_off_has_no_crd_until_it_is_turned_on() {
    let served = Served::start("{}", &["--speed", "0", "--controllers", "*,-kueue,-karpenter,-keda,-operator"]);
    let client = served.client(|_| {}).await;
    let post = async |path: &str, body: &str| {
        client
            .request_text(http::Request::post(format!("/towtank/v1/{path}")).body(body.into()).unwrap())
            .await
            .unwrap()
    };
    let get = async |path: &str| client.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap();
    let crds: Value = serde_json::from_str(&get(CRDS).await).unwrap();
    let names: Vec<_> = crds["items"].as_array().unwrap().iter().map(|crd| &crd["metadata"]["name"]).collect();
    assert_eq!(names, ["computeclasses.cloud.google.com", "provisioningrequests.autoscaling.x-k8s.io"]);
    assert!(!get("/apis").await.contains("kueue"));
    assert!(get("/towtank/v1/report").await.contains("endState"));

    post("advance?by=1h", "").await;
    post("controllers", "*").await;
    let pod = "{restartPolicy: Never, containers: [{name: main, image: work}]}";
    let metadata = "{name: train, labels: {kueue.x-k8s.io/queue-name: main}}";
    post(
        "apply",
        &format!("{{apiVersion: batch/v1, kind: Job, metadata: {metadata}, spec: {{template: {{spec: {pod}}}}}}}"),
    )
    .await;
    post("expect", "[{kind: Workload, state: Pending}, {kind: ScaledObject, count: 0}]").await;
}

#[rstest::rstest]
#[case::of_this_release(&["v1beta1", "v1beta2"])]
#[case::of_an_older_release(&["v1beta1"])]
#[tokio::test]
async fn a_copy_takes_the_place_of_a_built_in_crd_until_it_is_deleted(#[case] versions: &[&str]) {
    let queues = Queues::start("{}", "*").await;
    let path = format!("{CRDS}/{WORKLOADS}");
    let mut copy = queues.get(&path).await;
    assert_eq!(copy["metadata"]["labels"], json!({"towtank/built-in": "true"}));
    copy["metadata"] = json!({"name": WORKLOADS});
    copy["spec"]["names"]["shortNames"] = json!(["mine"]);
    let kept = copy["spec"]["versions"].as_array_mut().unwrap();
    kept.retain(|version| versions.iter().any(|name| version["name"] == *name));
    kept.iter_mut().for_each(|version| version["storage"] = (version["name"] == versions[versions.len() - 1]).into());

    queues.submit("first", json!({})).await;
    queues.send("POST", CRDS, &copy.to_string()).await.unwrap();
    let again = queues.send("POST", CRDS, &copy.to_string()).await.unwrap_err();
    assert!(again.to_string().contains("already exists"), "{again}");
    queues.submit("second", json!({})).await;
    queues.send("POST", "/towtank/v1/expect", "{kind: mine, state: Pending, count: 1}").await.unwrap();
    assert_eq!(queues.counts().await, json!([1, 1]));

    queues.send("POST", "/towtank/v1/delete", "{kind: Job}").await.unwrap();
    let pods = json!([{"name": "main", "count": 1, "template": {"spec": {"containers": [{"name": "main"}]}}}]);
    queues.create("namespaces/default/workloads", "Workload", "left", json!({"spec": {"podSets": pods}})).await;
    queues.send("DELETE", &path, "").await.unwrap();
    assert_eq!(queues.get(&path).await["metadata"]["labels"], json!({"towtank/built-in": "true"}));
    queues.submit("third", json!({})).await;
    assert_eq!(queues.counts().await, json!([0, 1]));
}
