//! Starts the binary.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

pub fn towtank() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_towtank"));
    command.env_remove("KUBECONFIG").env_remove("TOWTANK_TARGET").stdin(Stdio::null());
    command
}

/// A shell that has the binary on its `PATH`.
pub fn shell(script: &str) -> Command {
    let built = Path::new(env!("CARGO_BIN_EXE_towtank")).parent().unwrap().to_owned();
    let path = env::join_paths(std::iter::once(built).chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).env("PATH", path).env_remove("TOWTANK_TARGET").env_remove("CI").stdin(Stdio::null());
    shell
}

/// What a command prints, if it succeeds and tells of nothing but its progress.
#[track_caller]
pub fn quietly(command: &mut Command) -> String {
    let Finished { code, stdout, stderr } = finish(command);
    let is_quiet = stderr.lines().all(|line| line.starts_with("progress: "));
    assert!(code == Some(0) && is_quiet, "{:?} gave {code:?}:\n{stderr}\n{stdout}", command.get_args());
    stdout
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Says whether the process was there to get it.
#[cfg(unix)]
pub fn send_signal(signal: &str, pid: impl ToString) -> bool {
    finish(Command::new("sh").args(["-c", "kill -$0 $1", signal, &pid.to_string()])).code == Some(0)
}

#[cfg(unix)]
#[expect(clippy::disallowed_methods, reason = "another process keeps the wall's time")]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds() {
        assert!(began.elapsed() < std::time::Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// A temporary folder with these files in it.
pub fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// A running `towtank serve`, which is killed when this is dropped.
pub struct Served {
    pub process: Child,
    pub folder: TempDir,
    /// The second line that it printed.
    pub releases: String,
}

impl Served {
    pub fn start(cluster: &str, arguments: &[&str]) -> Self {
        Self::start_in(folder_with(&[("cluster.yaml", cluster)]), &[&["--cluster", "cluster.yaml"], arguments].concat())
    }

    pub fn without_a_cluster_file(arguments: &[&str]) -> Self {
        Self::start_in(folder_with(&[]), arguments)
    }

    fn start_in(folder: TempDir, arguments: &[&str]) -> Self {
        let mut command = towtank();
        command.current_dir(folder.path()).arg("serve").args(arguments);
        let mut served =
            Self { process: command.stdout(Stdio::piped()).spawn().unwrap(), folder, releases: String::new() };
        let mut line = String::new();
        let mut output = BufReader::new(served.process.stdout.take().unwrap());
        output.read_line(&mut line).unwrap();
        output.read_line(&mut served.releases).unwrap();
        assert!(line.starts_with("serving at https://127.0.0.1:"), "it did not start: {line:?}");
        served
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.path().join("towtank.kubeconfig")
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Must be called inside a tokio runtime.
    pub async fn client(&self, adjust: impl FnOnce(&mut kube::Config)) -> kube::Client {
        let file = kube::config::Kubeconfig::read_from(self.kubeconfig()).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        adjust(&mut config);
        config.try_into().unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        // A test may have stopped it already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
