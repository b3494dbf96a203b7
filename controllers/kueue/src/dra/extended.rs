//! Extended resources that a DeviceClass stands behind: `ResolveExtendedResourceQuota` in `pkg/dra/extended_resources.go`.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use towtank_objects::{Container, DeviceClass, PodSpec};
use towtank_runtime::{FieldError, Quantity, View};

use super::{Charge, Devices, Refusal};
use crate::{
    config::Config,
    release::{FeatureGate, rules::devices as rules},
};

/// By extended resource: the class that decides what it is charged as.
type Backing = BTreeMap<String, Arc<DeviceClass>>;

pub(super) fn backing_classes(devices: &Devices, config: &Config) -> Backing {
    let gates = [FeatureGate::DRAExtendedResources, FeatureGate::KueueDRAIntegrationExtendedResource];
    if !gates.into_iter().any(|gate| config.enabled(gate)) {
        return Backing::new();
    }
    let mut classes = devices.classes.list();
    classes.retain(|class| class.spec.extended_resource_name.is_some());
    match config.follows(rules::NEWEST_CLASS_BACKS_AN_EXTENDED_RESOURCE) {
        true => classes.sort_by_key(|class| Reverse(class.created())),
        false => classes.sort_by_key(|class| config.resources.mappings_of(class.name()).next().is_none()),
    }
    // The best comes last, and so stays.
    classes.into_iter().rev().filter_map(|class| Some((class.spec.extended_resource_name.clone()?, class))).collect()
}

/// A limit alone does not count, as Kueue asks this before it fills in requests.
pub(super) fn is_requested(spec: &PodSpec, backing: &Backing, config: &Config) -> bool {
    let counts = |name: &String| match config.follows(rules::ANY_EXTENDED_REQUEST_IS_RESOLVED) {
        true => name.contains('/'),
        false => backing.contains_key(name),
    };
    let containers = spec.init_containers.iter().chain(&spec.containers);
    let mut requests = containers.flat_map(|container| &container.resources.requests);
    !backing.is_empty() && requests.any(|(name, amount)| *amount != Quantity::default() && counts(name))
}

pub(super) fn charge(
    spec: &PodSpec,
    path: &str,
    backing: &Backing,
    config: &Config,
    charge: &mut Charge,
) -> Result<(), Refusal> {
    let mut errors = Vec::new();
    for (name, class) in backing {
        let asked = |list: &str, containers: &[Container]| -> Vec<(String, Quantity)> {
            let amounts = containers.iter().enumerate().filter_map(|(index, Container { resources, .. })| {
                let amount = resources.requests.get(name).or(resources.limits.get(name))?;
                (*amount > Quantity::default()).then(|| (format!("{path}.{list}[{index}]"), *amount))
            });
            amounts.collect()
        };
        let (init, main) = (asked("initContainers", &spec.init_containers), asked("containers", &spec.containers));
        let Some((first, _)) = init.first().or(main.first()) else { continue };
        let mapping = config.resources.mappings_of(class.name()).next();
        if mapping.is_some_and(|mapping| mapping.counters().next().is_some()) {
            let cause = format!(
                "extended resource {name} resolves to DeviceClass {} with counters configured; \
                 use ResourceClaimTemplates with CEL selectors for counter-based quota",
                class.name()
            );
            errors.push(FieldError::invalid(first, name, cause));
            continue;
        }
        errors.extend(init.iter().chain(&main).filter(|(_, amount)| amount.milli() % 1000 != 0).map(
            |(path, amount)| {
                let cause = "extended resource quantity must be an integer";
                FieldError::invalid(format!("{path}.resources.requests.{name}"), amount.to_string(), cause)
            },
        ));
        // A sidecar counts as any other init container here.
        let [init, main] =
            [&init, &main].map(|all| all.iter().map(|(_, amount)| i128::from(amount.value())).collect::<Vec<_>>());
        let amount = init.into_iter().fold(main.into_iter().sum(), i128::max);
        charge.add(mapping.map_or(name, |mapping| &mapping.name), amount);
        charge.replaced.push(name.clone());
    }
    if errors.is_empty() { Ok(()) } else { Err(Refusal::Invalid(errors)) }
}
