//! Which changes to the cluster earn a rejected pod another attempt: upstream's queueing hints.

use std::sync::Arc;

use towtank_runtime::{
    Change, Resources, View,
    fit::{NamespaceLabels, Rejection, SpreadRule, term_selects},
    objects::{Node, Pod, PodAffinityTerm},
};

use super::planner::Failure;

pub enum Happening {
    Node(Change<Node>),
    PodCame(Arc<Pod>),
    PodLeft(Arc<Pod>),
}

impl Happening {
    pub fn may_help(&self, pod: &Pod, failure: &Failure, namespaces: &NamespaceLabels) -> bool {
        let mut rejections = failure.rejections.iter().map(|(rejection, _)| rejection).peekable();
        match self {
            Self::Node(change) => rejections.peek().is_none() || rejections.any(|it| node_may_help(change, pod, it)),
            Self::PodCame(other) => rejections.any(|it| company_may_help(other, true, pod, it, namespaces)),
            Self::PodLeft(other) => rejections.any(|it| company_may_help(other, false, pod, it, namespaces)),
        }
    }
}

fn node_may_help(change: &Change<Node>, pod: &Pod, rejection: Rejection) -> bool {
    let comes_to = |allow: &dyn Fn(&Node) -> bool| {
        change.new.as_deref().is_some_and(allow) && !change.old.as_deref().is_some_and(allow)
    };
    let relabels = |key: &String| change.alters(|node| node.label(key));
    match rejection {
        Rejection::Cordoned => comes_to(&|node| !node.spec.unschedulable),
        Rejection::Taint => comes_to(&|node| pod.spec.untolerated(&node.spec.taints).is_none()),
        Rejection::NotNamed | Rejection::NodeAffinity => {
            comes_to(&|node| pod.spec.selects_node(node.name(), &node.metadata.labels))
        }
        Rejection::Ports => change.old.is_none(),
        Rejection::Resources { .. } => {
            let is_large_enough = |node: &Node| pod.requests().fits_in(&Resources::from(&node.status.allocatable));
            change.alters(|node| &node.status.allocatable) && change.new.as_deref().is_some_and(is_large_enough)
        }
        Rejection::Spread | Rejection::SpreadLabel => {
            change.alters(|node| &node.spec.taints)
                || pod.spec.topology_spread_constraints.iter().any(|constraint| relabels(&constraint.topology_key))
        }
        Rejection::PodAffinity | Rejection::PodAntiAffinity | Rejection::ExistingAntiAffinity => {
            change.new.is_some() && change.alters(|node| &node.metadata.labels)
        }
    }
}

fn company_may_help(other: &Pod, came: bool, pod: &Pod, rejection: Rejection, namespaces: &NamespaceLabels) -> bool {
    let is_about = |terms: &[PodAffinityTerm], holder: &Pod, subject: &Pod| {
        terms.iter().any(|term| term_selects(term, holder, subject, namespaces))
    };
    match rejection {
        Rejection::Ports | Rejection::Resources { .. } => !came,
        Rejection::Spread => SpreadRule::all(pod, "DoNotSchedule").iter().any(|rule| rule.is_about(pod, other)),
        Rejection::PodAffinity => is_about(&pod.spec.affinity.pod_affinity.required, pod, other),
        Rejection::PodAntiAffinity => !came && is_about(&pod.spec.affinity.pod_anti_affinity.required, pod, other),
        Rejection::ExistingAntiAffinity => {
            !came && is_about(&other.spec.affinity.pod_anti_affinity.required, other, pod)
        }
        _ => false,
    }
}
