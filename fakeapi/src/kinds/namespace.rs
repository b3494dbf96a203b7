//! Namespaces, which stay until `/finalize` has emptied `spec.finalizers`.

use towtank_machinery::json::{Value, json};

use super::cells::{age, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{fill, items_at, list_at, name, text_at};
use crate::error::ApiResult;
use crate::names;
use crate::resource::NameRule;
use crate::strategy::Write;

pub const NAMESPACE: Rules = Rules {
    name_rule: NameRule::Label,
    returns_deleted: true,
    fields: &["status.phase"],
    defaults: |namespace| {
        label_with_name(namespace);
        fill(&mut namespace["status"], "phase", "Active");
    },
    prepare,
    validate: |_, namespace| finalizers(namespace.at("spec.finalizers")),
    validate_status,
    mark_deleted: |namespace| namespace["status"]["phase"] = "Terminating".into(),
    holds_deletion: |namespace| !items_at(namespace, "spec.finalizers").is_empty(),
    cells: Some(|namespace, now| row![name(namespace), text_at(namespace, "status.phase"), age(namespace, now)]),
    ..PLAIN
};

fn label_with_name(namespace: &mut Value) {
    if let Some(name) = namespace["metadata"].get("name").cloned() {
        namespace["metadata"]["labels"]["kubernetes.io/metadata.name"] = name;
    }
}

fn prepare(write: &Write<'_>, namespace: &mut Value) -> ApiResult<()> {
    match write.old {
        None => {
            label_with_name(namespace);
            namespace["status"] = json!({"phase": "Active"});
            let finalizers = list_at(namespace, &["spec"], "finalizers");
            if !finalizers.contains(&"kubernetes".into()) {
                finalizers.push("kubernetes".into());
            }
        }
        Some(old) if write.subresource == "finalize" => namespace["status"] = old["status"].clone(),
        Some(old) => namespace["spec"] = old["spec"].clone(),
    }
    Ok(())
}

fn finalizers(finalizers: At<'_>) {
    for name in finalizers.items().map(|finalizer| finalizer.text()) {
        finalizers.check_text(name, names::qualified_name);
        if !name.contains('/') && !matches!(name, "kubernetes" | "orphan" | "foregroundDeletion") {
            finalizers.invalid_as(name, "name is neither a standard finalizer name nor is it fully qualified");
        }
    }
}

fn validate_status(_: &Write<'_>, namespace: At<'_>) {
    let phase = namespace.shown_as("status.Phase", &namespace.value["status"]["phase"]);
    match (namespace.has("metadata.deletionTimestamp"), phase.text()) {
        (false, "Active") | (true, "Terminating") => {}
        (false, _) => phase.invalid("may only be 'Active' if `deletionTimestamp` is empty"),
        (true, _) => phase.invalid("may only be 'Terminating' if `deletionTimestamp` is not empty"),
    }
}
