//! Why one object waits or stays, in the controllers' own words, and what will become of it.

mod causes;
mod family;
mod outlook;
mod preempted;
#[cfg(feature = "cli")]
pub(crate) mod remedies;
mod scalers;

use causes::Verdicts;
use family::{Family, Relatives};
pub(crate) use outlook::Forecast;
#[cfg(feature = "cli")]
pub(crate) use outlook::Lookout;
use towtank_objects::{Pod, PodPhase};
use towtank_runtime::{
    ObjectRef,
    json::{Value, text},
};

use super::ClusterView;
use crate::{
    api::state,
    error::{Error, Result},
    input::Objects,
    output::{Account, Cause, Explanation, is_node},
};

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Waits,
    Runs,
    Ended,
}

pub(crate) async fn explain(view: ClusterView<'_>, objects: &Objects) -> Result<Explanation> {
    let relatives = Relatives::of(view).await;
    let (kind, found) = view.api().select(objects).await?;
    if found.is_empty() {
        return Err(no_such(view, objects).await?);
    }
    let (verdicts, mut accounts) = (view.journal().verdicts(), Vec::new());
    for object in &found {
        let reference = kind.reference_to(object);
        let family = relatives.family(&reference, object);
        let history = view.timeline(|note| family.includes(&note.subject));
        accounts.push(Account {
            subject: reference.to_string(),
            state: state::with_counts(&kind.resource.kind, object),
            waits: progress(&reference, object, &relatives) == Progress::Waits,
            causes: causes_of(view, &reference, object, &relatives, &verdicts).await?,
            pods: if is_node(&reference) { causes::tenants(&relatives, &reference) } else { Vec::new() },
            history,
            outlook: None,
            sooner: None,
            reference,
        });
    }
    Ok(Explanation { at: view.elapsed(), objects: accounts, advice: causes::advice(&verdicts) })
}

async fn causes_of(
    view: ClusterView<'_>,
    subject: &ObjectRef,
    object: &Value,
    relatives: &Relatives,
    verdicts: &Verdicts,
) -> Result<Vec<Cause>> {
    let family = relatives.family(subject, object);
    let mut found =
        causes::of_family(subject, &family, causes::hosting_pools(view, relatives, subject, &family), verdicts);
    if is_node(subject) && found.is_empty() {
        found.push(causes::of_unjudged_node(view, subject, object));
    } else if progress(subject, object, relatives) == Progress::Waits {
        if !causes::is_accounted_for(&family, verdicts) {
            found.splice(..0, causes::evident(view, subject, object, &family).await?);
        }
        found.splice(..0, causes::setback(&family, &view.journal().pages().notes));
    } else {
        found.splice(..0, causes::of_unscaled(subject, object, &family));
    }
    found.splice(
        ..0,
        preempted::by_the_scheduler(view, &family, progress(subject, object, relatives) == Progress::Waits),
    );
    Ok(found)
}

async fn no_such(view: ClusterView<'_>, objects: &Objects) -> Result<Error> {
    const SHOWN: usize = 8;
    let (kind, others) = view.api().select(&objects.widened()).await?;
    let at = towtank_runtime::duration::format(view.elapsed());
    let error = Error::input(format!("there is no {objects} at {at}"));
    let is_wanted = |subject: &ObjectRef| {
        subject.resource.kind == kind.resource.kind
            && objects.includes(&subject.key.name)
            && objects.namespace.as_ref().is_none_or(|wanted| !kind.namespaced || *wanted == *subject.key.namespace)
    };
    let past = view.timeline(|note| is_wanted(&note.subject)).to_string();
    if objects.name.is_some() && !past.is_empty() {
        let last: Vec<&str> = past.lines().skip(past.lines().count().saturating_sub(SHOWN)).collect();
        return Ok(error.help(format!("it has gone, and the timeline tells why:\n{}", last.join("\n"))));
    }
    if others.is_empty() {
        return Ok(error);
    }
    let mut listed: Vec<String> = others.iter().take(SHOWN).map(|it| kind.reference_to(it).key.to_string()).collect();
    listed.extend((others.len() > SHOWN).then(|| format!("and {} more", others.len() - SHOWN)));
    let written = objects.name.as_deref().unwrap_or_default();
    let names = others.iter().map(|other| text(&other["metadata"]["name"])).filter(|name| *name != written);
    Ok(error.help(format!("there are: {}", listed.join(", "))).suggest(written, names))
}

/// A job has started once all the pods that it has are running.
fn progress(subject: &ObjectRef, object: &Value, relatives: &Relatives) -> Progress {
    let kind = &*subject.resource.kind;
    match (kind, state::of(kind, object)) {
        ("Node", _) => Progress::Runs,
        (_, "Complete" | "Succeeded" | "Failed" | "Finished" | "Terminating") => Progress::Ended,
        (_, "Suspended" | "Gated" | "Pending" | "QuotaReserved" | "Deactivated" | "Accepted") => Progress::Waits,
        (_, state) => {
            let family @ Family { pods, has_ended_pods, .. } = &relatives.family(subject, object);
            let is_owned = !object["metadata"]["ownerReferences"].is_null();
            let lacks_pods = match (kind, state) {
                ("Job", _) => {
                    // Its status counts a pod only a second after that has succeeded.
                    let has_succeeded = |pod: &std::sync::Arc<Pod>| pod.status.phase == PodPhase::Succeeded;
                    object["spec"]["parallelism"] != 0
                        && object["status"]["succeeded"].is_null()
                        && !relatives.pods.owned_by(&subject.uid).iter().any(has_succeeded)
                }
                ("Workload", _) => is_owned && !has_ended_pods,
                (_, state) => matches!(state, "NotReady" | "Running") && !has_ended_pods,
            };
            let waits = family.pending_pods().next().is_some() || (pods.is_empty() && lacks_pods);
            if waits { Progress::Waits } else { Progress::Runs }
        }
    }
}
