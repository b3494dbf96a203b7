//! The search file: what may vary, and what must hold.

mod field;

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

pub(crate) use field::Field;
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use towtank_runtime::{HumanDuration, json::Value};

use super::{
    Document,
    figure::{Figure, FigureClaim, Measure},
    figure_claim::FigureKeys,
    limits::{self, MOST_SEEDS},
};
use crate::{
    error::Result,
    text::{Place, Source},
};

const MOST_VALUES: usize = 10_000;
const MOST_TRIES: u64 = 100_000;

/// What may vary in a set-up, and what must hold.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "towtank search")]
#[expect(dead_code, reason = "some keys are only checked here")]
struct Keys {
    description: Option<String>,
    /// What is varied: manifests, a folder of them, a cluster file or a scenario.
    setup: PathBuf,
    /// The cluster file, if the set-up has none. Otherwise it is the load's.
    cluster: Option<PathBuf>,
    /// What each set-up is put under.
    load: Option<PathBuf>,
    /// How long to run after the last step.
    #[serde(rename = "for")]
    duration: Option<HumanDuration>,
    #[schemars(with = "Vec<AxisKeys>")]
    vary: Vec<IgnoredAny>,
    /// What must hold with every seed.
    #[schemars(with = "Vec<FigureKeys>")]
    hold: Vec<IgnoredAny>,
    /// The figure to keep lowest. It is the cost otherwise.
    least: Option<Figure>,
    /// The first seed.
    seed: Option<u64>,
    /// How many seeds each set-up is tried with: 3.
    seeds: Option<u64>,
    /// How many more seeds confirm the cheapest: 10.
    fresh_seeds: Option<u64>,
    /// The most set-ups to try: 100.
    tries: Option<u64>,
    /// How many set-ups to give: 3.
    keep: Option<u64>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only for the schema")]
enum AxisKeys {
    One(KnobKeys),
    Several(Together),
}

/// Fields that move together: all take their first values, then all their second.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "it is read from the document, which knows its lines")]
struct Together {
    #[schemars(with = "Vec<KnobKeys>")]
    together: Vec<IgnoredAny>,
}

/// A field, and the values that it may have.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KnobKeys {
    /// Of the object that has the field. Without it, the field is the cluster file's.
    kind: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    /// Such as `nodePools[gpu].maxCount`, or `..lendingLimit` for the one place that has that key.
    field: String,
    /// `null` leaves the field out.
    #[schemars(with = "Option<Vec<serde_json::Value>>")]
    values: Option<Vec<Value>>,
    from: Option<i64>,
    to: Option<i64>,
    step: Option<u32>,
}

pub(crate) struct Search {
    pub document: Document,
    pub setup: PathBuf,
    pub cluster: Option<PathBuf>,
    pub load: Option<PathBuf>,
    pub duration: Option<Duration>,
    /// The knobs of one axis move together, and have equally many values.
    pub axes: Vec<Vec<Knob>>,
    pub holds: Vec<FigureClaim>,
    pub least: Measure,
    pub seed: Option<u64>,
    pub seeds: u64,
    pub fresh_seeds: u64,
    pub tries: usize,
    pub keep: usize,
}

pub(crate) struct Knob {
    /// Nothing for the cluster file.
    pub kind: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub field: String,
    pub values: Vec<Value>,
    pub place: Place,
}

pub(crate) fn schema() -> serde_json::Value {
    super::scenario::schema::generator().into_root_schema_for::<Keys>().to_value()
}

impl Search {
    /// Paths in it start from its folder.
    pub fn from_file(path: &Path) -> Result<Self> {
        let document = Document::only_one_of(&Source::read(path)?)?;
        let keys: Keys = document.read()?;
        let listed = |key: &str, example: &str| {
            let items = document.get(key).iter().flat_map(Document::one_or_many).collect::<Vec<_>>();
            let empty = || document.error(key, format!("`{key}` is empty")).help(format!("add one such as {example}"));
            Some(items).filter(|items| !items.is_empty()).ok_or_else(empty)
        };
        let number = |key: &str, given: Option<u64>, default: u64, range: RangeInclusive<u64>| {
            let outside = || document.error(key, format!("`{key}` is from {} to {}", range.start(), range.end()));
            Some(given.unwrap_or(default)).filter(|number| range.contains(number)).ok_or_else(outside)
        };
        let existing = |key: &str, path: PathBuf| {
            let path = document.source.folder.join(path);
            let absent = |error| document.error(key, format!("cannot read {}: {error}", path.display()));
            path.metadata().map_err(absent).map(|_| path.clone())
        };
        let least = Measure::of(keys.least.unwrap_or(Figure::Cost));
        if least.misfit().is_some() {
            return Err(document.error("least", "this is no figure of a whole run"));
        }
        let duration = keys.duration.map(|it| limits::check_wait(it.0).map_err(|cause| document.error("for", cause)));
        let axes = listed("vary", "{field: 'nodePools[gpu].maxCount', values: [2, 4]}")?;
        let holds = listed("hold", "{figure: waitP95, atMost: 1h}")?;
        Ok(Self {
            setup: existing("setup", keys.setup)?,
            cluster: keys.cluster.map(|path| existing("cluster", path)).transpose()?,
            load: keys.load.map(|path| existing("load", path)).transpose()?,
            duration: duration.transpose()?,
            axes: axes.iter().map(read_axis).collect::<Result<_>>()?,
            holds: holds.iter().map(FigureClaim::read).collect::<Result<_>>()?,
            least,
            seed: keys.seed,
            seeds: number("seeds", keys.seeds, 3, 1..=MOST_SEEDS)?,
            fresh_seeds: number("freshSeeds", keys.fresh_seeds, 10, 1..=MOST_SEEDS)?,
            tries: number("tries", keys.tries, 100, 1..=MOST_TRIES)? as usize,
            keep: number("keep", keys.keep, 3, 1..=100)? as usize,
            document: document.clone(),
        })
    }
}

fn read_axis(document: &Document) -> Result<Vec<Knob>> {
    let Some(together) = document.get("together") else { return Ok(vec![read_knob(document)?]) };
    document.read::<Together>()?;
    let knobs: Vec<Knob> = together.one_or_many().iter().map(read_knob).collect::<Result<_>>()?;
    let counts: Vec<String> = knobs.iter().map(|knob| knob.values.len().to_string()).collect();
    match counts.first() {
        None => Err(document.error("together", "`together` is empty")),
        Some(first) if counts.iter().all(|count| count == first) => Ok(knobs),
        Some(_) => {
            let cause =
                format!("fields that move together need equally many values, and these have {}", counts.join(", "));
            Err(document.error("together", cause))
        }
    }
}

fn read_knob(document: &Document) -> Result<Knob> {
    let KnobKeys { kind, name, namespace, field, values, from, to, step } = document.read()?;
    if kind.is_none() && (name.is_some() || namespace.is_some()) {
        return Err(document
            .error("", "an object's `name` needs its `kind`")
            .help("a field of the cluster file needs neither"));
    }
    let values: Vec<Value> = match (values, from, to, step) {
        (Some(values), None, None, None) => values,
        (None, Some(_), Some(_), Some(0)) => return Err(document.error("step", "`step` is at least 1")),
        (None, Some(from), Some(to), step) => {
            (from..=to).step_by(step.unwrap_or(1) as usize).take(MOST_VALUES + 1).map(Value::from).collect()
        }
        _ => return Err(document.error("", "give either `values`, or `from` and `to` with an optional `step`")),
    };
    if !(1..=MOST_VALUES).contains(&values.len()) {
        return Err(document.error("", format!("a field takes from 1 to {MOST_VALUES} values")));
    }
    Ok(Knob { kind, name, namespace, field, values, place: document.place("field") })
}
