//! Lets `kubectl apply --server-side` take over from client-side apply, and keeps the way back open.

use towtank_machinery::json::{self, Value, text};

use super::set::FieldSet;
use super::typed;
use crate::schema::Schema;

const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const KUBECTL: &str = "kubectl";

/// The fields that kubectl may take without a conflict: those that are still as it last applied them.
pub fn inheritance(manager: &str, schema: &Schema, live: &Value) -> FieldSet {
    let annotation = text(&live["metadata"]["annotations"][ANNOTATION]);
    let Some(last) = (manager == KUBECTL).then(|| json::parse(annotation.as_bytes()).ok()).flatten() else {
        return FieldSet::default();
    };
    let (mut fields, since) = (typed::fields_of(schema, &last), typed::compare(schema, Some(&last), Some(live)));
    fields.subtract(&since.changed);
    fields.subtract(&since.removed);
    fields
}

pub fn refresh(manager: &str, object: &mut Value, mut configuration: Value) {
    if manager == KUBECTL && !text(&object["metadata"]["annotations"][ANNOTATION]).is_empty() {
        if let Some(Value::Object(annotations)) = configuration.pointer_mut("/metadata/annotations") {
            annotations.remove(ANNOTATION);
        }
        object["metadata"]["annotations"][ANNOTATION] = format!("{configuration}\n").into();
    }
}
