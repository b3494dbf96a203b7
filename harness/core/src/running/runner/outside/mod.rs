//! Keeps virtual time from outrunning a real server that a user's controller has called.
//!
//! While a reply is awaited the cluster stands still, so that the reply takes no virtual time and finds the same state
//! in every run. But a timeout must still beat a slower reply. Under a hold tokio sleeps, on the wall's clock, for as long
//! as its next timer is away: if it wakes with nothing having happened, that timer is *overdue*, and the clock may go to it.

#![expect(clippy::disallowed_methods, reason = "a real server keeps the wall's time")]

mod calls;
mod sockets;
mod threads;

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use calls::{Calls, Progress};
use futures::FutureExt;
use sockets::Sockets;
pub(super) use threads::Threads;
use tokio::{runtime::Handle, time::Sleep};

/// A reply this quick beats every timer, or on a busy machine short ones would race it.
const GRACE: Duration = Duration::from_millis(100);
/// How much later than its timer tokio may be thought to have woken.
const OVERSLEEP: Duration = Duration::from_millis(50);

pub(super) struct Outside {
    sockets: Sockets,
    calls: Calls,
    threads: Arc<Threads>,
    /// The virtual time, the activity and the threads' stirs at the last look.
    seen: (tokio::time::Instant, u64, u64),
    /// When tokio last went to sleep under our hold.
    parked: Option<Instant>,
    /// How far the clock may go while replies are awaited. It is a timer, so that no jump passes it.
    overdue: Option<Pin<Box<Sleep>>>,
    /// The hold, which also wakes the runtime at the time that it was last sent.
    alarm: Option<mpsc::Sender<Instant>>,
    /// Since when the cluster has been held up without a break.
    held_since: Option<Instant>,
}

impl Outside {
    pub fn new(threads: Arc<Threads>) -> io::Result<Self> {
        let (sockets, seen) = (Sockets::of_this_runtime()?, (tokio::time::Instant::now(), 0, 0));
        Ok(Self {
            sockets,
            calls: Calls::default(),
            threads,
            seen,
            parked: None,
            overdue: None,
            alarm: None,
            held_since: None,
        })
    }

    /// For when no task can run. If the cluster is not idle for all that, says how long it has been held up.
    ///
    /// `requests` counts those of users' controllers, and `activity` whatever else has woken the runtime.
    pub fn holds_up(&mut self, requests: u64, activity: u64) -> io::Result<Option<Duration>> {
        let is_busy = self.is_busy(requests, activity)?;
        self.held_since = is_busy.then(|| self.held_since.unwrap_or_else(Instant::now));
        if !is_busy {
            self.alarm = None;
        }
        Ok(self.held_since.map(|since| since.elapsed()))
    }

    pub fn has_given_up(&self) -> bool {
        self.calls.has_wasted_time()
    }

    fn is_busy(&mut self, requests: u64, activity: u64) -> io::Result<bool> {
        let (now, virtual_now) = (Instant::now(), tokio::time::Instant::now());
        self.threads.finish_work();
        let seen = std::mem::replace(&mut self.seen, (virtual_now, activity, self.threads.stirs()));
        let (has_jumped, has_stirred) = (seen.0 != virtual_now, seen.2 != self.seen.2);
        let slept = self.parked.take().filter(|_| seen == self.seen).map(|since| now - since);

        let has_traffic = self.calls.look(&self.sockets.read()?, now, has_jumped);
        self.overdue.take_if(|limit| has_traffic || (has_jumped && limit.deadline() < virtual_now + OVERSLEEP));
        if has_traffic || has_stirred {
            // tokio may not have heard of it yet. A yield makes it poll its sockets, and without a jump.
            tokio::spawn(tokio::task::yield_now());
            return Ok(true);
        }
        let progress = Progress { requests, tasks: Handle::current().metrics().num_alive_tasks() };
        let Some((latest_start, first_end)) = self.calls.waits(now, progress) else {
            self.overdue = None;
            return Ok(false);
        };
        if let Some(millis @ 1..) = slept.filter(|_| now >= latest_start + GRACE).map(|slept| slept.as_millis() as u64)
        {
            let limit = self.overdue.insert(Box::pin(tokio::time::sleep(Duration::from_millis(millis))));
            limit.as_mut().now_or_never();
        }
        if self.overdue.is_none() {
            self.hold_until(first_end);
            self.parked = Some(Instant::now());
        }
        Ok(self.overdue.is_none())
    }

    /// The hold outlasts the alarm: were it to end by itself, tokio could jump before the next look.
    fn hold_until(&mut self, time: Instant) {
        let alarm = self.alarm.get_or_insert_with(|| {
            let ((alarm, times), threads, runtime) =
                (mpsc::channel::<Instant>(), self.threads.clone(), Handle::current());
            self.threads.hold(move || {
                let mut next = times.recv().ok();
                while let Some(time) = next {
                    next = match times.recv_timeout(time.saturating_duration_since(Instant::now())) {
                        Err(RecvTimeoutError::Timeout) => {
                            threads.stir();
                            runtime.spawn(async {});
                            times.recv().ok()
                        }
                        received => received.ok(),
                    };
                }
            });
            alarm
        });
        // The thread ends only when this is dropped.
        let _ = alarm.send(time);
    }
}
