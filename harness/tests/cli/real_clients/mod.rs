//! Real programs, most of them against `towtank serve`. They are found on PATH, and run by the nextest profile `clients`.

mod browser;
mod control_plane;
mod dump;
mod helm;
mod kubectl;
mod operator_chart;
mod pending_workloads;
mod scheduler;
mod upstream;

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use crate::support::{Finished, Served, finish};

const TWO_NODES: &str = "nodePools: [{name: pool, count: 2, allocatable: {cpu: 4, memory: 8Gi, pods: 20}}]";
const PATIENCE: Duration = Duration::from_secs(60);

const WEB: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: 'web:1', resources: {requests: {cpu: 500m}}}]
";

/// A served cluster, and a folder that the programs take for their home.
struct Session(Served);

impl Session {
    fn start(arguments: &[&str]) -> Self {
        Self(Served::start(TWO_NODES, arguments))
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// `line` is a program and its arguments, split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let (name, path) = (words.next().unwrap(), env::var_os("PATH").unwrap_or_default());
        let program = env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
        let mut command = Command::new(program.unwrap_or_else(|| panic!("this test needs {name} on PATH")));
        command.args(words).current_dir(self.0.path()).stdin(Stdio::null()).env_clear();
        command.env("PATH", path).env("HOME", self.0.path()).env("KUBECONFIG", self.0.kubeconfig());
        command
    }

    fn attempt(&self, line: &str) -> Finished {
        finish(&mut self.command(line))
    }

    /// Gives the output of a command that must succeed without a complaint.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        let Finished { code, stdout, stderr } = self.attempt(line);
        assert!(code == Some(0) && stderr.is_empty(), "`{line}` gave {code:?}:\n{stdout}{stderr}");
        stdout
    }

    fn spawn(&self, line: &str) -> Background {
        let mut child = self.command(line).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Background { child, lines }
    }
}

/// A program that is killed when this is dropped.
struct Background {
    child: Child,
    lines: Receiver<String>,
}

impl Background {
    #[track_caller]
    fn line_with(&self, wanted: &str) -> String {
        let found = std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok()).find(|line| line.contains(wanted));
        found.unwrap_or_else(|| panic!("the program never printed {wanted:?}"))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(squeezed.contains(wanted), "{wanted:?} is not in:\n{text}");
}

/// The whole reply to a GET through a `kubectl proxy` that has just been started.
fn get_through(proxy: &Background, path: &str) -> String {
    let line = proxy.line_with("Starting to serve on 127.0.0.1:");
    let mut socket = TcpStream::connect(line.rsplit(' ').next().unwrap()).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    reply
}
