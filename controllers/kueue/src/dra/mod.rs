//! What a Workload is charged for devices, or why it cannot be queued.
//!
//! Follows `NeedsDRAReconcile` in `pkg/dra`, and the part of the Workload controller's `Reconcile` that calls that package.

mod claims;
mod extended;
mod retries;
mod selectors;

use std::fmt;

pub use retries::Retries;
use towtank_objects::{DeviceClass, PodSpec, ResourceClaimTemplate, ResourceSlice};
use towtank_runtime::{Cache, Context, FieldError, Object, Raw, View, field, json::Value};

use crate::{
    api::Workload,
    config::Config,
    demand::Amounts,
    release::{FeatureGate, rules::devices as rules},
};

/// Whether a CEL selector takes a device. The arguments are the expression, the driver and the device.
pub type Matcher = fn(&str, &str, &Value) -> Result<bool, String>;

const INTERNAL: &str = "InternalError";

/// For one pod of a pod set.
#[derive(Debug, Default, Hash)]
pub struct Charge {
    added: Amounts,
    /// The extended resources that are charged among those instead.
    replaced: Vec<String>,
}

impl Charge {
    fn add(&mut self, resource: &str, amount: impl Into<i128>) {
        *self.added.entry(resource.to_owned()).or_default() += amount.into();
    }

    /// After exclusions and transformations, which so do not touch it.
    pub fn apply(&self, amounts: &mut Amounts) {
        amounts.retain(|name, _| !self.replaced.contains(name));
        self.added.iter().for_each(|(name, amount)| *amounts.entry(name.clone()).or_default() += amount);
    }
}

/// Its `Display` is the message of `QuotaReserved`.
#[derive(Debug)]
pub enum Refusal {
    Disabled,
    /// A pod names a ResourceClaim, and not a template.
    SharedClaim {
        gate: FeatureGate,
    },
    Invalid(Vec<FieldError>),
}

impl Refusal {
    /// That of `Requeued`.
    pub fn brief(&self) -> String {
        match self {
            Self::SharedClaim { .. } => "DRA resource claims not supported".to_owned(),
            _ => self.to_string(),
        }
    }

    pub fn is_retried(&self, config: &Config) -> bool {
        let Self::Invalid(errors) = self else { return false };
        config.follows(rules::EVERY_FAULT_IS_RETRIED) || errors.iter().any(|error| error.reason == INTERNAL)
    }
}

impl From<FieldError> for Refusal {
    fn from(error: FieldError) -> Self {
        Self::Invalid(vec![error])
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disabled => {
                f.write_str("Workload uses DRA resources but the KueueDRAIntegration feature gate is not enabled")
            }
            Self::SharedClaim { gate } => write!(f, "{} feature does not support use of resource claims", gate.name()),
            Self::Invalid(errors) => f.write_str(&field::aggregate(errors)),
        }
    }
}

fn internal(path: impl fmt::Display, detail: impl fmt::Display) -> FieldError {
    FieldError { reason: INTERNAL, field: path.to_string(), message: format!("Internal error: {detail}") }
}

/// As controller-runtime's cache words it.
fn not_found<T: Object>(name: &str) -> String {
    format!("{}.resource.k8s.io {name:?} not found", T::RESOURCE.kind)
}

fn main_gate(config: &Config) -> FeatureGate {
    match config.follows(rules::GATES_ARE_NAMED_AFTER_KUEUE) {
        true => FeatureGate::KueueDRAIntegration,
        false => FeatureGate::DynamicResourceAllocation,
    }
}

#[derive(Clone)]
pub struct Devices {
    templates: Cache<ResourceClaimTemplate>,
    classes: Cache<DeviceClass>,
    slices: Cache<ResourceSlice>,
    /// With their counters, if a mapping reads any.
    whole_slices: Option<Cache<Raw>>,
    matcher: Matcher,
}

impl Devices {
    /// Nothing is watched while the gate is off.
    pub fn new(cx: &Context, config: &Config, matcher: Matcher) -> Option<Self> {
        let mut mappings = config.resources.device_class_mappings.iter();
        config.enabled(main_gate(config)).then(|| Self {
            templates: cx.cache(),
            classes: cx.cache(),
            slices: cx.cache(),
            whole_slices: mappings
                .any(|it| it.counters().next().is_some())
                .then(|| cx.cache_of(&ResourceSlice::RESOURCE)),
            matcher,
        })
    }
}

pub fn has_claims(workload: &Workload) -> bool {
    specs(workload).any(|spec| !spec.resource_claims.is_empty())
}

fn specs(workload: &Workload) -> impl Iterator<Item = &PodSpec> {
    workload.spec.pod_sets.iter().map(|pod_set| pod_set.template.spec())
}

/// One for each pod set, or none if it has nothing to do with devices.
pub fn charges(workload: &Workload, config: &Config, devices: Option<&Devices>) -> Result<Vec<Charge>, Refusal> {
    let entries = || specs(workload).flat_map(|spec| &spec.resource_claims);
    let names_a_claim = entries().any(|entry| entry.resource_claim_name.is_some());
    let uses_claims = names_a_claim || entries().any(|entry| entry.resource_claim_template_name.is_some());
    let Some(devices) = devices else {
        let is_refused = uses_claims && config.enabled(FeatureGate::KueueDRARejectWorkloadsWhenDRADisabled);
        return if is_refused { Err(Refusal::Disabled) } else { Ok(Vec::new()) };
    };
    let backing = extended::backing_classes(devices, config);
    if !uses_claims && !specs(workload).any(|spec| extended::is_requested(spec, &backing, config)) {
        return Ok(Vec::new());
    }
    if names_a_claim {
        return Err(Refusal::SharedClaim { gate: main_gate(config) });
    }
    let charge = |(index, pod_set): (usize, &crate::api::PodSet)| {
        let (path, mut charge) = (format!("spec.podSets[{index}].template.spec"), Charge::default());
        claims::charge(pod_set, workload.namespace(), &path, devices, config, &mut charge)?;
        extended::charge(pod_set.template.spec(), &path, &backing, config, &mut charge)?;
        Ok(charge)
    };
    workload.spec.pod_sets.iter().enumerate().map(charge).collect()
}
