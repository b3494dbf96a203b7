//! Other programs: finding them, running them, and making sure that none outlives the run.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock, Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::sync::watch;

use crate::{
    error::{Error, Result},
    running::net::io_runtime,
};

/// As a shell reports a program that Ctrl-C ended.
const INTERRUPTED_EXIT: i32 = 130;
const LOG_LINES_SHOWN: usize = 8;

static RUNS: AtomicUsize = AtomicUsize::new(0);
#[expect(clippy::disallowed_types, reason = "after Ctrl-C the order matters to nobody")]
static INTERRUPTED: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));

/// In `KUBEBUILDER_ASSETS` or on `PATH`.
pub(super) fn find(program: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
    let found = folders
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
        .and_then(|file| std::path::absolute(file).ok());
    found.ok_or_else(|| {
        Error::input(format!("`{program}` is not on PATH or in KUBEBUILDER_ASSETS")).help(match program {
            "docker" => "install Docker Engine: https://docs.docker.com/engine/install/",
            "kind" => "install kind: https://kind.sigs.k8s.io/docs/user/quick-start/",
            "helm" => "install helm, for example conda-forge's package kubernetes-helm",
            "kubectl" => "install kubectl, for example conda-forge's package kubernetes-client",
            "sh" => "real targets need a Unix shell",
            _ => "install a control plane, for example conda-forge's packages kubernetes-server and etcd",
        })
    })
}

/// Gives what it printed.
pub(super) fn run(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<String> {
    let mut command = Command::new(find(program)?);
    command.args(arguments.iter().map(|argument| argument.as_ref())).stdin(Stdio::null());
    let output = command.output().map_err(|error| Error::cluster(format!("cannot run {program}: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let words: Vec<_> = command.get_args().map(OsStr::to_string_lossy).collect();
    let error = Error::cluster(format!("`{program} {}` failed with {}", words.join(" "), output.status));
    Err(error.notes(last_lines(&String::from_utf8_lossy(&output.stderr))))
}

pub(super) fn last_lines(log: &str) -> Vec<String> {
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].iter().map(ToString::to_string).collect()
}

/// A shell that cleans up when its input closes: when this is dropped, or when towtank dies, even by SIGKILL.
pub(super) struct Reaper(Child);

impl Reaper {
    /// Values reach the scripts only as `$1`, `$2` and so on. What `start` begins is in the process group `$$`.
    pub fn new(start: &str, clean_up: &str, folder: &Path, values: &[&dyn AsRef<OsStr>]) -> Result<Self> {
        let mut command = Command::new(find("sh")?);
        command.arg("-c").arg(format!("{start}\nread -r _\n{clean_up}")).arg("towtank-reaper");
        command.args(values.iter().map(|value| value.as_ref())).current_dir(folder);
        // In a group of its own, which Ctrl-C does not reach.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child.map(Self).map_err(|error| Error::cluster(format!("cannot run sh: {error}")))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Waiting closes its input first. If that fails, the input closes when the process ends.
        let _ = self.0.wait();
    }
}

/// While one lives, Ctrl-C lets runs clean up. The process ends when the last has.
pub(super) struct Interruptible(());

impl Interruptible {
    pub fn new() -> Result<Self> {
        static LISTEN: Once = Once::new();
        let io = io_runtime().map_err(Error::cluster)?;
        RUNS.fetch_add(1, SeqCst);
        let run = Self(());
        LISTEN.call_once(|| {
            let _entered = io.enter();
            let Ok(interruption) = crate::running::net::interruption() else { return };
            io.spawn(async {
                interruption.await;
                INTERRUPTED.send_replace(true);
                exit_if_done();
            });
        });
        // Or the scenarios still to come would each start a cluster.
        if *INTERRUPTED.borrow() { Err(Error::cluster("interrupted")) } else { Ok(run) }
    }
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        RUNS.fetch_sub(1, SeqCst);
        exit_if_done();
    }
}

fn exit_if_done() {
    if *INTERRUPTED.borrow() && RUNS.load(SeqCst) == 0 {
        std::process::exit(INTERRUPTED_EXIT);
    }
}

pub(crate) async fn interrupted() -> Error {
    // The sender is static, so this ends only by an interruption.
    let _ = INTERRUPTED.subscribe().wait_for(|interrupted| *interrupted).await;
    Error::cluster("interrupted")
}
