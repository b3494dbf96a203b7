//! The controller that owns the scheduler. It writes all that Kueue's core has to say about Workloads and queues.
//!
//! Upstream has a controller for each kind. Taking turns in one spares them conflicts with each other.

mod decisions;
mod entry_penalties;
pub mod housekeeping;
mod lifecycle;
pub mod node_failures;
mod observe;
mod readers;
mod second_pass;
mod status;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use lifecycle::{Lifecycle, Step};
use observe::Feeds;
use parking_lot::Mutex;
pub use readers::Readers;
use second_pass::SecondPassQueue;
use towtank_runtime::{
    ApiError, Context, Controller, Delete, EventType, Inbox, Key, Queue, Timestamp, Wake, if_unchanged, json::json,
};

use crate::{
    api::{IN_USE_FINALIZER, Workload},
    config::Config,
    dra::{Devices, Matcher, Retries},
    journal::Happened,
    pending::Digest,
    release::rules::admission as rules,
    scheduler::{Decision, Lookups, Scheduler},
};

/// The visibility API and the journal read it too.
pub type SharedScheduler = Arc<Mutex<Scheduler>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Workload(Key),
    Schedule,
    /// Requeues the Workloads of the tree with this root.
    Retry(Root),
    SecondPass(Key),
    ClusterQueue(String),
    LocalQueue(Key),
    Cohort(String),
    /// Writes what was put off while nobody read.
    CatchUp,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    Cohort(String),
    LoneQueue(String),
}

pub struct Core {
    cx: Context,
    /// For the Events that upstream's scheduler signs.
    admission_cx: Context,
    config: Arc<Config>,
    scheduler: SharedScheduler,
    /// Otherwise somebody else reserves quota.
    schedules: bool,
    feeds: Feeds,
    lookups: Lookups,
    /// Only while devices are charged.
    device_retries: Option<Retries>,
    /// What a cycle decided and `blockAdmission` still holds back.
    agenda: VecDeque<Decision>,
    second_passes: SecondPassQueue,
    /// The layouts are older than the nodes.
    needs_survey: bool,
    readers: Readers,
    returns: Inbox<()>,
    /// The Workloads whose next change is a write that was put off. All that follows from it has been done.
    caught_up: BTreeMap<Key, Digest>,
    /// One of each LocalQueue whose reports have just been put off. What follows from those is yet to be done.
    passed_over: Vec<Arc<Workload>>,
    /// When any Workload last changed.
    last_change: Timestamp,
}

impl Core {
    pub fn new(
        cx: Context,
        config: &Arc<Config>,
        scheduler: &SharedScheduler,
        schedules: bool,
        matcher: Matcher,
        readers: &Readers,
    ) -> Self {
        *scheduler.lock() = Scheduler::new(config.clone());
        let (local_queues, namespaces, limit_ranges, runtime_classes) =
            (cx.cache(), cx.cache(), cx.cache(), cx.cache());
        let devices = Devices::new(&cx, config, matcher);
        Self {
            config: config.clone(),
            scheduler: scheduler.clone(),
            schedules,
            feeds: Feeds::new(&cx),
            device_retries: devices.is_some().then(|| Retries::new(&cx)),
            lookups: Lookups { local_queues, namespaces, limit_ranges, runtime_classes, devices },
            agenda: VecDeque::new(),
            second_passes: SecondPassQueue::default(),
            needs_survey: false,
            readers: readers.clone(),
            returns: readers.returns(&cx),
            caught_up: BTreeMap::new(),
            passed_over: Vec::new(),
            last_change: cx.now(),
            admission_cx: cx.clone().with_event_source("kueue-admission"),
            cx: cx.with_event_source("kueue-workload-controller"),
        }
    }

    async fn reconcile_workload(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let (cx, config) = (&self.cx, &self.config);
        let workload = self.feeds.workloads.get(key);
        let device_refusal = workload.as_ref().and_then(|workload| self.lookups.device_refusal(workload, config));
        if let Some(retries) = &mut self.device_retries {
            retries.set(key, device_refusal.as_ref().is_some_and(|refusal| refusal.is_retried(config)), cx.now());
        }
        let Some(workload) = &workload else { return Ok(Wake::OnChange) };
        let step = {
            let scheduler = self.scheduler.lock();
            let local_queue = self.lookups.local_queues.get(&workload.local_queue());
            let cluster_queue = scheduler.queue_of(workload, &self.lookups);
            Lifecycle {
                workload,
                local_queue: local_queue.as_deref(),
                cluster_queue,
                device_refusal,
                config,
                clock: cx.clock(),
            }
            .next_step()
        };
        match step {
            Step::Rest(until) => return Ok(until.into()),
            Step::Write(edit) => edit.write(cx).await?,
            Step::Deactivate => {
                _ = cx.patch(workload, if_unchanged(workload, json!({"spec": {"active": false}}))).await?
            }
            Step::DropFinalizer => cx.set_finalizer(workload, IN_USE_FINALIZER, false).await?,
            Step::Delete => {
                if config.follows(rules::RETENTION_DROPS_THE_FINALIZER) {
                    cx.set_finalizer(workload, IN_USE_FINALIZER, false).await?;
                }
                cx.retire(workload, Delete::Gracefully).await?;
                cx.event(workload, EventType::Normal, "Deleted", "Deleted finished workload due to elapsed retention");
                cx.note(workload, Happened::RetentionPassed);
            }
        }
        Ok(Wake::OnChange)
    }

    fn retry(&self, root: &Root) {
        let mut scheduler = self.scheduler.lock();
        let node = match root {
            Root::Cohort(name) => scheduler.snapshot.tree.cohort(name),
            Root::LoneQueue(name) => scheduler.snapshot.find(name).map(|cq| cq.id),
        };
        if let Some(root) = node.map(|node| scheduler.snapshot.tree.root(node)) {
            scheduler.retry(root, &self.lookups);
        }
    }
}

impl Controller for Core {
    type Key = Task;

    fn observe(&mut self, queue: &mut Queue<Task>) {
        self.take_in_changes(queue);
        if !self.returns.drain().is_empty() {
            queue.add(Task::CatchUp);
        }
    }

    async fn reconcile(&mut self, task: &Task) -> Result<Wake, ApiError> {
        match task {
            Task::Workload(key) => return self.reconcile_workload(key).await,
            Task::LocalQueue(key) => return self.reconcile_local_queue(key).await,
            Task::Schedule | Task::SecondPass(_) if !self.schedules => {}
            Task::Schedule => {
                self.schedule().await?;
                let has_more_to_say = !self.scheduler.lock().unreported.is_empty();
                return Ok(has_more_to_say.then(|| self.cx.clock().after(Duration::from_secs(1))).into());
            }
            Task::CatchUp => self.catch_up().await?,
            Task::Retry(root) => self.retry(root),
            Task::SecondPass(key) => return self.second_pass(key).await,
            Task::ClusterQueue(name) => self.reconcile_cluster_queue(name).await?,
            Task::Cohort(name) => self.reconcile_cohort(name).await?,
        }
        Ok(Wake::OnChange)
    }
}
