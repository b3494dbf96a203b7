//! Holds pods to the Pod Security Standard that their namespace's labels name.
//!
//! Upstream: `Validate` in `admission/admission.go` of `k8s.io/pod-security-admission`.

mod baseline;
mod pod;
mod restricted;

use std::collections::BTreeMap;
use std::fmt;

use towtank_machinery::json::{Value, text};

use self::pod::{Pod, Violation};
use crate::error::{ApiError, ApiResult, FieldError};
use crate::kinds::values::{entries, lookup, name};
use crate::strategy::Write;

const PREFIX: &str = "pod-security.kubernetes.io/";
const LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];
const LATEST: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Privileged,
    Baseline,
    Restricted,
}

#[derive(Clone, Copy, PartialEq)]
struct Standard {
    level: Level,
    /// Of Kubernetes 1.
    minor: u32,
}

impl Standard {
    fn violations(self, pod: &Value) -> Vec<Violation> {
        let pod = Pod::new(pod, self.minor);
        match self.level {
            Level::Privileged => Vec::new(),
            Level::Baseline => baseline::check(&pod, false),
            Level::Restricted => [baseline::check(&pod, true), restricted::check(&pod)].concat(),
        }
    }

    /// The standard and all that the pod does against it, if it does anything.
    fn complaint(self, pod: &Value) -> Option<String> {
        let all: Vec<String> = self.violations(pod).iter().map(|(what, detail)| format!("{what} ({detail})")).collect();
        (!all.is_empty()).then(|| format!("PodSecurity \"{self}\": {}", all.join(", ")))
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = LEVELS[self.level as usize];
        if self.minor == LATEST { write!(f, "{level}:latest") } else { write!(f, "{level}:v1.{}", self.minor) }
    }
}

/// What a namespace's labels ask for. Nothing keeps an audit log.
struct Policy {
    enforce: Standard,
    warn: Standard,
    errors: Vec<FieldError>,
}

impl Policy {
    fn of(namespace: &Value) -> Self {
        let (labels, mut errors) = (&namespace["metadata"]["labels"], Vec::new());
        let mut read = |mode: &str| {
            let [level_key, version_key] = ["", "-version"].map(|suffix| format!("{PREFIX}{mode}{suffix}"));
            let mut refuse =
                |key: &str, why| errors.push(FieldError::invalid(format!("metadata.labels[{key}]"), &labels[key], why));
            let level = labels.get(&level_key).map(|level| match text(level) {
                "privileged" => Level::Privileged,
                "baseline" => Level::Baseline,
                "restricted" => Level::Restricted,
                _ => {
                    refuse(&level_key, "must be one of privileged, baseline, restricted");
                    if mode == "enforce" { Level::Restricted } else { Level::Privileged }
                }
            });
            let minor = labels.get(&version_key).map(|version| {
                minor_of(text(version)).unwrap_or_else(|| {
                    refuse(&version_key, r#"must be "latest" or "v1.x""#);
                    LATEST
                })
            });
            (level, minor)
        };
        let [enforced, _, warned] = ["enforce", "audit", "warn"].map(&mut read);
        let enforce = Standard { level: enforced.0.unwrap_or(Level::Privileged), minor: enforced.1.unwrap_or(LATEST) };
        let warn = match warned {
            (Some(level), minor) => Standard { level, minor: minor.unwrap_or(LATEST) },
            (None, minor) => Standard { minor: minor.unwrap_or(enforce.minor), ..enforce },
        };
        Self { enforce, warn, errors }
    }
}

fn minor_of(version: &str) -> Option<u32> {
    match version.strip_prefix("v1.") {
        Some(digits) => digits.parse().ok().filter(|minor: &u32| minor.to_string() == digits),
        None => (version == "latest").then_some(LATEST),
    }
}

pub fn validate(write: &Write<'_>, object: &Value) -> ApiResult<()> {
    let template = match (write.subresource, write.resource.storage.as_str()) {
        ("", "namespaces") => return validate_namespace(write, object),
        ("" | "ephemeralcontainers", "pods") => "",
        ("", "podtemplates") => "template",
        ("", "cronjobs.batch") => "spec.jobTemplate.spec.template",
        ("", "jobs.batch" | "replicationcontrollers") => "spec.template",
        ("", "deployments.apps" | "replicasets.apps" | "statefulsets.apps" | "daemonsets.apps") => "spec.template",
        _ => return Ok(()),
    };
    let has_policy =
        |namespace: &Value| entries(&namespace["metadata"]["labels"]).any(|(key, _)| key.starts_with(PREFIX));
    let Some(namespace) = write.cx.find("namespaces", "", write.namespace).filter(|it| has_policy(&it.value)) else {
        return Ok(());
    };
    let policy = Policy::of(&namespace.value);
    let pod = if template.is_empty() { object } else { lookup(object, template) };
    if template.is_empty() {
        if write.old.is_some_and(|old| Pod::new(old, LATEST).images() == Pod::new(pod, LATEST).images()) {
            return Ok(());
        }
        if let Some(complaint) = policy.enforce.complaint(pod) {
            return Err(ApiError::forbidden(write.resource, name(pod), format!("violates {complaint}")));
        }
    }
    policy.warn.complaint(pod).into_iter().for_each(|complaint| write.cx.warn(format!("would violate {complaint}")));
    Ok(())
}

fn validate_namespace(write: &Write<'_>, namespace: &Value) -> ApiResult<()> {
    if !entries(&namespace["metadata"]["labels"]).any(|(key, _)| key.starts_with(PREFIX)) {
        return Ok(());
    }
    let (Policy { enforce, errors, .. }, old) = (Policy::of(namespace), write.old.map(Policy::of));
    if !errors.is_empty() && old.as_ref().is_none_or(|old| old.errors != errors) {
        return Err(ApiError::invalid("", "Namespace", name(namespace), errors));
    }
    if old.is_some_and(|old| enforce.minor != old.enforce.minor || enforce.level > old.enforce.level) {
        warn_of_existing_pods(write, name(namespace), enforce);
    }
    Ok(())
}

/// Pods that fail alike share a warning.
fn warn_of_existing_pods(write: &Write<'_>, namespace: &str, standard: Standard) {
    let (pods, mut alike) = (write.cx.list("pods", namespace), BTreeMap::<String, Vec<&str>>::new());
    for pod in &pods {
        let reasons: Vec<&str> = standard.violations(pod).iter().map(|(what, _)| *what).collect();
        if !reasons.is_empty() {
            alike.entry(reasons.join(", ")).or_default().push(name(pod));
        }
    }
    let line = |(reasons, pods): (String, Vec<&str>)| match pods.len() - 1 {
        0 => format!("{}: {reasons}", pods[0]),
        1 => format!("{} (and 1 other pod): {reasons}", pods[0]),
        others => format!("{} (and {others} other pods): {reasons}", pods[0]),
    };
    let mut lines: Vec<String> = alike.into_iter().map(line).collect();
    lines.sort();
    if !lines.is_empty() {
        write.cx.warn(format!(
            "existing pods in namespace {namespace:?} violate the new PodSecurity enforce level \"{standard}\""
        ));
    }
    lines.into_iter().for_each(|line| write.cx.warn(line));
}
