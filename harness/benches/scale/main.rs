//! The figures of `docs/performance.md`. Arguments choose benchmarks by a part of their name.
//!
//! Each runs as a process of its own, timed from start to exit.

#![allow(clippy::disallowed_methods, reason = "wall time is what is measured")]

mod kueue;
mod scenarios;

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Makes this program the child that runs Kueue's benchmark, at so many tenths of its size.
const KUEUE_CHILD: &str = "TOWTANK_BENCH_KUEUE_TENTHS";
/// What takes less than this is run several times, and the median given.
const SHORT: Duration = Duration::from_secs(1);
const REPEATS: usize = 11;

enum Work {
    Fixture(&'static str),
    Scenario(String),
    Serve,
    Kueue { tenths: u64 },
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
struct Figure {
    time: Duration,
    peak_kib: u64,
}

fn benchmarks() -> Vec<(&'static str, Work)> {
    vec![
        ("start, with every controller", Work::Scenario("steps: []".into())),
        ("serve, until ready", Work::Serve),
        ("gated-job", Work::Fixture("aks-provisioning/gated-job.yaml")),
        ("cluster-scaling exercise", Work::Fixture("cluster-scaling/scale-down.yaml")),
        ("thirty idle days", Work::Scenario(scenarios::IDLE.into())),
        ("karpenter: 2,000 pods", Work::Fixture("karpenter/two-thousand-pods.yaml")),
        ("deployment: 1,000 pods on 100 nodes", Work::Scenario(scenarios::deployment(1_000, 100))),
        ("deployment: 10,000 pods on 1,000 nodes", Work::Scenario(scenarios::deployment(10_000, 1_000))),
        ("kueue: 1,500 workloads", Work::Kueue { tenths: 1 }),
        ("kueue: 15,000 workloads", Work::Kueue { tenths: 10 }),
        ("limit: 15,000 pods on 500 nodes", Work::Scenario(scenarios::deployment(15_000, 500))),
        ("limit: 150,000 pods on 5,000 nodes", Work::Scenario(scenarios::deployment(150_000, 5_000))),
    ]
}

fn main() -> Result<()> {
    if let Ok(tenths) = std::env::var(KUEUE_CHILD) {
        return Ok(kueue::run(tenths.parse()?)?);
    }
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!("| Benchmark | Time | Peak memory |\n|---|---|---|");
    for (name, work) in benchmarks() {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            let mut figures = vec![measure(&work)?];
            while figures[0].time < SHORT && figures.len() < REPEATS {
                figures.push(measure(&work)?);
            }
            figures.sort();
            let peak = figures.iter().map(|figure| figure.peak_kib).max().unwrap_or(0);
            println!("| {name} | {:.1?} | {} MiB |", figures[figures.len() / 2].time, peak.div_ceil(1024));
        }
    }
    Ok(())
}

fn measure(work: &Work) -> Result<Figure> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_towtank"));
    match work {
        Work::Fixture(path) => {
            command.arg("run").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(path))
        }
        Work::Scenario(text) => {
            fs::write(folder.path().join("scenario.yaml"), text)?;
            command.args(["run", "scenario.yaml"])
        }
        Work::Serve => return until_ready(command.current_dir(&folder).arg("serve")),
        Work::Kueue { tenths } => {
            command = Command::new(std::env::current_exe()?);
            command.env(KUEUE_CHILD, tenths.to_string())
        }
    };
    until_exit(command.current_dir(&folder).env("TOWTANK_TARGET", "fake"))
}

fn until_exit(command: &mut Command) -> Result<Figure> {
    let began = Instant::now();
    let mut child = command.stdout(Stdio::null()).spawn()?;
    let id = child.id();
    let sampler = std::thread::spawn(move || {
        let samples = std::iter::from_fn(|| peak_kib(id).inspect(|_| std::thread::sleep(Duration::from_millis(2))));
        samples.max().unwrap_or(0)
    });
    let (status, time) = (child.wait()?, began.elapsed());
    if !status.success() {
        return Err(format!("{command:?} ended with {status}").into());
    }
    Ok(Figure { time, peak_kib: sampler.join().unwrap_or(0) })
}

fn until_ready(command: &mut Command) -> Result<Figure> {
    let began = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let is_ready = BufReader::new(child.stdout.take().ok_or("no output")?).lines().next().is_some();
    let time = began.elapsed();
    std::thread::sleep(Duration::from_millis(200));
    let peak_kib = peak_kib(child.id()).unwrap_or(0);
    child.kill()?;
    child.wait()?;
    if is_ready { Ok(Figure { time, peak_kib }) } else { Err("serve did not start".into()) }
}

/// Only Linux tells.
fn peak_kib(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().trim_end_matches(" kB").parse().ok()
}
