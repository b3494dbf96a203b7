//! What the paths on a command line hold: scenarios, manifests or a cluster file.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, Result},
    input::{Cluster, Document, Manifest, Scenario, scenario, yaml_files},
    text::Source,
};

/// In a folder of manifests, the cluster that they are for.
pub(super) const CLUSTER_FILE: &str = "cluster.yaml";

pub(super) struct Input {
    pub name: String,
    /// Absent for plain manifests and standard input.
    pub file: Option<PathBuf>,
    pub scenario: Scenario,
}

#[derive(PartialEq)]
enum Role {
    Manifest,
    Scenario,
    Search,
    /// A cluster file, or a mistake.
    Other,
}

fn role(document: &Document) -> Role {
    let has = |key| document.node.get(key).is_some();
    if (has("kind") || has("apiVersion")) && !has("steps") {
        Role::Manifest
    } else if has("vary") {
        Role::Search
    } else if scenario::is_meant_as_one(document) {
        Role::Scenario
    } else {
        Role::Other
    }
}

/// Each scenario under its path or, if there is none, all manifests and their cluster file as one.
pub(super) fn read(paths: &[PathBuf], cluster_file: Option<&Path>, may_be_a_cluster: bool) -> Result<Vec<Input>> {
    let is_overridden = cluster_file.is_some();
    let cluster_file = cluster_file.and_then(|file| file.canonicalize().ok());
    let (mut scenarios, mut documents, mut clusters) = (Vec::new(), Vec::new(), Vec::new());
    for path in paths {
        let (scenarios_before, mut others, mut own_cluster) = (scenarios.len(), Vec::new(), None);
        for file in yaml_files(path)? {
            if path.is_dir() && cluster_file.is_some() && file.canonicalize().ok() == cluster_file {
                continue;
            }
            let source = Source::read(&file)?;
            let found = Document::all_of(&source)?;
            if let Some(search) = found.iter().find(|document| role(document) == Role::Search) {
                if !path.is_dir() {
                    return Err(search.error("vary", "this is a search").help("run it with `towtank search`"));
                }
            } else if found.iter().any(|document| role(document) == Role::Scenario) {
                let scenario = Scenario::from_document(&Document::only_one(&source, found)?)?;
                scenarios.push(Input { name: source.name.clone(), file: file.is_file().then_some(file), scenario });
            } else if found.first().is_some_and(|first| is_own_cluster(first, &file, path, may_be_a_cluster)) {
                own_cluster = Some(Document::only_one(&source, found)?).filter(|_| !(is_overridden && path.is_dir()));
            } else {
                others.extend(found);
            }
        }
        // Beside scenarios, the other files of a folder are those that they name.
        if scenarios.len() == scenarios_before {
            documents.extend(others);
            clusters.extend(own_cluster);
        }
    }
    let spare = clusters.get(usize::from(scenarios.is_empty() && !is_overridden));
    if let Some(cluster) = spare.or_else(|| documents.iter().find(|document| is_meant_as_a_cluster(document))) {
        let error = cluster.error("", "this is a cluster file, not a manifest");
        return Err(error.help("a run has one cluster file: pass it with --cluster"));
    }
    let manifests = Manifest::from_documents(documents)?;
    let names = || paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" ");
    match (scenarios.first(), manifests.first()) {
        (Some(_), None) => Ok(scenarios),
        (None, None) if clusters.is_empty() => {
            Err(Error::input(format!("there is no scenario and no object in {}", names())))
        }
        (None, _) => {
            let mut scenario = Scenario::of_manifests(manifests);
            scenario.cluster = clusters.first().map(Cluster::from_document).transpose()?.unwrap_or_default();
            Ok(vec![Input { name: names(), file: None, scenario }])
        }
        (Some(Input { name, .. }), Some(manifest)) => {
            let error = manifest.document.error("", format!("this manifest is given beside the scenario {name}"));
            Err(error.help("add an `apply` step to the scenario, or run the two apart"))
        }
    }
}

/// A folder's `cluster.yaml`, or a cluster file that is named as a side.
fn is_own_cluster(document: &Document, file: &Path, given: &Path, may_be_given: bool) -> bool {
    role(document) == Role::Other && (file == given.join(CLUSTER_FILE) || (may_be_given && file == given))
}

fn is_meant_as_a_cluster(document: &Document) -> bool {
    let reads_as_one = || !document.node.entries().is_empty() && Cluster::from_document(document).is_ok();
    role(document) == Role::Other && (document.node.get("nodePools").is_some() || reads_as_one())
}
