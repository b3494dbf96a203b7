//! The objects that an owner controls, and those it adopts or releases as labels change.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use towtank_objects::*;
use towtank_runtime::{json::json, *};

use crate::pods::tolerate_absence;

pub trait Owner: Object {
    fn selector(&self) -> &LabelSelector;
}

macro_rules! owners {
    ($($kind:ty),*) => {$(
        impl Owner for $kind {
            fn selector(&self) -> &LabelSelector {
                &self.spec.selector
            }
        }
    )*};
}

owners!(DaemonSet, Deployment, Job, ReplicaSet, ReplicationController, StatefulSet);

pub struct Dependants<T> {
    feed: Feed<T>,
    /// Those without a controller, so that no owner need search its namespace.
    strays: BTreeMap<Key, Arc<T>>,
}

impl<T: Object> Dependants<T> {
    pub fn of<O: Owner>(cx: &Context) -> Self {
        let could_be_its = |object: &T| object.controller().is_none_or(|owner| owner.kind == *O::RESOURCE.kind);
        Self { feed: cx.feed().only_of(could_be_its), strays: BTreeMap::new() }
    }

    /// Drains the feed, and tells `affected` of each owner that a change concerns.
    pub fn observe<O: Owner>(&mut self, owners: &Cache<O>, mut affected: impl FnMut(Key)) -> Vec<Change<T>> {
        let changes = self.feed.drain();
        let mut last_told = "";
        for change in &changes {
            for object in change.states() {
                match object.controller() {
                    Some(owner) if owner.uid != last_told && owner.kind == *O::RESOURCE.kind => {
                        last_told = &owner.uid;
                        affected(Key::new(object.namespace(), &owner.name));
                    }
                    Some(_) => {}
                    None => drop(self.strays.remove(&object.key())),
                }
            }
            if let Some(stray) = change.new.as_ref().filter(|new| new.controller().is_none()) {
                self.strays.insert(stray.key(), stray.clone());
                if change.alters(|object| (&object.meta().labels, object.controller())) {
                    let candidates = owners.in_namespace(stray.namespace());
                    candidates.iter().filter(|owner| selects(&***owner, stray)).for_each(|owner| affected(owner.key()));
                }
            }
        }
        changes
    }

    /// Adopts the strays that the owner selects, releases what it no longer does, and gives what it then controls.
    pub async fn claim(&self, cx: &Context, owner: &impl Owner) -> Result<Vec<Arc<T>>, ApiError> {
        self.claim_among(cx, owner, self.controlled_by(owner)).await
    }

    /// For an owner that minds only some of what it controls.
    pub async fn claim_among(
        &self,
        cx: &Context,
        owner: &impl Owner,
        controlled: Vec<Arc<T>>,
    ) -> Result<Vec<Arc<T>>, ApiError> {
        let (mut kept, lost): (Vec<_>, Vec<_>) = controlled.into_iter().partition(|it| selects(owner, it));
        if owner.is_deleting() {
            return Ok(kept);
        }
        let neighbours = self.strays.range(Key::new(owner.namespace(), "")..).map(|(_, stray)| stray);
        let neighbours = neighbours.take_while(|stray| stray.namespace() == owner.namespace());
        let adoptable: Vec<&Arc<T>> =
            neighbours.filter(|stray| !stray.is_deleting() && selects(owner, *stray)).collect();
        for object in &lost {
            tolerate_absence(cx.patch(object, relinked(object, owner.uid(), None)).await)?;
        }
        for stray in adoptable {
            kept.push(cx.patch(stray, relinked(stray, owner.uid(), Some(owner.as_controller()))).await?.parse()?);
        }
        Ok(kept)
    }

    pub fn controlled_by(&self, owner: &impl View) -> Vec<Arc<T>> {
        let mut owned = self.feed.owned_by(owner.uid());
        owned.retain(|object| object.controller().is_some_and(|controller| controller.uid == owner.uid()));
        owned
    }
}

pub fn selects(owner: &impl Owner, object: &impl View) -> bool {
    !owner.selector().is_empty() && owner.selector().matches(&object.meta().labels)
}

/// A patch that replaces the object's reference to one owner.
fn relinked(object: &impl View, uid: &str, with: Option<OwnerReference>) -> towtank_runtime::json::Value {
    let others = object.meta().owner_references.iter().filter(|owner| owner.uid != uid).cloned();
    if_unchanged(object, json!({"metadata": {"ownerReferences": Vec::from_iter(others.chain(with))}}))
}

impl<T> Deref for Dependants<T> {
    type Target = Cache<T>;

    fn deref(&self) -> &Cache<T> {
        &self.feed
    }
}

/// Queues owners whose spec changed at once. A status write, mostly the controller's own, can wait until things calm down.
pub fn queue_owners<T: View>(owners: &Feed<T>, queue: &mut Queue<Key>) {
    for change in owners.drain() {
        if change.alters(|owner| owner.meta().generation) {
            queue.add(change.latest().key());
        } else {
            queue.add_when_calm(change.latest().key());
        }
    }
}
