//! Upstream's loop, run only when it could decide something new.
//!
//! Follows `RunOnce` in `core/static_autoscaler.go`.

mod answering;
mod classes;
mod explaining;
mod growing;
mod herding;
mod queueing;
mod removal;
mod shrinking;
mod surveying;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use towtank_cloud::{Cloud, Notice};
use towtank_fit::{
    Snapshot,
    devices::{DeviceSources, Devices, Matcher},
};
use towtank_objects::{
    ConfigMap, DaemonSet, Job, Namespace, Node, Pod, PodDisruptionBudget, ReplicaSet, StatefulSet, StorageFeed,
    provisioning::{ProvisioningRequest, StoredTemplate},
};
use towtank_runtime::{
    ApiError, Cache, Change, Context, Controller, EventType, Feed, Inbox, Object, ObjectRef, Queue, Timestamp, View,
    Wake, later,
};

use self::{explaining::Told, removal::Removal};
use crate::{
    Config,
    cluster::Cluster,
    compute_class::ComputeClass,
    hinting_simulator::HintingSimulator,
    limits::ResourceLimit,
    now::Now,
    pools::{History, NodeCounts, NodeGroup},
    requests::{Class, Requests},
    scale_down::{Planner, UnremovableReason},
    status::{Status, Writer},
    verdict::PodVerdict,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Loop,
    /// The cluster is meant to have been running, so it has a status before the first loop.
    FirstStatus,
    Removal(String),
}

pub(crate) struct Autoscaler {
    cx: Context,
    config: Arc<Config>,
    limits: Vec<ResourceLimit>,
    cloud: Cloud,
    rng: fastrand::Rng,
    api: Sources,
    pace: Pace,

    /// Without an autoscaled pool it follows nothing, until a ProvisioningRequest comes.
    is_awake: bool,
    cluster: Cluster,
    pools: Vec<NodeGroup>,
    machines_changed: bool,
    total: NodeCounts,
    requests: Requests,
    /// The request whose atomic increase Azure has yet to answer, and when it will. No loop runs until then.
    in_call: Option<(Timestamp, answering::Taken)>,

    /// These two are kept only so that the next are cheap to make.
    last_simulation: Snapshot,
    last_trial: Snapshot,
    /// The pool of each node that stands in for one on its way, by its slot.
    stand_ins: BTreeMap<usize, usize>,
    pending_simulator: HintingSimulator,
    booking_simulator: HintingSimulator,
    /// Where plain pods and a request both wait, they take turns.
    is_turn_of_request: bool,
    /// What each pending pod was last told, by UID.
    told: BTreeMap<String, PodVerdict>,

    planner: Planner,
    history: History,
    /// The last verdict on each node, by its slot.
    kept: Vec<Option<Told>>,
    removals: BTreeMap<String, Removal>,
    new_removals: Vec<String>,
    /// After a restart or a failed write, a node may be tainted for a removal that is not under way.
    may_have_leftovers: bool,

    status: Option<Status>,
    status_writer: Writer,
}

struct Sources {
    pods: Feed<Pod>,
    nodes: Feed<Node>,
    namespaces: Feed<Namespace>,
    daemon_sets: Feed<DaemonSet>,
    budgets: Feed<PodDisruptionBudget>,
    requests: Feed<ProvisioningRequest>,
    templates: Feed<StoredTemplate>,
    classes: Feed<ComputeClass>,
    storage: StorageFeed,
    devices: Option<DeviceSources>,
    notices: Inbox<Notice>,
    config_maps: Cache<ConfigMap>,
    replica_sets: Cache<ReplicaSet>,
    stateful_sets: Cache<StatefulSet>,
    jobs: Cache<Job>,
}

/// When loops run.
struct Pace {
    phase: Timestamp,
    has_looped: bool,
    /// Since the last loop.
    changed: bool,
    /// The first time at which a loop could decide otherwise although nothing has changed.
    horizon: Option<Timestamp>,
}

impl Autoscaler {
    pub fn new(cx: Context, config: Arc<Config>, cloud: Cloud, matcher: Matcher) -> Self {
        let mut cluster = Cluster::default();
        cluster.snapshot.devices = config.enable_dynamic_resource_allocation.then(|| Devices::new(matcher));
        let api = Sources {
            pods: cx.feed(),
            nodes: cx.feed(),
            namespaces: cx.feed(),
            daemon_sets: cx.feed(),
            budgets: cx.feed(),
            requests: cx.feed(),
            templates: cx.feed(),
            classes: cx.feed(),
            storage: StorageFeed::new(&cx),
            devices: config.enable_dynamic_resource_allocation.then(|| DeviceSources::new(&cx)),
            notices: cloud.subscribe(&cx),
            config_maps: cx.cache(),
            replica_sets: cx.cache(),
            stateful_sets: cx.cache(),
            jobs: cx.cache(),
        };
        let pools: Vec<NodeGroup> = cloud.pools().filter_map(|pool| NodeGroup::of(pool, &cloud, &config)).collect();
        Self {
            limits: config.limits().unwrap_or_default(),
            rng: cx.rng(),
            api,
            pace: Pace { phase: cx.now(), has_looped: false, changed: false, horizon: None },
            is_awake: false,
            cluster,
            pools,
            machines_changed: true,
            total: NodeCounts::default(),
            requests: Requests::default(),
            in_call: None,
            last_simulation: Snapshot::default(),
            last_trial: Snapshot::default(),
            stand_ins: BTreeMap::new(),
            pending_simulator: HintingSimulator::default(),
            booking_simulator: HintingSimulator::default(),
            is_turn_of_request: false,
            told: BTreeMap::new(),
            planner: Planner::default(),
            history: History::default(),
            kept: Vec::new(),
            removals: BTreeMap::new(),
            new_removals: Vec::new(),
            may_have_leftovers: true,
            status: None,
            status_writer: Writer::default(),
            cx,
            config,
            cloud,
        }
    }

    /// Takes in every change, and says whether any could matter to a loop.
    fn follow(&mut self) -> bool {
        let (mut pods, mut nodes) = (self.api.pods.drain(), self.api.nodes.drain());
        let mut changed = self.follow_classes() | self.follow_requests();
        let namespaces_changed = self.api.namespaces.drain().iter().any(|it| it.alters(|it| &it.metadata.labels));
        changed |= self.api.daemon_sets.drain().iter().any(|it| it.alters(|it| it.metadata.generation));
        let allowance = |budget: &PodDisruptionBudget| (budget.metadata.generation, budget.status.disruptions_allowed);
        changed |= self.api.budgets.drain().iter().any(|it| it.alters(allowance));
        let storage = self.api.storage.drain(&self.cx);
        let storage_changed = storage.inspect(|changes| self.cluster.pending.kinship.see_storage(changes)).is_some();
        changed |= self.follow_devices(&pods);
        self.cluster.pending.release_stale();
        let machines_changed = !self.api.notices.drain().is_empty();
        self.machines_changed |= machines_changed;

        let has_work = !(self.pools.is_empty() && self.api.requests.is_empty() && self.api.classes.is_empty());
        let wakes = has_work && !self.is_awake;
        if wakes {
            self.is_awake = true;
            (pods, nodes) = (additions(&self.api.pods), additions(&self.api.nodes));
        }
        if !self.is_awake {
            return false;
        }
        if wakes || namespaces_changed {
            self.cluster.snapshot.set_namespaces(&self.api.namespaces.list());
        }
        if wakes || storage_changed {
            self.cluster.snapshot.set_storage(self.api.storage.shared());
            changed = true;
        }
        for change in &pods {
            changed |= self.cluster.see_pod(change, &self.config);
            if change.new.as_ref().is_none_or(|pod| pod.is_bound()) && self.told.remove(change.latest().uid()).is_some()
            {
                self.cx.clear_verdict(change.latest());
            }
        }
        nodes.iter().for_each(|change| self.follow_node(change));
        changed || wakes || namespaces_changed || machines_changed || !nodes.is_empty()
    }

    fn follow_devices(&mut self, pods: &[Change<Pod>]) -> bool {
        let Some((sources, devices)) = self.api.devices.as_ref().zip(self.cluster.snapshot.devices.as_mut()) else {
            let could_help = |pod: &&Arc<Pod>| {
                !pod.spec.resource_claims.is_empty()
                    && pod.is_unschedulable()
                    && self.pools.iter().any(|pool| !self.cloud.describe_devices(&pool.name).is_empty())
            };
            for pod in pods.iter().flat_map(|change| &change.new).filter(could_help) {
                self.cx.warn(
                    pod,
                    "the autoscaler adds no node for devices unless its flag enable-dynamic-resource-allocation is on",
                );
            }
            return false;
        };
        let Some(changes) = sources.drain() else { return false };
        changes.apply(devices);
        self.cluster.pending.kinship.see_devices(&changes.claims);
        true
    }

    fn follow_node(&mut self, change: &Change<Node>) {
        self.machines_changed |= change.alters(|_| ());
        let Some(node) = &change.new else {
            self.forget_verdict(change.latest().name());
            return self.cluster.remove_node(change.latest().name());
        };
        let name = self.cloud.pool_of(&node.spec.provider_id);
        let pool = self.pools.iter().position(|pool| Some(pool.name.as_str()) == name);
        self.cluster.set_node(node, pool, Some(&self.api.pods), &self.config);
    }

    fn follow_requests(&mut self) -> bool {
        let changes = self.api.requests.drain();
        for change in &changes {
            let class = Class::of(change.latest(), &self.config, self.cloud.is_on_gke());
            change.new.iter().for_each(|request| self.follow_answer(request, class.as_ref().err()));
            if self.config.enable_provisioning_requests {
                self.requests.see(change.old.as_deref(), change.new.as_ref(), class.ok());
            }
        }
        let edited =
            self.api.templates.drain().into_iter().filter(|it| it.old.is_some() && it.alters(|it| &it.template));
        edited.filter(|change| self.requests.forget_template(change.latest())).count() > 0 || !changes.is_empty()
    }

    /// The first loop after now, and not before this time. A change in the instant of a loop is too late for it.
    fn next_loop(&self, not_before: Timestamp) -> Timestamp {
        let soonest = later(self.cx.now(), Duration::from_nanos(1)).max(not_before);
        self.cx.clock().next_tick(self.pace.phase, self.config.scan_interval.0, soonest)
    }

    async fn run_loop(&mut self) -> Wake {
        let now = Now::new(self.cx.clock(), self.cx.now());
        if let Some((_, taken)) = self.in_call.take_if(|(until, _)| *until <= now.at) {
            self.finish_call(taken, &now).await;
        } else if let Some((until, _)) = &self.in_call {
            return Wake::At(self.next_loop(*until));
        }
        if std::mem::take(&mut self.pace.changed) || self.pace.horizon.is_some_and(|horizon| horizon <= now.at) {
            self.pace.horizon = None;
            self.planner.invalidate();
        }
        self.pace.has_looped = true;
        self.clear_leftover_taints(&now).await;
        let status = self.run_once(&now).await;
        self.publish(status, &now).await;
        self.pace.horizon = self.pace.horizon.into_iter().chain(now.horizon()).min();
        let due = self.pace.horizon.into_iter().chain(self.planner.next_recheck()).min();
        due.map(|time| self.next_loop(time)).into()
    }

    async fn run_once(&mut self, now: &Now) -> Status {
        self.survey(now);
        if let Some(cause) = self.cause_to_stand_by() {
            self.planner = Planner::default();
            return Status::Initializing(cause);
        }
        self.expire_requests(now).await;
        self.remove_unregistered(now);
        if self.config.is_too_unready(self.total.unready, self.total.registered()) {
            self.planner = Planner::default();
            self.explain_standstill();
            self.explain_all_nodes(&UnremovableReason::ClusterUnhealthy);
            self.log(EventType::Warning, "ClusterUnhealthy", "Cluster is unhealthy".to_owned());
            return self.running_status(now);
        }
        self.serve_queue(now).await;
        let mut snapshot = self.with_upcoming_nodes(now);
        let pods_are_new = self.grow(&mut snapshot, now).await;
        if self.config.scale_down_enabled {
            self.shrink(&mut snapshot, pods_are_new, now).await;
        } else {
            self.explain_all_nodes(&UnremovableReason::ScaleDownOff);
        }
        self.last_simulation = snapshot;
        if self.config.enforces_min_size() {
            self.grow_to_minimum(now);
        }
        self.running_status(now)
    }

    fn status_reference(&self) -> ObjectRef {
        let found = self.api.config_maps.find(&self.config.namespace, &self.config.status_config_map_name);
        let named = ConfigMap::RESOURCE.named(&self.config.namespace, &self.config.status_config_map_name);
        ObjectRef { uid: found.map(|found| found.uid().to_owned()).unwrap_or_default().into(), ..named }
    }

    /// An Event on the status ConfigMap, which is upstream's log of what it does to pools.
    fn log(&self, kind: EventType, reason: &str, message: String) {
        if self.config.write_status_configmap {
            self.cx.event(&self.status_reference(), kind, reason, message);
        }
    }
}

fn additions<T: View>(cache: &Cache<T>) -> Vec<Change<T>> {
    cache.list().into_iter().map(|object| Change { old: None, new: Some(object) }).collect()
}

impl Controller for Autoscaler {
    type Key = Task;

    fn observe(&mut self, queue: &mut Queue<Task>) {
        if self.follow() {
            self.pace.changed = true;
            queue.add_at(Task::Loop, self.next_loop(self.pace.phase));
            if !self.pace.has_looped {
                queue.add_when_calm(Task::FirstStatus);
            }
        }
        self.new_removals.drain(..).for_each(|node| queue.add(Task::Removal(node)));
    }

    async fn reconcile(&mut self, task: &Task) -> Result<Wake, ApiError> {
        self.api.storage.synced().await;
        match task {
            Task::Loop => Ok(self.run_loop().await),
            Task::FirstStatus => {
                let now = Now::new(self.cx.clock(), self.cx.now());
                self.survey(&now);
                self.publish(self.running_status(&now), &now).await;
                Ok(Wake::OnChange)
            }
            Task::Removal(node) => self.advance_removal(node).await,
        }
    }
}
