//! Why each Workload waits, and who holds what it needs.
//!
//! It is worked out when it is asked for: every admission changes the answer for all that wait behind it.

mod bars;
mod inquiry;
mod quota;
mod room;

use std::{collections::BTreeMap, sync::Arc};

use inquiry::{Finding, Inquiry};
use parking_lot::Mutex;
use towtank_objects::{Condition, Node, Pod};
use towtank_runtime::{Addressed, Cache, Key, View, journal::Verdict};

use super::{
    Lookups, Scheduler, Seat,
    alike::Outcome,
    heap::{PendingWorkload, Standing},
};
use crate::{
    api::{CheckState, QueueingStrategy, Workload},
    config::Config,
    journal::{Deferred, Few, Grounds, Hindrance, Title, Wait, WorkloadVerdict},
    pending::PendingReason,
    quota::NodeId,
    snapshot::ClusterQueueSnapshot,
    workload::{ADMISSION_CHECK, DEACTIVATED, EVICTED, PENDING, PREEMPTED, PREEMPTED_FOR, QUOTA_RESERVED, REQUEUED},
};

/// What it takes to say why a topology has no room.
#[derive(Clone)]
pub struct Machines {
    pub nodes: Cache<Node>,
    pub pods: Cache<Pod>,
    pub lookups: Lookups,
}

pub fn verdicts(shared: &Arc<Mutex<Scheduler>>, workloads: &[Arc<Workload>]) -> Vec<Verdict> {
    let scheduler = shared.lock();
    let inquiry = Arc::new(Mutex::new(Inquiry::new(scheduler.machines.clone())));
    let deferred = |ask: Box<Question>| {
        let (shared, inquiry) = (shared.clone(), inquiry.clone());
        Deferred(Box::new(move || ask(&mut shared.lock(), &mut inquiry.lock())))
    };
    let (mut queued, unready) = (BTreeMap::new(), scheduler.unready());
    for cq in scheduler.snapshot.queues() {
        let (first, mut head) = (scheduler.head(cq.id).map(|(head, _)| head), None);
        for (pending, outcome, standing) in scheduler.in_order(cq.id) {
            let is_head = first.is_some_and(|first| first.ticket == pending.ticket);
            let ahead = first.filter(|_| standing == Standing::Active && !is_head);
            let (mut verdict, is_nominated) = scheduler.verdict(cq, pending, outcome, ahead, unready.as_ref());
            verdict.shortages = inquiry.lock().glance(&scheduler.snapshot, cq.id, &pending.demand);
            verdict.head = head.clone().filter(|_| matches!(verdict.wait, Wait::Behind { .. }));
            let (key, is_passed_over) = (pending.key.clone(), !is_head && unready.is_none());
            let is_quoted = matches!(verdict.wait, Wait::NoQuota { .. } | Wait::SetAside { .. });
            let ask = move |scheduler: &mut Scheduler, inquiry: &mut Inquiry| {
                let refusal = is_nominated.then(|| scheduler.why_refused(&key, is_passed_over, inquiry));
                let mut grounds = refusal.flatten().unwrap_or_default();
                let bars = scheduler.other_bars(&key, is_quoted, &grounds.hindrances);
                grounds.hindrances.extend(bars.into_iter().flatten());
                grounds
            };
            verdict.inquiry = Some(deferred(Box::new(ask)));
            let verdict = Arc::new(verdict);
            head = head.or(is_head.then(|| verdict.clone()));
            queued.insert(pending.workload.uid(), verdict);
        }
    }
    let verdict = |workload: &Arc<Workload>| {
        let reason = queued.remove(workload.uid()).or_else(|| {
            let wait = why_not_queued(workload, &scheduler.unplaced, &scheduler.snapshot.config)?;
            let inquiry = matches!(wait, Wait::DelayedTopology { why: Some(_) }).then(|| {
                let key = workload.key();
                deferred(Box::new(move |scheduler, inquiry| scheduler.why_unplaced(&key, inquiry).unwrap_or_default()))
            });
            Some(Arc::new(WorkloadVerdict { inquiry, ..wait.into() }))
        })?;
        let changed = workload.condition(QUOTA_RESERVED).and_then(|condition| condition.last_transition_time);
        Some(Verdict { since: changed.unwrap_or(workload.created()), subject: workload.reference(), reason })
    };
    workloads.iter().filter(|workload| !workload.is_finished()).filter_map(verdict).collect()
}

/// It may try things out in the snapshot, and leaves that as it was.
type Question = dyn Fn(&mut Scheduler, &mut Inquiry) -> Grounds + Send + Sync;

impl Scheduler {
    /// What the queues alone can say, and whether it gets as far as a nomination.
    fn verdict(
        &self,
        cq: &ClusterQueueSnapshot,
        pending: &PendingWorkload,
        outcome: &Outcome,
        ahead: Option<&PendingWorkload>,
        unready: Option<&Hindrance>,
    ) -> (WorkloadVerdict, bool) {
        let reason = last_reason(pending, outcome);
        let consumed = |it: &PendingWorkload| self.snapshot.consumption_of(cq.id, &it.workload.local_queue());
        let wait = self.why_queued(cq, pending, outcome, ahead);
        let (hindrances, is_nominated) = match (&wait, ahead, reason) {
            (Wait::BlockAdmission, ..) => (Vec::from_iter(unready.cloned()), true),
            (Wait::Behind { .. }, Some(head), _) if consumed(head) < consumed(pending) => {
                (vec![Hindrance::UsedMore(head.workload.spec.queue_name.as_str().into())], false)
            }
            (Wait::NoQuota { .. }, _, Some(PendingReason::Skipped(_))) => (self.rival_heads(cq.id).collect(), true),
            (Wait::NoQuota { .. } | Wait::SetAside { .. }, _, Some(PendingReason::Unassigned { .. })) => {
                (Vec::new(), true)
            }
            _ => (Vec::new(), false),
        };
        let unavailable_resource = reason.and_then(PendingReason::unavailable_resource).cloned();
        (WorkloadVerdict { hindrances, unavailable_resource, ..wait.into() }, is_nominated)
    }

    /// With `is_passed_over`, no cycle will look at it until it is retried.
    fn why_refused(&mut self, key: &Key, is_passed_over: bool, inquiry: &mut Inquiry) -> Option<Grounds> {
        let Seat::Waiting(queue, ticket) = self.seats.get(key)? else { return None };
        let (pending, _) = self.heaps[queue.index()].get(ticket)?;
        let Finding { mut grounds, would_fit } = inquiry.inquire(&mut self.snapshot, *queue, pending);
        let hindrances = &mut grounds.hindrances;
        hindrances.extend(would_fit.filter(|_| is_passed_over).map(|preempts| Hindrance::NotRetried { preempts }));
        if hindrances.iter().any(Hindrance::is_about_priority) {
            hindrances.extend(priority_source(&pending.workload));
        }
        Some(grounds)
    }

    /// With `is_quoted`, the verdict starts with Kueue's own message.
    fn other_bars(&self, key: &Key, is_quoted: bool, known: &[Hindrance]) -> Option<Vec<Hindrance>> {
        let Seat::Waiting(queue, ticket) = self.seats.get(key)? else { return None };
        let (pending, outcome) = self.heaps[queue.index()].get(ticket)?;
        // Quota cannot be added up around a cycle.
        let is_sound = !self.snapshot.tree.node(*queue).in_cycle;
        let said = last_reason(pending, outcome).filter(|_| is_quoted);
        is_sound.then(|| bars::unsaid(&self.snapshot, *queue, &pending.demand, said, known))
    }

    /// For a Workload whose second pass has come to nothing.
    fn why_unplaced(&mut self, key: &Key, inquiry: &mut Inquiry) -> Option<Grounds> {
        let Seat::Holding(queue) = self.seats.get(key)? else { return None };
        let holder = self.snapshot.queue(*queue).holders.get(key)?.clone();
        let demands = self.demands_after_checks(&holder.workload, &self.machines.as_ref()?.lookups);
        let asks_twice = self.check_quota_again(holder.queue, holder.workload.assignments()).is_err();
        let orders = self.orders_due(&holder.workload, &demands);
        let room = inquiry.second_pass(&mut self.snapshot, &holder, &orders);
        let hindrances = asks_twice.then_some(Hindrance::QuotaAskedTwice).into_iter().chain(room).collect();
        Some(Grounds { shortages: Vec::new(), hindrances })
    }

    fn head(&self, queue: NodeId) -> Option<(&PendingWorkload, &Outcome)> {
        let heap = &self.heaps[queue.index()];
        heap.get(&heap.head(|local_queue| self.snapshot.consumption_of(queue, local_queue))?)
    }

    fn rival_heads(&self, queue: NodeId) -> impl Iterator<Item = Hindrance> {
        self.rivals.get(&queue).into_iter().flatten().filter_map(|rival| {
            let (head, outcome) = self.head(*rival)?;
            let status = outcome.status.as_ref()?;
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
        outcome: &Outcome,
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
        } else if let Some(failure) = outcome.set_aside_for.as_ref().filter(|it| it.workload.uid() != workload.uid()) {
            Wait::SetAside { queue, like: Title::of(&failure.workload), message: failure.status.message.clone() }
        } else {
            Wait::NoQuota { queue, message: workload.condition(QUOTA_RESERVED).map(|said| said.message.to_string()) }
        }
    }
}

fn last_reason<'a>(pending: &PendingWorkload, outcome: &'a Outcome) -> Option<&'a PendingReason> {
    let is_shown = pending.workload.condition(QUOTA_RESERVED).is_some_and(|shown| shown.reason == PENDING);
    let like = outcome.set_aside_for.as_ref().map(|failure| &failure.status);
    like.or(outcome.status.as_ref().filter(|_| is_shown)).map(|status| &status.reason)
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
