//! Validates a Job's status. As upstream, a rule applies only when the write touches what it is about.

use std::collections::BTreeSet;

use towtank_machinery::json::Value;

use super::job_spec::count_indexes;
use crate::kinds::check::At;
use crate::kinds::values::{holds, int_at, items};
use crate::strategy::Write;

pub fn validate(write: &Write<'_>, job: At<'_>) {
    let (status, old) = (job.at("status"), write.old.unwrap_or_default());
    status.all_non_negative(&["active", "succeeded", "failed", "ready", "terminating"]);
    let mut seen = BTreeSet::new();
    for list in ["uncountedTerminatedPods.succeeded", "uncountedTerminatedPods.failed"] {
        status.at(list).items().for_each(|uid| uid.unique(&mut seen));
    }
    conditions(job, old);
    times(job, old);
    counters(job, old);
    indexes(job, old);
}

fn is_finished(job: &Value) -> bool {
    holds(job, "Complete") || holds(job, "Failed")
}

fn changed(job: At<'_>, old: &Value, field: &str) -> bool {
    job.value["status"][field] != old["status"][field]
}

fn conditions(job: At<'_>, old: &Value) {
    if !changed(job, old, "conditions") {
        return;
    }
    let conditions = job.at("status.conditions");
    let [complete, failed, target, met] =
        ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"].map(|kind| holds(job.value, kind));
    let rules = [
        (complete && failed, "cannot set Complete=True and Failed=true conditions"),
        (complete && target, "cannot set Complete=True and FailureTarget=true conditions"),
        (failed && !target, "cannot set Failed=True condition without the FailureTarget=true condition"),
        (met && failed, "cannot set SuccessCriteriaMet=True and Failed=true conditions"),
        (met && target, "cannot set SuccessCriteriaMet=True and FailureTarget=true conditions"),
        (complete && !met, "cannot set Complete=True condition without the SuccessCriteriaMet=true condition"),
        (
            complete && !met && job.has("spec.successPolicy"),
            "cannot set Complete=True for Job with SuccessPolicy unless SuccessCriteriaMet=True",
        ),
    ];
    for (_, why) in rules.into_iter().filter(|(broken, _)| *broken) {
        conditions.refused(why);
    }
    for kind in
        ["Failed", "Complete", "FailureTarget"].into_iter().filter(|kind| holds(old, kind) && !holds(job.value, kind))
    {
        conditions.refused(format_args!("cannot disable the terminal {kind}=True condition"));
    }
    if holds(old, "SuccessCriteriaMet") && !met {
        conditions.refused("cannot disable the SuccessCriteriaMet=True condition");
    }
}

fn times(job: At<'_>, old: &Value) {
    let (start, end) = (job.at("status.startTime"), job.at("status.completionTime"));
    let (start_changed, end_changed) = (changed(job, old, "startTime"), changed(job, old, "completionTime"));
    if !(start_changed || end_changed || changed(job, old, "conditions")) {
        return;
    }
    let complete = holds(job.value, "Complete");
    if end_changed || complete != holds(old, "Complete") {
        if end.exists() && !complete {
            end.invalid("cannot set completionTime when there is no Complete=True condition");
        } else if complete && !end.exists() {
            end.required("completionTime is required for Complete jobs");
        }
    }
    if (start_changed || end_changed) && end.exists() && end.text() < start.text() {
        end.invalid("must be equal to or after `startTime`");
    }
    let spec = &job.value["spec"];
    let never_ran = spec["suspend"] == true && spec["completions"] == 0;
    if (start_changed || !is_finished(old)) && is_finished(job.value) && !start.exists() && !never_ran {
        start.required("startTime is required for finished job");
    }
    if end_changed && end.exists() && old["status"].get("completionTime").is_some() {
        end.invalid("field is immutable");
    }
    // Resuming a Job starts its clock again.
    let resumes = holds(old, "Suspended") && !holds(job.value, "Suspended");
    if start_changed && old["status"].get("startTime").is_some() && spec["suspend"] != true && !resumes {
        start.required("startTime cannot be removed for unsuspended job");
    }
}

fn counters(job: At<'_>, old: &Value) {
    let status = job.at("status");
    let count = |field| status.at(field).int();
    let touched = |field| changed(job, old, field) || !is_finished(old);
    if is_finished(job.value) {
        if touched("active") && count("active") > 0 {
            status.at("active").invalid("active>0 is invalid for finished job");
        }
        let uncounted = status.at("uncountedTerminatedPods");
        if touched("uncountedTerminatedPods")
            && ["succeeded", "failed"].iter().any(|list| !items(&uncounted.value[list]).is_empty())
        {
            uncounted.invalid("must be empty for finished job");
        }
        if touched("terminating") && count("terminating") > 0 {
            status.at("terminating").invalid("terminating>0 is invalid for finished job");
        }
    }
    if (changed(job, old, "ready") || changed(job, old, "active")) && count("ready") > count("active") {
        status.at("ready").invalid("cannot set more ready pods than active");
    }
    // Scaling an elastic Job down drops the successes of the indexes that go.
    let spec = &job.value["spec"];
    let elastic = spec["completionMode"] == "Indexed" && spec["completions"] == spec["parallelism"];
    for counter in ["failed", "succeeded"] {
        if count(counter) < int_at(&old["status"], counter) && !(elastic && counter == "succeeded") {
            status.at(counter).invalid_as(count(counter), format_args!("cannot decrease the {counter} counter"));
        }
    }
}

fn indexes(job: At<'_>, old: &Value) {
    let (spec, status) = (job.at("spec"), job.at("status"));
    for field in ["completedIndexes", "failedIndexes"].into_iter().filter(|field| changed(job, old, field)) {
        let Some(indexes) = status.present(field) else { continue };
        if field == "completedIndexes" && spec.text_at("completionMode") != "Indexed" {
            indexes.invalid("cannot set non-empty completedIndexes when non-indexed completion mode");
        } else if field == "failedIndexes" && !spec.has("backoffLimitPerIndex") {
            indexes.invalid("cannot set non-null failedIndexes when backoffLimitPerIndex is null");
        }
        if let Some(Err(why)) = spec.int_at("completions").map(|completions| count_indexes(indexes.text(), completions))
        {
            indexes.invalid(format_args!("error parsing {field}: {why}"));
        }
    }
}
