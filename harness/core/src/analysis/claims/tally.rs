//! Follows a claim about many objects by their changes, so that a wait does not list them all after every write.

use std::collections::BTreeMap;

use towtank_runtime::{Key, json::Value};

use super::Trial;
use crate::{
    analysis::{ClusterView, report::Reasons},
    api::{Changes, Kind},
    error::Result,
    input::{Expectation, Objects, Subject},
};

/// Fewer are listed as quickly.
const WORTH_FOLLOWING: usize = 8;
/// The fake brings these up to date only when they are read.
const READ_AFRESH: [&str; 2] = ["Event", "Lease"];

pub(crate) struct Tally {
    kind: Kind,
    changes: Changes,
    /// Whether each object that is there meets the criteria.
    meets: BTreeMap<Key, bool>,
    meeting: usize,
}

impl Expectation {
    /// The same as [`holds`](Self::holds), for one that is asked again and again.
    pub(crate) async fn holds_by_now(
        &self,
        view: ClusterView<'_>,
        trial: &mut Trial,
        tally: &mut Option<Tally>,
    ) -> Result<bool> {
        // A reason or a user's closure can change its answer while the object stays as it is.
        let is_of_objects_alone = self.reasons.is_empty() && self.predicate.is_none() && view.is_fake();
        let objects = match &self.subject {
            Subject::Objects(objects) if is_of_objects_alone && objects.filters.is_empty() => objects,
            _ => return self.holds(view, trial).await,
        };
        let changes = match tally.as_mut().and_then(|tally| tally.changes.take(&tally.kind, objects)) {
            Some(changes) => changes,
            None if trial.found < WORTH_FOLLOWING => {
                *tally = None;
                Vec::new()
            }
            None => Tally::start(view, objects, tally).await?,
        };
        let Some(tally) = tally else { return self.holds(view, trial).await };
        if self.counts_retired(objects) {
            self.judge_retired(view, objects, &tally.kind, trial)?;
        }
        let mut touched = Vec::new();
        for (object, is_there) in changes {
            let key = tally.kind.reference_to(&object).key;
            tally.meeting -= usize::from(tally.meets.remove(&key) == Some(true));
            if is_there {
                let meets = self.written_failure(&tally.kind, &object, &Reasons::default()).is_none();
                tally.meeting += usize::from(meets);
                tally.meets.insert(key.clone(), meets);
            }
            touched.push(key);
        }
        touched.iter().filter(|key| tally.meets.contains_key(key)).for_each(|key| trial.supersede(key));
        trial.found = tally.meets.len() + trial.retired.len();
        Ok(self.is_met_by(tally.meeting + trial.retired_meeting, trial.found))
    }
}

impl Tally {
    /// Gives all that there is as its first changes.
    async fn start(view: ClusterView<'_>, objects: &Objects, tally: &mut Option<Self>) -> Result<Vec<(Value, bool)>> {
        *tally = None;
        if READ_AFRESH.contains(&&*view.api().kind_of(objects).await?.resource.kind) {
            return Ok(Vec::new());
        }
        let listing = view.api().list(objects).await?;
        let changes = view.api().changes_since(&listing).await;
        *tally =
            changes.map(|changes| Self { kind: listing.kind.clone(), changes, meets: BTreeMap::new(), meeting: 0 });
        Ok(listing.objects().map(|object| (object, true)).collect())
    }
}
