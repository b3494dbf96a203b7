//! The rows of a trace that are not replayed as they are, and the warnings that count them.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LeftOut {
    Step,
    OtherKind,
    OutsideWindow,
    Skipped,
    NeverStarted,
    NotEnded,
    Backwards,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Altered {
    StillRunning,
    WholeGpu,
    MorePods,
    AnyGpuType,
    OtherGres,
    PodsMadeAlike,
}

#[derive(Default)]
pub(super) struct Tally {
    left_out: BTreeMap<LeftOut, usize>,
    altered: BTreeMap<Altered, usize>,
}

impl Tally {
    pub fn leave_out(&mut self, why: LeftOut) {
        *self.left_out.entry(why).or_default() += 1;
    }

    pub fn alter(&mut self, how: Altered) {
        *self.altered.entry(how).or_default() += 1;
    }

    /// `3 of 9 rows are left out: 2 steps of jobs, 1 that never started`
    pub fn left_out(&self, rows: usize) -> Option<String> {
        let part = |(why, count): (&LeftOut, &usize)| {
            let words = match why {
                LeftOut::Step if *count == 1 => "step of a job",
                LeftOut::Step => "steps of jobs",
                LeftOut::OtherKind => "of another kind than Workload",
                LeftOut::OutsideWindow => "outside the window",
                LeftOut::Skipped => "that `map` skips",
                LeftOut::NeverStarted => "that never started",
                LeftOut::NotEnded => "that had not ended",
                LeftOut::Backwards => "whose end is before the start",
            };
            format!("{count} {words}")
        };
        let (parts, sum): (Vec<String>, usize) =
            (self.left_out.iter().map(part).collect(), self.left_out.values().sum());
        let verb = if sum == 1 { "is" } else { "are" };
        (sum > 0).then(|| format!("{sum} of {rows} rows {verb} left out: {}", parts.join(", ")))
    }

    pub fn altered(&self) -> impl Iterator<Item = String> {
        self.altered.iter().map(|(how, count)| {
            let jobs = if *count == 1 { "1 job".to_owned() } else { format!("{count} jobs") };
            match how {
                Altered::StillRunning => format!("{jobs} had not ended, and will run only for the time so far"),
                Altered::WholeGpu => {
                    format!("a part of a GPU is rounded up to a whole one for {jobs}; `gpuShares` lets pods share one")
                }
                Altered::MorePods => format!("{jobs} got more pods than the trace says, so that all have as many GPUs"),
                Altered::AnyGpuType => {
                    format!("the GPU type of {jobs} is not asked for; `gpuTypeLabel` names the nodes' label for it")
                }
                Altered::OtherGres => format!("generic resources other than GPUs are not asked for, in {jobs}"),
                Altered::PodsMadeAlike => {
                    format!("the unlike pods of {jobs} are made alike, with the same amounts in all")
                }
            }
        })
    }
}
