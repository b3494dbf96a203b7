//! All that differs between the fake API server and a real one.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use towtank_fakeapi::{ApiServer, Options};
use towtank_runtime::{Clock, Extensions, handover};

use super::{ApiBody, Pace, Purpose};
#[cfg(feature = "net")]
use crate::running::real::{self, Real, Remote};
use crate::{
    error::{Error, Result},
    input::{Cluster, Controllers, Target, Upstream, limits, setting},
    running::{Running, Supplied},
};

/// What exists before our runtime starts, and until after it has stopped.
pub(crate) enum Backend {
    Fake,
    #[cfg(feature = "net")]
    Real(Box<Real>),
}

#[derive(Clone)]
pub(crate) enum Server {
    Fake(ApiServer),
    #[cfg(feature = "net")]
    Real(Arc<Remote>),
}

impl Backend {
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let upstream = setting(cluster.upstream.as_ref(), "TOWTANK_UPSTREAM", Upstream::parse)?;
        match setting(cluster.target.as_ref(), "TOWTANK_TARGET", Target::parse)?.filter(|target| !target.is_fake()) {
            // Code that insists on the fake is not meant by the environment's upstream.
            None if cluster.upstream.is_some() || (upstream.is_some() && cluster.target.is_none()) => {
                Err(Error::input("upstream's Kueue needs a real target").help("add --target, or set TOWTANK_TARGET"))
            }
            None => Ok(Self::Fake),
            #[cfg(feature = "net")]
            Some(target) => Real::start(target, upstream, cluster).map(|real| Self::Real(real.into())),
            #[cfg(not(feature = "net"))]
            Some(target) => Err(Error::input(format!("the target `{}` needs towtank's feature `net`", target.name))),
        }
    }

    pub fn supplied(&self) -> Supplied {
        match self {
            Self::Fake => Supplied::default(),
            #[cfg(feature = "net")]
            Self::Real(real) => real.supplied(),
        }
    }

    pub fn server(&self, cluster: &Cluster, purpose: &Purpose, clock: &Clock, token: &str, pace: &Arc<Pace>) -> Server {
        match self {
            Self::Fake => Server::Fake(ApiServer::new(fake_options(cluster, purpose, clock.clone(), token, pace))),
            #[cfg(feature = "net")]
            Self::Real(real) => Server::Real(real.connect(clock, pace, token)),
        }
    }

    /// Gives the server what the systems add to it, and then starts them.
    pub async fn prepare(&self, running: &Running, cluster: &Cluster, extensions: Extensions) -> Result {
        let is_bare = cluster.controllers == Controllers::None;
        let mut extensions = if is_bare { Extensions::default() } else { extensions };
        match (self, &running.runner.server) {
            (_, Server::Fake(api)) => {
                extensions.admission.extend(limits::hooks().filter(|_| !is_bare));
                api.install(extensions).map_err(Error::cluster)?;
            }
            #[cfg(feature = "net")]
            (Self::Real(real), Server::Real(remote)) => {
                real.prepare(remote, &running.admin, &running.systems.manager, cluster, extensions).await?
            }
            #[cfg(feature = "net")]
            (Self::Fake, Server::Real(_)) => unreachable!("the backend made the server"),
        }
        if !is_bare {
            running.systems.start();
        }
        Ok(())
    }

    /// The fake has nothing to clean up, so there Ctrl-C simply ends the process.
    pub async fn interrupted(&self) -> Error {
        match self {
            Self::Fake => std::future::pending().await,
            #[cfg(feature = "net")]
            Self::Real(_) => real::interrupted().await,
        }
    }
}

impl Server {
    pub fn fake(&self) -> Option<&ApiServer> {
        match self {
            Self::Fake(api) => Some(api),
            #[cfg(feature = "net")]
            Self::Real(_) => None,
        }
    }

    pub async fn handle(self, request: Request<Bytes>) -> Response<ApiBody> {
        match self {
            Self::Fake(api) => api.handle(request).await.map(ApiBody::new),
            #[cfg(feature = "net")]
            // Boxed, or every request to the fake would carry room for it.
            Self::Real(remote) => Box::pin(remote.handle(request)).await,
        }
    }

    pub async fn handle_values(&self, request: &handover::Request) -> handover::Response {
        match self {
            Self::Fake(api) => api.handle_values(request).await,
            #[cfg(feature = "net")]
            Self::Real(remote) => Box::pin(real::over_http(remote.clone(), request)).await,
        }
    }

    /// A real server's watches cannot be made to expire.
    pub fn expire_watches(&self) {
        self.fake().into_iter().for_each(ApiServer::expire_watches);
    }

    /// Gives a real server time on the wall's clock. The fake never needs any.
    #[cfg_attr(not(feature = "net"), expect(unused_variables))]
    pub async fn sleep(&self, duration: Duration) {
        #[cfg(feature = "net")]
        if let Self::Real(remote) = self {
            remote.sleep(duration).await;
        }
    }
}

#[cfg_attr(not(feature = "net"), expect(unused_variables))]
fn fake_options(cluster: &Cluster, purpose: &Purpose, clock: Clock, token: &str, pace: &Arc<Pace>) -> Options {
    let runtime = tokio::runtime::Handle::current();
    Options {
        seed: cluster.seed,
        // A watch's body can be read on another runtime, whose clock is the wall's.
        clock: Arc::new(move || {
            let _virtual_time = runtime.enter();
            clock.now()
        }),
        service_account_admission: cluster.controllers != Controllers::None,
        flags: cluster.api_flags.clone(),
        admin_token: token.to_owned(),
        managed_fields: !purpose.is_scenario() && !cluster.is_lean,
        brief_history: purpose.is_scenario(),
        shuffle_uids: cluster.is_shuffled,
        // A webhook's address in a manifest is never called by a scenario: nothing leaves the process.
        #[cfg(feature = "net")]
        webhook_transport: (!purpose.is_scenario()).then(|| {
            let client = crate::running::net::HttpClient::holding(pace.clone());
            Arc::new(crate::running::net::Webhooks { client, routes: cluster.file.service_routes.clone() }) as _
        }),
        #[cfg(not(feature = "net"))]
        webhook_transport: None,
    }
}
