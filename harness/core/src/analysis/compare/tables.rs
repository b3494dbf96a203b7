//! The rows that text, Markdown and the HTML page share.

use serde::Serialize;

use super::{Across, Comparison, Difference, Estimate, Verdict};
use crate::input::figure::{
    Figure::{self, *},
    Measure, Unit,
};

#[derive(Serialize)]
pub(crate) struct Section {
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

/// Its label is our words, and then users' names.
#[derive(Default, Serialize)]
pub(crate) struct Row {
    pub label: String,
    pub names: Vec<String>,
    pub cells: Vec<String>,
    pub difference: Option<Difference>,
    /// What the difference is from.
    pub base: Option<f64>,
}

const OF_WAITS: [Figure; 5] = [Jobs, NeverRan, WaitMedian, WaitP95, WaitMax];
const HEADLINES: [Figure; 3] = [Cost, WaitP95, TurnaroundP95];
const ONLY_IN_JSON: [Figure; 3] = [TurnaroundMax, SlowdownMax, CpuHours];
const SHOWN_AT_ZERO: [Figure; 6] = [Completed, WaitP95, Preemptions, CpuUtilisation, NodeHours, Cost];
const BY_QUEUE: [Figure; 3] = [WaitMedian, WaitP95, CostShare];
const BY_POOL: [Figure; 2] = [NodeHours, Cost];

impl Comparison {
    pub fn overview(&self) -> Option<Section> {
        match (self.sides.len(), self.rounds.len()) {
            (2, 1) => Some(self.waits()),
            (2, _) => None,
            _ => Some(self.summary()),
        }
    }

    /// Each later side against the first.
    pub fn details(&self) -> Vec<Section> {
        (1..self.sides.len()).map(|side| self.against_the_first(side)).collect()
    }

    pub(super) fn tables(&self) -> Vec<Section> {
        self.overview().into_iter().chain(self.details()).collect()
    }

    fn summary(&self) -> Section {
        let row = |(index, side): (usize, &super::Side)| {
            let cell = |figure: Figure| {
                let across = self.figures.get(&Measure::of(figure));
                let value = shown(figure.unit(), across.and_then(|it| it.estimates[index]));
                match across.and_then(|it| it.differences[index]).filter(|_| self.rounds.len() > 1) {
                    Some(difference) => format!("{value} ({})", difference.verdict.word()),
                    None => value,
                }
            };
            let cells = HEADLINES.map(cell).into();
            Row { label: side.label.clone(), names: vec![side.name.clone()], cells, ..Row::default() }
        };
        let columns = std::iter::once("Side").chain(HEADLINES.map(Figure::title)).map(str::to_owned).collect();
        Section { columns, rows: self.sides.iter().enumerate().map(row).collect() }
    }

    fn waits(&self) -> Section {
        let all = Measure::of(Jobs);
        let row = |group: &Measure| {
            let cell = |figure: Figure| {
                let across = self.figures.get(&Measure { figure, ..group.clone() });
                let mut both =
                    [0, 1].map(|side| shown(figure.unit(), across.and_then(|it| it.estimates[side]))).to_vec();
                both.dedup();
                both.join(" → ")
            };
            let (label, names) = if *group == all { ("all jobs".to_owned(), Vec::new()) } else { part(group, "") };
            Row { label, names, cells: OF_WAITS.map(cell).into(), ..Row::default() }
        };
        let columns = ["Waits, A → B", "Jobs", "Never ran", "Median", "p95", "Maximum"].map(str::to_owned).into();
        Section { columns, rows: std::iter::once(&all).chain(self.queues()).map(row).collect() }
    }

    /// Each queue, and its priorities if it has several.
    fn queues(&self) -> Vec<&Measure> {
        let groups: Vec<&Measure> = self.figures.keys().filter(|it| it.figure == Jobs && it.queue.is_some()).collect();
        let of_queues = groups.chunk_by(|one, other| one.queue == other.queue);
        of_queues.flat_map(|own| if own.len() == 2 { &own[..1] } else { own }).copied().collect()
    }

    fn against_the_first(&self, side: usize) -> Section {
        let has_waits_apart = self.sides.len() == 2 && self.rounds.len() == 1;
        let pools: Vec<&Measure> =
            self.figures.keys().filter(|it| it.figure == NodeHours && it.pool.is_some()).collect();
        let (queues, mut rows) = (self.queues(), Vec::new());
        for figure in Figure::ALL {
            if ONLY_IN_JSON.contains(&figure) || (has_waits_apart && OF_WAITS.contains(&figure)) {
                continue;
            }
            let is_zero =
                |across: &Across| [0, side].iter().all(|side| across.estimates[*side].is_none_or(|it| it.mean == 0.0));
            if figure == QuotaUsed {
                for (measure, _) in self.figures.iter().filter(|(it, across)| it.figure == figure && !is_zero(across)) {
                    let names = measure.cluster_queue.iter().chain(&measure.resource).cloned().collect();
                    rows.push(Row { label: "quota used of".to_owned(), names, ..self.row(measure, side) });
                }
                continue;
            }
            let (whole, across) = (Measure::of(figure), self.figures.get(&Measure::of(figure)));
            let is_shown = match across {
                Some(across) if figure == Jobs => {
                    across.differences[side].is_some_and(|it| it.verdict != Verdict::Same)
                }
                Some(across) => SHOWN_AT_ZERO.contains(&figure) || !is_zero(across),
                None => figure == Cost,
            };
            if !is_shown {
                continue;
            }
            let title = if figure == CostShare { "jobs' share of the cost" } else { figure.title() };
            rows.push(Row { label: title.to_owned(), ..self.row(&whole, side) });
            let parts = match figure {
                _ if BY_QUEUE.contains(&figure) => &queues[..],
                _ if BY_POOL.contains(&figure) => &pools[..],
                _ => &[],
            };
            for scope in parts.iter().filter(|_| parts.len() > 1) {
                let (label, names) = part(scope, "  ");
                rows.push(Row { label, names, ..self.row(&Measure { figure, ..(*scope).clone() }, side) });
            }
        }
        let [first, own] = [0, side].map(|side| self.sides[side].label.as_str());
        let (title, of_seeds): (_, &[&str]) =
            if self.rounds.len() == 1 { ("Totals", &[]) } else { ("Means", &["95% interval", "Verdict"]) };
        Section {
            columns: [&[title, first, own, "Change"], of_seeds].concat().into_iter().map(str::to_owned).collect(),
            rows,
        }
    }

    fn row(&self, measure: &Measure, side: usize) -> Row {
        let (unit, across) = (measure.figure.unit(), self.figures.get(measure));
        let [first, own] = [0, side].map(|side| across.and_then(|it| it.estimates[side]));
        let (base, difference) = (first.map(|it| it.mean), across.and_then(|it| it.differences[side]));
        let mut cells = vec![shown(unit, first), shown(unit, own)];
        let visible =
            difference.filter(|it| it.verdict != Verdict::Same && (self.rounds.len() > 1 || cells[0] != cells[1]));
        cells.push(visible.map(|it| change(unit, it.estimate.mean, base)).unwrap_or_default());
        if self.rounds.len() > 1 {
            cells.push(visible.map(|it| interval(unit, it.estimate)).unwrap_or_default());
            cells.push(difference.map_or("", |it| it.verdict.word()).to_owned());
        }
        Row { cells, difference, base, ..Row::default() }
    }
}

/// Our words for a queue, a priority in it or a pool, and its name.
fn part(measure: &Measure, indent: &str) -> (String, Vec<String>) {
    let (words, name) = match (measure.queue.as_deref(), measure.priority.as_deref()) {
        (None, _) => ("pool", measure.pool.as_deref()),
        (Some(""), None) => ("in no queue", None),
        (queue, None) => ("queue", queue),
        (_, Some("")) => ("  no priority", None),
        (_, priority) => ("  priority", priority),
    };
    (format!("{indent}{words}"), name.into_iter().map(str::to_owned).collect())
}

fn shown(unit: Unit, estimate: Option<Estimate>) -> String {
    estimate.map_or_else(|| if unit == Unit::Money { "unpriced" } else { "-" }.to_owned(), |it| unit.show(it.mean))
}

fn signed(unit: Unit, value: f64) -> String {
    let size = unit.show(value.abs());
    format!("{}{}", if value < 0.0 { '-' } else { '+' }, size.trim_end_matches('%'))
}

pub(crate) fn change(unit: Unit, by: f64, from: Option<f64>) -> String {
    match (unit, from.filter(|from| *from > 0.0)) {
        (Unit::Share, _) => format!("{} points", signed(unit, by)),
        (Unit::Hours | Unit::Money, Some(from)) => format!("{} ({:+.1}%)", signed(unit, by), by / from * 100.0),
        _ => signed(unit, by),
    }
}

pub(crate) fn interval(unit: Unit, estimate: Estimate) -> String {
    estimate.interval.map(|ends| ends.map(|end| signed(unit, end)).join(" to ")).unwrap_or_default()
}
