//! Why a controller keeps something as it is, as a value. Each system has types of its own.

use std::fmt::Debug;

use crate::{Key, json::Text};

pub trait Reason: Debug + Send + Sync + 'static {
    /// For people: the reason first, then any details. A state that is in order has none, and stays out of reports.
    fn lines(&self) -> Vec<String>;

    /// What an explanation adds to the lines, such as the arithmetic.
    fn workings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether it is advice about the input, which stands once however many objects it is given for.
    fn is_hint(&self) -> bool {
        false
    }

    /// Whether it says when nodes go, which does not concern a pod that waits for one.
    fn is_about_removal(&self) -> bool {
        false
    }

    /// What it comes to, for a finding. Analysis goes by this, and never by the wording.
    fn obstacles(&self) -> Vec<Obstacle> {
        Vec::new()
    }

    /// The other objects that it blames, whose own verdicts may explain it further.
    fn blames(&self) -> Vec<Blamed> {
        Vec::new()
    }
}

/// A job that holds quota, an AdmissionCheck, a pool, a NodePool, a NodeClaim or a PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blamed {
    pub kind: Text,
    pub key: Key,
}

/// What time alone will not lift. Its texts are only for showing.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// A pod keeps the node. Karpenter names only the budget, and so no pod.
    Pinned { pin: Pin, pod: Option<Key>, why: String },
    /// Nobody will answer the ProvisioningRequest.
    Unanswered { why: String, remedy: String },
    /// The Workload asks for a resource that its ClusterQueue does not list.
    UncoveredResource { resource: String },
}

/// Why a pod cannot be moved off its node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pin {
    NotReplicated,
    NotSafeToEvictAnnotation,
    LocalStorageRequested,
    NotEnoughPdb,
    MultiplePdbs,
    DoNotDisruptAnnotation,
}
