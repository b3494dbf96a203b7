//! Validates the containers of a pod's spec.

use std::collections::BTreeSet;

use super::{resources, volumes};
use crate::error::FieldError;
use crate::kinds::check::At;
use crate::kinds::values::{items, text};
use crate::names;

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
const ENV_FIELDS: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

const ENV_RESOURCES: [&str; 6] = [
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];

pub fn validate_all(spec: At<'_>, volumes: &BTreeSet<String>) {
    let mut names = BTreeSet::new();
    let containers = spec.at("containers");
    containers.require();
    for container in containers.items() {
        validate(container, spec, volumes);
        container.at("name").unique(&mut names);
        hooks_and_probes(container, spec);
    }
    host_ports(containers);
    for container in spec.at("initContainers").items() {
        validate(container, spec, volumes);
        container.at("name").unique(&mut names);
        if container.text_at("restartPolicy") == "Always" {
            hooks_and_probes(container, spec);
            continue;
        }
        for field in ["lifecycle"].iter().chain(&PROBES).filter_map(|field| container.present(field)) {
            field.forbidden("may not be set for init containers without restartPolicy=Always");
        }
    }
    for container in spec.at("ephemeralContainers").items() {
        validate(container, spec, volumes);
        container.at("name").unique(&mut names);
        if let Some(target) = container.present("targetContainerName").filter(|target| !names.contains(target.text())) {
            target.not_found();
        }
        for field in ["ports", "lifecycle", "resources"].iter().chain(&PROBES).map(|field| container.at(field)) {
            if field.count() > 0 {
                field.forbidden("cannot be set for an Ephemeral Container");
            }
        }
    }
}

fn validate(container: At<'_>, spec: At<'_>, volumes: &BTreeSet<String>) {
    container.at("name").check_required(names::dns_label);
    container.at("image").require();
    container.at("terminationMessagePolicy").one_of(&["File", "FallbackToLogsOnError"]);
    ports(container.at("ports"));
    container.at("env").items().for_each(variable);
    variable_sources(container.at("envFrom"));
    volumes::mounts(container.at("volumeMounts"), volumes);
    container.at("imagePullPolicy").one_of(&["Always", "IfNotPresent", "Never"]);
    resources::validate_requirements(container.at("resources"), resources::validate_container_name);
    for claim in container.at("resources.claims").items() {
        if !items(&spec.value["resourceClaims"]).iter().any(|known| known["name"] == claim.value["name"]) {
            let mut error = FieldError::not_found(claim, &claim.value["name"]);
            error.message += ": must be one of the names in pod.spec.resourceClaims";
            if !spec.has("resourceClaims") {
                error.message += " which is empty";
            }
            claim.report(error);
        }
    }
    if let Some(context) = container.present("securityContext") {
        security(context);
    }
}

fn ports(ports: At<'_>) {
    let mut names = BTreeSet::new();
    for port in ports.items() {
        if let Some(name) = port.present("name") {
            name.check(port_name);
            name.unique(&mut names);
        }
        match port.at("containerPort") {
            number if number.int() == 0 => number.required(""),
            number => port_number(number),
        }
        port.at("hostPort").within(1, 65535);
        port.at("protocol").one_of(&["SCTP", "TCP", "UDP"]);
    }
}

fn host_ports(containers: At<'_>) {
    let mut taken = BTreeSet::new();
    for container in containers.items() {
        for port in container.at("ports").items().filter(|port| port.has("hostPort")) {
            let address = format!("{}/{}/{}", port.text_at("protocol"), port.text_at("hostIP"), port.value["hostPort"]);
            port.shown_as("hostPort", &address.into()).unique(&mut taken);
        }
    }
}

pub fn port_number(port: At<'_>) {
    if !(1..=65535).contains(&port.int()) {
        port.invalid_as(port.int(), "must be between 1 and 65535, inclusive");
    }
}

pub fn port_number_or_name(port: At<'_>) {
    if port.value.is_string() { port.check(port_name) } else { port_number(port) }
}

fn port_name(name: &str) -> Vec<String> {
    let alphabet = !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let rules = [
        (name.len() > 15, "must be no more than 15 characters"),
        (!alphabet, "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)"),
        (!name.bytes().any(|byte| byte.is_ascii_lowercase()), "must contain at least one letter (a-z)"),
        (name.contains("--"), "must not contain consecutive hyphens"),
        (name.starts_with('-') || name.ends_with('-'), "must not begin or end with a hyphen"),
    ];
    rules.into_iter().filter(|(broken, _)| *broken).map(|(_, problem)| problem.to_owned()).collect()
}

fn variable_name(name: &str) -> Vec<String> {
    if name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=') {
        return Vec::new();
    }
    vec!["a valid environment variable name must consist only of printable ASCII characters other than '='".into()]
}

fn variable(variable: At<'_>) {
    variable.at("name").check_required(variable_name);
    let Some(source) = variable.present("valueFrom") else { return };
    if let Some(path) = source.present("fieldRef.fieldPath").filter(At::require) {
        field_path(path);
    }
    if let Some(resource) =
        source.present("resourceFieldRef.resource").filter(|resource| !resource.text().contains(".hugepages-"))
    {
        resource.required_one_of(&ENV_RESOURCES);
    }
    for reference in ["configMapKeyRef", "secretKeyRef"].iter().filter_map(|field| source.present(field)) {
        reference.at("name").check(names::subdomain);
        reference.at("key").check_required(crate::kinds::config::key_name);
    }
    match source.count() {
        0 => source
            .invalid_as("", "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"),
        _ if variable.has("value") => source.invalid_as("", "may not be specified when `value` is not empty"),
        1 => {}
        _ => source.invalid_as("", "may not have more than one field specified at a time"),
    }
}

fn field_path(path: At<'_>) {
    let subscripted = path.text().strip_suffix("']").and_then(|rest| rest.split_once("['"));
    match (subscripted, path.text()) {
        (Some(("metadata.labels" | "metadata.annotations", _)), _) | (_, "spec.host") => {}
        (_, known) if ENV_FIELDS.contains(&known) => {}
        (
            _,
            "metadata.labels" | "metadata.annotations" | "spec.restartPolicy" | "spec.schedulerName" | "status.phase",
        ) => {
            path.unsupported(&ENV_FIELDS);
        }
        (_, other) => path.invalid(format_args!("error converting fieldPath: field label not supported: {other}")),
    }
}

fn variable_sources(sources: At<'_>) {
    for source in sources.items() {
        source.at("prefix").check_optional(variable_name);
        match (source.present("configMapRef"), source.present("secretRef")) {
            (Some(_), Some(_)) => sources.invalid_as("", "may not have more than one field specified at a time"),
            (Some(reference), None) | (None, Some(reference)) => reference.at("name").check_required(names::subdomain),
            (None, None) => sources.invalid_as("", "must specify one of: `configMapRef` or `secretRef`"),
        }
    }
}

fn hooks_and_probes(container: At<'_>, spec: At<'_>) {
    for hook in ["lifecycle.postStart", "lifecycle.preStop"].iter().filter_map(|hook| container.present(hook)) {
        handler(hook);
        let grace = spec.at("terminationGracePeriodSeconds").int();
        if let Some(seconds) = hook.int_at("sleep.seconds").filter(|seconds| !(0..=grace).contains(seconds)) {
            hook.at("sleep").invalid_as(
                seconds,
                format_args!("must be non-negative and less than terminationGracePeriodSeconds ({grace})"),
            );
        }
    }
    for name in PROBES {
        let Some(probe) = container.present(name) else { continue };
        handler(probe);
        probe.all_non_negative(&[
            "initialDelaySeconds",
            "timeoutSeconds",
            "periodSeconds",
            "successThreshold",
            "failureThreshold",
        ]);
        let grace = probe.at("terminationGracePeriodSeconds");
        if grace.exists() && grace.int() <= 0 {
            grace.invalid("must be greater than 0");
        }
        if name == "readinessProbe" && grace.exists() {
            grace.invalid("must not be set for readinessProbes");
        } else if name != "readinessProbe" && probe.int_at("successThreshold") != Some(1) {
            probe.at("successThreshold").invalid("must be 1");
        }
    }
}

fn handler(handler: At<'_>) {
    let mut given = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"].into_iter().filter(|kind| handler.has(kind));
    match given.next() {
        None => handler.required("must specify a handler type"),
        Some("exec") => drop(handler.at("exec.command").require()),
        Some("httpGet") => {
            port_number_or_name(handler.at("httpGet.port"));
            handler.at("httpGet.scheme").one_of(&["HTTP", "HTTPS"]);
        }
        Some("sleep") => {}
        Some(kind) => port_number_or_name(handler.at(kind).at("port")),
    }
    given.for_each(|extra| handler.at(extra).forbidden("may not specify more than 1 handler type"));
}

fn security(context: At<'_>) {
    for id in ["runAsUser", "runAsGroup"] {
        context.at(id).within(0, i32::MAX.into());
    }
    seccomp(context.at("seccompProfile"));
    if context.value["allowPrivilegeEscalation"] == false {
        if context.value["privileged"] == true {
            context.invalid("cannot set `allowPrivilegeEscalation` to false and `privileged` to true");
        }
        if items(&context.value["capabilities"]["add"]).iter().any(|capability| text(capability) == "CAP_SYS_ADMIN") {
            context.invalid("cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN");
        }
    }
}

pub fn seccomp(profile: At<'_>) {
    if !profile.exists() {
        return;
    }
    match profile.text_at("type") {
        "" => profile.at("type").required("type is required when seccompProfile is set"),
        "Localhost" if !profile.has("localhostProfile") => {
            profile.at("localhostProfile").required("must be set when seccomp type is Localhost");
        }
        _ => profile.at("type").one_of(&["Localhost", "RuntimeDefault", "Unconfined"]),
    }
}
