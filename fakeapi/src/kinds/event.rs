//! Events, stored in their core form and also served as `events.k8s.io`.

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::cells::{row, since};
use super::check::At;
use super::rules::{PLAIN, Rules, View, field_or};
use super::values::{int_at, name, put, take, text, text_at, time_at};
use crate::names;
use crate::resource::NameRule;
use crate::schema::{self, Schema};
use crate::strategy::Write;

/// Each field's name in the core group, and in `events.k8s.io`.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("count", "deprecatedCount"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
];

pub const CORE: Rules = Rules {
    name_rule: NameRule::PathSegment,
    create_on_update: true,
    fields: &[
        "involvedObject.kind",
        "involvedObject.namespace",
        "involvedObject.name",
        "involvedObject.uid",
        "involvedObject.apiVersion",
        "involvedObject.resourceVersion",
        "involvedObject.fieldPath",
        "reason",
        "reportingComponent",
        "source",
        "type",
    ],
    field: |event, name| if name == "source" { component(event).to_owned() } else { field_or(event, name, "") },
    validate,
    cells: Some(cells),
    ..PLAIN
};

pub const VIEW: Rules = Rules {
    view: Some(View {
        storage: "events",
        to_stored: |event| convert(event, "v1", RENAMED.map(|(core, new)| (new, core))),
        to_served: |event| convert(event, "events.k8s.io/v1", RENAMED),
    }),
    fields: &["reason", "type"],
    field_aliases: &[
        ("regarding.kind", "involvedObject.kind"),
        ("regarding.namespace", "involvedObject.namespace"),
        ("regarding.name", "involvedObject.name"),
        ("regarding.uid", "involvedObject.uid"),
        ("regarding.apiVersion", "involvedObject.apiVersion"),
        ("regarding.resourceVersion", "involvedObject.resourceVersion"),
        ("regarding.fieldPath", "involvedObject.fieldPath"),
        ("reportingController", "reportingComponent"),
    ],
    ..CORE
};

fn convert(mut event: Value, api_version: &str, renames: [(&str, &str); 7]) -> Value {
    for (from, to) in renames {
        let value = take(&mut event, from);
        put(&mut event, to, value);
    }
    event["apiVersion"] = api_version.into();
    // The two forms leave out different empty fields. The values have been decoded before, so this cannot fail.
    if let Some(schema) = Schema::builtin(api_version, "Event") {
        let _ = schema::decode(schema, &mut event);
    }
    event
}

fn component(event: &Value) -> &str {
    event["source"]["component"].as_str().unwrap_or(text(&event["reportingComponent"]))
}

fn validate(write: &Write<'_>, event: At<'_>) {
    let about = event.at("involvedObject.namespace");
    let has_time = event.has("eventTime");
    let misplaced = match about.text() {
        "" => write.namespace != "default" && !(has_time && write.namespace == "kube-system"),
        namespace => !has_time && namespace != write.namespace,
    };
    if misplaced {
        about.invalid("does not match event.namespace");
    }
    if has_time {
        let reporter = reporter(write, &event);
        reporter.require();
        reporter.check(names::qualified_name);
        for (field, limit) in [("reportingInstance", 128), ("action", 128), ("reason", 128), ("message", 1024)] {
            if (field == "message" || event.at(field).require()) && event.text_at(field).len() > limit {
                event.at(field).invalid_as("", format_args!("can have at most {limit} characters"));
            }
        }
    }
    if write.requested.view {
        validate_strictly(write, event);
    }
}

/// The one field that errors call by the name that the request used.
fn reporter<'a>(write: &Write<'_>, event: &'a At<'_>) -> At<'a> {
    let name = if write.requested.view { "reportingController" } else { "reportingComponent" };
    event.shown_as(name, &event.value["reportingComponent"])
}

/// What only `events.k8s.io` asks.
fn validate_strictly(write: &Write<'_>, event: At<'_>) {
    if let Some(series) = event.present("series") {
        if series.at("count").int() < 2 {
            series.at("count").invalid_as("", "should be at least 2");
        }
        series.at("lastObservedTime").require();
    }
    if let Some(old) = write.old {
        let fixed = "involvedObject reason message source firstTimestamp lastTimestamp count type eventTime \
                     action related reportingInstance";
        if event.value["reportingComponent"] != old["reportingComponent"] {
            reporter(write, &event).invalid("field is immutable");
        }
        return fixed.split_whitespace().for_each(|field| event.immutable(field, old));
    }
    event.at("metadata.name").check(names::subdomain);
    event.at("eventTime").require();
    if !matches!(event.text_at("type"), "Normal" | "Warning") {
        event.at("type").invalid_as("", format_args!("has invalid value: {}", event.text_at("type")));
    }
    for field in ["firstTimestamp", "lastTimestamp", "count", "source"].map(|field| event.at(field)) {
        if field.exists() && (field.count() > 0 || !field.value.is_object()) {
            field.invalid_as("", "needs to be unset");
        }
    }
}

fn cells(event: &Value, now: Timestamp) -> Vec<Value> {
    let first = time_at(event, "firstTimestamp").or(time_at(event, "eventTime"));
    let last = time_at(event, "series.lastObservedTime").or(time_at(event, "lastTimestamp")).or(first);
    let count = event["series"]["count"].as_i64().unwrap_or(int_at(event, "count").max(1));
    let kind = text_at(event, "involvedObject.kind").to_lowercase();
    let object = match text_at(event, "involvedObject.name") {
        "" => kind,
        name => format!("{kind}/{name}"),
    };
    let source = match event["source"]["host"].as_str().unwrap_or(text(&event["reportingInstance"])) {
        "" => component(event).to_owned(),
        instance => format!("{}, {instance}", component(event)),
    };
    row![
        since(last, now),
        text(&event["type"]),
        text(&event["reason"]),
        object,
        text_at(event, "involvedObject.fieldPath"),
        source,
        text(&event["message"]).trim(),
        since(first, now),
        count,
        name(event),
    ]
}
