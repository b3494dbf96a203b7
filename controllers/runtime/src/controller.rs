//! The loop that runs one controller.

use std::{future::pending, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use tracing::{Instrument, Level, Span};

use crate::{ApiError, Context, GoDuration, Queue, elapsed, first_of, later, queue::Keyed};

/// A conflict means that the cache has just moved, so the first retries need no wait.
const IMMEDIATE_RETRIES: usize = 8;
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LAST_BACKOFF: Duration = Duration::from_secs(1000);
/// How often one key may ask to be reconciled again within an instant.
const MOST_REPEATS: u32 = 1_000_000;

pub trait Controller: Send + 'static {
    /// `()` suits a controller that looks at everything together.
    type Key: Ord + Clone + Send + Sync;

    /// Drains the controller's feeds and inboxes, and queues the work they imply. It is called before each reconcile.
    fn observe(&mut self, queue: &mut Queue<Self::Key>);

    /// After an error the key is tried again, with a growing delay.
    fn reconcile(&mut self, key: &Self::Key) -> impl Future<Output = Result<Wake, ApiError>> + Send;
}

/// When to reconcile a key again, besides when `observe` queues it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wake {
    OnChange,
    /// A time that has passed means at once, after the other keys.
    At(Timestamp),
}

impl Wake {
    pub fn earliest(times: impl IntoIterator<Item = Timestamp>) -> Self {
        times.into_iter().min().into()
    }
}

impl From<Option<Timestamp>> for Wake {
    fn from(time: Option<Timestamp>) -> Self {
        time.map_or(Self::OnChange, Self::At)
    }
}

pub(crate) async fn run<C: Controller>(mut controller: C, cx: Context) {
    let needed = std::mem::take(&mut *cx.needed.lock());
    for progress in needed {
        progress.until(|| progress.is_synced()).await;
    }
    let mut queue = Queue::default();
    let mut failures = Keyed::new();
    let (mut at_work, mut repeats) = (None, 0);
    loop {
        controller.observe(&mut queue);
        let Some(key) = queue.pop(|| cx.now()) else {
            (at_work, repeats) = (None, 0);
            *cx.last_timer.lock() = queue.last_timer();
            if queue.next_timer().is_none() && !queue.waits_for_calm() {
                cx.wake.notified().await;
            } else if wait(&cx, queue.next_timer(), queue.waits_for_calm()).await == Woken::ByCalm {
                queue.calm();
            }
            continue;
        };
        at_work.get_or_insert_with(|| cx.manager.begin_work());
        cx.take_setback();
        let span = reconcile_span(&cx);
        let wake = match controller.reconcile(&key).instrument(span.clone()).await {
            Ok(wake) => {
                failures.remove(&key);
                wake
            }
            Err(error) => {
                let retry = retry_time(&cx, &error, failures.entry(key.clone()).or_default());
                tracing::info!(parent: &span, status = error.code, %retry, "reconcile failed: {error}");
                Wake::At(retry)
            }
        };
        if let Wake::At(time) = wake {
            repeats += u32::from(time <= cx.now());
            queue.add_at(key, time);
        }
        if repeats > MOST_REPEATS {
            return cx.manager.journal().fail(format!("the controller {:?} never comes to rest", cx.name()));
        }
    }
}

/// It asks first, since with its `log` feature, which kube turns on, `tracing` reads even a disabled span's fields.
fn reconcile_span(cx: &Context) -> Span {
    if !tracing::span_enabled!(Level::INFO) {
        return Span::none();
    }
    tracing::info_span!("reconcile", controller = cx.name(), at = %GoDuration(elapsed(cx.clock().started(), cx.now())))
}

#[derive(PartialEq)]
enum Woken {
    ByWork,
    ByCalm,
}

async fn wait(cx: &Context, timer: Option<Timestamp>, for_calm: bool) -> Woken {
    let due = async {
        match timer {
            Some(time) => cx.clock().sleep_until(time).await,
            None => pending().await,
        }
    };
    let calm = async { if for_calm { cx.manager.calm().await } else { pending().await } };
    first_of(first_of(cx.wake.notified(), due).map(|()| Woken::ByWork), calm.map(|()| Woken::ByCalm)).await
}

fn retry_time(cx: &Context, error: &ApiError, failures: &mut usize) -> Timestamp {
    *failures += 1;
    if matches!(error.code, 400 | 415 | 422) {
        cx.manager.journal().warn(None, format!("the API server refused a request of {}: {error}", cx.name()));
    }
    let immediate = if matches!(error.code, 404 | 409) { IMMEDIATE_RETRIES } else { 0 };
    match failures.checked_sub(immediate + 1) {
        None => cx.now(),
        Some(doublings) => later(cx.now(), (FIRST_BACKOFF * (1 << doublings.min(20))).min(LAST_BACKOFF)),
    }
}
