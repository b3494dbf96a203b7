//! The pods that still matter to each Job, so that a sync does not cost more with every pod that has been counted.

use std::{collections::BTreeMap, sync::Arc};

use towtank_objects::*;
use towtank_runtime::*;

use super::plan::TRACKING_FINALIZER;
use crate::dependants::selects;

/// By the Job's UID.
#[derive(Default)]
pub struct Roster(Lookup<String, BTreeMap<Key, Arc<Pod>>>);

impl Roster {
    pub fn follow(&mut self, change: &Change<Pod>, jobs: &Cache<Job>) {
        let key = change.latest().key();
        // One that its Job no longer selects has yet to be released.
        let stays = |pod: &&Arc<Pod>| {
            let job = || {
                pod.controller()
                    .and_then(|owner| jobs.find(pod.namespace(), &owner.name).filter(|job| job.uid() == owner.uid))
            };
            !is_counted(pod) || job().is_none_or(|job| !selects(&*job, *pod))
        };
        let new = change.new.as_ref().filter(stays).and_then(|pod| Some((&pod.controller()?.uid, pod)));
        if let Some(former) = change.old.as_ref().and_then(|pod| pod.controller())
            && new.is_none_or(|(owner, _)| *owner != former.uid)
            && let Some(pods) = self.0.get_mut(former.uid.as_str())
            && pods.remove(&key).is_some()
            && pods.is_empty()
        {
            self.0.remove(former.uid.as_str());
        }
        if let Some((owner, pod)) = new {
            self.0.or_default(owner.as_str()).insert(key, pod.clone());
        }
    }

    pub fn of(&self, job: &Job) -> Vec<Arc<Pod>> {
        self.0.get(job.uid()).map(|pods| pods.values().cloned().collect()).unwrap_or_default()
    }
}

/// Such a pod makes no difference to a plan.
pub fn is_counted(pod: &Pod) -> bool {
    pod.is_finished() && !pod.has_finalizer(TRACKING_FINALIZER)
}
