//! Why each Workload waits, and who holds what it needs.
//!
//! It is worked out when it is asked for: every admission changes the answer for all that wait behind it.

mod inquiry;
mod quota;
mod room;

use std::{collections::BTreeMap, sync::Arc};

use inquiry::Inquiry;
use towtank_objects::{Condition, Node, Pod};
use towtank_runtime::{Addressed, Cache, Key, View, journal::Verdict};

use super::{
    Lookups, Scheduler,
    heap::{PendingWorkload, Standing},
};
use crate::{
    api::{CheckState, QueueingStrategy, Workload},
    config::Config,
    demand::Demand,
    journal::{Few, Hindrance, Title, Wait, WorkloadVerdict},
    pending::PendingReason,
    quota::NodeId,
    snapshot::{ClusterQueueSnapshot, Rank},
    workload::{ADMISSION_CHECK, DEACTIVATED, EVICTED, PENDING, PREEMPTED, PREEMPTED_FOR, QUOTA_RESERVED, REQUEUED},
};

/// What it takes to say why a topology has no room.
#[derive(Clone)]
pub struct Machines {
    pub nodes: Cache<Node>,
    pub pods: Cache<Pod>,
    pub lookups: Lookups,
}

impl Scheduler {
    /// It tries things out in the snapshot, and leaves that as it was.
    pub fn verdicts(&mut self, workloads: &[Arc<Workload>]) -> Vec<Verdict> {
        let (mut inquiry, unready) = (Inquiry::new(self.machines.clone()), self.unready());
        let mut queued: BTreeMap<Key, Arc<WorkloadVerdict>> = BTreeMap::new();
        for queue in Vec::from_iter(self.snapshot.queues().iter().map(|cq| cq.id)) {
            let mut head = None;
            for Case { pending, mut verdict, is_head } in self.cases(queue, unready.as_ref()) {
                if matches!(verdict.wait, Wait::NoQuota { .. } | Wait::SetAside { .. } | Wait::BlockAdmission) {
                    let finding = inquiry.inquire(&mut self.snapshot, queue, &pending);
                    let is_passed_over = !is_head && unready.is_none();
                    let stale = finding.would_fit.filter(|_| is_passed_over);
                    verdict.own.extend(stale.map(|preempts| Hindrance::NotRetried { preempts }));
                    if finding.grounds.hindrances.iter().any(Hindrance::is_about_priority) {
                        verdict.priority = priority_source(&pending.workload);
                    }
                    verdict.grounds = finding.grounds;
                } else {
                    verdict.grounds = inquiry.glance(&self.snapshot, queue, &pending.demand);
                    verdict.head = head.clone().filter(|_| matches!(verdict.wait, Wait::Behind { .. }));
                }
                let verdict = Arc::new(verdict);
                head = head.or(is_head.then(|| verdict.clone()));
                queued.insert(pending.workload.key(), verdict);
            }
        }
        let verdict = |workload: &Arc<Workload>| {
            let reason = queued.remove(&workload.key()).or_else(|| {
                let mut verdict =
                    WorkloadVerdict::from(why_not_queued(workload, &self.unplaced, &self.snapshot.config)?);
                if matches!(verdict.wait, Wait::DelayedTopology { why: Some(_) }) {
                    verdict.own = self.why_unplaced(workload, &mut inquiry);
                }
                Some(Arc::new(verdict))
            })?;
            let changed = workload.condition(QUOTA_RESERVED).and_then(|condition| condition.last_transition_time);
            Some(Verdict { since: changed.unwrap_or(workload.created()), subject: workload.reference(), reason })
        };
        workloads.iter().filter(|workload| !workload.is_finished()).filter_map(verdict).collect()
    }

    /// The Workloads of a queue in turn, each with what the queues alone can say of it.
    fn cases(&self, queue: NodeId, unready: Option<&Hindrance>) -> Vec<Case> {
        let (cq, head) = (self.snapshot.queue(queue), self.head(queue));
        let case = |(pending, standing): (&PendingWorkload, Standing)| {
            let is_head = head.is_some_and(|head| head.ticket == pending.ticket);
            let ahead = head.filter(|_| standing == Standing::Active && !is_head);
            let is_shown = pending.workload.condition(QUOTA_RESERVED).is_some_and(|shown| shown.reason == PENDING);
            let like = pending.set_aside_for.as_ref().map(|failure| &failure.status);
            let status = like.or(pending.status.as_ref().filter(|_| is_shown));
            let mut verdict = WorkloadVerdict::from(self.why_queued(cq, pending, ahead));
            verdict.unavailable_resource = status.and_then(|status| status.reason.unavailable_resource()).cloned();
            let consumed = |it: &PendingWorkload| self.snapshot.consumption_of(queue, &it.workload.local_queue());
            match (&verdict.wait, ahead, status.map(|status| &status.reason)) {
                (Wait::BlockAdmission, ..) => verdict.own.extend(unready.cloned()),
                (Wait::Behind { .. }, Some(head), _) if consumed(head) < consumed(pending) => {
                    verdict.own.push(Hindrance::UsedMore(head.workload.spec.queue_name.as_str().into()));
                }
                (Wait::NoQuota { .. }, _, Some(PendingReason::Skipped(_))) => {
                    verdict.own.extend(self.rival_heads(queue))
                }
                _ => {}
            }
            let (workload, demand) = (pending.workload.clone(), pending.demand.clone());
            let is_nominated = status.is_some_and(|status| {
                matches!(status.reason, PendingReason::Unassigned { .. } | PendingReason::Skipped(_))
            });
            let is_nominated = is_nominated || unready.is_some();
            Case { pending: Petition { workload, demand, rank: pending.ticket.rank(), is_nominated }, verdict, is_head }
        };
        self.in_order(queue).into_iter().map(case).collect()
    }

    /// For a Workload whose second pass has come to nothing.
    fn why_unplaced(&mut self, workload: &Workload, inquiry: &mut Inquiry) -> Vec<Hindrance> {
        let cq = workload.status.admission.as_ref().and_then(|admission| self.snapshot.find(&admission.cluster_queue));
        let holder = cq.and_then(|cq| cq.holders.get(&workload.key())).cloned();
        let (Some(holder), Some(machines)) = (holder, &self.machines) else { return Vec::new() };
        let demands = self.demands_after_checks(workload, &machines.lookups);
        let asks_twice = self.check_quota_again(holder.queue, workload.assignments()).is_err();
        let orders = self.orders_due(workload, &demands);
        let room = inquiry.second_pass(&mut self.snapshot, &holder, &orders);
        asks_twice.then_some(Hindrance::QuotaAskedTwice).into_iter().chain(room).collect()
    }

    fn head(&self, queue: NodeId) -> Option<&PendingWorkload> {
        let heap = &self.heaps[queue.index()];
        heap.active(&heap.head(|local_queue| self.snapshot.consumption_of(queue, local_queue))?)
    }

    fn rival_heads(&self, queue: NodeId) -> impl Iterator<Item = Hindrance> {
        self.rivals.get(&queue).into_iter().flatten().filter_map(|rival| {
            let head = self.head(*rival)?;
            let status = head.status.as_ref()?;
            Some(Hindrance::KeptForHead {
                head: Title::of(&head.workload),
                queue: self.snapshot.queue(*rival).name().into(),
                preempts: status.reason.awaits_preemption(),
                message: status.message.clone(),
            })
        })
    }

    /// Those whom `blockAdmission` waits for.
    fn unready(&self) -> Option<Hindrance> {
        let holders = self.snapshot.queues().iter().flat_map(|cq| cq.holders.values());
        let unready = || Few::of(holders.filter(|holder| !holder.pods_ready), |holder| Title::of(&holder.workload));
        self.snapshot.is_blocked().then(unready).map(Hindrance::Unready)
    }

    fn why_queued(
        &self,
        cq: &ClusterQueueSnapshot,
        pending: &PendingWorkload,
        ahead: Option<&PendingWorkload>,
    ) -> Wait {
        let (workload, queue) = (&pending.workload, cq.name().into());
        if let Some(inactive) = &cq.inactive {
            Wait::InactiveQueue { queue, message: inactive.message.clone(), checks: inactive.checks.clone() }
        } else if self.snapshot.tree.node(cq.id).in_cycle {
            Wait::CohortCycle { queue }
        } else if self.is_looping(&workload.key()) {
            Wait::EvictionLoop
        } else if let Some(requeued) = workload.condition(REQUEUED).filter(|requeued| requeued.is_false()) {
            Wait::NotRequeued { message: requeued.message.to_string() }
        } else if self.snapshot.is_blocked() {
            Wait::BlockAdmission
        } else if let Some(head) = ahead {
            let strict = cq.spec().queueing_strategy == QueueingStrategy::StrictFIFO;
            Wait::Behind { head: Title::of(&head.workload), queue, strict }
        } else if let Some(failure) = pending.set_aside_for.as_ref().filter(|it| it.workload.uid() != workload.uid()) {
            Wait::SetAside { queue, like: Title::of(&failure.workload), message: failure.status.message.clone() }
        } else {
            Wait::NoQuota { queue, message: workload.condition(QUOTA_RESERVED).map(|said| said.message.to_string()) }
        }
    }
}

struct Case {
    pending: Petition,
    verdict: WorkloadVerdict,
    is_head: bool,
}

/// A Workload that waits, apart from its heap.
struct Petition {
    workload: Arc<Workload>,
    demand: Arc<Demand>,
    rank: Rank,
    /// Otherwise it is turned away before quota is looked at, or has not been tried.
    is_nominated: bool,
}

/// Where its priority may not be the one that its owner has in mind.
fn priority_source(workload: &Workload) -> Option<Hindrance> {
    let class = workload.spec.priority_class_ref.as_ref();
    let counts = |name: &str| class.is_some_and(|class| !class.is_workload_class() && class.name == name);
    let mut of_pods = workload.spec.pod_sets.iter().map(|pod_set| &pod_set.template.spec().priority_class_name);
    let of_pods = of_pods.find(|name| !name.is_empty() && !counts(name)).map(|name| name.to_string());
    let class = class.map(|class| format!("{} {}", class.kind, class.name));
    (class.is_none() || of_pods.is_some()).then_some(Hindrance::PrioritySource { class, of_pods })
}

fn why_not_queued(workload: &Workload, unplaced: &BTreeMap<Key, String>, config: &Config) -> Option<Wait> {
    let (evicted, checks) = (workload.true_condition(EVICTED), workload.status.admission_checks.iter());
    // The rest of a preemption's message is UIDs and paths.
    let brief = |evicted: &Condition| {
        if evicted.reason == PREEMPTED { PREEMPTED_FOR.to_owned() } else { evicted.message.to_string() }
    };
    Some(if !workload.spec.active {
        let deactivated = evicted.filter(|evicted| evicted.reason.starts_with(DEACTIVATED));
        let was_rejected = deactivated.is_some_and(|evicted| evicted.reason.ends_with(ADMISSION_CHECK));
        let checks = checks.filter(|_| was_rejected).map(|check| check.name.clone()).collect();
        Wait::Deactivated { message: deactivated.map(brief), checks }
    } else if let Some(evicted) = evicted.filter(|_| workload.has_quota()) {
        Wait::Stopping { message: brief(evicted) }
    } else if workload.is_admitted() {
        return None;
    } else if workload.status.requeue_state.requeue_at.is_some()
        && (!workload.has_quota() || workload.has_failed_check())
    {
        Wait::Backoff { message: evicted.map(brief) }
    } else if workload.has_quota() {
        let unmet = checks.filter(|check| check.state != CheckState::Ready);
        let unmet: Vec<_> = unmet.map(|check| (check.name.clone(), check.message.clone())).collect();
        if unmet.is_empty() {
            Wait::DelayedTopology { why: unplaced.get(&workload.key()).cloned() }
        } else {
            Wait::Checks(unmet)
        }
    } else if let Some(withheld) = workload.withheld(config) {
        Wait::Withheld(withheld)
    } else {
        Wait::Inadmissible { message: workload.condition(QUOTA_RESERVED)?.message.to_string() }
    })
}
