//! The events that one watcher has yet to read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::{Change, Stored};
use crate::error::ApiError;

/// A watcher that is this far behind is closed.
const MAX_BACKLOG_BYTES: usize = 32 * 1024 * 1024;

pub enum Item {
    Object(Change, Arc<Stored>),
    InitialEventsEnd(u64),
    /// The last item of a watch whose time is up, with the version up to which it has seen everything.
    TimedOut(u64),
    Failed(ApiError),
}

pub struct Feed {
    queue: Mutex<Queue>,
    /// The last version that every feed has been told of.
    announced: Arc<AtomicU64>,
}

#[derive(Default)]
struct Queue {
    /// Each with the bytes that it counts for.
    items: VecDeque<(Item, usize)>,
    backlog: usize,
    closed: bool,
    reader: Option<Waker>,
}

impl Feed {
    /// The first items count for no backlog: a large collection is no fault of its reader.
    pub(super) fn new(first: Vec<Item>, announced: Arc<AtomicU64>) -> Self {
        let items = first.into_iter().map(|item| (item, 0)).collect();
        Self { queue: Mutex::new(Queue { items, ..Queue::default() }), announced }
    }

    /// False once the feed is closed.
    pub(super) fn push(&self, change: Change, object: Arc<Stored>) -> bool {
        self.change(|queue| {
            let size = object.size;
            queue.backlog += size;
            queue.items.push_back((Item::Object(change, object), size));
            if queue.backlog > MAX_BACKLOG_BYTES {
                (queue.items, queue.closed) = (VecDeque::new(), true);
            }
        })
    }

    pub fn close(&self, last: Option<Item>) {
        self.change(|queue| {
            queue.items.extend(last.map(|item| (item, 0)));
            queue.closed = true;
        });
    }

    pub fn time_out(&self) {
        self.close(Some(Item::TimedOut(self.announced.load(Ordering::Acquire))));
    }

    pub fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<Item>> {
        let mut queue = self.queue.lock();
        if let Some((item, size)) = queue.items.pop_front() {
            queue.backlog -= size;
            return Poll::Ready(Some(item));
        }
        if queue.closed {
            return Poll::Ready(None);
        }
        queue.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) -> bool {
        let mut queue = self.queue.lock();
        if !queue.closed {
            change(&mut queue);
        }
        let (reader, open) = (queue.reader.take(), !queue.closed);
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
        open
    }
}
