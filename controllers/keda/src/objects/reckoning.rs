//! Why a ScaledObject wakes its target, puts it to sleep or leaves it to the HPA, in words.

use std::sync::Arc;

use towtank_runtime::{Timestamp, duration::format, elapsed};

use super::decision::{Situation, Step};
use crate::{
    api::{FORCE_ACTIVATION, PAUSED_SCALE_IN, PAUSED_SCALE_OUT, ScaledObject, is_switched_on, polling_interval},
    holdup::Reckoning,
    scalers::Sighting,
};

#[derive(Debug)]
pub struct ObjectReckoning {
    pub object: Arc<ScaledObject>,
    /// When the run did.
    pub started: Timestamp,
    pub polled: Timestamp,
    pub situation: Situation,
    pub step: Step,
    pub sightings: Vec<Sighting>,
    /// What the formula gives, and what it must exceed to be active.
    pub formula: Option<(f64, f64)>,
}

impl Reckoning for ObjectReckoning {
    fn workings(&self) -> Vec<String> {
        let (object, spec) = (&*self.object, &self.object.spec);
        let mut lines = vec![self.decision()];
        lines.extend(self.sightings.iter().map(|it| it.describe(self.started, spec.modifiers().is_some())));
        if let Some((modifiers, (value, activation))) = spec.modifiers().zip(self.formula) {
            lines.push(format!(
                "the formula {:?} gives {value}, against a target of {} and an activationTarget of {activation}; \
                 the triggers' own thresholds have no say",
                modifiers.formula, modifiers.target
            ));
        }
        if !self.situation.is_active && self.may_rest() && spec.triggers.iter().any(|it| it.is_resource()) {
            lines.push("cpu and memory triggers neither wake it nor keep it awake".to_owned());
        }
        match (self.step, self.situation.last_active) {
            _ if self.situation.is_active || self.situation.has_error || !self.may_rest() => {}
            (Step::CoolDown { .. }, _) if self.situation.replicas > 1 => {
                lines.push(
                    "that step is KEDA's own, from any count: the HPA's window and policies have no say".to_owned(),
                );
            }
            (Step::Stay | Step::Deactivate(_), None) => {
                lines.push(
                    "no trigger has ever been active, so only initialCooldownPeriod applies, not cooldownPeriod"
                        .to_owned(),
                );
            }
            _ => {}
        }
        if let Some(fallback) = spec.fallback.filter(|_| self.situation.has_error) {
            lines.push(format!(
                "the fallback applies only after more than {} failures in a row",
                fallback.failure_threshold
            ));
        }
        for (annotation, side) in [(PAUSED_SCALE_IN, "down"), (PAUSED_SCALE_OUT, "up")] {
            lines.extend(is_switched_on(object, annotation).then(|| format!("{annotation} forbids scaling {side}")));
        }
        if let Some(idle) = spec.idle_replica_count.filter(|idle| *idle > 0) {
            lines.push(format!("the HPA raises an idleReplicaCount of {idle} to minReplicaCount again: only 0 lasts"));
        }
        lines
    }
}

impl ObjectReckoning {
    fn may_rest(&self) -> bool {
        self.object.spec.idle_replica_count.is_some() || self.object.spec.min() == 0
    }

    fn decision(&self) -> String {
        let (spec, Situation { replicas, is_active, has_error, last_active }) = (&self.object.spec, self.situation);
        let (min, interval) = (spec.min(), polling_interval(spec.polling_interval));
        let by_hpa = format!("the HPA sets the count, from {} to {}", min.max(1), spec.max());
        let rest = match spec.idle_replica_count {
            Some(idle) => format!("its idleReplicaCount, {idle}, below its minReplicaCount, {min}"),
            None => "0".to_owned(),
        };
        let awake = match () {
            () if is_switched_on(&*self.object, FORCE_ACTIVATION) => format!("{FORCE_ACTIVATION} is set"),
            () if self.sightings.is_empty() => "cpu and memory triggers alone are always active".to_owned(),
            () if spec.modifiers().is_some() => "the formula is active".to_owned(),
            () => "a trigger is active".to_owned(),
        };
        match self.step {
            Step::Activate(count) => format!("{awake}, so it wakes its target to {count}, and {by_hpa}"),
            Step::StayActive | Step::PartialError => format!("{awake}, so {by_hpa}"),
            Step::Stay if is_active => format!("{awake}, but scaling out is paused, so its target stays at {replicas}"),
            Step::Error | Step::Stay if has_error => {
                format!("while a trigger fails and none is active, KEDA leaves its target at {replicas}")
            }
            Step::CoolDown { until } => {
                let polls = elapsed(self.polled, until).as_nanos().div_ceil(interval.as_nanos().max(1));
                let wait = interval.saturating_mul(polls.try_into().unwrap_or(u32::MAX));
                let poll = format(elapsed(self.started, self.polled).saturating_add(wait));
                let period = match last_active {
                    Some(time) => format!(
                        "cooldownPeriod runs from {}, when it was last active",
                        format(elapsed(self.started, time))
                    ),
                    None => "initialCooldownPeriod runs from its creation".to_owned(),
                };
                format!("{period}; unless a trigger wakes, the poll at {poll} takes its target to {rest}")
            }
            Step::RaiseToMinimum(count) => format!("it raises its target to minReplicaCount, {count}"),
            _ if !self.may_rest() => format!(
                "no trigger is active, but minReplicaCount is {min}, so {by_hpa}; activation thresholds and \
                 cooldownPeriod govern only the step to and from 0"
            ),
            Step::Stay if replicas > spec.idle_replica_count.unwrap_or(0) => {
                format!("no trigger is active, but scaling in is paused, so its target stays at {replicas}")
            }
            _ => format!("no trigger is active, so its target rests at {rest}; it polls every {}", format(interval)),
        }
    }
}
