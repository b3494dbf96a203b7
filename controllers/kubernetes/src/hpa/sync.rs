//! One sync of one HPA: read the scale and the metrics, decide, and rescale.
//!
//! Upstream: `reconcileAutoscaler` in `pkg/controller/podautoscaler/horizontal.go`.

use std::{collections::BTreeMap, sync::Arc};

use towtank_metrics::{MetricStore, Scale, Targets};
use towtank_objects::{Condition, Conditions, Pod};
use towtank_runtime::{
    ApiError, Context, EventType, Key, LabelSelector, ObjectRef, Timestamp, View, elapsed, json::json, selector,
};

use super::{
    SYNC_PERIOD,
    history::{self, Bound, Decision, History, Moment, Stabilized},
    measure::ReplicaCalculator,
    outcome::{Cause, Holdup, Recommendation, Rescaled, Restraint},
    proposal::Proposal,
    reckoning::{Normalized, Steps},
    types::{Hpa, Metric, Status},
};

const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";
const ATTEMPTS: usize = 5;

pub struct Pass<'a> {
    pub cx: &'a Context,
    pub store: &'a MetricStore,
    pub targets: &'a mut Targets,
    pub hpa: &'a Hpa,
    pub history: &'a mut History,
    /// Those of every HPA that has got as far as its metrics.
    pub selectors: &'a mut BTreeMap<Key, LabelSelector>,
    /// All in the namespace.
    pub neighbours: &'a [Arc<Pod>],
    /// The target's.
    pub pods: Vec<Arc<Pod>>,
    pub status: Status,
    /// Why the target is not at the count that its metrics ask for.
    pub verdict: Option<Holdup>,
    pub steps: Steps,
    /// When another sync could come out differently with no object changing.
    pub next_change: Option<Timestamp>,
    /// Whether it kept the count, on readings that only the pods' moving usage can alter.
    pub follows_usage: bool,
}

/// A new count, with the reason that upstream's event gives.
struct Rescale {
    replicas: i32,
    reason: String,
    cause: Cause,
}

impl<'a> Pass<'a> {
    /// A target that changes meanwhile, as when KEDA zeroes it in the same instant, is looked at afresh.
    pub async fn run(&mut self) {
        for attempts_left in (0..ATTEMPTS).rev() {
            (self.status, self.verdict) = (self.hpa.status.clone(), None);
            let Some((target, scale, rescale)) = self.plan().await else { return };
            let written = scale.replace(self.cx, &target, rescale.replicas).await;
            if attempts_left == 0 || !written.as_ref().is_err_and(ApiError::is_conflict) {
                return self.report(&target, scale.wanted, rescale, written);
            }
        }
    }

    async fn plan(&mut self) -> Option<(ObjectRef, Scale, Rescale)> {
        let (target, scale) = match self.read_scale().await {
            Ok(found) => found,
            Err(error) => {
                self.cx.event(self.hpa, EventType::Warning, "FailedGetScale", &error.message);
                let message = format!("the HPA controller was unable to get the target's current scale: {error}");
                self.set(ABLE, false, "FailedGetScale", message);
                self.next_change = (!error.is_not_found()).then(|| self.cx.now());
                self.verdict = Some(Holdup::FailedGetScale(error));
                return None;
            }
        };
        self.set(ABLE, true, "SucceededGetScale", "the HPA controller was able to get the target's current scale");
        let (spec, current) = (&self.hpa.spec, scale.wanted);
        self.history.seed(self.cx.now(), current);
        self.steps = Steps { current: Some(current), ..Steps::default() };
        (self.status.current_replicas, self.status.current_metrics) = (current, None);
        let bound = |replicas, side: &str, field: &str, cause| Rescale {
            replicas,
            reason: format!("Current number of replicas {side} Spec.{field}Replicas"),
            cause,
        };
        let rescale = match current {
            0 => {
                self.set(
                    ACTIVE,
                    false,
                    "ScalingDisabled",
                    "scaling is disabled since the replica count of the target is zero",
                );
                self.status.desired_replicas = 0;
                return None;
            }
            _ if current > spec.max_replicas => bound(spec.max_replicas, "above", "Max", Cause::AboveMaxReplicas),
            _ if current < spec.min_replicas => bound(spec.min_replicas, "below", "Min", Cause::BelowMinReplicas),
            _ => match self.propose(&scale).await {
                Ok((metric, proposal, follows_usage)) => {
                    let rescale = self.normalize(current, metric, &proposal);
                    self.follows_usage = follows_usage && rescale.replicas == current;
                    rescale
                }
                Err(error) => {
                    self.cx.event(self.hpa, EventType::Warning, "FailedComputeMetricsReplicas", error);
                    return None;
                }
            },
        };
        if rescale.replicas == current {
            self.status.desired_replicas = current;
            return None;
        }
        Some((target, scale, rescale))
    }

    async fn read_scale(&mut self) -> Result<(ObjectRef, Scale), ApiError> {
        let reference = &self.hpa.spec.scale_target_ref;
        let resource = self.targets.resolve(&reference.api_version, &reference.kind).await?;
        let target = resource.named(self.hpa.namespace(), &reference.name);
        Scale::of(self.cx, &target).await.map(|scale| (target, scale))
    }

    /// The highest proposal. While a metric fails, the others can only raise the count.
    ///
    /// It also says whether the pods' moving usage is all that can alter the readings.
    async fn propose(&mut self, scale: &Scale) -> Result<(&'a Metric, Proposal, bool), String> {
        self.select_pods(scale)?;
        let (cx, hpa, store, pods) = (self.cx, self.hpa, self.store, &self.pods);
        let mut calculator = ReplicaCalculator {
            cx,
            store,
            kinds: self.targets,
            namespace: hpa.namespace(),
            scale,
            pods,
            next_change: None,
        };
        let (mut best, mut failures, mut statuses) = (None::<(&Metric, Proposal)>, Vec::new(), Vec::new());
        let mut usage_change = None;
        for metric in &hpa.spec.metrics {
            if usage_change.is_none() && metric.usage().is_some() {
                usage_change = store.next_usage_change(pods);
            }
            let reading = calculator.measure(metric).await;
            self.steps.readings.push(reading.clone());
            match reading {
                Ok(proposal) => {
                    statuses.push(metric.status(&proposal.current));
                    if best.as_ref().is_none_or(|(_, best)| best.replicas == 0 || proposal.replicas > best.replicas) {
                        best = Some((metric, proposal));
                    }
                }
                Err(error) => {
                    let reason = format!("FailedGet{:?}Metric", metric.kind);
                    cx.event(hpa, EventType::Warning, &reason, &error.message);
                    statuses.push(json!({"type": ""}));
                    failures.push((metric, reason, error));
                }
            }
        }
        let follows_usage = usage_change.is_some() && calculator.next_change.is_none() && failures.is_empty();
        self.next_change = calculator.next_change.into_iter().chain(usage_change).min();
        self.status.current_metrics = Some(statuses);
        if let Some((metric, proposal)) = best.filter(|(_, best)| failures.is_empty() || best.replicas >= scale.wanted)
        {
            let message = format!("the HPA was able to successfully calculate a replica count from {}", metric.title());
            self.set(ACTIVE, true, "ValidMetricFound", message);
            return Ok((metric, proposal, follows_usage));
        }
        let (metric, reason, error) = failures.first().ok_or("the HPA has no metrics")?;
        self.set(ACTIVE, false, reason, format!("the HPA was unable to compute the replica count: {}", error.message));
        let name = metric.short_name().to_owned();
        self.verdict = Some(Holdup::FailedGetMetric { name, kind: metric.kind, error: error.clone() });
        let (invalid, all) = (failures.len(), hpa.spec.metrics.len());
        Err(format!(
            "invalid metrics ({invalid} invalid out of {all}), first error is: {}",
            metric.failure(&error.message)
        ))
    }

    /// Finds the target's pods, which no other HPA may have.
    fn select_pods(&mut self, scale: &Scale) -> Result<(), String> {
        if scale.selector.is_empty() {
            self.cx.event(self.hpa, EventType::Warning, "SelectorRequired", "selector is required");
            self.set(ACTIVE, false, "InvalidSelector", "the HPA target's scale is missing a selector");
            self.verdict = Some(Holdup::SelectorRequired);
            return Err("selector is required".into());
        }
        let selector = selector::parse(&scale.selector).map_err(|error| {
            let message = format!("couldn't convert selector into a corresponding internal selector object: {error}");
            self.refuse("InvalidSelector", message)
        })?;
        self.pods = self.neighbours.iter().filter(|pod| selector.matches(&pod.metadata.labels)).cloned().collect();
        self.selectors.insert(self.hpa.key(), selector);
        let neighbours = self.selectors.iter().filter(|(key, _)| key.namespace == self.hpa.namespace());
        let rivals =
            neighbours.filter(|(_, selector)| self.pods.iter().any(|pod| selector.matches(&pod.metadata.labels)));
        if rivals.clone().nth(1).is_some() {
            let rivals: Vec<_> = rivals.map(|(key, _)| key.to_string()).collect();
            let message =
                format!("pods by selector {} are controlled by multiple HPAs: [{}]", scale.selector, rivals.join(" "));
            return Err(self.refuse("AmbiguousSelector", message));
        }
        Ok(())
    }

    fn refuse(&mut self, reason: &str, message: String) -> String {
        self.cx.event(self.hpa, EventType::Warning, reason, &message);
        self.set(ACTIVE, false, reason, &message);
        self.verdict = Some(Holdup::BadSelector { message: message.clone() });
        message
    }

    fn normalize(&mut self, current: i32, metric: &Metric, proposal: &Proposal) -> Rescale {
        let (at, spec, proposed) = (self.moment(), &self.hpa.spec, proposal.replicas.max(0));
        let decision @ Decision { replicas, stabilized, limit, .. } = self.history.decide(at, spec, current, proposed);
        let clock = self.cx.clock();
        let sync_at = |time| elapsed(clock.started(), clock.next_tick(at.now, SYNC_PERIOD, time));
        let spent = spec.rules_behind(limit).filter(|_| replicas == current);
        self.steps.normalized = Some(Normalized {
            proposed,
            decision,
            window_ends: self.history.window_end(at, spec, &decision).map(sync_at),
            period_ends: spent.and_then(|rules| self.history.period_end(at, rules)).map(sync_at),
        });
        self.history.record_recommendation(at, proposed);
        self.next_change = self.next_change.into_iter().chain(self.history.next_expiry(at, spec)).min();

        let (reason, message) =
            stabilized.map_or(("ReadyForNewScale", "recommended size matches current size"), Stabilized::condition);
        self.set(ABLE, true, reason, message);
        match limit {
            Some(limit) => self.set(LIMITED, true, &format!("{limit:?}"), limit.message()),
            None => self.set(LIMITED, false, "DesiredWithinRange", "the desired count is within the acceptable range"),
        }

        let (up_window, down_window) = history::windows(spec);
        let restraint = match (limit, stabilized) {
            (Some(Bound::ScaleUpLimit), _) => Some(Restraint::ScaleUpLimit),
            (Some(Bound::ScaleDownLimit), _) => Some(Restraint::ScaleDownLimit),
            (Some(Bound::TooManyReplicas), _) => Some(Restraint::TooManyReplicas { max: replicas }),
            (Some(Bound::TooFewReplicas), _) => Some(Restraint::TooFewReplicas { min: replicas }),
            (None, Some(Stabilized::ScaleDown)) => Some(Restraint::ScaleDownStabilized { window_seconds: down_window }),
            (None, Some(Stabilized::ScaleUp)) => Some(Restraint::ScaleUpStabilized { window_seconds: up_window }),
            (None, None) => None,
        };
        let recommendation =
            Box::new(Recommendation { metric: metric.clone(), current: proposal.current, proposed, restraint });
        // Resting at the minimum is not waiting.
        if restraint.is_some() && limit != Some(Bound::TooFewReplicas) {
            self.verdict = Some(Holdup::Restrained { replicas, recommendation: recommendation.clone() });
        }
        let cause = Cause::Metric(recommendation);
        let reason = match proposed.cmp(&current) {
            std::cmp::Ordering::Greater => format!("{} above target", metric.title()),
            std::cmp::Ordering::Less => "All metrics below target".into(),
            std::cmp::Ordering::Equal => String::new(),
        };
        Rescale { replicas, reason, cause }
    }

    fn report(&mut self, target: &ObjectRef, current: i32, rescale: Rescale, written: Result<(), ApiError>) {
        let Rescale { replicas, reason, cause } = rescale;
        self.next_change = Some(self.cx.now());
        let summary = format!("New size: {replicas}; reason: {reason}");
        if let Err(error) = written {
            self.cx.event(self.hpa, EventType::Warning, "FailedRescale", format!("{summary}; error: {error}"));
            let message = format!("the HPA controller was unable to update the target scale: {error}");
            self.set(ABLE, false, "FailedUpdateScale", message);
            self.verdict = Some(Holdup::FailedUpdateScale(error));
            return;
        }
        self.set(
            ABLE,
            true,
            "SucceededRescale",
            format!("the HPA controller was able to update the target scale to {replicas}"),
        );
        self.cx.event(self.hpa, EventType::Normal, "SuccessfulRescale", summary);
        self.cx.note(target, Rescaled { from: current, to: replicas, cause });
        if self.hpa.spec.behavior.is_some() {
            self.history.record_change(self.moment(), replicas - current);
        }
        (self.status.desired_replicas, self.status.last_scale_time) = (replicas, Some(self.cx.clock().stamp()));
    }

    fn moment(&self) -> Moment {
        Moment { now: self.cx.now() }
    }

    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: impl AsRef<str>) {
        self.status.conditions.set(Condition::new(kind, holds, reason, message, self.cx.clock().stamp()));
    }
}

impl Stabilized {
    fn condition(self) -> (&'static str, &'static str) {
        match self {
            Self::ScaleDown => (
                "ScaleDownStabilized",
                "recent recommendations were higher than current one, applying the highest recent recommendation",
            ),
            Self::ScaleUp => (
                "ScaleUpStabilized",
                "recent recommendations were lower than current one, applying the lowest recent recommendation",
            ),
        }
    }
}

impl Bound {
    fn message(self) -> &'static str {
        match self {
            Self::ScaleUpLimit => "the desired replica count is increasing faster than the maximum scale rate",
            Self::ScaleDownLimit => "the desired replica count is decreasing faster than the maximum scale rate",
            Self::TooManyReplicas => "the desired replica count is more than the maximum replica count",
            Self::TooFewReplicas => "the desired replica count is less than the minimum replica count",
        }
    }
}
