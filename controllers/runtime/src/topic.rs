//! Messages to controllers. One that arrives makes its controller observe again.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Context;

/// Hands each message to every subscriber. Clones share their subscribers.
pub struct Topic<M>(Arc<Mutex<Vec<Weak<Mailbox<M>>>>>);

pub struct Inbox<M>(Arc<Mailbox<M>>);

struct Mailbox<M> {
    messages: Mutex<Vec<M>>,
    controller: Arc<Notify>,
}

impl<M: Clone> Topic<M> {
    pub fn subscribe(&self, cx: &Context) -> Inbox<M> {
        self.subscribe_with(cx, Vec::new())
    }

    pub(crate) fn subscribe_with(&self, cx: &Context, backlog: Vec<M>) -> Inbox<M> {
        let mailbox = Arc::new(Mailbox { messages: Mutex::new(backlog), controller: cx.wake.clone() });
        self.0.lock().push(Arc::downgrade(&mailbox));
        cx.wake.notify_one();
        Inbox(mailbox)
    }

    pub fn publish(&self, message: M) {
        self.0.lock().retain(|subscriber| {
            let Some(mailbox) = subscriber.upgrade() else { return false };
            mailbox.messages.lock().push(message.clone());
            mailbox.controller.notify_one();
            true
        });
    }
}

impl<M> Inbox<M> {
    pub fn drain(&self) -> Vec<M> {
        std::mem::take(&mut self.0.messages.lock())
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
