//! Volumes, claims and storage classes.

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::cells::{age, commas, or, row};
use super::check::At;
use super::pod::node_selector;
use super::rules::{PLAIN, Rules};
use super::values::{equal_except, fill, items, lookup_mut, name, text, text_at};
use crate::names;
use crate::strategy::Write;

pub const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];

pub const CLAIM: Rules = Rules {
    returns_deleted: true,
    defaults: default_claim,
    prepare: |_, claim| {
        default_claim(claim);
        Ok(())
    },
    validate: validate_claim,
    cells: Some(claim_cells),
    ..PLAIN
};

pub const VOLUME: Rules = Rules {
    returns_deleted: true,
    defaults: |volume| {
        default_claim(volume);
        fill(&mut volume["spec"], "persistentVolumeReclaimPolicy", "Retain");
        if let Some(path) = lookup_mut(volume, "spec.hostPath") {
            fill(path, "type", "");
        }
    },
    prepare: |write, volume| {
        fill(&mut volume["status"], "phase", "Pending");
        if write.old.is_none_or(|old| old["status"]["phase"] != volume["status"]["phase"]) {
            volume["status"]["lastPhaseTransitionTime"] = write.cx.timestamp().into();
        }
        Ok(())
    },
    validate: |_, volume| {
        access_modes(volume.at("spec.accessModes"), "");
        volume.at("spec.capacity").require();
        volume.at("spec.persistentVolumeReclaimPolicy").one_of(&["Delete", "Recycle", "Retain"]);
        volume.present("spec.nodeAffinity.required").into_iter().for_each(node_selector);
    },
    cells: Some(volume_cells),
    ..PLAIN
};

pub const CLASS: Rules = Rules {
    returns_deleted: true,
    defaults: |class| {
        fill(class, "reclaimPolicy", "Delete");
        fill(class, "volumeBindingMode", "Immediate");
    },
    validate: |write, class| {
        class.at("provisioner").require();
        class.at("reclaimPolicy").one_of(&["Delete", "Retain"]);
        class.at("volumeBindingMode").one_of(&["Immediate", "WaitForFirstConsumer"]);
        let Some(old) = write.old else { return };
        for field in
            ["parameters", "provisioner", "reclaimPolicy"].into_iter().filter(|field| class.value[field] != old[field])
        {
            class.at(field).forbidden(format_args!("updates to {field} are forbidden."));
        }
        class.immutable("volumeBindingMode", old);
    },
    cells: Some(|class, now| {
        let mark = if class["metadata"]["annotations"][DEFAULT_CLASS] == "true" { " (default)" } else { "" };
        let [provisioner, reclaim, binding] =
            ["provisioner", "reclaimPolicy", "volumeBindingMode"].map(|field| text(&class[field]));
        row![
            format!("{}{mark}", name(class)),
            provisioner,
            reclaim,
            binding,
            class["allowVolumeExpansion"] == true,
            age(class, now)
        ]
    }),
    ..PLAIN
};

pub fn default_claim(claim: &mut Value) {
    fill(&mut claim["spec"], "volumeMode", "Filesystem");
    fill(&mut claim["status"], "phase", "Pending");
}

pub fn claim_spec(spec: At<'_>) {
    access_modes(spec.at("accessModes"), "at least 1 access mode is required");
    spec.at("selector").label_selector();
    let size = spec.shown_as("resources[storage]", &spec.value["resources"]["requests"]["storage"]);
    if size.require() && (size.quantity().is_zero() || size.quantity().is_negative()) {
        size.invalid("must be greater than zero");
    }
    spec.at("storageClassName").check_optional(names::subdomain);
    spec.at("volumeMode").optional_one_of(&["Block", "Filesystem"]);
}

fn access_modes(modes: At<'_>, when_absent: &str) {
    if modes.count() == 0 {
        modes.required(when_absent);
    }
    for mode in items(modes.value) {
        modes.shown_as("", mode).one_of(&["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"]);
    }
}

fn validate_claim(write: &Write<'_>, claim: At<'_>) {
    let spec = claim.at("spec");
    claim_spec(spec);
    let Some(old) = write.old else { return };
    let mut free: Vec<&str> =
        ["volumeName", "storageClassName"].into_iter().filter(|field| old["spec"].get(field).is_none()).collect();
    if old["status"]["phase"] == "Bound" {
        free.extend(["resources", "volumeAttributesClassName"]);
    }
    if !equal_except(spec.value, &old["spec"], &free) {
        spec.forbidden(
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
        );
    }
}

fn short_modes(modes: &Value) -> String {
    commas(ACCESS_MODES.iter().filter(|(mode, _)| items(modes).contains(&(*mode).into())).map(|(_, short)| short))
}

fn phase(object: &Value) -> &str {
    object["metadata"].get("deletionTimestamp").map_or(text_at(object, "status.phase"), |_| "Terminating")
}

fn claim_cells(claim: &Value, now: Timestamp) -> Vec<Value> {
    row![
        name(claim),
        phase(claim),
        text_at(claim, "spec.volumeName"),
        text_at(claim, "status.capacity.storage"),
        short_modes(&claim["status"]["accessModes"]),
        text_at(claim, "spec.storageClassName"),
        or(text_at(claim, "spec.volumeAttributesClassName"), "<unset>"),
        age(claim, now),
        text_at(claim, "spec.volumeMode"),
    ]
}

fn volume_cells(volume: &Value, now: Timestamp) -> Vec<Value> {
    let claim =
        volume["spec"].get("claimRef").map(|claim| format!("{}/{}", text(&claim["namespace"]), text(&claim["name"])));
    row![
        name(volume),
        text_at(volume, "spec.capacity.storage"),
        short_modes(&volume["spec"]["accessModes"]),
        text_at(volume, "spec.persistentVolumeReclaimPolicy"),
        phase(volume),
        claim.unwrap_or_default(),
        text_at(volume, "spec.storageClassName"),
        or(text_at(volume, "spec.volumeAttributesClassName"), "<unset>"),
        text_at(volume, "status.reason"),
        age(volume, now),
        text_at(volume, "spec.volumeMode"),
    ]
}
