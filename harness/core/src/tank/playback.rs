//! Plays a scenario a little at a time, so that a forecast can begin amid its steps and watch the rest.

use std::time::Duration;

use towtank_runtime::elapsed;

use super::Tank;
use crate::{
    analysis::{claims::Trial, explain::Forecast},
    error::{ErrorKind, Result},
    input::{
        Scenario, limits,
        scenario::{Action, Step},
    },
    output::{Explanation, Fate},
};

/// A point in a scenario's run. The steps of that instant come before it.
#[derive(Clone, Copy)]
pub(crate) enum Moment {
    At(Duration),
    AfterTheSteps(Duration),
}

pub(crate) struct Playback<'a> {
    tank: &'a Tank,
    /// Those that are left, with the one that waits.
    steps: &'a [Step],
    /// When the first of them stops waiting at the latest, and what it knows of its claim.
    wait: Option<(Duration, Option<Trial>)>,
    last_step_at: Duration,
    /// Otherwise claims are not judged, and a step that is refused is passed over.
    pub is_strict: bool,
    /// Whether it stops at each instant in which a controller acts.
    pub is_watched: bool,
}

impl<'a> Playback<'a> {
    pub fn without_steps(tank: &'a Tank) -> Self {
        Self { tank, steps: &[], wait: None, last_step_at: tank.elapsed(), is_strict: true, is_watched: false }
    }

    pub async fn of(tank: &'a Tank, scenario: &'a Scenario) -> Result<Self> {
        tank.get_ready_for(scenario).await?;
        Ok(Self { steps: &scenario.steps, ..Self::without_steps(tank) })
    }

    /// Takes one step or lets some time pass, unless it is there.
    pub async fn move_towards(&mut self, moment: Moment) -> Result<bool> {
        if self.take_due_step().await? {
            return Ok(true);
        }
        let (now, pace) = (self.tank.elapsed(), &self.tank.running.runner.pace);
        let end = match moment {
            Moment::At(time) => time,
            Moment::AfterTheSteps(_) if self.wait.is_some() => Duration::MAX,
            Moment::AfterTheSteps(time) => self.last_step_at + time,
        };
        let Some(left) = end.checked_sub(now).filter(|left| !left.is_zero()) else { return Ok(false) };
        let left = self.wait.as_ref().map_or(left, |(until, _)| left.min(*until - now));
        match (&self.wait, self.next_due().filter(|_| self.is_watched)) {
            (Some((_, Some(_))), _) => pace.advance_to_next_write(left).await,
            (_, Some(due)) => self.tank.advance(due.clamp(Duration::from_millis(1).min(left), left)).await,
            (_, None) => self.tank.advance(left).await,
        }
        Ok(true)
    }

    /// From now.
    fn next_due(&self) -> Option<Duration> {
        let clock = &self.tank.running.runner.clock;
        clock.next_due().map(|due| elapsed(clock.now(), due))
    }

    /// Whether nothing will ever happen again. Arrivals and faults wait on the clock as controllers do.
    pub fn is_at_rest(&self) -> bool {
        let only_looks = |step: &Step| {
            matches!(
                step.action,
                Action::Wait(_)
                    | Action::WaitUntil(..)
                    | Action::Expect(_)
                    | Action::Get(_)
                    | Action::Bill(_)
                    | Action::Snapshot(_)
            )
        };
        self.next_due().is_none() && self.steps.iter().all(only_looks)
    }

    async fn take_due_step(&mut self) -> Result<bool> {
        let Some((step, rest)) = self.steps.split_first() else { return Ok(false) };
        let (tank, now) = (self.tank, self.tank.elapsed());
        let outcome = match &step.action {
            Action::Wait(time) => {
                if now < self.wait.get_or_insert((now + *time, None)).0 {
                    return Ok(false);
                }
                tank.settle().await;
                Ok(())
            }
            Action::WaitUntil(claim, within) => {
                let at_the_step = |error: crate::error::Error| error.at(step.place.clone());
                if self.wait.is_none() {
                    tank.settle().await;
                    self.wait = Some((now + *within, Some(Trial::of(claim, tank.view()).await.map_err(at_the_step)?)));
                }
                if let Some((until, Some(trial))) = &mut self.wait
                    && now < *until
                    && !claim.holds(tank.view(), trial).await.map_err(at_the_step)?
                {
                    return Ok(false);
                }
                if self.is_strict { tank.expect(claim).await.map_err(at_the_step) } else { Ok(()) }
            }
            Action::Expect(_) if !self.is_strict => Ok(()),
            _ => step.take(tank).await,
        };
        (self.steps, self.wait, self.last_step_at) = (rest, None, now);
        match outcome {
            Err(error) if !self.is_strict && matches!(error.kind(), ErrorKind::Refused | ErrorKind::Expectation) => {
                let warning = format!("the step at {} is passed over: {}", step.place, error.message());
                tank.running.runner.journal.warn(None, warning);
                Ok(true)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Plays on for at most `within`, and fills in what becomes of each object.
    pub async fn forecast(&mut self, explanation: &mut Explanation, within: Duration) -> Result {
        let (view, end) = (self.tank.view(), self.tank.elapsed() + within.min(limits::LONGEST_WAIT));
        let mut forecast = Forecast::begin(view, explanation).await?;
        (self.is_strict, self.is_watched) = (false, true);
        while forecast.is_open() {
            let otherwise = match self.is_at_rest() {
                true if view.lacking().is_empty() => Some(Fate::Never),
                true => Some(Fate::Unknown),
                false if self.move_towards(Moment::At(end)).await? => None,
                false => Some(Fate::NotYet),
            };
            forecast.look(view, otherwise).await?;
        }
        Ok(())
    }
}
