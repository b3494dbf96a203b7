//! One job preempts another, fails to keep the room, and preempts it again.

use std::collections::BTreeMap;

use towtank_runtime::journal::Turn;

use super::{Evidence, Observation};

/// A job that is itself preempted or requeued may well take the same victim twice or thrice.
const REPEATS_OF_A_LOOP: usize = 5;

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let mut counts = BTreeMap::new();
    for note in &evidence.view.journal().pages().notes {
        if let Some(Turn::Preempted { by: preemptor }) = note.what.turn() {
            let victim = match &note.subject.owner {
                Some((kind, name)) => format!("{kind} {}/{name}", note.subject.key.namespace),
                None => note.subject.to_string(),
            };
            *counts.entry((preemptor.to_owned(), victim)).or_insert(0) += 1;
        }
    }
    let loops = counts.into_iter().filter(|(_, count)| *count >= REPEATS_OF_A_LOOP);
    let observations = loops.map(|((preemptor, victim), count)| {
        let workload = evidence.workloads.list().into_iter().find(|workload| workload.title() == preemptor);
        let queue = workload.and_then(|workload| evidence.queue_of(&workload));
        Observation {
            message: format!("{preemptor} preempted {victim} {count} times, as the room never stays its own"),
            place: queue.and_then(|queue| evidence.place(&queue, "spec.preemption")),
            remedy: "give its ClusterQueue nominal quota for all that it asks for, see that its pods can start, or \
                     narrow the preemption policy"
                .to_owned(),
        }
    });
    observations.collect()
}
