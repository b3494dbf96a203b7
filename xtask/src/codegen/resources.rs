//! What discovery says of each built-in resource, and the columns of its table.

use std::fmt::Write;

use super::server::Server;
use super::{items, joined, prefix, text};
use crate::Result;

/// In the order of discovery, which is that of preference.
pub fn api_versions(server: &Server) -> Result<Vec<String>> {
    let groups = server.get("/apis")?;
    let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    Ok(["v1"].into_iter().chain(versions.map(|version| text(&version["groupVersion"]))).map(str::to_owned).collect())
}

pub fn table(server: &Server, api_versions: &[String]) -> Result<String> {
    let mut table = String::from(
        "# Split by tabs: apiVersion, name, singular, kind, the kind's apiVersion if another, scope, verbs, short names,\n\
         # categories, storage version hash, columns (name:type:format:priority).\n",
    );
    for api_version in api_versions {
        let path = format!("/{}", prefix(api_version));
        for resource in items(&server.get(&path)?["resources"]) {
            let name = text(&resource["name"]);
            let mut columns = Vec::new();
            if items(&resource["verbs"]).contains(&"list".into()) {
                for column in items(&server.get_table(&format!("{path}/{name}?limit=1"))?["columnDefinitions"]) {
                    let [name, kind, format] = ["name", "type", "format"].map(|key| text(&column[key]));
                    columns.push(format!("{name}:{kind}:{format}:{}", column["priority"]));
                }
            }
            let kind_version = format!("{}/{}", text(&resource["group"]), text(&resource["version"]));
            let parts = [
                api_version.as_str(),
                name,
                text(&resource["singularName"]),
                text(&resource["kind"]),
                kind_version.trim_start_matches('/'),
                if resource["namespaced"] == true { "Namespaced" } else { "Cluster" },
                &joined(&resource["verbs"], ","),
                &joined(&resource["shortNames"], ","),
                &joined(&resource["categories"], ","),
                text(&resource["storageVersionHash"]),
                &columns.join(","),
            ];
            writeln!(table, "{}", parts.join("\t").trim_end())?;
        }
    }
    Ok(table)
}
