//! Where a Workload stands among Kueue's objects.

use std::{cmp::Reverse, sync::Arc};

use towtank_kueue::api::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Workload};
use towtank_runtime::{Cache, Resources, View};

use super::Waiting;
use crate::analysis::ClusterView;

/// Cohorts can form a circle.
const DEEPEST_TREE: usize = 100;

pub(super) struct Queues {
    pub cluster_queues: Cache<ClusterQueue>,
    pub local_queues: Cache<LocalQueue>,
    pub cohorts: Cache<Cohort>,
    pub flavors: Cache<ResourceFlavor>,
    workloads: Cache<Workload>,
}

/// The ClusterQueue in which an object waits for quota.
pub(super) struct Line<'a> {
    pub view: ClusterView<'a>,
    pub queues: &'a Queues,
    pub queue: Arc<ClusterQueue>,
    /// Never empty.
    pub own: Vec<&'a Arc<Workload>>,
    /// In the order in which they are tried.
    pub ahead: Vec<Arc<Workload>>,
    /// In any ClusterQueue, with its name.
    pub holders: Vec<(String, Arc<Workload>)>,
}

impl Queues {
    pub async fn of(view: ClusterView<'_>) -> Self {
        let (cluster_queues, local_queues) = (view.cache(), view.cache());
        let queues = Self {
            cluster_queues,
            local_queues,
            cohorts: view.cache(),
            flavors: view.cache(),
            workloads: view.cache(),
        };
        view.settle().await;
        queues
    }

    pub fn queue_of(&self, workload: &Workload) -> Option<Arc<ClusterQueue>> {
        self.cluster_queues.find("", &self.local_queues.get(&workload.local_queue())?.spec.cluster_queue)
    }

    /// From the nearest up to the root.
    pub fn cohorts_above(&self, queue: &ClusterQueue) -> Vec<String> {
        let parent = |name: &String| Some(self.cohorts.find("", name)?.spec.parent_name.clone());
        let names = std::iter::successors(Some(queue.spec.cohort_name.clone()), parent);
        names.take_while(|name| !name.is_empty()).take(DEEPEST_TREE).collect()
    }

    pub fn line_of<'a>(&'a self, waiting: &'a Waiting<'a>) -> Option<Line<'a>> {
        let own = Vec::from_iter(waiting.workloads.iter().filter(|workload| !workload.has_quota()));
        let queue = self.queue_of(own.first()?)?;
        let rank = |workload: &Workload| (Reverse(priority(workload)), workload.created(), workload.uid().to_owned());
        let last = own.iter().map(|workload| rank(workload)).max()?;
        let (mut ahead, mut holders) = (Vec::new(), Vec::new());
        for workload in self.workloads.list().into_iter().filter(|workload| !workload.is_finished()) {
            if let Some(admission) = workload.status.admission.as_ref().filter(|_| workload.has_quota()) {
                holders.push((admission.cluster_queue.clone(), workload.clone()));
            } else if workload.is_live()
                && rank(&workload) < last
                && self.queue_of(&workload).is_some_and(|its| its.name() == queue.name())
                && own.iter().all(|own| own.uid() != workload.uid())
            {
                ahead.push(workload);
            }
        }
        ahead.sort_by_cached_key(|workload| rank(workload));
        Some(Line { view: waiting.view, queues: self, queue, own, ahead, holders })
    }
}

pub(super) fn priority(workload: &Workload) -> i32 {
    workload.spec.priority.unwrap_or(0)
}

/// As Kueue counts it, if it has said.
pub(super) fn request(workload: &Workload) -> Resources {
    let (mut total, said) = (Resources::default(), &workload.status.resource_requests);
    said.iter().for_each(|request| total += &Resources::from(&request.resources));
    for set in workload.spec.pod_sets.iter().filter(|_| said.is_empty()) {
        total += &set.template.spec().requests().times(set.count.into());
    }
    total.pods = workload.pod_count();
    total
}

/// What a Workload holds of one flavor. Pods that have finished give their share back.
pub(super) fn held(workload: &Workload, flavor: &str, resource: &str) -> i64 {
    let in_flavor = workload.assignments().iter().filter(|it| it.flavors.get(resource).is_some_and(|it| it == flavor));
    let amounts = in_flavor.filter_map(|assigned| {
        let whole = Resources::amount(resource, *assigned.resource_usage.get(resource)?);
        let reclaimed = workload.status.reclaimable_pods.iter().find(|pods| pods.name == assigned.name);
        let pods = assigned.count.unwrap_or(1).max(1);
        Some(whole / i64::from(pods) * i64::from((pods - reclaimed.map_or(0, |it| it.count)).max(0)))
    });
    amounts.fold(0, i64::saturating_add)
}

/// Whether the labels and taints of a flavor leave it open to any of a Workload's pod sets.
pub(super) fn may_use(workload: &Workload, flavor: &ResourceFlavor) -> bool {
    workload.spec.pod_sets.iter().map(|set| set.template.spec()).any(|pod| {
        let agrees =
            pod.node_selector.iter().all(|(key, value)| flavor.spec.node_labels.get(key).is_none_or(|it| it == value));
        let mut taints = flavor.spec.node_taints.iter().filter(|taint| taint.repels());
        agrees && taints.all(|it| it.is_tolerated_by(&pod.tolerations) || it.is_tolerated_by(&flavor.spec.tolerations))
    })
}
