//! `towtank run --seeds`.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use towtank_runtime::json::json;

use super::{complain, inputs::Input, output::Format, parallel::in_parallel, print, warn};
use crate::{
    error::{Error, ErrorKind, Result},
    input::Scenario,
    output::Releases,
    tank::Sweep,
};

/// Gives 1 if any seed fails.
pub(super) fn run(inputs: &[Input], seeds: u64, threads: usize, format: Format) -> Result<u8> {
    if matches!(format, Format::Junit | Format::Markdown) {
        return Err(Error::input("--seeds prints text or JSON"));
    }
    let mut sweeps = Vec::new();
    for input in inputs {
        let first = input.scenario.cluster.seed;
        let seeds: Vec<u64> = (0..seeds).map(|offset| first.wrapping_add(offset)).collect();
        let (warnings, releases) = (Mutex::new(BTreeSet::new()), Mutex::new(None));
        let mut outcomes = in_parallel(&seeds, threads, |seed| {
            let mut scenario: Scenario = input.scenario.clone();
            scenario.cluster = scenario.cluster.seed(*seed).shuffled();
            let run = scenario.run();
            let report = run.as_ref().map_or_else(Error::report, Some);
            warnings.lock().extend(report.into_iter().flat_map(|report| report.warnings()).cloned());
            // A seed that broke off may not have come to Kueue's Deployment.
            let mut latest = releases.lock();
            *latest = latest.take().max(report.map(|report| report.releases.clone()));
            run.map(|report| report.outcome().to_owned())
        });
        let is = |kind| move |outcome: &Result<String>| outcome.as_ref().is_err_and(|error| error.kind() == kind);
        if let Some(Err(skipped)) = outcomes.iter().find(|outcome| is(ErrorKind::Skipped)(outcome)) {
            complain(skipped);
            continue;
        }
        // Bad input is no result of a race, and nor is a refusal that every seed meets.
        let always_refused = outcomes.iter().all(is(ErrorKind::Refused)).then_some(0);
        if let Some(index) = outcomes.iter().position(is(ErrorKind::Input)).or(always_refused) {
            outcomes.swap_remove(index)?;
        }
        sweeps.push((input, Sweep::of(seeds.into_iter().zip(outcomes)), warnings.into_inner(), releases.into_inner()));
    }

    if matches!(format, Format::Json) {
        let sweeps: Vec<_> = sweeps
            .iter()
            .map(|(input, sweep, warnings, releases)| json!({"name": input.name, "releases": releases, "results": sweep, "warnings": warnings}))
            .collect();
        print(&format!("{:#}\n", json!({"formatVersion": super::output::JSON_FORMAT_VERSION, "sweeps": sweeps})))?;
    } else {
        for (input, sweep, warnings, releases) in &sweeps {
            warnings.iter().for_each(|warning| warn(format_args!("{}: {warning}", input.name)));
            let faults = if input.scenario.cluster.has_faults { " --faults" } else { "" };
            let replay = if sweep.results().len() > 1 || sweep.failing_seed().is_some() {
                format!("\nTo replay a seed, put `--seed N --shuffle{faults}` in place of `--seeds`.\n")
            } else {
                String::new()
            };
            let releases = releases.as_ref().map(Releases::line).unwrap_or_default();
            print(&format!("{}: {sweep}{replay}\n{releases}", input.name))?;
        }
    }
    Ok(sweeps.iter().any(|(_, sweep, ..)| sweep.failing_seed().is_some()).into())
}
