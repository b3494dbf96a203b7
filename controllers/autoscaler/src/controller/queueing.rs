//! GKE's queued provisioning: a request waits in the cloud's queue, and then gets all of its machines for a limited time.
//!
//! Follows `pkg/provisioningrequests` of GKE's autoscaler: `provreqstate/state.go`, `scaleup/reasons`, and the reconcilers
//! of resize requests, of `ValidUntilSeconds` and of the run duration. All that it must remember is in a request's status.

use std::{sync::Arc, time::Duration};

use towtank_cloud::{RefusalKind, gke, pool_reference};
use towtank_objects::{
    Conditions, Pod, ZONE_LABEL,
    provisioning::{ACCEPTED, BOOKING_EXPIRED, CAPACITY_REVOKED, PROVISIONED, ProvisioningRequest},
};
use towtank_runtime::{GoDuration, Labels, View, fingerprint, json::json, later};

use super::{Autoscaler, answering::Statement};
use crate::{
    happening::{AutoscalerHappening, Purpose},
    now::Now,
    pools::ScaleUpRequest,
    requests::{Capacity, Class, MOST_PODS, Nodes, id_of},
    scale_up::{Decision, NoScaleUpInfo, NoScaleUpReason, ScaleUpInfo, Scope, estimator},
    verdict::RequestVerdict,
};

pub(super) const BOOKING_OVER: Statement = (
    BOOKING_EXPIRED,
    true,
    BOOKING_EXPIRED,
    "Capacity booking for the Provisioning Request has expired and the nodes are now candidates for scale down when underutilized.",
);
const NOT_PROVISIONED: &str = "Provisioning Request wasn't provisioned.";
const POOL_DETAIL: &str = "NodePoolName";
const ZONE_DETAIL: &str = "SelectedZone";
const DEFAULT_RUN_DURATION: GoDuration = GoDuration::from_secs(7 * 24 * 3_600);

fn seconds(request: &ProvisioningRequest, parameter: &str) -> Option<GoDuration> {
    request.spec.parameters.get(parameter)?.parse::<u32>().ok().map(|seconds| GoDuration::from_secs(seconds.into()))
}

fn resize_name(request: &ProvisioningRequest) -> String {
    gke::resize_request_name(request.namespace(), request.name())
}

fn detail<'a>(request: &'a ProvisioningRequest, key: &str) -> &'a str {
    request.status.provisioning_class_details.get(key).map_or("", String::as_str)
}

impl Autoscaler {
    pub(super) async fn serve_queue(&mut self, now: &Now) {
        self.revoke_capacity(now).await;
        let waiting = self.requests.live.values().filter(|live| live.class == Class::Queued && !live.is_provisioned());
        for request in waiting.map(|live| live.request.clone()).collect::<Vec<_>>() {
            match self.pods_of(&request) {
                Err(cause) => self.give_up(&request, "FailedToCreatePods", &cause, now).await,
                Ok(pods) if request.status.conditions.is_true(ACCEPTED) => self.advance(&request, &pods, now).await,
                Ok(pods) => self.accept(&request, &pods, now).await,
            }
        }
    }

    async fn give_up(&mut self, request: &ProvisioningRequest, reason: &str, message: &str, now: &Now) {
        self.cx.clear_verdict(request);
        self.fail(request, reason, message, now).await;
    }

    fn pods_of(&mut self, request: &ProvisioningRequest) -> Result<Arc<[Arc<Pod>]>, String> {
        let pods = self.requests.live.get_mut(&id_of(request)).ok_or("it is gone")?.pods(&self.api.templates)?;
        if pods.len() > MOST_PODS { Err(format!("it asks for more than {MOST_PODS} pods")) } else { Ok(pods) }
    }

    /// It gets new machines even where others stand idle.
    async fn accept(&mut self, request: &ProvisioningRequest, pods: &[Arc<Pod>], now: &Now) {
        let snapshot = self.cluster.snapshot.clone();
        let step = match self.decide(pods, true, Scope::Queued, &snapshot, now) {
            Decision::Grow(plan) => plan.steps.first().copied().ok_or_else(|| self.refusal(&[])),
            Decision::Refuse(refusals) => Err(self.refusal(&refusals)),
        };
        let step = step.and_then(|step| {
            let pool = &self.pools[step.pool];
            let (name, max) = (pool.name.clone(), pool.max);
            if step.to + self.queued_nodes(step.pool, now) > max { Err(too_large(&name)) } else { Ok(step) }
        });
        let ScaleUpInfo { pool, from, to } = match step {
            Ok(step) => step,
            Err((reason, message)) => return self.give_up(request, reason, &message, now).await,
        };
        let (name, labels) = (self.pools[pool].name.clone(), self.pools[pool].template.state.labels());
        let details = json!({
            POOL_DETAIL: name.clone(), "NodeGroupName": name.clone(), "ResizeRequestName": resize_name(request),
            ZONE_DETAIL: labels.get(ZONE_LABEL), "AcceleratorType": labels.get(gke::ACCELERATOR_LABEL).or(labels.get(gke::TPU_LABEL)),
            "NodePoolAutoProvisioned": "false", "ProvisioningMode": "resize_request",
        });
        if self.cx.patch_status(request, json!({"status": {"provisioningClassDetails": details}})).await.is_err() {
            return now.again();
        }
        let statements = [
            (ACCEPTED, true, "SuccessfullyQueued", "Provisioning Request was successfully queued."),
            (PROVISIONED, false, "NotProvisioned", NOT_PROVISIONED),
        ];
        self.state(request, &statements, Some(AutoscalerHappening::Queued { pool: name, nodes: to - from }), now).await;
    }

    /// A reason and a message, as GKE gives them.
    fn refusal(&self, refusals: &[NoScaleUpInfo]) -> (&'static str, String) {
        let mut reasons: Vec<_> = refusals.iter().flat_map(|refused| refused.details(&self.pools)).collect();
        reasons.retain(|it| it.reason != NoScaleUpReason::NotQueued);
        reasons.dedup();
        let is_about_size = |reason: &NoScaleUpReason| {
            matches!(
                reason,
                NoScaleUpReason::MaxLimitReached | NoScaleUpReason::TooFew { .. } | NoScaleUpReason::AllOrNothing
            )
        };
        let listed: Vec<String> = reasons.iter().map(|it| format!("{} ({})", it.pool, it.reason)).collect();
        match reasons.iter().find(|it| is_about_size(&it.reason)) {
            Some(full) => too_large(&full.pool),
            _ if reasons.is_empty() => (
                "NoQueuedNodepoolAvailable",
                "No nodepool with QueuedProvisioning enabled is available for scale up".into(),
            ),
            _ => (
                "ProvisioningRequestNotSchedulableInNodepool",
                format!(
                    "Provisioning Request's pods cannot be scheduled in the nodepool. Predicate checking errors: {}",
                    listed.join(", ")
                ),
            ),
        }
    }

    /// What other requests wait for in a pool, and have yet to get.
    fn queued_nodes(&mut self, pool: usize, now: &Now) -> u32 {
        let name = &self.pools[pool].name;
        let waits = |request: &&Arc<ProvisioningRequest>| {
            detail(request, POOL_DETAIL) == name
                && request.status.conditions.is_true(ACCEPTED)
                && !request.status.conditions.is_true(PROVISIONED)
                && self.cloud.labelled(name, gke::REQUEST_LABEL, &resize_name(request)).is_empty()
        };
        let others: Vec<_> = self.requests.live.values().map(|live| &live.request).filter(waits).cloned().collect();
        others.iter().map(|other| self.pods_of(other).map_or(0, |pods| self.nodes_for(&pods, pool, now))).sum()
    }

    fn nodes_for(&self, pods: &[Arc<Pod>], pool: usize, now: &Now) -> u32 {
        let (snapshot, pool) = (&self.cluster.snapshot, &self.pools[pool]);
        let groups = self.orchestrator(Scope::Queued, snapshot, now).groups_of(pods);
        if pool.is_atomic { pool.max } else { estimator::estimate(snapshot, &pool.template, &groups, pool.max).0 }
    }

    async fn advance(&mut self, request: &ProvisioningRequest, pods: &[Arc<Pod>], now: &Now) {
        let name = detail(request, POOL_DETAIL).to_owned();
        let Some(pool) = self.pools.iter().position(|pool| pool.name == name) else {
            return self
                .give_up(request, "MissingResizeRequest", "The corresponding Resize Request was missing.", now)
                .await;
        };
        let machines = self.cloud.labelled(&name, gke::REQUEST_LABEL, &resize_name(request));
        if let Some(created) = self.cloud.created_by(machines.iter()) {
            self.cx.set_verdict(request, RequestVerdict::AwaitsNodes);
            if now.has_reached(created) {
                let note = AutoscalerHappening::Provisioned(Capacity::IsProvisioned, Nodes::Created);
                self.cx.clear_verdict(request);
                let statement = (PROVISIONED, true, PROVISIONED, "Provisioning Request was successfully provisioned.");
                self.state(request, &[statement], Some(note), now).await;
            }
            return;
        }
        if seconds(request, "ValidUntilSeconds").is_some_and(|valid| now.is_after(request.created(), valid)) {
            let message = "Provisioning Request could not provision queued instances in the allocated time.";
            return self.give_up(request, "WaitTimeExceeded", message, now).await;
        }
        // Drawn from the UID, so that a restart gives the same wait.
        let span = self.cloud.pools().find(|pool| pool.name == name).and_then(|pool| pool.queue_time);
        let wait =
            span.map_or(Duration::ZERO, |span| span.draw(&mut fastrand::Rng::with_seed(fingerprint(request.uid()))));
        let accepted = request.status.conditions.of_type(ACCEPTED).and_then(|it| it.last_transition_time);
        let until = later(accepted.unwrap_or_default(), wait);
        if now.has_reached(until) {
            self.resize(request, pool, self.nodes_for(pods, pool, now), now).await;
        } else {
            self.cx.set_verdict(request, RequestVerdict::InQueue { pool: name, until });
        }
    }

    /// A refusal keeps the request in the queue.
    async fn resize(&mut self, request: &ProvisioningRequest, pool: usize, nodes: u32, now: &Now) {
        let (name, from) = (self.pools[pool].name.clone(), self.pools[pool].target());
        let labels: Labels = [(gke::REQUEST_LABEL.to_owned(), resize_name(request))].into_iter().collect();
        let Err(refusal) = self.cloud.grow_in_zone(&name, detail(request, ZONE_DETAIL), nodes, &labels) else {
            let purpose = Purpose::Request(request.key());
            self.cx.note(
                &pool_reference(&name),
                AutoscalerHappening::ScaledUp { from, to: from + nodes, purpose, expander: None },
            );
            let pool = &mut self.pools[pool];
            pool.machines = self.cloud.members(&name);
            pool.increase = Some(ScaleUpRequest { nodes: pool.increase.map_or(0, |it| it.nodes) + nodes, at: now.at });
            return now.again();
        };
        if self.cloud.next_fault_turn().is_some_and(|turn| now.has_reached(turn)) {
            now.again();
        }
        let reason = if refusal.kind == RefusalKind::Quota { "QuotaExceeded" } else { "ResourcePoolExhausted" };
        if request.status.conditions.of_type(PROVISIONED).is_none_or(|said| said.reason != reason) {
            self.state(request, &[(PROVISIONED, false, reason, &refusal.message)], None, now).await;
        }
        self.cx.set_verdict(request, RequestVerdict::AwaitsStock { pool: name, refusal });
    }

    async fn revoke_capacity(&mut self, now: &Now) {
        let is_over = |request: &&Arc<ProvisioningRequest>| {
            let since = request.status.conditions.of_type(PROVISIONED).and_then(|it| it.last_transition_time);
            now.is_after(
                since.unwrap_or_default(),
                seconds(request, "maxRunDurationSeconds").unwrap_or(DEFAULT_RUN_DURATION),
            )
        };
        for request in self.requests.leased.values().filter(is_over).cloned().collect::<Vec<_>>() {
            let machines =
                self.cloud.labelled(detail(&request, POOL_DETAIL), gke::REQUEST_LABEL, &resize_name(&request));
            let message = "Capacity provisioned for the Provisioning Request was reclaimed and is no longer available in the cluster.";
            let booking = Some(BOOKING_OVER).filter(|_| !request.status.conditions.is_true(BOOKING_EXPIRED));
            let statements: Vec<Statement> =
                booking.into_iter().chain([(CAPACITY_REVOKED, true, CAPACITY_REVOKED, message)]).collect();
            machines.iter().for_each(|machine| self.cloud.terminate(machine));
            self.state(
                &request,
                &statements,
                Some(AutoscalerHappening::CapacityRevoked { nodes: machines.len() }),
                now,
            )
            .await;
        }
    }
}

fn too_large(pool: &str) -> (&'static str, String) {
    ("NodepoolSizeReached", format!("Max nodepool size reached, affected nodepools: {pool}"))
}
