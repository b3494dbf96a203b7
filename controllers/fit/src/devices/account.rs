//! For `explain`: what a waiting pod's claims ask for, what there is, and who holds it.

use std::collections::{BTreeMap, BTreeSet};

use towtank_objects::{ClaimName, MAX_CLAIM_CONSUMERS, Pod, ResourceClaim};
use towtank_runtime::{Key, View};

use super::{ClaimFault, ClaimsState, Devices, Offer, allocator::Way, current};

/// Of the holders, and of the names on one line.
const SHOWN: usize = 4;

impl ClaimFault {
    pub fn line(&self) -> String {
        match self {
            Self::NotCreatedYet { template, .. } => {
                format!("it waits for its claim to be made from the ResourceClaimTemplate {template}")
            }
            Self::Absent(claim) => format!("it waits for the ResourceClaim {claim}, which does not exist"),
            Self::Deleting(claim) => format!("its ResourceClaim {claim} is being deleted"),
            Self::NotOwned { claim, .. } => format!("the ResourceClaim {claim} was not made for it"),
            Self::InUse(claim) => {
                format!("its ResourceClaim {claim} has {MAX_CLAIM_CONSUMERS} users, the most that one can have")
            }
            Self::NoClass { class, .. } => format!("it waits for the DeviceClass {class}, which does not exist"),
        }
    }
}

impl ClaimsState {
    /// The pod is the one that it was made for, or one that it suits.
    pub fn account(&self, pod: &Pod, devices: &Devices) -> Vec<String> {
        if let Some(fault) = self.fault() {
            return vec![fault.line()];
        }
        if let Some(error) = self.error() {
            let hint = "a quantity or a version is compared with compareTo, isGreaterThan or isLessThan".to_owned();
            return Vec::from_iter(error.contains("no such overload").then_some(hint));
        }
        let mut lines = Vec::new();
        for entry in &pod.spec.resource_claims {
            let named = pod.claim_name(entry);
            let Some(claim) = named.name().and_then(|name| devices.claim(&Key::new(pod.namespace(), name))) else {
                continue;
            };
            // Replicas then have the same account, which is shown once.
            let title = match (named, &entry.resource_claim_template_name) {
                (ClaimName::Generated(_), Some(template)) => {
                    format!("its claim from the ResourceClaimTemplate {template}")
                }
                _ => format!("its ResourceClaim {}", claim.key()),
            };
            match &claim.status.allocation {
                Some(allocation) => {
                    let held =
                        allocation.devices.results.iter().map(|it| format!("{}/{}/{}", it.driver, it.pool, it.device));
                    lines.push(format!("{title} already has {}{}", few(held), users(claim)));
                }
                None => devices.account(&title, claim, &mut lines),
            }
        }
        lines
    }
}

impl Devices {
    fn account(&self, title: &str, claim: &ResourceClaim, lines: &mut Vec<String>) {
        let slices = current(self.slices.values().flatten());
        for request in &claim.spec.devices.requests {
            for (rank, exact) in request.alternatives().iter().enumerate() {
                let Some(class) = self.classes.get(&exact.device_class_name) else { continue };
                let way = Way { claim, request, exact, class };
                let offers = slices.iter().flat_map(|slice| slice.offers());
                let matching: Vec<Offer<'_>> = offers.filter(|offer| way.selects(self, offer) == Ok(true)).collect();
                let amount = match exact.count {
                    _ if exact.wants_all() => "all of a node's devices".to_owned(),
                    1 => "1 device".to_owned(),
                    count => format!("{count} devices"),
                };
                let selectors: Vec<&str> = exact.selectors.iter().map(|it| it.cel.expression.trim()).collect();
                let such =
                    if selectors.is_empty() { String::new() } else { format!(" where {}", selectors.join(" && ")) };
                let asks = if rank == 0 { format!("{title} asks") } else { "or else".to_owned() };
                let supply = self.supply(&matching);
                lines.push(format!("{asks} for {amount} of the DeviceClass {}{such}: {supply}", class.name()));
                lines.extend(self.holdings(&matching));
            }
        }
        let attributes = claim.spec.devices.constraints.iter().map(|constraint| &constraint.match_attribute);
        lines.extend(
            attributes
                .filter(|name| !name.is_empty())
                .map(|attribute| format!("its devices must agree in {attribute}")),
        );
    }

    fn supply(&self, matching: &[Offer<'_>]) -> String {
        let mut free: BTreeMap<&str, usize> = BTreeMap::new();
        for offer in matching.iter().filter(|offer| self.holder(offer).is_none()) {
            *free.entry(&offer.slice.spec.node_name).or_default() += 1;
        }
        let (all, total) = (matching.len(), free.values().sum::<usize>());
        match free.iter().max_by_key(|(node, count)| (**count, std::cmp::Reverse(**node))) {
            _ if all == 0 => "no ResourceSlice has one".to_owned(),
            None => format!("0 of {all} are free"),
            Some((&"", _)) => format!("{total} of {all} are free"),
            Some((node, most)) if *most == total => format!("{total} of {all} are free, on {node}"),
            Some((node, most)) => format!("{total} of {all} are free, and no node has more than the {most} of {node}"),
        }
    }

    fn holdings(&self, matching: &[Offer<'_>]) -> Vec<String> {
        let mut held: BTreeMap<&Key, Vec<&Offer<'_>>> = BTreeMap::new();
        for offer in matching {
            self.holder(offer).into_iter().for_each(|holder| held.entry(holder).or_default().push(offer));
        }
        let line = |(holder, offers): (&&Key, &Vec<&Offer<'_>>)| {
            let users = self.claim(holder).map(|claim| users(claim)).unwrap_or_default();
            format!("the ResourceClaim {holder} holds {}{users}", few(offers.iter().map(ToString::to_string)))
        };
        let others = held.len().checked_sub(SHOWN).filter(|others| *others > 0);
        held.iter()
            .take(SHOWN)
            .map(line)
            .chain(others.map(|others| format!("and {others} more hold the rest")))
            .collect()
    }
}

fn users(claim: &ResourceClaim) -> String {
    let names: BTreeSet<&String> = claim.status.reserved_for.iter().map(|consumer| &consumer.name).collect();
    match names.len() {
        0 => ", which no pod uses".to_owned(),
        count => format!(", for the pod{} {}", if count == 1 { "" } else { "s" }, few(names.into_iter().cloned())),
    }
}

fn few(mut names: impl Iterator<Item = String>) -> String {
    let shown = names.by_ref().take(SHOWN).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
