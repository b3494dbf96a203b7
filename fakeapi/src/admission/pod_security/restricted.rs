//! What the level `restricted` adds to `baseline`, in the order in which upstream reports it (`policy/check_*.go`).

use std::collections::BTreeSet;

use towtank_machinery::json::{Value, items, text};

use super::pod::{Pod, Violation, listed, uses};
use crate::kinds::values::{entries, lookup};

const VOLUME_TYPES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub fn check(pod: &Pod<'_>) -> Vec<Violation> {
    let on_linux_since = |minor| pod.minor >= minor && (pod.minor < 25 || pod.spec["os"]["name"] != "windows");
    let escalating = pod.containers_setting("allowPrivilegeEscalation", |flag| *flag != false).map(|found| {
        (
            "allowPrivilegeEscalation != false",
            format!("{} must set securityContext.allowPrivilegeEscalation=false", found.who()),
        )
    });
    let root = pod.anyone_setting("runAsUser", |user| user.as_i64() == Some(0));
    let all = [
        escalating.filter(|_| on_linux_since(8)),
        capabilities(pod).filter(|_| on_linux_since(22)),
        volumes(pod),
        non_root(pod),
        root.map(|found| ("runAsUser=0", format!("{} must not set runAsUser=0", found.who())))
            .filter(|_| pod.minor >= 23),
        seccomp(pod).filter(|_| on_linux_since(19)),
    ];
    all.into_iter().flatten().collect()
}

fn capabilities(pod: &Pod<'_>) -> Option<Violation> {
    let keeping = pod.containers_setting("capabilities.drop", |dropped| !items(dropped).contains(&"ALL".into()));
    let keeping = keeping.map(|found| format!(r#"{} must set securityContext.capabilities.drop=["ALL"]"#, found.who()));
    let details = Vec::from_iter(keeping.into_iter().chain(pod.capabilities_beyond(&["NET_BIND_SERVICE"])));
    (!details.is_empty()).then(|| ("unrestricted capabilities", details.join("; ")))
}

fn volumes(pod: &Pod<'_>) -> Option<Violation> {
    let found = items(&pod.spec["volumes"]).iter().filter_map(|volume| {
        let (kind, _) = entries(volume).find(|(key, _)| *key != "name" && !VOLUME_TYPES.contains(&key.as_str()))?;
        Some((text(&volume["name"]), kind.as_str()))
    });
    let (names, types): (Vec<&str>, BTreeSet<&str>) = found.unzip();
    let detail =
        format!("{} {} {}", listed("volume", &names), uses(names.len()), listed("restricted volume type", types));
    (!names.is_empty()).then_some(("restricted volume types", detail))
}

/// The containers that leave a setting to a pod which lacks it too.
fn leaving_unset(pod: &Pod<'_>, path: &str) -> Option<String> {
    let is_inherited = !lookup(&pod.spec["securityContext"], path).is_null();
    pod.containers_setting(path, Value::is_null)
        .filter(|_| !is_inherited)
        .map(|found| format!("pod or {}", found.who()))
}

fn non_root(pod: &Pod<'_>) -> Option<Violation> {
    let detail = match pod.anyone_setting("runAsNonRoot", |flag| *flag == false) {
        Some(found) => format!("{} must not set securityContext.runAsNonRoot=false", found.who()),
        None => format!("{} must set securityContext.runAsNonRoot=true", leaving_unset(pod, "runAsNonRoot")?),
    };
    Some(("runAsNonRoot != true", detail))
}

fn seccomp(pod: &Pod<'_>) -> Option<Violation> {
    pod.forbidden_seccomp_profile().or_else(|| {
        let who = leaving_unset(pod, "seccompProfile.type")?;
        Some((
            "seccompProfile",
            format!(r#"{who} must set securityContext.seccompProfile.type to "RuntimeDefault" or "Localhost""#),
        ))
    })
}
