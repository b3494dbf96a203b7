//! Views of a cluster that hold no random name, UID or time. A case names them as `area.view`.

mod autoscaler;
mod core;
mod karpenter;
mod kueue;

use std::{collections::BTreeMap, sync::LazyLock};

use crate::json::{items, text};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Broken, Result, client::Client};

pub static UID: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"));

/// Which objects belong to a case.
#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Scope {
    namespaces: Vec<String>,
    /// The node label that `core.placement` groups by.
    node_label: String,
    /// The API versions and kinds that `core.objects` lists.
    kinds: Vec<(String, String)>,
    pools: Vec<String>,
    checks: Vec<String>,
    cluster_queues: Vec<String>,
    status_config_map: String,
    /// The labels that describe one of Karpenter's nodes.
    labels: Vec<String>,
    /// What the namespaces and cluster-scoped objects of a Kueue case start with.
    prefix: String,
    /// Paths under the visibility API.
    queries: Vec<String>,
    /// Paths under Kueue's API.
    reads: Vec<String>,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            namespaces: vec!["default".into()],
            node_label: "agentpool".into(),
            kinds: Vec::new(),
            pools: Vec::new(),
            checks: Vec::new(),
            cluster_queues: Vec::new(),
            status_config_map: "cluster-autoscaler-status".into(),
            labels: Vec::new(),
            prefix: String::new(),
            queries: Vec::new(),
            reads: Vec::new(),
        }
    }
}

pub async fn observe(client: &Client<'_>, view: &str, scope: &Scope) -> Result<Value> {
    let observer = Observer { client, scope };
    match view.split_once('.') {
        Some(("autoscaler", view)) => autoscaler::observe(observer, view).await,
        Some(("core", view)) => core::observe(observer, view).await,
        Some(("karpenter", view)) => karpenter::observe(observer, view).await,
        Some(("kueue", view)) => kueue::observe(observer, view).await,
        _ => Err(unknown(view)),
    }
}

#[derive(Clone, Copy)]
struct Observer<'a> {
    client: &'a Client<'a>,
    scope: &'a Scope,
}

impl Observer<'_> {
    /// The objects of one resource in the scope's namespaces.
    async fn list(self, root: &str, plural: &str) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        for namespace in &self.scope.namespaces {
            found.extend(self.client.list(&format!("{root}/namespaces/{namespace}/{plural}")).await?);
        }
        Ok(found)
    }
}

fn unknown(view: &str) -> Broken {
    Broken(format!("no view is named {view}"))
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

/// A pod's app, or else its Job, or else the pod itself.
fn app_of(pod: &Value) -> &str {
    ["app", "job-name"].iter().filter_map(|key| label(pod, key)).find(|value| !value.is_empty()).unwrap_or(name(pod))
}

fn conditions(object: &Value) -> &[Value] {
    items(&object["status"]["conditions"])
}

/// Null where there is none.
fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    conditions(object).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn holds(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

/// The texts of two fields, with a space between them if there are both.
fn words(object: &Value, first: &str, second: &str) -> String {
    format!("{} {}", text(&object[first]), text(&object[second])).trim().to_owned()
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn or(value: &Value, default: impl Into<Value>) -> Value {
    if value.is_null() { default.into() } else { value.clone() }
}

fn or_empty(value: &Value) -> Value {
    or(value, json!({}))
}

/// The fields of both objects; the second wins.
fn joined(first: Value, second: Value) -> Value {
    fields(&first).chain(fields(&second)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

type Counts = BTreeMap<String, usize>;

fn count(keys: impl IntoIterator<Item = impl Into<String>>) -> Counts {
    let mut counts = Counts::new();
    for key in keys {
        *counts.entry(key.into()).or_default() += 1;
    }
    counts
}

fn group<T>(pairs: impl IntoIterator<Item = (impl Into<String>, T)>) -> BTreeMap<String, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, member) in pairs {
        groups.entry(key.into()).or_default().push(member);
    }
    groups
}

/// For each owner, how often each state occurs.
fn tally(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Value {
    group(pairs).into_iter().map(|(owner, states)| (owner, json!(count(states)))).collect()
}

/// For each owner, its lines sorted and without repeats.
fn distinct(pairs: impl IntoIterator<Item = (impl Into<String>, String)>) -> Value {
    group(pairs).into_iter().map(|(owner, lines)| (owner, count(lines).into_keys().collect::<Value>())).collect()
}
