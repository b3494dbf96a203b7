//! The algebra of label requirements: sets of values that can be intersected.
//!
//! Follows `Intersection` and `Has` in `scheduling/requirement.go`, and `Compatible` in `scheduling/requirements.go`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use towtank_objects::{HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, ZONE_LABEL};
use towtank_runtime::Labels;

use crate::api::{ARCH_LABEL, OS_LABEL, Operator, REGION_LABEL, Term};

/// A label's key or value, cheap to clone.
pub type Name = Arc<str>;

/// The values that one label may have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    /// Whether `listed` holds the values that are ruled out, and not those that are allowed.
    complement: bool,
    /// Sorted.
    listed: Arc<[Name]>,
    /// Inclusive bounds, which only a complement keeps.
    at_least: Option<i64>,
    at_most: Option<i64>,
    pub min_values: Option<usize>,
}

impl Requirement {
    /// With no values, the label must be absent.
    pub fn one_of<V: Into<Name>>(values: impl IntoIterator<Item = V>) -> Self {
        let mut listed: Vec<Name> = values.into_iter().map(Into::into).collect();
        listed.sort();
        listed.dedup();
        Self { complement: false, listed: listed.into(), at_least: None, at_most: None, min_values: None }
    }

    pub fn absent() -> Self {
        Self::one_of::<Name>([])
    }

    pub fn anything() -> Self {
        Self { complement: true, ..Self::absent() }
    }

    fn from_term(term: &Term) -> Self {
        let listed = || Self::one_of(term.values.iter().map(String::as_str));
        let number = term.values.first().and_then(|value| value.parse::<i64>().ok()).unwrap_or_default();
        let requirement = match term.operator {
            Operator::In => listed(),
            Operator::NotIn => Self { complement: true, ..listed() },
            Operator::Exists => Self::anything(),
            Operator::DoesNotExist => Self::absent(),
            Operator::Gt => Self { at_least: Some(number.saturating_add(1)), ..Self::anything() },
            Operator::Gte => Self { at_least: Some(number), ..Self::anything() },
            Operator::Lt => Self { at_most: Some(number.saturating_sub(1)), ..Self::anything() },
            Operator::Lte => Self { at_most: Some(number), ..Self::anything() },
        };
        Self { min_values: term.min_values, ..requirement }
    }

    pub fn has(&self, value: &str) -> bool {
        self.listed.binary_search_by(|listed| (**listed).cmp(value)).is_ok() != self.complement && self.bounds(value)
    }

    fn bounds(&self, value: &str) -> bool {
        let range = self.at_least.unwrap_or(i64::MIN)..=self.at_most.unwrap_or(i64::MAX);
        (self.at_least.is_none() && self.at_most.is_none()) || value.parse().is_ok_and(|value| range.contains(&value))
    }

    /// The values that it allows by name; none if it is open-ended.
    pub fn values(&self) -> &[Name] {
        if self.complement { &[] } else { &self.listed }
    }

    pub fn only_value(&self) -> Option<&Name> {
        self.values().first().filter(|_| self.listed.len() == 1)
    }

    /// Whether it reads `NotIn` or `DoesNotExist`, which a node without the label meets.
    pub fn accepts_absence(&self) -> bool {
        self.complement != self.listed.is_empty()
    }

    pub fn admits(&self, value: Option<&str>) -> bool {
        value.map_or(self.accepts_absence(), |value| self.has(value))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let min_values = self.min_values.max(other.min_values);
        let (narrow, wide) = if self.complement { (other, self) } else { (self, other) };
        if !narrow.complement {
            if narrow.listed.iter().all(|value| wide.has(value)) {
                return Self { min_values, ..narrow.clone() };
            }
            return Self { min_values, ..Self::one_of(narrow.listed.iter().filter(|value| wide.has(value)).cloned()) };
        }
        let at_least = self.at_least.max(other.at_least);
        let at_most = self.at_most.into_iter().chain(other.at_most).min();
        if at_least.zip(at_most).is_some_and(|(least, most)| least > most) {
            return Self { min_values, ..Self::absent() };
        }
        let range = Self { at_least, at_most, min_values, ..Self::anything() };
        let excluded = self.listed.iter().chain(other.listed.iter()).filter(|value| range.bounds(value));
        Self { listed: Self::one_of(excluded.cloned()).listed, ..range }
    }

    /// Whether a node can meet both, with some value or without the label.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let share_a_value = match (self.complement, other.complement) {
            (false, _) => self.listed.iter().any(|value| other.has(value)),
            (true, false) => other.listed.iter().any(|value| self.has(value)),
            (true, true) => self.intersection(other).complement,
        };
        share_a_value || (self.accepts_absence() && other.accepts_absence())
    }

    /// A value that it allows. An open-ended requirement yields a number.
    pub fn any_value(&self, rng: &mut fastrand::Rng) -> Option<String> {
        if !self.complement {
            return rng.choice(self.listed.iter()).map(Name::to_string);
        }
        let range = self.at_least.unwrap_or(0)..=self.at_most.unwrap_or(i64::MAX);
        (!range.is_empty()).then(|| rng.i64(range).to_string())
    }

    fn to_terms(&self, key: &str) -> Vec<Term> {
        let term = |operator, values| Term { key: key.to_owned(), operator, values, min_values: self.min_values };
        let bounds = [(Operator::Gte, self.at_least), (Operator::Lte, self.at_most)];
        let bounded: Vec<Term> =
            bounds.iter().filter_map(|(operator, bound)| Some(term(*operator, vec![(*bound)?.to_string()]))).collect();
        if bounded.is_empty() {
            return vec![term(self.operator(), self.listed.iter().map(Name::to_string).collect())];
        }
        bounded
    }

    fn operator(&self) -> Operator {
        match (self.complement, self.listed.is_empty()) {
            (true, true) => Operator::Exists,
            (true, false) => Operator::NotIn,
            (false, true) => Operator::DoesNotExist,
            (false, false) => Operator::In,
        }
    }
}

/// Follows the key, as in `kubernetes.io/arch In [amd64]`.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        write!(f, "{:?}", self.operator())?;
        match self.listed.len() {
            0 => {}
            1..=SHOWN => write!(f, " [{}]", self.listed.join(" "))?,
            count => write!(f, " [{} and {} others]", self.listed[..SHOWN].join(" "), count - SHOWN)?,
        }
        self.at_least.map_or(Ok(()), |least| write!(f, " >={least}"))?;
        self.at_most.map_or(Ok(()), |most| write!(f, " <={most}"))?;
        self.min_values.map_or(Ok(()), |count| write!(f, " minValues {count}"))
    }
}

/// At most one requirement for each label. A label without one is undefined.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirements(BTreeMap<Name, Requirement>);

/// Why two sets of requirements cannot both hold.
#[derive(Clone, Debug)]
pub enum Conflict {
    Undefined(Name),
    Disjoint { key: Name, wanted: Box<Requirement>, possible: Box<Requirement> },
}

impl Requirements {
    pub fn from_terms(terms: &[Term]) -> Self {
        let mut requirements = Self::default();
        terms.iter().for_each(|term| requirements.add_term(term));
        requirements
    }

    pub fn add_term(&mut self, term: &Term) {
        self.add(current_key(&term.key).into(), Requirement::from_term(term));
    }

    pub fn add_labels(&mut self, labels: &Labels) {
        for (key, value) in labels {
            // Azure's disk driver leaves its label empty on a machine that is in no zone.
            let value = if value.is_empty() && towtank_objects::CloudDisk::is_zone_key(key) { "0" } else { value };
            self.add(current_key(key).into(), Requirement::one_of([value]));
        }
    }

    pub fn add(&mut self, key: Name, requirement: Requirement) {
        self.0.entry(key).and_modify(|known| *known = known.intersection(&requirement)).or_insert(requirement);
    }

    pub fn replace(&mut self, key: Name, requirement: Requirement) {
        self.0.insert(key, requirement);
    }

    pub fn get(&self, key: &str) -> Option<&Requirement> {
        self.0.get(key)
    }

    /// An undefined label allows every value.
    pub fn allows(&self, key: &str, value: &str) -> bool {
        self.get(key).is_none_or(|requirement| requirement.has(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Requirement)> {
        self.0.iter()
    }

    pub fn are_met_by(&self, labels: &Labels) -> bool {
        self.iter().all(|(key, requirement)| requirement.admits(labels.get(key)))
    }

    /// Why a node with the `possible` requirements cannot meet these. `open` names the labels that may be undefined.
    pub fn conflict_with<'a>(
        &self,
        possible: impl Fn(&str) -> Option<&'a Requirement>,
        open: impl Fn(&str) -> bool,
    ) -> Option<Conflict> {
        let mut disjoint = None;
        for (key, wanted) in self.iter() {
            match possible(key) {
                None if !wanted.accepts_absence() && !open(key) => return Some(Conflict::Undefined(key.clone())),
                Some(possible) if disjoint.is_none() && !possible.agrees_with(wanted) => {
                    let (wanted, possible) = (Box::new(wanted.clone()), Box::new(possible.clone()));
                    disjoint = Some(Conflict::Disjoint { key: key.clone(), wanted, possible });
                }
                _ => {}
            }
        }
        disjoint
    }

    pub fn to_terms(&self) -> Vec<Term> {
        self.iter().flat_map(|(key, requirement)| requirement.to_terms(key)).collect()
    }
}

impl fmt::Display for Requirements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.iter().filter(|(key, _)| &***key != HOSTNAME_LABEL);
        f.write_str(&shown.map(|(key, requirement)| format!("{key} {requirement}")).collect::<Vec<_>>().join(", "))
    }
}

impl Conflict {
    /// `known` are the labels that an undefined one may be a misspelling of.
    pub fn describe(&self, known: &BTreeSet<&str>) -> String {
        match self {
            Self::Disjoint { key, wanted, possible } => format!("key {key}, {key} {wanted} not in {key} {possible}"),
            Self::Undefined(key) => {
                let suffix = key.split_once('/').map_or(&**key, |(_, name)| name);
                let similar = known.iter().find(|known| known.contains(&**key) || known.ends_with(suffix));
                let hint = similar.map(|similar| format!(" (typo of {similar:?}?)")).unwrap_or_default();
                format!("label {key:?} does not have known values{hint}")
            }
        }
    }
}

/// The label that has taken the place of a deprecated one.
fn current_key(key: &str) -> &str {
    match key {
        "failure-domain.beta.kubernetes.io/zone" => ZONE_LABEL,
        "failure-domain.beta.kubernetes.io/region" => REGION_LABEL,
        "beta.kubernetes.io/arch" => ARCH_LABEL,
        "beta.kubernetes.io/os" => OS_LABEL,
        "beta.kubernetes.io/instance-type" => INSTANCE_TYPE_LABEL,
        // Each provider adds the key of its disks' driver.
        _ if towtank_objects::CloudDisk::is_zone_key(key) => ZONE_LABEL,
        _ => key,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn term(operator: Operator, values: &[&str]) -> Term {
        Term { key: "k".into(), operator, values: values.iter().map(|it| it.to_string()).collect(), min_values: None }
    }

    fn any_term() -> impl Strategy<Value = Term> {
        use Operator::*;
        let values = prop::collection::vec(select(&["1", "2", "3", "4"]), 1..4);
        (select(&[In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte, Lte]), values)
            .prop_map(|(op, values)| term(op, &values))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_intersection_has_the_values_that_both_have(a in any_term(), b in any_term()) {
            let (a, b) = (Requirement::from_term(&a), Requirement::from_term(&b));
            prop_assert_eq!(a.intersection(&b), b.intersection(&a));
            for value in ["0", "1", "2", "3", "4", "5", "word"] {
                prop_assert_eq!(a.intersection(&b).has(value), a.has(value) && b.has(value));
                prop_assert!(a.agrees_with(&b) || !(a.has(value) && b.has(value)));
            }
        }
    }

    #[test]
    fn a_custom_label_must_be_defined_unless_its_absence_will_do() {
        let conflict = |wanted| Requirements::from_terms(&[wanted]).conflict_with(|_| None, |_| false);
        assert!(conflict(term(Operator::NotIn, &["a"])).is_none());
        assert!(conflict(term(Operator::DoesNotExist, &[])).is_none());
        let described = conflict(term(Operator::Exists, &[])).unwrap().describe(&BTreeSet::from(["example.com/k"]));
        assert_eq!(described, r#"label "k" does not have known values (typo of "example.com/k"?)"#);
    }

    #[test]
    fn strict_bounds_are_written_as_inclusive_ones() {
        let range = Requirements::from_terms(&[term(Operator::Gt, &["2"]), term(Operator::Lt, &["9"])]);
        assert_eq!(range.to_terms(), [term(Operator::Gte, &["3"]), term(Operator::Lte, &["8"])]);
        assert_eq!(range.to_string(), "k Exists >=3 <=8");
    }
}
