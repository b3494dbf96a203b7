//! The cluster file's `karpenter`.

use std::{collections::BTreeSet, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_cloud::{InstanceType, Invalid, KarpenterProfile, Span};
use towtank_runtime::{GoDuration, Labels, names};

/// Karpenter's settings, and the cloud that it launches into.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// From launch until the node is Ready.
    pub boot_time: Span,
    /// If empty, those of `cloud.region`, or else of the region whose zones the pools name.
    pub zones: Vec<String>,
    /// A catalogue to use in place of the built-in ones.
    pub instance_types: Vec<InstanceType>,
    /// What an EC2NodeClass can select with `capacityReservationSelectorTerms`.
    pub capacity_reservations: Vec<CapacityReservation>,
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub struct FeatureGates {
    /// Lets a cheaper spot node replace a spot node.
    pub spot_to_spot_consolidation: bool,
    /// Launches into capacity reservations.
    pub reserved_capacity: bool,
    /// Lets NodeOverlays change prices and add resources.
    pub node_overlay: bool,
    /// Keeps a NodePool with `replicas` at that many nodes.
    pub static_capacity: bool,
}

impl Default for FeatureGates {
    fn default() -> Self {
        Self { spot_to_spot_consolidation: false, reserved_capacity: true, node_overlay: false, static_capacity: false }
    }
}

/// Machines of one size that EC2 holds ready in one zone.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CapacityReservation {
    /// As in `cr-0123`.
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    /// How many machines it holds.
    pub count: usize,
    #[serde(default)]
    pub tags: Labels,
    /// The account that owns it. Without this, any `ownerID` selects it.
    #[serde(rename = "ownerID")]
    pub owner_id: Option<String>,
    /// Its instance match criteria are `targeted`, and not `open`.
    #[serde(default)]
    pub targeted: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            boot_time: Span::of(Duration::from_secs(60)),
            zones: Vec::new(),
            instance_types: Vec::new(),
            capacity_reservations: Vec::new(),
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
        let mut ids = BTreeSet::new();
        for (index, CapacityReservation { id, zone, .. }) in self.capacity_reservations.iter().enumerate() {
            let located = |key: &str, cause: String| (format!("capacityReservations[{index}].{key}"), cause);
            if !id.starts_with("cr-") || !names::label_value(id).is_empty() {
                return Err(located("id", format!("{id:?} is not an ID such as cr-0123")));
            }
            if !ids.insert(id) {
                return Err(located("id", format!("the ID {id:?} is used twice")));
            }
            self.check_zone(zone).map_err(|cause| located("zone", cause))?;
        }
        let mut seen = BTreeSet::new();
        for (index, size) in self.instance_types.iter().enumerate() {
            let located = |(path, cause): Invalid| (format!("instanceTypes[{index}].{path}"), cause);
            size.check().map_err(located)?;
            if !seen.insert(&size.name) {
                return Err(located(("name".into(), format!("the name {:?} is used twice", size.name))));
            }
            size.zones
                .iter()
                .try_for_each(|zone| self.check_zone(zone))
                .map_err(|cause| located(("zones".into(), cause)))?;
        }
        Ok(())
    }

    fn check_zone(&self, zone: &String) -> Result<(), String> {
        match &self.zones[..] {
            [] if KarpenterProfile::all().any(|it| it.region_of(zone).is_some()) => Ok(()),
            [] => Err(format!("{zone:?} is no zone of AWS or Azure; list it in karpenter.zones")),
            zones if zones.contains(zone) => Ok(()),
            zones => Err(format!("{zone:?} is not one of karpenter.zones: {}", zones.join(", "))),
        }
    }
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::json;

    use super::*;

    #[test]
    fn a_fault_is_named_with_its_path() {
        let size = |zone| json!({"name": "s", "capacity": {"cpu": 2, "memory": "4Gi"}, "prices": {"spot": 1}, "zones": [zone]});
        let reserved = |id, zone| json!({"id": id, "instanceType": "m5.large", "zone": zone, "count": 1});
        let cases = [
            (
                json!({"capacityReservations": [reserved("1", "us-east-1a")]}),
                r#"capacityReservations[0].id: "1" is not an ID such as cr-0123"#,
            ),
            (
                json!({"capacityReservations": [reserved("cr-1", "north")]}),
                r#"capacityReservations[0].zone: "north" is no zone of AWS or Azure; list it in karpenter.zones"#,
            ),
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
