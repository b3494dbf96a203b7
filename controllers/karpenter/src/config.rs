//! The cluster file's `karpenter`.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_cloud::{InstanceType, Invalid, Profile, Span};
use towtank_runtime::{GoDuration, names};

/// Karpenter's settings, and the cloud that it launches into.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// From launch until the node is Ready.
    pub boot_time: Span,
    /// `swedencentral-1` to `-3` if empty.
    pub zones: Vec<String>,
    /// A catalogue to use in place of the built-in Azure one.
    pub instance_types: Vec<InstanceType>,
    /// A batch of pending pods closes this long after the last one arrives.
    pub batch_idle_duration: GoDuration,
    /// A batch closes at most this long after the first pod arrives.
    pub batch_max_duration: GoDuration,
    pub preference_policy: PreferencePolicy,
    pub min_values_policy: MinValuesPolicy,
    /// Launches nothing for a pod whose containers use ResourceClaims. If false, such a pod is placed as if it had none.
    #[serde(rename = "ignoreDRARequests")]
    pub ignore_dra_requests: bool,
    pub feature_gates: FeatureGates,
}

/// Whether preferred affinities and `ScheduleAnyway` spreads count.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum PreferencePolicy {
    Respect,
    Ignore,
}

/// Whether a node is launched when too few instance types are left for `minValues`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum MinValuesPolicy {
    Strict,
    BestEffort,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub struct FeatureGates {
    /// Lets a cheaper spot node replace a spot node.
    pub spot_to_spot_consolidation: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            boot_time: Span::of(Duration::from_secs(60)),
            zones: Vec::new(),
            instance_types: Vec::new(),
            batch_idle_duration: GoDuration::from_secs(1),
            batch_max_duration: GoDuration::from_secs(10),
            preference_policy: PreferencePolicy::Respect,
            min_values_policy: MinValuesPolicy::Strict,
            ignore_dra_requests: true,
            feature_gates: FeatureGates::default(),
        }
    }
}

impl Config {
    pub fn check(&self) -> Result<(), Invalid> {
        for (index, zone) in self.zones.iter().enumerate() {
            if zone.is_empty() || !names::label_value(zone).is_empty() {
                return Err((format!("zones[{index}]"), format!("{zone:?} cannot be the value of a label")));
            }
        }
        for (key, duration) in
            [("batchIdleDuration", self.batch_idle_duration), ("batchMaxDuration", self.batch_max_duration)]
        {
            if duration.0.is_zero() {
                return Err((key.into(), "a batch cannot last no time".into()));
            }
        }
        let (zones, mut seen) = (self.zones(Profile::fallback()), BTreeSet::new());
        for (index, size) in self.instance_types.iter().enumerate() {
            let located = |(path, cause): Invalid| (format!("instanceTypes[{index}].{path}"), cause);
            size.check().map_err(located)?;
            if !seen.insert(&size.name) {
                return Err(located(("name".into(), format!("the name {:?} is used twice", size.name))));
            }
            if let Some(zone) = size.zones.iter().find(|zone| !zones.contains(zone)) {
                let cause = format!("{zone:?} is not one of karpenter.zones: {}", zones.join(", "));
                return Err(located(("zones".into(), cause)));
            }
        }
        Ok(())
    }

    pub(crate) fn zones(&self, cloud: &Profile) -> Vec<String> {
        if self.zones.is_empty() { cloud.zones_in(cloud.default_region) } else { self.zones.clone() }
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn a_fault_is_named_with_its_path() {
        let size = |zone| json!({"name": "s", "capacity": {"cpu": 2, "memory": "4Gi"}, "prices": {"spot": 1}, "zones": [zone]});
        let cases = [
            (json!({"zones": ["a b"]}), r#"zones[0]: "a b" cannot be the value of a label"#),
            (json!({"batchMaxDuration": "0s"}), "batchMaxDuration: a batch cannot last no time"),
            (
                json!({"zones": ["a"], "instanceTypes": [size("a"), size("a")]}),
                r#"instanceTypes[1].name: the name "s" is used twice"#,
            ),
            (
                json!({"zones": ["a"], "instanceTypes": [size("b")]}),
                r#"instanceTypes[0].zones: "b" is not one of karpenter.zones: a"#,
            ),
        ];
        for (written, expected) in cases {
            let (path, cause) = Config::deserialize(&written).unwrap().check().unwrap_err();
            assert_eq!(format!("{path}: {cause}"), expected);
        }
    }
}
