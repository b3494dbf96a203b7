//! The paths that describe the server: discovery in both its forms, the version and health.

use std::cmp::Reverse;

use serde_json::{Value, json};
use towtank_machinery::json;

use crate::context::Context;
use crate::error::ApiError;
use crate::kinds;
use crate::resource::Resource;
use crate::strategy::Reply;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

struct Group {
    name: String,
    /// The preferred one is first.
    versions: Vec<(String, Vec<Entry>)>,
}

/// A resource or a subresource.
#[derive(Default)]
struct Entry {
    resource: String,
    subresource: String,
    singular: String,
    namespaced: bool,
    kind: String,
    /// Of a kind from another group.
    group_version: Option<(&'static str, &'static str)>,
    verbs: Vec<String>,
    short_names: Vec<String>,
    categories: Vec<String>,
}

pub fn serve(cx: &Context<'_>, path: &str, accept: &str) -> Reply {
    let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
    let body = match segments.as_slice() {
        ["healthz" | "livez" | "readyz"] | ["healthz" | "livez" | "readyz", "ping" | "log" | "etcd"] => {
            return plain_text(200, "ok");
        }
        ["version"] => Some(version()),
        [root @ ("api" | "apis")] if wants_aggregated(accept) => {
            let groups = groups(cx, |name| name.is_empty() == (*root == "api"));
            let items: Value = groups.iter().map(Group::aggregated).collect();
            let list = json!({"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items});
            return Reply::Raw { code: 200, content_type: AGGREGATED, body: json::to_bytes(&list).into() };
        }
        ["api"] => Some(json!({
            "kind": "APIVersions",
            "versions": ["v1"],
            "serverAddressByClientCIDRs": [{"clientCIDR": "0.0.0.0/0", "serverAddress": "127.0.0.1:443"}],
        })),
        ["apis"] => {
            let groups: Value = groups(cx, |name| !name.is_empty()).iter().map(Group::summary).collect();
            Some(json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups}))
        }
        ["apis", name] => groups(cx, |known| known == *name).first().map(|group| {
            let mut summary = group.summary();
            json::merge(&mut summary, json!({"kind": "APIGroup", "apiVersion": "v1"}));
            summary
        }),
        ["api", version] => resource_list(cx, "", version),
        ["apis", group, version] => resource_list(cx, group, version),
        [""] => Some(json!({"paths": root_paths(cx)})),
        _ => None,
    };
    body.map_or_else(|| not_found(path), |body| Reply::Json(200, body))
}

/// Only the built-in groups answer an unknown path with a `Status`.
pub fn not_found(path: &str) -> Reply {
    let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next());
    if path.starts_with("/api/") || kinds::resources().iter().any(|resource| Some(resource.group.as_str()) == group) {
        return Reply::Json(404, ApiError::unknown_path().to_status());
    }
    plain_text(404, "404 page not found\n")
}

fn plain_text(code: u16, text: &'static str) -> Reply {
    Reply::Raw { code, content_type: "text/plain; charset=utf-8", body: text.into() }
}

fn wants_aggregated(accept: &str) -> bool {
    let first = accept.split(',').find(|choice| !choice.contains("protobuf") && !choice.contains("v=v2beta1"));
    first.is_some_and(|choice| choice.contains("as=APIGroupDiscoveryList"))
}

fn version() -> Value {
    json!({
        "major": "1",
        "minor": "34",
        "emulationMajor": "1",
        "emulationMinor": "34",
        "minCompatibilityMajor": "1",
        "minCompatibilityMinor": "33",
        "gitVersion": "v1.34.3+towtank",
        "gitCommit": "0000000000000000000000000000000000000000",
        "gitTreeState": "clean",
        "buildDate": "1970-01-01T00:00:00Z",
        "goVersion": "none",
        "compiler": "rustc",
        "platform": "linux/amd64",
    })
}

fn root_paths(cx: &Context<'_>) -> Vec<String> {
    let fixed = ["/api", "/api/v1", "/apis", "/healthz", "/livez", "/openapi/v2", "/openapi/v3", "/readyz", "/version"];
    let mut paths = Vec::from(fixed.map(String::from));
    for Group { name, versions } in &groups(cx, |name| !name.is_empty()) {
        paths.push(format!("/apis/{name}"));
        paths.extend(versions.iter().map(|(version, _)| format!("/apis/{name}/{version}")));
    }
    paths.sort();
    paths
}

fn resource_list(cx: &Context<'_>, group: &str, version: &str) -> Option<Value> {
    let group = groups(cx, |known| known == group).pop()?;
    let (_, entries) = group.versions.iter().find(|(known, _)| known == version)?;
    let resources: Value = entries.iter().map(Entry::plain).collect();
    Some(
        json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group.qualify(version), "resources": resources}),
    )
}

fn groups(cx: &Context<'_>, is_wanted: impl Fn(&str) -> bool) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut add = |name: &str, version: &str, entries: Vec<Entry>| {
        let group =
            find_or_push(&mut groups, |group| group.name == name, || Group { name: name.into(), versions: vec![] });
        find_or_push(&mut group.versions, |(known, _)| known == version, || (version.into(), vec![])).1.extend(entries);
    };
    for resource in cx.state.registry.borrow().served_in(&is_wanted) {
        add(&resource.group, &resource.version, entries(&resource));
    }
    for api in cx.state.registry.borrow().aggregated.iter().filter(|api| is_wanted(&api.group)) {
        let entries = api.resources.iter().map(|served| {
            let (resource, subresource) = served.name.split_once('/').unwrap_or((&served.name, ""));
            Entry {
                resource: resource.into(),
                subresource: subresource.into(),
                namespaced: served.namespaced,
                kind: served.kind.clone(),
                verbs: served.verbs.clone(),
                ..Entry::default()
            }
        });
        add(&api.group, &api.version, entries.collect());
    }
    for group in &mut groups {
        group.versions.sort_by_cached_key(|(version, _)| version_rank(version));
        for (_, entries) in &mut group.versions {
            entries.sort_by(|a, b| (&a.resource, &a.subresource).cmp(&(&b.resource, &b.subresource)));
        }
    }
    groups
}

fn find_or_push<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let index = items.iter().position(wanted).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    });
    &mut items[index]
}

/// Sorts GA before beta before alpha, higher numbers first, and then other names by the alphabet.
pub fn version_rank(version: &str) -> (u8, Reverse<(u64, u64)>, String) {
    let numbered = version.strip_prefix('v').and_then(|rest| {
        let staged = |stage, rank| {
            let (major, minor) = rest.split_once(stage)?;
            Some((rank, (major.parse().ok()?, minor.parse().ok()?)))
        };
        rest.parse().ok().map(|major| (0, (major, 0))).or_else(|| staged("beta", 1)).or_else(|| staged("alpha", 2))
    });
    let (stage, numbers) = numbered.unwrap_or((3, (0, 0)));
    (stage, Reverse(numbers), version.into())
}

fn entries(resource: &Resource) -> Vec<Entry> {
    let entry = |verbs: &[&str]| Entry {
        resource: resource.plural.clone(),
        namespaced: resource.namespaced,
        kind: resource.kind.clone(),
        verbs: verbs.iter().map(|verb| (*verb).into()).collect(),
        ..Entry::default()
    };
    let mut entries = vec![Entry {
        singular: resource.singular.clone(),
        short_names: resource.short_names.clone(),
        categories: resource.categories.clone(),
        ..entry(resource.verbs)
    }];
    for subresource in &resource.subresources {
        let mut entry = Entry { subresource: subresource.name.into(), ..entry(subresource.verbs) };
        if let Some((group, version, kind)) = subresource.kind {
            entry.kind = kind.into();
            entry.group_version = (group != resource.group).then_some((group, version));
        }
        entries.push(entry);
    }
    entries
}

impl Group {
    fn qualify(&self, version: &str) -> String {
        if self.name.is_empty() { version.into() } else { format!("{}/{version}", self.name) }
    }

    fn summary(&self) -> Value {
        let versions =
            self.versions.iter().map(|(name, _)| json!({"groupVersion": self.qualify(name), "version": name}));
        let versions: Value = versions.collect();
        json!({"name": self.name, "preferredVersion": versions[0], "versions": versions})
    }

    fn aggregated(&self) -> Value {
        let versions = self.versions.iter().map(|(version, entries)| {
            let families = entries.chunk_by(|a, b| a.resource == b.resource);
            let resources: Value = families.map(|family| self.aggregated_resource(version, family)).collect();
            json!({"version": version, "resources": resources, "freshness": "Current"})
        });
        let metadata = if self.name.is_empty() { json!({}) } else { json!({"name": self.name}) };
        json!({"metadata": metadata, "versions": versions.collect::<Value>()})
    }

    fn aggregated_resource(&self, version: &str, family: &[Entry]) -> Value {
        let kind = |entry: &Entry| {
            let (group, version) = entry.group_version.unwrap_or((&self.name, version));
            json!({"group": group, "version": version, "kind": entry.kind})
        };
        let first = &family[0];
        let scope = if first.namespaced { "Namespaced" } else { "Cluster" };
        let mut resource =
            json!({"resource": first.resource, "scope": scope, "singularResource": first.singular, "verbs": []});
        for entry in family {
            if entry.subresource.is_empty() {
                json::merge(&mut resource, json!({"responseKind": kind(entry), "verbs": entry.verbs}));
                entry.add_aliases(&mut resource);
            } else {
                let subresource =
                    json!({"subresource": entry.subresource, "responseKind": kind(entry), "verbs": entry.verbs});
                json::list_at(&mut resource, &[], "subresources").push(subresource);
            }
        }
        resource
    }
}

impl Entry {
    fn plain(&self) -> Value {
        let Self { resource, subresource, singular, namespaced, kind, verbs, .. } = self;
        let name = if subresource.is_empty() { resource.clone() } else { format!("{resource}/{subresource}") };
        let mut plain =
            json!({"name": name, "singularName": singular, "namespaced": namespaced, "kind": kind, "verbs": verbs});
        if let Some((group, version)) = self.group_version {
            json::merge(&mut plain, json!({"group": group, "version": version}));
        }
        self.add_aliases(&mut plain);
        plain
    }

    fn add_aliases(&self, described: &mut Value) {
        for (key, names) in [("shortNames", &self.short_names), ("categories", &self.categories)] {
            if !names.is_empty() {
                described[key] = names.as_slice().into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::version_rank;

    #[test]
    fn versions_sort_by_stability_then_by_number() {
        let expected =
            ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v11alpha2", "foo1", "foo10"];
        let mut versions = expected;
        versions.reverse();
        versions.sort_by_key(|version| version_rank(version));
        assert_eq!(versions, expected);
    }
}
