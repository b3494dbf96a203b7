//! Whether a claim holds, and what is true instead if it does not.

mod choices;
mod tally;
mod vetting;

use std::collections::BTreeMap;

pub(crate) use choices::Vacuous;
use towtank_runtime::{Key, duration, json::Value};

use super::{
    ClusterView,
    report::{Reasons, evident_reason},
};
use crate::{
    api::{Kind, state},
    error::{Error, ErrorKind, Result},
    input::{Expectation, Objects, Subject, pattern},
    text::abridged,
};

/// How many objects a failure describes.
const SHOWN: usize = 5;
/// The pods of one owner may each wait for a reason of their own.
const REASON_LINES_SHOWN: usize = 20;
const LONGEST_STATUS: usize = 600;

/// What is kept from one look at a claim to the next.
#[derive(Default)]
pub(crate) struct Trial {
    /// The paths in its patterns that no schema vouches for.
    unchecked: Vec<String>,
    /// How many objects it chose at the last look.
    found: usize,
    /// Of each that retention has removed: whether it met the criteria, and its last state.
    retired: BTreeMap<Key, (bool, String)>,
    retired_meeting: usize,
    formers_seen: usize,
}

impl Trial {
    pub async fn of(claim: &Expectation, view: ClusterView<'_>) -> Result<Self> {
        Ok(Self { unchecked: claim.vet(view).await?, ..Self::default() })
    }

    /// A new object of that name takes the place of the one that was removed.
    fn supersede(&mut self, key: &Key) {
        self.retired_meeting -= usize::from(self.retired.remove(key).is_some_and(|(met, _)| met));
    }
}

impl Expectation {
    /// Of a whole kind, "all are Running" or "three are Complete" speaks of those that are left.
    fn counts_retired(&self, objects: &Objects) -> bool {
        let is_an_end = self.state.as_deref().is_some_and(state::is_an_end);
        self.is_about_state() && (objects.are_narrowed() || self.count.map_or(is_an_end, |count| count == 0))
    }

    fn is_met_by(&self, meeting: usize, found: usize) -> bool {
        self.count.map_or(meeting > 0 && meeting == found, |count| meeting == count)
    }

    pub(crate) async fn holds(&self, view: ClusterView<'_>, trial: &mut Trial) -> Result<bool> {
        Ok(self.shortfall(view, trial, false).await?.is_none())
    }

    pub(crate) async fn check(&self, view: ClusterView<'_>, trial: &mut Trial, vacuous: &Vacuous) -> Result {
        // The reasons are worth gathering only for a failure.
        let shortfall = if self.holds(view, trial).await? { None } else { self.shortfall(view, trial, true).await? };
        match (shortfall, &self.subject) {
            (Some(truth), _) => {
                let message = format!("at {}, expected {self}", duration::format(view.elapsed()));
                Err(self.locate("", Error::new(ErrorKind::Expectation, message).notes(truth)))
            }
            (None, Subject::Objects(objects)) => {
                if !trial.unchecked.is_empty() {
                    let (kind, all) = view.api().select(&objects.widened()).await?;
                    self.warn_of_unseen(view, &trial.unchecked, &all, &kind.resource.kind);
                }
                if trial.found == 0 && self.is_about_state() && objects.are_narrowed() {
                    vacuous.add(self, view.elapsed());
                }
                Ok(())
            }
            (None, Subject::Reply { path, .. }) => self.vet_reply(view, &view.api().get(path).await?.body).await,
        }
    }

    /// Takes in what retention has removed since the last look.
    fn judge_retired(&self, view: ClusterView<'_>, objects: &Objects, kind: &Kind, trial: &mut Trial) -> Result {
        for object in view.witness().retired(objects, kind, &mut trial.formers_seen) {
            if !objects.let_pass(&object)? {
                continue;
            }
            let meets = self.failure(kind, &object, &Reasons::default())?.is_none();
            let (key, state) = (kind.reference_to(&object).key, state::with_counts(&kind.resource.kind, &object));
            let earlier = trial.retired.insert(key, (meets, state));
            trial.retired_meeting += usize::from(meets);
            trial.retired_meeting -= usize::from(earlier.is_some_and(|(met, _)| met));
        }
        Ok(())
    }

    /// What is true instead, if the claim is not.
    async fn shortfall(
        &self,
        view: ClusterView<'_>,
        trial: &mut Trial,
        explained: bool,
    ) -> Result<Option<Vec<String>>> {
        let objects = match &self.subject {
            Subject::Objects(objects) => objects,
            Subject::Reply { path, code } => return self.shortfall_of_reply(view, path, *code).await,
        };
        let listing = view.api().list(objects).await?;
        let kind = &listing.kind;
        if self.counts_retired(objects) {
            self.judge_retired(view, objects, kind, trial)?;
        }
        let reasons =
            if !self.reasons.is_empty() || explained { Reasons::gather(view).await? } else { Reasons::default() };
        let (mut present, mut meeting, mut failures) = (0, 0, Vec::new());
        for object in listing.objects() {
            present += 1;
            if !trial.retired.is_empty() {
                trial.supersede(&kind.reference_to(&object).key);
            }
            match self.failure(kind, &object, &reasons)? {
                Some(failure) => failures.push((kind.reference_to(&object), failure)),
                None => meeting += 1,
            }
        }
        let (meeting, found) = (meeting + trial.retired_meeting, present + trial.retired.len());
        trial.found = found;
        if self.is_met_by(meeting, found) {
            return Ok(None);
        }

        let mut truth = Vec::new();
        if found == 0 {
            truth.push(format!("there is no {objects}"));
        } else if self.count.is_some() {
            truth.push(format!("there are {meeting}, of {found} in all"));
        }
        for (reference, failure) in failures.iter().take(SHOWN) {
            truth.push(format!("{reference} {failure}"));
            let lines = reasons.about(reference);
            truth.extend(lines.iter().take(REASON_LINES_SHOWN).map(|line| format!("  {line}")));
            let hidden = lines.len().saturating_sub(REASON_LINES_SHOWN);
            truth.extend((hidden > 0).then(|| format!("  and {hidden} more")));
        }
        truth.extend((failures.len() > SHOWN).then(|| format!("and {} more", failures.len() - SHOWN)));
        if explained {
            let are_too_many = self.count.is_some_and(|count| meeting > count);
            let blamed = trial.retired.iter().filter(|(_, (meets, _))| *meets == are_too_many).take(SHOWN);
            let name = &kind.resource.kind;
            truth.extend(blamed.map(|(key, (_, state))| format!("{name} {key} was {state} when retention removed it")));
        }
        Ok(Some(truth))
    }

    async fn shortfall_of_reply(&self, view: ClusterView<'_>, path: &str, code: u16) -> Result<Option<Vec<String>>> {
        let reply = view.api().get(path).await?;
        if reply.code != code {
            return Ok(Some(vec![format!(
                "the reply is {} {}",
                reply.code,
                reply.body["message"].as_str().unwrap_or_default()
            )]));
        }
        Ok(self.mismatch(&reply.body).map(|mismatch| vec![mismatch]))
    }

    fn mismatch(&self, object: &Value) -> Option<String> {
        self.patterns.iter().find_map(|wanted| pattern::mismatch(wanted, object, ""))
    }

    fn failure(&self, kind: &Kind, object: &Value, reasons: &Reasons) -> Result<Option<String>> {
        if let Some(failure) = self.written_failure(kind, object, reasons) {
            return Ok(Some(failure));
        }
        let Some(predicate) = &self.predicate else { return Ok(None) };
        Ok((!predicate.holds_for(object)?).then(|| match &object["status"] {
            Value::Null => "does not, and has no status".to_owned(),
            status => format!("does not: its status is {}", abridged(&status.to_string(), LONGEST_STATUS)),
        }))
    }

    /// By the criteria that a scenario can give too.
    fn written_failure(&self, kind: &Kind, object: &Value, reasons: &Reasons) -> Option<String> {
        if let Some(truth) = self.state.as_ref().and_then(|it| state::instead_of(it, &kind.resource.kind, object)) {
            return Some(format!("is {truth}"));
        }
        if let Some(mismatch) = self.mismatch(object) {
            return Some(format!("differs: {mismatch}"));
        }
        self.reasons.first()?;
        let given = reasons.about(&kind.reference_to(object));
        // The scheduler's whole message counts too, since that is what kubectl and a real target show.
        let whole =
            evident_reason(&kind.resource.kind, object).filter(|_| !given.is_empty() && kind.resource.kind == "Pod");
        let is_given =
            |wanted| given.iter().chain(&whole).any(|line| pattern::text_matches(&format!("*{wanted}*"), line));
        match self.reasons.iter().all(is_given) {
            true => None,
            false if given.is_empty() => Some("does not wait".to_owned()),
            false => Some("waits for another reason".to_owned()),
        }
    }
}
