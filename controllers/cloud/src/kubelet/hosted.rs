//! A pod that the kubelet has taken on and that has not ended.

use std::{net::Ipv4Addr, time::Duration};

use towtank_objects::{Pod, PodPhase};
use towtank_runtime::{Context, EventType, Timestamp, View, elapsed};

use super::{
    happening::{GangNotWhole, KubeletHappening, UnknownRunTime},
    holds::{Held, Holds},
    life::{KILLED, Life, Moment},
    progress::Pace,
    rules::ENDS_WITH_JOB,
    supplies::Supplies,
};

pub(super) struct Hosted {
    pub life: Life,
    pub holds: Holds,
    /// The verdict that stands on it, if it is held.
    pub held: Option<Held>,
    pub awaits_gang: bool,
    pub started: Timestamp,
    pub address: Ipv4Addr,
    /// When its deletion was first seen.
    pub told_to_stop: Option<Timestamp>,
    /// What its status was last made to say; nothing if that is out of date.
    pub reported: Option<Moment>,
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Deadline,
    Deletion,
}

/// An end that is put to a pod from outside.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub at: Duration,
    pub cause: Cause,
    /// Whether it has come, and found the pod still alive.
    pub struck: bool,
}

impl Hosted {
    /// Lets the pod go on as far as it can, and says what it lacks. Gives whether any of that is new.
    pub fn try_holds(&mut self, cx: &Context, pod: &Pod, supplies: &mut Supplies) -> bool {
        let lacks = self.holds.try_all(pod, elapsed(self.started, cx.now()), &mut self.life, supplies);
        for lack in &lacks {
            match &lack.need.volume {
                Some(_) => {
                    let Some(reason) = lack.event_reason() else { continue };
                    cx.event(pod, EventType::Warning, reason, lack.to_string());
                }
                None => cx.event(pod, EventType::Warning, "Failed", format!("Error: {lack}")),
            }
            cx.note(pod, KubeletHappening::Waits(lack.clone()));
        }
        let held = self.holds.verdict(&self.life);
        if held != self.held {
            self.held = held;
            cx.clear_verdict(pod);
            self.give_verdict(cx, pod);
        }
        !lacks.is_empty()
    }

    pub fn give_verdict(&self, cx: &Context, pod: &Pod) {
        let is_meant_to_end = || {
            matches!(pod.spec.restart_policy.as_str(), "Never" | "OnFailure") && pod.annotation(ENDS_WITH_JOB).is_none()
        };
        match &self.held {
            Some(held) => cx.set_verdict(pod, held.clone()),
            None if !self.life.has_end() && is_meant_to_end() => cx.set_verdict(pod, UnknownRunTime),
            None if self.awaits_gang => cx.set_verdict(pod, GangNotWhole),
            None => {}
        }
    }

    pub fn set_pace(&mut self, pace: Pace) {
        self.awaits_gang = pace == Pace::Halted;
        match pace {
            Pace::Halted => self.life.pace(None, Duration::ZERO),
            Pace::Resumed { kept, at } => self.life.pace(Some(elapsed(self.started, at.unwrap_or(self.started))), kept),
        }
    }

    pub fn moment(&self, pod: &Pod, now: Timestamp) -> (Moment, Option<Stop>) {
        let seconds = |seconds: i64| Duration::from_secs(seconds.max(0).unsigned_abs());
        let grace = seconds(pod.metadata.deletion_grace_period_seconds.unwrap_or_default());
        let deletion = self.told_to_stop.map(|told| elapsed(self.started, told) + self.life.stop_delay.min(grace));
        let stops = [(pod.spec.active_deadline_seconds.map(seconds), Cause::Deadline), (deletion, Cause::Deletion)];
        let stops = stops.into_iter().filter_map(|(at, cause)| Some(Stop { at: at?, cause, struck: false }));
        let age = elapsed(self.started, now);
        match stops.min_by_key(|stop| stop.at) {
            Some(stop) if stop.at <= age => match self.life.at(stop.at) {
                over if over.is_over() => (over, None),
                alive => (alive.stopped(stop.at, KILLED), Some(Stop { struck: true, ..stop })),
            },
            coming => (self.life.at(age), coming),
        }
    }
}

/// A start in the instant of binding is no news, nor is the end of a pod that somebody deleted.
pub(super) fn news(
    pod: &Pod,
    before: Option<&Moment>,
    moment: &Moment,
    stopped_by: Option<Cause>,
) -> Option<KubeletHappening> {
    let statuses = || pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    match (stopped_by, moment.phase, moment.failure()) {
        (Some(Cause::Deletion), ..) => None,
        (Some(Cause::Deadline), ..) => Some(KubeletHappening::DeadlineExceeded),
        (None, PodPhase::Succeeded, _) => Some(KubeletHappening::Succeeded),
        (None, PodPhase::Failed, code) => Some(KubeletHappening::Failed { exit_code: code.unwrap_or_default() }),
        (None, _, Some(code)) => {
            statuses().all(|status| status.restart_count == 0).then_some(KubeletHappening::Crashes { exit_code: code })
        }
        (None, PodPhase::Running, None) if pod.status.phase == PodPhase::Pending && pod.status.start_time.is_some() => {
            Some(KubeletHappening::Running)
        }
        (None, PodPhase::Running, None) if before.is_some_and(Moment::is_warming_up) && !moment.is_warming_up() => {
            Some(KubeletHappening::Ready)
        }
        _ => None,
    }
}
