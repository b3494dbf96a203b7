//! The verbs that ask about a cluster.

use std::time::Duration;

use super::{Tank, playback::Playback};
use crate::{
    analysis::{
        claims::Trial,
        explain, findings,
        report::{self, Reasons},
    },
    error::Result,
    input::{Expectation, Objects, limits},
    output::{Bill, Explanation, Finding, Report},
    text::printable,
};

/// How long a real target gets to meet an expectation.
const LAG_SECONDS: u32 = 15;

impl Tank {
    /// Lets time pass until an expectation holds, and stops the clock in that instant.
    ///
    /// # Errors
    ///
    /// Says what is true instead, if it does not hold `within` that long.
    pub async fn wait_until(&self, expectation: &Expectation, within: Duration) -> Result {
        self.settle().await;
        let trial = &mut Trial::of(expectation, self.view()).await?;
        let mut tally = None;
        let holds = async || expectation.holds_by_now(self.view(), trial, &mut tally).await;
        self.read_only_by(expectation, self.pass_time_until(within, holds)).await?;
        drop(tally);
        self.check(expectation, trial).await
    }

    pub(super) async fn pass_time_until(
        &self,
        at_most: Duration,
        mut holds: impl AsyncFnMut() -> Result<bool>,
    ) -> Result {
        let deadline = self.elapsed() + at_most.min(limits::LONGEST_WAIT);
        while self.elapsed() < deadline && !holds().await? {
            self.running.runner.pace.advance_to_next_write(deadline - self.elapsed()).await;
        }
        Ok(())
    }

    /// Checks an expectation now.
    ///
    /// # Errors
    ///
    /// Says what is true instead and why, or why the expectation could not have been false.
    pub async fn expect(&self, expectation: &Expectation) -> Result {
        self.settle().await;
        let trial = &mut Trial::of(expectation, self.view()).await?;
        self.check(expectation, trial).await
    }

    async fn check(&self, expectation: &Expectation, trial: &mut Trial) -> Result {
        self.allow_for_lag(async || expectation.holds(self.view(), trial).await).await?;
        expectation.check(self.view(), trial, &self.vacuous).await.map_err(|error| self.with_background(error))
    }

    /// On a busy machine real programs can react later than a settle waits. Virtual time does not pass meanwhile.
    pub(super) async fn allow_for_lag(&self, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result {
        for _ in 0..LAG_SECONDS {
            if self.is_fake() || holds().await? {
                break;
            }
            self.running.runner.server.sleep(crate::input::seconds(1)).await;
            self.settle().await;
        }
        Ok(())
    }

    /// The objects as `kubectl get` prints them.
    pub async fn table<K>(&self, objects: &Objects<K>) -> Result<String> {
        self.settle().await;
        Ok(self.running.admin.table(&objects.read_as()).await?.to_string())
    }

    /// Fails the first claim whose choice has never matched anything. Under faults, what it chooses may be yet to come.
    pub(crate) async fn judge_choices(&self) -> Result {
        if self.running.has_faults { Ok(()) } else { self.vacuous.judge(self.view()).await }
    }

    /// Who did what, when and why. The same input and seed give the same bytes.
    pub fn timeline(&self) -> String {
        self.view().timeline(|_| true).to_string()
    }

    /// States and counts, without times or generated names: at each [`snapshot`](Self::snapshot), and now.
    pub async fn outcome(&self) -> Result<String> {
        self.settle().await;
        let now = report::describe_outcome(&self.running.admin).await?;
        let snapshots = self.snapshots.borrow();
        if snapshots.is_empty() {
            return Ok(now);
        }
        let earlier: String = snapshots.iter().map(|(name, outcome)| format!("# {name}\n{outcome}\n")).collect();
        Ok(format!("{earlier}# at the end\n{now}"))
    }

    /// Adds the present states and counts to the [`outcome`](Self::outcome), under a name.
    pub async fn snapshot(&self, name: &str) -> Result {
        self.settle().await;
        let outcome = report::describe_outcome(&self.running.admin).await?;
        self.snapshots.borrow_mut().push((printable(name), outcome));
        Ok(())
    }

    /// The reason for everything that waits now.
    pub async fn waiting(&self) -> Result<String> {
        self.settle().await;
        Ok(Reasons::gather(self.view()).await?.waiting().iter().map(ToString::to_string).collect())
    }

    /// What makes the result less trustworthy, such as a field that is not modelled.
    pub fn warnings(&self) -> Vec<String> {
        self.running.warnings()
    }

    /// What the cloud's machines have cost so far.
    pub fn bill(&self) -> Bill {
        let view = self.view();
        Bill::new(view.charges(), view.started(), view.now())
    }

    /// What is valid in the configuration as it stands now, but probably not meant.
    pub async fn findings(&self) -> Result<Vec<Finding>> {
        findings::find(self.view()).await
    }

    /// The timeline, the state now as tables, what waits, the warnings and the outcome.
    pub async fn report(&self) -> Result<Report> {
        let report = report::report(self.view(), self.outcome().await?).await?;
        Ok(Report { figures: self.figures_if_kept().await, ..report })
    }

    /// The chain of causes behind the present state of jobs, Workloads, pods or nodes. The clock does not move.
    ///
    /// # Errors
    ///
    /// If there is no such object.
    pub async fn explain<K>(&self, objects: &Objects<K>) -> Result<Explanation> {
        explain::explain(self.view(), &objects.read_as()).await
    }

    /// Like [`explain`](Self::explain), and then lets time pass, for at most `within`, to say when each job starts
    /// and each node goes, or that it never will.
    pub async fn forecast<K>(&self, objects: &Objects<K>, within: Duration) -> Result<Explanation> {
        let mut explanation = self.explain(objects).await?;
        Playback::without_steps(self).forecast(&mut explanation, within).await?;
        Ok(explanation)
    }
}
