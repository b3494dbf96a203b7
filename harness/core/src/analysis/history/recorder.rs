//! Follows the caches' feeds. It never reconciles or writes, so a run is the same with it and without.

use std::sync::Arc;

use parking_lot::Mutex;
use towtank_jobs::{JOB_KINDS, JobKind};
use towtank_kueue::api::{ClusterQueue, Workload};
use towtank_objects::{Job, Node, Pod, ResourceClaim, ResourceSlice};
use towtank_runtime::{
    ApiError, Context, Controller, Feed, Queue, Raw, Timestamp, Wake, duration, elapsed, journal::Journal,
};

use super::{History, devices::Devices, jobs::Jobs, machines::Machines, quotas::Quotas};
use crate::analysis::ClusterView;

const NAME: &str = "history";

/// What happens to the journal's notes once they are read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Notes {
    #[default]
    Keep,
    /// Where no timeline will be shown.
    Discard,
}

pub(crate) struct Recording(Arc<Mutex<State>>);

#[derive(Clone, Default)]
struct State {
    /// Of the latest changes. More may come in it, so jobs get their phases when it is over.
    instant: Timestamp,
    notes: Notes,
    notes_read: usize,
    jobs: Jobs,
    machines: Machines,
    devices: Devices,
    quotas: Quotas,
}

impl Recording {
    pub async fn start(view: ClusterView<'_>, notes: Notes) -> Self {
        let state = Arc::new(Mutex::new(State { instant: view.now(), notes, ..State::default() }));
        let (shared, journal) = (state.clone(), view.journal().clone());
        view.follow(NAME, move |cx| Recorder {
            state: shared.clone(),
            journal: journal.clone(),
            jobs: cx.feed(),
            other_jobs: JOB_KINDS.iter().map(|kind| (kind, cx.feed_of(&kind.resource))).collect(),
            workloads: cx.feed(),
            pods: cx.feed(),
            nodes: cx.feed(),
            slices: cx.feed(),
            claims: cx.feed(),
            queues: cx.feed(),
            cx,
        });
        view.settle().await;
        Self(state)
    }

    pub async fn finish(self, view: ClusterView<'_>) -> History {
        view.settle().await;
        view.unfollow(NAME);
        std::mem::take(&mut *self.0.lock()).into_history(view)
    }

    /// The recording goes on, so it must keep its notes.
    pub async fn so_far(&self, view: ClusterView<'_>) -> History {
        view.settle().await;
        self.0.lock().clone().into_history(view)
    }
}

impl State {
    fn into_history(mut self, view: ClusterView<'_>) -> History {
        let started = view.started();
        self.close_instant(view.journal(), started);
        History {
            started,
            length: duration::seconds(view.elapsed()),
            jobs: self.jobs.finish(view.journal().verdicts()),
            quotas: self.quotas.finish(),
            pools: self.machines.finish(&view.charges(), started),
            releases: view.releases(),
            warnings: view.warnings(),
        }
    }

    fn close_instant(&mut self, journal: &Journal, started: Timestamp) {
        let notes = &mut journal.pages().notes;
        let read = self.notes_read + notes[self.notes_read..].partition_point(|note| note.at <= self.instant);
        self.jobs.close_instant(duration::seconds(elapsed(started, self.instant)), &notes[self.notes_read..read]);
        match self.notes {
            Notes::Keep => self.notes_read = read,
            Notes::Discard => drop(notes.drain(..read)),
        }
    }
}

struct Recorder {
    cx: Context,
    state: Arc<Mutex<State>>,
    journal: Journal,
    jobs: Feed<Job>,
    other_jobs: Vec<(&'static JobKind, Feed<Raw>)>,
    workloads: Feed<Workload>,
    pods: Feed<Pod>,
    nodes: Feed<Node>,
    slices: Feed<ResourceSlice>,
    claims: Feed<ResourceClaim>,
    queues: Feed<ClusterQueue>,
}

impl Controller for Recorder {
    type Key = ();

    fn observe(&mut self, _: &mut Queue<()>) {
        let (state, now, started) = (&mut *self.state.lock(), self.cx.now(), self.cx.clock().started());
        if now != state.instant {
            state.close_instant(&self.journal, started);
            state.instant = now;
        }
        let at = duration::seconds(elapsed(started, now));
        for (kind, feed) in &self.other_jobs {
            feed.drain().iter().for_each(|change| state.jobs.on_other_job(kind, change, at));
        }
        self.jobs.drain().iter().for_each(|change| state.jobs.on_job(change, at));
        self.workloads.drain().iter().for_each(|change| state.jobs.on_workload(change, at));
        self.nodes.drain().iter().for_each(|change| state.machines.on_node(change, at));
        for (node, gpus) in self.slices.drain().iter().flat_map(|change| state.devices.on_slice(change)) {
            state.machines.add_devices(&node, gpus, at);
        }
        for (node, gpus) in self.claims.drain().iter().flat_map(|change| state.devices.on_claim(change)) {
            state.machines.take_devices(&node, gpus, at);
        }
        for change in self.pods.drain() {
            state.jobs.on_pod(&change, &state.devices, at);
            state.machines.on_pod(&change, at);
            if change.new.is_none() {
                state.devices.forget(change.latest());
            }
        }
        self.queues.drain().iter().for_each(|change| state.quotas.on_queue(change, at));
    }

    async fn reconcile(&mut self, (): &()) -> Result<Wake, ApiError> {
        Ok(Wake::OnChange)
    }
}
