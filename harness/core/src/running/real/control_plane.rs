//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler, as local processes or in a container.

use std::{fs, net::TcpListener, path::Path, time::Duration};

use tempfile::TempDir;
use towtank_runtime::first_of;

use super::{
    Access, Target,
    process::{self, Reaper},
    scheduler, temporary_folder, write_file,
};
use crate::{
    error::{Error, Result},
    input::Cluster,
    running::net::{kubeconfig::Kubeconfig, tls},
};

const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
pub(super) const SCRIPT: &str = "control-plane.sh";
const START_PATIENCE: Duration = Duration::from_secs(240);

pub(super) struct ControlPlane {
    /// Dropped first, as it works in the folder.
    _running: Box<dyn Send>,
    folder: TempDir,
}

impl ControlPlane {
    pub fn start(target: &Target, cluster: &Cluster) -> Result<Self> {
        let folder = temporary_folder()?;
        write_files(folder.path())?;
        write_file(&folder.path().join(scheduler::FILE), &scheduler::configuration(cluster, "kubeconfig"))?;
        let running: Box<dyn Send> = match target.name {
            "local" => Box::new(start_locally(folder.path())?),
            #[cfg(feature = "container")]
            _ => Box::new(super::container::start(target, folder.path())?),
            #[cfg(not(feature = "container"))]
            _ => {
                return Err(Error::input("this build has no container target")
                    .help("build towtank with `--features container`"));
            }
        };
        Ok(Self { _running: running, folder })
    }

    pub fn access(&self) -> Access {
        Access {
            kubeconfig: self.folder.path().join("kubeconfig"),
            context: crate::running::net::kubeconfig::NAME.to_owned(),
        }
    }

    pub async fn until_ready(&self, client: &kube::Client) -> Result {
        let read = |name: &str| fs::read_to_string(self.folder.path().join(name));
        let failure = |what: String, program: &str| {
            Error::cluster(what).notes(process::last_lines(&read(&format!("{program}.log")).unwrap_or_default()))
        };
        let ready = async {
            while !client.send(readiness_request()).await.is_ok_and(|reply| reply.status().is_success()) {
                if let Some(program) = read("exited").unwrap_or_default().lines().next() {
                    return Err(failure(format!("{program} has exited"), program));
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        };
        let late = async {
            tokio::time::sleep(START_PATIENCE).await;
            Err(failure(format!("kube-apiserver is not ready after {START_PATIENCE:?}"), "kube-apiserver"))
        };
        first_of(async { Err(process::interrupted().await) }, first_of(ready, late)).await
    }

    /// They start after the CRDs are in, so that the garbage collector knows every kind at once.
    pub fn start_controllers(&self) -> Result {
        write_file(&self.folder.path().join("crds-installed"), "")
    }
}

fn readiness_request() -> http::Request<kube::client::Body> {
    let mut request = http::Request::new(kube::client::Body::empty());
    *request.uri_mut() = http::Uri::from_static("/readyz");
    request
}

fn write_files(folder: &Path) -> Result {
    let free_port = TcpListener::bind(("127.0.0.1", 0)).and_then(|listener| listener.local_addr());
    let port = free_port.map_err(|error| Error::cluster(format!("cannot find a free port: {error}")))?.port();
    let (identity, token) = (tls::Identity::for_hosts(&["127.0.0.1", "localhost"])?, tls::random_token()?);
    let account_key = rcgen::KeyPair::generate().map_err(Error::cluster)?;
    let files = [
        ("authority.pem", &identity.authority_pem),
        ("server.pem", &identity.certificate_pem),
        ("server.key", &identity.key_pem),
        ("accounts.key", &account_key.serialize_pem()),
        ("accounts.pem", &account_key.public_key_pem()),
        ("tokens.csv", &format!("{token},admin,admin,system:masters\n")),
        ("port", &port.to_string()),
        (SCRIPT, &include_str!("control-plane.sh").to_owned()),
    ];
    files.into_iter().try_for_each(|(name, text)| write_file(&folder.join(name), text))?;
    let server = format!("https://127.0.0.1:{port}");
    Kubeconfig { server, certificate_authority: identity.authority_pem, token }.write(&folder.join("kubeconfig"))
}

fn start_locally(folder: &Path) -> Result<Reaper> {
    let programs: Vec<_> = PROGRAMS.into_iter().map(process::find).collect::<Result<_>>()?;
    let clean_up = r#"trap '' TERM; kill -TERM 0; wait; rm -rf "$5""#;
    let start = format!(r#"sh {SCRIPT} "$1" "$2" "$3" "$4" etcd-data </dev/null &"#);
    Reaper::new(&start, clean_up, folder, &[&programs[0], &programs[1], &programs[2], &programs[3], &folder])
}
