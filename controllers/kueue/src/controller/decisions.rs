//! Carries out what the scheduler decides.
//!
//! Follows `admit` in `pkg/scheduler/scheduler.go`, and `IssuePreemptions` in `pkg/scheduler/preemption/preemption.go`.

use std::{collections::BTreeSet, sync::Arc};

use towtank_objects::Condition;
use towtank_runtime::{ApiError, Context, EventType, Key, View, elapsed, join_all};

use super::Core;
use crate::{
    api::{JOB_UID_LABEL, PodSetRequest, Workload},
    demand::{Demand, spell},
    flavorassigner::OldSlice,
    journal::{Grant, Happened},
    pending::PendingStatus,
    preemption::Target,
    scheduler::{Decision, Report, Reservation},
    workload::{Edit, Eviction, PENDING, PREEMPTED, PREEMPTED_FOR, QUOTA_RESERVED, REQUEUED, SLICE_REPLACED},
};

impl Core {
    /// One step: the scheduler sees what was written, and is woken by it, before the next.
    pub(super) async fn schedule(&mut self) -> Result<(), ApiError> {
        if self.agenda.is_empty() {
            self.survey();
            self.agenda = self.scheduler.lock().decide(&self.lookups).into();
        }
        if self.agenda.is_empty() {
            return self.report_waiting().await;
        }
        if self.config.blocks_admission() {
            return self.carry_out_first().await;
        }
        let (decisions, cx) = (std::mem::take(&mut self.agenda), &self.admission_cx);
        join_all(decisions.iter().map(|decision| carry_out(cx, decision))).await.into_iter().collect()
    }

    /// With `blockAdmission`, the cycle halts at each reservation until all admitted pods are ready.
    async fn carry_out_first(&mut self) -> Result<(), ApiError> {
        let cx = &self.admission_cx;
        let Some(mut decision) = self.agenda.pop_front() else { return Ok(()) };
        if let Decision::Reserve(Reservation { workload, admission, .. }) = &mut decision {
            let (blocked, waits) = {
                let scheduler = self.scheduler.lock();
                (scheduler.snapshot.is_blocked(), scheduler.is_waiting_in(&workload.key(), &admission.cluster_queue))
            };
            let unchanged = |now: &Arc<Workload>| now.uid() == workload.uid() && now.spec == workload.spec;
            let Some(now) = self.feeds.workloads.get(&workload.key()).filter(|now| waits && unchanged(now)) else {
                self.scheduler.lock().wake_all();
                return Ok(());
            };
            *workload = now.clone();
            if blocked {
                self.agenda.push_front(decision);
                let mut edit = now.edit(cx.clock().stamp());
                edit.wait_for_pods_ready();
                return edit.write(cx).await;
            }
        }
        carry_out(cx, &decision).await
    }

    pub(super) fn survey(&mut self) {
        if let Some((nodes, _)) = self.feeds.machines.as_ref().filter(|_| self.needs_survey) {
            self.scheduler.lock().snapshot.topologies.survey(&nodes.list());
            self.needs_survey = false;
        }
    }

    /// Only what is still so when the cycles have come to rest is written.
    async fn report_waiting(&mut self) -> Result<(), ApiError> {
        let (now, mut stirred) = (self.cx.now(), BTreeSet::new());
        let writes = {
            let unreported = &mut self.scheduler.lock().unreported;
            let reports = unreported.take(now);
            let to_write = |(key, report): (Key, Report)| {
                let workload = self.feeds.workloads.get(&key).filter(|it| it.is_live() && !it.has_quota())?;
                let stored = unreported.unwritten.what_to_store(&key, &workload, &report, &mut stirred)?;
                Some((workload, stored, report))
            };
            let writes: Vec<_> = reports.into_iter().filter_map(to_write).collect();
            // Another controller may be about to act on a Workload that has just changed.
            let is_alone = self.readers.are_away() && self.last_change != now && self.cx.is_alone();
            if is_alone && unreported.unwritten.put_off(writes.iter().map(|(workload, _, report)| (workload, report))) {
                self.passed_over.extend(writes.into_iter().map(|(workload, ..)| workload));
                return Ok(());
            }
            writes
        };
        let writes = writes.into_iter().map(|(workload, stored, report)| self.report(workload, stored, report));
        join_all(writes).await.into_iter().collect()
    }

    async fn report(
        &self,
        workload: Arc<Workload>,
        stored: Arc<PendingStatus>,
        report: Report,
    ) -> Result<(), ApiError> {
        let written = waiting(&workload, &stored, &report.1, &self.cx).write(&self.admission_cx).await;
        let (key, unreported) = (workload.key(), &mut self.scheduler.lock().unreported);
        if written.is_err() {
            unreported.put(&key, None, report);
        } else if let Some(workload) = self.feeds.workloads.get(&key).filter(|_| self.readers.are_away()) {
            unreported.unwritten.record(workload, stored, report);
        }
        written
    }
}

pub(super) async fn carry_out(cx: &Context, decision: &Decision) -> Result<(), ApiError> {
    match decision {
        Decision::Reserve(reservation) => {
            reserve(cx, reservation).write(cx).await?;
            match &reservation.replaces {
                Some(OldSlice(old)) => replace(cx, old, &reservation.workload).write(cx).await,
                None => Ok(()),
            }
        }
        Decision::Preempt { target, preemptor, preemptor_priority, paths } => {
            preempt(cx, target, preemptor, *preemptor_priority, paths).await
        }
    }
}

fn reserve<'a>(
    cx: &Context,
    Reservation { workload, admission, checks, borrows, considered, .. }: &'a Reservation,
) -> Edit<'a> {
    let mut edit = workload.edit(cx.clock().stamp());
    edit.reserve(admission.clone());
    edit.require_checks(checks);
    edit.sync_admitted();

    let queue = &admission.cluster_queue;
    let requeued = workload.condition(REQUEUED).and_then(|requeued| requeued.last_transition_time);
    let waited = elapsed(requeued.unwrap_or(workload.created()), cx.clock().stamp()).as_secs();
    let considered = if considered.is_empty() { String::new() } else { format!("; Flavors considered: {considered}") };
    let message = format!("Quota reserved in ClusterQueue {queue}, wait time since queued was {waited}s{considered}");
    edit.event(EventType::Normal, QUOTA_RESERVED, message);

    let (admitted, grant) = (edit.announce_admission(None), Grant::new(workload, admission));
    edit.note(Happened::QuotaReserved { cluster_queue: queue.as_str().into(), borrows: *borrows, admitted, grant });
    edit
}

/// Should this fail, the job's controller finishes the old slice.
fn replace<'a>(cx: &Context, old: &'a Workload, new: &Workload) -> Edit<'a> {
    let (uid, job_uid) = (new.uid(), new.label(JOB_UID_LABEL).unwrap_or_default());
    let message =
        format!("Replaced to accommodate a workload (UID: {uid}, JobUID: {job_uid}) due to workload slice aggregation");
    let mut edit = old.edit(cx.clock().stamp());
    edit.finish(SLICE_REPLACED, &message);
    edit.event(EventType::Normal, SLICE_REPLACED, message);
    edit
}

async fn preempt(
    cx: &Context,
    Target { holder, reason }: &Target,
    preemptor: &Workload,
    priority: i64,
    [preemptor_path, target_path]: &[String; 2],
) -> Result<(), ApiError> {
    let (target, (condition_reason, why)) = (&holder.workload, reason.spelled());
    let (uid, job_uid) = (preemptor.uid(), preemptor.label(JOB_UID_LABEL).unwrap_or("UNKNOWN"));
    let message = format!(
        "{PREEMPTED_FOR} (UID: {uid}, JobUID: {job_uid}) due to {why}; \
         preemptor path: {preemptor_path}; preemptee path: {target_path}"
    );
    let effective = |workload: &Workload, effective: i64| {
        let base = i64::from(workload.spec.priority.unwrap_or(0));
        format!("effective priority: {effective} (base: {base}, boost: {})", effective - base)
    };
    let priorities =
        format!("preemptor {}; preemptee {}", effective(preemptor, priority), effective(target, holder.rank.priority));

    let mut edit = target.edit(cx.clock().stamp());
    edit.set(PREEMPTED, true, condition_reason, &message);
    edit.evict(Eviction { reason: PREEMPTED, cause: "", message: &message });
    edit.event(EventType::Normal, PREEMPTED, format!("{message}; {priorities}"));
    edit.note(Happened::Preempted {
        by: preemptor.title(),
        reason: *reason,
        preemptor_priority: priority,
        priority: holder.rank.priority,
    });
    edit.write(cx).await?;

    let queue = target_path.rsplit('/').next().unwrap_or_default();
    let message =
        format!("Preempted workload {} (UID: {}) in ClusterQueue {queue}; {priorities}", target.key(), target.uid());
    cx.event(preemptor, EventType::Normal, "PreemptedWorkload", message);
    Ok(())
}

fn waiting<'a>(workload: &'a Workload, status: &Arc<PendingStatus>, demand: &Demand, cx: &Context) -> Edit<'a> {
    let mut edit = workload.edit(cx.clock().stamp());
    edit.release(PENDING, &status.message);
    edit.status.requeue_state.requeue_at = None;
    let requests = demand
        .pod_sets
        .iter()
        .map(|pods| PodSetRequest { name: pods.name.clone(), resources: spell(&pods.total(pods.count)) });
    edit.status.resource_requests = requests.collect();
    edit.event(EventType::Warning, PENDING, &status.message);
    // The amount that is lacking changes with every admission, so only the start of a wait is noted.
    // A wait for victims shows in their notes.
    let is_known = |said: &Condition| said.reason == PENDING && !workload.status.resource_requests.is_empty();
    if !workload.condition(QUOTA_RESERVED).is_some_and(is_known) && !status.reason.awaits_preemption() {
        edit.note(Happened::Pending(status.clone()));
    }
    edit
}
