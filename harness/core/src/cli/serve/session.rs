//! What takes time or must have the cluster at rest: steps, questions, and keeping up with the wall.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use tokio::sync::{mpsc, oneshot};
use towtank_fakeapi::Body;
use towtank_runtime::{duration, json::json};

use super::{
    charts::KueueDeployment,
    sockets::parameter,
    timekeeper::Timekeeper,
    wire::{self, Format},
};
use crate::{
    cli::{explain, output::JSON_FORMAT_VERSION, warn},
    error::{Error, Result},
    input::{Objects, limits::parse_wait},
    output::Timeline,
    tank::Tank,
};

/// Of those that have been printed, so that none is printed twice.
const MOST_WARNINGS_KEPT: usize = 10_000;

pub(super) enum Order {
    /// Gives the time for which the clock can then be left alone.
    KeepTime(oneshot::Sender<Duration>),
    LookForKueue,
    Answer(Task, Box<Request<Bytes>>, oneshot::Sender<Response<Body>>),
}

#[derive(Clone, Copy)]
pub(super) enum Task {
    Advance,
    /// With its verb.
    Step(&'static str),
    Timeline,
    Report,
    Explain,
}

pub(super) struct Session<'a> {
    tank: &'a Tank,
    keeper: &'a Timekeeper<'a>,
    told: BTreeSet<String>,
    kueue: KueueDeployment,
}

impl<'a> Session<'a> {
    pub fn new(tank: &'a Tank, keeper: &'a Timekeeper<'a>) -> Self {
        Self { tank, keeper, told: BTreeSet::new(), kueue: KueueDeployment::default() }
    }

    /// It never ends: the cluster lasts as long as calls can come.
    pub async fn obey(&mut self, orders: &mut mpsc::UnboundedReceiver<Order>) {
        let running = &self.tank.running;
        while let Some(order) = orders.recv().await {
            match order {
                Order::KeepTime(reply) => {
                    running.runner.pace.advance(self.keeper.stride()).await;
                    let _ = reply.send(self.keeper.pause());
                }
                Order::LookForKueue => {
                    if let Err(error) = self.kueue.follow(running).await {
                        warn(format!("Kueue keeps its Configuration, since the new one is refused: {error}"));
                    }
                }
                Order::Answer(task, request, reply) => {
                    self.keeper.catch_up().await;
                    self.tell_warnings();
                    let answer = self.keeper.counting_advances(self.answer(task, &request)).await;
                    let response = answer.unwrap_or_else(|error| wire::failure(&error));
                    let _ = reply.send(wire::with_warnings(response, &self.tell_warnings()));
                }
            }
            self.tell_warnings();
        }
        std::future::pending().await
    }

    /// Prints the new ones, and gives all that have come since the last time.
    fn tell_warnings(&mut self) -> Vec<String> {
        let warnings = self.tank.running.take_journals_warnings();
        if self.told.len() > MOST_WARNINGS_KEPT {
            self.told.clear();
        }
        warnings.iter().filter(|warning| self.told.insert(warning.to_string())).for_each(warn);
        warnings
    }

    fn all_warnings(&self) -> Vec<String> {
        BTreeSet::from_iter(self.told.iter().cloned().chain(self.tank.warnings())).into_iter().collect()
    }

    async fn answer(&self, task: Task, request: &Request<Bytes>) -> Result<Response<Body>> {
        let (tank, format) = (self.tank, Format::asked_for(request)?);
        if matches!(task, Task::Step(_) | Task::Report | Task::Explain) {
            // Clients may have added and removed CRDs.
            tank.running.admin.discover().await?;
        }
        Ok(match task {
            Task::Advance => {
                let by =
                    parameter(request, "by").ok_or_else(|| Error::input("say how far in the path: advance?by=10m"))?;
                let by = parse_wait(&by);
                tank.advance(by.map_err(|cause| Error::input(format!("by: {cause}")))?).await;
                wire::time(tank.running.runner.clock.now())
            }
            Task::Step(verb) => {
                let (step, first) = (wire::read_step(verb, request)?, tank.running.runner.journal.pages().notes_ever());
                let played = tank.play(&step).await;
                // A server's run has no end at which to judge them.
                played.and(tank.judge_choices().await)?;
                self.timeline_from(first, format)
            }
            Task::Timeline => {
                tank.settle().await;
                self.timeline_from(0, format)
            }
            Task::Report => {
                let mut report = tank.report().await?;
                report.warnings = self.all_warnings();
                format.reply(format_args!("{report:#}"), || {
                    let mut report = json!(report);
                    report["formatVersion"] = JSON_FORMAT_VERSION.into();
                    report
                })
            }
            Task::Explain => {
                let subject = explain::parse_subject(&parameter(request, "subject").unwrap_or_default());
                let subject = subject.map_err(|cause| Error::input(format!("subject: {cause}")))?;
                let explanation =
                    tank.explain(&Objects { namespace: parameter(request, "namespace"), ..subject }).await?;
                let output = explain::Output::new(tank, explanation, self.all_warnings());
                format.reply(&output, || json!(output))
            }
        })
    }

    /// `first` counts the notes that have been dropped, too.
    fn timeline_from(&self, first: usize, format: Format) -> Response<Body> {
        let runner = &self.tank.running.runner;
        let pages = runner.journal.pages();
        let (notes, dropped) =
            (&pages.notes[first.saturating_sub(pages.dropped_notes)..], pages.dropped_notes.saturating_sub(first));
        let timeline = Timeline::of(notes, runner.clock.started(), |_| true);
        let gap = if dropped > 0 { format!("({dropped} earlier entries are no longer kept)\n") } else { String::new() };
        format.reply(format_args!("{gap}{timeline}"), || {
            json!({
                "formatVersion": JSON_FORMAT_VERSION,
                "now": runner.clock.now(),
                "elapsedSeconds": duration::seconds(runner.elapsed()),
                "droppedEntries": dropped,
                "timeline": timeline,
            })
        })
    }
}
