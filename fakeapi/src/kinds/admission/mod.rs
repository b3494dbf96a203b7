//! The admission plugins that kube-apiserver turns on by default, in its order.

mod limit_range;
mod owner_references;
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
    let runs = |plugin| write.cx.options.runs(plugin);
    if write.operation == Operation::Create && write.resource.namespaced && runs("NamespaceLifecycle") {
        namespace_accepts(write, object)?;
    }
    if !write.subresource.is_empty() {
        return Ok(());
    }
    let verdict = match (write.resource.storage.as_str(), write.old) {
        ("pods", None) => pod::admit_new(write.cx, write.namespace, object),
        ("pods", Some(old)) => {
            pod::admit_update(write.cx, object, old);
            Ok(())
        }
        ("jobs.batch", _) => {
            write.inherits_labels.set(super::batch::inherit_labels(object));
            Ok(())
        }
        ("ingresses.networking.k8s.io", None) if runs("DefaultIngressClass") => {
            super::network::default_ingress_class(write, object);
            Ok(())
        }
        ("nodes", None) if runs("TaintNodesByCondition") => {
            let taints = list_at(object, &["spec"], "taints");
            if !taints.iter().any(|taint| taint["key"] == NOT_READY && taint["effect"] == "NoSchedule") {
                taints.push(json!({"key": NOT_READY, "effect": "NoSchedule"}));
            }
            Ok(())
        }
        ("persistentvolumeclaims", None) => {
            if runs("DefaultStorageClass") {
                default_storage_class(write, object);
            }
            protect(write, object, "kubernetes.io/pvc-protection");
            Ok(())
        }
        ("persistentvolumes", None) => {
            protect(write, object, "kubernetes.io/pv-protection");
            Ok(())
        }
        _ => Ok(()),
    };
    verdict.map_err(|why| forbidden(write, object, why))
}

/// The validating plugins. A deletion brings the stored object.
pub fn admit_validated(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    owner_references::check(write, object).map_err(|why| forbidden(write, object, why))?;
    if !write.subresource.is_empty() {
        return Ok(());
    }
    let runs = |plugin| write.cx.options.runs(plugin);
    let verdict = match (write.resource.storage.as_str(), write.operation) {
        ("namespaces", Operation::Delete)
            if runs("NamespaceLifecycle") && matches!(name(object), "default" | "kube-system" | "kube-public") =>
        {
            Err("this namespace may not be deleted".into())
        }
        (PRIORITY_CLASSES, Operation::Delete)
            if SYSTEM_PRIORITIES.iter().any(|(system, _)| *system == name(object)) =>
        {
            Err("this is a system priority class and cannot be deleted".into())
        }
        (_, Operation::Delete) => Ok(()),
        (PRIORITY_CLASSES, _) if runs("Priority") => only_default_priority(write, object),
        ("pods", Operation::Create) if runs("LimitRanger") => {
            limit_range::check_pod(write.cx, write.namespace, &object["spec"])
        }
        ("persistentvolumeclaims", _) => check_claim(write, object),
        _ if write.resource.group == crate::auth::rbac::GROUP => crate::auth::rbac::check_grant(write, object),
        _ => Ok(()),
    };
    verdict.map_err(|why| forbidden(write, object, why))?;
    if write.operation == Operation::Create && write.resource.namespaced && runs("ResourceQuota") {
        quota::charge(write, object)?;
    }
    Ok(())
}

fn check_claim(write: &Write<'_>, claim: &Value) -> Verdict {
    if write.cx.options.runs("LimitRanger") {
        limit_range::check_claim(write.cx, write.namespace, &claim["spec"])?;
    }
    if write.cx.options.runs("PersistentVolumeClaimResize") { storage::check_resize(write, claim) } else { Ok(()) }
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

fn protect(write: &Write<'_>, object: &mut Value, finalizer: &str) {
    if !write.cx.options.runs("StorageObjectInUseProtection") {
        return;
    }
    let finalizers = list_at(object, &["metadata"], "finalizers");
    if !finalizers.iter().any(|held| held == finalizer) {
        finalizers.push(finalizer.into());
    }
}
