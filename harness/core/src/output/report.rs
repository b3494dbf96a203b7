//! The whole result of a run.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use serde::Serialize;
use towtank_runtime::duration;

use super::{Bill, Finding, Releases, Table, Timeline, figures::Figures, in_seconds};
use crate::text::{Tamed, printable};

/// All that a run has to show. It prints as `towtank run` does; the [releases](Self::releases) and the
/// [figures](Self::figures) only with `{:#}`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    #[serde(rename = "elapsedSeconds", serialize_with = "in_seconds")]
    pub(crate) elapsed: Duration,
    /// Why the clock stopped where it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stopped: Option<String>,
    /// Whether the run was on the fake.
    #[serde(skip)]
    pub(crate) is_exact: bool,
    pub(crate) releases: Releases,
    pub(crate) timeline: Timeline,
    pub(crate) end_state: Vec<Table>,
    pub(crate) bill: Bill,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) figures: Option<Figures>,
    pub(crate) waiting: Vec<Waiting>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) warnings: Vec<String>,
    pub(crate) outcome: String,
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Report {
    /// The virtual time that the run took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The releases that the run imitated, as in `Kubernetes 1.34, Kueue 0.19.2, …`.
    pub fn releases(&self) -> String {
        self.releases.to_string()
    }

    /// See [`Tank::timeline`](crate::Tank::timeline).
    pub fn timeline(&self) -> String {
        self.timeline.to_string()
    }

    /// See [`Tank::outcome`](crate::Tank::outcome).
    pub fn outcome(&self) -> &str {
        &self.outcome
    }

    /// See [`Tank::bill`](crate::Tank::bill).
    pub fn bill(&self) -> &Bill {
        &self.bill
    }

    /// The figures of the run. A scenario has them on the fake, in a build with the `kueue` feature.
    pub fn figures(&self) -> Option<&Figures> {
        self.figures.as_ref()
    }

    /// See [`Tank::findings`](crate::Tank::findings).
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// See [`Tank::warnings`](crate::Tank::warnings).
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_whole = f.alternate();
        let f = &mut Tamed(f);
        write!(f, "Timeline\n\n{}", self.timeline)?;
        let why = self.stopped.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        writeln!(f, "\nState at {}{why}", duration::format(self.elapsed))?;
        if is_whole {
            f.write_str(&self.releases.line())?;
        }
        for table in &self.end_state {
            write!(f, "\n{}:\n{}", table.resource, table.abridged())?;
        }
        if self.bill.total() > 0.0 {
            write!(f, "\nCost\n\n{}", self.bill)?;
        }
        match self.figures.as_ref().filter(|figures| figures.are_telling()) {
            Some(figures) if is_whole => write!(f, "\nFigures\n\n{figures}")?,
            None if is_whole && !self.is_exact => f.write_str("\nFigures are kept on the fake only.\n")?,
            _ => {}
        }
        if !self.waiting.is_empty() {
            f.write_str("\nStill waiting\n\n")?;
            self.waiting.iter().try_for_each(|waiting| write!(f, "{waiting}"))?;
        }
        if !self.findings.is_empty() {
            f.write_str("\nFindings\n\n")?;
            self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        }
        if !self.warnings.is_empty() {
            f.write_str("\nWarnings\n\n")?;
            self.warnings.iter().try_for_each(|warning| writeln!(f, "{warning}"))?;
        }
        Ok(())
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Waiting {
    pub subject: String,
    #[serde(rename = "sinceSeconds", serialize_with = "in_seconds")]
    pub since: Duration,
    pub reasons: Vec<String>,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, since {}", printable(&self.subject), duration::format(self.since))?;
        self.reasons.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))
    }
}
