//! The instance types that a pool can choose from, indexed by label.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towtank_cloud::{CapacityType, InstanceType};
use towtank_objects::{INSTANCE_TYPE_LABEL, ZONE_LABEL};
use towtank_runtime::{Labels, Resources};

use crate::{
    api::{ARCH_LABEL, CAPACITY_TYPE_LABEL, NODE_POOL_LABEL, OS_LABEL, REGION_LABEL},
    market::{Market, Offering},
    requirements::{Name, Requirement, Requirements},
    type_set::TypeSet,
};

const CORE_LABELS: [&str; 8] = [
    NODE_POOL_LABEL,
    CAPACITY_TYPE_LABEL,
    INSTANCE_TYPE_LABEL,
    ZONE_LABEL,
    REGION_LABEL,
    ARCH_LABEL,
    OS_LABEL,
    "node.kubernetes.io/windows-build",
];

/// A clone shares all but the markets.
#[derive(Clone)]
pub struct Catalog {
    pub types: Arc<[InstanceTypeOption]>,
    pub markets: Vec<Market>,
    pub vocabulary: Arc<Vocabulary>,
    by_label: Arc<BTreeMap<String, LabelIndex>>,
    all: TypeSet,
}

/// What a provider says of labels, besides what the types and markets have.
#[derive(Default)]
pub struct Vocabulary {
    /// They describe a type, so one that lacks them fails a requirement for a value, even if all do.
    pub of_types: Vec<String>,
    /// Well known, but they rule out no type.
    pub open: Vec<String>,
    /// Every type can be had with any of the values.
    pub choices: &'static [(&'static str, &'static [&'static str])],
    pub restricted_domains: &'static [&'static str],
}

#[derive(Clone)]
pub struct InstanceTypeOption {
    pub spec: InstanceType,
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
}

struct LabelIndex {
    with: BTreeMap<Name, TypeSet>,
    without: TypeSet,
}

impl Catalog {
    pub fn new(types: Vec<InstanceType>, zones: &[String], vocabulary: Vocabulary) -> Self {
        let types: Arc<[InstanceTypeOption]> = types.into_iter().map(InstanceTypeOption::new).collect();
        let none = TypeSet::none(types.len());
        let mut all = none.clone();
        let mut available: BTreeMap<(&str, CapacityType), TypeSet> = BTreeMap::new();
        let mut by_value: BTreeMap<&str, BTreeMap<&str, TypeSet>> =
            vocabulary.of_types.iter().map(|key| (key.as_str(), BTreeMap::new())).collect();
        for (index, InstanceTypeOption { spec, labels, .. }) in types.iter().enumerate() {
            all.insert(index);
            for (key, value) in labels {
                by_value.entry(key).or_default().entry(value).or_insert_with(|| none.clone()).insert(index);
            }
            for zone in if spec.zones.is_empty() { zones } else { &spec.zones } {
                for &capacity_type in spec.prices.keys() {
                    available.entry((zone, capacity_type)).or_insert_with(|| none.clone()).insert(index);
                }
            }
        }
        for (key, values) in vocabulary.choices {
            by_value.insert(key, values.iter().map(|value| (*value, all.clone())).collect());
        }
        let by_label = by_value.into_iter().map(|(key, with)| {
            let mut labelled = none.clone();
            with.values().for_each(|types| labelled.unite(types));
            let with = with.into_iter().map(|(value, types)| (Name::from(value), types)).collect();
            (key.to_owned(), LabelIndex { with, without: all.filtered(|index| !labelled.contains(index)) })
        });
        let by_label = Arc::new(by_label.collect());
        let markets = available.into_iter().map(|((zone, kind), types)| Market::new(zone, kind, types)).collect();
        Self { markets, types, vocabulary: Arc::new(vocabulary), by_label, all }
    }

    pub fn all(&self) -> &TypeSet {
        &self.all
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_label.get(INSTANCE_TYPE_LABEL)?.with.get(name)?.iter().next()
    }

    /// Whether a pod may ask for the label without a NodePool defining it.
    pub fn is_well_known(&self, key: &str) -> bool {
        CORE_LABELS.contains(&key)
            || self.by_label.contains_key(key)
            || self.vocabulary.open.iter().any(|known| known == key)
            || self.markets.iter().any(|market| market.labels.contains_key(key) || market.lacks.contains(&key))
    }

    pub fn well_known(&self) -> impl Iterator<Item = &str> {
        CORE_LABELS.into_iter().chain(self.by_label.keys().map(String::as_str))
    }

    pub fn restricted_domains(&self) -> impl Iterator<Item = &'static str> {
        self.vocabulary.restricted_domains.iter().copied().chain(["karpenter.sh"])
    }

    /// Drops the types whose labels contradict a requirement.
    pub fn keep_matching(&self, types: &mut TypeSet, requirements: &Requirements) {
        requirements.iter().for_each(|(key, requirement)| self.keep_meeting(types, key, requirement));
    }

    fn keep_meeting(&self, types: &mut TypeSet, key: &str, requirement: &Requirement) {
        let Some(index) = self.by_label.get(key) else { return };
        let mut matching = if requirement.accepts_absence() { index.without.clone() } else { types.emptied() };
        index.with.iter().filter(|(value, _)| requirement.has(value)).for_each(|(_, with)| matching.unite(with));
        types.intersect(&matching);
    }

    /// The requirement that rules out the last of the types on offer that could hold the requests.
    pub fn last_straw(&self, requests: &Resources, requirements: &Requirements) -> Option<String> {
        let mut types = self.on_offer(|_| None).filtered(|index| requests.fits_in(&self.types[index].allocatable));
        if types.is_empty() {
            return None;
        }
        let (key, requirement) = requirements.iter().find(|(key, requirement)| {
            self.keep_meeting(&mut types, key, requirement);
            types.intersect(&self.on_offer(|other| requirements.get(other).filter(|_| other <= &***key)));
            types.is_empty()
        })?;
        let is_unknown = self.by_label.get(&**key).is_some_and(|index| index.with.is_empty());
        Some(format!("{key} {requirement}{}", if is_unknown { ", a label that no size has" } else { "" }))
    }

    /// The types that can be had in a market that the requirements allow.
    pub fn on_offer<'a>(&self, requirement: impl Fn(&str) -> Option<&'a Requirement>) -> TypeSet {
        let mut types = self.all.emptied();
        self.markets.iter().filter(|market| market.suits(&requirement)).for_each(|it| types.unite(&it.available));
        types
    }

    /// Those that are in stock and that the requirements allow, type by type.
    pub fn offerings(&self, types: &TypeSet, requirements: &Requirements) -> Vec<Offering<'_>> {
        let markets: Vec<&Market> = self.markets.iter().filter(|it| it.suits(|key| requirements.get(key))).collect();
        let of_type = |index: usize| {
            let selling = markets.iter().copied().filter(move |market| market.available.contains(index));
            selling.filter_map(move |market| market.offering(index, &self.types[index]))
        };
        types.iter().flat_map(of_type).collect()
    }

    /// What a launch would choose, in each zone that has it.
    pub fn cheapest(&self, types: &TypeSet, requirements: &Requirements) -> Vec<Offering<'_>> {
        let mut offerings = self.offerings(types, requirements);
        let best = offerings.iter().map(Offering::rank).reduce(|best, next| if next < best { next } else { best });
        offerings.retain(|offering| Some(offering.rank()) == best);
        offerings
    }

    /// What a node with these labels is taken to cost.
    pub fn price_of(&self, index: usize, labels: &Labels) -> Option<f64> {
        let markets =
            || self.markets.iter().filter(|it| labels.get(CAPACITY_TYPE_LABEL) == Some(it.capacity_type.as_str()));
        let market = markets().find(|it| labels.get(ZONE_LABEL) == Some(&it.zone)).or_else(|| markets().next())?;
        Some(market.offering(index, &self.types[index])?.price)
    }

    /// The types that would launch for less: reserved if they can, or else spot, and in their dearest zone.
    pub fn launching_below(&self, price: f64, types: &TypeSet, requirements: &Requirements) -> TypeSet {
        let mut cheaper = types.emptied();
        for of_type in self.offerings(types, requirements).chunk_by(|a, b| a.index == b.index) {
            let preferred = of_type.iter().map(|it| it.market.capacity_type).max();
            if of_type.iter().filter(|it| Some(it.market.capacity_type) == preferred).all(|it| it.price < price) {
                cheaper.insert(of_type[0].index);
            }
        }
        cheaper
    }

    pub fn by_price(&self, types: &TypeSet, requirements: &Requirements) -> Vec<usize> {
        let mut lowest = vec![f64::MAX; self.types.len()];
        self.offerings(types, requirements).iter().for_each(|it| lowest[it.index] = lowest[it.index].min(it.price));
        let mut ordered: Vec<usize> = types.iter().collect();
        ordered.sort_by(|a, b| lowest[*a].total_cmp(&lowest[*b]));
        ordered
    }

    /// The values that a label has among some types. A machine without a zone adds none.
    pub fn values_of(&self, key: &str, types: &TypeSet) -> BTreeSet<&str> {
        let labelled = self.by_label.get(key).into_iter().flat_map(|index| &index.with);
        let labelled = labelled.filter(|(_, with)| with.overlaps(types)).map(|(value, _)| &**value);
        let markets = self.markets.iter().filter(|market| !market.is_regional && market.available.overlaps(types));
        labelled.chain(markets.filter_map(|market| market.labels.get(key))).collect()
    }

    /// The labels that have fewer values among the types than `minValues` asks, with how many they have.
    pub fn short_of_min_values(&self, types: &TypeSet, requirements: &Requirements) -> Vec<(Name, usize)> {
        let short = |(key, requirement): (&Name, &Requirement)| {
            let (wanted, found) = (requirement.min_values?, self.values_of(key, types).len());
            (found < wanted).then(|| (key.clone(), found))
        };
        requirements.iter().filter_map(short).collect()
    }

    /// For each resource, the most that any of the types has.
    pub fn largest(&self, types: &TypeSet, of: impl Fn(&InstanceTypeOption) -> &Resources) -> Resources {
        let mut largest = Resources::default();
        types.iter().for_each(|index| largest.raise_to(of(&self.types[index])));
        largest
    }
}

impl InstanceTypeOption {
    pub fn new(spec: InstanceType) -> Self {
        let implied =
            [(INSTANCE_TYPE_LABEL, spec.name.as_str()), (ARCH_LABEL, spec.arch.as_str()), (OS_LABEL, "linux")];
        let mut labels: Labels = implied.into_iter().collect();
        labels.extend(&spec.labels);
        Self {
            capacity: Resources::from(&spec.capacity),
            allocatable: Resources::from(&spec.allocatable),
            labels,
            spec,
        }
    }
}
