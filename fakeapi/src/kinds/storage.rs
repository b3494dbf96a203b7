//! Volumes, claims and storage classes.

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::cells::{age, commas, or, row};
use super::check::At;
use super::pod::node_selector;
use super::rules::{PLAIN, Rules};
use super::values::{entries, equal_except, fill, items, lookup, lookup_mut, name, quantity, text, text_at};
use crate::error::FieldError;
use crate::names;
use crate::strategy::Write;

pub const CLASSES: &str = "storageclasses.storage.k8s.io";
pub const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
/// The fields of a volume's spec that are not its source.
const VOLUME_FIELDS: [&str; 9] = [
    "accessModes",
    "capacity",
    "claimRef",
    "mountOptions",
    "nodeAffinity",
    "persistentVolumeReclaimPolicy",
    "storageClassName",
    "volumeAttributesClassName",
    "volumeMode",
];
/// Where two sources are given, upstream objects to the later in this order.
const SOURCES: [(&str, &[&str]); 7] = [
    ("hostPath", &["path"]),
    ("gcePersistentDisk", &["pdName"]),
    ("awsElasticBlockStore", &["volumeID"]),
    ("nfs", &["server", "path"]),
    ("azureDisk", &["diskName", "diskURI"]),
    ("local", &["path"]),
    ("csi", &["volumeHandle"]),
];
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
    validate: validate_volume,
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
        class.at("provisioner").check_required(|name| names::qualified_name(&name.to_ascii_lowercase()));
        class.at("reclaimPolicy").one_of(&["Delete", "Retain"]);
        class.at("volumeBindingMode").one_of(&["Immediate", "WaitForFirstConsumer"]);
        class.at("allowedTopologies").items().for_each(topology_term);
        let Some(old) = write.old else { return };
        for field in
            ["parameters", "provisioner", "reclaimPolicy"].into_iter().filter(|field| class.value[field] != old[field])
        {
            class.at(field).forbidden(format_args!("updates to {field} are forbidden."));
        }
        class.immutable("volumeBindingMode", old);
    },
    cells: Some(|class, now| {
        let mark = if is_default(class) { " (default)" } else { "" };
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

pub fn is_default(class: &Value) -> bool {
    DEFAULT_MARKS.iter().any(|mark| class["metadata"]["annotations"][*mark] == "true")
}

fn topology_term(term: At<'_>) {
    let mut keys = std::collections::BTreeSet::new();
    for expression in term.at("matchLabelExpressions").items() {
        let (values, mut seen) = (expression.at("values"), std::collections::BTreeSet::new());
        if values.count() == 0 {
            values.required("");
        }
        values.items().for_each(|value| value.unique(&mut seen));
        expression.at("key").check(names::qualified_name);
        expression.at("key").unique(&mut keys);
    }
}

fn validate_volume(write: &Write<'_>, volume: At<'_>) {
    let spec = volume.at("spec");
    access_modes(spec.at("accessModes"), "");
    let capacity = spec.at("capacity");
    if capacity.count() == 0 {
        capacity.required("");
    }
    if capacity.count() != 1 || !capacity.has("storage") {
        capacity.report(FieldError::unsupported(capacity, capacity.value, &["storage"]));
    }
    for (_, size) in capacity.entries().filter(|(_, size)| size.quantity().is_zero() || size.quantity().is_negative()) {
        size.invalid("must be greater than zero");
    }
    spec.at("persistentVolumeReclaimPolicy").one_of(&["Delete", "Recycle", "Retain"]);
    match spec.present("nodeAffinity.required") {
        Some(required) => node_selector(required),
        None if spec.has("nodeAffinity") => {
            spec.at("nodeAffinity.required").required("must specify required node constraints")
        }
        None if spec.has("local") => spec.at("nodeAffinity").required("Local volume requires node affinity"),
        None => {}
    }
    volume_source(spec);
    spec.at("storageClassName").check_optional(names::subdomain);
    spec.at("volumeMode").one_of(&["Block", "Filesystem"]);
    let Some(old) = write.old else { return };
    // A driver's secret for expansion may be added later.
    let source = |spec: &Value| {
        let mut spec = spec.clone();
        lookup_mut(&mut spec, "csi")
            .into_iter()
            .for_each(|csi| drop(super::values::take(csi, "controllerExpandSecretRef")));
        spec
    };
    if !equal_except(&source(spec.value), &source(&old["spec"]), &VOLUME_FIELDS) {
        spec.at("persistentvolumesource").forbidden("spec.persistentvolumesource is immutable after creation");
    }
    let fixed = ["volumeMode", "nodeAffinity"].into_iter().filter(|field| !old["spec"][*field].is_null());
    for field in fixed.filter(|field| spec.value[*field] != old["spec"][*field]) {
        volume.shown_as(field, &spec.value[field]).invalid("field is immutable");
    }
}

fn volume_source(spec: At<'_>) {
    let position = |kind: &str| SOURCES.iter().position(|(known, _)| *known == kind);
    let mut kinds: Vec<&str> = entries(spec.value).map(|(key, _)| key.as_str()).collect();
    kinds.retain(|kind| !VOLUME_FIELDS.contains(kind));
    kinds.sort_by_key(|kind| position(kind).unwrap_or(usize::MAX));
    let Some((kind, others)) = kinds.split_first() else { return spec.required("must specify a volume type") };
    let source = spec.at(kind);
    if *kind == "csi" {
        super::csi::driver_name(source.at("driver"));
    }
    position(kind).into_iter().flat_map(|at| SOURCES[at].1).for_each(|field| _ = source.at(field).require());
    others.iter().for_each(|other| spec.at(other).forbidden("may not specify more than 1 volume type"));
}

fn requested(claim: &Value) -> towtank_machinery::quantity::Quantity {
    quantity(lookup(claim, "spec.resources.requests.storage"))
}

/// The admission plugin `PersistentVolumeClaimResize`.
pub fn check_resize(write: &Write<'_>, claim: &Value) -> Result<(), String> {
    let is_bound = |old: &&Value| old["status"]["phase"] == "Bound";
    if write.old.filter(is_bound).is_none_or(|old| requested(claim) <= requested(old)) {
        return Ok(());
    }
    match write.cx.get(CLASSES, "", text_at(claim, "spec.storageClassName")) {
        Some(class) if class["allowVolumeExpansion"] == true => Ok(()),
        _ => Err("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must \
                  support resize"
            .into()),
    }
}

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
    let is_exclusive = |mode: &Value| *mode == "ReadWriteOncePod";
    if items(modes.value).iter().any(is_exclusive) && !items(modes.value).iter().all(is_exclusive) {
        modes.forbidden("may not use ReadWriteOncePod with other access modes");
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
    let size = requested(claim.value);
    if size < requested(old) && size <= quantity(lookup(old, "status.capacity.storage")) {
        spec.at("resources.requests.storage").forbidden("field can not be less than status.capacity");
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
