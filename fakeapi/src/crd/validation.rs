//! Checks a `CustomResourceDefinition`. Its schemas are checked in `structural`.

use std::collections::BTreeSet;

use towtank_machinery::json::{Value, items, text};

use super::structural;
use super::structure::Node;
use crate::error::FieldError;
use crate::names;

/// Our own bound, since versions are compared in pairs.
const MAX_VERSIONS: usize = 100;
const MAX_SELECTABLE_FIELDS: usize = 8;

type Errors = Vec<FieldError>;

pub fn validate(crd: &Value, old: Option<&Value>, errors: &mut Errors) {
    let spec = &crd["spec"];
    let versions = items(&spec["versions"]).len();
    if versions > MAX_VERSIONS {
        return errors.push(FieldError::too_many("spec.versions", versions, MAX_VERSIONS));
    }
    validate_stored_versions(crd, errors);
    if old.is_some_and(|old| old["spec"] == *spec) {
        return;
    }
    let (name, group) = (text(&crd["metadata"]["name"]), text(&spec["group"]));
    if !name.is_empty() && name != format!("{}.{group}", text(&spec["names"]["plural"])) {
        errors.push(FieldError::invalid("metadata.name", name, "must be spec.names.plural+\".\"+spec.group"));
    }
    validate_group(crd, group, errors);
    validate_choice(&spec["scope"], "spec.scope", &["Cluster", "Namespaced"], errors);
    validate_names(&spec["names"], errors);
    validate_versions(items(&spec["versions"]), errors);
    validate_conversion(&spec["conversion"], errors);
    if spec["preserveUnknownFields"] == true {
        let why =
            "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead";
        errors.push(FieldError::invalid("spec.preserveUnknownFields", true, why));
    }
    for pointer in ["/spec/scope", "/spec/names/kind", "/spec/group", "/spec/names/plural"] {
        if old.is_some_and(|old| old.pointer(pointer) != crd.pointer(pointer)) {
            errors.push(FieldError::immutable(pointer[1..].replace('/', "."), crd.pointer(pointer)));
        }
    }
}

fn validate_group(crd: &Value, group: &str, errors: &mut Errors) {
    let problems = names::subdomain(group);
    if group.is_empty() {
        errors.push(FieldError::required("spec.group", ""));
    } else if !problems.is_empty() {
        errors.push(FieldError::invalid("spec.group", group, problems.join(",")));
    } else if !group.contains('.') {
        errors.push(FieldError::invalid("spec.group", group, "should be a domain with at least one dot"));
    }
    let approval = "api-approved.kubernetes.io";
    let protected =
        ["k8s.io", "kubernetes.io"].iter().any(|domain| format!(".{group}").ends_with(&format!(".{domain}")));
    if protected && text(&crd["metadata"]["annotations"][approval]).is_empty() {
        let why = format!(
            "protected groups must have approval annotation {approval:?}, see https://github.com/kubernetes/enhancements/pull/1111"
        );
        errors.push(FieldError::required(format!("metadata.annotations[{approval}]"), why));
    }
}

fn validate_choice(value: &Value, field: &str, choices: &[&str], errors: &mut Errors) {
    if text(value).is_empty() {
        errors.push(FieldError::required(field, ""));
    } else if !choices.contains(&text(value)) {
        errors.push(FieldError::unsupported(field, value, choices));
    }
}

fn validate_label(name: &str, field: String, errors: &mut Errors) {
    let problems = names::letter_label(name);
    if !problems.is_empty() {
        errors.push(FieldError::invalid(field, name, problems.join(",")));
    }
}

fn validate_names(all: &Value, errors: &mut Errors) {
    for key in ["plural", "singular", "kind", "listKind"] {
        let (name, field) = (text(&all[key]), format!("spec.names.{key}"));
        let problems = names::letter_label(&name.to_lowercase()).join(",");
        if name.is_empty() {
            errors.push(FieldError::required(field, ""));
        } else if matches!(key, "plural" | "singular") {
            validate_label(name, field, errors);
        } else if !problems.is_empty() {
            errors.push(FieldError::invalid(
                field,
                name,
                format!("may have mixed case, but should otherwise match: {problems}"),
            ));
        }
    }
    for key in ["shortNames", "categories"] {
        for (index, name) in items(&all[key]).iter().enumerate() {
            validate_label(text(name), format!("spec.names.{key}[{index}]"), errors);
        }
    }
    if all["kind"] == all["listKind"] {
        errors.push(FieldError::invalid(
            "spec.names.listKind",
            &all["listKind"],
            "kind and listKind may not be the same",
        ));
    }
}

fn validate_versions(versions: &[Value], errors: &mut Errors) {
    let listed: Vec<&str> = versions.iter().map(|version| text(&version["name"])).collect();
    if BTreeSet::from_iter(&listed).len() != listed.len() {
        errors.push(FieldError::invalid("spec.versions", &listed, "must contain unique version names"));
    }
    if versions.iter().filter(|version| version["storage"] == true).count() != 1 {
        errors.push(FieldError::invalid(
            "spec.versions",
            &listed,
            "must have exactly one version marked as storage version",
        ));
    }
    for (index, version) in versions.iter().enumerate() {
        validate_label(listed[index], format!("spec.versions[{index}].name"), errors);
        // Upstream moves what all versions share to the top of the spec, and reports it there.
        let field = |key: &str, shared: &str| {
            let same = versions.iter().all(|other| other[key] == version[key]);
            if same { format!("spec.{shared}") } else { format!("spec.versions[{index}].{key}") }
        };
        let schema = &version["schema"]["openAPIV3Schema"];
        if schema.is_null() {
            errors.push(FieldError::required(format!("spec.versions[{index}].schema.openAPIV3Schema"), ""));
            continue;
        }
        let root = Node::root(schema);
        structural::validate(schema, &root, &format!("{}.openAPIV3Schema", field("schema", "validation")), errors);
        validate_scale(&version["subresources"]["scale"], &field("subresources", "subresources"), errors);
        let (columns, selectable) = ("additionalPrinterColumns", "selectableFields");
        validate_columns(items(&version[columns]), &field(columns, columns), errors);
        validate_selectable(items(&version[selectable]), &root, &field(selectable, selectable), errors);
    }
}

fn validate_scale(scale: &Value, field: &str, errors: &mut Errors) {
    let paths = [
        ("specReplicasPath", &[".spec."][..], "under .spec"),
        ("statusReplicasPath", &[".status."], "under .status"),
        ("labelSelectorPath", &[".spec.", ".status."], "under either .spec or .status"),
    ];
    for (key, prefixes, place) in paths.into_iter().filter(|_| scale.is_object()) {
        let (path, field) = (text(&scale[key]), format!("{field}.scale.{key}"));
        if path.is_empty() {
            errors.extend((key != "labelSelectorPath").then(|| FieldError::required(field, "")));
        } else if !path.starts_with('.') {
            errors.push(FieldError::invalid(field, path, "must be a simple json path starting with ."));
        } else if !prefixes.iter().any(|prefix| path.starts_with(prefix)) || path.matches('.').count() > 32 {
            errors.push(FieldError::invalid(field, path, format!("should be a json path {place}")));
        }
    }
}

fn validate_columns(columns: &[Value], field: &str, errors: &mut Errors) {
    let types = ["boolean", "date", "integer", "number", "string"];
    for (index, column) in columns.iter().enumerate() {
        if text(&column["name"]).is_empty() {
            errors.push(FieldError::required(format!("{field}[{index}].name"), ""));
        }
        if !types.contains(&text(&column["type"])) {
            let why = format!("must be one of {}", types.join(","));
            errors.push(FieldError::invalid(format!("{field}[{index}].type"), &column["type"], why));
        }
        let (path, field) = (text(&column["jsonPath"]), format!("{field}[{index}].JSONPath"));
        if path.is_empty() {
            errors.push(FieldError::required(field, ""));
        } else if !path.starts_with('.') {
            errors.push(FieldError::invalid(field, path, "must be a simple json path starting with ."));
        }
    }
}

fn validate_selectable(selectable: &[Value], root: &Node, field: &str, errors: &mut Errors) {
    for (index, entry) in selectable.iter().enumerate() {
        let path = text(&entry["jsonPath"]);
        let node = path.strip_prefix('.').and_then(|path| path.split('.').try_fold(root, Node::child));
        let why = match node.map(|node| node.kind.as_str()) {
            _ if path.starts_with(".metadata") => "must not point to fields in metadata",
            Some("string" | "boolean" | "integer") => continue,
            Some(_) => {
                "must point to a field of type string, boolean or integer. Enum string fields and strings with formats \
                 are allowed."
            }
            None => "is an invalid path: does not refer to a valid field",
        };
        errors.push(FieldError::invalid(format!("{field}[{index}].jsonPath"), path, why));
    }
    if selectable.len() > MAX_SELECTABLE_FIELDS {
        errors.push(FieldError::too_many(field, selectable.len(), MAX_SELECTABLE_FIELDS));
    }
}

fn validate_conversion(conversion: &Value, errors: &mut Errors) {
    const CONFIG: &str = "spec.conversion.webhookClientConfig";
    validate_choice(&conversion["strategy"], "spec.conversion.strategy", &["None", "Webhook"], errors);
    let (webhook, calls) = (&conversion["webhook"], conversion["strategy"] == "Webhook");
    let config = &webhook["clientConfig"];
    match (calls, config.is_object()) {
        (false, false) => {}
        (false, true) => {
            errors.push(FieldError::forbidden(CONFIG, "should not be set when strategy is not set to Webhook"))
        }
        (true, false) => errors.push(FieldError::required(CONFIG, "required when strategy is set to Webhook")),
        (true, true) => errors.extend(crate::calls::validate_client_config(config, CONFIG)),
    }
    if calls && items(&webhook["conversionReviewVersions"]).is_empty() {
        errors.push(FieldError::required("spec.conversion.conversionReviewVersions", ""));
    }
}

fn validate_stored_versions(crd: &Value, errors: &mut Errors) {
    let (stored, versions) = (&crd["status"]["storedVersions"], items(&crd["spec"]["versions"]));
    if items(stored).is_empty() {
        return errors.push(FieldError::invalid(
            "status.storedVersions",
            stored,
            "must have at least one stored version",
        ));
    }
    for version in
        versions.iter().filter(|version| version["storage"] == true && !items(stored).contains(&version["name"]))
    {
        let why = format!("must have the storage version {}", text(&version["name"]));
        errors.push(FieldError::invalid("status.storedVersions", stored, why));
    }
    for (index, name) in items(stored).iter().map(text).enumerate() {
        if !versions.iter().any(|version| version["name"] == name) {
            let why = format!(
                "missing from spec.versions; {name} was previously a storage version, and must remain in spec.versions \
                 until a storage migration ensures no data remains persisted in {name} and removes {name} from \
                 status.storedVersions"
            );
            errors.push(FieldError::invalid(format!("status.storedVersions[{index}]"), name, why));
        }
    }
}
