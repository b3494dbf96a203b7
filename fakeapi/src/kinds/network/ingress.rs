//! Ingresses and IngressClasses. As on a cluster without an ingress controller, none gets an address.
//!
//! Upstream: `ValidateIngressSpec` and `ValidateIngressClass` in `pkg/apis/networking/validation`.

use jiff::Timestamp;
use towtank_machinery::json::Value;

use super::parse_address;
use crate::kinds::cells::{age, commas, first_few, or, or_none, plain, row};
use crate::kinds::check::At;
use crate::kinds::pod::port_number_or_name;
use crate::kinds::rules::{PLAIN, Rules};
use crate::kinds::values::{fill, items_at, lookup_mut, name, text, text_at};
use crate::names;
use crate::strategy::Write;

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";
const NOT_AN_ADDRESS: &str = "must be a DNS name, not an IP address";

pub const INGRESS: Rules =
    Rules { has_generation: true, validate, validate_status, cells: Some(ingress_cells), ..PLAIN };

pub const INGRESS_CLASS: Rules = Rules {
    has_generation: true,
    defaults: |class| lookup_mut(class, "spec.parameters").into_iter().for_each(|it| fill(it, "scope", "Cluster")),
    validate: validate_class,
    cells: Some(class_cells),
    ..PLAIN
};

/// The plugin DefaultIngressClass. Of several defaults it takes the newest, and then the first by name.
pub fn default_ingress_class(write: &Write<'_>, ingress: &mut Value) {
    let classes = write.cx.list("ingressclasses.networking.k8s.io", "");
    let defaults = classes.iter().filter(|class| class["metadata"]["annotations"][DEFAULT_CLASS] == "true");
    let newest = defaults.rev().max_by_key(|class| text_at(class, "metadata.creationTimestamp"));
    if let Some(class) = newest.filter(|_| ingress["metadata"]["annotations"].get(CLASS_ANNOTATION).is_none()) {
        fill(&mut ingress["spec"], "ingressClassName", name(class));
    }
}

fn validate(write: &Write<'_>, ingress: At<'_>) {
    let spec = ingress.at("spec");
    if !spec.has("rules") && !spec.has("defaultBackend") {
        spec.invalid_as(Value::Null, "either `defaultBackend` or `rules` must be specified");
    }
    spec.present("defaultBackend").into_iter().for_each(backend);
    for rule in spec.at("rules").items() {
        if let Some(host) = rule.present("host") {
            if parse_address(host.text()).is_some() {
                host.invalid(NOT_AN_ADDRESS);
            }
            host.check(host_pattern);
        }
        if rule.has("http") && rule.at("http.paths").count() == 0 {
            rule.at("http.paths").required("");
        }
        rule.at("http.paths").items().for_each(path);
    }
    for tls in spec.at("tls").items() {
        tls.at("hosts").items().for_each(|host| host.check(host_pattern));
        tls.at("secretName").check_optional(names::subdomain);
    }
    spec.present("ingressClassName").inspect(|class| class.check(names::subdomain));
    let annotated = ingress.value["metadata"]["annotations"].get(CLASS_ANNOTATION).filter(|_| write.old.is_none());
    match (annotated, spec.present("ingressClassName")) {
        (Some(annotated), Some(class)) if annotated != class.value => ingress
            .shown_as("annotations.kubernetes.io/ingress.class", annotated)
            .invalid("must match `ingressClassName` when both are specified"),
        (Some(_), None) if ingress.error_count() == 0 => write
            .cx
            .warn(format!("annotation {CLASS_ANNOTATION:?} is deprecated, please use 'spec.ingressClassName' instead")),
        _ => {}
    }
}

fn host_pattern(host: &str) -> Vec<String> {
    if !host.contains('*') {
        return names::subdomain(host);
    }
    let complaint = "a wildcard DNS-1123 subdomain must start with '*.', followed by a valid DNS subdomain, which must \
         consist of lower case alphanumeric characters, '-' or '.' and end with an alphanumeric character (e.g. \
         '*.example.com', regex used for validation is '\\*\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";
    let is_sound = host.strip_prefix("*.").is_some_and(|domain| names::subdomain(domain).is_empty());
    if is_sound { Vec::new() } else { vec![complaint.into()] }
}

fn path(entry: At<'_>) {
    let (kind, path) = (entry.at("pathType"), entry.at("path"));
    if !kind.exists() {
        return kind.required("pathType must be specified");
    }
    kind.one_of(&["Exact", "ImplementationSpecific", "Prefix"]);
    let is_standard = matches!(kind.text(), "Exact" | "Prefix");
    if (is_standard || kind.text() == "ImplementationSpecific" && path.exists()) && !path.text().starts_with('/') {
        path.invalid("must be an absolute path");
    }
    if is_standard {
        for part in ["//", "/./", "/../", "%2f", "%2F"].into_iter().filter(|part| path.text().contains(part)) {
            path.invalid(format_args!("must not contain '{part}'"));
        }
        for end in ["/..", "/."].into_iter().filter(|end| path.text().ends_with(end)) {
            path.invalid(format_args!("cannot end with '{end}'"));
        }
    }
    backend(entry.at("backend"));
}

fn backend(backend: At<'_>) {
    match (backend.present("resource"), backend.present("service")) {
        (Some(_), Some(_)) => backend.invalid_as("", "cannot set both resource and service backends"),
        (None, None) => backend.invalid_as("", "resource or service backend is required"),
        (Some(resource), None) => reference(resource),
        (None, Some(service)) => {
            service.at("name").check_required(names::letter_label);
            match (service.present("port.name"), service.present("port.number")) {
                (Some(_), Some(_)) => backend.invalid_as("", "cannot set both port name & port number"),
                (Some(port), None) | (None, Some(port)) => port_number_or_name(port),
                (None, None) => backend.required("port name or number is required"),
            }
        }
    }
}

fn reference(reference: At<'_>) {
    reference.present("apiGroup").inspect(|group| group.check(names::subdomain));
    for part in ["kind", "name"] {
        reference.at(part).check_required(names::path_segment);
    }
}

fn validate_status(_: &Write<'_>, ingress: At<'_>) {
    for entry in ingress.at("status.loadBalancer.ingress").items() {
        entry.present("ip").and_then(super::address);
        entry.at("hostname").check_optional(names::subdomain);
        if parse_address(entry.text_at("hostname")).is_some() {
            entry.at("hostname").invalid(NOT_AN_ADDRESS);
        }
    }
}

fn validate_class(write: &Write<'_>, class: At<'_>) {
    let controller = class.at("spec.controller");
    if controller.text().len() > 250 {
        controller.too_long(250);
    }
    match controller.text().split_once('/').filter(|(domain, path)| !domain.is_empty() && !path.is_empty()) {
        Some((domain, path)) => {
            controller.check_text(domain, names::subdomain);
            if !path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte)) {
                controller
                    .invalid_as(path, r"Invalid path (regex used for validation is '[A-Za-z0-9/\-._~%!$&'()*+,;=:]+')");
            }
        }
        None if controller.require() => controller.invalid(r#"must be a domain-prefixed path (such as "acme.io/foo")"#),
        None => {}
    }
    if let Some(parameters) = class.present("spec.parameters") {
        reference(parameters);
        parameters.at("scope").one_of(&["Cluster", "Namespace"]);
        let namespace = parameters.at("namespace");
        match (parameters.text_at("scope"), namespace.exists()) {
            ("Namespace", true) => namespace.check(names::dns_label),
            ("Namespace", false) => namespace.required("`parameters.scope` is set to 'Namespace'"),
            ("Cluster", true) => namespace.forbidden("`parameters.scope` is set to 'Cluster'"),
            _ => {}
        }
    }
    write.old.inspect(|old| class.immutable("spec.controller", old));
}

fn class_cells(class: &Value, now: Timestamp) -> Vec<Value> {
    let parameters = class["spec"].get("parameters").map(|it| {
        let group = it.get("apiGroup").map(|group| format!(".{}", text(group))).unwrap_or_default();
        format!("{}{group}/{}", text(&it["kind"]), text(&it["name"]))
    });
    row![name(class), text_at(class, "spec.controller"), or_none(parameters.unwrap_or_default()), age(class, now)]
}

fn ingress_cells(ingress: &Value, now: Timestamp) -> Vec<Value> {
    let hosts: Vec<String> =
        items_at(ingress, "spec.rules").iter().filter_map(|rule| rule.get("host")).map(plain).collect();
    let balancers = items_at(ingress, "status.loadBalancer.ingress").iter();
    row![
        name(ingress),
        or_none(text_at(ingress, "spec.ingressClassName")),
        or(first_few(&hosts, 3), "*"),
        commas(balancers.map(|entry| text(entry.get("ip").unwrap_or(&entry["hostname"])))),
        if ingress["spec"].get("tls").is_some() { "80, 443" } else { "80" },
        age(ingress, now),
    ]
}
