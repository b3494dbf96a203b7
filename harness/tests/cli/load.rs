//! Load under `serve`, and autoscalers at rest under `run`.

use std::path::Path;

use crate::support::{Served, finish, folder_with, towtank};

#[tokio::test]
async fn a_served_queue_is_set_by_the_admin_alone() {
    let served = Served::start("{}", &["--speed", "0"]);
    let (admin, anonymous) = (served.client(|_| {}).await, served.client(|config| config.auth_info.token = None).await);
    let post = async |client: &kube::Client, body: &str| {
        let request = http::Request::post("/towtank/v1/queue").body(body.as_bytes().to_vec().into()).unwrap();
        client.send(request).await.unwrap().status().as_u16()
    };
    assert_eq!(post(&admin, "{name: orders, add: 7}").await, 200);
    assert_eq!(post(&admin, "{name: orders, add: many}").await, 400);
    assert_eq!(post(&anonymous, "{name: orders, add: 1}").await, 403);

    let read = http::Request::get("/apis/external.metrics.k8s.io/v1beta1/namespaces/default/orders").body(Vec::new());
    assert_eq!(admin.request::<serde_json::Value>(read.unwrap()).await.unwrap()["items"][0]["value"], "7");
}

#[test]
fn an_hpa_and_a_scaled_object_at_rest_set_no_timer() {
    let folder = folder_with(&[("cluster.yaml", "nodePools: [{name: main, instanceType: Standard_D4s_v3}]")]);
    let manifests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/cluster-scaling/manifests");
    let files = ["web.yaml", "order-processor.yaml"].map(|name| manifests.join(name));
    let run = finish(towtank().current_dir(folder.path()).args(["run", "--cluster", "cluster.yaml"]).args(files));
    assert!(run.stdout.contains("nothing more is due"), "{}{}", run.stdout, run.stderr);
    assert!(run.stdout.contains("a `load` step sets it"), "{}", run.stdout);
}
