//! Brings a ScaledObject's scalers and HPA in line with its spec and annotations.
//!
//! Upstream: `reconcileScaledObject` in `controllers/keda/scaledobject_controller.go`.

use std::time::Duration;

use towtank_metrics::{Rhythm, Scale};
use towtank_runtime::{Addressed, ApiError, Delete, EventType, ObjectRef, View, json::Value};

use super::{
    Objects, ScaleLoop,
    hpa::{HPAS, hpa_for},
    scalers_cache::{COMPOSITE_METRIC, ScalersCache},
};
use crate::{
    api::{
        ObjectStatus, PAUSED_REPLICAS, PAUSED_SCALE_IN, PAUSED_SCALE_OUT, ScaledObject, TargetKind, check_triggers,
        is_switched_on, polling_interval,
    },
    happened::Happened,
    holdup::Holdup,
    scalers::{Resolver, SOURCES_OF_PARAMETERS, Scalers, announce_watch},
};

const READY: &str = "ScaledObject is defined correctly and is ready for scaling";
const BAD_TARGET: &str = "ScaledObject doesn't have correct scaleTargetRef specification";
const BAD_HPA: &str = "failed to ensure HPA is correctly created for ScaledObject";
const HPA_SYNC_PERIOD: Duration = Duration::from_secs(15);

pub enum Failure {
    /// The object is at fault, or something that it refers to.
    Check(String),
    /// Worth another try.
    Api(ApiError),
}

impl Failure {
    pub fn of(step: &str, error: ApiError) -> Self {
        match error.code {
            400 | 403 | 404 | 422 => Self::check(step, &error.message),
            _ => Self::Api(error),
        }
    }

    fn check(step: &str, cause: &str) -> Self {
        Self::Check(format!("{step}: {cause}"))
    }
}

/// The parts of an HPA that KEDA restores when someone changes them.
pub fn kept_parts(hpa: &Value) -> [&Value; 3] {
    [&hpa["spec"], &hpa["metadata"]["labels"], &hpa["metadata"]["annotations"]]
}

impl ObjectStatus {
    pub(super) fn set_ready(&mut self) {
        self.triggers.set("Ready", Some(true), "ScaledObjectReady", READY);
    }
}

impl Objects {
    pub(super) async fn set_up(&mut self, object: &ScaledObject, status: &mut ObjectStatus) -> Result<(), Failure> {
        self.report_pause(object, status);
        if object.is_paused() {
            return self.pause(object, status).await;
        }
        status.paused_replica_count = None;
        let key = object.key();
        if self.loops.get(&key).is_none_or(|running| running.generation != object.metadata.generation) {
            self.start(object, status).await?;
        }
        self.ensure_hpa(object, status).await.map_err(|error| Failure::of(BAD_HPA, error))
    }

    pub(super) fn report_setup(
        &mut self,
        object: &ScaledObject,
        status: &mut ObjectStatus,
        outcome: Result<(), Failure>,
    ) -> Result<(), ApiError> {
        match outcome {
            Ok(()) => {
                self.broken.remove(&object.key());
                // While it polls, readiness is the triggers' to report.
                let polls = self.loops.contains_key(&object.key()) && status.triggers.holds("Active").is_some();
                if !polls && status.triggers.holds("Ready") != Some(true) {
                    self.cx.event(object, EventType::Normal, "ScaledObjectReady", "ScaledObject is ready for scaling");
                    status.set_ready();
                }
            }
            Err(Failure::Check(message)) => {
                self.forget(&object.key());
                self.broken.insert(object.key());
                SOURCES_OF_PARAMETERS.iter().for_each(|resource| self.targets.watch(resource));
                if status.triggers.message("Ready") != message {
                    self.cx.event(object, EventType::Warning, "ScaledObjectCheckFailed", &message);
                    self.cx.clear_verdict(object);
                    self.cx.note(object, Happened::CheckFailed { message: message.clone() });
                }
                status.triggers.set_check_failed("ScaledObject", &message);
                self.cx.set_verdict(object, Holdup::CheckFailed { message });
            }
            Err(Failure::Api(error)) => return Err(error),
        }
        Ok(())
    }

    fn report_pause(&self, object: &ScaledObject, status: &mut ObjectStatus) {
        let one_way = [PAUSED_SCALE_IN, PAUSED_SCALE_OUT].iter().any(|annotation| is_switched_on(object, annotation));
        let paused = object.is_paused() || one_way;
        if status.triggers.holds("Paused") != Some(paused) {
            let (reason, message, note) = match paused {
                true => ("ScaledObjectPaused", "ScaledObject is paused", Happened::Paused),
                false => ("ScaledObjectUnpaused", "pause annotation removed for ScaledObject", Happened::Unpaused),
            };
            status.triggers.set("Paused", Some(paused), reason, message);
            self.cx.event(object, EventType::Normal, reason, message);
            self.cx.note(object, note);
        }
    }

    async fn pause(&mut self, object: &ScaledObject, status: &mut ObjectStatus) -> Result<(), Failure> {
        if let Some(running) = self.loops.get(&object.key()).filter(|running| running.stays_active) {
            status.triggers.set_last_active(running.polls.latest());
        }
        self.stop(object);
        let at = object.annotation(PAUSED_REPLICAS).map(|count| Holdup::PausedAt(count.to_owned()));
        self.cx.set_verdict(object, at.unwrap_or(Holdup::Paused));
        let name = status.hpa_name.clone().unwrap_or_else(|| object.hpa_name());
        self.delete_hpa(object, &name).await.map_err(Failure::Api)?;
        let Some(count) = object.annotation(PAUSED_REPLICAS) else { return Ok(()) };
        let Some(replicas) = count.parse().ok().filter(|replicas: &i32| *replicas >= 0) else {
            self.cx.warn(
                object,
                format!("{PAUSED_REPLICAS} is {count:?}, which is no count, so the target stays as it is"),
            );
            return Ok(());
        };
        if status.paused_replica_count != Some(replicas) {
            let (target, scale) = self.check_target(object, status).await?;
            if scale.wanted != replicas {
                self.cx.scale(&target, replicas).await.map_err(Failure::Api)?;
                self.cx.note(&target, Happened::ScaledToPausedReplicas { from: scale.wanted, to: replicas });
            }
            status.paused_replica_count = Some(replicas);
        }
        Ok(())
    }

    async fn check_target(
        &mut self,
        object: &ScaledObject,
        status: &mut ObjectStatus,
    ) -> Result<(ObjectRef, Scale), Failure> {
        if object.spec.scale_target_ref.name.is_empty() {
            return Err(Failure::check(BAD_TARGET, "ScaledObject.spec.scaleTargetRef.name is missing"));
        }
        let target = self.target_of(object).await.map_err(|error| Failure::of(BAD_TARGET, error))?;
        let scale = Scale::of(&self.cx, &target).await.map_err(|error| Failure::of(BAD_TARGET, error))?;
        let resource = &target.resource;
        status.scale_target_kind = Some(object.spec.scale_target_ref.full_kind());
        status.scale_target_gvkr = Some(TargetKind {
            group: resource.group().into(),
            version: resource.api_version.rsplit('/').next().unwrap_or_default().into(),
            kind: resource.kind.to_string(),
            resource: resource.plural.to_string(),
        });
        status.original_replica_count.get_or_insert(scale.wanted);
        Ok((target, scale))
    }

    async fn start(&mut self, object: &ScaledObject, status: &mut ObjectStatus) -> Result<(), Failure> {
        let (spec, (target, _)) = (&object.spec, self.check_target(object, status).await?);
        let incorrect = |what: &str, cause: String| {
            Failure::check(&format!("ScaledObject doesn't have correct {what} specification"), &cause)
        };
        spec.check_counts().map_err(|cause| incorrect("Idle/Min/Max Replica Counts", cause))?;
        check_triggers(&spec.triggers).map_err(|cause| incorrect("triggers", cause))?;

        let workload = self.cx.get(&target.path()).await.map_err(|error| Failure::of(BAD_TARGET, error))?;
        let (template, container) = (&workload["spec"]["template"], &spec.scale_target_ref.env_source_container_name);
        let resolver = Resolver { cx: &self.cx, owner: object.reference(), template, container };
        let scalers = Scalers::build(&resolver, &self.network, &spec.triggers, spec.modifiers().is_some()).await;
        self.cx.take_setback().map_or(Ok(()), |error| Err(Failure::Api(error)))?;
        let cache = scalers.and_then(|scalers| ScalersCache::new(spec, scalers, &status.health));
        let cache = cache.map_err(|cause| Failure::check(BAD_HPA, &cause))?;

        let clock = self.cx.clock();
        let refreshes = (!cache.scalers.queries().is_empty()).then(|| Rhythm::just_ahead_of(clock, HPA_SYNC_PERIOD));
        let polls = Rhythm::starting_now(clock, polling_interval(spec.polling_interval));
        let generation = object.metadata.generation;
        let running = ScaleLoop {
            generation,
            target,
            polls,
            refreshes,
            stays_active: false,
            selector: None,
            wanted: None,
            written: None,
            reporter: Default::default(),
        };
        match self.loops.insert(object.key(), running) {
            Some(old) if old.stays_active => status.triggers.set_last_active(old.polls.latest()),
            Some(_) => {}
            None => announce_watch(&self.cx, &object.reference(), true),
        }
        self.metrics_server.caches.lock().insert(object.key(), cache);
        self.store.changes().publish(());
        Ok(())
    }

    async fn ensure_hpa(&mut self, object: &ScaledObject, status: &mut ObjectStatus) -> Result<(), ApiError> {
        let (key, name) = (object.key(), object.hpa_name());
        if let Some(old) = status.hpa_name.as_ref().filter(|old| **old != name) {
            self.delete_hpa(object, old).await?;
        }
        let Some(running) = self.loops.get_mut(&key) else { return Ok(()) };
        let inherited = [object.metadata.labels.clone(), object.metadata.annotations.clone()];
        running.wanted.take_if(|(known, _)| *known != inherited);
        let wanted = self.metrics_server.caches.lock().get(&key).map(|cache| {
            let resources = cache.scalers.resources.iter().filter_map(|metric| metric["resource"]["name"].as_str());
            status.resource_metric_names = resources.map(String::from).collect();
            status.triggers.external_metric_names = cache.scalers.metric_names();
            status.composite_scaler_name = cache.composite.as_ref().map(|_| COMPOSITE_METRIC.into());
            running.wanted.get_or_insert_with(|| (inherited, hpa_for(object, cache))).1.clone()
        });
        let Some(wanted) = wanted else { return Ok(()) };
        let written = match (self.hpas.find(&key.namespace, &name), &running.written) {
            (Some(found), Some((sent, stored))) if *sent == wanted && kept_parts(stored) == kept_parts(&found.json) => {
                None
            }
            (Some(found), _) => Some(self.cx.replace(&found.reference_as(&HPAS), "", &wanted).await?),
            (None, _) => {
                let written = self.cx.create(&HPAS, wanted.clone()).await?;
                self.cx.note(object, Happened::HpaCreated { name: name.clone() });
                Some(written)
            }
        };
        if let Some(written) = written {
            running.written = Some((wanted, written.json));
        }
        status.hpa_name = Some(name);
        Ok(())
    }

    async fn delete_hpa(&self, object: &ScaledObject, name: &str) -> Result<(), ApiError> {
        match self.hpas.find(object.namespace(), name) {
            Some(hpa) => self.cx.delete(&hpa.reference_as(&HPAS), Delete::Gracefully).await,
            None => Ok(()),
        }
    }
}
