//! An admission check that nobody answers holds its jobs for ever, and their quota with them.

use std::collections::BTreeSet;

use towtank_kueue::api::{AdmissionCheck, CheckState, ClusterQueue, PROVISIONING_CONTROLLER};
use towtank_runtime::{
    View,
    journal::{Obstacle, Verdict},
};

use super::{Evidence, Observation};

pub(super) fn check(evidence: &Evidence) -> Vec<Observation> {
    let (mut seen, mut observations) = (BTreeSet::new(), Vec::new());
    for queue in evidence.queues.list() {
        for (index, rule) in queue.spec.checks().iter().enumerate().filter(|(_, rule)| seen.insert(rule.name.clone())) {
            observations.extend(match evidence.checks.find("", &rule.name) {
                None => Some(absent(evidence, &queue, index)),
                Some(check) if check.spec.controller_name == PROVISIONING_CONTROLLER => provisioning(evidence, &check),
                Some(check) => foreign(evidence, &check),
            });
        }
    }
    observations
}

fn absent(evidence: &Evidence, queue: &ClusterQueue, index: usize) -> Observation {
    let (name, check) = (queue.name(), &queue.spec.checks()[index].name);
    Observation {
        message: format!("ClusterQueue {name} names AdmissionCheck {check}, which does not exist"),
        place: evidence.place(queue, &format!("spec.admissionChecksStrategy.admissionChecks[{index}]")),
        remedy: "correct the name, or add the AdmissionCheck".to_owned(),
    }
}

fn foreign(evidence: &Evidence, check: &AdmissionCheck) -> Option<Observation> {
    let (name, controller) = (check.name(), &check.spec.controller_name);
    let waits = evidence.workloads.list().iter().any(|workload| {
        workload.has_quota()
            && !workload.is_finished()
            && workload.check(name).is_some_and(|it| it.state == CheckState::Pending)
    });
    (waits || !check.is_active()).then(|| Observation {
        message: format!("nothing answers AdmissionCheck {name}: its controller {controller} does not run here"),
        place: evidence.place(check, "spec.controllerName"),
        remedy: format!("write {PROVISIONING_CONTROLLER} if that is meant, or answer for it with `patchStatus` steps"),
    })
}

fn provisioning(evidence: &Evidence, check: &AdmissionCheck) -> Option<Observation> {
    let name = check.name();
    let said = |(_, Verdict { subject, reason, .. }): &(&str, Verdict)| {
        if subject.uid == check.uid() {
            return Some((
                format!("it is {}", reason.lines().first()?),
                "name a ProvisioningRequestConfig that exists".to_owned(),
            ));
        }
        let (_, workload) = subject.owner.as_ref().filter(|_| subject.resource.kind == "ProvisioningRequest")?;
        let workload = evidence.workloads.find(&subject.key.namespace, workload)?;
        workload.check(name).filter(|shown| shown.state == CheckState::Pending)?;
        reason.obstacles().into_iter().find_map(|obstacle| match obstacle {
            Obstacle::Unanswered { why, remedy } => Some((why, remedy)),
            _ => None,
        })
    };
    let (why, remedy) = evidence.verdicts.iter().find_map(said)?;
    let message = format!("nothing answers AdmissionCheck {name}: {why}");
    Some(Observation { message, place: evidence.place(check, "spec.parameters"), remedy })
}
