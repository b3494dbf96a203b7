//! Explains why a ProvisioningRequest gets nothing from Karpenter, which does not answer them.

use towtank_objects::{
    Conditions,
    provisioning::{FAILED, PROVISIONED, ProvisioningRequest},
};
use towtank_runtime::{ApiError, Context, Controller, Feed, Key, Queue, View, Wake};

use super::caches::Dormant;
use crate::{api::NodePool, verdict::UnansweredRequest};

pub struct Requests {
    cx: Context,
    pools: Feed<NodePool>,
    requests: Dormant<ProvisioningRequest>,
}

impl Requests {
    pub fn new(cx: Context) -> Self {
        Self { pools: cx.feed(), requests: Dormant::new(&cx), cx }
    }
}

impl Controller for Requests {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        let awake = !self.pools.is_empty();
        if !self.pools.drain().is_empty() && !awake {
            self.requests.list().iter().for_each(|request| self.cx.clear_verdict(request));
        }
        self.requests.drain(&self.cx, awake).iter().for_each(|change| queue.add(change.latest().key()));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        match self.requests.get(key) {
            Some(request)
                if self.pools.is_empty()
                    || [PROVISIONED, FAILED].iter().any(|kind| request.status.conditions.is_true(kind)) =>
            {
                self.cx.clear_verdict(&request);
            }
            Some(request) => self.cx.set_verdict(&request, UnansweredRequest),
            None => {}
        }
        Ok(Wake::OnChange)
    }
}
