//! Work that depends on other pods, or outlives its own: gangs and checkpoints.

use std::{
    collections::{BTreeMap, BinaryHeap},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use towtank_objects::{Pod, PodPhase};
use towtank_runtime::{Change, Key, Timestamp, View, duration, elapsed};

use super::rules::{CHECKPOINT_ANNOTATION, GANG_ANNOTATION, JOB_ANNOTATION};

/// It stands for what programs keep on their own storage, so it outlives the kubelet. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<Efforts>>);

impl Progress {
    pub(super) fn lock(&self) -> MutexGuard<'_, Efforts> {
        self.0.lock()
    }
}

/// By the job, and whether its pods are a gang. Each method gives the pods whose pace it has changed.
#[derive(Default)]
pub(super) struct Efforts(BTreeMap<(String, bool), Effort>);

/// How a pod gets on with its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pace {
    /// Its gang is not whole.
    Halted,
    /// With so much done already, from that time or else from its own start.
    Resumed { kept: Duration, at: Option<Timestamp> },
}

#[derive(Default)]
struct Effort {
    is_gang: bool,
    checkpoint_every: Option<Duration>,
    /// The pods that have neither ended nor been deleted, by UID.
    members: BTreeMap<String, Member>,
    /// How many of them work.
    working: usize,
    /// Of a gang: the most members that it has had at once, less those that have succeeded.
    size: usize,
    whole_since: Option<Timestamp>,
    kept: Duration,
    /// Outside a gang: the work that lost pods have left to their replacements.
    bequests: BinaryHeap<Duration>,
}

struct Member {
    key: Key,
    inherited: Duration,
    running_since: Option<Timestamp>,
    /// When its machine stopped answering, which Kubernetes notices only later.
    cut_off: Option<Timestamp>,
}

impl Member {
    fn works(&self) -> bool {
        self.running_since.is_some() && self.cut_off.is_none()
    }
}

pub(super) fn is_followed(pod: &Pod) -> bool {
    is_in_gang(pod) || pod.annotation(CHECKPOINT_ANNOTATION).is_some()
}

fn is_in_gang(pod: &Pod) -> bool {
    pod.annotation(GANG_ANNOTATION) == Some("true")
}

fn effort_of(pod: &Pod) -> Option<(String, bool)> {
    let job = || pod.annotation(JOB_ANNOTATION).or(pod.controller().map(|owner| &*owner.uid)).unwrap_or(pod.uid());
    is_followed(pod).then(|| (format!("{}/{}", pod.namespace(), job()), is_in_gang(pod)))
}

impl Efforts {
    pub fn pace_of(&self, pod: &Pod) -> Option<Pace> {
        let effort = self.0.get(&effort_of(pod)?)?;
        let member = effort.members.get(pod.uid())?;
        Some(match effort.whole_since {
            _ if !effort.is_gang => Pace::Resumed { kept: member.inherited, at: None },
            None => Pace::Halted,
            at => Pace::Resumed { kept: effort.kept, at },
        })
    }

    pub fn see(&mut self, change: &Change<Pod>, now: Timestamp) -> Vec<Key> {
        let pod = change.latest();
        let mut changed = Vec::new();
        if let Some(old) = change.old.as_ref().filter(|old| effort_of(old) != effort_of(pod)) {
            changed = self.alter(old, now, |effort| effort.part_with(old.uid(), false, now));
        }
        changed.extend(self.alter(pod, now, |effort| {
            if change.new.is_none() || !pod.is_active() {
                return effort.part_with(pod.uid(), pod.status.phase == PodPhase::Succeeded, now);
            }
            effort.welcome(pod);
            if pod.status.phase == PodPhase::Running {
                // One from a dump has run for a while.
                let starts =
                    pod.status.container_statuses.iter().filter_map(|it| it.state.running.as_ref()?.started_at);
                let since = starts.max().filter(|_| change.old.is_none()).map_or(now, |start| start.min(now));
                effort.update(pod.uid(), |member| _ = member.running_since.get_or_insert(since));
            }
        }));
        changed
    }

    pub fn set_reachable(&mut self, pod: &Pod, is_reachable: bool, now: Timestamp) -> Vec<Key> {
        self.alter(pod, now, |effort| {
            effort.update(pod.uid(), |member| {
                if is_reachable && member.cut_off.take().is_some() && is_in_gang(pod) {
                    member.running_since = member.running_since.map(|_| now);
                } else if !is_reachable {
                    member.cut_off.get_or_insert(now);
                }
            });
        })
    }

    /// For the pods that went while no kubelet was there to see it.
    pub fn keep_only(&mut self, exists: impl Fn(&Key, &str) -> bool, now: Timestamp) {
        for effort in self.0.values_mut() {
            let gone = effort.members.iter().filter(|(uid, member)| !exists(&member.key, uid));
            for uid in gone.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
                effort.part_with(&uid, false, now);
            }
            effort.muster(now);
        }
    }

    fn alter(&mut self, pod: &Pod, now: Timestamp, alter: impl FnOnce(&mut Effort)) -> Vec<Key> {
        let Some(id) = effort_of(pod) else { return Vec::new() };
        let effort = self.0.entry(id.clone()).or_insert_with(|| Effort { is_gang: id.1, ..Effort::default() });
        alter(effort);
        let changed = effort.muster(now);
        if effort.members.is_empty() && effort.bequests.is_empty() && effort.kept.is_zero() {
            self.0.remove(&id);
        }
        changed
    }
}

impl Effort {
    fn welcome(&mut self, pod: &Pod) {
        if !self.members.contains_key(pod.uid()) {
            self.checkpoint_every = pod.annotation(CHECKPOINT_ANNOTATION).and_then(|it| duration::parse_human(it).ok());
            let inherited = self.bequests.pop().unwrap_or_default();
            let member = Member { key: pod.key(), inherited, running_since: None, cut_off: None };
            self.members.insert(pod.uid().to_owned(), member);
            self.size = self.size.max(self.members.len());
        }
    }

    fn update(&mut self, uid: &str, update: impl FnOnce(&mut Member)) {
        let Some(member) = self.members.get_mut(uid) else { return };
        self.working -= usize::from(member.works());
        update(member);
        self.working += usize::from(member.works());
    }

    fn part_with(&mut self, uid: &str, has_succeeded: bool, now: Timestamp) {
        let Some(member) = self.members.remove(uid) else { return };
        self.working -= usize::from(member.works());
        if has_succeeded {
            self.size -= 1;
        } else if !self.is_gang {
            let worked = member.running_since.map(|since| elapsed(since, member.cut_off.unwrap_or(now)));
            let kept = member.inherited + self.saved_of(worked.unwrap_or_default());
            self.bequests.extend(Some(kept).filter(|kept| !kept.is_zero()));
        }
        if self.members.is_empty() {
            // It may be admitted again with fewer pods.
            self.size = 0;
            if has_succeeded {
                (self.whole_since, self.kept) = (None, Duration::ZERO);
            }
        }
    }

    /// Starts a gang that has become whole, and takes one that no longer is back to its last checkpoint.
    fn muster(&mut self, now: Timestamp) -> Vec<Key> {
        let is_whole = self.is_gang && self.working > 0 && self.working == self.size;
        match self.whole_since {
            None if is_whole => self.whole_since = self.members.values().filter_map(|it| it.running_since).max(),
            Some(since) if !is_whole => {
                self.kept += self.saved_of(elapsed(since, now));
                self.whole_since = None;
            }
            _ => return Vec::new(),
        }
        self.members.values().map(|member| member.key.clone()).collect()
    }

    fn saved_of(&self, worked: Duration) -> Duration {
        match self.checkpoint_every {
            None => Duration::ZERO,
            Some(Duration::ZERO) => worked,
            Some(every) => worked - Duration::from_nanos((worked.as_nanos() % every.as_nanos()) as u64),
        }
    }
}
