//! A set-up under a load, read alike for `run`, `explain`, `compare` and `search`.

use std::path::{Path, PathBuf};

use super::inputs::{self, Input};
use crate::{
    error::{Error, Result},
    input::Scenario,
};

/// What the paths hold, each put under the load.
pub(super) fn read_runs(paths: &[PathBuf], cluster_file: Option<&Path>, load: Option<&Path>) -> Result<Vec<Input>> {
    let mut inputs = inputs::read(paths, cluster_file, load.is_some())?;
    if let Some(load) = load.map(read_one).transpose()? {
        inputs.iter_mut().for_each(|input| put_under(&mut input.scenario, Some(&load.scenario)));
    }
    Ok(inputs)
}

/// One side of a comparison, or a load. Its cluster is unwritten unless it brings one.
pub(super) fn read_one(path: &Path) -> Result<Input> {
    let input = inputs::read(&[path.to_owned()], None, true)?.swap_remove(0);
    // The manifests beside it would be left out without a word.
    if path.is_dir() && input.file.is_some() {
        let error = format!("{} holds the scenario {}, and so is no configuration", path.display(), input.name);
        return Err(Error::input(error).help("name the scenario itself, or move it out of the folder"));
    }
    Ok(input)
}

/// Makes it a run whose figures mean something.
pub(super) fn put_under(scenario: &mut Scenario, load: Option<&Scenario>) {
    load.iter().for_each(|load| scenario.put_under(load));
    // Figures of jobs that never get pods would mislead.
    scenario.starts_stand_ins |= !scenario.writes_a_status();
}
