//! The stored timeline, outcome and figures of a scenario, in `snapshots/` beside it. They are files that insta reads too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, ErrorKind, Result},
    input::{files_below, scenario::Snapshot},
    output::Report,
};

const FOLDER: &str = "snapshots";
const HEADER: &str = "---\nsource: towtank\n---\n";
const PARTS: [(Snapshot, &str); 3] =
    [(Snapshot::Outcome, "outcome"), (Snapshot::Timeline, "timeline"), (Snapshot::Figures, "figures")];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Compare {
        is_ci: bool,
    },
    Update,
    /// The flags make it another run than the one that was stored.
    Ignore,
}

impl Mode {
    /// For a test that has gone missing: CI fails, and anybody else is warned.
    pub fn report(self, error: Error) -> Result {
        if self == (Self::Compare { is_ci: true }) {
            return Err(error);
        }
        super::warn(&error);
        Ok(())
    }
}

/// A file in `snapshots/`.
struct Stored {
    /// That of its scenario's file.
    stem: String,
    what: &'static str,
    path: PathBuf,
}

/// `chosen` is what the scenario's file asks to have stored.
pub(super) fn check(scenario: &Path, chosen: Option<&[Snapshot]>, report: &Report, mode: Mode) -> Result {
    let mut differences = Vec::new();
    for (part, what) in PARTS.into_iter().filter(|_| mode != Mode::Ignore) {
        let path = path_of(scenario, what);
        let failed = |error: io::Error| Error::input(format!("cannot use {}: {error}", path.display()));
        let stored = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(content_of(&read.map_err(failed)?)),
        };
        let amiss = |message: String| {
            mode.report(Error::new(ErrorKind::Expectation, message).help("run it with --update-snapshots"))
        };
        if !chosen.map_or(part != Snapshot::Figures, |chosen| chosen.contains(&part)) {
            match (mode, stored) {
                (_, None) => {}
                (Mode::Update, _) => fs::remove_file(&path).map_err(failed)?,
                _ => amiss(format!("{} no longer asks for the snapshot {}", scenario.display(), path.display()))?,
            }
            continue;
        }
        let Some(text) = text_of(part, report) else { continue };
        match (mode, stored) {
            (Mode::Compare { .. }, None) if chosen.is_some() => {
                amiss(format!("{} has no stored {what}, though it asks for that", scenario.display()))?;
            }
            (Mode::Compare { .. }, None)
                if stored_in(&scenario.with_file_name(""))?.iter().any(|it| it.what == what) =>
            {
                amiss(format!("{} has no stored {what}, though its neighbours have", scenario.display()))?;
            }
            (Mode::Ignore, _) | (Mode::Compare { .. }, None) => {}
            (_, Some(stored)) if stored == text => {}
            (Mode::Update, _) => {
                path.parent().into_iter().try_for_each(fs::create_dir_all).map_err(failed)?;
                fs::write(&path, format!("{HEADER}{text}")).map_err(failed)?;
            }
            (Mode::Compare { .. }, Some(stored)) => {
                let (diff, differ) =
                    (diff(&stored, &text), if part == Snapshot::Figures { "differ" } else { "differs" });
                differences.push(format!("the {what} {differ} from {}\n{}", path.display(), diff.trim_end()));
            }
        }
    }
    if differences.is_empty() {
        return Ok(());
    }
    let error = Error::new(ErrorKind::Expectation, differences.join("\n\n"));
    Err(if report.is_exact { error.help("if the change is meant, run again with --update-snapshots") } else { error })
}

/// Only the fake has an exact timeline, and figures.
fn text_of(part: Snapshot, report: &Report) -> Option<String> {
    let text = match part {
        Snapshot::Outcome => report.outcome().to_owned(),
        _ if !report.is_exact => return None,
        Snapshot::Timeline => report.timeline(),
        Snapshot::Figures => report.figures()?.to_string(),
    };
    Some(format!("{}\n", text.trim_end()))
}

/// One longer time or name pads every line anew, so padding shows only if nothing else differs.
fn diff(stored: &str, text: &str) -> String {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let padded: BTreeMap<String, &str> = text.split_inclusive('\n').map(|line| (words(line), line)).collect();
    let alike: String = stored.split_inclusive('\n').map(|line| *padded.get(&words(line)).unwrap_or(&line)).collect();
    let stored = if alike == text { stored } else { &alike };
    similar::TextDiff::from_lines(stored, text)
        .unified_diff()
        .context_radius(2)
        .header("stored", "this run")
        .to_string()
}

/// `a.yaml` and `a.yml` would each replace the other's.
pub(super) fn refuse_shared(scenarios: &[&Path], mode: Mode) -> Result {
    let mut by_snapshot = BTreeMap::new();
    for scenario in scenarios.iter().filter(|_| mode == Mode::Update) {
        if let Some(other) = by_snapshot.insert(path_of(scenario, ""), scenario).filter(|other| *other != scenario) {
            let error = Error::input(format!("{} and {} would share snapshots", other.display(), scenario.display()));
            return Err(error.help("rename one of them"));
        }
    }
    Ok(())
}

/// The snapshots that belong to none of the `scenarios` that were found at `paths`, each with its name.
pub(super) fn orphans(paths: &[PathBuf], scenarios: &[&Path]) -> Result<Vec<(String, Error)>> {
    let mut searched = Vec::new();
    for folder in paths.iter().filter(|path| path.is_dir()) {
        searched.extend(files_below(folder)?);
    }
    // A folder whose last scenario has gone is known only by its snapshots.
    let whole: BTreeSet<&Path> =
        searched.iter().filter_map(|file| file.parent().filter(|it| it.ends_with(FOLDER))?.parent()).collect();
    let folders: BTreeSet<&Path> = scenarios.iter().filter_map(|file| file.parent()).chain(whole.clone()).collect();

    let run: BTreeSet<PathBuf> = scenarios.iter().map(|file| file.with_extension("")).collect();
    let mut orphans = Vec::new();
    for folder in folders {
        let mut stored = stored_in(folder)?;
        stored.retain(|it| !run.contains(&folder.join(&it.stem)));
        let has_file =
            |it: &Stored| ["yaml", "yml", "json"].iter().any(|end| folder.join(format!("{}.{end}", it.stem)).exists());
        // Whoever runs some scenarios of a folder is not told about the rest.
        if !whole.contains(folder) && stored.iter().any(has_file) {
            continue;
        }
        for Stored { path, .. } in stored {
            let error = Error::new(ErrorKind::Expectation, format!("the snapshot {} has no scenario", path.display()));
            orphans.push((path.display().to_string(), error.help("bring the scenario back, or delete the snapshot")));
        }
    }
    Ok(orphans)
}

/// For a folder of scenarios.
fn stored_in(folder: &Path) -> Result<Vec<Stored>> {
    let folder = folder.join(FOLDER);
    let files = if folder.is_dir() { files_below(&folder)? } else { Vec::new() };
    let parse = |path: PathBuf| {
        let (stem, what) = path.file_name()?.to_str()?.strip_suffix(".snap")?.rsplit_once('.')?;
        Some(Stored { stem: stem.to_owned(), what: PARTS.into_iter().find(|it| it.1 == what)?.1, path })
    };
    Ok(files.into_iter().filter_map(parse).collect())
}

fn path_of(scenario: &Path, what: &str) -> PathBuf {
    let stem = scenario.file_stem().unwrap_or_default().to_string_lossy();
    scenario.with_file_name(FOLDER).join(format!("{stem}.{what}.snap"))
}

/// Git may have changed the line ends.
fn content_of(file: &str) -> String {
    let file = file.trim_start_matches('\u{FEFF}').replace("\r\n", "\n");
    let content =
        file.strip_prefix("---\n").and_then(|rest| rest.split_once("---\n")).map_or(&*file, |(_, content)| content);
    format!("{}\n", content.trim_end())
}
