//! Gives a new control plane what a cluster would hold before the run, such as kind's node and DaemonSets.

use http::Method;
use towtank_runtime::{
    json::{Value, text},
    yaml,
};

use super::Remote;
use crate::{
    api::Admin,
    error::{Error, Result},
    input::Objects,
};

pub(super) fn read(path: &str) -> Result<Vec<Value>> {
    let unreadable = |error: &dyn ToString| Error::input(format!("cannot preload {path}: {}", error.to_string()));
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(&error))?;
    let documents = yaml::parse_documents(&text).map_err(|error| unreadable(&error))?;
    Ok(documents.iter().filter(|document| !document.is_null()).map(yaml::Node::to_json).collect())
}

/// Returns once the scheduler has tried every pod that they lead to.
pub(super) async fn create(admin: &Admin, remote: &Remote, objects: &[Value]) -> Result {
    for object in objects {
        let kind = admin.kind(Some(text(&object["apiVersion"])), text(&object["kind"])).await?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let collection = kind.resource.path(if kind.namespaced { namespace } else { "" });
        admin.write(Method::POST, &collection, object).await?.success().map_err(|error| {
            Error::input(format!("cannot preload {}: {}", kind.reference_to(object), error.message()))
        })?;
    }
    // A kind's objects are made before those of the kind above it say so.
    for kind in ["nodes", "deployments", "replicasets", "statefulsets", "daemonsets", "pods"] {
        let is_done = async || {
            let (_, objects) = admin.select(&Objects::of(kind)).await?;
            Ok(objects.iter().all(|object| remote.owed.waits_for_kubernetes(object) != Some(true)))
        };
        remote.until("what was preloaded", is_done).await?;
    }
    Ok(())
}
