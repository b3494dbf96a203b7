//! The files that flags name for output. None may replace an input, or a file of another sort.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use crate::{
    error::{Error, Result},
    input::import,
};

/// A file of each sort shows within this many bytes what it is.
const HEAD_BYTES: u64 = 1_024;
/// Even an empty file with such a name may be read by a scenario.
const INPUT_EXTENSIONS: [&str; 7] = ["yaml", "yml", "json", "jsonl", "csv", "tsv", "snap"];

#[derive(Clone, Copy)]
pub(super) enum Sort {
    Junit,
    Report,
    Import,
    SetUp,
}

impl Sort {
    /// `others` are the inputs and the other outputs.
    pub fn check<'a>(self, path: &Path, mut others: impl Iterator<Item = &'a Path>) -> Result {
        let (flag, what, example, [start, mark]) = match self {
            Self::Junit => ("--junit", "a JUnit file", "results.xml", ["<", "<testsuite"]),
            Self::Report => ("--report", "a report of towtank's", "run.html", ["<", "<title>towtank</title>"]),
            Self::Import => ("-o", "a file that `import` wrote", "imported.yaml", [import::HEADING, ""]),
            Self::SetUp => ("--out", "a file that `search` wrote", "found", [super::search::HEADING, ""]),
        };
        let refuse = |why: &str| {
            let error = Error::input(format!("{flag} would replace {}, which {why}", path.display()));
            Err(error.help(format!("give it a path of its own: {flag} {example}")))
        };
        let resolved = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        if others.any(|other| resolved(other) == resolved(path)) {
            return refuse("this command also uses otherwise");
        }
        // Writing to /dev/stdout or a pipe replaces nothing.
        if !path.is_file() {
            return Ok(());
        }
        let mut head = Vec::new();
        let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
        read.map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))?;
        let head = String::from_utf8_lossy(&head);
        let may_be_read =
            path.extension().is_some_and(|it| INPUT_EXTENSIONS.iter().any(|end| it.eq_ignore_ascii_case(end)));
        match (head.is_empty() && !may_be_read) || (head.starts_with(start) && head.contains(mark)) {
            true => Ok(()),
            false => refuse(&format!("is not {what}")),
        }
    }
}

pub(super) fn write(path: &Path, text: &str) -> Result {
    let written = path.parent().into_iter().try_for_each(fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.map_err(|error| Error::input(format!("cannot write {}: {error}", path.display())))
}
