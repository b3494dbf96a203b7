//! One poll of a ScaledObject: read the triggers, decide, and wake the target or put it to sleep.

use std::sync::Arc;

use towtank_metrics::Scale;
use towtank_runtime::{ApiError, EventType, ObjectRef, View, elapsed, selector};

use super::{
    Objects,
    decision::{Situation, Step, decide},
    reckoning::ObjectReckoning,
    scalers_cache::ScaledObjectState,
};
use crate::{
    api::{FORCE_ACTIVATION, ObjectStatus, ScaledObject, is_switched_on},
    happened::{Activity, Cause, Happened},
    holdup::{Holdup, Polled},
};

impl Objects {
    /// Does nothing but keep the cache up to date unless a poll is due.
    pub(super) async fn poll(&mut self, object: &Arc<ScaledObject>, status: &mut ObjectStatus) -> Result<(), ApiError> {
        let key = object.key();
        let Some(running) = self.loops.get_mut(&key) else { return Ok(()) };
        let is_due = running.polls.is_due();
        let refreshes = running.refreshes.as_mut().is_some_and(|refreshes| {
            let is_due = refreshes.begin().is_some();
            refreshes.request();
            is_due
        });
        if !is_due && !refreshes && object.spec.fallback.is_none() {
            return Ok(());
        }
        let queries = self
            .metrics_server
            .caches
            .lock()
            .get(&key)
            .filter(|_| is_due || refreshes)
            .map(|cache| cache.scalers.queries());
        let answers = self.network.ask_all(queries.unwrap_or_default()).await;
        let scale = match Scale::of(&self.cx, &running.target).await {
            // The poll is lost, and the target's return asks for another.
            Err(error) if error.is_not_found() => {
                running.polls.begin();
                running.stays_active = false;
                running.reporter.report(&self.cx, object, true, Holdup::TargetGone(error));
                return Ok(());
            }
            other => other?,
        };
        running.selector = object.spec.fallback.and_then(|_| selector::parse(&scale.selector).ok());

        let (state, unfed) = {
            let mut caches = self.metrics_server.caches.lock();
            let Some(cache) = caches.get_mut(&key) else { return Ok(()) };
            cache.scalers.store_answers(answers);
            cache.replicas = scale.wanted;
            cache.ready_replicas = running.selector.as_ref().map_or(0, |selector| {
                let pods = self.pods.in_namespace(&key.namespace);
                pods.iter().filter(|pod| pod.is_ready() && selector.matches(&pod.metadata.labels)).count()
            });
            let Some(previous) = running.polls.begin() else { return Ok(()) };
            if running.stays_active {
                status.triggers.set_last_active(previous);
            }
            let state = cache.poll(&self.store);
            cache.next_change(&self.store).map(|time| running.polls.request_from(time));
            (state, cache.scalers.unfed(&self.store))
        };
        if state.cache_changed {
            self.store.changes().publish(());
        }

        let situation = Situation {
            replicas: scale.wanted,
            is_active: state.is_active || is_switched_on(object, FORCE_ACTIVATION),
            has_error: !state.errors.is_empty(),
            last_active: status.triggers.last_active_time,
        };
        let step = decide(object, &situation, self.cx.clock());
        running.stays_active = matches!(step, Step::Activate(_) | Step::StayActive);
        match step {
            Step::CoolDown { until } => drop(running.polls.request_from(until)),
            Step::Activate(_) | Step::Deactivate(_) | Step::RaiseToMinimum(_) => drop(running.polls.request()),
            _ => {}
        }
        let target = running.target.clone();
        self.scale(object, &target, step, &situation, &state).await;
        let mut holdups = self.report_poll(object, status, step, &state);
        holdups.extend(object.spec.fallback.filter(|_| state.falls_back).map(|fallback| {
            let (spec, replicas) = (&object.spec, fallback.replicas(situation.replicas));
            let decides = spec.triggers.len() == 1 && (spec.min().max(1)..=spec.max()).contains(&replicas);
            Holdup::Fallback { replicas, decides }
        }));
        holdups.extend(unfed);
        let reckoning = ObjectReckoning {
            object: object.clone(),
            started: self.cx.clock().started(),
            polled: self.cx.now(),
            situation,
            step,
            sightings: state.sightings,
            formula: state.formula,
        };
        if let Some(running) = self.loops.get_mut(&key) {
            running.reporter.report(&self.cx, object, !holdups.is_empty(), Polled { holdups, reckoning });
        }
        Ok(())
    }

    /// As upstream, a failure waits for the next poll.
    async fn scale(
        &self,
        object: &ScaledObject,
        target: &ObjectRef,
        step: Step,
        situation: &Situation,
        state: &ScaledObjectState,
    ) {
        let (Step::Activate(replicas) | Step::Deactivate(replicas) | Step::RaiseToMinimum(replicas)) = step else {
            return;
        };
        let change = format!("from {} to {replicas}", situation.replicas);
        let subject = format!("{} {} {change}", object.spec.scale_target_ref.full_kind(), target.key);
        let (metrics, readings): (Vec<_>, Vec<_>) = state.active.iter().cloned().unzip();
        let (cause, event) = match step {
            Step::Activate(_) if is_switched_on(object, FORCE_ACTIVATION) => {
                (Cause::ForcedActivation, Some(format!("Scaled {subject}, caused by forced activation annotation")))
            }
            Step::Activate(_) => {
                let cause =
                    if readings.is_empty() { Cause::OnlyResourceTriggers } else { Cause::Triggers(Activity(readings)) };
                (cause, Some(format!("Scaled {subject}, triggered by {}", metrics.join(";"))))
            }
            Step::Deactivate(_) => {
                let cause = Cause::Inactive(situation.last_active.map(|time| elapsed(time, self.cx.clock().stamp())));
                (cause, Some(format!("Deactivated {subject}")))
            }
            _ => (Cause::BelowMinReplicaCount, None),
        };
        let (stem, verb) =
            if matches!(step, Step::Activate(_)) { ("Activat", "scaled") } else { ("Deactivat", "deactivate") };
        let scaled = self.cx.scale(target, replicas).await.is_ok();
        if scaled {
            self.cx.note(target, Happened::Scaled { from: situation.replicas, to: replicas, cause });
        }
        match event {
            Some(message) if scaled => {
                self.cx.event(object, EventType::Normal, &format!("KEDAScaleTarget{stem}ed"), message)
            }
            Some(_) => {
                let reason = format!("KEDAScaleTarget{stem}ionFailed");
                self.cx.event(object, EventType::Warning, &reason, format!("Failed to {verb} {subject}"));
            }
            None => {}
        }
    }

    fn report_poll(
        &self,
        object: &ScaledObject,
        status: &mut ObjectStatus,
        step: Step,
        state: &ScaledObjectState,
    ) -> Vec<Holdup> {
        let was_ready = status.triggers.holds("Ready") == Some(true);
        if state.errors.is_empty() {
            status.set_ready();
        }
        let (triggers, forced) = (&mut status.triggers, is_switched_on(object, FORCE_ACTIVATION));
        let mut holdups: Vec<_> =
            state.errors.iter().map(|error| Holdup::TriggerError { message: error.clone() }).collect();
        match step {
            Step::Activate(_) | Step::StayActive => triggers.set_last_active(self.cx.now()),
            Step::PartialError | Step::Error => {
                triggers.set_trigger_error("ScaledObject", step == Step::PartialError);
                if let Some(error) = state.errors.first().filter(|_| was_ready) {
                    self.cx.note(object, Happened::TriggerError { message: error.clone() });
                }
            }
            Step::CoolDown { until } => {
                triggers.set(
                    "Active",
                    Some(false),
                    "ScalerCooldown",
                    "Scaler cooling down because triggers are not active",
                );
                holdups.push(Holdup::Cooldown { ends: elapsed(self.cx.clock().started(), until) });
            }
            Step::Deactivate(_) => triggers.set_active(false),
            Step::RaiseToMinimum(_) | Step::Stay => {}
        }
        if triggers.holds("Active") != Some(state.is_active || forced) {
            if forced && !state.is_active {
                let message = "Scaling is performed because activation is being forced by annotation";
                triggers.set("Active", Some(true), "ScalerActive", message);
            } else {
                triggers.set_active(state.is_active);
            }
        }
        triggers.set_activity(&state.active.iter().map(|(metric, _)| metric.clone()).collect::<Vec<_>>());

        let reason = if object.spec.modifiers().is_some() { "KEDAMetricSourceFailed" } else { "KEDAScalerFailed" };
        state.errors.iter().for_each(|error| self.cx.event(object, EventType::Warning, reason, error));
        holdups
    }

    pub(super) fn report_health(&self, object: &ScaledObject, status: &mut ObjectStatus) {
        let caches = self.metrics_server.caches.lock();
        let cache = caches.get(&object.key());
        if let Some(cache) = cache {
            status.health = cache.health();
        }
        let falls_back = cache.is_some_and(|cache| cache.is_falling_back());
        if falls_back != (status.triggers.holds("Fallback") == Some(true)) {
            let (reason, message, note) = match falls_back {
                true => {
                    ("ScaledObjectFallbackActivated", "ScaledObject fallback is active", Happened::FallbackActivated)
                }
                false => (
                    "ScaledObjectFallbackDeactivated",
                    "ScaledObject fallback is no longer active",
                    Happened::FallbackDeactivated,
                ),
            };
            self.cx.event(object, EventType::Normal, reason, message);
            self.cx.note(object, note);
        }
        if falls_back {
            status.triggers.set(
                "Fallback",
                Some(true),
                "FallbackExists",
                "At least one trigger is falling back on this scaled object",
            );
        } else {
            status.triggers.set(
                "Fallback",
                Some(false),
                "NoFallbackFound",
                "No fallbacks are active on this scaled object",
            );
        }
    }
}
