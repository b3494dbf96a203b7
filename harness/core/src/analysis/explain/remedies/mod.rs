//! The smallest changes that might start an object sooner. They are guesses from the objects: only a run can tell.

mod node_pools;
mod order;
mod pod_priority;
mod queues;
mod quota;
mod room;
mod victims;

use std::sync::Arc;

pub(crate) use node_pools::tightened;
use towtank_objects::Pod;
use towtank_runtime::{
    Addressed, ObjectRef, View,
    json::{self, Value, json},
};

use super::Relatives;
use crate::{
    analysis::ClusterView,
    error::Result,
    input::{Scenario, kueue::Workload},
    output::sooner::{Change, Edit},
    text::Place,
};

#[derive(Clone)]
pub(crate) struct Candidate {
    pub change: Change,
    /// It would shorten any start, so beside another change it says nothing new.
    pub stands_alone: bool,
    /// A NodePool whose limits it removes, to learn from the run what they have to be.
    pub unlimited: Option<Value>,
}

/// What of an object has yet to start.
struct Waiting<'a> {
    view: ClusterView<'a>,
    subject: &'a ObjectRef,
    /// Those that Kueue has not admitted.
    workloads: Vec<Arc<Workload>>,
    /// Those that wait for a node.
    pods: Vec<Arc<Pod>>,
    is_queued: bool,
}

/// Of one setting, the smallest comes first.
pub(crate) async fn candidates(view: ClusterView<'_>, subject: &ObjectRef, input: &Scenario) -> Result<Vec<Candidate>> {
    let object = view.api().get(&subject.path()).await?.success()?;
    let family = Relatives::of(view).await.family(subject, &object);
    let mut workloads = view.cache::<Workload>().in_namespace(&subject.key.namespace);
    workloads.retain(|it| family.includes(&it.reference()) && !it.is_finished() && !it.is_admitted());
    let mut pods = family.pods;
    pods.retain(|pod| awaits_a_node(pod));
    let waiting = Waiting { view, subject, workloads, pods, is_queued: family.has_workload };

    let (queues, mut found) = (queues::Queues::of(view).await, Vec::new());
    if let Some(line) = queues.line_of(&waiting) {
        found.extend(order::holds(&line));
        found.extend(quota::raises(&line));
        found.extend(order::precedence(&line));
    }
    let room = room::Room::of(&waiting, &queues).await;
    found.extend(room.uncordonings());
    found.extend(room.larger_pools(&input.cluster));
    if room.is_needed() {
        found.extend(node_pools::without_limits(view).await?);
    }
    found.extend(pod_priority::raise(&waiting, &room, input).await);
    let mut seen = std::collections::BTreeSet::new();
    found.retain(|candidate| seen.insert(candidate.change.description.clone()));
    Ok(found.into_iter().map(|candidate| candidate.in_the_input(view, input)).collect())
}

fn awaits_a_node(pod: &Pod) -> bool {
    pod.is_active() && !pod.is_bound() && pod.spec.scheduling_gates.is_empty()
}

impl Candidate {
    fn new(setting: String, description: String, place: Option<Place>, edit: Edit) -> Self {
        let (file, line) = place.map(|place| place.file_and_line()).unzip();
        Self { change: Change { setting, description, file, line, edit }, stands_alone: false, unlimited: None }
    }

    /// Before any time has passed a user would edit the manifests, and that can start a job a loop earlier than a patch.
    fn in_the_input(self, view: ClusterView<'_>, input: &Scenario) -> Self {
        let is_written = |patch: &Value| input.only_manifest_for(patch).is_some();
        let can_be = matches!(&self.change.edit, Edit::Now { patch } if patch.iter().all(is_written));
        if can_be && view.elapsed().is_zero() { self.moved_to_the_start() } else { self }
    }

    /// At the same time as another change of the same object.
    pub fn made_like(self, other: &Self) -> Self {
        if matches!(other.change.edit, Edit::Now { .. }) { self } else { self.moved_to_the_start() }
    }

    fn moved_to_the_start(mut self) -> Self {
        if let Edit::Now { patch: manifests } = self.change.edit {
            self.change.edit = Edit::FromTheStart { node_pool: None, manifests, new_manifest: None };
        }
        self
    }

    /// Gives one field under an object's `spec` another value now.
    fn setting(view: ClusterView<'_>, object: &ObjectRef, path: &str, value: Value) -> Self {
        let (setting, place) = (format!("{path} of {object}"), view.place(&object.uid, &format!("spec.{path}")));
        let shown = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let spec =
            path.rsplit('.').fold(value, |inner, key| [(key.into(), inner)].into_iter().collect::<json::Map>().into());
        let description = format!("set {setting} to {shown}");
        Self::new(setting, description, place, Edit::Now { patch: vec![patch_of(object, spec)] })
    }
}

fn patch_of(object: &ObjectRef, spec: Value) -> Value {
    let (resource, key) = (&object.resource, &object.key);
    let mut patch =
        json!({"apiVersion": &*resource.api_version, "kind": &*resource.kind, "metadata": {"name": &*key.name}});
    if !key.namespace.is_empty() {
        patch["metadata"]["namespace"] = (*key.namespace).into();
    }
    patch["spec"] = spec;
    patch
}

/// `a, b and 3 more`
fn listed(objects: &[&Arc<impl View>]) -> String {
    const SHOWN: usize = 3;
    let names = Vec::from_iter(objects.iter().take(SHOWN).map(|object| object.key().to_string())).join(", ");
    if objects.len() > SHOWN { format!("{names} and {} more", objects.len() - SHOWN) } else { names }
}
