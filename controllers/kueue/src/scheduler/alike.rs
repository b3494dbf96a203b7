//! The waiting Workloads of one LocalQueue that a cycle cannot tell apart, except by their turn.
//!
//! Neighbours that have fared the same form a run, which holds their standing and outcome once. A retry therefore
//! costs as much for a thousand of them as for one.

use std::{collections::VecDeque, mem, sync::Arc};

use super::{
    equivalence::Failure,
    heap::{PendingWorkload, Standing, Ticket},
};
use crate::pending::PendingStatus;

/// What cycles have made of a waiting Workload.
#[derive(Clone, Default)]
pub struct Outcome {
    /// What its last cycle came to, whether or not that is written yet.
    pub status: Option<Arc<PendingStatus>>,
    /// The equivalent Workload for whose sake it was last passed over, unless it has been tried since.
    pub set_aside_for: Option<Arc<Failure>>,
    /// It is known to show that status, so the same again needs no report.
    pub is_shown: bool,
}

impl Outcome {
    /// Whether all that this says is true of the other too.
    fn covers(&self, other: &Self) -> bool {
        let gist = |it: &Self| (it.status.as_ref().map(|it| it.digest), it.set_aside_for.as_ref().map(Arc::as_ptr));
        gist(self) == gist(other) && (other.is_shown || !self.is_shown)
    }
}

pub type Members = VecDeque<Box<PendingWorkload>>;

/// It is never empty.
struct Run {
    standing: Standing,
    outcome: Outcome,
    members: Members,
}

impl Run {
    fn last(&self) -> &Ticket {
        &self.members[self.members.len() - 1].ticket
    }

    fn count_while(&self, is_before: impl Fn(&Ticket) -> bool) -> usize {
        self.members.partition_point(|member| is_before(&member.ticket))
    }

    /// Gives up its first members, as a run of their own. This and `absorb` move the smaller part.
    fn split_front(&mut self, count: usize) -> Self {
        let members = if count * 2 < self.members.len() {
            self.members.drain(..count).collect()
        } else {
            let rest = self.members.split_off(count);
            mem::replace(&mut self.members, rest)
        };
        Self { standing: self.standing, outcome: self.outcome.clone(), members }
    }

    /// Takes over the members of the next run, if they have fared the same.
    fn absorb(&mut self, next: &mut Self) -> bool {
        if self.standing != next.standing || !self.outcome.covers(&next.outcome) || !next.outcome.covers(&self.outcome)
        {
            return false;
        }
        if self.members.len() < next.members.len() {
            mem::swap(&mut self.members, &mut next.members);
            next.members.drain(..).rev().for_each(|member| self.members.push_front(member));
        } else {
            self.members.append(&mut next.members);
        }
        true
    }
}

/// Its runs, and their members, are in the order of their tickets.
#[derive(Default)]
pub struct Alike(Vec<Run>);

impl Alike {
    pub fn iter(&self) -> impl Iterator<Item = (&PendingWorkload, &Outcome, Standing)> {
        self.0.iter().flat_map(|run| run.members.iter().map(|member| (&**member, &run.outcome, run.standing)))
    }

    pub fn first(&self) -> Option<&PendingWorkload> {
        Some(&self.0.first()?.members[0])
    }

    pub fn get(&self, ticket: &Ticket) -> Option<(&PendingWorkload, &Outcome, Standing)> {
        let (index, place) = self.find(ticket)?;
        let run = &self.0[index];
        Some((&run.members[place], &run.outcome, run.standing))
    }

    pub fn put(&mut self, mut pending: Box<PendingWorkload>, standing: Standing) {
        // They are equal, and sharing one saves memory and comparisons.
        self.first().into_iter().for_each(|first| pending.demand.clone_from(&first.demand));
        let outcome = mem::take(&mut pending.outcome);
        let (mut index, place) = self.locate(|ticket| *ticket < pending.ticket);
        let suits = |run: &&mut Run| run.standing == standing && run.outcome.covers(&outcome);
        if let Some(run) = self.0.get_mut(index).filter(suits) {
            return run.members.insert(place, pending);
        }
        if place > 0 {
            self.split(index, place);
            index += 1;
        }
        match self.0[..index].last_mut().filter(suits) {
            Some(run) => run.members.push_back(pending),
            None => self.0.insert(index, Run { standing, outcome, members: [pending].into() }),
        }
    }

    pub fn take(&mut self, ticket: &Ticket) -> Option<(Box<PendingWorkload>, Standing)> {
        let (index, place) = self.find(ticket)?;
        let run = &mut self.0[index];
        let (mut pending, standing) = (run.members.remove(place)?, run.standing);
        pending.outcome = run.outcome.clone();
        if run.members.is_empty() {
            self.0.remove(index);
            if let Some([before, after]) = self.0.get_mut(index.saturating_sub(1)..=index)
                && before.absorb(after)
            {
                self.0.remove(index);
            }
        }
        Some((pending, standing))
    }

    /// The active Workload that has so many others before it.
    pub fn nth_active(&self, mut skipped: usize) -> Option<Ticket> {
        self.active().find_map(|run| {
            let found = run.members.get(skipped).map(|member| member.ticket);
            skipped = skipped.saturating_sub(run.members.len());
            found
        })
    }

    pub fn count_active(&self, is_before: impl Fn(&Ticket) -> bool) -> usize {
        self.active().map(|run| run.count_while(&is_before)).sum()
    }

    /// Makes the active Workloads up to some point inadmissible, and counts them. `settle` gives each run its outcome.
    pub fn park(
        &mut self,
        is_before: impl Fn(&Ticket) -> bool,
        mut settle: impl FnMut(&mut Outcome, &Members),
    ) -> usize {
        let ((mut end, place), mut count) = (self.locate(is_before), 0);
        if place > 0 && self.0[end].standing == Standing::Active {
            self.split(end, place);
            end += 1;
        }
        for run in self.0[..end].iter_mut().filter(|run| run.standing == Standing::Active) {
            run.standing = Standing::Inadmissible;
            settle(&mut run.outcome, &run.members);
            count += run.members.len();
        }
        self.0.dedup_by(|next, run| run.absorb(next));
        count
    }

    /// Makes all active, and says whether any were not.
    pub fn requeue(&mut self) -> bool {
        let was_parked = self.0.iter().any(|run| run.standing == Standing::Inadmissible);
        self.0.iter_mut().for_each(|run| run.standing = Standing::Active);
        was_parked
    }

    fn active(&self) -> impl Iterator<Item = &Run> {
        self.0.iter().filter(|run| run.standing == Standing::Active)
    }

    /// The run of the first Workload that is not before some point, and its place there.
    fn locate(&self, is_before: impl Fn(&Ticket) -> bool) -> (usize, usize) {
        let index = self.0.partition_point(|run| is_before(run.last()));
        (index, self.0.get(index).map_or(0, |run| run.count_while(is_before)))
    }

    fn find(&self, ticket: &Ticket) -> Option<(usize, usize)> {
        let (index, place) = self.locate(|other| other < ticket);
        (self.0.get(index)?.members[place].ticket == *ticket).then_some((index, place))
    }

    fn split(&mut self, index: usize, place: usize) {
        let front = self.0[index].split_front(place);
        self.0.insert(index, front);
    }
}
