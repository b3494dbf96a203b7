//! The project's own commands.

mod codegen;
mod conformance;
mod image;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use clap::Parser;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Refresh fakeapi/generated from a real API server. Needs kube-apiserver, etcd, curl and openssl on PATH.
    Codegen {
        /// Write nothing, and fail if a file is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Run the guides' scenarios on some targets, and write JUnit and a table with the diffs.
    Conformance(conformance::Arguments),
    /// Play cases on the real Kueue, and store what it did.
    Record(PassedOn),
    /// Play generated queues and Jobs on the fake and on the real Kueue, and shrink each difference.
    Differ(PassedOn),
    /// Measure the figures of docs/performance.md in a release build.
    Bench {
        /// Only the benchmarks whose name holds one of these
        names: Vec<String>,
        /// Run each in pairs with this other `towtank`, and give the median ratio of their CPU times
        #[arg(long, value_name = "PROGRAM")]
        against: Option<PathBuf>,
    },
    /// Build the image of the `container` target from etcd and Kubernetes' servers on PATH.
    Image {
        #[arg(long, default_value = "towtank-control-plane:latest")]
        tag: String,
    },
}

/// For `suites/src/truth.rs`, which also answers `--help`.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct PassedOn {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl PassedOn {
    fn run(&self, task: &str) -> Result<()> {
        let status = Command::new(build("towtank-truth", None)?).arg(task).args(&self.arguments).status()?;
        // It has said what went wrong.
        std::process::exit(status.code().unwrap_or(1))
    }
}

/// Builds one of the workspace's programs, and gives its path.
fn build(program: &str, features: Option<&str>) -> Result<PathBuf> {
    let mut command = cargo();
    // Asking for a test brings in the features of the dev-dependencies, so what `cargo test` built is used again.
    command.args(["build", "--quiet", "--workspace", "--test=cli", "--message-format=json-render-diagnostics"]);
    let built = command.args(["--bin", program]).args(features).stderr(Stdio::inherit()).output()?;
    let messages =
        built.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let binary = messages
        .filter(|message| message["target"]["name"] == program)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from));
    Ok(binary.ok_or(format!("{program} did not build"))?)
}

fn find_program(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
    let found = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
    Ok(found.ok_or(format!("`{name}` is not on PATH; conda-forge's kubernetes-server and etcd have the servers"))?)
}

fn bench(names: &[String], against: Option<&Path>) -> Result<()> {
    let resolved =
        |path: &Path| path.canonicalize().map_err(|error| format!("cannot find {}: {error}", path.display()));
    let other = against.map(resolved).transpose()?.map(|path| ("TOWTANK_BENCH_AGAINST", path));
    let status =
        cargo().args(["bench", "--package=towtank", "--bench=scale", "--"]).args(names).envs(other).status()?;
    if status.success() { Ok(()) } else { Err(format!("the benchmarks ended with {status}").into()) }
}

fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(workspace());
    // `cargo run` set these for xtask. Build scripts such as ring's watch them, and would rebuild all that follows.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Codegen { check } => codegen::run(check),
        Task::Conformance(arguments) => conformance::run(&arguments),
        Task::Record(arguments) => arguments.run("record"),
        Task::Differ(arguments) => arguments.run("differ"),
        Task::Bench { names, against } => bench(&names, against.as_deref()),
        Task::Image { tag } => image::run(&tag),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ci_lints_on_the_oldest_rust_that_is_supported() {
        let script = include_str!("../../.ci/run");
        assert!(script.contains(concat!("\nlint_toolchain=", env!("CARGO_PKG_RUST_VERSION"), ".")));
        assert!(script.contains(r#"step cargo "+$lint_toolchain" clippy"#));
    }
}
