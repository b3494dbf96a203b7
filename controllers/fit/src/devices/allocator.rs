//! Finds devices on one node for some claims.
//!
//! Upstream: `Allocate` and `allocateOne` in `k8s.io/dynamic-resource-allocation/structured`. It finds the same devices. But
//! where upstream tries each set in every order and gives up after ten seconds, this tries it once and counts its steps.

use std::collections::BTreeSet;

use towtank_objects::{
    AllocatedDevices, AllocationResult, DeviceAttribute, DeviceClass, DeviceConfiguration, DeviceRequest, DeviceResult,
    ExactDeviceRequest, MAX_DEVICES_PER_CLAIM, Node, NodeSelector, NodeSelectorTerm, ResourceClaim,
};
use towtank_runtime::{
    View,
    labels::{Operator, Requirement},
};

use super::{Devices, Offer, Slice};

/// How many devices one search may consider.
pub const STEPS: usize = 500_000;
/// Keeps the search, which recurses for each device of a pod, within the stack.
const MOST_DEVICES: usize = 512;
const MOST_PER_CLAIM: usize = MAX_DEVICES_PER_CLAIM as usize;

#[derive(Debug, PartialEq)]
pub enum Failure {
    NoSolution,
    TimedOut,
    /// The claims or the slices are at fault, whatever the node.
    Error(String),
}

/// One way to meet a request.
#[derive(Clone, Copy)]
pub struct Way<'a> {
    pub claim: &'a ResourceClaim,
    pub request: &'a DeviceRequest,
    pub exact: &'a ExactDeviceRequest,
    pub class: &'a DeviceClass,
}

impl Way<'_> {
    pub fn name(&self) -> String {
        request_name(self.request, self.exact)
    }

    /// By the `requests` of a constraint or a configuration.
    fn is_meant_by(&self, names: &[String]) -> bool {
        let own = (self.request.name.as_str(), self.exact.name.as_str());
        names.is_empty() || names.iter().any(|name| name == own.0 || name.split_once('/') == Some(own))
    }

    pub(super) fn selects(&self, devices: &Devices, offer: &Offer<'_>) -> Result<bool, String> {
        for (selectors, of_class) in [(&self.class.spec.selectors, true), (&self.exact.selectors, false)] {
            for (index, selector) in selectors.iter().enumerate() {
                let located = |error| match of_class {
                    true => format!("class {}: selector #{index}: CEL runtime error: {error}", self.class.name()),
                    false => format!("claim {}: selector #{index}: CEL runtime error: {error}", self.claim.key()),
                };
                if !devices.matches(&selector.cel.expression, offer).map_err(located)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn error(&self, cause: String) -> Failure {
        let name = if self.request.exactly.is_some() { &self.request.name } else { &self.exact.name };
        Failure::Error(format!("claim {}, request {name}: {cause}", self.claim.key()))
    }
}

pub fn request_name(request: &DeviceRequest, exact: &ExactDeviceRequest) -> String {
    if request.exactly.is_some() { request.name.clone() } else { format!("{}/{}", request.name, exact.name) }
}

struct Demand<'a> {
    way: Way<'a>,
    count: usize,
    /// The offers that it must have, if it wants all.
    all: Option<Vec<usize>>,
}

struct Search<'a> {
    devices: &'a Devices,
    offers: Vec<Offer<'a>>,
    /// The first offer of a pool that is invalid, and the error for reaching it.
    invalid_from: Option<(usize, String)>,
    picks: Vec<(Way<'a>, usize)>,
    steps_left: usize,
}

/// One result for each claim. Their classes must exist.
pub fn allocate(
    devices: &Devices,
    claims: &[&ResourceClaim],
    node: &Node,
    steps: usize,
) -> Result<Vec<AllocationResult>, Failure> {
    let slices = devices.slices_for(node);
    let mut search = Search { devices, offers: Vec::new(), invalid_from: None, picks: Vec::new(), steps_left: steps };
    let mut unsettled = None;
    for pool in slices.chunk_by(|a, b| a.pool() == b.pool()) {
        let (driver, name) = pool[0].pool();
        if pool[0].object.spec.pool.resource_slice_count != pool.len() as i64 {
            unsettled.get_or_insert_with(|| format!("{driver}/{name} is currently being updated"));
        }
        if let Some(device) = named_twice(pool) {
            unsettled.get_or_insert_with(|| format!("{driver}/{name} is currently invalid"));
            let error = format!("pool {name} is invalid: duplicate device name {device}");
            search.invalid_from.get_or_insert((search.offers.len(), error));
        }
        search.offers.extend(pool.iter().flat_map(|slice| slice.offers()));
    }
    let mut requests = Vec::new();
    for claim in claims {
        let mut least = 0usize;
        for request in &claim.spec.devices.requests {
            let demands = request.alternatives().iter().map(|exact| {
                let class = devices.classes.get(&exact.device_class_name).ok_or(Failure::NoSolution)?;
                search.demand(Way { claim, request, exact, class }, unsettled.as_deref())
            });
            let demands: Vec<Demand<'_>> = demands.collect::<Result<_, _>>()?;
            least = least.saturating_add(demands.iter().map(|demand| demand.count).min().unwrap_or(0));
            requests.push(demands);
        }
        if least > MOST_PER_CLAIM {
            let limit = format!("exceeds the claim limit of {MOST_PER_CLAIM}");
            return Err(Failure::Error(format!("claim {}: number of requested devices {least} {limit}", claim.key())));
        }
    }
    if !search.meet(&requests)? {
        return Err(Failure::NoSolution);
    }
    Ok(claims.iter().map(|claim| search.result(claim)).collect())
}

/// The API server has checked each slice by itself.
fn named_twice<'a>(pool: &[&'a Slice]) -> Option<&'a str> {
    let mut seen = BTreeSet::new();
    let mut names = pool.iter().filter(|_| pool.len() > 1).flat_map(|slice| slice.offers());
    names.find(|offer| !seen.insert(offer.id)).map(|offer| offer.device.name.as_str())
}

/// A name without a domain is in its driver's.
fn attribute<'a>(offer: &Offer<'a>, name: &str) -> Option<&'a DeviceAttribute> {
    let short = || name.strip_prefix(&offer.slice.spec.driver)?.strip_prefix('/');
    offer.device.attributes.get(name).or_else(|| offer.device.attributes.get(short()?))
}

impl<'a> Search<'a> {
    fn demand(&self, way: Way<'a>, unsettled: Option<&str>) -> Result<Demand<'a>, Failure> {
        if !way.exact.wants_all() {
            return Ok(Demand { way, count: usize::try_from(way.exact.count).unwrap_or(0).max(1), all: None });
        }
        if let Some(pool) = unsettled {
            return Err(way.error(format!("asks for all devices, but resource pool {pool}")));
        }
        let mut all = Vec::new();
        for (at, offer) in self.offers.iter().enumerate() {
            all.extend(way.selects(self.devices, offer).map_err(Failure::Error)?.then_some(at));
        }
        Ok(Demand { way, count: all.len(), all: Some(all) })
    }

    /// Picks devices for all these requests, each of which has its alternatives, or picks none.
    fn meet(&mut self, requests: &[Vec<Demand<'a>>]) -> Result<bool, Failure> {
        let Some((alternatives, rest)) = requests.split_first() else { return Ok(true) };
        for demand in alternatives {
            let (before, so_far) = (self.picks.len(), self.picks_of(demand.way.claim).count());
            self.step()?;
            let is_met = match &demand.all {
                _ if demand.count == 0 || so_far.saturating_add(demand.count) > MOST_PER_CLAIM => false,
                Some(all) => self.pick_all(demand.way, all)? && self.meet(rest)?,
                None => self.pick_some(demand.way, demand.count, 0, rest)?,
            };
            if is_met {
                return Ok(true);
            }
            self.picks.truncate(before);
        }
        Ok(false)
    }

    fn pick_all(&mut self, way: Way<'a>, all: &[usize]) -> Result<bool, Failure> {
        for &at in all {
            self.step()?;
            if !self.is_free(way, at) {
                return Ok(false);
            }
            if !self.keeps_constraints(way, at) {
                let device = self.offers[at];
                return Err(
                    way.error(format!("cannot add device {device} because a claim constraint would not be satisfied"))
                );
            }
            self.picks.push((way, at));
        }
        Ok(true)
    }

    fn pick_some(
        &mut self,
        way: Way<'a>,
        count: usize,
        from: usize,
        rest: &[Vec<Demand<'a>>],
    ) -> Result<bool, Failure> {
        if count == 0 {
            return self.meet(rest);
        }
        // Known only after a first failure, since a selector that fails on a device that is never reached does no harm.
        let mut left = None;
        for at in from..self.offers.len() {
            if left.is_some_and(|left| left < count) {
                break;
            }
            if !self.can_take(way, at)? {
                continue;
            }
            self.picks.push((way, at));
            if self.pick_some(way, count - 1, at + 1, rest)? {
                return Ok(true);
            }
            self.picks.pop();
            left = Some(match left {
                Some(left) => left - 1,
                None => (at + 1..self.offers.len())
                    .try_fold(0, |left, at| self.can_take(way, at).map(|can| left + usize::from(can)))?,
            });
        }
        Ok(false)
    }

    fn step(&mut self) -> Result<(), Failure> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or(Failure::TimedOut)?;
        if self.picks.len() > MOST_DEVICES { Err(Failure::TimedOut) } else { Ok(()) }
    }

    fn can_take(&mut self, way: Way<'a>, at: usize) -> Result<bool, Failure> {
        self.step()?;
        if let Some((_, error)) = self.invalid_from.as_ref().filter(|(from, _)| at >= *from) {
            return Err(Failure::Error(error.clone()));
        }
        Ok(self.is_free(way, at)
            && way.selects(self.devices, &self.offers[at]).map_err(Failure::Error)?
            && self.keeps_constraints(way, at))
    }

    /// With admin access, only the claim's own other requests stand in the way.
    fn is_free(&self, way: Way<'a>, at: usize) -> bool {
        if way.exact.admin_access {
            return self.picks_of(way.claim).all(|(_, picked)| *picked != at);
        }
        self.devices.holder(&self.offers[at]).is_none() && self.picks.iter().all(|(_, picked)| *picked != at)
    }

    fn keeps_constraints(&self, way: Way<'a>, at: usize) -> bool {
        way.claim.spec.devices.constraints.iter().filter(|it| way.is_meant_by(&it.requests)).all(|constraint| {
            // Upstream 1.34 compares such values by their addresses, so any two are distinct.
            if constraint.match_attribute.is_empty() {
                return attribute(&self.offers[at], &constraint.distinct_attribute).is_some();
            }
            let value = |at: usize| attribute(&self.offers[at], &constraint.match_attribute);
            let first = self.picks_of(way.claim).find(|(other, _)| other.is_meant_by(&constraint.requests));
            value(at).is_some() && first.is_none_or(|(_, picked)| value(*picked) == value(at))
        })
    }

    fn picks_of(&self, claim: &ResourceClaim) -> impl Iterator<Item = &(Way<'a>, usize)> {
        self.picks.iter().filter(move |(way, _)| std::ptr::eq(way.claim, claim))
    }

    fn result(&self, claim: &ResourceClaim) -> AllocationResult {
        let result = |(way, at): &(Way<'_>, usize)| {
            let Offer { slice, device, .. } = self.offers[*at];
            let (driver, pool, device) = (slice.spec.driver.clone(), slice.spec.pool.name.clone(), device.name.clone());
            DeviceResult { request: way.name(), driver, pool, device, admin_access: way.exact.admin_access }
        };
        let mut ways: Vec<Way<'_>> = self.picks_of(claim).map(|(way, _)| *way).collect();
        ways.dedup_by(|a, b| std::ptr::eq(a.request, b.request));
        let from = |source: &str, config: &DeviceConfiguration| DeviceConfiguration {
            source: source.into(),
            ..config.clone()
        };
        let mut config: Vec<_> =
            ways.iter().flat_map(|way| &way.class.spec.config).map(|config| from("FromClass", config)).collect();
        for own in &claim.spec.devices.config {
            // As upstream, once for each request that it names.
            let times = ways.iter().filter(|way| way.is_meant_by(&own.requests)).count();
            config.extend(std::iter::repeat_n(from("FromClaim", own), if own.requests.is_empty() { 1 } else { times }));
        }
        AllocationResult {
            devices: AllocatedDevices { results: self.picks_of(claim).map(result).collect(), config },
            node_selector: node_selector(self.picks_of(claim).map(|(_, at)| self.offers[*at])),
        }
    }
}

/// The nodes that reach all these devices. Upstream: `createNodeSelector`.
fn node_selector<'a>(offers: impl Iterator<Item = Offer<'a>>) -> Option<NodeSelector> {
    let mut term = NodeSelectorTerm::default();
    for spec in offers.map(|offer| &offer.slice.spec) {
        if !spec.node_name.is_empty() {
            let values = vec![spec.node_name.clone()];
            let named = Requirement { key: "metadata.name".into(), operator: Operator::In, values };
            term = NodeSelectorTerm { match_fields: vec![named], match_expressions: Vec::new() };
            break;
        }
        for own in spec.node_selector.iter().flat_map(|selector| &selector.node_selector_terms) {
            for (all, more) in
                [(&mut term.match_fields, &own.match_fields), (&mut term.match_expressions, &own.match_expressions)]
            {
                let new: Vec<_> = more.iter().filter(|requirement| !all.contains(requirement)).cloned().collect();
                all.extend(new);
            }
        }
    }
    (term != NodeSelectorTerm::default()).then(|| NodeSelector { node_selector_terms: vec![term] })
}
