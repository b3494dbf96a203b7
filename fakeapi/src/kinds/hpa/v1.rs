//! The `autoscaling/v1` view, which has a field for CPU utilisation and carries all the rest in annotations.

use towtank_machinery::json::{Value, json};

use super::{cpu_metric, source_field};
use crate::kinds::values::{entries, fill, items, lookup, put, take, text};
use crate::schema::{self, Schema};

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

pub fn from_v2(mut hpa: Value) -> Value {
    hpa["apiVersion"] = "autoscaling/v1".into();
    let cpu = |metric: &Value, side: &str| {
        (metric["resource"]["name"] == "cpu")
            .then(|| metric["resource"][side].get("averageUtilization").cloned())
            .flatten()
    };
    let (metrics, current) = (take(&mut hpa["spec"], "metrics"), take(&mut hpa["status"], "currentMetrics"));
    let target = items(&metrics).iter().find_map(|metric| cpu(metric, "target"));
    put(&mut hpa["spec"], "targetCPUUtilizationPercentage", target.unwrap_or_default());
    let utilization = items(&current).iter().find_map(|metric| cpu(metric, "current"));
    put(&mut hpa["status"], "currentCPUUtilizationPercentage", utilization.unwrap_or_default());
    fill(&mut hpa["status"], "currentReplicas", 0);

    let others = items(&metrics).iter().filter(|metric| cpu(metric, "target").is_none());
    let carried = [
        (METRICS, others.map(|metric| metric_to_v1(metric, "target")).collect()),
        (CURRENT_METRICS, items(&current).iter().map(|metric| metric_to_v1(metric, "current")).collect()),
        (CONDITIONS, take(&mut hpa["status"], "conditions")),
        (BEHAVIOR, with_initials(&take(&mut hpa["spec"], "behavior"), char::to_ascii_uppercase)),
    ];
    for (key, value) in carried.into_iter().filter(|(_, value)| value.is_object() || !items(value).is_empty()) {
        hpa["metadata"]["annotations"][key] = value.to_string().into();
    }
    hpa
}

pub fn to_v2(mut hpa: Value) -> Value {
    hpa["apiVersion"] = "autoscaling/v2".into();
    let mut annotations = take(&mut hpa["metadata"], "annotations");
    let mut carried = |key| serde_json::from_str::<Value>(text(&take(&mut annotations, key))).unwrap_or_default();
    let (metrics, current, conditions, behavior) =
        (carried(METRICS), carried(CURRENT_METRICS), carried(CONDITIONS), carried(BEHAVIOR));
    if entries(&annotations).next().is_some() {
        hpa["metadata"]["annotations"] = annotations;
    }
    let mut metrics: Vec<Value> = items(&metrics).iter().map(|metric| metric_to_v2(metric, "target")).collect();
    metrics.extend(
        Some(take(&mut hpa["spec"], "targetCPUUtilizationPercentage"))
            .filter(Value::is_number)
            .as_ref()
            .map(cpu_metric),
    );
    let mut current: Vec<Value> = items(&current).iter().map(|metric| metric_to_v2(metric, "current")).collect();
    let utilization = take(&mut hpa["status"], "currentCPUUtilizationPercentage");
    if current.is_empty() && utilization.is_number() {
        current.push(
            json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": utilization}}}),
        );
    }

    let restored = [
        ("spec", "metrics", metrics.into()),
        ("spec", "behavior", with_initials(&behavior, char::to_ascii_lowercase)),
        ("status", "currentMetrics", current.into()),
        ("status", "conditions", conditions),
    ];
    let schema = Schema::builtin("autoscaling/v2", "HorizontalPodAutoscaler").unwrap_or(Schema::any());
    for (part, field, mut value) in restored {
        // As upstream, an annotation that does not decode is dropped.
        if !value.is_null() && schema::decode(schema.child(part).child(field), &mut value).is_ok() {
            hpa[part][field] = value;
        }
    }
    let _ = schema::decode(schema, &mut hpa);
    super::defaults(&mut hpa);
    hpa
}

/// The fields of a metric's source: the name in v1, and the path in v2. `side` is `target` or `current`.
fn renames(source: &str, side: &str) -> Vec<(String, String)> {
    let same =
        |pairs: &[(&str, &str)]| pairs.iter().map(|(v1, v2)| ((*v1).to_owned(), (*v2).to_owned())).collect::<Vec<_>>();
    let mut pairs = same(match source {
        "object" => &[("target", "describedObject"), ("metricName", "metric.name"), ("selector", "metric.selector")],
        "pods" => &[("metricName", "metric.name"), ("selector", "metric.selector")],
        "external" => &[("metricName", "metric.name"), ("metricSelector", "metric.selector")],
        _ => &[("name", "name"), ("container", "container")],
    });
    let average = if source == "object" { "averageValue".to_owned() } else { format!("{side}AverageValue") };
    pairs.push((format!("{side}Value"), format!("{side}.value")));
    pairs.push((average, format!("{side}.averageValue")));
    pairs.push((format!("{side}AverageUtilization"), format!("{side}.averageUtilization")));
    pairs
}

fn metric_to_v1(metric: &Value, side: &str) -> Value {
    let field = source_field(metric);
    let mut source = json!({});
    for (v1, v2) in renames(field, side) {
        put(&mut source, &v1, lookup(&metric[field], &v2).clone());
    }
    if side == "current" && matches!(field, "resource" | "containerResource") {
        fill(&mut source, "currentAverageValue", "0");
    }
    json!({"type": metric["type"], field: source})
}

fn metric_to_v2(metric: &Value, side: &str) -> Value {
    let field = source_field(metric);
    let mut source = json!({});
    for (v1, v2) in renames(field, side) {
        if let Some(value) = metric[field].get(&v1) {
            *v2.split('.').fold(&mut source, |parent, key| &mut parent[key]) = value.clone();
        }
    }
    if side == "target" {
        let kinds = [("averageUtilization", "Utilization"), ("averageValue", "AverageValue")];
        let kind =
            kinds.iter().find(|(amount, _)| source["target"].get(amount).is_some()).map_or("Value", |(_, kind)| kind);
        source["target"]["type"] = kind.into();
    }
    json!({"type": metric["type"], field: source})
}

/// The behaviour's annotation holds Go's field names, which begin with capitals.
fn with_initials(value: &Value, change: fn(&char) -> char) -> Value {
    let renamed = |key: &str| {
        key.chars()
            .enumerate()
            .map(|(index, letter)| if index == 0 { change(&letter) } else { letter })
            .collect::<String>()
    };
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (renamed(key), with_initials(value, change))).collect()
        }
        Value::Array(items) => items.iter().map(|item| with_initials(item, change)).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_v1_has_no_field_for_survives_a_round_trip() {
        let queue = json!({"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "5"}});
        let mut hpa = json!({
            "apiVersion": "autoscaling/v2",
            "metadata": {"name": "a"},
            "spec": {
                "maxReplicas": 3,
                "metrics": [{"type": "External", "external": queue}, cpu_metric(&60.into())],
                "behavior": {},
            },
        });
        schema::decode(Schema::builtin("autoscaling/v2", "HorizontalPodAutoscaler").unwrap(), &mut hpa).unwrap();
        super::super::defaults(&mut hpa);

        let view = from_v2(hpa.clone());
        assert_eq!(view["spec"]["targetCPUUtilizationPercentage"], 60);
        assert!(text(&view["metadata"]["annotations"][METRICS]).contains(r#""targetAverageValue":"5""#));
        assert_eq!(to_v2(view), hpa);
    }
}
