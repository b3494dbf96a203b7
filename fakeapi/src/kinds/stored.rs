//! The remaining kinds, which have few rules here or none.

use towtank_machinery::json::{Value, json};

use super::cells::{age, row};
use super::rules::{PLAIN, Rules};
use super::values::{int_at, items_at, name, text, text_at};
use crate::resource::NameRule;
use crate::strategy::Payload;

pub fn rules(kind: &str) -> Rules {
    match kind {
        "FlowSchema" | "PriorityLevelConfiguration" => Rules { has_generation: true, ..PLAIN },
        "CertificateSigningRequest" => {
            Rules { name_rule: NameRule::PathSegment, fields: &["spec.signerName"], ..PLAIN }
        }
        "IPAddress" => Rules { name_rule: NameRule::PathSegment, ..PLAIN },
        "ControllerRevision" => Rules {
            validate: |write, revision| write.old.into_iter().for_each(|old| revision.immutable("data", old)),
            cells: Some(|revision, now| {
                row![name(revision), controller(revision), int_at(revision, "revision"), age(revision, now)]
            }),
            ..PLAIN
        },
        "ComponentStatus" => Rules {
            call: |_, call| match call.verb {
                "list" => Ok(Payload::Json(
                    200,
                    json!({"apiVersion": "v1", "kind": "ComponentStatusList", "metadata": {}, "items": []}),
                )),
                _ => Err(crate::error::ApiError::not_found(call.resource, call.name)),
            },
            ..PLAIN
        },
        _ => PLAIN,
    }
}

fn controller(object: &Value) -> String {
    let Some(owner) = items_at(object, "metadata.ownerReferences").iter().find(|owner| owner["controller"] == true)
    else {
        return "<none>".into();
    };
    let group = text(&owner["apiVersion"]).split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    format!("{}{group}/{}", text(&owner["kind"]).to_lowercase(), text_at(owner, "name"))
}
