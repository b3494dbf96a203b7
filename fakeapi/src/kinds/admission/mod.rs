//! The admission plugins that kube-apiserver turns on by default, in its order.

mod limit_range;
mod pod;
mod quota;

use towtank_machinery::hooks::Operation;
use towtank_machinery::json::{Value, json};

use super::scheduling::SYSTEM_PRIORITIES;
use super::storage;
use super::values::{fill, list_at, name, text, text_at};
use crate::error::{ApiError, ApiResult};
use crate::strategy::Write;

const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Why a plugin refuses an object.
type Verdict = Result<(), String>;

/// The mutating plugins.
pub fn admit(write: &Write<'_>, object: &mut Value) -> ApiResult<()> {
    if write.operation == Operation::Create && write.resource.namespaced {
        namespace_accepts(write, object)?;
    }
    if !write.subresource.is_empty() {
        return Ok(());
    }
    let verdict = match (write.resource.storage.as_str(), write.old) {
        ("pods", None) => pod::admit_new(write.cx, write.namespace, object),
        ("pods", Some(old)) => {
            pod::admit_update(object, old);
            Ok(())
        }
        ("jobs.batch", _) => {
            write.inherits_labels.set(super::batch::inherit_labels(object));
            Ok(())
        }
        ("ingresses.networking.k8s.io", None) => {
            super::network::default_ingress_class(write, object);
            Ok(())
        }
        ("nodes", None) => {
            let taints = list_at(object, &["spec"], "taints");
            if !taints.iter().any(|taint| taint["key"] == NOT_READY && taint["effect"] == "NoSchedule") {
                taints.push(json!({"key": NOT_READY, "effect": "NoSchedule"}));
            }
            Ok(())
        }
        ("persistentvolumeclaims", None) => {
            default_storage_class(write, object);
            protect(object, "kubernetes.io/pvc-protection");
            Ok(())
        }
        ("persistentvolumes", None) => {
            protect(object, "kubernetes.io/pv-protection");
            Ok(())
        }
        _ => Ok(()),
    };
    verdict.map_err(|why| forbidden(write, object, why))
}

/// The validating plugins. A deletion brings the stored object.
pub fn admit_validated(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    if !write.subresource.is_empty() {
        return Ok(());
    }
    let verdict = match (write.resource.storage.as_str(), write.operation) {
        ("namespaces", Operation::Delete) if matches!(name(object), "default" | "kube-system" | "kube-public") => {
            Err("this namespace may not be deleted".into())
        }
        (PRIORITY_CLASSES, Operation::Delete)
            if SYSTEM_PRIORITIES.iter().any(|(system, _)| *system == name(object)) =>
        {
            Err("this is a system priority class and cannot be deleted".into())
        }
        (_, Operation::Delete) => Ok(()),
        (PRIORITY_CLASSES, _) => only_default_priority(write, object),
        ("pods", Operation::Create) => limit_range::check_pod(write.cx, write.namespace, &object["spec"]),
        ("persistentvolumeclaims", _) => limit_range::check_claim(write.cx, write.namespace, &object["spec"])
            .and_then(|()| storage::check_resize(write, object)),
        _ if write.resource.group == crate::auth::rbac::GROUP => crate::auth::rbac::check_grant(write, object),
        _ => Ok(()),
    };
    verdict.map_err(|why| forbidden(write, object, why))?;
    if write.operation == Operation::Create && write.resource.namespaced {
        quota::charge(write, object)?;
    }
    Ok(())
}

/// An object whose name is still to be generated goes by its prefix.
fn forbidden(write: &Write<'_>, object: &Value, why: impl std::fmt::Display) -> ApiError {
    let metadata = &object["metadata"];
    ApiError::forbidden(write.resource, text(metadata.get("name").unwrap_or(&metadata["generateName"])), why)
}

fn namespace_accepts(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    let name = write.namespace;
    let Some(namespace) = write.cx.get("namespaces", "", name) else {
        return Err(ApiError::new(404, "NotFound", format!("namespaces {name:?} not found")).about(
            "",
            "namespaces",
            name,
        ));
    };
    if namespace["status"]["phase"] != "Terminating" {
        return Ok(());
    }
    let why = format!("unable to create new content in namespace {name} because it is being terminated");
    let cause = format!("namespace {name} is being terminated");
    Err(forbidden(write, object, why).with_cause("NamespaceTerminating", cause, "metadata.namespace"))
}

fn only_default_priority(write: &Write<'_>, class: &Value) -> Verdict {
    let is_default = |class: &Value| class["globalDefault"] == true;
    let classes = if is_default(class) { write.cx.list(PRIORITY_CLASSES, "") } else { Vec::new() };
    match classes.iter().find(|other| is_default(other) && name(other) != name(class)) {
        Some(other) => {
            Err(format!("PriorityClass {} is already marked as default. Only one default can exist", name(other)))
        }
        None => Ok(()),
    }
}

fn default_storage_class(write: &Write<'_>, claim: &mut Value) {
    let has_class = claim["metadata"]["annotations"][storage::BETA_CLASS].is_string();
    let classes = write.cx.list(storage::CLASSES, "");
    let defaults = classes.iter().filter(|class| !has_class && storage::is_default(class));
    if let Some(newest) = defaults.rev().max_by_key(|class| text_at(class, "metadata.creationTimestamp")) {
        fill(&mut claim["spec"], "storageClassName", name(newest));
    }
}

fn protect(object: &mut Value, finalizer: &str) {
    let finalizers = list_at(object, &["metadata"], "finalizers");
    if !finalizers.iter().any(|held| held == finalizer) {
        finalizers.push(finalizer.into());
    }
}
