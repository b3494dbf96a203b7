//! The scale-up of one loop.
//!
//! Follows `filterOutYoungPods` and `allPodsAreNew` in `core/static_autoscaler.go`, and `filterOutSchedulableByPacking`
//! in `core/podlistprocessor/filter_out_schedulable.go`.

use std::{cmp::Reverse, sync::Arc};

use towtank_cloud::pool_reference;
use towtank_fit::{NodeState, Snapshot};
use towtank_objects::Pod;
use towtank_runtime::{EventType, GoDuration, Key, Timestamp, View, duration, later};

use super::Autoscaler;
use crate::{
    cluster::{GPU_RESOURCES, is_daemon, is_expendable, is_mirror},
    happening::{AutoscalerHappening, Purpose},
    limits::ResourcesLeft,
    now::Now,
    pools::ScaleUpRequest,
    requests::consumed_by,
    scale_up::{
        Decision, Expander, NoScaleUpInfo, PRIORITIES_CONFIG_MAP, Priorities, ScaleUpInfo, ScaleUpOrchestrator,
        ScaleUpPlan, Scope,
    },
    verdict::{IncreaseRefused, PodVerdict},
};

/// How long the first pending pod waits for company.
const BATCHING_TIME: GoDuration = GoDuration::from_secs(2);
pub(super) const GPU_BATCHING_TIME: GoDuration = GoDuration::from_secs(30);

pub(super) fn anywhere(_: &NodeState) -> bool {
    true
}

impl Autoscaler {
    /// Leaves pending pods and bookings in the snapshot. Says whether it is too early to judge.
    pub(super) async fn grow(&mut self, snapshot: &mut Snapshot, now: &Now) -> bool {
        let mut pods = self.pods_without_room(snapshot);
        let taken = self.take_request(now).await;
        self.book_capacity(snapshot, now).await;
        for young in pods.extract_if(.., |pod| !self.is_old_enough(pod, now)).collect::<Vec<_>>() {
            let verdict = PodVerdict::TooYoung(self.loop_at(self.counts_from(&young)));
            self.tell(&[young], &verdict);
        }
        let request = taken.as_ref().filter(|taken| taken.pods.first().is_some_and(|pod| self.is_old_enough(pod, now)));

        let all = || pods.iter().chain(request.iter().flat_map(|request| request.pods.iter()));
        let is_new = |oldest: Option<_>, wait| oldest.is_some_and(|created| !now.is_after(created, wait));
        let oldest_with_gpu = all()
            .filter(|pod| pod.requests().other().any(|(name, _)| GPU_RESOURCES.contains(&name)))
            .map(View::created)
            .min();
        let most = self.config.max_nodes_total as usize;
        let is_full = most > 0 && all().next().is_some() && self.cluster.usable().count() >= most;
        let are_new = !is_full
            && (is_new(all().map(View::created).min(), BATCHING_TIME) || is_new(oldest_with_gpu, GPU_BATCHING_TIME));

        let mut answer = None;
        if request.is_some() || !(pods.is_empty() || is_full || are_new) {
            let request = request.filter(|_| pods.is_empty() || self.is_turn_of_request);
            self.is_turn_of_request = request.is_none();
            match request {
                Some(request) => answer = Some(self.provision(request, snapshot, now)),
                None => {
                    let pods = self.with_herds(pods, None, snapshot, now);
                    self.grow_for(&pods, snapshot, now);
                }
            }
        } else if is_full {
            let verdict = PodVerdict::MaxNodesTotalReached(self.config.max_nodes_total);
            let pods = self.with_herds(pods, Some(&verdict), snapshot, now);
            self.refuse_for_total(&pods, &verdict);
        }
        if let Some(taken) = taken {
            self.publish_answer(taken, answer, now).await;
        }
        are_new
    }

    /// Places the pending pods that fit, and gives those that a new node is to be sought for. Of a herd it gives few.
    fn pods_without_room(&mut self, snapshot: &mut Snapshot) -> Vec<Arc<Pod>> {
        self.see_imagined_rules(snapshot);
        let (mut pods, mut expendable) = (Vec::new(), Vec::new());
        for pod in self.cluster.pending.loose() {
            let nominated = &pod.status.nominated_node_name;
            if is_expendable(pod, &self.config) {
                expendable.push(pod.clone());
            } else if nominated.is_empty() || !snapshot.add_pod(nominated, pod.clone()) {
                pods.push(pod.clone());
            }
        }
        self.tell(&expendable, &PodVerdict::Expendable);
        let draining =
            self.removals.iter().filter(|(_, removal)| removal.drains).filter_map(|(node, _)| snapshot.node(node));
        let displaced = draining.flat_map(|node| node.pods());
        pods.extend(displaced.filter(|pod| !(pod.is_deleting() || is_daemon(pod) || is_mirror(pod))).cloned());
        pods.sort_by_key(|pod| Reverse(pod.priority()));

        self.pending_simulator.start_loop();
        let (placed, mut left) =
            self.pending_simulator.try_schedule_backlog(snapshot, self.cluster.pending.line(), &pods);
        self.explain_placed(placed);

        left.retain(|pod| !is_daemon(pod));
        let config = self.config.clone();
        for pod in left.extract_if(.., |pod| config.enable_provisioning_requests && consumed_by(pod).is_some()) {
            let request = Key::new(pod.namespace(), consumed_by(&pod).unwrap_or_default());
            for pod in self.tell(&[pod], &PodVerdict::ConsumesRequest(request.clone())) {
                let message = format!(
                    "Unschedulable pod didn't trigger scale-up, because it's consuming \
                     ProvisioningRequest {request}"
                );
                self.cx.event(&pod, EventType::Normal, "", message);
            }
        }
        left
    }

    pub(super) fn explain_standstill(&mut self) {
        self.cluster.pending.release_all();
        let pods: Vec<Arc<Pod>> = self.cluster.pending.loose().cloned().collect();
        self.tell(&pods, &PodVerdict::ClusterUnhealthy);
    }

    fn is_old_enough(&self, pod: &Pod, now: &Now) -> bool {
        now.has_reached(self.counts_from(pod))
    }

    fn counts_from(&self, pod: &Pod) -> Timestamp {
        let own = pod
            .annotation("cluster-autoscaler.kubernetes.io/pod-scale-up-delay")
            .and_then(|text| duration::parse(text).ok());
        later(pod.created(), own.unwrap_or_default().max(self.config.new_pod_scale_up_delay.0))
    }

    /// Gives the pods to which this is news. Without an autoscaled pool or a ComputeClass it has nothing to tell.
    pub(super) fn tell(&mut self, pods: &[Arc<Pod>], verdict: &PodVerdict) -> Vec<Arc<Pod>> {
        let is_news = |pod: &&Arc<Pod>| !pod.is_bound() && self.told.get(pod.uid()) != Some(verdict);
        let news: Vec<Arc<Pod>> = pods
            .iter()
            .filter(|_| !(self.pools.is_empty() && self.api.classes.is_empty()))
            .filter(is_news)
            .cloned()
            .collect();
        for pod in &news {
            self.cluster.pending.release(&pod.key());
            self.cx.set_verdict(pod, verdict.clone());
            self.told.insert(pod.uid().to_owned(), verdict.clone());
        }
        news
    }

    /// One pool grows in a loop. The pods of each ComputeClass are judged apart from the others.
    fn grow_for(&mut self, pods: &[Arc<Pod>], snapshot: &Snapshot, now: &Now) {
        for (class, pods) in self.by_class(pods) {
            let plan = match class {
                Some(class) => self.decide_for_class(&class, &pods, snapshot, now),
                None => match self.decide(&pods, false, Scope::Usual, snapshot, now) {
                    Decision::Grow(plan) => Some(plan),
                    Decision::Refuse(refusals) => {
                        refusals.iter().for_each(|refused| self.refuse(refused));
                        None
                    }
                },
            };
            if let Some(plan) = plan {
                if self.carry_out(&plan, &Purpose::PendingPods(plan.helped.len()), now).is_ok() {
                    let verdict = plan.steps.first().map_or(PodVerdict::Fits, |step| self.awaiting(step.pool));
                    self.tell(&plan.helped, &verdict);
                }
                return;
            }
        }
    }

    pub(super) fn verdict_on(&self, refused: &NoScaleUpInfo) -> PodVerdict {
        PodVerdict::NoScaleUp(refused.details(&self.pools).into())
    }

    fn refuse(&mut self, refused: &NoScaleUpInfo) {
        let (verdict, summary) = (self.verdict_on(refused), refused.summary());
        for pod in self.tell(&refused.pods, &verdict) {
            summary.iter().for_each(|summary| self.report_refusal(&pod, summary));
        }
        self.settle(&refused.pods, &verdict);
    }

    fn refuse_for_total(&mut self, pods: &[Arc<Pod>], verdict: &PodVerdict) {
        let most = self.config.max_nodes_total;
        let news = self.tell(pods, verdict);
        self.settle(pods, verdict);
        news.iter().for_each(|pod| self.report_refusal(pod, "max total nodes in cluster reached"));
        if !news.is_empty() {
            self.log(EventType::Warning, "MaxNodesTotalReached", format!("Max total nodes in cluster reached: {most}"));
        }
    }

    fn report_refusal(&self, pod: &Pod, summary: &str) {
        self.cx.event(pod, EventType::Normal, "NotTriggerScaleUp", format!("pod didn't trigger scale-up: {summary}"));
        self.cx.note(pod, AutoscalerHappening::NotTriggerScaleUp { message: summary.to_owned() });
    }

    pub(super) fn decide(
        &mut self,
        pods: &[Arc<Pod>],
        all_or_nothing: bool,
        scope: Scope,
        snapshot: &Snapshot,
        now: &Now,
    ) -> Decision {
        let mut rng = self.rng.clone();
        let decision = self.orchestrator(scope, snapshot, now).decide(pods, all_or_nothing, &mut rng);
        self.rng = rng;
        decision
    }

    pub(super) fn orchestrator<'a>(
        &'a self,
        scope: Scope<'a>,
        snapshot: &'a Snapshot,
        now: &'a Now,
    ) -> ScaleUpOrchestrator<'a> {
        let priorities = self.priorities().unwrap_or_default();
        ScaleUpOrchestrator { priorities, ..self.unranked_orchestrator(scope, snapshot, now) }
    }

    /// Without the priority expander's list, the reading of which can send an Event.
    pub(super) fn unranked_orchestrator<'a>(
        &'a self,
        scope: Scope<'a>,
        snapshot: &'a Snapshot,
        now: &'a Now,
    ) -> ScaleUpOrchestrator<'a> {
        let pooled = self.pools.iter().map(|pool| (&**pool.template.state.node(), pool.target()));
        let others =
            self.cluster.usable().filter(|(_, facts)| facts.pool.is_none()).map(|(node, _)| (&**node.node(), 1));
        ScaleUpOrchestrator {
            config: &self.config,
            now,
            snapshot,
            scope,
            pools: &self.pools,
            node_count: self.cluster.usable().count() as u32 + self.pools.iter().map(|pool| pool.upcoming).sum::<u32>(),
            resources_left: ResourcesLeft::below_maximum(&self.limits, &pooled.chain(others).collect::<Vec<_>>()),
            priorities: Priorities::default(),
        }
    }

    fn priorities(&self) -> Option<Priorities> {
        self.config.expanders().ok().filter(|chain| chain.contains(&Expander::Priority))?;
        let config_map = self.api.config_maps.find(&self.config.namespace, PRIORITIES_CONFIG_MAP)?;
        let written = config_map.data.get("priorities").ok_or("it has no key priorities".to_owned());
        let priorities = written.and_then(|text| Priorities::parse(text)).inspect_err(|cause| {
            let message = format!("Wrong configuration for priority expander: {cause}. Ignoring update.");
            self.cx.event(&config_map, EventType::Warning, "PriorityConfigMapInvalid", message);
            self.cx.warn(&config_map, format!("the priority expander ignores it: {cause}"));
        });
        priorities.ok()
    }

    pub(super) fn grow_to_minimum(&mut self, now: &Now) {
        if self.pools.iter().any(|pool| pool.target() < pool.min) {
            let steps = self.orchestrator(Scope::Usual, &self.cluster.snapshot, now).steps_to_minimum();
            // A refusal has put the pool in backoff, which is all there is to do about it.
            let _ = self.carry_out(&ScaleUpPlan { steps, helped: Vec::new(), picked_by: None }, &Purpose::MinSize, now);
        }
    }

    pub(super) fn carry_out(
        &mut self,
        plan: &ScaleUpPlan,
        purpose: &Purpose,
        now: &Now,
    ) -> Result<(), IncreaseRefused> {
        for step in &plan.steps {
            self.increase(*step, purpose, plan.picked_by, now)?;
        }
        if !plan.steps.is_empty() {
            self.history.added = Some(now.at);
        }
        let describe = |ScaleUpInfo { pool, from, to }: &ScaleUpInfo| {
            format!("{{{} {from}->{to} (max: {})}}", self.pools[*pool].name, self.pools[*pool].max)
        };
        let message =
            format!("pod triggered scale-up: [{}]", plan.steps.iter().map(describe).collect::<Vec<_>>().join(" "));
        for same in plan.helped.chunk_by(Arc::ptr_eq) {
            self.cx.event(&same[0], EventType::Normal, "TriggeredScaleUp", &message);
        }
        Ok(())
    }

    fn increase(
        &mut self,
        ScaleUpInfo { pool, from, to }: ScaleUpInfo,
        purpose: &Purpose,
        expander: Option<&'static str>,
        now: &Now,
    ) -> Result<(), IncreaseRefused> {
        let (name, max) = (self.pools[pool].name.clone(), self.pools[pool].max);
        let sizes = format!("to {to} instead of {from} (max: {max})");
        self.log(EventType::Normal, "ScaledUpGroup", format!("Scale-up: setting group {name} size {sizes}"));
        now.again();
        if let Err(refusal) = self.cloud.grow(&name, to - from) {
            let cause = &refusal.message;
            self.log(EventType::Warning, "FailedToScaleUpGroup", format!("Scale-up failed for group {name}: {cause}"));
            let message = format!("failed to increase node group size: {cause}");
            let backoff = self.pools[pool].back_off("cloudProviderError", message, &self.config, now);
            self.cx.note(
                &pool_reference(&name),
                AutoscalerHappening::ScaleUpFailed { from, to, refusal: refusal.clone(), backoff },
            );
            self.explain_backoff(pool);
            return Err(IncreaseRefused { pool: name, refusal });
        }
        self.log(EventType::Normal, "ScaledUpGroup", format!("Scale-up: group {name} size set {sizes}"));
        self.cx.note(
            &pool_reference(&name),
            AutoscalerHappening::ScaledUp { from, to, purpose: purpose.clone(), expander },
        );
        self.explain_growth(ScaleUpInfo { pool, from, to }, purpose, expander);
        let pool = &mut self.pools[pool];
        pool.machines = self.cloud.members(&name);
        pool.increase = Some(ScaleUpRequest { nodes: pool.increase.map_or(0, |it| it.nodes) + to - from, at: now.at });
        pool.history.added = Some(now.at);
        Ok(())
    }
}
