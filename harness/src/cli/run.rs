//! `towtank run`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use towtank_runtime::duration;

use super::{
    ClusterArgs, complain,
    output::{Format, Run},
    print,
};
use crate::{
    Error, Result, Scenario,
    input::{Document, Manifest, Source, yaml_files},
    scenario::Ending,
};

#[derive(Args)]
pub(super) struct RunArgs {
    /// Scenario files, or plain manifests: files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// How long to run after the last step [default: for manifests, until nothing more is due, at most 24h]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse)]
    duration: Option<Duration>,
    #[arg(long, short, value_enum, default_value = "text")]
    output: Format,
}

/// Gives the exit code of the worst run.
pub(super) fn run(arguments: &RunArgs) -> Result<u8> {
    let mut scenarios = load(&arguments.paths, arguments.cluster.cluster.as_deref())?;
    for (_, scenario) in &mut scenarios {
        scenario.cluster = arguments.cluster.over(scenario.cluster())?;
        scenario.ending = arguments.duration.map_or(scenario.ending, Ending::After);
    }
    let runs: Vec<Run> = scenarios.into_iter().map(|(name, scenario)| Run { name, outcome: scenario.run() }).collect();
    print(&arguments.output.render(&runs))?;
    Ok(runs.iter().filter_map(|run| run.outcome.as_ref().err()).map(complain).max().unwrap_or(0))
}

/// Each scenario under its path or, if there is none, all manifests as one.
fn load(paths: &[PathBuf], cluster_file: Option<&Path>) -> Result<Vec<(String, Scenario)>> {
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
            if found.first().is_some_and(is_scenario) {
                scenarios.push((source.name.clone(), Scenario::from_document(&Document::only_one(&source, found)?)?));
            } else {
                others.extend(found);
            }
        }
        // Beside scenarios, the other files of a folder are those that they name.
        if scenarios.len() == scenarios_before {
            documents.extend(others);
        }
    }
    if let Some(cluster) = documents.iter().find(|document| document.node.get("nodePools").is_some()) {
        return Err(cluster
            .error("nodePools", "this is a cluster file, not a manifest")
            .help("pass it with --cluster"));
    }
    let manifests = Manifest::from_documents(documents)?;
    let names = || paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" ");
    match (scenarios.first(), manifests.first()) {
        (Some(_), None) => Ok(scenarios),
        (None, Some(_)) => Ok(vec![(names(), Scenario::of_manifests(manifests))]),
        (None, None) => Err(Error::input(format!("there is no scenario and no object in {}", names()))),
        (Some((name, _)), Some(manifest)) => {
            let error = manifest.document.error("", format!("this manifest is given beside the scenario {name}"));
            Err(error.help("add an `apply` step to the scenario, or run the two apart"))
        }
    }
}

fn is_scenario(document: &Document) -> bool {
    let has = |key| document.node.get(key).is_some();
    !has("kind") && !has("apiVersion") && (has("steps") || has("cluster"))
}
