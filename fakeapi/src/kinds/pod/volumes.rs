//! Validates a pod's volumes and their mounts.

use std::collections::BTreeSet;

use crate::kinds::check::At;
use crate::kinds::storage;
use crate::kinds::values::entries;
use crate::names;

/// Where two sources are given, upstream objects to the later in this order.
const USUAL_SOURCES: [&str; 9] =
    ["emptyDir", "hostPath", "secret", "nfs", "persistentVolumeClaim", "downwardAPI", "configMap", "projected", "csi"];

/// Gives the names that a mount may use.
pub fn validate(volumes: At<'_>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for volume in volumes.items() {
        let mut kinds: Vec<&str> =
            entries(volume.value).map(|(key, _)| key.as_str()).filter(|key| *key != "name").collect();
        kinds.sort_by_key(|kind| USUAL_SOURCES.iter().position(|usual| usual == kind).unwrap_or(usize::MAX));
        for (position, kind) in kinds.into_iter().enumerate() {
            match position {
                0 => source(kind, volume.at(kind)),
                _ => volume.at(kind).forbidden("may not specify more than 1 volume type"),
            }
        }
        volume.at("name").check_required(names::dns_label);
        volume.at("name").unique(&mut names);
    }
    names
}

fn source(kind: &str, source: At<'_>) {
    let required: &[&str] = match kind {
        "hostPath" => &["path"],
        "secret" => &["secretName"],
        "configMap" => &["name"],
        "persistentVolumeClaim" => &["claimName"],
        "nfs" => &["server", "path"],
        "csi" => &["driver"],
        "ephemeral" => &["volumeClaimTemplate"],
        _ => &[],
    };
    for field in required {
        source.at(field).require();
    }
    if !(0..=0o777).contains(&source.at("defaultMode").int()) {
        source.at("defaultMode").invalid("must be a number between 0 and 0777 (octal), both inclusive");
    }
    if source.text_at("sizeLimit").starts_with('-') {
        source.at("sizeLimit").forbidden("SizeLimit field must be a valid resource quantity");
    }
    if kind == "hostPath" {
        source.at("type").one_of(&[
            "",
            "BlockDevice",
            "CharDevice",
            "Directory",
            "DirectoryOrCreate",
            "File",
            "FileOrCreate",
            "Socket",
        ]);
    }
    if matches!(kind, "secret" | "configMap") {
        for item in source.at("items").items() {
            item.at("key").require();
            item.at("path").require();
            relative_path(item.at("path"));
        }
    }
    if let Some(claim) = source.present("volumeClaimTemplate.spec") {
        storage::claim_spec(claim);
    }
}

pub fn mounts(mounts: At<'_>, volumes: &BTreeSet<String>) {
    let mut paths = BTreeSet::new();
    for mount in mounts.items() {
        let name = mount.at("name");
        name.require();
        if !volumes.contains(name.text()) {
            name.not_found();
        }
        mount.at("mountPath").require();
        if !paths.insert(mount.text_at("mountPath")) {
            mount.at("mountPath").invalid("must be unique");
        }
        relative_path(mounts.shown_as("subPath", &mount.value["subPath"]));
        mounts.shown_as("mountPropagation", &mount.value["mountPropagation"]).optional_one_of(&[
            "Bidirectional",
            "HostToContainer",
            "None",
        ]);
        if mount.has("subPath") && mount.has("subPathExpr") {
            mount.at("subPathExpr").invalid("subPathExpr and subPath are mutually exclusive");
        }
    }
}

fn relative_path(path: At<'_>) {
    if path.text().starts_with('/') {
        path.invalid("must be a relative path");
    }
    if path.text().split('/').any(|part| part == "..") {
        path.invalid("must not contain '..'");
    }
}
