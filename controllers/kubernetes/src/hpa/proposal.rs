//! How many replicas one metric asks for. Amounts are in thousandths.
//!
//! Upstream: `ReplicaCalculator.GetResourceReplicas` and its siblings in
//! `pkg/controller/podautoscaler/replica_calculator.go`.

use std::{sync::Arc, time::Duration};

use towtank_metrics::Scale;
use towtank_objects::{Conditions, Pod, PodPhase};
use towtank_runtime::{Lookup, Quantity, Timestamp, View, json::Text, later};

use super::types::Amounts;

pub const TOLERANCE: f64 = 0.1;
/// For this long after its start, a pod's CPU counts only once a whole sample was taken while it was ready.
const CPU_INITIALIZATION: Duration = Duration::from_secs(300);
const INITIAL_READINESS_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proposal {
    pub replicas: i32,
    pub current: Amounts,
    pub working: Working,
}

/// How a proposal came about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Working {
    /// The reading over its target, with the pods that were not measured filled in.
    pub ratio: f64,
    /// The pods that the ratio is multiplied by.
    pub pods: usize,
    /// Of a metric that is divided among the pods.
    pub total: Option<i64>,
    pub rule: Rule,
    pub unready: usize,
    pub missing: usize,
    /// Whether the measured pods alone are above the target.
    pub rises: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rule {
    #[default]
    RoundedUp,
    Tolerated,
    /// Filling in the pods that were not measured turned the direction round.
    Reversed,
}

impl Rule {
    fn of(ratio: f64) -> Self {
        if is_tolerated(ratio) { Self::Tolerated } else { Self::RoundedUp }
    }
}

fn is_tolerated(ratio: f64) -> bool {
    (1.0 - TOLERANCE..=1.0 + TOLERANCE).contains(&ratio)
}

/// For an object or external metric, which is one figure for the whole workload.
pub fn for_total(total: i64, target: &Amounts, scale: &Scale, pods: &[Arc<Pod>]) -> Result<Proposal, String> {
    if let Some(target) = target.average_value {
        let (sum, each, existing) = (total as f64, target.milli() as f64, f64::from(scale.existing));
        let ratio = sum / (each * existing);
        let replicas = if is_tolerated(ratio) { scale.existing } else { (sum / each).ceil() as i32 };
        let average = Quantity::from_milli((sum / existing.max(1.0)).ceil() as i64);
        return Ok(Proposal {
            replicas,
            current: Amounts { average_value: Some(average), ..Amounts::default() },
            working: Working { ratio, total: Some(total), rule: Rule::of(ratio), ..Working::default() },
        });
    }
    let target =
        target.value.ok_or("invalid metric source: neither a value target nor an average value target was set")?;
    let ratio = total as f64 / target.milli() as f64;
    let ready = pods.iter().filter(|pod| pod.status.phase == PodPhase::Running && pod.is_ready()).count();
    let replicas = match pods {
        _ if is_tolerated(ratio) => scale.wanted,
        [] => return Err(format!("unable to calculate ready pods: {NO_PODS}")),
        _ => (ratio * ready as f64).ceil() as i32,
    };
    Ok(Proposal {
        replicas,
        current: Amounts { value: Some(Quantity::from_milli(total)), ..Amounts::default() },
        working: Working { ratio, pods: ready, rule: Rule::of(ratio), ..Working::default() },
    })
}

const NO_PODS: &str = "no pods returned by selector while calculating replica count";

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub value: i64,
    pub taken: Timestamp,
    pub window: Duration,
}

/// By the name of the pod.
pub type Samples = Lookup<Text, Sample>;

/// What a pod uses, after its place among the selected ones.
type Use = (usize, i64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Measured(i64),
    Unready,
    Missing,
}

/// The pods that count towards a metric of pods.
pub struct PodGroups<'a> {
    members: Vec<(usize, Standing)>,
    selected: &'a [Arc<Pod>],
    /// When a pod that is still warming up may start to count.
    pub next_change: Option<Timestamp>,
}

impl<'a> PodGroups<'a> {
    pub fn of(pods: &'a [Arc<Pod>], samples: &Samples, is_cpu: bool, now: Timestamp) -> Self {
        let mut groups = Self { members: Vec::with_capacity(pods.len()), selected: pods, next_change: None };
        for (place, pod) in
            pods.iter().enumerate().filter(|(_, pod)| !pod.is_deleting() && pod.status.phase != PodPhase::Failed)
        {
            let standing = match samples.get(pod.name()) {
                _ if pod.status.phase == PodPhase::Pending => Standing::Unready,
                None => Standing::Missing,
                Some(sample) if is_cpu && groups.is_warming_up(pod, sample, now) => Standing::Unready,
                Some(sample) => Standing::Measured(sample.value),
            };
            groups.members.push((place, standing));
        }
        groups
    }

    fn is_warming_up(&mut self, pod: &Pod, sample: &Sample, now: Timestamp) -> bool {
        let (Some(ready), Some(started)) = (pod.status.conditions.of_type("Ready"), pod.status.start_time) else {
            return true;
        };
        let (since, initialized) = (ready.last_transition_time.unwrap_or_default(), later(started, CPU_INITIALIZATION));
        if initialized <= now {
            return ready.is_false() && later(started, INITIAL_READINESS_DELAY) > since;
        }
        let counts_from = if ready.is_false() { initialized } else { later(since, sample.window) };
        let warming_up = sample.taken < counts_from;
        self.next_change = self.next_change.into_iter().chain(warming_up.then_some(counts_from)).min();
        warming_up
    }

    /// For a target on the pods' average.
    pub fn propose_average(&self, target: i64, current: i32) -> Result<Proposal, String> {
        let average = |usage: &[Use]| mean(usage) as f64 / target as f64;
        let measured = self.measured()?;
        let (replicas, working) = self.replicas(measured.clone(), current, average, |_| target);
        let average_value = Some(Quantity::from_milli(mean(&measured)));
        Ok(Proposal { replicas, current: Amounts { average_value, ..Amounts::default() }, working })
    }

    /// For a target in percent of the requests, of one container or, if that is empty, of all.
    pub fn propose_utilization(
        &self,
        resource: &str,
        container: &str,
        target: i32,
        current: i32,
    ) -> Result<Proposal, String> {
        let measured = self.measured()?;
        let requests = self.selected.iter().map(|pod| request(pod, resource, container));
        let requests = requests.collect::<Result<Vec<_>, String>>()?;
        let percent = |usage: &[Use]| {
            let requested: i128 = usage.iter().map(|(place, _)| i128::from(requests[*place])).sum();
            (sum(usage) * 100).checked_div(requested).map(|percent| i32::try_from(percent).unwrap_or(i32::MAX))
        };
        let utilization = percent(&measured).ok_or("no metrics returned matched known pods")?;
        let ratio = |usage: &[Use]| f64::from(percent(usage).unwrap_or_default()) / f64::from(target);
        let busy = |place: usize| requests[place].saturating_mul(target.max(100).into()) / 100;
        let average_value = Some(Quantity::from_milli(mean(&measured)));
        let (replicas, working) = self.replicas(measured, current, ratio, busy);
        Ok(Proposal {
            replicas,
            working,
            current: Amounts { average_utilization: Some(utilization), average_value, value: None },
        })
    }

    fn measured(&self) -> Result<Vec<Use>, String> {
        let values = self.members.iter().filter_map(|(place, standing)| match standing {
            Standing::Measured(value) => Some((*place, *value)),
            _ => None,
        });
        match values.collect::<Vec<_>>() {
            _ if self.selected.is_empty() => Err(NO_PODS.into()),
            none if none.is_empty() => Err("did not receive metrics for targeted pods (pods might be unready)".into()),
            some => Ok(some),
        }
    }

    /// Pods that were not measured are taken to use whatever damps the change: nothing going up, `busy` going down.
    fn replicas(
        &self,
        mut usage: Vec<Use>,
        current: i32,
        ratio_of: impl Fn(&[Use]) -> f64,
        busy: impl Fn(usize) -> i64,
    ) -> (i32, Working) {
        let (first, measured) = (ratio_of(&usage), usage.len());
        usage.extend(self.members.iter().filter_map(|(place, standing)| match standing {
            Standing::Missing if first < 1.0 => Some((*place, busy(*place))),
            Standing::Missing | Standing::Unready if first > 1.0 => Some((*place, 0)),
            _ => None,
        }));
        let ratio = ratio_of(&usage);
        let replicas = (ratio * usage.len() as f64).ceil() as i32;
        let reversed =
            (first < 1.0) != (ratio < 1.0) || if ratio < 1.0 { replicas > current } else { replicas < current };
        let rule = match Rule::of(ratio) {
            Rule::RoundedUp if usage.len() > measured && reversed => Rule::Reversed,
            rule => rule,
        };
        let unready = self.members.iter().filter(|(_, standing)| *standing == Standing::Unready).count();
        let missing = self.members.len() - measured - unready;
        let working = Working { ratio, pods: usage.len(), total: None, rule, unready, missing, rises: first > 1.0 };
        (if rule == Rule::RoundedUp { replicas } else { current }, working)
    }
}

fn sum(usage: &[Use]) -> i128 {
    usage.iter().map(|(_, value)| i128::from(*value)).sum()
}

fn mean(usage: &[Use]) -> i64 {
    (sum(usage) / usage.len().max(1) as i128) as i64
}

fn request(pod: &Pod, resource: &str, container: &str) -> Result<i64, String> {
    if let Some(whole) = pod.spec.resources.requests.get(resource).filter(|_| container.is_empty()) {
        return Ok(whole.milli());
    }
    let running = pod.spec.containers.iter().chain(pod.spec.init_containers.iter().filter(|one| one.is_sidecar()));
    running.filter(|one| container.is_empty() || one.name == container).try_fold(0, |sum: i64, one| {
        let missing = || format!("missing request for {resource} in container {} of Pod {}", one.name, pod.name());
        Ok(sum.saturating_add(one.resources.requests.get(resource).ok_or_else(missing)?.milli()))
    })
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::{self, json};

    use super::*;

    /// Pods that request one CPU each and use these percentages of it. `None` has no sample, and -1 is Pending.
    fn propose(percentages: &[Option<i64>], target: i32) -> Result<i32, String> {
        let now = Timestamp::from_second(1000).unwrap();
        let (mut pods, mut samples) = (Vec::new(), Samples::default());
        for (index, percent) in percentages.iter().enumerate() {
            let pod = json!({
                "metadata": {"name": format!("p{index}")},
                "spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]},
                "status": {
                    "phase": if *percent == Some(-1) { "Pending" } else { "Running" },
                    "startTime": Timestamp::UNIX_EPOCH, "conditions": [{"type": "Ready", "status": "True"}],
                },
            });
            pods.push(Arc::new(json::from_value::<Pod>(&pod).unwrap()));
            let sample = |percent| Sample { value: percent * 10, taken: now, window: Duration::ZERO };
            samples.extend(percent.map(|percent| (format!("p{index}").into(), sample(percent))));
        }
        let groups = PodGroups::of(&pods, &samples, true, now);
        groups.propose_utilization("cpu", "", target, pods.len() as i32).map(|proposal| proposal.replicas)
    }

    #[test]
    fn the_tolerance_is_inclusive() {
        let target = Amounts { average_value: Some(Quantity::from_milli(5000)), ..Amounts::default() };
        let replicas = [(10, 55), (10, 56), (12, 54), (12, 53)].map(|(count, total)| {
            let scale = Scale { wanted: count, existing: count, ..Scale::default() };
            for_total(total * 1000, &target, &scale, &[]).unwrap().replicas
        });
        assert_eq!(replicas, [10, 12, 12, 11]);
    }

    #[test]
    fn pods_that_were_not_measured_damp_the_change() {
        assert_eq!(propose(&[Some(100), Some(100)], 50), Ok(4));
        assert_eq!(propose(&[Some(200), None, Some(-1)], 50), Ok(4));
        assert_eq!(propose(&[Some(60), None, None], 50), Ok(3), "counting them as idle would reverse the direction");
        assert_eq!(propose(&[Some(10), Some(10), Some(10), None], 50), Ok(3));
        assert_eq!(propose(&[Some(10), Some(10), Some(10), Some(-1)], 50), Ok(1), "unready pods hold nothing up");
        assert!(propose(&[None], 50).unwrap_err().starts_with("did not receive metrics"));
    }
}
