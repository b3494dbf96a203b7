//! The order in which the heads of one cycle are served.
//!
//! Follows `makeClassicalIterator` in `pkg/scheduler/scheduler.go`.

use std::cmp::Reverse;

use towtank_runtime::View;

use super::{cycle::Entry, tournament::Tournament};
use crate::{release::FeatureGate, snapshot::Snapshot};

pub(super) struct EntryIterator {
    /// The indexes of the entries, the best last. Under fair sharing it only says whose tree has the next turn.
    left: Vec<usize>,
    tournament: Option<Tournament>,
}

impl EntryIterator {
    pub fn new(snapshot: &mut Snapshot, entries: &[Entry]) -> Self {
        // Upstream leaves a tie to chance. The UID settles it here, as it does within a queue.
        let by_priority = snapshot.enabled(FeatureGate::PrioritySortingWithinCohort);
        let turn = |(index, entry): (usize, &Entry)| {
            let rank = entry.pending.ticket.rank();
            (Reverse(by_priority.then_some(rank.priority)), rank.since, index)
        };
        let mut by_rank: Vec<_> = entries.iter().enumerate().map(turn).collect();
        let uid = |index: usize| entries[index].pending.workload.uid();
        by_rank.sort_unstable_by(|a, b| (a.0, a.1).cmp(&(b.0, b.1)).then_with(|| uid(a.2).cmp(uid(b.2))));
        let mut left: Vec<_> = by_rank.into_iter().rev().map(|(_, _, index)| index).collect();

        let is_fair = snapshot.config.fair_sharing.is_some();
        let tournament = is_fair.then(|| {
            let players = left.iter().rev().map(|index| (*index, entries[*index].queue));
            Tournament::new(snapshot, players, |index| &entries[index].nomination.usage.quota)
        });
        left.sort_by_key(|index| Reverse(entries[*index].nomination.assignment.level));
        Self { left, tournament }
    }

    pub fn next(&mut self, snapshot: &mut Snapshot, entries: &[Entry]) -> Option<usize> {
        let Some(tournament) = &mut self.tournament else { return self.left.pop() };
        while self.left.pop_if(|index| tournament.has_served(*index)).is_some() {}
        let root = snapshot.queue(entries[*self.left.last()?].queue).root;
        tournament.next(snapshot, root, |index| &entries[index].nomination.usage.quota)
    }
}
