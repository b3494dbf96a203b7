//! JSON Schemas of the scenario file and the cluster file, for editors.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};
use towtank_cloud::{Fault, PodRun};
use towtank_metrics::{MetricSetting, QueueSetting, UsageSetting};
use towtank_runtime::HumanDuration;

use super::{
    Keys,
    query::{Choice, Claim},
    step::Crash,
};
use crate::input::{ApiFaults, ClusterFile, StreamKeys, TraceKeys, figure_claim::FigureKeys};

type Argument = fn(&mut SchemaGenerator) -> Value;

/// Each verb, what it does, and the schema of its argument.
const STEPS: &[(&str, &str, Argument)] = &[
    ("apply", "Creates or updates objects.", |_| manifests()),
    ("patch", "Merges fields into the object that a manifest names, or into each of a choice.", patches),
    ("patchStatus", "Like patch, for the status.", patches),
    ("strategicPatch", "Like patch, but merges lists by their items' keys, as kubectl patch does.", patches),
    ("strategicPatchStatus", "Like patchStatus, but merges lists by their items' keys.", patches),
    ("delete", "Deletes objects.", |types| json!({"anyOf": [manifests(), of::<Choice>(types)]})),
    ("load", "Sets what a workload's pods use.", of::<UsageSetting>),
    ("metric", "Sets what a metric reads.", of::<MetricSetting>),
    ("queue", "Sets a message queue's length, rates or consumer.", of::<QueueSetting>),
    ("jobs", "Makes seeded Jobs arrive as time passes.", one_or_many::<StreamKeys>),
    ("trace", "Replays a file of Jobs.", |types| {
        alone_or_listed(&json!({"anyOf": [{"type": "string"}, of::<TraceKeys>(types)]}))
    }),
    ("wait", "Lets time pass.", of::<HumanDuration>),
    ("waitUntil", "Lets time pass until a claim holds.", of::<Claim>),
    ("expect", "Fails the run unless the claims hold now.", |types| {
        alone_or_listed(&json!({"anyOf": [of::<Claim>(types), of::<FigureKeys>(types)]}))
    }),
    ("get", "Puts kubectl's table in the timeline.", of::<Choice>),
    ("fault", "Makes the cloud fail.", one_or_many::<Fault>),
    ("apiFaults", "Makes the API server fail the controllers.", of::<ApiFaults>),
    ("crash", "Kills a controller, and starts it again.", of::<Crash>),
    ("podRuns", "Says how pods that start from now on run and end.", one_or_many::<PodRun>),
    ("bill", "Puts the cost so far in the timeline, under this title.", of::<String>),
    ("snapshot", "Adds the present states and counts to the outcome, under this name.", of::<String>),
];

pub(crate) fn of_cluster() -> Value {
    let mut schema = generator().into_root_schema_for::<ClusterFile>().to_value();
    schema["title"] = "towtank cluster file".into();
    schema
}

pub(crate) fn of_scenario() -> Value {
    let mut types = generator();
    let (cluster, step) = (of::<ClusterFile>(&mut types), step(&mut types));
    let mut schema = types.into_root_schema_for::<Keys>().to_value();
    schema["title"] = "towtank scenario".into();
    schema["description"] = "A cluster, and the steps to take on it.".into();
    schema["properties"]["cluster"] = json!({
        "description": "A cluster file, or its content in place.",
        "anyOf": [{"type": ["string", "null"]}, cluster],
    });
    schema["properties"]["steps"] = json!({"type": "array", "items": step});
    schema
}

/// Draft 7 is the latest that all editors know.
pub(crate) fn generator() -> SchemaGenerator {
    SchemaSettings::draft07().into_generator()
}

fn step(types: &mut SchemaGenerator) -> Value {
    let verb = |(name, description, argument): &(&str, &str, Argument)| {
        ((*name).to_owned(), json!({"description": description, "allOf": [argument(types)]}))
    };
    let mut properties: Map<String, Value> = STEPS.iter().map(verb).collect();
    let refused =
        json!({"description": "The step must be refused, with a message that holds this text.", "type": "string"});
    properties.insert("refused".to_owned(), refused);
    json!({
        "type": "object",
        "properties": properties,
        "additionalProperties": false,
        "if": {"required": ["refused"]},
        "then": {"minProperties": 2, "maxProperties": 2},
        "else": {"minProperties": 1, "maxProperties": 1},
    })
}

fn of<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    types.subschema_for::<T>().to_value()
}

fn one_or_many<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    alone_or_listed(&of::<T>(types))
}

fn alone_or_listed(one: &Value) -> Value {
    json!({"anyOf": [one, {"type": "array", "items": one}]})
}

fn patches(types: &mut SchemaGenerator) -> Value {
    let mut choice = Choice::json_schema(types).to_value();
    choice["description"] = "Some objects of one kind, and beside that the fields to merge into each.".into();
    choice["additionalProperties"] = true.into();
    alone_or_listed(&json!({"anyOf": [manifests(), choice]}))
}

fn manifests() -> Value {
    alone_or_listed(&json!({"anyOf": [
        {"description": "A file or a folder.", "type": "string"},
        {"description": "A Kubernetes object.", "type": "object", "required": ["apiVersion", "kind"]},
    ]}))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::input::scenario::step::VERBS;

    #[test]
    fn every_step_is_in_the_schema() {
        let schema = of_scenario();
        let described = schema["properties"]["steps"]["items"]["properties"].as_object().unwrap().keys();
        let verbs: BTreeSet<&str> = VERBS.iter().map(|(verb, _)| *verb).chain(["refused"]).collect();
        assert_eq!(described.map(String::as_str).collect::<BTreeSet<_>>(), verbs);
    }

    #[test]
    fn every_reference_leads_somewhere() {
        for schema in [of_scenario(), of_cluster()] {
            let text = schema.to_string();
            let references: Vec<&str> = text.split(r##""$ref":"#"##).skip(1).collect();
            assert!(references.len() > 10);
            for pointer in references.iter().filter_map(|rest| rest.split('"').next()) {
                assert!(schema.pointer(pointer).is_some(), "{pointer}");
            }
        }
    }
}
