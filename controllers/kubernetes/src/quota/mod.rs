//! Keeps each ResourceQuota's status. The API server enforces it, and adds to it what it admits.
//!
//! Upstream: `syncResourceQuota` in `pkg/controller/resourcequota/resource_quota_controller.go`.

mod usage;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towtank_objects::Pod;
use towtank_runtime::*;

use self::usage::{ONE, Scope};
use crate::discovery::{DEFINITIONS, Kinds};

/// The kinds that a quota can count by their bare name too.
const COUNTED_BY_NAME: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceQuota {
    metadata: Meta,
    spec: QuotaSpec,
    status: QuotaStatus,
}

object!(ResourceQuota, "v1", "ResourceQuota", "resourcequotas");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: ResourceList,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct QuotaStatus {
    hard: ResourceList,
    used: ResourceList,
}

pub struct Quotas {
    cx: Context,
    quotas: Feed<ResourceQuota>,
    pods: Feed<Pod>,
    definitions: Feed<Partial>,
    /// The kinds other than pods that some quota limits, and the names it limits them by.
    kinds: Kinds,
    discovered_for: BTreeSet<String>,
}

impl Quotas {
    pub fn new(cx: Context) -> Self {
        let quotas = cx.feed::<ResourceQuota>();
        let (pods, definitions) = (cx.feed().only_beside(&quotas), cx.feed_of(&DEFINITIONS));
        Self { quotas, pods, definitions, kinds: Kinds::default(), discovered_for: BTreeSet::new(), cx }
    }

    async fn usage(&self, quota: &ResourceQuota) -> Result<ResourceList, ApiError> {
        let plain =
            |name: &String| Scope { scope_name: name.clone(), operator: labels::Operator::Exists, values: Vec::new() };
        let scopes: Vec<Scope> =
            quota.spec.scopes.iter().map(plain).chain(quota.spec.scope_selector.match_expressions.clone()).collect();
        let mut total = ResourceList::new();
        for pod in
            self.pods.in_namespace(quota.namespace()).iter().filter(|pod| scopes.iter().all(|scope| scope.covers(pod)))
        {
            usage::add(&mut total, &usage::of_pod(pod));
        }
        for kind in self.kinds.iter().filter(|kind| quota.spec.hard.keys().any(|name| limits(name, &kind.resource))) {
            let mut count = if scopes.is_empty() { kind.items.in_namespace(quota.namespace()).len() } else { 0 };
            let measure = match (kind.resource.group(), &*kind.resource.plural) {
                ("", "services") => Some(usage::of_service as fn(&_) -> _),
                ("", "persistentvolumeclaims") => Some(usage::of_claim as fn(&_) -> _),
                ("resource.k8s.io", "resourceclaims") => Some(usage::of_resource_claim as fn(&_) -> _),
                _ => None,
            };
            if let Some(measure) = measure {
                let list = self.cx.get(&kind.resource.path(quota.namespace())).await?;
                let covered =
                    json::items(&list["items"]).iter().filter(|it| scopes.iter().all(|scope| scope.covers_claim(it)));
                count = covered.map(|object| usage::add(&mut total, &measure(object))).count();
            }
            total.extend(count_names(&kind.resource).map(|name| (name, ONE.times(count as i64))));
        }
        Ok(total)
    }
}

fn count_names(resource: &Resource) -> impl Iterator<Item = String> {
    let (plural, group) = (&*resource.plural, resource.group());
    let bare = (group.is_empty() && COUNTED_BY_NAME.contains(&plural)).then(|| plural.to_owned());
    [format!("count/{plural}{}{group}", if group.is_empty() { "" } else { "." })].into_iter().chain(bare)
}

/// Whether an entry of `hard` is about this kind, which is not pods.
fn limits(name: &str, resource: &Resource) -> bool {
    match (resource.group(), &*resource.plural) {
        ("", "pods") => false,
        ("", "services") if name.starts_with("services.") => true,
        ("", "persistentvolumeclaims") if name == "requests.storage" || name.contains(".storageclass.") => true,
        ("resource.k8s.io", "resourceclaims") if name.ends_with(usage::DEVICES) => true,
        _ => count_names(resource).any(|own| own == name),
    }
}

/// As upstream, the use of a kind that is not served, or of a name that nothing is charged to, stays unknown.
fn can_be_zero(name: &str) -> bool {
    let is_of_class = name.contains(".storageclass.") || name.ends_with(usage::DEVICES);
    name == "count/pods" || name.starts_with("requests.") || is_of_class || !name.contains('/')
}

impl Controller for Quotas {
    type Key = Key;

    fn observe(&mut self, queue: &mut Queue<Key>) {
        for change in self.quotas.drain() {
            match change.alters(|quota| &quota.spec.hard) {
                true => queue.add(change.latest().key()),
                false => queue.add_when_calm(change.latest().key()),
            }
        }
        let mut namespaces = BTreeSet::new();
        if !self.definitions.drain().is_empty() {
            self.discovered_for.clear();
            namespaces.extend(self.quotas.list().iter().map(|quota| quota.namespace().to_owned()));
        }
        let pods = self.pods.drain();
        let resized = pods.iter().filter(|change| {
            !self.quotas.is_empty() && change.alters(|pod| (pod.is_finished(), pod.metadata.generation))
        });
        namespaces.extend(resized.map(|change| change.latest().namespace().to_owned()));
        let others =
            self.kinds.changed().into_iter().flat_map(|kind| kind.items.drain()).filter_map(|(old, new)| new.or(old));
        namespaces.extend(others.map(|item| item.metadata().namespace.to_string()));
        namespaces
            .iter()
            .flat_map(|name| self.quotas.in_namespace(name))
            .for_each(|quota| queue.add_when_calm(quota.key()));
    }

    async fn reconcile(&mut self, key: &Key) -> Result<Wake, ApiError> {
        let Some(quota) = self.quotas.get(key) else { return Ok(Wake::OnChange) };
        let hard = quota.spec.hard.clone();
        if !hard.keys().all(|name| self.discovered_for.contains(name)) {
            let names: BTreeSet<String> = self.discovered_for.iter().chain(hard.keys()).cloned().collect();
            self.kinds.discover(&self.cx, |resource| names.iter().any(|name| limits(name, resource))).await?;
            self.discovered_for = names;
        }
        let total = self.usage(&quota).await?;
        let known = hard.keys().filter(|name| total.contains_key(*name) || can_be_zero(name));
        let used = known.map(|name| (name.clone(), total.get(name).copied().unwrap_or_default())).collect();
        self.cx.update_status(&quota, &quota.status, &QuotaStatus { hard, used }).await?;
        Ok(Wake::OnChange)
    }
}
