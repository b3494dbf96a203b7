//! Binds claims and volumes to each other, and keeps their phases.
//!
//! Upstream: `PersistentVolumeController` in `pkg/controller/volume/persistentvolume`. A new volume or class does not wake
//! the claims that wait: they find it at the next resync.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use towtank_objects::*;
use towtank_runtime::{
    json::{Value, json},
    *,
};

use super::{
    sync_claim::{self, ClaimStep, Unbound},
    sync_volume::{self, VolumeStep},
};
use crate::happened::Happened;

const RESYNC: Duration = Duration::from_secs(15);
const BETA_STORAGE_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";
const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Volume(Key),
    Claim(Key),
    Resync,
}

pub struct Binder {
    cx: Context,
    storage: StorageFeed,
    users: ClaimUsers,
    /// Why each claim that is not bound waits, as its last Event said.
    waiting: BTreeMap<Key, Unbound>,
    follow_ups: Vec<Key>,
    news: News,
    /// The last instant in which it had a claim or a volume to sync.
    last_work: Timestamp,
    failing: BTreeSet<Task>,
}

/// What has changed since the last resync.
#[derive(Default)]
struct News {
    /// The waiting claims whose pods have, or a volume that is paired with them.
    claims: BTreeSet<Key>,
    of_free_volumes: bool,
    of_classes: bool,
}

impl Binder {
    pub fn new(cx: Context) -> Self {
        let (storage, users) = (StorageFeed::new(&cx), ClaimUsers::new(&cx));
        let cx = cx.with_event_source("persistentvolume-controller");
        let (waiting, follow_ups, news, failing) = Default::default();
        Self { cx, storage, users, waiting, follow_ups, news, last_work: Timestamp::MIN, failing }
    }

    /// The claims to sync. Those without news are left out only if nothing can change before their turn would come.
    fn resync(&mut self) -> Vec<Key> {
        let News { mut claims, of_free_volumes, of_classes } = std::mem::take(&mut self.news);
        let takers = self.waiting.iter().take_while(|_| of_free_volumes);
        claims.extend(takers.filter(|(_, why)| !matches!(why, Unbound::ForConsumer(_))).map(|(key, _)| key.clone()));
        claims.retain(|key| self.waiting.contains_key(key));
        let writes_nothing = |claim: Arc<PersistentVolumeClaim>| match (
            sync_claim::next_step(&self.storage, &claim, &self.users),
            self.waiting.get(&claim.key()),
        ) {
            (ClaimStep::Wait(Unbound::ForConsumer(_)), Some(Unbound::ForConsumer(_))) => true,
            (ClaimStep::Wait(why), told) => Some(&why) == told,
            _ => false,
        };
        let is_calm = self.last_work < self.cx.now() && self.failing.is_empty() && !of_classes;
        if is_calm && claims.iter().filter_map(|key| self.storage.claims.get(key)).all(writes_nothing) {
            return Vec::from_iter(claims);
        }
        self.waiting.keys().cloned().collect()
    }

    fn note_news(&mut self, claims: impl Iterator<Item = Key>) {
        self.news.claims.extend(claims.filter(|key| self.waiting.contains_key(key)));
    }

    async fn sync_claim(&mut self, claim: &PersistentVolumeClaim) -> Result<(), ApiError> {
        match sync_claim::next_step(&self.storage, claim, &self.users) {
            ClaimStep::Bind(volume) => {
                self.bind(&volume, claim).await?;
                self.waiting.remove(&claim.key());
                self.cx.clear_verdict(claim);
                Ok(())
            }
            ClaimStep::AssignClass(class) => {
                let patch = json!({"spec": {"storageClassName": class.name()}});
                self.cx.patch(claim, if_unchanged(claim, patch)).await.map(drop)
            }
            ClaimStep::Wait(why) => self.keep_waiting(claim, why).await,
        }
    }

    async fn keep_waiting(&mut self, claim: &PersistentVolumeClaim, why: Unbound) -> Result<(), ApiError> {
        if let Unbound::ForProvisioner { driver, is_migrated } = &why
            && claim.annotation(STORAGE_PROVISIONER) != Some(driver)
        {
            let migrated = is_migrated.then_some(driver);
            let annotations =
                json!({STORAGE_PROVISIONER: driver, BETA_STORAGE_PROVISIONER: driver, MIGRATED_TO: migrated});
            self.cx.patch(claim, json!({"metadata": {"annotations": annotations}})).await?;
        }
        if claim.status.phase != why.phase() {
            let status = json!({"phase": why.phase(), "accessModes": null, "capacity": null});
            self.cx.patch_status(claim, json!({"status": status})).await?;
        }
        if self.waiting.insert(claim.key(), why.clone()).as_ref() != Some(&why) {
            why.event().into_iter().for_each(|(kind, reason, message)| self.cx.event(claim, kind, reason, message));
            self.cx.set_verdict(claim, why);
        }
        Ok(())
    }

    async fn bind(&self, volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Result<(), ApiError> {
        if let Some(patch) = volume.binding_to(claim) {
            self.cx.patch(volume, patch).await?;
        }
        self.enter(volume, VolumePhase::Bound, None).await?;
        if !claim.is_fully_bound() {
            let mut annotations = json!({BIND_COMPLETED: "yes"});
            if claim.spec.volume_name.is_empty() {
                annotations[BOUND_BY_CONTROLLER] = "yes".into();
            }
            let patch = json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume.name()}});
            self.cx.patch(claim, if_unchanged(claim, patch)).await?;
        }
        let is_new = claim.status.phase != VolumePhase::Bound;
        if is_new || claim.status.access_modes != volume.spec.access_modes {
            let mut status = json!({"phase": VolumePhase::Bound, "accessModes": volume.spec.access_modes});
            // Later the capacity is the resizer's to write.
            if is_new {
                status["capacity"] = json!(volume.spec.capacity);
            }
            self.cx.patch_status(claim, json!({"status": status})).await?;
        }
        if is_new {
            self.cx.note(claim, Happened::ClaimBound { volume: volume.name().into() });
        }
        Ok(())
    }

    async fn enter(
        &self,
        volume: &PersistentVolume,
        phase: VolumePhase,
        message: Option<&str>,
    ) -> Result<(), ApiError> {
        if volume.status.phase != phase {
            self.cx.patch_status(volume, json!({"status": {"phase": phase, "message": message}})).await?;
        }
        Ok(())
    }

    async fn sync_volume(&mut self, volume: &PersistentVolume) -> Result<(), ApiError> {
        match sync_volume::next_step(&self.storage, volume) {
            VolumeStep::Enter(phase) => self.enter(volume, phase, None).await?,
            VolumeStep::Complete(claim) => self.follow_ups.push(claim),
            VolumeStep::Unbind => self.unbind(volume).await?,
            VolumeStep::Recycle => {
                self.cx.event(volume, EventType::Normal, "VolumeRecycled", "Volume recycled");
                self.unbind(volume).await?;
            }
            VolumeStep::Delete if !volume.is_deleting() => self.cx.delete(volume, Delete::Gracefully).await?,
            VolumeStep::Fail(reason, message) if volume.status.phase != VolumePhase::Failed => {
                self.enter(volume, VolumePhase::Failed, Some(&message)).await?;
                self.cx.event(volume, EventType::Warning, reason, message);
            }
            _ => {}
        }
        Ok(())
    }

    /// A volume that a user has reserved for the claim stays so.
    async fn unbind(&self, volume: &PersistentVolume) -> Result<(), ApiError> {
        let claim_ref =
            if volume.annotation(BOUND_BY_CONTROLLER).is_some() { Value::Null } else { json!({"uid": null}) };
        let patch = json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": claim_ref}});
        self.cx.patch(volume, if_unchanged(volume, patch)).await.map(drop)
    }
}

impl Controller for Binder {
    type Key = Task;

    fn observe(&mut self, queue: &mut Queue<Task>) {
        self.follow_ups.drain(..).for_each(|claim| queue.add(Task::Claim(claim)));
        let users = self.users.drain();
        let mut may_help = users.iter().any(|change| change.alters(|_| ()));
        for pod in users.iter().map(Change::latest) {
            self.note_news(pod.volume_claims().map(|(name, _)| Key::new(pod.namespace(), &name)));
        }
        if let Some(changes) = self.storage.drain(&self.cx) {
            may_help |= !changes.volumes.is_empty() || !changes.classes.is_empty();
            self.news.of_classes |= !changes.classes.is_empty();
            if !changes.volumes.is_empty() || !changes.claims.is_empty() {
                self.last_work = self.cx.now();
            }
            for change in &changes.volumes {
                self.news.of_free_volumes |= change.states().any(|volume| volume.spec.claim_ref.is_none());
                self.note_news(change.states().filter_map(|volume| volume.spec.claim_ref.as_ref().map(ClaimRef::key)));
                self.note_news(self.storage.claims.linked_to(change.latest().name()).iter().map(View::key));
                queue.add(Task::Volume(change.latest().key()));
                if change.new.is_none() || (change.old.is_some() && change.alters(|it| &it.spec.claim_ref)) {
                    let claims = self.storage.claims.linked_to(change.latest().name());
                    claims.iter().for_each(|claim| queue.add(Task::Claim(claim.key())));
                }
            }
            for change in &changes.claims {
                let claim = change.latest();
                if change.new.is_none() {
                    self.waiting.remove(&claim.key());
                }
                queue.add(Task::Claim(claim.key()));
                if change.alters(|claim| &claim.spec.volume_name) {
                    let volumes = self.storage.volumes.linked_to(claim.name());
                    let own = volumes.iter().filter(|volume| volume.names(claim));
                    own.for_each(|volume| queue.add(Task::Volume(volume.key())));
                }
            }
        }
        if may_help && !self.waiting.is_empty() {
            let clock = self.cx.clock();
            queue.add_at(Task::Resync, clock.next_tick(clock.started(), RESYNC, clock.after(Duration::from_nanos(1))));
        }
    }

    async fn reconcile(&mut self, task: &Task) -> Result<Wake, ApiError> {
        self.storage.synced().await;
        let synced = match task {
            Task::Volume(key) if let Some(volume) = self.storage.volumes.get(key) => self.sync_volume(&volume).await,
            Task::Claim(key) if let Some(claim) = self.storage.claims.get(key) => self.sync_claim(&claim).await,
            Task::Resync => {
                let claims = self.resync();
                self.follow_ups.extend(claims);
                Ok(())
            }
            _ => Ok(()),
        };
        if synced.is_ok() {
            self.failing.remove(task);
        } else {
            self.failing.insert(task.clone());
        }
        synced.map(|()| Wake::OnChange)
    }
}
