//! Which keys a Configuration may have. Upstream decodes it strictly, also where towtank reads nothing.
//!
//! The facts are those of `apis/config/v1beta1` and `v1beta2`.

use towtank_runtime::{
    json::{Value, items},
    suggest,
};

use super::{Config, Version, validation::Refusal};
use crate::release::{Release, Rule, rules::config as rules};

/// The keys of the sections that have no type here.
const UNTYPED: [(&str, &[&str]); 12] = [
    ("clientConnection", &["qps", "burst"]),
    ("controller", &["groupKindConcurrency", "cacheSyncTimeout"]),
    ("health", &["healthProbeBindAddress", "readinessEndpointName", "livenessEndpointName"]),
    ("internalCertManagement", &["enable", "webhookServiceName", "webhookSecretName"]),
    (
        "leaderElection",
        &[
            "leaderElect",
            "leaseDuration",
            "renewDeadline",
            "retryPeriod",
            "resourceLock",
            "resourceName",
            "resourceNamespace",
        ],
    ),
    ("metrics.customLabels", &["name", "sourceLabelKey", "sourceAnnotationKey", "sourceKind", "trackedValues"]),
    (
        "multiKueue",
        &[
            "gcInterval",
            "origin",
            "workerLostTimeout",
            "dispatcherName",
            "externalFrameworks",
            "clusterProfile",
            "incrementalDispatcherConfig",
        ],
    ),
    ("multiKueue.clusterProfile", &["accessProviders", "credentialsProviders"]),
    ("queueVisibility", &["clusterQueues", "updateIntervalSeconds"]),
    ("tls", &["minVersion", "cipherSuites", "curvePreferences"]),
    ("visibilityServer", &["bindAddress", "bindPort"]),
    ("webhook", &["port", "host", "certDir"]),
];

/// The keys that only one version of the API has, or only some releases.
const LIMITED: [(&str, Option<Version>, Option<Rule>); 14] = [
    ("fairSharing.enable", Some(Version::V1beta1), None),
    ("integrations.podOptions", Some(Version::V1beta1), None),
    ("queueVisibility", Some(Version::V1beta1), None),
    ("waitForPodsReady.enable", Some(Version::V1beta1), None),
    ("multiKueue.clusterProfile", Some(Version::V1beta2), None),
    ("visibilityServer", Some(Version::V1beta2), None),
    ("metrics.customLabels.sourceKind", Some(Version::V1beta2), Some(rules::HAS_METRIC_LABEL_SOURCES)),
    ("metrics.customLabels.trackedValues", Some(Version::V1beta2), Some(rules::HAS_METRIC_LABEL_SOURCES)),
    ("multiKueue.clusterProfile.accessProviders", Some(Version::V1beta2), Some(rules::HAS_ACCESS_PROVIDERS)),
    ("multiKueue.incrementalDispatcherConfig", Some(Version::V1beta2), Some(rules::HAS_INCREMENTAL_DISPATCHER_CONFIG)),
    ("resources.deviceClassMappings.sources", Some(Version::V1beta2), Some(rules::HAS_DEVICE_CLASS_SOURCES)),
    ("resources.deviceClassMappings.sources.capacity", Some(Version::V1beta2), Some(rules::HAS_CAPACITY_SOURCES)),
    ("resources.quotaCheckStrategy", Some(Version::V1beta2), Some(rules::HAS_QUOTA_CHECK_STRATEGY)),
    ("tls.curvePreferences", None, Some(rules::HAS_CURVE_PREFERENCES)),
];

impl Config {
    pub(super) fn check_keys(&self, written: &Value) -> Result<(), Refusal> {
        for (section, known) in UNTYPED {
            for (path, value) in find(written, section) {
                if !value.is_null() && !value.is_object() {
                    return Err((path, "must be a map".to_owned()));
                }
                let mut keys = value.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
                if let Some(key) = keys.find(|key| !known.contains(key)) {
                    let closest = suggest::closest(key, known.iter().copied());
                    let hint = closest.map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
                    return Err((format!("{path}.{key}"), format!("unknown key `{key}`{hint}")));
                }
            }
        }
        for (key, version, rule) in LIMITED {
            let Some((path, _)) = find(written, key).into_iter().next() else { continue };
            if let Some(rule) = rule.filter(|rule| !self.follows(*rule)) {
                let hint = Release::hint(|release| release.follows(rule));
                return Err((path, format!("Kueue {} has no such key{hint}", self.release)));
            }
            if let Some(version) = version.filter(|version| *version != self.api_version) {
                let name = format!("{version:?}").to_lowercase();
                return Err((path, format!("only `apiVersion: config.kueue.x-k8s.io/{name}` has this key")));
            }
        }
        Ok(())
    }
}

/// The values at a dotted path, each with its own. A list stands for its items.
pub(super) fn find<'a>(written: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    path.split('.').fold(vec![(String::new(), written)], |parents, key| {
        let children = parents.into_iter().filter_map(|(at, parent)| {
            Some((if at.is_empty() { key.to_owned() } else { format!("{at}.{key}") }, parent.get(key)?))
        });
        let spread = |(at, child): (String, &'a Value)| match child.is_array() {
            true => items(child).iter().enumerate().map(|(index, item)| (format!("{at}[{index}]"), item)).collect(),
            false => vec![(at, child)],
        };
        children.flat_map(spread).collect()
    })
}
