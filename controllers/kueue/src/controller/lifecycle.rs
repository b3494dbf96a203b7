//! The next step in a Workload's life, other than being given quota.
//!
//! Follows `Reconcile`, `reconcileCheckBasedEviction`, `reconcileNotReadyTimeout` and `reconcileMaxExecutionTime` in
//! `pkg/controller/core/workload_controller.go`.

use std::time::Duration;

use towtank_objects::Conditions;
use towtank_runtime::{Clock, EventType, Timestamp, View, elapsed, later};

use crate::{
    api::{AdmissionCheckState, CheckState, LocalQueue, StopPolicy, Workload},
    config::{Config, WaitForPodsReady},
    dra,
    journal::{Happened, QueueFault, QueueProblem, Requeue},
    release::{FeatureGate, rules::admission as rules},
    snapshot::ClusterQueueSnapshot,
    workload::*,
};

const INADMISSIBLE: &str = "Inadmissible";

pub enum Step<'a> {
    Write(Box<Edit<'a>>),
    Deactivate,
    /// Its retention has passed.
    Delete,
    /// It is being deleted, and has no job to let it go.
    DropFinalizer,
    Rest(Option<Timestamp>),
}

pub struct Lifecycle<'a, 'b> {
    pub workload: &'a Workload,
    pub local_queue: Option<&'b LocalQueue>,
    /// None while the LocalQueue is stopped.
    pub cluster_queue: Option<&'b ClusterQueueSnapshot>,
    pub device_refusal: Option<dra::Refusal>,
    pub config: &'b Config,
    pub clock: &'b Clock,
}

impl<'a> Lifecycle<'a, '_> {
    pub fn next_step(&self) -> Step<'a> {
        let workload = self.workload;
        if workload.is_deleting() && workload.metadata.owner_references.is_empty() {
            return Step::DropFinalizer;
        }
        if workload.is_finished() {
            return self.retain();
        }
        if self.config.follows(rules::UNHEALTHY_NODE_SHIELDS_WORKLOAD)
            && workload.is_admitted()
            && !workload.status.unhealthy_nodes.is_empty()
        {
            return Step::Rest(None);
        }
        let step = self.follow_devices().or_else(|| self.postpone_retry());
        let step = step.or_else(|| if workload.spec.active { self.requeue() } else { self.withdraw() });
        let step = step
            .or_else(|| self.follow_restart())
            .or_else(|| self.follow_gates())
            .or_else(|| self.sync_checks())
            .or_else(|| self.admit());
        let step = step.or_else(|| match workload.has_quota() {
            true => self.act_on_checks().or_else(|| self.follow_stop()).or_else(|| self.enforce_deadlines()),
            // Upstream would write the two reasons in turn, for ever.
            false if self.config.admission_gates(&workload.metadata).is_some() => None,
            false => self.report_missing_queue(),
        });
        step.unwrap_or(Step::Rest(None))
    }

    /// A write, if the change makes a difference.
    fn change(&self, change: impl FnOnce(&mut Edit)) -> Option<Step<'a>> {
        let mut edit = self.workload.edit(self.clock.stamp());
        change(&mut edit);
        edit.is_changed().then(|| Step::Write(Box::new(edit)))
    }

    fn since(&self, kind: &str) -> Option<Timestamp> {
        self.workload.condition(kind)?.last_transition_time
    }

    fn held_back_for(&self) -> Option<&str> {
        self.workload
            .condition(REQUEUED)
            .filter(|requeued| requeued.is_false())
            .map(|requeued| requeued.reason.as_str())
    }

    fn retain(&self) -> Step<'a> {
        let retention = self.config.object_retention_policies.workloads.after_finished;
        match retention.zip(self.since(FINISHED)).map(|(retention, since)| later(since, retention.0)) {
            Some(expiry) if expiry <= self.clock.now() && !self.workload.is_deleting() => Step::Delete,
            expiry => Step::Rest(expiry.filter(|_| !self.workload.is_deleting())),
        }
    }

    /// Upstream drops the conditions of a refusal in memory, and so with its next write.
    fn follow_devices(&self) -> Option<Step<'a>> {
        match &self.device_refusal {
            Some(refusal) => Some(
                self.change(|edit| {
                    edit.release(INADMISSIBLE, refusal.to_string());
                    edit.set(REQUEUED, false, INADMISSIBLE, refusal.brief());
                    edit.note(Happened::DevicesRefused(refusal.to_string()));
                })
                .unwrap_or(Step::Rest(None)),
            ),
            None if self.held_back_for() == Some(INADMISSIBLE) && !self.workload.has_quota() => self.change(|edit| {
                edit.status.conditions.unset(QUOTA_RESERVED);
                edit.status.conditions.unset(REQUEUED);
            }),
            None => None,
        }
    }

    /// A check that asks for a retry can say how long to wait first.
    fn postpone_retry(&self) -> Option<Step<'a>> {
        let asked = self
            .workload
            .checks_in(CheckState::Retry)
            .filter_map(|check| Some(later(check.last_transition_time, seconds(check.requeue_after_seconds?))));
        let until =
            asked.max().map(whole_second).filter(|until| *until > self.clock.now() && self.workload.spec.active)?;
        self.change(|edit| edit.status.requeue_state.requeue_at = edit.status.requeue_state.requeue_at.max(Some(until)))
    }

    fn requeue(&self) -> Option<Step<'a>> {
        if self.workload.true_condition(DEACTIVATION_TARGET).is_some() {
            return Some(Step::Deactivate);
        }
        let due = self.workload.status.requeue_state.requeue_at;
        if due.is_some_and(|due| due > self.clock.now()) {
            return Some(Step::Rest(due));
        }
        let resumed = match self.held_back_for() {
            Some(DEACTIVATED) => Some((Requeue::Reactivated, "Reactivated", "The workload was reactivated")),
            Some(PODS_READY_TIMEOUT | ADMISSION_CHECK) => {
                Some((Requeue::BackoffFinished, "BackoffFinished", "The workload backoff was finished"))
            }
            _ if self.workload.is_in_backoff() && !self.workload.has_quota() => None,
            _ => return None,
        };
        self.change(|edit| {
            edit.status.requeue_state.requeue_at = None;
            if let Some((requeue, reason, message)) = resumed {
                edit.set(REQUEUED, true, reason, message);
                edit.note(Happened::Requeued(requeue));
            }
        })
    }

    /// Evicts a Workload that is no longer active.
    fn withdraw(&self) -> Option<Step<'a>> {
        let workload = self.workload;
        if workload.is_evicted() && workload.status.requeue_state == Default::default() {
            return None;
        }
        self.change(|edit| {
            edit.status.conditions.unset(DEACTIVATION_TARGET);
            edit.status.requeue_state = Default::default();
            if !workload.is_evicted() {
                let (cause, message) = match workload.condition(DEACTIVATION_TARGET) {
                    Some(target) => {
                        (target.reason.as_str(), format!("The workload is deactivated due to {}", target.message))
                    }
                    None => ("", "The workload is deactivated".to_owned()),
                };
                edit.evict(Eviction { reason: DEACTIVATED, cause, message: &message });
                let due_to = workload.condition(DEACTIVATION_TARGET).map(|target| target.message.to_string());
                edit.note(Happened::Deactivated { due_to });
            }
        })
    }

    fn follow_restart(&self) -> Option<Step<'a>> {
        let (kind, policy) = match self.held_back_for()? {
            LOCAL_QUEUE_STOPPED => ("LocalQueue", self.local_queue?.spec.stop_policy),
            CLUSTER_QUEUE_STOPPED => ("ClusterQueue", self.cluster_queue?.spec().stop_policy),
            _ => return None,
        };
        let message = (policy == StopPolicy::None).then(|| format!("The {kind} was restarted after being stopped"))?;
        self.change(|edit| edit.set(REQUEUED, true, &format!("{kind}Restarted"), message))
    }

    /// `mayUpdateConditionForAdmissionGatedBy`, which leaves the message as it is when only some gates go.
    fn follow_gates(&self) -> Option<Step<'a>> {
        let is_shown = self.workload.condition(QUOTA_RESERVED).is_some_and(|shown| shown.reason == ADMISSION_GATED);
        match self.config.admission_gates(&self.workload.metadata) {
            Some(gates) if !is_shown => self.change(|edit| {
                edit.release(ADMISSION_GATED, format!("Admission is gated by: {gates}"));
                edit.event(EventType::Normal, ADMISSION_GATED, format!("Workload admission is gated by: {gates}"));
                edit.note(Happened::Gated { gates: gates.to_owned() });
            }),
            None if is_shown && self.config.enabled(FeatureGate::AdmissionGatedBy) => self.change(|edit| {
                edit.release(PENDING, "AdmissionGatedBy cleared, waiting for quota reservation");
                edit.event(
                    EventType::Normal,
                    "AdmissionGateCleared",
                    "Admission gate cleared, workload is now admissible",
                );
                edit.note(Happened::GatesCleared);
            }),
            _ => None,
        }
    }

    fn sync_checks(&self) -> Option<Step<'a>> {
        let status = &self.workload.status;
        let required = self.cluster_queue?.checks_for(status.admission.as_deref());
        if required.is_empty() && status.admission_checks.is_empty() {
            return None;
        }
        self.change(|edit| edit.require_checks(&required))
    }

    fn admit(&self) -> Option<Step<'a>> {
        let admission = self.workload.status.admission.as_ref().filter(|_| !self.workload.is_admitted())?;
        self.change(|edit| {
            edit.sync_admitted();
            edit.announce_admission(self.since(QUOTA_RESERVED));
            edit.note(Happened::AdmittedAfterChecks { cluster_queue: admission.cluster_queue.as_str().into() });
        })
    }

    fn act_on_checks(&self) -> Option<Step<'a>> {
        if self.workload.is_evicted() || !self.workload.has_failed_check() {
            return None;
        }
        let names = |state| self.workload.checks_in(state).map(|check| check.name.clone()).collect::<Vec<_>>();
        let quoted =
            |state| self.config.follows(rules::EVICTION_QUOTES_THE_CHECKS).then(|| quote_checks(self.workload, state));
        self.change(|edit| match self.workload.checks_in(CheckState::Rejected).next() {
            Some(AdmissionCheckState { name, message, .. }) => {
                let (message, event) = match quoted(CheckState::Rejected) {
                    Some(checks) => (checks.clone(), format!("Deactivated due to {checks}")),
                    None => (
                        format!("Admission check(s): {}, were rejected", names(CheckState::Rejected).join(",")),
                        format!("Deactivating workload because AdmissionCheck for {name} was Rejected: {message}"),
                    ),
                };
                edit.set(DEACTIVATION_TARGET, true, ADMISSION_CHECK, message);
                edit.event(EventType::Warning, "AdmissionCheckRejected", event);
            }
            None => {
                let quoting = quoted(CheckState::Retry).map(|checks| format!("Evicted due to {checks}"));
                let message = quoting.as_deref().unwrap_or("At least one admission check is false");
                edit.evict(Eviction { reason: ADMISSION_CHECK, cause: "", message });
                edit.note(Happened::EvictedByChecks { checks: names(CheckState::Retry) });
            }
        })
    }

    /// A drained queue evicts what it admitted. A reservation that was not yet admitted goes with any stop.
    fn follow_stop(&self) -> Option<Step<'a>> {
        let local = self.local_queue.map(|queue| (queue.spec.stop_policy, queue.is_deleting()));
        let cluster = self.cluster_queue.map(|cq| (cq.spec().stop_policy, cq.object.is_deleting()));
        let cluster_name = self.local_queue.map_or("", |queue| &queue.spec.cluster_queue);
        let queues = [
            ("LocalQueue", self.workload.spec.queue_name.as_str(), LOCAL_QUEUE_STOPPED, local),
            ("ClusterQueue", cluster_name, CLUSTER_QUEUE_STOPPED, cluster),
        ];
        queues.into_iter().find_map(|(kind, name, reason, state)| {
            let problem = match state {
                Some((StopPolicy::HoldAndDrain, _)) if self.workload.is_admitted() && !self.workload.is_evicted() => {
                    return self.change(|edit| {
                        edit.evict(Eviction { reason, cause: "", message: &format!("The {kind} is stopped") });
                        edit.note(Happened::EvictedByDrain { kind, name: name.into() });
                    });
                }
                _ if self.workload.is_admitted() => return None,
                None | Some((_, true)) => QueueProblem::TerminatingOrMissing,
                Some((StopPolicy::None, _)) => return None,
                Some(_) => QueueProblem::Stopped,
            };
            self.inadmissible(QueueFault { kind, name: name.into(), problem })
        })
    }

    fn report_missing_queue(&self) -> Option<Step<'a>> {
        let local_name = self.workload.spec.queue_name.as_str();
        let (kind, name, problem) = match (self.local_queue, self.cluster_queue) {
            (None, _) => ("LocalQueue", local_name, QueueProblem::Missing),
            (Some(queue), _) if queue.spec.stop_policy != StopPolicy::None => {
                ("LocalQueue", local_name, QueueProblem::Inactive)
            }
            (Some(queue), None) => ("ClusterQueue", queue.spec.cluster_queue.as_str(), QueueProblem::Missing),
            (_, Some(cq)) if !cq.is_active() => ("ClusterQueue", cq.name(), QueueProblem::Inactive),
            _ => return None,
        };
        self.inadmissible(QueueFault { kind, name: name.into(), problem })
    }

    fn inadmissible(&self, fault: QueueFault) -> Option<Step<'a>> {
        self.change(|edit| {
            edit.release(INADMISSIBLE, fault.to_string());
            edit.note(Happened::Inadmissible(fault));
        })
    }

    fn enforce_deadlines(&self) -> Option<Step<'a>> {
        let admitted = self.since(ADMITTED).filter(|_| self.workload.is_admitted())?;
        let now = self.clock.now();
        let readiness = self.readiness_deadline(admitted);
        if let Some((_, cause, waiting)) = readiness.filter(|(deadline, ..)| *deadline <= now) {
            return self.change(|edit| self.time_out(edit, cause, waiting));
        }
        let limit = self.workload.spec.maximum_execution_time_seconds.filter(|_| self.workload.spec.active);
        let spent = seconds(self.workload.status.accumulated_past_execution_time_seconds.unwrap_or(0));
        let end = limit.map(|limit| later(admitted, seconds(limit).saturating_sub(spent)));
        match limit.filter(|_| end.is_some_and(|end| end <= now)) {
            Some(limit) => self.change(|edit| {
                const EXCEEDED: &str = "MaximumExecutionTimeExceeded";
                edit.set(DEACTIVATION_TARGET, true, EXCEEDED, "exceeding the maximum execution time");
                edit.status.accumulated_past_execution_time_seconds = None;
                edit.event(EventType::Warning, EXCEEDED, format!("The maximum execution time ({limit}s) exceeded"));
            }),
            None => Some(Step::Rest(readiness.map(|(deadline, ..)| deadline).into_iter().chain(end).min())),
        }
    }

    /// When the pods must be ready, and what is waited for.
    fn readiness_deadline(&self, admitted: Timestamp) -> Option<(Timestamp, &'static str, &WaitForPodsReady)> {
        let watched = self.workload.spec.active && !self.workload.is_evicted();
        let waiting = self.config.wait_for_pods_ready.as_ref().filter(|_| watched)?;
        let (since, timeout, cause) = match self.workload.condition(PODS_READY) {
            Some(ready) if ready.is_true() => return None,
            Some(ready) if ready.reason == WAIT_FOR_RECOVERY => {
                (ready.last_transition_time?, waiting.recovery_timeout()?, WAIT_FOR_RECOVERY)
            }
            _ => (admitted, waiting.timeout.0, WAIT_FOR_START),
        };
        Some((later(since, timeout), cause, waiting))
    }

    fn time_out(&self, edit: &mut Edit, cause: &str, waiting: &WaitForPodsReady) {
        let strategy = &waiting.requeuing_strategy;
        let attempt = edit.status.requeue_state.count.unwrap_or(0).saturating_add(1);
        if strategy.backoff_limit_count.is_some_and(|limit| attempt.unsigned_abs() > limit) {
            let message = "exceeding the maximum number of re-queuing retries";
            return edit.set(DEACTIVATION_TARGET, true, "RequeuingLimitExceeded", message);
        }
        let [base, cap] =
            [strategy.backoff_base_seconds, strategy.backoff_max_seconds].map(|set| Duration::from_secs(set.into()));
        let due = whole_second(self.clock.after(backoff(base, cap, attempt)));
        edit.status.requeue_state.count = Some(attempt);
        edit.status.requeue_state.requeue_at = Some(due);
        let message = format!("Exceeded the PodsReady timeout {}", self.workload.key());
        edit.evict(Eviction { reason: PODS_READY_TIMEOUT, cause, message: &message });
        edit.note(Happened::EvictedByPodsReadyTimeout { backoff: elapsed(self.clock.stamp(), due) });
    }
}

/// `buildAdmissionChecksMessage`.
fn quote_checks(workload: &Workload, state: CheckState) -> String {
    let mut checks: Vec<_> = workload.checks_in(state).collect();
    checks.sort_by_key(|check| &check.name);
    let quote = |AdmissionCheckState { name, message, .. }: &AdmissionCheckState| match message.is_empty() {
        true => format!("{name:?}"),
        false => format!("{name:?} ({message})"),
    };
    let plural = if checks.len() > 1 { "s" } else { "" };
    format!("AdmissionCheck{plural} in {state:?} state: {}", Vec::from_iter(checks.into_iter().map(quote)).join("; "))
}

fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or_default())
}

/// As the API stores a time.
fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
