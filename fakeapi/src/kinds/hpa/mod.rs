//! HorizontalPodAutoscalers, stored as `autoscaling/v2`.

mod v1;
mod validation;

use jiff::Timestamp;
use towtank_machinery::json::{Value, json};

use super::cells::{age, or, or_none, plain, row};
use super::rules::{PLAIN, Rules, View};
use super::values::{fill, int_at, items_at, name, take, text, text_at};

/// Each type of metric, and the field that describes it.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

pub const V2: Rules = Rules {
    defaults,
    defaults_besides_spec: Some(|_| {}),
    validate: validation::validate,
    validate_status: |_, hpa| hpa.at("status").all_non_negative(&["currentReplicas", "desiredReplicas"]),
    cells: Some(cells),
    ..PLAIN
};

pub const V1: Rules = Rules {
    view: Some(View { storage: "horizontalpodautoscalers.autoscaling", to_stored: v1::to_v2, to_served: v1::from_v2 }),
    defaults: |hpa| fill(&mut hpa["spec"], "minReplicas", 1),
    ..V2
};

fn cpu_metric(utilization: &Value) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": utilization});
    json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

fn source_field(metric: &Value) -> &'static str {
    SOURCES.iter().find(|(kind, _)| metric["type"] == *kind).map_or("", |(_, field)| field)
}

fn defaults(hpa: &mut Value) {
    let spec = &mut hpa["spec"];
    fill(spec, "minReplicas", 1);
    fill(spec, "metrics", [cpu_metric(&80.into())]);
    let Some(behavior) = spec.get_mut("behavior") else { return };
    let policy = |kind: &str, value: i32| json!({"type": kind, "value": value, "periodSeconds": 15});
    fill(&mut behavior["scaleUp"], "stabilizationWindowSeconds", 0);
    fill(&mut behavior["scaleUp"], "policies", [policy("Pods", 4), policy("Percent", 100)]);
    fill(&mut behavior["scaleDown"], "policies", [policy("Percent", 100)]);
    for direction in ["scaleUp", "scaleDown"] {
        fill(&mut behavior[direction], "selectPolicy", "Max");
        // Behind a feature gate that is off.
        take(&mut behavior[direction], "tolerance");
    }
}

fn cells(hpa: &Value, now: Timestamp) -> Vec<Value> {
    let metrics = items_at(hpa, "spec.metrics");
    let shown = metrics
        .iter()
        .take(2)
        .enumerate()
        .map(|(index, metric)| progress(metric, &hpa["status"]["currentMetrics"][index]));
    let mut targets = or_none(shown.collect::<Vec<_>>().join(", "));
    if metrics.len() > 2 {
        targets += &format!(" + {} more...", metrics.len() - 2);
    }
    row![
        name(hpa),
        format!("{}/{}", text_at(hpa, "spec.scaleTargetRef.kind"), text_at(hpa, "spec.scaleTargetRef.name")),
        targets,
        or(plain(&hpa["spec"]["minReplicas"]), "<unset>"),
        int_at(hpa, "spec.maxReplicas"),
        int_at(hpa, "status.currentReplicas"),
        age(hpa, now),
    ]
}

/// `cpu: 40%/80%`.
fn progress(metric: &Value, status: &Value) -> String {
    let field = source_field(metric);
    let (source, current) = (&metric[field], &status[field]["current"]);
    let is_resource = source.get("name").is_some();
    let (measure, unit) = match source["target"].get("averageValue") {
        Some(_) => ("averageValue", ""),
        None if is_resource => ("averageUtilization", "%"),
        None => ("value", ""),
    };
    let amount =
        |of: &Value, absent: &str| of.get(measure).map_or_else(|| absent.to_owned(), |amount| plain(amount) + unit);
    let pair = format!("{}/{}", amount(current, "<unknown>"), amount(&source["target"], "<auto>"));
    match field {
        _ if is_resource => format!("{}: {pair}", text(&source["name"])),
        "external" | "object" if measure == "averageValue" => format!("{pair} (avg)"),
        _ => pair,
    }
}
