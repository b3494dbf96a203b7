//! A kind cluster, made and deleted by the `kind` program.

use std::{
    ffi::OsStr,
    net::{IpAddr, Ipv4Addr, TcpListener},
    path::Path,
};

use super::{
    Access, Callback, Provider, Target,
    process::{self, Reaper},
    scheduler, temporary_folder, write_file,
};
use crate::{
    error::{Error, Result},
    input::Cluster,
};

/// kind's own default changes with each of its releases.
const DEFAULT_IMAGE: &str = "kindest/node:v1.34.3";
const DESKTOP_HOST: &str = "host.docker.internal";

/// As in `control-plane.sh`: our HPA stands in, node conditions are noticed at once, and a late heartbeat loses no node.
const CONFIGURATION: &str = r#"kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        controllers: "*,bootstrapsigner,tokencleaner,-horizontalpodautoscaling"
        node-monitor-period: 200ms
        node-monitor-grace-period: 24h
        kube-api-qps: "500"
        kube-api-burst: "1000"
"#;

/// kind is always given a kubeconfig of its own, so the user's is never touched.
pub(super) fn start(target: &Target, cluster: &Cluster) -> Result<(Provider, Access)> {
    let kind = process::find("kind")?;
    process::run("docker", &[&"version"]).map_err(|error| match error.kind() {
        crate::error::ErrorKind::Cluster => error.help("is Docker running?"),
        _ => error,
    })?;
    let folder = temporary_folder()?;
    let generated = folder.path().file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = target.option("name").unwrap_or(&generated);
    let access = Access { kubeconfig: folder.path().join("kubeconfig"), context: format!("kind-{name}") };

    if process::run("kind", &[&"get", &"clusters"])?.lines().any(|existing| existing == name) {
        if target.option("reuse").is_none() {
            return Err(Error::input(format!("a kind cluster named {name} exists"))
                .help("add the option `reuse`, or choose another name"));
        }
        write_file(&access.kubeconfig, &process::run("kind", &[&"get", &"kubeconfig", &"--name", &name])?)?;
        return Ok((Provider::Kind { reaper: None, is_new: false, _folder: folder }, access));
    }

    let is_kept = target.option("keep").or(target.option("reuse")).is_some();
    let delete = r#""$1" delete cluster --name "$2" --kubeconfig kubeconfig; rm -rf "$3""#;
    let reaper =
        (!is_kept).then(|| Reaper::new("", delete, folder.path(), &[&kind, &name, &folder.path()])).transpose()?;
    let configuration = folder.path().join("kind.yaml");
    let own_scheduler =
        scheduler::is_configured(cluster).then(|| configure_scheduler(cluster, folder.path())).transpose()?;
    write_file(&configuration, &(CONFIGURATION.to_owned() + &own_scheduler.unwrap_or_default()))?;
    let mut arguments: Vec<&dyn AsRef<OsStr>> = vec![&"create", &"cluster", &"--name", &name, &"--wait", &"5m"];
    arguments.extend([&"--config" as &dyn AsRef<OsStr>, &configuration, &"--kubeconfig", &access.kubeconfig]);
    let image = target.option("image").unwrap_or(DEFAULT_IMAGE);
    arguments.extend([&"--image" as &dyn AsRef<OsStr>, &image]);
    process::run("kind", &arguments)?;
    if is_kept {
        eprintln!("the kind cluster {name} is kept; `kind delete cluster --name {name}` removes it");
    }
    Ok((Provider::Kind { reaper, is_new: true, _folder: folder }, access))
}

/// Writes the scheduler's file, and gives what continues [`CONFIGURATION`] to mount it in the node and then in the pod.
fn configure_scheduler(cluster: &Cluster, folder: &Path) -> Result<String> {
    let (file, inside) = (folder.join(scheduler::FILE), "/etc/towtank/scheduler.json");
    write_file(&file, &scheduler::configuration(cluster, "/etc/kubernetes/scheduler.conf"))?;
    let outside = serde_json::Value::from(file.to_string_lossy());
    Ok(format!(
        "    scheduler:
      extraArgs:
        config: {inside}
      extraVolumes:
        - {{name: config, hostPath: {inside}, mountPath: {inside}, readOnly: true, pathType: File}}
nodes:
  - role: control-plane
    extraMounts:
      - {{hostPath: {outside}, containerPath: {inside}, readOnly: true}}
"
    ))
}

/// On Linux this machine is the gateway of kind's network. Where Docker runs in a virtual machine, a name leads from
/// there to our loopback.
pub(super) fn callback(host: Option<&str>) -> Result<Callback> {
    let through = |host: &str| Ok(Callback { listen: Ipv4Addr::LOCALHOST.into(), host: host.to_owned() });
    if process::run("docker", &[&"info", &"--format", &"{{.OperatingSystem}}"])?.contains("Docker Desktop") {
        return through(DESKTOP_HOST);
    }
    let gateways = process::run(
        "docker",
        &[&"network", &"inspect", &"kind", &"--format", &"{{range .IPAM.Config}}{{.Gateway}} {{end}}"],
    )?;
    let gateway = gateways.split_whitespace().filter_map(|gateway| gateway.parse().ok()).find(IpAddr::is_ipv4);
    match (gateway.filter(|gateway| TcpListener::bind((*gateway, 0)).is_ok()), host) {
        (Some(gateway), _) => Ok(Callback::at(gateway)),
        (None, Some(host)) => through(host),
        (None, None) => Err(Error::cluster("this machine is not the IPv4 gateway of Docker's network `kind`")
            .help(format!("say how a container reaches it, as in callback={DESKTOP_HOST}"))),
    }
}
