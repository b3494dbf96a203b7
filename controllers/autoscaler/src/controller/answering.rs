//! The autoscaler's side of the provisioning gate.
//!
//! Follows `GetPodsFromNextRequest` in `processors/provreq/injector.go`, `bookCapacity` and `DeleteOldProvReqs` in
//! `processor.go` beside it, and `Provision` in `provisioningrequest/checkcapacity/provisioningclass.go` and
//! `provisioningrequest/besteffortatomic/provisioning_class.go`. A request is Provisioned once the cloud accepts the
//! increase, before any node has come, and on Azure once the machines exist.

use std::sync::Arc;

use towtank_cloud::{gke, node_of};
use towtank_fit::{NodeState, Snapshot};
use towtank_objects::{
    Condition, Conditions, Pod,
    provisioning::{ACCEPTED, BOOKING_EXPIRED, CAPACITY_REVOKED, FAILED, PROVISIONED, ProvisioningRequest},
};
use towtank_runtime::{Cache, Delete, Key, Timestamp, View, if_unchanged, json::json, later};

use super::{Autoscaler, growing::anywhere};
use crate::{
    cluster::Readiness,
    happening::{AutoscalerHappening, Purpose},
    hinting_simulator::HintingSimulator,
    now::Now,
    pools::is_starting,
    refusal::{NotProvisioned, Unseen},
    requests::{Capacity, Class, MOST_PODS, Nodes, booked_until, id_of},
    scale_up::{Decision, ScaleUpPlan, Scope, estimator},
    template::TemplateNodeInfo,
    verdict::{CapacityNotFound, RequestVerdict, Room, Unsupported},
};

const NOT_FOUND: &str = "CapacityIsNotFound";

/// The request that a loop works on.
pub(super) struct Taken {
    request: Arc<ProvisioningRequest>,
    class: Class,
    pub pods: Arc<[Arc<Pod>]>,
}

pub(super) enum Answer {
    Yes(Capacity, Nodes),
    No(CapacityNotFound, Unseen),
    /// The cloud answers at this time.
    Later(Timestamp),
}

/// A condition's type, status, reason and message.
pub(super) type Statement<'a> = (&'a str, bool, &'a str, &'a str);

impl Autoscaler {
    /// Keeps the verdict true to what the request says, whoever has answered it.
    pub(super) fn follow_answer(&self, request: &ProvisioningRequest, unsupported: Option<&Unsupported>) {
        let conditions = &request.status.conditions;
        let is_granted = [PROVISIONED, BOOKING_EXPIRED, CAPACITY_REVOKED].iter().any(|kind| conditions.is_true(kind));
        let said = conditions.of_type(PROVISIONED).or(conditions.last());
        let verdict = match (conditions.of_type(FAILED).filter(|failed| failed.is_true()), unsupported, said) {
            // Its own verdict says more.
            (Some(failed), None, _) if failed.reason == NOT_FOUND => return,
            // Only its owner still waits.
            (Some(Condition { reason, message, .. }), ..) => {
                request.controller().map(|_| RequestVerdict::Failed(reason.to_string(), message.to_string()))
            }
            _ if is_granted => None,
            (None, None, _) => return,
            (None, Some(_), Some(Condition { kind, status, message, .. })) => {
                Some(RequestVerdict::Elsewhere(format!("{kind}={status} {message}").trim_end().to_owned()))
            }
            (None, Some(unsupported), None) => Some(RequestVerdict::Unanswered(unsupported.clone())),
        };
        match verdict {
            Some(verdict) => self.cx.set_verdict(request, verdict),
            None => self.cx.clear_verdict(request),
        }
    }

    pub(super) async fn expire_requests(&mut self, now: &Now) {
        let expired = self.requests.live.values().filter(|live| live.has_expired(now));
        for (request, was_booked) in
            expired.map(|live| (live.request.clone(), live.is_provisioned())).collect::<Vec<_>>()
        {
            let (statement, note) = if request.spec.provisioning_class_name == gke::QUEUED_CLASS {
                (super::queueing::BOOKING_OVER, AutoscalerHappening::BookingExpired)
            } else if was_booked {
                (
                    (BOOKING_EXPIRED, true, "CapacityReservationTimeExpired", "Capacity reservation time is expired"),
                    AutoscalerHappening::BookingExpired,
                )
            } else {
                ((FAILED, true, "Expired", "ProvisioningRequest is expired"), AutoscalerHappening::RequestExpired)
            };
            self.state(&request, &[statement], Some(note), now).await;
        }
        for request in self.requests.outlived(now).iter().filter_map(|key| self.api.requests.get(key)) {
            match self.cx.retire(&request, Delete::Gracefully).await {
                Ok(()) => self.cx.note(&request, AutoscalerHappening::RequestDeleted),
                Err(_) => now.again(),
            }
        }
        self.keep_promises(now).await;
    }

    /// Answers the requests whose nodes have come, or never will.
    async fn keep_promises(&mut self, now: &Now) {
        for id in self.promised_requests() {
            let Some(live) = self.requests.live.get(&id) else { continue };
            let Some((machines, capacity)) = &live.awaits else { continue };
            let fates: Option<Vec<bool>> = machines.iter().map(|machine| self.is_ready(machine, now)).collect();
            let answer = match fates {
                Some(ready) if ready.contains(&false) => continue,
                Some(_) => Answer::Yes(*capacity, Nodes::Ready),
                None => Answer::No(CapacityNotFound::NodesDidNotCome, Unseen::default()),
            };
            let taken = Taken { request: live.request.clone(), class: live.class, pods: Arc::default() };
            self.publish_answer(taken, Some(answer), now).await;
        }
    }

    /// Nothing for a machine that has been given up.
    pub(super) fn is_ready(&self, machine: &str, now: &Now) -> Option<bool> {
        let pool = self.pools.iter().find(|pool| pool.machines.contains(machine))?;
        match self.cluster.snapshot.node(node_of(machine)).and_then(|node| Some((node, self.cluster.facts(node)?))) {
            Some((_, facts)) if facts.readiness == Readiness::Ready => Some(true),
            Some((node, facts)) => is_starting(node, facts, now).then_some(false),
            None => pool
                .unregistered
                .get(machine)
                .is_none_or(|since| !now.is_after(*since, self.config.max_node_provision_time))
                .then_some(false),
        }
    }

    fn promised_requests(&self) -> Vec<(Timestamp, Key)> {
        self.requests.live.iter().filter(|(_, live)| live.awaits.is_some()).map(|(id, _)| id.clone()).collect()
    }

    /// The oldest request whose turn it is.
    pub(super) async fn take_request(&mut self, now: &Now) -> Option<Taken> {
        loop {
            let live =
                self.requests.live.values_mut().find_map(|live| live.take_turn(&self.config, now).then_some(live))?;
            let (request, class) = (live.request.clone(), live.class);
            now.again();
            match live.pods(&self.api.templates) {
                Ok(pods) => return Some(Taken { request, class, pods }),
                Err(cause) => self.fail(&request, "FailedToCreatePods", &cause, now).await.then_some(())?,
            }
        }
    }

    /// Puts the pods of every provisioned request wherever they fit, besides any real ones.
    pub(super) async fn book_capacity(&mut self, snapshot: &mut Snapshot, now: &Now) {
        self.booking_simulator.start_loop();
        let mut broken = Vec::new();
        for live in self.requests.live.values_mut().filter(|live| live.is_provisioned() || live.awaits.is_some()) {
            let own = (live.class == Class::Queued)
                .then(|| gke::resize_request_name(live.request.namespace(), live.request.name()));
            let may_book =
                |node: &NodeState| own.as_deref().is_none_or(|own| node.labels().get(gke::REQUEST_LABEL) == Some(own));
            match live.pods(&self.api.templates) {
                Ok(pods) => drop(self.booking_simulator.try_schedule_pods(snapshot, &pods, &may_book)),
                Err(cause) => broken.push((live.request.clone(), format!("Couldn't create pods, err: {cause}"))),
            }
        }
        for (request, cause) in broken {
            self.fail(&request, "FailedToBookCapacity", &cause, now).await;
        }
    }

    pub(super) fn provision(&mut self, taken: &Taken, snapshot: &Snapshot, now: &Now) -> Answer {
        let mut trial = std::mem::take(&mut self.last_trial);
        trial.clone_from(snapshot);
        let answer = self.provision_in(&mut trial, taken, snapshot, now);
        self.last_trial = trial;
        answer
    }

    fn provision_in(&mut self, trial: &mut Snapshot, taken: &Taken, snapshot: &Snapshot, now: &Now) -> Answer {
        let pods = &taken.pods;
        if pods.len() > MOST_PODS {
            return Answer::No(CapacityNotFound::TooManyPods, Unseen::default());
        }
        let left = HintingSimulator::default().try_schedule_pods(trial, pods, &anywhere);
        if left.is_empty() {
            // Upstream takes a successful check for a scale-up, which holds scale-down back.
            if taken.class == Class::CheckCapacity {
                self.history.added = Some(now.at);
            }
            let on_real_nodes = || {
                HintingSimulator::default()
                    .try_schedule_pods(&mut snapshot.clone(), pods, &|node| self.cluster.facts(node).is_some())
                    .is_empty()
            };
            let is_promise = self.config.provisioned_when_nodes_ready && !on_real_nodes();
            return Answer::Yes(Capacity::IsFound, if is_promise { Nodes::Promised } else { Nodes::Ready });
        }
        let room = Room { placed: pods.len() - left.len(), of: pods.len() };
        let cause = if taken.class == Class::CheckCapacity {
            CapacityNotFound::NoRoom(room)
        } else {
            match self.decide(&left, true, Scope::Usual, trial, now) {
                Decision::Grow(plan) => match self.carry_out(&plan, &Purpose::Request(taken.request.key()), now) {
                    Ok(()) => {
                        self.note_shortfall(&taken.request, &plan, trial, now);
                        let promised = Answer::Yes(Capacity::IsProvisioned, Nodes::Promised);
                        return self.answered_at(&plan, now).map_or(promised, Answer::Later);
                    }
                    Err(refused) => CapacityNotFound::IncreaseRefused(room, refused),
                },
                Decision::Refuse(refusals) => {
                    let groups = refusals.iter().flat_map(|refused| refused.details(&self.pools));
                    CapacityNotFound::NoScaleUp(room, groups.collect())
                }
            }
        };
        trial.clone_from(snapshot);
        let expiry = |request: &Key| booked_until(&*self.api.requests.get(request)?);
        Answer::No(cause, Unseen::to(pods, room.placed, trial, expiry))
    }

    /// When `AtomicIncreaseSize` returns, if not at once.
    fn answered_at(&self, plan: &ScaleUpPlan, now: &Now) -> Option<Timestamp> {
        let pools = plan.steps.iter().map(|step| &self.pools[step.pool]);
        let awaited = pools.filter(|pool| self.cloud.profile_of(&pool.name).autoscaler.atomic_increase_waits);
        let created = self.cloud.created_by(awaited.flat_map(|pool| pool.machines.iter()))?;
        (created > now.at && !self.config.provisioned_when_nodes_ready).then_some(created)
    }

    pub(super) async fn finish_call(&mut self, taken: Taken, now: &Now) {
        self.publish_answer(taken, Some(Answer::Yes(Capacity::IsProvisioned, Nodes::Created)), now).await;
    }

    /// Upstream never learns of it: the pods that are left over consume the request, and so cause no scale-up.
    fn note_shortfall(&self, request: &ProvisioningRequest, plan: &ScaleUpPlan, snapshot: &Snapshot, now: &Now) {
        let Some(pool) =
            plan.steps.first().map(|step| &self.pools[step.pool]).filter(|pool| pool.template.model.is_none())
        else {
            return;
        };
        let Some(node) = self.cloud.describe_node(&pool.name) else { return };
        let real = TemplateNodeInfo::as_it_will_be(node, &pool.name, &self.api.daemon_sets.list(), &self.config);
        let real = TemplateNodeInfo { devices: pool.template.devices.clone(), ..real };
        let groups = self.orchestrator(Scope::Usual, snapshot, now).groups_of(&plan.helped);
        let (needed, _) = estimator::estimate(snapshot, &real, &groups, u32::MAX);
        let bought = plan.steps.iter().map(|step| step.to - step.from).sum();
        if needed > bought {
            self.cx.note(request, AutoscalerHappening::BoughtTooFew { pool: pool.name.clone(), bought, needed });
        }
    }

    /// Upstream writes Accepted and the answer one after the other; here they share a write.
    pub(super) async fn publish_answer(
        &mut self,
        Taken { request, class, .. }: Taken,
        answer: Option<Answer>,
        now: &Now,
    ) {
        let mut statements = vec![(ACCEPTED, true, ACCEPTED, "ProvisioningRequest is accepted by ClusterAutoscaler")];
        let (mut note, mut awaits) = (None, None);
        match answer {
            None => {}
            Some(Answer::Later(until)) => {
                self.cx.set_verdict(&request, RequestVerdict::AwaitsMachines);
                self.in_call = Some((until, Taken { request: request.clone(), class, pods: Arc::default() }));
            }
            Some(Answer::Yes(capacity, Nodes::Promised)) if self.config.provisioned_when_nodes_ready => {
                let machines = self.pools.iter().flat_map(|pool| pool.machines.iter());
                awaits =
                    Some((machines.filter(|it| self.is_ready(it, now) == Some(false)).cloned().collect(), capacity));
                self.cx.set_verdict(&request, RequestVerdict::AwaitsNodes);
            }
            Some(Answer::Yes(capacity, nodes)) => {
                statements.push((PROVISIONED, true, capacity.reason(), "Capacity is found in the cluster"));
                note = Some(AutoscalerHappening::Provisioned(capacity, nodes));
                self.cx.clear_verdict(&request);
            }
            Some(Answer::No(cause, unseen)) => {
                let mut next_try = None;
                if class == Class::CheckCapacity
                    && request.spec.parameters.get("noRetry").is_some_and(|it| it == "true")
                {
                    statements.push((FAILED, true, NOT_FOUND, "CA could not find requested capacity"));
                    note = Some(AutoscalerHappening::RequestFailed(cause.clone()));
                } else {
                    statements.push((
                        PROVISIONED,
                        false,
                        NOT_FOUND,
                        "Capacity is not found, CA will try to find it later.",
                    ));
                    let is_first = request.status.conditions.iter().all(|condition| condition.kind != PROVISIONED);
                    note = is_first.then(|| AutoscalerHappening::NotProvisioned(cause.clone()));
                    let wait = self.requests.live.get(&id_of(&request)).map(|live| live.backoff(&self.config));
                    next_try = wait.map(|wait| later(self.cx.clock().stamp(), wait.0));
                }
                let (clock, pods) = (self.cx.clock().clone(), Cache::clone(&self.api.pods));
                self.cx.set_verdict(&request, NotProvisioned { cause, unseen, next_try, clock, pods });
            }
        }
        if let Some(live) = self.requests.live.get_mut(&id_of(&request)) {
            live.awaits = awaits;
        }
        self.state(&request, &statements, note, now).await;
    }

    pub(super) async fn fail(&mut self, request: &ProvisioningRequest, reason: &str, cause: &str, now: &Now) -> bool {
        let note = AutoscalerHappening::RequestWithoutPods { message: cause.to_owned() };
        self.state(request, &[(FAILED, true, reason, cause)], Some(note), now).await
    }

    /// Each condition gets the present time, changed or not: retries count from it. Says whether the write went through.
    pub(super) async fn state(
        &mut self,
        request: &ProvisioningRequest,
        statements: &[Statement<'_>],
        note: Option<AutoscalerHappening>,
        now: &Now,
    ) -> bool {
        let Some(latest) = self.api.requests.get(&request.key()).filter(|latest| latest.uid() == request.uid()) else {
            return false;
        };
        let mut conditions = latest.status.conditions.clone();
        for (kind, holds, reason, message) in statements {
            let condition = Condition::new(kind, *holds, reason, *message, self.cx.clock().stamp());
            let condition = Condition { observed_generation: Some(latest.metadata.generation), ..condition };
            match conditions.iter_mut().find(|known| known.kind == *kind) {
                Some(known) => *known = condition,
                None => conditions.push(condition),
            }
        }
        let written =
            self.cx.patch_status(&latest, if_unchanged(&latest, json!({"status": {"conditions": conditions}}))).await;
        if let Some(note) = note.filter(|_| written.is_ok()) {
            self.cx.note(&latest, note);
        }
        // The rest of this loop is to see the new conditions, and the next one is to run whatever came of the write.
        self.pace.changed |= self.follow_requests();
        now.again();
        written.is_ok()
    }
}
