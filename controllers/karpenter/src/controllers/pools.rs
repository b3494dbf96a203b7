//! The status of NodePools and node classes, and the warnings about what they use.
//!
//! Follows `Reconcile` in `controllers/nodepool/readiness/controller.go` and
//! `controllers/nodepool/counter/controller.go`, and `updateNodePoolRegistrationHealth` in
//! `controllers/nodeclaim/lifecycle/liveness.go`.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use towtank_cloud::KarpenterProfile;
use towtank_objects::Conditions;
use towtank_runtime::{
    ApiError, CPU, Context, Controller, EPHEMERAL_STORAGE, Feed, Inbox, MEMORY, PODS, Quantity, Queue, ResourceList,
    Topic, View, Wake, cron::Schedule, json::json, quantity::Format,
};

use super::overlays;
use crate::{api::*, node_class::NodeClasses, provider::Provider, verdict::NodePoolNotReady};

const COUNT_INTERVAL: Duration = Duration::from_secs(5);
/// A pool is unhealthy while half of this many launches, the latest, have failed to register.
const REGISTRATIONS_KEPT: usize = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Check(String),
    Count(String),
    Class(NodeClassRef),
    Overlays,
}

/// How a NodeClaim of a pool has fared.
#[derive(Clone)]
pub struct Registration {
    pool: String,
    /// A reason and a message.
    failure: Option<(&'static str, String)>,
}

impl Registration {
    pub fn succeeded(claim: &NodeClaim) -> Self {
        Self { pool: claim.pool().to_owned(), failure: None }
    }

    pub fn failed(claim: &NodeClaim, reason: &'static str, message: &str) -> Self {
        Self { failure: Some((reason, message.to_owned())), ..Self::succeeded(claim) }
    }
}

pub struct Pools {
    cx: Context,
    provider: Provider,
    pools: Feed<NodePool>,
    claims: Feed<NodeClaim>,
    classes: NodeClasses,
    overlays: Feed<NodeOverlay>,
    registrations: Inbox<Registration>,
    /// By pool, since it or its class last changed.
    recent: BTreeMap<String, VecDeque<Registration>>,
}

impl Pools {
    pub fn new(cx: Context, provider: Provider, registrations: &Topic<Registration>) -> Self {
        let (pools, claims, classes, registrations) =
            (cx.feed(), cx.feed(), NodeClasses::new(&cx), registrations.subscribe(&cx));
        Self { overlays: cx.feed(), cx, provider, pools, claims, classes, registrations, recent: BTreeMap::new() }
    }

    async fn check(&mut self, pool: &NodePool) -> Result<(), ApiError> {
        if let Some(message) = self.why_foreign(&pool.spec.template.spec.node_class_ref) {
            self.cx.warn(pool, &message);
            self.cx.set_verdict(pool, NodePoolNotReady { message });
            return Ok(());
        }
        self.provider.serve(pool);
        let hash = pool.hash();
        if pool.annotation(POOL_HASH) != Some(&hash) {
            let annotations = json!({POOL_HASH: hash, (POOL_HASH_VERSION.0): POOL_HASH_VERSION.1});
            return self.cx.patch(pool, json!({"metadata": {"annotations": annotations}})).await.map(drop);
        }
        self.warn_about(pool);
        let (reference, generation) = (&pool.spec.template.spec.node_class_ref, pool.metadata.generation);
        let class = self.classes.find(reference);
        let mut status = pool.status.clone();
        status.node_class_observed_generation = class.as_ref().map(|class| class.metadata().generation);
        let health = pool.status.conditions.of_type(REGISTRATION_HEALTHY);
        let changed = health.is_none_or(|health| health.observed_generation != Some(generation))
            || status.node_class_observed_generation != pool.status.node_class_observed_generation;

        let mut conditions =
            ConditionWriter { conditions: &mut status.conditions, generation, now: self.cx.clock().stamp() };
        match pool_objection(pool, &self.provider.listed(reference, class.as_deref())) {
            Some(objection) => conditions.fails(VALIDATION_SUCCEEDED, "NodePoolValidationFailed", &objection),
            None => conditions.holds(VALIDATION_SUCCEEDED),
        }
        match &class {
            None if reference.profile().is_some() => {
                conditions.fails(NODE_CLASS_READY, "NodeClassNotFound", "NodeClass not found on cluster")
            }
            Some(class) if class.metadata().deletion_timestamp.is_some() => {
                conditions.fails(NODE_CLASS_READY, "NodeClassTerminating", "NodeClass is Terminating")
            }
            _ => conditions.holds(NODE_CLASS_READY),
        }
        conditions.derive_ready(&[VALIDATION_SUCCEEDED, NODE_CLASS_READY]);
        if changed {
            self.recent.remove(pool.name());
            conditions.awaits(REGISTRATION_HEALTHY);
        } else if let Some(recent) = self.recent.get(pool.name()) {
            let unhealthy = 2 * recent.iter().filter(|it| it.failure.is_some()).count() >= REGISTRATIONS_KEPT;
            match recent.back().and_then(|latest| latest.failure.as_ref()) {
                Some((reason, message)) if unhealthy => conditions.fails(REGISTRATION_HEALTHY, reason, message),
                None if !unhealthy => conditions.holds(REGISTRATION_HEALTHY),
                _ => {}
            }
        }
        match status
            .conditions
            .iter()
            .find(|it| it.is_false() && [VALIDATION_SUCCEEDED, NODE_CLASS_READY].contains(&&*it.kind))
        {
            Some(failed) => self.cx.set_verdict(pool, NodePoolNotReady { message: failed.message.to_string() }),
            None => self.cx.clear_verdict(pool),
        }
        self.cx.update_status(pool, &pool.status, &status).await
    }

    fn why_foreign(&self, class: &NodeClassRef) -> Option<String> {
        let advice = match class.misspelt() {
            _ if self.provider.manages(class) => return None,
            Some(meant) => format!("did you mean {} of {}?", meant.node_class_kind, meant.node_class_group),
            None => "to stand in for another provider, list its sizes in karpenter.instanceTypes".to_owned(),
        };
        Some(format!("Karpenter ignores it, as it knows no node class {} of {}; {advice}", class.kind, class.group))
    }

    fn warn_about(&self, pool: &NodePool) {
        let spec = &pool.spec.template.spec;
        if pool.is_static() && !self.provider.config.feature_gates.static_capacity {
            self.cx.warn(pool, "its replicas launch nothing without karpenter.featureGates.StaticCapacity");
        }
        for error in
            pool.spec.disruption.budgets.iter().filter_map(|it| Schedule::parse(it.schedule.as_ref()?, None).err())
        {
            self.cx.warn(pool, format!("its budgets allow no disruption, as {error}"));
        }
        let Some(profile) = spec.node_class_ref.profile().filter(|_| self.provider.is_built_in()) else { return };
        for Term { key, .. } in &spec.requirements {
            if profile.labels.lacks_data_for(key) {
                let advice = "drop the requirement, or describe such sizes in cloud.instanceTypes";
                self.cx
                    .warn(pool, format!("the catalogue has no data for {key}, so no built-in size has it; {advice}"));
            }
            let mut others = KarpenterProfile::all().filter(|other| other.provider != profile.provider);
            if let Some(other) = others.find(|other| key.starts_with(other.labels.size_prefix)) {
                let (theirs, ours) = (other.cloud().vendor, profile.cloud().vendor);
                self.cx.warn(
                    pool,
                    format!("{key} describes {theirs}'s sizes, so on {ours} it is a custom label that rules out none"),
                );
            }
        }
    }

    async fn count(&self, pool: &NodePool) -> Result<(), ApiError> {
        let mut claims = self.claims.list();
        claims.retain(|claim| claim.pool() == pool.name() && claim.is_launched() && !claim.is_leaving());
        let zeros = [CPU, MEMORY, PODS, EPHEMERAL_STORAGE].map(|name| (name.to_owned(), Quantity::default()));
        let mut resources = ResourceList::from(zeros);
        for (name, amount) in claims.iter().flat_map(|claim| &claim.status.capacity) {
            *resources.entry(name.clone()).or_default() += *amount;
        }
        let nodes = claims.len() as i64;
        resources.insert(NODES.to_owned(), Quantity::from_value(nodes, Format::Decimal));
        let status = NodePoolStatus { resources, nodes: Some(nodes), ..pool.status.clone() };
        self.cx.update_status(pool, &pool.status, &status).await
    }

    async fn make_ready(&self, reference: &NodeClassRef) -> Result<(), ApiError> {
        let mut warnings = Vec::new();
        if let Some(class) = self.classes.find(reference).filter(|class| class.seeks_reservations()) {
            let (selected, catalog) =
                (self.provider.reservations(&*class), self.provider.listed(reference, Some(&*class)));
            if selected.is_empty() && self.provider.config.feature_gates.reserved_capacity {
                warnings.push(
                    "it selects no capacity reservation; describe them in karpenter.capacityReservations".to_owned(),
                );
            }
            for unusable in selected.iter().filter(|it| catalog.find(&it.instance_type).is_none()) {
                warnings
                    .push(format!("it cannot launch {}, the instance type of {}", unusable.instance_type, unusable.id));
            }
        }
        self.classes.make_ready(&self.cx, reference, warnings).await
    }
}

impl Controller for Pools {
    type Key = Task;

    fn observe(&mut self, queue: &mut Queue<Task>) {
        let mut stirs_overlays = !self.overlays.drain().is_empty();
        for change in self.pools.drain() {
            stirs_overlays |= change.alters(|pool| pool.metadata.generation) && !self.overlays.is_empty();
            queue.add(Task::Check(change.latest().name().to_owned()));
            if change.old.is_none() {
                queue.add(Task::Count(change.latest().name().to_owned()));
            }
        }
        for change in self.classes.drain() {
            stirs_overlays |= change.alters_spec && !self.overlays.is_empty();
            queue.add(Task::Class(change.class));
            self.pools.list().iter().for_each(|pool| queue.add(Task::Check(pool.name().to_owned())));
        }
        if stirs_overlays {
            queue.add(Task::Overlays);
        }
        for change in
            self.claims.drain().iter().filter(|it| it.alters(|claim| claim.is_launched() && !claim.is_leaving()))
        {
            if let Some(pool) = self.pools.find("", change.latest().pool()) {
                let tick = self.cx.clock().next_tick(pool.created(), COUNT_INTERVAL, self.cx.now());
                queue.add_at(Task::Count(pool.name().to_owned()), tick);
            }
        }
        for registration in self.registrations.drain() {
            queue.add(Task::Check(registration.pool.clone()));
            let recent = self.recent.entry(registration.pool.clone()).or_default();
            recent.push_back(registration);
            recent.drain(..recent.len().saturating_sub(REGISTRATIONS_KEPT));
        }
    }

    async fn reconcile(&mut self, task: &Task) -> Result<Wake, ApiError> {
        match task {
            Task::Check(name) => {
                if let Some(pool) = self.pools.find("", name) {
                    self.check(&pool).await?;
                }
            }
            Task::Count(name) => {
                if let Some(pool) = self.pools.find("", name) {
                    self.count(&pool).await?;
                }
            }
            Task::Class(class) => self.make_ready(class).await?,
            Task::Overlays => {
                overlays::evaluate(&self.cx, &self.provider, self.overlays.list(), &self.pools.list(), &self.classes)
                    .await?
            }
        }
        Ok(Wake::OnChange)
    }
}
