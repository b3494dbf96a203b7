//! Kubernetes objects as users write them.

use std::{fmt, path::Path, sync::Arc};

use towtank_cloud::KarpenterProfile;
use towtank_runtime::{
    json::{Value, text},
    yaml::Content,
};

use super::{Document, yaml_files};
use crate::{error::Result, text::Source};

/// Stands for the node class of each cloud. No kind has a space in its name.
const ANY_NODE_CLASS: &str = "node class";
/// What others refer to comes first. Kinds that are not listed, workloads among them, follow in the order written.
const DEPENDENCY_ORDER: [&str; 33] = [
    "CustomResourceDefinition",
    "Namespace",
    "PriorityClass",
    "RuntimeClass",
    "CSIDriver",
    "CSINode",
    "StorageClass",
    "CSIStorageCapacity",
    "PersistentVolume",
    "ServiceAccount",
    "ClusterRole",
    "Role",
    "ConfigMap",
    "Secret",
    "LimitRange",
    "ResourceQuota",
    "PersistentVolumeClaim",
    "PodTemplate",
    "Node",
    ANY_NODE_CLASS,
    "NodePool",
    "DaemonSet",
    "Topology",
    "ResourceFlavor",
    "WorkloadPriorityClass",
    "ProvisioningRequestConfig",
    "AdmissionCheck",
    "Cohort",
    "ClusterQueue",
    "LocalQueue",
    "TriggerAuthentication",
    "ClusterTrainingRuntime",
    "TrainingRuntime",
];
/// These name a workload that must exist by then.
const AFTER_WORKLOADS: [&str; 2] = ["HorizontalPodAutoscaler", "ScaledObject"];
/// A dump has so many of these that the position of each field would take more memory than the cluster does.
const NUMEROUS: [&str; 7] = ["ControllerRevision", "Event", "Job", "Node", "Pod", "ReplicaSet", "Workload"];

#[derive(Clone, Debug)]
pub(crate) struct Manifest {
    pub document: Document,
    pub object: Value,
}

impl Manifest {
    /// A file, or every YAML and JSON file below a folder.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let mut manifests = Vec::new();
        for file in yaml_files(path)? {
            manifests.extend(Self::parse(&Source::read(&file)?)?);
        }
        Ok(manifests)
    }

    pub fn parse(source: &Arc<Source>) -> Result<Vec<Self>> {
        Self::from_documents(Document::all_of(source)?)
    }

    /// A `List` gives its items.
    pub fn from_documents(documents: Vec<Document>) -> Result<Vec<Self>> {
        let mut manifests = Vec::new();
        for document in documents {
            let field = |key| document.node.get(key).and_then(|value| value.as_str()).unwrap_or_default();
            if let Some(missing) = ["apiVersion", "kind"].into_iter().find(|key| field(key).is_empty()) {
                let keys = document.node.entries().iter().map(|entry| entry.key.as_str());
                let error = document.error("", format!("this is not a Kubernetes object: it has no `{missing}`"));
                return Err(match towtank_runtime::suggest::closest(missing, keys).filter(|key| *key != missing) {
                    Some(written) => error.help(format!("write `{missing}` for `{written}`")),
                    None => error,
                });
            }
            match document.node.get("items").filter(|_| field("kind").ends_with("List")) {
                Some(list) if !list.is_null() && !matches!(list.content, Content::List(_)) => {
                    return Err(document.error("items", "`items` must be a list").help("start each item with `- `"));
                }
                Some(_) => manifests.extend(Self::from_documents(document.into_items("items").collect())?),
                None => manifests.push(Self::of(document)),
            }
        }
        Ok(manifests)
    }

    fn of(document: Document) -> Self {
        let mut manifest = Self { object: document.node.to_json(), document };
        if manifest.is_dumped() && NUMEROUS.contains(&manifest.kind()) {
            manifest.document.keep_outline();
        }
        manifest
    }

    pub fn in_dependency_order(manifests: &[Self]) -> Vec<&Self> {
        let mut ordered: Vec<&Self> = manifests.iter().collect();
        ordered.sort_by_key(|manifest| {
            let is_node_class = KarpenterProfile::all().any(|it| it.node_class_kind == manifest.kind());
            let own = if is_node_class { ANY_NODE_CLASS } else { manifest.kind() };
            let listed = DEPENDENCY_ORDER.iter().position(|kind| *kind == own);
            listed.unwrap_or(DEPENDENCY_ORDER.len() + usize::from(AFTER_WORKLOADS.contains(&manifest.kind())))
        });
        ordered
    }

    pub fn api_version(&self) -> &str {
        text(&self.object["apiVersion"])
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        text(&self.object["kind"])
    }

    /// Empty if the server is to generate one.
    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        self.object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty()).unwrap_or("default")
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            "" => write!(f, "{} {}*", self.kind(), text(&self.object["metadata"]["generateName"])),
            name => write!(f, "{} {name}", self.kind()),
        }
    }
}
