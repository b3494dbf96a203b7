//! Makes a cluster file of what the clouds' own tools say about node pools.
//!
//! A reader for each format fills [`Found`], `tidy` makes one cluster of that, and `write` prints it.

mod aks;
mod eks;
mod eksctl;
mod field;
mod gke;
mod nodes;
mod pool;
mod terraform;
mod tidy;
mod write;

use std::{path::PathBuf, sync::Arc};

use serde::de::IgnoredAny;

pub(crate) use self::write::{HEADING, line};
use self::{
    field::{Field, File, Note},
    pool::Pool,
};
use super::{Cluster, Document};
use crate::{
    error::{Error, Result},
    text::{Source, secrets::Secrets},
};

const FORMATS: &str = "import reads the JSON or YAML of `az aks nodepool list`, `az aks show`, `aws eks describe-nodegroup`, \
    `gcloud container node-pools list`, `terraform show -json` and `kubectl get nodes`, a tfstate, and eksctl's ClusterConfig";

#[derive(Clone, Copy)]
pub(crate) struct Choices<'a> {
    pub cluster: Option<&'a str>,
    pub region: Option<&'a str>,
}

pub(crate) struct Imported {
    pub text: String,
    /// What was not carried over. The text has them too.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Found {
    pools: Vec<Pool>,
    /// Each as a pool of one.
    nodes: Vec<Pool>,
    clusters: Vec<Settings>,
}

/// What belongs to a cluster as a whole.
#[derive(Default)]
struct Settings {
    cluster: Option<String>,
    region: Option<String>,
    /// The autoscaler's, with their values in YAML.
    flags: Vec<(&'static str, String)>,
    notes: Vec<Note>,
}

pub(crate) fn cluster_file(sources: &[Arc<Source>], choices: Choices<'_>) -> Result<Imported> {
    let mut found = Found::default();
    for source in sources {
        let documents = documents(source)?;
        if documents.is_empty() {
            return Err(Error::input(format!("{} is empty", source.name)).help(FORMATS));
        }
        let file = File::new(&source.name);
        let strangers: Vec<Option<Note>> = documents.iter().map(|it| read(&file.top(&it.node), &mut found)).collect();
        file.check()?;
        if let Some(stranger) = strangers.into_iter().flatten().next() {
            return Err(Error::input(stranger).help(FORMATS));
        }
    }
    let names = Vec::from_iter(sources.iter().map(|source| source.name.as_str())).join(", ");
    let imported = write::file(&names, &tidy::cluster(found, choices, &names)?);
    Cluster::from_yaml(&imported.text)?;
    Ok(imported)
}

/// A shell loop over `aws eks describe-nodegroup` leaves JSON values one after another, which is not YAML.
fn documents(source: &Source) -> Result<Vec<Document>> {
    let text = source.text.as_str();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut starts = vec![0];
    let is_next = |at: usize| text[at..].trim_start().starts_with(['{', '[']);
    while is_next(0) && matches!(values.next(), Some(Ok(_))) && is_next(values.byte_offset()) {
        starts.push(values.byte_offset());
    }
    starts.push(text.len());
    let (mut documents, mut lines) = (Vec::new(), 0);
    for span in starts.windows(2) {
        let piece = &text[span[0]..span[1]];
        let padded = Source::new(source.name.clone(), "\n".repeat(lines) + piece, PathBuf::new());
        // Keys and passwords stand anywhere in these files, and Terraform prints all on one line.
        padded.secrets.get_or_init(Secrets::anywhere);
        documents.extend(Document::all_of(&padded)?);
        lines += piece.matches('\n').count();
    }
    Ok(documents)
}

/// Tells the format from the content. Gives the first value that is of none.
fn read(value: &Field<'_>, found: &mut Found) -> Option<Note> {
    let value = &value.as_top();
    let is = |kind: &str| value.has("kind") && value.get("kind").text().as_deref() == Some(kind);
    if value.is_list() {
        return value.items().iter().find_map(|item| read(item, found));
    } else if is("ClusterConfig") {
        eksctl::read(value, found);
    } else if is("Node") || (value.has("status.allocatable") && !value.has("kind")) {
        found.nodes.push(nodes::read(value));
    } else if is("List") || is("NodeList") {
        return read(&value.get("items"), found);
    } else if value.has("kind") && value.has("apiVersion") {
        // The rest of a dump.
    } else if value.has("terraform_version|planned_values|format_version") {
        terraform::read(value, found);
    } else if value.has("agentPoolProfiles") {
        aks::read_cluster(value, found);
    } else if value.has("vmSize") {
        found.pools.push(aks::read_pool(value, None));
    } else if value.has("nodegroup") {
        return read(&value.get("nodegroup"), found);
    } else if value.has("nodegroupName") {
        found.pools.push(eks::read_group(value, None, None));
    } else if value.has("currentMasterVersion") || (value.has("nodePools") && value.has("selfLink")) {
        gke::read_cluster(value, found);
    } else if value.has("config.machineType") {
        found.pools.push(gke::read_pool(value, None, None));
    } else if value.has("nodegroups") {
        return Some(value.note("this only names node groups; describe each with `aws eks describe-nodegroup`"));
    } else {
        return Some(value.note("this is not a node pool or a node in any format that is known"));
    }
    None
}
