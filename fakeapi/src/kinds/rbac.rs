//! Roles and their bindings as objects. `auth` enforces them.

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::cells::{age, row};
use super::check::At;
use super::rules::{PLAIN, Rules};
use super::values::{fill, fill_text, items, items_mut, name, text, text_at};
use crate::auth::rbac::GROUP;
use crate::names;
use crate::resource::NameRule;
use crate::strategy::Write;

pub const ROLE: Rules = Rules {
    name_rule: NameRule::PathSegment,
    create_on_update: true,
    validate: |write, role| role.at("rules").items().for_each(|rule| validate_rule(rule, write.resource.namespaced)),
    ..PLAIN
};

pub const BINDING: Rules = Rules {
    defaults: |binding| {
        fill_text(&mut binding["roleRef"], "apiGroup", GROUP);
        for subject in items_mut(binding, "subjects")
            .iter_mut()
            .filter(|subject| matches!(text(&subject["kind"]), "User" | "Group"))
        {
            fill(subject, "apiGroup", GROUP);
        }
    },
    validate: validate_binding,
    cells: Some(binding_cells),
    ..ROLE
};

fn validate_rule(rule: At<'_>, namespaced: bool) {
    if !rule.has("verbs") {
        rule.at("verbs").required("verbs must contain at least one value");
    }
    if let Some(urls) = rule.present("nonResourceURLs") {
        if namespaced {
            urls.invalid("namespaced rules cannot apply to non-resource URLs");
        }
        if ["apiGroups", "resources", "resourceNames"].iter().any(|field| rule.has(field)) {
            urls.invalid("rules cannot apply to both regular resources and non-resource URLs");
        }
        return;
    }
    for (field, noun) in
        [("apiGroups", "api group"), ("resources", "resource")].into_iter().filter(|(field, _)| !rule.has(field))
    {
        rule.at(field).required(format_args!("resource rules must supply at least one {noun}"));
    }
}

fn validate_binding(write: &Write<'_>, binding: At<'_>) {
    let (role, namespaced) = (binding.at("roleRef"), write.resource.namespaced);
    role.at("apiGroup").one_of(&[GROUP]);
    role.at("kind").one_of(if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.at("name").check_required(names::path_segment);
    for subject in binding.at("subjects").items() {
        subject.at("name").require();
        match subject.text_at("kind") {
            "ServiceAccount" => {
                subject.at("name").check_optional(names::subdomain);
                subject.at("apiGroup").one_of(&[""]);
                if !namespaced {
                    subject.at("namespace").require();
                }
            }
            "User" | "Group" => subject.at("apiGroup").one_of(&[GROUP]),
            _ => subject.at("kind").unsupported(&["ServiceAccount", "User", "Group"]),
        }
    }
    if write.old.is_some_and(|old| old["roleRef"] != *role.value) {
        role.invalid("cannot change roleRef");
    }
}

fn binding_cells(binding: &Value, now: Timestamp) -> Vec<Value> {
    let subjects = |kind: &str| {
        let names =
            items(&binding["subjects"]).iter().filter(|subject| subject["kind"] == kind).map(|subject| match kind {
                "ServiceAccount" => format!("{}/{}", text(&subject["namespace"]), text(&subject["name"])),
                _ => text(&subject["name"]).to_owned(),
            });
        names.collect::<Vec<_>>().join(", ")
    };
    let role = format!("{}/{}", text_at(binding, "roleRef.kind"), text_at(binding, "roleRef.name"));
    row![name(binding), role, age(binding, now), subjects("User"), subjects("Group"), subjects("ServiceAccount")]
}
