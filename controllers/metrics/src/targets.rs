//! The objects that autoscalers scale, which can be of any kind that has a `scale`.

use std::collections::BTreeMap;

use towtank_runtime::{
    ApiError, Context, Feed, Key, ObjectRef, Partial, Resource, View,
    json::{items, json, text},
};

const CRDS: Resource =
    Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");

/// A kind is watched from when it is first asked for, so a cluster without autoscalers pays nothing.
pub struct Targets {
    cx: Context,
    /// By group and kind.
    known: BTreeMap<(String, String), Resource>,
    feeds: BTreeMap<Resource, Feed<Partial>>,
}

#[derive(Clone, Debug, Default)]
pub struct Scale {
    pub wanted: i32,
    pub existing: i32,
    pub selector: String,
    /// The resource version of the target.
    pub version: String,
}

impl Scale {
    pub async fn of(cx: &Context, target: &ObjectRef) -> Result<Self, ApiError> {
        let scale = cx.get(&format!("{}/scale", target.path())).await?;
        let count = |part: &str| scale[part]["replicas"].as_i64().unwrap_or_default() as i32;
        Ok(Self {
            wanted: count("spec"),
            existing: count("status"),
            selector: text(&scale["status"]["selector"]).into(),
            version: text(&scale["metadata"]["resourceVersion"]).into(),
        })
    }

    /// Fails with a conflict if the target has changed since this was read.
    pub async fn replace(&self, cx: &Context, target: &ObjectRef, replicas: i32) -> Result<(), ApiError> {
        let metadata =
            json!({"name": target.key.name, "namespace": target.key.namespace, "resourceVersion": self.version});
        let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": {"replicas": replicas}});
        cx.replace(target, "/scale", &scale).await.map(drop)
    }
}

impl Targets {
    pub fn new(cx: &Context) -> Self {
        Self { cx: cx.clone(), known: BTreeMap::new(), feeds: BTreeMap::new() }
    }

    /// Finds the kind in any version of its group. If there is none, CRDs are watched, since one may bring it.
    pub async fn resolve(&mut self, api_version: &str, kind: &str) -> Result<Resource, ApiError> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let key = (group.to_owned(), kind.to_owned());
        if let Some(resource) = self.known.get(&key) {
            return Ok(resource.clone());
        }
        let Some(resource) = self.discover(group, kind).await? else {
            self.watch(&CRDS);
            return Err(ApiError {
                code: 404,
                ..ApiError::local(format!("no matches for kind {kind:?} in group {group:?}"))
            });
        };
        self.watch(&resource);
        Ok(self.known.entry(key).or_insert(resource).clone())
    }

    async fn discover(&self, group: &str, kind: &str) -> Result<Option<Resource>, ApiError> {
        let (root, versions) = if group.is_empty() {
            ("api", vec!["v1".to_owned()])
        } else {
            let groups = self.cx.get("/apis").await?;
            let named = items(&groups["groups"]).iter().filter(|one| one["name"] == group);
            (
                "apis",
                named.flat_map(|one| items(&one["versions"])).map(|one| text(&one["groupVersion"]).into()).collect(),
            )
        };
        for version in versions {
            let served = self.cx.get(&format!("/{root}/{version}")).await?;
            let names =
                items(&served["resources"]).iter().filter(|one| one["kind"] == kind).map(|one| text(&one["name"]));
            if let Some(plural) = names.into_iter().find(|name| !name.contains('/')) {
                let (kind, plural) = (kind.to_owned().into(), plural.to_owned().into());
                return Ok(Some(Resource { api_version: version.into(), kind, plural }));
            }
        }
        Ok(None)
    }

    pub fn watch(&mut self, resource: &Resource) {
        self.feeds.entry(resource.clone()).or_insert_with(|| self.cx.feed_of(resource));
    }

    /// What has changed among the watched kinds.
    pub fn drain(&self) -> Vec<Key> {
        self.feeds.values().flat_map(Feed::drain).map(|change| change.latest().key()).collect()
    }
}
