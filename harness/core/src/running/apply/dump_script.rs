//! The shell commands that dump all that towtank can start from.

use towtank_runtime::json::text;

use super::unmodelled::WORTH_DUMPING;
use crate::running::systems::{Supplied, derive_crds};

/// Those that a controller or admission reads, but for Secrets and ConfigMaps. Leases tell when the dump was taken.
const BUILT_IN: [&str; 31] = [
    "namespaces",
    "nodes",
    "pods",
    "podtemplates",
    "serviceaccounts",
    "services",
    "limitranges",
    "resourcequotas",
    "persistentvolumeclaims",
    "replicationcontrollers",
    "controllerrevisions.apps",
    "daemonsets.apps",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "cronjobs.batch",
    "jobs.batch",
    "horizontalpodautoscalers.autoscaling",
    "poddisruptionbudgets.policy",
    "priorityclasses.scheduling.k8s.io",
    "runtimeclasses.node.k8s.io",
    "deviceclasses.resource.k8s.io",
    "resourceslices.resource.k8s.io",
    "resourceclaims.resource.k8s.io",
    "resourceclaimtemplates.resource.k8s.io",
    "leases.coordination.k8s.io",
    "persistentvolumes",
    "storageclasses.storage.k8s.io",
    "csidrivers.storage.k8s.io",
    "csinodes.storage.k8s.io",
    "csistoragecapacities.storage.k8s.io",
];
const LINE_WIDTH: usize = 110;

/// `kubectl get a,b` fails whole if the cluster lacks one of the two, so the script asks what is served first.
pub(crate) fn dump_script() -> String {
    let ours = derive_crds(Supplied::default(), &Default::default())()
        .into_iter()
        .map(|crd| text(&crd["metadata"]["name"]).to_owned());
    let others =
        WORTH_DUMPING.into_iter().flat_map(|(group, kinds)| kinds.iter().map(move |kind| resource(kind, group)));
    let mut lines = vec![String::new()];
    for name in BUILT_IN.into_iter().map(str::to_owned).chain(ours).chain(others) {
        match lines.last_mut().filter(|line| line.len() + name.len() < LINE_WIDTH) {
            Some(line) => *line += &format!(" {name}"),
            None => lines.push(format!(" {name}")),
        }
    }
    let kinds = lines.join("\n");
    format!(
        r#"wanted=$(printf '%s\n' \
{})
served=$(kubectl api-resources --verbs=list -o name | grep -Fx "$wanted" | paste -sd, -)
kubectl get "$served" -A -o yaml && echo --- &&
  kubectl get configmaps -A -l app.kubernetes.io/name=kueue -o yaml
"#,
        kinds.replace('\n', " \\\n")
    )
}

fn resource(kind: &str, group: &str) -> String {
    format!("{}{}.{group}", kind.to_lowercase(), if kind.ends_with('s') { "es" } else { "s" })
}
