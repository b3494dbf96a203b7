//! The filters, run for one pod.
//!
//! Upstream: `RunPreFilterPlugins` and `RunFilterPlugins` in `pkg/scheduler/framework/runtime/framework.go`.
//! `NodeResourcesFit` follows `fitsRequest` in `pkg/scheduler/framework/plugins/noderesources/fit.go`.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use super::{
    Filters, NodeState, NodeUsage, Plugin, Rejection, SchedulingKey, Snapshot, UnusableClaim, VolumeState,
    devices::ClaimsState,
    inter_pod_affinity::AffinityCounts,
    node_state::{HostPort, host_ports},
    pod_topology_spread::SpreadCounts,
    rejection::bit_of_request,
};
use towtank_objects::{NO_SCHEDULE, NodeSelectorTerm, Pod, PodSpec, Taint, UNSCHEDULABLE_TAINT};
use towtank_runtime::labels::Operator;

static UNSCHEDULABLE: LazyLock<Taint> = LazyLock::new(|| Taint::new(UNSCHEDULABLE_TAINT, "", NO_SCHEDULE));

/// What must be known of a snapshot to judge nodes for one pod.
///
/// It is cheap to make unless the pod has hard spread constraints or required pod affinity, which take a pass over all
/// pods. It stays right if [`PreFilterState::count`] is told of each pod that comes or goes; make a new one when nodes do.
#[derive(Clone)]
pub struct PreFilterState {
    pod: Arc<Pod>,
    filters: Arc<Filters>,
    /// Those of the filters that have something to say about this pod.
    active: Vec<Plugin>,
    named: Option<BTreeSet<String>>,
    tolerates_unschedulable: bool,
    /// Whether it has a node selector or a required node affinity.
    has_node_affinity: bool,
    /// CPU and memory.
    wanted: [i64; 2],
    ports: Vec<HostPort>,
    spread: Vec<SpreadCounts>,
    affinity_counts: AffinityCounts,
    volumes: Option<VolumeState>,
    claims: Option<Arc<ClaimsState>>,
}

impl PreFilterState {
    pub fn new(snapshot: &Snapshot, pod: &Arc<Pod>) -> Self {
        Self::with(snapshot, pod, Filters::defaults())
    }

    pub fn with(snapshot: &Snapshot, pod: &Arc<Pod>, filters: &Arc<Filters>) -> Self {
        let (spec, requests) = (&pod.spec, pod.requests());
        let runs = |plugin| filters.order.contains(&plugin);
        let mut state = Self {
            pod: pod.clone(),
            filters: filters.clone(),
            active: Vec::new(),
            named: named_nodes(spec).filter(|_| filters.pre_filters.contains(&Plugin::NodeAffinity)),
            tolerates_unschedulable: UNSCHEDULABLE.is_tolerated_by(&spec.tolerations),
            has_node_affinity: !spec.node_selector.is_empty() || spec.affinity.node_affinity.required.is_some(),
            wanted: if runs(Plugin::NodeResourcesFit) { [requests.cpu, requests.memory] } else { [0; 2] },
            ports: host_ports(spec).collect(),
            spread: SpreadCounts::all(snapshot, pod),
            affinity_counts: AffinityCounts::new(snapshot, pod),
            volumes: VolumeState::new(snapshot, pod, filters),
            claims: ClaimsState::of(snapshot, pod).filter(|_| runs(Plugin::DynamicResources)),
        };
        state.active = filters.order.iter().copied().filter(|plugin| state.applies(*plugin)).collect();
        state
    }

    /// Upstream's plugins answer `Skip` where this is false.
    fn applies(&self, plugin: Plugin) -> bool {
        match plugin {
            Plugin::NodeUnschedulable => !self.tolerates_unschedulable,
            Plugin::NodeAffinity => self.has_node_affinity || self.filters.added_affinity.is_some(),
            Plugin::NodePorts => !self.ports.is_empty(),
            Plugin::VolumeRestrictions | Plugin::NodeVolumeLimits | Plugin::VolumeBinding | Plugin::VolumeZone => {
                self.volumes.is_some()
            }
            Plugin::PodTopologySpread => !self.spread.is_empty(),
            Plugin::DynamicResources => self.claims.is_some(),
            Plugin::TaintToleration | Plugin::NodeResourcesFit | Plugin::InterPodAffinity => true,
            _ => false,
        }
    }

    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    /// Whether it gives the right answers for this pod too, as it does for all replicas of one template.
    pub fn suits(&self, pod: &Pod) -> bool {
        SchedulingKey::of(&self.pod) == SchedulingKey::of(pod) && self.claims.as_ref().is_none_or(|it| it.suits(pod))
    }

    /// The only nodes that the pod allows, if it names some through `matchFields`.
    pub fn named_nodes(&self) -> Option<&BTreeSet<String>> {
        self.named.as_ref()
    }

    pub fn claims(&self) -> Option<&Arc<ClaimsState>> {
        self.claims.as_ref()
    }

    /// Turns to the ResourceClaims of a pod that is otherwise alike, and to the devices as they are now.
    pub fn aim_at(&mut self, snapshot: &Snapshot, pod: &Pod) {
        if self.claims.is_some() {
            self.claims = ClaimsState::of(snapshot, pod);
        }
    }

    pub fn volumes(&self) -> Option<&VolumeState> {
        self.volumes.as_ref()
    }

    /// The claim that keeps the pod off every node.
    pub fn unusable_claim(&self) -> Option<&UnusableClaim> {
        self.volumes.as_ref()?.unusable_claim()
    }

    /// Takes into account that a pod came to a node (`by` 1) or left it (-1).
    pub fn count(&mut self, other: &Pod, node: &NodeState, by: i64) {
        self.spread.iter_mut().for_each(|spread| spread.count(&self.pod, other, node, by));
        self.affinity_counts.count(&self.pod, other, node, by);
        self.volumes.iter_mut().for_each(|volumes| volumes.count(other, by));
    }

    pub fn check(&self, node: &NodeState) -> Result<(), Rejection> {
        self.passes_pre_filters(node)?;
        self.active.iter().try_for_each(|plugin| self.run(*plugin, node))
    }

    /// Whether a node that [`Self::passes_node_filters`] accepts could still be rejected.
    pub fn needs_inter_pod_filters(&self) -> bool {
        !self.spread.is_empty()
            || self.active.contains(&Plugin::VolumeRestrictions)
            || self.affinity_counts.may_reject(&self.pod)
    }

    /// The checks whose answer changes only when the node or its own pods do.
    pub fn passes_node_filters(&self, node: &NodeState) -> bool {
        let mut own = self.active.iter().filter(|it| {
            !matches!(it, Plugin::VolumeRestrictions | Plugin::PodTopologySpread | Plugin::InterPodAffinity)
        });
        self.passes_pre_filters(node).is_ok() && own.all(|plugin| self.run(*plugin, node).is_ok())
    }

    fn passes_pre_filters(&self, node: &NodeState) -> Result<(), Rejection> {
        require(self.unusable_claim().is_none(), Rejection::VolumePreFilter)?;
        self.claims.iter().try_for_each(|claims| claims.pre_filter()).map_err(Rejection::DynamicResources)?;
        require(self.named.as_ref().is_none_or(|named| named.contains(node.name())), Rejection::NodeAffinityPreFilter)
    }

    #[inline]
    fn run(&self, plugin: Plugin, node: &NodeState) -> Result<(), Rejection> {
        let spec = &self.pod.spec;
        match plugin {
            Plugin::NodeUnschedulable => {
                require(node.is_open() || !node.node().spec.unschedulable, Rejection::NodeUnschedulable)
            }
            Plugin::TaintToleration => require(
                node.is_open() || spec.untolerated(&node.node().spec.taints).is_none(),
                Rejection::TaintToleration,
            ),
            Plugin::NodeAffinity => {
                let matches = |term: &NodeSelectorTerm| term.matches(node.name(), node.labels());
                let added = self.filters.added_affinity.as_ref();
                require(added.is_none_or(|it| it.node_selector_terms.iter().any(matches)), Rejection::AddedAffinity)?;
                require(spec.selects_node(node.name(), node.labels()), Rejection::NodeAffinity)
            }
            Plugin::NodePorts => require(self.ports.iter().all(|port| node.has_free(port)), Rejection::NodePorts),
            Plugin::NodeResourcesFit => self.node_resources_fit(node),
            Plugin::VolumeRestrictions | Plugin::NodeVolumeLimits | Plugin::VolumeBinding | Plugin::VolumeZone => {
                self.volumes.iter().try_for_each(|volumes| volumes.check(plugin, node))
            }
            Plugin::PodTopologySpread => self.spread.iter().try_for_each(|spread| spread.check(node)),
            Plugin::InterPodAffinity => self.affinity_counts.check(&self.pod, node),
            Plugin::DynamicResources => {
                self.claims.iter().try_for_each(|claims| claims.check(node.node())).map_err(Rejection::DynamicResources)
            }
            _ => Ok(()),
        }
    }

    /// False only for a node that [`Self::check`] would reject. It is for a search that needs no reasons.
    #[inline]
    pub fn may_fit(&self, usage: &NodeUsage) -> bool {
        let has_room = |at: usize| {
            self.wanted[at] <= 0 || self.wanted[at] <= usage.allocatable[at].saturating_sub(usage.requested[at])
        };
        has_room(0) && has_room(1)
    }

    fn node_resources_fit(&self, node: &NodeState) -> Result<(), Rejection> {
        let (wanted, size, taken) = (self.pod.requests(), node.allocatable(), node.requested());
        let (mut index, mut lacking, mut too_small) = (0, 0, false);
        let mut weigh = |wanted: i64, size: i64, taken: i64, is_pod_count: bool| {
            if wanted != 0 {
                if wanted > size.saturating_sub(taken) {
                    lacking |= bit_of_request(index);
                    too_small |= wanted > size && !is_pod_count;
                }
                index += 1;
            }
        };
        weigh(wanted.cpu, size.cpu, taken.cpu, false);
        weigh(wanted.memory, size.memory, taken.memory, false);
        weigh(wanted.pods, size.pods, taken.pods, true);
        for (name, amount) in wanted.other() {
            let (size, taken) =
                if self.filters.ignores(name) { (amount, 0) } else { (size.get(name), taken.get(name)) };
            weigh(amount, size, taken, false);
        }
        if lacking == 0 { Ok(()) } else { Err(Rejection::NodeResourcesFit { lacking, too_small }) }
    }
}

fn require(holds: bool, rejection: Rejection) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(rejection) }
}

fn named_nodes(spec: &PodSpec) -> Option<BTreeSet<String>> {
    let named_by = |term: &NodeSelectorTerm| {
        let lists = term.match_fields.iter().filter(|field| field.operator == Operator::In);
        lists.map(|field| BTreeSet::from_iter(field.values.iter().cloned())).reduce(|a, b| &a & &b)
    };
    let terms = &spec.affinity.node_affinity.required.as_ref()?.node_selector_terms;
    terms.iter().map(named_by).reduce(|a, b| Some(&a? | &b?))?
}
