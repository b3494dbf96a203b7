//! `towtank compare`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use towtank_runtime::elapsed;

use super::{parallel::in_parallel, print};
use crate::{
    analysis::{
        compare::Comparison,
        history::{History, Notes, Recording},
    },
    error::{Error, Result},
    input::{Cluster, Scenario, scenario::Ending},
    tank::run_for,
};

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
    #[arg(long = "for", value_name = "DURATION", value_parser = crate::input::limits::parse_wait)]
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
    let read_configuration = |path: &std::path::Path| super::sides::read_one(path).map(|input| input.scenario);
    let load = arguments.load.as_deref().map(read_configuration).transpose()?;
    let mut sides = [("A", read_configuration(&arguments.a)?), ("B", read_configuration(&arguments.b)?)];
    if arguments.cluster.is_some() && sides.iter().all(|(_, side)| !side.cluster.written.is_null()) {
        return Err(Error::input("both configurations have a cluster of their own").help("leave out --cluster"));
    }
    let common = arguments.cluster.as_ref().map(Cluster::from_file).transpose()?;
    for (_, scenario) in &mut sides {
        if let Some(cluster) = common.clone().filter(|_| scenario.cluster.written.is_null()) {
            let Cluster { seed, fake_only, .. } = scenario.cluster();
            scenario.cluster = Cluster { seed, fake_only, ..cluster };
        }
        load.iter().for_each(|load| scenario.put_under(load));
    }
    let seed = arguments.seed.unwrap_or(sides[0].1.cluster.seed);
    for (_, scenario) in &mut sides {
        scenario.cluster = scenario.cluster().seed(seed).target("fake")?;
        // Figures of jobs that never get pods would mislead.
        scenario.starts_stand_ins |= !scenario.writes_a_status();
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

/// It goes on for at least so many seconds.
fn record((label, scenario): &(&str, Scenario), at_least: f64) -> Result<History> {
    let recorded = run_for(&scenario.purpose(), &scenario.cluster, async |tank| {
        let recording = Recording::start(tank.view(), Notes::Discard).await;
        tank.play(scenario).await?;
        match (scenario.ending, tank.running.arrivals.last_due()) {
            (Ending::AtOnce | Ending::WhenIdle, Some(due)) => {
                tank.advance(elapsed(tank.running.runner.clock.now(), due)).await
            }
            _ => drop(scenario.end(tank).await),
        }
        tank.advance(Duration::from_millis((at_least * 1e3).round() as u64).saturating_sub(tank.elapsed())).await;
        Ok(recording.finish(tank.view()).await)
    });
    recorded.map_err(|error| error.notes([format!("this is in the run of {label}")]))
}
