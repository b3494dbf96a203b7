//! A trace: a file with a row for each job, as a scheduler exports it or a spreadsheet saves it.

mod columns;
mod dates;
mod numbers;
mod rows;
mod sheet;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use columns::Field;
use dates::DateOrder;
use fastrand::Rng;
use numbers::Mark;
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use sheet::Sheet;
use towtank_runtime::HumanDuration;
use towtank_runtime::json::Value;

use super::{Arrival, JobLoad, Origin, Template, read_name, traits::Traits};
use crate::{error::Result, input::Document, text::Source};

const MAX_TRACE_MIB: u64 = 128;

pub(super) struct Trace {
    jobs: Vec<Arrival>,
    each: Traits,
    pub warning: Option<String>,
}

/// A file of Jobs.
// Some keys are read from the document, which knows their lines.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(rename = "Trace")]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a path, or a map with `file`")]
pub(crate) struct Keys {
    #[schemars(with = "String")]
    file: Option<IgnoredAny>,
    name: Option<String>,
    /// The title of the column that holds a field.
    columns: BTreeMap<Field, String>,
    date_order: Option<DateOrder>,
    decimal: Option<Mark>,
    #[schemars(with = "Option<Traits>")]
    each: Option<IgnoredAny>,
    #[schemars(with = "Option<Value>")]
    template: Option<IgnoredAny>,
    keep_for: Option<HumanDuration>,
}

pub(super) fn read(step: &Document) -> Result<JobLoad> {
    let keys = if step.node.as_str().is_some() { Keys::default() } else { step.read()? };
    let file = step.get("file").unwrap_or_else(|| step.clone());
    let source =
        file.named_file(MAX_TRACE_MIB).ok_or_else(|| file.error("", "a trace needs the path of its `file`"))??;
    let (name, each) = (read_name(step, keys.name.clone(), "trace")?, Traits::common_to(step)?);
    let trace = Trace::parse(&source, &keys, &name, each)?;
    Ok(JobLoad { name, template: Template::of(step, keys.keep_for)?, origin: Origin::Trace(Arc::new(trace)) })
}

impl Trace {
    fn parse(source: &Arc<Source>, keys: &Keys, name: &str, each: Traits) -> Result<Self> {
        let sheet = Sheet::read(source, &keys.columns)?;
        let warning = (!sheet.ignored.is_empty()).then(|| {
            let titles: Vec<String> = sheet.ignored.iter().map(|title| format!("{title:?}")).collect();
            format!("{}: these columns are not used: {}", source.name, titles.join(", "))
        });
        Ok(Self { jobs: rows::read(&sheet, keys, name, each.has_duration())?, each, warning })
    }

    pub fn arrivals(&self, mut rng: Rng) -> Vec<Arrival> {
        let filled = |job: Arrival| Arrival { shape: job.shape.or(self.each.draw(&mut rng)), ..job };
        self.jobs.iter().cloned().map(filled).collect()
    }
}
