//! The kinds that a server serves, and the names by which they are asked for.

use serde::Deserialize;
use towtank_runtime::{
    ObjectRef, Resource,
    json::{Value, items, text},
};

use crate::{
    error::Error,
    input::{Objects, left_out},
};

pub(super) const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A kind in one version, as discovery lists it.
#[derive(Clone)]
pub(crate) struct Kind {
    pub resource: Resource,
    pub namespaced: bool,
    short_names: Vec<String>,
}

impl Kind {
    fn is_called(&self, name: &str, group: Option<&str>) -> bool {
        let mut names = [&*self.resource.kind, &*self.resource.plural]
            .into_iter()
            .chain(self.short_names.iter().map(String::as_str));
        names.any(|known| known.eq_ignore_ascii_case(name)) && group.is_none_or(|group| group == self.resource.group())
    }

    pub fn path_of(&self, objects: &Objects) -> String {
        let namespace = objects.namespace.as_deref().filter(|_| self.namespaced).unwrap_or_default();
        let mut query = form_urlencoded::Serializer::new(String::new());
        if let Some(selector) = &objects.selector {
            query.append_pair("labelSelector", selector);
        }
        if let Some(name) = objects.name.as_ref().filter(|name| !name.contains(['*', ',', '=', '\\'])) {
            query.append_pair("fieldSelector", &format!("metadata.name={name}"));
        }
        format!("{}?{}", self.resource.path(namespace), query.finish())
    }

    pub fn named(&self, namespace: &str, name: &str) -> ObjectRef {
        self.resource.named(if self.namespaced { namespace } else { "" }, name)
    }

    pub fn reference_to(&self, object: &Value) -> ObjectRef {
        let metadata = &object["metadata"];
        let controller = items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        ObjectRef {
            uid: text(&metadata["uid"]).into(),
            owner: controller.map(|owner| (text(&owner["kind"]).into(), text(&owner["name"]).into())),
            ..self.named(text(&metadata["namespace"]), text(&metadata["name"]))
        }
    }
}

/// By any name that kubectl takes: `Job`, `jobs`, `deploy`, `jobs.batch`.
pub(super) fn find<'a>(kinds: impl IntoIterator<Item = &'a Kind>, name: &str) -> Option<Kind> {
    let (name, group) = name.split_once('.').map_or((name, None), |(name, group)| (name, Some(group)));
    kinds.into_iter().find(|kind| kind.is_called(name, group)).cloned()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
    short_names: Vec<String>,
}

/// Those of an aggregated discovery document that can be listed.
pub(super) fn kinds(json: &[u8]) -> serde_json::Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for Group { metadata, versions } in serde_json::from_slice::<Groups>(json)?.items {
        for Version { version, resources } in versions {
            let api_version = if metadata.name.is_empty() { version } else { format!("{}/{version}", metadata.name) };
            let listed =
                resources.into_iter().filter(|served| served.verbs.iter().flatten().any(|verb| verb == "list"));
            kinds.extend(listed.map(|served| Kind {
                resource: Resource {
                    api_version: api_version.clone().into(),
                    kind: served.response_kind.unwrap_or_default().kind.into(),
                    plural: served.resource.into(),
                },
                namespaced: served.scope == "Namespaced",
                short_names: served.short_names,
            }));
        }
    }
    Ok(kinds)
}

pub(super) fn unknown_kind(kinds: &[Kind], api_version: Option<&str>, name: &str) -> Error {
    let in_version = api_version.map(|version| format!(" in {version}")).unwrap_or_default();
    let error = Error::input(format!("unknown kind `{name}`{in_version}"));
    let versions: Vec<&str> =
        kinds.iter().filter(|kind| kind.resource.kind == name).map(|kind| &*kind.resource.api_version).collect();
    if versions.is_empty() {
        if let Err(left_out) = left_out::check_kind(name) {
            return left_out;
        }
        let error = error.help("for a custom kind, apply its CustomResourceDefinition too");
        return error.suggest(name, kinds.iter().map(|kind| &*kind.resource.kind));
    }
    error.help(format!("{name} is served in {}", versions.join(" and ")))
}
