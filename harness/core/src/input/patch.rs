//! Patches: what they are for, and the ways to merge them.

use towtank_runtime::{
    json::{self, Value, json, text},
    yaml::{Content, Node},
};

use super::{Document, Manifest, Objects, scenario::read_choice};
use crate::error::Result;

/// Beside `kind`, the keys that choose. A manifest has none of them without a `metadata.name`.
const NARROWING: [&str; 3] = ["name", "namespace", "selector"];

/// Fields to merge into the object that a manifest names, or into each of a choice.
#[derive(Clone)]
pub(crate) struct Patch {
    pub manifest: Manifest,
    pub choice: Option<Objects>,
}

impl Patch {
    /// A path, a manifest, a choice with fields beside it, or a list of any of these.
    pub fn read(argument: &Document) -> Result<Vec<Self>> {
        let mut patches = Vec::new();
        for item in argument.one_or_many() {
            match is_a_choice(&item.node) {
                true => patches.push(Self::of_choice(item)?),
                false => patches.extend(item.manifests()?.into_iter().map(Self::of_manifest)),
            }
        }
        if patches.is_empty() {
            return Err(argument.error("", "this holds no object"));
        }
        Ok(patches)
    }

    fn of_manifest(manifest: Manifest) -> Self {
        let choice = manifest.name().contains('*').then(|| Objects {
            api_version: Some(manifest.api_version().to_owned()),
            ..Objects::of(manifest.kind()).named(manifest.name()).in_namespace(manifest.namespace())
        });
        Self { manifest, choice }
    }

    fn of_choice(document: Document) -> Result<Self> {
        let (keys, fields): (Vec<_>, Vec<_>) =
            document.node.entries().iter().cloned().partition(|it| it.key == "kind" || NARROWING.contains(&&*it.key));
        let part = |entries| document.part(&Node { position: document.node.position, content: Content::Map(entries) });
        let choice = read_choice(&part(keys))?;
        let object = part(fields).node.to_json();
        // A custom kind that keeps unknown fields would take a misspelt key, in every object of the kind.
        let is_a_value = |node: &Node| matches!(node.content, Content::Scalar(_));
        for entry in document.node.entries().iter().filter(|it| is_a_value(&it.value)) {
            let meant = towtank_runtime::suggest::closest(&entry.key, NARROWING);
            if meant.is_some_and(|meant| meant != entry.key) {
                let error = document.error(&entry.key, format!("unknown key `{}`", entry.key));
                return Err(error.suggest(&entry.key, NARROWING));
            }
        }
        if let Some(key) = ["name", "namespace"].into_iter().find(|key| !object["metadata"][*key].is_null()) {
            let error = document.error(&format!("metadata.{key}"), format!("a choice has its `{key}` beside `kind`"));
            return Err(error.help("move it there, or write a manifest with `apiVersion` and `metadata.name`"));
        }
        if object.as_object().is_none_or(|fields| fields.keys().all(|key| *key == "apiVersion")) {
            let error = document.error("", "this patch changes nothing");
            return Err(
                error.help("write the fields beside the choice, as in {kind: Job, name: a-*, spec: {suspend: true}}")
            );
        }
        let api_version = object["apiVersion"].as_str().map(str::to_owned);
        Ok(Self { choice: Some(Objects { api_version, ..choice }), manifest: Manifest { document, object } })
    }

    /// As if it had been written for one of the objects that it chooses.
    pub fn aimed_at(&self, chosen: &Value) -> Manifest {
        let (mut manifest, metadata) = (self.manifest.clone(), &chosen["metadata"]);
        let metadata = json!({"name": text(&metadata["name"]), "namespace": metadata["namespace"].as_str()});
        let identity =
            json!({"apiVersion": text(&chosen["apiVersion"]), "kind": text(&chosen["kind"]), "metadata": metadata});
        json::merge(&mut manifest.object, identity);
        manifest
    }
}

fn is_a_choice(node: &Node) -> bool {
    let has = |key| node.get(key).is_some();
    let is_named = node.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
    has("kind") && (!has("apiVersion") || (!is_named && NARROWING.into_iter().any(has)))
}

/// What a patch is sent to, and how it is merged.
#[derive(Clone, Copy)]
pub(crate) struct Patching {
    pub is_of_status: bool,
    pub is_strategic: bool,
}

impl Patching {
    pub const MERGE: Self = Self { is_of_status: false, is_strategic: false };
    pub const STRATEGIC: Self = Self { is_strategic: true, ..Self::MERGE };

    pub const fn of_status(self) -> Self {
        Self { is_of_status: true, ..self }
    }

    pub fn subresource(self) -> &'static str {
        if self.is_of_status { "/status" } else { "" }
    }

    pub fn media_type(self) -> &'static str {
        if self.is_strategic { "application/strategic-merge-patch+json" } else { "application/merge-patch+json" }
    }
}
