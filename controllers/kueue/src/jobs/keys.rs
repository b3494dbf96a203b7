//! The labels and annotations by which users and Kueue speak of jobs.

use towtank_objects::Pod;
pub use towtank_objects::keys::{PRIORITY_LABEL, QUEUE_LABEL};
use towtank_runtime::{Meta, View};

use crate::api::WORKLOAD_ANNOTATION;

pub const PREFIX: &str = "kueue.x-k8s.io/";
pub const PROVISIONING_PREFIX: &str = "provreq.kueue.x-k8s.io/";

/// This and [`GROUP_LABEL`] may be annotations too, so read them through the `Config`.
pub const PREBUILT_LABEL: &str = "kueue.x-k8s.io/prebuilt-workload-name";
pub const GROUP_LABEL: &str = "kueue.x-k8s.io/pod-group-name";
pub const MAX_TIME_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";
pub const MANAGED_LABEL: &str = "kueue.x-k8s.io/managed";
pub const POD_SET_LABEL: &str = "kueue.x-k8s.io/podset";
pub const CLUSTER_QUEUE_LABEL: &str = "kueue.x-k8s.io/cluster-queue-name";
pub const LOCAL_QUEUE_LABEL: &str = "kueue.x-k8s.io/local-queue-name";

/// The controllers, with commas between, that must each take their name away before the job may queue.
pub const GATED_BY_ANNOTATION: &str = "kueue.x-k8s.io/admission-gated-by";
/// On a Workload.
pub const IS_GROUP_ANNOTATION: &str = "kueue.x-k8s.io/is-group-workload";

pub const ELASTIC_ANNOTATION: &str = "kueue.x-k8s.io/elastic-job";
/// Holds an elastic job's pod until a slice has quota for it.
pub const ELASTIC_GATE: &str = "kueue.x-k8s.io/elastic-job";
/// On slices and their pods: the name of the first slice of the chain.
pub const SLICE_NAME_ANNOTATION: &str = "kueue.x-k8s.io/workload-slice-name";
/// On a slice: the namespace and name of the one whose place it takes.
pub const REPLACES_ANNOTATION: &str = "kueue.x-k8s.io/workload-slice-replacement-for";

pub const DEFAULT_QUEUE: &str = "default";
pub const MAIN_POD_SET: &str = "main";

/// Empty if there is none, which Kueue treats alike.
pub fn label<'a>(meta: &'a Meta, key: &str) -> &'a str {
    meta.labels.get(key).unwrap_or_default()
}

/// The slice name of the pod's Workload, which the slices of an elastic job share.
pub fn chain_of(pod: &Pod) -> Option<&str> {
    pod.annotation(SLICE_NAME_ANNOTATION).or_else(|| pod.annotation(WORKLOAD_ANNOTATION))
}

pub fn maximum_execution_time(meta: &Meta) -> Option<i32> {
    label(meta, MAX_TIME_LABEL).parse().ok().filter(|seconds| *seconds > 0)
}

/// The spellings that Go accepts.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// The error is Go's, as `function` of `strconv` words it.
pub fn parse_int(function: &str, text: &str) -> Result<i32, String> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    text.parse().map_err(|error: std::num::ParseIntError| {
        let cause =
            if matches!(error.kind(), PosOverflow | NegOverflow) { "value out of range" } else { "invalid syntax" };
        format!("strconv.{function}: parsing {text:?}: {cause}")
    })
}
