//! Watches, as time passes, for a job to start or a node to go.

use std::time::Duration;

use towtank_runtime::{ObjectRef, Timestamp, journal::Turn, json::Value};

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

/// Watches one object by its name, in a replay where it may not exist yet.
pub(crate) struct Lookout {
    subject: ObjectRef,
    relatives: Relatives,
    is_there: bool,
    pub was_seen: bool,
    /// When it last ceased to wait.
    pub started: Option<Duration>,
    /// Whether it has ended or gone.
    pub is_over: bool,
}

impl Lookout {
    pub async fn new(view: ClusterView<'_>, subject: &ObjectRef) -> Self {
        let (subject, relatives) = (subject.clone(), Relatives::of(view).await);
        Self { subject, relatives, is_there: false, was_seen: false, started: None, is_over: false }
    }

    pub async fn look(&mut self, view: ClusterView<'_>) -> Result {
        let object = read(view, &self.subject).await?;
        if let Some(uid) = object["metadata"]["uid"].as_str() {
            self.started.take_if(|_| self.subject.uid != uid);
            (self.subject.uid, self.was_seen) = (uid.into(), true);
        }
        // To find what became of one that is gone takes a search of the journal.
        let was_there = std::mem::replace(&mut self.is_there, object["metadata"]["uid"].is_string());
        if !was_there && !self.is_there {
            return Ok(());
        }
        let fate = fate(view, &self.subject, &object, &self.relatives);
        self.is_over = matches!(fate, Some(Fate::Ends | Fate::Removed));
        match fate {
            Some(Fate::Starts) => self.started = self.started.or(Some(view.elapsed())),
            Some(_) => {}
            None => self.started = None,
        }
        Ok(())
    }

    /// As it is in this run.
    pub fn subject(&self) -> &ObjectRef {
        &self.subject
    }
}

/// The server's refusal, if there is no such object.
async fn read(view: ClusterView<'_>, subject: &ObjectRef) -> Result<Value> {
    let reply = view.api().get(&subject.path()).await?;
    if reply.code == 404 { Ok(reply.body) } else { reply.success() }
}

/// Nothing while a job waits, or a node stays.
fn fate(view: ClusterView<'_>, subject: &ObjectRef, object: &Value, relatives: &Relatives) -> Option<Fate> {
    if object["metadata"]["uid"] != subject.uid.as_str() {
        return Some(if was_seen_to_succeed(view, subject) { Fate::Starts } else { Fate::Removed });
    }
    match progress(subject, object, relatives) {
        Progress::Runs if !is_node(subject) => Some(Fate::Starts),
        // Pods that take no time have run, though they were never seen running.
        Progress::Ended if has_succeeded(&subject.resource.kind, object) => Some(Fate::Starts),
        Progress::Ended => Some(Fate::Ends),
        _ => None,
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
    let object = read(view, subject).await?;
    let Some(fate) = fate(view, subject, &object, relatives).or(otherwise) else { return Ok(None) };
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

fn has_succeeded(kind: &str, object: &Value) -> bool {
    matches!(crate::api::state::of(kind, object), "Complete" | "Succeeded")
}
