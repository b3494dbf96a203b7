//! Kueue's Workloads in what `kubectl get` prints, as v1beta1 or v1beta2.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use towtank_objects::PodSpec;
use towtank_runtime::{
    GPU, Resources,
    json::{self, Value, items, json, text},
};

use super::{Field, Format, PLAIN, Table};
use crate::{
    error::Result,
    input::{
        Manifest,
        job_load::trace::tally::{Altered, LeftOut},
    },
    text::Source,
};

const TITLES: &str = "name namespace queue priority clusterQueue created started finished pods totalGpus totalCpu_milli \
                      totalMemory_bytes resources placement";
/// What decides where a pod may run, and whom it may displace.
const PLACEMENT: [&str; 3] = ["nodeSelector", "tolerations", "priorityClassName"];

pub(in super::super) const FORMAT: Format = Format {
    columns: &[
        (Field::Start, "started"),
        (Field::End, "finished"),
        (Field::Pods, "pods"),
        (Field::Resources, "resources"),
        (Field::Placement, "placement"),
    ],
    passed_over: "clusterQueue",
    ..PLAIN
};

pub(in super::super) fn is_dump(text: &str) -> bool {
    let mut lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    match lines.next() {
        // A whole object on the first line is a row of JSON Lines, unless it is one of Kubernetes.
        Some(first) if first.trim_start().starts_with('{') => match json::parse(first.as_bytes()) {
            Ok(object) => {
                object["apiVersion"].is_string() && (object["items"].is_array() || object["spec"].is_object())
            }
            Err(_) => text.contains("\"apiVersion\""),
        },
        first => first.into_iter().chain(lines).any(|line| line.starts_with("apiVersion:")),
    }
}

pub(in super::super) fn read(source: &Arc<Source>) -> Result<Table> {
    let mut table = Table::new(source, 1, None);
    TITLES.split_whitespace().try_for_each(|title| table.add_column(title, 1).map(drop))?;
    for column in &mut table.columns {
        column.origins = match &*column.title {
            "created" => &[("metadata.creationTimestamp", "")],
            "started" | "finished" => &[("status.conditions", "")],
            "pods" | "totalGpus" | "totalCpu_milli" | "totalMemory_bytes" | "resources" => &[("spec.podSets", "")],
            _ => &[],
        };
    }
    for manifest in &Manifest::parse(source)? {
        let Manifest { object, document } = manifest;
        if (manifest.group(), manifest.kind()) != ("kueue.x-k8s.io", "Workload") {
            if manifest.group() == "kueue.x-k8s.io" && object["spec"]["podSets"].is_array() {
                let cause = format!("this has pod sets, so its kind must be Workload, not {:?}", manifest.kind());
                return Err(document.error("kind", cause));
            }
            let row = table.add_row(document.node.position.line, [])?;
            table.rows[row].left_out = Some(LeftOut::OtherKind);
            continue;
        }
        let owner = items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let names = [
            owner.map_or(manifest.name(), |owner| text(&owner["name"])),
            manifest.namespace(),
            text(&object["spec"]["queueName"]),
            priority_class(&object["spec"]),
            text(&object["status"]["admission"]["clusterQueue"]),
            text(&object["metadata"]["creationTimestamp"]),
        ];
        let run = run_of(&object["status"]).map_err(|cause| document.error("status.conditions", cause))?;
        let times = run.map(|times| times.map(|time| time.to_string())).unwrap_or_default();
        let (pods, are_alike) = pods_of(object).map_err(|cause| document.error("spec.podSets", cause))?;
        let cells = names.into_iter().chain(times.iter().chain(&pods).map(String::as_str));
        let row = table.add_row(document.node.position.line, cells)?;
        (table.rows[row].left_out, table.rows[row].altered) =
            (run.err(), (!are_alike).then_some(Altered::PodsMadeAlike));
    }
    if table.rows.iter().all(|row| row.left_out == Some(LeftOut::OtherKind)) {
        let error = table.error_at(1, "", "these objects hold no Workload");
        return Err(error.help("save what `kubectl get workloads --all-namespaces --output yaml` prints"));
    }
    Ok(table)
}

/// A pod's PriorityClass goes with its placement.
fn priority_class(spec: &Value) -> &str {
    if spec["priorityClassRef"]["kind"] == "WorkloadPriorityClass" {
        text(&spec["priorityClassRef"]["name"])
    } else if text(&spec["priorityClassSource"]).starts_with("kueue.x-k8s.io/") {
        text(&spec["priorityClassName"])
    } else {
        ""
    }
}

/// The start and end of its last run. What it ran before an eviction was the old set-up's loss, and no work.
fn run_of(status: &Value) -> Result<Result<[Timestamp; 2], LeftOut>, String> {
    let since = |kind: &str, holds: bool| -> Result<Option<(Timestamp, &str)>, String> {
        let is_meant = |it: &&Value| it["type"] == kind && (it["status"] == "True" || it["status"] == true) == holds;
        let Some(condition) = items(&status["conditions"]).iter().find(is_meant) else { return Ok(None) };
        let time = text(&condition["lastTransitionTime"]).parse();
        let time = time.map_err(|_| format!("the lastTransitionTime of the condition {kind} is not a time"))?;
        Ok(Some((time, text(&condition["reason"]))))
    };
    let Some((end, _)) = since("Finished", true)? else { return Ok(Err(LeftOut::NotEnded)) };
    let Some((admitted, _)) = since("Admitted", true)? else {
        // Its admission has been taken back, and the time until then added up. v1beta1 misspells the field.
        let mut spent = ["accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"].into_iter();
        let spent = spent.find_map(|field| status[field].as_i64()).filter(|seconds| *seconds > 0);
        let start = spent.and_then(|seconds| end.checked_sub(SignedDuration::from_secs(seconds)).ok());
        return Ok(start.map(|start| [start, end]).ok_or(LeftOut::NeverStarted));
    };
    // Until its pods were ready it waited for nodes, and the replay has a wait of its own.
    let ready =
        since("PodsReady", true)?.filter(|(time, reason)| (admitted..end).contains(time) && *reason != "Recovered");
    Ok(Ok([ready.map_or(admitted, |(time, _)| time), end]))
}

/// The cells from `pods` on, and whether all pods ask for the same.
fn pods_of(workload: &Value) -> Result<([String; 6], bool), String> {
    let mut sets: Vec<(i64, Resources, &Value)> = Vec::new();
    for set in items(&workload["spec"]["podSets"]) {
        let mut admitted = items(&workload["status"]["admission"]["podSetAssignments"]).iter();
        let admitted = admitted.find(|it| it["name"] == set["name"]).and_then(|it| it["count"].as_i64());
        let asked = if set["count"].is_null() { Some(1) } else { set["count"].as_i64() };
        let asked = asked.ok_or_else(|| format!("the count of a pod set is {}, and not a number", set["count"]))?;
        let count = admitted.filter(|count| *count > 0).unwrap_or(asked);
        let spec = &set["template"]["spec"];
        let requests = json::from_value::<PodSpec>(spec).map_err(|error| format!("a pod set: {error}"))?.requests();
        sets.extend((count > 0).then_some((count, requests, spec)));
    }
    let total = |amount: &dyn Fn(&Resources) -> i64| {
        sets.iter().map(|(count, each, _)| count.saturating_mul(amount(each))).fold(0, i64::saturating_add)
    };
    let is_extended = |name: &str| name.contains('/');
    let has_devices = |each: &Resources| each.other().any(|(name, _)| is_extended(name));
    let names =
        sets.iter().flat_map(|(_, each, _)| each.other()).map(|(name, _)| name).filter(|name| is_extended(name));
    let mut extended: BTreeMap<&str, i64> = names.map(|name| (name, total(&|each| each.get(name)))).collect();
    // A launcher takes no share of its workers' GPUs.
    let pods = total(&|each| i64::from(extended.is_empty() || has_devices(each)));
    let gpus = extended.remove(GPU).unwrap_or_default();

    let main = sets.iter().max_by_key(|(count, each, _)| (has_devices(each), count.saturating_mul(each.cpu)));
    let (_, alike, spec) = main.ok_or("this Workload has no pods")?;
    let mut placement = json!({});
    let nodes = spec.pointer("/affinity/nodeAffinity").map(|nodes| json!({"affinity": {"nodeAffinity": nodes}}));
    for fields in PLACEMENT.iter().map(|&key| json!({key: spec[key]})).chain(nodes) {
        json::merge(&mut placement, fields);
    }
    let amount = |amount: i64| if amount > 0 { amount.to_string() } else { String::new() };
    let object = |object: Value| Some(object.to_string()).filter(|text| text != "{}").unwrap_or_default();
    let [cpu, memory] = [total(&|each| each.cpu), total(&|each| each.memory)].map(amount);
    let cells = [pods.to_string(), gpus.to_string(), cpu, memory, object(json!(extended)), object(placement)];
    Ok((cells, sets.iter().all(|(_, each, _)| each == alike)))
}
