//! The cluster file's `cloud`, and the checks of all that this crate reads from that file.

use schemars::JsonSchema;
use serde::Deserialize;
use towtank_runtime::{ResourceList, suggest};

use crate::{Fault, InstanceType, NodePool, Profile, catalogue::Catalogue, grammar};

/// The path of a field, and what is wrong with it.
pub type Invalid = (String, String);

/// Prices, sizes and faults of the fake cloud.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Sizes to offer besides the built-in ones.
    pub instance_types: Vec<InstanceType>,
    /// The spot price of a built-in size, as a fraction of its on-demand price.
    pub spot_price_ratio: f64,
    /// What the cloud's own agents request on every node. They run as a DaemonSet in kube-system.
    pub system_load: ResourceList,
    /// What goes wrong, and when.
    pub faults: Vec<Fault>,
    /// CSI drivers to run besides those of the three big clouds' disks.
    pub volume_drivers: Vec<crate::VolumeDriver>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            instance_types: Vec::new(),
            spot_price_ratio: 0.2,
            system_load: ResourceList::new(),
            faults: Vec::new(),
            volume_drivers: Vec::new(),
        }
    }
}

impl Config {
    /// The one place where a cluster's cloud is chosen.
    pub(crate) fn profile(&self) -> &'static Profile {
        Profile::fallback()
    }

    pub fn check(&self) -> Result<(), Invalid> {
        if self.spot_price_ratio < 0.0 {
            return Err(("spotPriceRatio".into(), "a price cannot be negative".into()));
        }
        if let Some((name, _)) = self.system_load.iter().find(|(_, amount)| amount.is_negative()) {
            return Err((format!("systemLoad.{name}"), "an amount cannot be negative".into()));
        }
        grammar::check_resource_names(&self.system_load, "systemLoad")?;
        check_each("instanceTypes", &self.instance_types, InstanceType::check)?;
        check_names("instanceTypes", self.instance_types.iter().map(|size| size.name.as_str()))?;
        check_each("volumeDrivers", &self.volume_drivers, crate::VolumeDriver::check)?;
        check_names("volumeDrivers", self.volume_drivers.iter().map(|driver| driver.name.as_str()))?;
        check_each("faults", &self.faults, Fault::check)
    }
}

/// The path of a fault starts with the pool's index: `[0].count`.
pub fn check_pools(pools: &[NodePool], config: &Config) -> Result<(), Invalid> {
    let catalogue = Catalogue::new(config);
    check_each("", pools, |pool| pool.check(&catalogue))?;
    check_names("", pools.iter().map(|pool| pool.name.as_str()))
}

fn check_each<T>(list: &str, items: &[T], check: impl Fn(&T) -> Result<(), Invalid>) -> Result<(), Invalid> {
    let located = |(index, item)| check(item).map_err(|(path, cause)| (format!("{list}[{index}].{path}"), cause));
    items.iter().enumerate().try_for_each(located)
}

fn check_names<'a>(list: &str, names: impl Iterator<Item = &'a str>) -> Result<(), Invalid> {
    let mut seen = std::collections::BTreeSet::new();
    match names.enumerate().find(|(_, name)| !seen.insert(*name)) {
        Some((index, name)) => Err((format!("{list}[{index}].name"), format!("the name {name:?} is used twice"))),
        None => Ok(()),
    }
}

pub(crate) fn unknown_size(name: &str, catalogue: &Catalogue) -> String {
    let advice = match suggest::closest(name, catalogue.names()) {
        Some(meant) => format!("did you mean {meant:?}?"),
        None => "describe it under cloud.instanceTypes".to_owned(),
    };
    format!("the catalogue has no instance type {name:?}; {advice}")
}

#[cfg(test)]
mod tests {
    use towtank_runtime::json::{Value, json};

    use super::*;

    fn complaint(pools: Value) -> String {
        let (path, cause) = check_pools(&Vec::deserialize(&pools).unwrap(), &Config::default()).unwrap_err();
        format!("{path}: {cause}")
    }

    #[test]
    fn a_bad_pool_is_named_with_the_cause() {
        let cases = [
            (json!([{"name": "a"}, {"name": "a"}]), r#"[1].name: the name "a" is used twice"#),
            (json!([{"name": "a", "minCount": 3, "maxCount": 2}]), "[0].minCount: 3 is above maxCount, 2"),
            (json!([{"name": "a", "count": 3, "maxCount": 2}]), "[0].count: 3 is above maxCount, 2"),
            (json!([{"name": "a", "allocatable": {"cpu": 1}}]), "[0].allocatable: a node needs an amount of memory"),
            (
                json!([{"name": "a", "instanceType": "Standard_D4s_3"}]),
                r#"[0].instanceType: the catalogue has no instance type "Standard_D4s_3"; did you mean "Standard_D4s_v3"?"#,
            ),
            (
                json!([{"name": "a", "taints": [{"key": "k", "effect": "Never"}]}]),
                "[0].taints[0].effect: write NoSchedule, PreferNoSchedule or NoExecute",
            ),
        ];
        for (pools, expected) in cases {
            assert_eq!(complaint(pools), expected);
        }
    }
}
