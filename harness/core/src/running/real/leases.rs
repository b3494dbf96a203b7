//! The heartbeats of simulated nodes, without which the real controller manager would give them up.

use std::time::Duration;

use futures::{StreamExt, stream};
use http::{Request, header};
use tower::BoxError;
use towtank_runtime::json::{self, Value, items, json, text};

use super::{Task, foreign::Foreign, timestamps};
use crate::error::Result;

/// The kubelet's own interval.
const INTERVAL: Duration = Duration::from_secs(10);
/// One by one, a busy server takes longer over a thousand nodes than the controller manager waits.
const AT_ONCE: usize = 32;

pub(super) fn keep_renewed(client: kube::Client, foreign: Foreign) -> Result<Task> {
    Task::spawn(async move {
        loop {
            // A node survives several missed rounds.
            let _ = tokio::join!(renew_all(&client, &foreign), tokio::time::sleep(INTERVAL));
        }
    })
}

async fn renew_all(client: &kube::Client, foreign: &Foreign) -> Result<(), BoxError> {
    let nodes: Value = client.request(Request::get("/api/v1/nodes").body(Vec::new())?).await?;
    let answering =
        Vec::from_iter(items(&nodes["items"]).iter().filter(|node| !foreign.includes(node) && !is_lost(node)));
    // One refusal must not cost the other nodes their turn.
    stream::iter(answering).for_each_concurrent(AT_ONCE, |node| async { drop(renew(client, node).await) }).await;
    Ok(())
}

fn is_lost(node: &Value) -> bool {
    items(&node["status"]["conditions"]).iter().any(|found| found["type"] == "Ready" && found["status"] == "Unknown")
}

async fn renew(client: &kube::Client, node: &Value) -> Result<(), BoxError> {
    let name = text(&node["metadata"]["name"]);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": timestamps::wall_micros()},
    });
    let path = format!(
        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}?fieldManager=towtank&force=true"
    );
    let request = Request::patch(path).header(header::CONTENT_TYPE, "application/apply-patch+yaml");
    client.request_text(request.body(json::to_bytes(&lease))?).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, sync::Arc};

    use kube::client::Body;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_server_that_refuses_one_lease_renews_the_others_in_time() {
        let node = |name: String, ready: &str| {
            let conditions = json!([{"type": "Ready", "status": ready}]);
            json!({"metadata": {"name": name}, "status": {"conditions": conditions}})
        };
        let healthy = (0..1000).map(|number| node(format!("main-{number}"), "True"));
        let list = json!({"items": Vec::from_iter(healthy.chain([node("lost".into(), "Unknown")]))});
        let renewed = Arc::new(Mutex::new(BTreeSet::new()));
        let record = renewed.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let (list, record) = (list.clone(), record.clone());
            async move {
                tokio::time::sleep(Duration::from_millis(100)).await;
                let (code, body) = match request.uri().path().rsplit('/').next().unwrap() {
                    "nodes" => (200, list),
                    "main-0" => (500, json!({})),
                    name => {
                        record.lock().insert(name.to_owned());
                        (200, json!({}))
                    }
                };
                http::Response::builder().status(code).body(Body::from(json::to_bytes(&body)))
            }
        });

        let (client, foreign) = (kube::Client::new(server, "default"), Foreign::default());
        tokio::time::timeout(INTERVAL, renew_all(&client, &foreign)).await.unwrap().unwrap();
        assert_eq!(*renewed.lock(), (1..1000).map(|number| format!("main-{number}")).collect());
    }
}
