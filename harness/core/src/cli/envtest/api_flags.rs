//! What kube-apiserver's flags mean here. Each is followed, changes no outcome, or gives a warning.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use towtank_fakeapi::{Flags, User};

use super::arguments::{Arguments, invalid, required};
use crate::error::{Error, Result};

/// The starts of the names of flags that tune or watch the process, and that no client can tell.
const HARMLESS: [&str; 36] = [
    "alsologtostderr",
    "contention-profiling",
    "delete-collection-workers",
    "disable-http2-serving",
    "disabled-metrics",
    "enable-aggregator-routing",
    "enable-logs-handler",
    "enable-priority-and-fairness",
    "etcd-",
    "external-hostname",
    "goaway-chance",
    "http2-",
    "insecure-bind-address",
    "kubelet-",
    "lease-reuse-",
    "livez-",
    "log-",
    "logging-format",
    "logtostderr",
    "max-connection-",
    "max-mutating-requests-inflight",
    "max-requests-inflight",
    "min-request-timeout",
    "permit-",
    "profiling",
    "proxy-client-",
    "request-timeout",
    "service-account-key-file",
    "service-account-signing-key-file",
    "shutdown-",
    "storage-",
    "tls-cipher-suites",
    "tls-min-version",
    "tracing-",
    "vmodule",
    "watch-cache",
];

/// Values that say what the server does anyway.
const DEFAULTS: [(&str, &str); 7] = [
    ("allow-privileged", "true"),
    ("default-not-ready-toleration-seconds", "300"),
    ("default-unreachable-toleration-seconds", "300"),
    ("emulated-version", "1.34"),
    ("enable-garbage-collector", "true"),
    ("insecure-port", "0"),
    ("service-account-lookup", "true"),
];

/// Gates that suites turn on for older releases, and that 1.34 has on anyway.
const OPEN_GATES: [&str; 6] = [
    "CustomResourceFieldSelectors",
    "DynamicResourceAllocation",
    "InPlacePodVerticalScaling",
    "JobManagedBy",
    "JobSuccessPolicy",
    "SidecarContainers",
];

pub(super) struct Settings {
    pub flags: Flags,
    pub bind_address: IpAddr,
    pub advertise_address: IpAddr,
    pub service_cidr: String,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
    pub etcd: Option<String>,
    /// What may change an outcome and is not followed, as it was written.
    pub ignored: Vec<String>,
}

impl Settings {
    pub fn read(mut arguments: Arguments) -> Result<Self> {
        let mut ignored = Vec::new();
        let folder: Option<PathBuf> = arguments.take("cert-dir")?;
        let mut file = |flag, name| {
            let given = arguments.take(flag)?;
            given.or_else(|| Some(folder.as_ref()?.join(name))).ok_or_else(|| required("cert-dir"))
        };
        let (certificate, key) =
            (file("tls-cert-file", "apiserver.crt")?, file("tls-private-key-file", "apiserver.key")?);
        let bind_address = arguments.take("bind-address")?.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let service_cidr = service_cidr(&mut arguments, &mut ignored);
        let standard = Flags::default();
        let flags = Flags {
            service_cluster_ips: addresses(&service_cidr)
                .ok_or_else(|| invalid(RANGE, &service_cidr, "it must be a CIDR from /12 to /30"))?,
            service_node_ports: node_ports(&mut arguments)?.unwrap_or(standard.service_node_ports),
            secure_port: arguments
                .take("secure-port")?
                .filter(|port| *port > 0)
                .ok_or_else(|| required("secure-port"))?,
            admission_plugins: admission_plugins(&mut arguments, &mut ignored)?,
            feature_gates: feature_gates(&mut arguments, &mut ignored)?,
            always_allow: always_allow(&mut arguments, &mut ignored),
            anonymous_auth: arguments.take("anonymous-auth")?.unwrap_or(true),
            service_account_issuer: (arguments.take_list("service-account-issuer").into_iter().next())
                .unwrap_or(standard.service_account_issuer),
            api_audiences: arguments.take_list("api-audiences"),
            tokens: arguments
                .take::<PathBuf>("token-auth-file")?
                .as_deref()
                .map(tokens)
                .transpose()?
                .unwrap_or_default(),
            random_uids: true,
            own_objects: Vec::new(),
        };
        let advertise_address = arguments.take("advertise-address")?.unwrap_or(bind_address);
        let client_ca = arguments.take("client-ca-file")?;
        let etcd = arguments.take_list("etcd-servers").into_iter().next();
        for (name, values) in arguments.into_rest() {
            let is_harmless = name == "v" || HARMLESS.iter().any(|start| name.starts_with(start));
            let notable = values.iter().filter(|value| !is_harmless && !DEFAULTS.contains(&(&name, value)));
            ignored.extend(notable.filter(|value| !value.is_empty()).map(|value| format!("--{name}={value}")));
        }
        Ok(Self { flags, bind_address, advertise_address, service_cidr, certificate, key, client_ca, etcd, ignored })
    }
}

const RANGE: &str = "service-cluster-ip-range";

fn service_cidr(arguments: &mut Arguments, ignored: &mut Vec<String>) -> String {
    let (v6, mut v4): (Vec<_>, Vec<_>) = arguments.take_list(RANGE).into_iter().partition(|cidr| cidr.contains(':'));
    ignored.extend(v6.iter().map(|cidr| format!("--{RANGE}={cidr}")));
    v4.pop().unwrap_or_else(|| "10.0.0.0/24".into())
}

/// All but the network's own address and its broadcast address.
fn addresses(cidr: &str) -> Option<RangeInclusive<Ipv4Addr>> {
    let (address, length) = cidr.split_once('/')?;
    let host_mask = u32::MAX >> length.parse::<u32>().ok().filter(|length| (12..=30).contains(length))?;
    let network = address.parse::<Ipv4Addr>().ok()?.to_bits() & !host_mask;
    Some(Ipv4Addr::from_bits(network + 1)..=Ipv4Addr::from_bits((network | host_mask) - 1))
}

fn node_ports(arguments: &mut Arguments) -> Result<Option<RangeInclusive<u32>>> {
    const FLAG: &str = "service-node-port-range";
    let Some(text) = arguments.take::<String>(FLAG)? else { return Ok(None) };
    let port = |text: &str| text.parse::<u16>().ok().map(u32::from);
    let range = text.split_once('-').and_then(|(low, high)| Some(port(low)?..=port(high)?));
    range.filter(|range| !range.is_empty()).map(Some).ok_or_else(|| invalid(FLAG, &text, "it must be like 30000-32767"))
}

fn admission_plugins(arguments: &mut Arguments, ignored: &mut Vec<String>) -> Result<BTreeMap<String, bool>> {
    let mut plugins = BTreeMap::new();
    for (flag, is_on) in [("disable-admission-plugins", false), ("enable-admission-plugins", true)] {
        for name in arguments.take_list(flag) {
            if is_on && !Flags::ADMISSION_PLUGINS.contains(&name.as_str()) {
                ignored.push(format!("--{flag}={name}"));
            }
            if plugins.insert(name.clone(), is_on) == Some(!is_on) {
                return Err(Error::input(format!(
                    "[{name}] in enable-admission-plugins and disable-admission-plugins overlapped"
                )));
            }
        }
    }
    // Upstream has it on unless it is turned off, as envtest does.
    plugins.entry("ServiceAccount".into()).or_insert(true);
    Ok(plugins)
}

fn feature_gates(arguments: &mut Arguments, ignored: &mut Vec<String>) -> Result<BTreeSet<String>> {
    const FLAG: &str = "feature-gates";
    let mut gates = BTreeMap::new();
    for entry in arguments.take_list(FLAG) {
        let setting = entry.split_once('=').and_then(|(name, on)| Some((name, on.trim().to_lowercase().parse().ok()?)));
        let (name, is_on): (_, bool) = setting.ok_or_else(|| invalid(FLAG, &entry, "it must be like Gate=true"))?;
        gates.insert(name.trim().to_owned(), is_on);
    }
    let is_followed = |name: &str, is_on| Flags::FEATURE_GATES.contains(&name) || (is_on && OPEN_GATES.contains(&name));
    let others = gates.iter().filter(|(name, is_on)| !is_followed(name, **is_on));
    ignored.extend(others.map(|(name, is_on)| format!("--{FLAG}={name}={is_on}")));
    Ok(gates.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect())
}

/// Without the flag upstream allows all.
fn always_allow(arguments: &mut Arguments, ignored: &mut Vec<String>) -> bool {
    let modes = arguments.take_list("authorization-mode");
    let others = modes.iter().filter(|mode| !matches!(mode.as_str(), "RBAC" | "AlwaysAllow"));
    ignored.extend(others.map(|mode| format!("--authorization-mode={mode}")));
    (modes.is_empty() && !arguments.has("authorization-config")) || modes.iter().any(|mode| mode == "AlwaysAllow")
}

/// Each row has a token, a user's name, a UID, and perhaps groups.
fn tokens(path: &Path) -> Result<BTreeMap<String, User>> {
    let failed = |why: &dyn std::fmt::Display| Error::input(format!("cannot read {}: {why}", path.display()));
    let file = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_path(path);
    let mut users = BTreeMap::new();
    for row in file.map_err(|why| failed(&why))?.records() {
        let row = row.map_err(|why| failed(&why))?;
        let [token, name, uid, ref groups @ ..] = row.iter().collect::<Vec<_>>()[..] else {
            let line = row.position().map_or(0, csv::Position::line);
            return Err(failed(&format_args!("line {line} needs a token, a user's name and a UID")));
        };
        let groups = groups.first().into_iter().flat_map(|list| list.split(',')).map(Into::into).collect();
        users.insert(token.to_owned(), User { name: name.into(), uid: uid.into(), groups, ..User::default() });
    }
    users.remove("");
    Ok(users)
}
