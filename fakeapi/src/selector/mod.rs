//! Which objects a list or a watch is about.

mod fields;

use std::sync::Arc;

use towtank_machinery::labels::{Operator, Requirement};

use crate::error::{ApiError, ApiResult};
use crate::request::Query;
use crate::resource::Resource;
use crate::store::Stored;
use crate::write::Target;

pub struct Filter {
    /// Empty for all.
    namespace: String,
    labels: Vec<Requirement>,
    fields: Vec<FieldTest>,
}

struct FieldTest {
    field: Field,
    value: String,
    equal: bool,
}

enum Field {
    Name,
    Namespace,
    /// One of the resource's selectable fields.
    Selectable(Arc<Resource>, String),
}

impl Filter {
    /// `stored_as` is the resource whose objects the target shows.
    pub fn new(query: &Query, target: Target<'_>, stored_as: &Arc<Resource>) -> ApiResult<Self> {
        let labels = towtank_machinery::selector::parse_requirements(query.text("labelSelector"))
            .map_err(ApiError::bad_request)?;
        let mut fields = Vec::new();
        for fields::Term { name, value, equal } in
            fields::parse(query.text("fieldSelector")).map_err(ApiError::bad_request)?
        {
            fields.push(FieldTest { field: Field::named(name, target.resource, stored_as)?, value, equal });
        }
        if !target.name.is_empty() {
            fields.push(FieldTest { field: Field::Name, value: target.name.into(), equal: true });
        }
        Ok(Self { namespace: target.namespace.into(), labels, fields })
    }

    pub fn one(namespace: &str, name: &str) -> Self {
        let is_named = FieldTest { field: Field::Name, value: name.into(), equal: true };
        Self { namespace: namespace.into(), labels: Vec::new(), fields: vec![is_named] }
    }

    pub fn exclude_label(&mut self, key: &str) {
        self.labels.push(Requirement { key: key.into(), operator: Operator::DoesNotExist, values: Vec::new() });
    }

    pub fn has_selector(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    pub fn matches(&self, stored: &Stored) -> bool {
        let label = |key: &str| stored.value["metadata"]["labels"][key].as_str();
        (self.namespace.is_empty() || stored.namespace_and_name().0 == self.namespace)
            && self.labels.iter().all(|requirement| requirement.admits(label(&requirement.key)))
            && self.fields.iter().all(|test| test.field.equals(stored, &test.value) == test.equal)
    }
}

impl Field {
    fn named(name: &str, resource: &Arc<Resource>, stored_as: &Arc<Resource>) -> ApiResult<Self> {
        let alias = resource.field_aliases.iter().find(|(own, _)| *own == name).map(|(_, stored)| *stored);
        let selectable = alias.is_some() || resource.selectable_fields.iter().any(|field| field == name);
        let stored_name = stored_as.selectable_fields.iter().find(|field| *field == alias.unwrap_or(name));
        match (name, stored_name) {
            ("metadata.name", _) => Ok(Self::Name),
            ("metadata.namespace", _)
                if resource.namespaced || !resource.custom && resource.selectable_fields.is_empty() =>
            {
                Ok(Self::Namespace)
            }
            _ if selectable && resource.custom => Ok(Self::Selectable(resource.clone(), name.into())),
            (_, Some(name)) if selectable => Ok(Self::Selectable(stored_as.clone(), name.clone())),
            _ if resource.custom || !stored_as.selectable_fields.is_empty() => {
                Err(ApiError::bad_request(format!("field label not supported: {name}")))
            }
            _ => Err(ApiError::bad_request(format!(
                "{name:?} is not a known field selector: only \"metadata.name\", \"metadata.namespace\""
            ))),
        }
    }

    fn equals(&self, stored: &Stored, value: &str) -> bool {
        match self {
            Self::Name => stored.namespace_and_name().1 == value,
            Self::Namespace => stored.namespace_and_name().0 == value,
            Self::Selectable(resource, name) => resource.strategy.field(&stored.value, name) == value,
        }
    }
}
