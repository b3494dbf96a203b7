//! The shape of an object, for built-in and custom kinds alike: what patches, apply and decoding need to know of it.
//!
//! Walking a schema never fails. What it does not describe is [`Schema::any`], whose maps are granular and whose lists
//! are atomic.

mod builtin;
mod custom;
mod decode;

use std::sync::LazyLock;

use towtank_machinery::json::{Text, Value};
use towtank_machinery::lookup::Lookup;

pub use self::decode::{decode, decode_changes};

#[derive(Clone, Debug)]
pub struct Schema {
    shape: Shape,
    list_type: ListType,
    /// `x-kubernetes-map-type`, where the field sets it rather than its type.
    atomic: Option<bool>,
    merges: bool,
    merge_key: Option<String>,
    retains_keys: bool,
    replaces: bool,
    default: Option<Value>,
}

#[derive(Clone, Debug)]
pub enum Shape {
    Any,
    Scalar(Scalar),
    List(Box<Schema>),
    Map(Box<Schema>),
    Struct(Box<Struct>),
    /// A struct of the built-in table, which is parsed when first reached.
    Named(builtin::TypeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    String,
    Bool,
    Int32,
    Int64,
    Float,
    Bytes,
    Quantity,
    IntOrString,
    Time,
    MicroTime,
}

/// How apply merges a list. A strategic patch goes by [`Schema::merge_key`] instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListType {
    Atomic,
    Set,
    Map(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Struct {
    /// `core.v1.Pod`; empty in a custom kind.
    pub name: &'static str,
    /// Sorted by name.
    pub fields: Vec<Field>,
    pub atomic: bool,
    /// Indexes of the fields that are written even when the sender leaves them out.
    always: Vec<usize>,
    index_of: Lookup<Text, usize>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: Text,
    pub schema: Schema,
    pub required: bool,
    /// Whether Go can tell the zero value from an absent one.
    pub pointer: bool,
    pub omit_empty: bool,
    /// Protobuf field numbers: those of the embedded structs that hold it, then its own.
    pub numbers: Vec<u32>,
    /// The name of its Go type, where that is not evident from the shape.
    pub go_type: &'static str,
    pub allowed: Vec<&'static str>,
}

static ANY: Schema = Schema::of(Shape::Any);

impl Schema {
    const fn of(shape: Shape) -> Self {
        Self {
            shape,
            list_type: ListType::Atomic,
            atomic: None,
            merges: false,
            merge_key: None,
            retains_keys: false,
            replaces: false,
            default: None,
        }
    }

    pub fn any() -> &'static Schema {
        &ANY
    }

    /// The schema of a built-in kind: `("apps/v1", "Deployment")`, `("autoscaling/v1", "Scale")`.
    pub fn builtin(api_version: &str, kind: &str) -> Option<&'static Schema> {
        builtin::kind(api_version, kind)
    }

    /// The schema of every object's `metadata`.
    pub fn object_meta() -> &'static Schema {
        static OBJECT_META: LazyLock<&Schema> = LazyLock::new(|| builtin::named("meta.v1.ObjectMeta").unwrap_or(&ANY));
        &OBJECT_META
    }

    /// A built-in type by its name in the table: `core.v1.PodSpec`.
    pub fn named(name: &str) -> Option<&'static Schema> {
        builtin::named(name)
    }

    /// The schema of a custom kind, from the `openAPIV3Schema` of one of its versions, with the usual `metadata`.
    pub fn custom(open_api: &Value) -> Schema {
        custom::resource(open_api)
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn as_struct(&self) -> Option<&Struct> {
        match &self.shape {
            Shape::Struct(fields) => Some(fields),
            Shape::Named(id) => Some(id.definition()),
            _ => None,
        }
    }

    /// The field of a struct, or the value of a map. `None` for a key that a struct or scalar does not declare.
    pub fn declared(&self, key: &str) -> Option<&Schema> {
        match &self.shape {
            Shape::Any => Some(&ANY),
            Shape::Map(values) => Some(values),
            _ => Some(&self.as_struct()?.field(key)?.schema),
        }
    }

    pub fn child(&self, key: &str) -> &Schema {
        self.declared(key).unwrap_or(&ANY)
    }

    pub fn items(&self) -> &Schema {
        match &self.shape {
            Shape::List(items) => items,
            _ => &ANY,
        }
    }

    pub fn list_type(&self) -> &ListType {
        &self.list_type
    }

    /// Whether apply treats this map or struct as one value.
    pub fn is_atomic_map(&self) -> bool {
        self.atomic.unwrap_or_else(|| self.as_struct().is_some_and(|fields| fields.atomic))
    }

    /// Whether a strategic patch merges this list: by [`Self::merge_key`], or without one as a set of scalars.
    pub fn patch_merges(&self) -> bool {
        self.merges
    }

    pub fn merge_key(&self) -> Option<&str> {
        self.merge_key.as_deref()
    }

    /// Whether a strategic patch replaces this struct whole, as it does a budget's selector.
    pub fn patch_replaces(&self) -> bool {
        self.replaces
    }

    pub fn patch_retains_keys(&self) -> bool {
        self.retains_keys
    }

    /// What OpenAPI gives as the default. Apply uses it for a list item's missing key, such as a port's `protocol`.
    pub fn default_value(&self) -> Option<&Value> {
        self.default.as_ref()
    }
}

impl Struct {
    fn of(fields: Vec<Field>) -> Self {
        let mut index_of = Lookup::default();
        index_of.extend(fields.iter().map(|field| field.name.clone()).zip(0..));
        Self { fields, index_of, ..Self::default() }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.index_of.get(name).map(|index| &self.fields[*index])
    }

    /// `Pod`.
    pub fn short_name(&self) -> &'static str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}

impl Field {
    fn new(name: &str, schema: Schema) -> Self {
        Self {
            name: name.into(),
            schema,
            required: false,
            pointer: false,
            omit_empty: false,
            numbers: Vec::new(),
            go_type: "",
            allowed: Vec::new(),
        }
    }
}
