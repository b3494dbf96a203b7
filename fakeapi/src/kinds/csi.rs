//! The kinds through which CSI drivers describe themselves, their nodes and their attachments.

use std::collections::BTreeSet;

use towtank_machinery::json::{Value, json};

use super::cells::{age, commas, or, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{fill, items, items_at, name, text, text_at};
use crate::names;
use crate::strategy::Write;

const STORED: Rules = Rules { returns_deleted: true, unconditional_update: false, ..PLAIN };
const LONGEST_DRIVER_NAME: usize = 63;

pub const DRIVER: Rules = Rules {
    defaults: |driver| {
        let spec = &mut driver["spec"];
        fill(spec, "attachRequired", true);
        for field in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
            fill(spec, field, false);
        }
        fill(spec, "fsGroupPolicy", "ReadWriteOnceWithFSType");
        fill(spec, "volumeLifecycleModes", json!(["Persistent"]));
    },
    validate: |write, driver| {
        let spec = driver.at("spec");
        spec.at("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
        for mode in items(&spec.value["volumeLifecycleModes"]) {
            spec.shown_as("volumeLifecycleModes", mode).one_of(&["Persistent", "Ephemeral"]);
        }
        let Some(old) = write.old else { return };
        if spec.value["attachRequired"] != old["spec"]["attachRequired"] {
            spec.shown_as("attachedRequired", &spec.value["attachRequired"]).invalid("field is immutable");
        }
        spec.immutable("volumeLifecycleModes", &old["spec"]);
    },
    cells: Some(|driver, now| {
        let spec = &driver["spec"];
        let audiences = commas(items(&spec["tokenRequests"]).iter().map(|request| text(&request["audience"])));
        row![
            name(driver),
            spec["attachRequired"] == true,
            spec["podInfoOnMount"] == true,
            spec["storageCapacity"] == true,
            or(audiences, "<unset>"),
            spec["requiresRepublish"] == true,
            or(commas(items(&spec["volumeLifecycleModes"]).iter().map(text)), "<none>"),
            age(driver, now)
        ]
    }),
    ..STORED
};

pub const NODE: Rules = Rules {
    validate: validate_node,
    cells: Some(|node, now| row![name(node), items_at(node, "spec.drivers").len(), age(node, now)]),
    ..STORED
};

pub const ATTACHMENT: Rules = Rules {
    prepare: |_, attachment| {
        fill(&mut attachment["status"], "attached", false);
        Ok(())
    },
    validate: |write, attachment| {
        let spec = attachment.at("spec");
        driver_name(spec.at("attacher"));
        let source = spec.at("source");
        let cause = "must specify exactly one of inlineVolumeSpec and persistentVolumeName";
        match (source.has("inlineVolumeSpec"), source.has("persistentVolumeName")) {
            (false, false) => source.required(cause),
            (true, true) => source.forbidden(cause),
            _ => {}
        }
        spec.at("nodeName").check(names::subdomain);
        write.old.into_iter().for_each(|old| attachment.immutable("spec", old));
    },
    cells: Some(|attachment, now| {
        let [attacher, volume, node] =
            ["spec.attacher", "spec.source.persistentVolumeName", "spec.nodeName"].map(|it| text_at(attachment, it));
        row![name(attachment), attacher, volume, node, attachment["status"]["attached"] == true, age(attachment, now)]
    }),
    ..STORED
};

pub const CAPACITY: Rules = Rules {
    validate: |write, capacity| {
        capacity.at("nodeTopology").label_selector();
        capacity.at("storageClassName").check(names::subdomain);
        if capacity.at("capacity").quantity().is_negative() {
            capacity.at("capacity").invalid(super::check::NON_NEGATIVE);
        }
        for field in ["nodeTopology", "storageClassName"] {
            write.old.into_iter().for_each(|old| capacity.immutable(field, old));
        }
    },
    unconditional_update: false,
    ..PLAIN
};

pub const ATTRIBUTES_CLASS: Rules = Rules {
    returns_deleted: true,
    validate: |write, class| {
        class.at("driverName").check_required(|name| names::qualified_name(&name.to_ascii_lowercase()));
        if class.at("parameters").count() == 0 {
            class.at("parameters").required("must contain at least one key/value pair");
        }
        for field in ["driverName", "parameters"] {
            if write.old.is_some_and(|old| old[field] != class.value[field]) {
                class.at(field).forbidden(format_args!("updates to {field} are forbidden."));
            }
        }
    },
    cells: Some(|class, now| row![name(class), text(&class["driverName"]), age(class, now)]),
    ..PLAIN
};

pub fn driver_name(name: At<'_>) {
    if !name.require() {
        return;
    }
    if name.text().len() > LONGEST_DRIVER_NAME {
        name.too_long(LONGEST_DRIVER_NAME);
    }
    name.check(|name| names::subdomain(&name.to_ascii_lowercase()));
}

fn validate_node(write: &Write<'_>, node: At<'_>) {
    let (drivers, mut seen) = (node.at("spec.drivers"), BTreeSet::new());
    for driver in drivers.items() {
        driver_name(driver.at("name"));
        driver.at("nodeID").require();
        driver.at("allocatable.count").non_negative();
        driver.at("name").unique(&mut seen);
        driver.at("topologyKeys").items().for_each(|key| key.check(names::qualified_name));
    }
    let before = write.old.map_or(&[][..], |old| items_at(old, "spec.drivers"));
    let is_changed = |new: &&Value| before.iter().any(|old| old["name"] == new["name"] && old != *new);
    for driver in items(drivers.value).iter().filter(is_changed) {
        node.shown_as("CSINodeDriver", driver).invalid("field is immutable");
    }
}
