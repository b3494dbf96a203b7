//! `towtank compare`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, ValueEnum};
use towtank_runtime::elapsed;

use super::{parallel::in_parallel, print, run};
use crate::{
    Cluster, Error, Result, Scenario,
    compare::Comparison,
    embedded,
    history::{History, Notes, Recording},
    input::{Document, Source},
    scenario::Ending,
};

/// In a folder of manifests, the cluster that they are for.
const CLUSTER_FILE: &str = "cluster.yaml";

#[derive(Args)]
pub(super) struct CompareArgs {
    /// A configuration: manifests (a file, or a folder, which may hold a cluster.yaml), a cluster file or a scenario
    a: PathBuf,
    /// The configuration to compare it with
    b: PathBuf,
    /// What both are put under: a scenario, whose steps follow theirs, or manifests
    #[arg(long, value_name = "PATH")]
    load: Option<PathBuf>,
    /// The cluster file, for a configuration that has none [default: the load's]
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// What the load, generated names and tie-breaks come from [default: the load's, or else A's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long to run after the last step [default: until the last Job has arrived]
    #[arg(long = "for", value_name = "DURATION", value_parser = crate::limits::parse_wait)]
    duration: Option<Duration>,
    /// How to print the comparison
    #[arg(long, short, value_enum, default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

pub(super) fn compare(arguments: &CompareArgs) -> Result {
    let load = arguments.load.as_deref().map(read).transpose()?;
    let mut sides = [("A", read(&arguments.a)?), ("B", read(&arguments.b)?)];
    let seed = arguments.seed.unwrap_or(load.as_ref().unwrap_or(&sides[0].1).cluster.seed);
    let common = arguments.cluster.as_ref().map(Cluster::from_file).transpose()?;
    for (_, scenario) in &mut sides {
        if let Some(cluster) = common.clone().filter(|_| scenario.cluster.written.is_null()) {
            scenario.cluster = cluster;
        }
        load.iter().for_each(|load| scenario.put_under(load));
        scenario.cluster = scenario.cluster().seed(seed).target("fake")?;
        scenario.ending = arguments.duration.map_or(scenario.ending, Ending::After);
    }

    let mut histories = in_parallel(&sides, 2, |side| record(side, 0.0)).into_iter().collect::<Result<Vec<_>>>()?;
    // Costs and shares compare only over the same time.
    let longest = histories[0].length.max(histories[1].length);
    for (history, side) in histories.iter_mut().zip(&sides).filter(|(history, _)| history.length < longest) {
        *history = record(side, longest)?;
    }
    let names = [&arguments.a, &arguments.b].map(|path| path.display().to_string());
    let comparison = Comparison::of(names, [&histories[0], &histories[1]], seed);
    print(&match arguments.output {
        Format::Text => comparison.text(),
        Format::Json => comparison.json(),
        Format::Markdown => comparison.markdown(),
    })
}

/// A configuration or a load. Its cluster is unwritten unless it brings one.
pub(super) fn read(path: &Path) -> Result<Scenario> {
    if path.is_file() && is_cluster_file(path)? {
        let mut scenario = Scenario::of_manifests(Vec::new());
        scenario.cluster = Cluster::from_file(path)?;
        return Ok(scenario);
    }
    let cluster_file = Some(path.join(CLUSTER_FILE)).filter(|file| file.is_file());
    let mut inputs = run::load(&[path.to_owned()], cluster_file.as_deref())?;
    let Some(mut scenario) = inputs.pop().filter(|_| inputs.is_empty()).map(|input| input.scenario) else {
        return Err(Error::input(format!("{} holds several scenarios", path.display())).help("name one of them"));
    };
    if let Some(file) = cluster_file.filter(|_| scenario.cluster.written.is_null()) {
        scenario.cluster = Cluster::from_file(file)?.seed(scenario.cluster.seed);
    }
    Ok(scenario)
}

fn is_cluster_file(path: &Path) -> Result<bool> {
    let is_other =
        |first: &Document| ["apiVersion", "kind", "steps", "cluster"].iter().any(|key| first.node.get(key).is_some());
    Ok(Document::all_of(&Source::read(path)?)?.first().is_some_and(|first| !is_other(first)))
}

/// It goes on for at least so many seconds.
fn record((label, scenario): &(&str, Scenario), at_least: f64) -> Result<History> {
    let recorded = embedded::run(&scenario.cluster, &scenario.purpose(), async |tank| {
        let recording = Recording::start(tank, Notes::Discard).await;
        tank.play(scenario).await?;
        match (scenario.ending, tank.arrivals.last_due()) {
            (Ending::AtOnce | Ending::WhenIdle, Some(due)) => tank.advance(elapsed(tank.clock().now(), due)).await,
            _ => drop(scenario.end(tank).await),
        }
        tank.advance(Duration::from_millis((at_least * 1e3).round() as u64).saturating_sub(tank.elapsed())).await;
        Ok(recording.finish(tank).await)
    });
    recorded.map_err(|error| error.notes([format!("this is in the run of {label}")]))
}
