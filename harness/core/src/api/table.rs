//! Asks the server for the cells of kubectl's tables.

use std::collections::BTreeSet;

use serde::Deserialize;
use towtank_runtime::json::{Value, text};

use super::Reader;
use crate::{
    error::{Error, Result},
    input::Objects,
    output::Table,
};

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// What is needed of the server's Table.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Served {
    column_definitions: Vec<Value>,
    rows: Option<Vec<Row>>,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
    object: Named,
}

#[derive(Deserialize)]
struct Named {
    metadata: Names,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    namespace: String,
    name: String,
}

impl Reader {
    /// As with `kubectl get -A`, a column gives the namespace unless one was asked for.
    pub async fn table(&self, objects: &Objects) -> Result<Table> {
        let kind = self.kind_of(objects).await?;
        let table = self.get_unparsed(&kind.path_of(objects), TABLE).await?;
        let table: Served = serde_json::from_slice(&table)
            .map_err(|error| Error::cluster(format!("the server has no table of {}: {error}", objects.kind)))?;
        let definitions = table.column_definitions.iter().enumerate();
        let shown: Vec<(usize, &Value)> =
            definitions.filter(|(_, column)| column["priority"].as_i64().unwrap_or(0) == 0).collect();
        let with_namespace = kind.namespaced && objects.namespace.is_none();

        let names = shown.iter().map(|(_, column)| text(&column["name"]).to_uppercase());
        let columns = with_namespace.then(|| "NAMESPACE".to_owned()).into_iter().chain(names).collect();
        // A row does not hold the object that a filter asks about.
        let passing = if objects.filters.is_empty() { None } else { Some(self.select(objects).await?.1) };
        let passing = passing.map(|all| BTreeSet::from_iter(all.iter().map(|object| kind.reference_to(object).key)));
        let is_wanted = |Names { namespace, name }: &Names| match &passing {
            Some(keys) => keys.contains(&kind.named(namespace, name).key),
            None => objects.includes(name) && !objects.hides(namespace, name),
        };
        let rows = table.rows.iter().flatten().filter(|row| is_wanted(&row.object.metadata)).map(|row| {
            let namespace = with_namespace.then(|| row.object.metadata.namespace.clone());
            namespace
                .into_iter()
                .chain(shown.iter().map(|(index, _)| row.cells.get(*index).map(cell).unwrap_or_default()))
                .collect()
        });
        Ok(Table { resource: kind.resource.plural.to_string(), columns, rows: rows.collect() })
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.to_string(),
        other => other.to_string(),
    }
}
