//! What a chart expects its own programs to do, although none of them runs.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};
use towtank_cloud::{Assumed, HOOK_ANNOTATION, NeededKind};
use towtank_fakeapi::ApiServer;
use towtank_runtime::{
    Extensions, Key,
    hooks::{AdmissionHandler, AdmissionHook, AdmissionRequest, Operation},
    journal::Journal,
    json::{self, Value, items, text},
};

use crate::{
    error::{Error, Result},
    input::{Manifest, Objects},
    running::Running,
    text::Source,
};

/// Each names the moments at which a tool runs a Job or a pod, and waits for its end.
const HOOK_MARKS: [&str; 2] = ["helm.sh/hook", "argocd.argoproj.io/hook"];

pub(super) fn prepare(running: &Running, api: &ApiServer) -> Result {
    if running.systems.is_bare() {
        return Ok(());
    }
    let kinds = [("batch", "jobs", "/spec/template"), ("", "pods", "")];
    let hooks = kinds.map(|(group, plural, pod_at)| {
        let (assumed, journal) = (running.systems.assumed.clone(), running.runner.journal.clone());
        let mutate = move |request: &AdmissionRequest<'_>, object: &mut Value| {
            let_hook_succeed(request, object, pod_at, &assumed, &journal);
            Ok(())
        };
        AdmissionHook {
            name: "hooks.towtank".to_owned(),
            group: group.to_owned(),
            version: "v1".to_owned(),
            resources: vec![plural.to_owned()],
            operations: vec![Operation::Create],
            handler: AdmissionHandler::Mutate(Arc::new(mutate)),
        }
    });
    api.install(Extensions { admission: hooks.into(), ..Extensions::default() }).map_err(Error::cluster)
}

/// A hook often makes a certificate that the chart's other pods mount. A test is left alone, or it could not fail.
fn let_hook_succeed(
    request: &AdmissionRequest,
    object: &mut Value,
    pod_at: &str,
    assumed: &Assumed,
    journal: &Journal,
) {
    let annotations = &object["metadata"]["annotations"];
    let mut moments = HOOK_MARKS.iter().filter_map(|mark| annotations[*mark].as_str()).flat_map(|all| all.split(','));
    if !moments.any(|moment| !moment.trim().starts_with("test")) {
        return;
    }
    let title = format!("{} {}/{}", text(&object["kind"]), request.namespace, text(&object["metadata"]["name"]));
    let Some(pod) = object.pointer_mut(pod_at) else { return };
    json::object_at(pod, &["metadata", "annotations"]).insert(HOOK_ANNOTATION.into(), "true".into());
    if request.dry_run {
        return;
    }
    for name in names_given_to(&pod["spec"]) {
        for kind in [NeededKind::Secret, NeededKind::ConfigMap] {
            assumed.add(kind, Key::new(request.namespace, name));
        }
    }
    journal
        .warn(None, format!("the hook {title} does not run, so the Secrets and ConfigMaps that it names are assumed"));
}

/// Each word in a pod's commands and variables that could be an object's name.
fn names_given_to(spec: &Value) -> impl Iterator<Item = &str> {
    let containers = items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
    let texts = containers.flat_map(|container| {
        let variables = items(&container["env"]).iter().map(|variable| &variable["value"]);
        items(&container["command"]).iter().chain(items(&container["args"])).chain(variables)
    });
    let words = texts.flat_map(|it| text(it).split(|it: char| !it.is_ascii_alphanumeric() && !"-.".contains(it)));
    words.filter(|word| word.starts_with(|first: char| first.is_ascii_alphanumeric()))
}

/// Only a quick test, of a body in any encoding.
pub(super) fn may_install_kueue(request: &Request<Bytes>) -> bool {
    let (path, body) = (request.uri().path(), request.body());
    request.method() != Method::GET
        && path.contains("/deployments")
        && (path.contains("kueue") || body.windows(5).any(|part| part == b"kueue"))
}

/// The pod template of Kueue's Deployment when it was last seen.
#[derive(Default)]
pub(super) struct KueueDeployment(Value);

impl KueueDeployment {
    /// The real Kueue reads its Configuration when its pod starts, so ours does when that pod would be replaced.
    pub async fn follow(&mut self, running: &Running) -> Result {
        if !running.systems.has_kueue() {
            return Ok(());
        }
        for deployment in running.admin.select(&Objects::of("deployments.apps")).await?.1 {
            let mut manifests = as_written(&deployment)?;
            let (mounted, namespace) = (manifests[0].mounted_config_maps(), manifests[0].namespace());
            let paths: Vec<_> =
                mounted.map(|name| NeededKind::ConfigMap.resource().named(namespace, name).path()).collect();
            for path in paths {
                let reply = running.admin.get(&path).await?;
                manifests.extend(if reply.is_success() { as_written(&reply.body)? } else { Vec::new() });
            }
            if manifests.iter().any(Manifest::holds_kueues_config) {
                let template = &deployment["spec"]["template"];
                let is_new = std::mem::replace(&mut self.0, template.clone()) != *template;
                return if is_new { running.applier().take_kueue_config(&manifests).await } else { Ok(()) };
            }
        }
        Ok(())
    }
}

/// Without what would make it part of a dump.
fn as_written(object: &Value) -> Result<Vec<Manifest>> {
    let mut object = object.clone();
    json::object_at(&mut object, &["metadata"])
        .retain(|key, _| ["name", "namespace", "labels"].contains(&key.as_str()));
    let name = format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
    Manifest::parse(&Source::inline(&name, &serde_yaml::to_string(&object).map_err(Error::cluster)?))
}
