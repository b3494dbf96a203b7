//! The controller that provisions and disrupts. The two share it because each must know what the other has promised.

use std::{collections::BTreeMap, time::Duration};

use towtank_objects::Pod;
use towtank_runtime::{ApiError, Change, Context, Controller, Feed, Queue, Timestamp, View, Wake, elapsed, later};

use super::{
    batcher::REPEAT, caches::Caches, commands::Underway, disrupting::Disrupting, provisioning::Provisioning,
    recorder::Recorder,
};
use crate::{
    api::{DISRUPTED_TAINT, INITIALIZED, NodeOverlay},
    pods,
    provider::Provider,
    scheduling::Nomination,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loop {
    Provisioning,
    Disruption,
    Commands,
    Replicas,
}

pub struct Planning {
    pub(super) cx: Context,
    pub(super) provider: Provider,
    pub(super) caches: Caches,
    pub(super) recorder: Recorder,
    pub(super) rng: fastrand::Rng,
    pub(super) nominations: Nominations,
    pub(super) provisioning: Provisioning,
    pub(super) disrupting: Disrupting,
    pub(super) underway: Vec<Underway>,
    /// Only with their feature gate.
    overlays: Option<Feed<NodeOverlay>>,
}

/// The NodeClaims that pods have been promised, which keeps them from disruption for a while.
pub struct Nominations {
    window: Duration,
    until: BTreeMap<String, Timestamp>,
    /// The last run of provisioning and what it nominated, for as long as each repeat of it would do the same.
    standing: Option<(Timestamp, Vec<String>)>,
}

impl Nominations {
    pub fn add(&mut self, nominations: &[Nomination], now: Timestamp) {
        self.until.retain(|_, until| now < *until);
        self.until.extend(claims_of(nominations).map(|claim| (claim, later(now, self.window))));
    }

    pub fn keep_renewing(&mut self, nominations: &[Nomination], now: Timestamp) {
        self.standing = Some((now, claims_of(nominations).collect()));
    }

    /// Makes up for the runs that provisioning has slept through.
    fn stop_renewing(&mut self, now: Timestamp) {
        let Some((run, claims)) = self.standing.take() else { return };
        let since_repeat = elapsed(run, now).as_millis() % REPEAT.as_millis();
        let until = later(now, self.window.saturating_sub(Duration::from_millis(since_repeat as u64)));
        self.until.extend(claims.into_iter().map(|claim| (claim, until)));
    }

    pub fn until(&self, claim: &str, now: Timestamp) -> Option<Timestamp> {
        let renewed = self.standing.iter().any(|(_, claims)| claims.iter().any(|name| name == claim));
        if renewed { Some(Timestamp::MAX) } else { self.until.get(claim).copied().filter(|until| now < *until) }
    }
}

fn claims_of(nominations: &[Nomination]) -> impl Iterator<Item = String> {
    nominations.iter().filter_map(|nomination| nomination.claim.clone())
}

/// What a batch of changes amounts to.
#[derive(Default)]
struct Stir {
    /// A decision may now come out differently.
    any: bool,
    /// Upstream too notices, and consolidates anew. For the rest, such as a pod that finishes, it takes five minutes.
    noticed: bool,
}

impl Stir {
    fn by(&mut self, any: bool, noticed: bool) {
        self.any |= any || noticed;
        self.noticed |= noticed;
    }
}

impl Planning {
    pub fn new(cx: Context, provider: Provider) -> Self {
        let window = provider.config.batch_max_duration.0.saturating_mul(2).max(REPEAT);
        Self {
            caches: Caches::new(&cx),
            recorder: Recorder::new(&cx),
            rng: cx.rng(),
            nominations: Nominations { window, until: BTreeMap::new(), standing: None },
            provisioning: Provisioning::new(cx.clock(), &provider.config),
            disrupting: Disrupting::new(cx.now()),
            underway: Vec::new(),
            overlays: provider.config.feature_gates.node_overlay.then(|| cx.feed()),
            provider,
            cx,
        }
    }

    /// Whether an object still triggers provisioning after a change.
    fn set_trigger(&mut self, uid: &str, triggers: bool, queue: &mut Queue<Loop>) {
        if triggers {
            queue.add_at(Loop::Provisioning, self.provisioning.batcher.trigger(uid, self.cx.now()));
        } else {
            self.provisioning.forget(uid);
        }
    }

    fn observe_pod(&mut self, change: &Change<Pod>, stir: &mut Stir, queue: &mut Queue<Loop>) {
        let is_pending = change.new.as_deref().is_some_and(pods::is_provisionable);
        let was_pending = change.old.as_deref().is_some_and(pods::is_provisionable);
        if is_pending || was_pending {
            self.set_trigger(change.latest().uid(), is_pending, queue);
            if !is_pending {
                self.cx.clear_verdict(change.latest());
            }
        }
        let is_bound = change.latest().is_bound();
        let binds = is_bound && change.old.as_ref().is_none_or(|old| !old.is_bound());
        stir.by(is_bound || is_pending || was_pending, binds || change.new.is_none());
    }
}

impl Controller for Planning {
    type Key = Loop;

    fn observe(&mut self, queue: &mut Queue<Loop>) {
        let (now, mut stir) = (self.cx.now(), Stir::default());
        let awake = !self.caches.pools.is_empty() || !self.caches.claims.is_empty();
        let mut recount = false;
        for change in self.caches.pools.drain() {
            recount |= change.alters(|pool| (pool.is_ready(), pool.metadata.generation));
            stir.by(change.alters(|pool| pool.can_launch()), change.alters(|pool| pool.metadata.generation));
        }
        for change in self.caches.claims.drain() {
            let progressed = change.alters(|claim| (claim.is_launched(), claim.is(INITIALIZED), claim.is_deleting()));
            stir.by(true, progressed);
            let was_chosen = change.alters(|claim| claim.is_leaving());
            recount |= progressed || was_chosen;
            if (progressed || was_chosen)
                && let Some(poll) = self.next_command_poll()
            {
                queue.add_at(Loop::Commands, poll);
            }
        }
        for change in self.caches.pods.drain(&self.cx, awake) {
            self.observe_pod(&change, &mut stir, queue);
        }
        for change in self.caches.nodes.drain(&self.cx, awake) {
            let disrupted = change.new.as_ref().is_some_and(|node| node.has_taint(DISRUPTED_TAINT));
            self.set_trigger(change.latest().uid(), disrupted, queue);
            stir.by(true, change.alters(View::is_deleting));
        }
        let (cx, caches) = (&self.cx, &mut self.caches);
        let templates = caches.daemon_sets.drain(cx, awake).iter().any(|it| it.alters(|set| set.metadata.generation));
        let others = caches.classes.drain().len()
            + caches.budgets.drain(cx, awake).len()
            + caches.namespaces.drain(cx, awake).len();
        caches.follow_backlog(cx, awake);
        let volumes = caches.follow_storage(cx) && awake;
        let overlaid = self.overlays.as_ref().is_some_and(|overlays| !overlays.drain().is_empty());
        stir.by(templates || volumes || others > 0, overlaid);

        let is_gated = !self.provider.config.feature_gates.static_capacity;
        if !is_gated && (recount || others > 0) && self.caches.pools.list().iter().any(|pool| pool.is_static()) {
            queue.add_at(Loop::Replicas, self.cx.clock().after(Duration::from_secs(1)));
        }

        if stir.noticed {
            self.disrupting.notice_change(now);
        }
        if stir.any {
            self.nominations.stop_renewing(now);
            if self.provisioning.notice_change(now) {
                queue.add(Loop::Provisioning);
            }
            if !self.caches.claims.is_empty() {
                queue.add_at(Loop::Disruption, self.disrupting.next_run(self.cx.clock()));
            }
        }
    }

    async fn reconcile(&mut self, key: &Loop) -> Result<Wake, ApiError> {
        self.caches.storage.synced().await;
        match key {
            Loop::Provisioning => self.provision().await,
            Loop::Disruption => self.disrupt().await,
            Loop::Commands => self.follow_commands().await,
            Loop::Replicas => self.keep_replicas().await,
        }
    }
}
