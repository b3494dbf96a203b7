//! What Kueue reads from the cluster's devices, whether or not they are in use.
//!
//! Follows `validateCELSelectorsAgainstDevices` in `pkg/dra/claims.go`, and `processCounterCharge` in `counters.go`.

use std::{collections::BTreeMap, slice, sync::Arc};

use towtank_objects::{DeviceClass, DeviceSelector, ExactDeviceRequest};
use towtank_runtime::{
    FieldError, Quantity, Raw,
    json::{self, Value, items, text},
};

use super::{Devices, Refusal, internal, not_found};
use crate::config::DeviceSource;

impl Devices {
    /// Each request with a selector must find as many devices as it asks for, and no device serves two.
    pub(super) fn check_selectors(
        &self,
        requests: &[(String, &ExactDeviceRequest)],
        about: &str,
    ) -> Result<(), Refusal> {
        let mut selective = requests.iter().filter(|(_, request)| !request.selectors.is_empty()).peekable();
        if selective.peek().is_none() {
            return Ok(());
        }
        let (slices, mut errors) = (self.slices.list(), Vec::new());
        let mut left: Vec<_> =
            slices.iter().flat_map(|slice| slice.spec.devices.iter().map(|it| (&slice.spec.driver, it))).collect();
        for (path, request) in selective {
            let (name, selectors_path) = (&request.device_class_name, format!("{path}.exactly.selectors"));
            let class = match self.class(name) {
                Ok(class) => class,
                Err(cause) => {
                    errors.push(internal(path, format!("{about}: {cause}")));
                    continue;
                }
            };
            let (mut found, mut failure) = (0, None);
            left.retain(|(driver, device)| {
                if found == request.count || failure.is_some() {
                    return true;
                }
                let selectors = class.spec.selectors.iter().chain(&request.selectors);
                let is_taken =
                    self.all_match(selectors, driver, &json::of(device)).map_err(|it| failure = Some(it)) == Ok(true);
                found += i64::from(is_taken);
                !is_taken
            });
            if let Some(cause) = failure {
                let cause = format!("{about}: CEL evaluation failed for DeviceClass {name}: {cause}");
                errors.push(FieldError::invalid(selectors_path, (), cause));
            } else if found < request.count {
                let counts = format!("{found} device(s) match in the cluster but {} requested", request.count);
                let cause =
                    format!("{about}: insufficient matching devices for CEL selector in DeviceClass {name}: {counts}");
                errors.push(internal(selectors_path, cause));
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(Refusal::Invalid(errors)) }
    }

    /// The most of a counter that a device which the request could get consumes.
    pub(super) fn largest_consumption(
        &self,
        source: &DeviceSource,
        request: &ExactDeviceRequest,
        path: &str,
    ) -> Result<i64, FieldError> {
        let class = self.class(&request.device_class_name).map_err(|cause| internal(path, cause))?;
        let own = source.selector();
        let sieves = [
            ("deviceSelector", slice::from_ref(&own)),
            ("DeviceClass selector", &class.spec.selectors[..]),
            ("request selector", &request.selectors[..]),
        ];
        let (slices, mut matched) = (self.slices_of_whole_pools(&source.driver), Vec::new());
        'devices: for device in slices.iter().flat_map(|slice| items(&slice.json["spec"]["devices"])) {
            for (what, selectors) in sieves {
                let failed = |cause| {
                    internal(
                        path,
                        format!("CEL evaluation error in {what} for device {}: {cause}", text(&device["name"])),
                    )
                };
                if !self.all_match(selectors, &source.driver, device).map_err(failed)? {
                    continue 'devices;
                }
            }
            matched.push(device);
        }
        if (matched.len() as i64) < request.count {
            let counts = format!("{} device(s) match but {} requested", matched.len(), request.count);
            return Err(internal(path, format!("insufficient matching devices for counter driver: {counts}")));
        }
        let consumptions = matched.iter().flat_map(|device| items(&device["consumesCounters"]));
        let amounts =
            consumptions.filter_map(|it| text(&it["counters"][source.name.as_str()]["value"]).parse::<Quantity>().ok());
        amounts.map(|amount| amount.value().max(0)).max().ok_or_else(|| {
            internal(path, format!("matched devices have no consumesCounters entry for counter {:?}", source.name))
        })
    }

    fn class(&self, name: &str) -> Result<Arc<DeviceClass>, String> {
        let absence = || format!("failed to get DeviceClass {name}: {}", not_found::<DeviceClass>(name));
        self.classes.find("", name).ok_or_else(absence)
    }

    fn all_match<'a>(
        &self,
        selectors: impl IntoIterator<Item = &'a DeviceSelector>,
        driver: &str,
        device: &Value,
    ) -> Result<bool, String> {
        let mut answers =
            selectors.into_iter().map(|selector| (self.matcher)(&selector.cel.expression, driver, device));
        answers.find(|answer| *answer != Ok(true)).unwrap_or(Ok(true))
    }

    /// Those of each pool's latest generation, if all of them are there.
    fn slices_of_whole_pools(&self, driver: &str) -> Vec<Arc<Raw>> {
        let number = |slice: &Raw, key: &str| slice.json["spec"]["pool"][key].as_i64().unwrap_or_default();
        let mut pools = BTreeMap::<String, Vec<Arc<Raw>>>::new();
        for slice in
            self.whole_slices.iter().flat_map(|all| all.list()).filter(|it| it.json["spec"]["driver"] == driver)
        {
            pools.entry(text(&slice.json["spec"]["pool"]["name"]).to_owned()).or_default().push(slice);
        }
        let whole = pools.into_values().filter_map(|mut slices| {
            let latest = slices.iter().map(|slice| number(slice, "generation")).max()?;
            slices.retain(|slice| number(slice, "generation") == latest);
            (number(slices.first()?, "resourceSliceCount") == slices.len() as i64).then_some(slices)
        });
        whole.flatten().collect()
    }
}
