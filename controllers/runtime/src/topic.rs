//! Messages to controllers. One that arrives makes its controller observe again.

use std::sync::{
    Arc, Weak,
    atomic::{
        AtomicBool,
        Ordering::{Acquire, Release},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Context;

/// Hands each message to every subscriber. Clones share their subscribers.
pub struct Topic<M>(Arc<Mutex<Vec<Weak<Mailbox<M>>>>>);

pub struct Inbox<M>(Arc<Mailbox<M>>);

struct Mailbox<M> {
    messages: Mutex<Vec<M>>,
    /// Most looks find nothing, and this spares them the lock.
    may_have_mail: AtomicBool,
    controller: Arc<Notify>,
}

impl<M: Clone> Topic<M> {
    pub fn subscribe(&self, cx: &Context) -> Inbox<M> {
        self.subscribe_with(cx, Vec::new())
    }

    pub(crate) fn subscribe_with(&self, cx: &Context, backlog: Vec<M>) -> Inbox<M> {
        let mailbox = Arc::new(Mailbox {
            messages: Mutex::new(backlog),
            may_have_mail: true.into(),
            controller: cx.wake.clone(),
        });
        self.0.lock().push(Arc::downgrade(&mailbox));
        cx.wake.notify_one();
        Inbox(mailbox)
    }

    pub fn publish(&self, message: M) {
        self.0.lock().retain(|subscriber| {
            let Some(mailbox) = subscriber.upgrade() else { return false };
            mailbox.messages.lock().push(message.clone());
            mailbox.may_have_mail.store(true, Release);
            mailbox.controller.notify_one();
            true
        });
    }
}

impl<M> Inbox<M> {
    pub fn drain(&self) -> Vec<M> {
        if !self.0.may_have_mail.load(Acquire) {
            return Vec::new();
        }
        let mut messages = self.0.messages.lock();
        self.0.may_have_mail.store(false, Release);
        std::mem::take(&mut messages)
    }
}

impl<M> Default for Topic<M> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<M> Clone for Topic<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
