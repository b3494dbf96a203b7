//! The stored timeline and outcome of a scenario, in `snapshots/` beside it. They are files that insta reads too.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{Error, ErrorKind, Report, Result};

const HEADER: &str = "---\nsource: towtank\n---\n";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Compare,
    Update,
    /// The flags make it another run than the one that was stored.
    Ignore,
}

/// A snapshot that was never stored is not compared. Only the fake has an exact timeline.
pub(super) fn check(scenario: &Path, report: &Report, mode: Mode) -> Result {
    let timeline = report.is_exact.then(|| ("timeline", report.timeline()));
    for (what, text) in [("outcome", report.outcome().to_owned())].into_iter().chain(timeline) {
        let path = path_of(scenario, what);
        let failed = |error: io::Error| Error::input(format!("cannot use {}: {error}", path.display()));
        let stored = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(content_of(&read.map_err(failed)?)),
        };
        let text = format!("{}\n", text.trim_end());
        match (mode, stored) {
            (Mode::Ignore, _) | (Mode::Compare, None) => {}
            (_, Some(stored)) if stored == text => {}
            (Mode::Update, _) => {
                path.parent().into_iter().try_for_each(fs::create_dir_all).map_err(failed)?;
                fs::write(&path, format!("{HEADER}{text}")).map_err(failed)?;
            }
            (Mode::Compare, Some(stored)) => {
                let diff = similar::TextDiff::from_lines(&stored, &text)
                    .unified_diff()
                    .context_radius(2)
                    .header("stored", "this run")
                    .to_string();
                let error = Error::new(
                    ErrorKind::Expectation,
                    format!("the {what} differs from {}\n{}", path.display(), diff.trim_end()),
                );
                return Err(if report.is_exact {
                    error.help("if the change is meant, run again with --update-snapshots")
                } else {
                    error
                });
            }
        }
    }
    Ok(())
}

fn path_of(scenario: &Path, what: &str) -> PathBuf {
    let stem = scenario.file_stem().unwrap_or_default().to_string_lossy();
    scenario.with_file_name("snapshots").join(format!("{stem}.{what}.snap"))
}

/// Git may have changed the line ends.
fn content_of(file: &str) -> String {
    let file = file.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    let content =
        file.strip_prefix("---\n").and_then(|rest| rest.split_once("---\n")).map_or(&*file, |(_, content)| content);
    format!("{}\n", content.trim_end())
}
