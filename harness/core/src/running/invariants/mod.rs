//! What must hold in every run, whatever the races. It is checked apart from the controllers that should ensure it.

mod progress;

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use towtank_objects::{Conditions, Job, Node, Pod, PodDisruptionBudget};
use towtank_runtime::{
    ApiError, Cache, Change, Context, Controller, Feed, Manager, Queue, Resources, View, Wake, duration, elapsed,
};

pub(super) use self::progress::Progress;
use super::kueue::Admissions;

const MOST_ATTEMPTS_AWAITED: i32 = 1_000;

#[derive(Clone, Default)]
pub(crate) struct Violations {
    found: Arc<Mutex<Vec<String>>>,
    pub progress: Progress,
}

impl Violations {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.found.lock())
    }
}

pub(crate) fn install(manager: &Manager, violations: Violations) {
    manager.add("invariants", move |cx| Watcher {
        pods: cx.feed(),
        admissions: Admissions::new(&cx),
        jobs: cx.feed(),
        nodes: cx.cache(),
        budgets: cx.cache(),
        suspects: BTreeSet::new(),
        violations: violations.clone(),
        cx,
    });
}

struct Watcher {
    cx: Context,
    pods: Feed<Pod>,
    admissions: Admissions,
    jobs: Feed<Job>,
    nodes: Cache<Node>,
    budgets: Cache<PodDisruptionBudget>,
    /// Nodes that a pod was just bound to.
    suspects: BTreeSet<String>,
    violations: Violations,
}

impl Watcher {
    fn report(&self, violation: String) {
        let at = duration::format(elapsed(self.cx.clock().started(), self.cx.now()));
        self.violations.found.lock().push(format!("at {at}, {violation}"));
    }

    fn see_pod(&mut self, change: &Change<Pod>) {
        self.violations.progress.see(change, |pod| pod.controller().is_none() && pod.is_finished());
        let is_evicted = |pod: &Pod| {
            pod.status
                .conditions
                .of_type("DisruptionTarget")
                .is_some_and(|found| found.reason == "EvictionByEvictionAPI")
        };
        match (&change.old, &change.new) {
            (None, Some(pod)) => {
                if let Some(job) = pod.controller().filter(|owner| self.admissions.has_never_admitted(&owner.uid)) {
                    self.report(format!("Job {}/{} has a pod and was never admitted", pod.namespace(), job.name));
                }
            }
            (Some(old), Some(pod)) if !old.is_bound() && pod.is_bound() => {
                self.suspects.insert(pod.spec.node_name.clone());
            }
            (Some(old), Some(pod)) if !is_evicted(old) && is_evicted(pod) && old.is_ready() => self.check_budgets(pod),
            _ => {}
        }
    }

    fn check_budgets(&self, evicted: &Pod) {
        for budget in self.budgets.in_namespace(evicted.namespace()).iter().filter(|budget| budget.covers(evicted)) {
            let pods = self.pods.in_namespace(evicted.namespace());
            let healthy = pods
                .iter()
                .filter(|pod| budget.covers(pod) && pod.is_active() && pod.is_ready() && pod.uid() != evicted.uid())
                .count();
            if (healthy as i64) < budget.status.desired_healthy.into() {
                self.report(format!(
                    "an eviction leaves PodDisruptionBudget {} {healthy} of the {} pods it needs",
                    budget.key(),
                    budget.status.desired_healthy
                ));
            }
        }
    }

    fn check_capacity(&self, node: &Node) {
        let mut requested = Resources::default();
        self.pods
            .linked_to(node.name())
            .iter()
            .filter(|pod| !pod.is_finished())
            .for_each(|pod| requested += pod.requests());
        if !requested.fits_in(&Resources::from(&node.status.allocatable)) {
            self.report(format!("the pods on Node {} ask for more than it has: {requested}", node.name()));
        }
    }
}

impl Controller for Watcher {
    type Key = ();

    fn observe(&mut self, _: &mut Queue<()>) {
        self.admissions.observe(&self.violations.progress).into_iter().for_each(|excess| self.report(excess));
        for change in self.jobs.drain() {
            self.violations.progress.see(&change, |job| {
                // An attempt that fails brings the end nearer too, if there is one in sight.
                let failed = job.status.failed.min(MOST_ATTEMPTS_AWAITED);
                (job.status.succeeded + failed, job.ending().is_some())
            });
        }
        self.pods.drain().iter().for_each(|change| self.see_pod(change));
        for name in std::mem::take(&mut self.suspects) {
            self.nodes.find("", &name).inspect(|node| self.check_capacity(node));
        }
    }

    async fn reconcile(&mut self, (): &()) -> Result<Wake, ApiError> {
        Ok(Wake::OnChange)
    }
}
