//! The scheduler's preemption of a job's pods, which Kueue neither decides nor notices.

use towtank_objects::PodPhase;
use towtank_runtime::{
    Timestamp, View, duration, elapsed,
    journal::{Note, Turn},
};

use super::family::Family;
use crate::{analysis::ClusterView, output::Cause};

/// The latest, unless Kueue has admitted the job anew. It is no cause of a wait once the replacements run.
pub(super) fn by_the_scheduler(view: ClusterView<'_>, family: &Family, waits: bool) -> Option<Cause> {
    let pages = view.journal().pages();
    let is_preemption = |note: &Note| note.actor == "scheduler" && note.what.turn() == Some(Turn::Stopped);
    let is_turn = |note: &&Note| is_preemption(note) || note.what.turn() == Some(Turn::Admitted);
    let turns = pages.notes.iter().rev().filter(is_turn).filter(|note| family.includes(&note.subject));
    let mut preemptions = turns.take_while(|note| is_preemption(note));
    let last = preemptions.next()?;
    let victims = 1 + preemptions.take_while(|note| note.at == last.at).count();
    let is_new = |created: Timestamp| created.as_second() >= last.at.as_second();
    let replaced = family.pods.iter().filter(|pod| pod.status.phase == PodPhase::Running && is_new(pod.created()));
    let at = duration::format(elapsed(view.started(), last.at));
    let not_kueue = "the scheduler preempted it, not Kueue: it goes by the pods' PriorityClasses, and knows nothing of \
                     quota or of a ClusterQueue's preemption policies";
    (!waits || replaced.count() < victims).then(|| Cause {
        actor: last.actor,
        on: last.subject.to_string(),
        reason: format!("at {at} it was {}", last.what),
        details: family.has_workload.then(|| not_kueue.to_owned()).into_iter().collect(),
    })
}
