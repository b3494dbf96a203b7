//! Times a process, and finds its peak memory. Only Linux tells the memory and the CPU time.

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::Result;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Linux gives CPU time in these.
const TICK: Duration = Duration::from_millis(10);
const FEWEST_TICKS: u32 = 20;

#[derive(Clone, Copy)]
pub struct Figure {
    pub time: Duration,
    /// Of all its threads, in user and system mode. Zero where it is not known.
    pub cpu: Duration,
    pub peak_kib: u64,
}

impl Figure {
    /// How many times the other's CPU time it took. A short run counts in too few ticks, so the wall's time stands in.
    pub fn times(self, other: Self) -> f64 {
        match self.cpu.min(other.cpu) >= FEWEST_TICKS * TICK {
            true => self.cpu.div_duration_f64(other.cpu),
            false => self.time.div_duration_f64(other.time),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1?}, {} MiB", self.time, self.peak_kib.div_ceil(1024))
    }
}

/// The memory is the sum of the peaks of the process and of all that it starts.
pub fn until_exit(command: &mut Command) -> Result<Figure> {
    let (began, cpu_before) = (Instant::now(), cpu_of_children());
    let mut child = command.stdout(Stdio::null()).spawn()?;
    let id = child.id();
    let sampler = thread::spawn(move || {
        let mut peaks = BTreeMap::new();
        while peak_kib(id).is_some() {
            peaks.extend(family_of(id).into_iter().filter_map(|member| Some((member, peak_kib(member)?))));
            thread::sleep((began.elapsed() / 100).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        }
        // The largest few are the programs; the rest are shells and their `sleep`s.
        let mut peaks: Vec<u64> = peaks.into_values().collect();
        peaks.sort_unstable();
        peaks.iter().rev().take(5).sum()
    });
    let (status, time) = (child.wait()?, began.elapsed());
    if !status.success() {
        return Err(format!("{command:?} ended with {status}").into());
    }
    Ok(Figure { time, cpu: cpu_of_children() - cpu_before, peak_kib: sampler.join().unwrap_or(0) })
}

/// Until it prints its first line. The memory is read when it has idled a little.
pub fn until_ready(command: &mut Command) -> Result<Figure> {
    let began = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let is_ready = BufReader::new(child.stdout.take().ok_or("no output")?).lines().next().is_some();
    let time = began.elapsed();
    thread::sleep(Duration::from_millis(200));
    let peak_kib = family_of(child.id()).into_iter().filter_map(peak_kib).sum();
    child.kill()?;
    child.wait()?;
    if is_ready {
        Ok(Figure { time, cpu: Duration::ZERO, peak_kib })
    } else {
        Err(format!("{command:?} did not start").into())
    }
}

/// Of all that have been waited for: `cutime` and `cstime`.
fn cpu_of_children() -> Duration {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let after_the_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    after_the_name.skip(13).take(2).filter_map(|ticks| ticks.parse::<u32>().ok()).sum::<u32>() * TICK
}

fn family_of(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    children.split_whitespace().filter_map(|child| child.parse().ok()).flat_map(family_of).chain([process]).collect()
}

fn peak_kib(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().trim_end_matches(" kB").parse().ok()
}
