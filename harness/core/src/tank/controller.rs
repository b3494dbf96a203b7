//! A user's own controller in the cluster.

use std::{error::Error as StdError, fmt, pin::pin, sync::Arc};

use futures::{Stream, StreamExt};
use http::Method;
use jiff::Timestamp;
use kube::Client;
use towtank_runtime::json::{json, text};

use super::Tank;
use crate::{
    error::{Error, Result, with_causes},
    input::Objects,
    running::{ApiService, Holder, Reporter},
};

/// The most that a server grants.
const TOKEN_SECONDS: u32 = u32::MAX;

impl Tank {
    /// Adds a controller of your own, such as a [`kube::runtime::Controller`], for as long as the cluster runs. Its
    /// client is the cluster's admin; [`controller`](Self::controller) has more choices.
    ///
    /// Its writes show in the timeline under `name`, as does an error if it panics or never comes to rest.
    pub async fn add_controller<F>(&self, name: &'static str, start: impl Fn(Client) -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.start_controller(name, self.service().as_admin(), "default", move |client, _| start(client)).await;
    }

    /// Begins to add a controller of your own, which the timeline and failures call `name`.
    pub fn controller(&self, name: &'static str) -> ControllerBuilder<'_> {
        ControllerBuilder { tank: self, name, account: None }
    }

    /// The time on the cluster's clock, which its objects' times are by. `Timestamp::now()` is far from it.
    pub fn now(&self) -> Timestamp {
        self.running.runner.clock.now()
    }

    /// The cluster's clock, for a controller that takes `Timestamp::now` in production. Any thread may read it.
    pub fn clock(&self) -> impl Fn() -> Timestamp + Clone + Send + Sync + use<> {
        let (runner, runtime) = (&self.running.runner, tokio::runtime::Handle::current());
        let (clock, conduct) = (runner.clock.clone(), runner.dispatcher.conduct.clone());
        move || {
            conduct.wall_clock.note_reading();
            let _virtual_time = runtime.enter();
            clock.now()
        }
    }

    /// Like [`service`](Self::service), but a request without a token is that of a ServiceAccount.
    ///
    /// # Errors
    ///
    /// If there is no such ServiceAccount.
    pub async fn service_as(&self, namespace: &str, service_account: &str) -> Result<ApiService> {
        let (admin, wanted) = (&self.running.admin, Objects::of("ServiceAccount").in_namespace(namespace));
        self.settle().await;
        let (kind, all) = admin.select(&wanted).await?;
        let mut names = all.iter().map(|account| text(&account["metadata"]["name"]));
        if namespace.is_empty() || !names.clone().any(|name| name == service_account) {
            let error = Error::input(format!("there is no {}", wanted.named(service_account)));
            return Err(error.help("apply it first, with its roles and bindings").suggest(service_account, &mut names));
        }
        let spec = json!({"expirationSeconds": TOKEN_SECONDS});
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        let path = kind.named(namespace, service_account).path() + "/token";
        let granted = admin.write(Method::POST, &path, &request).await?.success()?;
        self.service().with_token(text(&granted["status"]["token"]))
    }

    async fn start_controller<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        service: ApiService,
        namespace: &str,
        start: impl Fn(Client, Reporter) -> F + Send + Sync + 'static,
    ) {
        let (runner, namespace, start) = (&self.running.runner, namespace.to_owned(), Arc::new(start));
        let (dispatcher, reporter) = (runner.dispatcher.clone(), runner.reporter(name));
        runner.pace.mind_the_outside();
        self.running.systems.manager.add_task(name, move |_| {
            let (incarnation, start, reporter) = (dispatcher.incarnations.begin(name), start.clone(), reporter.clone());
            let client = Client::new(service.held_by(Holder::Controller(incarnation.clone())), &namespace);
            Box::pin(incarnation.run(reporter.clone().overhear(async move { start(client, reporter).await })))
        });
        self.running.systems.start_added(name);
        self.settle().await;
    }
}

/// A controller that is about to be added. See [`Tank::controller`].
///
/// ```
/// use std::sync::Arc;
///
/// use towtank::{
///     Cluster, Objects,
///     k8s_openapi::api::core::v1::ConfigMap,
///     kube::{self, Api, runtime::{Controller, controller::Action}},
/// };
///
/// let failure = towtank::run(Cluster::new(), async |tank| {
///     let reconcile = async |_, _| Ok::<_, kube::Error>(Action::await_change());
///     let start = move |client| {
///         let controller = Controller::new(Api::<ConfigMap>::all(client), Default::default());
///         controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(()))
///     };
///     tank.controller("mirror").service_account("default", "default").run_stream(start).await?;
///     tank.expect(&Objects::of("Secret").exist()).await
/// });
/// assert!(failure.unwrap_err().to_string().contains(r#"cannot list resource "configmaps""#));
/// ```
#[must_use = "nothing is added until it is run"]
#[derive(Debug)]
pub struct ControllerBuilder<'a> {
    tank: &'a Tank,
    name: &'static str,
    account: Option<(String, String)>,
}

impl ControllerBuilder<'_> {
    /// Gives its client the token and the default namespace of a ServiceAccount, so that RBAC decides what it may do.
    pub fn service_account(self, namespace: &str, name: &str) -> Self {
        Self { account: Some((namespace.to_owned(), name.to_owned())), ..self }
    }

    /// Says that it reads no clock, or the wall's on purpose. Nothing is then said of a [wrong clock](Tank::clock).
    pub fn without_clock(self) -> Self {
        self.tank.running.runner.dispatcher.conduct.wall_clock.excuse(self.name);
        self
    }

    /// Starts it, and again after each crash. If its future ends with an error, so does the run.
    ///
    /// # Errors
    ///
    /// If its ServiceAccount does not exist.
    pub async fn run<F>(self, start: impl Fn(Client) -> F + Send + Sync + 'static) -> Result
    where
        F: Future<Output: Exit> + Send + 'static,
    {
        let (name, journal) = (self.name, self.tank.running.runner.journal.clone());
        self.add(move |client, _| {
            let (controller, journal) = (start(client), journal.clone());
            async move {
                if let Some(cause) = controller.await.failure() {
                    journal.fail(format!("the controller {name:?} has ended with an error: {cause}"));
                }
            }
        })
        .await
    }

    /// Like [`run`](Self::run), for the stream that [`Controller::run`](kube::runtime::Controller::run) gives. The
    /// latest errors in it show in any failure of the test.
    pub async fn run_stream<S, T, E>(self, start: impl Fn(Client) -> S + Send + Sync + 'static) -> Result
    where
        S: Stream<Item = Result<T, E>> + Send + 'static,
        E: StdError,
    {
        self.add(move |client, reporter| {
            let causes = start(client).map(|result| result.err().map(|error| with_causes(&error)));
            async move {
                let mut causes = pin!(causes);
                while let Some(cause) = causes.next().await {
                    cause.inspect(|cause| reporter.failed(cause));
                }
            }
        })
        .await
    }

    async fn add<F>(self, start: impl Fn(Client, Reporter) -> F + Send + Sync + 'static) -> Result
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (service, namespace) = match &self.account {
            Some((namespace, name)) => (self.tank.service_as(namespace, name).await?, namespace.as_str()),
            None => (self.tank.service().as_admin(), "default"),
        };
        self.tank.start_controller(self.name, service, namespace, start).await;
        Ok(())
    }
}

/// What the future of a controller may end with: `()`, or any `Result`.
pub trait Exit {
    #[doc(hidden)]
    fn failure(self) -> Option<String>;
}

impl Exit for () {
    fn failure(self) -> Option<String> {
        None
    }
}

impl<T, E: fmt::Display> Exit for Result<T, E> {
    fn failure(self) -> Option<String> {
        self.err().map(|error| format!("{error:#}"))
    }
}
