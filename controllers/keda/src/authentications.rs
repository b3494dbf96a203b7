//! Keeps each authentication's list of the ScaledObjects and ScaledJobs that use it.

use towtank_runtime::{ApiError, Context, Controller, Feed, ObjectRef, Queue, View, Wake, json::json};

use crate::api::{
    AUTHENTICATIONS, Authentication, AuthenticationStatus, CLUSTER_AUTHENTICATIONS, ScaledJob, ScaledObject, Trigger,
};

pub struct Users {
    cx: Context,
    objects: Feed<ScaledObject>,
    jobs: Feed<ScaledJob>,
    namespaced: Feed<Authentication>,
    cluster_wide: Feed<Authentication>,
}

impl Users {
    pub fn new(cx: Context) -> Self {
        let (namespaced, cluster_wide) = (cx.feed_of(&AUTHENTICATIONS), cx.feed_of(&CLUSTER_AUTHENTICATIONS));
        Self { objects: cx.feed(), jobs: cx.feed(), namespaced, cluster_wide, cx }
    }
}

fn used_by<'a>(user: &'a impl View, triggers: &'a [Trigger]) -> impl Iterator<Item = ObjectRef> + 'a {
    triggers.iter().filter_map(|trigger| Some(trigger.authentication_ref.as_ref()?.target(user.namespace())))
}

fn users_of<T: View>(
    authentication: &ObjectRef,
    candidates: &Feed<T>,
    triggers: fn(&T) -> &[Trigger],
) -> Option<String> {
    let mut users = candidates.list();
    users.retain(|user| used_by(user, triggers(user)).any(|used| used == *authentication));
    (!users.is_empty()).then(|| users.iter().map(View::name).collect::<Vec<_>>().join(","))
}

impl Controller for Users {
    type Key = ObjectRef;

    fn observe(&mut self, queue: &mut Queue<ObjectRef>) {
        for change in self.objects.drain().iter().filter(|change| change.alters(|object| &object.spec.triggers)) {
            change.states().flat_map(|object| used_by(object, &object.spec.triggers)).for_each(|used| queue.add(used));
        }
        for change in self.jobs.drain().iter().filter(|change| change.alters(|job| &job.spec.triggers)) {
            change.states().flat_map(|job| used_by(job, &job.spec.triggers)).for_each(|used| queue.add(used));
        }
        for (resource, feed) in [(AUTHENTICATIONS, &self.namespaced), (CLUSTER_AUTHENTICATIONS, &self.cluster_wide)] {
            for added in feed.drain().iter().filter(|change| change.old.is_none()) {
                queue.add(resource.named(added.latest().namespace(), added.latest().name()));
            }
        }
    }

    async fn reconcile(&mut self, target: &ObjectRef) -> Result<Wake, ApiError> {
        let cache = if target.resource == AUTHENTICATIONS { &self.namespaced } else { &self.cluster_wide };
        let status = AuthenticationStatus {
            scaledobjects: users_of(target, &self.objects, |object| &object.spec.triggers),
            scaledjobs: users_of(target, &self.jobs, |job| &job.spec.triggers),
        };
        if cache.get(&target.key).is_some_and(|authentication| authentication.status != status) {
            self.cx.patch_status(target, json!({"status": status})).await?;
        }
        Ok(Wake::OnChange)
    }
}
