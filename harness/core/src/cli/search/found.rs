//! What a search has found, as text, Markdown, JSON or a page.

use std::{collections::BTreeMap, path::Path};

use serde_json::json;

use super::{space::Space, trials::Trial};
use crate::{
    analysis::compare::{Comparison, Difference, Round, Row, Section, Side, Verdict, change, interval, rounded},
    cli::{
        html::{self, Axis, Page, Point, Standing},
        output::JSON_FORMAT_VERSION,
    },
    input::{
        figure::{Figure, FigureClaim, Measure},
        search::Search,
    },
    text::{markdown::code, printable},
};

const NOW: &str = "now";
const OF_NO_CHANCE: &str = "Every seed gave the same figures, so they confirm nothing beyond this one load.";
/// How many near misses, and how many causes of errors, are shown.
const MOST_SHOWN: usize = 3;

type Quote = fn(&str) -> String;

pub(super) struct Found<'a> {
    search: &'a Search,
    space: &'a Space<'a>,
    seeds: &'a [u64],
    fresh: &'a [u64],
    folder: &'a Path,
    tried: Vec<Trial>,
    /// These three are of the fresh seeds.
    now: Trial,
    pub winners: Vec<Trial>,
    refuted: Vec<Trial>,
    /// Of the set-up as it is, if it runs, and the winners.
    comparison: Option<Comparison>,
}

impl<'a> Found<'a> {
    /// The first of `confirmed` is the set-up as it is.
    pub fn of(
        search: &'a Search,
        space: &'a Space<'a>,
        (seeds, fresh): (&'a [u64], &'a [u64]),
        mut confirmed: Vec<Trial>,
        tried: Vec<Trial>,
        folder: &'a Path,
    ) -> Self {
        let now = confirmed.remove(0);
        let (mut winners, refuted): (Vec<_>, Vec<_>) = confirmed.into_iter().partition(|it| it.holds());
        winners.sort_by(|one, other| one.rank(other));
        let mut found = Self { search, space, seeds, fresh, folder, tried, now, winners, refuted, comparison: None };
        let sides: Vec<(String, &Trial)> = found.labelled().filter(|(_, trial)| trial.error.is_none()).collect();
        let round = |(at, seed): (usize, &u64)| {
            Round::of(*seed, sides.iter().map(|(_, it)| it.samples[at].clone()).collect(), |side| sides[side].0.clone())
        };
        let named = sides.iter().map(|(label, it)| Side { label: label.clone(), name: found.settings(it).join(", ") });
        found.comparison =
            (!sides.is_empty()).then(|| Comparison::of(named.collect(), fresh.iter().enumerate().map(round).collect()));
        found
    }

    fn labelled(&self) -> impl Iterator<Item = (String, &Trial)> {
        let winners = (1..).zip(&self.winners).map(|(number, trial): (usize, _)| (number.to_string(), trial));
        std::iter::once((NOW.to_owned(), &self.now)).chain(winners)
    }

    fn settings(&self, trial: &Trial) -> Vec<String> {
        self.space.settings(trial.choice.as_ref())
    }

    pub fn text(&self) -> String {
        let paragraphs: Vec<String> = self.account(printable).iter().map(|lines| lines.join("\n  ") + "\n").collect();
        let (head, table) = (self.heading(printable).join("\n"), self.table().text());
        format!("{head}\n\n{table}\n{}{}", paragraphs.join("\n"), Comparison::warnings_as_text(&self.warnings()))
    }

    pub fn markdown(&self) -> String {
        let paragraphs: Vec<String> = self.account(code).iter().map(|lines| lines.join("\n- ") + "\n").collect();
        let mut table = self.table();
        table.columns[1..].iter_mut().for_each(|title| *title = code(title).replace('|', "\\|"));
        let (head, table) = (self.heading(code).join("\n"), table.markdown());
        format!("{head}\n\n{table}\n{}{}", paragraphs.join("\n"), Comparison::warnings_as_markdown(&self.warnings()))
    }

    fn heading(&self, quote: Quote) -> Vec<String> {
        let (tried, held) = (self.tried.len(), self.tried.iter().filter(|it| it.holds()).count());
        let all = self.space.size().map_or("countless".to_owned(), |size| size.to_string());
        let claims: Vec<String> = self.search.holds.iter().map(|claim| quote(&claim.to_string())).collect();
        let mut lines = vec![
            format!("Must hold with every seed: {}.", claims.join("; ")),
            format!("Tried {tried} of {all} set-ups with {}, and {held} held.", listed(self.seeds)),
        ];
        if self.space.size() != Some(tried) {
            lines.push("A cheaper one may be among the others: `tries` says how many to try.".to_owned());
        }
        lines.push(match (self.winners.len(), held) {
            (0, 0) => "No set-up holds.".to_owned(),
            (0, _) => format!("No set-up holds: each missed with the fresh {}.", listed(self.fresh)),
            (count, _) => format!("Confirmed {count} with the fresh {}.", listed(self.fresh)),
        });
        if let Some(comparison) = &self.comparison {
            lines.extend(comparison.extent());
            lines.extend(comparison.is_free_of_chance.then(|| OF_NO_CHANCE.to_owned()));
        }
        lines
    }

    /// The mean of what is kept lowest, and the worst of what must hold.
    fn table(&self) -> Section {
        let Search { least, holds, .. } = self.search;
        let row = |(label, trial): (String, &Trial)| {
            let cost = trial.estimate(|it| it.least).map_or("-".to_owned(), |it| least.figure.unit().show(it.mean));
            let worst = holds
                .iter()
                .enumerate()
                .map(|(index, claim)| worst(claim, trial.readings.iter().map(|it| it.held[index])));
            let held = trial.readings.iter().filter(|reading| reading.misses.is_empty()).count();
            let held = format!("{held} of {}", self.fresh.len());
            Row { label, cells: std::iter::once(cost).chain(worst).chain([held]).collect(), ..Row::default() }
        };
        let worst = holds.iter().map(|claim| format!("{}, at worst", claim.measure));
        let columns =
            ["Set-up".to_owned(), format!("mean {least}")].into_iter().chain(worst).chain(["Held with".to_owned()]);
        Section { columns: columns.collect(), rows: self.labelled().map(row).collect() }
    }

    /// Each is a sentence, and the lines below it.
    fn account(&self, quote: Quote) -> Vec<Vec<String>> {
        let with_settings = |sentence: String, trial: &Trial| -> Vec<String> {
            std::iter::once(sentence).chain(self.settings(trial).iter().map(|line| quote(line))).collect()
        };
        let mut paragraphs = vec![with_settings("Now:".to_owned(), &self.now)];
        for (number, (label, winner)) in self.labelled().enumerate().skip(1) {
            let folder = quote(&self.folder.join(&label).display().to_string());
            let mut lines = with_settings(format!("{label}, in {folder}:"), winner);
            lines.extend(self.against(winner, NOW, &self.now));
            lines.extend(self.against(winner, "1", &self.winners[0]).filter(|_| number > 1));
            paragraphs.push(lines);
        }
        let (title, missed) = match self.winners.is_empty() && self.refuted.is_empty() {
            true => ("Nearest", self.nearest()),
            false => ("Held at first, but not with a fresh seed", self.refuted.iter().collect()),
        };
        let mut lines: Vec<String> = missed.iter().take(MOST_SHOWN).map(|trial| quote(&self.miss(trial))).collect();
        lines.extend((missed.len() > MOST_SHOWN).then(|| format!("and {} more", missed.len() - MOST_SHOWN)));
        paragraphs.extend((!lines.is_empty()).then(|| [vec![format!("{title}:")], lines].concat()));
        paragraphs
    }

    fn nearest(&self) -> Vec<&Trial> {
        let mut ran: Vec<&Trial> = self.tried.iter().filter(|trial| trial.error.is_none()).collect();
        ran.sort_by(|one, other| one.shortfall().total_cmp(&other.shortfall()));
        ran.truncate(MOST_SHOWN);
        ran
    }

    fn miss(&self, trial: &Trial) -> String {
        let first =
            trial.readings.iter().find_map(|it| Some(format!("{} with seed {}", it.misses.first()?.what, it.seed)));
        format!("{} ({})", self.settings(trial).join(", "), first.or(trial.error.clone()).unwrap_or_default())
    }

    /// How what is kept lowest differs from another set-up's, seed by seed.
    fn against(&self, trial: &Trial, label: &str, other: &Trial) -> Option<String> {
        let (least, unit) = (&self.search.least, self.search.least.figure.unit());
        let pairs = trial.readings.iter().zip(&other.readings).map(|(own, other)| rounded(own.least - other.least));
        let Difference { estimate, verdict } = Difference::of(&pairs.collect::<Vec<_>>(), false)?;
        let by = change(unit, estimate.mean, Some(other.cost()));
        Some(match verdict {
            _ if unit.show(estimate.mean.abs()) == unit.show(0.0) => format!("{least} against {label}: the same"),
            Verdict::Unknown => format!("{least} against {label}: {by}"),
            _ => {
                format!("{least} against {label}: {by}, 95% interval {}: {}", interval(unit, estimate), verdict.word())
            }
        })
    }

    fn warnings(&self) -> Vec<String> {
        let mut failed: BTreeMap<&str, Vec<&Trial>> = BTreeMap::new();
        for trial in &self.tried {
            trial.error.iter().for_each(|cause| failed.entry(cause).or_default().push(trial));
        }
        let mut warnings: Vec<String> =
            self.now.error.iter().map(|cause| format!("the set-up as it is fails: {cause}")).collect();
        warnings.extend(failed.iter().take(MOST_SHOWN).map(|(cause, trials)| {
            format!("{} of the set-ups failed, such as {}: {cause}", trials.len(), self.settings(trials[0]).join(", "))
        }));
        let others: usize = failed.values().skip(MOST_SHOWN).map(Vec::len).sum();
        warnings.extend(
            (others > 0).then(|| format!("{others} more failed for other causes, which the JSON output gives")),
        );
        warnings.extend(self.comparison.iter().flat_map(Comparison::warnings));
        warnings
    }

    pub fn json(&self) -> String {
        let Search { least, holds, .. } = self.search;
        let entry = |trial: &Trial| {
            let values: Vec<_> = match &trial.choice {
                Some(choice) => self.space.values(choice).collect(),
                None => self.space.dials.iter().map(|dial| &dial.present).collect(),
            };
            let runs: Vec<_> =
                trial.readings.iter().map(|it| json!({"seed": it.seed, "least": it.least, "hold": it.held})).collect();
            json!({"values": values, "holds": trial.holds(), "least": trial.estimate(|it| it.least), "runs": runs, "error": trial.error})
        };
        let best = self.labelled().skip(1).map(|(label, trial)| {
            let mut entry = entry(trial);
            entry["folder"] = self.folder.join(label).display().to_string().into();
            entry
        });
        let output = json!({
            "formatVersion": JSON_FORMAT_VERSION,
            "vary": Vec::from_iter(self.space.dials.iter().map(|dial| &dial.title)),
            "hold": Vec::from_iter(holds.iter().map(ToString::to_string)),
            "least": least.figure,
            "setUps": self.space.size(),
            "now": entry(&self.now),
            "best": Vec::from_iter(best),
            "refuted": Vec::from_iter(self.refuted.iter().map(entry)),
            "tried": Vec::from_iter(self.tried.iter().map(entry)),
            "comparison": self.comparison.as_ref().map(Comparison::json),
            "warnings": self.warnings(),
        });
        format!("{output:#}\n")
    }

    pub fn page(&self) -> String {
        let Search { least, holds, .. } = self.search;
        let mut ys: Vec<Axis> = holds.iter().map(|it| Axis::of(&it.measure, [it.at_least, it.at_most])).collect();
        let wait = Measure::of(Figure::WaitP95);
        ys.extend(holds.iter().all(|claim| claim.measure != wait).then(|| Axis::of(&wait, [None, None])));
        let point = |label: String, standing: Standing, trial: &Trial| {
            let y = |index: usize| trial.estimate(|it| it.held.get(index).copied().unwrap_or(it.wait));
            Point {
                label,
                lines: self.settings(trial),
                standing,
                x: trial.estimate(|it| it.least),
                ys: (0..ys.len()).map(y).collect(),
            }
        };
        let is_among = |trial: &Trial, others: &[Trial]| others.iter().any(|other| other.choice == trial.choice);
        let others = self.tried.iter().filter(|trial| !is_among(trial, &self.winners)).map(|trial| {
            let holds = trial.holds() && !is_among(trial, &self.refuted);
            point(String::new(), if holds { Standing::Holds } else { Standing::Misses }, trial)
        });
        let named = self.labelled().map(|(label, trial)| {
            point(label, if trial.choice.is_some() { Standing::Confirmed } else { Standing::Base }, trial)
        });
        let points = others.chain(named).collect();
        let details = self.comparison.iter().flat_map(Comparison::details);
        html::of_decision(&Page {
            name: self.search.document.source.name.clone(),
            extent: self.heading(printable),
            warnings: self.warnings(),
            x: Axis::of(least, [None, None]),
            ys,
            points,
            overview: Some(self.table()),
            paragraphs: self.account(printable),
            details: details.collect(),
            caveat: self.comparison.as_ref().map_or("", Comparison::caveat),
        })
    }
}

fn listed(seeds: &[u64]) -> String {
    match seeds {
        [first, .., last] => format!("seeds {first} to {last}"),
        _ => seeds.iter().map(|seed| format!("seed {seed}")).collect(),
    }
}

/// The value that comes nearest to a bound, or goes furthest past one.
fn worst(claim: &FigureClaim, values: impl Iterator<Item = f64>) -> String {
    let room = |value: &f64| {
        (claim.at_most.unwrap_or(f64::INFINITY) - value).min(value - claim.at_least.unwrap_or(f64::NEG_INFINITY))
    };
    let worst = values.min_by(|one, other| room(one).total_cmp(&room(other)));
    worst.map_or("-".to_owned(), |value| claim.measure.figure.unit().show(value))
}
