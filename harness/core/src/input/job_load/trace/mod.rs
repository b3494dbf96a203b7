//! A trace: a file with a row for each job, as a scheduler exports it or a spreadsheet saves it.
//!
//! `layouts` makes a table of its text, `sheet` finds the fields in that with the help of its format, and `rows` makes jobs.

mod columns;
mod dates;
mod formats;
mod layouts;
mod mapping;
mod measures;
mod numbers;
mod rows;
mod shapes;
mod sheet;
mod table;
mod tally;
#[cfg(test)]
mod tests;
mod times;

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use columns::Field;
use dates::DateOrder;
use fastrand::Rng;
use mapping::{Mapping, Rule};
use numbers::Mark;
use rows::Rows;
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use sheet::Sheet;
use tally::Tally;
use towtank_runtime::{HumanDuration, Quantity, json::Value};

use super::{
    Arrival, JobLoad, Origin, Shape, Template, read_name,
    traits::{LEAST_MEMORY, Traits, check_key},
};
use crate::{error::Result, input::Document, text::Source};

const MAX_TRACE_MIB: u64 = 512;

pub(super) struct Trace {
    /// Each with the places of its rules.
    jobs: Vec<(Arrival, Vec<usize>)>,
    rules: Vec<Rule>,
    each: Traits,
    /// Whether a job of several pods is a gang, if nothing else says.
    has_gangs: bool,
    pub warnings: Vec<String>,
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
    /// Where the replay starts: a date, or a time into the trace such as `30d`.
    #[schemars(with = "Option<Value>")]
    from: Option<Value>,
    /// Only the jobs that arrive within this are replayed.
    #[serde(rename = "for")]
    length: Option<HumanDuration>,
    /// The title of the column that holds a field.
    columns: BTreeMap<Field, String>,
    /// The titles of columns to pass over.
    ignore: Vec<String>,
    /// By a column's title and a value in it: traits for those rows, or `skip`.
    #[schemars(with = "BTreeMap<String, BTreeMap<String, Value>>")]
    map: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
    /// The label that has a node's type of GPU.
    gpu_type_label: Option<String>,
    /// The value of that label for a type of the trace, where they differ.
    gpu_types: BTreeMap<String, String>,
    gpu_shares: Option<GpuShares>,
    pod_size: Option<PodSize>,
    date_order: Option<DateOrder>,
    decimal: Option<Mark>,
    #[schemars(with = "Option<Traits>")]
    each: Option<IgnoredAny>,
    #[schemars(with = "Option<Value>")]
    template: Option<IgnoredAny>,
    keep_for: Option<HumanDuration>,
}

/// What a pod asks for in place of a part of a GPU.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GpuShares {
    resource: String,
    per_gpu: NonZeroU32,
}

/// The most that one pod gets of a whole job's amounts.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PodSize {
    gpus: Option<u32>,
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

impl Keys {
    fn read(step: &Document) -> Result<Self> {
        let keys: Self = if step.node.as_str().is_some() { Self::default() } else { step.read()? };
        let resource = keys.gpu_shares.as_ref().map(|shares| &shares.resource);
        for (path, key) in [("gpuTypeLabel", keys.gpu_type_label.as_ref()), ("gpuShares.resource", resource)] {
            key.into_iter().try_for_each(|key| check_key(key)).map_err(|cause| step.error(path, cause))?;
        }
        if resource.is_some_and(|name| !name.contains('/') || name.ends_with("/gpu")) {
            let error =
                step.error("gpuShares.resource", "shares need an extended resource other than that of whole GPUs");
            return Err(error.help("write one such as nvidia.com/gpu.shared"));
        }
        if !keys.gpu_types.is_empty() && keys.gpu_type_label.is_none() {
            return Err(step.error("gpuTypes", "these are values of a label, so give `gpuTypeLabel` too"));
        }
        let is_nothing = |amount: Option<Quantity>| amount.is_some_and(|amount| amount.as_f64() <= 0.0);
        if keys.pod_size.is_some_and(|most| most.gpus == Some(0) || is_nothing(most.cpu) || is_nothing(most.memory)) {
            return Err(step.error("podSize", "each amount of `podSize` must be above zero"));
        }
        let written = step.get("podSize").and_then(|size| size.get("memory")).map(|it| it.node.to_json());
        let is_bare = written.is_some_and(|it| it.as_str().is_none_or(|text| !text.ends_with(char::is_alphabetic)));
        let bytes = keys.pod_size.and_then(|most| most.memory).map(Quantity::as_f64);
        if let Some(bytes) = bytes.filter(|bytes| is_bare || *bytes < LEAST_MEMORY) {
            let error = step.error("podSize.memory", format!("podSize.memory: this would be {bytes} bytes"));
            return Err(error.help("write a unit such as Mi or Gi, as in 64Gi"));
        }
        Ok(keys)
    }
}

pub(super) fn read(step: &Document) -> Result<JobLoad> {
    let keys = Keys::read(step)?;
    let file = step.get("file").unwrap_or_else(|| step.clone());
    let source =
        file.named_file(MAX_TRACE_MIB).ok_or_else(|| file.error("", "a trace needs the path of its `file`"))??;
    let name = read_name(step, keys.name.clone(), "trace")?;
    let trace = Trace::parse(&source, step, &keys, &name)?;
    Ok(JobLoad { name, template: Template::of(step, keys.keep_for)?, origin: Origin::Trace(Arc::new(trace)) })
}

impl Trace {
    fn parse(source: &Arc<Source>, step: &Document, keys: &Keys, name: &str) -> Result<Self> {
        let each = Traits::common_to(step)?;
        let sheet = Sheet::read(source, keys, each.has_duration())?;
        let (table, mapping) = (&sheet.table, Mapping::read(step, &sheet.table)?);
        let mut rows = Rows { step, keys, sheet: &sheet, mapping: &mapping, each: &each, tally: Tally::default() };
        let (jobs, tally) = (rows.jobs(name)?, rows.tally);
        let left_out = tally.left_out(table.rows.len());
        if jobs.is_empty() {
            let cause = format!("this trace holds no job to replay, as {}", left_out.unwrap_or_default());
            return Err(table.error_at(table.header, "", cause));
        }
        let unused: Vec<String> = sheet.unused(&mapping.places()).iter().map(|title| format!("{title:?}")).collect();
        let unused = (!unused.is_empty()).then(|| format!("these columns are not used: {}", unused.join(", ")));
        let warnings = left_out.into_iter().chain(tally.altered()).chain(unused).chain(mapping.warning(table));
        let all_traits = std::iter::once(&each).chain(mapping.rules.iter().filter_map(|rule| rule.traits.as_ref()));
        let of_traits = all_traits.filter_map(|traits| traits.warning.clone());
        let warnings = warnings.map(|warning| format!("{}: {warning}", source.name)).chain(of_traits).collect();
        Ok(Self { jobs, rules: mapping.rules, each, has_gangs: sheet.has_gangs(), warnings })
    }

    pub fn arrivals(&self, mut rng: Rng) -> Vec<Arrival> {
        let filled = |(job, rules): &(Arrival, Vec<usize>)| {
            // A rule's draws must not move those of `each`.
            let mut aside = Rng::with_seed(!rng.get_seed());
            let mapped = rules.iter().filter_map(|at| self.rules[*at].traits.as_ref()).map(|it| it.draw(&mut aside));
            let mut shape = mapped.fold(Shape::default(), Shape::or).or(job.shape.clone()).or(self.each.draw(&mut rng));
            shape.gang = shape.gang.or((self.has_gangs && shape.pods > Some(1)).then_some(true));
            Arrival { after: job.after, name: job.name.clone(), written_name: job.written_name.clone(), shape }
        };
        self.jobs.iter().map(filled).collect()
    }
}
