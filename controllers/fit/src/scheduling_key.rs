//! Which pods schedule alike, so that what is worked out for one holds for the others.

use towtank_objects::{Affinity, Pod, PodSpec, Toleration, TopologySpreadConstraint};
use towtank_runtime::{Labels, Resources, Shared, View};

use crate::{host_ports, volumes::PersistentVolumesOf};

/// All that decides which nodes can take a pod. The scheduler, the autoscaler and Karpenter all group pods by it.
///
/// It only borrows, and the parts that replicas share are compared by their address first.
#[derive(PartialEq)]
pub struct SchedulingKey<'a> {
    requests: &'a Resources,
    labels: &'a Labels,
    namespace: &'a str,
    affinity: &'a Affinity,
    node_selector: &'a Labels,
    tolerations: &'a Shared<Vec<Toleration>>,
    topology_spread_constraints: &'a [TopologySpreadConstraint],
    resource_claims: &'a [towtank_objects::PodResourceClaim],
    host_ports: HostPortsOf<'a>,
    volumes: PersistentVolumesOf<'a>,
}

impl<'a> SchedulingKey<'a> {
    #[inline]
    pub fn of(pod: &'a Pod) -> Self {
        // There is no `..`, so a new field does not compile until it is in the key or among those left out.
        let PodSpec {
            affinity,
            node_selector,
            tolerations,
            topology_spread_constraints,
            resource_claims,
            // These count through the requests and the host ports.
            containers: _,
            init_containers: _,
            resources: _,
            overhead: _,
            host_network: _,
            // Admission has turned it into overhead, a node selector and tolerations.
            runtime_class_name: _,
            // Only DNS reads them.
            hostname: _,
            subdomain: _,
            // A pod that is to be moved still names its old node.
            node_name: _,
            // These decide whether and when a pod is tried, and whom it may preempt.
            scheduling_gates: _,
            scheduler_name: _,
            priority: _,
            priority_class_name: _,
            preemption_policy: _,
            // Only some count: each pod's token volume has a name of its own.
            volumes: _,
            // These matter only once it runs.
            restart_policy: _,
            termination_grace_period_seconds: _,
            active_deadline_seconds: _,
            readiness_gates: _,
        } = &*pod.spec;
        Self {
            requests: pod.requests(),
            labels: &pod.metadata.labels,
            namespace: pod.namespace(),
            affinity,
            node_selector,
            tolerations,
            topology_spread_constraints,
            resource_claims,
            host_ports: HostPortsOf(&pod.spec),
            volumes: PersistentVolumesOf(pod),
        }
    }

    /// Whether all is equal but the labels, volumes and claims, which [`Kinship`](crate::Kinship) weighs itself.
    pub(crate) fn has_demands_of(&self, other: &Self) -> bool {
        let Self { labels, resource_claims, volumes: PersistentVolumesOf(pod), .. } = *other;
        let (volumes, host_ports) = (PersistentVolumesOf(pod), HostPortsOf(self.host_ports.0));
        Self { labels, resource_claims, volumes, host_ports, ..*self } == *other
    }
}

/// They are worked out only if all else is equal.
struct HostPortsOf<'a>(&'a PodSpec);

impl PartialEq for HostPortsOf<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || host_ports(self.0).eq(host_ports(other.0))
    }
}
