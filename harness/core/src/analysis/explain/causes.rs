//! Picks, from all the verdicts, those that bear on one object.

use std::collections::{BTreeMap, BTreeSet};

use towtank_runtime::{
    Key, ObjectRef, View,
    journal::{Blamed, Note, Turn, Verdict},
    json::{Value, text},
};

use super::family::{Family, Relatives};
use crate::{
    analysis::{ClusterView, report::evident_reason},
    error::Result,
    output::{Cause, pod_owner, pods_of},
};

pub(super) type Verdicts = [(&'static str, Verdict)];

/// The layers that a job passes, in that order. Any other kind comes before them.
const LAYERS: [&str; 4] = ["Workload", "ProvisioningRequest", "Pod", "NodeClaim"];
/// A verdict on one of these explains the verdicts that blame it.
const NAMED_KINDS: [&str; 4] = ["AdmissionCheck", "NodePool", "NodeClaim", "PersistentVolumeClaim"];
/// The actor of a cause that is read from an object, since no controller has given one.
const STATUS: &str = "status";

/// The verdicts on a family from the top down, with alike pods in one entry.
pub(super) fn of_family(subject: &ObjectRef, family: &Family, verdicts: &Verdicts) -> Vec<Cause> {
    let own = verdicts.iter().filter(|(_, verdict)| family.includes(&verdict.subject));
    let blamed: BTreeSet<Blamed> = own.clone().flat_map(|(_, verdict)| verdict.reason.blames()).collect();
    let is_blamed = |kind: &str, key: Key| blamed.contains(&Blamed { kind: kind.into(), key });
    let mut causes = merged(subject, own);
    let further = verdicts.iter().filter(|(actor, Verdict { subject: other, .. })| match &other.owner {
        _ if family.includes(other) => false,
        // A holder of quota that never ends.
        Some((kind, name)) if other.resource.kind == "Pod" => {
            *actor == "kubelet" && is_blamed(kind, Key::new(&other.key.namespace, name))
        }
        _ => NAMED_KINDS.contains(&&*other.resource.kind) && is_blamed(&other.resource.kind, other.key.clone()),
    });
    let further = merged(subject, further);
    causes.extend(further);
    causes
}

fn merged<'a>(subject: &ObjectRef, verdicts: impl Iterator<Item = &'a (&'static str, Verdict)>) -> Vec<Cause> {
    let mut alike = BTreeMap::new();
    for (actor, Verdict { subject: on, reason, .. }) in verdicts {
        let layer = LAYERS.iter().position(|kind| on.resource.kind == *kind);
        let owner = pod_owner(on).filter(|_| on.uid != subject.uid);
        // The scheduler speaks first of a pod, and the autoscalers answer it.
        let key = (
            layer,
            owner.is_some(),
            owner.unwrap_or_else(|| on.to_string()),
            *actor != "scheduler",
            *actor,
            reason.lines(),
        );
        *alike.entry(key).or_insert(0) += 1;
    }
    let cause = |((_, is_group, on, _, actor, lines), count): ((_, bool, String, _, _, Vec<String>), usize)| {
        let (reason, details) = lines.split_first()?;
        let on = if is_group { pods_of(count, &on) } else { on };
        Some(Cause { actor, on, reason: reason.clone(), details: details.to_vec() })
    };
    alike.into_iter().filter_map(cause).collect()
}

/// What sent it back, unless it has been admitted since.
pub(super) fn setback(family: &Family, notes: &[Note]) -> Option<Cause> {
    let is_turn = |note: &&Note| {
        note.subject.resource.kind == "Workload"
            && matches!(note.what.turn(), Some(Turn::Preempted { .. } | Turn::Evicted | Turn::Admitted))
            && family.includes(&note.subject)
    };
    let note = notes.iter().rfind(is_turn).filter(|note| note.what.turn() != Some(Turn::Admitted))?;
    let reason = format!("it was {}", note.what);
    Some(Cause { actor: note.actor, on: note.subject.to_string(), reason, details: Vec::new() })
}

/// For an object that waits, though no controller says why.
pub(super) async fn evident(
    view: ClusterView<'_>,
    subject: &ObjectRef,
    object: &Value,
    family: &Family,
) -> Result<Vec<Cause>> {
    let (on, reason) = match family.pending_pods().next() {
        Some(pod) => (pod.to_string(), evident_reason("Pod", &view.api().get(&pod.path()).await?.body)),
        None if family.has_workload => return Ok(Vec::new()),
        None => (subject.to_string(), evident_reason(&subject.resource.kind, object)),
    };
    Ok(reason.map(|reason| Cause { actor: STATUS, on, reason, details: Vec::new() }).into_iter().collect())
}

/// For a node that no autoscaler has a verdict on.
pub(super) fn of_unjudged_node(view: ClusterView<'_>, subject: &ObjectRef, node: &Value) -> Cause {
    let pool = view.pool_of(text(&node["spec"]["providerID"]));
    let reason = match view.pools().find(|known| Some(known.name.as_str()) == pool) {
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
