//! A real control plane under our controllers.
//!
//! Kubernetes' own scheduler and controllers run on the wall's clock. Ours keep the virtual one, which waits at each
//! instant until the real programs have gone quiet, and then jumps as it does on the fake.

mod callback;
mod claims;
mod cleanup;
#[cfg(feature = "container")]
mod container;
mod control_plane;
mod fence;
mod foreign;
mod hooks;
mod kind;
mod leases;
mod mount;
mod owed;
mod preload;
mod process;
mod remote;
mod scheduler;
mod tally;
mod timestamps;
mod upstream;
mod wire;

use std::{
    net::{IpAddr, Ipv4Addr, ToSocketAddrs, UdpSocket},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use callback::Callback;
use control_plane::ControlPlane;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
pub(crate) use process::interrupted;
use process::{Interruptible, Reaper};
pub(crate) use remote::Remote;
use towtank_runtime::{
    Clock, Extensions, Manager,
    json::{Value, text},
};
pub(crate) use wire::over_http;

use super::{Pace, Supplied, net::io_runtime};
use crate::{
    api::Admin,
    error::{Error, ErrorKind, Result},
    input::{Cluster, Target, Upstream},
};

/// How often a garbage collector looks for new kinds.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(31);
/// How the versions of the Kubernetes that the fake imitates begin.
const IMITATED: &str = "v1.34.";

/// Dropping it removes all that towtank made.
pub(crate) struct Real {
    target: Target,
    access: Access,
    client: kube::Client,
    anonymous: kube::Client,
    upstream: Option<Upstream>,
    preloaded: Vec<Value>,
    scheduler_names: Vec<String>,
    remote: Mutex<Option<Arc<Remote>>>,
    /// Servers, renewals and programs that must last until the clean-up is over.
    running: Mutex<Vec<Box<dyn Send>>>,
    provider: Provider,
    /// Dropped last, when the clean-up is over.
    _interruptible: Interruptible,
}

/// How programs reach the cluster.
#[derive(Clone)]
struct Access {
    kubeconfig: PathBuf,
    context: String,
}

enum Provider {
    ControlPlane(ControlPlane),
    /// The cluster goes with the reaper, or outlives the run if there is none.
    Kind {
        reaper: Option<Reaper>,
        is_new: bool,
        _folder: tempfile::TempDir,
    },
    Named,
}

impl Real {
    pub fn start(target: Target, upstream: Option<Upstream>, cluster: &Cluster) -> Result<Self> {
        cluster.fake_only.iter().try_for_each(|reason| Err(skipped(reason)))?;
        if !cluster.file.service_routes.is_empty() {
            return Err(skipped("only the fake API server follows serviceRoutes"));
        }
        scheduler::obstacle(cluster, &target).iter().try_for_each(|reason| Err(skipped(reason)))?;
        timestamps::check_start(cluster.start_time())?;
        upstream.iter().try_for_each(|upstream| upstream::check(upstream, &target, cluster))?;
        Callback::check(&target)?;
        let preloaded = target.option("preload").map(preload::read).transpose()?.unwrap_or_default();
        let _interruptible = Interruptible::new()?;
        let (provider, access) = match target.name {
            "kind" => kind::start(&target, cluster)?,
            "kubeconfig" => {
                let option = |key| target.option(key).unwrap_or_default().to_owned();
                (Provider::Named, Access { kubeconfig: option("path").into(), context: option("context") })
            }
            _ => {
                let control_plane = ControlPlane::start(&target, cluster)?;
                let access = control_plane.access();
                (Provider::ControlPlane(control_plane), access)
            }
        };
        let io = io_runtime().map_err(Error::cluster)?;
        let (client, anonymous) = io.block_on(access.clients())?;
        let real = Self {
            target,
            access,
            client,
            anonymous,
            upstream,
            preloaded,
            scheduler_names: cluster.scheduling()?.scheduler_names(),
            remote: Mutex::default(),
            running: Mutex::default(),
            provider,
            _interruptible,
        };
        if let Provider::ControlPlane(control_plane) = &real.provider {
            io.block_on(control_plane.until_ready(&real.client))?;
        }
        Ok(real)
    }

    /// Must be called on the cluster's runtime.
    pub fn connect(&self, clock: &Clock, pace: &Arc<Pace>, token: &str) -> Arc<Remote> {
        let owed = owed::Owed::new(self.scheduler_names.clone());
        let remote =
            Remote::new(self.client.clone(), self.anonymous.clone(), token, clock, pace, self.upstream.is_some(), owed);
        self.remote.lock().insert(remote).clone()
    }

    /// A control plane of our making has its HPA off, so that ours, which follows virtual time, stands in.
    pub fn supplied(&self) -> Supplied {
        Supplied { kubernetes: true, hpa: matches!(self.provider, Provider::Named), kueue: self.upstream.is_some() }
    }

    /// Gives the server our CRDs, hooks and APIs, and sets apart what is not ours.
    pub async fn prepare(
        &self,
        remote: &Remote,
        admin: &Admin,
        manager: &Manager,
        cluster: &Cluster,
        mut extensions: Extensions,
    ) -> Result {
        let version = admin.get("/version").await?.success()?;
        let version = text(&version["gitVersion"]);
        if !version.starts_with(IMITATED) {
            eprintln!(
                "warning: the cluster runs Kubernetes {version:?} and the fake imitates {IMITATED}x, so outcomes may differ"
            );
        }
        if self.is_shared() && self.target.option("allow-workloads").is_none() {
            foreign::refuse_others_workloads(admin).await?;
        }
        let hooks = hooks::Server::bind(Callback::of(&self.target, |host| self.usual_callback(host))?)?;
        extensions.admission.extend(fence::hooks(&remote.foreign));
        extensions.admission.push(remote.foreign.daemon_guard());
        self.running.lock().push(Box::new(hooks.serve(extensions.clone())?));
        mount::crds(admin, remote, &hooks, &extensions).await?;
        if let Some(upstream) = &self.upstream {
            let earlier = upstream::visibility_services(admin).await?;
            let (upstream, access, configuration) =
                (upstream.clone(), self.access.clone(), cluster.written["kueue"].clone());
            let program = remote.blocking(move || upstream::install(&upstream, &access, configuration)).await?;
            upstream::until_answering(admin, remote, cluster, program.as_ref()).await?;
            upstream::withdraw_visibility(admin, remote, cluster, &earlier).await?;
            self.running.lock().push(Box::new(program));
        }
        match &self.provider {
            Provider::ControlPlane(control_plane) => control_plane.start_controllers()?,
            _ => remote.sleep(DISCOVERY_PERIOD).await,
        }
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        remote.until("the controller manager", async || Ok(admin.get(account).await?.is_success())).await?;
        if !self.preloaded.is_empty() {
            preload::create(admin, remote, &self.preloaded).await?;
        }
        remote.foreign.set_apart(admin).await?;
        self.running.lock().push(Box::new(claims::watch(manager)));
        mount::hooks(admin, remote, &hooks, &extensions).await?;
        self.running.lock().push(Box::new(leases::keep_renewed(self.client.clone(), remote.foreign.clone())?));
        Ok(())
    }

    /// Whether it was there before the run.
    fn is_shared(&self) -> bool {
        matches!(self.provider, Provider::Named | Provider::Kind { is_new: false, .. })
    }

    fn usual_callback(&self, host: Option<&str>) -> Result<Callback> {
        match &self.provider {
            Provider::ControlPlane(_) => Ok(Callback::at(Ipv4Addr::LOCALHOST.into())),
            Provider::Kind { .. } => kind::callback(host),
            Provider::Named => self.access.own_address().map(Callback::at).ok_or_else(|| {
                Error::input("cannot tell at which address the API server reaches this machine")
                    .help("add the option callback=IP, or callback=HOST and listen=IP")
            }),
        }
    }
}

impl Drop for Real {
    fn drop(&mut self) {
        let outlives_the_run = matches!(self.provider, Provider::Named | Provider::Kind { reaper: None, .. });
        if let (true, Some(remote), Ok(io)) = (outlives_the_run, self.remote.get_mut().take(), io_runtime())
            && let Err(error) = io.block_on(cleanup::remove_ours(&self.client, &remote))
        {
            eprintln!("warning: the clean-up is incomplete: {error}");
        }
    }
}

impl Access {
    /// The admin's client, and one with no credentials.
    async fn clients(&self) -> Result<(kube::Client, kube::Client)> {
        let unusable = |error: &dyn ToString| {
            Error::input(format!("cannot use {}: {}", self.kubeconfig.display(), error.to_string()))
        };
        let file = Kubeconfig::read_from(&self.kubeconfig).map_err(|error| unusable(&error))?;
        let options = KubeConfigOptions { context: Some(self.context.clone()), ..KubeConfigOptions::default() };
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| unusable(&error))?;
        config.read_timeout = None;
        // kube would go on for hours.
        config.default_retry = false;
        if config.cluster_url.host() == Some("127.0.0.1") {
            config.proxy_url = None;
        }
        let mut anonymous = config.clone();
        anonymous.auth_info = kube::config::AuthInfo::default();
        Ok((config.try_into()?, anonymous.try_into()?))
    }

    /// The one from which this machine reaches the server. Connecting a UDP socket sends nothing.
    fn own_address(&self) -> Option<IpAddr> {
        let file = Kubeconfig::read_from(&self.kubeconfig).ok()?;
        let cluster = &file.contexts.iter().find(|named| named.name == self.context)?.context.as_ref()?.cluster;
        let server: http::Uri = file
            .clusters
            .iter()
            .find(|named| named.name == *cluster)?
            .cluster
            .as_ref()?
            .server
            .as_ref()?
            .parse()
            .ok()?;
        let server = (server.host()?, server.port_u16().unwrap_or(443))
            .to_socket_addrs()
            .ok()?
            .find(|address| address.is_ipv4())?;
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
        socket.connect(server).ok()?;
        Some(socket.local_addr().ok()?.ip())
    }
}

fn skipped(reason: impl ToString) -> Error {
    Error::new(ErrorKind::Skipped, reason)
}

/// For its owner alone, as it holds credentials and etcd's sockets.
fn temporary_folder() -> Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("towtank-").tempdir();
    folder.map_err(|error| Error::cluster(format!("cannot make a temporary folder: {error}")))
}

fn write_file(path: &Path, text: &str) -> Result {
    std::fs::write(path, text).map_err(|error| Error::cluster(format!("cannot write {}: {error}", path.display())))
}

/// Stops a task of the IO runtime when it is dropped.
struct Task(tokio::task::AbortHandle);

impl Task {
    fn spawn(task: impl Future<Output: Send> + Send + 'static) -> Result<Self> {
        Ok(Self(io_runtime().map_err(Error::cluster)?.spawn(task).abort_handle()))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
