//! A pod or template as the checks read it, and the phrases that they share.

use std::collections::BTreeSet;

use towtank_machinery::json::{Value, items, text};

use crate::kinds::values::lookup;

/// What is forbidden, and where the pod has it.
pub type Violation = (&'static str, String);

pub struct Pod<'a> {
    pub annotations: &'a Value,
    pub spec: &'a Value,
    pub containers: Vec<&'a Value>,
    /// The version of the standard that it is held to.
    pub minor: u32,
}

/// Those who break a rule, and with which values.
#[derive(Default)]
pub struct Offenders<'a> {
    pub pod: bool,
    pub containers: Vec<&'a str>,
    pub values: BTreeSet<String>,
}

impl<'a> Pod<'a> {
    pub fn new(pod: &'a Value, minor: u32) -> Self {
        let lists = ["initContainers", "containers", "ephemeralContainers"].map(|list| items(&pod["spec"][list]));
        let containers = lists.into_iter().flatten().collect();
        Self { annotations: &pod["metadata"]["annotations"], spec: &pod["spec"], containers, minor }
    }

    pub fn images(&self) -> Vec<&'a Value> {
        self.containers.iter().map(|container| &container["image"]).collect()
    }

    /// The containers in which `forbidden` finds any value.
    pub fn containers_with(&self, forbidden: impl Fn(&Value) -> Vec<String>) -> Option<Offenders<'a>> {
        let mut offenders = Offenders::default();
        for container in &self.containers {
            let values = forbidden(container);
            offenders.containers.extend((!values.is_empty()).then(|| text(&container["name"])));
            offenders.values.extend(values);
        }
        (!offenders.containers.is_empty()).then_some(offenders)
    }

    /// The containers whose security context has a forbidden value at `path`. It is null when absent.
    pub fn containers_setting(&self, path: &str, is_forbidden: impl Fn(&Value) -> bool) -> Option<Offenders<'a>> {
        self.containers_with(|container| setting(container, path, &is_forbidden))
    }

    /// The same, with the pod's own security context.
    pub fn anyone_setting(&self, path: &str, is_forbidden: impl Fn(&Value) -> bool) -> Option<Offenders<'a>> {
        self.anyone_with(|holder| setting(holder, path, &is_forbidden))
    }

    pub fn anyone_with(&self, forbidden: impl Fn(&Value) -> Vec<String>) -> Option<Offenders<'a>> {
        let (own, mut offenders) = (forbidden(self.spec), self.containers_with(forbidden).unwrap_or_default());
        offenders.pod = !own.is_empty();
        offenders.values.extend(own);
        (!offenders.values.is_empty()).then_some(offenders)
    }

    /// The sentence about containers that add other capabilities than these.
    pub fn capabilities_beyond(&self, allowed: &[&str]) -> Option<String> {
        let found = self.containers_with(|container| {
            let added = items(&container["securityContext"]["capabilities"]["add"]).iter().map(text);
            added.filter(|capability| !allowed.contains(capability)).map(str::to_owned).collect()
        })?;
        Some(format!("{} must not include {} in securityContext.capabilities.add", found.who(), quoted(&found.values)))
    }

    pub fn forbidden_seccomp_profile(&self) -> Option<Violation> {
        let found = self.anyone_setting("seccompProfile.type", is_unconfined)?;
        let (who, types) = (found.who(), quoted(&found.values));
        Some(("seccompProfile", format!("{who} must not set securityContext.seccompProfile.type to {types}")))
    }
}

fn setting(holder: &Value, path: &str, is_forbidden: impl Fn(&Value) -> bool) -> Vec<String> {
    let value = lookup(&holder["securityContext"], path);
    Vec::from_iter(is_forbidden(value).then(|| text(value).to_owned()))
}

pub fn is_unconfined(profile_type: &Value) -> bool {
    profile_type.as_str().is_some_and(|given| !matches!(given, "RuntimeDefault" | "Localhost"))
}

impl Offenders<'_> {
    /// `pod and containers "a", "b"`
    pub fn who(&self) -> String {
        let containers = (!self.containers.is_empty()).then(|| listed("container", &self.containers));
        Vec::from_iter(self.pod.then(|| "pod".to_owned()).into_iter().chain(containers)).join(" and ")
    }
}

pub fn quoted<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("\"{}\"", word.as_ref()))).join(", ")
}

pub fn plural(noun: &str, count: usize) -> String {
    format!("{noun}{}", if count == 1 { "" } else { "s" })
}

/// `volumes "a", "b"`
pub fn listed<T: AsRef<str>>(noun: &str, words: impl IntoIterator<Item = T>) -> String {
    let words = Vec::from_iter(words);
    format!("{} {}", plural(noun, words.len()), quoted(words))
}

pub fn uses(subjects: usize) -> &'static str {
    if subjects == 1 { "uses" } else { "use" }
}
