//! Why things wait: the controllers' own verdicts, gathered under the object that a user made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use towtank_runtime::{
    ObjectRef, elapsed,
    journal::{self, Verdict},
    json::{Value, items, text},
};

use super::owners::Owners;
use crate::{
    analysis::ClusterView,
    api::state,
    error::Result,
    input::Objects,
    output::{Waiting, few_of, is_of_an_agent, pod_owner, pods_of},
};

#[derive(Default)]
pub(crate) struct Reasons(Vec<Reason>);

struct Reason {
    actor: &'static str,
    since: Duration,
    lines: Vec<String>,
    is_hint: bool,
    /// The subject, then its controllers upwards.
    chain: Vec<ObjectRef>,
}

/// Read from an object's status, since no controller of ours has given a reason.
#[derive(Debug)]
struct Evident(String);

impl journal::Reason for Evident {
    fn lines(&self) -> Vec<String> {
        vec![self.0.clone()]
    }
}

impl Reasons {
    pub async fn gather(view: ClusterView<'_>) -> Result<Self> {
        let verdicts = view.journal().verdicts();
        let mut owners = Owners::new(view.api());
        let mut reasons = Self::default();
        for (actor, verdict) in verdicts {
            reasons.add(view, &mut owners, actor, verdict).await?;
        }
        // What no controller of ours has looked at still deserves a word.
        for (all, waiting) in
            [(Objects::of("pods"), "&fieldSelector=status.phase%3DPending"), (Objects::of("jobs.batch"), "")]
        {
            let listing = view.api().list_with(&all, waiting).await?;
            let kind = &listing.kind;
            // A real scheduler gives its verdict only in the pod's status, and an autoscaler's does not replace it.
            let suffices =
                |reason: &&Reason| view.is_fake() || kind.resource.kind != "Pod" || reason.actor == "kubelet";
            let explained: BTreeSet<String> = reasons
                .0
                .iter()
                .filter(suffices)
                .flat_map(|reason| &reason.chain)
                .map(|object| object.uid.to_string())
                .collect();
            for object in listing.objects().filter(|object| !explained.contains(text(&object["metadata"]["uid"]))) {
                let Some(line) = evident_reason(&kind.resource.kind, &object) else { continue };
                let since = text(&object["metadata"]["creationTimestamp"]).parse().unwrap_or_default();
                let verdict = Verdict { since, subject: kind.reference_to(&object), reason: Arc::new(Evident(line)) };
                reasons.add(view, &mut owners, "status", verdict).await?;
            }
        }
        Ok(reasons)
    }

    async fn add(
        &mut self,
        view: ClusterView<'_>,
        owners: &mut Owners<'_>,
        actor: &'static str,
        verdict: Verdict,
    ) -> Result {
        let lines = verdict.reason.lines();
        if lines.is_empty() {
            return Ok(());
        }
        let is_hint = verdict.reason.is_hint();
        let above = owners.above(&verdict.subject).await?.into_iter().map(|owner| owner.reference);
        let chain = std::iter::once(verdict.subject).chain(above).collect();
        self.0.push(Reason { actor, since: elapsed(view.started(), verdict.since), lines, is_hint, chain });
        Ok(())
    }

    /// The verdicts on an object and on all that it controls.
    pub fn about(&self, object: &ObjectRef) -> Vec<String> {
        describe(object, self.0.iter().filter(|reason| reason.chain.iter().any(|link| link.uid == object.uid)))
    }

    /// A verdict on a node says what keeps it, which is no wait.
    pub fn waiting(&self) -> Vec<Waiting> {
        let mut by_root: BTreeMap<&ObjectRef, Vec<&Reason>> = BTreeMap::new();
        let waits =
            |subject: &ObjectRef| !matches!(&*subject.resource.kind, "Node" | "NodeClaim") && !is_of_an_agent(subject);
        for reason in self.0.iter().filter(|reason| waits(&reason.chain[0])) {
            by_root.entry(reason.chain.last().unwrap_or(&reason.chain[0])).or_default().push(reason);
        }
        // A hint stands under the first object that it is for, which names the others.
        let mut hinted: BTreeMap<&[String], Vec<&ObjectRef>> = BTreeMap::new();
        for (root, reasons) in &mut by_root {
            reasons.retain(|&reason| {
                let Some(roots) = reason.is_hint.then(|| hinted.entry(&reason.lines).or_default()) else { return true };
                roots.extend((roots.last() != Some(root)).then_some(*root));
                roots.len() == 1
            });
        }
        let waiting = by_root.into_iter().filter(|(_, reasons)| !reasons.is_empty()).map(|(root, reasons)| {
            let since = reasons.iter().map(|reason| reason.since).min().unwrap_or_default();
            let mut reasons = describe(root, reasons.into_iter());
            for (lines, roots) in hinted.iter().filter(|(_, roots)| roots[0] == root && roots.len() > 1) {
                let others: Vec<String> = roots[1..].iter().map(ToString::to_string).collect();
                reasons.push(format!("likewise for {}: {}", few_of(&others), lines[0]));
            }
            Waiting { subject: root.to_string(), since, reasons }
        });
        waiting.collect()
    }
}

/// From the top of the chain down, with alike pods in one entry.
fn describe<'a>(about: &ObjectRef, reasons: impl Iterator<Item = &'a Reason>) -> Vec<String> {
    let mut alike = BTreeMap::new();
    for reason in reasons {
        let subject = &reason.chain[0];
        let group = (!reason.is_hint).then(|| pod_owner(subject).unwrap_or_else(|| subject.to_string()));
        let key = (reason.chain.len(), group, reason.actor, &reason.lines);
        let (_, count, owners) = alike.entry(key).or_insert((subject, 0, BTreeSet::new()));
        *count += 1;
        owners.extend(subject.owner.iter().map(|(kind, name)| format!("{kind} {name}")));
    }
    let mut described = Vec::new();
    for ((_, _, actor, lines), (subject, count, owners)) in alike {
        let on = match &subject.owner {
            _ if subject.uid == about.uid => String::new(),
            Some(_) if subject.resource.kind == "Pod" => {
                format!(", on {}", pods_of(count, &few_of(&Vec::from_iter(owners))))
            }
            _ => format!(", on {} {}", subject.resource.kind, subject.key.name),
        };
        described.extend(lines.first().map(|reason| format!("{actor}{on}: {reason}")));
        described.extend(lines.iter().skip(1).map(|detail| format!("  {detail}")));
    }
    described
}

pub(crate) fn evident_reason(kind: &str, object: &Value) -> Option<String> {
    let spec = &object["spec"];
    let unscheduled = items(&object["status"]["conditions"])
        .iter()
        .find(|found| found["type"] == "PodScheduled" && found["status"] == "False");
    match state::of(kind, object) {
        "Suspended" => Some("it is suspended, and no Workload waits on its behalf".to_owned()),
        "Running" if spec["managedBy"].as_str().is_some_and(|manager| manager != "kubernetes.io/job-controller") => {
            Some(format!("spec.managedBy leaves it to {}, which towtank does not run", text(&spec["managedBy"])))
        }
        "Gated" => {
            let gates: Vec<&str> = items(&spec["schedulingGates"]).iter().map(|gate| text(&gate["name"])).collect();
            Some(format!("it has the scheduling gates {}", gates.join(", ")))
        }
        "Pending" => Some(match (unscheduled, text(&spec["nodeName"])) {
            (Some(condition), _) => text(&condition["message"]).to_owned(),
            (None, "") => format!("the scheduler {:?} has not looked at it", text(&spec["schedulerName"])),
            (None, node) => format!("it is bound to {node}, and has not started"),
        }),
        _ => None,
    }
}
