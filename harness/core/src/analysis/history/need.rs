//! How many pods a job needs at once, and for how long.

use towtank_jobs::RUN_FOR_ANNOTATION;
use towtank_kueue::api::Workload;
use towtank_objects::{Conditions, Job};
use towtank_runtime::{Labels, duration};

/// Its parallelism, which a partial admission lowers, or the completions that are left.
pub(super) fn of_job(job: &Job) -> usize {
    let status = &job.status;
    let uncounted = status.uncounted_terminated_pods.as_ref().map_or(0, |pods| pods.succeeded.len());
    let succeeded = count(status.succeeded) + uncounted;
    let is_ending = ["SuccessCriteriaMet", "FailureTarget"].into_iter().any(|kind| status.conditions.is_true(kind));
    let left = match job.spec.completions {
        _ if is_ending || job.ending().is_some() => 0,
        Some(all) => count(all).saturating_sub(succeeded + status.failed_indexes.as_deref().map_or(0, indexes_in)),
        // A work queue gets no more pods once one has succeeded.
        None if succeeded > 0 => count(status.active),
        None => usize::MAX,
    };
    count(job.spec.parallelism.unwrap_or(1)).min(left)
}

/// Whether its controller has not made the pods that it needs, as in a back-off or under a ResourceQuota.
pub(super) fn is_short(job: &Job, needed: usize) -> bool {
    !job.spec.suspend && count(job.status.active) < needed
}

/// The pods that it is admitted with, or fewer if it has shrunk since.
pub(super) fn of_workload(workload: &Workload) -> usize {
    let admitted = |name: &str| workload.assignments().iter().find(|it| it.name == name)?.count;
    workload.spec.pod_sets.iter().map(|set| count(set.count.min(admitted(&set.name).unwrap_or(set.count)))).sum()
}

/// How long a Job says that it runs, or 0.
pub(super) fn seconds_of_job(job: &Job) -> f64 {
    let rounds = count(job.spec.completions.unwrap_or(1)).div_ceil(count(job.spec.parallelism.unwrap_or(1)).max(1));
    seconds_in(job.spec.template.annotations()) * rounds as f64
}

pub(super) fn seconds_in(annotations: &Labels) -> f64 {
    annotations.get(RUN_FOR_ANNOTATION).and_then(|text| duration::parse_human(text).ok()).map_or(0.0, duration::seconds)
}

fn count(pods: i32) -> usize {
    pods.try_into().unwrap_or(0)
}

/// `1,3-5` has four.
fn indexes_in(list: &str) -> usize {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(1 + last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? as usize)
    };
    list.split(',').filter_map(length).sum()
}
