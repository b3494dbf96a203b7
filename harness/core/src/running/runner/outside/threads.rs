//! The runtime's blocking threads. Ours hold the clock; any other does a user's work, such as to look up a host name.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use tokio::runtime::Builder;

/// Work that takes longer may be waiting for the cluster.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(crate) struct Threads {
    alive: AtomicUsize,
    holds: AtomicUsize,
    /// How many have outlasted our patience.
    tolerated: AtomicUsize,
    /// Counts what a thread does that can wake the runtime.
    stirs: AtomicU64,
}

impl Threads {
    /// tokio tells only when a thread starts and stops, so none may outlive its work.
    pub fn count_those_of(self: &Arc<Self>, builder: &mut Builder) {
        let (starting, stopping) = (self.clone(), self.clone());
        builder.thread_keep_alive(Duration::ZERO);
        // Unlike `on_thread_start`, this runs before `spawn_blocking` returns.
        builder.thread_name_fn(move || {
            starting.alive.fetch_add(1, SeqCst);
            "towtank-blocking".to_owned()
        });
        builder.on_thread_stop(move || {
            stopping.stir();
            stopping.alive.fetch_sub(1, SeqCst);
        });
    }

    /// Keeps tokio from jumping to the next timer until `wait` returns.
    pub fn hold(self: &Arc<Self>, wait: impl FnOnce() + Send + 'static) {
        let threads = self.clone();
        self.holds.fetch_add(1, SeqCst);
        tokio::task::spawn_blocking(move || {
            wait();
            threads.stir();
            threads.holds.fetch_sub(1, SeqCst);
        });
    }

    pub(super) fn stir(&self) {
        self.stirs.fetch_add(1, SeqCst);
    }

    pub(super) fn stirs(&self) -> u64 {
        self.stirs.load(SeqCst)
    }

    /// Blocks until a user's work on them is done.
    pub(super) fn finish_work(&self) {
        let (began, working) = (Instant::now(), || self.alive.load(SeqCst).saturating_sub(self.holds.load(SeqCst)));
        while working() > self.tolerated.load(SeqCst) {
            if began.elapsed() > PATIENCE {
                return self.tolerated.store(working(), SeqCst);
            }
            std::thread::sleep(LOOK_INTERVAL);
        }
        self.tolerated.fetch_min(working(), SeqCst);
    }
}
