//! Runs many things at once, with a progress bar on a terminal.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// As much as a main thread has.
const STACK_BYTES: usize = 16 << 20;
/// Most runs are over before a bar would be of use.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);
/// A log gets a line after so many of those.
const DELAYS_BETWEEN_LINES: u32 = 20;

/// The results come in the order of the inputs.
pub(super) fn in_parallel<I: Sync, O: Send>(inputs: &[I], threads: usize, work: impl Fn(&I) -> O + Sync) -> Vec<O> {
    as_a_stage("", inputs, threads, work)
}

/// As many as are asked for, or one for each core.
pub(super) fn threads(asked: Option<NonZeroUsize>) -> usize {
    asked.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from)
}

/// For work that can take long. A stage that has a name also reports to a log, as CI keeps.
pub(super) fn as_a_stage<I: Sync, O: Send>(
    name: &str,
    inputs: &[I],
    threads: usize,
    work: impl Fn(&I) -> O + Sync,
) -> Vec<O> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let work_on = || {
        let mut index = next.fetch_add(1, Relaxed);
        while let Some(input) = inputs.get(index) {
            let output = work(input);
            done.lock().push((index, output));
            index = next.fetch_add(1, Relaxed);
        }
    };
    let (working, finished) = std::sync::mpsc::channel::<()>();
    thread::scope(|scope| {
        for _ in 1..threads.min(inputs.len()) {
            let working = working.clone();
            // With fewer threads the work is still done.
            let _ =
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || (work_on(), drop(working)));
        }
        let done = &done;
        scope.spawn(move || show_progress(name, inputs.len(), &finished, || done.lock().len()));
        work_on();
        drop(working);
    });
    let mut done = done.into_inner();
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, output)| output).collect()
}

/// The bar hides itself unless standard error is a terminal.
fn show_progress(name: &str, total: usize, finished: &std::sync::mpsc::Receiver<()>, count_done: impl Fn() -> usize) {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {bar:30} {pos}/{len} runs, {eta} left {msg}");
    let bar = ProgressBar::new(total as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (bar, mut delays) = (bar.with_message(name.to_owned()), 0u32);
    while finished.recv_timeout(PROGRESS_DELAY) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
        bar.set_position(count_done() as u64);
        bar.tick();
        delays += 1;
        if bar.is_hidden() && !name.is_empty() && delays.is_multiple_of(DELAYS_BETWEEN_LINES) {
            let _ = writeln!(io::stderr(), "progress: {name}, {} of {total} runs", count_done());
        }
    }
    bar.finish_and_clear();
}
