//! `resources.deviceClassMappings`, and `validateDeviceClassMappings` in `pkg/config/validation.go`.

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_objects::{CelSelector, DeviceSelector};
use towtank_runtime::names;

use super::{
    Config, ResourceRules,
    validation::{Refusal, refuse},
};
use crate::release::{FeatureGate, rules::devices as rules};

const PATH: &str = "resources.deviceClassMappings";
const MOST_MAPPINGS: usize = 16;
const MOST_CLASSES: usize = 8;
const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

/// The name under which ClusterQueues give quota for the devices of some classes.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DeviceClassMapping {
    pub name: String,
    device_class_names: Vec<String>,
    /// What is charged in place of the number of devices.
    sources: Vec<DeviceSources>,
}

/// Exactly one is set.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct DeviceSources {
    counter: Option<DeviceSource>,
    capacity: Option<DeviceSource>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DeviceSource {
    pub name: String,
    pub driver: String,
    device_selector: SourceSelector,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SourceSelector {
    cel: SourceExpression,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SourceExpression {
    expression: String,
}

impl DeviceSource {
    pub(crate) fn selector(&self) -> DeviceSelector {
        DeviceSelector { cel: CelSelector { expression: self.device_selector.cel.expression.clone() } }
    }
}

impl DeviceClassMapping {
    pub(crate) fn counters(&self) -> impl Iterator<Item = &DeviceSource> {
        self.sources.iter().filter_map(|source| source.counter.as_ref())
    }

    fn first_counter(&self) -> Option<&str> {
        Some(&self.sources.first()?.counter.as_ref()?.name)
    }
}

impl ResourceRules {
    pub(crate) fn mappings_of(&self, class: &str) -> impl Iterator<Item = &DeviceClassMapping> {
        self.device_class_mappings.iter().filter(move |it| it.device_class_names.iter().any(|name| name == class))
    }
}

impl Config {
    pub(super) fn check_device_class_mappings(&self) -> Result<(), Refusal> {
        let mappings = &self.resources.device_class_mappings;
        if mappings.len() > MOST_MAPPINGS {
            return refuse(PATH, format!("must have at most {MOST_MAPPINGS} items"));
        }
        for (index, mapping) in mappings.iter().enumerate() {
            let (path, classes) = (format!("{PATH}[{index}]"), &mapping.device_class_names);
            check_name(format!("{path}.name"), &mapping.name, LONGEST_NAME, names::qualified_name)?;
            if !(1..=MOST_CLASSES).contains(&classes.len()) {
                return refuse(path, format!("needs deviceClassNames, from 1 to {MOST_CLASSES}"));
            }
            for (position, class) in classes.iter().enumerate() {
                let path = format!("{path}.deviceClassNames[{position}]");
                check_name(path.clone(), class, LONGEST_NAME, names::qualified_name)?;
                if classes[..position].contains(class) {
                    return refuse(path, format!("`{class}` is listed twice"));
                }
                for earlier in mappings[..index].iter().filter(|earlier| earlier.device_class_names.contains(class)) {
                    let counters = earlier.first_counter().zip(mapping.first_counter());
                    let cause = match counters.filter(|_| self.follows(rules::CLASS_HAS_SEVERAL_SOURCES)) {
                        Some((theirs, own)) if theirs != own => continue,
                        Some((_, own)) => format!("device class already has a counter source for counter {own:?}"),
                        None => format!("device class already mapped to resource {}", earlier.name),
                    };
                    return refuse(path, cause);
                }
            }
            self.check_sources(&format!("{path}.sources"), mapping)?;
        }
        Ok(())
    }

    /// Once all gates are known.
    pub(super) fn check_gated_sources(&self) -> Result<(), Refusal> {
        for (index, mapping) in self.resources.device_class_mappings.iter().enumerate() {
            let gates = mapping.sources.iter().map(|source| match source.counter {
                Some(_) => FeatureGate::KueueDRAIntegrationPartitionableDevices,
                None => FeatureGate::KueueDRAIntegrationConsumableCapacity,
            });
            if let Some(gate) = gates.into_iter().find(|gate| !self.enabled(*gate)) {
                return refuse(
                    format!("{PATH}[{index}].sources"),
                    format!("these sources need the gate {}", gate.name()),
                );
            }
        }
        Ok(())
    }

    fn check_sources(&self, path: &str, mapping: &DeviceClassMapping) -> Result<(), Refusal> {
        if mapping.sources.len() > 1 && !self.follows(rules::CLASS_HAS_SEVERAL_SOURCES) {
            return refuse(path, format!("must have at most 1 item in Kueue {}", self.release));
        }
        let is_strict = self.follows(rules::SOURCE_NAMES_ARE_DNS_NAMES);
        for (index, sources) in mapping.sources.iter().enumerate() {
            let (kind, source) = match (&sources.counter, &sources.capacity) {
                (Some(source), None) => ("counter", source),
                (None, Some(source)) => ("capacity", source),
                _ => return refuse(format!("{path}[{index}]"), "exactly one source type must be set per entry"),
            };
            let path = format!("{path}[{index}].{kind}");
            let (name, driver) = (format!("{path}.name"), format!("{path}.driver"));
            match (is_strict, kind) {
                (true, "counter") => check_name(name, &source.name, LONGEST_LABEL, names::dns_label),
                (true, _) => check_name(name, &source.name, LONGEST_NAME, |_| Vec::new()),
                (false, _) => check_name(name, &source.name, LONGEST_LABEL, |_| Vec::new()),
            }?;
            match is_strict {
                true => check_name(driver, &source.driver, LONGEST_LABEL, names::subdomain),
                false => check_name(driver, &source.driver, LONGEST_NAME, |_| Vec::new()),
            }?;
            if source.device_selector.cel.expression.is_empty() {
                return refuse(path, "needs deviceSelector.cel.expression");
            }
        }
        if (1..mapping.sources.len()).contains(&mapping.counters().count()) {
            return refuse(path, "cannot mix counter and capacity sources in the same mapping");
        }
        Ok(())
    }
}

fn check_name(path: String, name: &str, longest: usize, faults: fn(&str) -> Vec<String>) -> Result<(), Refusal> {
    match faults(name) {
        _ if name.is_empty() => refuse(path, "is required"),
        _ if name.len() > longest => refuse(path, format!("must not exceed {longest} characters")),
        faults if !faults.is_empty() => refuse(path, faults.join("; ")),
        _ => Ok(()),
    }
}
