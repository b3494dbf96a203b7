//! Whether anybody can read the Workloads, and the writes that were put off while nobody could.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use towtank_runtime::{ApiError, Context, Inbox, Topic, View, join_all};

use super::Core;
use crate::{api::Workload, pending::PendingStatus, workload::QUOTA_RESERVED};

/// Those who read why a Workload waits. No controller of ours does. They are there unless they have said otherwise.
#[derive(Clone, Default)]
pub struct Readers {
    are_away: Arc<AtomicBool>,
    returns: Topic<()>,
}

impl Readers {
    /// Until they come back, nobody else writes either, and no Event is kept.
    pub fn leave(&self) {
        self.are_away.store(true, Relaxed);
    }

    /// The cluster must be settled. Every message is up to date once it has settled again.
    pub fn come_back(&self) {
        self.are_away.store(false, Relaxed);
        self.returns.publish(());
    }

    pub(super) fn are_away(&self) -> bool {
        self.are_away.load(Relaxed)
    }

    pub(super) fn returns(&self, cx: &Context) -> Inbox<()> {
        self.returns.subscribe(cx)
    }
}

impl Core {
    pub(super) async fn catch_up(&mut self) -> Result<(), ApiError> {
        let owed = self.scheduler.lock().unreported.unwritten.take(|key| self.feeds.workloads.get(key));
        self.caught_up.extend(owed.iter().map(|(workload, status)| (workload.key(), status.digest)));
        let cx = &self.admission_cx;
        join_all(owed.iter().map(|(workload, status)| reword(cx, workload, status))).await.into_iter().collect()
    }
}

async fn reword(cx: &Context, workload: &Workload, status: &PendingStatus) -> Result<(), ApiError> {
    let mut edit = workload.edit(cx.clock().stamp());
    for said in edit.status.conditions.iter_mut().filter(|said| said.kind == QUOTA_RESERVED) {
        said.message = status.message.as_str().into();
    }
    edit.write(cx).await
}
