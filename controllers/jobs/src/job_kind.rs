//! What a job kind has to say of itself, and the row that is made of it.

use towtank_kueue::Integration;
use towtank_runtime::{Context, Manager, Resource, json::Value};

use crate::{
    JOB_KINDS, KEEP_FOR_ANNOTATION, Operator, Size, StandIns,
    outline::{self, Slip},
    sighting::{self, Sightings},
    stand_in::{self, Operated},
};

/// Takes an object's spec and status.
pub type ReadState = fn(&Value, &Value) -> JobState;

/// Gives an object's workers a size. It gives nothing if the object has none.
pub type Resize = fn(&mut Value, &Size) -> Option<()>;

/// The constants have no defaults, so that a new kind has to decide each. [`JobKind`] says what they mean.
pub(crate) trait Kind: Operated {
    /// Absent if Kueue manages only what it makes.
    const INTEGRATION: Option<Integration>;
    const STATE: Option<ReadState>;
    const RESIZE: Option<Resize>;
    const SERVES: bool;
    const SHARES_GROUP: bool;

    /// Its own, and those of the kinds that only it reads.
    fn crds() -> Vec<Value>;

    /// The fields of its spec that size it, as [`outline`] takes them.
    fn outline() -> Value;
}

pub struct JobKind {
    pub resource: Resource,
    /// Its name in the cluster file's `operators`.
    pub operator: Operator,
    /// Absent for a kind that is no job or service in its own right, and whose conditions tell its state.
    pub state: Option<ReadState>,
    /// Absent for a kind that cannot be the template of a load.
    pub resize: Option<Resize>,
    /// It becomes ready, and never ends.
    pub serves: bool,
    /// Its API group has other kinds, which may not be served.
    pub shares_group: bool,
    pub follow: fn(&Context) -> Sightings,
    pub(crate) integration: Option<Integration>,
    pub(crate) crds: fn() -> Vec<Value>,
    outline: fn() -> Value,
    pub(crate) duties: stand_in::Duties,
    pub(crate) install: fn(&Manager, &'static JobKind, StandIns),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    Suspended,
    Running,
    Complete,
    Failed,
    NotReady,
    Ready,
}

impl JobKind {
    pub(crate) const fn of<K: Kind>(operator: Operator) -> Self {
        Self {
            resource: K::RESOURCE,
            operator,
            state: K::STATE,
            resize: K::RESIZE,
            serves: K::SERVES,
            shares_group: K::SHARES_GROUP,
            follow: sighting::follow::<K>,
            integration: K::INTEGRATION,
            crds: K::crds,
            outline: K::outline,
            duties: K::DUTIES,
            install: stand_in::install::<K>,
        }
    }

    /// By its kind alone, as an owner reference or a table gives it.
    pub fn named(kind: &str) -> Option<&'static Self> {
        JOB_KINDS.iter().find(|row| row.resource.kind == kind)
    }

    pub fn of_object(object: &Value) -> Option<&'static Self> {
        Self::named(object["kind"].as_str()?).filter(|row| object["apiVersion"] == *row.resource.api_version)
    }

    pub fn first_slip(&self, object: &Value) -> Option<Slip> {
        outline::first_slip(&(self.outline)(), &object["spec"], "spec")
    }

    /// Its name in Kueue's `integrations.frameworks`.
    pub fn framework(&self) -> Option<&'static str> {
        self.integration.as_ref().map(Integration::name)
    }

    /// Whether the object says how long it is kept after its end.
    pub fn has_time_to_live(&self, object: &Value) -> bool {
        object["metadata"]["annotations"].get(KEEP_FOR_ANNOTATION).is_some()
            || self.duties.time_to_live.is_some_and(|pointer| object["spec"].pointer(pointer).is_some())
    }

    pub fn version(&self) -> &str {
        self.resource.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// As kubectl takes it: `rayjobs.ray.io`.
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.resource.plural, self.resource.group())
    }
}

impl JobState {
    /// An ending goes before a suspension.
    pub(crate) fn of(complete: bool, failed: bool, suspended: bool) -> Self {
        match (complete, failed, suspended) {
            (true, ..) => Self::Complete,
            (_, true, _) => Self::Failed,
            (.., true) => Self::Suspended,
            _ => Self::Running,
        }
    }

    pub(crate) fn of_service(ready: bool, suspended: bool) -> Self {
        match (suspended, ready) {
            (true, _) => Self::Suspended,
            (_, true) => Self::Ready,
            _ => Self::NotReady,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Suspended => "Suspended",
            Self::Running => "Running",
            Self::Complete => "Complete",
            Self::Failed => "Failed",
            Self::NotReady => "NotReady",
            Self::Ready => "Ready",
        }
    }
}
