//! The folder that a search writes its set-ups to: `1/`, `2/` and so on.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    space::{MANIFESTS_FILE, Space},
    trials::Trial,
};
use crate::{
    cli::{
        inputs::CLUSTER_FILE,
        output_file::{self, Sort},
    },
    error::{Error, Result},
    input::search::Search,
};

pub(crate) const HEADING: &str = "# Written by `towtank search`";

/// What an earlier search may have left. None of it may be an input, or somebody else's.
pub(super) fn earlier(folder: &Path, search: &Search) -> Result<Vec<PathBuf>> {
    let inputs = || std::iter::once(&search.setup).chain(&search.cluster).chain(&search.load).map(PathBuf::as_path);
    let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_default();
    let (out, mut all) = (resolved(folder), inputs().map(|input| (input, resolved(input))));
    if let Some((input, _)) = all.find(|(_, input)| out.starts_with(input) || input.starts_with(&out)) {
        let error = Error::input(format!("--out {} would mix results with {}", folder.display(), input.display()));
        return Err(error.help("give --out a folder apart from the search's inputs"));
    }
    if folder.is_file() {
        return Err(Error::input(format!("--out takes a folder, and {} is a file", folder.display())));
    }
    let places = (1..).map(|number: usize| (number, folder.join(number.to_string())));
    let places = places.take_while(|(number, place)| *number <= search.keep || place.is_dir());
    let files = places.flat_map(|(_, place)| [CLUSTER_FILE, MANIFESTS_FILE].map(|name| place.join(name)));
    files.filter(|file| file.exists()).map(|file| Sort::SetUp.check(&file, inputs()).map(|()| file)).collect()
}

/// No earlier result stays, to be taken for this search's.
pub(super) fn write(folder: &Path, search: &Search, space: &Space, winners: &[Trial]) -> Result {
    for file in earlier(folder, search)? {
        fs::remove_file(&file).map_err(|error| Error::input(format!("cannot replace {}: {error}", file.display())))?;
        // It stays if it holds anything else.
        let _ = file.parent().map(fs::remove_dir);
    }
    for (number, choice) in (1..).zip(winners.iter().filter_map(|winner| winner.choice.as_ref())) {
        for (name, text) in space.files(choice)? {
            output_file::write(&folder.join(format!("{number}")).join(name), &text)?;
        }
    }
    Ok(())
}
