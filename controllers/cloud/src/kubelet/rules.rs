//! What a scenario says about how pods run, by selector or by annotation.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_objects::Pod;
use towtank_runtime::{Labels, View, duration, labels};

use crate::Span;

const PREFIX: &str = "towtank/";
/// On a pod that serves the others of its job until it is stopped, and so needs no run time.
pub(super) const ENDS_WITH_JOB: &str = "towtank/ends-with-job";
/// On a pod that a deployment tool waits for. If nothing says how long it works, that takes no time.
pub const HOOK_ANNOTATION: &str = "towtank/hook";
/// On a pod whose work up to its last checkpoint outlives it. With `0s`, all of it does.
pub const CHECKPOINT_ANNOTATION: &str = "towtank/checkpoint-every";
/// On a pod that works only while all pods of its job run, if it is `true`.
pub const GANG_ANNOTATION: &str = "towtank/gang";
/// What the pods of one job have in common, where they have no one controller for all of its life.
pub(super) const JOB_ANNOTATION: &str = "towtank/job";

/// How the pods that match run. Where several rules set a value, the last one decides.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PodRun {
    /// Only pods of this namespace.
    pub namespace: Option<String>,
    /// Only pods with all of these labels.
    pub selector: Labels,
    /// Only the first so many pods that match.
    pub count: Option<u32>,
    /// From binding until the containers start, as for pulling an image.
    pub start_delay: Option<Span>,
    /// How long the containers run.
    pub run_for: Option<Span>,
    /// What they then exit with.
    pub exit_code: Option<u8>,
    /// How long a deleted pod takes to stop, within its grace period.
    pub stop_delay: Option<Span>,
}

/// The rules in force. Clones share them.
#[derive(Clone, Default)]
pub struct PodRuns(Arc<Mutex<Vec<InForce>>>);

struct InForce {
    rule: PodRun,
    has_applied: bool,
}

impl PodRuns {
    pub fn new(rules: Vec<PodRun>) -> Self {
        let runs = Self::default();
        rules.into_iter().for_each(|rule| runs.add(rule));
        runs
    }

    /// It holds for pods that start from now on.
    pub fn add(&self, rule: PodRun) {
        self.0.lock().push(InForce { rule, has_applied: false });
    }

    /// The rules that no pod has started under.
    pub fn unapplied(&self) -> Vec<PodRun> {
        self.0.lock().iter().filter(|held| !held.has_applied).map(|held| held.rule.clone()).collect()
    }

    /// All that is said of a pod that starts now, and what is wrong with its annotations, which outrank the rules.
    pub(crate) fn claim(&self, pod: &Pod) -> (PodRun, Vec<String>) {
        let mut run = PodRun::default();
        for InForce { rule, has_applied } in self.0.lock().iter_mut().filter(|held| held.rule.matches(pod)) {
            *has_applied = true;
            rule.count = rule.count.map(|count| count - 1);
            run.start_delay = rule.start_delay.or(run.start_delay);
            run.run_for = rule.run_for.or(run.run_for);
            run.exit_code = rule.exit_code.or(run.exit_code);
            run.stop_delay = rule.stop_delay.or(run.stop_delay);
        }
        let annotations = pod.metadata.annotations.iter().filter(|(key, _)| key.starts_with(PREFIX));
        let defects = annotations.filter_map(|(key, value)| {
            let cause = run.annotate(&key[PREFIX.len()..], value).err()?;
            Some(format!("the annotation {key} is ignored: {cause}"))
        });
        let defects = defects.collect();
        (run, defects)
    }
}

impl PodRun {
    fn matches(&self, pod: &Pod) -> bool {
        self.count != Some(0)
            && self.namespace.as_ref().is_none_or(|namespace| namespace == pod.namespace())
            && labels::contains_all(&pod.metadata.labels, &self.selector)
    }

    fn annotate(&mut self, key: &str, value: &str) -> Result<(), String> {
        let span = || duration::parse_human(value).map(|time| Some(Span::of(time))).map_err(|error| error.to_string());
        match key {
            "start-delay" => self.start_delay = span()?,
            "run-for" => self.run_for = span()?,
            "stop-delay" => self.stop_delay = span()?,
            "exit-code" => self.exit_code = Some(value.parse().map_err(|_| "write a number from 0 to 255")?),
            "checkpoint-every" => _ = span()?,
            "gang" => _ = value.parse::<bool>().map_err(|_| "write \"true\" or \"false\"")?,
            _ if [ENDS_WITH_JOB, HOOK_ANNOTATION, JOB_ANNOTATION].iter().any(|it| key == &it[PREFIX.len()..]) => {}
            _ => {
                let known = "run-for, exit-code, start-delay, stop-delay, gang and checkpoint-every";
                return Err(format!("the kubelet knows {known}"));
            }
        }
        Ok(())
    }
}

/// `podRuns rule (namespace ml, app=train)`
impl fmt::Display for PodRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.iter().map(|namespace| format!("namespace {namespace}"));
        let scope: Vec<String> =
            namespace.chain(self.selector.iter().map(|(key, value)| format!("{key}={value}"))).collect();
        write!(f, "podRuns rule ({})", if scope.is_empty() { "all pods".to_owned() } else { scope.join(", ") })
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn annotations_outrank_rules_and_later_rules_earlier_ones() {
        let rules = json!([
            {"runFor": "1m", "exitCode": 1},
            {"selector": {"app": "a"}, "count": 1, "exitCode": 2},
            {"namespace": "other", "exitCode": 3},
        ]);
        let runs = PodRuns::new(Vec::deserialize(&rules).unwrap());
        let annotations = json!({"towtank/run-for": "5s", "towtank/stop-delay": "soon"});
        let pod = Pod::deserialize(&json!({"metadata": {"labels": {"app": "a"}, "annotations": annotations}})).unwrap();
        let (first, defects) = runs.claim(&pod);
        assert_eq!((first.run_for, first.exit_code), (Some(Span::of(std::time::Duration::from_secs(5))), Some(2)));
        assert!(defects[0].starts_with("the annotation towtank/stop-delay is ignored"), "{defects:?}");
        assert_eq!(runs.claim(&pod).0.exit_code, Some(1));
    }
}
