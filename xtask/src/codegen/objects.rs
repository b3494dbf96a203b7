//! The roles and bindings that an API server makes for itself.

use std::fmt::Write;

use super::server::Server;
use super::{items, text};
use crate::Result;

const KINDS: [&str; 4] = ["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"];

pub fn table(server: &Server) -> Result<String> {
    let mut table = String::from("# One object a line.\n");
    for kind in KINDS {
        let list = server.get(&format!("/apis/rbac.authorization.k8s.io/v1/{}s", kind.to_lowercase()))?;
        // Nothing here runs as the account of one of kube-controller-manager's loops.
        let wanted = items(&list["items"])
            .iter()
            .filter(|object| !text(&object["metadata"]["name"]).starts_with("system:controller:"));
        for object in wanted {
            let mut object = object.clone();
            object["apiVersion"] = list["apiVersion"].clone();
            object["kind"] = kind.into();
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.retain(|key, _| matches!(key.as_str(), "name" | "namespace" | "labels" | "annotations"));
            }
            writeln!(table, "{object}")?;
        }
    }
    Ok(table)
}
