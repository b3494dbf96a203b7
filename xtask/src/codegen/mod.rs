//! Writes the tables of interface facts that `fakeapi` serves its built-in kinds from.

mod go_types;
mod objects;
mod resources;
mod server;
mod types;

use std::fs;

use serde_json::Value;

use self::server::Server;
use crate::Result;

const IMITATED: &str = "v1.34.";

pub fn run(check: bool) -> Result<()> {
    let server = Server::start()?;
    let version = text(&server.get("/version")?["gitVersion"]).to_owned();
    if !version.starts_with(IMITATED) {
        return Err(format!("the kube-apiserver on PATH is {version}, but towtank imitates {IMITATED}x").into());
    }
    let api_versions = resources::api_versions(&server)?;
    let files = [
        ("resources.txt", resources::table(&server, &api_versions)?),
        ("types.txt", types::table(&server, &api_versions)?),
        ("objects.txt", objects::table(&server)?),
    ];
    let folder = crate::workspace().join("fakeapi/generated");
    for (name, table) in files {
        let path = folder.join(name);
        let content = format!("# Written by `cargo xtask codegen` from kube-apiserver {IMITATED}x.\n{table}");
        if fs::read_to_string(&path).is_ok_and(|current| current == content) {
            continue;
        }
        if check {
            return Err(format!("fakeapi/generated/{name} is out of date; run `cargo xtask codegen`").into());
        }
        fs::write(&path, content)?;
        println!("wrote fakeapi/generated/{name}");
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn joined(list: &Value, separator: &str) -> String {
    items(list).iter().map(text).collect::<Vec<_>>().join(separator)
}

/// `api/v1` or `apis/apps/v1`.
fn prefix(api_version: &str) -> String {
    if api_version.contains('/') { format!("apis/{api_version}") } else { format!("api/{api_version}") }
}
