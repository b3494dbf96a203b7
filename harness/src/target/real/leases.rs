//! The heartbeats of simulated nodes, without which the real controller manager would give them up.

use std::time::Duration;

use http::{Request, header};
use towtank_runtime::json::{self, Value, items, json, text};

use super::{Task, foreign::Foreign, timestamps};
use crate::Result;

/// The kubelet's own interval.
const INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn keep_renewed(client: kube::Client, foreign: Foreign) -> Result<Task> {
    Task::spawn(async move {
        loop {
            // A node survives several missed rounds.
            let _ = renew_all(&client, &foreign).await;
            tokio::time::sleep(INTERVAL).await;
        }
    })
}

async fn renew_all(client: &kube::Client, foreign: &Foreign) -> Result<(), tower::BoxError> {
    let nodes: Value = client.request(Request::get("/api/v1/nodes").body(Vec::new())?).await?;
    let is_lost = |node: &Value| {
        items(&node["status"]["conditions"])
            .iter()
            .any(|found| found["type"] == "Ready" && found["status"] == "Unknown")
    };
    for node in items(&nodes["items"]).iter().filter(|node| !foreign.includes(node) && !is_lost(node)) {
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
    }
    Ok(())
}
