//! The real Kueue, in place of ours.

use std::ffi::OsStr;

use http::Method;
use tempfile::TempDir;
use towtank_runtime::{
    json::{self, Value, json},
    yaml,
};

use super::{
    Access, Remote, Target, Upstream,
    mount::API_SERVICES,
    process::{self, Reaper},
    skipped, temporary_folder, write_file,
};
use crate::{
    api::Admin,
    error::{Error, Result},
    input::Cluster,
};

/// The keys under `kueue` in a cluster file that are towtank's own.
const OUR_KEYS: [&str; 1] = ["rejectUnknownQueues"];
const VISIBILITY: &str = "visibility.kueue.x-k8s.io";
const CONFIG_MAP: &str = "configmap/kueue-manager-config";
const CONFIG_KEY: &str = "controller_manager_config.yaml";
const DEPLOYMENT: &str = "deployment/kueue-controller-manager";

pub(super) fn check(upstream: &Upstream, target: &Target, cluster: &Cluster) -> Result {
    let is_disposable = target.name == "kind" && target.option("keep").or(target.option("reuse")).is_none();
    let has_no_kubelet = matches!(target.name, "local" | "container");
    match upstream {
        Upstream::Manifest(_) | Upstream::Chart { .. } if !is_disposable => {
            let error =
                Error::input("towtank installs a Kueue release only on a kind cluster that it deletes afterwards");
            return Err(error.help(if has_no_kubelet {
                "no pod runs on this target; use kueue:program=FILE"
            } else {
                "install it yourself, and use `--upstream kueue`"
            }));
        }
        Upstream::Running if has_no_kubelet || is_disposable => {
            return Err(Error::input("no Kueue runs on a new cluster")
                .help("say where it comes from: kueue:manifest=, kueue:chart= or kueue:program="));
        }
        _ => {}
    }
    let configured = cluster.written["kueue"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    for key in configured {
        if OUR_KEYS.contains(&key) {
            return Err(skipped(format!("upstream's Kueue has no `{key}`")));
        }
        if *upstream == Upstream::Running {
            return Err(skipped(format!(
                "it sets `kueue.{key}`, and the Kueue that runs is not towtank's to configure"
            )));
        }
    }
    Ok(())
}

/// The user's program that runs Kueue, for as long as this is kept.
pub(super) struct Program {
    _reaper: Reaper,
    folder: TempDir,
}

impl Program {
    fn check_running(&self) -> Result {
        if !self.folder.path().join("exited").exists() {
            return Ok(());
        }
        let log = std::fs::read_to_string(self.folder.path().join("kueue.log")).unwrap_or_default();
        Err(Error::cluster("the program that runs Kueue has exited").notes(process::last_lines(&log)))
    }
}

pub(super) fn install(upstream: &Upstream, access: &Access, configuration: Value) -> Result<Option<Program>> {
    let kubectl = |arguments: &[&dyn AsRef<OsStr>]| {
        let common: [&dyn AsRef<OsStr>; 4] = [&"--kubeconfig", &access.kubeconfig, &"--context", &access.context];
        process::run("kubectl", &[&common, arguments].concat())
    };
    match upstream {
        Upstream::Running => return Ok(None),
        Upstream::Program(program) => {
            let (folder, absolute) = (temporary_folder()?, |path| std::path::absolute(path).map_err(Error::input));
            let program = program
                .canonicalize()
                .map_err(|error| Error::input(format!("cannot run {}: {error}", program.display())))?;
            write_file(
                &folder.path().join("configuration.json"),
                &configuration.as_object().map_or("{}".into(), |_| configuration.to_string()),
            )?;
            let start = r#"{ KUBECONFIG=$2 "$1" "$3/configuration.json"; : >exited; } </dev/null >kueue.log 2>&1 &"#;
            let clean_up = r#"rm -rf "$3"; kill -KILL 0"#;
            let reaper = Reaper::new(
                start,
                clean_up,
                folder.path(),
                &[&program, &absolute(&access.kubeconfig)?, &folder.path()],
            )?;
            return Ok(Some(Program { _reaper: reaper, folder }));
        }
        Upstream::Manifest(place) => kubectl(&[&"apply", &"--server-side", &"--filename", place])?,
        Upstream::Chart { reference, version } => {
            let version = format!("--version={}", version.as_deref().unwrap_or_default());
            let cluster =
                [&"--kubeconfig" as &dyn AsRef<OsStr>, &access.kubeconfig, &"--kube-context", &access.context];
            let release = [
                &"install" as &dyn AsRef<OsStr>,
                &"--namespace=kueue-system",
                &"--create-namespace",
                &version,
                &"--",
                &"kueue",
                reference,
            ];
            process::run("helm", &[&cluster[..], &release].concat())?
        }
    };
    if configuration.is_object() {
        let shipped = json::parse(kubectl(&[&"-nkueue-system", &"get", &CONFIG_MAP, &"-ojson"])?.as_bytes())
            .map_err(Error::cluster)?;
        let documents = yaml::parse_documents(json::text(&shipped["data"][CONFIG_KEY])).map_err(Error::cluster)?;
        let mut merged = documents.first().map(yaml::Node::to_json).unwrap_or_default();
        json::merge(&mut merged, configuration);
        let patch = json!({"data": {CONFIG_KEY: merged.to_string()}}).to_string();
        kubectl(&[&"-nkueue-system", &"patch", &CONFIG_MAP, &"--type=merge", &"--patch", &patch])?;
        kubectl(&[&"-nkueue-system", &"rollout", &"restart", &DEPLOYMENT])?;
    }
    kubectl(&[&"-nkueue-system", &"rollout", &"status", &DEPLOYMENT, &"--timeout=5m"])?;
    Ok(None)
}

/// A flavor gets its finalizer from Kueue's webhook.
pub(super) async fn until_answering(
    admin: &Admin,
    remote: &Remote,
    cluster: &Cluster,
    program: Option<&Program>,
) -> Result {
    let flavor = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "towtank-probe"}});
    let answers = async || {
        program.into_iter().try_for_each(Program::check_running)?;
        let reply =
            admin.write(Method::POST, "/apis/kueue.x-k8s.io/v1beta2/resourceflavors?dryRun=All", &flavor).await?;
        let is_visible =
            !serves_visibility(cluster) || admin.get(&format!("/apis/{VISIBILITY}/v1beta2")).await?.is_success();
        Ok(reply.is_success() && reply.body["metadata"]["finalizers"].is_array() && is_visible)
    };
    remote.until("upstream's Kueue", answers).await
}

fn serves_visibility(cluster: &Cluster) -> bool {
    cluster.written["kueue"]["featureGates"]["VisibilityOnDemand"] != false
}

/// The names of the visibility API's APIServices.
pub(super) async fn visibility_services(admin: &Admin) -> Result<Vec<String>> {
    let list = admin.get(API_SERVICES).await?.success()?;
    let services = json::items(&list["items"]).iter().filter(|service| service["spec"]["group"] == VISIBILITY);
    Ok(services.map(|service| json::text(&service["metadata"]["name"]).to_owned()).collect())
}

/// A release installs the APIServices even with the gate off. They then answer 503, and no namespace can be deleted.
pub(super) async fn withdraw_visibility(
    admin: &Admin,
    remote: &Remote,
    cluster: &Cluster,
    earlier: &[String],
) -> Result {
    if serves_visibility(cluster) {
        return Ok(());
    }
    for name in visibility_services(admin).await?.iter().filter(|name| !earlier.contains(name)) {
        admin.write(Method::DELETE, &format!("{API_SERVICES}/{name}"), &json!({})).await?.success()?;
        let path = format!("/apis/{VISIBILITY}/{}", name.split('.').next().unwrap_or_default());
        remote.until("the aggregator", async || Ok(admin.get(&path).await?.code == 404)).await?;
    }
    Ok(())
}
