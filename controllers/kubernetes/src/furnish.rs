//! Keeps an object that every namespace has.

use std::collections::BTreeSet;

use towtank_objects::*;
use towtank_runtime::{
    json::{Value, json},
    *,
};

pub struct Furnisher {
    cx: Context,
    namespaces: Feed<Namespace>,
    resource: Resource,
    objects: Feed<Partial>,
    name: &'static str,
    content: Value,
    /// The namespaces in which someone has written it.
    edited: BTreeSet<String>,
}

impl Furnisher {
    pub fn service_account(cx: Context) -> Self {
        Self::new(cx, Resource::new("v1", "ServiceAccount", "serviceaccounts"), "default", json!({}))
    }

    pub fn root_certificate(cx: Context, authority: &str) -> Self {
        Self::new(cx, ConfigMap::RESOURCE, "kube-root-ca.crt", json!({"data": {"ca.crt": authority}}))
    }

    fn new(cx: Context, resource: Resource, name: &'static str, content: Value) -> Self {
        Self {
            namespaces: cx.feed(),
            objects: cx.feed_of(&resource),
            resource,
            name,
            content,
            edited: BTreeSet::new(),
            cx,
        }
    }
}

impl Controller for Furnisher {
    type Key = String;

    fn observe(&mut self, queue: &mut Queue<String>) {
        self.namespaces.drain().iter().for_each(|change| queue.add(change.latest().name().to_owned()));
        for change in
            self.objects.drain().iter().filter(|change| change.old.is_some() && change.latest().name() == self.name)
        {
            let namespace = change.latest().namespace();
            self.edited.extend(change.new.as_ref().map(|_| namespace.to_owned()));
            queue.add(namespace.to_owned());
        }
    }

    async fn reconcile(&mut self, namespace: &String) -> Result<Wake, ApiError> {
        let is_live = self.namespaces.find("", namespace).is_some_and(|found| !found.is_deleting());
        if is_live && self.objects.find(namespace, self.name).is_none() {
            let mut object = self.content.clone();
            object["metadata"] = json!({"name": self.name, "namespace": namespace});
            self.cx.create(&self.resource, object).await?;
        } else if is_live && self.edited.contains(namespace) && !self.content["data"].is_null() {
            let restored = json!([{"op": "add", "path": "/data", "value": self.content["data"]}]);
            self.cx.patch(&self.resource.named(namespace, self.name), Patch::Json(restored)).await?;
        }
        self.edited.remove(namespace);
        Ok(Wake::OnChange)
    }
}
