//! What KEDA itself does to a target after a poll. All that lies between the minimum and the maximum is the HPA's.
//!
//! Upstream: `RequestScale` and `scaleToZeroOrIdle` in `pkg/scaling/executor/scale_scaledobjects.go`. The cooldown of
//! an object that was never active runs from its creation, so by default its target goes to zero at once.

use std::time::Duration;

use towtank_runtime::{Clock, Timestamp, View, later};

use crate::api::{PAUSED_SCALE_IN, PAUSED_SCALE_OUT, ScaledObject, is_switched_on};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// From zero, or from the idle count.
    Activate(i32),
    StayActive,
    /// A trigger fails while another is active.
    PartialError,
    /// A trigger fails and none is active, so nothing is scaled down.
    Error,
    CoolDown {
        until: Timestamp,
    },
    Deactivate(i32),
    RaiseToMinimum(i32),
    Stay,
}

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub replicas: i32,
    pub is_active: bool,
    pub has_error: bool,
    pub last_active: Option<Timestamp>,
}

pub fn decide(object: &ScaledObject, situation: &Situation, clock: &Clock) -> Step {
    let Situation { replicas, is_active, has_error, last_active } = *situation;
    let (spec, min, idle) = (&object.spec, object.spec.min(), object.spec.idle_replica_count);
    if is_active {
        return match replicas == 0 || idle.is_some() && replicas < min {
            true if is_switched_on(object, PAUSED_SCALE_OUT) => Step::Stay,
            true => Step::Activate(min.max(1)),
            false if has_error => Step::PartialError,
            false => Step::StayActive,
        };
    }
    match spec.fallback {
        None if has_error => return Step::Error,
        Some(fallback) if has_error && fallback.replicas != 0 => return Step::Stay,
        _ => {}
    }
    if idle.is_some_and(|idle| replicas > idle) || replicas > 0 && min == 0 {
        let (since, seconds) = match last_active {
            Some(time) => (time, spec.cooldown_period.unwrap_or(300)),
            None => (object.created(), spec.initial_cooldown_period.unwrap_or(0)),
        };
        return match later(since, Duration::from_secs(seconds.try_into().unwrap_or(0))) {
            _ if is_switched_on(object, PAUSED_SCALE_IN) => Step::Stay,
            until if until > clock.now() => Step::CoolDown { until },
            _ => Step::Deactivate(idle.unwrap_or(min)),
        };
    }
    if replicas < min && idle.is_none() { Step::RaiseToMinimum(min) } else { Step::Stay }
}
