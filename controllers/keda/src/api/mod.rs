//! The kinds of `keda.sh/v1alpha1`.

mod authentication;
mod scaled_job;
mod scaled_object;

use std::{collections::BTreeMap, time::Duration};

pub use authentication::*;
pub use scaled_job::*;
pub use scaled_object::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_objects::is_default;
use towtank_runtime::{
    ApiError, Context, Labels, Object, Timestamp, View,
    crd::{Crd, Version},
    json::{self, Value, json},
};

pub const API_VERSION: &str = "keda.sh/v1alpha1";
pub const FINALIZER: &str = "finalizer.keda.sh";
pub const PAUSED: &str = "autoscaling.keda.sh/paused";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub name: String,
    pub metadata: Labels,
    #[serde(default)]
    pub metric_type: String,
    #[serde(default)]
    pub use_cached_metrics: bool,
    pub authentication_ref: Option<AuthenticationRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct AuthenticationRef {
    pub name: String,
    #[serde(default)]
    pub kind: String,
}

impl Trigger {
    /// Whether the HPA reads it from the resource metrics API, so that KEDA never does.
    pub fn is_resource(&self) -> bool {
        matches!(self.kind.as_str(), "cpu" | "memory")
    }
}

pub fn check_triggers(triggers: &[Trigger]) -> Result<(), String> {
    if triggers.is_empty() {
        return Err("no triggers defined in the ScaledObject/ScaledJob".into());
    }
    for (index, trigger) in triggers.iter().enumerate() {
        let Trigger { kind, name, .. } = trigger;
        if trigger.use_cached_metrics && (trigger.is_resource() || kind == "cron") {
            return Err(format!("property \"useCachedMetrics\" is not supported for {kind:?} scaler"));
        }
        if !name.is_empty() && triggers[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(format!(
                "triggerName {name:?} is defined multiple times in the ScaledObject/ScaledJob, but it must be unique"
            ));
        }
    }
    Ok(())
}

/// Upstream spins on an interval of zero, which a virtual clock cannot.
pub fn polling_interval(seconds: Option<i32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(30).max(1).unsigned_abs().into())
}

/// Go's reading of a boolean.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// An annotation that is no boolean counts as true.
pub fn is_switched_on(object: &impl View, annotation: &str) -> bool {
    object.annotation(annotation).is_some_and(|value| parse_bool(value).unwrap_or(true))
}

/// The labels of what KEDA makes for an object: its own, and the object's but for those that an annotation excludes.
pub fn inherited_labels(owner: &impl View, name: &str, exclusions: &str) -> Labels {
    let own = [("name", name), ("version", crate::VERSION), ("part-of", owner.name()), ("managed-by", "keda-operator")];
    let mut labels: Labels = own.map(|(key, value)| (format!("app.kubernetes.io/{key}"), value.to_owned())).into();
    let excluded = |key: &str| owner.annotation(exclusions).unwrap_or_default().split(',').any(|one| one == key);
    labels.extend(owner.meta().labels.iter().filter(|(key, _)| !excluded(key)));
    labels
}

/// Only KEDA writes a status, and a poll is not repeated, so the write must not hinge on the object's version.
pub async fn write_status<S: Serialize + PartialEq + Sync>(
    cx: &Context,
    object: &impl Object,
    old: &S,
    new: &S,
) -> Result<(), ApiError> {
    if old != new {
        cx.patch_status(object, json!({"status": json::merge_diff(&json!(old), &json!(new))})).await?;
    }
    Ok(())
}

/// What the statuses of ScaledObjects and ScaledJobs have in common.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerStatus {
    pub conditions: Vec<Condition>,
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_active_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub external_metric_names: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub triggers_activity: BTreeMap<String, Activity>,
    pub triggers_types: Option<String>,
    pub authentications_types: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Activity {
    pub is_active: bool,
}

/// Unlike most conditions, it has no times.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

impl TriggerStatus {
    /// Fills in what does not depend on any reading.
    pub fn describe(&mut self, triggers: &[Trigger]) {
        for (kind, holds) in [("Ready", None), ("Active", None), ("Fallback", None), ("Paused", Some(false))] {
            if self.condition(kind).is_none() {
                self.set(kind, holds, "", "");
            }
        }
        let distinct = |names: Vec<&str>| {
            let firsts = names.iter().enumerate().filter(|(index, name)| !names[..*index].contains(name));
            Some(firsts.map(|(_, name)| *name).collect::<Vec<_>>().join(","))
        };
        let authentications = triggers.iter().filter_map(|trigger| trigger.authentication_ref.as_ref());
        self.triggers_types = distinct(triggers.iter().map(|trigger| trigger.kind.as_str()).collect());
        self.authentications_types = distinct(authentications.map(|reference| reference.name.as_str()).collect());
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// `None` for Unknown.
    pub fn holds(&self, kind: &str) -> Option<bool> {
        self.condition(kind).and_then(|condition| parse_bool(&condition.status))
    }

    pub fn message(&self, kind: &str) -> &str {
        self.condition(kind).map_or("", |condition| &condition.message)
    }

    pub fn set(&mut self, kind: &str, holds: Option<bool>, reason: &str, message: &str) {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        if self.condition(kind).is_some_and(|it| it.status == status && it.reason == reason && it.message == message) {
            return;
        }
        let condition =
            Condition { kind: kind.into(), status: status.into(), reason: reason.into(), message: message.into() };
        match self.conditions.iter_mut().find(|existing| existing.kind == kind) {
            Some(existing) => *existing = condition,
            None => self.conditions.push(condition),
        }
    }

    /// The API keeps whole seconds.
    pub fn set_last_active(&mut self, time: Timestamp) {
        self.last_active_time = Timestamp::from_second(time.as_second()).ok();
    }

    pub fn set_active(&mut self, active: bool) {
        if active {
            self.set("Active", Some(true), "ScalerActive", "Scaling is performed because triggers are active");
        } else {
            self.set(
                "Active",
                Some(false),
                "ScalerNotActive",
                "Scaling is not performed because triggers are not active",
            );
        }
    }

    /// `kind` is the object's.
    pub fn set_trigger_error(&mut self, kind: &str, others_active: bool) {
        if others_active {
            let message = format!("Some triggers defined in {kind} are not working correctly");
            self.set("Ready", None, "PartialTriggerError", &message);
        } else {
            self.set(
                "Ready",
                Some(false),
                "TriggerError",
                &format!("Triggers defined in {kind} are not working correctly"),
            );
        }
    }

    pub fn set_check_failed(&mut self, kind: &str, message: &str) {
        self.set("Ready", Some(false), &format!("{kind}CheckFailed"), message);
        self.set("Active", None, "UnknownState", &format!("{kind} check failed"));
    }

    pub fn set_activity(&mut self, active: &[String]) {
        let activity = |name: &String| (name.clone(), Activity { is_active: active.contains(name) });
        self.triggers_activity = self.external_metric_names.iter().map(activity).collect();
    }
}

pub fn crds() -> Vec<Value> {
    let scaling = |version: Version, conditions: &[&str]| {
        let sized =
            version.column("Min", "integer", ".spec.minReplicaCount").column("Max", "integer", ".spec.maxReplicaCount");
        let status = |version: Version, kind: &&str| {
            version.column(kind, "string", &format!(".status.conditions[?(@.type==\"{kind}\")].status"))
        };
        (conditions.iter().fold(sized, status))
            .column("Triggers", "string", ".status.triggersTypes")
            .column("Authentications", "string", ".status.authenticationsTypes")
            .column("Age", "date", ".metadata.creationTimestamp")
    };
    let objects = Version::new::<ObjectSpec>("v1alpha1")
        .status::<ObjectStatus>()
        .column("ScaleTargetKind", "string", ".status.scaleTargetKind")
        .column("ScaleTargetName", "string", ".spec.scaleTargetRef.name");
    let jobs = Version::new::<JobSpec>("v1alpha1").status::<TriggerStatus>();
    let authentications = || {
        Version::new::<AuthenticationSpec>("v1alpha1")
            .status::<AuthenticationStatus>()
            .column("PodIdentity", "string", ".spec.podIdentity.provider")
            .column("Secret", "string", ".spec.secretTargetRef[*].name")
            .column("Env", "string", ".spec.env[*].name")
            .column("VaultAddress", "string", ".spec.hashiCorpVault.address")
            .wide_column("ScaledObjects", "string", ".status.scaledobjects")
            .wide_column("ScaledJobs", "string", ".status.scaledjobs")
    };
    [
        (
            Crd::namespaced(&ScaledObject::RESOURCE).short_names(&["so"]),
            scaling(objects, &["Ready", "Active", "Fallback", "Paused"]),
        ),
        (Crd::namespaced(&ScaledJob::RESOURCE).short_names(&["sj"]), scaling(jobs, &["Ready", "Active", "Paused"])),
        (Crd::namespaced(&AUTHENTICATIONS).short_names(&["ta", "triggerauth"]), authentications()),
        (Crd::cluster_scoped(&CLUSTER_AUTHENTICATIONS).short_names(&["cta", "clustertriggerauth"]), authentications()),
    ]
    .into_iter()
    .map(|(crd, mut version)| {
        version.schema()["required"] = json!(["spec"]);
        crd.version(version).build()
    })
    .collect()
}
