//! Repeats a run over many seeds, to learn whether its result depends on a race.

use std::{fmt, ops::Range};

use serde::Serialize;

use super::Tank;
use crate::{error::Result, input::Cluster};

/// How many seeds of one result are listed.
const SEEDS_SHOWN: usize = 8;

/// Runs `body` once for each seed on a [shuffled](Cluster::shuffled) cluster, and groups the results.
///
/// To replay one of them, [`run`](crate::run) the same body on `cluster.seed(seed).shuffled()`.
pub fn sweep(cluster: &Cluster, seeds: Range<u64>, body: impl AsyncFn(&Tank) -> Result) -> Sweep {
    let one_run = |seed| {
        super::run(cluster.clone().seed(seed).shuffled(), async |tank| {
            body(tank).await?;
            tank.conclude().await
        })
    };
    Sweep::of(seeds.map(|seed| (seed, one_run(seed))))
}

/// The distinct results of a [`sweep`], the commonest first.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Sweep(Vec<SweepResult>);

/// One result of a [`sweep`], and the seeds that gave it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SweepResult {
    /// Whether an expectation or an invariant failed.
    pub failed: bool,
    /// The outcome or, after a failure, the error of the first seed.
    pub text: String,
    /// In rising order; never empty.
    pub seeds: Vec<u64>,
}

impl Sweep {
    pub(crate) fn of(runs: impl IntoIterator<Item = (u64, Result<String>)>) -> Self {
        let (mut results, mut gists) = (Vec::<SweepResult>::new(), Vec::new());
        for (seed, run) in runs {
            let (failed, text, gist) = match run {
                Ok(outcome) => (false, outcome.clone(), outcome),
                Err(error) => (true, format!("{error}\n"), error.with_background(Vec::new()).to_string()),
            };
            if let Some(index) = gists.iter().position(|known| *known == gist) {
                results[index].seeds.push(seed);
            } else {
                results.push(SweepResult { failed, text, seeds: vec![seed] });
                gists.push(gist);
            }
        }
        results.sort_by_key(|result| std::cmp::Reverse(result.seeds.len()));
        Self(results)
    }

    /// Each distinct result.
    pub fn results(&self) -> &[SweepResult] {
        &self.0
    }

    /// A seed that failed, if any did.
    pub fn failing_seed(&self) -> Option<u64> {
        self.0.iter().find(|result| result.failed).map(|result| result.seeds[0])
    }
}

/// Outcomes after the first show only how they differ from it.
impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: usize = self.0.iter().map(|result| result.seeds.len()).sum();
        writeln!(f, "{total} seeds, {} distinct result{}", self.0.len(), if self.0.len() == 1 { "" } else { "s" })?;
        let usual = self.0.iter().find(|result| !result.failed).map_or("", |result| &result.text);
        for SweepResult { failed, text, seeds } in &self.0 {
            let listed: Vec<String> = seeds.iter().take(SEEDS_SHOWN).map(u64::to_string).collect();
            let more = if seeds.len() > SEEDS_SHOWN { ", …" } else { "" };
            writeln!(
                f,
                "\n{} of {total} {} (seeds {}{more}):",
                seeds.len(),
                if *failed { "fail" } else { "end so" },
                listed.join(", ")
            )?;
            if *failed || text == usual {
                text.lines().try_for_each(|line| writeln!(f, "  {line}"))?;
                continue;
            }
            for (sign, of, lacking) in [('-', usual, &**text), ('+', text, usual)] {
                of.lines()
                    .filter(|line| !lacking.lines().any(|other| other == *line))
                    .try_for_each(|line| writeln!(f, "{sign} {line}"))?;
            }
        }
        Ok(())
    }
}
