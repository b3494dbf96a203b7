//! The pending pods of a controller that plans nodes. Those of one kin that were told the same are a herd, for which
//! one pod can stand until it gets another answer.

use std::{cmp::Ordering, collections::BTreeMap, ops::Range, sync::Arc};

use towtank_objects::Pod;
use towtank_runtime::{Change, Key, Lookup, View};

use crate::{Kin, Kinship, Snapshot, Stale};

/// What a controller tells a pod that it leaves waiting.
pub trait Answer: PartialEq + Clone {
    /// The order in which the controller tries pods. No two pending pods are equal in it.
    fn order(a: &Pod, b: &Pod) -> Ordering;
}

pub struct Backlog<A> {
    pub kinship: Kinship,
    /// Those that are in no herd.
    loose: BTreeMap<Key, Arc<Pod>>,
    herded: Lookup<Key, Arc<Pod>>,
    line: Line<A>,
    /// The herd that each kin last added to.
    latest: Lookup<Kin, Arc<Herd<A>>>,
    herds_made: u64,
}

/// The pods that are in herds, in the order of their turns. A copy that outlives a change makes that slow.
pub type Line<A> = Arc<Vec<Member<A>>>;

#[derive(Clone)]
pub struct Member<A> {
    pub pod: Arc<Pod>,
    pub herd: Arc<Herd<A>>,
}

pub struct Herd<A> {
    pub id: u64,
    pub answer: A,
}

/// A stretch of pods that are tried one after the other.
pub enum Stretch {
    Loose(Range<usize>),
    /// Of the line, and all of one herd.
    Herded(Range<usize>),
}

/// Merges a line with other pods, which must be in order too.
pub fn stretches<A: Answer>(line: &[Member<A>], loose: &[&Pod]) -> Vec<Stretch> {
    let (mut stretches, mut in_line, mut in_loose) = (Vec::new(), 0, 0);
    while in_line < line.len() || in_loose < loose.len() {
        let rest = &line[in_line..];
        let is_ahead = |member: &Member<A>| loose.get(in_loose).is_none_or(|pod| A::order(&member.pod, pod).is_le());
        for run in rest[..rest.partition_point(is_ahead)].chunk_by(|a, b| Arc::ptr_eq(&a.herd, &b.herd)) {
            stretches.push(Stretch::Herded(in_line..in_line + run.len()));
            in_line += run.len();
        }
        let is_ahead = |pod: &&&Pod| line.get(in_line).is_none_or(|member| A::order(&member.pod, pod).is_gt());
        let ahead = loose[in_loose..].iter().take_while(is_ahead).count();
        stretches.push(Stretch::Loose(in_loose..in_loose + ahead));
        in_loose += ahead;
    }
    stretches
}

impl<A> Default for Backlog<A> {
    fn default() -> Self {
        let (kinship, loose, herded, line, latest) = Default::default();
        Self { kinship, loose, herded, line, latest, herds_made: 0 }
    }
}

impl<A: Answer> Backlog<A> {
    /// Takes in a change to any pod. One that changes leaves its herd.
    pub fn see_pod(&mut self, change: &Change<Pod>, is_pending: impl Fn(&Pod) -> bool) {
        self.kinship.see_pod(change);
        if let Some(key) = change.old.as_deref().filter(|pod| is_pending(pod)).map(View::key) {
            self.release(&key);
            self.loose.remove(&key);
        }
        self.loose.extend(change.new.iter().filter(|pod| is_pending(pod)).map(|pod| (pod.key(), pod.clone())));
        if self.loose.is_empty() && self.line.is_empty() {
            self.latest.clear();
        }
        self.release_stale();
    }

    /// By namespace and name.
    pub fn loose(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.loose.values()
    }

    pub fn line(&self) -> &Line<A> {
        &self.line
    }

    /// Nothing for a pod that is in no herd.
    pub fn answer_to(&self, pod: &Pod) -> Option<&A> {
        let held = self.herded.get(&pod.key())?;
        Some(&self.line[self.position(held).ok()?].herd.answer)
    }

    /// Puts a pod with the others of its kin that were told this.
    pub fn settle(&mut self, snapshot: &Snapshot, pod: &Arc<Pod>, answer: &A) {
        if self.answer_to(pod) == Some(answer) {
            return;
        }
        let key = pod.key();
        self.release(&key);
        if !self.loose.get(&key).is_some_and(|held| Arc::ptr_eq(held, pod)) {
            return;
        }
        let kin = self.kinship.kin_of(snapshot, pod);
        let herd = self.latest.get(&kin).filter(|herd| herd.answer == *answer).cloned().unwrap_or_else(|| {
            self.herds_made += 1;
            Arc::new(Herd { id: self.herds_made, answer: answer.clone() })
        });
        self.latest.insert(kin, herd.clone());
        let (Ok(position) | Err(position)) = self.position(pod);
        Arc::make_mut(&mut self.line).insert(position, Member { pod: pod.clone(), herd });
        self.loose.remove(&key);
        self.herded.insert(key, pod.clone());
    }

    /// Takes a pod out of its herd, if it is in one.
    pub fn release(&mut self, key: &Key) {
        let Some(pod) = self.herded.remove(key) else { return };
        if let Ok(position) = self.position(&pod) {
            Arc::make_mut(&mut self.line).remove(position);
        }
        self.loose.insert(key.clone(), pod);
    }

    pub fn release_all(&mut self) {
        self.loose.extend(std::mem::take(&mut self.line).iter().map(|member| (member.pod.key(), member.pod.clone())));
        self.herded.clear();
        self.latest.clear();
    }

    /// Call it when the kinship has seen something. Says whether all pods were stale.
    pub fn release_stale(&mut self) -> bool {
        let Stale::Pods(keys) = self.kinship.take_stale() else {
            self.release_all();
            return true;
        };
        keys.iter().for_each(|key| self.release(key));
        false
    }

    fn position(&self, pod: &Pod) -> Result<usize, usize> {
        self.line.binary_search_by(|member| A::order(&member.pod, pod))
    }
}
