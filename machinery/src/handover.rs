//! Lets a client and a server in one process pass JSON as values, which nobody has to write out or parse.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use crate::json::Value;

/// A request extension. A server that does not know it answers as ever, so a client must be ready for either.
#[derive(Clone, Default)]
pub struct Handover {
    /// In place of the request's body. Only for a server that is known to take it.
    pub sent: Option<Value>,
    replies: Arc<Mutex<VecDeque<(&'static str, Value)>>>,
}

impl Handover {
    pub fn sending(body: Option<Value>) -> Self {
        Self { sent: body, ..Self::default() }
    }

    /// In place of the reply's body.
    pub fn give(&self, reply: Value) {
        self.give_event("", reply);
    }

    pub fn take(&self) -> Option<Value> {
        self.take_event().map(|(_, reply)| reply)
    }

    /// In place of one line of a watch. An empty frame tells the watcher of it.
    pub fn give_event(&self, kind: &'static str, object: Value) {
        self.replies.lock().push_back((kind, object));
    }

    pub fn take_event(&self) -> Option<(&'static str, Value)> {
        self.replies.lock().pop_front()
    }
}
