//! Why some objects wait, and what will become of them.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use serde::Serialize;
use towtank_runtime::{ObjectRef, duration::format};

use super::{Timeline, in_seconds, sooner::Sooner};
use crate::text::{Tamed, printable};

/// How many lines of a timeline are shown. The JSON has them all.
const LATEST_LINES: usize = 12;

/// Why some objects wait, or what keeps some nodes. It prints as `towtank explain` does.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    #[serde(rename = "atSeconds", serialize_with = "in_seconds")]
    pub(crate) at: Duration,
    pub(crate) objects: Vec<Account>,
    /// The details that are printed only the first time.
    #[serde(skip)]
    pub(crate) advice: std::collections::BTreeSet<String>,
}

/// What an [`Explanation`] says of one object.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    #[serde(skip)]
    pub(crate) reference: ObjectRef,
    pub(crate) subject: String,
    pub(crate) state: String,
    pub(crate) waits: bool,
    pub(crate) causes: Vec<Cause>,
    /// On a node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) pods: Vec<String>,
    pub(crate) history: Timeline,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) outlook: Option<Outlook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sooner: Option<Sooner>,
}

/// One controller's reason for holding an object, or one that it depends on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    pub(crate) actor: &'static str,
    pub(crate) on: String,
    pub(crate) reason: String,
    pub(crate) details: Vec<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outlook {
    pub fate: Fate,
    /// When that happens, or else how far the run went.
    #[serde(rename = "atSeconds", serialize_with = "in_seconds")]
    pub at: Duration,
    /// What happens to it until then.
    pub timeline: Timeline,
    /// What holds it in the end, where that is not what holds it now.
    pub causes: Vec<Cause>,
    /// What a dump refers to and lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacking: Vec<String>,
    #[serde(skip)]
    pub runs_in_part: bool,
}

/// What a [forecast](crate::Tank::forecast) has seen become of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Fate {
    /// All its pods run.
    Starts,
    /// It fails or finishes without having started.
    Ends,
    /// It is deleted: a node, or a job that has not started.
    Removed,
    /// Nothing more is due in the whole cluster.
    Never,
    /// The same, but a dump lacks something that might have let it start.
    Unknown,
    /// The time is up, and more is due.
    NotYet,
}

impl Explanation {
    /// When it was asked for, as the time since the cluster started.
    pub fn at(&self) -> Duration {
        self.at
    }

    /// One for each chosen object, in order of namespace and name. There is at least one.
    pub fn accounts(&self) -> &[Account] {
        &self.objects
    }
}

impl Account {
    /// The object, as in `Job research/train`.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Its state, with its counts if it has any, as in `Running 0/3`.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// Whether it has yet to start.
    pub fn waits(&self) -> bool {
        self.waits
    }

    /// Why it waits or, for a node, what keeps it.
    pub fn causes(&self) -> &[Cause] {
        &self.causes
    }

    /// The lines of the timeline that concern it.
    pub fn timeline(&self) -> String {
        self.history.to_string()
    }

    /// After a forecast, what becomes of it and when, as the time since the cluster started. If nothing does, the time
    /// is how far the forecast went.
    pub fn fate(&self) -> Option<(Fate, Duration)> {
        self.outlook.as_ref().map(|outlook| (outlook.fate, outlook.at))
    }
}

impl Cause {
    /// The controller, as the timeline names it.
    pub fn actor(&self) -> &str {
        self.actor
    }

    /// The object that it has judged, such as a job's Workload.
    pub fn subject(&self) -> &str {
        &self.on
    }

    /// Its reason, in one line.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What it adds, such as who holds the quota.
    pub fn details(&self) -> &[String] {
        &self.details
    }
}

pub(crate) fn is_node(subject: &ObjectRef) -> bool {
    subject.resource.kind == "Node"
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let f = &mut Tamed(f);
        for (index, account) in self.with_advice_once().iter().enumerate() {
            if index > 0 {
                writeln!(f)?;
            }
            account.write(f, self.at)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { subject, state, causes, .. } = self;
        let mut account = f.debug_struct("Account");
        account.field("subject", subject).field("state", state).field("causes", causes).finish_non_exhaustive()
    }
}

impl Account {
    fn write(&self, f: &mut impl Write, now: Duration) -> fmt::Result {
        let (subject, state, at) = (&self.subject, &self.state, format(now));
        let heading = if self.waits {
            writeln!(f, "{subject} waits at {at} ({state})")?;
            "Why"
        } else if is_node(&self.reference) {
            writeln!(f, "{subject} is {state} at {at}")?;
            "What keeps it"
        } else {
            writeln!(f, "{subject} does not wait at {at} ({state})")?;
            "Of note"
        };
        write_causes(f, heading, &self.causes)?;
        if !self.pods.is_empty() {
            writeln!(f, "\nOn it")?;
            self.pods.iter().try_for_each(|pods| writeln!(f, "  {pods}"))?;
        }
        write_timeline(f, "So far", &self.history)?;
        let Some(outlook) = &self.outlook else { return Ok(()) };
        write_timeline(f, "From here", &outlook.timeline)?;
        write_causes(f, "In the end", &outlook.causes)?;
        writeln!(f, "\n{}", self.conclusion(outlook, now))?;
        let start = (outlook.fate == Fate::Starts).then_some(outlook.at);
        self.sooner.iter().try_for_each(|sooner| sooner.write(f, now, start))
    }

    fn conclusion(&self, outlook: &Outlook, now: Duration) -> String {
        let (at, wait) = (format(outlook.at), format(outlook.at.saturating_sub(now)));
        let in_full = if outlook.runs_in_part { " in full" } else { "" };
        match (outlook.fate, is_node(&self.reference)) {
            (Fate::Starts, _) => format!("It starts at {at}, in {wait}."),
            (Fate::Ends, _) => format!("It never starts: it ends at {at}, in {wait}."),
            (Fate::Removed, true) => format!("It goes at {at}, in {wait}."),
            (Fate::Removed, false) => format!("It never starts: it is deleted at {at}, in {wait}."),
            (Fate::Never, true) => format!("It never goes: nothing more is due after {at}."),
            (Fate::Never, false) => format!("It never starts{in_full}: nothing more is due after {at}."),
            (Fate::Unknown, is_node) => {
                let (verb, lacking) = (if is_node { "goes" } else { "starts" }, outlook.lacking.join("; "));
                format!("The dump cannot tell whether it {verb}, without {lacking}.")
            }
            (Fate::NotYet, true) => format!("It does not go within {wait}."),
            (Fate::NotYet, false) => format!("It does not start{in_full} within {wait}."),
        }
    }
}

fn write_causes(f: &mut impl Write, heading: &str, causes: &[Cause]) -> fmt::Result {
    if !causes.is_empty() {
        writeln!(f, "\n{heading}")?;
    }
    for Cause { actor, on, reason, details } in causes {
        writeln!(f, "  {actor}, on {on}: {}", printable(reason))?;
        details.iter().try_for_each(|detail| writeln!(f, "    {}", printable(detail)))?;
    }
    Ok(())
}

fn write_timeline(f: &mut impl Write, heading: &str, timeline: &Timeline) -> fmt::Result {
    let text = timeline.to_string();
    let Some(last) = text.lines().count().checked_sub(1) else { return Ok(()) };
    writeln!(f, "\n{heading}")?;
    // One line would not be worth leaving out.
    let earlier = if last > LATEST_LINES { last + 1 - LATEST_LINES } else { 0 };
    if earlier > 0 {
        writeln!(f, "  ({earlier} earlier lines)")?;
    }
    text.lines().skip(earlier).try_for_each(|line| writeln!(f, "  {line}"))
}
