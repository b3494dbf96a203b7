//! A Job's defaults, generated selector, permitted changes and row.

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::{job_spec, job_status};
use crate::error::ApiResult;
use crate::kinds::cells::{age, row, since, with_template};
use crate::kinds::check::At;
use crate::kinds::pod::default_template;
use crate::kinds::rules::{PLAIN, Rules};
use crate::kinds::values::{
    equal_except, fill, fill_text, holds, int_at, items_mut, lookup, lookup_mut, name, selects, take, time_at,
};
use crate::names;
use crate::strategy::Write;

const NAME_LABELS: [&str; 2] = ["job-name", "batch.kubernetes.io/job-name"];
const UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

pub const JOB: Rules = Rules {
    has_generation: true,
    orphans_by_default: true,
    fields: &["status.successful"],
    field: |job, _| int_at(job, "status.succeeded").to_string(),
    defaults,
    defaults_besides_spec: Some(|_| {}),
    prepare,
    validate,
    validate_status: job_status::validate,
    cells: Some(cells),
    ..PLAIN
};

fn defaults(job: &mut Value) {
    let spec = &mut job["spec"];
    if spec.get("parallelism").is_none() {
        fill(spec, "completions", 1);
        fill(spec, "parallelism", 1);
    }
    fill(spec, "backoffLimit", if spec.get("backoffLimitPerIndex").is_some() { i32::MAX } else { 6 });
    fill(spec, "completionMode", "NonIndexed");
    fill(spec, "suspend", false);
    fill(spec, "manualSelector", false);
    fill(
        spec,
        "podReplacementPolicy",
        if spec.get("podFailurePolicy").is_some() { "Failed" } else { "TerminatingOrFailed" },
    );
    default_nested(spec);
}

/// The default for a Job's labels. It is apart from the rest, since `prepare` must know whether it applied.
pub fn inherit_labels(job: &mut Value) -> bool {
    let labels = job["spec"]["template"]["metadata"].get("labels").filter(|_| job["metadata"].get("labels").is_none());
    labels.cloned().map(|labels| job["metadata"]["labels"] = labels).is_some()
}

/// The defaults that a CronJob's template gets too.
pub fn default_nested(spec: &mut Value) {
    default_template(&mut spec["template"]);
    for rule in lookup_mut(spec, "podFailurePolicy").map(|policy| items_mut(policy, "rules")).unwrap_or_default() {
        items_mut(rule, "onPodConditions").iter_mut().for_each(|pattern| fill_text(pattern, "status", "True"));
    }
}

fn prepare(write: &Write<'_>, job: &mut Value) -> ApiResult<()> {
    if write.old.is_none() && job["spec"]["manualSelector"] != true {
        let (name, uid) = (job["metadata"]["name"].clone(), job["metadata"]["uid"].clone());
        let labels = &mut job["spec"]["template"]["metadata"]["labels"];
        NAME_LABELS.iter().for_each(|key| fill(labels, key, name.clone()));
        UID_LABELS.iter().for_each(|key| fill(labels, key, uid.clone()));
        fill(&mut job["spec"]["selector"]["matchLabels"], UID_LABELS[1], uid);
        // Upstream's default gives the Job the very map of its template, so it gains the generated labels too.
        if write.inherits_labels.get() {
            take(&mut job["metadata"], "labels");
        }
    }
    inherit_labels(job);
    Ok(())
}

fn validate(write: &Write<'_>, job: At<'_>) {
    let spec = job.at("spec");
    if write.old.is_some_and(|old| old["spec"] == *spec.value) {
        return;
    }
    if spec.value["manualSelector"] != true && spec.has("selector") {
        generated_selector(job);
    }
    job_spec::validate(spec);
    let selector = spec.at("selector");
    selector.require();
    let before = selector.error_count();
    selector.label_selector();
    let labels = spec.at("template.metadata.labels");
    if selector.error_count() == before && !selects(selector.value, labels.value) {
        labels.invalid_as(labels.value, "`selector` does not match template `labels`");
    }
    if let (Some(completions @ 1..), "Indexed") = (spec.int_at("completions"), spec.text_at("completionMode")) {
        let hostname = format!("{}-{}", name(job.value), completions - 1);
        if !names::dns_label(&hostname).is_empty() {
            job.at("metadata.name")
                .invalid(format_args!("will not able to create pod with invalid DNS label: {hostname}"));
        }
    }
    if let Some(old) = write.old {
        changes(spec, old);
    }
}

fn generated_selector(job: At<'_>) {
    let (name, uid) = (job.text_at("metadata.name"), job.text_at("metadata.uid"));
    let mut generated = Value::Null;
    let labels = job.at("spec.template.metadata.labels");
    for (key, wanted) in UID_LABELS.map(|key| (key, uid)).into_iter().chain(NAME_LABELS.map(|key| (key, name))) {
        generated[key] = wanted.into();
        if labels.value.get(key).is_none() {
            labels.key(key).required(format_args!("must be '{wanted}'"));
        } else if labels.value[key] != wanted {
            labels.key(key).invalid_as(labels.value, format_args!("must be '{wanted}'"));
        }
    }
    if !selects(lookup(job.value, "spec.selector"), &generated) {
        job.at("spec.selector").invalid("`selector` not auto-generated");
    }
}

fn changes(spec: At<'_>, old_job: &Value) {
    let old = &old_job["spec"];
    if spec.text_at("completionMode") != "Indexed" {
        spec.immutable("completions", old);
    } else if spec.has("completions")
        && ![&old["completions"], &spec.value["parallelism"]].contains(&&spec.value["completions"])
    {
        spec.at("completions").invalid("can only be modified in tandem with spec.parallelism");
    }
    spec.immutable("selector", old);
    let never_started = old["suspend"] == true && old_job["status"].get("startTime").is_none();
    if !never_started || !only_placement_differs(&spec.value["template"], &old["template"]) {
        spec.immutable("template", old);
    }
    for field in ["completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"] {
        spec.immutable(field, old);
    }
}

fn only_placement_differs(new: &Value, old: &Value) -> bool {
    equal_except(&new["metadata"], &old["metadata"], &["labels", "annotations"])
        && equal_except(&new["spec"], &old["spec"], &["nodeSelector", "tolerations", "schedulingGates", "affinity"])
        && equal_except(&new["spec"]["affinity"], &old["spec"]["affinity"], &["nodeAffinity"])
}

fn cells(job: &Value, now: Timestamp) -> Vec<Value> {
    let first_held = |kinds: &[&'static str]| kinds.iter().copied().find(|kind| holds(job, kind));
    let status = first_held(&["Complete", "Failed"])
        .or(job["metadata"].get("deletionTimestamp").map(|_| "Terminating"))
        .or(first_held(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running");
    let succeeded = int_at(job, "status.succeeded");
    let completions = match (job["spec"].get("completions"), int_at(job, "spec.parallelism")) {
        (Some(completions), _) => format!("{succeeded}/{completions}"),
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (None, _) => format!("{succeeded}/1"),
    };
    let end = time_at(job, "status.completionTime").unwrap_or(now);
    let duration = time_at(job, "status.startTime").map(|start| since(Some(start), end)).unwrap_or_default();
    with_template(row![name(job), status, completions, duration, age(job, now)], &job["spec"])
}
