//! Empties a deleted namespace, and then lets it go.
//!
//! Upstream: `deleteAllContent` in `pkg/controller/namespace/deletion/namespaced_resources_deleter.go`, and
//! `status_condition_utils.go` beside it.

use std::{collections::BTreeMap, time::Duration};

use towtank_objects::*;
use towtank_runtime::{
    json::{Value, json},
    later, *,
};

use crate::{
    discovery::{Item, Kind, Kinds},
    pods::{all_ok, tolerate_absence},
    waiting::Waiting,
};

const FINALIZER: &str = "kubernetes";
const EVENTS: Resource = Resource::new("v1", "Event", "events");
/// Upstream gives other API servers this long to learn that the namespace is closed.
const GRACE: Duration = Duration::from_secs(5);

pub struct NamespaceDeletion {
    cx: Context,
    namespaces: Feed<Namespace>,
    /// Followed only while a namespace is being emptied.
    kinds: Kinds,
}

impl NamespaceDeletion {
    pub fn new(cx: Context) -> Self {
        Self { namespaces: cx.feed(), kinds: Kinds::default(), cx }
    }

    fn content(&self, namespace: &str) -> Vec<(&Kind, Item)> {
        self.kinds
            .iter()
            .flat_map(|kind| kind.items.in_namespace(namespace).into_iter().map(move |item| (kind, item)))
            .collect()
    }

    async fn delete_all(&self, targets: Vec<ObjectRef>) -> Result<(), ApiError> {
        all_ok(join_all(targets.iter().map(|target| self.cx.delete(target, Delete::Gracefully))).await)
    }

    /// Pods go first, so that none outlives the policies that confine it.
    fn due(&self, namespace: &str) -> Vec<(&Kind, Item)> {
        let mut content = self.content(namespace);
        let has_pods = content.iter().any(|(kind, _)| kind.resource == Pod::RESOURCE);
        content.retain(|(kind, _)| has_pods == (kind.resource == Pod::RESOURCE));
        content
    }

    fn next_to_delete(&self, namespace: &str) -> Vec<ObjectRef> {
        let untouched =
            self.due(namespace).into_iter().filter(|(_, item)| item.metadata().deletion_timestamp.is_none());
        untouched.map(|(kind, item)| kind.reference(item.metadata())).collect()
    }

    async fn report(&self, namespace: &Namespace, refusal: Option<&ApiError>) -> Result<(), ApiError> {
        let stored = self.cx.get(&namespace.reference().path()).await?;
        let old: Option<Vec<Condition>> = json::from_value(&stored["status"]["conditions"])?;
        let (mut all, mut is_changed) = (old.unwrap_or_default(), false);
        // As upstream, nothing is counted while pods remain.
        let mut remaining = self.due(namespace.name());
        remaining.retain(|(kind, _)| kind.resource != Pod::RESOURCE);
        for condition in conditions(&remaining, refusal, self.cx.clock().stamp()) {
            is_changed |= all.set(condition);
        }
        if is_changed {
            self.cx.patch_status(namespace, json!({"status": {"conditions": all}})).await?;
        }
        Ok(())
    }

    async fn finalize(&self, namespace: &Namespace) -> Result<(), ApiError> {
        let events = self.cx.get(&EVENTS.path(namespace.name())).await?;
        let named = |event: &Value| EVENTS.named(namespace.name(), json::text(&event["metadata"]["name"]));
        self.delete_all(json::items(&events["items"]).iter().map(named).collect()).await?;
        let mut object = self.cx.get(&namespace.reference().path()).await?;
        json::list_at(&mut object, &["spec"], "finalizers").retain(|finalizer| finalizer != FINALIZER);
        tolerate_absence(self.cx.replace(namespace, "/finalize", &object).await)
    }
}

fn conditions(remaining: &[(&Kind, Item)], refusal: Option<&ApiError>, now: Timestamp) -> [Condition; 5] {
    let (mut kinds, mut finalizers) = (BTreeMap::<String, usize>::new(), BTreeMap::<String, usize>::new());
    for (Kind { resource, .. }, item) in remaining {
        *kinds.entry(format!("{}.{} has", resource.plural, resource.group())).or_default() += 1;
        item.metadata().finalizers.iter().for_each(|it| *finalizers.entry(format!("{it} in")).or_default() += 1);
    }
    let counted = |lead: &str, counts: BTreeMap<String, usize>| {
        let parts = Vec::from_iter(counts.iter().map(|(what, count)| format!("{what} {count} resource instances")));
        (!parts.is_empty()).then(|| format!("{lead}: {}", parts.join(", ")))
    };
    let condition = |kind, trouble: Option<(&str, String)>, (reason, message): (&str, &str)| match trouble {
        Some((reason, message)) => Condition::new(kind, true, reason, message, now),
        None => Condition::new(kind, false, reason, message, now),
    };
    [
        condition(
            "NamespaceDeletionDiscoveryFailure",
            None,
            ("ResourcesDiscovered", "All resources successfully discovered"),
        ),
        condition(
            "NamespaceDeletionGroupVersionParsingFailure",
            None,
            ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
        ),
        condition(
            "NamespaceDeletionContentFailure",
            refusal.map(|error| {
                ("ContentDeletionFailed", format!("Failed to delete all resource types, 1 remaining: {error}"))
            }),
            ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
        ),
        condition(
            "NamespaceContentRemaining",
            counted("Some resources are remaining", kinds).map(|message| ("SomeResourcesRemain", message)),
            ("ContentRemoved", "All content successfully removed"),
        ),
        condition(
            "NamespaceFinalizersRemaining",
            counted("Some content in the namespace has finalizers remaining", finalizers)
                .map(|message| ("SomeFinalizersRemain", message)),
            ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
        ),
    ]
}

fn is_to_be_emptied(namespace: &Namespace) -> bool {
    namespace.is_deleting() && namespace.spec.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
}

impl Controller for NamespaceDeletion {
    type Key = String;

    fn observe(&mut self, queue: &mut Queue<String>) {
        let own = self.namespaces.drain().into_iter().map(|change| change.latest().name().to_owned());
        let content =
            self.kinds.changed().into_iter().flat_map(|kind| kind.items.drain()).filter_map(|(old, new)| new.or(old));
        for name in own.chain(content.map(|item| item.metadata().namespace.to_string())) {
            if self.namespaces.find("", &name).is_some_and(|namespace| is_to_be_emptied(&namespace)) {
                queue.add_when_calm(name);
            }
        }
    }

    async fn reconcile(&mut self, name: &String) -> Result<Wake, ApiError> {
        let Some(namespace) = self.namespaces.find("", name).filter(|it| is_to_be_emptied(it)) else {
            return Ok(Wake::OnChange);
        };
        let start = later(namespace.metadata.deletion_timestamp.unwrap_or_default(), GRACE);
        if start > self.cx.now() {
            return Ok(Wake::At(start));
        }
        self.kinds.discover(&self.cx, |_| true).await?;
        let deleted = self.delete_all(self.next_to_delete(name)).await;
        // Otherwise the last pods have just gone, and the next pass takes the rest.
        if deleted.is_err() || self.next_to_delete(name).is_empty() {
            self.report(&namespace, deleted.as_ref().err()).await?;
        }
        deleted?;
        if let Some((kind, item)) =
            self.content(name).iter().min_by_key(|(_, item)| item.metadata().deletion_timestamp.is_none())
        {
            let Meta { name, finalizers, .. } = item.metadata();
            let (kind, name, finalizers) = (kind.resource.kind.to_string(), name.to_string(), finalizers.to_vec());
            self.cx.set_verdict(&namespace, Waiting::ContentRemaining { kind, name, finalizers });
            return Ok(Wake::OnChange);
        }
        self.finalize(&namespace).await?;
        self.cx.clear_verdict(&namespace);
        if !self.namespaces.list().iter().any(|other| is_to_be_emptied(other)) {
            self.kinds = Kinds::default();
        }
        Ok(Wake::OnChange)
    }
}
