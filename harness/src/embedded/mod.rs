//! The fake cluster: an API server and its controllers on one thread, on a paused clock.

mod gate;
mod pace;
mod runaway;
mod service;

use std::{pin::pin, sync::Arc};

pub(crate) use gate::{Caller, Gate};
use jiff::Timestamp;
pub(crate) use pace::Pace;
pub use service::{ApiBody, ApiService};
use towtank_fakeapi::{ApiServer, Options};
use towtank_runtime::{Clock, Manager, journal::Journal};

use crate::{Cluster, Error, Result, Tank, cluster::Controllers, systems::Systems};

/// Midnight UTC at the start of 2026.
const DEFAULT_START: Timestamp = Timestamp::constant(1_767_225_600, 0);

#[derive(Clone, PartialEq)]
pub(crate) enum Purpose {
    /// A Rust test, whose clients may look at anything.
    Test,
    /// A scenario or manifests, where nobody reads `managedFields`.
    Scenario,
    /// Outside clients, for as long as they like.
    #[cfg(feature = "cli")]
    Serve { token: String },
}

/// What a [`Tank`] needs of the fake.
pub(crate) struct Embedded {
    pub api: ApiServer,
    pub gate: Arc<Gate>,
    pub pace: Arc<Pace>,
    pub token: String,
}

pub(crate) fn run<T>(cluster: &Cluster, purpose: Purpose, body: impl AsyncFnOnce(&Tank) -> Result<T>) -> Result<T> {
    if tokio::runtime::Handle::try_current().is_ok() {
        let error = Error::input("towtank::run was called inside a tokio runtime, and needs one of its own");
        return Err(error.help("use #[test] in place of #[tokio::test]"));
    }
    let journal = Journal::default();
    let (token, serves) = match &purpose {
        #[cfg(feature = "cli")]
        Purpose::Serve { token } => (token.clone(), true),
        // No socket is open, so it guards nothing but tests of authentication.
        _ => ("towtank-admin".to_owned(), false),
    };
    journal.pages().discard_notes = serves;
    let gate = Arc::new(Gate::new(journal.clone()));
    let pace = Arc::new(Pace::new(gate.clone(), (!serves).then(|| journal.clone())));
    let runtime = pace.runtime().map_err(|error| Error::cluster(format!("cannot start a runtime: {error}")))?;
    // Dropped before the runtime, which would wait for the hold for ever, also when a test panics.
    let _release = pace.release_on_drop();
    // kube's backoff draws its jitter from here.
    fastrand::seed(cluster.seed);

    let whole_run = async {
        pace.hold();
        let clock = Clock::new(cluster.file.start_time.unwrap_or(DEFAULT_START), 1);
        let api = ApiServer::new(server_options(cluster, &purpose, &clock, &token, &pace));
        tokio::spawn(gate.clone().serve(api.clone(), clock.clone()));

        let manager = Manager::new(gate.client(Caller::Ours), clock, journal.clone(), cluster.seed);
        let (systems, extensions) = Systems::install(manager, cluster)?;
        if cluster.controllers != Controllers::None {
            api.install(extensions).map_err(Error::cluster)?;
            systems.start();
        }
        pace.settle().await;

        let tank = Tank::new(systems, Embedded { api, gate: gate.clone(), pace: pace.clone(), token });
        let mut body = pin!(body(&tank));
        std::future::poll_fn(|context| {
            gate.forgive();
            body.as_mut().poll(context)
        })
        .await
    };
    runtime.block_on(async {
        tokio::select! {
            biased;
            failure = journal.failure() => Err(Error::cluster(failure)),
            outcome = whole_run => outcome,
        }
    })
}

#[cfg_attr(not(feature = "net"), expect(unused_variables))]
fn server_options(cluster: &Cluster, purpose: &Purpose, clock: &Clock, token: &str, pace: &Arc<Pace>) -> Options {
    let clock = clock.clone();
    Options {
        seed: cluster.seed,
        clock: Arc::new(move || clock.now()),
        service_account_admission: cluster.controllers != Controllers::None,
        admin_token: token.to_owned(),
        managed_fields: *purpose != Purpose::Scenario,
        shuffle_uids: false,
        // A webhook's address in a manifest is never called by a scenario: nothing leaves the process.
        #[cfg(feature = "net")]
        webhook_transport: (*purpose != Purpose::Scenario)
            .then(|| Arc::new(crate::http::HttpClient::holding(pace.clone())) as _),
        #[cfg(not(feature = "net"))]
        webhook_transport: None,
    }
}
