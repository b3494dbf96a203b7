//! What a pod asks of a node, worked out once for all its replicas.
//!
//! Follows `updateCachedPodData` in `controllers/provisioning/scheduling/scheduler.go`, and `Relax` in `preferences.go`
//! beside it. A preference is as hard as a requirement until it is relaxed.

use std::{cmp::Reverse, sync::Arc};

use towtank_fit::{Attachable, HostPort, SchedulingKey, attachable_volumes, host_ports};
use towtank_objects::{Namespace, NodeSelectorTerm, PREFER_NO_SCHEDULE, Pod, PodSpec, Storage, Toleration};

use super::{
    topology_group::{TopologyConstraint, TopologyType},
    volumes::volume_alternatives,
};
use crate::{api::Term, requirements::Requirements};

pub struct PodData {
    /// Counts up from 0 within one scheduler.
    pub id: usize,
    pub pod: Arc<Pod>,
    pub ports: Vec<HostPort>,
    /// With every preference first, then with one fewer at each step.
    pub stages: Vec<Stage>,
    /// Its required anti-affinity, which binds other pods too.
    pub repulsions: Vec<Arc<TopologyConstraint>>,
    /// Its node must meet one of these. They do not narrow the domains that it is spread over.
    pub volume_alternatives: Vec<Requirements>,
    pub volumes: Attachable,
}

pub struct Stage {
    pub requirements: Requirements,
    /// Without the preferred node affinity.
    pub strict: Requirements,
    pub tolerations: Vec<Toleration>,
    pub rules: Vec<Arc<TopologyConstraint>>,
}

/// What, besides the pod, decides its stages.
pub struct Setting<'a> {
    pub namespaces: &'a [Arc<Namespace>],
    pub storage: Option<&'a Storage>,
    pub respect_preferences: bool,
    pub ignore_dra_requests: bool,
    /// Whether any NodePool has a `PreferNoSchedule` taint. Only then does a pod come to tolerate such taints.
    pub soft_taints: bool,
}

impl PodData {
    pub fn new(id: usize, pod: &Arc<Pod>, setting: &Setting) -> Self {
        let mut spec = PodSpec {
            node_selector: pod.spec.node_selector.clone(),
            affinity: pod.spec.affinity.clone(),
            tolerations: pod.spec.tolerations.to_vec().into(),
            topology_spread_constraints: pod.spec.topology_spread_constraints.clone(),
            ..PodSpec::default()
        };
        spec.affinity.node_affinity.preferred.sort_by_key(|term| Reverse(term.weight));
        spec.affinity.pod_affinity.preferred.sort_by_key(|term| Reverse(term.weight));
        spec.affinity.pod_anti_affinity.preferred.sort_by_key(|term| Reverse(term.weight));
        if !setting.respect_preferences {
            while drop_preference(&mut spec) {}
        }
        let mut stages = vec![Stage::new(pod, &spec, setting)];
        while relax(&mut spec, setting) {
            stages.push(Stage::new(pod, &spec, setting));
        }
        let repulsions = (pod.spec.affinity.pod_anti_affinity.required.iter())
            .map(|term| {
                Arc::new(TopologyConstraint::affinity(TopologyType::AntiAffinity, term, pod, setting.namespaces))
            })
            .collect();
        let volume_alternatives = volume_alternatives(setting.storage, pod);
        let volumes = setting.storage.map(|storage| attachable_volumes(storage, [&**pod])).unwrap_or_default();
        let ports = host_ports(&pod.spec).collect();
        Self { id, pod: pod.clone(), ports, stages, repulsions, volume_alternatives, volumes }
    }

    pub fn suits(&self, pod: &Pod) -> bool {
        SchedulingKey::of(&self.pod) == SchedulingKey::of(pod)
    }
}

impl Stage {
    fn new(pod: &Pod, spec: &PodSpec, setting: &Setting) -> Self {
        let strict = required_alternatives(spec).swap_remove(0);
        let preferred = spec.affinity.node_affinity.preferred.first();
        let requirements = preferred.map_or_else(|| strict.clone(), |term| with_term(&strict, &term.preference));
        let spreads =
            spec.topology_spread_constraints.iter().map(|constraint| TopologyConstraint::spread(constraint, pod, spec));
        let affinities = [
            (TopologyType::Affinity, &spec.affinity.pod_affinity),
            (TopologyType::AntiAffinity, &spec.affinity.pod_anti_affinity),
        ];
        let affinities = affinities.into_iter().flat_map(|(kind, affinity)| {
            let terms = affinity.required.iter().chain(affinity.preferred.iter().map(|it| &it.pod_affinity_term));
            terms.map(move |term| TopologyConstraint::affinity(kind, term, pod, setting.namespaces))
        });
        let rules = spreads.chain(affinities).map(Arc::new).collect();
        Self { requirements, strict, tolerations: spec.tolerations.to_vec(), rules }
    }
}

/// The node selector with each required term in turn; never empty.
pub fn required_alternatives(spec: &PodSpec) -> Vec<Requirements> {
    let mut selected = Requirements::default();
    selected.add_labels(&spec.node_selector);
    let terms = spec.affinity.node_affinity.required.iter().flat_map(|selector| &selector.node_selector_terms);
    let alternatives: Vec<Requirements> = terms.map(|term| with_term(&selected, term)).collect();
    if alternatives.is_empty() { vec![selected] } else { alternatives }
}

fn with_term(requirements: &Requirements, term: &NodeSelectorTerm) -> Requirements {
    let mut narrowed = requirements.clone();
    term.match_expressions.iter().for_each(|expression| narrowed.add_term(&Term::from(expression)));
    narrowed
}

/// Takes the next step in upstream's order, if one is left.
fn relax(spec: &mut PodSpec, setting: &Setting) -> bool {
    let required = spec.affinity.node_affinity.required.as_mut().map(|selector| &mut selector.node_selector_terms);
    if required.is_some_and(|terms| terms.len() > 1 && drop_first(terms)) || drop_preference(spec) {
        return true;
    }
    let soft = Toleration { operator: "Exists".into(), effect: PREFER_NO_SCHEDULE.into(), ..Toleration::default() };
    let missing = setting.soft_taints && !spec.tolerations.contains(&soft);
    spec.tolerations.extend(missing.then_some(soft));
    missing
}

fn drop_preference(spec: &mut PodSpec) -> bool {
    let spreads = &mut spec.topology_spread_constraints;
    let soft_spread = spreads.iter().position(|spread| spread.when_unsatisfiable == "ScheduleAnyway");
    drop_first(&mut spec.affinity.pod_affinity.preferred)
        || drop_first(&mut spec.affinity.pod_anti_affinity.preferred)
        || drop_first(&mut spec.affinity.node_affinity.preferred)
        || soft_spread.map(|position| spreads.swap_remove(position)).is_some()
}

fn drop_first<T>(items: &mut Vec<T>) -> bool {
    (!items.is_empty()).then(|| items.remove(0)).is_some()
}
