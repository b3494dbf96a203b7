//! Which of a user's controllers a request comes from, and whether that has crashed since.
//!
//! tokio cannot kill the tasks that a controller has spawned. They are cut off instead: no request of theirs is
//! answered and no watch of theirs yields, so the first that they await is the last thing that they do.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::task;

tokio::task_local! {
    /// In the task that a controller was started in.
    static RUNNING: Arc<Incarnation>;
}

/// One controller, from a start to the next crash.
pub(crate) struct Incarnation {
    pub name: &'static str,
    has_crashed: AtomicBool,
    /// tokio numbers tasks in rising order, so all that it spawns come after this one.
    first_task: OnceLock<task::Id>,
}

impl Incarnation {
    pub fn has_crashed(&self) -> bool {
        self.has_crashed.load(Relaxed)
    }

    pub async fn run(self: Arc<Self>, controller: impl Future<Output = ()>) {
        self.first_task.get_or_init(task::id);
        RUNNING.scope(self, controller).await;
    }
}

/// Whose client it is.
#[derive(Clone)]
pub(crate) enum Holder {
    /// The verbs of the [`Tank`](crate::Tank).
    Harness,
    Controller(Arc<Incarnation>),
    /// The test's, which it may hand on to a controller: that is the only way with another version of kube.
    Test {
        /// The controller that has last used it.
        lent_to: Arc<Mutex<Option<&'static str>>>,
        /// Whether any spawned task that uses it is taken for a controller's.
        is_for_lending: bool,
    },
}

/// In the order in which they started.
#[derive(Default)]
pub(crate) struct Incarnations(Mutex<Vec<Arc<Incarnation>>>);

impl Incarnations {
    pub fn begin(&self, name: &'static str) -> Arc<Incarnation> {
        let begun = Arc::new(Incarnation { name, has_crashed: false.into(), first_task: OnceLock::new() });
        self.0.lock().push(begun.clone());
        begun
    }

    pub fn crash(&self, name: &str) {
        self.0
            .lock()
            .iter()
            .filter(|known| known.name == name)
            .for_each(|known| known.has_crashed.store(true, Relaxed));
    }

    /// The controller that the present task works for.
    pub fn behind(&self, holder: &Holder) -> Option<Arc<Incarnation>> {
        let (lent_to, is_for_lending) = match holder {
            Holder::Harness => return None,
            Holder::Controller(incarnation) => return Some(incarnation.clone()),
            Holder::Test { lent_to, is_for_lending } => (lent_to, *is_for_lending),
        };
        if let Ok(running) = RUNNING.try_with(Arc::clone) {
            *lent_to.lock() = Some(running.name);
            return Some(running);
        }
        // A test's body runs in no task, and kube spawns one for each reconcile.
        let (present, lent_to) = (task::try_id()?, *lent_to.lock());
        let could_have_spawned_it = |known: &&Arc<Incarnation>| {
            lent_to.map_or(is_for_lending, |name| name == known.name)
                && known.first_task.get().is_some_and(|first| *first < present)
        };
        self.0.lock().iter().rfind(could_have_spawned_it).cloned()
    }
}
