//! `kueue.rs` for a build without that feature: the table of job kinds is empty, and there is never a Workload.

use serde::Deserialize;
use towtank_objects::Size;
use towtank_runtime::{Meta, Resource, View, json::Value, object};

pub(crate) static JOB_KINDS: &[JobKind] = &[];

#[derive(Clone, Copy)]
pub(crate) enum Operator {}

pub(crate) struct JobState(Operator);

type Resize = fn(&mut Value, &Size) -> Option<()>;

/// There is none, as there is no [`Operator`].
pub(crate) struct JobKind {
    pub operator: Operator,
    pub resource: Resource,
    pub state: Option<fn(&Value, &Value) -> JobState>,
    pub resize: Option<Resize>,
    pub serves: bool,
    pub shares_group: bool,
}

impl JobKind {
    pub fn named(_: &str) -> Option<&'static Self> {
        None
    }

    pub fn of_object(_: &Value) -> Option<&'static Self> {
        None
    }

    pub fn has_time_to_live(&self, _: &Value) -> bool {
        match self.operator {}
    }

    pub fn version(&self) -> &str {
        match self.operator {}
    }

    pub fn crd_name(&self) -> String {
        match self.operator {}
    }
}

impl JobState {
    pub fn as_str(&self) -> &'static str {
        match self.0 {}
    }
}

pub(crate) struct StandIns;

impl StandIns {
    pub fn start_on_demand(&self) {}

    pub fn acts(&self, operator: Operator) -> bool {
        match operator {}
    }

    pub fn started(&self) -> impl Iterator<Item = &'static str> {
        std::iter::empty()
    }
}

/// Only a test that brings Kueue's CRDs has any.
#[derive(Deserialize)]
pub(crate) struct Workload {
    pub metadata: Meta,
}

object!(Workload, "kueue.x-k8s.io/v1beta2", "Workload", "workloads");

impl Workload {
    pub fn title(&self) -> String {
        format!("Workload {}", self.key())
    }
}
