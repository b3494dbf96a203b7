//! ResourceSlices.

use towtank_machinery::json::Value;

use super::{driver_name, drop_gated, pool_name, qualified_name, set};
use crate::kinds::cells::{age, row};
use crate::kinds::check::At;
use crate::kinds::pod::node_selector;
use crate::kinds::rules::{PLAIN, Rules};
use crate::kinds::values::{items_mut, name, text_at};
use crate::names;
use crate::strategy::Write;

const MOST_DEVICES: usize = 128;
const MOST_TRAITS: usize = 32;
const LONGEST_VALUE: usize = 64;

pub const SLICE: Rules = Rules {
    has_generation: true,
    returns_deleted: true,
    fields: &["spec.nodeName", "spec.driver"],
    prepare: |write, slice| {
        drop_disabled(write, &mut slice["spec"]);
        Ok(())
    },
    validate,
    cells: Some(|slice, now| {
        let [node, driver, pool] = ["spec.nodeName", "spec.driver", "spec.pool.name"].map(|path| text_at(slice, path));
        row![name(slice), node, driver, pool, age(slice, now)]
    }),
    ..PLAIN
};

fn drop_disabled(write: &Write<'_>, spec: &mut Value) {
    drop_gated(write, spec, "DRAPartitionableDevices", &["perDeviceNodeSelection", "sharedCounters"]);
    for device in items_mut(spec, "devices") {
        drop_gated(
            write,
            device,
            "DRAPartitionableDevices",
            &["allNodes", "consumesCounters", "nodeName", "nodeSelector"],
        );
        drop_gated(write, device, "DRADeviceTaints", &["taints"]);
        let binding = ["bindingConditions", "bindingFailureConditions", "bindsToNode"];
        drop_gated(write, device, "DRADeviceBindingConditions", &binding);
        drop_gated(write, device, "DRAConsumableCapacity", &["allowMultipleAllocations"]);
        for (_, capacity) in
            device.get_mut("capacity").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.iter_mut())
        {
            drop_gated(write, capacity, "DRAConsumableCapacity", &["requestPolicy"]);
        }
    }
}

fn validate(write: &Write<'_>, slice: At<'_>) {
    let spec = slice.at("spec");
    driver_name(spec.at("driver"));
    pool_name(spec.at("pool.name"));
    let count = spec.at("pool.resourceSliceCount");
    if count.int() <= 0 {
        count.invalid_as(count.int(), "must be greater than zero");
    }
    if spec.at("pool.generation").int() < 0 {
        spec.at("pool.generation").invalid("must be greater than or equal to zero");
    }
    if let Some(old) = write.old {
        ["pool.name", "driver", "nodeName"].into_iter().for_each(|path| spec.immutable(path, &old["spec"]));
    }
    nodes(spec);
    set(spec.at("devices"), MOST_DEVICES, "name", device);
}

fn nodes(spec: At<'_>) {
    const ONE: &str = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required";
    let mut given = Vec::new();
    match spec.present("nodeName") {
        Some(name) if name.text().is_empty() => name.invalid("must be either unset or set to a non-empty string"),
        Some(name) => {
            name.check(names::subdomain);
            given.push("`nodeName`");
        }
        None => {}
    }
    if let Some(selector) = spec.present("nodeSelector") {
        node_selector(selector);
        if selector.at("nodeSelectorTerms").count() != 1 {
            selector.at("nodeSelectorTerms").invalid("must have exactly one node selector term");
        }
        given.push("`nodeSelector`");
    }
    match spec.present("allNodes") {
        Some(all) if *all.value == true => given.push("`allNodes`"),
        Some(all) => all.invalid("must be either unset or set to true"),
        None => {}
    }
    match given.len() {
        0 => spec.required(ONE),
        1 => {}
        _ => spec.invalid_as(format!("{{{}}}", given.join(", ")), format_args!("{ONE}, but multiple fields are set")),
    }
}

fn device(device: At<'_>) {
    device.at("name").check(names::dns_label);
    let (attributes, capacity) = (device.at("attributes"), device.at("capacity"));
    let traits = attributes.count() + capacity.count();
    if traits > MOST_TRAITS {
        device.invalid_as(
            traits,
            format_args!("the total number of attributes and capacities must not exceed {MOST_TRAITS}"),
        );
    }
    for (name, attribute) in attributes.entries() {
        qualified_name(attribute, name);
        if let Some(version) = attribute.present("version").filter(|version| !names::is_semver(version.text())) {
            version.invalid("must be a string compatible with semver.org spec 2.0.0");
        }
        for text in ["string", "version"].map(|kind| attribute.at(kind)) {
            if text.text().len() > LONGEST_VALUE {
                text.too_long(LONGEST_VALUE);
            }
        }
        match attribute.count() {
            0 => attribute.required("exactly one value must be specified"),
            1 => {}
            _ => attribute.invalid("exactly one value must be specified"),
        }
    }
    capacity.entries().for_each(|(name, capacity)| qualified_name(capacity, name));
}
