//! The checks of the level `baseline`, in the order in which upstream reports them (`policy/check_*.go`).

use towtank_machinery::json::{Value, items, text};

use super::pod::{Pod, Violation, is_unconfined, listed, plural, quoted, uses};
use crate::kinds::values::{entries, items_at, text_at};

const CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const HANDLERS: [&str; 5] =
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"];

/// Under `restricted`, the checks that it has stricter forms of are left out.
pub fn check(pod: &Pod<'_>, is_restricted: bool) -> Vec<Violation> {
    let stands = |replaced_since| !is_restricted || pod.minor < replaced_since;
    let privileged = pod.containers_setting("privileged", |flag| *flag == true);
    let proc_mount = pod.containers_setting("procMount", |mount| !mount.is_null() && *mount != "Default");
    let all = [
        app_armor(pod),
        pod.capabilities_beyond(&CAPABILITIES)
            .map(|detail| ("non-default capabilities", detail))
            .filter(|_| stands(22)),
        host_namespaces(pod),
        host_paths(pod).filter(|_| stands(0)),
        host_ports(pod),
        handler_hosts(pod).filter(|_| pod.minor >= 34),
        privileged.map(|it| ("privileged", format!("{} must not set securityContext.privileged=true", it.who()))),
        proc_mount.map(|it| {
            ("procMount", format!("{} must not set securityContext.procMount to {}", it.who(), quoted(&it.values)))
        }),
        se_linux(pod),
        if pod.minor < 19 { seccomp_annotations(pod) } else { pod.forbidden_seccomp_profile().filter(|_| stands(19)) },
        sysctls(pod),
        host_process(pod),
    ];
    all.into_iter().flatten().collect()
}

fn is_confining(annotation: &Value) -> bool {
    *annotation == "runtime/default" || text(annotation).starts_with("localhost/")
}

fn app_armor(pod: &Pod<'_>) -> Option<Violation> {
    let found = pod.anyone_setting("appArmorProfile.type", is_unconfined);
    let (mut who, mut values): (Vec<_>, Vec<_>) =
        found.map(|it| (vec![it.who()], Vec::from_iter(it.values))).unwrap_or_default();
    let annotations = entries(pod.annotations).filter(|(key, value)| {
        key.starts_with("container.apparmor.security.beta.kubernetes.io/") && **value != "" && !is_confining(value)
    });
    let annotations: Vec<String> = annotations.map(|(key, value)| format!("{key}={value}")).collect();
    who.extend((!annotations.is_empty()).then(|| plural("annotation", annotations.len())));
    values.extend(annotations);
    let what = if values.len() == 1 { "forbidden AppArmor profile" } else { "forbidden AppArmor profiles" };
    (!who.is_empty())
        .then(|| (what, format!("{} must not set AppArmor profile type to {}", who.join(" and "), quoted(values))))
}

fn host_namespaces(pod: &Pod<'_>) -> Option<Violation> {
    let shared = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|flag| pod.spec[*flag] == true);
    let shared: Vec<String> = shared.map(|flag| format!("{flag}=true")).collect();
    (!shared.is_empty()).then(|| ("host namespaces", shared.join(", ")))
}

fn host_paths(pod: &Pod<'_>) -> Option<Violation> {
    let volumes = items(&pod.spec["volumes"]).iter().filter(|volume| !volume["hostPath"].is_null());
    let names: Vec<&str> = volumes.map(|volume| text(&volume["name"])).collect();
    (!names.is_empty()).then(|| ("hostPath volumes", listed("volume", names)))
}

fn host_ports(pod: &Pod<'_>) -> Option<Violation> {
    let found = pod.containers_with(|container| {
        items(&container["ports"]).iter().filter_map(|port| port.get("hostPort")).map(Value::to_string).collect()
    })?;
    let (who, verb, noun) = (found.who(), uses(found.containers.len()), plural("hostPort", found.values.len()));
    Some(("hostPort", format!("{who} {verb} {noun} {}", Vec::from_iter(found.values).join(", "))))
}

fn handler_hosts(pod: &Pod<'_>) -> Option<Violation> {
    let mut found = pod.containers_with(|container| {
        let paths =
            HANDLERS.iter().flat_map(|handler| ["httpGet", "tcpSocket"].map(|how| format!("{handler}.{how}.host")));
        paths.map(|path| text_at(container, &path).to_owned()).filter(|host| !host.is_empty()).collect()
    })?;
    found.containers.sort_unstable();
    let what = "probe or lifecycle host";
    Some((what, format!("{} {} {}", found.who(), uses(found.containers.len()), listed(what, &found.values))))
}

fn se_linux(pod: &Pod<'_>) -> Option<Violation> {
    let is_allowed = |kind: &str| {
        matches!(kind, "" | "container_t" | "container_init_t" | "container_kvm_t")
            || kind == "container_engine_t" && pod.minor >= 31
    };
    let found = pod.anyone_with(|holder| {
        let options = &holder["securityContext"]["seLinuxOptions"];
        let kind = Some(text(&options["type"])).filter(|kind| !is_allowed(kind)).map(|kind| format!("type {kind}"));
        ["user", "role"].into_iter().filter(|key| options.get(key).is_some()).map(str::to_owned).chain(kind).collect()
    })?;
    let types: Vec<&str> = found.values.iter().filter_map(|value| value.strip_prefix("type ")).collect();
    let set = ["user", "role"]
        .into_iter()
        .filter(|key| found.values.contains(*key))
        .map(|key| format!("{key} may not be set"));
    let details = Vec::from_iter((!types.is_empty()).then(|| listed("type", &types)).into_iter().chain(set)).join("; ");
    Some(("seLinuxOptions", format!("{} set forbidden securityContext.seLinuxOptions: {details}", found.who())))
}

fn seccomp_annotations(pod: &Pod<'_>) -> Option<Violation> {
    let applies = |key: &str| match key.strip_prefix("container.seccomp.security.alpha.kubernetes.io/") {
        Some(name) => pod.containers.iter().any(|container| container["name"] == name),
        None => key == "seccomp.security.alpha.kubernetes.io/pod",
    };
    let found = entries(pod.annotations)
        .filter(|(key, value)| applies(key) && !is_confining(value) && **value != "docker/default");
    let found: Vec<String> = found.map(|(key, value)| format!("{key}={value}")).collect();
    (!found.is_empty())
        .then(|| ("seccompProfile", format!("forbidden {} {}", plural("annotation", found.len()), found.join(", "))))
}

fn sysctls(pod: &Pod<'_>) -> Option<Violation> {
    let allowed_since = |name: &str| match name.strip_prefix("net.ipv4.") {
        Some("ip_local_port_range" | "tcp_syncookies" | "ping_group_range" | "ip_unprivileged_port_start") => Some(0),
        Some("ip_local_reserved_ports") => Some(27),
        Some("tcp_keepalive_time" | "tcp_fin_timeout" | "tcp_keepalive_intvl" | "tcp_keepalive_probes") => Some(29),
        Some("tcp_rmem" | "tcp_wmem") => Some(32),
        _ => (name == "kernel.shm_rmid_forced").then_some(0),
    };
    let names = items_at(pod.spec, "securityContext.sysctls").iter().map(|sysctl| text(&sysctl["name"]));
    let names: Vec<&str> = names.filter(|name| allowed_since(name).is_none_or(|since| pod.minor < since)).collect();
    (!names.is_empty()).then(|| ("forbidden sysctls", names.join(", ")))
}

fn host_process(pod: &Pod<'_>) -> Option<Violation> {
    let found = pod.anyone_setting("windowsOptions.hostProcess", |flag| *flag == true)?;
    Some(("hostProcess", format!("{} must not set securityContext.windowsOptions.hostProcess=true", found.who())))
}
