//! A tree's nominations, each of which holds for a like Workload until usage in the tree, or room on nodes, moves.

use std::sync::Arc;

use towtank_runtime::{Lookup, fingerprint};

use super::heap::PendingWorkload;
use crate::{
    api::PreemptionPolicy,
    flavorassigner::{self, Applicant, FlavorMemory, Nomination, OldSlice},
    quota::NodeId,
    snapshot::Snapshot,
};

#[derive(Default)]
pub struct Memo(Lookup<u64, Arc<Nomination>>);

impl Memo {
    pub fn nominate(
        &mut self,
        snapshot: &mut Snapshot,
        queue: NodeId,
        pending: &PendingWorkload,
        memory: &FlavorMemory,
    ) -> Arc<Nomination> {
        let (rank, policy) = (pending.ticket.rank(), snapshot.queue(queue).spec().preemption.within_cluster_queue);
        let age = (policy == PreemptionPolicy::LowerOrNewerEqualPriority).then_some(rank.since);
        let question = fingerprint((queue.index(), pending.likeness, rank.priority, age, memory));
        if let Some(known) = self.0.get(&question) {
            return known.clone();
        }
        let (demand, replaces) = (&pending.demand, OldSlice::of(&pending.workload, snapshot, queue));
        let applicant = Applicant { queue, rank, demand, memory, replaces: replaces.as_ref(), nominated: None };
        let nomination = flavorassigner::nominate_by_precedent(snapshot, &applicant, pending.likeness);
        self.0.insert(question, nomination.clone());
        nomination
    }
}
