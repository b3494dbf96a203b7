//! The labels and annotations of jobs that the harness knows even in a build without Kueue.

pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
pub const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
pub const JOB_UID_LABEL: &str = "kueue.x-k8s.io/job-uid";

pub const RUN_FOR_ANNOTATION: &str = "towtank/run-for";
/// A time to live for any kind, which goes before the kind's own.
pub const KEEP_FOR_ANNOTATION: &str = "towtank/keep-for";
/// What a trace calls a job.
pub const TRACE_NAME_ANNOTATION: &str = "towtank/trace-name";
