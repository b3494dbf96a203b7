//! Watches, as time passes, for a job to start or a node to go.

use towtank_runtime::{ObjectRef, Timestamp, journal::Turn};

use super::{
    Progress, causes_of,
    family::{Family, Relatives},
    progress,
};
use crate::{
    analysis::ClusterView,
    error::Result,
    output::{Account, Explanation, Fate, Outlook, is_node},
};

/// One object that is watched.
struct Watch<'a> {
    account: &'a mut Account,
    /// As it was at the start, for when the object is gone.
    family: Family,
}

/// Fills in the outlooks of an explanation. Its caller moves the clock.
pub(crate) struct Forecast<'a> {
    watched: Vec<Watch<'a>>,
    relatives: Relatives,
    from: Timestamp,
}

impl<'a> Forecast<'a> {
    pub async fn begin(view: ClusterView<'_>, explanation: &'a mut Explanation) -> Result<Self> {
        let (relatives, from, mut watched) = (Relatives::of(view).await, view.now(), Vec::new());
        for account in explanation.objects.iter_mut().filter(|account| account.waits || is_node(&account.reference)) {
            let object = view.api().get(&account.reference.path()).await?.success()?;
            watched.push(Watch { family: relatives.family(&account.reference, &object), account });
        }
        Ok(Self { watched, relatives, from })
    }

    pub fn is_open(&self) -> bool {
        !self.watched.is_empty()
    }

    /// `otherwise` is the fate of all that still waits, if no more time will pass.
    pub async fn look(&mut self, view: ClusterView<'_>, otherwise: Option<Fate>) -> Result {
        for watch in &mut self.watched {
            watch.account.outlook = outlook(view, watch, &self.relatives, self.from, otherwise).await?;
        }
        self.watched.retain(|watch| watch.account.outlook.is_none());
        Ok(())
    }
}

/// Nothing while its fate is open.
async fn outlook(
    view: ClusterView<'_>,
    watch: &Watch<'_>,
    relatives: &Relatives,
    from: Timestamp,
    otherwise: Option<Fate>,
) -> Result<Option<Outlook>> {
    let subject = &watch.account.reference;
    let reply = view.api().get(&subject.path()).await?;
    let object = if reply.code == 404 { reply.body } else { reply.success()? };
    let is_gone = object["metadata"]["uid"] != subject.uid.as_str();
    let fate = match progress(subject, &object, relatives) {
        _ if is_gone && was_seen_to_succeed(view, subject) => Fate::Starts,
        _ if is_gone => Fate::Removed,
        Progress::Runs if !is_node(subject) => Fate::Starts,
        // Pods that take no time have run, though they were never seen running.
        Progress::Ended if has_succeeded(&subject.resource.kind, &object) => Fate::Starts,
        Progress::Ended => Fate::Ends,
        _ => match otherwise {
            Some(fate) => fate,
            None => return Ok(None),
        },
    };
    let family = relatives.family(subject, &object);
    let mut causes = Vec::new();
    if Some(fate) == otherwise {
        causes = causes_of(view, subject, &object, relatives, &view.journal().verdicts()).await?;
    }
    let concerns = |subject: &ObjectRef| family.includes(subject) || watch.family.includes(subject);
    let timeline = view.timeline(|note| note.at > from && concerns(&note.subject));
    Ok(Some(Outlook {
        fate,
        at: view.elapsed(),
        timeline,
        causes: if causes == watch.account.causes { Vec::new() } else { causes },
        lacking: if fate == Fate::Unknown { view.lacking() } else { Vec::new() },
        runs_in_part: family.pods.len() > family.pending_pods().count(),
    }))
}

/// With no time to live, a quick job is gone before anyone sees it run.
fn was_seen_to_succeed(view: ClusterView<'_>, subject: &ObjectRef) -> bool {
    let pages = view.journal().pages();
    let mut own = pages.notes.iter().rev().filter(|note| note.subject.uid == subject.uid);
    own.any(|note| note.what.turn() == Some(Turn::Succeeded))
}

fn has_succeeded(kind: &str, object: &towtank_runtime::json::Value) -> bool {
    matches!(crate::api::state::of(kind, object), "Complete" | "Succeeded")
}
