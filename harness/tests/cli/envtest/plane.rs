//! Starts the two programs as controller-runtime's envtest does.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth},
    IsCa, KeyPair,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{finish, towtank, until};

/// A certificate and its key, as PEM.
pub type Pair = (String, String);

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Its own certificate is also good for a server at 127.0.0.1.
    pub fn new() -> Self {
        let mut own = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        own.distinguished_name.push(DnType::CommonName, "envtest-environment");
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pair(&self) -> Pair {
        (self.0.pem(), self.0.key().serialize_pem())
    }

    fn issue(&self, usage: ExtendedKeyUsagePurpose, mut params: CertificateParams) -> Pair {
        params.extended_key_usages = vec![usage];
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    pub fn server(&self, host: &str, last_year: i32) -> Pair {
        let mut params = CertificateParams::new([host.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(last_year, 12, 31);
        self.issue(ServerAuth, params)
    }

    pub fn user(&self, name: &str, group: &str) -> Pair {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(ClientAuth, params)
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Writes the programs, and moves their folder as a cache would.
pub fn assets(root: &Path) -> PathBuf {
    let written = finish(towtank().current_dir(root).args(["envtest", "first/bin"]));
    assert!(written.stdout.starts_with('/') && written.stdout.ends_with("/first/bin\n"), "{}", written.stderr);
    fs::rename(written.stdout.trim_end(), root.join("moved")).unwrap();
    root.join("moved")
}

/// Killed when it is dropped.
pub struct Program(pub Child);

impl Drop for Program {
    fn drop(&mut self) {
        // A test may have stopped it already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Plane {
    pub api_server: Program,
    pub etcd: Program,
    pub clients: Authority,
    port: u16,
    server_authority: String,
    _folder: TempDir,
}

impl Plane {
    /// `files` are in the programs' working directory.
    pub fn start(flags: &[&str], extras: &str, files: &[(&str, &str)]) -> Self {
        let (servers, clients) = (Authority::new(), Authority::new());
        let (certificate, key) = servers.server("127.0.0.1", 4000);
        let client_ca = clients.pair().0;
        let own = [("apiserver.crt", &*certificate), ("apiserver.key", &key), ("client-cert-auth-ca.crt", &client_ca)];
        let folder = crate::support::folder_with(&[&own, files].concat());
        let (assets, certs) = (assets(folder.path()), folder.path().display());
        let start = |name: &str, arguments: String| {
            let help = finish(Command::new(assets.join(name)).arg("--help"));
            assert!(help.code == Some(0) && !help.stdout.contains("--insecure-port"), "{}", help.stdout);
            let mut command = Command::new(assets.join(name));
            command.current_dir(folder.path()).env("TOWTANK_ENVTEST", extras);
            Program(command.args(arguments.split('\n').map(str::trim)).spawn().unwrap())
        };
        let (etcd_port, port) = (free_port(), free_port());
        let url = format!("http://127.0.0.1:{etcd_port}");
        let arguments = format!(
            "--advertise-client-urls={url}
             --data-dir={certs}
             --listen-client-urls={url}
             --listen-peer-urls=http://127.0.0.1:0"
        );
        let mut etcd = start("etcd", arguments);
        let (mut socket, mut health) = (etcd.connection(etcd_port), String::new());
        socket.write_all(b"GET /health HTTP/1.0\r\n\r\n").and_then(|()| socket.read_to_string(&mut health)).unwrap();
        assert!(health.starts_with("HTTP/1.0 200 "), "{health}");

        let arguments = format!(
            "--allow-privileged=true
             --authorization-mode=RBAC
             --bind-address=127.0.0.1
             --cert-dir={certs}
             --client-ca-file={certs}/client-cert-auth-ca.crt
             --disable-admission-plugins=ServiceAccount
             --etcd-servers={url}
             --secure-port={port}
             --service-account-issuer=https://127.0.0.1:{port}/
             --service-account-key-file={certs}/sa-signer.crt
             --service-account-signing-key-file={certs}/sa-signer.key
             --service-cluster-ip-range=10.0.0.0/24
             {}",
            flags.join("\n")
        );
        let mut api_server = start("kube-apiserver", arguments);
        api_server.connection(port);
        Self { api_server, etcd, clients, port, server_authority: servers.pair().0, _folder: folder }
    }

    pub async fn admin(&self) -> Client {
        self.certified(self.clients.user("admin", "system:masters")).await
    }

    pub async fn certified(&self, (certificate, key): Pair) -> Client {
        let [certificate, key] = [certificate, key].map(|pem| BASE64_STANDARD.encode(pem));
        self.client(json!({"client-certificate-data": certificate, "client-key-data": key})).await
    }

    /// `user` is as in a kubeconfig.
    pub async fn client(&self, user: Value) -> Client {
        let server = format!("https://127.0.0.1:{}", self.port);
        let cluster =
            json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(&self.server_authority)});
        let file = json!({
            "clusters": [{"name": "envtest", "cluster": cluster}],
            "users": [{"name": "envtest", "user": user}],
            "contexts": [{"name": "envtest", "context": {"cluster": "envtest", "user": "envtest"}}],
            "current-context": "envtest",
        });
        let file = serde_json::from_value(file).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        Client(config.try_into().unwrap())
    }
}

impl Program {
    fn connection(&mut self, port: u16) -> TcpStream {
        let mut socket = None;
        until("a program to listen", || {
            assert_eq!(self.0.try_wait().unwrap(), None, "it has stopped");
            socket = TcpStream::connect(("127.0.0.1", port)).ok();
            socket.is_some()
        });
        socket.unwrap()
    }
}

pub struct Client(kube::Client);

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Client {
    pub async fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        let request = http::Request::builder().method(method).uri(path).header("content-type", "application/json");
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let (head, body) = self.0.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        Reply {
            code: head.status.as_u16(),
            body: serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default(),
            warnings: head.headers.get_all("warning").iter().map(|text| text.to_str().unwrap().into()).collect(),
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, Value::Null).await
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        let reply = self.send("POST", path, object).await;
        assert_eq!(reply.code, 201, "{reply:?}");
        reply.body
    }
}
