//! The order of a cycle's entries under fair sharing.
//!
//! Follows `runTournament` in `pkg/scheduler/fair_sharing_iterator.go`. Upstream plays it all again after each entry.
//! Serving one moves only the shares of the Cohorts above it, so here only those play again.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
};

use crate::{
    quota::{DominantResourceShare, FlavorResourceQuantities, NodeId, Tree},
    release::FeatureGate,
    snapshot::Snapshot,
};

pub(super) struct Tournament {
    /// For each Cohort, the winners of its children. A queue without a Cohort holds its own round.
    rounds: BTreeMap<NodeId, BinaryHeap<Reverse<Contender>>>,
    /// By the entries' indexes.
    served: Vec<bool>,
    /// The queue of the last winner.
    last: Option<NodeId>,
    prefers_non_borrowers: bool,
}

/// The least wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Contender {
    /// Whether the child would borrow what the entry asks for, and its share, were the entry admitted.
    standing: (bool, DominantResourceShare),
    player: Player,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Player {
    place_by_rank: usize,
    index: usize,
    queue: NodeId,
}

impl Tournament {
    /// Takes each entry's index and queue, in the order of their ranks, and what the entry at an index asks for.
    pub fn new<'a>(
        snapshot: &mut Snapshot,
        players: impl ExactSizeIterator<Item = (usize, NodeId)>,
        charges: impl Fn(usize) -> &'a FlavorResourceQuantities,
    ) -> Self {
        let prefers_non_borrowers = snapshot.enabled(FeatureGate::FairSharingPrioritizeNonBorrowing);
        let (tree, served) = (&mut snapshot.tree, vec![false; players.len()]);
        let mut tournament = Self { rounds: BTreeMap::new(), served, last: None, prefers_non_borrowers };
        for (place_by_rank, (index, queue)) in players.enumerate() {
            tournament.enter(tree, queue, Player { place_by_rank, index, queue }, charges(index));
        }
        let cohorts = tournament.rounds.keys().flat_map(|id| tree.path(*id));
        let deepest_first: BTreeSet<_> = cohorts.map(|id| (Reverse(tree.path(id).count()), id)).collect();
        deepest_first.into_iter().for_each(|(_, cohort)| tournament.promote(tree, cohort, &charges));
        tournament
    }

    pub fn has_served(&self, index: usize) -> bool {
        self.served[index]
    }

    /// The winner of a tree, by the shares as the last winner has left them.
    pub fn next<'a>(
        &mut self,
        snapshot: &mut Snapshot,
        root: NodeId,
        charges: impl Fn(usize) -> &'a FlavorResourceQuantities,
    ) -> Option<usize> {
        let (tree, mut node) = (&mut snapshot.tree, self.last.take());
        while let Some(cohort) = node.and_then(|id| tree.node(id).parent) {
            self.promote(tree, cohort, &charges);
            node = Some(cohort);
        }
        let Player { index, queue, .. } = self.winner(root)?;
        tree.path(queue).for_each(|id| _ = self.rounds.get_mut(&id).and_then(BinaryHeap::pop));
        (self.served[index], self.last) = (true, Some(queue));
        Some(index)
    }

    fn winner(&self, cohort: NodeId) -> Option<Player> {
        Some(self.rounds.get(&cohort)?.peek()?.0.player)
    }

    /// Sends a Cohort's winner on to the round of its parent.
    fn promote<'a>(
        &mut self,
        tree: &mut Tree,
        cohort: NodeId,
        charges: impl Fn(usize) -> &'a FlavorResourceQuantities,
    ) {
        if let Some(player) = tree.node(cohort).parent.and_then(|_| self.winner(cohort)) {
            self.enter(tree, cohort, player, charges(player.index));
        }
    }

    fn enter(&mut self, tree: &mut Tree, child: NodeId, player: Player, charges: &FlavorResourceQuantities) {
        let standing = self.standing_with(tree, child, player.queue, charges);
        let round = self.rounds.entry(tree.node(child).parent.unwrap_or(child)).or_default();
        round.push(Reverse(Contender { standing, player }));
    }

    fn standing_with(
        &self,
        tree: &mut Tree,
        node: NodeId,
        queue: NodeId,
        charges: &FlavorResourceQuantities,
    ) -> (bool, DominantResourceShare) {
        tree.charge(queue, charges, 1);
        let borrows = self.prefers_non_borrowers
            && charges.iter().any(|(fr, amount)| *amount > 0 && tree.borrows_with(node, *fr, 0));
        let share = tree.share(node);
        tree.charge(queue, charges, -1);
        (borrows, share)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::snapshot::random;

    type Players = Vec<(usize, NodeId, FlavorResourceQuantities)>;

    /// Plays every round below a node, and gives the winner's place among the players.
    fn plain(tournament: &Tournament, tree: &mut Tree, players: &Players, id: NodeId) -> Option<usize> {
        let children = [&tree.node(id).cohorts[..], &tree.node(id).queues[..]].concat();
        let contenders = children.into_iter().filter_map(|child| {
            let place = plain(tournament, tree, players, child)?;
            Some((tournament.standing_with(tree, child, players[place].1, &players[place].2), place))
        });
        contenders.min().map(|(_, place)| place).or(players.iter().position(|(_, queue, _)| *queue == id))
    }

    #[test]
    fn each_winner_is_that_of_a_whole_new_tournament() {
        let mut upsets = 0;
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let snapshot = &mut random::snapshot(rng, true);
            (0..10).for_each(|_| random::stir(rng, snapshot));
            let player = |(index, id)| (index, id, random::charges(rng, snapshot));
            let all: Players = snapshot.queues().iter().map(|cq| cq.id).enumerate().map(player).collect();
            let mut left = all.clone();
            rng.shuffle(&mut left);
            let mut tournament = Tournament::new(snapshot, left.iter().map(|it| (it.0, it.1)), |index| &all[index].2);
            while let Some(root) = rng.choice(&left).map(|(_, queue, _)| snapshot.tree.root(*queue)) {
                let place = plain(&tournament, &mut snapshot.tree, &left, root).unwrap();
                let (index, queue, charges) = left.remove(place);
                assert_eq!(tournament.next(snapshot, root, |index| &all[index].2), Some(index), "seed {seed}");
                snapshot.tree.charge(queue, &charges, rng.i128(0..2));
                upsets += usize::from(place > 0);
            }
        }
        assert!(upsets > 300, "{upsets} show too little");
    }
}
