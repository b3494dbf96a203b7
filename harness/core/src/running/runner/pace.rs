//! When virtual time may pass.
//!
//! tokio's paused clock jumps to the next timer whenever the runtime is idle, unless a blocking task runs. Such a task
//! is the *hold*: it is there throughout a test, and gone only inside an advance.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{runtime::Runtime, sync::Notify, time::Instant};
use towtank_runtime::{first_of, journal::Journal};

use super::{
    Dispatcher,
    outside::{Outside, Threads},
};

/// How long, on the wall's clock, a test may stand still before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often the watchdog looks within that time.
const LOOKS: u32 = 20;
/// tokio's timers reach 30 years.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 86_400);

pub(crate) struct Pace {
    dispatcher: Arc<Dispatcher>,
    /// Where a hang is reported, unless waiting long is in order.
    watchdog: Option<Journal>,
    hold: Mutex<Option<mpsc::Sender<()>>>,
    quiet: Notify,
    patience: Duration,
    /// Counts the rounds of requests and the turns of the test. A pending timer wakes the thread too, but to no effect.
    activity: AtomicU64,
    is_parked: AtomicBool,
    settling: AtomicUsize,
    real_calls: AtomicUsize,
    real_call_ended: Notify,
    threads: Arc<Threads>,
    /// Present once a user's controller runs, which may call real servers.
    outside: Mutex<Option<io::Result<Outside>>>,
    /// Whether the cluster waits for one of them.
    is_held_up: AtomicBool,
}

impl Pace {
    pub fn new(dispatcher: Arc<Dispatcher>, watchdog: Option<Journal>) -> Self {
        Self {
            dispatcher,
            watchdog,
            hold: Mutex::default(),
            quiet: Notify::new(),
            patience: PATIENCE,
            activity: AtomicU64::new(0),
            is_parked: AtomicBool::new(false),
            settling: AtomicUsize::new(0),
            real_calls: AtomicUsize::new(0),
            real_call_ended: Notify::new(),
            threads: Arc::default(),
            outside: Mutex::default(),
            is_held_up: AtomicBool::new(false),
        }
    }

    /// Where it `may_use_io`, each step of the clock costs a system call.
    pub fn runtime(self: &Arc<Self>, may_use_io: bool) -> io::Result<Runtime> {
        let (parking, waking) = (self.clone(), self.clone());
        let mut builder = tokio::runtime::Builder::new_current_thread();
        if may_use_io && self.watchdog.is_some() {
            self.threads.count_those_of(&mut builder);
        }
        if may_use_io { builder.enable_all() } else { builder.enable_time() }
            .start_paused(true)
            .on_thread_park(move || parking.on_idle())
            .on_thread_unpark(move || waking.is_parked.store(false, Relaxed))
            .build()
    }

    /// Runs when no task can, before the clock would jump.
    fn on_idle(&self) {
        self.is_parked.store(true, Relaxed);
        let is_held_up = self.awaits_the_outside();
        self.is_held_up.store(is_held_up, Relaxed);
        if is_held_up {
            return;
        }
        if self.dispatcher.open() {
            self.note_activity();
        } else {
            self.quiet.notify_waiters();
        }
    }

    /// From now on the cluster is not idle while a task awaits the reply of a real server.
    pub fn mind_the_outside(&self) {
        self.outside.lock().get_or_insert_with(|| Outside::new(self.threads.clone()));
    }

    fn awaits_the_outside(&self) -> bool {
        let Some(minded) = &mut *self.outside.lock() else { return false };
        let Ok(outside) = minded else { return false };
        let held_up = outside.holds_up(self.dispatcher.controllers_requests(), self.activity.load(Relaxed));
        let held_up = held_up.unwrap_or_else(|error| {
            *minded = Err(error);
            None
        });
        if let Some(journal) = self.watchdog.as_ref().filter(|_| held_up > Some(self.patience)) {
            let patience = self.patience;
            journal.fail(format!("a controller has called real servers for {patience:?} on end, so time cannot pass"));
        }
        held_up.is_some()
    }

    /// What a failed test should know of its controllers' calls to real servers.
    pub fn remark_on_the_outside(&self) -> Option<String> {
        match self.outside.lock().as_ref()? {
            Ok(outside) => outside.has_given_up().then(|| "a real server has left a call unanswered".to_owned()),
            Err(error) => Some(format!(
                "a controller's call to a real server times out at once here: only Linux lets towtank see it ({error})"
            )),
        }
    }

    pub fn note_activity(&self) {
        self.activity.fetch_add(1, Relaxed);
    }

    /// Waits until no task can run and no request waits. A call to the outside may still be under way.
    pub async fn quiet(&self) {
        self.quiet.notified().await;
    }

    /// Waits until all that is due now is done. The clock does not move.
    pub async fn settle(&self) {
        let _settling = Counted::new(&self.settling);
        loop {
            self.quiet().await;
            if self.real_calls.load(Relaxed) == 0 {
                return;
            }
            // Asking for quiet again at once would keep the thread spinning.
            self.real_call_ended.notified().await;
        }
    }

    /// Lets time pass, and finishes all that is due by the end.
    pub async fn advance(self: &Arc<Self>, by: Duration) {
        let mut left = by;
        loop {
            let step = left.min(LONGEST_SLEEP);
            self.pass(Instant::now() + step, std::future::pending()).await;
            left -= step;
            if left.is_zero() {
                return;
            }
        }
    }

    /// Lets time pass until something is written to the API, or for `at_most`.
    pub async fn advance_to_next_write(self: &Arc<Self>, at_most: Duration) {
        self.pass(Instant::now() + at_most.min(LONGEST_SLEEP), self.dispatcher.written.notified()).await;
    }

    async fn pass(self: &Arc<Self>, until: Instant, unless: impl Future<Output = ()>) {
        if until > Instant::now() {
            let _hold_again = OnDrop(|| self.hold());
            let _settling = Counted::new(&self.settling);
            self.release();
            first_of(unless, tokio::time::sleep_until(until)).await;
        }
        self.settle().await;
    }

    pub fn hold(self: &Arc<Self>) {
        let (hold, released) = mpsc::channel();
        let pace = self.clone();
        self.threads.hold(move || pace.watch_until(&released));
        *self.hold.lock() = Some(hold);
    }

    fn release(&self) {
        self.hold.lock().take();
    }

    pub fn release_on_drop(&self) -> impl Drop {
        OnDrop(|| {
            self.outside.lock().take();
            self.release();
        })
    }

    /// Keeps the clock still, and the cluster unsettled, until something outside the process has answered.
    #[cfg(feature = "net")]
    pub async fn during_real_call<T>(&self, call: impl Future<Output = T>) -> T {
        let (_hold, released) = mpsc::channel::<()>();
        self.threads.hold(move || _ = released.recv());
        let _ended = OnDrop(|| self.real_call_ended.notify_waiters());
        let _counted = Counted::new(&self.real_calls);
        call.await
    }

    fn watch_until(&self, released: &mpsc::Receiver<()>) {
        let (patience, mut activity, mut still_for) = (self.patience, self.activity.load(Relaxed), 0);
        while released.recv_timeout(patience / LOOKS) == Err(RecvTimeoutError::Timeout) {
            let is_still = std::mem::replace(&mut activity, self.activity.load(Relaxed)) == activity;
            let is_calling = self.real_calls.load(Relaxed) > 0 || self.is_held_up.load(Relaxed);
            still_for = if is_still && !is_calling { still_for + 1 } else { 0 };
            let Some(journal) = self.watchdog.as_ref().filter(|_| still_for >= LOOKS) else { continue };
            if self.is_parked.load(Relaxed) {
                journal.fail(format!(
                    "the test has waited {patience:?} with nothing to do. Virtual time passes only in \
                     `advance` and `wait_until`, so a bare sleep or timeout never ends"
                ));
            } else if self.settling.load(Relaxed) > 0 {
                journal
                    .fail(format!("a task has run for {patience:?} without waiting for anything, so time cannot pass"));
            }
        }
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    fn a_bare_sleep_is_reported_however_short(#[values(1, 20, 3_600_000)] millis: u64) {
        let journal = Journal::default();
        let pace = Pace::new(Arc::new(Dispatcher::new(journal.clone(), None)), Some(journal.clone()));
        let pace = Arc::new(Pace { patience: Duration::from_millis(200), ..pace });
        let runtime = pace.runtime(true).unwrap();
        let _release = pace.release_on_drop();
        let test = async {
            pace.hold();
            tokio::time::sleep(Duration::from_millis(millis)).await;
            "the sleep ended".to_owned()
        };
        let failure = runtime.block_on(first_of(journal.failure(), test));
        assert!(failure.ends_with("a bare sleep or timeout never ends"), "{failure}");
    }
}
