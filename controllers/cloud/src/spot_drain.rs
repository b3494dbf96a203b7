//! What a managed node pool does with a spot machine's notice. Karpenter sees to its own nodes.

use std::time::Duration;

use towtank_objects::{Condition, Node, Pod};
use towtank_runtime::{ApiError, Cache, Context, Controller, Delete, Inbox, Patch, Queue, View, Wake, json::json};

use crate::{Cloud, What, happening::CloudHappening};

/// As `kubectl drain` waits after a budget's refusal.
const RETRY: Duration = Duration::from_secs(5);

pub(crate) struct SpotDrain {
    cx: Context,
    cloud: Cloud,
    notices: Inbox<crate::Notice>,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
}

impl SpotDrain {
    pub fn new(cx: Context, cloud: Cloud) -> Self {
        Self { notices: cloud.subscribe(&cx), nodes: cx.cache(), pods: cx.cache(), cloud, cx }
    }

    async fn shut_down(&self, pod: &Pod) -> Result<(), ApiError> {
        let message = "Pod was terminated in response to imminent node shutdown.";
        let condition =
            Condition::new("DisruptionTarget", true, "TerminationByKubelet", message, self.cx.clock().stamp());
        self.cx.patch_status(pod, Patch::Strategic(json!({"status": {"conditions": [condition]}}))).await?;
        self.cx.delete(pod, Delete::Gracefully).await
    }
}

impl Controller for SpotDrain {
    type Key = String;

    fn observe(&mut self, queue: &mut Queue<String>) {
        self.notices
            .drain()
            .into_iter()
            .filter(|notice| notice.what == What::Warned)
            .for_each(|notice| queue.add(notice.provider_id));
    }

    async fn reconcile(&mut self, id: &String) -> Result<Wake, ApiError> {
        let pool = self.cloud.pool_of(id).filter(|_| self.cloud.has_instance(id));
        let (Some(pool), Some(node)) = (pool, self.nodes.linked_to(id).pop()) else { return Ok(Wake::OnChange) };
        if !node.spec.unschedulable {
            self.cx.patch(&node, json!({"spec": {"unschedulable": true}})).await?;
        }
        let (evicts, mut wake) = (self.cloud.profile_of(pool).drains_on_spot_notice, Wake::OnChange);
        for pod in
            self.pods.linked_to(node.name()).iter().filter(|pod| pod.is_active() && !pod.is_controlled_by("DaemonSet"))
        {
            let outcome = if evicts { self.cx.evict(&**pod).await } else { self.shut_down(pod).await };
            match outcome {
                Ok(()) => self.cx.note(&**pod, CloudHappening::PodDrained { node: node.name().to_owned() }),
                Err(_) => wake = Wake::At(self.cx.clock().after(RETRY)),
            }
        }
        Ok(wake)
    }
}
