//! Owns the controllers of one cluster and what they share.

use std::{
    any::{Any, TypeId},
    panic::AssertUnwindSafe,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::AbortHandle,
};

use crate::{
    Cache, Clock, Context, Controller, Lookup, Object, Partial, Resource, View,
    api::{Api, Transport},
    cache::Store,
    controller,
    events::{self, Event},
    informer::{Informer, Mirror},
    journal::Journal,
    shared,
};

/// It must be made and used on one current-thread tokio runtime.
#[derive(Clone)]
pub struct Manager(Arc<Shared>);

struct Shared {
    api: Api,
    clock: Clock,
    seed: u64,
    journal: Journal,
    events: mpsc::UnboundedSender<(Timestamp, Event)>,
    discards_events: AtomicBool,
    started: watch::Sender<bool>,
    /// How many controllers are at work.
    working: watch::Sender<usize>,
    caches: Mutex<Lookup<Resource, Vec<Registered>>>,
    controllers: Mutex<Vec<Entry>>,
}

/// One cache, twice: to find it again by its view, and to wait for it whatever its view.
struct Registered {
    typed: Weak<dyn Any + Send + Sync>,
    mirror: Weak<dyn Mirror>,
}

struct Entry {
    name: &'static str,
    make: Arc<dyn Fn(Context) -> BoxFuture<'static, ()> + Send + Sync>,
    running: Option<AbortHandle>,
}

impl Manager {
    pub fn new(transport: Arc<dyn Transport>, clock: Clock, journal: Journal, seed: u64) -> Self {
        shared::forget_earlier_parts();
        let (events, recorded) = mpsc::unbounded_channel();
        let api = Api { transport, agent: "event-recorder", setback: Arc::default() };
        tokio::spawn(events::record(api.clone(), recorded));
        Self(Arc::new(Shared {
            api,
            clock,
            seed,
            journal,
            events,
            discards_events: AtomicBool::new(false),
            started: watch::Sender::new(false),
            working: watch::Sender::new(0),
            caches: Mutex::default(),
            controllers: Mutex::default(),
        }))
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub fn journal(&self) -> &Journal {
        &self.0.journal
    }

    /// Each purpose has a stream of its own, so that one controller's draws do not move another's.
    pub fn rng(&self, purpose: &str) -> fastrand::Rng {
        let mix = |seed: u64, byte: u8| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        fastrand::Rng::with_seed(purpose.bytes().fold(self.0.seed, mix))
    }

    /// `make` runs again after a restart, so all that a controller needs must come from the API or outlive it.
    ///
    /// The name shows in the timeline. Parts of one program share a prefix: `kueue`, `kueue-jobs`.
    pub fn add<C: Controller>(&self, name: &'static str, make: impl Fn(Context) -> C + Send + Sync + 'static) {
        self.add_task(name, move |cx| controller::run(make(cx.clone()), cx).boxed());
    }

    /// For a controller that brings its own loop.
    pub fn add_task(
        &self,
        name: &'static str,
        make: impl Fn(Context) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) {
        self.0.controllers.lock().push(Entry { name, make: Arc::new(make), running: None });
    }

    /// For a hook or an aggregated API; a controller asks its [`Context`].
    pub fn cache<T: Object>(&self) -> Cache<T> {
        self.cache_of(&T::RESOURCE)
    }

    pub fn cache_of<T: View>(&self, resource: &Resource) -> Cache<T> {
        let mut caches = self.0.caches.lock();
        let views = caches.or_default(resource);
        views.retain(|view| view.mirror.strong_count() > 0);
        if let Some(store) = views.iter().find_map(|view| view.typed.upgrade()?.downcast().ok()) {
            return Cache(store);
        }
        let store = Arc::new(Store::<T>::new());
        let weak = Arc::downgrade(&store);
        views.push(Registered { typed: weak.clone(), mirror: weak.clone() });
        self.inform(resource.clone(), weak, TypeId::of::<T>() == TypeId::of::<Partial>());
        Cache(store)
    }

    fn inform(&self, resource: Resource, mirror: Weak<dyn Mirror>, wants_only_metadata: bool) {
        let informer = Informer {
            api: self.api("informer"),
            journal: self.journal().clone(),
            resource,
            mirror,
            wants_only_metadata,
        };
        let mut started = self.0.started.subscribe();
        tokio::spawn(async move {
            if started.wait_for(|started| *started).await.is_ok() {
                informer.run().await;
            }
        });
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.controllers.lock().iter().map(|entry| entry.name).collect()
    }

    /// Starts the caches, and the chosen controllers that do not run yet.
    pub fn start(&self, chosen: impl Fn(&str) -> bool) {
        self.0.started.send_replace(true);
        for entry in self.0.controllers.lock().iter_mut().filter(|entry| entry.running.is_none() && chosen(entry.name))
        {
            let (name, journal) = (entry.name, self.journal().clone());
            let run = AssertUnwindSafe((entry.make)(Context::new(self, name))).catch_unwind();
            let task = tokio::spawn(run.map(move |ended| {
                if let Err(panic) = ended {
                    let cause =
                        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                    journal.fail(format!("the controller {name:?} crashed: {}", cause.unwrap_or("no message")));
                }
            }));
            entry.running = Some(task.abort_handle());
        }
    }

    /// Kills the chosen controllers wherever they are, and their state with them.
    pub fn stop(&self, chosen: impl Fn(&str) -> bool) {
        let mut controllers = self.0.controllers.lock();
        let tasks = controllers.iter_mut().filter(|entry| chosen(entry.name)).filter_map(|entry| entry.running.take());
        tasks.for_each(|task| task.abort());
    }

    /// Forgets every controller. What makes one may hold the manager, and so keep both alive.
    pub fn shut_down(&self) {
        self.stop(|_| true);
        self.0.controllers.lock().clear();
    }

    pub(crate) fn api(&self, agent: &'static str) -> Api {
        Api { agent, setback: Arc::default(), ..self.0.api.clone() }
    }

    pub(crate) fn mirrors(&self, resource: &Resource) -> Vec<Arc<dyn Mirror>> {
        self.0.caches.lock().get(resource).into_iter().flatten().filter_map(|view| view.mirror.upgrade()).collect()
    }

    /// For a run in which nobody can read them. They are a third of all requests.
    pub fn discard_events(&self) {
        self.0.discards_events.store(true, Relaxed);
    }

    pub(crate) fn record(&self, event: impl FnOnce() -> Event) {
        if !self.0.discards_events.load(Relaxed) {
            // The recorder ends only with the runtime.
            let _ = self.0.events.send((self.clock().stamp(), event()));
        }
    }

    pub(crate) fn begin_work(&self) -> Work {
        self.0.working.send_if_modified(|count| {
            *count += 1;
            false
        });
        Work(self.clone())
    }

    pub(crate) async fn calm(&self) {
        // The sender lives as long as `self`.
        let _ = self.0.working.subscribe().wait_for(|count| *count == 0).await;
    }
}

/// Counts a controller as at work while it lives.
pub(crate) struct Work(Manager);

impl Drop for Work {
    fn drop(&mut self) {
        self.0.0.working.send_if_modified(|count| {
            *count -= 1;
            *count == 0
        });
    }
}
