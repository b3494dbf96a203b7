//! What is too large to simulate. It is refused at once, where running it would take all the time or memory there is.

use std::{sync::Arc, time::Duration};

use towtank_machinery::hooks::{AdmissionHandler, AdmissionHook, Denial, Operation};
use towtank_runtime::duration;
use towtank_runtime::json::Value;

use super::kueue::JOB_KINDS;

/// Kubernetes supports 150,000 pods in a whole cluster.
const MOST_PODS_OF_AN_OWNER: i64 = 200_000;
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(3_650 * 86_400);
/// Of a comparison or a search, which keep every figure of every run.
#[cfg(feature = "cli")]
pub(crate) const MOST_SEEDS: u64 = 10_000;
/// A served cluster keeps at least so many of the latest entries of its timeline.
pub(crate) const SERVED_NOTES: usize = 20_000;
/// The jobs, nodes and bound pods of which a served cluster keeps figures.
pub(crate) const SERVED_RECORDS: usize = 200_000;

/// A group, its version, and the resources that say how many pods they want.
const OWNERS: [(&str, &str, &[&str]); 4] = [
    ("", "v1", &["replicationcontrollers", "replicationcontrollers/scale"]),
    ("apps", "v1", &["deployments", "replicasets", "statefulsets"]),
    ("apps", "v1", &["deployments/scale", "replicasets/scale", "statefulsets/scale"]),
    ("batch", "v1", &["jobs", "cronjobs"]),
];

pub(crate) fn hooks() -> impl Iterator<Item = AdmissionHook> {
    let built_in =
        OWNERS.map(|(group, version, resources)| (group, version, resources.iter().map(ToString::to_string).collect()));
    let others = JOB_KINDS.iter().map(|kind| {
        let plural = &kind.resource.plural;
        (kind.resource.group(), kind.version(), vec![plural.to_string(), format!("{plural}/scale")])
    });
    built_in.into_iter().chain(others).map(|(group, version, resources)| AdmissionHook {
        name: "limits.towtank".to_owned(),
        group: group.to_owned(),
        version: version.to_owned(),
        resources,
        operations: vec![Operation::Create, Operation::Update],
        handler: AdmissionHandler::Validate(Arc::new(|_, object| check_pods(&object["spec"]).map(|()| Vec::new()))),
    })
}

fn check_pods(spec: &Value) -> Result<(), Denial> {
    let pods = pods_wanted(spec);
    if pods <= MOST_PODS_OF_AN_OWNER {
        return Ok(());
    }
    let field = ["replicas", "parallelism"].into_iter().find(|field| spec[field].is_number());
    let field = field.map_or("spec".to_owned(), |field| format!("spec.{field}"));
    let message =
        format!("{field}: {pods} pods at once are more than the {MOST_PODS_OF_AN_OWNER} that towtank simulates");
    Err(Denial { code: 422, message })
}

/// Counts multiply on the way down to each pod template, as a JobSet's replicas and their Jobs' parallelism do.
fn pods_wanted(part: &Value) -> i64 {
    let count = |key: &str| part[key].as_i64();
    let parallelism = count("parallelism").map(|most| most.min(count("completions").unwrap_or(most)));
    let own = count("replicas").or(parallelism);
    let below = match part {
        Value::Object(fields) if fields.contains_key("containers") => 1,
        Value::Object(fields) => fields.values().map(pods_wanted).fold(0, i64::saturating_add),
        Value::Array(items) => items.iter().map(pods_wanted).fold(0, i64::saturating_add),
        _ => return 0,
    };
    own.map_or(below, |own| own.saturating_mul(below.max(1)))
}

pub(crate) fn check_wait(wait: Duration) -> Result<Duration, String> {
    match wait <= LONGEST_WAIT {
        true => Ok(wait),
        false => Err(format!("{} is longer than the 10 years that towtank waits", duration::format(wait))),
    }
}

/// For a flag.
#[cfg(feature = "cli")]
pub(crate) fn parse_wait(text: &str) -> Result<Duration, String> {
    check_wait(duration::parse_human(text).map_err(|error| error.to_string())?)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use towtank_runtime::json::json;

    use super::*;

    #[rstest]
    #[case::a_scale(json!({"replicas": 7}), 7)]
    #[case::few_completions(json!({"parallelism": 1_000_000_000, "completions": 3, "template": {"containers": []}}), 3)]
    #[case::a_job_set(json!({"jobs": [{"replicas": 4, "spec": {"parallelism": 5}}, {"spec": {"containers": []}}]}), 21)]
    #[case::past_any_integer(json!({"replicas": i64::MAX, "spec": {"parallelism": 5}}), i64::MAX)]
    fn pods_are_counted_through_every_level(#[case] spec: Value, #[case] pods: i64) {
        assert_eq!(pods_wanted(&spec), pods);
    }
}
