//! Chooses the flavor for one resource group.
//!
//! Follows `findFlavorForPodSets`, `checkFlavorForPodSets`, `fitsResourceQuota`, `isPreferred` and
//! `shouldTryNextFlavor` in `pkg/scheduler/flavorassigner/flavorassigner.go`, `checkPodSetAndFlavorMatchForTAS` in
//! `tas_flavorassigner.go` beside it, and `SimulatePreemption` in `pkg/scheduler/preemption/preemption_oracle.go`.

use std::cmp::Reverse;

use towtank_objects::Taint;
use towtank_runtime::View;

use super::{Applicant, precedents::Reading};
use crate::{
    api::{BorrowPolicy, FlavorFungibility, FlavorPreference, FungibilityPolicy, PreemptionPolicy},
    config::Config,
    demand::{Amounts, PodSetResources},
    pending::FlavorReason,
    preemption::{self, Preemptor},
    quota::{Amount, FlavorResource, FlavorResourceQuantities, NodeId},
    release::FeatureGate,
    release::rules::admission as rules,
    snapshot::{Group, Offer, Snapshot},
};

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PreemptionMode {
    NoFit,
    /// It would take preemption, and nothing may be preempted.
    NoCandidates,
    Preempt,
    /// Only Workloads of other queues have to go.
    Reclaim,
    Fit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GranularMode {
    pub grade: PreemptionMode,
    /// How far up the tree it borrows.
    pub level: usize,
}

impl GranularMode {
    const NO_FIT: Self = Self { grade: PreemptionMode::NoFit, level: 0 };

    fn is_preferred(self, other: GranularMode, fungibility: FlavorFungibility, config: &Config) -> bool {
        let lacks_candidates = |grade| grade == PreemptionMode::NoCandidates;
        match (self.grade, other.grade, fungibility.preference) {
            (PreemptionMode::NoFit, _, _) => false,
            (_, PreemptionMode::NoFit, _) => true,
            (mine, theirs, _)
                if lacks_candidates(mine) != lacks_candidates(theirs)
                    && config.follows(rules::FLAVOR_WITHOUT_CANDIDATES_RANKS_LAST) =>
            {
                lacks_candidates(theirs)
            }
            (mine, theirs, Some(FlavorPreference::PreemptionOverBorrowing)) => {
                (Reverse(self.level), mine) > (Reverse(other.level), theirs)
            }
            (mine, theirs, _) => (mine, Reverse(self.level)) > (theirs, Reverse(other.level)),
        }
    }

    /// The opposite of `shouldTryNextFlavor`.
    fn ends_search(self, fungibility: FlavorFungibility) -> bool {
        let may_stop = |policy| policy == FungibilityPolicy::MayStopSearch;
        self.grade > PreemptionMode::NoCandidates
            && (self.grade == PreemptionMode::Fit || may_stop(fungibility.when_can_preempt))
            && (self.level == 0 || may_stop(fungibility.when_can_borrow))
    }
}

/// How one flavor would serve.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub flavor: String,
    /// That of its worst FlavorResource.
    pub score: GranularMode,
    pub frs: Vec<(FlavorResource, GranularMode)>,
    pub reasons: Vec<FlavorReason>,
}

pub struct Search {
    pub attempts: Vec<Attempt>,
    /// Among the attempts.
    pub chosen: Option<usize>,
    /// The flavor to go on with if this choice comes to nothing.
    pub next: Option<usize>,
}

/// What some pod sets ask of one resource group.
pub struct Ask<'a> {
    pub group: usize,
    pub pod_sets: &'a [&'a PodSetResources],
    pub requests: &'a Amounts,
    /// What the earlier pod sets were given.
    pub earlier: &'a FlavorResourceQuantities,
    pub first_flavor: usize,
    /// What one of the resources was given earlier in this cycle. No other flavor will do.
    pub nominated: Option<FlavorResource>,
}

pub fn search(snapshot: &mut Snapshot, applicant: &Applicant, ask: &Ask, readings: &mut Vec<Reading>) -> Search {
    let cq = snapshot.queue(applicant.queue);
    let (fungibility, flavors) = (cq.spec().flavor_fungibility, cq.groups[ask.group].flavors.len());
    let fungible = snapshot.enabled(FeatureGate::FlavorFungibility);
    let mut search = Search { attempts: Vec::new(), chosen: None, next: None };
    let mut best = GranularMode::NO_FIT;
    for index in ask.first_flavor..flavors {
        let attempt = attempt(snapshot, applicant, ask, index, readings);
        let (better, last) = match fungible {
            true => (
                attempt.score.is_preferred(best, fungibility, &snapshot.config),
                attempt.score.ends_search(fungibility),
            ),
            false => (attempt.score.grade > best.grade, attempt.score.grade == PreemptionMode::Fit),
        };
        if better || last {
            (best, search.chosen) = (attempt.score, Some(search.attempts.len()));
        }
        search.attempts.push(attempt);
        if last {
            search.next = Some(index + 1).filter(|next| fungible && *next < flavors);
            break;
        }
    }
    search
}

fn attempt(
    snapshot: &mut Snapshot,
    applicant: &Applicant,
    ask: &Ask,
    index: usize,
    readings: &mut Vec<Reading>,
) -> Attempt {
    let cq = snapshot.queue(applicant.queue);
    let (group, fungibility) = (&cq.groups[ask.group], cq.spec().flavor_fungibility);
    let offer = &group.flavors[index];
    let score = GranularMode { grade: PreemptionMode::Fit, level: 0 };
    let mut attempt = Attempt { flavor: offer.flavor.name().to_owned(), score, frs: Vec::new(), reasons: Vec::new() };
    if let Some(fr) = ask.nominated.filter(|fr| !offer.frs.contains(fr)) {
        let (flavor, resource) = (offer.flavor.name().into(), snapshot.tree.flavor_resources.resource(fr).into());
        return Attempt {
            score: GranularMode::NO_FIT,
            reasons: vec![FlavorReason::NotNominated { flavor, resource }],
            ..attempt
        };
    }
    let objection = |pod_set: &&PodSetResources| mismatches(snapshot, cq.topology_only, group, offer, pod_set).next();
    if let Some(objection) = ask.pod_sets.iter().find_map(objection) {
        return Attempt { score: GranularMode::NO_FIT, reasons: vec![objection], ..attempt };
    }
    let fr_of = |resource| Some(offer.frs[group.resources.iter().position(|covered| covered == resource)?]);
    let wanted: Vec<_> =
        ask.requests.iter().filter_map(|(resource, amount)| Some((fr_of(resource)?, *amount))).collect();
    for (fr, mut request) in wanted {
        for (old, pod_set) in applicant.replaces.iter().flat_map(|old| ask.pod_sets.iter().map(move |set| (old, set))) {
            let resource = snapshot.tree.flavor_resources.resource(fr);
            attempt.reasons.extend(old.objection(&pod_set.name, resource, &attempt.flavor));
            if let Some(FlavorReason::NotTheSlicesFlavor { .. }) = attempt.reasons.last() {
                return Attempt { score: GranularMode::NO_FIT, ..attempt };
            }
            request -= old.held(&pod_set.name, resource, &snapshot.config);
        }
        let earlier = ask.earlier.get(&fr).copied().unwrap_or(0);
        let score = fits_resource_quota(snapshot, applicant, fr, earlier, request, &mut attempt.reasons, readings);
        if attempt.score.is_preferred(score, fungibility, &snapshot.config) {
            attempt.score = score;
        }
        attempt.frs.push((fr, score));
        if score.grade == PreemptionMode::NoFit {
            break;
        }
    }
    attempt
}

/// What rules a flavor out for a pod set whatever its quota, in the order in which Kueue looks.
pub fn mismatches(
    snapshot: &Snapshot,
    is_topology_implied: bool,
    group: &Group,
    offer: &Offer,
    pod_set: &PodSetResources,
) -> impl Iterator<Item = FlavorReason> {
    let topology = topology_objection(snapshot, is_topology_implied, group, offer, pod_set);
    [topology, taint_objection(offer, pod_set), affinity_objection(snapshot, group, offer, pod_set)]
        .into_iter()
        .flatten()
}

fn topology_objection(
    snapshot: &Snapshot,
    implied: bool,
    group: &Group,
    offer: &Offer,
    pod_set: &PodSetResources,
) -> Option<FlavorReason> {
    let (name, has_topology) = (offer.flavor.name(), offer.flavor.spec.topology_name.is_some());
    let uses_group = || group.resources.iter().any(|resource| pod_set.on_node.get(resource) > 0 && resource != "pods");
    match pod_set.explicit_topology() {
        _ if !snapshot.enabled(FeatureGate::TopologyAwareScheduling) => None,
        None if has_topology && !implied => Some(FlavorReason::OnlyTopologyAware { flavor: name.into() }),
        Some(_) if !has_topology && uses_group() => Some(FlavorReason::NotTopologyAware { flavor: name.into() }),
        Some(request) if has_topology && !snapshot.topologies.has_levels(name, request) => {
            Some(FlavorReason::MissingLevel { flavor: name.into() })
        }
        _ => None,
    }
}

fn taint_objection(offer: &Offer, pod_set: &PodSetResources) -> Option<FlavorReason> {
    let Taint { key, value, effect, .. } = pod_set.untolerated(&offer.flavor.spec.node_taints, &offer.flavor)?;
    let (key, value, effect) = (key.to_string(), value.to_string(), effect.to_string());
    Some(FlavorReason::UntoleratedTaint { flavor: offer.flavor.name().into(), key, value, effect })
}

/// Of the pod's selector and affinity, only the labels that flavors set are looked at.
fn affinity_objection(
    snapshot: &Snapshot,
    group: &Group,
    offer: &Offer,
    pod_set: &PodSetResources,
) -> Option<FlavorReason> {
    let (name, spec) = (offer.flavor.name(), &offer.flavor.spec);
    let whole_group = snapshot.config.follows(rules::SELECTOR_MEETS_WHOLE_RESOURCE_GROUP);
    let matters =
        |key: &str| if whole_group { group.label_keys.contains(key) } else { spec.node_labels.contains_key(key) };
    let selected =
        pod_set.node_selector.iter().all(|(key, value)| !matters(key) || spec.node_labels.get(key) == Some(value));
    let allowed = pod_set.node_terms.is_empty()
        || pod_set.node_terms.iter().any(|term| {
            term.match_expressions.iter().all(|wanted| !matters(&wanted.key) || wanted.matches(&spec.node_labels))
        });
    (!(selected && allowed)).then(|| FlavorReason::NodeAffinity { flavor: name.into() })
}

fn fits_resource_quota(
    snapshot: &mut Snapshot,
    applicant: &Applicant,
    fr: FlavorResource,
    earlier: Amount,
    request: Amount,
    reasons: &mut Vec<FlavorReason>,
    readings: &mut Vec<Reading>,
) -> GranularMode {
    let (tree, queue, total) = (&snapshot.tree, applicant.queue, earlier + request);
    let (resource, flavor) = (tree.flavor_resources.resource(fr), tree.flavor_resources.flavor(fr));
    let ceiling = tree.potential_available(queue, fr);
    if total > ceiling {
        let [earlier, request, capacity] =
            [earlier, request, ceiling].map(|amount| tree.flavor_resources.quantity(fr, amount));
        reasons.push(FlavorReason::InsufficientQuota {
            flavor: flavor.into(),
            resource: resource.into(),
            earlier,
            request,
            capacity,
        });
        return GranularMode::NO_FIT;
    }
    let lacking = (total - tree.available(queue, fr)).max(0);
    if lacking > 0 {
        let (flavor, resource, lacking) = (flavor.into(), resource.into(), tree.flavor_resources.quantity(fr, lacking));
        reasons.push(FlavorReason::InsufficientUnusedQuota { flavor, resource, lacking });
    }
    let mode = granular_mode(snapshot, applicant, fr, total, lacking > 0);
    readings.push(Reading::Quota { fr, total, lacking, mode });
    mode
}

/// For a request that the queue could be given if nothing else were used.
pub(super) fn granular_mode(
    snapshot: &mut Snapshot,
    applicant: &Applicant,
    fr: FlavorResource,
    total: Amount,
    lacks: bool,
) -> GranularMode {
    if lacks && may_preempt_for(snapshot, applicant.queue, fr, total) {
        return simulate_preemption(snapshot, applicant, fr, total);
    }
    let level = snapshot.tree.find_height_of_lowest_subtree_that_fits(applicant.queue, fr, total).level;
    GranularMode { grade: if lacks { PreemptionMode::NoFit } else { PreemptionMode::Fit }, level }
}

/// Whether preemption is considered at all for a request.
pub fn may_preempt_for(snapshot: &Snapshot, queue: NodeId, fr: FlavorResource, total: Amount) -> bool {
    let (tree, policies) = (&snapshot.tree, &snapshot.queue(queue).spec().preemption);
    let preempts_while_borrowing = policies.borrow_within_cohort.policy != BorrowPolicy::Never
        || (snapshot.config.fair_sharing.is_some() && policies.reclaim_within_cohort != PreemptionPolicy::Never);
    total <= tree.resource_node(queue, fr).limits.nominal
        || preempts_while_borrowing
        || tree.find_height_of_lowest_subtree_that_fits(queue, fr, total).below_root
}

/// Looks for victims for this FlavorResource alone.
fn simulate_preemption(
    snapshot: &mut Snapshot,
    applicant: &Applicant,
    fr: FlavorResource,
    total: Amount,
) -> GranularMode {
    let Applicant { queue, rank, .. } = *applicant;
    let preemptor =
        Preemptor { queue, rank, charges: &[(fr, total)].into(), frs_need_preemption: &[fr], placements: &[] };
    let targets = preemption::get_targets(snapshot, &preemptor);
    let grade = match targets.iter().any(|target| target.holder.queue == queue) {
        true => PreemptionMode::Preempt,
        false if targets.is_empty() => PreemptionMode::NoCandidates,
        false => PreemptionMode::Reclaim,
    };
    GranularMode {
        grade,
        level: preemption::without(snapshot, &targets, |snapshot| {
            snapshot.tree.find_height_of_lowest_subtree_that_fits(queue, fr, total).level
        }),
    }
}
