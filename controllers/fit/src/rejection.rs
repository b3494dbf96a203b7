//! Why a node cannot take a pod, in kube-scheduler's words.

use std::collections::BTreeMap;

use towtank_objects::Pod;
use towtank_runtime::PODS;

/// The first filter that a node fails, by its plugin's name. They are listed in the order they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    /// The pod names other nodes through `matchFields`.
    NodeAffinityPreFilter,
    /// One of its claims is of no use on any node.
    VolumePreFilter,
    NodeUnschedulable,
    TaintToleration,
    /// The profile's `addedAffinity`.
    AddedAffinity,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit {
        /// One bit for each of the pod's requests, in the order of [`Resources::iter`](towtank_runtime::Resources::iter).
        lacking: u64,
        /// The node would be too small even if it were empty.
        too_small: bool,
    },
    DiskConflict,
    ReadWriteOncePodConflict,
    NodeVolumeLimits,
    VolumeBinding(crate::BindingConflicts),
    VolumeZone,
    PodTopologySpreadMissingLabel,
    PodTopologySpread,
    InterPodAffinity,
    InterPodAntiAffinity,
    ExistingPodsAntiAffinity,
    DynamicResources(crate::devices::DeviceRejection),
}

impl Rejection {
    /// Whether removing pods from the node could change the answer.
    pub fn preemption_can_help(self) -> bool {
        match self {
            Self::NodeResourcesFit { too_small, .. } => !too_small,
            Self::NodePorts | Self::PodTopologySpread | Self::InterPodAntiAffinity | Self::ExistingPodsAntiAffinity => {
                true
            }
            Self::DiskConflict | Self::ReadWriteOncePodConflict | Self::NodeVolumeLimits => true,
            _ => false,
        }
    }

    pub fn is_about_volumes(self) -> bool {
        self == Self::VolumePreFilter || (Self::DiskConflict..=Self::VolumeZone).contains(&self)
    }

    /// One reason, or one for each resource that is lacking. `pod` is the one that was rejected.
    pub fn reasons(self, pod: &Pod) -> Vec<String> {
        let reason = match self {
            Self::NodeAffinityPreFilter => "didn't satisfy plugin(s) [NodeAffinity]",
            Self::NodeUnschedulable => "were unschedulable",
            Self::TaintToleration => "had untolerated taint(s)",
            Self::AddedAffinity => "didn't match scheduler-enforced node affinity",
            Self::NodeAffinity => "didn't match Pod's node affinity/selector",
            Self::NodePorts => "didn't have free ports for the requested pod ports",
            Self::NodeResourcesFit { lacking, .. } => return shortages(pod, lacking),
            Self::VolumePreFilter => "didn't satisfy plugin(s) [VolumeBinding]",
            Self::DiskConflict => "had no available disk",
            Self::ReadWriteOncePodConflict => {
                "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
            }
            Self::NodeVolumeLimits => "exceed max volume count",
            Self::VolumeBinding(conflicts) => return conflicts.reasons(),
            Self::VolumeZone => "had no available volume zone",
            Self::PodTopologySpreadMissingLabel => {
                "didn't match pod topology spread constraints (missing required label)"
            }
            Self::PodTopologySpread => "didn't match pod topology spread constraints",
            Self::InterPodAffinity => "didn't match pod affinity rules",
            Self::InterPodAntiAffinity => "didn't match pod anti-affinity rules",
            Self::ExistingPodsAntiAffinity => "didn't satisfy existing pods anti-affinity rules",
            Self::DynamicResources(rejection) => return vec![rejection.reason().to_owned()],
        };
        vec![format!("node(s) {reason}")]
    }
}

/// Requests beyond the 64th share the last bit.
pub(super) fn bit_of_request(index: usize) -> u64 {
    1 << index.min(63)
}

fn shortages(pod: &Pod, lacking: u64) -> Vec<String> {
    let requests = pod.requests().iter().enumerate();
    let mut names: Vec<&str> =
        requests.filter(|(index, _)| lacking & bit_of_request(*index) != 0).map(|(_, (name, _))| name).collect();
    names.sort_by_key(|name| *name != PODS);
    let describe = |name| if name == PODS { "Too many pods".to_owned() } else { format!("Insufficient {name}") };
    names.into_iter().map(describe).collect()
}

/// How many nodes gave each rejection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rejections(BTreeMap<Rejection, usize>);

impl Rejections {
    pub fn add(&mut self, rejection: Rejection, nodes: usize) {
        if nodes > 0 {
            *self.0.entry(rejection).or_default() += nodes;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rejection, usize)> {
        self.0.iter().map(|(rejection, nodes)| (*rejection, *nodes))
    }

    /// `1 node(s) had untolerated taint(s), 2 Insufficient cpu`, with any `further` reasons and their counts.
    pub fn summary(&self, pod: &Pod, further: &[(&str, usize)]) -> String {
        let mut counts: BTreeMap<String, usize> = further
            .iter()
            .filter(|(_, nodes)| *nodes > 0)
            .map(|(reason, nodes)| (reason.to_string(), *nodes))
            .collect();
        for (rejection, nodes) in self.iter() {
            rejection.reasons(pod).into_iter().for_each(|reason| *counts.entry(reason).or_default() += nodes);
        }
        let mut entries: Vec<String> = counts.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
        entries.sort();
        entries.join(", ")
    }
}
