//! The life of one cluster, from its start to its end.

use std::{pin::pin, sync::Arc};

use futures::FutureExt;
use towtank_kubernetes::{Credentials, STAND_IN_AUTHORITY};
use towtank_runtime::{Clock, Manager, first_of, journal::Journal};

use super::{
    Running,
    runner::{Backend, Dispatcher, Pace, Purpose, Runner},
    systems::{Systems, derive_crds},
};
use crate::{
    error::{Error, Result},
    input::{ApiFaults, Cluster, Controllers, limits},
};

/// Starts a cluster, hands it to `body`, and stops it.
pub(crate) fn run<T>(cluster: &Cluster, purpose: &Purpose, body: impl AsyncFnOnce(Running) -> Result<T>) -> Result<T> {
    if tokio::runtime::Handle::try_current().is_ok() {
        let error = Error::input("towtank::run was called inside a tokio runtime, and needs one of its own");
        return Err(error.help("use #[test] in place of #[tokio::test]"));
    }
    let backend = Backend::start(cluster)?;
    let crds = (cluster.controllers != Controllers::None).then(|| derive_crds(backend.supplied(), cluster));
    let (token, authority, serves) = match purpose {
        #[cfg(feature = "cli")]
        Purpose::Serve { token, authority } => (token.clone(), authority.clone(), true),
        // It never reaches a socket, so it guards nothing but tests of authentication.
        _ => ("towtank-admin".to_owned(), STAND_IN_AUTHORITY.to_owned(), false),
    };
    let key = token.clone();
    let credentials =
        Credentials { authority, sign: Arc::new(move |claims| towtank_fakeapi::sign_token(&key, claims)) };
    let journal = Journal::default();
    journal.pages().notes_kept = serves.then_some(limits::SERVED_NOTES);
    let dispatcher =
        Arc::new(Dispatcher::new(journal.clone(), cluster.is_shuffled.then(|| fastrand::Rng::with_seed(cluster.seed))));
    let pace = Arc::new(Pace::new(dispatcher.clone(), (!serves).then(|| journal.clone())));
    let is_sealed = purpose.is_scenario() && matches!(backend, Backend::Fake);
    let runtime =
        pace.runtime(!is_sealed).map_err(|error| Error::cluster(format!("cannot start a runtime: {error}")))?;
    // Dropped before the runtime, which would wait for the hold for ever, also when a test panics.
    let release = pace.release_on_drop();
    // kube's backoff draws its jitter from here.
    fastrand::seed(cluster.seed);

    let whole_run = async {
        pace.hold();
        let clock = Clock::new(cluster.start_time());
        let server = backend.server(cluster, purpose, &clock, &token, &pace);
        tokio::spawn(dispatcher.clone().serve(server.clone(), clock.clone(), cluster.controllers.include("kubelet")));

        let manager = Manager::new(dispatcher.clone(), clock.clone(), journal.clone(), cluster.seed);
        // Under a shuffle they draw from the seed, which must replay alike in a test.
        if (cluster.is_lean || *purpose == Purpose::Scenario { reads_events: false }) && !cluster.is_shuffled {
            manager.discard_events();
        }
        if !cluster.is_lean && !cluster.is_shuffled && !purpose.is_scenario() {
            manager.share_fields();
        }
        let (systems, mut extensions) =
            Systems::install(manager, cluster, backend.supplied(), serves, credentials, &pace)?;
        let (dispatcher, pace, journal) = (dispatcher.clone(), pace.clone(), journal.clone());
        let runner = Runner {
            server,
            dispatcher: dispatcher.clone(),
            pace: pace.clone(),
            token,
            purpose: purpose.clone(),
            clock,
            journal,
        };
        let running = Running::new(cluster, backend.supplied(), systems, runner);
        extensions.crds.extend(crds.into_iter().flat_map(|derived| derived()));
        #[cfg(feature = "cli")]
        let extensions = if serves { running.systems.needed_of(extensions) } else { extensions };
        backend.prepare(&running, cluster, extensions).await?;
        running.runner.settle().await;
        if cluster.has_faults {
            running.disturb(&ApiFaults::mixed())?;
        }

        let mut body = pin!(body(running));
        std::future::poll_fn(|context| {
            dispatcher.forgive();
            pace.note_activity();
            body.as_mut().poll(context)
        })
        .await
    };
    let failure = journal.failure().map(|cause| Error::cluster(cause).with_background(dispatcher.conduct.lines()));
    let broken_off = first_of(failure, backend.interrupted());
    let outcome = runtime.block_on(first_of(broken_off.map(Err), whole_run));
    drop(release);
    // Nothing of a user's is left in it, so nobody need wait while a whole cluster is freed.
    if is_sealed {
        std::thread::spawn(move || drop(runtime));
    }
    outcome
}
