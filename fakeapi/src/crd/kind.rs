//! One version of a custom kind: how its objects are normalised, validated and converted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use towtank_machinery::hooks::Converter;
use towtank_machinery::json::{self, Value, items, json, text};

use super::structure::{Node, Path};
use super::{columns, rules, values};
use crate::calls::{Calls, Endpoint, spoken_version};
use crate::discovery::version_rank;
use crate::error::{ApiError, ApiResult, FieldError};
use crate::resource::{Resource, ScalePaths};
use crate::schema::Schema;
use crate::strategy::{Strategy, Write};
use crate::write::copy_field;

const CONVERSION_TIMEOUT_SECONDS: u64 = 30;

/// One generation of a CRD.
pub struct Definition {
    pub crd: Value,
    /// The CRD's `resourceVersion` when this generation was established.
    epoch: u64,
    converter: Option<Arc<Converter>>,
    /// For each version, made when first needed.
    schemas: Vec<(OnceLock<Node>, OnceLock<Schema>)>,
    storage: usize,
    pub terminating: AtomicBool,
}

#[derive(Clone)]
pub struct CustomKind {
    pub definition: Arc<Definition>,
    index: usize,
}

/// The stored form of the kind, and the versions that are served.
pub fn resources(crd: Value, epoch: u64, converter: Option<Arc<Converter>>) -> (Arc<Resource>, Vec<Arc<Resource>>) {
    let versions = items(&crd["spec"]["versions"]);
    let storage = versions.iter().position(|version| version["storage"] == true).unwrap_or(0);
    let schemas = versions.iter().map(|_| Default::default()).collect();
    let definition =
        Arc::new(Definition { crd: crd.clone(), epoch, converter, schemas, storage, terminating: false.into() });
    let resource = |index| Arc::new(CustomKind { definition: definition.clone(), index }.into_resource());
    (resource(storage), (0..versions.len()).filter(|index| versions[*index]["served"] == true).map(resource).collect())
}

impl CustomKind {
    fn into_resource(self) -> Resource {
        let kind = Arc::new(self);
        let (spec, version) = (kind.spec(), kind.version());
        let names = &kind.definition.crd["status"]["acceptedNames"];
        let strings = |list: &Value| items(list).iter().map(|item| text(item).to_owned()).collect();
        let selectable = items(&version["selectableFields"]).iter().map(|field| text(&field["jsonPath"]));
        let mut resource = Resource {
            list_kind: text(&names["listKind"]).into(),
            singular: text(&names["singular"]).into(),
            namespaced: spec["scope"] == "Namespaced",
            short_names: strings(&names["shortNames"]),
            categories: strings(&names["categories"]),
            verbs: &["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"],
            custom: true,
            has_generation: true,
            unconditional_update: false,
            selectable_fields: selectable.map(|path| path.trim_start_matches('.').into()).collect(),
            strategy: kind.clone(),
            definition: Some(kind.clone()),
            ..Resource::new(text(&spec["group"]), text(&version["name"]), text(&names["kind"]), text(&names["plural"]))
        };
        if version["subresources"]["status"].is_object() {
            resource = resource.with_status();
        }
        if let Some(scale) = version["subresources"].get("scale") {
            let pointer = |key| scale[key].as_str().map(|path| path.replace('.', "/"));
            resource = resource.with_scale(ScalePaths {
                spec_replicas: pointer("specReplicasPath").unwrap_or_default(),
                status_replicas: pointer("statusReplicasPath").unwrap_or_default(),
                selector: pointer("labelSelectorPath"),
            });
        }
        resource
    }

    fn spec(&self) -> &Value {
        &self.definition.crd["spec"]
    }

    /// Its entry in `spec.versions`.
    pub fn version(&self) -> &Value {
        &self.spec()["versions"][self.index]
    }

    fn api_version(&self) -> String {
        [text(&self.spec()["group"]), "/", text(&self.version()["name"])].concat()
    }

    fn is_version_of(&self, object: &Value) -> bool {
        let own = (text(&self.spec()["group"]), text(&self.version()["name"]));
        text(&object["apiVersion"]).split_once('/') == Some(own)
    }

    fn sibling(&self, index: usize) -> Self {
        Self { index, ..self.clone() }
    }

    fn root(&self) -> &Node {
        self.definition.schemas[self.index].0.get_or_init(|| Node::root(&self.version()["schema"]["openAPIV3Schema"]))
    }

    pub fn schema(&self) -> &Schema {
        self.definition.schemas[self.index]
            .1
            .get_or_init(|| Schema::custom(&self.version()["schema"]["openAPIV3Schema"]))
    }

    pub fn epoch(&self) -> u64 {
        self.definition.epoch
    }

    pub fn is_storage(&self) -> bool {
        self.index == self.definition.storage
    }

    pub fn is_terminating(&self) -> bool {
        self.definition.terminating.load(Ordering::Relaxed)
    }

    pub fn deprecation(&self) -> Option<String> {
        let version = Some(self.version()).filter(|version| version["deprecated"] == true)?;
        if let Some(warning) = version["deprecationWarning"].as_str() {
            return Some(warning.into());
        }
        let (group, kind) = (text(&self.spec()["group"]), text(&self.spec()["names"]["kind"]));
        let current = items(&self.spec()["versions"])
            .iter()
            .filter(|other| other["served"] == true && other["deprecated"] != true);
        let best = current.map(|other| version_rank(text(&other["name"]))).min();
        let advice = match best.filter(|best| *best < version_rank(text(&version["name"]))) {
            Some((.., name)) => format!("; use {group}/{name} {kind}"),
            None => String::new(),
        };
        Some(format!("{} {kind} is deprecated{advice}", self.api_version()))
    }

    /// Prunes and defaults. Gives the paths of the fields that it dropped.
    pub fn normalise(&self, object: &mut Value, settled: &Value) -> Result<Vec<String>, String> {
        let mut unknown = Vec::new();
        self.root().normalise(object, settled, &Path::Root, &mut unknown)?;
        json::object_at(object, &["metadata"]);
        Ok(unknown)
    }

    pub fn to_storage(&self, calls: &Calls, object: Value) -> ApiResult<Value> {
        if self.is_storage() && self.is_version_of(&object) {
            return Ok(object);
        }
        Ok(self.sibling(self.definition.storage).convert(calls, vec![object])?.remove(0))
    }

    /// Stored objects in this version, with the defaults that the CRD has gained since they were written.
    pub fn read(&self, calls: &Calls, mut objects: Vec<Value>) -> ApiResult<Vec<Value>> {
        for object in &mut objects {
            let written_as = text(&object["apiVersion"]).rsplit('/').next().unwrap_or_default();
            if let Some(index) =
                items(&self.spec()["versions"]).iter().position(|version| version["name"] == written_as)
            {
                self.sibling(index).normalise(object, &Value::Null).map_err(ApiError::internal)?;
            }
        }
        self.convert(calls, objects)
    }

    /// From any versions to this one.
    pub fn convert(&self, calls: &Calls, mut objects: Vec<Value>) -> ApiResult<Vec<Value>> {
        let wanted = self.api_version();
        let mut foreign: Vec<&mut Value> = objects.iter_mut().filter(|object| object["apiVersion"] != wanted).collect();
        if let Some(convert) = &self.definition.converter {
            for object in &mut foreign {
                let from = object["apiVersion"].clone();
                **object = convert(object.take(), text(&self.version()["name"]))
                    .map_err(|why| self.conversion_failed(&from, &why))?;
            }
        } else if self.spec()["conversion"]["strategy"] == "Webhook" && !foreign.is_empty() {
            self.convert_by_webhook(calls, &mut foreign)?;
        }
        for object in foreign {
            json::object_at(object, &[]).insert("apiVersion".into(), wanted.as_str().into());
            self.normalise(object, &Value::Null).map_err(ApiError::internal)?;
        }
        Ok(objects)
    }

    fn convert_by_webhook(&self, calls: &Calls, objects: &mut [&mut Value]) -> ApiResult<()> {
        let (from, wanted) = (objects[0]["apiVersion"].clone(), self.api_version());
        let failed = |why: &str| self.conversion_failed(&from, why);
        let request = json!({"desiredAPIVersion": wanted, "objects": objects});
        let webhook = &self.spec()["conversion"]["webhook"];
        let spoken = format!("apiextensions.k8s.io/{}", spoken_version(&webhook["conversionReviewVersions"]));
        let review = json!({"kind": "ConversionReview", "apiVersion": spoken, "request": request});
        let endpoint = Endpoint::new(&webhook["clientConfig"], CONVERSION_TIMEOUT_SECONDS);
        let reply = calls.review(&endpoint, "conversion", review)?.map_err(|why| failed(&why))?;
        if spoken.ends_with("/v1") {
            reply
                .check_type(&spoken, "ConversionReview")
                .and_then(|()| reply.check_uid())
                .map_err(|why| failed(&why))?;
        }
        let response = &reply.review["response"];
        if response["result"]["status"] != "Success" {
            return Err(failed(
                response["result"]["message"].as_str().unwrap_or("response.result.status was not 'Success'"),
            ));
        }
        let converted = items(&response["convertedObjects"]);
        if converted.len() != objects.len() {
            return Err(failed(&format!("returned {} objects, expected {}", converted.len(), objects.len())));
        }
        for (object, converted) in objects.iter_mut().zip(converted) {
            if converted["apiVersion"] != wanted || converted["kind"] != object["kind"] {
                return Err(failed(&format!("returned an object that is not a {} of {wanted}", text(&object["kind"]))));
            }
            // Of the metadata, a webhook may change only labels and annotations.
            let mut metadata = object["metadata"].take();
            for key in ["labels", "annotations"] {
                copy_field(&mut metadata, &converted["metadata"], key);
            }
            **object = converted.clone();
            object["metadata"] = metadata;
        }
        Ok(())
    }

    fn conversion_failed(&self, from: &Value, why: &str) -> ApiError {
        let kind = text(&self.spec()["names"]["kind"]);
        ApiError::unclassified(format!("conversion webhook for {}, Kind={kind} failed: {why}", text(from)))
    }
}

impl Strategy for CustomKind {
    /// A status write changes nothing else, not even labels.
    fn prepare(&self, write: &Write<'_>, object: &mut Value) -> ApiResult<()> {
        if let Some(old) = write.old.filter(|_| write.subresource == "status") {
            restore_all_but(object, old, &["status", "metadata"]);
            restore_all_but(&mut object["metadata"], &old["metadata"], &["managedFields"]);
        }
        Ok(())
    }

    fn raises_generation(&self, object: &Value, old: &Value) -> bool {
        let [new, old] =
            [object, old].map(|value| value.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata"));
        !new.eq(old)
    }

    fn validate(&self, write: &Write<'_>, object: &Value, errors: &mut Vec<FieldError>) {
        let (root, expected) = (self.root(), &write.resource.kind);
        if object["kind"] != *expected {
            errors.push(FieldError::invalid("kind", &object["kind"], format_args!("must be {expected}")));
            return;
        }
        if write.subresource != "status" {
            values::validate(root, object, write.old, &Path::Root, errors);
        } else if let Some((node, status)) = root.child("status").zip(object.get("status")) {
            values::validate(
                node,
                status,
                write.old.and_then(|old| old.get("status")),
                &Path::Within("status"),
                errors,
            );
        }
        for pointer in write.resource.scale.iter().flat_map(|paths| [&paths.spec_replicas, &paths.status_replicas]) {
            let Some(count) = object.pointer(pointer) else { continue };
            let why = match count.as_i64() {
                Some(0..=0x7fff_ffff) => continue,
                Some(1..) => "should be less than or equal to 2147483647",
                _ => "should be a non-negative integer",
            };
            errors.push(FieldError::invalid(pointer.replace('/', "."), count, why));
        }
        let blocks_rules = |error: &FieldError| {
            !matches!(error.reason, "FieldValueInvalid" | "FieldValueDuplicate" | "FieldValueForbidden")
        };
        if root.has_rules && errors.iter().any(blocks_rules) {
            let why = "some validation rules were not checked because the object was invalid; correct the existing \
                       errors to complete validation";
            errors.push(FieldError::invalid("<nil>", (), why));
        } else {
            rules::validate(root, object, write.old, &Path::Root, errors);
        }
    }

    fn columns(&self) -> Option<Vec<Value>> {
        Some(columns::definitions(self.version()))
    }

    fn cells(&self, object: &Value, now: jiff::Timestamp) -> Vec<Value> {
        columns::cells(self.version(), object, now)
    }
}

fn restore_all_but(value: &mut Value, old: &Value, changeable: &[&str]) {
    if let (Value::Object(new), Value::Object(old)) = (&*value, old)
        && (new.is_copy_of(old)
            || json::paired(new, old).all(|(key, new, old)| changeable.contains(&&**key) || new == old))
    {
        return;
    }
    let mut restored = old.clone();
    changeable.iter().for_each(|key| copy_field(&mut restored, value, key));
    *value = restored;
}
