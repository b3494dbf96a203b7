//! What the paths on a command line hold: scenarios, manifests or a cluster file.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, Result},
    input::{Cluster, Document, Manifest, Scenario, scenario, yaml_files},
    text::Source,
};

/// In a folder of manifests, the cluster that they are for.
const CLUSTER_FILE: &str = "cluster.yaml";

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
    /// A cluster file, or a mistake.
    Other,
}

fn role(document: &Document) -> Role {
    let has = |key| document.node.get(key).is_some();
    if (has("kind") || has("apiVersion")) && !has("steps") {
        Role::Manifest
    } else if scenario::is_meant_as_one(document) {
        Role::Scenario
    } else {
        Role::Other
    }
}

/// Each scenario under its path or, if there is none, all manifests as one.
pub(super) fn read(paths: &[PathBuf], cluster_file: Option<&Path>) -> Result<Vec<Input>> {
    let cluster_file = cluster_file.and_then(|file| file.canonicalize().ok());
    let (mut scenarios, mut documents) = (Vec::new(), Vec::new());
    for path in paths {
        let (scenarios_before, mut others) = (scenarios.len(), Vec::new());
        for file in yaml_files(path)? {
            if path.is_dir() && cluster_file.is_some() && file.canonicalize().ok() == cluster_file {
                continue;
            }
            let source = Source::read(&file)?;
            let found = Document::all_of(&source)?;
            if found.iter().any(|document| role(document) == Role::Scenario) {
                let scenario = Scenario::from_document(&Document::only_one(&source, found)?)?;
                scenarios.push(Input { name: source.name.clone(), file: file.is_file().then_some(file), scenario });
            } else {
                others.extend(found);
            }
        }
        // Beside scenarios, the other files of a folder are those that they name.
        if scenarios.len() == scenarios_before {
            documents.extend(others);
        }
    }
    if let Some(cluster) = documents.iter().find(|document| is_meant_as_a_cluster(document)) {
        return Err(cluster.error("", "this is a cluster file, not a manifest").help("pass it with --cluster"));
    }
    let manifests = Manifest::from_documents(documents)?;
    let names = || paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" ");
    match (scenarios.first(), manifests.first()) {
        (Some(_), None) => Ok(scenarios),
        (None, Some(_)) => Ok(vec![Input { name: names(), file: None, scenario: Scenario::of_manifests(manifests) }]),
        (None, None) => Err(Error::input(format!("there is no scenario and no object in {}", names()))),
        (Some(Input { name, .. }), Some(manifest)) => {
            let error = manifest.document.error("", format!("this manifest is given beside the scenario {name}"));
            Err(error.help("add an `apply` step to the scenario, or run the two apart"))
        }
    }
}

fn is_meant_as_a_cluster(document: &Document) -> bool {
    let reads_as_one = || !document.node.entries().is_empty() && Cluster::from_document(document).is_ok();
    role(document) == Role::Other && (document.node.get("nodePools").is_some() || reads_as_one())
}

/// One side of a comparison, or a load. Its cluster is unwritten unless it brings one.
pub(super) fn read_configuration(path: &Path) -> Result<Scenario> {
    if path.is_file() && Document::all_of(&Source::read(path)?)?.first().map(role) == Some(Role::Other) {
        let mut scenario = Scenario::of_manifests(Vec::new());
        scenario.cluster = Cluster::from_file(path)?;
        return Ok(scenario);
    }
    let cluster_file = Some(path.join(CLUSTER_FILE)).filter(|file| file.is_file());
    let Input { name, file, mut scenario } = read(&[path.to_owned()], cluster_file.as_deref())?.swap_remove(0);
    // The manifests beside it would be left out without a word.
    if path.is_dir() && file.is_some() {
        let error = Error::input(format!("{} holds the scenario {name}, and so is no configuration", path.display()));
        return Err(error.help("name the scenario itself, or move it out of the folder"));
    }
    if let Some(file) = cluster_file {
        scenario.cluster = Cluster::from_file(file)?;
    }
    Ok(scenario)
}
