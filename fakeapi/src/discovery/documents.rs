//! The two forms in which resources are listed. Every cluster's start asks for both, so they are written without a tree.

use serde::Serialize;

use super::{Entry, Group};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResourceList<'a> {
    kind: &'static str,
    api_version: &'static str,
    group_version: String,
    resources: Vec<Listed<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed<'a> {
    name: String,
    singular_name: &'a str,
    namespaced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'a str>,
    kind: &'a str,
    verbs: &'a [&'a str],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    short_names: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    categories: &'a [String],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AggregatedList<'a> {
    kind: &'static str,
    api_version: &'static str,
    metadata: Named<'a>,
    items: Vec<AggregatedGroup<'a>>,
}

#[derive(Serialize)]
struct Named<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    name: &'a str,
}

#[derive(Serialize)]
struct AggregatedGroup<'a> {
    metadata: Named<'a>,
    versions: Vec<AggregatedVersion<'a>>,
}

#[derive(Serialize)]
struct AggregatedVersion<'a> {
    version: &'a str,
    resources: Vec<Family<'a>>,
    freshness: &'static str,
}

/// A resource with its subresources. An aggregated API may serve only the latter.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Family<'a> {
    resource: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_kind: Option<ResponseKind<'a>>,
    scope: &'static str,
    singular_resource: &'a str,
    verbs: &'a [&'a str],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    short_names: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    categories: &'a [String],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subresources: Vec<Subresource<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Subresource<'a> {
    subresource: &'a str,
    response_kind: ResponseKind<'a>,
    verbs: &'a [&'a str],
}

#[derive(Serialize)]
struct ResponseKind<'a> {
    group: &'a str,
    version: &'a str,
    kind: &'a str,
}

impl<'a> ResourceList<'a> {
    pub fn of(group_version: String, entries: &'a [Entry<'a>]) -> Self {
        let listed = |entry: &'a Entry<'a>| Listed {
            name: match entry.subresource {
                "" => entry.resource.to_owned(),
                subresource => [entry.resource, subresource].join("/"),
            },
            singular_name: entry.singular,
            namespaced: entry.namespaced,
            group: entry.group_version.map(|(group, _)| group),
            version: entry.group_version.map(|(_, version)| version),
            kind: entry.kind,
            verbs: &entry.verbs,
            short_names: entry.short_names,
            categories: entry.categories,
        };
        Self {
            kind: "APIResourceList",
            api_version: "v1",
            group_version,
            resources: entries.iter().map(listed).collect(),
        }
    }
}

impl<'a> AggregatedList<'a> {
    pub fn of(groups: &'a [Group<'a>]) -> Self {
        let aggregated = |group: &'a Group<'a>| {
            let versions = group.versions.iter().map(|(version, entries)| {
                let families = entries.chunk_by(|a, b| a.resource == b.resource);
                let resources = families.map(|family| Family::of((group.name, version), family)).collect();
                AggregatedVersion { version, resources, freshness: "Current" }
            });
            AggregatedGroup { metadata: Named { name: group.name }, versions: versions.collect() }
        };
        Self {
            kind: "APIGroupDiscoveryList",
            api_version: "apidiscovery.k8s.io/v2",
            metadata: Named { name: "" },
            items: groups.iter().map(aggregated).collect(),
        }
    }
}

impl<'a> Family<'a> {
    fn of(group_version: (&'a str, &'a str), family: &'a [Entry<'a>]) -> Self {
        let kind = |entry: &'a Entry<'a>| {
            let (group, version) = entry.group_version.unwrap_or(group_version);
            ResponseKind { group, version, kind: entry.kind }
        };
        let subresource = |entry: &'a Entry<'a>| Subresource {
            subresource: entry.subresource,
            response_kind: kind(entry),
            verbs: &entry.verbs,
        };
        let first = &family[0];
        let main = Some(first).filter(|entry| entry.subresource.is_empty());
        Self {
            resource: first.resource,
            response_kind: main.map(kind),
            scope: if first.namespaced { "Namespaced" } else { "Cluster" },
            singular_resource: first.singular,
            verbs: main.map_or(&[], |entry| &entry.verbs),
            short_names: first.short_names,
            categories: first.categories,
            subresources: family.iter().filter(|entry| !entry.subresource.is_empty()).map(subresource).collect(),
        }
    }
}
