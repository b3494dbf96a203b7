//! Node classes: each cloud's own kind of settings for a pool's nodes, behind one face.

mod aks;
mod ec2;

use std::{pin::Pin, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towtank_cloud::{InstanceType, NodeSettings};
use towtank_objects::Condition;
use towtank_runtime::{ApiError, Context, Feed, Meta, Object, crd::Crd};

use crate::{
    api::{ConditionWriter, NodeClassRef},
    config::CapacityReservation,
};

/// One row for each cloud.
const KINDS: [NodeClassKind; 2] = [
    NodeClassKind { crd: aks::crd, watch: watch::<aks::AksNodeClass> },
    NodeClassKind { crd: ec2::crd, watch: watch::<ec2::Ec2NodeClass> },
];

struct NodeClassKind {
    crd: fn() -> Crd,
    watch: fn(&Context) -> Box<dyn Watch>,
}

pub trait NodeClass: Send + Sync {
    fn metadata(&self) -> &Meta;

    fn status(&self) -> &NodeClassStatus;

    /// Covers all that makes a node drift by changing.
    fn hash(&self) -> String;

    /// Covers all that makes its catalogue differ from that of another class of its kind.
    fn sizing(&self) -> String;

    /// With these the built-in sizes are read.
    fn node_settings(&self) -> NodeSettings;

    /// A size of any catalogue as a node of this class has it, if it can have it.
    fn shape(&self, size: InstanceType) -> Option<InstanceType>;

    /// The provider's labels that follow from the class. One without a value is well known, but absent.
    fn labels(&self) -> Vec<(&'static str, Option<&'static str>)>;

    /// The ID of the image that a new node gets, if a node with another one drifts.
    fn image(&self) -> Option<String> {
        None
    }

    /// Whether its kind knows of capacity reservations.
    fn can_reserve(&self) -> bool {
        false
    }

    fn selects(&self, _: &CapacityReservation) -> bool {
        false
    }

    /// Whether it asks for capacity reservations.
    fn seeks_reservations(&self) -> bool {
        false
    }

    /// Those that `Ready` sums up.
    fn conditions(&self) -> &'static [&'static str] {
        &[]
    }

    /// The fields in use by which the provider would rule out sizes or change their resources.
    fn unmodelled(&self) -> Vec<&'static str>;
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct NodeClassStatus {
    pub conditions: Vec<Condition>,
}

pub fn crds() -> impl Iterator<Item = Crd> {
    KINDS.into_iter().map(|kind| (kind.crd)())
}

/// The node classes of every kind.
pub struct NodeClasses(Vec<Box<dyn Watch>>);

pub struct NodeClassChange {
    pub class: NodeClassRef,
    pub alters_spec: bool,
}

impl NodeClasses {
    pub fn new(cx: &Context) -> Self {
        Self(KINDS.iter().map(|kind| (kind.watch)(cx)).collect())
    }

    pub fn find(&self, class: &NodeClassRef) -> Option<Arc<dyn NodeClass>> {
        self.of_kind(class)?.find(&class.name)
    }

    pub fn drain(&self) -> Vec<NodeClassChange> {
        self.0.iter().flat_map(|watch| watch.changes()).collect()
    }

    /// A class is ready once it exists. Each of `warnings` is given about it.
    pub async fn make_ready(&self, cx: &Context, class: &NodeClassRef, warnings: Vec<String>) -> Result<(), ApiError> {
        match self.of_kind(class) {
            Some(watch) => watch.make_ready(cx, &class.name, warnings).await,
            None => Ok(()),
        }
    }

    fn of_kind(&self, class: &NodeClassRef) -> Option<&dyn Watch> {
        self.0.iter().map(Box::as_ref).find(|watch| watch.is_kind_of(class))
    }
}

type Write<'a> = Pin<Box<dyn Future<Output = Result<(), ApiError>> + Send + 'a>>;

/// The feed of one kind, without its type.
trait Watch: Send + Sync {
    fn is_kind_of(&self, class: &NodeClassRef) -> bool;

    fn find(&self, name: &str) -> Option<Arc<dyn NodeClass>>;

    fn changes(&self) -> Vec<NodeClassChange>;

    fn make_ready<'a>(&'a self, cx: &'a Context, name: &'a str, warnings: Vec<String>) -> Write<'a>;
}

struct Watched<T>(Feed<T>);

fn watch<T: NodeClass + Object>(cx: &Context) -> Box<dyn Watch> {
    Box::new(Watched::<T>(cx.feed()))
}

impl<T: NodeClass + Object> Watch for Watched<T> {
    fn is_kind_of(&self, class: &NodeClassRef) -> bool {
        T::RESOURCE.group() == class.group && T::RESOURCE.kind == class.kind
    }

    fn find(&self, name: &str) -> Option<Arc<dyn NodeClass>> {
        Some(self.0.find("", name)?)
    }

    fn changes(&self) -> Vec<NodeClassChange> {
        let changes = self.0.drain().into_iter().map(|change| NodeClassChange {
            class: NodeClassRef {
                group: T::RESOURCE.group().to_owned(),
                kind: T::RESOURCE.kind.into_owned(),
                name: change.latest().name().to_owned(),
            },
            alters_spec: change.alters(|class| class.metadata().generation),
        });
        changes.collect()
    }

    fn make_ready<'a>(&'a self, cx: &'a Context, name: &'a str, warnings: Vec<String>) -> Write<'a> {
        Box::pin(async move {
            let Some(class) = self.0.find("", name) else { return Ok(()) };
            class.unmodelled().into_iter().for_each(|field| cx.not_modelled(&*class, field));
            warnings.into_iter().for_each(|warning| cx.warn(&*class, warning));
            let (mut status, generation) = (class.status().clone(), class.metadata().generation);
            let mut writer =
                ConditionWriter { conditions: &mut status.conditions, generation, now: cx.clock().stamp() };
            class.conditions().iter().for_each(|kind| writer.holds(kind));
            writer.derive_ready(class.conditions());
            cx.update_status(&*class, class.status(), &status).await
        })
    }
}

#[cfg(test)]
mod tests {
    use towtank_cloud::KarpenterProfile;
    use towtank_runtime::json::text;

    use super::*;

    #[test]
    fn each_profiles_node_class_has_a_row() {
        let specs: Vec<_> = crds().map(|crd| crd.build()["spec"].clone()).collect();
        for profile in KarpenterProfile::all() {
            let wanted = (profile.node_class_group, profile.node_class_kind);
            assert!(specs.iter().any(|it| (text(&it["group"]), text(&it["names"]["kind"])) == wanted));
        }
    }
}
