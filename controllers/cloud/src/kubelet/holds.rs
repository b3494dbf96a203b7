//! What keeps a pod's containers from starting, and when the kubelet tries again.
//!
//! A held pod has no timer. Once it has all that it needs, the time of the next try is worked out. The waits are those
//! of `exponentialbackoff` for a mount, and of `completeWork` in `pkg/kubelet/pod_workers.go` for a container.

use std::time::Duration;

use towtank_objects::{Conditions, ContainerStatus, Pod, PodPhase};
use towtank_runtime::{Timestamp, elapsed, journal::Reason, time::next_retry};

use super::{
    life::{Life, Stage},
    needs::{Lack, Need, NeededKind},
    supplies::Supplies,
};

const FIRST_MOUNT_RETRY: Duration = Duration::from_millis(500);
const LAST_MOUNT_RETRY: Duration = Duration::from_secs(122);
const SYNC_RETRY: Duration = Duration::from_secs(10);

/// The stages that have needs, and that the pod has not passed.
#[derive(Default)]
pub(super) struct Holds(Vec<Hold>);

struct Hold {
    stage: Stage,
    needs: Vec<Need>,
    /// As of the last try that failed.
    lacks: Vec<Lack>,
}

impl Holds {
    /// Shuts each stage that has needs, unless the pod's status says that it was passed.
    pub fn new(pod: &Pod, started: Timestamp, life: &mut Life) -> Self {
        let containers = pod.spec.init_containers.iter().chain(&pod.spec.containers).enumerate();
        let of_containers = containers.map(|(index, it)| (Stage::Container(index), Need::of_container(it), Some(it)));
        let mut holds = Vec::new();
        for (stage, needs, container) in [(Stage::Mount, Need::of_volumes(pod), None)].into_iter().chain(of_containers)
        {
            if needs.is_empty() {
                continue;
            }
            let statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
            let statuses = statuses.filter(|status| container.is_none_or(|it| it.name == status.name));
            let first_start = statuses.filter_map(|status| first_start(status, started)).min();
            let is_passed = pod.status.phase == PodPhase::Running
                || (stage == Stage::Mount && pod.status.conditions.is_true("PodReadyToStartContainers"));
            match first_start {
                Some(age) if stage == Stage::Mount => life.open(stage, Some(age.saturating_sub(life.start_delay))),
                Some(age) => life.open(stage, Some(age)),
                None if is_passed => {}
                None => {
                    life.open(stage, None);
                    holds.push(Hold { stage, needs, lacks: Vec::new() });
                }
            }
        }
        Self(holds)
    }

    pub fn kinds(&self) -> impl Iterator<Item = NeededKind> {
        self.0.iter().flat_map(|hold| &hold.needs).map(|need| need.kind)
    }

    /// Opens each stage that the pod has reached, and has all for. Gives the lacks that are new.
    pub fn try_all(&mut self, pod: &Pod, age: Duration, life: &mut Life, supplies: &mut Supplies) -> Vec<Lack> {
        let mut news = Vec::new();
        // They are in order, so one that opens lets the pod reach the next.
        for hold in &mut self.0 {
            let Some(since) = life.held_since(hold.stage, age) else { continue };
            let mut lacks = supplies.lacks(pod, &hold.needs);
            match hold.stage {
                Stage::Mount => lacks.dedup_by(|later, first| later.need.volume == first.need.volume),
                Stage::Container(_) => lacks.truncate(1),
            }
            if lacks.is_empty() {
                life.open(hold.stage, Some(since + hold.next_try(age - since)));
            } else {
                news.extend(lacks.iter().filter(|lack| !hold.lacks.contains(lack)).cloned());
                hold.lacks = lacks;
            }
        }
        self.0.retain(|hold| !life.is_open(hold.stage, age));
        news
    }

    pub fn lack_at(&self, stage: Stage) -> Option<&Lack> {
        self.0.iter().find(|hold| hold.stage == stage)?.lacks.first()
    }

    pub fn verdict(&self, life: &Life) -> Option<Held> {
        let lacking = || self.0.iter().filter(|hold| !hold.lacks.is_empty());
        let shut = lacking().filter(|hold| !life.is_open(hold.stage, Duration::MAX));
        lacking().next().map(|_| Held(shut.flat_map(|hold| hold.lacks.clone()).collect()))
    }
}

impl Hold {
    /// Counted from the first.
    fn next_try(&self, waited: Duration) -> Duration {
        // Claims are looked at ten times a second.
        if self.lacks.iter().all(|lack| lack.need.kind == NeededKind::PersistentVolumeClaim) {
            return waited;
        }
        let (first, last) = match self.stage {
            Stage::Mount => (FIRST_MOUNT_RETRY, LAST_MOUNT_RETRY),
            Stage::Container(_) => (SYNC_RETRY, SYNC_RETRY),
        };
        next_retry(waited, first, last)
    }
}

/// At which age of its pod a container first ran, as far as its status tells.
fn first_start(status: &ContainerStatus, started: Timestamp) -> Option<Duration> {
    if status.restart_count > 0 {
        return Some(Duration::ZERO);
    }
    let run = status.state.running.as_ref().or(status.state.terminated.as_ref())?;
    Some(elapsed(started, run.started_at.unwrap_or(started)))
}

/// What the pod lacks; nothing, if it only waits for the next try.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Held(Vec<Lack>);

impl Reason for Held {
    fn lines(&self) -> Vec<String> {
        if self.0.is_empty() {
            return vec!["what it lacked has come, and it starts at the next try".to_owned()];
        }
        let mut lines = Vec::new();
        for lack in &self.0 {
            let state = if lack.need.volume.is_some() {
                "ContainerCreating, FailedMount"
            } else {
                "CreateContainerConfigError"
            };
            let pair = [lack.summary(), format!("{state}: {lack}")];
            if !lines.contains(&pair) {
                lines.push(pair);
            }
        }
        lines.concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_are_tried_ever_more_rarely_and_containers_every_ten_seconds() {
        let next = |waited, first, last| next_retry(Duration::from_secs(waited), first, last).as_secs_f64();
        let mounts = [0, 1, 60, 127, 128, 3_600].map(|waited| next(waited, FIRST_MOUNT_RETRY, LAST_MOUNT_RETRY));
        assert_eq!(mounts, [0.5, 1.5, 63.5, 127.5, 249.5, 3_665.5]);
        assert_eq!([0, 9, 10].map(|waited| next(waited, SYNC_RETRY, SYNC_RETRY)), [10.0, 10.0, 20.0]);
    }
}
