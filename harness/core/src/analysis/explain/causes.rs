//! Picks, from all the verdicts, those that bear on one object.

use std::collections::{BTreeMap, BTreeSet};

use towtank_cloud::pool_reference;
use towtank_runtime::{
    Key, ObjectRef, View,
    journal::{Blamed, Note, Turn, Verdict},
    json::{Value, text},
};

use super::family::{Family, Relatives};
use crate::{
    analysis::{ClusterView, report::evident_reason},
    error::Result,
    output::{Cause, few_of, is_node, pod_owner, pods_of},
};

pub(super) type Verdicts = [(&'static str, Verdict)];

/// The layers that a job passes, in that order. Any other kind comes before them.
const LAYERS: [&str; 5] = ["Workload", "ProvisioningRequest", "Pod", "Node", "NodeClaim"];
/// A verdict on one of these explains the verdicts that blame it.
const NAMED_KINDS: [&str; 5] = ["AdmissionCheck", "Pool", "NodePool", "NodeClaim", "PersistentVolumeClaim"];
const MACHINE_KINDS: [&str; 3] = ["Node", "NodeClaim", "NodePool"];
/// The actor of a cause that is read from an object, since no controller has given one.
const STATUS: &str = "status";

/// The verdicts on a family from the top down, with alike pods in one entry. `pools` are those that its pods run in.
pub(super) fn of_family(subject: &ObjectRef, family: &Family, pools: Vec<Blamed>, verdicts: &Verdicts) -> Vec<Cause> {
    let kind = &*subject.resource.kind;
    let this = Blamed { kind: kind.into(), key: subject.key.clone() };
    let own = verdicts.iter().filter(|(_, Verdict { subject: on, reason, .. })| match (kind, &*on.resource.kind) {
        // Each NodeClaim's expiry would bury the rest.
        ("NodePool", "NodeClaim") if reason.is_about_removal() => false,
        // The pods that it fails, or that wait for it.
        ("NodePool" | "NodeClaim", "Pod") => reason.blames().contains(&this),
        _ => family.includes(on),
    });
    let mut blamed: BTreeSet<Blamed> = pools.into_iter().collect();
    if kind != "NodePool" {
        blamed.extend(own.clone().flat_map(|(_, verdict)| verdict.reason.blames()));
    }
    let is_blamed = |kind: &str, key: Key| blamed.contains(&Blamed { kind: kind.into(), key });
    let mut causes = merged(subject, own);
    let further = verdicts.iter().filter(|(actor, Verdict { subject: other, reason, .. })| match &other.owner {
        _ if family.includes(other) || (reason.is_about_removal() && !MACHINE_KINDS.contains(&kind)) => false,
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

/// Verdicts that are alike in all of this share an entry, and the entries are in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    is_hint: bool,
    /// It only accounts for a state that is in order, and not the subject's own.
    is_background: bool,
    layer: Option<usize>,
    is_of_pods: bool,
    /// Empty for what is said once of several objects.
    on: String,
    /// The scheduler speaks first of a pod, and the autoscalers answer it.
    is_answer: bool,
    actor: &'static str,
    lines: Vec<String>,
}

fn merged<'a>(subject: &ObjectRef, verdicts: impl Iterator<Item = &'a (&'static str, Verdict)>) -> Vec<Cause> {
    let mut alike = BTreeMap::<Likeness, (usize, BTreeSet<String>)>::new();
    for (actor, Verdict { subject: on, reason, .. }) in verdicts {
        let owner = pod_owner(on).filter(|_| on.uid != subject.uid);
        let (name, mut lines) = (owner.clone().unwrap_or_else(|| on.to_string()), reason.lines());
        let is_background = lines.is_empty() && on.uid != subject.uid;
        lines.extend(reason.workings());
        let likeness = Likeness {
            is_hint: reason.is_hint(),
            is_background,
            layer: LAYERS.iter().position(|kind| on.resource.kind == *kind),
            is_of_pods: owner.is_some(),
            on: if reason.is_hint() || is_node(on) { String::new() } else { name.clone() },
            is_answer: *actor != "scheduler",
            actor,
            lines,
        };
        let (count, names) = alike.entry(likeness).or_default();
        *count += 1;
        names.insert(name);
    }
    let cause = |(Likeness { is_of_pods, actor, lines, .. }, (count, names)): (Likeness, (usize, BTreeSet<String>))| {
        let ((reason, details), names) = (lines.split_first()?, few_of(&Vec::from_iter(names)));
        let on = if is_of_pods { pods_of(count, &names) } else { names };
        Some(Cause { actor, on, reason: reason.clone(), details: details.to_vec() })
    };
    alike.into_iter().filter_map(cause).collect()
}

/// The advice of the hints, which an explanation prints once.
pub(super) fn advice(verdicts: &Verdicts) -> BTreeSet<String> {
    let hints = verdicts.iter().filter(|(_, verdict)| verdict.reason.is_hint());
    hints.flat_map(|(_, verdict)| verdict.reason.lines().into_iter().skip(1)).collect()
}

/// Whether a controller says why the family waits.
pub(super) fn is_accounted_for(family: &Family, verdicts: &Verdicts) -> bool {
    verdicts.iter().any(|(_, verdict)| family.owns(&verdict.subject) && !verdict.reason.lines().is_empty())
}

/// The pools of the nodes that a service's pods run on, which tell why they are there.
pub(super) fn hosting_pools(
    view: ClusterView<'_>,
    relatives: &Relatives,
    subject: &ObjectRef,
    family: &Family,
) -> Vec<Blamed> {
    if !matches!(&*subject.resource.kind, "Deployment" | "StatefulSet" | "Pod") {
        return Vec::new();
    }
    let hosts = family.pods.iter().filter_map(|pod| relatives.nodes.find("", &pod.spec.node_name));
    let pools = hosts.filter_map(|node| view.pool_of(&node.spec.provider_id).map(pool_reference));
    pools.map(|pool| Blamed { kind: (*pool.resource.kind).into(), key: pool.key }).collect()
}

/// For a workload that could be scaled, and is not.
pub(super) fn of_unscaled(subject: &ObjectRef, object: &Value, family: &Family) -> Option<Cause> {
    let is_unscaled = matches!(&*subject.resource.kind, "Deployment" | "StatefulSet") && !family.has_companions();
    let replicas = object["spec"]["replicas"].as_i64().filter(|_| is_unscaled)?;
    let reason = format!("spec.replicas is {replicas}, and no HPA or ScaledObject has it as its target");
    Some(Cause { actor: STATUS, on: subject.to_string(), reason, details: Vec::new() })
}

/// What sent it back, unless it has been admitted since.
pub(super) fn setback(family: &Family, notes: &[Note]) -> Option<Cause> {
    let is_turn = |note: &&Note| {
        note.subject.resource.kind == "Workload"
            && matches!(note.what.turn(), Some(Turn::Preempted { .. } | Turn::Evicted | Turn::Admitted))
            && family.owns(&note.subject)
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
