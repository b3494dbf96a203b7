//! The changes that were tried for an object that waits, and what came of each.

use std::{
    fmt::{self, Write},
    time::Duration,
};

use serde::Serialize;
use towtank_runtime::{duration::format, json::Value};

use super::in_seconds;
use crate::text::printable;

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sooner {
    /// The earliest start first.
    pub remedies: Vec<Remedy>,
    /// What started it no sooner than no change, or than a part of it does.
    pub no_help: Vec<Attempt>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Remedy {
    #[serde(rename = "startsAtSeconds", serialize_with = "in_seconds")]
    pub starts_at: Duration,
    pub changes: Vec<Change>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Attempt {
    pub changes: Vec<Change>,
    /// Why its run says nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Change {
    /// What it sets, as in `maxCount of pool gpu`. Changes that differ only in size share it.
    pub setting: String,
    pub description: String,
    pub file: Option<String>,
    pub line: Option<usize>,
    #[serde(flatten)]
    pub edit: Edit,
}

#[derive(Clone, Serialize)]
#[serde(tag = "when", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Edit {
    /// A `patch` step at the moment that is explained.
    Now { patch: Vec<Value> },
    /// Other input.
    FromTheStart {
        /// Merged into the cluster file's pool of that name.
        #[serde(skip_serializing_if = "Option::is_none")]
        node_pool: Option<Value>,
        /// Each is merged into the manifest of its kind and name.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        manifests: Vec<Value>,
        /// Applied with those.
        #[serde(skip_serializing_if = "Option::is_none")]
        new_manifest: Option<Value>,
    },
}

impl Sooner {
    /// `otherwise` is when it starts without a change, if it does.
    pub fn write(&self, f: &mut impl Write, now: Duration, otherwise: Option<Duration>) -> fmt::Result {
        if self.remedies.is_empty() && self.no_help.is_empty() {
            return Ok(());
        }
        writeln!(f, "\nWhat would make it start{}", if otherwise.is_some() { " sooner" } else { "" })?;
        for Remedy { starts_at, changes } in &self.remedies {
            let gain = match otherwise {
                Some(otherwise) => format!(", {} sooner", format(otherwise.saturating_sub(*starts_at))),
                None if *starts_at == now => ", at once".to_owned(),
                None => starts_at.checked_sub(now).map(|wait| format!(", in {}", format(wait))).unwrap_or_default(),
            };
            writeln!(f, "  at {}{gain}{}", format(*starts_at), if changes.len() > 1 { ", with both" } else { "" })?;
            changes.iter().try_for_each(|change| writeln!(f, "    {}", printable(&change.to_string())))?;
        }
        let (failed, mut useless) = (self.no_help.iter().filter(|it| it.error.is_some()), self.useless_settings());
        let pairs = self.no_help.iter().filter(|it| it.error.is_none() && it.changes.len() > 1).count();
        useless.extend((pairs > 0).then(|| format!("{pairs} pair{} of changes", if pairs == 1 { "" } else { "s" })));
        if !useless.is_empty() {
            writeln!(f, "  Tried, and no help: {}", printable(&useless.join("; ")))?;
        }
        for Attempt { changes, error } in failed {
            let (settings, error) = (Vec::from_iter(changes.iter().map(|it| &*it.setting)), error.as_deref());
            let line = format!("{}: {}", settings.join(" with "), error.unwrap_or_default());
            writeln!(f, "  Could not be tried: {}", printable(&line))?;
        }
        Ok(())
    }

    /// Those that help in no size on their own.
    fn useless_settings(&self) -> Vec<String> {
        let mut useless = Vec::new();
        for attempt in self.no_help.iter().filter(|attempt| attempt.error.is_none()) {
            let [Change { setting, .. }] = &attempt.changes[..] else { continue };
            let is_in = |remedy: &&Remedy| remedy.changes.iter().any(|change| change.setting == *setting);
            let said = match self.remedies.iter().filter(is_in).map(|remedy| remedy.changes.len()).min() {
                Some(1) => continue,
                Some(_) => format!("{setting} alone"),
                None => setting.clone(),
            };
            if !useless.contains(&said) {
                useless.push(said);
            }
        }
        useless
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = if matches!(self.edit, Edit::Now { .. }) { "now" } else { "from the start" };
        write!(f, "{when}: {}", self.description)?;
        self.file.iter().zip(self.line).try_for_each(|(file, line)| write!(f, " ({file}:{line})"))
    }
}
