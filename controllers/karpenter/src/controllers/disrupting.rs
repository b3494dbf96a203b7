//! The loop that tries each method of disruption in turn.
//!
//! Follows `Reconcile` and `disrupt` in `controllers/disruption/controller.go`. A method that is settled here is
//! `IsConsolidated` there. The wait before validation blocks the whole loop, as upstream's does.

use std::{collections::BTreeMap, time::Duration};

use towtank_runtime::{ApiError, Clock, Timestamp, View, Wake, elapsed, later};

use super::{Planning, recorder::EventKind};
use crate::{
    api::CONSOLIDATABLE,
    cluster::{Cluster, StateNode},
    disruption::{
        Assessment, BLOCKED, Candidate, Command, Judge, Kept, Method, Proposal, UNCONSOLIDATABLE, Undisruptable,
    },
    pods,
    scheduling::Scheduler,
    verdict::NodeVerdict,
};

const POLL: Duration = Duration::from_secs(10);
const UNSYNCED_POLL: Duration = Duration::from_secs(1);
const VALIDATION_DELAY: Duration = Duration::from_secs(15);
/// After this long a settled method is tried again although no change was noticed.
const SETTLED_FOR: Duration = Duration::from_secs(300);

pub struct Disrupting {
    /// When the loop last began to wait for its next poll.
    rested: Timestamp,
    /// A time before which it does not run, and at which it must.
    paused_until: Option<Timestamp>,
    /// The command that it is waiting to confirm.
    proposed: Option<Command>,
    /// When a change was last noticed.
    changed: Timestamp,
    /// The methods that have found nothing since then, and when each did.
    settled: BTreeMap<Method, Timestamp>,
    /// By NodeClaim UID, why single-node consolidation kept it when it settled.
    examined: BTreeMap<String, Undisruptable>,
    /// By the name of a NodeClaim, how often its replacement has not come up.
    pub failures: BTreeMap<String, usize>,
}

enum Outcome {
    Start(Command),
    Validate(Command),
    Nothing,
}

impl Disrupting {
    pub fn new(now: Timestamp) -> Self {
        let (settled, examined, failures) = Default::default();
        Self { rested: now, paused_until: None, proposed: None, changed: now, settled, examined, failures }
    }

    pub fn notice_change(&mut self, now: Timestamp) {
        self.changed = now;
        self.settled.clear();
        self.examined.clear();
    }

    pub fn failures_of(&self, candidate: &Candidate) -> usize {
        self.failures.get(candidate.claim.name()).copied().unwrap_or(0)
    }

    /// The first run that will see a change made now.
    pub fn next_run(&self, clock: &Clock) -> Timestamp {
        self.paused_until
            .unwrap_or_else(|| clock.next_tick(self.rested, POLL, later(clock.now(), Duration::from_millis(1))))
    }

    /// Until when the method is skipped, if it is.
    fn settled_until(&self, method: Method, clock: &Clock) -> Option<Timestamp> {
        let settled = later(*self.settled.get(&method)?, Duration::from_millis(1));
        Some(clock.next_tick(self.changed, SETTLED_FOR, settled)).filter(|until| clock.now() < *until)
    }
}

impl Planning {
    pub(super) async fn disrupt(&mut self) -> Result<Wake, ApiError> {
        let (clock, now) = (self.cx.clock().clone(), self.cx.now());
        if let Some(until) = self.disrupting.paused_until.filter(|until| now < *until) {
            return Ok(Wake::At(until));
        }
        (self.disrupting.rested, self.disrupting.paused_until) = (now, None);
        if self.disrupting.proposed.is_none() {
            if !self.caches.all_launched() {
                return Ok(self.pause_until(clock.after(UNSYNCED_POLL)));
            }
            self.release_abandoned().await?;
        }
        let (outcome, expiry) = self.judge();
        match outcome {
            Outcome::Start(command) => {
                self.start(command).await?;
                Ok(self.pause_until(now))
            }
            Outcome::Validate(command) => {
                self.report_proposal(&command, None);
                for candidate in &command.candidates {
                    let (reason, failures) = (command.method.reason(), self.disrupting.failures_of(candidate));
                    self.cx.set_verdict(&candidate.node, NodeVerdict::Proposed { reason, failures });
                }
                self.disrupting.proposed = Some(command);
                Ok(self.pause_until(clock.after(VALIDATION_DELAY)))
            }
            Outcome::Nothing => Ok(expiry.map(|expiry| clock.next_tick(now, POLL, expiry)).into()),
        }
    }

    fn pause_until(&mut self, time: Timestamp) -> Wake {
        self.disrupting.paused_until = Some(time);
        Wake::At(time)
    }

    /// Gives what to do, and when the answer may change although the cluster does not.
    fn judge(&mut self) -> (Outcome, Option<Timestamp>) {
        let (clock, now, config) = (self.cx.clock().clone(), self.cx.now(), self.provider.config.clone());
        let cluster = self.caches.picture(&self.cx, &self.provider, now);
        let scheduler = Scheduler::new(&cluster, &config);
        let mut rng = self.rng.fork();
        let mut judge = Judge::new(&scheduler, &config, |claim| self.nominations.until(claim, now), &mut rng);
        judge.assessment.expiries.extend(self.provider.next_restock(now));

        let (mut outcome, mut failed) = (Outcome::Nothing, None);
        if let Some(proposed) = self.disrupting.proposed.take() {
            match judge.validate(&proposed) {
                Ok(command) => return (Outcome::Start(command), None),
                Err(cause) => self.report_proposal(&proposed, Some(cause)),
            }
            judge.assessment.expiries.push(now);
            failed = Some(proposed.method);
        }
        for method in Method::ALL.into_iter().filter(|method| Some(*method) > failed) {
            let eligible = judge.eligible(method);
            if let Some(until) = self.disrupting.settled_until(method, &clock).filter(|_| !eligible.is_empty()) {
                judge.assessment.expiries.push(until);
                judge.assessment.kept.extend(eligible.iter().filter_map(|candidate| {
                    let rests = Undisruptable::AlreadyConsolidated { until: elapsed(clock.started(), until) };
                    let examined = self.disrupting.examined.get(candidate.claim.uid()).cloned();
                    let reason = examined.or((method == Method::SingleNode).then_some(rests))?;
                    Some(Kept { position: candidate.position, event: None, reason })
                }));
                continue;
            }
            let kept_earlier = judge.assessment.kept.len();
            match judge.propose(method, eligible) {
                Proposal::Command(command) if method == Method::Drift => outcome = Outcome::Start(command),
                Proposal::Command(command) => outcome = Outcome::Validate(command),
                Proposal::Settled => {
                    self.disrupting.settled.insert(method, now);
                    let reasons = judge.assessment.kept[kept_earlier..].iter().filter_map(|kept| {
                        Some((cluster.nodes[kept.position].claim.as_ref()?.uid().to_owned(), kept.reason.clone()))
                    });
                    self.disrupting.examined.extend(reasons);
                }
                Proposal::Nothing => {}
            }
            if !matches!(outcome, Outcome::Nothing) {
                break;
            }
        }
        let is_busy = !matches!(outcome, Outcome::Nothing);
        (outcome, self.report_assessment(&cluster, judge.assessment, is_busy))
    }

    /// Gives the earliest of the findings' expiries, and of the times at which a suppressed event can be sent.
    fn report_assessment(&mut self, cluster: &Cluster, mut assessment: Assessment, is_busy: bool) -> Option<Timestamp> {
        for (pool, reason) in &assessment.frozen {
            let message =
                format!("No allowed disruptions for disruption reason {} due to blocking budget", reason.name());
            self.recorder.publish(pool, EventKind::normal(BLOCKED).once_in_minutes(1).on(reason.name()), &message);
        }
        let mut verdicts: BTreeMap<usize, Vec<Undisruptable>> = BTreeMap::new();
        for kept in assessment.kept {
            let (host, reasons) = (&cluster.nodes[kept.position], verdicts.entry(kept.position).or_default());
            if reasons.contains(&kept.reason) {
                continue;
            }
            if let (Some(name), Some(claim)) = (kept.event, &host.claim) {
                let reason = EventKind::normal(name).once_in_minutes(if name == UNCONSOLIDATABLE { 15 } else { 2 });
                let message = kept.reason.to_string();
                let suppressed = self.recorder.publish(claim, reason, &message);
                if let Some(node) = &host.node {
                    self.recorder.publish(node, reason, &message);
                }
                // An early reason hides the real one, which shows once the quiet time is over.
                let is_first = reasons.is_empty() && name == BLOCKED;
                assessment.expiries.extend(suppressed.filter(|_| is_first));
            }
            reasons.push(kept.reason);
        }
        for (position, host) in cluster.nodes.iter().enumerate().filter(|(_, host)| host.claim.is_some()) {
            let Some(node) = &host.node else { continue };
            match verdicts.remove(&position).filter(|_| !host.leaving) {
                Some(reasons) => {
                    self.cx.set_verdict(node, NodeVerdict::Undisruptable(to_the_point(reasons, host, cluster)))
                }
                // It still waits for its replacement.
                None if host.leaving && host.claim.as_ref().is_some_and(|claim| !claim.is_deleting()) => {}
                None if is_busy && !host.leaving => self.cx.set_verdict(node, NodeVerdict::AwaitsTurn),
                None => self.cx.clear_verdict(node),
            }
        }
        self.disrupting.failures.retain(|claim, _| self.caches.claims.find("", claim).is_some());
        assessment.expiries.into_iter().min()
    }
}

/// Upstream's event blames `WhenEmpty` even for an empty node, which only waits for `consolidateAfter` or a budget.
fn to_the_point(mut reasons: Vec<Undisruptable>, host: &StateNode, cluster: &Cluster) -> Vec<Undisruptable> {
    let policy = reasons.iter().position(|reason| matches!(reason, Undisruptable::OnlyWhenEmpty { .. }));
    if let Some(index) = policy.filter(|_| !host.pods.iter().any(|pod| pods::is_reschedulable(pod))) {
        reasons.remove(index);
        let waits = host.claim.as_ref().is_some_and(|claim| !claim.is(CONSOLIDATABLE));
        let pool = cluster.pool(host.pool()).filter(|_| waits);
        let after = pool.map(|pool| pool.object.spec.disruption.consolidate_after.0.clone());
        reasons.extend(after.map(|after| Undisruptable::NotConsolidatable { after }));
    }
    reasons
}
