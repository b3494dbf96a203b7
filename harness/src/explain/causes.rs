//! Picks, from all the verdicts, those that bear on one object.

use std::collections::BTreeMap;

use towtank_runtime::{
    ObjectRef, View,
    journal::{Note, Verdict},
    json::{Value, text},
};

use super::{Cause, family::Family, family::Relatives};
use crate::{
    Result, Tank,
    report::{evident_reason, pod_owner, pods_of},
};

pub(super) type Verdicts = [(&'static str, Verdict)];

/// The layers that a job passes, in that order. Any other kind comes before them.
const LAYERS: [&str; 4] = ["Workload", "ProvisioningRequest", "Pod", "NodeClaim"];
/// A verdict on one of these explains the verdicts that name it.
const NAMED_KINDS: [&str; 3] = ["AdmissionCheck", "NodePool", "NodeClaim"];
/// The actor of a cause that is read from an object, since no controller has given one.
const STATUS: &str = "status";

/// The verdicts on a family from the top down, with alike pods in one entry.
pub(super) fn of_family(subject: &ObjectRef, family: &Family, verdicts: &Verdicts) -> Vec<Cause> {
    let own = verdicts.iter().filter(|(_, verdict)| family.includes(&verdict.subject));
    let mut causes = merged(subject, own);
    let said: Vec<&String> = causes.iter().flat_map(|cause| cause.details.iter().chain([&cause.reason])).collect();
    let is_named = |name: &str| said.iter().any(|line| mentions(line, name));
    let further = verdicts.iter().filter(|(actor, Verdict { subject: other, .. })| match pod_owner(other) {
        _ if family.includes(other) => false,
        // A holder of quota that never ends.
        Some(owner) => *actor == "kubelet" && is_named(&owner),
        None => NAMED_KINDS.contains(&&*other.resource.kind) && is_named(&other.key.name),
    });
    let further = merged(subject, further);
    causes.extend(further);
    causes
}

fn merged<'a>(subject: &ObjectRef, verdicts: impl Iterator<Item = &'a (&'static str, Verdict)>) -> Vec<Cause> {
    let mut alike = BTreeMap::new();
    for (actor, Verdict { subject: on, lines, .. }) in verdicts {
        let layer = LAYERS.iter().position(|kind| on.resource.kind == *kind);
        let owner = pod_owner(on).filter(|_| on.uid != subject.uid);
        // The scheduler speaks first of a pod, and the autoscalers answer it.
        let key =
            (layer, owner.is_some(), owner.unwrap_or_else(|| on.to_string()), *actor != "scheduler", *actor, lines);
        *alike.entry(key).or_insert(0) += 1;
    }
    let cause = |((_, is_group, on, _, actor, lines), count): ((_, bool, String, _, _, &Vec<String>), usize)| {
        let (reason, details) = lines.split_first()?;
        let on = if is_group { pods_of(count, &on) } else { on };
        Some(Cause { actor, on, reason: reason.clone(), details: details.to_vec() })
    };
    alike.into_iter().filter_map(cause).collect()
}

/// As a whole name, not as a part of a longer one.
fn mentions(line: &str, name: &str) -> bool {
    let goes_on = |character: char| character.is_alphanumeric() || character == '-';
    line.match_indices(name)
        .any(|(at, _)| !line[..at].ends_with(goes_on) && !line[at + name.len()..].starts_with(goes_on))
}

/// What sent it back, unless it has been admitted since.
pub(super) fn setback(family: &Family, notes: &[Note]) -> Option<Cause> {
    let is_turn = |note: &&Note| {
        note.subject.resource.kind == "Workload"
            && ["preempted", "evicted", "admitted"].iter().any(|turn| note.text.starts_with(turn))
            && family.includes(&note.subject)
    };
    let note = notes.iter().rfind(is_turn).filter(|note| !note.text.starts_with("admitted"))?;
    let reason = format!("it was {}", note.text);
    Some(Cause { actor: note.actor, on: note.subject.to_string(), reason, details: Vec::new() })
}

/// For an object that waits, though no controller says why.
pub(super) async fn evident(tank: &Tank, subject: &ObjectRef, object: &Value, family: &Family) -> Result<Vec<Cause>> {
    let (on, reason) = match family.pending_pods().next() {
        Some(pod) => (pod.to_string(), evident_reason("Pod", &tank.admin.get(&pod.path()).await?.body)),
        None if family.has_workload => return Ok(Vec::new()),
        None => (subject.to_string(), evident_reason(&subject.resource.kind, object)),
    };
    Ok(reason.map(|reason| Cause { actor: STATUS, on, reason, details: Vec::new() }).into_iter().collect())
}

/// For a node that no autoscaler has a verdict on.
pub(super) fn of_unjudged_node(tank: &Tank, subject: &ObjectRef, node: &Value) -> Cause {
    let cloud = &tank.systems.cloud;
    let pool = cloud.pool_of(text(&node["spec"]["providerID"]));
    let reason = match cloud.pools().find(|known| Some(known.name.as_str()) == pool) {
        Some(pool) if pool.limits().is_none() => format!("its pool {} has a fixed size", pool.name),
        Some(_) => "the autoscaler has not weighed it yet".to_owned(),
        None if node["metadata"]["labels"]["karpenter.sh/nodepool"].is_string() => {
            "Karpenter has not weighed it yet".to_owned()
        }
        None => "it is in no pool, so no autoscaler removes it".to_owned(),
    };
    Cause { actor: STATUS, on: subject.to_string(), reason, details: Vec::new() }
}

/// What runs on a node, by owner.
pub(super) fn tenants(relatives: &Relatives, node: &ObjectRef) -> Vec<String> {
    let (mut owned, mut tenants) = (BTreeMap::new(), Vec::new());
    for pod in relatives.pods.linked_to(&node.key.name).iter().filter(|pod| !pod.is_finished()) {
        match pod.controller() {
            Some(owner) => *owned.entry(format!("{} {}/{}", owner.kind, pod.namespace(), owner.name)).or_insert(0) += 1,
            None => tenants.push(format!("Pod {}", pod.key())),
        }
    }
    tenants.extend(owned.iter().map(|(owner, count)| pods_of(*count, owner)));
    tenants
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_not_found_inside_a_longer_one() {
        assert!(mentions("Job a/train holds 4", "Job a/train"));
        assert!(!mentions("Job a/train-2 holds 4", "Job a/train"));
        assert!(!mentions("pool big-gpu: no room", "gpu"));
    }
}
