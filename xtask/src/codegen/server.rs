//! A real API server on loopback, for as long as the value lives.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Result, find_program};

const PATIENCE_SECONDS: u32 = 120;

pub struct Server {
    children: Vec<Child>,
    folder: TempDir,
    port: u16,
    token: String,
}

impl Server {
    pub fn start() -> Result<Self> {
        let mut server =
            Self { children: Vec::new(), folder: TempDir::new()?, port: free_port()?, token: String::new() };
        server.token = server.output("openssl", &["rand", "-hex", "16"])?.trim().to_owned();
        server.output("openssl", &["genrsa", "-out", "key.pem", "2048"])?;
        fs::write(server.folder.path().join("tokens.csv"), format!("{},admin,admin,system:masters\n", server.token))?;

        let (etcd, peer) = (format!("http://127.0.0.1:{}", free_port()?), format!("http://127.0.0.1:{}", free_port()?));
        server.spawn(
            "etcd",
            &format!("--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}"),
        )?;
        let flags = format!(
            "--etcd-servers={etcd} --secure-port={} --cert-dir=. --bind-address=127.0.0.1 \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-key-file=key.pem --service-account-signing-key-file=key.pem \
             --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/16",
            server.port
        );
        server.spawn("kube-apiserver", &flags)?;

        for _ in 0..PATIENCE_SECONDS {
            thread::sleep(Duration::from_secs(1));
            if server.request("/readyz", "*/*").is_ok() {
                return Ok(server);
            }
        }
        let log = fs::read_to_string(server.folder.path().join("kube-apiserver.log"))?;
        Err(format!("kube-apiserver did not become ready; it last said: {}", log.lines().last().unwrap_or("")).into())
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.request(path, "application/json")?)?)
    }

    pub fn get_table(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.request(path, "application/json;as=Table;v=v1;g=meta.k8s.io")?)?)
    }

    fn request(&self, path: &str, accept: &str) -> Result<String> {
        let (authorization, accept) = (format!("Authorization: Bearer {}", self.token), format!("Accept: {accept}"));
        let url = format!("https://127.0.0.1:{}{path}", self.port);
        self.output(
            "curl",
            &["-fsS", "--noproxy", "*", "--cacert", "apiserver.crt", "-H", &authorization, "-H", &accept, &url],
        )
    }

    fn output(&self, name: &str, arguments: &[&str]) -> Result<String> {
        let output = Command::new(find_program(name)?).args(arguments).current_dir(&self.folder).output()?;
        if !output.status.success() {
            return Err(format!("{name} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(String::from_utf8(output.stdout)?)
    }

    fn spawn(&mut self, name: &str, flags: &str) -> Result<()> {
        let log = fs::File::create(self.folder.path().join(format!("{name}.log")))?;
        let mut command = Command::new(find_program(name)?);
        command.args(flags.split_whitespace()).current_dir(&self.folder).stdout(Stdio::null()).stderr(log);
        self.children.push(command.spawn()?);
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for child in self.children.iter_mut().rev() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
