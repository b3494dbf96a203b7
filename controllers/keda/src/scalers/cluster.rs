//! The triggers that read the cluster itself.
//!
//! Upstream: `getMetricValue` in `kubernetes_workload_scaler.go` and `kubernetes_resource_scaler.go`.

use base64::prelude::{BASE64_STANDARD, Engine};
use towtank_objects::{ConfigMap, Pod, PodPhase};
use towtank_runtime::{Feed, Key, LabelSelector, Object, Quantity, Raw, View, selector};

use super::{Resolver, parameters::Parameters, replies, resolve::SECRETS};

pub enum Probe {
    Pods { pods: Feed<Pod>, namespace: String, selector: LabelSelector },
    Data { holders: Feed<Raw>, entry: Entry },
}

/// A number in a ConfigMap or Secret.
pub struct Entry {
    kind: &'static str,
    holder: Key,
    key: String,
    format: &'static str,
    location: String,
    value_type: &'static str,
}

fn counts(pod: &Pod, namespace: &str, selector: &LabelSelector) -> bool {
    let has_ended = matches!(pod.status.phase, PodPhase::Succeeded | PodPhase::Failed);
    !has_ended && pod.namespace() == namespace && selector.matches(&pod.metadata.labels)
}

impl Probe {
    pub fn of_pods(parameters: &Parameters<'_>, resolver: &Resolver<'_>) -> Result<Self, String> {
        let selector = selector::parse(parameters.required("podSelector")?);
        let selector = selector.map_err(|error| format!("error parsing pod selector: {error}"))?;
        let namespace = resolver.owner.key.namespace.to_string();
        let (own_namespace, own_selector) = (namespace.clone(), selector.clone());
        let pods = resolver.cx.feed::<Pod>().only(move |change| {
            let counted = |pod: Option<&Pod>| pod.is_some_and(|pod| counts(pod, &own_namespace, &own_selector));
            counted(change.old.as_deref()) != counted(change.new.as_deref())
        });
        Ok(Self::Pods { pods, namespace, selector })
    }

    pub fn of_data(parameters: &Parameters<'_>, resolver: &Resolver<'_>) -> Result<Self, String> {
        let entry = Entry {
            kind: parameters.one_of("resourceKind", &["ConfigMap", "Secret"])?,
            holder: Key::new(&resolver.owner.key.namespace, parameters.required("resourceName")?),
            key: parameters.required("key")?.into(),
            format: parameters.one_of("format", &["number", "json", "yaml"])?,
            location: parameters.text("valueLocation").unwrap_or_default().into(),
            value_type: parameters.one_of("valueType", &["float64", "int64", "quantity"])?,
        };
        match (entry.format, entry.location.is_empty()) {
            ("number", false) => return Err("valueLocation is only supported with json or yaml format".into()),
            ("json" | "yaml", true) => return Err(format!("valueLocation is required for {} format", entry.format)),
            _ => {}
        }
        let (resource, own) =
            (if entry.kind == "Secret" { SECRETS } else { ConfigMap::RESOURCE }, entry.holder.clone());
        let holders = resolver.cx.feed_of::<Raw>(&resource).only_of(move |holder| holder.key() == own);
        Ok(Self::Data { holders, entry })
    }

    pub async fn synced(&self) {
        match self {
            Self::Pods { pods, .. } => pods.synced().await,
            Self::Data { holders, .. } => holders.synced().await,
        }
    }

    /// Whether what it reads has changed since the last call.
    pub fn take_changes(&self) -> bool {
        match self {
            Self::Pods { pods, .. } => !pods.drain().is_empty(),
            Self::Data { holders, .. } => !holders.drain().is_empty(),
        }
    }

    pub fn read(&self) -> Result<f64, String> {
        match self {
            Self::Pods { pods, namespace, selector } => {
                Ok(pods.in_namespace(namespace).iter().filter(|pod| counts(pod, namespace, selector)).count() as f64)
            }
            Self::Data { holders, entry } => {
                entry.read(holders).map_err(|error| format!("error getting metric value from {}: {error}", entry.kind))
            }
        }
    }
}

impl Entry {
    fn read(&self, holders: &Feed<Raw>) -> Result<f64, String> {
        let Self { kind, holder, key, .. } = self;
        let object = holders.get(holder).ok_or_else(|| format!("error getting {kind} {holder}: not found"))?;
        let stored = object.json["data"][key.as_str()].as_str();
        let stored = stored.ok_or_else(|| format!("key {key} not found in {kind} {holder}"))?;
        let bytes: Vec<u8> =
            if *kind == "Secret" { BASE64_STANDARD.decode(stored).unwrap_or_default() } else { stored.into() };
        let text = String::from_utf8_lossy(&bytes);
        // Errors leave the text out, since it can be a Secret's.
        let number = match (self.format, self.value_type) {
            ("number", "quantity") => text.parse().ok().map(Quantity::as_f64),
            ("number", _) => leading_number(&text),
            (format, _) => {
                let found = replies::document(&bytes, format, &self.location);
                Some(found.map_err(|_| format!("path {} not found in {format}, or it is no number", self.location))?)
            }
        };
        let number = number.ok_or_else(|| format!("error parsing value as {}", self.value_type))?;
        Ok(if self.value_type == "int64" && self.format != "yaml" { number.trunc() } else { number })
    }
}

/// As Go's `Sscanf` reads one, ignoring what follows.
fn leading_number(text: &str) -> Option<f64> {
    let mut words = text.trim_start().split(|letter: char| !letter.is_ascii_digit() && !"+-.eE".contains(letter));
    words.next()?.parse().ok().filter(|number: &f64| number.is_finite())
}
